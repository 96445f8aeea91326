/* A CUDA driver and runtime that reserve addresses as the real ones do, and remember allocations.
 * With WITHOUT_MMAP it goes to the kernel directly, so that no import shows its reservations. */
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fakes.h"

#ifdef WITHOUT_MMAP
#define mmap(...) (void *)syscall(SYS_mmap, __VA_ARGS__)
#define mmap64 mmap
#endif

static struct fake_driver driver;
static struct allocation {
    char *base;
    size_t size;
    enum fake_kind kind;
} allocations[8192];
static unsigned allocation_count;

struct fake_driver *fake_driver(void)
{
    return &driver;
}

void *fake_mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
    return mmap(address, length, prot, flags, fd, offset);
}

void *fake_mmap64(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
    return mmap64(address, length, prot, flags, fd, offset);
}

int fake_munmap(void *address, size_t length)
{
    return munmap(address, length);
}

char *fake_reserve(size_t size)
{
    size = (size + CHUNK - 1) / CHUNK * CHUNK;
    char *start = fake_mmap(NULL, size + CHUNK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t head = -(uintptr_t)start % CHUNK;

    if (head) {
        munmap(start, head);
    }
    munmap(start + head + size, CHUNK - head);
    return start + head;
}

static struct allocation *find(const void *address)
{
    for (unsigned i = allocation_count; i--;) {
        if ((uintptr_t)address - (uintptr_t)allocations[i].base < allocations[i].size) {
            return &allocations[i];
        }
    }
    return NULL;
}

char *fake_place(char *address, size_t size, enum fake_kind kind)
{
    unsigned index = __atomic_fetch_add(&allocation_count, 1, __ATOMIC_SEQ_CST);

    allocations[index].base = address;
    allocations[index].kind = kind;
    __atomic_store_n(&allocations[index].size, size, __ATOMIC_SEQ_CST);
    return address;
}

char *fake_allocate(size_t size)
{
    return fake_place(fake_reserve(size), size, PLAIN);
}

void fake_replace_with_host_memory(char *address)
{
    find(address)->size = 0;
    munmap(address, CHUNK);
    syscall(SYS_mmap, address, CHUNK, PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0L);
}

int fake_memory_type(const void *address)
{
    const struct allocation *allocation = find(address);

    return !allocation ? HOST : allocation->kind == IS_MANAGED ? MANAGED : CUDA;
}

int cuCtxGetCurrent(void **context)
{
    *context = driver.has_no_context ? NULL : &driver;
    return 0;
}

/* The numbers are those of CUpointer_attribute. */
int cuPointerGetAttributes(unsigned count, const int *attributes, void **data, const void *address)
{
    const struct allocation *found = find(address);

    driver.queries++;
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == 17 && driver.is_too_old_for_pools) {
            return 1;
        }
    }
    for (unsigned i = 0; found && i < count; i++) {
        uint32_t *narrow = data[i];
        uint64_t *wide = data[i];
        switch (attributes[i]) {
        case 1: *wide = found->kind == PLAIN || found->kind == IS_MANAGED; break;
        case 2: *narrow = 2; break;
        case 7: *wide = found - allocations + 1; break;
        case 8: *narrow = found->kind == IS_MANAGED; break;
        case 11: *wide = (uintptr_t)found->base; break;
        case 12: *wide = found->size; break;
        case 17: *wide = found->kind == FROM_POOL; break;
        default: return 1;
        }
    }
    return 0;
}

static int allocate(char **address, const uintptr_t *arguments, size_t count)
{
    driver.checksum = 0;
    for (size_t i = 0; i < count; i++) {
        driver.checksum += (i + 1) * arguments[i];
    }
    if (!driver.error) {
        *address = *address ? fake_place(*address, 64, FROM_MEM_MAP) : fake_allocate(64);
    }
    return driver.error;
}

#define ALLOCATOR(name, parameters, address, ...) \
    int name parameters \
    { \
        const uintptr_t arguments[] = {__VA_ARGS__}; \
        return allocate(address, arguments, sizeof arguments / sizeof *arguments); \
    }
#define ASYNC(name) ALLOCATOR(name, (char **out, size_t size, uintptr_t stream), out, size, stream)
#define FROM_POOL_ASYNC(name) \
    ALLOCATOR(name, (char **out, size_t size, uintptr_t pool, uintptr_t stream), out, size, pool, \
              stream)
#define IPC(name) \
    ALLOCATOR(name, (char **out, struct handle handle, unsigned flags), out, handle.words[0], \
              handle.words[7], flags)
#define GRAPH(name) \
    ALLOCATOR(name, (uintptr_t node, uintptr_t graph, uintptr_t edges, size_t n, char **params), \
              &params[14], node, graph, edges, n)
struct handle {
    uintptr_t words[8];
};
struct extent {
    size_t width, height, depth;
};

ASYNC(cuMemAllocAsync)
ASYNC(cuMemAllocAsync_ptsz)
ASYNC(cudaMallocAsync)
ASYNC(cudaMallocAsync_ptsz)
FROM_POOL_ASYNC(cuMemAllocFromPoolAsync)
FROM_POOL_ASYNC(cuMemAllocFromPoolAsync_ptsz)
FROM_POOL_ASYNC(cudaMallocFromPoolAsync)
FROM_POOL_ASYNC(cudaMallocFromPoolAsync_ptsz)
IPC(cuIpcOpenMemHandle_v2)
IPC(cudaIpcOpenMemHandle)
GRAPH(cuGraphAddMemAllocNode)
GRAPH(cudaGraphAddMemAllocNode)
ALLOCATOR(cuMemAllocPitch_v2,
          (char **out, uintptr_t pitch, size_t width, size_t height, unsigned element), out, pitch,
          width, height, element)
ALLOCATOR(cudaMallocPitch, (char **out, uintptr_t pitch, size_t width, size_t height), out, pitch,
          width, height)
ALLOCATOR(cudaMalloc3D, (char **out, struct extent extent), out, extent.width, extent.height,
          extent.depth)
ALLOCATOR(cuMemMap, (char *address, size_t size, size_t offset, uintptr_t handle, uintptr_t flags),
          &address, size, offset, handle, flags)
