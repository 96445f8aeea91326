/* One process with no MPI gives each family of UCP calls a GPU buffer of its own that UCX misses.
 * The calls are those that UCX 1.9 has too. */
#include "ucp_self.h"

#define BYTES ucp_dt_make_contig(1)

static char host[SIZE];

static void *missed(void)
{
    void *buffer;
    MUST(cuMemAllocAsync_ptsz(&buffer, SIZE, NULL));
    return buffer;
}

static int ignore(void)
{
    return UCS_OK;
}

int main(int argc, char **argv)
{
    uint64_t features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_RMA | UCP_FEATURE_AM;
    ucp_mem_map_params_t map = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                host, SIZE};
    ucp_rkey_h key = connect_to_self(features, &map);
    void *callback = ignore, *cuda, *receive;
    ucp_mem_h handle;
    size_t length;

    receive = ucp_tag_recv_nb(worker, host, SIZE, BYTES, 0, 0, callback);
    finish(ucp_tag_send_nb(self, host, SIZE, BYTES, 0, callback));
    finish(receive);
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&cuda, 0) || cuCtxSetCurrent(cuda));

    receive = ucp_tag_recv_nb(worker, missed(), SIZE, BYTES, 0, 0, callback); /* tag_recv */
    finish(ucp_tag_send_nb(self, missed(), SIZE, BYTES, 0, callback)); /* tag_send */
    finish(receive);
    finish(ucp_stream_send_nb(self, missed(), SIZE, BYTES, callback, 0)); /* stream_send */
    finish(ucp_stream_recv_nb(self, missed(), SIZE, BYTES, callback, &length, 0)); /* stream_recv */
    map.address = missed();
    MUST(ucp_mem_map(context, &map, &handle)); /* mem_map */
    if (argc > 1) {
        finish(ucp_put_nb(self, missed(), SIZE, (uintptr_t)host, key, callback)); /* put */
        finish(ucp_get_nb(self, missed(), SIZE, (uintptr_t)host, key, callback)); /* get */
        ucp_worker_set_am_handler(worker, 1, callback, NULL, 0);
        finish(ucp_am_send_nb(self, 1, missed(), SIZE, BYTES, callback, 0)); /* am_send */
    }
    return 0;
}
