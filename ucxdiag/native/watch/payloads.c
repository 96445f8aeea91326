/* Finds the buffers in a UCP call's arguments. payloads.h describes each function. */
#include "payloads.h"

#include <string.h>

#include "interception.h"

struct payload describe_with_param(const void *data, size_t count, const ucp_request_param_t *param)
{
    uint32_t fields = param ? param->op_attr_mask : 0;
    struct payload payload =
        describe(data, count, fields & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : BYTES);

    payload.declared_type = fields & UCP_OP_ATTR_FIELD_MEMORY_TYPE ? &param->memory_type : NULL;
    payload.is_type_settled = fields & UCP_OP_ATTR_FIELD_MEMH;
    payload.own_request = fields & UCP_OP_ATTR_FIELD_REQUEST ? param->request : NULL;
    return payload;
}

struct payload describe_atomic(const void *operand, size_t count, const ucp_request_param_t *param)
{
    struct payload payload = describe_with_param(operand, count, param);

    payload.is_atomic = true;
    if (param && param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER) {
        payload.reply = param->reply_buffer;
    }
    return payload;
}

struct payload describe_mapping(const ucp_mem_map_params_t *params)
{
    uint64_t fields = params ? params->field_mask : 0;
    struct payload payload = describe(NULL, 0, BYTES);

    if (fields & UCP_MEM_MAP_PARAM_FIELD_ADDRESS && fields & UCP_MEM_MAP_PARAM_FIELD_LENGTH &&
        params->address &&
        !(fields & UCP_MEM_MAP_PARAM_FIELD_FLAGS && params->flags & UCP_MEM_MAP_ALLOCATE)) {
        payload = describe(params->address, params->length, BYTES);
    }
    /* A caller may also name the type "unknown", which has a higher value. */
    if (fields & UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE &&
        params->memory_type <= UCS_MEMORY_TYPE_CUDA_MANAGED) {
        payload.declared_type = &params->memory_type;
        payload.is_type_settled = true;
    }
    return payload;
}

/* UCX implements some calls with others, which then see the same buffer again. */
static bool is_outer_calls_buffer(const struct buffer *buffer)
{
    return current_buffer && current_buffer->address == buffer->address &&
           current_buffer->size == buffer->size && current_buffer->use == buffer->use;
}

static void check_range(struct buffer *buffer, const void *address, size_t size)
{
    buffer->address = (uintptr_t)address;
    buffer->size = size;
    if (is_outer_calls_buffer(buffer)) {
        buffer->type = current_buffer->type;
    } else if (size) {
        check_buffer(buffer);
    }
}

/* UCX detects the type of a list's first piece, even if that is empty, and no other's. */
static void check_piece(struct buffer *first, size_t index, const void *address, size_t size)
{
    struct buffer piece = *first;

    if (index == 0) {
        check_range(first, address, size);
        first->type = size ? first->type : query_memory_type(first->address);
    } else if (size) {
        check_range(&piece, address, size);
        check_piece_matches(&piece, first);
    }
}

static bool has_buffers(const ucp_dt_local_sgl_t *list)
{
    return list && list->field_mask & UCP_DT_LOCAL_SGL_FIELD_BUFFERS &&
           list->field_mask & UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
}

static unsigned get_form(const struct payload *payload)
{
    return payload->datatype & UCP_DATATYPE_CLASS_MASK;
}

static size_t get_contiguous_size(const struct payload *payload)
{
    return payload->count * (payload->datatype >> UCP_DATATYPE_SHIFT);
}

static bool is_list(const struct payload *payload)
{
    return get_form(payload) == UCP_DATATYPE_IOV ||
           (get_form(payload) == UCP_DATATYPE_SGL && has_buffers(payload->data));
}

static ucp_dt_iov_t get_piece(const struct payload *payload, size_t index)
{
    const ucp_dt_local_sgl_t *list = payload->data;

    if (get_form(payload) == UCP_DATATYPE_IOV) {
        return ((const ucp_dt_iov_t *)payload->data)[index];
    }
    return (ucp_dt_iov_t){list->buffers[index], list->lengths[index]};
}

void add_payload_to_layout(struct layout *layout, const struct payload *payload)
{
    if (get_form(payload) == UCP_DATATYPE_CONTIG) {
        add_span(layout, make_span((uintptr_t)payload->data, get_contiguous_size(payload)));
    }
    for (size_t i = 0; is_list(payload) && i < payload->count; i++) {
        ucp_dt_iov_t piece = get_piece(payload, i);
        add_span(layout, make_span((uintptr_t)piece.buffer, piece.length));
    }
}

struct extent measure_payload(const struct payload *payload)
{
    struct layout layout = {0};

    if (get_form(payload) == UCP_DATATYPE_CONTIG) {
        uintptr_t start = (uintptr_t)payload->data;
        size_t size = get_contiguous_size(payload);
        return (struct extent){start, start + size, size};
    }
    add_payload_to_layout(&layout, payload);
    struct extent extent = {layout.start, layout.end, layout.size};
    free_layout(&layout);
    return extent;
}

/* Where the size is not known, a send is taken to be as small as can be and a receive as large. */
static void count_message(const struct buffer *buffer, bool is_size_known)
{
    bool is_tagged = !strncmp(buffer->call, "ucp_tag", strlen("ucp_tag"));
    bool is_send = buffer->use == USE_READ;
    size_t size = is_size_known ? buffer->size : is_send ? 1 : SIZE_MAX;
    int bits = size ? SIZE_CLASSES - 1 - __builtin_clzl(size) : 0;

    counts.sending = is_tagged && is_send ? size + !size : 0;
    if (is_tagged && !is_outer_calls_buffer(buffer)) {
        is_send ? INCREMENT(sends[bits]) : INCREMENT(receives[bits]);
    }
}

void check_payload(struct buffer *buffer, const struct payload *payload)
{
    unsigned form = get_form(payload);
    size_t size = get_contiguous_size(payload);

    if (payload->reply) {
        struct buffer reply = {.call = buffer->call, .use = USE_WRITE};
        check_range(&reply, payload->reply, size);
    }
    if (payload->declared_type) {
        buffer->is_declared_host = *payload->declared_type == UCS_MEMORY_TYPE_HOST;
        buffer->is_declared_gpu = *payload->declared_type == UCS_MEMORY_TYPE_CUDA;
    }
    buffer->is_type_settled = payload->is_type_settled;
    if (form == UCP_DATATYPE_CONTIG) {
        check_range(buffer, payload->data, size);
    } else if (is_list(payload)) {
        if (form == UCP_DATATYPE_SGL) {
            const ucp_dt_local_sgl_t *list = payload->data;
            buffer->is_type_settled = list->field_mask & UCP_DT_LOCAL_SGL_FIELD_MEMHS;
        }
        for (size_t i = 0; i < payload->count; i++) {
            ucp_dt_iov_t piece = get_piece(payload, i);
            check_piece(buffer, i, piece.buffer, piece.length);
        }
    } else if (payload->count) {
        INCREMENT(opaque);
        if (current_intercepted_call) {
            INCREMENT(mpi_buffers);
        }
    }
    count_message(buffer, form == UCP_DATATYPE_CONTIG);
}
