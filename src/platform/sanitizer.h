/* The address sanitizer sees an overrun only at the end of a block from malloc, so our own
 * allocators have to help it. */
#ifndef TL_PLATFORM_SANITIZER_H
#define TL_PLATFORM_SANITIZER_H

#if defined(__SANITIZE_ADDRESS__)
#define TL_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TL_SANITIZED 1
#endif
#endif

#if defined(__SANITIZE_THREAD__)
#define TL_THREAD_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define TL_THREAD_SANITIZED 1
#endif
#endif

#ifdef TL_THREAD_SANITIZED
#include <sanitizer/tsan_interface.h>
#else
#define TL_THREAD_SANITIZED 0
#endif

#ifdef TL_SANITIZED
#include <sanitizer/asan_interface.h>
/* By way of a variable, or gcc takes the call for a read of memory that was never written. */
static inline void tl_forbid(void *memory, size_t size)
{
    void *volatile address = memory;
    __asan_poison_memory_region(address, size);
}
#define tl_allow(memory, size) __asan_unpoison_memory_region(memory, size)
#else
#define TL_SANITIZED 0
#define tl_forbid(memory, size) ((void)0)
#define tl_allow(memory, size) ((void)0)
#endif

#endif
