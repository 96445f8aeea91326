/* The only untyped code: the entry points of the memory type cache's functions.
 *
 * Each has one symbol but several signatures (../abi/memtype_cache.h), and only the caller's copy
 * of UCX shows which one applies. So an entry point takes the argument registers as they are,
 * identifies the caller, and calls the typed hook for that form. For a release that we do not know,
 * it hands all six registers to the real function, whatever they hold.
 *
 * dispatch.c has those for look-ups and creation, and ../watch/dispatch.c the one for updates. */
#pragma once

#include "guard.h"

#define REGISTER_PARAMETERS \
    uintptr_t r0, uintptr_t r1, uintptr_t r2, uintptr_t r3, uintptr_t r4, uintptr_t r5
#define REGISTERS r0, r1, r2, r3, r4, r5

/* This is our ucs_memtype_cache_lookup, under a name that no other library can take over. */
__attribute__((visibility("hidden"))) ucs_status_t dispatch_lookup(REGISTER_PARAMETERS);
/* Makes every look-up identify its caller again. */
__attribute__((visibility("hidden"))) void forget_fast_callers(void);
