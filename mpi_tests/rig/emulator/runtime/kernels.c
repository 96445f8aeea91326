/* What nvcc's output calls. A program with kernels loads; launching one fails. */
#include "runtime.h"

static void *register_module(void)
{
    static void *module;
    return &module;
}
EXPORT(__cudaRegisterFatBinary, register_module);

static int ignore(void)
{
    return CUDA_SUCCESS;
}
EXPORT(__cudaRegisterFatBinaryEnd, ignore);
EXPORT(__cudaUnregisterFatBinary, ignore);
EXPORT(__cudaRegisterFunction, ignore);
EXPORT(__cudaRegisterVar, ignore);

static int not_supported(void)
{
    return record(CUDA_ERROR_NOT_SUPPORTED);
}
EXPORT(__cudaPushCallConfiguration, not_supported);
EXPORT(__cudaPopCallConfiguration, not_supported);
EXPORT(__cudaGetKernel, not_supported);
EXPORT(__cudaLaunchKernel, not_supported);
EXPORT(cudaLaunchKernel, not_supported);
EXPORT(cudaFuncGetAttributes, not_supported);
EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, not_supported);
EXPORT(cudaGetSymbolAddress, not_supported);
EXPORT(cudaGetSymbolSize, not_supported);
