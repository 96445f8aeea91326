/* Graphs of allocation nodes and captured work. A node gets its address when it is
 * added, and its memory when the graph is launched. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "work.h"

#define AUTO_FREE_ON_LAUNCH 1

/* CUDA_MEM_ALLOC_NODE_PARAMS */
struct allocation {
    struct pool_properties pool;
    const void *access;
    size_t access_count, size;
    CUdeviceptr address;
};

struct node {
    struct node *next;
    CUdeviceptr address;
    size_t size;
};

/* A graph, or the executable that was made from one. */
struct graph {
    struct handle handle;
    struct node *nodes;
    struct work *work;
    struct graph *executable; /* a graph that allocates can have only one */
    uint64_t flags;
};

static CUresult check(const struct graph *graph, enum handle_kind kind)
{
    return handle_check(graph, kind) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult create(struct graph **graph, unsigned flags)
{
    ENTER();
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    *graph = handle_create(GRAPH, sizeof **graph, NULL);
    return CUDA_SUCCESS;
}
EXPORT(cuGraphCreate, create);

struct graph *graph_of_work(struct work *first)
{
    struct graph *graph = handle_create(GRAPH, sizeof *graph, NULL);
    graph->work = first;
    return graph;
}

/* Allocations may happen in any order, so dependencies change nothing. */
static CUresult add_allocation(struct node **node, struct graph *graph,
                               struct node *const *dependencies, size_t count,
                               struct allocation *allocation)
{
    ENTER();
    TRY(check(graph, GRAPH));
    TRY(check_placement(&allocation->pool.placement));
    if (!allocation->size)
        return CUDA_ERROR_INVALID_VALUE;
    if (allocation->pool.placement.handle_types)
        return CUDA_ERROR_NOT_SUPPORTED;
    allocation->address = address_reserve(allocation->size, GRANULARITY, 0, PROT_NONE);
    if (!allocation->address || !(*node = malloc(sizeof **node)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    **node = (struct node){graph->nodes, allocation->address, allocation->size};
    graph->nodes = *node;
    return CUDA_SUCCESS;
}
EXPORT(cuGraphAddMemAllocNode, add_allocation);

static CUresult instantiate(struct graph **executable, struct graph *graph, uint64_t flags)
{
    ENTER();
    TRY(need_context());
    TRY(check(graph, GRAPH));
    if (graph->nodes && !check(graph->executable, EXECUTABLE))
        return CUDA_ERROR_NOT_SUPPORTED;
    graph->executable = *executable = handle_create(EXECUTABLE, sizeof **executable, NULL);
    (*executable)->nodes = graph->nodes;
    (*executable)->work = graph->work;
    (*executable)->flags = flags;
    return CUDA_SUCCESS;
}
EXPORT(cuGraphInstantiateWithFlags, instantiate);

static CUresult launch(struct graph *executable, struct stream *stream)
{
    ENTER();
    TRY(stream_resolve(&stream));
    TRY(check(executable, EXECUTABLE));
    for (const struct node *node = executable->nodes; node; node = node->next) {
        struct region *unfreed = region_at(node->address);
        /* The address has one region at a time, so a queued free has to run first. */
        if (unfreed && unfreed->free_is_queued) {
            queue_wait_for_context(stream->handle.context);
            unfreed = region_at(node->address);
        }
        if (unfreed && !(executable->flags & AUTO_FREE_ON_LAUNCH))
            return CUDA_ERROR_INVALID_VALUE;
        if (unfreed)
            region_free(unfreed);
        struct region region = {.kind = GRAPHED, .base = node->address, .size = node->size};
        TRY(region_allocate(region, &region.base));
    }
    for (const struct work *work = executable->work; work; work = work->next)
        TRY(queue_submit(stream, memcpy(work_create(work->size, NULL), work, work->size), LATER));
    return CUDA_SUCCESS;
}
EXPORT_PTSZ(cuGraphLaunch, launch, (struct graph *executable, struct stream *stream),
            (executable, stream));

/* What a graph allocated outlives it, and the driver keeps the addresses. */
static CUresult destroy(struct graph *graph, enum handle_kind kind)
{
    ENTER();
    TRY(check(graph, kind));
    graph->handle.destroyed = true;
    return CUDA_SUCCESS;
}

static CUresult destroy_graph(struct graph *graph)
{
    return destroy(graph, GRAPH);
}
EXPORT(cuGraphDestroy, destroy_graph);

static CUresult destroy_executable(struct graph *executable)
{
    return destroy(executable, EXECUTABLE);
}
EXPORT(cuGraphExecDestroy, destroy_executable);
