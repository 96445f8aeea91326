/* Modules, whose kernels are host functions. The card cannot run PTX or a cubin. */
#include <string.h>

#include "module.h"
#include "work.h"

#define WIDEST_ALIGNMENT 8

struct module {
    struct handle handle;
    struct function *functions;
};

static void add_function(struct module *module, const struct emulated_kernel *kernel)
{
    struct function *function = handle_create(FUNCTION, sizeof *function, module->handle.context);
    function->kernel = *kernel;
    for (size_t i = 0; i < MOST_PARAMETERS && kernel->parameter_sizes[i]; i++) {
        size_t size = kernel->parameter_sizes[i], alignment = WIDEST_ALIGNMENT;
        while (size % alignment)
            alignment /= 2;
        function->offsets[i] = round_up(function->block_size, alignment);
        function->block_size = function->offsets[i] + size;
        function->parameter_count++;
    }
    function->next = module->functions;
    module->functions = function;
}

static CUresult load(struct module **module, const void *image)
{
    ENTER();
    struct context *context;
    TRY(current_context(&context));
    if (!module || !image)
        return CUDA_ERROR_INVALID_VALUE;
    if (strncmp(image, EMULATED_MODULE_MAGIC, sizeof EMULATED_MODULE_MAGIC))
        return CUDA_ERROR_NOT_SUPPORTED;
    *module = handle_create(MODULE, sizeof **module, context);
    const struct emulated_kernel *kernel = ((const struct emulated_module *)image)->kernels;
    for (; kernel->name; kernel++)
        add_function(*module, kernel);
    return CUDA_SUCCESS;
}
EXPORT(cuModuleLoadData, load);
EXPORT(cuModuleLoadDataEx, load);

static CUresult unload(struct module *module)
{
    ENTER();
    TRY(handle_check(module, MODULE));
    queue_wait_for_context(module->handle.context);
    module->handle.destroyed = true;
    for (struct function *function = module->functions; function; function = function->next)
        function->handle.destroyed = true;
    return CUDA_SUCCESS;
}
EXPORT(cuModuleUnload, unload);

static CUresult get_function(struct function **found, struct module *module, const char *name)
{
    ENTER();
    TRY(handle_check(module, MODULE));
    if (!found || !name)
        return CUDA_ERROR_INVALID_VALUE;
    for (*found = module->functions; *found; *found = (*found)->next)
        if (!strcmp((*found)->kernel.name, name))
            return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_FOUND;
}
EXPORT(cuModuleGetFunction, get_function);

static CUresult get_name(const char **name, const struct function *function)
{
    ENTER();
    TRY(handle_check(function, FUNCTION));
    *name = function->kernel.name;
    return CUDA_SUCCESS;
}
EXPORT(cuFuncGetName, get_name);

static CUresult get_parameter(const struct function *function, size_t index, size_t *offset,
                              size_t *size)
{
    ENTER();
    TRY(handle_check(function, FUNCTION));
    if (index >= function->parameter_count || !offset)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = function->offsets[index];
    if (size)
        *size = function->kernel.parameter_sizes[index];
    return CUDA_SUCCESS;
}
EXPORT(cuFuncGetParamInfo, get_parameter);
