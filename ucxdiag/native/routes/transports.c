/* Puts hooks into each transport that UCP opens. UCP calls a transport through a table of functions
 * at the start of its interface, so the table's entries are replaced. */
#include <pthread.h>
#include <stdlib.h>

#include "routes.h"

enum { MAX_INTERFACES = 4096, HEADER_SIZE = sizeof(ucp_rndv_rts_hdr_t) };

struct interface;
struct handler {
    const struct interface *interface;
    uint8_t id;
    uct_am_callback_t real;
    void *argument;
};
struct interface {
    const uct_iface_t *address;
    struct lane lane;
    uct_iface_ops_t real;
    struct handler on_offer, on_request;
};

/* This is a hash table by address, which is read with no lock. An entry is never freed, and serves
 * again for a later interface at the same address. */
static struct interface *interfaces[2 * MAX_INTERFACES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static inline struct interface **find_entry(const uct_iface_t *address)
{
    for (uint64_t position = hash_pair((uintptr_t)address, 0);; position++) {
        struct interface **entry = &interfaces[position % LENGTH(interfaces)];
        struct interface *interface = LOAD(*entry);
        if (!interface || interface->address == address) {
            return entry;
        }
    }
}

static inline const struct interface *get_interface(uct_ep_h ep)
{
    return *find_entry(ep->iface);
}

/* Makes a real call, during which the operations of other transports are for the same message. A
 * message that is on the stack may be moved into the table meanwhile, and then stays current. */
#define WORKING_ON(found, call) \
    ({ \
        struct message *outer = current_message, *inner = found; \
        current_message = inner; \
        __auto_type outcome = call; \
        current_message = outer == inner ? current_message : outer; \
        outcome; \
    })

static struct message *note(const struct interface *interface, struct remote_access access)
{
    return note_remote_access(&interface->lane, &access);
}

static ucs_status_t on_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey)
{
    const struct interface *interface = get_interface(ep);

    note(interface, (struct remote_access){.local = (uintptr_t)buffer, .remote = remote_addr,
                                           .is_copied = true});
    return interface->real.ep_put_short(ep, buffer, length, remote_addr, rkey);
}

static ssize_t on_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                            uint64_t remote_addr, uct_rkey_t rkey)
{
    const struct interface *interface = get_interface(ep);
    struct remote_access access = {.remote = remote_addr, .argument = arg, .is_copied = true};

    return WORKING_ON(note(interface, access),
                      interface->real.ep_put_bcopy(ep, pack_cb, arg, remote_addr, rkey));
}

static ucs_status_t on_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    const struct interface *interface = get_interface(ep);

    if (iovcnt && iov->length) {
        note(interface, (struct remote_access){.local = (uintptr_t)iov->buffer,
                                               .remote = remote_addr, .completion = comp});
    }
    return interface->real.ep_put_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

static ucs_status_t on_get_short(uct_ep_h ep, void *buffer, unsigned length, uint64_t remote_addr,
                                 uct_rkey_t rkey)
{
    const struct interface *interface = get_interface(ep);

    note(interface, (struct remote_access){.is_get = true, .local = (uintptr_t)buffer,
                                           .remote = remote_addr, .is_copied = true});
    return interface->real.ep_get_short(ep, buffer, length, remote_addr, rkey);
}

static ucs_status_t on_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                 size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                 uct_completion_t *comp)
{
    const struct interface *interface = get_interface(ep);

    /* This callback's argument is the place to copy to. */
    note(interface, (struct remote_access){.is_get = true, .local = (uintptr_t)arg,
                                           .remote = remote_addr, .completion = comp,
                                           .is_copied = true});
    return interface->real.ep_get_bcopy(ep, unpack_cb, arg, length, remote_addr, rkey, comp);
}

static ucs_status_t on_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    const struct interface *interface = get_interface(ep);

    if (iovcnt && iov->length) {
        note(interface, (struct remote_access){.is_get = true, .local = (uintptr_t)iov->buffer,
                                               .remote = remote_addr, .completion = comp});
    }
    return interface->real.ep_get_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

static bool has_header_to_read(uint8_t id)
{
    return id == UCP_AM_ID_RNDV_RTS || id == UCP_AM_ID_RNDV_RTR;
}

static ucs_status_t on_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    const struct interface *interface = get_interface(ep);
    struct message *message = note_active_message(&interface->lane, id, (uintptr_t)payload, NULL);

    if (has_header_to_read(id) && sizeof header + length >= HEADER_SIZE) {
        uint64_t whole[HEADER_SIZE / sizeof header] = {header};
        memcpy(whole + 1, payload, HEADER_SIZE - sizeof header);
        note_sent_header(&interface->lane, message, id, whole);
    }
    return interface->real.ep_am_short(ep, id, header, payload, length);
}

static ucs_status_t on_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    const struct interface *interface = get_interface(ep);

    note_active_message(&interface->lane, id, 0, NULL);
    return interface->real.ep_am_short_iov(ep, id, iov, iovcnt);
}

struct packing {
    const struct interface *interface;
    uint8_t id;
    uct_pack_callback_t real;
    void *argument;
};

static size_t pack_and_read_header(void *destination, void *argument)
{
    const struct packing *packing = argument;
    size_t length = packing->real(destination, packing->argument);

    if (length >= HEADER_SIZE) {
        note_sent_header(&packing->interface->lane, current_message, packing->id, destination);
    }
    return length;
}

static ssize_t on_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags)
{
    const struct interface *interface = get_interface(ep);
    struct message *message = note_active_message(&interface->lane, id, 0, arg);
    struct packing packing = {interface, id, pack_cb, arg};

    if (has_header_to_read(id)) {
        pack_cb = pack_and_read_header;
        arg = &packing;
    }
    return WORKING_ON(message, interface->real.ep_am_bcopy(ep, id, pack_cb, arg, flags));
}

static ucs_status_t on_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                                uct_completion_t *comp)
{
    const struct interface *interface = get_interface(ep);

    note_active_message(&interface->lane, id, iovcnt ? (uintptr_t)iov->buffer : 0, NULL);
    return interface->real.ep_am_zcopy(ep, id, header, header_length, iov, iovcnt, flags, comp);
}

static struct lane describe_lane(const char *transport, const char *device)
{
    static const char *const local_transports[] = {"self", "posix", "sysv", "xpmem",
                                                   "cma",  "knem"};
    char name[128];

    snprintf(name, sizeof name, "%s/%s", transport, device);
    struct lane lane = {.bit = name_lane(name),
                        .facts = !strcmp(transport, "self") ? SAME_PROCESS : 0,
                        .is_gpu_copy = strstr(transport, "_copy")};
    for (size_t i = 0; i < LENGTH(local_transports); i++) {
        if (!strcmp(transport, local_transports[i]) || !strcmp(device, "lo")) {
            lane.facts |= SAME_HOST;
        }
    }
    return lane;
}

static void hook_interface(uct_iface_t *address, struct lane lane)
{
    static const uct_iface_ops_t hooks = {
        on_put_short, on_put_bcopy, on_put_zcopy,    on_get_short, on_get_bcopy,
        on_get_zcopy, on_am_short,  on_am_short_iov, on_am_bcopy,  on_am_zcopy};
    static unsigned count;

    pthread_mutex_lock(&lock);
    struct interface **entry = find_entry(address), *interface = *entry;
    if (interface || (count < MAX_INTERFACES && (interface = malloc(sizeof *interface)))) {
        count += !*entry;
        *interface = (struct interface){.address = address, .lane = lane, .real = address->ops};
        STORE(*entry, interface);
        address->ops = hooks;
    }
    pthread_mutex_unlock(&lock);
}

/* uct_iface_open(md, worker, params, config, iface_p) */
static int on_open_interface(const struct intercepted_call *call)
{
    const uct_iface_params_t *params = (void *)call->arguments[2];
    ucs_status_t status = call_real(call);

    if (status == UCS_OK && params->field_mask & UCT_IFACE_PARAM_FIELD_DEVICE) {
        hook_interface(*(uct_iface_t **)call->arguments[4],
                       describe_lane(params->mode.device.tl_name, params->mode.device.dev_name));
    }
    return status;
}

static ucs_status_t on_received_header(void *argument, void *data, size_t length, unsigned flags)
{
    const struct handler *handler = argument;
    struct message *outer = current_message;

    current_message = length >= HEADER_SIZE
                          ? note_received_header(&handler->interface->lane, handler->id, data)
                          : NULL;
    ucs_status_t status = handler->real(handler->argument, data, length, flags);
    current_message = outer;
    return status;
}

/* uct_iface_set_am_handler(iface, id, cb, arg, flags) */
static int on_set_handler(const struct intercepted_call *call)
{
    struct interface *interface = *find_entry((uct_iface_t *)call->arguments[0]);
    struct intercepted_call changed = *call;
    uint8_t id = call->arguments[1];

    if (interface && has_header_to_read(id) && call->arguments[2]) {
        struct handler *handler =
            id == UCP_AM_ID_RNDV_RTS ? &interface->on_offer : &interface->on_request;
        *handler = (struct handler){interface, id, (uct_am_callback_t)call->arguments[2],
                                    (void *)call->arguments[3]};
        changed.arguments[2] = (uintptr_t)on_received_header;
        changed.arguments[3] = (uintptr_t)handler;
    }
    return call_real(&changed);
}

/* uct_mem_alloc(length, methods, num_methods, params, mem) */
static int on_allocate(const struct intercepted_call *call)
{
    const uct_allocated_memory_t *memory = (void *)call->arguments[4];
    ucs_status_t status = call_real(call);

    /* What ucp_mem_map allocates is for the program. */
    if (status == UCS_OK && !(current_buffer && current_buffer->use == USE_REGISTER)) {
        note_staging_memory((uintptr_t)memory->address, memory->length);
    }
    return status;
}

/* uct_mem_free(mem). The program may be given the same addresses next. */
static int on_free(const struct intercepted_call *call)
{
    const uct_allocated_memory_t *memory = (void *)call->arguments[0];

    forget_staging_memory((uintptr_t)memory->address);
    return call_real(call);
}

/* uct_rkey_ptr(component, rkey_ob, remote_addr, addr_p). A component begins with its name. */
static int on_map_remote_memory(const struct intercepted_call *call)
{
    ucs_status_t status = call_real(call);
    const char *component = (const char *)call->arguments[0];

    if (status == UCS_OK) {
        struct lane lane =
            describe_lane(component, starts_with(component, "cuda") ? "cuda" : "memory");
        note_mapped_access(&lane, call->arguments[2]);
    }
    return status;
}

/* uct_ep_put_sgl_zcopy(ep, buffers, lengths, memhs, remote_addrs, ...) does not use the table. */
static int on_put_list(const struct intercepted_call *call)
{
    const struct interface *interface = get_interface((uct_ep_h)call->arguments[0]);

    if (interface) {
        note(interface, (struct remote_access){.local = *(uintptr_t *)call->arguments[1]});
    }
    return call_real(call);
}

static int on_get_list(const struct intercepted_call *call)
{
    const struct interface *interface = get_interface((uct_ep_h)call->arguments[0]);

    if (interface) {
        note(interface,
             (struct remote_access){.is_get = true, .local = *(uintptr_t *)call->arguments[1]});
    }
    return call_real(call);
}

static void hook_import(elf_object libucp, const char *name, void **slot, void *library)
{
    static const struct {
        const char *name;
        int (*handle)(const struct intercepted_call *call);
    } functions[] = {
        {"uct_iface_open", on_open_interface}, {"uct_iface_set_am_handler", on_set_handler},
        {"uct_mem_alloc", on_allocate},        {"uct_mem_free", on_free},
        {"uct_ep_put_sgl_zcopy", on_put_list}, {"uct_ep_get_sgl_zcopy", on_get_list},
        {"uct_rkey_ptr", on_map_remote_memory},
    };

    /* The self-check cannot try the calls for lists, since they need a GPU. */
    if (((const struct ucx_library *)library)->needs_self_check && strstr(name, "_sgl_")) {
        return;
    }
    for (size_t i = 0; i < LENGTH(functions); i++) {
        void *real = strcmp(name, functions[i].name) ? NULL : find_import_target(libucp, name, slot);
        if (real && find_object_at(real) != find_object_at(interfaces)) {
            struct interceptor interceptor = {.handle = functions[i].handle, .is_inside_ucx = true};
            redirect_import(slot, make_thunk(name, real, interceptor));
        }
    }
}

/* A forked child that starts a UCX of its own has a ledger of its own. */
static void start_afresh_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    forget_ledger_in_child();
    forget_lines_in_child();
    forget_messages_in_child();
    forget_surroundings_in_child();
}

void follow_transports(const struct ucx_library *libucp)
{
    static bool has_fork_handler;

    has_fork_handler = has_fork_handler || !pthread_atfork(NULL, NULL, start_afresh_in_child);
    if (libucp->has_known_transports) {
        for_each_import(libucp->object, hook_import, (void *)libucp);
    }
}
