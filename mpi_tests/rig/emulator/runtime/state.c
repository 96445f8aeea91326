/* The runtime's link to the driver, its implicit context, and its errors. */
#include <dlfcn.h>
#include <stdbool.h>

#include "../card.h"
#include "runtime.h"

#define ERROR_INSUFFICIENT_DRIVER 35

static __thread int last_error;
static __thread int chosen_device;
static void *primaries[MOST_CARDS];

static int no_driver(uintptr_t first, ...)
{
    return ERROR_INSUFFICIENT_DRIVER;
}

/* Like NVIDIA's runtime, this one imports nothing from the driver. */
driver_function driver_entry(const char *name)
{
    static void *driver;
    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    return function ? (driver_function)function : no_driver;
}

static int use_primary(void)
{
    unsigned flags;
    int active;
    void **primary = &primaries[chosen_device];
    TRY(DRIVER(cuDevicePrimaryCtxGetState, chosen_device, &flags, &active));
    if (!*primary || !active)
        TRY(DRIVER(cuDevicePrimaryCtxRetain, primary, chosen_device));
    return DRIVER(cuCtxSetCurrent, *primary);
}

int enter_context(void)
{
    int device;
    TRY(DRIVER(cuInit, 0));
    return DRIVER(cuCtxGetDevice, &device) ? use_primary() : CUDA_SUCCESS;
}

PUBLIC int cudaSetDevice(int ordinal)
{
    return WITH_DRIVER(cuDeviceGet, &chosen_device, ordinal) ?: record(use_primary());
}

PUBLIC int cudaGetDevice(int *device)
{
    TRY(WITH_DRIVER(cuDeviceGet, device, chosen_device));
    DRIVER(cuCtxGetDevice, device); /* A current context overrules the choice. */
    return CUDA_SUCCESS;
}

int record(int status)
{
    if (status)
        last_error = status;
    return status;
}

PUBLIC int cudaPeekAtLastError(void)
{
    return last_error;
}

PUBLIC int cudaGetLastError(void)
{
    int status = last_error;
    last_error = CUDA_SUCCESS;
    return status;
}

PUBLIC const char *cudaGetErrorString(int status)
{
    switch (status) {
    case CUDA_SUCCESS:
        return "no error";
    case ERROR_INSUFFICIENT_DRIVER:
        return "CUDA driver version is insufficient for CUDA runtime version";
#define X(name, code, message)                                                 \
    case code:                                                                 \
        return message;
        CUDA_ERRORS(X)
#undef X
    default:
        return "unrecognized error code";
    }
}

PUBLIC const char *cudaGetErrorName(int status)
{
    static const char *const names[] = {
        [CUDA_SUCCESS] = "cudaSuccess",
        [CUDA_ERROR_INVALID_VALUE] = "cudaErrorInvalidValue",
        [CUDA_ERROR_OUT_OF_MEMORY] = "cudaErrorMemoryAllocation",
        [CUDA_ERROR_NOT_INITIALIZED] = "cudaErrorInitializationError",
        [ERROR_INSUFFICIENT_DRIVER] = "cudaErrorInsufficientDriver",
        [CUDA_ERROR_NO_DEVICE] = "cudaErrorNoDevice",
        [CUDA_ERROR_INVALID_DEVICE] = "cudaErrorInvalidDevice",
        [CUDA_ERROR_INVALID_CONTEXT] = "cudaErrorDeviceUninitialized",
        [CUDA_ERROR_INVALID_HANDLE] = "cudaErrorInvalidResourceHandle",
        [CUDA_ERROR_NOT_FOUND] = "cudaErrorSymbolNotFound",
        [CUDA_ERROR_CONTEXT_IS_DESTROYED] = "cudaErrorContextIsDestroyed",
        [CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED] = "cudaErrorHostMemoryAlreadyRegistered",
        [CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED] = "cudaErrorHostMemoryNotRegistered",
        [CUDA_ERROR_NOT_SUPPORTED] = "cudaErrorNotSupported",
        [CUDA_ERROR_ILLEGAL_STATE] = "cudaErrorIllegalState",
        [CUDA_ERROR_NOT_READY] = "cudaErrorNotReady",
        [CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED] = "cudaErrorStreamCaptureUnsupported",
        [CUDA_ERROR_STREAM_CAPTURE_INVALIDATED] = "cudaErrorStreamCaptureInvalidated",
        [CUDA_ERROR_STREAM_CAPTURE_MERGE] = "cudaErrorStreamCaptureMerge",
        [CUDA_ERROR_STREAM_CAPTURE_UNMATCHED] = "cudaErrorStreamCaptureUnmatched",
        [CUDA_ERROR_STREAM_CAPTURE_IMPLICIT] = "cudaErrorStreamCaptureImplicit",
        [CUDA_ERROR_CAPTURED_EVENT] = "cudaErrorCapturedEvent",
        [CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD] = "cudaErrorStreamCaptureWrongThread",
    };
    bool known = (size_t)status < sizeof names / sizeof *names && names[status];
    return known ? names[status] : "unrecognized error code";
}
