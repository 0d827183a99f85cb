/* Zarr version 2: `.zarray`. */
#include "dtype/scalar.h"
#include "formats/zarr/consolidated.h"
#include "formats/zarr/conventions/nczarr.h"
#include "formats/zarr/conventions/ome.h"
#include "formats/zarr/zarr.h"

static const char *const members[] = {"zarr_format",         "shape",      "chunks", "dtype",
                                      "compressor",          "fill_value", "order",  "filters",
                                      "dimension_separator", NULL};

/* The members, as far as they are given. */
typedef struct fields {
    int rank, order, separator;
    int64_t shape[TL_MAX_RANK], chunks[TL_MAX_RANK];
    tl_zarr_type type;
    char *fill;
    tl_pipeline pipeline;
    tl_json *normal;
} fields;

static tl_code parse_dtype(tl_arena *arena, const tl_json *json, fields *f, tl_error *err)
{
    if (tl_streq(tl_json_str(json), "|O")) {
        f->type.dtype = tl_zarr2_object_type(tl_json_get(f->normal, "filters"));
        return TL_OK;
    }
    TL_TRY(tl_zarr2_type_from_json(arena, json, &f->type, err));
    tl_json_set(arena, f->normal, "dtype", tl_zarr2_type_to_json(arena, f->type));
    return TL_OK;
}

static tl_code parse_fill(tl_arena *arena, const tl_json *json, fields *f, tl_error *err)
{
    if (!f->type.dtype) return TL_OK;
    TL_TRY(tl_zarr2_fill_from_json(arena, f->type, json, &f->fill, err));
    if (tl_json_given(json))
        tl_json_set(arena, f->normal, "fill_value", tl_zarr2_fill_to_json(arena, f->type, f->fill));
    return TL_OK;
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
    tl_chunk_form form = {.rank = tl_json_get(json, "chunks") ? f->rank : 0};
    for (int d = 0; d < form.rank; d++) {
        form.shape[d] = f->chunks[f->order == 1 ? form.rank - 1 - d : d];
        form.array_width = f->shape[d];
    }
    TL_TRY(tl_zarr2_parse_codecs(arena, f->normal, f->type, &form, stored, &f->pipeline, err));
    return f->type.dtype || !stored
               ? TL_OK
               : tl_invalid(err,
                            "The dtype \"|O\" needs the filter \"vlen-utf8\" or \"vlen-bytes\"");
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
    return tl_zarr_normalize_part(arena, spec, err);
}

static const tl_json *codec_spec(tl_arena *arena, const tl_json *compressor, const tl_json *filters)
{
    tl_json *codec = tl_json_object(arena);
    tl_json_set(arena, codec, "compressor", compressor);
    tl_json_set_str(arena, codec, "driver", tl_zarr2.name);
    tl_json_set(arena, codec, "filters", filters ? filters : &tl_json_null);
    return codec;
}

static tl_code normalize_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                               tl_error *err)
{
    TL_TRY(tl_json_check_members(codec, TL_NAMES("driver", "compressor", "filters"), err));
    tl_json *metadata = tl_json_edit(arena, codec);
    tl_json_set(arena, metadata, "driver", NULL);
    TL_TRY(normalize_metadata(arena, metadata, out, err));
    *out = codec_spec(arena, tl_json_get(*out, "compressor"), tl_json_get(*out, "filters"));
    return TL_OK;
}

static void order_of(int rank, bool fortran, int *order)
{
    for (int d = 0; d < rank; d++) order[d] = fortran ? rank - 1 - d : d;
}

/* A codec spec always has "filters", so null there asks for nothing. */
static tl_code constrain_codec(tl_arena *arena, const fields *f, tl_schema *schema, tl_error *err)
{
    const tl_json *own = tl_json_get(f->normal, "filters"),
                  *asked = tl_json_get(schema->codec, "filters");
    if (!tl_json_given(own)) own = asked;
    if (!tl_json_given(asked))
        schema->codec = codec_spec(arena, tl_json_get(schema->codec, "compressor"), own);
    return tl_schema_set_codec(arena, schema,
                               codec_spec(arena, tl_json_get(f->normal, "compressor"), own), err);
}

static tl_code constrain_by(tl_arena *arena, const void *parsed, tl_schema *schema, tl_error *err)
{
    const fields *f = parsed;
    const tl_dtype *dtype = f->type.dtype;
    TL_TRY(tl_schema_set_rank(schema, f->rank, err));
    TL_TRY(tl_schema_set_dtype(schema, dtype, err));
    TL_TRY(tl_zarr_constrain_domain(schema, tl_json_get(f->normal, "shape") ? f->shape : NULL, NULL,
                                    err));
    tl_layout layout = {.rank = schema->rank};
    int order[TL_MAX_RANK];
    order_of(layout.rank, f->order == 1, order);
    if (f->order >= 0 && layout.rank >= 0) layout.order = tl_constraints_order(layout.rank, order);
    if (tl_json_get(f->normal, "chunks"))
        layout.chunks[TL_WRITE_CHUNK].shape = layout.chunks[TL_READ_CHUNK].shape =
            tl_constraints_hard(f->rank, f->chunks);
    TL_TRY(tl_schema_set_layout(schema, &layout, err));
    const tl_json *fill = tl_json_get(f->normal, "fill_value");
    if (tl_json_given(fill))
        TL_TRY(tl_schema_set_fill(
            schema, dtype ? tl_scalar_spell(arena, dtype, f->fill, TL_SPELL_PLAIN) : fill, err));
    return constrain_codec(arena, f, schema, err);
}

static tl_code constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    return tl_zarr_constrain_part(arena, spec, f.type.dtype, constrain_by, &f, schema, err);
}

static tl_code create(tl_arena *arena, const tl_json *spec, const tl_schema *asked,
                      const tl_json **out, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    tl_schema whole = *asked, *schema = &whole;
    fields f;
    TL_TRY(parse(arena, metadata, false, &f, err));
    TL_TRY(tl_zarr_schema_of_whole(spec, f.type.dtype, tl_json_get(metadata, "fill_value"), schema,
                                   err));
    const int rank = schema->rank;
    int64_t shape[TL_MAX_RANK], chunks[TL_MAX_RANK];
    if (!(f.type.dtype = schema->dtype)) return tl_invalid(err, "dtype must be specified");
    if (schema->dtype->kind == TL_KIND_JSON)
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
        TL_TRY(tl_schema_fill_create(arena, schema->fill, schema->dtype, &f.fill, err));
        tl_json_set(arena, stored, "fill_value", tl_zarr2_fill_to_json(arena, f.type, f.fill));
    }
    tl_json_set(arena, stored, "filters",
                tl_zarr2_filters_for(arena, schema->dtype, tl_json_get(schema->codec, "filters")));
    tl_json_set(arena, chosen, "shape", tl_json_ints(arena, rank, shape));
    tl_json_set(arena, chosen, "chunks", tl_json_ints(arena, rank, chunks));
    tl_json_set(arena, chosen, "dtype", tl_zarr2_type_to_json(arena, f.type));
    tl_json_set_str(arena, chosen, "order", fortran ? "F" : "C");
    tl_json_set(arena, chosen, "compressor", tl_json_get(schema->codec, "compressor"));
    tl_json_set_defaults(arena, stored, chosen);
    tl_json_set_defaults(
        arena, stored,
        tl_json_literal(
            arena,
            "{\"compressor\":{\"id\":\"blosc\"},\"dimension_separator\":\".\",\"fill_value\":null,"
            "\"filters\":null,\"zarr_format\":2}"));
    TL_TRY(parse(arena, stored, false, &f, err));
    TL_TRY(tl_pipeline_check_writable(&f.pipeline, err));
    *out = tl_json_copy(arena, f.normal, true);
    return tl_schema_set_dtype(schema, f.type.dtype, err);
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
    tl_codec like = {.dtype = f->type.dtype, .fill = f->fill, .rank = f->rank};
    memcpy(like.shape, f->chunks, sizeof like.shape);
    order_of(f->rank, f->order == 1, like.order);
    TL_TRY(tl_dtype_is_text(like.dtype)
               ? tl_strings_codec(arena, &like, &f->pipeline, &d->codec, err)
               : tl_dense_codec_in(arena, &like, f->type.order, &f->pipeline, &d->codec, err));
    return tl_zarr_describe_part(d, err);
}

static tl_code match(tl_arena *arena, const tl_description *description, const tl_json *spec,
                     const tl_json *codec, tl_error *err)
{
    const tl_json *metadata = tl_json_get(spec, "metadata");
    tl_json *wanted = tl_json_edit(arena, metadata);
    if (tl_json_given(tl_json_get(wanted, "fill_value"))) {
        fields f;
        TL_TRY(parse(arena, description->stored, true, &f, err));
        f.normal = wanted;
        TL_TRY(parse_fill(arena, tl_json_get(wanted, "fill_value"), &f, err));
    }
    TL_TRY(tl_zarr_match_members(arena, description, wanted, TL_NAMES("driver"), err));
    const bool asks_filters = tl_json_given(tl_json_get(codec, "filters"));
    return tl_zarr_match_members(arena, description, codec,
                                 TL_NAMES("driver", asks_filters ? NULL : "filters"), err);
}

static bool is_group(const tl_json *value)
{
    return true;
}

const tl_format tl_zarr2 = {
    .name = "zarr",
    .scheme = "zarr2",
    .short_name = "zarr2",
    .suffixes = TL_NAMES(".zarr"),
    .is_safe = true,
    .metadata_key = ".zarray",
    .members = TL_NAMES("metadata", "key_encoding", "field", "open_as_void"),
    .changing = TL_NAMES("shape"),
    .group_key = ".zgroup",
    .consolidated_key = ".zmetadata",
    .consolidation = &tl_zarr_consolidation,
    .group_metadata = "{\"zarr_format\":2}",
    .attributes_key = ".zattrs",
    .labels_attribute = "_ARRAY_DIMENSIONS",
    .defaults = "{\"metadata_key\":\".zarray\"}",
    .normalize = normalize,
    .normalize_codec = normalize_codec,
    .constrain = constrain,
    .create = create,
    .describe = describe,
    .match = match,
    .check_store = tl_zarr2_check_store,
    .resize = tl_zarr_resize,
    .follow_resize = tl_ome_follow_resize,
    .is_group = is_group,
    .track_member = tl_nczarr_track_member,
    .settle_attributes = tl_nczarr_settle_types,
    .locate = tl_zarr_locate,
    .cell_of = tl_zarr_cell_of,
    .is_chunk_key = tl_zarr_is_chunk_key,
};
