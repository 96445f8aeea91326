/* Scenes in a program that is linked to neither UCX nor CUDA, and opens them itself. */
#include "check.h"

int ucxdiag_notify_buffer(const void *address, size_t size);
void ucxdiag_tap_install(void);
const char *ucxdiag_tap_libucp(void);
void send_with_own_ucx(const void *buffer, uintptr_t size);

static char host[8];

/* The arguments are libcuda and two copies of libucp. Prints the type that each copy detects. */
SCENE(detect_with_two_copies)
{
    void *cuda = open_library(arguments[0], RTLD_GLOBAL);
    void *copies[] = {open_library(arguments[1], 0), open_library(arguments[2], 0)};

    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2; i++) {
            CHECK(FUNCTION_IN(copies[i], fake_detect)(host, 8) == HOST);
            char *missed = FUNCTION_IN(cuda, fake_allocate)(8);
            printf("%d", FUNCTION_IN(copies[i], fake_detect)(missed, 8));
        }
    }
    /* An entry in the second copy's cache must be found by that copy alone. */
    char *cached = FUNCTION_IN(cuda, fake_allocate)(8);
    FUNCTION_IN(copies[1], fake_cache_add)(cached, 8, MANAGED);
    CHECK(FUNCTION_IN(copies[1], fake_detect)(cached, 8) == MANAGED);
    CHECK(FUNCTION_IN(copies[0], fake_detect)(cached, 8) != MANAGED);
}

/* The argument is libucp. */
SCENE(detect_without_cuda)
{
    void *ucp = open_library(arguments[0], 0);

    CHECK(FUNCTION_IN(ucp, fake_detect)(host, 8) == HOST);
    CHECK(FUNCTION_IN(ucp, fake_ucx)()->entry_count == 0);
    CHECK(FUNCTION_IN(ucp, fake_ucx)()->slow_path_count == 0);
}

/* The arguments are libcuda, libucp and libguard. Prints notify's results before and after UCX is
 * loaded, and then the types that UCX detects for the buffer's far end and for another buffer. */
SCENE(notify)
{
    void *cuda = open_library(arguments[0], RTLD_GLOBAL);
    void *guard = open_library(arguments[2], RTLD_LOCAL);
    char *buffer = FUNCTION_IN(cuda, fake_allocate)(3 * CHUNK);
    char *other = FUNCTION_IN(cuda, fake_allocate)(8);

    FUNCTION_IN(cuda, fake_driver)()->is_too_old_for_pools = arguments[3];
    printf("%d ", FUNCTION_IN(guard, ucxdiag_notify_buffer)(buffer, 8));
    void *ucp = open_library(arguments[1], RTLD_GLOBAL);
    __typeof__(fake_detect) *detect = FUNCTION_IN(ucp, fake_detect);
    printf("%d ", FUNCTION_IN(guard, ucxdiag_notify_buffer)(buffer, 8));
    printf("%d %d\n", detect(buffer + 2 * CHUNK, 8), detect(other, 8));

    CHECK(FUNCTION_IN(guard, ucxdiag_notify_buffer)((void *)(1UL << 60), 8) == 2);
    detect(buffer, 8);
    FUNCTION_IN(cuda, fake_replace_with_host_memory)(buffer);
    CHECK(detect(buffer, 8) == HOST);
}

/* The arguments are two builds of fakes/sender.c, and libtap if it is to be used. */
SCENE(send_with_two_copies)
{
    void *senders[] = {open_library(arguments[0], 0), open_library(arguments[1], 0)};
    void *tap = arguments[2] ? open_library(arguments[2], 0) : NULL;

    if (tap) {
        CHECK(!FUNCTION_IN(tap, ucxdiag_tap_libucp)());
        FUNCTION_IN(tap, ucxdiag_tap_install)();
        puts(FUNCTION_IN(tap, ucxdiag_tap_libucp)());
    }
    for (int i = 1; i >= 0; i--) {
        CHECK(!FUNCTION_IN(senders[i], fake_ucx)()->call);
        FUNCTION_IN(senders[i], send_with_own_ucx)(host, 8);
        CHECK(FUNCTION_IN(senders[i], fake_ucx)()->call);
        if (tap) {
            puts(FUNCTION_IN(tap, ucxdiag_tap_libucp)());
        }
    }
}

/* The arguments are libcuda and a build of fakes/sender.c, which is opened as Julia would. */
SCENE(send_from_a_deeply_bound_library)
{
    void *cuda = open_library(arguments[0], RTLD_GLOBAL);
    void *sender = open_library(arguments[1], RTLD_DEEPBIND);

    FUNCTION_IN(sender, send_with_own_ucx)(host, 8);
    FUNCTION_IN(sender, send_with_own_ucx)(FUNCTION_IN(cuda, fake_allocate)(8), 8);
    printf("%lu\n", FUNCTION_IN(sender, fake_ucx)()->slow_path_count);
}

/* The argument is a libucp, which must go away again although its imports were hooked. */
SCENE(open_and_close_ucx)
{
    dlclose(open_library(arguments[0], 0));
    CHECK(!dlopen(arguments[0], RTLD_LAZY | RTLD_NOLOAD) && !dlerror());
}

static void send_and_check_own_ucx_got_it(void *sender)
{
    FUNCTION_IN(sender, send_with_own_ucx)(host, 8);
    CHECK(FUNCTION_IN(sender, fake_ucx)()->call);
}

/* The arguments are two builds of fakes/sender.c. The second is loaded where the first was. */
SCENE(replace_one_copy_with_another)
{
    for (int i = 0; i < 4; i++) {
        void *sender = open_library(arguments[i % 2], 0);
        send_and_check_own_ucx_got_it(sender);
        dlclose(sender);
    }
}

/* The arguments are a libucp, and a build of fakes/sender.c that has another. */
SCENE(prefer_own_copy_to_the_global_one)
{
    int8_t (*start)(unsigned, unsigned, void *, void *, void **);
    void *context;

    open_library(arguments[0], RTLD_GLOBAL);
    start = dlsym(RTLD_DEFAULT, "ucp_init_version");
    CHECK(start(1, 2, NULL, NULL, &context) == OK);
    send_and_check_own_ucx_got_it(open_library(arguments[1], RTLD_DEEPBIND));
}

/* The arguments are a stand-in for UCX's CUDA module and a build of fakes/sender.c. UCX closes a
 * module that fails to start, as on a host with a driver and no GPU. */
SCENE(send_after_the_cuda_module_has_gone)
{
    void *sender = open_library(arguments[1], 0);

    dlclose(open_library(arguments[0], 0));
    send_and_check_own_ucx_got_it(sender);
}
