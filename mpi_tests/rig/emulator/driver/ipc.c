/* Device memory shared between processes, by mapping the exporter's storage. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "work.h"

/* CUipcMemHandle: 64 opaque bytes, passed by value. */
struct ipc_handle {
    int pid, fd;
    size_t offset, size;
    int card;
    char unused[36];
};

static CUresult get_handle(struct ipc_handle *handle, CUdeviceptr address)
{
    ENTER();
    TRY(need_context());
    const struct region *region = region_at(address);
    if (!region || region->kind != DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    *handle = (struct ipc_handle){getpid(), storage_fd(), region->offset, region->size,
                                  card_of(region->context->device), {0}};
    return CUDA_SUCCESS;
}
EXPORT(cuIpcGetMemHandle, get_handle);

static char *view_exported(const struct ipc_handle *handle)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->pid, handle->fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    char *bytes = storage_view(fd, handle->offset, handle->size);
    close(fd);
    return bytes;
}

static CUresult open_handle(CUdeviceptr *address, struct ipc_handle handle, unsigned flags)
{
    ENTER();
    struct region region = {.kind = IMPORTED, .size = handle.size,
                            .offset = handle.offset, .exporter = handle.pid, .opens = 1};
    TRY(current_context(&region.context));
    if (handle.pid <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (handle.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    /* CUDA_VISIBLE_DEVICES does not keep a process from a card's memory, but a cgroup does. */
    if (!is_card_allowed(handle.card))
        return CUDA_ERROR_INVALID_VALUE;
    int card = card_of(region.context->device);
    if (card != handle.card && find_link(card, handle.card) == NO_LINK)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    struct region *opened = region_imported(handle.pid, handle.offset);
    if (opened) {
        opened->opens++;
        *address = opened->base;
        return CUDA_SUCCESS;
    }
    region.bytes = view_exported(&handle);
    return region.bytes ? region_allocate(region, address) : CUDA_ERROR_INVALID_HANDLE;
}
EXPORT(cuIpcOpenMemHandle, open_handle);
EXPORT(cuIpcOpenMemHandle_v2, open_handle);

static CUresult close_handle(CUdeviceptr address)
{
    ENTER();
    struct context *context;
    TRY(current_context(&context));
    struct region *region = region_at(address);
    if (region && region->kind == IMPORTED && region->opens == 1) {
        queue_wait_for_context(context);
        region = region_at(address);
    }
    if (!region || region->kind != IMPORTED)
        return CUDA_ERROR_INVALID_VALUE;
    if (!--region->opens)
        region_free(region);
    return CUDA_SUCCESS;
}
EXPORT(cuIpcCloseMemHandle, close_handle);
