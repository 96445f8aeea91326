/* Tells the families of MPI apart, and has the constants of each. */
#include "mpi_calls.h"

enum { MAX_MPIS = 8 };

static struct mpi mpis[MAX_MPIS];
static unsigned mpi_count;

static const struct mpi open_mpi = {
    .handle_size = 8, .in_place = 1, .proc_null = -2, .order_c = 0, .cartesian = 1,
    .distributed_graph = 3, .combiners = {0, 1, 17, 2, 3, 5, 12, 6, 8, 9, 18, 11}};
/* MVAPICH, Intel MPI and Cray MPICH have these too. */
static const struct mpi mpich = {
    .handle_size = 4, .in_place = -1, .proc_null = -1, .order_c = 56, .cartesian = 2,
    .distributed_graph = 3, .combiners = {1, 2, 18, 3, 4, 6, 13, 7, 9, 10, 19, 12},
    .datatype_null = 0x0c000000};
/* This is the binary interface of the MPI 5.0 standard. */
static const struct mpi standard = {
    .handle_size = 8, .in_place = 1, .proc_null = -3, .order_c = 12, .cartesian = 211,
    .distributed_graph = 213,
    .combiners = {101, 102, 116, 103, 104, 105, 111, 106, 107, 108, 109, 110},
    .datatype_null = 0x200};

static bool describe_family(elf_object object, struct mpi *mpi)
{
    void *open_mpi_null = find_export(object, "ompi_mpi_datatype_null");

    if (has_name_prefix(object, "libmpi_abi")) {
        *mpi = standard;
    } else if (open_mpi_null) {
        /* A program may have its own copy of the variable, which the library then uses too. */
        void *global = dlsym(RTLD_DEFAULT, "ompi_mpi_datatype_null");
        dlerror();
        *mpi = open_mpi;
        mpi->datatype_null = (uintptr_t)(global ? global : open_mpi_null);
    } else if (find_export(object, "MPIR_Dup_fn")) {
        *mpi = mpich;
    } else {
        return false;
    }
    mpi->get_type_size = find_export(object, "PMPI_Type_size_x");
    mpi->get_extent = find_export(object, "PMPI_Type_get_extent");
    mpi->get_true_extent = find_export(object, "PMPI_Type_get_true_extent");
    mpi->get_envelope = find_export(object, "PMPI_Type_get_envelope");
    mpi->get_contents = find_export(object, "PMPI_Type_get_contents");
    mpi->get_large_envelope = find_export(object, "PMPI_Type_get_envelope_c");
    mpi->get_large_contents = find_export(object, "PMPI_Type_get_contents_c");
    mpi->free_type = find_export(object, "PMPI_Type_free");
    mpi->get_rank = find_export(object, "PMPI_Comm_rank");
    mpi->get_rank_count = find_export(object, "PMPI_Comm_size");
    mpi->test_inter = find_export(object, "PMPI_Comm_test_inter");
    mpi->test_topology = find_export(object, "PMPI_Topo_test");
    mpi->get_dimensions = find_export(object, "PMPI_Cartdim_get");
    mpi->shift = find_export(object, "PMPI_Cart_shift");
    mpi->count_neighbours = find_export(object, "PMPI_Graph_neighbors_count");
    mpi->count_edges = find_export(object, "PMPI_Dist_graph_neighbors_count");
    return true;
}

/* Every MPI has the profiling interface, and a tool that wraps MPI's functions has not. */
static bool is_mpi(elf_object object, const void *unused)
{
    (void)unused;
    return find_export(object, "PMPI_Type_size_x");
}

int identify_mpi(const void *function)
{
    elf_object object = find_object_at(function);
    struct mpi mpi;

    if (!is_mpi(object, NULL) && !(object = find_first_object(is_mpi, NULL))) {
        return -1;
    }
    void *get_type_size = find_export(object, "PMPI_Type_size_x");
    for (unsigned i = 0; i < MAX_MPIS; i++) {
        if ((void *)LOAD(mpis[i].get_type_size) == get_type_size) {
            return i;
        }
    }
    if (!describe_family(object, &mpi)) {
        return -1;
    }
    unsigned number = __atomic_fetch_add(&mpi_count, 1, __ATOMIC_RELAXED);
    if (number >= MAX_MPIS) {
        return -1;
    }
    mpis[number] = mpi;
    return number;
}

bool is_mpi_intercepted(void)
{
    return LOAD(mpi_count);
}

const struct mpi *get_mpi(const struct intercepted_call *call)
{
    return &mpis[call->interceptor.variant >> MPI_NUMBER_SHIFT];
}

mpi_handle get_handle(const struct mpi *mpi, uintptr_t argument)
{
    return mpi->handle_size == sizeof argument ? argument : (uint32_t)argument;
}

mpi_handle read_handle(const struct mpi *mpi, uintptr_t array, size_t index)
{
    return mpi->handle_size == sizeof array ? ((uintptr_t *)array)[index]
                                            : ((uint32_t *)array)[index];
}
