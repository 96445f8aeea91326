/* Follows MPI's requests, so that the race check knows which buffers are in flight. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_calls.h"

enum { NONE = -1, REQUESTS_ON_STACK = 64 };

/* A function that waits for requests or tests them. The numbers say which argument is which. */
struct completer {
    const char *name;
    /* Without a count, there is one request. */
    int count, requests;
    /* A flag that says whether anything has completed. */
    int flag;
    /* Which requests have completed, and how many. Without a number there is one index, and without
     * indices all have completed. */
    int indices, index_count;
    /* Whether the one request is passed by value. */
    bool takes_handle;
};

static const struct completer completers[] = {
    {"wait", NONE, 0, NONE, NONE, NONE, false},
    {"test", NONE, 0, 1, NONE, NONE, false},
    {"request_get_status", NONE, 0, 1, NONE, NONE, true},
    {"waitall", 0, 1, NONE, NONE, NONE, false},
    {"testall", 0, 1, 2, NONE, NONE, false},
    {"request_get_status_all", 0, 1, 2, NONE, NONE, false},
    {"waitany", 0, 1, NONE, 2, NONE, false},
    {"testany", 0, 1, 3, 2, NONE, false},
    {"request_get_status_any", 0, 1, 3, 2, NONE, false},
    {"waitsome", 0, 1, NONE, 3, 2, false},
    {"testsome", 0, 1, NONE, 3, 2, false},
    {"request_get_status_some", 0, 1, NONE, 3, 2, false},
};

struct persistent_request {
    mpi_handle handle;
    struct call_buffers buffers;
};
static void *persistent_tree;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void start_all(const struct call_buffers *buffers, mpi_handle request)
{
    for (unsigned i = 0; i < buffers->count; i++) {
        start_request(&buffers->transfers[i], request, NULL);
    }
}

static void forget_persistent_request(mpi_handle handle)
{
    pthread_mutex_lock(&lock);
    struct persistent_request *request = remove_by_key(&persistent_tree, handle);
    pthread_mutex_unlock(&lock);
    if (request) {
        free_buffers(&request->buffers);
        free(request);
    }
}

void add_request(const struct intercepted_call *call, struct call_buffers *buffers)
{
    mpi_handle handle = read_handle(get_mpi(call), call->arguments[find_request_argument(call)], 0);

    if (call->interceptor.variant & NONBLOCKING) {
        start_all(buffers, handle);
        return;
    }
    forget_persistent_request(handle);
    pthread_mutex_lock(&lock);
    struct persistent_request *request = add_by_key(&persistent_tree, handle, sizeof *request);
    if (request) {
        request->buffers = *buffers;
        buffers->count = 0;
    }
    pthread_mutex_unlock(&lock);
}

/* Returns a persistent request's buffers, as those of the call that starts it. */
static struct call_buffers find_started_buffers(const struct intercepted_call *call,
                                                mpi_handle handle)
{
    pthread_mutex_lock(&lock);
    const struct persistent_request *request = find_by_key(&persistent_tree, handle);
    struct call_buffers buffers = request ? request->buffers : (struct call_buffers){0};
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; i < buffers.count; i++) {
        buffers.transfers[i].call = call->name;
        buffers.transfers[i].return_address = call->return_address;
    }
    return buffers;
}

static int start_persistent(const struct intercepted_call *call, int count, uintptr_t requests)
{
    unsigned long earlier_count = sent_count;

    count = requests ? count : 0;
    for (int i = 0; i < count; i++) {
        struct call_buffers buffers =
            find_started_buffers(call, read_handle(get_mpi(call), requests, i));
        check_new_transfers(buffers.transfers, buffers.count);
        /* UCX's calls cannot be matched to the requests, so any derived datatype stands for all. */
        mpi_source = buffers.source.is_scattered ? buffers.source : mpi_source;
    }
    end_of_own_sends = sent_count + UINT32_MAX;
    int error = call_real(call);
    end_of_own_sends = 0;
    mpi_source = (struct mpi_source){0};
    for (int i = 0; i < count && !error; i++) {
        mpi_handle handle = read_handle(get_mpi(call), requests, i);
        struct call_buffers buffers = find_started_buffers(call, handle);
        count_unless_sent(call, &buffers, earlier_count);
        start_all(&buffers, handle);
    }
    return error;
}

static int on_start(const struct intercepted_call *call)
{
    return start_persistent(call, 1, call->arguments[0]);
}

static int on_start_all(const struct intercepted_call *call)
{
    return start_persistent(call, call->arguments[0], call->arguments[1]);
}

static int on_free(const struct intercepted_call *call)
{
    if (call->arguments[0]) {
        mpi_handle handle = read_handle(get_mpi(call), call->arguments[0], 0);
        abandon_request(handle);
        forget_persistent_request(handle);
    }
    return call_real(call);
}

static int on_finalize(const struct intercepted_call *call)
{
    abandon_all_requests(false);
    return call_real(call);
}

static void complete_by_outputs(const struct intercepted_call *call, const mpi_handle *handles,
                                int count)
{
    const struct completer *completer = call->interceptor.description;
    const uintptr_t *arguments = call->arguments;

    if (completer->flag != NONE && !*(int *)arguments[completer->flag]) {
        return;
    }
    if (completer->indices == NONE) {
        complete_requests(handles, count);
        return;
    }
    const int *indices = (int *)arguments[completer->indices];
    int index_count = completer->index_count == NONE ? 1 : *(int *)arguments[completer->index_count];
    /* MPI_UNDEFINED is negative in every MPI. */
    for (int i = 0; i < index_count; i++) {
        if (0 <= indices[i] && indices[i] < count) {
            complete_requests(&handles[indices[i]], 1);
        }
    }
}

static int on_wait_or_test(const struct intercepted_call *call)
{
    const struct completer *completer = call->interceptor.description;
    const struct mpi *mpi = get_mpi(call);
    uintptr_t requests = call->arguments[completer->requests];
    int count = completer->count == NONE ? 1 : (int)call->arguments[completer->count];
    mpi_handle on_stack[REQUESTS_ON_STACK];

    if (!has_open_requests() || !requests || count <= 0) {
        return call_real(call);
    }
    /* MPI overwrites the handle of each request that completes. */
    mpi_handle *handles = count <= REQUESTS_ON_STACK ? on_stack : malloc(count * sizeof *handles);
    if (!handles) {
        abandon_all_requests(false);
        return call_real(call);
    }
    for (int i = 0; i < count; i++) {
        handles[i] =
            completer->takes_handle ? get_handle(mpi, requests) : read_handle(mpi, requests, i);
    }
    int error = call_real(call);
    if (!error) {
        complete_by_outputs(call, handles, count);
    }
    for (int i = 0; error && i < count; i++) {
        abandon_request(handles[i]);
    }
    if (handles != on_stack) {
        free(handles);
    }
    return error;
}

bool find_request_handler(const char *name, struct interceptor *found)
{
    for (size_t i = 0; i < LENGTH(completers); i++) {
        if (!strcmp(name, completers[i].name)) {
            found->handle = on_wait_or_test;
            found->description = &completers[i];
            return true;
        }
    }
    found->handle = !strcmp(name, "start")          ? on_start
                    : !strcmp(name, "startall")     ? on_start_all
                    : !strcmp(name, "request_free") ? on_free
                    : !strcmp(name, "finalize")     ? on_finalize
                                                    : NULL;
    return found->handle;
}
