/* The checks that UCP uses its transports as ../abi/uct.h says, on which the ledger relies.
 *
 * They put hooks where ../routes/transports.c does, and make transfers whose protocol is forced.
 * Each transfer must then reach the hooks that its protocol needs, with its own addresses in the
 * arguments and headers. */
#include "../abi/uct.h"
#include "loopback.h"

enum { SHORT_SIZE = 8, MEDIUM_SIZE = 4096, MAX_INTERFACES = 16 };

/* Something that a hook has seen to be as the layouts predict. */
enum observation {
    PUT_SHORT,
    PUT_ZCOPY,
    GET_ZCOPY,
    AM_SHORT,
    SENT_RTS,
    RECEIVED_RTS,
    SENT_RTR,
    RECEIVED_RTR,
    RTS_ADDRESS,
    RTR_ADDRESS,
    OBSERVATION_COUNT,
};
static const char *const descriptions[OBSERVATION_COUNT] = {
    [PUT_SHORT] = "a call to ep_put_short with its buffers",
    [PUT_ZCOPY] = "a call to ep_put_zcopy with its buffers",
    [GET_ZCOPY] = "a call to ep_get_zcopy with its buffers",
    [AM_SHORT] = "a call to ep_am_short with its buffer",
    [SENT_RTS] = "an outgoing RTS header with its size",
    [RECEIVED_RTS] = "an incoming RTS header with its size",
    [SENT_RTR] = "an outgoing RTR header with its request",
    [RECEIVED_RTR] = "an incoming RTR header with its request",
    [RTS_ADDRESS] = "an RTS header with the address of its source",
    [RTR_ADDRESS] = "an RTR header with the address of its target",
};
static bool has_seen[OBSERVATION_COUNT], has_sent_id[UINT8_MAX + 1];
/* The sender's request, as the latest RTS header names it. */
static uint64_t offered_request;
static uct_allocated_memory_t latest_allocation;
static uct_ep_h endpoint_of_put;
static uct_rkey_t key_of_put;

static struct interface {
    const uct_iface_t *address;
    char transport[16], device[16];
    uct_iface_ops_t real;
    struct handler {
        uint8_t id;
        uct_am_callback_t real;
        void *argument;
    } on_rts, on_rtr;
} interfaces[MAX_INTERFACES];
static unsigned interface_count;

static struct interface *find_interface(const uct_iface_t *address)
{
    for (unsigned i = 0; i < interface_count; i++) {
        if (interfaces[i].address == address) {
            return &interfaces[i];
        }
    }
    fail("used an interface that uct_iface_open had not returned");
}

#define REAL(ep) find_interface((ep)->iface)->real

static bool is_put(const void *local, uint64_t remote)
{
    return local == source && remote == (uintptr_t)target;
}

static bool is_get(const void *local, uint64_t remote)
{
    return local == target && remote == (uintptr_t)source;
}

static void read_header(uint8_t id, const void *header, size_t length, bool is_incoming)
{
    ucp_rndv_rts_hdr_t rts;
    ucp_rndv_rtr_hdr_t rtr;

    if (id == UCP_AM_ID_RNDV_RTS && length >= sizeof rts) {
        memcpy(&rts, header, sizeof rts);
        offered_request = rts.req_id;
        has_seen[is_incoming ? RECEIVED_RTS : SENT_RTS] |= rts.size == BUFFER_SIZE;
        has_seen[RTS_ADDRESS] |= rts.address == (uintptr_t)source;
    } else if (id == UCP_AM_ID_RNDV_RTR && length >= sizeof rtr) {
        memcpy(&rtr, header, sizeof rtr);
        /* A receiver gives no address where the sender could not write to it. */
        has_seen[is_incoming ? RECEIVED_RTR : SENT_RTR] |=
            rtr.sreq_id == offered_request && (!rtr.address || rtr.address == (uintptr_t)target);
        has_seen[RTR_ADDRESS] |= rtr.address == (uintptr_t)target;
    }
}

static ucs_status_t on_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey)
{
    endpoint_of_put = ep;
    key_of_put = rkey;
    has_seen[PUT_SHORT] |= is_put(buffer, remote_addr);
    return REAL(ep).ep_put_short(ep, buffer, length, remote_addr, rkey);
}

static ucs_status_t on_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    has_seen[PUT_ZCOPY] |=
        iovcnt && iov->length <= BUFFER_SIZE && iov->length && is_put(iov->buffer, remote_addr);
    return REAL(ep).ep_put_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

static ucs_status_t on_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    has_seen[GET_ZCOPY] |=
        iovcnt && iov->length <= BUFFER_SIZE && iov->length && is_get(iov->buffer, remote_addr);
    return REAL(ep).ep_get_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

static ucs_status_t on_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    uint64_t whole[8] = {header};
    size_t room = sizeof whole - sizeof header;

    has_sent_id[id] = true;
    has_seen[AM_SHORT] |= payload == source && length == SHORT_SIZE;
    if (length) {
        memcpy(whole + 1, payload, length < room ? length : room);
    }
    read_header(id, whole, sizeof header + length, false);
    return REAL(ep).ep_am_short(ep, id, header, payload, length);
}

struct packing {
    uint8_t id;
    uct_pack_callback_t real;
    void *argument;
};

static size_t pack_and_read_header(void *destination, void *argument)
{
    const struct packing *packing = argument;
    size_t length = packing->real(destination, packing->argument);

    read_header(packing->id, destination, length, false);
    return length;
}

static ssize_t on_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags)
{
    struct packing packing = {id, pack_cb, arg};

    has_sent_id[id] = true;
    return REAL(ep).ep_am_bcopy(ep, id, pack_and_read_header, &packing, flags);
}

/* Like the ledger's thunks, the hooks on libucp's imports pass every register on. */
#define PARAMETERS \
    uintptr_t r0, uintptr_t r1, uintptr_t r2, uintptr_t r3, uintptr_t r4, uintptr_t r5
typedef ucs_status_t any_function(PARAMETERS);
#define CALL_REAL(name) ((any_function *)require_symbol(name))(r0, r1, r2, r3, r4, r5)

/* uct_iface_open(md, worker, params, config, iface_p) */
static ucs_status_t on_open_interface(PARAMETERS)
{
    const uct_iface_params_t *params = (void *)r2;
    ucs_status_t status = CALL_REAL("uct_iface_open");

    if (status == UCS_OK && params->field_mask & UCT_IFACE_PARAM_FIELD_DEVICE &&
        interface_count < MAX_INTERFACES) {
        struct interface *interface = &interfaces[interface_count++];
        uct_iface_t *opened = *(uct_iface_t **)r4;
        *interface = (struct interface){.address = opened, .real = opened->ops};
        snprintf(interface->transport, sizeof interface->transport, "%s",
                 params->mode.device.tl_name);
        snprintf(interface->device, sizeof interface->device, "%s", params->mode.device.dev_name);
        opened->ops.ep_put_short = on_put_short;
        opened->ops.ep_put_zcopy = on_put_zcopy;
        opened->ops.ep_get_zcopy = on_get_zcopy;
        opened->ops.ep_am_short = on_am_short;
        opened->ops.ep_am_bcopy = on_am_bcopy;
    }
    return status;
}

static ucs_status_t on_received_header(void *argument, void *data, size_t length, unsigned flags)
{
    const struct handler *handler = argument;

    read_header(handler->id, data, length, true);
    return handler->real(handler->argument, data, length, flags);
}

/* uct_iface_set_am_handler(iface, id, cb, arg, flags) */
static ucs_status_t on_set_handler(PARAMETERS)
{
    uint8_t id = r1;

    if ((id == UCP_AM_ID_RNDV_RTS || id == UCP_AM_ID_RNDV_RTR) && r2) {
        struct interface *interface = find_interface((uct_iface_t *)r0);
        struct handler *handler =
            id == UCP_AM_ID_RNDV_RTS ? &interface->on_rts : &interface->on_rtr;
        *handler = (struct handler){id, (uct_am_callback_t)r2, (void *)r3};
        r2 = (uintptr_t)on_received_header;
        r3 = (uintptr_t)handler;
    }
    return CALL_REAL("uct_iface_set_am_handler");
}

/* uct_mem_alloc(length, methods, num_methods, params, mem) */
static ucs_status_t on_allocate(PARAMETERS)
{
    const uct_allocated_memory_t *memory = (void *)r4;
    ucs_status_t status = CALL_REAL("uct_mem_alloc");

    if (status == UCS_OK) {
        latest_allocation = *memory;
    }
    return status;
}

/* uct_rkey_ptr(component, rkey_ob, remote_addr, addr_p). Not every release calls it here. */
static ucs_status_t on_map_remote_memory(PARAMETERS)
{
    ucs_status_t status = CALL_REAL("uct_rkey_ptr");

    if (status == UCS_OK && (strcmp((const char *)r0, "self") || *(uintptr_t *)r3 != r2)) {
        fail("called uct_rkey_ptr with other arguments than the component and the address");
    }
    return status;
}

static void hook_import(const char *name, any_function *hook)
{
    void **slot = find_libucp_import(name);

    if (!slot || !redirect_import(slot, hook)) {
        fail("found no call to %s in libucp", name);
    }
}

/* Returns whether UCX has opened this transport. A check is skipped where the host or the build
 * lacks its transport, unless that is self. */
static bool connect_with(const char *transport)
{
    bool is_open = false;

    hook_import("uct_iface_open", on_open_interface);
    hook_import("uct_iface_set_am_handler", on_set_handler);
    hook_import("uct_mem_alloc", on_allocate);
    hook_import("uct_rkey_ptr", on_map_remote_memory);
    if (connect_to_self()) {
        for (unsigned i = 0; i < interface_count; i++) {
            /* Each of these transports has one device, "memory", which some releases number. */
            is_open |= !strcmp(interfaces[i].transport, transport) &&
                       !strncmp(interfaces[i].device, "memory", strlen("memory"));
        }
    }
    return is_open;
}

static void connect_with_self(void)
{
    if (!connect_with("self")) {
        fail("did not show uct_iface_open opening self/memory");
    }
}

static void require(enum observation observation)
{
    if (!has_seen[observation]) {
        fail("did not show %s", descriptions[observation]);
    }
}

#define REQUIRE_ID(id) (has_sent_id[id] ? (void)0 : fail("sent no message with " #id " as %d", id))

static void check_small_transfers(void)
{
    connect_with_self();
    send_to_self(SHORT_SIZE);
    require(AM_SHORT);
    send_synchronously_to_self(SHORT_SIZE);
    REQUIRE_ID(UCP_AM_ID_EAGER_SYNC_ACK);
    put_to_self(SHORT_SIZE);
    require(PUT_SHORT);
}

static size_t pack_word(void *destination, void *word)
{
    memcpy(destination, word, sizeof(uint64_t));
    return sizeof(uint64_t);
}

static void unpack_word(void *word, const void *data, size_t length)
{
    memcpy(word, data, length == sizeof(uint64_t) ? length : 0);
}

/* UCP cannot be made to use the table's other entries on these transports. So this calls those that
 * self has, and the entry after our last. Each of the rest then lies between two that work. */
static void check_rest_of_table(void)
{
    typedef ucs_status_t compare_and_swap(uct_ep_h ep, uint64_t compare, uint64_t swap,
                                          uint64_t remote_addr, uct_rkey_t rkey, uint64_t *result,
                                          uct_completion_t *comp);
    uint64_t first = 0x1122334455667788, second = ~first, found = 0;

    connect_with_self();
    put_to_self(SHORT_SIZE);
    require(PUT_SHORT);
    const uct_iface_ops_t *ops = &endpoint_of_put->iface->ops;
    ops->ep_put_bcopy(endpoint_of_put, pack_word, &first, (uintptr_t)target, key_of_put);
    if (memcmp(target, &first, sizeof first)) {
        fail("did not find ep_put_bcopy in its place");
    }
    ops->ep_get_bcopy(endpoint_of_put, unpack_word, &found, sizeof found, (uintptr_t)target,
                      key_of_put, NULL);
    if (found != first) {
        fail("did not find ep_get_bcopy in its place");
    }
    compare_and_swap *after_last = *(compare_and_swap *const *)(ops + 1);
    after_last(endpoint_of_put, first, second, (uintptr_t)target, key_of_put, &found, NULL);
    if (memcmp(target, &second, sizeof second)) {
        fail("did not find ep_atomic_cswap64 after ep_am_zcopy");
    }
}

static void send_by_rendezvous(void)
{
    send_to_self(BUFFER_SIZE);
    require(SENT_RTS);
    require(RECEIVED_RTS);
}

static void check_rendezvous_by_default(void)
{
    connect_with_self();
    send_by_rendezvous();
    require(RTS_ADDRESS);
}

static void check_rendezvous_in_messages(void)
{
    connect_with_self();
    send_by_rendezvous();
    require(SENT_RTR);
    require(RECEIVED_RTR);
}

static void check_rendezvous_by_get(void)
{
    if (connect_with("cma")) {
        send_by_rendezvous();
        require(GET_ZCOPY);
        REQUIRE_ID(UCP_AM_ID_RNDV_ATS);
    }
}

static void check_rendezvous_by_put(void)
{
    if (connect_with("cma")) {
        send_by_rendezvous();
        require(RTR_ADDRESS);
        require(PUT_ZCOPY);
        REQUIRE_ID(UCP_AM_ID_RNDV_ATP);
    }
}

/* Shared memory cannot reach a buffer that UCX did not allocate, so UCP uses messages instead. */
static void check_emulated_put_and_get(void)
{
    if (connect_with("sysv")) {
        put_to_self(MEDIUM_SIZE);
        REQUIRE_ID(UCP_AM_ID_PUT);
        REQUIRE_ID(UCP_AM_ID_CMPL);
        get_from_self(MEDIUM_SIZE);
        REQUIRE_ID(UCP_AM_ID_GET_REQ);
        REQUIRE_ID(UCP_AM_ID_GET_REP);
    }
}

static void check_allocation(void)
{
    /* UCX may round the length up, to a huge page at most. */
    enum { MAX_LENGTH = 1 << 30 };

    connect_with_self();
    void *address = allocate_through_ucx();
    if (latest_allocation.address != address || latest_allocation.length < BUFFER_SIZE ||
        latest_allocation.length > MAX_LENGTH) {
        fail("did not show a result of uct_mem_alloc with its address and length");
    }
}

static void check_packed_key(void)
{
    connect_with_self();
    for (ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST; type <= UCS_MEMORY_TYPE_CUDA; type++) {
        if (pack_remote_key(source, type)[PACKED_RKEY_MEMORY_TYPE] != type) {
            fail("did not put the memory type at byte %d", PACKED_RKEY_MEMORY_TYPE);
        }
    }
}

#define RENDEZVOUS "UCX_RNDV_THRESH=8k"

const struct check transport_checks[] = {
    {"a transfer without rendezvous", check_small_transfers, {"UCX_RNDV_THRESH=inf"}},
    {"calling a transport's table of functions", check_rest_of_table, {0}},
    {"a rendezvous", check_rendezvous_by_default, {RENDEZVOUS, "UCX_RNDV_SCHEME=auto"}},
    {"a rendezvous in messages", check_rendezvous_in_messages, {RENDEZVOUS, "UCX_RNDV_SCHEME=am"}},
    {"a rendezvous by get", check_rendezvous_by_get,
     {RENDEZVOUS, "UCX_RNDV_SCHEME=get_zcopy", "UCX_TLS=self,cma"}},
    {"a rendezvous by put", check_rendezvous_by_put,
     {RENDEZVOUS, "UCX_RNDV_SCHEME=put_zcopy", "UCX_TLS=self,cma"}},
    {"an emulated put or get", check_emulated_put_and_get, {"UCX_TLS=sysv"}},
    {"allocating memory", check_allocation, {0}},
    {"packing a remote key", check_packed_key, {0}},
    {0},
};
