/* Scenes that run with libwatch preloaded. */
#include <errno.h>
#include <signal.h>

#include "abi/cuda.h"
#include "every_call.h"

/* Nothing is ever mapped at such low addresses. */
#define UNMAPPED ((char *)0x100000)

static char host[64];
static void *context;

static void start_ucx(void)
{
    CHECK(ucp_init_version(1, 2, NULL, NULL, &context) == OK);
}

/* Unlike the others, this call looks its buffer up in the fake's cache. */
static void send(const void *buffer, size_t size)
{
    errno = EXDEV;
    ucp_tag_send_nbx(0, (uintptr_t)buffer, size, 0, 0, 0, 0);
    CHECK(errno == EXDEV);
}

static void put(const void *buffer, size_t size)
{
    ucp_put_nbx(0, (uintptr_t)buffer, size, 0, 0, 0, 0);
}

static void receive(const void *buffer, size_t size)
{
    ucp_tag_recv_nbx(0, (uintptr_t)buffer, size, 0, 0, 0, 0);
}

static void print_name(const char *name)
{
    puts(name);
}

SCENE(make_every_call_on_unmapped_memory)
{
    make_every_call(UNMAPPED, print_name);
}

SCENE(start_and_stop_ucx)
{
    fake_ucx()->status = UNSUPPORTED;
    CHECK(ucp_init_version(1, 2, host, NULL, &context) == UNSUPPORTED);
    fake_ucx()->status = OK;
    CHECK(ucp_init_version(1, 2, host, arguments[0], &context) == OK);
    CHECK(!memcmp(fake_ucx()->arguments, (void *[]){(void *)1, (void *)2, host, arguments[0]}, 32));
    ucp_cleanup(context);
    CHECK(!strcmp(fake_ucx()->call, "ucp_cleanup"));
    exit(3);
}

SCENE(use_each_kind_of_datatype)
{
    const uintptr_t pieces[] = {(uintptr_t)host, 8, (uintptr_t)UNMAPPED, 16, 0, 0};
    const uint64_t param_without_datatype[16] = {0, 0, 0, 7};

    start_ucx();
    ucp_tag_send_nb(0, (uintptr_t)pieces, 3, 2, 0, 0, 0);
    ucp_tag_send_nb(0, (uintptr_t)UNMAPPED, 1, 7, 0, 0, 0);
    receive(host, 40);
    receive(host, 30);
    ucp_tag_send_nbx(0, (uintptr_t)host, 24, 0, (uintptr_t)param_without_datatype, 0, 0);
}

SCENE(register_memory)
{
    const uint64_t address = (uintptr_t)UNMAPPED;
    const uint64_t params[][4] = {
        {3, address, 1, 2}, {7, address + PAGE, 2, 1},
        /* These have UCX allocate the memory, or lack an address or a length. */
        {7, address + 2 * PAGE, 3, 2}, {2, address + 3 * PAGE, 4}, {1, address + 4 * PAGE, 5},
        {3, 0, 6}};

    fake_ucx()->status = UNSUPPORTED;
    for (size_t i = 0; i < sizeof params / sizeof *params; i++) {
        CHECK(ucp_mem_map(host, params[i], &context) == UNSUPPORTED);
        CHECK(!memcmp(fake_ucx()->arguments, (const void *[]){host, params[i], &context}, 24));
    }
}

/* In these scenes a buffer's size tells Python which one it is. */
SCENE(use_bad_host_buffers)
{
    char *constant = map_host_memory(PAGE, PROT_READ);
    char *large = map_host_memory(17 * PAGE, PROT_READ | PROT_WRITE);

    CHECK(!mprotect(large + 16 * PAGE, PAGE, PROT_NONE));
    large[0] = 42;
    put(constant, 1);
    receive(constant, 2);
    receive(UNMAPPED, 3);
    receive(large + 16 * PAGE - 4, 4);
    put(large + 16 * PAGE - 4, 5);
    put(large + 8, SIZE_MAX);
    receive(large, 16 * PAGE);
    CHECK(large[0] == 42 && !mprotect(large, PAGE, PROT_NONE));
    receive(large, 16 * PAGE);
}

SCENE(use_bad_gpu_buffers)
{
    char *plain = fake_allocate(64), *pooled = fake_place(fake_reserve(CHUNK), 64, FROM_POOL);
    char *mapped = fake_place(fake_reserve(CHUNK), 64, FROM_MEM_MAP);

    fake_place(pooled + 64, 64, FROM_POOL);
    fake_place(mapped + 64, 64, FROM_MEM_MAP);
    put(plain, 64);
    put(plain, 65);
    put(pooled, 66);
    put(mapped, 128);
    put(mapped, 129);
    fake_driver()->has_no_context = true;
    put(fake_place(fake_reserve(CHUNK), 64, IS_MANAGED), 7);
    put(plain, 8);
}

SCENE(the_driver_is_asked_once_about_a_host_buffer)
{
    send(host, 8);
    unsigned long queries = fake_driver()->queries;
    for (int i = 0; i < 100; i++) {
        send(host, 8);
    }
    CHECK(queries > 0 && fake_driver()->queries == queries);
}

/* Prints how often UCX asked the driver, and whether it cached the answer. */
SCENE(send_missed_buffers)
{
    send(host, 8);
    char *missed = fake_allocate(64), *cached = fake_allocate(64);
    fake_cache_add(cached, 16, CUDA);
    unsigned entries = fake_ucx()->entry_count;
    send(cached, 1);
    send(missed, 2);
    send(cached + 32, 3);
    fake_place(missed, 64, FROM_POOL);
    send(missed, 4);
    printf("%lu %u\n", fake_ucx()->slow_path_count, fake_ucx()->entry_count - entries);
}

/* An overlong look-up makes UCX ask the driver and update its cache. */
SCENE(an_update_reaches_the_cache_once_a_hook_has_seen_the_address)
{
    send(host, 8);
    char *buffer = fake_place(fake_reserve(CHUNK), 64, IS_MANAGED);
    send(buffer, 8);
    fake_cache_add(buffer, 16, MANAGED);
    send(buffer, 64);
    struct fake_entry latest = fake_ucx()->entries[fake_ucx()->entry_count - 1];
    CHECK(latest.start == (uintptr_t)buffer && latest.size == 64 && latest.type == MANAGED);
}

SCENE(send_stale_buffer)
{
    char *buffer = fake_allocate(64);

    fake_cache_add(buffer, 64, CUDA);
    send(buffer, 1);
    fake_replace_with_host_memory(buffer);
    send(buffer, 2);
    printf("%lu\n", fake_ucx()->slow_path_count);
}

SCENE(bypass_the_call_hooks)
{
    fake_detect(fake_allocate(64), 5);
}

SCENE(miss_five_buffers_three_times_each)
{
    for (size_t size = 1; size <= 5; size++) {
        char *missed = fake_allocate(64);
        for (int i = 0; i < 3; i++) {
            send(missed, size);
        }
    }
}

SCENE(miss_many_buffers_on_one_line)
{
    for (int i = 0; i < 100; i++) {
        send(fake_allocate(64), 8);
    }
    send(fake_allocate(64), 9);
}

static void *send_many(void *index)
{
    char *pages = map_host_memory(2000 * PAGE, PROT_READ);
    (void)index;

    for (int i = 0; i < 2000; i++) {
        put(pages + i * PAGE, 8);
    }
    return NULL;
}

SCENE(send_more_buffers_than_the_tables_hold)
{
    start_ucx();
    run_in_threads(send_many);
}

/* Each argument is a different number, and the driver's checksum shows that all arrived. */
#define ALLOCATE_AND_SEND(name, expected_checksum, result, ...) \
    do { \
        memset(&out, 0, sizeof out); \
        CHECK(name(__VA_ARGS__) == 0 && fake_driver()->checksum == (expected_checksum)); \
        send((void *)(result), 8); \
        puts(#name); \
    } while (0)
#define HANDLE(number) ((void *)(number))

SCENE(allocate_in_every_way)
{
    union {
        CUdeviceptr driver;
        void *runtime;
        struct cudaPitchedPtr pitched;
        CUDA_MEM_ALLOC_NODE_PARAMS driver_node;
        struct cudaMemAllocNodeParams runtime_node;
    } out;
    CUdeviceptr reserved = (uintptr_t)fake_reserve(CHUNK);
    CUipcMemHandle driver_handle = {{[0] = 1, [56] = 10}};
    cudaIpcMemHandle_t runtime_handle = {{[0] = 1, [56] = 10}};

    start_ucx();
    ALLOCATE_AND_SEND(cuMemAllocAsync, 21, out.driver, &out.driver, 1, HANDLE(10));
    ALLOCATE_AND_SEND(cuMemAllocAsync_ptsz, 21, out.driver, &out.driver, 1, HANDLE(10));
    ALLOCATE_AND_SEND(cudaMallocAsync, 21, out.runtime, &out.runtime, 1, HANDLE(10));
    ALLOCATE_AND_SEND(cudaMallocAsync_ptsz, 21, out.runtime, &out.runtime, 1, HANDLE(10));
    ALLOCATE_AND_SEND(cuMemAllocFromPoolAsync, 321, out.driver, &out.driver, 1, HANDLE(10),
                      HANDLE(100));
    ALLOCATE_AND_SEND(cuMemAllocFromPoolAsync_ptsz, 321, out.driver, &out.driver, 1, HANDLE(10),
                      HANDLE(100));
    ALLOCATE_AND_SEND(cudaMallocFromPoolAsync, 321, out.runtime, &out.runtime, 1, HANDLE(10),
                      HANDLE(100));
    ALLOCATE_AND_SEND(cudaMallocFromPoolAsync_ptsz, 321, out.runtime, &out.runtime, 1, HANDLE(10),
                      HANDLE(100));
    ALLOCATE_AND_SEND(cuMemAllocPitch_v2, 4321, out.driver, &out.driver, HANDLE(1), 10, 100, 1000);
    ALLOCATE_AND_SEND(cudaMallocPitch, 321, out.runtime, &out.runtime, HANDLE(1), 10, 100);
    ALLOCATE_AND_SEND(cudaMalloc3D, 321, out.pitched.ptr, &out.pitched,
                      (struct cudaExtent){1, 10, 100});
    ALLOCATE_AND_SEND(cuMemMap, 4321, reserved, reserved, 1, 10, 100, 1000);
    ALLOCATE_AND_SEND(cuIpcOpenMemHandle_v2, 321, out.driver, &out.driver, driver_handle, 100);
    ALLOCATE_AND_SEND(cudaIpcOpenMemHandle, 321, out.runtime, &out.runtime, runtime_handle, 100);
    ALLOCATE_AND_SEND(cuGraphAddMemAllocNode, 4321, out.driver_node.dptr, HANDLE(1), HANDLE(10),
                      HANDLE(100), 1000, &out.driver_node);
    ALLOCATE_AND_SEND(cudaGraphAddMemAllocNode, 4321, out.runtime_node.dptr, HANDLE(1), HANDLE(10),
                      HANDLE(100), 1000, &out.runtime_node);
    fake_driver()->error = 2;
    CHECK(cudaMallocAsync(NULL, 1, NULL) == 2);
}

SCENE(reuse_allocated_addresses)
{
    void *freed = NULL;
    struct cudaMemAllocNodeParams node = {.dptr = NULL};

    start_ucx();
    CHECK(!cudaMallocAsync(&freed, 1, NULL));
    CHECK(!cudaGraphAddMemAllocNode(NULL, NULL, NULL, 0, &node));
    send(fake_place(freed, 64, PLAIN), 1);
    send(fake_place(node.dptr, 64, PLAIN), 2);
}

SCENE(time_detection)
{
    fake_ucx()->cache_is_off = !strcmp(arguments[0], "off");
    start_ucx();
    if (strcmp(arguments[0], "unused")) {
        send(host, 8);
    }
    if (!strcmp(arguments[0], "destroyed")) {
        ucp_cleanup(context);
    }
    put(fake_allocate(64), 8);
}

SCENE(touch_gpu_buffer)
{
    volatile char *buffer = fake_allocate(64);

    start_ucx();
    put((char *)buffer, 64);
    buffer[9] = 1;
}

SCENE(abort_after_start)
{
    start_ucx();
    abort();
}

static void ignore_signal(int number)
{
    (void)number;
}

SCENE(handle_own_signals)
{
    signal(SIGSEGV, ignore_signal);
    start_ucx();
    raise(SIGSEGV);
}

/* The signal is blocked until the wait, in case the deadline has already passed. */
SCENE(wait_for_deadline)
{
    sigset_t blocked, before;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGURG);
    sigprocmask(SIG_BLOCK, &blocked, &before);
    start_ucx();
    sigsuspend(&before);
}

/* The look-ups are UCX's later ones, for a buffer that it was given earlier. */
SCENE(look_up_buffers_later)
{
    char *kept = fake_allocate(64), *freed = fake_allocate(64), *reused = fake_allocate(2 * PAGE);

    send(host, 8);
    receive(kept, 1);
    receive(freed, 2);
    receive(reused, 2 * PAGE);
    fake_place(freed, 64, PLAIN);
    fake_place(reused, 64, PLAIN);
    receive(reused, 3);
    fake_detect(kept, 1);
    fake_detect(freed, 2);
    fake_detect(reused, 3);
    fake_replace_with_host_memory(kept);
    fake_detect(kept, 1);
}

static cudaError_t allocate_on_host(void **address, size_t size, cudaStream_t stream)
{
    (void)size, (void)stream;
    *address = host;
    return 0;
}

__typeof__(cudaMallocAsync) *volatile allocate = cudaMallocAsync;

SCENE(change_a_pointer_to_an_allocator)
{
    allocate = allocate_on_host;
    start_ucx();
    CHECK(allocate == allocate_on_host);
}

/* The second receive pushes the first out of the table that goes by pages. */
SCENE(post_two_receives_in_one_page)
{
    char *buffer = fake_allocate(64);

    send(host, 8);
    put(buffer, 32);
    fake_place(buffer, 64, PLAIN);
    receive(buffer, 1);
    receive(buffer + 32, 2);
    fake_detect(buffer, 1);
    fake_place(buffer, 64, PLAIN);
    fake_detect(buffer, 1);
}

SCENE(send_a_list_that_starts_empty)
{
    const uintptr_t pieces[] = {(uintptr_t)host, 0, (uintptr_t)fake_allocate(64), 64};

    start_ucx();
    ucp_tag_send_nb(0, (uintptr_t)pieces, 2, 2, 0, 0, 0);
}
