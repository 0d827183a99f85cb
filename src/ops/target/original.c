/* Reads what a source array says about itself, and keeps that true of views of it. */
#include "ops/target/original.h"

#include <inttypes.h>

#include "array/engine/attributes.h"
#include "index/terms.h"

static tl_code replace_transform(tl_arena *arena, tl_original *o, const tl_transform *t,
                                 tl_error *err)
{
    tl_array *view;
    TL_TRY(tl_array_keep(arena, tl_array_with_transform(o->array, t, &view, err), &view, err));
    o->array = view;
    return TL_OK;
}

tl_code tl_original_name(tl_arena *arena, tl_original *o, const tl_json *names, tl_error *err)
{
    tl_transform *t = o->array->transform;
    tl_dim dims[TL_MAX_RANK];
    if (!tl_json_is(names, TL_JSON_ARRAY) || names->length != (size_t)t->input_rank) return TL_OK;
    for (int d = 0; d < t->input_rank; d++) {
        dims[d] = t->dims[d];
        if (!(dims[d].label = tl_json_str(tl_json_at(names, (size_t)d)))) return TL_OK;
    }
    o->names = names;
    if (tl_check_labels(t->input_rank, dims, NULL)) return TL_OK;
    TL_TRY(tl_transform_keep(arena, tl_transform_with_dims(t, dims, &t, err), &t, err));
    return replace_transform(arena, o, t, err);
}

static tl_code read_attributes(tl_arena *arena, tl_original *o, tl_error *err)
{
    const tl_format *format = o->stored->format;
    const tl_json *value = o->stored->stored, *attributes;
    if (o->stored->attributes) o->attributes = tl_json_edit(arena, o->stored->attributes);
    if (!tl_attributes_key(format)) return tl_arena_check(arena, TL_OK, err);
    if (format->attributes_key)
        TL_TRY(tl_kv_get_json(arena, o->array->driver->kvstore, format->attributes_key, &value,
                              NULL, err));
    TL_TRY(tl_attributes_in(arena, format, value, &attributes, err));
    o->attributes = tl_json_edit(arena, attributes);
    return tl_arena_check(arena, TL_OK, err);
}

static const tl_json *stored_names(tl_arena *arena, const tl_original *o)
{
    const char *attribute = o->stored->format->labels_attribute,
               *member = tl_original_jobs(o)->names_member;
    const tl_json *names = attribute ? tl_json_get(o->attributes, attribute)
                           : member  ? tl_json_get(o->stored->metadata, member)
                                     : NULL;
    for (const tl_convention *const *k = tl_conventions; *k && !names; k++)
        if ((*k)->names) names = (*k)->names(arena, o->stored->stored, o->attributes);
    return names;
}

/* Reads the names and units that a schema lacks, because only attributes have them. */
static tl_code read_conventions(tl_arena *arena, tl_original *o, tl_schema *schema, tl_error *err)
{
    const tl_json *units = tl_json_get(o->attributes, "dimension_units");
    const char *attribute = o->stored->format->labels_attribute;
    const bool as_stored = tl_transform_is_identity(o->array->transform);
    tl_schema found = tl_schema_empty();
    found.rank = o->stored->schema.rank;
    if (as_stored && units && !tl_schema_units_from_json(arena, &found, units, NULL))
        memcpy(schema->units, found.units, sizeof found.units);
    if (as_stored) TL_TRY(tl_original_name(arena, o, stored_names(arena, o), err));
    if (!attribute) return TL_OK;
    o->is_variable = o->names;
    if (o->names || !as_stored) tl_json_set(arena, o->attributes, attribute, NULL);
    return TL_OK;
}

void tl_original_forget(tl_arena *arena, tl_original *o, const char *const *keys, int rank)
{
    for (; keys && *keys; keys++)
        if (tl_json_count(tl_json_get(o->attributes, *keys)) == (size_t)rank)
            tl_json_set(arena, o->attributes, *keys, NULL);
}

/* Attributes that have an entry for each stored dimension are not true of a view. */
static void forget_dimensions(tl_arena *arena, tl_original *o)
{
    if (!o->stored) return;
    const tl_format_jobs *jobs = tl_original_jobs(o);
    const tl_schema *schema = &o->stored->schema;
    tl_original_forget(arena, o, TL_NAMES("dimension_units"), schema->rank);
    tl_original_forget(arena, o, jobs->label_attributes, schema->rank);
    if (schema->has_units) tl_original_forget(arena, o, jobs->unit_attributes, schema->rank);
}

/* Tells the conventions that the dimension `old` is seen through a map from the dimensions `dims`.
 */
static void follow_map(tl_arena *arena, tl_json *attributes, const char *label, tl_dim old,
                       const tl_map *map, const tl_dim *dims)
{
    const tl_dim *from = map->kind == TL_MAP_STRIDED ? &dims[map->input_dim] : NULL;
    const int64_t step = from ? map->stride : 0,
                  start = map->offset + (from ? step * from->lower : 0) - old.lower,
                  count = from ? tl_dim_size(*from) : map->kind != TL_MAP_ARRAY;
    if (!start && step == 1 && count == tl_dim_size(old)) return;
    for (const tl_convention *const *k = tl_conventions; *k; k++)
        if ((*k)->select) (*k)->select(arena, attributes, label, start, step, count);
}

tl_code tl_original_of(tl_arena *arena, const tl_array *array, tl_original *out, tl_error *err)
{
    tl_transform *t;
    tl_schema schema;
    *out =
        (tl_original){.array = array, .attributes = tl_json_edit(arena, array->driver->attributes)};
    TL_TRY(tl_array_resolve_for_io(array, arena, &t, err));
    TL_TRY(replace_transform(arena, out, t, err));
    TL_TRY(tl_array_get_schema(out->array, arena, &schema, err));
    if (array->driver->ops == &tl_chunked_ops) {
        out->stored = tl_chunked_current((tl_chunked *)array->driver);
        TL_TRY(tl_arena_adopt(arena, out->stored, tl_description_release, err));
        const tl_dim *whole = out->stored->schema.domain;
        out->is_whole = tl_transform_is_identity(t);
        for (int d = 0; d < t->input_rank && out->is_whole; d++)
            out->is_whole =
                t->dims[d].lower == whole[d].lower && t->dims[d].upper == whole[d].upper;
        TL_TRY(read_attributes(arena, out, err));
        TL_TRY(read_conventions(arena, out, &schema, err));
        if (!out->is_whole) forget_dimensions(arena, out);
        for (int d = 0; !out->is_whole && d < t->output_rank; d++)
            follow_map(arena, out->attributes, whole[d].label, whole[d], &t->maps[d], t->dims);
    }
    memcpy(out->units, schema.units, sizeof out->units);
    return tl_arena_check(arena, TL_OK, err);
}

bool tl_original_fill_is_marker(const tl_original *o)
{
    return o->stored && (o->stored->fill_is_marker ||
                         (o->is_variable && tl_original_jobs(o)->marking == TL_MARKED_BY_FILL));
}

tl_code tl_original_transform(tl_arena *arena, tl_original *o, int rank, const tl_dim *dims,
                              const tl_map *maps, tl_error *err)
{
    const tl_transform *from = o->array->transform;
    tl_unit units[TL_MAX_RANK] = {0};
    const tl_json *names[TL_MAX_RANK] = {0};
    bool same = rank == from->input_rank;
    for (int s = 0; s < from->input_rank; s++) {
        const int d = maps[s].input_dim;
        same = same && maps[s].kind == TL_MAP_STRIDED && d == s && maps[s].stride == 1 &&
               !maps[s].offset && tl_dim_size(dims[d]) == tl_dim_size(from->dims[s]);
        if (maps[s].kind != TL_MAP_STRIDED) continue;
        names[d] = tl_json_at(o->names, (size_t)s);
        units[d] = o->units[s];
        units[d].multiplier *= (double)tl_abs(maps[s].stride);
    }
    tl_json *list = tl_json_array(arena);
    for (int d = 0; d < rank; d++) tl_json_push(arena, list, names[d]);
    o->names = o->names && tl_json_count(list) == (size_t)rank ? list : NULL;
    memcpy(o->units, units, sizeof units);
    o->is_whole &= same;
    if (!same) forget_dimensions(arena, o);
    tl_transform *t;
    const tl_transform mapping = {
        .refs = 1, .input_rank = rank, .output_rank = from->input_rank, .dims = dims, .maps = maps};
    if (o->image) {
        tl_image *image = tl_arena_array(arena, 1, sizeof *image);
        if (!image) return tl_no_memory(err);
        TL_TRY(tl_image_of_view(arena, o->image, &mapping, image, err));
        o->image = image;
    }
    TL_TRY(tl_transform_keep(arena, tl_transform_compose(from, &mapping, &t, err), &t, err));
    return replace_transform(arena, o, t, err);
}

/* Adds a dimension to `dims` unless the term is one position. A plain slice keeps its positions. */
static tl_code apply_term(const tl_json *term, tl_dim old, tl_dim *dims, int *rank, tl_map *map,
                          tl_error *err)
{
    const int64_t size = tl_dim_size(old);
    int64_t position, start = TL_NONE, stop = TL_NONE, step = 1, first;
    if (tl_json_to_int(term, &position)) {
        if (tl_numpy_positions(old, 0, &position, 1, NULL))
            return tl_fail(err, TL_OUT_OF_RANGE, "%" PRId64 " is outside its extent of %" PRId64,
                           position, size);
        *map = tl_map_constant(position);
        return TL_OK;
    }
    tl_json_to_int(tl_json_at(term, 0), &start);
    tl_json_to_int(tl_json_at(term, 1), &stop);
    tl_json_to_int(tl_json_at(term, 2), &step);
    const int64_t count = tl_numpy_slice(old, start, stop, step, &first);
    if (!count && size)
        return tl_fail(err, TL_OUT_OF_RANGE, "Nothing is selected of its extent of %" PRId64, size);
    const int64_t lower = step > 0 ? tl_floor_div(first, step) : 0;
    dims[*rank] = tl_dim_explicit(lower, lower + count);
    dims[*rank].label = old.label;
    *map = tl_map_strided((*rank)++, first - lower * step, step);
    return TL_OK;
}

tl_code tl_original_select(tl_arena *arena, tl_original *o, const tl_json *selection, tl_error *err)
{
    const tl_transform *t = o->array->transform;
    const bool listed = tl_json_is(selection, TL_JSON_ARRAY);
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    int rank = 0;
    if (listed && selection->length > (size_t)t->input_rank) return TL_OK;
    for (int d = 0; d < t->input_rank; d++) {
        const char *label = t->dims[d].label;
        if (!*label && o->names) label = tl_json_at(o->names, (size_t)d)->text;
        const tl_json *term =
            listed ? tl_json_at(selection, (size_t)d) : tl_json_get(selection, label);
        o->is_selected |= term != NULL;
        const tl_code rc = apply_term(term, t->dims[d], dims, &rank, &maps[d], err);
        if (rc && *label) return tl_wrap(err, rc, "Error selecting from \"%s\"", label);
        if (rc) return tl_wrap(err, rc, "Error selecting from dimension %d", d);
        if (term) follow_map(arena, o->attributes, label, t->dims[d], &maps[d], dims);
    }
    return tl_original_transform(arena, o, rank, dims, maps, err);
}
