/* The emulated libnvidia-ml: idle cards, and the links between them. */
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
/* The address of each is a card's handle. */
static char handles[MOST_CARDS];

static int card_of(const void *device)
{
    return (const char *)device - handles;
}

static int init(void)
{
    users++;
    return SUCCESS;
}
EXPORT(nvmlInit_v2, init);
EXPORT(nvmlInitWithFlags, init);

static int check_started(void)
{
    return users > 0 ? SUCCESS : UNINITIALIZED;
}

static int check(const void *device)
{
    TRY(check_started());
    return device && is_card_allowed(card_of(device)) ? SUCCESS : INVALID_ARGUMENT;
}

static int shut_down(void)
{
    TRY(check_started());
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

static int give_text(char *buffer, unsigned size, const char *text)
{
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

static int give_number(int *result, int number)
{
    *result = number;
    return SUCCESS;
}

static int get_driver_version(char *buffer, unsigned size)
{
    return check_started() ?: give_text(buffer, size, DRIVER_RELEASE);
}
EXPORT(nvmlSystemGetDriverVersion, get_driver_version);

static int get_cuda_version(int *version)
{
    return check_started() ?: give_number(version, DRIVER_CUDA_VERSION);
}
EXPORT(nvmlSystemGetCudaDriverVersion, get_cuda_version);
EXPORT(nvmlSystemGetCudaDriverVersion_v2, get_cuda_version);

static int count_allowed_before(int end)
{
    int count = 0;
    for (int card = 0; card < end; card++)
        count += is_card_allowed(card);
    return count;
}

static int get_count(int *count)
{
    return check_started() ?: give_number(count, count_allowed_before(MOST_CARDS));
}
EXPORT(nvmlDeviceGetCount_v2, get_count);

static int give_handle(void **device, int card, int error)
{
    TRY(check_started());
    *device = card < 0 ? NULL : &handles[card];
    return *device ? SUCCESS : error;
}

static int get_by_index(unsigned index, void **device)
{
    return give_handle(device, find_allowed_card(index), INVALID_ARGUMENT);
}
EXPORT(nvmlDeviceGetHandleByIndex_v2, get_by_index);

static int get_by_uuid(const char *uuid, void **device)
{
    return give_handle(device, find_card_by_uuid(uuid, strlen(uuid) + 1), NOT_FOUND);
}
EXPORT(nvmlDeviceGetHandleByUUID, get_by_uuid);

static int get_name(void *device, char *buffer, unsigned size)
{
    return check(device) ?: give_text(buffer, size, CARD_NAME);
}
EXPORT(nvmlDeviceGetName, get_name);

static int get_uuid(void *device, char *buffer, unsigned size)
{
    char uuid[64];
    snprintf(uuid, sizeof uuid, CARD_UUID_FORMAT, card_of(device));
    return check(device) ?: give_text(buffer, size, uuid);
}
EXPORT(nvmlDeviceGetUUID, get_uuid);

static int get_index(void *device, int *index)
{
    return check(device) ?: give_number(index, count_allowed_before(card_of(device)));
}
EXPORT(nvmlDeviceGetIndex, get_index);

/* The code for the default mode is 0. */
static int get_compute_mode(void *device, int *mode)
{
    return check(device) ?: give_number(mode, 0);
}
EXPORT(nvmlDeviceGetComputeMode, get_compute_mode);

static int get_capability(void *device, int *major, int *minor)
{
    return check(device) ?: give_number(major, CARD_MAJOR) ?: give_number(minor, CARD_MINOR);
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

static int describe_pci(struct pci *pci, int card)
{
    *pci = (struct pci){.bus = CARD_BUS(card)};
    snprintf(pci->short_id, sizeof pci->short_id, CARD_BUS_ID_FORMAT, (unsigned char)pci->bus);
    snprintf(pci->id, sizeof pci->id, "0000%s", pci->short_id);
    return SUCCESS;
}

static int get_pci(void *device, struct pci *pci)
{
    return check(device) ?: describe_pci(pci, card_of(device));
}
EXPORT(nvmlDeviceGetPciInfo_v3, get_pci);

/* A card has one NVLink to each card that it is linked with. Returns -1 past the last. */
static int find_far_end(void *device, unsigned link)
{
    for (int card = 0; card < atoi(getenv("EMULATED_CUDA_CARDS") ?: "1"); card++)
        if (card != card_of(device) && find_link(card, card_of(device)) == NVLINK && !link--)
            return card;
    return -1;
}

static int check_link(void *device, unsigned link)
{
    TRY(check(device));
    return find_far_end(device, link) >= 0 ? SUCCESS : link ? INVALID_ARGUMENT : NOT_SUPPORTED;
}

static int get_link_state(void *device, unsigned link, int *is_active)
{
    return check_link(device, link) ?: give_number(is_active, 1);
}
EXPORT(nvmlDeviceGetNvLinkState, get_link_state);

static int get_far_pci(void *device, unsigned link, struct pci *pci)
{
    return check_link(device, link) ?: describe_pci(pci, find_far_end(device, link));
}
EXPORT(nvmlDeviceGetNvLinkRemotePciInfo_v2, get_far_pci);

static int get_p2p_status(void *device, void *peer, int capability, int *status)
{
    enum { OVER_NVLINK = 2, SUPPORTED = 0, UNSUPPORTED = 5 };
    TRY(check(device));
    TRY(check(peer));
    enum link needed = capability == OVER_NVLINK ? NVLINK : PCIE;
    bool is_linked = find_link(card_of(device), card_of(peer)) >= needed;
    return give_number(status, is_linked ? SUPPORTED : UNSUPPORTED);
}
EXPORT(nvmlDeviceGetP2PStatus, get_p2p_status);

struct field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    unsigned long long value;
};

static int get_fields(void *device, int count, struct field *fields)
{
    enum { NVLINK_COUNT = 91, UNSIGNED_INT = 1 };
    TRY(check(device));
    for (struct field *field = fields; field < fields + count; field++) {
        field->type = UNSIGNED_INT;
        for (field->value = 0; field->id == NVLINK_COUNT && find_far_end(device, field->value) >= 0;)
            field->value++;
        field->status = field->value ? SUCCESS : NOT_SUPPORTED;
    }
    return SUCCESS;
}
EXPORT(nvmlDeviceGetFieldValues, get_fields);

static int not_supported(void *device)
{
    return check(device) ?: NOT_SUPPORTED;
}
EXPORT(nvmlDeviceGetMigMode, not_supported);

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
