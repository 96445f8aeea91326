/* A send that does not wait for a slow kernel, in a program that fails if old data arrives.
 *
 * UCX_RNDV_THRESH stands for a setting that shifts the timing. With it the kernel finishes first,
 * though still nothing orders the two. */
#include "race_cases.h"

enum { MAX_MILLISECONDS = 500 };

/* The program's own memory tells these two of each other, which CUDA knows nothing about. */
static volatile int has_sent, has_filled;

/* This waits for the send, so that it loses the race on a busy machine too. The limit lets it end
 * where the race check keeps the send waiting for it. */
static void run_slowly(void **parameters, size_t threads, void *(*reach)(uintptr_t))
{
    for (int i = 0; i < MAX_MILLISECONDS && !has_sent && !getenv("UCX_RNDV_THRESH"); i++) {
        usleep(1000);
    }
    run_fill(parameters, threads, reach);
    has_filled = 1;
}

static void send_early(void)
{
    static const struct emulated_kernel kernels[] = {{"slow_fill", run_slowly, {8, 4, 4, 4}}, {}};
    static const struct emulated_module image = {EMULATED_MODULE_MAGIC, kernels};
    static void *module;

    CHECK(module || (!cuModuleLoadData(&module, &image) &&
                     !cuModuleGetFunction(&fill, module, "slow_fill")));
    has_sent = has_filled = 0;
    receive_on_host();
    FILL(buffer, stream); /* work */
    while (getenv("UCX_RNDV_THRESH") && !has_filled) {
    }
    MPI_Send(WITH_PEER(buffer)); /* sent-early, proved */
    has_sent = 1;
    wait_for(&partner);
    CHECK(inbox[0] == value);
}

RUN_CASES(send_early)
