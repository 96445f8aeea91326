/* The self-check tries out the private interfaces of a UCX that is newer than any we have read.
 *
 * A call with the wrong signature may crash or hang, and a look-up creates UCX's cache. So this is
 * a program of its own, which loads the same libraries afresh. It needs no GPU. */
#pragma once

#include <string.h>

#include "../abi/memtype_cache.h"
#include "../linking/loader.h"
#include "request.h"

#pragma GCC visibility push(hidden)

enum { MAX_SETTINGS = 3 };
/* Each check runs in a new process, and passes if its function returns. */
struct check {
    /* What it does, as the subject of a sentence that says how it failed. */
    const char *activity;
    void (*run)(void);
    /* The variables that UCX is started with, in the form NAME=VALUE. */
    const char *settings[MAX_SETTINGS];
};
/* Each list ends with an entry that is all zeros. */
extern const struct check cache_checks[], transport_checks[], detection_checks[];

/* main.c */

extern elf_object libucp;
/* Ends the check. The text is the rest of the sentence that its activity begins. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* Returns a symbol of libucp or of a library that it needs, and fails if there is none. */
void *require_symbol(const char *name);
#define UCX(function) ((__typeof__(function) *)require_symbol(#function))
/* Returns the slot through which libucp calls another library's function, or NULL. */
void **find_libucp_import(const char *name);
/* Returns a new context for tagged and one-sided calls, or NULL if UCX does not start. */
ucp_context_h start_ucx(void);

#pragma GCC visibility pop
