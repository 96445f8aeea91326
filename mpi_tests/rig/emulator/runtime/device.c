/* Versions and devices. */
#include "runtime.h"

PUBLIC int cudaRuntimeGetVersion(int *version)
{
    *version = RUNTIME_VERSION;
    return CUDA_SUCCESS;
}

PUBLIC int cudaDriverGetVersion(int *version)
{
    return record(DRIVER(cuDriverGetVersion, version));
}

PUBLIC int cudaGetDeviceCount(int *count)
{
    *count = 0;
    return WITH_DRIVER(cuDeviceGetCount, count);
}

PUBLIC int cudaDeviceGetAttribute(int *value, int attribute, int device)
{
    return WITH_DRIVER(cuDeviceGetAttribute, value, attribute, device);
}

PUBLIC int cudaDeviceGetPCIBusId(char *bus_id, int length, int device)
{
    return WITH_DRIVER(cuDeviceGetPCIBusId, bus_id, length, device);
}

PUBLIC int cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    return WITH_DRIVER(cuDeviceCanAccessPeer, can, device, peer);
}

PUBLIC int cudaDeviceSynchronize(void)
{
    return WITH_CONTEXT(cuCtxSynchronize, 0);
}

PUBLIC int cudaDeviceReset(void)
{
    int device;
    return cudaGetDevice(&device) ?: WITH_DRIVER(cuDevicePrimaryCtxReset_v2, device);
}

PUBLIC int cudaGetDriverEntryPointByVersion(const char *name, void **function,
                                            unsigned version, uint64_t flags, int *status)
{
    return WITH_DRIVER(cuGetProcAddress_v2, name, function, version, flags, status);
}
