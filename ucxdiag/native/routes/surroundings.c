/* Records what decides whether a process could send GPU memory directly: its GPUs, its namespaces,
 * and whether its host has RDMA. */
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "../abi/nvml.h"
#include "routes.h"

enum { MAX_GPUS = 64, UUID_SIZE = 96 };
/* In a record of what the process receives into, this follows the values of `enum memory_origin`. */
enum { SCATTERED_MEMORY = MAPPED_MEMORY + 1 };

static bool is_recorded;
static unsigned recorded_targets;

static bool is_nvml(elf_object object, const void *unused)
{
    (void)unused;
    return has_name_prefix(object, "libnvidia-ml.");
}

/* NVML knows the links to GPUs that CUDA hides. Starting it could be slow, so it answers only if
 * UCX or the program has done that. */
static void add_links(int record, const char *own_uuid)
{
    elf_object nvml = find_first_object(is_nvml, NULL);
    __auto_type get_by_uuid = nvml ? FIND_EXPORT(nvml, nvmlDeviceGetHandleByUUID) : NULL;
    __auto_type get_by_index = nvml ? FIND_EXPORT(nvml, nvmlDeviceGetHandleByIndex_v2) : NULL;
    __auto_type get_uuid = nvml ? FIND_EXPORT(nvml, nvmlDeviceGetUUID) : NULL;
    __auto_type get_status = nvml ? FIND_EXPORT(nvml, nvmlDeviceGetP2PStatus) : NULL;
    nvmlDevice_t own, peer;

    if (!get_by_uuid || !get_by_index || !get_uuid || !get_status || get_by_uuid(own_uuid, &own)) {
        return;
    }
    for (unsigned index = 0; index < MAX_GPUS && !get_by_index(index, &peer); index++) {
        char uuid[UUID_SIZE];
        int over_nvlink, at_all;
        if (peer != own && !get_uuid(peer, uuid, sizeof uuid) &&
            !get_status(own, peer, NVML_P2P_CAPS_INDEX_NVLINK, &over_nvlink) &&
            !get_status(own, peer, NVML_P2P_CAPS_INDEX_READ, &at_all)) {
            record_add(record, "links %s=%s", uuid,
                       over_nvlink == NVML_P2P_STATUS_OK ? "nvlink"
                       : at_all == NVML_P2P_STATUS_OK    ? "pcie"
                                                         : "none");
        }
    }
}

/* Writes a UUID as NVML does. */
static void format_uuid(char text[UUID_SIZE], const unsigned char bytes[16])
{
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += sprintf(text, starts_group ? "-%02x" : "%02x", bytes[i]);
    }
}

static void add_gpu(int record, elf_object driver, CUdevice device, CUdevice own)
{
    __auto_type get_uuid = FIND_EXPORT(driver, cuDeviceGetUuid_v2);
    __auto_type get_name = FIND_EXPORT(driver, cuDeviceGetName);
    __auto_type can_access = FIND_EXPORT(driver, cuDeviceCanAccessPeer);
    unsigned char bytes[16];
    char uuid[UUID_SIZE], name[128];
    int is_reachable = false;

    get_uuid = get_uuid ? get_uuid : FIND_EXPORT(driver, cuDeviceGetUuid);
    if (get_uuid && get_name && can_access && !get_uuid((CUuuid *)bytes, device) &&
        !get_name(name, sizeof name, device)) {
        if (device != own) {
            can_access(&is_reachable, own, device);
        }
        format_uuid(uuid, bytes);
        record_add(record, "gpus %s=%s", uuid,
                   device == own ? "own" : is_reachable ? "reachable" : "unreachable");
        if (device == own) {
            record_add(record, "gpu_name %s", name);
            add_links(record, uuid);
        }
    }
}

static void add_gpus(int record, elf_object driver)
{
    __auto_type get_count = FIND_EXPORT(driver, cuDeviceGetCount);
    __auto_type get_own = FIND_EXPORT(driver, cuCtxGetDevice);
    CUdevice own = 0;
    int count;

    if (get_count && get_own && !get_count(&count) && (!get_own(&own) || count == 1)) {
        for (CUdevice device = 0; device < count && device < MAX_GPUS; device++) {
            add_gpu(record, driver, device, own);
        }
    }
}

static void add_namespace(int record, const char *kind, const char *path)
{
    struct stat status;

    if (!stat(path, &status)) {
        record_add(record, "namespaces %s=%lu", kind, status.st_ino);
    }
}

static bool has_rdma_device(void)
{
    DIR *folder = opendir("/dev/infiniband");
    bool has_device = false;

    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        has_device |= starts_with(entry->d_name, "uverbs");
    }
    if (folder) {
        closedir(folder);
    }
    return has_device;
}

static bool chooses_allocator(const char *name, size_t length)
{
    return length > strlen("PYTORCH_") && starts_with(name, "PYTORCH_");
}

void record_surroundings(void)
{
    if (LOAD(is_recorded) || !get_driver() ||
        __atomic_exchange_n(&is_recorded, true, __ATOMIC_RELAXED)) {
        return;
    }
    int record = record_begin("surroundings");
    add_gpus(record, get_driver());
    add_namespace(record, "IPC", "/proc/self/ns/ipc");
    add_namespace(record, "PID", "/proc/self/ns/pid");
    record_add(record, "has_rdma %d", has_rdma_device());
    record_add_variables(record, chooses_allocator);
    record_end(record);
}

static void record_target(unsigned target)
{
    if (!(LOAD(recorded_targets) >> target & 1)) {
        __atomic_fetch_or(&recorded_targets, 1 << target, __ATOMIC_RELAXED);
        record_surroundings();
        int record = record_begin("gpu-target");
        record_add(record, "number %u", target);
        record_end(record);
    }
}

void note_gpu_buffer(const struct buffer *buffer)
{
    if (buffer->use != USE_READ && buffer->size >= LARGE_ONE_SIDED) {
        record_target(buffer->origin);
    }
}

void note_scattered_receive(void)
{
    record_target(SCATTERED_MEMORY);
}

void forget_surroundings_in_child(void)
{
    is_recorded = false;
    recorded_targets = 0;
}
