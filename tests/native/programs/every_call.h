/* Makes each of UCP's calls, and checks that its arguments and result pass through unchanged. */
#pragma once

#include "../fakes/ucp_calls.h"
#include "check.h"

enum { ELEMENTS = 5, ELEMENT_SIZE = 4 };

/* The nth call's buffer is n pages from `buffers`. `after_call` is given the call's name. */
static void make_every_call(char *buffers, void (*after_call)(const char *name))
{
    const uint64_t datatype = ELEMENT_SIZE << 3, param[16] = {1 << 3, 0, 0, datatype};

#define MAKE_CALL(name, result, count, buffer_at, datatype_place, datatype_at) \
    { \
        uintptr_t sent[] = {101, 102, 103, 104, 105, 106, 107}; \
        sent[buffer_at] = (uintptr_t)buffers; \
        sent[buffer_at + 1] = ELEMENTS; \
        if (datatype_place != IS_BYTES) { \
            sent[datatype_at] = datatype_place == IN_PARAM ? (uintptr_t)param : datatype; \
        } \
        CHECK(name(sent[0], sent[1], sent[2], sent[3], sent[4], sent[5], sent[6]) == \
              (result)UCP_RESULT); \
        CHECK(!strcmp(fake_ucx()->call, #name)); \
        CHECK(!memcmp(fake_ucx()->arguments, sent, count * sizeof *sent)); \
        after_call(#name); \
        buffers += PAGE; \
    }
    FOR_EACH_UCP_CALL(MAKE_CALL)
}
