/* The thunks, and the ways in which a program comes by them. interception.h has the reasons. */
#include "interception.h"

#include <errno.h>
#include <execinfo.h>
#include <string.h>

#define PARAMETERS \
    uintptr_t a0, uintptr_t a1, uintptr_t a2, uintptr_t a3, uintptr_t a4, uintptr_t a5, \
        uintptr_t a6, uintptr_t a7, uintptr_t a8, uintptr_t a9, uintptr_t a10, uintptr_t a11
#define ARGUMENTS a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11
typedef int any_function(PARAMETERS);

enum { THUNK_COUNT = 8 * 8 * 8, MAX_NAME = 48, FRAMES_TO_CALLER = 24 };

__thread const struct intercepted_call *current_intercepted_call;

/* The thunk with the same index stands for this function. An entry is in use once it has `real`. */
static struct binding {
    struct interceptor interceptor;
    char name[MAX_NAME];
    void *real;
} bindings[THUNK_COUNT];
static unsigned binding_count;

int call_real(const struct intercepted_call *call)
{
    const uintptr_t *a = call->arguments;

    return ((any_function *)call->real)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9],
                                        a[10], a[11]);
}

static __attribute__((noinline)) int dispatch(PARAMETERS, const struct binding *binding,
                                              const void *return_address)
{
    const struct intercepted_call *outer = current_intercepted_call;
    bool is_inside_ucx = binding->interceptor.is_inside_ucx;

    if (outer && !is_inside_ucx) {
        return ((any_function *)binding->real)(ARGUMENTS);
    }
    const struct intercepted_call call = {
        binding->interceptor, binding->name, binding->real, return_address, {ARGUMENTS}};

    current_intercepted_call = is_inside_ucx ? outer : &call;
    int result = call.interceptor.handle(&call);
    current_intercepted_call = outer;
    return result;
}

/* These repeat X for each number of three octal digits. */
#define REPEAT_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define REPEAT_64(X, n) \
    REPEAT_8(X, n##0) REPEAT_8(X, n##1) REPEAT_8(X, n##2) REPEAT_8(X, n##3) \
    REPEAT_8(X, n##4) REPEAT_8(X, n##5) REPEAT_8(X, n##6) REPEAT_8(X, n##7)
#define FOR_EACH_THUNK(X) \
    REPEAT_64(X, 00) REPEAT_64(X, 01) REPEAT_64(X, 02) REPEAT_64(X, 03) \
    REPEAT_64(X, 04) REPEAT_64(X, 05) REPEAT_64(X, 06) REPEAT_64(X, 07)

#define DEFINE_THUNK(index) \
    static int thunk_##index(PARAMETERS) \
    { \
        return dispatch(ARGUMENTS, &bindings[index], __builtin_return_address(0)); \
    }
#define LIST_THUNK(index) thunk_##index,
FOR_EACH_THUNK(DEFINE_THUNK)
static any_function *const thunks[THUNK_COUNT] = {FOR_EACH_THUNK(LIST_THUNK)};

static bool is_mpi_function(const char *name)
{
    return starts_with(name, "MPI_") || starts_with(name, "PMPI_");
}

static bool is_watched_driver_function(const char *name)
{
    struct interceptor unused;

    return options.check_races && find_gpu_interceptor(name, &unused);
}

void *make_thunk(const char *name, void *real, struct interceptor interceptor)
{
    unsigned index;

    for (index = 0; index < THUNK_COUNT; index++) {
        if (LOAD(bindings[index].real) == real && !strcmp(bindings[index].name, name)) {
            return thunks[index];
        }
    }
    index = __atomic_fetch_add(&binding_count, 1, __ATOMIC_RELAXED);
    if (index >= THUNK_COUNT) {
        /* With some calls seen and others not, a correct program could seem to have a race. */
        stop_race_checks();
        return real;
    }
    bindings[index].interceptor = interceptor;
    snprintf(bindings[index].name, MAX_NAME, "%s", name);
    STORE(bindings[index].real, real);
    return thunks[index];
}

void *intercept(const char *name, void *real)
{
    struct interceptor interceptor;

    if (is_mpi_function(name) ? !find_mpi_interceptor(name, real, &interceptor)
                              : !options.check_races || !find_gpu_interceptor(name, &interceptor)) {
        return real;
    }
    return make_thunk(name + starts_with(name, "PMPI_"), real, interceptor);
}

bool is_communication_library(elf_object object)
{
    static const char *const prefixes[] = {
        "libucp", "libuct", "libucs", "libucm", "libucc", "libhcoll", "libfabric", "liboshmem",
        "libopen-pal", "mca_", "libmca_", "libmpi.so", "libmpi-", "libmpi_abi", "libmpich.so",
        /* Cray MPICH is named for its compiler. */
        "libmpi_cray", "libmpi_gnu", "libmpi_intel", "libmpi_nvidia", "libmpi_gtl",
    };

    for (size_t i = 0; object && i < LENGTH(prefixes); i++) {
        if (has_name_prefix(object, prefixes[i])) {
            return true;
        }
    }
    return false;
}

bool is_called_by_communication_library(void)
{
    void *frames[FRAMES_TO_CALLER];
    int count = backtrace(frames, LENGTH(frames));
    bool has_passed_ours = false;

    for (int i = 0; i < count; i++) {
        elf_object object = find_object_at(frames[i]);
        if (object == find_object_at(bindings)) {
            has_passed_ours = true;
        } else if (has_passed_ours && !(object && has_name_prefix(object, "libcudart"))) {
            return is_communication_library(object);
        }
    }
    return false;
}

static __attribute__((used)) void *look_up_and_intercept(void *handle, const char *name)
{
    void *found = dlsym(handle, name);
    elf_object owner = found ? find_object_at(found) : NULL;

    if (owner && (is_mpi_function(name) || is_watched_driver_function(name))) {
        int saved_errno = errno;
        found = intercept(name, found);
        errno = saved_errno;
    }
    return found;
}

/* For RTLD_DEFAULT (0) and RTLD_NEXT (-1), dlsym's answer depends on its return address. So this
 * hook must jump to it, which only assembly can promise. */
#if defined(__x86_64__)
#define DLSYM_HOOK \
    "endbr64; lea 1(%rdi), %rax; cmp $1, %rax; ja look_up_and_intercept; jmp dlsym@PLT"
#elif defined(__aarch64__)
#define DLSYM_HOOK "hint 34; add x16, x0, 1; cmp x16, 1; b.hi look_up_and_intercept; b dlsym"
#endif

#ifdef DLSYM_HOOK
__asm__(".pushsection .text; .p2align 4; .globl on_dlsym; .hidden on_dlsym\n"
        ".type on_dlsym, %function; on_dlsym: " DLSYM_HOOK "\n.popsection");
__attribute__((visibility("hidden"))) __typeof__(dlsym) on_dlsym;
#else
#define on_dlsym dlsym
#endif

static bool is_export(const void *function, const char *name)
{
    elf_object owner = find_object_at(function);

    return owner && find_export(owner, name) == function;
}

struct import {
    elf_object importer;
    const char *name;
};

static bool is_linked_exporter(elf_object object, const void *argument)
{
    const struct import *import = argument;

    return depends_on(import->importer, object) && find_export(object, import->name);
}

/* Unlike find_import_target, this opens no library, which would run its constructors too soon. It
 * returns NULL for a slot that a hook has been put in. */
static void *find_imported_function(elf_object importer, const char *name, void *const *slot)
{
    if (!is_unbound(importer, slot)) {
        return is_export(*slot, name) ? *slot : NULL;
    }
    void *global = dlsym(RTLD_DEFAULT, name);
    if (is_export(global, name)) {
        return global;
    }
    elf_object exporter = find_first_object(is_linked_exporter, &(struct import){importer, name});
    return exporter ? find_export(exporter, name) : NULL;
}

static void intercept_import(elf_object importer, const char *name, void **slot, void *unused)
{
    (void)unused;
    if (is_mpi_function(name) || is_watched_driver_function(name)) {
        void *real = find_imported_function(importer, name, slot);
        void *thunk = real ? intercept(name, real) : NULL;
        if (thunk != real) {
            redirect_import(slot, thunk);
        }
    } else if (!strcmp(name, "dlsym") && (is_unbound(importer, slot) || *slot == (void *)dlsym)) {
        redirect_import(slot, on_dlsym);
    }
}

void intercept_imports(elf_object importer)
{
    /* What these libraries ask of CUDA is not the program's work, and UCX patches the code at the
     * address that dlsym gives it. MPI's Fortran libraries do count as the program's. */
    if (!is_communication_library(importer) && !has_name_prefix(importer, "libcuda.so") &&
        !has_name_prefix(importer, "libcupti") && importer != find_object_at(bindings)) {
        for_each_import(importer, intercept_import, NULL);
    }
}
