/* Sums an open array up, without I/O. */
#include <math.h>

#include "array/engine/chunked.h"
#include "ops/inspect/info.h"
#include "spec/spec.h"
#include "tensorlith/inspect.h"

const tl_json *tl_size_to_json(tl_arena *arena, double bytes)
{
    return bytes < 0x1p63 ? tl_json_int(arena, (int64_t)bytes) : tl_json_double(arena, bytes);
}

static void put_plain(tl_builder *out, const tl_json *value)
{
    if (tl_json_str(value))
        tl_builder_put(out, value->text);
    else
        tl_json_print(out, value);
}

/* `zstd(level=3)`. The option "codecs" is a nested chain. */
static void put_codec(tl_builder *out, const tl_json *codec)
{
    const tl_json *name = tl_json_get(codec, "name"),
                  *options = name ? tl_json_get(codec, "configuration") : codec;
    if (tl_json_is(codec, TL_JSON_ARRAY)) {
        for (size_t i = 0; i < codec->length; i++) {
            if (i) tl_builder_put(out, " > ");
            put_codec(out, tl_json_at(codec, i));
        }
        return;
    }
    const char *const *hidden =
        TL_NAMES("id", "type", "encoding", "driver", "index_codecs", "chunk_shape");
    for (int i = 0; i < 3 && !name; i++) name = tl_json_get(codec, hidden[i]);
    put_plain(out, name ? name : codec);
    int shown = 0;
    for (size_t i = 0; tl_json_is(options, TL_JSON_OBJECT) && i < options->length; i++) {
        const char *key = tl_json_key(options, i);
        if (!key || tl_name_index(hidden, key) >= 0) continue;
        tl_builder_put(out, shown++ ? ", " : "(");
        if (!tl_streq(key, "codecs")) tl_builder_printf(out, "%s=", key);
        (tl_streq(key, "codecs") ? put_codec : put_plain)(out, tl_json_at(options, i));
    }
    if (shown) tl_builder_put(out, ")");
}

/* The steps of a codec spec of any format, in the order in which they encode. */
static const tl_json *encoding_of(tl_arena *arena, const tl_json *codec, const tl_json *metadata)
{
    const tl_json *const parts[] = {tl_json_get(codec, "encoding") ? codec : NULL,
                                    tl_json_get(metadata, "filters"), tl_json_get(codec, "codecs"),
                                    tl_json_get(codec, "compressor"),
                                    tl_json_get(codec, "compression")};
    tl_builder text = {0};
    for (size_t i = 0; i < TL_COUNT(parts); i++) {
        if (!tl_json_count(parts[i])) continue;
        if (text.length) tl_builder_put(&text, " > ");
        put_codec(&text, parts[i]);
    }
    return text.length || text.failed ? tl_json_string(arena, tl_builder_keep(&text, arena))
                                      : &tl_json_null;
}

static void note_domain(tl_arena *arena, const tl_array *array, const tl_schema *schema,
                        tl_json *facts)
{
    tl_json *labels = tl_json_array(arena);
    int64_t origin[TL_MAX_RANK];
    for (int d = 0; d < schema->rank; d++) {
        tl_json_push(arena, labels, tl_json_string(arena, schema->domain[d].label));
        origin[d] = schema->domain[d].lower;
    }
    tl_json_set(arena, facts, "shape", tl_json_ints(arena, schema->rank, array->shape));
    tl_json_set(arena, facts, "origin", tl_json_ints(arena, schema->rank, origin));
    tl_json_set(arena, facts, "labels", labels);
    const int64_t exact = tl_product(schema->rank, array->shape, schema->dtype->size);
    double bytes = schema->dtype->size;
    for (int d = 0; d < schema->rank; d++) bytes = fmin(bytes * (double)array->shape[d], 1e300);
    tl_json_set(arena, facts, "bytes",
                exact < INT64_MAX ? tl_json_int(arena, exact) : tl_json_double(arena, bytes));
}

tl_code tl_summarize(tl_arena *arena, const tl_array *array, tl_json *facts, tl_error *err)
{
    tl_schema schema;
    TL_TRY(tl_array_get_schema(array, arena, &schema, err));
    const tl_json *metadata = NULL, *fill = schema.fill;
    if (array->driver->ops == &tl_chunked_ops) {
        tl_description *description = tl_chunked_current((tl_chunked *)array->driver);
        TL_TRY(tl_arena_adopt(arena, description, tl_description_release, err));
        metadata = description->format->collection ? description->stored : description->metadata;
        if (description->format->fills_with_zero) fill = tl_json_int(arena, 0);
    }
    const tl_json *described = tl_schema_to_json(arena, &schema),
                  *layout = tl_json_get(described, "chunk_layout");
    const tl_json *chunk = tl_json_get(tl_json_get(layout, "read_chunk"), "shape");
    const tl_json *shard = tl_json_get(tl_json_get(layout, "write_chunk"), "shape");
    tl_json_set_str(arena, facts, "kind", "array");
    tl_json_set(arena, facts, "url", tl_url_to_json(arena, array->driver->kvstore));
    tl_json_set_str(arena, facts, "format", array->driver->name);
    tl_json_set_str(arena, facts, "dtype", schema.dtype->name);
    note_domain(arena, array, &schema, facts);
    tl_json_set(arena, facts, "units", tl_json_or_null(tl_json_get(described, "dimension_units")));
    tl_json_set(arena, facts, "chunk_shape",
                schema.rank ? tl_json_or_null(chunk) : tl_json_array(arena));
    tl_json_set(arena, facts, "shard_shape",
                tl_json_equal(chunk, shard) ? &tl_json_null : tl_json_or_null(shard));
    tl_json_set(arena, facts, "codec", tl_json_or_null(schema.codec));
    tl_json_set(arena, facts, "encoding", encoding_of(arena, schema.codec, metadata));
    tl_json_set(arena, facts, "fill_value", tl_json_or_null(fill));
    tl_json_set(arena, facts, "metadata", tl_json_or_null(metadata));
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_array_summary(const tl_array *array, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_json *facts = tl_json_object(&arena);
    return tl_json_deliver(&arena, tl_summarize(&arena, array, facts, err), facts, out, err);
}
