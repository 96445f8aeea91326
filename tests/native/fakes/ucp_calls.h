/* UCP's calls that take a buffer, as positions of arguments. A count follows its buffer. */
#pragma once

#include <stdint.h>

enum datatype_place { IS_BYTES, IN_ARGUMENT, IN_PARAM };

/* The columns are: name, result type, number of arguments, the buffer's position, and the place and
 * position of the datatype. */
#define FOR_EACH_UCP_CALL(X) \
    X(ucp_tag_send_nb, uintptr_t, 6, 1, IN_ARGUMENT, 3) \
    X(ucp_tag_send_nbr, int8_t, 6, 1, IN_ARGUMENT, 3) \
    X(ucp_tag_send_nbx, uintptr_t, 5, 1, IN_PARAM, 4) \
    X(ucp_tag_send_sync_nb, uintptr_t, 6, 1, IN_ARGUMENT, 3) \
    X(ucp_tag_send_sync_nbx, uintptr_t, 5, 1, IN_PARAM, 4) \
    X(ucp_tag_recv_nb, uintptr_t, 7, 1, IN_ARGUMENT, 3) \
    X(ucp_tag_recv_nbr, int8_t, 7, 1, IN_ARGUMENT, 3) \
    X(ucp_tag_recv_nbx, uintptr_t, 6, 1, IN_PARAM, 5) \
    X(ucp_tag_msg_recv_nb, uintptr_t, 6, 1, IN_ARGUMENT, 3) \
    X(ucp_tag_msg_recv_nbx, uintptr_t, 5, 1, IN_PARAM, 4) \
    X(ucp_stream_send_nb, uintptr_t, 6, 1, IN_ARGUMENT, 3) \
    X(ucp_stream_send_nbx, uintptr_t, 4, 1, IN_PARAM, 3) \
    X(ucp_stream_recv_nb, uintptr_t, 7, 1, IN_ARGUMENT, 3) \
    X(ucp_stream_recv_nbx, uintptr_t, 5, 1, IN_PARAM, 4) \
    X(ucp_am_send_nb, uintptr_t, 7, 2, IN_ARGUMENT, 4) \
    X(ucp_am_send_nbx, uintptr_t, 7, 4, IN_PARAM, 6) \
    X(ucp_am_recv_data_nbx, uintptr_t, 5, 2, IN_PARAM, 4) \
    X(ucp_put, int8_t, 5, 1, IS_BYTES, 0) \
    X(ucp_put_nbi, int8_t, 5, 1, IS_BYTES, 0) \
    X(ucp_put_nb, uintptr_t, 6, 1, IS_BYTES, 0) \
    X(ucp_put_nbx, uintptr_t, 6, 1, IN_PARAM, 5) \
    X(ucp_get, int8_t, 5, 1, IS_BYTES, 0) \
    X(ucp_get_nbi, int8_t, 5, 1, IS_BYTES, 0) \
    X(ucp_get_nb, uintptr_t, 6, 1, IS_BYTES, 0) \
    X(ucp_get_nbx, uintptr_t, 6, 1, IN_PARAM, 5)

#define SEVEN_PARAMETERS \
    uintptr_t a0, uintptr_t a1, uintptr_t a2, uintptr_t a3, uintptr_t a4, uintptr_t a5, uintptr_t a6
#define DECLARE_UCP_CALL(name, result, ...) result name(SEVEN_PARAMETERS);
FOR_EACH_UCP_CALL(DECLARE_UCP_CALL)

/* Every one of them returns this, or its lowest byte. */
#define UCP_RESULT 0x7e57000000f3

int8_t ucp_init_version(unsigned major, unsigned minor, void *params, void *config, void **context);
void ucp_cleanup(void *context);
int8_t ucp_mem_map(void *context, const uint64_t *params, void **memh_p);
int8_t uct_rkey_unpack(uintptr_t component, uintptr_t rkey_buffer, uintptr_t rkey_ob);
int8_t uct_rkey_unpack_v2(uintptr_t component, uintptr_t rkey_buffer, uintptr_t params,
                          uintptr_t rkey_ob);
