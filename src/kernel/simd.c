/* Detects the instruction set. */
#include "kernel/simd.h"

#include <stdlib.h>

#include "util/text.h"

bool tl_use_simd;

__attribute__((constructor)) static void detect(void)
{
    tl_use_simd = TL_HAVE_SIMD && !tl_streq(getenv("TENSORLITH_SIMD"), "0");
#if TL_HAVE_AVX2
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2")) tl_use_simd = false;
#endif
}
