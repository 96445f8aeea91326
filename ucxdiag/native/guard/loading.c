/* Starts this library, and brings its hooks to the libraries that are loaded after it.
 *
 * LD_PRELOAD does not reach a library that is opened with RTLD_DEEPBIND, as Julia's ccall opens
 * them all: such a library finds UCX's functions among its own dependencies first. So the import
 * slots of each new library are pointed at the hooks before it runs any code. */
#include <errno.h>
#include <string.h>

#include "dispatch.h"

bool is_guarding;
static bool has_started;
static elf_object self, loader;
/* Where the process has both libguard and libwatch, this is the same function in the other one. */
static __typeof__(ucxdiag_note_new_object) *tell_next_library;

__attribute__((constructor)) void start_unless_started(void)
{
    if (has_started) {
        return;
    }
    /* libguard guards if it is preloaded or linked. One that is being opened later is not in the
     * program's global scope yet. libwatch guards if it hides a libguard that comes after it. */
    void *scope = watch_lookup ? RTLD_NEXT : dlopen(NULL, RTLD_LAZY);

    is_guarding = dlsym(scope, "ucxdiag_guard_covers") != NULL;
    tell_next_library = dlsym(RTLD_NEXT, "ucxdiag_note_new_object");
    dlerror();
    self = find_object_at(&has_started);
    loader = find_object_at((void *)_r_debug.r_ldbase);
    has_started = true;
    if (start_watching) {
        start_watching();
    }
}

void *find_other_tools_hook(const char *name)
{
    /* libguard has no hook on UCP, and may be among the objects that are opened later. */
    if (!watch_lookup || !loader || strncmp(name, "ucp_", strlen("ucp_"))) {
        return NULL;
    }
    /* The loader lists itself after all that is preloaded, and none of that is ever unloaded. */
    for (elf_object other = self->l_next; other && other != loader; other = other->l_next) {
        void *hook = find_export(other, name);
        if (hook) {
            return find_export(other, "ucp_get_version") ? NULL : hook;
        }
    }
    return NULL;
}

/* Stops AddressSanitizer from ending a program because this library was loaded before its own. A
 * program may define this function itself, so ucxdiag also puts the option into ASAN_OPTIONS. */
EXPORTED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

static bool exports(elf_object object, const void *name)
{
    return find_export(object, name);
}

static void bind_to_own_hook(elf_object importer, const char *name, void **slot, void *unused)
{
    void *hook = strncmp(name, "uc", strlen("uc")) ? NULL : find_export(self, name);
    (void)unused;

    /* Where another tool hooks the function too, the dynamic linker decides. */
    if (!hook || *slot == hook || find_first_object(exports, name) != self ||
        find_other_tools_hook(name)) {
        return;
    }
    /* It also decides between two copies of libucp, since nothing shows yet which it would take. */
    if (strncmp(name, "ucp_", strlen("ucp_")) || !is_unbound(importer, slot) ||
        needs_first_libucp(importer)) {
        redirect_import(slot, hook);
    }
}

void ucxdiag_note_new_object(elf_object object)
{
    start_unless_started();
    forget_fast_callers();
    forget_unloaded_code(object);
    if (is_guarding || watch_lookup) {
        for_each_import(object, bind_to_own_hook, NULL);
    }
    /* This module comes after the driver, which it needs, and before UCX's first look-up. */
    if (has_name_prefix(object, "libuct_cuda") && search_for_driver()) {
        /* UCX closes a module that fails to start, which would unload the driver too. */
        keep_loaded(get_driver());
        find_libucs_ahead(object);
    }
    if (watch_new_object) {
        watch_new_object(object);
    }
    if (tell_next_library) {
        tell_next_library(object);
    }
}

/* The start-up code that the compiler puts into every library calls this function if anything
 * defines it, which otherwise only a program built for gprof does. A hook on dlopen would not do,
 * since dlopen searches the run path of whoever seems to call it. */
EXPORTED void __gmon_start__(void)
{
    elf_object object = has_started ? find_object_at(__builtin_return_address(0)) : NULL;
    int saved_errno = errno;

    if (object) {
        ucxdiag_note_new_object(object);
    } else if (start_watching) {
        /* The constructors of the program's libraries run before ours, and may start CUDA. */
        start_unless_started();
    }
    errno = saved_errno;
}
