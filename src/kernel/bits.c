/* Packs and unpacks elements of fewer than 8 bits. */
#include "kernel/bits.h"

void tl_pack_bits(int bits, char *to, const char *from, int64_t count)
{
    const unsigned mask = (1u << bits) - 1;
    unsigned held = 0;
    int held_bits = 0;
    for (int64_t i = 0; i < count; i++) {
        held |= ((unsigned char)from[i] & mask) << held_bits;
        held_bits += bits;
        if (held_bits < 8) continue;
        *to++ = (char)held;
        held >>= 8;
        held_bits -= 8;
    }
    if (held_bits) *to = (char)held;
}

static void unpack_nibbles(char *restrict to, const unsigned char *restrict from, int64_t pairs)
{
    for (int64_t i = 0; i < pairs; i++) {
        to[2 * i] = (char)(from[i] & 15);
        to[2 * i + 1] = (char)(from[i] >> 4);
    }
}

void tl_unpack_bits(int bits, char *to, const char *from, int skipped, int64_t count)
{
    const unsigned char *bytes = (const unsigned char *)from;
    const int64_t pairs = bits == 4 && !skipped ? count / 2 : 0;
    unpack_nibbles(to, bytes, pairs);
    for (int64_t i = 2 * pairs; i < count; i++) {
        const uint64_t at = (uint64_t)(skipped + i * bits);
        unsigned value = bytes[at / 8];
        if (at % 8 + (unsigned)bits > 8) value |= (unsigned)bytes[at / 8 + 1] << 8;
        to[i] = (char)(value >> at % 8 & ((1u << bits) - 1));
    }
}
