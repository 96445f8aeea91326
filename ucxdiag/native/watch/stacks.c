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
    record_add_python_frames(record);
    return hash_text_from(record, start);
}
