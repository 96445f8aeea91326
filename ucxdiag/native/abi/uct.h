/* The part of UCT, UCX's transport layer, that the ledger follows, under UCX's own names. It is the
 * same in the releases of TransportOperations in ucxdiag/model/releases.py. ../self_check/
 * compares it with each later release. */
#pragma once

#include <sys/types.h>

#include "ucx.h"

typedef struct uct_iface uct_iface_t;
typedef struct uct_ep {
    uct_iface_t *iface;
} *uct_ep_h;
typedef uintptr_t uct_rkey_t;
typedef struct uct_completion uct_completion_t;
typedef size_t (*uct_pack_callback_t)(void *dest, void *arg);
typedef void (*uct_unpack_callback_t)(void *arg, const void *data, size_t length);
typedef ucs_status_t (*uct_am_callback_t)(void *arg, void *data, size_t length, unsigned flags);

/* Only the first fields of these four are declared, since we only read those of UCX's. */
typedef struct {
    void *buffer;
    size_t length;
} uct_iov_t;
typedef struct {
    void *address;
    size_t length;
} uct_allocated_memory_t;
enum { UCT_IFACE_PARAM_FIELD_DEVICE = 1 << 2 };
typedef struct {
    uint64_t field_mask;
    char cpu_mask[128];
    uint64_t open_mode;
    struct {
        struct {
            const char *tl_name, *dev_name;
        } device;
    } mode;
} uct_iface_params_t;
typedef struct {
    ucs_status_t (*ep_put_short)(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey);
    ssize_t (*ep_put_bcopy)(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                            uint64_t remote_addr, uct_rkey_t rkey);
    ucs_status_t (*ep_put_zcopy)(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp);
    ucs_status_t (*ep_get_short)(uct_ep_h ep, void *buffer, unsigned length, uint64_t remote_addr,
                                 uct_rkey_t rkey);
    ucs_status_t (*ep_get_bcopy)(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                 size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                 uct_completion_t *comp);
    ucs_status_t (*ep_get_zcopy)(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp);
    ucs_status_t (*ep_am_short)(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length);
    ucs_status_t (*ep_am_short_iov)(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt);
    ssize_t (*ep_am_bcopy)(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags);
    ucs_status_t (*ep_am_zcopy)(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                                uct_completion_t *comp);
} uct_iface_ops_t;
struct uct_iface {
    uct_iface_ops_t ops;
};

/* The rest is private to UCP: the ids of its messages, and how two of them begin. */
enum {
    UCP_AM_ID_WIREUP = 1,
    UCP_AM_ID_EAGER_SYNC_ACK = 8,
    UCP_AM_ID_RNDV_RTS = 9,
    UCP_AM_ID_RNDV_ATS = 10,
    UCP_AM_ID_RNDV_RTR = 11,
    UCP_AM_ID_OFFLOAD_SYNC_ACK = 14,
    UCP_AM_ID_RNDV_ATP = 16,
    UCP_AM_ID_PUT = 17,
    UCP_AM_ID_GET_REQ = 18,
    UCP_AM_ID_GET_REP = 19,
    UCP_AM_ID_ATOMIC_REQ = 20,
    UCP_AM_ID_ATOMIC_REP = 21,
    UCP_AM_ID_CMPL = 22,
};
/* "Ready to send" offers a large message to its receiver. */
typedef struct {
    uint64_t hdr, ep_id, req_id, address, size;
} ucp_rndv_rts_hdr_t;
/* "Ready to receive" asks its sender to write it, or a part of it, to an address. */
typedef struct {
    uint64_t sreq_id, rreq_id, address, size, offset;
} ucp_rndv_rtr_hdr_t;
/* A packed remote key has the memory's type after a map of 64 bits. */
enum { PACKED_RKEY_MEMORY_TYPE = 8 };
