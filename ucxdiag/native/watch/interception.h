/* Intercepts the program's calls to the CUDA driver and to MPI.
 *
 * Exported hooks would not do for these. The CUDA runtime, static or shared, finds the driver's
 * functions with dlsym and cuGetProcAddress, and MPI's handles have a different type in each MPI.
 * So wherever the program is handed such a function, it gets a thunk that passes the arguments to a
 * handler. Every one of them is an integer or a pointer, and every result is an int. */
#pragma once

#include "watch.h"

#pragma GCC visibility push(hidden)

/* MPI_Sendrecv has the most. A function with fewer leaves meaningless values in the rest, and in
 * the upper half of each argument that is an int. */
enum { MAX_ARGUMENTS = 12 };

struct intercepted_call;
struct interceptor {
    int (*handle)(const struct intercepted_call *call);
    /* What the handler knows about the function, and flags for which of its variants this is. */
    const void *description;
    unsigned variant;
    /* Whether UCX calls it, and not the program. It is then handled within other calls too. */
    bool is_inside_ucx;
};
struct intercepted_call {
    struct interceptor interceptor;
    const char *name;
    void *real;
    const void *return_address;
    uintptr_t arguments[MAX_ARGUMENTS];
};

/* The call that this thread is in, or NULL. The calls that CUDA or MPI then makes are passed on. */
extern __thread const struct intercepted_call *current_intercepted_call;

/* Calls the function that the program meant to call, and returns its result. */
int call_real(const struct intercepted_call *call);
/* Returns a thunk for a function, or the function if there is no room for more. */
void *make_thunk(const char *name, void *real, struct interceptor interceptor);
/* Returns the thunk to give the program for a function, or the function if it needs none. */
void *intercept(const char *name, void *real);
/* Redirects an object's imports of such functions, and of dlsym. */
void intercept_imports(elf_object importer);
/* Returns whether the object is a part of UCX or MPI, or one of their plug-ins. */
bool is_communication_library(elf_object object);
/* Returns whether the CUDA call that this thread is in was made by such a library. */
bool is_called_by_communication_library(void);

/* These are in ../races/gpu_calls.c and ../mpi/calls.c. Each returns false for a function that it
 * has no handler for. */
bool find_gpu_interceptor(const char *name, struct interceptor *found);
bool find_mpi_interceptor(const char *name, const void *real, struct interceptor *found);
/* Whether this thread is in a call to MPI whose arguments were not understood. */
extern __thread bool is_mpi_call_unread;
/* Returns whether any of an MPI's functions has a thunk. */
bool is_mpi_intercepted(void);

#pragma GCC visibility pop
