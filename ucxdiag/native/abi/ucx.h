/* The part of UCX's public interface that these libraries use, under UCX's own names, so that they
 * build where UCX is not installed. These signatures and offsets are the same in every release
 * that has them; mpi_tests/test_native_abi.py compares them with UCX's headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* UCX's is a packed enum, so only the lowest byte of a returned register is valid. */
typedef int8_t ucs_status_t;
enum { UCS_OK = 0, UCS_INPROGRESS = 1, UCS_ERR_LAST = -100 };
enum { UCS_ERR_NO_ELEM = -12, UCS_ERR_UNSUPPORTED = -22 };
typedef void *ucs_status_ptr_t;

/* UCX has more types after these. */
typedef enum {
    UCS_MEMORY_TYPE_HOST,
    UCS_MEMORY_TYPE_CUDA,
    UCS_MEMORY_TYPE_CUDA_MANAGED,
} ucs_memory_type_t;
typedef enum { UCS_CONFIG_PRINT_CONFIG = 1 } ucs_config_print_flags_t;

typedef struct ucp_config ucp_config_t;
typedef struct ucp_address ucp_address_t;
typedef struct ucp_context *ucp_context_h;
typedef struct ucp_worker *ucp_worker_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct ucp_mem *ucp_mem_h;
typedef struct ucp_rkey *ucp_rkey_h;
typedef struct ucp_recv_desc *ucp_tag_message_h;
typedef struct ucp_tag_recv_info ucp_tag_recv_info_t;
typedef struct uct_component *uct_component_h;
typedef struct uct_rkey_bundle uct_rkey_bundle_t;
typedef struct uct_rkey_unpack_params uct_rkey_unpack_params_t;
typedef uint64_t ucp_tag_t;
/* These two are enums whose values we only pass on. */
typedef unsigned ucp_atomic_op_t, ucp_atomic_fetch_op_t;
typedef void (*ucp_send_callback_t)(void *request, ucs_status_t status);
typedef void (*ucp_stream_recv_callback_t)(void *request, ucs_status_t status, size_t length);
typedef void (*ucp_tag_recv_callback_t)(void *request, ucs_status_t status,
                                        ucp_tag_recv_info_t *info);

/* The low bits are the class. In a contiguous datatype, the others are the size of an element. */
typedef uint64_t ucp_datatype_t;
enum {
    UCP_DATATYPE_CONTIG = 0,
    UCP_DATATYPE_IOV = 2,
    UCP_DATATYPE_SGL = 4,
    UCP_DATATYPE_SHIFT = 3,
    UCP_DATATYPE_CLASS_MASK = 7,
};
typedef struct {
    void *buffer;
    size_t length;
} ucp_dt_iov_t;

/* Only the first fields of these three are declared, since we only read those of a caller. */
enum { UCP_DT_LOCAL_SGL_FIELD_BUFFERS = 1 << 0, UCP_DT_LOCAL_SGL_FIELD_LENGTHS = 1 << 1 };
enum { UCP_DT_LOCAL_SGL_FIELD_MEMHS = 1 << 2 };
typedef struct {
    uint64_t field_mask;
    void *const *buffers;
    const size_t *lengths;
} ucp_dt_local_sgl_t;

enum {
    UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
    UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
    UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
};
typedef struct {
    uint32_t op_attr_mask;
    uint32_t flags;
    void *request;
    void (*cb)(void);
    ucp_datatype_t datatype;
    void *user_data;
    void *reply_buffer;
    ucs_memory_type_t memory_type;
} ucp_request_param_t;

enum {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = 1 << 2,
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
};
enum { UCP_MEM_MAP_ALLOCATE = 1 << 1 };
typedef struct {
    uint64_t field_mask;
    void *address;
    size_t length;
    unsigned flags;
    unsigned prot;
    ucs_memory_type_t memory_type;
} ucp_mem_map_params_t;

enum { UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0 };
typedef struct {
    uint64_t field_mask;
    void *address;
} ucp_mem_attr_t;

typedef struct {
    void *start_pack, *start_unpack;
    size_t (*packed_size)(void *state);
    void *pack, *unpack, *finish;
} ucp_generic_dt_ops_t;

/* UCX reads only the fields that the mask names, so the later ones are left out of these three. */
enum { UCP_PARAM_FIELD_FEATURES = 1 << 0, UCP_FEATURE_TAG = 1 << 0, UCP_FEATURE_RMA = 1 << 1 };
typedef struct {
    uint64_t field_mask;
    uint64_t features;
} ucp_params_t;
typedef struct {
    uint64_t field_mask;
} ucp_worker_params_t;
enum { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0 };
typedef struct {
    uint64_t field_mask;
    const ucp_address_t *address;
} ucp_ep_params_t;

enum { UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0, UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2 };
typedef struct {
    uint64_t field_mask;
    size_t request_size;
    int thread_mode;
    uint64_t memory_types;
    char room_for_later_fields[224];
} ucp_context_attr_t;

ucs_status_t ucs_global_opts_set_value(const char *name, const char *value);
void ucs_global_opts_print(FILE *stream, ucs_config_print_flags_t print_flags);

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p);
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p);
ucs_status_t ucp_request_check_status(void *request);
void ucp_request_free(void *request);
void ucp_request_release(void *request);
void ucp_worker_destroy(ucp_worker_h worker);

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p);
ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p);
unsigned ucp_worker_progress(ucp_worker_h worker);
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p);
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);
ucs_status_t ucp_mem_query(const ucp_mem_h memh, ucp_mem_attr_t *attr);
ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p);

void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number);
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p);
void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags);
void ucp_config_release(ucp_config_t *config);
ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p);
ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);
void ucp_cleanup(ucp_context_h context);
ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p);

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb);
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req);
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb);
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);
ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb);
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                              void *req);
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param);
ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb);
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb,
                                    unsigned flags);
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);
ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags);
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags);
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count,
                                 const ucp_request_param_t *param);
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param);

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                     ucp_rkey_h rkey);
ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                         ucp_rkey_h rkey);
ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb);
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);
ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                     ucp_rkey_h rkey);
ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                         ucp_rkey_h rkey);
ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb);
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb);
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

ucs_status_t uct_rkey_unpack(uct_component_h component, const void *rkey_buffer,
                             uct_rkey_bundle_t *rkey_ob);
ucs_status_t uct_rkey_unpack_v2(uct_component_h component, const void *rkey_buffer,
                                const uct_rkey_unpack_params_t *params, uct_rkey_bundle_t *rkey_ob);
