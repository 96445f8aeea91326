#include "imports.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

object object_at(const void *address)
{
    Dl_info info;
    void *map;

    return dladdr1(address, &info, &map, RTLD_DL_LINKMAP) ? map : NULL;
}

bool is_named(object loaded, const char *prefix)
{
    return !strncmp(basename(loaded->l_name), prefix, strlen(prefix));
}

static void *open_loaded(const char *path)
{
    return dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
}

void *symbol_in(object loaded, const char *name)
{
    void *handle = open_loaded(loaded->l_name);
    void *found = handle ? dlsym(handle, name) : NULL;

    if (handle) {
        dlclose(handle);
    }
    return found;
}

void keep_loaded(object loaded)
{
    open_loaded(loaded->l_name);
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long *)count = info->dlpi_adds;
    return 1;
}

unsigned long objects_ever_loaded(void)
{
    unsigned long count = 0;

    dl_iterate_phdr(count_loads, &count);
    return count;
}

struct path {
    struct path *next;
    char text[];
};

static int append_path(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct path ***end = argument, *path = calloc(1, sizeof *path + strlen(info->dlpi_name) + 1);
    (void)size;

    if (path) {
        strcpy(path->text, info->dlpi_name);
        **end = path;
        *end = &path->next;
    }
    return 0;
}

void each_object(object_visitor *visit, void *argument)
{
    struct path *path = NULL, **end = &path;

    /* Listed first, because dlopen may not be called during the walk. Opening an object waits
     * for a thread that is still loading it, and keeps another from unloading it. */
    dl_iterate_phdr(append_path, &end);
    for (struct path *next; path; path = next) {
        void *handle = open_loaded(path->text);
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

static word dynamic_value(object loaded, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = loaded->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            return entry->d_un.d_val;
        }
    }
    return 0;
}

static void *dynamic_table(object loaded, ElfW(Sxword) tag)
{
    word value = dynamic_value(loaded, tag);

    /* The loader relocates these entries in most objects, but not in all. */
    return (void *)(value && value < loaded->l_addr ? value + loaded->l_addr : value);
}

void each_import(object importer, import_visitor *visit, void *argument)
{
    static const ElfW(Sxword) tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const ElfW(Sym) *symbols = dynamic_table(importer, DT_SYMTAB);
    const char *names = dynamic_table(importer, DT_STRTAB);

    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entry = dynamic_table(importer, tables[table][0]);
        size_t count = entry ? dynamic_value(importer, tables[table][1]) / sizeof *entry : 0;
        for (; count--; entry++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entry->r_info)];
            if (symbol->st_name && symbol->st_shndx == SHN_UNDEF) {
                void **slot = (void **)(importer->l_addr + entry->r_offset);
                visit(importer, names + symbol->st_name, slot, argument);
            }
        }
    }
}

void *binding(object importer, const char *name)
{
    void *found = dlsym(RTLD_DEFAULT, name);

    return found ? found : symbol_in(importer, name);
}

void *import_target(object importer, const char *name, void *const *slot)
{
    void *target = *slot;

    return object_at(target) == importer ? binding(importer, name) : target;
}

bool redirect(void **slot, void *function)
{
    word page_size = sysconf(_SC_PAGESIZE);

    if (mprotect((void *)((word)slot & ~(page_size - 1)), page_size, PROT_READ | PROT_WRITE)) {
        return false;
    }
    __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    return true;
}
