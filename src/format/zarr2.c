/* Zarr version 2: `.zarray`. */
#include <math.h>

#include "base/scalar.h"
#include "format/zarr.h"

static const tl_zarr_compressor compressors[] = {
    {"blosc", &tl_blosc, "{\"blocksize\":0,\"clevel\":5,\"cname\":\"lz4\",\"shuffle\":-1}",
     TL_NAMES("id", "blocksize", "clevel", "cname", "shuffle", "typesize")},
    {"bz2", &tl_bzip2, "{\"level\":1}", TL_NAMES("id", "level")},
    {"gzip", &tl_gzip, "{\"level\":1}", TL_NAMES("id", "level")},
    {"zlib", &tl_zlib, "{\"level\":1}", TL_NAMES("id", "level")},
    {"zstd", &tl_zstd, "{\"level\":1}", TL_NAMES("id", "level", "checksum")},
};

static const char *const members[] = {"zarr_format",         "shape",      "chunks", "dtype",
                                      "compressor",          "fill_value", "order",  "filters",
                                      "dimension_separator", NULL};

/* NumPy's letter for each kind of number. */
static const char kind_letters[] = {[TL_KIND_BOOL] = 'b',
                                    [TL_KIND_INT] = 'i',
                                    [TL_KIND_UINT] = 'u',
                                    [TL_KIND_FLOAT] = 'f',
                                    [TL_KIND_COMPLEX] = 'c'};

/* Types that NumPy lacks go by their bare name. */
static const char *dtype_text(tl_arena *arena, const tl_dtype *dtype, bool big_endian)
{
    const bool standard =
        dtype->kind == TL_KIND_BOOL ||
        (dtype->kind == TL_KIND_FLOAT ? dtype->size >= 4 || tl_streq(dtype->name, "float16")
                                      : dtype->kind <= TL_KIND_COMPLEX && dtype->bits >= 8);
    if (!standard) return dtype->name;
    return tl_arena_printf(arena, "%c%c%d",
                           dtype->size == 1 ? '|'
                           : big_endian     ? '>'
                                            : '<',
                           kind_letters[dtype->kind], dtype->size);
}

/* The members, as far as they are given. */
typedef struct fields {
    int rank, order, separator;
    int64_t shape[TL_MAX_RANK], chunks[TL_MAX_RANK];
    const tl_dtype *dtype;
    bool big_endian;
    char fill[TL_MAX_SCALAR];
    tl_pipeline pipeline;
    tl_json *normal;
} fields;

static tl_code parse_dtype(tl_arena *arena, const tl_json *json, fields *f, tl_error *err)
{
    const char *text = tl_json_str(json);
    const bool marked = text && *text && strchr("<>|=", *text);
    f->big_endian = marked && *text == '>';
    for (size_t i = 0; text && (f->dtype = tl_dtype_at(i)); i++) {
        const char *own = dtype_text(arena, f->dtype, false);
        if (!*own) return tl_no_memory(err);
        if (f->dtype->kind > TL_KIND_COMPLEX) continue;
        if (own == f->dtype->name ? tl_streq(own, text) : marked && tl_streq(own + 1, text + 1)) {
            tl_json_set_str(arena, f->normal, "dtype", dtype_text(arena, f->dtype, f->big_endian));
            return TL_OK;
        }
    }
    f->dtype = NULL;
    const tl_dtype *meant = tl_dtype_find(text);
    return tl_invalid(
        err, "Unsupported zarr dtype: %s%s", tl_json_show(json).text,
        meant ? tl_guess_hint(&(tl_guess){.best = dtype_text(arena, meant, false)}).text : "");
}

static tl_code parse_compressor(tl_arena *arena, const tl_json *json, bool stored, fields *f,
                                tl_error *err)
{
    if (!tl_json_given(json)) return TL_OK;
    tl_guess guess = {.typed = tl_json_get_str(json, "id")};
    if (!guess.typed) return tl_json_expected(json, "null or an object with an \"id\"", err);
    for (const tl_zarr_compressor *c = compressors; c < compressors + TL_COUNT(compressors); c++) {
        tl_guess_offer(&guess, c->name);
        if (!tl_streq(c->name, guess.typed)) continue;
        if (!stored) TL_TRY(tl_json_check_members(json, c->options, err));
        tl_json *options = tl_json_edit(arena, tl_json_literal(arena, c->defaults));
        for (const char *const *key = c->options; *key; key++)
            if (tl_json_given(tl_json_get(json, *key)))
                tl_json_set(arena, options, *key, tl_json_get(json, *key));
        /* TensorStore refuses this option, so it is left out where it says nothing. */
        if (tl_json_is_false(tl_json_get(options, "checksum")))
            tl_json_set(arena, options, "checksum", NULL);
        tl_json_set(arena, f->normal, "compressor", options);
        return tl_pipeline_add(&f->pipeline, c->ops, options, f->dtype ? f->dtype->size : 1, err);
    }
    return tl_invalid(err, "The compressor \"%s\" is not supported%s", guess.typed,
                      tl_guess_hint(&guess).text);
}

/* Version 2 has no spelling for a NaN's payload. TensorStore spells float4 as base64. */
static const tl_json *fill_to_json(tl_arena *arena, const tl_dtype *dtype, const char *fill)
{
    if (dtype->kind == TL_KIND_FLOAT && dtype->bits == 4) {
        tl_builder text = {0};
        tl_base64_encode(&text, fill, 1);
        return tl_json_string(arena, tl_builder_keep(&text, arena));
    }
    char plain[TL_MAX_SCALAR];
    const tl_dtype *part = tl_dtype_part(dtype);
    memcpy(plain, fill, (size_t)dtype->size);
    for (int at = 0; part->kind == TL_KIND_FLOAT && at < dtype->size; at += part->size)
        if (isnan(tl_float_load(part, plain + at))) tl_float_store(part, NAN, plain + at);
    return tl_scalar_to_json(arena, dtype, plain);
}

static tl_code parse_fill(tl_arena *arena, const tl_json *json, fields *f, tl_error *err)
{
    if (!tl_json_given(json) || !f->dtype) return TL_OK;
    const char *text = tl_json_str(json);
    tl_code rc = tl_scalar_from_json(f->dtype, json, f->fill, err);
    if (rc && text && tl_ends_with(text, "=") && !f->big_endian &&
        tl_base64_decode(text, f->fill, (size_t)f->dtype->size))
        rc = TL_OK;
    if (!rc) tl_json_set(arena, f->normal, "fill_value", fill_to_json(arena, f->dtype, f->fill));
    return rc;
}

static tl_code parse_filters(const tl_json *json, tl_error *err)
{
    if (!tl_json_given(json) || (json->kind == TL_JSON_ARRAY && json->length == 0)) return TL_OK;
    const tl_json *id = tl_json_get(tl_json_at(json, 0), "id");
    return id ? tl_invalid(err, "The filter %s is not supported", tl_json_show(id).text)
              : tl_json_expected(json, "null or a list of filters", err);
}

static tl_code parse(tl_arena *arena, const tl_json *json, bool stored, fields *f, tl_error *err)
{
    *f = (fields){.rank = -1, .order = -1, .normal = tl_json_object(arena)};
    if (!json) return TL_OK;
    TL_TRY(stored ? tl_json_require(
                        json,
                        TL_NAMES("zarr_format", "shape", "chunks", "dtype", "compressor", "order"),
                        err)
                  : tl_json_check_members(json, members, err));
    for (const char *const *key = members; *key; key++)
        tl_json_set(arena, f->normal, *key, tl_json_get(json, *key));
    if (!tl_json_given(tl_json_get(json, "dimension_separator")))
        tl_json_set(arena, f->normal, "dimension_separator", NULL);
    if (tl_json_get(json, "filters")) tl_json_set(arena, f->normal, "filters", &tl_json_null);
    int64_t version;
    TL_TRY(tl_json_member_int(json, "zarr_format", 2, 2, &version, err));
    TL_TRY(tl_zarr_extents(json, "shape", 0, &f->rank, f->shape, err));
    TL_TRY(tl_zarr_extents(json, "chunks", !stored, &f->rank, f->chunks, err));
    /* zarr-python gives an empty dimension a chunk extent of 0. */
    for (int d = 0; stored && d < f->rank; d++) {
        if (f->chunks[d] == 0 && f->shape[d] != 0)
            return tl_invalid(err, "\"chunks\" has 0 for dimension %d", d);
        f->chunks[d] = tl_max(f->chunks[d], 1);
    }
    if (stored) tl_json_set(arena, f->normal, "chunks", tl_json_ints(arena, f->rank, f->chunks));
    TL_TRY(tl_json_member_choice(json, "order", TL_NAMES("C", "F"), &f->order, err));
    TL_TRY(tl_json_member_choice(f->normal, "dimension_separator", TL_NAMES(".", "/"),
                                 &f->separator, err));
    if (tl_json_get(json, "dtype"))
        TL_TRY(tl_json_in("dtype", parse_dtype(arena, tl_json_get(json, "dtype"), f, err), err));
    TL_TRY(
        tl_json_in("fill_value", parse_fill(arena, tl_json_get(json, "fill_value"), f, err), err));
    TL_TRY(tl_json_in("filters", parse_filters(tl_json_get(json, "filters"), err), err));
    return tl_json_in("compressor",
                      parse_compressor(arena, tl_json_get(json, "compressor"), stored, f, err),
                      err);
}

static tl_code normalize_metadata(tl_arena *arena, const tl_json *metadata, const tl_json **out,
                                  tl_error *err)
{
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    *out = f.normal;
    return TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata"),
                  *separator = tl_json_get(spec, "key_encoding");
    if (!tl_json_given(metadata)) metadata = NULL;
    /* The old name of a member. */
    if (separator && (!metadata || metadata->kind == TL_JSON_OBJECT)) {
        tl_json *merged = tl_json_object(arena);
        tl_json_set(arena, merged, "dimension_separator", separator);
        TL_TRY(tl_json_merge(arena, merged, metadata, err));
        tl_json_set(arena, spec, "key_encoding", NULL);
        metadata = merged;
    }
    TL_TRY(tl_json_in("metadata", normalize_metadata(arena, metadata, &metadata, err), err));
    tl_json_set(arena, spec, "metadata", tl_json_count(metadata) ? metadata : NULL);
    return TL_OK;
}

static const tl_json *codec_spec(tl_arena *arena, const tl_json *compressor, const tl_json *filters)
{
    tl_json *codec = tl_json_object(arena);
    tl_json_set(arena, codec, "compressor", compressor);
    tl_json_set_str(arena, codec, "driver", tl_zarr2.name);
    tl_json_set(arena, codec, "filters", filters);
    return codec;
}

static tl_code normalize_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                               tl_error *err)
{
    TL_TRY(tl_json_check_members(codec, TL_NAMES("driver", "compressor", "filters"), err));
    tl_json *metadata = tl_json_edit(arena, codec);
    tl_json_set(arena, metadata, "driver", NULL);
    TL_TRY(normalize_metadata(arena, metadata, out, err));
    *out = codec_spec(arena, tl_json_get(*out, "compressor"), &tl_json_null);
    return TL_OK;
}

static void order_of(int rank, bool fortran, int *order)
{
    for (int d = 0; d < rank; d++) order[d] = fortran ? rank - 1 - d : d;
}

static tl_code constrain_by(tl_arena *arena, const fields *f, tl_schema *schema, tl_error *err)
{
    TL_TRY(tl_schema_set_rank(schema, f->rank, err));
    TL_TRY(tl_schema_set_dtype(schema, f->dtype, err));
    TL_TRY(tl_zarr_constrain_domain(schema, tl_json_get(f->normal, "shape") ? f->shape : NULL, NULL,
                                    err));
    tl_layout layout = {.rank = schema->rank};
    int order[TL_MAX_RANK];
    order_of(layout.rank, f->order == 1, order);
    if (f->order >= 0 && layout.rank >= 0) layout.order = tl_wishes_order(layout.rank, order);
    if (tl_json_get(f->normal, "chunks"))
        layout.chunks[TL_WRITE_CHUNK].shape = layout.chunks[TL_READ_CHUNK].shape =
            tl_wishes_hard(f->rank, f->chunks);
    TL_TRY(tl_schema_set_layout(schema, &layout, err));
    const tl_json *fill = tl_json_get(f->normal, "fill_value");
    if (tl_json_given(fill))
        TL_TRY(tl_schema_set_fill(
            schema, f->dtype ? tl_scalar_to_json(arena, f->dtype, f->fill) : fill, err));
    return tl_schema_set_codec(
        arena, schema, codec_spec(arena, tl_json_get(f->normal, "compressor"), &tl_json_null), err);
}

static tl_code constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    return constrain_by(arena, &f, schema, err);
}

static tl_code create(tl_arena *arena, const tl_json *spec, const tl_schema *schema,
                      const tl_json **out, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    const int rank = schema->rank;
    int64_t shape[TL_MAX_RANK], chunks[TL_MAX_RANK];
    if (!schema->dtype) return tl_invalid(err, "dtype must be specified");
    if (schema->dtype->kind > TL_KIND_COMPLEX)
        return tl_invalid(err, "Data type not supported: %s", schema->dtype->name);
    bool fortran = rank > 1 && schema->layout.order.set;
    for (int d = 0; d < rank; d++) {
        if (schema->units[d].base)
            return tl_invalid(err, "Dimension units not supported by zarr driver");
        shape[d] = schema->domain[d].upper;
        fortran &= schema->layout.order.integers[d] == rank - 1 - d;
    }
    TL_TRY(tl_layout_choose(&schema->layout, rank, shape, chunks, err));
    tl_json *stored = tl_json_edit(arena, metadata), *chosen = tl_json_object(arena);
    if (schema->fill) {
        char fill[TL_MAX_SCALAR];
        TL_TRY(tl_schema_fill_element(schema->fill, schema->dtype, fill, err));
        tl_json_set(arena, stored, "fill_value", fill_to_json(arena, schema->dtype, fill));
    }
    tl_json_set(arena, chosen, "shape", tl_json_ints(arena, rank, shape));
    tl_json_set(arena, chosen, "chunks", tl_json_ints(arena, rank, chunks));
    tl_json_set_str(arena, chosen, "dtype", dtype_text(arena, schema->dtype, false));
    tl_json_set_str(arena, chosen, "order", fortran ? "F" : "C");
    tl_json_set(arena, chosen, "compressor", tl_json_get(schema->codec, "compressor"));
    tl_json_set_defaults(arena, stored, chosen);
    tl_json_set_defaults(
        arena, stored,
        tl_json_literal(
            arena,
            "{\"compressor\":{\"id\":\"blosc\"},\"dimension_separator\":\".\",\"fill_value\":null,"
            "\"filters\":null,\"zarr_format\":2}"));
    TL_TRY(normalize_metadata(arena, stored, out, err));
    *out = tl_json_copy(arena, *out, true);
    return TL_OK;
}

static tl_code describe(tl_description *d, tl_error *err)
{
    tl_arena *arena = &d->arena;
    fields *f = tl_arena_zeroed(arena, sizeof *f);
    if (!f) return tl_no_memory(err);
    TL_TRY(parse(arena, d->stored, true, f, err));
    tl_json_set_defaults(
        arena, f->normal,
        tl_json_literal(arena,
                        "{\"dimension_separator\":\".\",\"fill_value\":null,\"filters\":null}"));
    TL_TRY(tl_arena_check(arena, constrain_by(arena, f, &d->schema, err), err));
    d->metadata = f->normal;
    d->keep_fill = !d->schema.fill;
    d->prefix = "";
    d->separator = f->separator ? '/' : '.';
    tl_grid_regular(&d->grid, f->rank, f->chunks);
    tl_codec like = {.dtype = f->dtype, .fill = f->fill, .rank = f->rank};
    memcpy(like.shape, f->chunks, sizeof like.shape);
    order_of(f->rank, f->order == 1, like.order);
    return tl_dense_codec(arena, &like, f->big_endian, &f->pipeline, &d->codec, err);
}

static tl_code match(tl_arena *arena, const tl_description *description, const tl_json *spec,
                     const tl_json *codec, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    tl_json *wanted = tl_json_edit(arena, metadata);
    if (tl_json_given(tl_json_get(wanted, "fill_value"))) {
        fields f = {.dtype = description->schema.dtype, .normal = wanted};
        TL_TRY(parse_fill(arena, tl_json_get(wanted, "fill_value"), &f, err));
    }
    TL_TRY(tl_zarr_match_members(arena, description, wanted, TL_NAMES("driver"), err));
    return tl_zarr_match_members(arena, description, codec, TL_NAMES("driver"), err);
}

static bool is_group(const tl_json *value)
{
    return true;
}

const tl_format tl_zarr2 = {
    .name = "zarr",
    .scheme = "zarr2",
    .metadata_key = ".zarray",
    .members = TL_NAMES("metadata", "key_encoding"),
    .changing = TL_NAMES("shape"),
    .group_key = ".zgroup",
    .group_metadata = "{\"zarr_format\":2}",
    .attributes_key = ".zattrs",
    .defaults = "{\"metadata_key\":\".zarray\"}",
    .normalize = normalize,
    .normalize_codec = normalize_codec,
    .constrain = constrain,
    .create = create,
    .describe = describe,
    .match = match,
    .resize = tl_zarr_resize,
    .is_group = is_group,
    .place = tl_zarr_place,
    .cell_of = tl_zarr_cell_of,
    .is_chunk_key = tl_zarr_is_chunk_key,
};
