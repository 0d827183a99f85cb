/* Detects the instruction set. */
#include "kernel/simd.h"

#include <stdlib.h>

#include "util/text.h"

bool tl_use_avx2;

__attribute__((constructor)) static void detect(void)
{
#if TL_HAVE_AVX2
    __builtin_cpu_init();
    tl_use_avx2 = __builtin_cpu_supports("avx2") && !tl_streq(getenv("TENSORLITH_SIMD"), "0");
#endif
}
