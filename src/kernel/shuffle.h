/* Sorts the bytes or the bits of elements into planes, as blosc and HDF5 do. */
#ifndef TL_KERNEL_SHUFFLE_H
#define TL_KERNEL_SHUFFLE_H

#include "kernel/walk.h"

/* Whether all the loops below use SIMD for elements of this size. They are correct for any. */
bool tl_shuffle_is_fast(int size);

/* Plane b holds byte b of each element. */
void tl_shuffle_bytes(char *to, const char *from, int64_t count, int size);
void tl_unshuffle_bytes(char *to, const char *from, int64_t count, int size);

/* Gathers elements from the byte planes of `count` of them, with their bytes reversed if `swap`.
 * The `from` side of its walk is the first plane, in which an element takes one byte. */
typedef struct tl_unshuffling {
    tl_element_op op;
    int64_t first, stride; /* From there to the plane of the first byte, and on to each next. */
} tl_unshuffling;
tl_unshuffling tl_op_unshuffle(int64_t count, int size, bool swap);

/* Plane 8b + k holds bit k of those bytes, the first element's lowest. 8 must divide `count`. */
void tl_shuffle_bits(char *to, const char *from, int64_t count, int size);
void tl_unshuffle_bits(char *to, const char *from, int64_t count, int size);

#endif
