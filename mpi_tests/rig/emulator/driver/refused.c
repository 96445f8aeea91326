/* Entry points that programs link to, and that always fail on this card. */
#include "driver.h"

/* The 32-bit API of CUDA 3.1 works on no modern context. A program that looks
 * a function up without "_v2" gets this error from the real driver too. */
static CUresult legacy(void)
{
    TRY(check_device(0));
    return CUDA_ERROR_INVALID_CONTEXT;
}
EXPORT(cuMemAlloc, legacy);
EXPORT(cuMemAllocHost, legacy);
EXPORT(cuMemAllocPitch, legacy);
EXPORT(cuMemFree, legacy);
EXPORT(cuMemGetAddressRange, legacy);
EXPORT(cuMemGetInfo, legacy);
EXPORT(cuMemcpyDtoH, legacy);
EXPORT(cuMemcpyHtoD, legacy);

static CUresult not_supported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* A kernel gets into a graph only by capture, and into a module only from memory. */
EXPORT(cuGraphAddKernelNode, not_supported);
EXPORT(cuGraphAddKernelNode_v2, not_supported);
EXPORT(cuModuleLoad, not_supported);

/* The card shares nothing between processes but plain device memory. */
EXPORT(cuIpcGetEventHandle, not_supported);
EXPORT(cuIpcOpenEventHandle, not_supported);
EXPORT(cuMemExportToShareableHandle, not_supported);
EXPORT(cuMemGetHandleForAddressRange, not_supported);
EXPORT(cuMemImportFromShareableHandle, not_supported);
EXPORT(cuMemPoolExportPointer, not_supported);
EXPORT(cuMemPoolExportToShareableHandle, not_supported);
EXPORT(cuMemPoolImportFromShareableHandle, not_supported);
EXPORT(cuMemPoolImportPointer, not_supported);

/* NVIDIA's own runtime needs these private tables, and fails cleanly without. */
EXPORT(cuGetExportTable, not_supported);
