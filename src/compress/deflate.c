/* gzip and zlib, through libdeflate. */
#include "compress/compress.h"

#include <libdeflate.h>
#include <stdlib.h>

#include "base/scratch.h"

enum { DEFAULT_LEVEL = 6, MAX_LEVEL = 9, BEST_RATIO = 1032 };

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    TL_TRY(tl_configure_level(self, options, "level", -1, MAX_LEVEL, err));
    if (self->level < 0) self->level = DEFAULT_LEVEL;
    return TL_OK;
}

static int64_t bound(int64_t size)
{
    return (int64_t)libdeflate_gzip_compress_bound(NULL, (size_t)size);
}

typedef struct encoder {
    int level;
    struct libdeflate_compressor *state;
} encoder;

static void free_encoder(void *self)
{
    libdeflate_free_compressor(((encoder *)self)->state);
    free(self);
}

static void free_decoder(void *self)
{
    libdeflate_free_decompressor(self);
}

static struct libdeflate_compressor *own_encoder(int level)
{
    void **slot = tl_scratch_slot(free_encoder);
    if (slot && !*slot) *slot = calloc(1, sizeof(encoder));
    encoder *self = slot ? *slot : NULL;
    if (self && (!self->state || self->level != level)) {
        libdeflate_free_compressor(self->state);
        *self = (encoder){level, libdeflate_alloc_compressor(level)};
    }
    return self ? self->state : NULL;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    struct libdeflate_compressor *state = own_encoder(self->level);
    if (!state) return tl_no_memory(err);
    out->size =
        (int64_t)(self->ops == &tl_gzip ? libdeflate_gzip_compress : libdeflate_zlib_compress)(
            state, in.data, (size_t)in.size, out->data, (size_t)out->size);
    return out->size ? TL_OK
                     : tl_fail(err, TL_INTERNAL, "%s output exceeds its bound", self->ops->name);
}

/* Writers mix the two wrappers up, and their headers cannot be mistaken for each other, so either
 * name reads both. gzip allows several members, and zeros after the last. */
static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    void **state = tl_scratch_slot(free_decoder);
    if (state && !*state) *state = libdeflate_alloc_decompressor();
    if (!state || !*state) return tl_no_memory(err);
    const bool gzip = in.size > 0 && in.data[0] == 0x1f;
    const char *name = gzip ? "gzip" : "zlib";
    int64_t produced = 0;
    do {
        size_t used, made;
        enum libdeflate_result result =
            (gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex)(
                *state, in.data, (size_t)in.size, out->data + produced,
                (size_t)(out->size - produced), &used, &made);
        if (result == LIBDEFLATE_INSUFFICIENT_SPACE) return tl_out_of_room(name, out, err);
        if (result) return tl_undecodable(err, "The %s data is damaged or cut short", name);
        produced += (int64_t)made;
        in = (tl_bytes){in.data + used, in.size - (int64_t)used};
        while (in.size && !*in.data) in = (tl_bytes){in.data + 1, in.size - 1};
    } while (in.size);
    out->size = produced;
    return TL_OK;
}

const tl_compressor_ops tl_gzip = {
    "gzip", configure, bound, encode, decode, .self_checking = true, .best_ratio = BEST_RATIO};
const tl_compressor_ops tl_zlib = {
    "zlib", configure, bound, encode, decode, .self_checking = true, .best_ratio = BEST_RATIO};
