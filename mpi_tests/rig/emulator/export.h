/* How the emulated libraries export a function. */
#pragma once

#ifndef __x86_64__
#error "the emulated CUDA driver runs on x86-64 only"
#endif

/* Export `function` under `name`, through an entry point of its own.
 *
 * Tools hook the real driver by moving the first instructions of an entry point
 * elsewhere, and know only the plainest ones. Writing the prologue out keeps it
 * plain under any compiler. The functions themselves stay private, so a hook
 * sees the application's calls and never the library's calls to itself. */
#define EXPORT(name, function)                                                 \
    static void *const keep_##name __attribute__((used)) = (void *)function;   \
    __asm__(".pushsection .text\n"                                             \
            ".p2align 4\n"                                                     \
            ".globl " #name "\n"                                               \
            ".type " #name ", @function\n" #name ":\n"                         \
            "push %rbp\n"                                                      \
            "mov %rsp, %rbp\n"                                                 \
            "push %r15\n push %r14\n push %r13\n push %r12\n"                  \
            "push %rbx\n push %rbx\n"                                          \
            "sub $256, %rsp\n"                                                 \
            "leave\n"                                                          \
            "jmp " #function "\n"                                              \
            ".size " #name ", . - " #name "\n"                                 \
            ".popsection")

/* Leave the calling function if `call` fails. */
#define TRY(call)                                                              \
    do {                                                                       \
        int status_ = (call);                                                  \
        if (status_)                                                           \
            return status_;                                                    \
    } while (0)
