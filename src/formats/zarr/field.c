/* Arrays of one part of each stored element: a struct's "field", or with "open_as_void", its bytes.
 *
 * A part that has a shape adds dimensions, which follow the stored ones and cannot be resized.
 */
#include "dtype/scalar.h"
#include "formats/zarr/zarr.h"

tl_code tl_zarr_normalize_part(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *field = tl_json_get(spec, "field");
    bool as_void = false;
    TL_TRY(tl_json_member_bool(spec, "open_as_void", &as_void, err));
    if (!as_void) tl_json_set(arena, spec, "open_as_void", NULL);
    if (!tl_json_given(field) || tl_streq(tl_json_str(field), "")) {
        tl_json_set(arena, spec, "field", NULL);
        return TL_OK;
    }
    if (!tl_json_str(field))
        return tl_json_in("field", tl_json_expected(field, "string", err), err);
    return as_void ? tl_invalid(err, "\"field\" and \"open_as_void\" cannot be given together")
                   : TL_OK;
}

bool tl_zarr_has_part(const tl_json *spec)
{
    return tl_json_get(spec, "field") || tl_json_get(spec, "open_as_void");
}

/* `size` is room for the shape of the bytes. */
typedef struct part {
    const tl_field *field; /* NULL for the bytes. */
    tl_field as;
    int64_t size;
} part;

static tl_code find_part(const tl_json *spec, const tl_dtype *dtype, int rank, part *out,
                         tl_error *err)
{
    const char *name = tl_json_get_str(spec, "field");
    *out =
        (part){.field = NULL,
               .as = {.name = NULL, .dtype = tl_dtype_find("byte"), .rank = 1, .shape = &out->size},
               .size = dtype->size};
    if (!name && tl_dtype_is_text(dtype))
        return tl_invalid(err, "\"open_as_void\" needs elements of a fixed size");
    for (int i = 0; name && i < dtype->field_count; i++)
        if (tl_streq(dtype->fields[i].name, name)) out->field = &dtype->fields[i];
    if (name && !out->field)
        return tl_fail(err, TL_FAILED_PRECONDITION, "Requested field \"%s\" is not in the type %s",
                       name, dtype->name);
    if (out->field) out->as = *out->field;
    return tl_check_rank((int)tl_max(rank, 0) + out->as.rank, err);
}

/* Turns the schema of the stored elements into that of the part. */
static void widen(tl_schema *schema, const tl_field *as)
{
    tl_layout *layout = &schema->layout;
    const bool ordered = layout->order.set;
    schema->dtype = as->dtype;
    schema->fill = NULL;
    for (int i = 0; schema->rank >= 0 && i < as->rank; i++) {
        const int d = schema->rank++;
        layout->rank = schema->rank;
        schema->domain[d] = tl_dim_explicit(0, as->shape[i]);
        tl_constraints_demand(&layout->origin, d, 0);
        if (ordered) tl_constraints_demand(&layout->order, d, d);
        tl_constraints_demand(&layout->chunks[TL_WRITE_CHUNK].shape, d, as->shape[i]);
        tl_constraints_demand(&layout->chunks[TL_READ_CHUNK].shape, d, as->shape[i]);
    }
}

tl_code tl_zarr_constrain_part(tl_arena *arena, const tl_json *spec, const tl_dtype *dtype,
                               tl_zarr_constrainer whole, const void *fields, tl_schema *schema,
                               tl_error *err)
{
    if (!tl_zarr_has_part(spec)) return whole(arena, fields, schema, err);
    if (!dtype)
        return tl_schema_set_dtype(schema,
                                   tl_json_get(spec, "field") ? NULL : tl_dtype_find("byte"), err);
    part p;
    tl_schema own = tl_schema_empty();
    TL_TRY(find_part(spec, dtype, 0, &p, err));
    if (schema->rank >= p.as.rank) own.rank = schema->rank - p.as.rank;
    own.has_domain = schema->has_domain && own.rank >= 0;
    for (int d = 0; d < own.rank; d++) own.domain[d] = tl_dim_unknown();
    own.codec = schema->codec;
    TL_TRY(whole(arena, fields, &own, err));
    TL_TRY(find_part(spec, dtype, own.rank, &p, err));
    widen(&own, &p.as);
    schema->codec = NULL;
    TL_TRY(tl_schema_merge(arena, schema, &own, err));
    for (int d = 0; d < own.rank - p.as.rank; d++) schema->domain[d].implicit_upper = true;
    return TL_OK;
}

static void keep_first(tl_constraints *constraints, int rank)
{
    const uint32_t kept = (uint32_t)(((uint64_t)1 << rank) - 1);
    constraints->set &= kept;
    constraints->hard &= kept;
}

tl_code tl_zarr_schema_of_whole(const tl_json *spec, const tl_dtype *dtype, const tl_json *fill,
                                tl_schema *schema, tl_error *err)
{
    if (!tl_zarr_has_part(spec)) return TL_OK;
    if (!dtype || (schema->fill && !tl_json_given(fill)))
        return tl_invalid(err, "With \"field\" or \"open_as_void\", give the %s in \"metadata\"",
                          dtype ? "fill value" : "data type");
    part p;
    tl_layout *layout = &schema->layout;
    TL_TRY(find_part(spec, dtype, 0, &p, err));
    if (schema->rank < p.as.rank)
        return tl_invalid(err, "The shape must end with that of the field");
    const int rank = schema->rank - p.as.rank;
    for (int i = 0, kept = 0; layout->order.set && i < schema->rank; i++)
        if (layout->order.integers[i] < rank)
            layout->order.integers[kept++] = layout->order.integers[i];
    keep_first(&layout->order, rank);
    keep_first(&layout->origin, rank);
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        keep_first(&layout->chunks[role].shape, rank);
        keep_first(&layout->chunks[role].aspect, rank);
    }
    schema->rank = layout->rank = rank;
    schema->dtype = dtype;
    schema->fill = NULL;
    return TL_OK;
}

tl_code tl_zarr_narrow_codec(tl_arena *arena, const tl_json *spec, const tl_codec **codec,
                             tl_error *err)
{
    part p;
    if (!tl_zarr_has_part(spec)) return TL_OK;
    TL_TRY(find_part(spec, (*codec)->dtype, (*codec)->rank, &p, err));
    return (*codec)->ops->narrow(arena, *codec, p.field, codec, err);
}

/* From dimension `d` on: one value if they are all the same, or else nested lists. */
static const tl_json *fill_to_json(tl_arena *arena, const tl_codec *codec, int d, const char *fill)
{
    if (!codec->fill_strides || d == codec->rank)
        return tl_scalar_spell(arena, codec->dtype, fill, TL_SPELL_PLAIN);
    tl_json *list = tl_json_array(arena);
    for (int64_t i = 0; i < codec->shape[d]; i++)
        tl_json_push(arena, list,
                     fill_to_json(arena, codec, d + 1, fill + i * codec->fill_strides[d]));
    return list;
}

tl_code tl_zarr_describe_part(tl_description *d, tl_error *err)
{
    if (!tl_zarr_has_part(d->spec)) return TL_OK;
    part p;
    const int rank = d->codec->rank;
    const bool has_fill = d->schema.fill;
    TL_TRY(find_part(d->spec, d->codec->dtype, rank, &p, err));
    TL_TRY(tl_zarr_narrow_codec(&d->arena, d->spec, &d->codec, err));
    widen(&d->schema, &p.as);
    /* A varying fill value takes a JSON value for each element, so a huge one is used but not
     * shown. */
    const bool is_huge =
        d->codec->fill_strides && tl_product(p.as.rank, p.as.shape, 1) > 64 * TL_KIB;
    if (has_fill)
        d->schema.fill = is_huge ? NULL : fill_to_json(&d->arena, d->codec, rank, d->codec->fill);
    for (int i = 0; i < p.as.rank; i++)
        d->grid.dims[d->grid.rank++] = (tl_grid_dim){.extent = p.as.shape[i]};
    return TL_OK;
}
