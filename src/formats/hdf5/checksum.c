/* Checks the checksums of metadata. */
#include <inttypes.h>

#include "formats/hdf5/reader.h"

static uint32_t rotate(uint32_t word, int bits)
{
    return word << bits | word >> (32 - bits);
}

/* Bob Jenkins's lookup3 hash, with an initial value of 0. */
static uint32_t lookup3(tl_bytes bytes)
{
    static const int mixing[] = {4, 6, 8, 16, 19, 4}, closing[] = {14, 11, 25, 16, 4, 14, 24};
    const uint32_t seed = 0xdeadbeef + (uint32_t)bytes.size;
    uint32_t state[3] = {seed, seed, seed};
    int64_t at = 0;
    for (; bytes.size - at > 12; at += 12) {
        for (int64_t i = 0; i < 3; i++) state[i] += tl_load_le32(bytes.data + at + 4 * i);
        for (int i = 0; i < 6; i++) {
            uint32_t *before = &state[(i + 2) % 3];
            state[i % 3] = (state[i % 3] - *before) ^ rotate(*before, mixing[i]);
            *before += state[(i + 1) % 3];
        }
    }
    if (!bytes.size) return seed;
    uint32_t last[3] = {0};
    memcpy(last, bytes.data + at, (size_t)(bytes.size - at));
    for (int i = 0; i < 3; i++) state[i] += last[i];
    for (int i = 0; i < 7; i++) {
        const uint32_t before = state[(i + 1) % 3];
        state[(i + 2) % 3] = (state[(i + 2) % 3] ^ before) - rotate(before, closing[i]);
    }
    return state[2];
}

tl_code tl_hdf5_verify(const tl_hdf5_reader *r, int64_t address, tl_bytes bytes, uint32_t checksum)
{
    if (lookup3(bytes) == checksum) return TL_OK;
    return tl_fail(r->err, TL_DATA_LOSS,
                   "It is damaged: the metadata at byte %" PRId64 " fails its checksum",
                   r->file->base + address);
}
