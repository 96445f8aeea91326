/* loopback.h describes each function. */
#include "loopback.h"

_Alignas(uint64_t) char source[BUFFER_SIZE], target[BUFFER_SIZE];

static const ucp_request_param_t no_options;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;

static void require_success(ucs_status_t status)
{
    if (status != UCS_OK) {
        fail("failed with the status %d", status);
    }
}

/* This waits without end, since the process has a time limit. */
static void wait_for(ucs_status_ptr_t request)
{
    bool is_status = (intptr_t)request <= 0 && (intptr_t)request >= UCS_ERR_LAST;
    ucs_status_t status = is_status ? (intptr_t)request : UCS_INPROGRESS;

    while (status == UCS_INPROGRESS) {
        UCX(ucp_worker_progress)(worker);
        status = UCX(ucp_request_check_status)(request);
    }
    require_success(status);
}

static void flush(void)
{
    wait_for(UCX(ucp_ep_flush_nbx)(endpoint, &no_options));
}

bool connect_to_self(void)
{
    ucp_address_t *address;
    size_t length;

    if (!(context = start_ucx())) {
        return false;
    }
    require_success(UCX(ucp_worker_create)(context, &(ucp_worker_params_t){0}, &worker));
    require_success(UCX(ucp_worker_get_address)(worker, &address, &length));
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    require_success(UCX(ucp_ep_create)(worker, &params, &endpoint));
    flush();
    return true;
}

static void fill_buffers(void)
{
    for (size_t i = 0; i < BUFFER_SIZE; i++) {
        source[i] = 1 + i % 101;
    }
    memset(target, 0, BUFFER_SIZE);
}

static void require_arrival(size_t size)
{
    if (memcmp(source, target, size)) {
        fail("did not deliver the data");
    }
}

static void send_with(__typeof__(ucp_tag_send_nbx) *send, size_t size)
{
    fill_buffers();
    ucs_status_ptr_t receive = UCX(ucp_tag_recv_nbx)(worker, target, size, 0, 0, &no_options);
    wait_for(send(endpoint, source, size, 0, &no_options));
    wait_for(receive);
    require_arrival(size);
}

void send_to_self(size_t size)
{
    send_with(UCX(ucp_tag_send_nbx), size);
}

void send_synchronously_to_self(size_t size)
{
    send_with(UCX(ucp_tag_send_sync_nbx), size);
}

/* UCX allocates the memory if `address` is NULL. */
static ucp_mem_h map_memory(void *address, ucs_memory_type_t type)
{
    const ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = address,
        .length = BUFFER_SIZE,
        .flags = address ? 0 : UCP_MEM_MAP_ALLOCATE,
        .memory_type = type};
    ucp_mem_h memory;

    require_success(UCX(ucp_mem_map)(context, &params, &memory));
    return memory;
}

void *allocate_through_ucx(void)
{
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};

    require_success(UCX(ucp_mem_query)(map_memory(NULL, UCS_MEMORY_TYPE_HOST), &attributes));
    return attributes.address;
}

const uint8_t *pack_remote_key(void *buffer, ucs_memory_type_t type)
{
    void *packed;
    size_t size;

    require_success(UCX(ucp_rkey_pack)(context, map_memory(buffer, type), &packed, &size));
    return packed;
}

static ucp_rkey_h make_remote_key(void *buffer)
{
    const uint8_t *packed = pack_remote_key(buffer, UCS_MEMORY_TYPE_HOST);
    ucp_rkey_h key;

    require_success(UCX(ucp_ep_rkey_unpack)(endpoint, packed, &key));
    return key;
}

void put_to_self(size_t size)
{
    ucp_rkey_h key = make_remote_key(target);

    fill_buffers();
    wait_for(UCX(ucp_put_nbx)(endpoint, source, size, (uintptr_t)target, key, &no_options));
    flush();
    require_arrival(size);
}

void get_from_self(size_t size)
{
    ucp_rkey_h key = make_remote_key(source);

    fill_buffers();
    wait_for(UCX(ucp_get_nbx)(endpoint, target, size, (uintptr_t)source, key, &no_options));
    require_arrival(size);
}
