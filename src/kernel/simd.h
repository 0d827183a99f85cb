/* Chooses between portable and AVX2 builds of a loop at run time. */
#ifndef TL_KERNEL_SIMD_H
#define TL_KERNEL_SIMD_H

#include <stdbool.h>

#define TL_INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define TL_HAVE_AVX2 1
#define TL_AVX2 __attribute__((target("avx2,f16c")))
#else
#define TL_HAVE_AVX2 0
#define TL_AVX2
#endif

/* False on other processors, and when the environment has TENSORLITH_SIMD=0. */
extern bool tl_use_avx2;

/* Defines `static void name parameters` from the TL_INLINE function `name##_body`, which the
 * compiler vectorises once for each instruction set. */
#define TL_VECTORISED(name, parameters, arguments)                                                 \
    TL_AVX2 static void name##_avx2 parameters                                                     \
    {                                                                                              \
        name##_body arguments;                                                                     \
    }                                                                                              \
    static void name parameters                                                                    \
    {                                                                                              \
        if (TL_HAVE_AVX2 && tl_use_avx2)                                                           \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            name##_body arguments;                                                                 \
    }

#endif
