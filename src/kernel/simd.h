/* Chooses between the portable and the AVX2 or NEON build of a loop at run time. */
#ifndef TL_KERNEL_SIMD_H
#define TL_KERNEL_SIMD_H

#include <stdbool.h>

#define TL_INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define TL_HAVE_AVX2 1
#define TL_SIMD __attribute__((target("avx2,f16c")))
#define TL_VECTOR_BYTES 32
#else
#define TL_HAVE_AVX2 0
#define TL_SIMD
#define TL_VECTOR_BYTES 16
#endif

#if defined(__aarch64__) && defined(__ARM_NEON)
#define TL_HAVE_NEON 1
#else
#define TL_HAVE_NEON 0
#endif

#define TL_HAVE_SIMD (TL_HAVE_AVX2 || TL_HAVE_NEON)

/* False on other processors, and when the environment has TENSORLITH_SIMD=0. */
extern bool tl_use_simd;

/* Defines `static void name parameters` from the TL_INLINE function `name##_body`, which the
 * compiler vectorises once for each instruction set. NEON is part of every arm64, so one build
 * serves there. */
#define TL_VECTORISED(name, parameters, arguments)                                                 \
    TL_SIMD static void name##_avx2 parameters                                                     \
    {                                                                                              \
        name##_body arguments;                                                                     \
    }                                                                                              \
    static void name parameters                                                                    \
    {                                                                                              \
        if (TL_HAVE_AVX2 && tl_use_simd)                                                           \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            name##_body arguments;                                                                 \
    }

#endif
