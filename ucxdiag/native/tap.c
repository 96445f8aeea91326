/* Proves that messages go through UCX, and through which copy of it, by counting the calls that
 * other libraries make to its send functions. A mapped libucp proves nothing, and nor does its
 * log: MPI starts UCX before it decides whether to use it.
 * It also notes what decides a message's route: its size, and which transports take its keys. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_TAPS = 64, MAX_WATCHED = 16, MAX_OBJECTS = 2048, MAX_COMPONENTS = 64 };

/* Every tapped function has at most eight integer arguments, and those that send have their
 * buffer and its length second and third. */
typedef uintptr_t word;
typedef word (*function)(word, word, word, word, word, word, word, word);

static struct { function original; const char *libucp; int sends; } taps[MAX_TAPS];
static struct { word start, end; } watched[MAX_WATCHED];
static int tap_count, watched_count, last_tap = -1;
static unsigned long calls, longest, keys;
static word components[MAX_COMPONENTS];

static void count(int tap, word buffer, word length)
{
    last_tap = tap;
    calls++;
    for (int i = 0; i < watched_count; i++) {
        if (watched[i].start <= buffer && buffer < watched[i].end && length > longest) {
            longest = length;
        }
    }
}

static word note_key(word component, word status)
{
    for (int i = 0; i < MAX_COMPONENTS && !(int8_t)status; i++) {
        if (!components[i] || components[i] == component) {
            components[i] = component;
            keys |= 1UL << i;
            break;
        }
    }
    return status;
}

/* One wrapper for each import slot, since two callers may be bound to different copies of UCX.
 * The indices are written in octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define EACH_TAP(X) \
    EIGHT(X, 00) EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) \
    EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
#define DEFINE(n) \
    static word wrapper_##n(word a, word b, word c, word d, word e, word f, word g, word h) \
    { \
        if (!taps[n].sends) { \
            return note_key(a, taps[n].original(a, b, c, d, e, f, g, h)); \
        } \
        count(n, b, c); \
        return taps[n].original(a, b, c, d, e, f, g, h); \
    }
#define NAME(n) wrapper_##n,
EACH_TAP(DEFINE)
static const function wrappers[MAX_TAPS] = {EACH_TAP(NAME)};

static int sends_data(const char *symbol)
{
    static const char *prefixes[] = {"ucp_tag_send", "ucp_am_send", "ucp_put_n", "ucp_get_n"};

    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        if (!strncmp(symbol, prefixes[i], strlen(prefixes[i]))) {
            return 1;
        }
    }
    return 0;
}

/* As the dynamic linker would bind it: a lazily bound slot does not hold the answer yet. */
static void *resolve(const struct dl_phdr_info *object, const char *symbol)
{
    void *found = dlsym(RTLD_DEFAULT, symbol);
    void *handle = found ? NULL : dlopen(object->dlpi_name, RTLD_LAZY | RTLD_NOLOAD);

    if (handle) {
        found = dlsym(handle, symbol);
        dlclose(handle);
    }
    return found;
}

static void tap_slot(const struct dl_phdr_info *object, function *slot, const char *symbol)
{
    word page_size = sysconf(_SC_PAGESIZE);
    void *page = (void *)((word)slot & ~(page_size - 1));
    void *original = resolve(object, symbol);
    Dl_info library;

    if (tap_count == MAX_TAPS || !original ||
        !dladdr(resolve(object, "ucp_init_version"), &library) ||
        mprotect(page, page_size, PROT_READ | PROT_WRITE)) {
        return;
    }
    taps[tap_count].original = (function)original;
    taps[tap_count].libucp = library.dli_fname;
    taps[tap_count].sends = sends_data(symbol);
    if (taps[tap_count].sends && last_tap < 0) {
        last_tap = tap_count;
    }
    *slot = wrappers[tap_count++];
}

static word dynamic_value(const struct dl_phdr_info *object, ElfW(Sxword) tag)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC) {
            const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
            for (; entry->d_tag != DT_NULL; entry++) {
                if (entry->d_tag == tag) {
                    return entry->d_un.d_val;
                }
            }
        }
    }
    return 0;
}

static void *dynamic_table(const struct dl_phdr_info *object, ElfW(Sxword) tag)
{
    word value = dynamic_value(object, tag);

    /* The loader relocates these entries in most objects, but not in all. */
    return (void *)(value && value < object->dlpi_addr ? value + object->dlpi_addr : value);
}

static void tap_table(const struct dl_phdr_info *object, ElfW(Sxword) table, ElfW(Sxword) size)
{
    const ElfW(Rela) *relocations = dynamic_table(object, table);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    size_t length = relocations ? dynamic_value(object, size) / sizeof *relocations : 0;

    for (size_t i = 0; i < length; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        const char *name = names + symbol->st_name;
        if (symbol->st_shndx == SHN_UNDEF &&
            (sends_data(name) || strstr(name, "uct_rkey_unpack") == name)) {
            tap_slot(object, (function *)(object->dlpi_addr + relocations[i].r_offset), name);
        }
    }
}

static struct dl_phdr_info objects[MAX_OBJECTS];
static int object_count;

static int remember(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    objects[object_count++] = *object;
    return object_count == MAX_OBJECTS;
}

/* Call it once, after the transport has loaded. */
void ucxdiag_tap_install(void)
{
    /* Listed first, because dlopen may not be called during the walk. */
    dl_iterate_phdr(remember, NULL);
    for (int i = 0; i < object_count; i++) {
        tap_table(&objects[i], DT_JMPREL, DT_PLTRELSZ);
        tap_table(&objects[i], DT_RELA, DT_RELASZ);
    }
}

void ucxdiag_tap_reset(void)
{
    calls = longest = keys = watched_count = 0;
}

void ucxdiag_tap_watch(word start, word size)
{
    if (watched_count < MAX_WATCHED) {
        watched[watched_count].start = start;
        watched[watched_count++].end = start + size;
    }
}

unsigned long ucxdiag_tap_calls(void)
{
    return calls;
}

unsigned long ucxdiag_tap_longest(void)
{
    return longest;
}

/* A bit for each transport that has taken a memory key since the last call. */
unsigned long ucxdiag_tap_take_keys(void)
{
    return __atomic_exchange_n(&keys, 0, __ATOMIC_RELAXED);
}

/* The libucp of the latest call or, before any, of the first caller found. */
const char *ucxdiag_tap_libucp(void)
{
    return last_tap < 0 ? NULL : taps[last_tap].libucp;
}
