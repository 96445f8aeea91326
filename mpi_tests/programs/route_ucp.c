/* `route_ucp MEMORY`: each way to send in UCP, once for each size, from a process to itself. */
#include "ucp_self.h"

static const size_t SIZES[] = {8, 3000, 40000, 600000};
enum { ROOM = 1 << 20 };

static char *allocate(const char *memory)
{
    void *buffer = NULL;
    MUST(*memory == 'h' ? !(buffer = calloc(1, ROOM)) : cuMemAlloc_v2(&buffer, ROOM));
    return buffer;
}

int main(int argc, char **argv)
{
    void *gpu;
    MUST(argc != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&gpu, 0) || cuCtxSetCurrent(gpu));
    char *out = allocate(argv[1]), *in = allocate(argv[1]);
    uint64_t fields = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    ucp_mem_map_params_t map = {fields, in, ROOM};
    ucp_rkey_h key = connect_to_self(UCP_FEATURE_TAG | UCP_FEATURE_RMA, &map);
    ucp_request_param_t plain = {0};
    ucp_request_param_t list = {UCP_OP_ATTR_FIELD_DATATYPE, .datatype = ucp_dt_make_iov()};

    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        size_t size = SIZES[i];
        ucp_dt_iov_t parts[] = {{out, size / 4}, {out + size / 2, size / 4 * 3}};
        void *receive = ucp_tag_recv_nbx(worker, in, size, 0, 0, &plain);
        finish(ucp_tag_send_nbx(self, out, size, 0, &plain)); /* tag */
        finish(receive);
        receive = ucp_tag_recv_nbx(worker, in, size, 0, 0, &plain);
        finish(ucp_tag_send_nbx(self, parts, 2, 0, &list)); /* iov */
        finish(receive);
        finish(ucp_put_nbx(self, out, size, (uintptr_t)in, key, &plain)); /* put */
        finish(ucp_get_nbx(self, out, size, (uintptr_t)in, key, &plain)); /* get */
        finish(ucp_worker_flush_nbx(worker, &plain));
    }
}
