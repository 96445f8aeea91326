/* `ucp_described CASE`: one process with no MPI tells UCX about its buffers, truly or not, or gives
 * them in a list or to an atomic operation. It needs UCX 1.22. */
#include <string.h>

#include "ucp_self.h"

#define IS(name) !strcmp(argv[1], name)

static char inbox[SIZE] __attribute__((aligned(8))), outbox[SIZE];

int main(int argc, char **argv)
{
    ucp_mem_map_params_t map = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                inbox, SIZE};
    ucp_request_param_t plain = {0}, param = {0};
    void *cuda, *hooked, *missed, *receive;
    ucp_rkey_h key;

    MUST(argc < 2);
    key = connect_to_self(UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64, &map);
    receive = ucp_tag_recv_nbx(worker, inbox, SIZE, 0, 0, &plain);
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&cuda, 0) || cuCtxSetCurrent(cuda));
    MUST(cuMemAlloc_v2(&hooked, SIZE) || cuMemAllocAsync_ptsz(&missed, SIZE, NULL));

    if (IS("handle")) {
        map.field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        map.address = missed;
        map.memory_type = UCS_MEMORY_TYPE_CUDA;
        MUST(ucp_mem_map(context, &map, &param.memh));
        param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
        finish(ucp_tag_send_nbx(self, missed, SIZE, 0, &param));
        finish(receive);
    } else if (IS("wrong-type")) {
        param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        param.memory_type = UCS_MEMORY_TYPE_HOST;
        finish(ucp_tag_send_nbx(self, hooked, SIZE, 0, &param)); /* wrong-type */
    } else if (IS("mixed-types")) {
        ucp_dt_iov_t pieces[] = {{outbox, 64}, {hooked, 64}};
        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        param.datatype = ucp_dt_make_iov();
        finish(ucp_tag_send_nbx(self, pieces, 2, 0, &param)); /* mixed-types */
    } else if (IS("atomic")) {
        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.datatype = ucp_dt_make_contig(8);
        param.reply_buffer = missed;
        uint64_t to = (uintptr_t)inbox;
        finish(ucp_atomic_op_nbx(self, UCP_ATOMIC_OP_ADD, outbox, 1, to, key, &param)); /* atomic */
    } else if (IS("scatter-gather")) {
        void *buffers[] = {hooked, (char *)hooked + SIZE - 8};
        size_t lengths[] = {64, 64};
        ucp_dt_local_sgl_t list = {UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                   buffers, lengths};
        ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                          UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                          UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                      (uint64_t[]){(uintptr_t)inbox, (uintptr_t)inbox + 64},
                                      lengths, (ucp_rkey_h[]){key, key}};
        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                             UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT;
        param.datatype = param.remote_datatype = ucp_dt_make_sgl();
        param.remote = &remote;
        param.remote_count = 2;
        finish(ucp_put_nbx(self, &list, 2, 0, NULL, &param)); /* scatter-gather */
    }
    return 0;
}
