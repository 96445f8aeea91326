/* Questions that only the dynamic loader can answer. They wait for its lock, so a hook may ask them
 * only where the program already calls the loader: in ucp_init, or as a library is loaded. */
#pragma once

#include <dlfcn.h>

#include "objects.h"

#pragma GCC visibility push(hidden)

typedef void object_visitor(elf_object object, void *argument);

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
/* Returns what the dynamic linker would bind an import to, or NULL. */
void *resolve_import(elf_object importer, const char *name);
/* Returns the function that a call through the slot reaches, even if it is not bound yet. */
void *find_import_target(elf_object importer, const char *name, void *const *slot);

#pragma GCC visibility pop
