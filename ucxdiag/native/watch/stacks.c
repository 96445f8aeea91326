/* Records where the program is: its native frames, and Python's if it has an interpreter. */
#include <execinfo.h>
#include <limits.h>
#include <unistd.h>

#include "watch.h"

/* In a signal handler, the interrupted frame comes after those of record_add_stack, the handler and
 * the kernel's trampoline. */
enum { MAX_FRAMES = 64, INTERRUPTED_FRAME = 3 };

static char program_path[PATH_MAX];

void prepare_unwinder(void)
{
    void *frame;

    backtrace(&frame, 1);
    if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) < 0) {
        program_path[0] = '?';
    }
}

void record_add_frame(int record, const char *key, const void *return_address)
{
    /* A return address is just past the call, and may be on the next source line. */
    const char *code = (const char *)return_address - 1;
    struct link_map *map;
    Dl_info info;

    if (dladdr1(code, &info, (void **)&map, RTLD_DL_LINKMAP)) {
        record_add(record, "%s %lx %s %s", key, (uintptr_t)code - map->l_addr,
                   info.dli_sname ? info.dli_sname : "-",
                   *map->l_name ? map->l_name : program_path);
    }
}

/* Prints what _Py_DumpTraceback would, but needs the GIL. */
static void dump_with_faulthandler(int record, bool in_signal_handler)
{
    int (*holds_gil)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    int (*ensure_gil)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    void (*release_gil)(int state) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    void *(*import_module)(const char *name) = dlsym(RTLD_DEFAULT, "PyImport_ImportModule");
    void *(*call_method)(void *object, const char *name, const char *format, ...) =
        dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
    void (*clear_error)(void) = dlsym(RTLD_DEFAULT, "PyErr_Clear");

    if (!holds_gil || !ensure_gil || !release_gil || !import_module || !call_method ||
        !clear_error) {
        return;
    }
    /* The signal may have interrupted the interpreter itself, which must not be entered again. */
    if (in_signal_handler && holds_gil()) {
        return;
    }
    int state = ensure_gil();
    void *module = import_module("faulthandler");
    if (!module || !call_method(module, "dump_traceback", "ii", record, 0)) {
        clear_error();
    }
    release_gil(state);
}

static void add_python_stack(int record, bool in_signal_handler)
{
    int (*is_initialized)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    void *(*get_thread_state)(void) = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    /* This function needs no lock, but recent Pythons do not export it. */
    void (*dump_traceback)(int fd, void *thread_state) = dlsym(RTLD_DEFAULT, "_Py_DumpTraceback");

    if (!is_initialized || !get_thread_state || !is_initialized() || !get_thread_state()) {
        return;
    }
    if (dump_traceback) {
        dump_traceback(record, get_thread_state());
    } else {
        dump_with_faulthandler(record, in_signal_handler);
    }
}

/* Python writes its frames straight to the descriptor, so the text is read back to be hashed. */
static uint64_t hash_text_from(int record, off_t offset)
{
    const uint64_t fnv_prime = 0x100000001b3;
    unsigned char text[256];
    uint64_t hash = 0;
    ssize_t length;

    while ((length = pread(record, text, sizeof text, offset)) > 0) {
        offset += length;
        for (ssize_t i = 0; i < length; i++) {
            hash = (hash ^ text[i]) * fnv_prime;
        }
    }
    return hash;
}

uint64_t record_add_stack(int record, bool in_signal_handler)
{
    void *frames[MAX_FRAMES];
    off_t start = lseek(record, 0, SEEK_CUR);
    int count = backtrace(frames, MAX_FRAMES);

    for (int i = 0; i < count; i++) {
        /* The interrupted frame has the instruction's own address, and not one just past it. */
        bool is_interrupted = in_signal_handler && i == INTERRUPTED_FRAME;
        record_add_frame(record, "frame", is_interrupted ? (char *)frames[i] + 1 : frames[i]);
    }
    add_python_stack(record, in_signal_handler);
    return hash_text_from(record, start);
}
