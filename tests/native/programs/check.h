/* The frame of a test program. `program NAME [ARGUMENT...]` runs the CASE or SCENE of that name.
 * Python runs every CASE, which checks its own results. It runs a SCENE by name, and checks what
 * that prints or leaves behind. */
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../fakes/fakes.h"

#define CASE(name) void name(void)
#define SCENE CASE
#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            _exit(1); \
        } \
    } while (0)
/* Gives the declared function of this name from a library that dlopen has opened. */
#define FUNCTION_IN(handle, name) ((__typeof__(name) *)dlsym(handle, #name))

enum { PAGE = 4096, THREADS = 4 };

static char **arguments;

static inline void *open_library(const char *path, int flags)
{
    void *handle = dlopen(path, RTLD_LAZY | flags);

    CHECK(handle);
    return handle;
}

static inline char *map_host_memory(size_t size, int prot)
{
    char *memory = mmap(NULL, size, prot, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Each thread is given its index. */
static inline void run_in_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];

    for (uintptr_t i = 0; i < THREADS; i++) {
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    void (*run)(void) = dlsym(RTLD_DEFAULT, argv[1]);
    CHECK(run);
    arguments = argv + 2;
    setbuf(stdout, NULL);
    run();
    return 0;
}
