/* Asks the dynamic loader about objects and symbols. loader.h describes each function. */
#include "loader.h"

#include <stdlib.h>
#include <string.h>

/* The program itself has an empty path. */
static void *open_if_loaded(const char *path)
{
    return dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
}

void *find_symbol(elf_object object, const char *name)
{
    void *handle = open_if_loaded(object->l_name);
    void *found = handle ? dlsym(handle, name) : NULL;

    if (handle) {
        dlclose(handle);
    }
    return found;
}

void keep_loaded(elf_object object)
{
    open_if_loaded(object->l_name);
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long *)count = info->dlpi_adds;
    return 1;
}

unsigned long count_object_loads(void)
{
    unsigned long count = 0;

    dl_iterate_phdr(read_load_count, &count);
    return count;
}

struct path {
    struct path *next;
    char text[];
};

static int append_path(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct path ***end = argument;
    struct path *path = calloc(1, sizeof *path + strlen(info->dlpi_name) + 1);
    (void)size;

    if (path) {
        strcpy(path->text, info->dlpi_name);
        **end = path;
        *end = &path->next;
    }
    return 0;
}

void for_each_object(object_visitor *visit, void *argument)
{
    struct path *path = NULL, **end = &path;

    /* The paths are listed first, because dl_iterate_phdr's callback may not call dlopen. Opening
     * an object waits for a thread that is still loading it, and stops others from unloading it. */
    dl_iterate_phdr(append_path, &end);
    for (struct path *next; path; path = next) {
        void *handle = open_if_loaded(path->text);
        struct link_map *map;
        if (handle) {
            if (!dlinfo(handle, RTLD_DI_LINKMAP, &map)) {
                visit(map, argument);
            }
            dlclose(handle);
        }
        next = path->next;
        free(path);
    }
}

void *resolve_import(elf_object importer, const char *name)
{
    void *found = dlsym(RTLD_DEFAULT, name);

    return found ? found : find_symbol(importer, name);
}

void *find_import_target(elf_object importer, const char *name, void *const *slot)
{
    return is_unbound(importer, slot) ? resolve_import(importer, name) : *slot;
}
