/* gzip and zlib, through libdeflate, and at the fastest level through ISA-L. */
#include "compress/compress.h"

#include <isa-l/igzip_lib.h>
#include <libdeflate.h>
#include <stdlib.h>

#include "memory/context_pool.h"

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

static tl_context_pool encoders = {.destroy = free_encoder}, decoders = {free_decoder};

static encoder *take_encoder(int level)
{
    encoder *self = tl_context_pool_take(&encoders);
    if (self && self->level == level) return self;
    if (self) free_encoder(self);
    self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (encoder){level, libdeflate_alloc_compressor(level)};
    if (self->state) return self;
    free(self);
    return NULL;
}

typedef struct fast_encoder {
    struct isal_zstream stream;
    _Alignas(TL_CACHE_LINE) uint8_t tables[ISAL_DEF_LVL2_DEFAULT];
} fast_encoder;

static tl_context_pool fast_encoders = {.destroy = free};

/* ISA-L's level 2 gives about the size of zlib's level 1, in under half of libdeflate's time. False
 * if it lacks memory or room, or the input is beyond its 32-bit sizes. */
static bool encode_fast(bool gzip, tl_bytes in, tl_room *out)
{
    if (!in.size || out->size > INT32_MAX) return false;
    fast_encoder *self = tl_context_pool_take(&fast_encoders);
    if (!self) self = aligned_alloc(_Alignof(fast_encoder), sizeof *self);
    if (!self) return false;
    struct isal_zstream *stream = &self->stream;
    isal_deflate_stateless_init(stream);
    stream->level = 2;
    stream->level_buf = self->tables;
    stream->level_buf_size = sizeof self->tables;
    stream->gzip_flag = gzip ? IGZIP_GZIP : IGZIP_ZLIB;
    stream->end_of_stream = 1;
    stream->next_in = (uint8_t *)in.data;
    stream->avail_in = (uint32_t)in.size;
    stream->next_out = (uint8_t *)out->data;
    stream->avail_out = (uint32_t)out->size;
    const bool fits = isal_deflate_stateless(stream) == COMP_OK;
    if (fits) out->size = stream->total_out;
    tl_context_pool_give(&fast_encoders, self);
    return fits;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (self->level == 1 && encode_fast(self->ops == &tl_gzip, in, out)) return TL_OK;
    encoder *taken = take_encoder(self->level);
    if (!taken) return tl_no_memory(err);
    out->size =
        (int64_t)(self->ops == &tl_gzip ? libdeflate_gzip_compress : libdeflate_zlib_compress)(
            taken->state, in.data, (size_t)in.size, out->data, (size_t)out->size);
    tl_context_pool_give(&encoders, taken);
    return out->size ? TL_OK
                     : tl_fail(err, TL_INTERNAL, "%s output exceeds its bound", self->ops->name);
}

/* Writers mix the two wrappers up, and their headers cannot be mistaken for each other, so either
 * name reads both. gzip allows several members, and zeros after the last. */
static tl_code decode_members(struct libdeflate_decompressor *state, tl_bytes in, tl_room *out,
                              tl_error *err)
{
    const bool gzip = in.size > 0 && in.data[0] == 0x1f;
    const char *name = gzip ? "gzip" : "zlib";
    int64_t produced = 0;
    do {
        size_t used, made;
        enum libdeflate_result result =
            (gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex)(
                state, in.data, (size_t)in.size, out->data + produced,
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

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    struct libdeflate_decompressor *state = tl_context_pool_take(&decoders);
    if (!state) state = libdeflate_alloc_decompressor();
    if (!state) return tl_no_memory(err);
    const tl_code code = decode_members(state, in, out, err);
    tl_context_pool_give(&decoders, state);
    return code;
}

const tl_compressor_ops tl_gzip = {.name = "gzip",
                                   .configure = configure,
                                   .bound = bound,
                                   .encode = encode,
                                   .decode = decode,
                                   .self_checking = true,
                                   .best_ratio = BEST_RATIO};
const tl_compressor_ops tl_zlib = {.name = "zlib",
                                   .configure = configure,
                                   .bound = bound,
                                   .encode = encode,
                                   .decode = decode,
                                   .self_checking = true,
                                   .best_ratio = BEST_RATIO};
