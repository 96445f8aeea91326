/* Which call made a buffer, where the program links to it. Each call goes on to where it went
 * before, so UCX's hooks see what they would have seen. */
#include <execinfo.h>
#include <string.h>

#include "watch.h"

/* Where the new address is. */
enum answer { THROUGH_FIRST, IS_FIRST, IN_NODE_PARAMETERS };
enum { NODE_PARAMETERS = 4, ADDRESS_IN_NODE_PARAMETERS = 14, REMEMBERED = 4096 };
/* The nearest caller is often a wrapper in CUDA's own header. */
enum { CALLERS = 3, OWN_FRAMES = 3 };

/* Those that some release of UCX misses. */
#define EACH_ALLOCATOR(X) \
    X(cudaMallocAsync, THROUGH_FIRST) X(cudaMallocAsync_ptsz, THROUGH_FIRST) \
    X(cuMemAllocAsync, THROUGH_FIRST) X(cuMemAllocAsync_ptsz, THROUGH_FIRST) \
    X(cudaMallocFromPoolAsync, THROUGH_FIRST) X(cudaMallocFromPoolAsync_ptsz, THROUGH_FIRST) \
    X(cuMemAllocFromPoolAsync, THROUGH_FIRST) X(cuMemAllocFromPoolAsync_ptsz, THROUGH_FIRST) \
    X(cudaMallocPitch, THROUGH_FIRST) X(cuMemAllocPitch_v2, THROUGH_FIRST) \
    X(cudaMalloc3D, THROUGH_FIRST) X(cuMemMap, IS_FIRST) \
    X(cudaIpcOpenMemHandle, THROUGH_FIRST) X(cuIpcOpenMemHandle_v2, THROUGH_FIRST) \
    X(cudaGraphAddMemAllocNode, IN_NODE_PARAMETERS) X(cuGraphAddMemAllocNode, IN_NODE_PARAMETERS)

/* Enough for a handle of 64 bytes that is passed by value, on the stack. */
#define PARAMETERS \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, \
        word l, word m, word n
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n
typedef int allocator(PARAMETERS);

#define INDEX(name, answer) INDEX_##name,
#define NAME(name, answer) #name,
enum { EACH_ALLOCATOR(INDEX) ALLOCATORS };
static const char *const names[] = {EACH_ALLOCATOR(NAME)};
static allocator *originals[ALLOCATORS];

static struct made {
    word address, id;
    const char *name;
    const void *callers[CALLERS];
} made[REMEMBERED];

static struct made *place_of(word address)
{
    return &made[(address >> 8 ^ address >> 21) % REMEMBERED];
}

static void remember(int index, enum answer answer, const word *arguments, const void *caller)
{
    word address = answer == IS_FIRST        ? arguments[0]
                   : answer == THROUGH_FIRST ? *(word *)arguments[0]
                       : ((word *)arguments[NODE_PARAMETERS])[ADDRESS_IN_NODE_PARAMETERS];
    /* A graph's memory is not there until the graph runs. */
    word id = answer == IN_NODE_PARAMETERS ? 0 : driver_allocation(address).id;
    struct made new = {address, id, names[index], {caller}};
    void *frames[OWN_FRAMES + CALLERS];
    int count = backtrace(frames, OWN_FRAMES + CALLERS), first = 0;

    while (first < count && frames[first] != caller) {
        first++;
    }
    for (int i = 1; i < CALLERS && first + i < count; i++) {
        new.callers[i] = frames[first + i];
    }
    *place_of(address) = new;
}

#define DEFINE(name, answer) \
    static int on_##name(PARAMETERS) \
    { \
        int error = originals[INDEX_##name](ARGUMENTS); \
        if (!error) { \
            remember(INDEX_##name, answer, (word[]){a, b, c, d, e}, __builtin_return_address(0)); \
        } \
        return error; \
    }
#define WRAPPER(name, answer) on_##name,
EACH_ALLOCATOR(DEFINE)
static allocator *const wrappers[] = {EACH_ALLOCATOR(WRAPPER)};

static void take_slot(object importer, const char *name, void **slot, void *unused)
{
    (void)unused;
    for (int i = 0; name[0] == 'c' && name[1] == 'u' && i < ALLOCATORS; i++) {
        if (!strcmp(name, names[i]) && *slot != wrappers[i]) {
            allocator *target = import_target(importer, name, slot);
            if (target && !originals[i]) {
                keep_loaded(object_at(target));
                originals[i] = target;
            }
            /* One that is bound to a second CUDA runtime is left alone. */
            if (target && target == originals[i]) {
                redirect(slot, wrappers[i]);
            }
        }
    }
}

static void take_slots(object importer, void *unused)
{
    if (!is_named(importer, "libucm") && !is_named(importer, "libuct")) {
        each_import(importer, take_slot, unused);
    }
}

void follow_allocations(void)
{
    static unsigned long searched;
    unsigned long loads = objects_ever_loaded();

    if (__atomic_exchange_n(&searched, loads, __ATOMIC_RELAXED) != loads) {
        each_object(take_slots, NULL);
    }
}

void say_allocating_call(int record, struct allocation allocation)
{
    struct made found = *place_of(allocation.base);

    /* The id tells it from an earlier allocation at the same address. */
    if (found.name && found.address == allocation.base &&
        (!found.id || found.id == allocation.id)) {
        say(record, "allocator %s", found.name);
        for (int i = 0; i < CALLERS && found.callers[i]; i++) {
            say_code(record, "allocated_at", found.callers[i]);
        }
    }
}
