/* Reads what a launch shows of a kernel: its name, and the pointers among its parameters. */
#include <stdlib.h>
#include <string.h>

#include "races.h"

enum { MAX_PARAMETERS = 64, MAX_PRELOADED_FUNCTIONS = 128, MAX_KERNELS = 20000 };
/* The driver puts GPU and pinned memory between these. Most numbers lie outside. */
#define LOWEST_POINTER (1UL << 36)
#define HIGHEST_POINTER (1UL << 48)

struct kernel {
    CUfunction handle;
    /* A launch takes either of two types of handle, and each has functions of its own. */
    bool is_library_kernel;
    unsigned parameter_count;
    bool starts_at_pointers;
    char *name;
};
static void *kernel_tree, *preloaded_module_tree;
/* Whether a kernel was launched before UCX started, when work is not followed yet. */
static bool has_unfollowed_launch;

static CUresult get_name(const struct kernel *kernel, const char **name)
{
    return kernel->is_library_kernel ? DRIVER(cuKernelGetName, name, (CUkernel)kernel->handle)
                                     : DRIVER(cuFuncGetName, name, kernel->handle);
}

static CUresult get_parameter(const struct kernel *kernel, size_t index, size_t *offset,
                              size_t *size)
{
    return kernel->is_library_kernel
               ? DRIVER(cuKernelGetParamInfo, (CUkernel)kernel->handle, index, offset, size)
               : DRIVER(cuFuncGetParamInfo, kernel->handle, index, offset, size);
}

/* A kernel that is running may be waiting for one that the program has taken care to load. */
static bool may_kernel_be_running(void)
{
    FOR_EACH_UNFINISHED(work) {
        if (work->kind != WORK_COPY && work->kind != WORK_FILL) {
            return true;
        }
    }
    return has_unfollowed_launch;
}

/* The driver loads a kernel at its first launch, and all later work in the context then waits for
 * all earlier work, our snapshots included. So nothing may be held across a load, and the other
 * kernels of a small module are loaded along with its first. */
static void prepare_for_loading(const struct kernel *kernel)
{
    CUfunction function = kernel->handle, functions[MAX_PRELOADED_FUNCTIONS];
    CUmodule module;
    unsigned count;

    if (capture_count) {
        return;
    }
    bool has_module = (!kernel->is_library_kernel ||
                       !DRIVER(cuKernelGetFunction, &function, (CUkernel)kernel->handle)) &&
                      !DRIVER(cuFuncGetModule, &module, function);
    if (has_module && find_by_key(&preloaded_module_tree, (uintptr_t)module)) {
        return;
    }
    if (driver_functions.cuFuncLoad) {
        release_all();
    }
    if (has_module && !may_kernel_be_running() && get_budget() > 0 &&
        !DRIVER(cuModuleGetFunctionCount, &count, module) && count <= LENGTH(functions) &&
        !DRIVER(cuModuleEnumerateFunctions, functions, count, module)) {
        long start = read_clock_ns();
        for (unsigned i = 0; i < count; i++) {
            (void)DRIVER(cuFuncLoad, functions[i]);
        }
        add_by_key(&preloaded_module_tree, (uintptr_t)module, sizeof module);
        spend(read_clock_ns() - start);
    }
}

/* PyTorch's kernels for contiguous tensors and CuPy's ufuncs are given the first element of each
 * array that they go through, and never the base of a larger one. */
static bool is_elementwise(const char *name)
{
    return strstr(name, "vectorized_elementwise_kernel") ||
           (starts_with(name, "cupy_") && strstr(name, "__"));
}

static bool learn(struct kernel *kernel)
{
    const char *name;
    size_t offset, size;

    kernel->is_library_kernel = true;
    if (get_name(kernel, &name)) {
        kernel->is_library_kernel = false;
        if (get_name(kernel, &name)) {
            return false;
        }
    }
    /* Work that is still remembered may point to an earlier name, so that is not freed. */
    kernel->name = strdup(name);
    kernel->starts_at_pointers = is_elementwise(name);
    prepare_for_loading(kernel);
    kernel->parameter_count = 0;
    while (kernel->parameter_count < MAX_PARAMETERS &&
           !get_parameter(kernel, kernel->parameter_count, &offset, &size)) {
        kernel->parameter_count++;
    }
    return kernel->name;
}

/* The driver may give an unloaded kernel's handle to another, so the name is checked each time. */
static const struct kernel *find_kernel(CUfunction handle)
{
    static unsigned learned_count;
    struct kernel *kernel = find_by_key(&kernel_tree, (uintptr_t)handle);
    const char *name;

    if (kernel && kernel->name && !get_name(kernel, &name) && !strcmp(name, kernel->name)) {
        return kernel;
    }
    if (!handle || !driver_functions.cuFuncGetParamInfo || learned_count == MAX_KERNELS) {
        return NULL;
    }
    learned_count++;
    kernel = kernel ? kernel : add_by_key(&kernel_tree, (uintptr_t)handle, sizeof *kernel);
    return kernel && learn(kernel) ? kernel : NULL;
}

static void add_pointers(struct work *work, const char *value, size_t size)
{
    uintptr_t word;

    for (size_t at = 0; at + sizeof word <= size && work->pointer_count < MAX_POINTERS;
         at += sizeof word) {
        memcpy(&word, value + at, sizeof word);
        if (LOWEST_POINTER <= word && word < HIGHEST_POINTER) {
            bool is_used = size == sizeof word || work->starts_at_pointers;
            work->used_pointers |= (uint32_t)is_used << work->pointer_count;
            work->pointers[work->pointer_count++] = word;
        }
    }
}

static const char *find_packed_parameters(void **extra)
{
    for (; extra && *extra; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
            return extra[1];
        }
    }
    return NULL;
}

void describe_kernel(struct work *work, CUfunction function, void **parameters, void **extra)
{
    const struct kernel *kernel = find_kernel(function);
    const char *packed = find_packed_parameters(extra);
    size_t offset, size;

    has_unfollowed_launch |= !is_ucx_started();
    work->kind = WORK_KERNEL;
    work->key = (uintptr_t)function;
    work->name = kernel ? kernel->name : "";
    work->starts_at_pointers = kernel && kernel->starts_at_pointers;
    for (unsigned i = 0; kernel && (parameters || packed) && i < kernel->parameter_count &&
                         !get_parameter(kernel, i, &offset, &size);
         i++) {
        add_pointers(work, parameters ? parameters[i] : packed + offset, size);
    }
}
