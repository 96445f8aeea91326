/* Tests tap.c. The argument is libtap. */
#include "every_call.h"

static void *tap;
static char buffers[32 * PAGE];

#define TAP(name) ((unsigned long (*)(const void *, size_t))dlsym(tap, "ucxdiag_tap_" #name))
#define READ_TAP(name) ((unsigned long (*)(void))dlsym(tap, "ucxdiag_tap_" #name))()

static void install(void)
{
    tap = open_library(arguments[0], 0);
    READ_TAP(install);
}

static void print_counts(const char *name)
{
    printf("%s %lu %lu\n", name, READ_TAP(calls), READ_TAP(longest));
    READ_TAP(reset);
    TAP(watch)(buffers, sizeof buffers);
}

SCENE(print_counts_of_every_call)
{
    install();
    TAP(watch)(buffers, sizeof buffers);
    make_every_call(buffers, print_counts);
}

static void put(const char *buffer, size_t size)
{
    ucp_put_nbx(0, (uintptr_t)buffer, size, 0, 0, 0, 0);
}

CASE(the_longest_message_is_from_a_watched_buffer)
{
    install();
    TAP(watch)(buffers + 100, 100);
    put(buffers + 99, 900);
    put(buffers + 200, 900);
    put(buffers + 199, 30);
    put(buffers + 100, 20);
    CHECK(READ_TAP(calls) == 4 && READ_TAP(longest) == 30);
    READ_TAP(reset);
    put(buffers + 100, 20);
    CHECK(READ_TAP(calls) == 1 && READ_TAP(longest) == 0);
}

CASE(each_transport_that_takes_a_key_has_a_bit)
{
    install();
    CHECK(uct_rkey_unpack(11, 2, 3) == OK && fake_ucx()->arguments[2] == 3);
    CHECK(uct_rkey_unpack_v2(22, 2, 3, 4) == OK && fake_ucx()->arguments[3] == 4);
    CHECK(READ_TAP(take_keys) == 3 && READ_TAP(take_keys) == 0 && READ_TAP(calls) == 0);
    uct_rkey_unpack(22, 2, 3);
    fake_ucx()->status = UNSUPPORTED;
    CHECK(uct_rkey_unpack(11, 2, 3) == UNSUPPORTED && READ_TAP(take_keys) == 2);
}

CASE(full_tables_do_not_overflow)
{
    install();
    for (int i = 1; i < 100; i++) {
        TAP(watch)(buffers + i, 1);
        uct_rkey_unpack(i, 2, 3);
    }
    put(buffers + 1, 7);
    CHECK(READ_TAP(take_keys) == ~0UL && READ_TAP(longest) == 7);
}
