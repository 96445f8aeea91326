/* Chooses the handler for each of MPI's functions, and is that of the calls which communicate. */
#include <ctype.h>
#include <string.h>

#include "mpi_calls.h"

__thread bool is_mpi_call_unread;

void count_unless_sent(const struct intercepted_call *call, const struct call_buffers *buffers,
                       unsigned long earlier_count)
{
    if (sent_count == earlier_count && buffers->payload_size && is_ucx_started()) {
        count_send_without_ucx(call, buffers->payload_address, buffers->payload_size);
    }
}

static int on_host_communication(const struct intercepted_call *call)
{
    unsigned long earlier_count = sent_count;
    struct call_buffers buffers;
    int error = call_real(call);

    if (!error && sent_count == earlier_count && has_own_payload(call) &&
        read_buffers(call, &buffers)) {
        count_unless_sent(call, &buffers, earlier_count);
        free_buffers(&buffers);
    }
    return error;
}

static int check_and_call(const struct intercepted_call *call)
{
    unsigned variant = call->interceptor.variant;
    unsigned long earlier_count = sent_count;
    struct call_buffers buffers;

    /* A persistent request may be started once the GPU has work. */
    if (!(variant & PERSISTENT) && !may_race(UCS_MEMORY_TYPE_HOST, !(variant & NONBLOCKING)) &&
        has_only_host_buffers(call)) {
        return on_host_communication(call);
    }
    if (!read_buffers(call, &buffers)) {
        /* What MPI gives to UCX is then checked in its place. */
        is_mpi_call_unread = true;
        int error = call_real(call);
        is_mpi_call_unread = false;
        return error;
    }
    if (!(variant & PERSISTENT)) {
        check_new_transfers(buffers.transfers, buffers.count);
    }
    mpi_source = buffers.source;
    int error = call_real(call);
    mpi_source = (struct mpi_source){0};
    if (!error && !(variant & PERSISTENT)) {
        count_unless_sent(call, &buffers, earlier_count);
    }
    if (!error && variant & (NONBLOCKING | PERSISTENT)) {
        add_request(call, &buffers);
    }
    free_buffers(&buffers);
    return error;
}

static int on_communication(const struct intercepted_call *call)
{
    end_of_own_sends = sent_count + count_possible_sends(call);
    int error = check_and_call(call);
    end_of_own_sends = 0;
    return error;
}

static bool remove_suffix(char *name, const char *suffix)
{
    size_t length = strlen(name), suffix_length = strlen(suffix);

    if (length <= suffix_length || strcmp(name + length - suffix_length, suffix)) {
        return false;
    }
    name[length - suffix_length] = '\0';
    return true;
}

/* MPI_Isend, MPI_Send_init and MPI_Send_c are all variants of "send". */
static bool find_communication_handler(char *name, struct interceptor *found)
{
    found->variant = remove_suffix(name, "_c") ? LARGE_COUNTS : 0;
    if (remove_suffix(name, "_init")) {
        found->variant |= PERSISTENT;
    } else if (*name == 'i') {
        found->variant |= NONBLOCKING;
        name++;
    }
    found->handle = on_communication;
    found->description = find_communication(name);
    return found->description;
}

bool find_mpi_interceptor(const char *full_name, const void *real, struct interceptor *found)
{
    char name[64];

    snprintf(name, sizeof name, "%s", strchr(full_name, '_') + 1);
    /* The Fortran functions are all in upper or all in lower case, and take other arguments. */
    if (!isupper((unsigned char)*name) || !islower((unsigned char)name[1])) {
        return false;
    }
    *name += 'a' - 'A';
    *found = (struct interceptor){.handle = on_datatype_change};
    if (strcmp(name, "type_commit") && strcmp(name, "type_free") &&
        !find_request_handler(name, found) && !find_communication_handler(name, found)) {
        return false;
    }
    int number = identify_mpi(real);
    found->variant |= (unsigned)number << MPI_NUMBER_SHIFT;
    return number >= 0;
}
