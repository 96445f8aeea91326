/* Records where the program is: its native frames, and Python's if it has an interpreter. */
#include <execinfo.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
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
    find_python();
    if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) < 0) {
        program_path[0] = '?';
    }
}

void record_add_frame(int record, const char *key, const void *return_address)
{
    /* A return address is just past the call, and may be on the next source line. */
    const char *code = (const char *)return_address - 1;
    elf_object object = find_object_at(code);

    if (object) {
        const char *function = name_export_at(object, code);
        record_add(record, "%s %lx %s %s", key, (uintptr_t)code - object->l_addr,
                   function ? function : "-", *object->l_name ? object->l_name : program_path);
    }
}

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length)
{
    const uint64_t fnv_prime = 0x100000001b3;

    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * fnv_prime;
    }
    return hash;
}

/* Python writes its frames straight to the descriptor, so the text is read back to be hashed. */
static uint64_t hash_text_from(int record, off_t offset)
{
    char text[256];
    uint64_t hash = 0;
    ssize_t length;

    while ((length = pread(record, text, sizeof text, offset)) > 0) {
        offset += length;
        hash = hash_bytes(hash, text, length);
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
    record_add_python_frames(record);
    return hash_text_from(record, start);
}

struct stack {
    uint64_t hash;
    int frame_count;
    void *frames[MAX_FRAMES];
    size_t python_length;
    char python_text[];
};

/* Returns the length of this thread's Python frames, which are read back from a file in memory. */
static size_t read_python_frames(char *text, size_t room)
{
    int file = is_python_thread() ? syscall(SYS_memfd_create, "ucxdiag", MFD_CLOEXEC) : -1;

    if (file < 0) {
        return 0;
    }
    record_add_python_frames(file);
    ssize_t length = pread(file, text, room, 0);
    close(file);
    const char *last_newline = length > 0 ? memrchr(text, '\n', length) : NULL;
    return last_newline ? last_newline + 1 - text : 0;
}

uint64_t hash_python_text(void)
{
    char text[1024];

    return hash_bytes(0, text, read_python_frames(text, sizeof text));
}

const struct stack *save_stack(void)
{
    enum { MAX_SAVED_STACKS = 4096, MAX_PYTHON_TEXT = 8192 };
    static void *stack_tree;
    static unsigned stack_count;
    static char python_text[MAX_PYTHON_TEXT];
    struct stack found = {.python_length = read_python_frames(python_text, sizeof python_text)};
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);

    for (int i = 0; i < count; i++) {
        if (found.frame_count || find_object_at(frames[i]) != find_object_at(program_path)) {
            found.frames[found.frame_count++] = frames[i];
        }
    }
    found.hash = hash_bytes(hash_bytes(0, found.frames, sizeof found.frames), python_text,
                            found.python_length);
    struct stack *stack = find_by_key(&stack_tree, found.hash);
    if (!stack && stack_count < MAX_SAVED_STACKS &&
        (stack = add_by_key(&stack_tree, found.hash, sizeof found + found.python_length))) {
        stack_count++;
        *stack = found;
        memcpy(stack->python_text, python_text, found.python_length);
    }
    return stack;
}

void record_add_saved_stack(int record, const struct stack *stack)
{
    for (int i = 0; i < stack->frame_count; i++) {
        record_add_frame(record, "frame", stack->frames[i]);
    }
    record_add_text(record, stack->python_text, stack->python_length);
}
