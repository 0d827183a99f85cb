/* Fibers: stacks of their own, whose code can stop halfway and go on later, on any thread.
 *
 * A compiler may keep the address of a thread-local variable, errno among them, across a call. So
 * no function may use one both before and after something that leaves its fiber, and the library is
 * built without link-time optimisation, which would merge the functions that do not.
 */
#ifndef TL_PLATFORM_FIBER_H
#define TL_PLATFORM_FIBER_H

#include "tensorlith/common.h"

/* Set the first two; the rest is the platform's. It must not move once it is created. */
typedef struct tl_os_fiber {
    void (*run)(void *arg);
    void *arg;
    char *stack;
    size_t stack_size;
    void *other_side; /* The stack pointer of the fiber or of its caller, whichever is stopped. */
    struct {
        void *own, *caller;
        const void *caller_stack;
        size_t caller_stack_size;
    } sanitizer;
} tl_os_fiber;

/* False without memory, and on processors whose stacks we cannot switch. */
bool tl_os_fiber_create(tl_os_fiber *fiber, size_t stack_size);

/* Not while `run` is under way. */
void tl_os_fiber_destroy(tl_os_fiber *fiber);

/* Calls `run` on the fiber, or goes on where that left. Returns once it returns or leaves. */
void tl_os_fiber_enter(tl_os_fiber *fiber);

/* On the fiber: goes back to whoever entered it. Neither call enters the kernel. */
void tl_os_fiber_leave(tl_os_fiber *fiber);

#endif
