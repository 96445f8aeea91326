/* Notes which call allocated a buffer, where the program imports that call from CUDA. Each call
 * goes on to where it went before, so UCX's hooks see what they would have seen. */
#include <execinfo.h>
#include <string.h>

#include "interception.h"

enum { REMEMBERED_CALLS = 4096, MAX_OWN_FRAMES = 3 };
/* One caller is not enough, since the nearest is often a wrapper in CUDA's own header. */
enum { REMEMBERED_CALLERS = 3 };

/* These are the allocators that some release of UCX misses. */
#define FOR_EACH_ALLOCATOR(X) \
    X(cuMemAllocAsync) X(cuMemAllocAsync_ptsz) X(cuMemAllocFromPoolAsync) \
    X(cuMemAllocFromPoolAsync_ptsz) X(cuMemAllocPitch_v2) X(cuMemMap) X(cuIpcOpenMemHandle_v2) \
    X(cuGraphAddMemAllocNode) X(cudaMallocAsync) X(cudaMallocAsync_ptsz) \
    X(cudaMallocFromPoolAsync) X(cudaMallocFromPoolAsync_ptsz) X(cudaMallocPitch) X(cudaMalloc3D) \
    X(cudaIpcOpenMemHandle) X(cudaGraphAddMemAllocNode)

#define DECLARE_HOOK(name) static __typeof__(name) on_##name;
#define LIST_INDEX(name) INDEX_##name,
#define LIST_ALLOCATOR(name) {#name, on_##name, NULL},
FOR_EACH_ALLOCATOR(DECLARE_HOOK)
enum allocator_index { FOR_EACH_ALLOCATOR(LIST_INDEX) };
static struct allocator {
    const char *name;
    void *hook, *real;
} allocators[] = {FOR_EACH_ALLOCATOR(LIST_ALLOCATOR)};

/* Whether UCX has started, so that each new library's allocators are hooked too. */
static bool is_hooking;

/* This is a hash table by address, in which a newer call pushes an older one out. */
static struct allocating_call {
    uintptr_t address;
    /* The driver's id for the allocation, or 0 if it had none yet. */
    unsigned long long id;
    const char *name;
    const void *callers[REMEMBERED_CALLERS];
} calls[REMEMBERED_CALLS];

static struct allocating_call *find_call_entry(uintptr_t address)
{
    return &calls[(address >> 8 ^ address >> 21) % REMEMBERED_CALLS];
}

static void remember_call(enum allocator_index index, uintptr_t address, const void *caller)
{
    /* A graph's memory is not there until the graph runs. */
    bool is_graph =
        index == INDEX_cuGraphAddMemAllocNode || index == INDEX_cudaGraphAddMemAllocNode;
    struct allocating_call call = {.address = address,
                                   .id = is_graph ? 0 : query_allocation(address).id,
                                   .name = allocators[index].name,
                                   .callers = {caller}};
    void *frames[MAX_OWN_FRAMES + REMEMBERED_CALLERS];
    int count = backtrace(frames, LENGTH(frames)), first = 0;

    while (first < count && frames[first] != caller) {
        first++;
    }
    for (int i = 1; i < REMEMBERED_CALLERS && first + i < count; i++) {
        call.callers[i] = frames[first + i];
    }
    *find_call_entry(address) = call;
}

/* Calls the real allocator and gives its result. `address` is read only after a success. */
#define CALL_AND_REMEMBER(name, arguments, address) \
    ({ \
        __typeof__(name) *real = allocators[INDEX_##name].real; \
        int error = real arguments; \
        if (!error) { \
            remember_call(INDEX_##name, (uintptr_t)(address), __builtin_return_address(0)); \
        } \
        error; \
    })

static CUresult on_cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return CALL_AND_REMEMBER(cuMemAllocAsync, (dptr, bytesize, hStream), *dptr);
}

static CUresult on_cuMemAllocAsync_ptsz(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return CALL_AND_REMEMBER(cuMemAllocAsync_ptsz, (dptr, bytesize, hStream), *dptr);
}

static CUresult on_cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                           CUstream hStream)
{
    return CALL_AND_REMEMBER(cuMemAllocFromPoolAsync, (dptr, bytesize, pool, hStream), *dptr);
}

static CUresult on_cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *dptr, size_t bytesize,
                                                CUmemoryPool pool, CUstream hStream)
{
    return CALL_AND_REMEMBER(cuMemAllocFromPoolAsync_ptsz, (dptr, bytesize, pool, hStream), *dptr);
}

static CUresult on_cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes,
                                      size_t Height, unsigned ElementSizeBytes)
{
    return CALL_AND_REMEMBER(cuMemAllocPitch_v2,
                             (dptr, pPitch, WidthInBytes, Height, ElementSizeBytes), *dptr);
}

static CUresult on_cuMemMap(CUdeviceptr ptr, size_t size, size_t offset,
                            CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    return CALL_AND_REMEMBER(cuMemMap, (ptr, size, offset, handle, flags), ptr);
}

static CUresult on_cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    return CALL_AND_REMEMBER(cuIpcOpenMemHandle_v2, (pdptr, handle, Flags), *pdptr);
}

static CUresult on_cuGraphAddMemAllocNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                          const CUgraphNode *dependencies, size_t numDependencies,
                                          CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    return CALL_AND_REMEMBER(cuGraphAddMemAllocNode,
                             (phGraphNode, hGraph, dependencies, numDependencies, nodeParams),
                             nodeParams->dptr);
}

static cudaError_t on_cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    return CALL_AND_REMEMBER(cudaMallocAsync, (devPtr, size, hStream), *devPtr);
}

static cudaError_t on_cudaMallocAsync_ptsz(void **devPtr, size_t size, cudaStream_t hStream)
{
    return CALL_AND_REMEMBER(cudaMallocAsync_ptsz, (devPtr, size, hStream), *devPtr);
}

static cudaError_t on_cudaMallocFromPoolAsync(void **ptr, size_t size, cudaMemPool_t memPool,
                                              cudaStream_t stream)
{
    return CALL_AND_REMEMBER(cudaMallocFromPoolAsync, (ptr, size, memPool, stream), *ptr);
}

static cudaError_t on_cudaMallocFromPoolAsync_ptsz(void **ptr, size_t size, cudaMemPool_t memPool,
                                                   cudaStream_t stream)
{
    return CALL_AND_REMEMBER(cudaMallocFromPoolAsync_ptsz, (ptr, size, memPool, stream), *ptr);
}

static cudaError_t on_cudaMallocPitch(void **devPtr, size_t *pitch, size_t width, size_t height)
{
    return CALL_AND_REMEMBER(cudaMallocPitch, (devPtr, pitch, width, height), *devPtr);
}

static cudaError_t on_cudaMalloc3D(struct cudaPitchedPtr *pitchedDevPtr, struct cudaExtent extent)
{
    return CALL_AND_REMEMBER(cudaMalloc3D, (pitchedDevPtr, extent), pitchedDevPtr->ptr);
}

static cudaError_t on_cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
    return CALL_AND_REMEMBER(cudaIpcOpenMemHandle, (devPtr, handle, flags), *devPtr);
}

static cudaError_t on_cudaGraphAddMemAllocNode(cudaGraphNode_t *pGraphNode, cudaGraph_t graph,
                                               const cudaGraphNode_t *pDependencies,
                                               size_t numDependencies,
                                               struct cudaMemAllocNodeParams *nodeParams)
{
    return CALL_AND_REMEMBER(cudaGraphAddMemAllocNode,
                             (pGraphNode, graph, pDependencies, numDependencies, nodeParams),
                             nodeParams->dptr);
}

static void hook_slot(struct allocator *allocator, elf_object importer, void **slot)
{
    void *target = find_import_target(importer, allocator->name, slot);

    /* This is the importer's own function, or its own stub, which would lead back to the slot. */
    if (find_object_at(target) == importer) {
        return;
    }
    if (target && !allocator->real) {
        keep_loaded(find_object_at(target));
        allocator->real = target;
    }
    /* A slot that is bound to a second CUDA runtime is left alone. */
    if (target && target == allocator->real) {
        redirect_import(slot, allocator->hook);
    }
}

static void hook_if_allocator(elf_object importer, const char *name, void **slot, void *unused)
{
    (void)unused;
    if (strncmp(name, "cu", 2)) {
        return;
    }
    for (size_t i = 0; i < LENGTH(allocators); i++) {
        if (!strcmp(name, allocators[i].name) && *slot != allocators[i].hook) {
            hook_slot(&allocators[i], importer, slot);
        }
    }
}

static void hook_allocators_unless_ucx(elf_object object, void *unused)
{
    if (!has_name_prefix(object, "libucm") && !has_name_prefix(object, "libuct")) {
        for_each_import(object, hook_if_allocator, unused);
    }
}

void hook_allocators(void)
{
    for_each_object(hook_allocators_unless_ucx, NULL);
    STORE(is_hooking, true);
}

void watch_new_object(elf_object object)
{
    if (options.folder) {
        intercept_imports(object);
    }
    if (LOAD(is_hooking)) {
        hook_allocators_unless_ucx(object, NULL);
    }
    dlerror();
}

void record_add_allocator(int record, struct allocation allocation)
{
    struct allocating_call call = *find_call_entry(allocation.base);

    /* The id tells this allocation from an earlier one at the same address. */
    if (call.name && call.address == allocation.base && (!call.id || call.id == allocation.id)) {
        record_add(record, "allocator %s", call.name);
        for (int i = 0; i < REMEMBERED_CALLERS && call.callers[i]; i++) {
            record_add_frame(record, "allocated_at", call.callers[i]);
        }
    }
}
