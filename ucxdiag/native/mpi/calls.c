/* Chooses the handler for each of MPI's functions, and is that of the calls which communicate. */
#include <ctype.h>
#include <string.h>

#include "mpi_calls.h"

static int on_communication(const struct intercepted_call *call)
{
    unsigned variant = call->interceptor.variant;
    struct call_buffers buffers;

    /* A persistent request may be started once the GPU has work. */
    if (!(variant & PERSISTENT) && !may_race(UCS_MEMORY_TYPE_HOST, !(variant & NONBLOCKING)) &&
        has_only_host_buffers(call)) {
        return call_real(call);
    }
    if (!read_buffers(call, &buffers)) {
        /* What MPI gives to UCX is then checked in its place. */
        is_in_intercepted_call = false;
        return call_real(call);
    }
    if (!(variant & PERSISTENT)) {
        check_new_transfers(buffers.transfers, buffers.count);
    }
    int error = call_real(call);
    if (!error && options.check_races && variant & (NONBLOCKING | PERSISTENT)) {
        add_request(call, &buffers);
    }
    free_buffers(&buffers);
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
