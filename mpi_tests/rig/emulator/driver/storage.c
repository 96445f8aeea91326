/* The card's memory: a sparse in-memory file, which another process can map.
 *
 * Each process has a card's worth to itself. Untouched pages cost nothing. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

static int file = -1;
static size_t file_size, used;

/* Offsets are never reused, so a stale view never shows a new allocation. */
CUresult storage_take(size_t size, size_t *offset)
{
    if (size > storage_available())
        return CUDA_ERROR_OUT_OF_MEMORY;
    size = round_up(size, GRANULARITY);
    if (file < 0)
        file = memfd_create(storage_name(), MFD_CLOEXEC);
    if (ftruncate(file, file_size + size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *offset = file_size;
    file_size += size;
    used += size;
    return CUDA_SUCCESS;
}

void storage_return(size_t offset, size_t size)
{
    size = round_up(size, GRANULARITY);
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
    used -= size;
}

size_t storage_available(void)
{
    return CARD_MEMORY - used;
}

int storage_fd(void)
{
    return file;
}

char *storage_view(int fd, size_t offset, size_t size)
{
    return map_pages(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
}
