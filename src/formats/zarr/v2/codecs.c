/* Zarr v2's "filters" and "compressor". */
#include "formats/zarr/zarr.h"

const tl_dtype *tl_zarr2_object_type(const tl_json *filters)
{
    return tl_zarr_vlen_type(tl_json_get_str(tl_json_at(filters, 0), "id"));
}

const tl_json *tl_zarr2_filters_for(tl_arena *arena, const tl_dtype *dtype, const tl_json *filters)
{
    if (!tl_dtype_is_text(dtype) || tl_zarr2_object_type(filters)) return filters;
    tl_json *list = tl_json_array(arena), *first = tl_json_object(arena);
    tl_json_set_str(arena, first, "id", tl_zarr_vlen_codec(dtype));
    tl_json_push(arena, list, first);
    for (size_t i = 0; i < tl_json_count(filters); i++)
        tl_json_push(arena, list, tl_json_at(filters, i));
    return list;
}

static tl_code unknown(const char *what, const char *id, tl_error *err)
{
    tl_guess guess = {.typed = id};
    if (tl_zarr_vlen_type(id))
        return tl_invalid(err, "\"%s\" must be the first filter, and the dtype \"|O\"", id);
    for (const tl_zarr_compressor *c = tl_numcodecs; c->name; c++) tl_guess_offer(&guess, c->name);
    return tl_invalid(err, "The %s \"%s\" is not supported%s", what, id,
                      tl_streq(id, "pickle") ? ", because reading it would run code from the file"
                                             : tl_guess_hint(&guess).text);
}

/* By an element size of 0 netCDF-C means that of the array, and numcodecs no shuffling. netCDF-C
 * puts "id" first. Where the members are sorted, as tensorlith and zarr-python 2 store them, it is
 * numcodecs' meaning. A new array gets 1, which all take for no shuffling. */
static void resolve_element_size(tl_arena *arena, tl_json *options, const tl_dtype *dtype,
                                 bool is_netcdf)
{
    int64_t size;
    if (!tl_json_to_int(tl_json_get(options, "elementsize"), &size) || size) return;
    size = is_netcdf && dtype && !tl_dtype_is_text(dtype) ? dtype->size : 1;
    tl_json_set(arena, options, "elementsize", tl_json_int(arena, size));
}

static tl_code add(tl_arena *arena, const char *what, const tl_json *json, const tl_dtype *dtype,
                   tl_zarr_stages *stages, const tl_json **normal, tl_error *err)
{
    const char *id = tl_json_get_str(json, "id");
    if (!id) return tl_json_expected(json, "null or an object with an \"id\"", err);
    const tl_zarr_compressor *c = tl_zarr_find_codec(tl_numcodecs, id);
    if (!c) return unknown(what, id, err);
    if (!c->options) {
        tl_json *own = tl_json_edit(arena, *normal = json);
        tl_json_set(arena, own, "id", NULL);
        return tl_zarr_add_stage(arena, c, own, stages, err);
    }
    /* An option that we do not know cannot change how to decompress, but may change a filter. */
    if (!stages->stored || (c->role != TL_ON_BYTES && c->role != TL_TO_BYTES))
        TL_TRY(tl_json_check_members(json, c->options, err));
    const tl_json *defaults = tl_json_literal(arena, c->defaults);
    tl_json *options = tl_json_edit(arena, defaults);
    for (const char *const *key = c->options; *key; key++)
        if (tl_json_given(tl_json_get(json, *key)))
            tl_json_set(arena, options, *key, tl_json_get(json, *key));
    if (stages->stored && c->ops) tl_compressor_tolerate(arena, c->ops, options);
    tl_json_set_defaults(arena, options, defaults);
    resolve_element_size(arena, options, dtype,
                         stages->stored && tl_streq(tl_json_key(json, 0), "id"));
    /* TensorStore refuses this option, so it is left out where it says nothing. */
    if (tl_json_is_false(tl_json_get(options, "checksum")))
        tl_json_set(arena, options, "checksum", NULL);
    *normal = options;
    return dtype || c->role == TL_ON_BYTES ? tl_zarr_add_stage(arena, c, options, stages, err)
                                           : TL_OK;
}

static tl_code add_filters(tl_arena *arena, const tl_json *json, const tl_dtype *dtype,
                           tl_zarr_stages *stages, const tl_json **normal, tl_error *err)
{
    *normal = json ? &tl_json_null : NULL;
    if (tl_json_given(json) && !tl_json_is(json, TL_JSON_ARRAY))
        return tl_json_expected(json, "null or a list of filters", err);
    tl_json *list = tl_json_array(arena);
    for (size_t i = 0; i < tl_json_count(json); i++) {
        const tl_json *filter = tl_json_at(json, i);
        const tl_dtype *objects = i == 0 ? tl_zarr2_object_type(json) : NULL;
        if (!objects || (dtype && dtype != objects))
            TL_TRY(add(arena, "filter", filter, dtype, stages, &filter, err));
        tl_json_push(arena, list, filter);
        *normal = list;
    }
    return TL_OK;
}

tl_code tl_zarr2_parse_codecs(tl_arena *arena, tl_json *metadata, tl_zarr_type type,
                              const tl_chunk_form *form, bool stored, tl_pipeline *out,
                              tl_error *err)
{
    const bool fixed = type.dtype && !tl_dtype_is_text(type.dtype);
    tl_zarr_stages stages = {.version = 2,
                             .stored = stored,
                             .type = {.dtype = fixed ? type.dtype : tl_dtype_find("uint8"),
                                      .big_endian = type.order.big_endian},
                             .form = *form};
    stages.form.type = stages.type;
    const tl_json *filters = tl_json_get(metadata, "filters"),
                  *compressor = tl_json_get(metadata, "compressor");
    TL_TRY(tl_json_in("filters", add_filters(arena, filters, type.dtype, &stages, &filters, err),
                      err));
    if (tl_json_given(compressor))
        TL_TRY(tl_json_in(
            "compressor",
            add(arena, "compressor", compressor, type.dtype, &stages, &compressor, err), err));
    tl_json_set(arena, metadata, "filters", filters);
    tl_json_set(arena, metadata, "compressor", compressor);
    *out = stages.pipeline;
    return TL_OK;
}
