/* Finds the ELF objects that a process has loaded, and rewrites their import slots: the entries of
 * the global offset table through which they call each other's functions. */
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

#pragma GCC visibility push(hidden)

/* The program, or one of its shared libraries. */
typedef const struct link_map *elf_object;
typedef void object_visitor(elf_object object, void *argument);
typedef void import_visitor(elf_object importer, const char *name, void **slot, void *argument);

/* Returns the object that contains an address, or NULL. */
elf_object find_object_at(const void *address);
/* Returns whether the object's file name, without its folder, begins with the prefix. */
bool has_name_prefix(elf_object object, const char *prefix);
/* Returns a symbol of the object or its dependencies, ignoring preloaded libraries, or NULL. */
void *find_symbol(elf_object object, const char *name);
/* Does the same for a declared function, and gives the result that function's type. */
#define FIND_FUNCTION(object, name) ((__typeof__(name) *)find_symbol(object, #name))
/* Keeps the object loaded until the process ends. */
void keep_loaded(elf_object object);
/* Returns how many objects have ever been loaded, so that a caller can notice a new one. */
unsigned long count_object_loads(void);

/* Calls `visit` for each loaded object, which cannot be unloaded during that call. */
void for_each_object(object_visitor *visit, void *argument);
/* Calls `visit` for each slot through which the importer reaches another object's symbol. */
void for_each_import(elf_object importer, import_visitor *visit, void *argument);
/* Returns what the dynamic linker would bind an import to, or NULL. */
void *resolve_import(elf_object importer, const char *name);
/* Returns the function that a call through the slot reaches, even if it is not bound yet. */
void *find_import_target(elf_object importer, const char *name, void *const *slot);
/* Points the slot at a function, even in a read-only table. Returns whether that worked. */
bool redirect_import(void **slot, void *function);

#pragma GCC visibility pop
