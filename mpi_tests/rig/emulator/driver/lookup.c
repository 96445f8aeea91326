/* cuGetProcAddress: an entry point by its plain name and a CUDA version. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

#define PER_THREAD_DEFAULT_STREAM 2

enum { FOUND, SYMBOL_NOT_FOUND };

/* Revisions that changed a signature recently, newest first. For any other
 * name, "_v2" is right where it exists. */
static const struct {
    const char *name;
    int since;
    const char *revision;
} revisions[] = {
    {"cuCtxCreate", 12050, "_v4"},      {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxGetDevice", 13000, "_v2"},   {"cuCtxGetDevice", 0, ""},
    {"cuCtxSynchronize", 13000, "_v2"}, {"cuCtxSynchronize", 0, ""},
    {"cuGetProcAddress", 12000, "_v2"}, {"cuGetProcAddress", 0, ""},
    {"cuStreamGetCtx", 12050, "_v2"},
};

static void *exported(const char *name, const char *revision, const char *suffix)
{
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", name, revision, suffix);
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = dlsym(self, symbol);
    dlclose(self);
    return function;
}

static void *find_revision(const char *name, const char *revision, uint64_t flags)
{
    void *function = NULL;
    if (flags & PER_THREAD_DEFAULT_STREAM)
        function = exported(name, revision, "_ptsz") ?: exported(name, revision, "_ptds");
    return function ?: exported(name, revision, "");
}

static void *find(const char *name, int version, uint64_t flags)
{
    if (strncmp(name, "cu", 2) || strchr(name, '_'))
        return NULL;
    for (size_t i = 0; i < sizeof revisions / sizeof *revisions; i++)
        if (!strcmp(name, revisions[i].name) && version >= revisions[i].since)
            return find_revision(name, revisions[i].revision, flags);
    return find_revision(name, "_v2", flags) ?: find_revision(name, "", flags);
}

static CUresult get_proc_address_v2(const char *name, void **function, int version,
                                    uint64_t flags, int *status)
{
    if (!name || !function || version > DRIVER_CUDA_VERSION)
        return CUDA_ERROR_INVALID_VALUE;
    *function = find(name, version, flags);
    if (status)
        *status = *function ? FOUND : SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
EXPORT(cuGetProcAddress_v2, get_proc_address_v2);

static CUresult get_proc_address(const char *name, void **function, int version,
                                 uint64_t flags)
{
    TRY(get_proc_address_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
EXPORT(cuGetProcAddress, get_proc_address);
