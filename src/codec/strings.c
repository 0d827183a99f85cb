/* The codec for strings of any length: their count, then each one's size and bytes.
 *
 * Both numbers have 32 bits and are little-endian. A pipeline follows.
 */
#include <inttypes.h>

#include "codec/codec.h"
#include "platform/bytes.h"

enum { NUMBER = 4 };

/* The most that numcodecs takes. */
#define MAX_DECODED (2 * TL_GIB)

typedef struct strings {
    tl_codec base;
    int64_t count;
    int64_t strides[TL_MAX_RANK]; /* Of a table with a tl_bytes for each element. */
    tl_pipeline pipeline;
} strings;

/* A decoded chunk. The table points into the other two. */
typedef struct chunk {
    tl_scratch table, stored, decoded;
} chunk;

static void release(chunk *c)
{
    tl_scratch_release(&c->table);
    tl_scratch_release(&c->stored);
    tl_scratch_release(&c->decoded);
}

static tl_bytes bytes_at(const void *element)
{
    const tl_string *string = *(tl_string *const *)element;
    return (tl_bytes){tl_string_data(string), (int64_t)tl_string_size(string)};
}

static tl_code make_table(const strings *codec, chunk *c, tl_bytes **table, tl_error *err)
{
    TL_TRY(tl_scratch_reserve_chunk(&c->table, codec->count * (int64_t)sizeof **table, err));
    *table = (tl_bytes *)(void *)c->table.data;
    return TL_OK;
}

static tl_code cut_short(tl_error *err)
{
    return tl_undecodable(err, "The chunk's strings are damaged or cut short");
}

static tl_code decode(const strings *codec, tl_stored stored, chunk *c, tl_error *err)
{
    tl_bytes in = {NULL, stored.size}, *table;
    TL_TRY(tl_stored_get(stored, 0, stored.size, &c->stored, &in.data, err));
    TL_TRY(tl_pipeline_decode_any(&codec->pipeline, in, MAX_DECODED, TL_LIMIT_STRING_BYTES,
                                  &c->decoded, &in, err));
    if (in.size >= NUMBER && tl_load_le32(in.data) != codec->count)
        return tl_undecodable(err,
                              "The chunk holds %" PRIu32 " strings, but %" PRId64 " are expected",
                              tl_load_le32(in.data), codec->count);
    if (in.size / NUMBER <= codec->count) return cut_short(err);
    TL_TRY(make_table(codec, c, &table, err));
    int64_t at = NUMBER;
    for (int64_t i = 0; i < codec->count; i++) {
        if (in.size - at < NUMBER || tl_load_le32(in.data + at) > in.size - at - NUMBER)
            return cut_short(err);
        table[i] = (tl_bytes){in.data + at + NUMBER, tl_load_le32(in.data + at)};
        at += NUMBER + table[i].size;
    }
    return at == in.size ? TL_OK : tl_undecodable(err, "The chunk goes on after its last string");
}

typedef struct loader {
    tl_element_op op;
    tl_code code;
    tl_error *err;
} loader;

static void load_strings(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    loader *l = (loader *)op;
    for (int64_t i = 0; i < line.count && !l->code; i++) {
        const tl_bytes *bytes = (const void *)(from + i * line.from);
        const size_t size = (size_t)bytes->size;
        l->code = op->dtype->kind == TL_KIND_USTRING && !tl_is_utf8(bytes->data, size)
                      ? tl_undecodable(l->err, "The chunk holds a string that is not UTF-8")
                      : tl_string_assign(to + i * line.to, bytes->data, size, l->err);
    }
}

static tl_code read_chunk(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                          const tl_selection *selection, char *buffer, tl_error *err)
{
    const strings *codec = (const strings *)base;
    chunk c = {0};
    loader l = {
        .op = {.run = load_strings, .size = base->dtype->size, .detail = 0, .dtype = base->dtype},
        .code = TL_OK,
        .err = err};
    l.code = decode(codec, stored, &c, err);
    if (!l.code)
        tl_selection_load(selection, buffer,
                          (tl_block){.data = c.table.data, .offset = 0, .strides = codec->strides},
                          &l.op);
    release(&c);
    return l.code;
}

static void borrow_strings(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    for (int64_t i = 0; i < line.count; i++)
        *(tl_bytes *)(void *)(to + i * line.to) = bytes_at(from + i * line.from);
}

static bool is_all_fill(const strings *codec, const tl_bytes *table)
{
    const tl_bytes fill = bytes_at(codec->base.fill);
    for (int64_t i = 0; i < codec->count; i++)
        if (table[i].size != fill.size || memcmp(table[i].data, fill.data, (size_t)fill.size) != 0)
            return false;
    return true;
}

static tl_code measure(const strings *codec, const tl_bytes *table, int64_t *size, tl_error *err)
{
    *size = NUMBER;
    for (int64_t i = 0; i < codec->count; i++) {
        *size += NUMBER + table[i].size;
        if (*size > MAX_DECODED)
            return tl_invalid(err, "The strings of one chunk are over the limit of 2 GiB");
        if (codec->base.dtype->kind == TL_KIND_USTRING &&
            !tl_is_utf8(table[i].data, (size_t)table[i].size))
            return tl_invalid(err, "Invalid UTF-8 sequence encountered");
    }
    /* What could not be read back is not written. */
    return tl_limit_check(TL_LIMIT_STRING_BYTES, *size, "The size of one chunk's strings", err);
}

static tl_code encode(const strings *codec, const tl_bytes *table, tl_sink *sink, tl_error *err)
{
    int64_t size;
    tl_scratch plain = {0};
    TL_TRY(measure(codec, table, &size, err));
    TL_TRY(tl_scratch_reserve(&plain, size, 0, err));
    char *at = plain.data + NUMBER;
    tl_store_le32(plain.data, (uint32_t)codec->count);
    for (int64_t i = 0; i < codec->count; i++) {
        tl_store_le32(at, (uint32_t)table[i].size);
        at = tl_put_bytes(at + NUMBER, table[i].data, (size_t)table[i].size);
    }
    tl_code rc = tl_sink_encode(sink, &codec->pipeline, (tl_bytes){plain.data, size}, err);
    tl_scratch_release(&plain);
    return rc;
}

static tl_code write_chunk(const tl_codec *base, const tl_chunk_options *options,
                           const tl_stored *old, const tl_edit *edit, tl_sink *sink, tl_error *err)
{
    const strings *codec = (const strings *)base;
    const tl_bytes fill = bytes_at(base->fill);
    chunk c = {0};
    tl_bytes *table;
    tl_code rc = old ? decode(codec, *old, &c, err) : make_table(codec, &c, &table, err);
    table = (tl_bytes *)(void *)c.table.data;
    if (!rc && !old) tl_fill(c.table.data, codec->count, &fill, sizeof fill);
    if (!rc)
        tl_selection_store(edit->selection, edit->source->data,
                           (tl_block){.data = c.table.data, .offset = 0, .strides = codec->strides},
                           &(tl_element_op){.run = borrow_strings, .size = base->dtype->size});
    if (!rc && (options->keep_fill || !is_all_fill(codec, table)))
        rc = encode(codec, table, sink, err);
    release(&c);
    return rc;
}

tl_code tl_strings_codec(tl_arena *arena, const tl_codec *like, const tl_pipeline *pipeline,
                         const tl_codec **out, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_chunk, .write = write_chunk};
    strings *codec = tl_arena_zeroed(arena, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    tl_codec *base = &codec->base;
    *base = *like;
    codec->pipeline = *pipeline;
    codec->count = tl_product(base->rank, base->shape, 1);
    if (codec->count >= MAX_DECODED / NUMBER)
        return tl_invalid(err, "A chunk of shape %s has too many strings",
                          tl_show_shape(base->rank, base->shape).text);
    int64_t stride = sizeof(tl_bytes);
    for (int i = base->rank; i-- > 0; stride *= base->shape[base->order[i]])
        codec->strides[base->order[i]] = stride;
    base->ops = &ops;
    base->inner = NULL;
    base->leaf = base;
    base->addressable = false;
    base->has_checksum = tl_pipeline_has_checksum(pipeline);
    base->bytes = codec->count * base->dtype->size;
    base->working_set = 4 * stride; /* A guess, which holds for short strings. */
    *out = base;
    return TL_OK;
}
