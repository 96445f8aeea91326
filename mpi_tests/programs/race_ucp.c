/* Races in one process that calls UCP itself, and the same transfers done rightly. */
#include "race_kernels.h"
#include "ucp_self.h"

#define SEND(buffer) ucp_tag_send_nb(self, buffer, BYTES, ucp_dt_make_contig(1), 0, callback)
#define RECEIVE(buffer) \
    ucp_tag_recv_nb(worker, buffer, BYTES, ucp_dt_make_contig(1), 0, 0, callback)

static int host[COUNT];

static void ignore(void)
{
}

int main(void)
{
    ucp_mem_map_params_t map = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                host, BYTES};
    void *callback = ignore, *receive, *streams[4];
    int *buffers[4], *unpacked;

    start_gpu();
    connect_to_self(UCP_FEATURE_TAG | UCP_FEATURE_RMA, &map);
    unpacked = allocate_on_gpu(COUNT);
    for (int i = 0; i < 4; i++) {
        buffers[i] = allocate_on_gpu(COUNT);
        streams[i] = create_stream(NON_BLOCKING);
    }
    for (value = 1; value <= ROUNDS; value++) {
        receive = RECEIVE(host);
        FILL(buffers[0], streams[0]); /* work */
        finish(SEND(buffers[0])); /* sent-early, proved */
        finish(receive);
        CHECK(!cuCtxSynchronize());

        host[0] = -1;
        MEMSET(buffers[1], streams[1]); /* work */
        receive = RECEIVE(buffers[1]); /* received-early, proved */
        finish(SEND(host));
        finish(receive);
        CHECK(!cuCtxSynchronize());

        receive = RECEIVE(buffers[2]); /* used-in-flight, likely */
        CHECK(!cuMemcpyAsync(unpacked, buffers[2], BYTES, streams[2])); /* work */
        CHECK(!cuCtxSynchronize());
        finish(SEND(host));
        finish(receive);

        /* The request is never freed, so only its status shows that this one has completed. */
        receive = RECEIVE(buffers[3]);
        finish(SEND(host));
        finish(receive);
        CHECK(!cuMemcpyAsync(unpacked, buffers[3], BYTES, streams[3]) && !cuCtxSynchronize());
    }
    return 0;
}
