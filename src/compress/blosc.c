/* Blosc, through c-blosc 1's calls that share no global state. */
#include "compress/compress.h"

#include <blosc.h>
#include <inttypes.h>

#include "compress/blosc_blocks.h"

static const char *const methods[] = {"blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd", NULL};

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    int64_t shuffle = -1, size = self->element_size;
    TL_TRY(tl_json_member_choice(options, "cname", methods, &self->method, err));
    TL_TRY(tl_configure_level(self, options, "clevel", 0, 9, err));
    TL_TRY(tl_json_member_int(options, "blocksize", 0, INT32_MAX, &self->block_size, err));
    if (tl_json_given(tl_json_get(options, "typesize")))
        TL_TRY(tl_json_member_int(options, "typesize", 0, INT32_MAX, &size, err));
    if (size) self->element_size = (int)size;
    if (tl_json_get_str(options, "shuffle"))
        return tl_json_member_choice(options, "shuffle",
                                     TL_NAMES("noshuffle", "shuffle", "bitshuffle"), &self->shuffle,
                                     err);
    TL_TRY(tl_json_member_int(options, "shuffle", -1, 2, &shuffle, err));
    self->shuffle = shuffle >= 0              ? (int)shuffle
                    : self->element_size == 1 ? BLOSC_BITSHUFFLE
                                              : BLOSC_SHUFFLE;
    return TL_OK;
}

static int64_t bound(int64_t size)
{
    return size + BLOSC_MAX_OVERHEAD;
}

/* The library prints some of its complaints, so those cases are caught first. */
static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > BLOSC_MAX_BUFFERSIZE)
        return tl_invalid(err, "A chunk of %" PRId64 " bytes is over blosc's limit of 2 GiB",
                          in.size);
    if (blosc_compname_to_compcode(methods[self->method]) < 0)
        return tl_fail(err, TL_UNIMPLEMENTED, "The installed blosc lacks \"%s\"",
                       methods[self->method]);
    bool done = false;
    if (tl_streq(methods[self->method], "zstd") && self->level == 1 && !self->block_size &&
        self->shuffle == BLOSC_SHUFFLE)
        TL_TRY(tl_blosc_encode_planes(in, self->element_size, out, &done, err));
    if (!done) TL_TRY(tl_blosc_encode_blocks(self, methods[self->method], in, out, &done, err));
    if (done) return TL_OK;
    out->size = blosc_compress_ctx(self->level, self->shuffle, (size_t)self->element_size,
                                   (size_t)in.size, in.data, out->data, (size_t)bound(in.size),
                                   methods[self->method], (size_t)self->block_size, 1);
    return out->size > 0 ? TL_OK : tl_fail(err, TL_INTERNAL, "blosc failed (%d)", (int)out->size);
}

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    /* Some writers pad the frame, so its own length counts. */
    if (in.size < TL_BLOCK_HEADER || tl_load_le32(in.data + TL_BLOSC_STORED_AT) > in.size)
        return tl_undecodable(err, "The blosc data is damaged or cut short");
    size_t size;
    if (blosc_cbuffer_validate(in.data, tl_load_le32(in.data + TL_BLOSC_STORED_AT), &size) ||
        (int64_t)size / tl_blosc.best_ratio > in.size)
        return tl_blosc_damaged(err);
    if (size > (size_t)out->size) return tl_out_of_room("blosc", out, err);
    out->size = (int64_t)size;
    bool done;
    TL_TRY(tl_blosc_decode_blocks(in, *out, &done, err));
    if (done || blosc_decompress_ctx(in.data, out->data, size, 1) == (int)size) return TL_OK;
    return tl_blosc_damaged(err);
}

/* The best ratio is that of zstd. */
const tl_compressor_ops tl_blosc = {.name = "blosc",
                                    .configure = configure,
                                    .bound = bound,
                                    .encode = encode,
                                    .decode = decode,
                                    .blocks = &tl_blosc_blocks,
                                    .best_ratio = 1 << 15};
