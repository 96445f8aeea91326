/* Records the calling thread's Python frames, without the GIL. Another thread may hold that while
 * it waits for a lock of UCX's or MPI's that this thread has. Reading needs no lock, since only
 * this thread can change its own frames. */
#include <string.h>

#include "watch.h"

enum { MAX_PYTHON_FRAMES = 100 };

/* Python 3.13 and 3.14 export nothing that prints a traceback without the GIL, so their frames are
 * read here. These are the first fields of their structures, which no patch release changes. */
enum { FIRST_READABLE_VERSION = 0x030d, LAST_READABLE_VERSION = 0x030e, REFERENCE_TAG_BITS = 3 };
struct python_object {
    size_t reference_count;
    const void *type;
};
struct python_frame {
    uintptr_t code;
    struct python_frame *previous;
};
struct python_thread {
    char other_fields[72];
    struct python_frame *current_frame;
};
/* These two belong to Python's stable interface, as PyMemberDef and Py_tp_members. */
struct python_member {
    const char *name;
    int type;
    ssize_t offset;
    int flags;
    const char *documentation;
};
enum { MEMBERS_SLOT = 72 };

static struct {
    /* This is 0x030c for Python 3.12. It is 0 before 3.11, and in a free-threaded build. */
    unsigned version;
    int (*is_initialized)(void);
    struct python_thread *(*get_thread)(void);
    void (*dump_traceback)(int fd, struct python_thread *thread);
    /* This is NULL unless the frames can be read. */
    const void *code_type;
    const struct python_member *(*get_slot)(const void *type, int slot);
    int (*get_line)(struct python_frame *frame);
    ssize_t (*get_length)(const void *text);
    uint32_t (*get_character)(const void *text, ssize_t index);
} python;

void find_python(void)
{
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
    void *dump_traceback = dlsym(RTLD_DEFAULT, "_Py_DumpTraceback");
    bool is_free_threaded = dlsym(RTLD_DEFAULT, "_Py_DecRefShared");

    python.dump_traceback =
        dump_traceback ? dump_traceback : dlsym(RTLD_DEFAULT, "PyUnstable_DumpTraceback");
    if (version && !is_free_threaded && FIRST_READABLE_VERSION <= *version >> 16 &&
        *version >> 16 <= LAST_READABLE_VERSION) {
        python.get_slot = dlsym(RTLD_DEFAULT, "PyType_GetSlot");
        python.get_line = dlsym(RTLD_DEFAULT, "PyUnstable_InterpreterFrame_GetLine");
        python.get_length = dlsym(RTLD_DEFAULT, "PyUnicode_GetLength");
        python.get_character = dlsym(RTLD_DEFAULT, "PyUnicode_ReadChar");
        python.code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
    }
    python.version = version && !is_free_threaded ? *version >> 16 : 0;
    python.get_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    STORE(python.is_initialized, dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
}

/* Copies a text attribute of a code object, and escapes what is not ASCII as Python's dump does. */
static void read_attribute(const void *code, const char *name, char *copy, size_t room)
{
    const struct python_member *member = python.get_slot(python.code_type, MEMBERS_SLOT);
    size_t used = 0;

    while (member->name && strcmp(member->name, name)) {
        member++;
    }
    const void *text = member->name ? *(void **)((char *)code + member->offset) : NULL;
    *copy = '\0';
    for (ssize_t i = 0; text && i < python.get_length(text) && used < room; i++) {
        uint32_t character = python.get_character(text, i);
        bool is_plain = ' ' <= character && character <= '~';
        used += snprintf(copy + used, room - used, is_plain ? "%c" : "\\U%08x", character);
    }
}

static void add_frames(int record, struct python_frame *frame)
{
    char file[700], function[200];

    for (int i = 0; frame && i < MAX_PYTHON_FRAMES; i++, frame = frame->previous) {
        const struct python_object *code = (void *)(frame->code & ~(uintptr_t)REFERENCE_TAG_BITS);
        /* Where C calls Python, the interpreter adds a frame that has no code. */
        if (code && code->type == python.code_type) {
            read_attribute(code, "co_filename", file, sizeof file);
            read_attribute(code, "co_name", function, sizeof function);
            record_add(record, "  File \"%s\", line %d in %s", file, python.get_line(frame),
                       function);
        }
    }
}

static struct python_thread *get_python_thread(void)
{
    bool is_running = LOAD(python.is_initialized) && python.is_initialized() && python.get_thread;

    return is_running ? python.get_thread() : NULL;
}

bool is_python_thread(void)
{
    return get_python_thread();
}

static const char *follow(const void *structure, size_t offset)
{
    return structure ? *(const char *const *)((const char *)structure + offset) : NULL;
}

uint64_t hash_python_place(void)
{
    enum { DEPTH = 6, C_FRAME = 56, INSTRUCTION = 56, PYTHON_3_11 = 0x030b, PYTHON_3_12 };
    struct python_thread *thread = get_python_thread();
    size_t previous = python.version == PYTHON_3_11 ? 48 : offsetof(struct python_frame, previous);
    uint64_t hash = 0;

    if (python.version < PYTHON_3_11 || python.version > LAST_READABLE_VERSION) {
        return hash_python_text();
    }
    /* Before 3.13, the thread has a structure for each entry into the interpreter in between. */
    const char *frame = python.version > PYTHON_3_12
                            ? (const char *)thread->current_frame
                            : follow(follow(thread, C_FRAME), python.version == PYTHON_3_11 ? 8 : 0);
    for (int depth = 0; frame && depth < DEPTH; depth++, frame = follow(frame, previous)) {
        hash = hash_pair(hash, (uintptr_t)follow(frame, INSTRUCTION));
    }
    return hash;
}

void record_add_python_frames(int record)
{
    struct python_thread *thread = get_python_thread();

    if (thread && python.dump_traceback) {
        python.dump_traceback(record, thread);
    } else if (thread && python.code_type) {
        add_frames(record, thread->current_frame);
    }
}
