/* Elements of fewer than 8 bits, packed without gaps from the lowest bit of each byte up. In memory
 * each takes the low bits of a byte. */
#ifndef TL_KERNEL_BITS_H
#define TL_KERNEL_BITS_H

#include "tensorlith/common.h"

/* Writes `count * bits / 8` bytes, rounded up. `to` may be `from`. */
void tl_pack_bits(int bits, char *to, const char *from, int64_t count);

/* The first element starts `skipped` bits, fewer than 8, into `from`. */
void tl_unpack_bits(int bits, char *to, const char *from, int skipped, int64_t count);

#endif
