/* Walks the loaded objects and their relocation tables. imports.h describes each function. */
#include "imports.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

elf_object find_object_at(const void *address)
{
    Dl_info info;
    void *map;

    return dladdr1(address, &info, &map, RTLD_DL_LINKMAP) ? map : NULL;
}

bool has_name_prefix(elf_object object, const char *prefix)
{
    return !strncmp(basename(object->l_name), prefix, strlen(prefix));
}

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

static uintptr_t read_dynamic_value(elf_object object, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            return entry->d_un.d_val;
        }
    }
    return 0;
}

static void *find_dynamic_table(elf_object object, ElfW(Sxword) tag)
{
    uintptr_t value = read_dynamic_value(object, tag);

    /* The loader relocates these entries in most objects, but not in all. */
    return (void *)(value && value < object->l_addr ? value + object->l_addr : value);
}

void for_each_import(elf_object importer, import_visitor *visit, void *argument)
{
    /* Code that is built with -fno-plt, or takes a function's address, uses the second table. */
    static const struct {
        ElfW(Sxword) address_tag, size_tag;
    } tables[] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const ElfW(Sym) *symbols = find_dynamic_table(importer, DT_SYMTAB);
    const char *names = find_dynamic_table(importer, DT_STRTAB);

    for (size_t table = 0; table < LENGTH(tables); table++) {
        const ElfW(Rela) *entries = find_dynamic_table(importer, tables[table].address_tag);
        size_t size = entries ? read_dynamic_value(importer, tables[table].size_tag) : 0;
        for (size_t i = 0; i < size / sizeof *entries; i++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entries[i].r_info)];
            if (symbol->st_name && symbol->st_shndx == SHN_UNDEF) {
                void **slot = (void **)(importer->l_addr + entries[i].r_offset);
                visit(importer, names + symbol->st_name, slot, argument);
            }
        }
    }
}

void *resolve_import(elf_object importer, const char *name)
{
    void *found = dlsym(RTLD_DEFAULT, name);

    return found ? found : find_symbol(importer, name);
}

void *find_import_target(elf_object importer, const char *name, void *const *slot)
{
    void *target = *slot;

    /* Until its first call, a lazily bound slot points into the importer's own linkage table. */
    return find_object_at(target) == importer ? resolve_import(importer, name) : target;
}

bool redirect_import(void **slot, void *function)
{
    uintptr_t page_size = sysconf(_SC_PAGESIZE);
    void *page = (void *)((uintptr_t)slot & ~(page_size - 1));

    if (mprotect(page, page_size, PROT_READ | PROT_WRITE)) {
        return false;
    }
    __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    return true;
}
