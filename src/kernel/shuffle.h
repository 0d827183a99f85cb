/* Sorts the bytes or the bits of elements into planes, as blosc does. */
#ifndef TL_KERNEL_SHUFFLE_H
#define TL_KERNEL_SHUFFLE_H

#include <stdbool.h>
#include <stdint.h>

/* Whether the loops below use SIMD for elements of this size. They are correct for any. */
bool tl_shuffle_is_fast(int size);

/* Plane b holds byte b of each element. */
void tl_shuffle_bytes(char *to, const char *from, int64_t count, int size);

/* Plane 8b + k holds bit k of those bytes, the first element's lowest. 8 must divide `count`. */
void tl_shuffle_bits(char *to, const char *from, int64_t count, int size);
void tl_unshuffle_bits(char *to, const char *from, int64_t count, int size);

#endif
