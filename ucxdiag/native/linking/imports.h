/* The loaded objects, and the slots through which they call each other's functions. */
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef uintptr_t word;
typedef const struct link_map *object;
typedef void object_visitor(object loaded, void *argument);
typedef void import_visitor(object importer, const char *name, void **slot, void *argument);

object object_at(const void *address);
/* Whether its file's name, without the folder, begins so. */
bool is_named(object loaded, const char *prefix);
/* In an object or its dependencies, whatever is preloaded. */
void *symbol_in(object loaded, const char *name);
/* The object will not be unloaded. */
void keep_loaded(object loaded);
/* It grows with each object that is loaded. */
unsigned long objects_ever_loaded(void);

void each_object(object_visitor *visit, void *argument);
void each_import(object importer, import_visitor *visit, void *argument);
/* What the dynamic linker would bind an import to. */
void *binding(object importer, const char *name);
/* Where a call through the slot goes: a lazily bound one does not hold the answer yet. */
void *import_target(object importer, const char *name, void *const *slot);
bool redirect(void **slot, void *function);

#pragma GCC visibility pop
