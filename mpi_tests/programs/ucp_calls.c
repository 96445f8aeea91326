/* One process with no MPI gives each family of UCP calls a GPU buffer of its own that UCX misses.
 * The calls are those that UCX 1.9 has too. */
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAllocAsync_ptsz(void **, size_t, void *);

enum { SIZE = 4096 };
#define BYTES ucp_dt_make_contig(1)
#define MUST(call) ((call) ? exit(5) : (void)0)

static ucp_worker_h worker;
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

static void finish(void *request)
{
    MUST(UCS_PTR_IS_ERR(request));
    while (request && ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
    }
}

int main(int argc, char **argv)
{
    ucp_params_t features = {UCP_PARAM_FIELD_FEATURES,
                             UCP_FEATURE_TAG | UCP_FEATURE_STREAM |
                                 UCP_FEATURE_RMA | UCP_FEATURE_AM};
    ucp_ep_params_t peer = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_mem_map_params_t map = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                host, SIZE};
    void *callback = ignore, *cuda, *packed, *receive;
    ucp_context_h context;
    ucp_mem_h handle;
    ucp_rkey_h key;
    ucp_ep_h self;
    size_t length;

    MUST(ucp_init(&features, NULL, &context));
    MUST(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    MUST(ucp_worker_get_address(worker, (ucp_address_t **)&peer.address, &length));
    MUST(ucp_ep_create(worker, &peer, &self));
    MUST(ucp_mem_map(context, &map, &handle) || ucp_rkey_pack(context, handle, &packed, &length));
    MUST(ucp_ep_rkey_unpack(self, packed, &key));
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
