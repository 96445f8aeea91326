/* Tests linking/. The argument is a build of fakes/importer.c, which is opened late. */
#include "linking/loader.h"

#include "check.h"

int call_getppid(void);
int own_function(void);

struct search {
    const char *name;
    void **slot;
};

static void note_slot(elf_object importer, const char *name, void **slot, void *argument)
{
    struct search *search = argument;
    (void)importer;

    if (!strcmp(name, search->name)) {
        search->slot = slot;
    }
}

static void **find_slot(elf_object importer, const char *name)
{
    struct search search = {name, NULL};

    for_each_import(importer, note_slot, &search);
    return search.slot;
}

static elf_object find_importer(void *handle)
{
    return find_object_at(dlsym(handle, "call_getppid"));
}

static int return_minus_seven(void)
{
    return -7;
}

static bool is_writable(void **slot)
{
    void *value = *slot;
    int ends[2];

    CHECK(!pipe(ends) && write(ends[1], &value, sizeof value) == sizeof value);
    return read(ends[0], slot, sizeof value) == sizeof value;
}

SCENE(redirect_getppid)
{
    void *handle = open_library(arguments[0], 0);
    elf_object importer = find_importer(handle);
    void **slot = find_slot(importer, "getppid");
    void *real = dlsym(RTLD_DEFAULT, "getppid");

    CHECK(slot);
    printf("%s %s\n", *slot == real ? "bound" : "unbound",
           is_writable(slot) ? "writable" : "read-only");
    CHECK(find_import_target(importer, "getppid", slot) == real);
    CHECK(redirect_import(slot, return_minus_seven));
    CHECK(FUNCTION_IN(handle, call_getppid)() == -7);
    CHECK(find_import_target(importer, "getppid", slot) == return_minus_seven);
    CHECK(getppid() > 0);
}

CASE(the_programs_own_imports_can_be_redirected)
{
    CHECK(redirect_import(find_slot(find_object_at(&arguments), "getppid"), return_minus_seven));
    CHECK(getppid() == -7);
}

CASE(a_slot_that_is_not_mapped_is_refused)
{
    CHECK(!redirect_import((void **)PAGE, return_minus_seven));
}

CASE(an_objects_own_functions_are_not_imports)
{
    CHECK(!find_slot(find_importer(open_library(arguments[0], 0)), "own_function"));
}

CASE(symbols_are_found_outside_the_global_scope)
{
    void *handle = open_library(arguments[0], RTLD_LOCAL);
    elf_object importer = find_importer(handle);

    CHECK(!dlsym(RTLD_DEFAULT, "own_function"));
    CHECK(FIND_FUNCTION(importer, own_function)() == 1);
    CHECK(resolve_import(importer, "own_function") == dlsym(handle, "own_function"));
    CHECK(resolve_import(importer, "main") == main && !find_symbol(importer, "main"));
    CHECK(!resolve_import(importer, "nowhere") && !find_object_at(&handle));
}

CASE(exports_and_dependencies_are_read_without_the_loader)
{
    void *handle = open_library(arguments[0], RTLD_LOCAL);
    elf_object importer = find_importer(handle);
    char *function = dlsym(handle, "own_function");

    CHECK(find_export(importer, "own_function") == function && !find_export(importer, "getppid"));
    CHECK(find_export(importer, "call_getppid") && find_export(importer, "write_byte"));
    CHECK(!strcmp(name_export_at(importer, function + 1), "own_function"));
    CHECK(!name_export_at(importer, (void *)importer->l_addr));
    elf_object libc = find_object_at(dlsym(handle, "getppid"));
    CHECK(depends_on(importer, libc) && !depends_on(libc, importer));
}

CASE(a_name_is_matched_without_its_folder)
{
    elf_object importer = find_importer(open_library(arguments[0], 0));

    CHECK(has_name_prefix(importer, "libimp") && !has_name_prefix(importer, "importer"));
}

static void count_importers(elf_object object, void *count)
{
    *(int *)count += has_name_prefix(object, "libimporter") && find_slot(object, "getppid");
}

static int count_loaded_importers(void)
{
    int count = 0;

    for_each_object(count_importers, &count);
    return count;
}

CASE(a_library_is_visited_only_while_it_is_loaded)
{
    unsigned long loads = count_object_loads();

    CHECK(count_loaded_importers() == 0 && count_object_loads() == loads);
    void *handle = open_library(arguments[0], 0);
    CHECK(count_loaded_importers() == 1 && count_object_loads() == loads + 1);
    CHECK(find_symbol(find_importer(handle), "own_function"));
    dlclose(handle);
    CHECK(count_loaded_importers() == 0);
}

CASE(a_kept_library_outlasts_dlclose)
{
    void *handle = open_library(arguments[0], 0);

    keep_loaded(find_importer(handle));
    dlclose(handle);
    CHECK(count_loaded_importers() == 1);
}

static void *load_or_walk(void *index)
{
    for (int round = 0; round < 100; round++) {
        if ((uintptr_t)index % 2) {
            dlclose(open_library(arguments[0], 0));
        } else {
            CHECK(count_loaded_importers() <= 1);
        }
    }
    return NULL;
}

CASE(other_threads_may_load_and_unload_during_a_walk)
{
    run_in_threads(load_or_walk);
}
