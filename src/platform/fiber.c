/* Switches stacks on x86-64 and arm64, and tells the sanitizers. swapcontext would make a system
 * call for the signal mask each time. */
#include "platform/fiber.h"

#include <assert.h>

#include "platform/lock.h"
#include "platform/memory.h"
#include "platform/sanitizer.h"
#include "platform/thread.h"

/* Pushes the registers that a call must preserve, exchanges the stack pointer with `*other_side`,
 * and pops them there. A fresh stack returns to tl_os_fiber_start, which calls a function from one
 * of those registers with an argument from another. */
void tl_os_fiber_switch(void **other_side);
void tl_os_fiber_start(void);

#ifdef __APPLE__
#define FUNCTION(name) ".text\n.p2align 4\n.private_extern _" name "\n_" name ":\n"
#else
#define FUNCTION(name)                                                                             \
    ".text\n.p2align 4\n.globl " name "\n.hidden " name "\n.type " name ",%function\n" name ":\n"
#endif

/* clang-format off */
#if defined(__x86_64__)
enum { FRAME_WORDS = 7, FUNCTION_AT = 4, ARGUMENT_AT = 3, RETURN_AT = 6 };
__asm__(FUNCTION("tl_os_fiber_switch")
        "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
        "mov (%rdi), %rax\n mov %rsp, (%rdi)\n mov %rax, %rsp\n"
        "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n"
        "ret\n"
        FUNCTION("tl_os_fiber_start")
        ".cfi_startproc\n .cfi_undefined %rip\n"
        "mov %r12, %rdi\n call *%rbx\n"
        ".cfi_endproc\n");

/* Not under a shadow stack, which would refuse the return. Without one the instruction, rdsspq,
 * leaves its register alone. */
static bool can_switch(void)
{
    uint64_t shadow_stack = 0;
    __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(shadow_stack));
    return !shadow_stack;
}
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, FUNCTION_AT = 0, ARGUMENT_AT = 1, RETURN_AT = 11 };
__asm__(FUNCTION("tl_os_fiber_switch")
        "sub sp, sp, #160\n"
        "stp x19, x20, [sp]\n      stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n"
        "stp x25, x26, [sp, #48]\n stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
        "stp d8, d9, [sp, #96]\n    stp d10, d11, [sp, #112]\n"
        "stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
        "ldr x1, [x0]\n mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
        "ldp x19, x20, [sp]\n      ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n"
        "ldp x25, x26, [sp, #48]\n ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
        "ldp d8, d9, [sp, #96]\n    ldp d10, d11, [sp, #112]\n"
        "ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
        "add sp, sp, #160\n"
        "ret\n"
        FUNCTION("tl_os_fiber_start")
        ".cfi_startproc\n .cfi_undefined x30\n"
        "mov x0, x20\n blr x19\n"
        ".cfi_endproc\n");

/* Not under a guarded control stack. With one the instruction, chkfeat, clears the bit. */
static bool can_switch(void)
{
    register uint64_t is_off __asm__("x16") = 1;
    __asm__ volatile("hint #40" : "+r"(is_off));
    return is_off;
}
#else
enum { FRAME_WORDS = 1, FUNCTION_AT = 0, ARGUMENT_AT = 0, RETURN_AT = 0 };
void tl_os_fiber_switch(void **other_side) {}
void tl_os_fiber_start(void) {}
static bool can_switch(void) { return false; }
#endif
/* clang-format on */

static void note_arrival(tl_os_fiber *fiber)
{
#if TL_SANITIZED
    __sanitizer_finish_switch_fiber(fiber->sanitizer.own, &fiber->sanitizer.caller_stack,
                                    &fiber->sanitizer.caller_stack_size);
#endif
}

void tl_os_fiber_enter(tl_os_fiber *fiber)
{
#if TL_SANITIZED
    void *frames;
    __sanitizer_start_switch_fiber(&frames, fiber->stack, fiber->stack_size);
#elif TL_THREAD_SANITIZED
    fiber->sanitizer.caller = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(fiber->sanitizer.own, 0);
#endif
    tl_os_fiber_switch(&fiber->other_side);
#if TL_SANITIZED
    __sanitizer_finish_switch_fiber(frames, NULL, NULL);
#endif
}

void tl_os_fiber_leave(tl_os_fiber *fiber)
{
    assert(!tl_holds_lock() && !tl_os_is_tied_to_thread() && "it may go on on another thread");
#if TL_SANITIZED
    __sanitizer_start_switch_fiber(fiber->run ? &fiber->sanitizer.own : NULL,
                                   fiber->sanitizer.caller_stack,
                                   fiber->sanitizer.caller_stack_size);
#elif TL_THREAD_SANITIZED
    __tsan_switch_to_fiber(fiber->sanitizer.caller, 0);
#endif
    tl_os_fiber_switch(&fiber->other_side);
    note_arrival(fiber);
}

static void fiber_main(tl_os_fiber *fiber)
{
    note_arrival(fiber);
    for (;; tl_os_fiber_leave(fiber))
        if (fiber->run) fiber->run(fiber->arg);
}

bool tl_os_fiber_create(tl_os_fiber *fiber, size_t stack_size)
{
    fiber->stack = can_switch() ? tl_os_map_stack(stack_size) : NULL;
    if (!fiber->stack) return false;
    fiber->stack_size = stack_size;
    uintptr_t *frame = (uintptr_t *)(void *)(fiber->stack + stack_size) - 2 - FRAME_WORDS;
    frame[FUNCTION_AT] = (uintptr_t)fiber_main;
    frame[ARGUMENT_AT] = (uintptr_t)fiber;
    frame[RETURN_AT] = (uintptr_t)tl_os_fiber_start;
    fiber->other_side = frame;
#if TL_THREAD_SANITIZED
    fiber->sanitizer.own = __tsan_create_fiber(0);
#endif
    return true;
}

void tl_os_fiber_destroy(tl_os_fiber *fiber)
{
#if TL_SANITIZED
    /* The sanitizer frees what it keeps for a fiber when that leaves for the last time. */
    fiber->run = NULL;
    tl_os_fiber_enter(fiber);
#elif TL_THREAD_SANITIZED
    __tsan_destroy_fiber(fiber->sanitizer.own);
#endif
    tl_os_unmap_stack(fiber->stack, fiber->stack_size);
}
