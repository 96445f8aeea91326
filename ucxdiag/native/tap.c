/* Proves that messages go through UCX, and through which copy of it, by counting the calls that
 * other libraries make to its send functions. A mapped libucp proves nothing, and nor does its
 * log: MPI starts UCX before it decides whether to use it.
 * It also notes what decides a message's route: its size, and which transports take its keys. */
#include <string.h>

#include "abi/ucx.h"
#include "linking/loader.h"

enum { MAX_COPIES = 8, MAX_WATCHED = 16, MAX_COMPONENTS = 64 };

/* One function of one copy of UCX. */
struct tap {
    void *real;
    const char *libucp;
};

static struct {
    uintptr_t start, end;
} watched[MAX_WATCHED];
static int watched_count;
static const struct tap *latest_tap;
static unsigned long call_count, longest_message;
/* Bit i of `key_bits` stands for components[i]. */
static uct_component_h components[MAX_COMPONENTS];
static unsigned long key_bits;

static void note_send(const struct tap *tap, const void *buffer, size_t count)
{
    uintptr_t address = (uintptr_t)buffer;

    latest_tap = tap;
    call_count++;
    for (int i = 0; i < watched_count; i++) {
        if (watched[i].start <= address && address < watched[i].end && count > longest_message) {
            longest_message = count;
        }
    }
}

static ucs_status_t note_key(uct_component_h component, ucs_status_t status)
{
    for (int i = 0; status == UCS_OK && i < MAX_COMPONENTS; i++) {
        if (!components[i] || components[i] == component) {
            components[i] = component;
            key_bits |= 1UL << i;
            break;
        }
    }
    return status;
}

/* Each row has a function's kind, result type, name, parameters and arguments. */
#define FOR_EACH_FUNCTION(X, copy) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_tag_send_nb, \
      (ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype, ucp_tag_t tag, \
       ucp_send_callback_t cb), \
      (ep, buffer, count, datatype, tag, cb)) \
    X(copy, TRANSFER, ucs_status_t, ucp_tag_send_nbr, \
      (ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype, ucp_tag_t tag, \
       void *req), \
      (ep, buffer, count, datatype, tag, req)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_tag_send_nbx, \
      (ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag, \
       const ucp_request_param_t *param), \
      (ep, buffer, count, tag, param)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_tag_send_sync_nb, \
      (ucp_ep_h ep, const void *buffer, size_t count, ucp_datatype_t datatype, ucp_tag_t tag, \
       ucp_send_callback_t cb), \
      (ep, buffer, count, datatype, tag, cb)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_tag_send_sync_nbx, \
      (ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag, \
       const ucp_request_param_t *param), \
      (ep, buffer, count, tag, param)) \
    X(copy, ACTIVE_MESSAGE, ucs_status_ptr_t, ucp_am_send_nb, \
      (ucp_ep_h ep, uint16_t id, const void *buffer, size_t count, ucp_datatype_t datatype, \
       ucp_send_callback_t cb, unsigned flags), \
      (ep, id, buffer, count, datatype, cb, flags)) \
    X(copy, ACTIVE_MESSAGE, ucs_status_ptr_t, ucp_am_send_nbx, \
      (ucp_ep_h ep, unsigned id, const void *header, size_t header_length, const void *buffer, \
       size_t count, const ucp_request_param_t *param), \
      (ep, id, header, header_length, buffer, count, param)) \
    X(copy, TRANSFER, ucs_status_t, ucp_put_nbi, \
      (ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey), \
      (ep, buffer, count, remote_addr, rkey)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_put_nb, \
      (ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey, \
       ucp_send_callback_t cb), \
      (ep, buffer, count, remote_addr, rkey, cb)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_put_nbx, \
      (ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey, \
       const ucp_request_param_t *param), \
      (ep, buffer, count, remote_addr, rkey, param)) \
    X(copy, TRANSFER, ucs_status_t, ucp_get_nbi, \
      (ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey), \
      (ep, buffer, count, remote_addr, rkey)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_get_nb, \
      (ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey, \
       ucp_send_callback_t cb), \
      (ep, buffer, count, remote_addr, rkey, cb)) \
    X(copy, TRANSFER, ucs_status_ptr_t, ucp_get_nbx, \
      (ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey, \
       const ucp_request_param_t *param), \
      (ep, buffer, count, remote_addr, rkey, param)) \
    X(copy, KEY, ucs_status_t, uct_rkey_unpack, \
      (uct_component_h component, const void *rkey_buffer, uct_rkey_bundle_t *rkey_ob), \
      (component, rkey_buffer, rkey_ob)) \
    X(copy, KEY, ucs_status_t, uct_rkey_unpack_v2, \
      (uct_component_h component, const void *rkey_buffer, const uct_rkey_unpack_params_t *params, \
       uct_rkey_bundle_t *rkey_ob), \
      (component, rkey_buffer, params, rkey_ob))

/* These say what a hook of each kind does around the real call. An active message is counted, but
 * its size is not noted. */
#define TRANSFER(call) (note_send(tap, buffer, count), call)
#define ACTIVE_MESSAGE(call) (note_send(tap, NULL, 0), call)
#define KEY(call) note_key(component, call)

#define LIST_INDEX(copy, kind, result, name, ...) INDEX_##name,
#define LIST_NAME(copy, kind, result, name, ...) #name,
enum { FOR_EACH_FUNCTION(LIST_INDEX, 0) FUNCTIONS };
static const char *const names[FUNCTIONS] = {FOR_EACH_FUNCTION(LIST_NAME, 0)};
static struct tap taps[MAX_COPIES][FUNCTIONS];

/* Two callers may be bound to different copies of UCX, so each copy has its own set of hooks. */
#define FOR_EACH_COPY(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DEFINE_HOOK(copy, kind, result, name, parameters, arguments) \
    static __typeof__(name) on_##name##_##copy; \
    static result on_##name##_##copy parameters \
    { \
        const struct tap *tap = &taps[copy][INDEX_##name]; \
        __typeof__(name) *real = tap->real; \
        return kind(real arguments); \
    }
#define DEFINE_HOOKS(copy) FOR_EACH_FUNCTION(DEFINE_HOOK, copy)
#define LIST_HOOK(copy, kind, result, name, ...) on_##name##_##copy,
#define LIST_HOOKS(copy) {FOR_EACH_FUNCTION(LIST_HOOK, copy)},
FOR_EACH_COPY(DEFINE_HOOKS)
static void *const hooks[MAX_COPIES][FUNCTIONS] = {FOR_EACH_COPY(LIST_HOOKS)};

static void tap_slot(elf_object importer, int function, void **slot)
{
    void *real = resolve_import(importer, names[function]);
    Dl_info libucp;

    if (!real || !dladdr(resolve_import(importer, "ucp_get_version"), &libucp)) {
        return;
    }
    for (int copy = 0; copy < MAX_COPIES; copy++) {
        struct tap *tap = &taps[copy][function];
        if (!tap->real) {
            *tap = (struct tap){real, libucp.dli_fname};
        }
        if (tap->real == real && tap->libucp == libucp.dli_fname) {
            bool is_send = !strncmp(names[function], "ucp_", strlen("ucp_"));
            if (redirect_import(slot, hooks[copy][function]) && is_send && !latest_tap) {
                latest_tap = tap;
            }
            return;
        }
    }
}

static void tap_if_listed(elf_object importer, const char *name, void **slot, void *unused)
{
    (void)unused;
    for (int function = 0; function < FUNCTIONS; function++) {
        if (!strcmp(name, names[function])) {
            tap_slot(importer, function, slot);
        }
    }
}

static void tap_object(elf_object object, void *unused)
{
    for_each_import(object, tap_if_listed, unused);
}

/* Hooks the imports of every loaded object. Call it once, after the transport has loaded. */
void ucxdiag_tap_install(void)
{
    for_each_object(tap_object, NULL);
}

/* Forgets the calls and keys so far, and the watched buffers. */
void ucxdiag_tap_reset(void)
{
    call_count = 0;
    longest_message = 0;
    key_bits = 0;
    watched_count = 0;
}

/* Adds a buffer to those whose messages ucxdiag_tap_longest considers. */
void ucxdiag_tap_watch(uintptr_t start, size_t size)
{
    if (watched_count < MAX_WATCHED) {
        watched[watched_count].start = start;
        watched[watched_count].end = start + size;
        watched_count++;
    }
}

/* Returns the number of sends, puts and gets since the last reset. */
unsigned long ucxdiag_tap_calls(void)
{
    return call_count;
}

/* Returns the largest count that a transfer from or into a watched buffer had. */
unsigned long ucxdiag_tap_longest(void)
{
    return longest_message;
}

/* Returns a bit for each transport that has unpacked a memory key since the last call. */
unsigned long ucxdiag_tap_take_keys(void)
{
    return __atomic_exchange_n(&key_bits, 0, __ATOMIC_RELAXED);
}

/* Returns the path of the libucp that the latest send went to. Before any send it is the one that
 * the first importer is bound to, or NULL if nothing imports a send function. */
const char *ucxdiag_tap_libucp(void)
{
    return latest_tap ? latest_tap->libucp : NULL;
}
