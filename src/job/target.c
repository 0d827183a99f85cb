/* Decides the format, schema and metadata of a copy, from what its target says and its source. */
#include "job/target.h"

#include "array/chunked.h"
#include "format/file_formats.h"
#include "format/formats.h"
#include "kv/zip.h"

static bool has_suffix(const char *path, const char *suffix)
{
    const size_t size = strlen(suffix), end = strlen(path) - tl_ends_with(path, "/");
    return end >= size && memcmp(path + end - size, suffix, size) == 0;
}

static const tl_format *format_for(const char *path, const tl_format *of_source)
{
    if (tl_ends_with(path, ".npy")) return &tl_npy_format;
    if (has_suffix(path, ".n5") || has_suffix(path, ".n5.zip")) return &tl_n5;
    if (has_suffix(path, ".precomputed")) return &tl_precomputed;
    const bool zarr = has_suffix(path, ".zarr") || has_suffix(path, ".zarr.zip");
    return of_source && of_source->create && (!zarr || of_source == &tl_zarr2) ? of_source
                                                                               : &tl_zarr3;
}

tl_code tl_target_resolve(tl_arena *arena, const tl_original *source, tl_spec **target,
                          tl_error *err)
{
    if ((*target)->kind == &tl_auto_kind) {
        tl_json *json = tl_spec_print(arena, *target), *archive = tl_json_object(arena);
        const tl_json *kvstore = tl_json_get(json, "kvstore");
        const char *path = tl_json_get_str(kvstore, "path"),
                   *driver = tl_json_get_str((*target)->schema.codec, "driver");
        if (!path) path = "";
        if (!driver)
            driver = format_for(path, source->stored ? source->stored->format : NULL)->name;
        tl_json_set_str(arena, json, "driver", driver);
        tl_json_set_str(arena, archive, "driver", tl_zip_store.name);
        tl_json_set(arena, archive, "base", kvstore);
        if (tl_ends_with(path, ".zip")) tl_json_set(arena, json, "kvstore", archive);
        TL_TRY(tl_spec_parse(arena, json, target, err));
    }
    const tl_transform *t = (*target)->transform;
    if (!(*target)->format || (t && !tl_transform_is_identity(t)))
        return tl_invalid(err, "The target of a copy must be a whole stored array");
    return TL_OK;
}

static bool names_dimension(const char *label, const char *name)
{
    return tl_streq(label, name) || (tl_streq(label, "c") && tl_streq(name, "channel"));
}

/* Dimensions go where their labels say, and the others fill the gaps in order. */
static tl_code conform(tl_arena *arena, const tl_schema *fixed, const tl_array **array,
                       tl_error *err)
{
    const tl_transform *from = (*array)->transform;
    if (from->input_rank > fixed->rank)
        return tl_invalid(err, "The source has %d dimensions, but the target's format has only %d",
                          from->input_rank, fixed->rank);
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    uint32_t placed = 0, taken = 0;
    for (int d = 0; d < fixed->rank; d++) dims[d] = tl_dim_explicit(0, 1);
    for (int by_label = 1; by_label >= 0; by_label--)
        for (int s = 0; s < from->input_rank; s++)
            for (int d = 0; d < fixed->rank && !(placed & tl_bit(s)); d++) {
                if ((taken & tl_bit(d)) ||
                    (by_label && !names_dimension(from->dims[s].label, fixed->domain[d].label)))
                    continue;
                dims[d] = tl_dim_explicit(from->dims[s].lower, from->dims[s].upper);
                maps[s] = tl_map_strided(d, 0, 1);
                placed |= tl_bit(s);
                taken |= tl_bit(d);
            }
    for (int d = 0; d < fixed->rank; d++) dims[d].label = fixed->domain[d].label;
    tl_transform *t;
    tl_array *view;
    const tl_transform turn = {1, fixed->rank, from->input_rank, dims, maps};
    TL_TRY(tl_transform_keep(arena, tl_transform_compose(from, &turn, &t, err), &t, err));
    TL_TRY(tl_array_keep(arena, tl_array_with_transform(*array, t, &view, err), &view, err));
    *array = view;
    return TL_OK;
}

/* 0 for a unit that is no known length. */
static double in_nanometres(const char *base)
{
    const struct {
        const char *const *names;
        double size;
    } lengths[] = {
        {TL_NAMES("nm", "nanometer", "nanometre"), 1},
        {TL_NAMES("um", "\xc2\xb5m", "\xce\xbcm", "micron", "micrometer", "micrometre"), 1e3},
        {TL_NAMES("mm", "millimeter", "millimetre"), 1e6},
        {TL_NAMES("m", "meter", "metre"), 1e9},
    };
    for (size_t i = 0; i < TL_COUNT(lengths); i++)
        if (tl_name_index(lengths[i].names, base) >= 0) return lengths[i].size;
    return 0;
}

static void inherit_units(const tl_format *format, const tl_schema *given, tl_schema *out)
{
    if (format->attributes_key || given->has_units) out->has_units = false;
    for (int d = 0; d < out->rank; d++) {
        tl_unit *unit = &out->units[d];
        if (!out->has_units) *unit = (tl_unit){0};
        if (!format->only_unit) continue;
        const double factor = in_nanometres(unit->base) / in_nanometres(format->only_unit);
        *unit = factor > 0 ? (tl_unit){unit->multiplier * factor, format->only_unit} : (tl_unit){0};
    }
}

static bool has_chunks(const tl_schema *given)
{
    /* A volume's channels are never divided, so that says nothing. */
    const uint32_t set = given->layout.chunks[TL_WRITE_CHUNK].shape.set |
                         given->layout.chunks[TL_READ_CHUNK].shape.set;
    const bool volume = tl_streq(tl_json_get_str(given->codec, "driver"), tl_precomputed.name);
    return volume ? set & ~tl_bit(given->rank - 1) : set;
}

/* Whether the chunks of the copy are encoded and gathered just as those of the source. */
static bool keeps_codec(const tl_original *source, const tl_spec *target, const tl_schema *given)
{
    for (const char *const *key =
             TL_NAMES("codecs", "compressor", "compression", "encoding", "shard_data_encoding");
         *key; key++)
        if (tl_json_get(given->codec, *key)) return false;
    return tl_transform_is_identity(source->array->transform) && !has_chunks(given) &&
           !tl_json_get(tl_json_get(target->members, "scale_metadata"), "sharding");
}

/* How the source is cut up, as mere wishes. */
static void inherit_layout(const tl_original *source, const tl_schema *given, tl_schema *out)
{
    tl_chunking *chunks = out->layout.chunks;
    out->layout.origin = out->layout.order = (tl_wishes){0};
    /* Chunks that a hash spreads over shards have the whole array as their write chunk. */
    bool hashed = source->stored && source->stored->format->spread;
    for (int d = 0; d < out->rank; d++)
        hashed &= chunks[TL_WRITE_CHUNK].shape.integers[d] >= source->array->shape[d];
    if (hashed) chunks[TL_WRITE_CHUNK] = chunks[TL_READ_CHUNK];
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        chunks[role].shape.hard = 0;
        if (has_chunks(given)) chunks[role] = (tl_chunking){0};
    }
}

static tl_code inherit_schema(tl_arena *arena, const tl_original *source, const tl_spec *target,
                              const tl_schema *given, bool has_origin, tl_schema *out,
                              tl_error *err)
{
    const tl_format *format = target->format;
    TL_TRY(tl_array_get_schema(source->array, arena, out, err));
    for (int d = 0; d < out->rank; d++) {
        int64_t lower = 0;
        if (has_origin)
            lower = (tl_is_finite(given->domain[d].lower) ? given : out)->domain[d].lower;
        out->domain[d] = (tl_dim){lower, tl_add_saturated(lower, source->array->shape[d]), false,
                                  !has_origin, out->domain[d].label};
    }
    if (!tl_streq(tl_json_get_str(out->codec, "driver"), format->name) ||
        !keeps_codec(source, target, given))
        out->codec = NULL;
    if (source->stored && source->stored->format->fills_with_zero)
        out->fill = tl_json_int(arena, 0);
    if (given->dtype) out->dtype = NULL;
    if (given->fill || given->dtype || format->fills_with_zero) out->fill = NULL;
    inherit_units(format, given, out);
    inherit_layout(source, given, out);
    return TL_OK;
}

/* Gives the target's `member` those of `keys` that it lacks. */
static void inherit_members(tl_arena *arena, tl_spec *target, const char *member,
                            const tl_json *from, const char *const *keys)
{
    tl_json *object = tl_json_edit(arena, tl_json_get(target->members, member));
    for (; *keys; keys++)
        if (!tl_json_get(object, *keys))
            tl_json_set(arena, object, *keys, tl_json_get(from, *keys));
    if (tl_json_count(object)) tl_json_set(arena, target->members, member, object);
}

/* What no schema tells. */
static void inherit_metadata(tl_arena *arena, const tl_original *source, const tl_schema *given,
                             tl_spec *target)
{
    const tl_format *format = target->format;
    if (format->attributes_member && tl_json_count(source->attributes)) {
        tl_json *from = tl_json_object(arena);
        tl_json_set(arena, from, format->attributes_member, source->attributes);
        inherit_members(arena, target, "metadata", from, TL_NAMES(format->attributes_member));
    }
    if (!source->stored || source->stored->format != format ||
        !tl_transform_is_identity(source->array->transform))
        return;
    const tl_json *metadata = source->stored->metadata,
                  *scale = tl_json_get(metadata, "scale_metadata");
    inherit_members(
        arena, target, "metadata", metadata,
        TL_NAMES("chunk_key_encoding", "dimension_separator", "dimension_names", "order"));
    if (format != &tl_precomputed) return;
    inherit_members(arena, target, "multiscale_metadata",
                    tl_json_get(metadata, "multiscale_metadata"), TL_NAMES("type"));
    if (!given->has_units) inherit_members(arena, target, "scale_metadata", scale, TL_NAMES("key"));
    if (keeps_codec(source, target, given))
        inherit_members(arena, target, "scale_metadata", scale, TL_NAMES("sharding"));
}

tl_code tl_target_complete(tl_arena *arena, tl_original *source, tl_spec *target, tl_error *err)
{
    tl_schema fixed = tl_schema_empty(), given, schema;
    if (!target->format->create)
        return tl_invalid(err, "The \"%s\" driver only reads", target->format->name);
    TL_TRY(tl_chunked_schema(arena, target->format, NULL, &fixed, err));
    if (fixed.has_domain) TL_TRY(conform(arena, &fixed, &source->array, err));
    TL_TRY(tl_spec_get_schema(arena, target, &given, err));
    TL_TRY(inherit_schema(arena, source, target, &given, fixed.has_domain, &schema, err));
    inherit_metadata(arena, source, &given, target);
    tl_json *mode = tl_json_object(arena);
    tl_mode_to_json(arena, TL_CREATE, mode);
    return tl_spec_apply(arena, target, mode, &schema, err);
}
