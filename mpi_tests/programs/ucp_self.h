/* An endpoint from one process to itself, for the programs that call UCP without MPI. */
#include <stdlib.h>
#include <ucp/api/ucp.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAllocAsync_ptsz(void **, size_t, void *), cuMemAlloc_v2(void **, size_t);

enum { SIZE = 4096 };
#define MUST(call) ((call) ? exit(5) : (void)0)

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h self;

/* Opens `self`, and returns the remote key of the memory that `map` describes. */
static ucp_rkey_h connect_to_self(uint64_t features, const ucp_mem_map_params_t *map)
{
    ucp_ep_params_t peer = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_mem_h handle;
    ucp_rkey_h key;
    void *packed;
    size_t length;

    MUST(ucp_init(&(ucp_params_t){UCP_PARAM_FIELD_FEATURES, features}, NULL, &context));
    MUST(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    MUST(ucp_worker_get_address(worker, (ucp_address_t **)&peer.address, &length));
    MUST(ucp_ep_create(worker, &peer, &self));
    MUST(ucp_mem_map(context, map, &handle) || ucp_rkey_pack(context, handle, &packed, &length));
    MUST(ucp_ep_rkey_unpack(self, packed, &key));
    return key;
}

static void finish(void *request)
{
    MUST(UCS_PTR_IS_ERR(request));
    while (request && ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
    }
}
