/* The emulated libnvidia-ml: one idle card with no NVLink. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "../card.h"
#include "../export.h"

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
};

static atomic_int users;
static char card; /* its address is the device handle */

static int init(void)
{
    users++;
    return SUCCESS;
}
EXPORT(nvmlInit_v2, init);
EXPORT(nvmlInitWithFlags, init);

static int check(const void *device)
{
    if (users <= 0)
        return UNINITIALIZED;
    return device == &card ? SUCCESS : INVALID_ARGUMENT;
}

static int shut_down(void)
{
    TRY(check(&card));
    users--;
    return SUCCESS;
}
EXPORT(nvmlShutdown, shut_down);

static const char *error_string(int status)
{
    switch (status) {
    case SUCCESS:
        return "Success";
    case UNINITIALIZED:
        return "Uninitialized";
    case INVALID_ARGUMENT:
        return "Invalid Argument";
    case NOT_SUPPORTED:
        return "Not Supported";
    case NOT_FOUND:
        return "Not Found";
    case INSUFFICIENT_SIZE:
        return "Insufficient Size";
    default:
        return "Unknown Error";
    }
}
EXPORT(nvmlErrorString, error_string);

static int give_text(const void *device, char *buffer, unsigned size, const char *text)
{
    TRY(check(device));
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

static int give_number(const void *device, int *result, int number)
{
    TRY(check(device));
    *result = number;
    return SUCCESS;
}

static int get_driver_version(char *buffer, unsigned size)
{
    return give_text(&card, buffer, size, DRIVER_RELEASE);
}
EXPORT(nvmlSystemGetDriverVersion, get_driver_version);

static int get_cuda_version(int *version)
{
    return give_number(&card, version, DRIVER_CUDA_VERSION);
}
EXPORT(nvmlSystemGetCudaDriverVersion, get_cuda_version);
EXPORT(nvmlSystemGetCudaDriverVersion_v2, get_cuda_version);

static int get_count(int *count)
{
    return give_number(&card, count, 1);
}
EXPORT(nvmlDeviceGetCount_v2, get_count);

static int get_by_index(unsigned index, void **device)
{
    *device = index == 0 ? &card : NULL;
    return check(*device);
}
EXPORT(nvmlDeviceGetHandleByIndex_v2, get_by_index);

static int get_by_uuid(const char *uuid, void **device)
{
    return strcmp(uuid, CARD_UUID) ? NOT_FOUND : get_by_index(0, device);
}
EXPORT(nvmlDeviceGetHandleByUUID, get_by_uuid);

static int get_name(void *device, char *buffer, unsigned size)
{
    return give_text(device, buffer, size, CARD_NAME);
}
EXPORT(nvmlDeviceGetName, get_name);

static int get_uuid(void *device, char *buffer, unsigned size)
{
    return give_text(device, buffer, size, CARD_UUID);
}
EXPORT(nvmlDeviceGetUUID, get_uuid);

/* The index is 0, and so is the code for the default compute mode. */
static int get_zero(void *device, int *result)
{
    return give_number(device, result, 0);
}
EXPORT(nvmlDeviceGetIndex, get_zero);
EXPORT(nvmlDeviceGetComputeMode, get_zero);

static int get_capability(void *device, int *major, int *minor)
{
    return give_number(device, major, CARD_MAJOR) ?: give_number(device, minor, CARD_MINOR);
}
EXPORT(nvmlDeviceGetCudaComputeCapability, get_capability);

struct memory {
    unsigned long long total, free, used;
};

static int get_memory(void *device, struct memory *memory)
{
    *memory = (struct memory){CARD_MEMORY, CARD_MEMORY, 0};
    return check(device);
}
EXPORT(nvmlDeviceGetMemoryInfo, get_memory);

static int get_bar1(void *device, struct memory *memory)
{
    *memory = (struct memory){CARD_BAR1, CARD_BAR1, 0};
    return check(device);
}
EXPORT(nvmlDeviceGetBAR1MemoryInfo, get_bar1);

struct pci {
    char short_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

static int get_pci(void *device, struct pci *pci)
{
    *pci = (struct pci){.short_id = CARD_BUS_ID, .bus = CARD_BUS, .id = "0000" CARD_BUS_ID};
    return check(device);
}
EXPORT(nvmlDeviceGetPciInfo_v3, get_pci);

struct field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    unsigned long long value;
};

static int get_fields(void *device, int count, struct field *fields)
{
    for (int i = 0; i < count; i++)
        fields[i].status = NOT_SUPPORTED;
    return check(device);
}
EXPORT(nvmlDeviceGetFieldValues, get_fields);

static int not_supported(void *device)
{
    return check(device) ?: NOT_SUPPORTED;
}
EXPORT(nvmlDeviceGetMigMode, not_supported);
EXPORT(nvmlDeviceGetNvLinkRemotePciInfo_v2, not_supported);
EXPORT(nvmlDeviceGetNvLinkState, not_supported);

/* The state of a card outside any fabric is 0, after a UUID, a status and a clique. */
struct fabric {
    char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
};

static int get_fabric(void *device, struct fabric *fabric)
{
    *fabric = (struct fabric){0};
    return check(device);
}
EXPORT(nvmlDeviceGetGpuFabricInfo, get_fabric);

static int get_versioned_fabric(void *device, unsigned *version)
{
    return get_fabric(device, (struct fabric *)(version + 1));
}
EXPORT(nvmlDeviceGetGpuFabricInfoV, get_versioned_fabric);
