/* The primary contexts, created contexts, and each thread's stack of them. */
#include "work.h"

#define STACK_LIMIT 64

static __thread struct context *stack[STACK_LIMIT];
static __thread int depth;

/* A handle outlives a reset: retaining it again brings it back, empty. */
static struct context primaries[MOST_CARDS] = {
    [0 ... MOST_CARDS - 1] = {.handle = {.kind = CONTEXT, .destroyed = true}}};
static unsigned long long last_id;

static CUresult check_context(const struct context *context)
{
    if (!context || context->handle.kind != CONTEXT)
        return CUDA_ERROR_INVALID_CONTEXT;
    return context->handle.destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                     : CUDA_SUCCESS;
}

static struct context *top(void)
{
    return depth ? stack[depth - 1] : NULL;
}

int current_device(void)
{
    return top() ? top()->device : 0;
}

CUresult current_context(struct context **context)
{
    TRY(check_device(0));
    *context = top();
    return check_context(*context);
}

CUresult need_context(void)
{
    struct context *context;
    return current_context(&context);
}

static void tear_down(struct context *context)
{
    queue_wait_for_context(context);
    regions_free_all(context);
    handles_destroy_all(context);
    if (!context->handle.destroyed)
        card_release(context->device);
    context->handle.destroyed = true;
}

static CUresult primary_retain(struct context **context, int device)
{
    ENTER();
    TRY(check_device(device));
    struct context *primary = &primaries[device];
    if (primary->handle.destroyed) {
        TRY(card_claim(device));
        primary->id = ++last_id;
    }
    primary->handle.destroyed = false;
    primary->device = device;
    primary->users++;
    *context = primary;
    return CUDA_SUCCESS;
}
EXPORT(cuDevicePrimaryCtxRetain, primary_retain);

static CUresult primary_release(int device)
{
    ENTER();
    TRY(check_device(device));
    /* Another thread may retain the context while this one waits. */
    if (primaries[device].users == 1)
        queue_wait_for_context(&primaries[device]);
    if (!primaries[device].users)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!--primaries[device].users)
        tear_down(&primaries[device]);
    return CUDA_SUCCESS;
}
EXPORT(cuDevicePrimaryCtxRelease, primary_release);
EXPORT(cuDevicePrimaryCtxRelease_v2, primary_release);

static CUresult primary_reset(int device)
{
    ENTER();
    TRY(check_device(device));
    tear_down(&primaries[device]);
    return CUDA_SUCCESS;
}
EXPORT(cuDevicePrimaryCtxReset, primary_reset);
EXPORT(cuDevicePrimaryCtxReset_v2, primary_reset);

static CUresult primary_get_state(int device, unsigned *flags, int *active)
{
    ENTER();
    TRY(check_device(device));
    *flags = primaries[device].flags;
    *active = !primaries[device].handle.destroyed;
    return CUDA_SUCCESS;
}
EXPORT(cuDevicePrimaryCtxGetState, primary_get_state);

static CUresult primary_set_flags(int device, unsigned flags)
{
    ENTER();
    TRY(check_device(device));
    primaries[device].flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuDevicePrimaryCtxSetFlags_v2, primary_set_flags);

static CUresult push(struct context *context)
{
    TRY(check_device(0));
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (depth == STACK_LIMIT)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxPushCurrent_v2, push);

static CUresult pop(struct context **context)
{
    TRY(check_device(0));
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = top();
    depth--;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxPopCurrent_v2, pop);

static CUresult set_current(struct context *context)
{
    TRY(check_device(0));
    if (depth)
        depth--;
    return context ? push(context) : CUDA_SUCCESS;
}
EXPORT(cuCtxSetCurrent, set_current);

static CUresult get_current(struct context **context)
{
    TRY(check_device(0));
    *context = top();
    return CUDA_SUCCESS;
}
EXPORT(cuCtxGetCurrent, get_current);

static CUresult create(struct context **context, unsigned flags, int device)
{
    ENTER();
    TRY(check_device(device));
    TRY(card_claim(device));
    *context = handle_create(CONTEXT, sizeof **context, NULL);
    (*context)->device = device;
    (*context)->id = ++last_id;
    (*context)->flags = flags;
    return push(*context);
}
EXPORT(cuCtxCreate_v2, create);

static CUresult create_v4(struct context **context, const void *parameters,
                          unsigned flags, int device)
{
    return create(context, flags, device);
}
EXPORT(cuCtxCreate_v4, create_v4);

static CUresult destroy(struct context *context)
{
    ENTER();
    TRY(check_context(context));
    if (context == &primaries[context->device])
        return CUDA_ERROR_INVALID_CONTEXT;
    tear_down(context);
    if (context == top())
        depth--;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxDestroy_v2, destroy);

/* In the calls that take a context, null stands for the current one. */
static CUresult resolve(struct context **context)
{
    return *context ? check_context(*context) : current_context(context);
}

static CUresult synchronize_given(struct context *context)
{
    ENTER();
    TRY(resolve(&context));
    TRY(capture_check_context(context));
    queue_wait_for_context(context);
    return CUDA_SUCCESS;
}
EXPORT(cuCtxSynchronize_v2, synchronize_given);

static CUresult synchronize(void)
{
    return synchronize_given(NULL);
}
EXPORT(cuCtxSynchronize, synchronize);

static CUresult get_device_of(int *device, struct context *context)
{
    TRY(resolve(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxGetDevice_v2, get_device_of);

static CUresult get_device(int *device)
{
    return get_device_of(device, NULL);
}
EXPORT(cuCtxGetDevice, get_device);

static CUresult get_id(struct context *context, unsigned long long *id)
{
    TRY(resolve(&context));
    *id = context->id;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxGetId, get_id);

static CUresult get_api_version(struct context *context, unsigned *version)
{
    TRY(check_device(0));
    if (resolve(&context))
        return CUDA_ERROR_INVALID_CONTEXT;
    *version = 3020;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxGetApiVersion, get_api_version);

static CUresult get_flags(unsigned *flags)
{
    TRY(need_context());
    *flags = top()->flags;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxGetFlags, get_flags);

static CUresult set_flags(unsigned flags)
{
    TRY(need_context());
    top()->flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuCtxSetFlags, set_flags);

/* Limits size what kernels use, and the ones here use none of it. */
static CUresult set_limit(unsigned limit, size_t value)
{
    enum { LIMITS = 7 };
    ENTER();
    TRY(need_context());
    return limit < LIMITS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
EXPORT(cuCtxSetLimit, set_limit);
