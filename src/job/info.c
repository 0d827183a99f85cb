/* Sums an array up, for people and for programs. */
#include <inttypes.h>

#include "array/chunked.h"
#include "open/spec.h"
#include "tensorlith/job.h"

static const tl_json *or_null(const tl_json *value)
{
    return value ? value : &tl_json_null;
}

static tl_code collect(tl_arena *arena, const tl_array *array, tl_json *facts, tl_error *err)
{
    tl_schema schema;
    TL_TRY(tl_array_get_schema(array, arena, &schema, err));
    char *text;
    const tl_json *spec;
    TL_TRY(tl_array_spec(array, 0, &text, NULL, err));
    tl_code rc = tl_json_parse(arena, text, strlen(text), &spec, err);
    tl_free(text);
    if (rc) return rc;
    const tl_json *described = tl_schema_to_json(arena, &schema),
                  *layout = tl_json_get(described, "chunk_layout");
    const tl_json *chunk = tl_json_get(tl_json_get(layout, "read_chunk"), "shape");
    const tl_json *shard = tl_json_get(tl_json_get(layout, "write_chunk"), "shape");
    tl_json *labels = tl_json_array(arena);
    int64_t origin[TL_MAX_RANK];
    double bytes = schema.dtype->size;
    for (int d = 0; d < schema.rank; d++) {
        tl_json_push(arena, labels, tl_json_string(arena, schema.domain[d].label));
        origin[d] = schema.domain[d].lower;
        bytes *= (double)array->shape[d];
    }
    const int64_t exact = tl_product(schema.rank, array->shape, schema.dtype->size);
    char *url = NULL;
    if (array->driver->kvstore) TL_TRY(tl_kvstore_url(array->driver->kvstore, &url, err));
    tl_json_set_str(arena, facts, "url", url);
    tl_free(url);
    tl_json_set(arena, facts, "format", tl_json_get(spec, "driver"));
    tl_json_set_str(arena, facts, "dtype", schema.dtype->name);
    tl_json_set(arena, facts, "shape", tl_json_ints(arena, schema.rank, array->shape));
    tl_json_set(arena, facts, "origin", tl_json_ints(arena, schema.rank, origin));
    tl_json_set(arena, facts, "labels", labels);
    tl_json_set(arena, facts, "units", or_null(tl_json_get(described, "dimension_units")));
    tl_json_set(arena, facts, "bytes",
                exact < INT64_MAX ? tl_json_int(arena, exact) : tl_json_double(arena, bytes));
    tl_json_set(arena, facts, "chunk_shape", schema.rank ? or_null(chunk) : tl_json_array(arena));
    tl_json_set(arena, facts, "shard_shape",
                tl_json_equal(chunk, shard) ? &tl_json_null : or_null(shard));
    tl_json_set(arena, facts, "codec", or_null(schema.codec));
    tl_json_set(arena, facts, "fill_value", or_null(schema.fill));
    tl_json_set(arena, facts, "metadata", or_null(tl_json_get(spec, "metadata")));
    if (array->driver->ops != &tl_chunked_ops) return TL_OK;
    tl_description *description = tl_chunked_current((tl_chunked *)array->driver);
    TL_TRY(tl_arena_adopt(arena, description, tl_description_release, err));
    /* A spec shows only one array of a collection. */
    if (description->format->collection) tl_json_set(arena, facts, "metadata", description->stored);
    if (description->format->fills_with_zero)
        tl_json_set(arena, facts, "fill_value", tl_json_int(arena, 0));
    return TL_OK;
}

static void put_plain(tl_builder *out, const tl_json *value)
{
    if (tl_json_is(value, TL_JSON_STRING) && !strpbrk(value->text, "\n\r"))
        tl_builder_put(out, value->text);
    else
        tl_json_print(out, value);
}

static void put_list(tl_builder *out, const char *title, const tl_json *list, const char *separator)
{
    if (!tl_json_given(list)) return;
    tl_builder_printf(out, "%-8s%s", title, list->length ? "" : "scalar");
    for (size_t i = 0; i < list->length; i++) {
        if (i) tl_builder_put(out, separator);
        put_plain(out, tl_json_at(list, i));
    }
    tl_builder_put(out, "\n");
}

static void put_size(tl_builder *out, const tl_json *count)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = 0;
    size_t unit = 0;
    tl_json_to_double(count, &size);
    for (; size >= 1024 && unit + 1 < TL_COUNT(units); unit++) size /= 1024;
    tl_builder_printf(out, "%-8s%.4g %s uncompressed\n", "size", size, units[unit]);
}

/* `zstd(level=3)`. A list among the options is a nested chain of codecs, or extents. */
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
    put_plain(out, name);
    int shown = 0;
    for (size_t i = 0; i < tl_json_count(options); i++) {
        const char *key = tl_json_key(options, i);
        if (!key || tl_name_index(hidden, key) >= 0) continue;
        tl_builder_put(out, shown++ ? ", " : "(");
        if (!tl_streq(key, "codecs")) tl_builder_printf(out, "%s=", key);
        (tl_streq(key, "codecs") ? put_codec : put_plain)(out, tl_json_at(options, i));
    }
    if (shown) tl_builder_put(out, ")");
}

static void put_line(tl_builder *out, const char *title, const tl_json *value,
                     void (*put)(tl_builder *, const tl_json *))
{
    tl_builder_printf(out, "%-8s", title);
    if (tl_json_given(value))
        put(out, value);
    else
        tl_builder_put(out, "none");
    tl_builder_put(out, "\n");
}

static void put_facts(tl_arena *arena, tl_builder *out, const tl_json *facts)
{
    const tl_json *labels = tl_json_get(facts, "labels"), *codec = tl_json_get(facts, "codec");
    const tl_json *origin = tl_json_get(facts, "origin");
    bool labelled = false, shifted = false;
    for (size_t d = 0; d < tl_json_count(labels); d++) {
        labelled |= tl_json_at(labels, d)->length > 0;
        shifted |= !tl_streq(tl_json_at(origin, d)->text, "0");
    }
    const tl_json *chain = tl_json_get(codec, "encoding") ? codec : NULL;
    for (const char *const *key = TL_NAMES("codecs", "compressor", "compression"); *key && !chain;
         key++)
        chain = tl_json_get(codec, *key);
    tl_json *scales = tl_json_array(arena);
    const tl_json *stored = tl_json_get(tl_json_get(facts, "metadata"), "scales");
    for (size_t i = 0; i < tl_json_count(stored); i++)
        tl_json_push(arena, scales, tl_json_get(tl_json_at(stored, i), "key"));
    put_line(out, "url", tl_json_get(facts, "url"), put_plain);
    put_line(out, "format", tl_json_get(facts, "format"), put_plain);
    put_line(out, "dtype", tl_json_get(facts, "dtype"), put_plain);
    put_list(out, "shape", tl_json_get(facts, "shape"), " x ");
    if (shifted) put_list(out, "origin", origin, ", ");
    if (labelled) put_list(out, "labels", labels, ", ");
    put_list(out, "units", tl_json_get(facts, "units"), ", ");
    put_size(out, tl_json_get(facts, "bytes"));
    put_list(out, "chunks", tl_json_get(facts, "chunk_shape"), " x ");
    put_list(out, "shards", tl_json_get(facts, "shard_shape"), " x ");
    put_line(out, "codecs", chain, put_codec);
    put_line(out, "fill", tl_json_get(facts, "fill_value"), put_plain);
    if (tl_json_count(scales)) put_list(out, "scales", scales, ", ");
}

tl_code tl_array_info(const tl_array *array, bool as_json, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_json *facts = tl_json_object(&arena);
    tl_code rc = tl_arena_check(&arena, collect(&arena, array, facts, err), err);
    if (rc || as_json) return tl_json_deliver(&arena, rc, facts, out, err);
    tl_builder text = {0};
    put_facts(&arena, &text, facts);
    text.failed |= arena.failed;
    tl_arena_free(&arena);
    return tl_builder_finish(&text, out, err);
}
