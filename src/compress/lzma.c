/* LZMA, through liblzma: in the .xz container, in the older .lzma one, or raw. */
#include "compress/compress.h"

#include <lzma.h>

/* The strongest preset needs 65 MiB. A stream may claim far more, which only a large chunk uses. */
#define DECODER_MEMORY (160 * TL_MIB)
enum { BEST_RATIO = 1 << 14 };

/* The numbers of Python's lzma module, whose options these are. */
enum { FORMAT_XZ = 1, FORMAT_ALONE, FORMAT_RAW };

typedef struct chain {
    lzma_filter filters[LZMA_FILTERS_MAX + 1];
    union {
        lzma_options_lzma lzma;
        lzma_options_delta delta;
        lzma_options_bcj bcj;
    } options[LZMA_FILTERS_MAX];
} chain;

static tl_code read_number(const tl_json *json, const char *key, uint32_t *out, tl_error *err)
{
    int64_t number = *out;
    if (tl_json_given(tl_json_get(json, key)))
        TL_TRY(tl_json_member_int(json, key, 0, UINT32_MAX, &number, err));
    *out = (uint32_t)number;
    return TL_OK;
}

/* A dictionary larger than the data, which has at most `size` bytes, only costs time and memory. */
static tl_code read_lzma(const tl_json *json, uint32_t preset, int64_t size, lzma_options_lzma *out,
                         tl_error *err)
{
    TL_TRY(read_number(json, "preset", &preset, err));
    if (lzma_lzma_preset(out, preset)) return tl_invalid(err, "There is no preset %u", preset);
    TL_TRY(read_number(json, "dict_size", &out->dict_size, err));
    TL_TRY(read_number(json, "lc", &out->lc, err));
    TL_TRY(read_number(json, "lp", &out->lp, err));
    out->dict_size = (uint32_t)tl_max(tl_min(out->dict_size, size), LZMA_DICT_SIZE_MIN);
    return read_number(json, "pb", &out->pb, err);
}

static tl_code build_chain(const tl_compressor *self, int64_t size, chain *c, tl_error *err)
{
    const tl_json *list = tl_json_get(self->detail, "filters");
    const size_t count = tl_json_count(list);
    memset(c, 0, sizeof *c);
    if (count > LZMA_FILTERS_MAX) return tl_json_expected(list, "at most 4 filters", err);
    for (size_t i = 0; i <= LZMA_FILTERS_MAX; i++) c->filters[i].id = LZMA_VLI_UNKNOWN;
    if (!count) {
        c->filters[0] = (lzma_filter){
            self->method == FORMAT_ALONE ? LZMA_FILTER_LZMA1 : LZMA_FILTER_LZMA2, c->options};
        return read_lzma(self->detail, (uint32_t)self->level, size, &c->options[0].lzma, err);
    }
    for (size_t i = 0; i < count; i++) {
        const tl_json *json = tl_json_at(list, i);
        uint64_t id;
        if (!tl_json_to_uint(tl_json_get(json, "id"), &id) || !lzma_filter_decoder_is_supported(id))
            return tl_json_expected(json, "an LZMA filter with a known \"id\"", err);
        c->filters[i] = (lzma_filter){id, &c->options[i]};
        if (id == LZMA_FILTER_LZMA1 || id == LZMA_FILTER_LZMA2) {
            TL_TRY(read_lzma(json, LZMA_PRESET_DEFAULT, size, &c->options[i].lzma, err));
        } else if (id == LZMA_FILTER_DELTA) {
            c->options[i].delta.dist = 1;
            TL_TRY(read_number(json, "dist", &c->options[i].delta.dist, err));
        } else {
            TL_TRY(read_number(json, "start_offset", &c->options[i].bcj.start_offset, err));
        }
    }
    return TL_OK;
}

static tl_code configure_xz(tl_compressor *self, const tl_json *options, tl_error *err)
{
    self->method = FORMAT_XZ;
    self->level = LZMA_PRESET_DEFAULT;
    return tl_configure_level(self, options, "preset", 0, 9, err);
}

static tl_code configure_lzma(tl_compressor *self, const tl_json *options, tl_error *err)
{
    int64_t format = FORMAT_XZ;
    chain c;
    TL_TRY(tl_json_member_int(options, "format", 0, FORMAT_RAW, &format, err));
    self->method = (int)tl_max(format, FORMAT_XZ);
    self->level = LZMA_PRESET_DEFAULT;
    self->detail = options;
    TL_TRY(build_chain(self, 0, &c, err));
    const lzma_filter *first = c.filters;
    const bool fits =
        self->method == FORMAT_ALONE
            ? first->id == LZMA_FILTER_LZMA1
            : self->method == FORMAT_XZ || tl_json_count(tl_json_get(options, "filters"));
    return fits && lzma_raw_encoder_memusage(first) != UINT64_MAX
               ? TL_OK
               : tl_invalid(err, "These LZMA filters do not suit format %d", self->method);
}

/* The old container cannot fall back on storing the bytes as they are. */
static int64_t bound(int64_t size)
{
    return size + size / 3 + 4 * TL_KIB;
}

/* Runs a stream that was started with `status` to its end. */
static lzma_ret finish(lzma_stream *stream, lzma_ret status, tl_bytes in, tl_room *out)
{
    stream->next_in = (const uint8_t *)in.data;
    stream->avail_in = (size_t)in.size;
    stream->next_out = (uint8_t *)out->data;
    stream->avail_out = (size_t)out->size;
    while (status == LZMA_OK) status = lzma_code(stream, LZMA_FINISH);
    lzma_end(stream);
    if (status == LZMA_STREAM_END) out->size -= (int64_t)stream->avail_out;
    return status;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    chain c;
    int64_t check = -1;
    TL_TRY(build_chain(self, in.size, &c, err));
    tl_json_to_int(tl_json_get(self->detail, "check"), &check);
    if (check < 0 || check > LZMA_CHECK_ID_MAX) check = LZMA_CHECK_CRC64;
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status =
        self->method == FORMAT_XZ    ? lzma_stream_encoder(&stream, c.filters, (lzma_check)check)
        : self->method == FORMAT_RAW ? lzma_raw_encoder(&stream, c.filters)
                                     : lzma_alone_encoder(&stream, &c.options[0].lzma);
    status = finish(&stream, status, in, out);
    if (status == LZMA_MEM_ERROR) return tl_no_memory(err);
    return status == LZMA_STREAM_END
               ? TL_OK
               : tl_invalid(err, "liblzma refuses these options (%d)", status);
}

static tl_code finish_decoding(lzma_stream *stream, lzma_ret status, tl_bytes in, tl_room *out,
                               tl_error *err)
{
    status = finish(stream, status, in, out);
    if (status == LZMA_STREAM_END) return TL_OK;
    if (status == LZMA_MEM_ERROR) return tl_no_memory(err);
    if (status == LZMA_MEMLIMIT_ERROR)
        return tl_undecodable(err, "The xz data asks for a dictionary far larger than the chunk");
    if (status == LZMA_BUF_ERROR && !stream->avail_out && stream->avail_in)
        return tl_out_of_room("xz", out, err);
    /* With the room full too, more of it may yet help. */
    if (status == LZMA_BUF_ERROR && !stream->avail_out) out->size = -1;
    return tl_undecodable(err, "The xz data is damaged or cut short");
}

/* Either container. */
static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    lzma_stream stream = LZMA_STREAM_INIT;
    const lzma_ret status =
        lzma_auto_decoder(&stream, (uint64_t)(DECODER_MEMORY + out->size), LZMA_CONCATENATED);
    return finish_decoding(&stream, status, in, out, err);
}

static tl_code decode_for(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (self->method != FORMAT_RAW) return decode(in, out, err);
    chain c;
    TL_TRY(build_chain(self, out->size, &c, err));
    lzma_stream stream = LZMA_STREAM_INIT;
    return finish_decoding(&stream, lzma_raw_decoder(&stream, c.filters), in, out, err);
}

const tl_compressor_ops tl_xz = {.name = "xz",
                                 .configure = configure_xz,
                                 .bound = bound,
                                 .encode = encode,
                                 .decode = decode,
                                 .self_checking = true,
                                 .best_ratio = BEST_RATIO};
const tl_compressor_ops tl_lzma = {.name = "lzma",
                                   .configure = configure_lzma,
                                   .bound = bound,
                                   .encode = encode,
                                   .decode_for = decode_for,
                                   .best_ratio = BEST_RATIO,
                                   .decoder_option = "format"};
