/* Reads the ELF objects that a process has loaded, and rewrites their import slots: the entries of
 * the global offset table through which they call each other's functions.
 *
 * dlopen, dlsym and dladdr wait for the loader's lock, which another thread holds for as long as a
 * library's constructor runs. Nothing here takes that lock, so these are safe inside a send. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

#pragma GCC visibility push(hidden)

/* The program, or one of its shared libraries. */
typedef const struct link_map *elf_object;
typedef bool object_test(elf_object object, const void *argument);
typedef void import_visitor(elf_object importer, const char *name, void **slot, void *argument);

/* Returns the object that contains an address, or NULL. */
elf_object find_object_at(const void *address);
/* Returns the first object in the order of loading that passes the test, or NULL. The test runs
 * while the list of objects is held still, so it may use nothing from loader.h. */
elf_object find_first_object(object_test *test, const void *argument);
/* Returns whether the object's file name, without its folder, begins with the prefix. */
bool has_name_prefix(elf_object object, const char *prefix);
/* Returns whether the object was linked to the library. */
bool depends_on(elf_object object, elf_object library);

/* Returns a symbol that the object itself defines, or NULL. It ignores versions and indirect
 * functions, which UCX and the CUDA driver do not use. */
void *find_export(elf_object object, const char *name);
/* Does the same for a declared function, and gives the result that function's type. */
#define FIND_EXPORT(object, name) ((__typeof__(name) *)find_export(object, #name))
/* Returns the name of the object's exported symbol that contains an address, or NULL. */
const char *name_export_at(elf_object object, const void *address);

/* Calls `visit` for each slot through which the importer reaches another object's symbol. A
 * variable that starts as a pointer to such a symbol is a slot too, and may have been changed. */
void for_each_import(elf_object importer, import_visitor *visit, void *argument);
/* Returns whether the slot will be bound at its first call, which has not happened yet. */
bool is_unbound(elf_object importer, void *const *slot);
/* Points the slot at a function, even in a read-only table. Returns whether that worked. */
bool redirect_import(void **slot, void *function);

#pragma GCC visibility pop
