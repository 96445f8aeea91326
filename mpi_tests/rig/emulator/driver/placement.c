/* What pools, graphs and virtual memory may ask for. */
#include "driver.h"

#define ALLOCATION_PINNED 1

CUresult check_placement(const struct placement *placement)
{
    if (placement->type != ALLOCATION_PINNED || placement->location.type != LOCATION_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(check_device(placement->location.id));
    if (placement->handle_types & ~(HANDLE_POSIX_FD | HANDLE_FABRIC))
        return CUDA_ERROR_INVALID_VALUE;
    return placement->handle_types & HANDLE_FABRIC ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}
