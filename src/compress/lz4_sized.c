/* One LZ4 block after its decoded size, which is 32 bits and little-endian. */
#include "compress/compress.h"

#include <inttypes.h>
#include <lz4.h>

enum { HEADER = 4, BEST_RATIO = 255 };

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    return tl_configure_level(self, options, "acceleration", INT32_MIN, INT32_MAX, err);
}

static int64_t bound(int64_t size)
{
    return HEADER + size + size / BEST_RATIO + 16;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > LZ4_MAX_INPUT_SIZE)
        return tl_invalid(err, "A chunk of %" PRId64 " bytes is over lz4's limit of 2 GiB",
                          in.size);
    tl_store_le32(out->data, (uint32_t)in.size);
    const int size = LZ4_compress_fast(in.data, out->data + HEADER, (int)in.size,
                                       (int)(bound(in.size) - HEADER), self->level);
    out->size = HEADER + size;
    return size > 0 ? TL_OK : tl_fail(err, TL_INTERNAL, "lz4 failed");
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    const int64_t size = in.size > HEADER ? tl_load_le32(in.data) : INT64_MAX;
    if (in.size <= INT32_MAX && size <= tl_min(in.size * BEST_RATIO, LZ4_MAX_INPUT_SIZE)) {
        if (size > out->size) return tl_out_of_room("lz4", out, err);
        out->size = size;
        if (LZ4_decompress_safe(in.data + HEADER, out->data, (int)(in.size - HEADER), (int)size) ==
            size)
            return TL_OK;
    }
    return tl_undecodable(err, "The lz4 data is damaged or cut short");
}

const tl_compressor_ops tl_sized_lz4 = {.name = "lz4",
                                        .configure = configure,
                                        .bound = bound,
                                        .encode = encode,
                                        .decode = decode,
                                        .best_ratio = BEST_RATIO};
