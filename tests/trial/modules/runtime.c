/* Stands for a GPU runtime that several modules share. Freed memory is protected, so any use
 * faults. */
#include <stddef.h>
#include <sys/mman.h>

static int default_resource;
int *current_resource = &default_resource;
int *shared_handle;

int *create(void) {
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void destroy(int *object) { mprotect(object, 4096, PROT_NONE); }

void use(int *object) { ++*object; }
