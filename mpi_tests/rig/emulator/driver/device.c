/* Questions about the card. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { COMPUTE_MODE = 20, PCI_BUS = 33, MPS_ENABLED = 133, EXCLUSIVE_PROCESS = 3 };

/* Indexed by CUdevice_attribute. Features that are not listed are absent. */
static const int attributes[160] = {
    [1] = 1024,        /* threads per block */
    [10] = 32,         /* warp size */
    [11] = INT32_MAX,  /* largest pitch */
    [14] = 512,        /* texture alignment */
    [16] = 1,          /* multiprocessors */
    [19] = 1,          /* can map host memory */
    [40] = 2,          /* copy engines */
    [41] = 1,          /* unified addressing */
    [75] = CARD_MAJOR, /* compute capability */
    [76] = CARD_MINOR,
    [83] = 1,  /* managed memory */
    [89] = 1,  /* concurrent managed access */
    [91] = 1,  /* can use host pointers for registered memory */
    [99] = 1,  /* host registration */
    [102] = 1, /* virtual memory management */
    [103] = 1, /* file descriptors as handles */
    [110] = 1, /* GPUDirect RDMA on virtual memory */
    [115] = 1, /* memory pools */
    [116] = 1, /* GPUDirect RDMA */
    [119] = HANDLE_POSIX_FD, /* handle types of pools */
};

static CUresult get_attribute(int *value, unsigned attribute, int device)
{
    TRY(check_device(device));
    if (!attribute || attribute >= sizeof attributes / sizeof *attributes)
        return CUDA_ERROR_INVALID_VALUE;
    *value = attribute == COMPUTE_MODE  ? EXCLUSIVE_PROCESS * cards_are_exclusive()
             : attribute == PCI_BUS     ? CARD_BUS(card_of(device))
             : attribute == MPS_ENABLED ? mps_is_on()
                                        : attributes[attribute];
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGetAttribute, get_attribute);

static CUresult get_count(int *count)
{
    TRY(check_device(0));
    *count = cards_visible();
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGetCount, get_count);

static CUresult get(int *device, int ordinal)
{
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGet, get);

static CUresult get_name(char *name, int length, int device)
{
    TRY(check_device(device));
    snprintf(name, length, CARD_NAME);
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGetName, get_name);

static CUresult get_bus_id(char *bus_id, int length, int device)
{
    TRY(check_device(device));
    snprintf(bus_id, length, CARD_BUS_ID_FORMAT, CARD_BUS(card_of(device)));
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGetPCIBusId, get_bus_id);

static CUresult get_uuid(char *uuid, int device)
{
    TRY(check_device(device));
    char bytes[32];
    snprintf(bytes, sizeof bytes, CARD_UUID_BYTES_FORMAT, card_of(device));
    memcpy(uuid, bytes, 16);
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceGetUuid, get_uuid);
EXPORT(cuDeviceGetUuid_v2, get_uuid);

static CUresult total_memory(size_t *bytes, int device)
{
    TRY(check_device(device));
    *bytes = CARD_MEMORY;
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceTotalMem_v2, total_memory);

/* A device is not its own peer. */
static CUresult can_access_peer(int *can, int device, int peer)
{
    TRY(check_device(device));
    TRY(check_device(peer));
    *can = device != peer && find_link(card_of(device), card_of(peer)) != NO_LINK;
    return CUDA_SUCCESS;
}
EXPORT(cuDeviceCanAccessPeer, can_access_peer);
