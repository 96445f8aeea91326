/* Finds which line of the program a message is from, quickly enough to do so for every one.
 *
 * A call from the program's own code is known by its return address, and one from Python by the
 * interpreter's frames. Behind a layer such as MPI's Fortran library, the stack is walked with the
 * sizes that the real unwinder has found for the same frames before. */
#include <unwind.h>

#include "routes.h"

enum { KNOWN_ADDRESSES = 4096, MAX_LINES = 2048, MAX_DEPTH = 40 };

/* This is a hash table with one integer for each return address, so that it needs no lock. From the
 * lowest bit up, it has the owner, the frame's size in words or 0, and the address. */
static uint64_t known_addresses[KNOWN_ADDRESSES];
enum { OWNER_MASK = 3, SIZE_SHIFT = 2, SIZE_MASK = (1 << 14) - 1, ADDRESS_SHIFT = 16 };

/* This is a set of keys, which is read with no lock. */
static uint64_t recorded_lines[2 * MAX_LINES];
static unsigned line_count;

static struct {
    __typeof__(_Unwind_Backtrace) *backtrace;
    __typeof__(_Unwind_GetIP) *get_address;
    __typeof__(_Unwind_GetCFA) *get_frame;
} unwinder;

void prepare_lines(void)
{
    /* It is not linked in, so that a program's own newer libgcc_s is the one that gets loaded. */
    void *library = dlopen("libgcc_s.so.1", RTLD_LAZY | RTLD_NOLOAD);

    if (library) {
        unwinder.get_address = dlsym(library, "_Unwind_GetIP");
        unwinder.get_frame = dlsym(library, "_Unwind_GetCFA");
        STORE(unwinder.backtrace, dlsym(library, "_Unwind_Backtrace"));
    }
}

static enum code_owner classify(elf_object object)
{
    static const char *const layers[] = {"libmpi_mpifh", "libmpi_usempi", "libmpi_cxx",
                                         "libmpifort",   "libmpichfort",  "libmpicxx",
                                         "libnixl",      "libucxx",       "libffi"};

    if (!object) {
        return PROGRAM_CODE;
    }
    /* Up to NIXL 0.9, its calls to UCP are in a library of their own. */
    if (has_name_prefix(object, "libplugin_UCX") || has_name_prefix(object, "libucx_utils")) {
        return NIXL_CODE;
    }
    if (is_communication_library(object) || object == find_object_at(known_addresses)) {
        return STACK_CODE;
    }
    for (size_t i = 0; i < LENGTH(layers); i++) {
        if (has_name_prefix(object, layers[i])) {
            return LAYER_CODE;
        }
    }
    return strstr(object->l_name, ".cpython-") || strstr(object->l_name, ".abi3.") ? LAYER_CODE
                                                                                  : PROGRAM_CODE;
}

static uint64_t *find_entry(uintptr_t address)
{
    return &known_addresses[(address ^ address >> 12) % KNOWN_ADDRESSES];
}

/* Returns what is known of a return address, or 0. */
static uint64_t look_up(uintptr_t address)
{
    uint64_t entry = LOAD(*find_entry(address));

    return entry >> ADDRESS_SHIFT == address ? entry : 0;
}

static void learn(uintptr_t address, enum code_owner owner, size_t words)
{
    STORE(*find_entry(address),
          address << ADDRESS_SHIFT | (words <= SIZE_MASK ? words : 0) << SIZE_SHIFT | owner);
}

enum code_owner find_code_owner(const void *return_address)
{
    uint64_t entry = look_up((uintptr_t)return_address);

    if (entry) {
        return entry & OWNER_MASK;
    }
    enum code_owner owner = classify(find_object_at(return_address));
    learn((uintptr_t)return_address, owner, 0);
    return owner;
}

/* The highest place on this thread's stack that the real unwinder has been to. */
static __thread const uintptr_t *known_stack_end;

struct unwinding {
    uintptr_t address, found;
    const uintptr_t *stack_pointer;
    int depth;
};

static _Unwind_Reason_Code learn_frame(struct _Unwind_Context *context, void *argument)
{
    struct unwinding *unwinding = argument;
    uintptr_t address = unwinder.get_address(context);
    const uintptr_t *stack_pointer = (const uintptr_t *)unwinder.get_frame(context);

    /* Sizes are learned only where a call leaves its return address on top of the stack. */
    if (unwinding->address && stack_pointer[-1] == address) {
        learn(unwinding->address, find_code_owner((void *)unwinding->address),
              stack_pointer - unwinding->stack_pointer);
    }
    known_stack_end = stack_pointer > known_stack_end ? stack_pointer : known_stack_end;
    unwinding->address = address;
    unwinding->stack_pointer = stack_pointer;
    /* The first frames may be those of a sanitizer that wraps the unwinder. */
    if (unwinding->depth && find_code_owner((void *)address) == PROGRAM_CODE) {
        unwinding->found = address;
    }
    unwinding->depth += unwinding->depth || find_code_owner((void *)address) != PROGRAM_CODE;
    return unwinding->found || unwinding->depth == MAX_DEPTH ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* Returns the innermost return address in the program's own code, or 0. */
static __attribute__((noinline, no_sanitize_address)) uintptr_t find_programs_frame(void)
{
    const uintptr_t *stack_pointer = __builtin_dwarf_cfa();
    struct unwinding unwinding = {0};

    for (int depth = 0; depth < MAX_DEPTH && stack_pointer <= known_stack_end; depth++) {
        uint64_t entry = look_up(stack_pointer[-1]);
        if (entry && (entry & OWNER_MASK) == PROGRAM_CODE) {
            return stack_pointer[-1];
        }
        if (!(entry >> SIZE_SHIFT & SIZE_MASK)) {
            break;
        }
        stack_pointer += entry >> SIZE_SHIFT & SIZE_MASK;
    }
    if (LOAD(unwinder.backtrace)) {
        unwinder.backtrace(learn_frame, &unwinding);
    }
    return unwinding.found;
}

static uint64_t *find_recorded_line(uint64_t key)
{
    uint64_t position = hash_pair(key, 0);

    for (;; position++) {
        uint64_t *entry = &recorded_lines[position % LENGTH(recorded_lines)], found = LOAD(*entry);
        if (!found || found == key) {
            return entry;
        }
    }
}

/* Returns false if there are too many lines already. */
static __attribute__((noinline)) bool record_line(uint64_t key, const char *call)
{
    uint64_t none = 0;

    if (LOAD(line_count) >= MAX_LINES) {
        return false;
    }
    __atomic_fetch_add(&line_count, 1, __ATOMIC_RELAXED);
    /* If another thread has taken the entry, the line is recorded again the next time. */
    COMPARE_AND_SWAP(*find_recorded_line(key), &none, key);
    int record = record_begin("line");
    record_add(record, "key %lu", key);
    record_add(record, "call %s", call);
    record_add_stack(record, false);
    record_end(record);
    return true;
}

uint64_t find_line(const void *return_address, const char *call)
{
    uint64_t key = (uintptr_t)return_address;

    if (find_code_owner(return_address) != PROGRAM_CODE) {
        uint64_t place = is_python_thread() ? hash_python_place() : find_programs_frame();
        key = hash_pair(key, place) >> 1 | 1;
    }
    return LOAD(*find_recorded_line(key)) == key || record_line(key, call) ? key : 0;
}

void forget_lines_in_child(void)
{
    if (line_count) {
        memset(recorded_lines, 0, sizeof recorded_lines);
        line_count = 0;
    }
}
