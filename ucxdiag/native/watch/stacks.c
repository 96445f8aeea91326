/* Where the program is: its native frames, and Python's if it has an interpreter. */
#include <execinfo.h>
#include <limits.h>
#include <unistd.h>

#include "watch.h"

enum { MAX_FRAMES = 64, INTERRUPTED = 3 };

static char program[PATH_MAX];

/* The first call loads the unwinder, which is not safe in a signal handler. */
void prepare_unwinder(void)
{
    void *frame;

    backtrace(&frame, 1);
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) {
        program[0] = '?';
    }
}

void say_code(int record, const char *key, const void *return_address)
{
    /* A return address is on the line after the call. */
    const char *code = (const char *)return_address - 1;
    struct link_map *map;
    Dl_info info;

    if (dladdr1(code, &info, (void **)&map, RTLD_DL_LINKMAP)) {
        say(record, "%s %lx %s %s", key, (word)code - map->l_addr,
            info.dli_sname ? info.dli_sname : "-", *map->l_name ? map->l_name : program);
    }
}

static void say_python_stack(int record, bool in_signal_handler)
{
    void *(*this_thread)(void) = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    void (*dump)(int, void *) = dlsym(RTLD_DEFAULT, "_Py_DumpTraceback");
    int (*holds_lock)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    int (*is_running)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    int (*lock)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    void (*unlock)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    void *(*import)(const char *) = dlsym(RTLD_DEFAULT, "PyImport_ImportModule");
    void *(*call)(void *, const char *, const char *, ...) =
        dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
    void (*forget_error)(void) = dlsym(RTLD_DEFAULT, "PyErr_Clear");

    if (!this_thread || !is_running || !is_running() || !this_thread()) {
        return;
    }
    if (dump) {
        dump(record, this_thread());
    } else if (holds_lock && lock && unlock && import && call && forget_error &&
               !(in_signal_handler && holds_lock())) {
        /* Python 3.13 hides the function above, which needs no lock. This prints the same. */
        int state = lock();
        void *module = import("faulthandler");
        if (!module || !call(module, "dump_traceback", "ii", record, 0)) {
            forget_error();
        }
        unlock(state);
    }
}

word say_stack(int record, bool in_signal_handler)
{
    void *frames[MAX_FRAMES];
    off_t at = lseek(record, 0, SEEK_CUR);
    unsigned char text[256];
    word hash = 0;

    for (int i = 0, count = backtrace(frames, MAX_FRAMES); i < count; i++) {
        /* The frame that a signal interrupted has no return address, but the very place. */
        say_code(record, "frame", (char *)frames[i] + (in_signal_handler && i == INTERRUPTED));
    }
    say_python_stack(record, in_signal_handler);
    for (ssize_t length; (length = pread(record, text, sizeof text, at)) > 0; at += length) {
        for (ssize_t i = 0; i < length; i++) {
            hash = (hash ^ text[i]) * 0x100000001b3;
        }
    }
    return hash;
}
