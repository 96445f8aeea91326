/* Opaque objects. None is ever freed, so a stale handle never names a new one. */
#include <stdlib.h>

#include "driver.h"

static struct handle *handles;

void *handle_create(enum handle_kind kind, size_t size, struct context *owner)
{
    struct handle *handle = calloc(1, size);
    if (!handle)
        abort();
    *handle = (struct handle){.next = handles, .kind = kind, .context = owner};
    return handles = handle;
}

/* Like the real driver, this trusts that a non-null handle can be read. */
CUresult handle_check(const void *opaque, enum handle_kind kind)
{
    const struct handle *handle = opaque;
    if (!handle || handle->kind != kind || handle->destroyed)
        return CUDA_ERROR_INVALID_HANDLE;
    return CUDA_SUCCESS;
}

void handles_destroy_all(const struct context *owner)
{
    for (struct handle *handle = handles; handle; handle = handle->next)
        if (handle->context == owner)
            handle->destroyed = true;
}
