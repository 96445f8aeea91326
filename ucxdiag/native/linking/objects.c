/* Walks the loaded objects, and their symbol and relocation tables. objects.h describes each
 * function. */
#include "objects.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* This is glibc's _dl_find_object, which needs no lock at all. It is NULL before glibc 2.35. */
struct found_object {
    unsigned long long flags;
    void *start, *end;
    elf_object object;
    void *room_for_other_fields[12];
};
extern int find_object_without_lock(const void *address,
                                    struct found_object *found) __asm__("_dl_find_object")
    __attribute__((weak));

struct search {
    object_test *test;
    const void *argument;
    elf_object found;
};

static elf_object find_described_object(const struct dl_phdr_info *info)
{
    elf_object object = _r_debug.r_map;

    while (object && object->l_name != info->dlpi_name) {
        object = object->l_next;
    }
    return object;
}

static int try_address(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct search *search = argument;
    uintptr_t offset = (uintptr_t)search->argument - info->dlpi_addr;
    (void)size;

    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
            search->found = find_described_object(info);
            return true;
        }
    }
    return false;
}

elf_object find_object_at(const void *address)
{
    struct search search = {.argument = address};
    struct found_object found;

    if (find_object_without_lock) {
        return find_object_without_lock(address, &found) ? NULL : found.object;
    }
    dl_iterate_phdr(try_address, &search);
    return search.found;
}

/* One callback walks the whole list, since dl_iterate_phdr is needed only to hold it still. */
static int try_each_object(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct search *search = argument;
    (void)info, (void)size;

    search->found = _r_debug.r_map;
    while (search->found && !search->test(search->found, search->argument)) {
        search->found = search->found->l_next;
    }
    return true;
}

elf_object find_first_object(object_test *test, const void *argument)
{
    struct search search = {test, argument, NULL};

    dl_iterate_phdr(try_each_object, &search);
    return search.found;
}

bool has_name_prefix(elf_object object, const char *prefix)
{
    return !strncmp(basename(object->l_name), prefix, strlen(prefix));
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

bool depends_on(elf_object object, elf_object library)
{
    const char *names = find_dynamic_table(object, DT_STRTAB);
    const char *library_names = find_dynamic_table(library, DT_STRTAB);
    uintptr_t soname = read_dynamic_value(library, DT_SONAME);
    const char *wanted = soname ? library_names + soname : basename(library->l_name);

    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && !strcmp(basename(names + entry->d_un.d_val), wanted)) {
            return true;
        }
    }
    return false;
}

/* The symbol table has no length of its own, so that is read from the hash table which indexes it.
 * In GNU's form, the last symbol ends the chain that starts latest. */
static size_t count_symbols(elf_object object)
{
    const uint32_t *classic = find_dynamic_table(object, DT_HASH);
    const struct {
        uint32_t bucket_count, first_symbol, filter_words, filter_shift;
        ElfW(Addr) filter[];
    } *gnu = find_dynamic_table(object, DT_GNU_HASH);
    uint32_t last = 0;

    if (!gnu) {
        return classic ? classic[1] : 0;
    }
    const uint32_t *buckets = (const uint32_t *)&gnu->filter[gnu->filter_words];
    const uint32_t *chains = &buckets[gnu->bucket_count];
    for (uint32_t i = 0; i < gnu->bucket_count; i++) {
        last = buckets[i] > last ? buckets[i] : last;
    }
    while (last && !(chains[last - gnu->first_symbol] & 1)) {
        last++;
    }
    return last + 1;
}

static bool is_export(const ElfW(Sym) *symbol)
{
    return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS &&
           ELF64_ST_TYPE(symbol->st_info) != STT_TLS;
}

void *find_export(elf_object object, const char *name)
{
    const ElfW(Sym) *symbols = find_dynamic_table(object, DT_SYMTAB);
    const char *names = find_dynamic_table(object, DT_STRTAB);

    for (size_t i = 0, count = count_symbols(object); i < count; i++) {
        if (is_export(&symbols[i]) && !strcmp(names + symbols[i].st_name, name)) {
            return (void *)(object->l_addr + symbols[i].st_value);
        }
    }
    return NULL;
}

const char *name_export_at(elf_object object, const void *address)
{
    const ElfW(Sym) *symbols = find_dynamic_table(object, DT_SYMTAB);
    const char *names = find_dynamic_table(object, DT_STRTAB);
    uintptr_t offset = (uintptr_t)address - object->l_addr;

    for (size_t i = 0, count = count_symbols(object); i < count; i++) {
        if (is_export(&symbols[i]) && offset - symbols[i].st_value < symbols[i].st_size) {
            return names + symbols[i].st_name;
        }
    }
    return NULL;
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

bool is_unbound(elf_object importer, void *const *slot)
{
    const ElfW(Rela) *entries = find_dynamic_table(importer, DT_JMPREL);
    size_t size = entries ? read_dynamic_value(importer, DT_PLTRELSZ) : 0;

    for (size_t i = 0; i < size / sizeof *entries; i++) {
        /* Until then, it points into the importer's own linkage table. */
        if (importer->l_addr + entries[i].r_offset == (uintptr_t)slot) {
            return find_object_at(*slot) == importer;
        }
    }
    return false;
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
