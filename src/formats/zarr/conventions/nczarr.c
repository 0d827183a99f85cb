/* Reads and edits NCZarr's records, as JSON. */
#include "formats/zarr/conventions/nczarr.h"

#include <strings.h>

#include "dtype/scalar.h"
#include "formats/zarr/zarr.h"

/* netCDF-C 4.8 spells them in capitals. */
const char *tl_nczarr_key(const tl_json *document, const char *record)
{
    for (size_t i = 0; tl_json_is(document, TL_JSON_OBJECT) && i < document->length; i++)
        if (strcasecmp(tl_json_key(document, i), record) == 0) return tl_json_key(document, i);
    return NULL;
}

static const tl_json *record_in(const tl_json *document, const char *record)
{
    const char *key = tl_nczarr_key(document, record);
    return key ? tl_json_get(document, key) : NULL;
}

/* Sets or removes `name` in one table of a record that exists. */
static void set_entry(tl_arena *arena, tl_json *document, const char *record, const char *table,
                      const char *name, const tl_json *value)
{
    const tl_json *old = record_in(document, record);
    if (!tl_json_is(tl_json_get(old, table), TL_JSON_OBJECT)) return;
    tl_json *edited = tl_json_edit(arena, old),
            *entries = tl_json_edit(arena, tl_json_get(old, table));
    tl_json_set(arena, entries, name, value);
    tl_json_set(arena, edited, table, entries);
    tl_json_set(arena, document, tl_nczarr_key(document, record), edited);
}

/* ---- Dimensions ---- */

const tl_json *tl_nczarr_references(const tl_json *metadata, const tl_json *attributes)
{
    const tl_json *list =
        tl_json_get(record_in(attributes, TL_NCZARR_ARRAY), "dimension_references");
    if (!list) list = tl_json_get(record_in(metadata, TL_NCZARR_ARRAY), "dimrefs");
    return tl_json_is(list, TL_JSON_ARRAY) ? list : NULL;
}

const char *tl_nczarr_name_in(const tl_json *reference)
{
    const char *slash = tl_json_str(reference) ? strrchr(reference->text, '/') : NULL;
    return slash ? slash + 1 : "";
}

const tl_json *tl_nczarr_names(tl_arena *arena, const tl_json *metadata, const tl_json *attributes)
{
    const tl_json *references = tl_nczarr_references(metadata, attributes);
    tl_json *names = references ? tl_json_array(arena) : NULL;
    for (size_t d = 0; d < tl_json_count(references); d++)
        tl_json_push(arena, names,
                     tl_json_string(arena, tl_nczarr_name_in(tl_json_at(references, d))));
    return names;
}

static const char *dimension_table(const tl_json *group)
{
    return tl_json_get(record_in(group, TL_NCZARR_GROUP), "dims") ? "dims" : "dimensions";
}

/* A number, or for an unlimited dimension an object with a "size". */
static const tl_json *dimension_in(const tl_json *group, const char *dimension)
{
    return tl_json_get(tl_json_get(record_in(group, TL_NCZARR_GROUP), dimension_table(group)),
                       dimension);
}

int64_t tl_nczarr_length(const tl_json *group, const char *dimension)
{
    const tl_json *entry = dimension_in(group, dimension), *size = tl_json_get(entry, "size");
    int64_t length;
    return tl_json_to_int(size ? size : entry, &length) ? length : -1;
}

void tl_nczarr_set_length(tl_arena *arena, tl_json *group, const char *dimension, int64_t length)
{
    const tl_json *old = dimension_in(group, dimension),
                  *entry = length < 0 ? NULL : tl_json_int(arena, length);
    if (entry && tl_json_is(old, TL_JSON_OBJECT)) {
        tl_json *unlimited = tl_json_edit(arena, old);
        tl_json_set(arena, unlimited, "size", entry);
        entry = unlimited;
    }
    set_entry(arena, group, TL_NCZARR_GROUP, dimension_table(group), dimension, entry);
}

void tl_nczarr_set_references(tl_arena *arena, tl_json *attributes, const tl_json *references)
{
    tl_json *record = tl_json_object(arena);
    tl_json_set(arena, record, "dimension_references", references);
    tl_json_set(arena, record, "scalar", tl_json_count(references) ? NULL : tl_json_int(arena, 1));
    tl_json_set_str(arena, record, "storage", "chunked");
    tl_json_set(arena, attributes, TL_NCZARR_ARRAY, record);
}

/* ---- The types of attributes ---- */

static const tl_dtype *recorded_type(tl_arena *arena, const tl_json *attributes, const char *name)
{
    const tl_json *spelled =
        tl_json_get(tl_json_get(record_in(attributes, TL_NCZARR_TYPES), "types"), name);
    tl_zarr_type type;
    return tl_json_str(spelled) && !tl_zarr2_type_from_json(arena, spelled, &type, NULL)
               ? type.dtype
               : NULL;
}

/* netCDF-C stores the double 2.0 as 2, NaN as "NaN", and the text "12" as 12. NULL if the value is
 * not of the type. */
static const tl_json *as_type(tl_arena *arena, const tl_json *value, const tl_dtype *dtype)
{
    _Alignas(TL_MAX_SCALAR) char element[TL_MAX_SCALAR];
    if (dtype->kind > TL_KIND_FLOAT)
        return value->kind == TL_JSON_NUMBER ? tl_json_string(arena, value->text) : value;
    if (value->kind == TL_JSON_ARRAY) {
        tl_json *list = tl_json_array(arena);
        for (size_t i = 0; i < value->length; i++)
            tl_json_push(arena, list, as_type(arena, tl_json_at(value, i), dtype));
        return tl_json_count(list) == value->length ? list : NULL;
    }
    if (tl_scalar_from_json(dtype, value, element, NULL)) return NULL;
    return dtype->kind == TL_KIND_FLOAT ? tl_json_double(arena, tl_float_load(dtype, element))
                                        : value;
}

void tl_nczarr_detach(tl_arena *arena, tl_json *attributes, bool keeps_types)
{
    if (!tl_nczarr_key(attributes, TL_NCZARR_TYPES) &&
        !tl_nczarr_key(attributes, TL_NCZARR_ARRAY) && !tl_nczarr_key(attributes, TL_NCZARR_GROUP))
        return;
    for (size_t i = 0; i < attributes->length; i++) {
        const tl_dtype *dtype = recorded_type(arena, attributes, tl_json_key(attributes, i));
        const tl_json *value = dtype ? as_type(arena, tl_json_at(attributes, i), dtype) : NULL;
        if (value) attributes->items[i].value = value;
    }
    for (const char *const *record = TL_NAMES(TL_NCZARR_GROUP, TL_NCZARR_ARRAY, TL_NCZARR_ROOT,
                                              keeps_types ? NULL : TL_NCZARR_TYPES);
         *record; record++)
        if (tl_nczarr_key(attributes, *record))
            tl_json_set(arena, attributes, tl_nczarr_key(attributes, *record), NULL);
}

void tl_nczarr_set_type(tl_arena *arena, tl_json *attributes, const char *name,
                        const tl_dtype *dtype)
{
    if (recorded_type(arena, attributes, name))
        set_entry(arena, attributes, TL_NCZARR_TYPES, "types", name,
                  dtype ? tl_zarr2_type_to_json(arena, (tl_zarr_type){.dtype = dtype}) : NULL);
}

const tl_json *tl_nczarr_settle_types(tl_arena *arena, const tl_json *attributes,
                                      const tl_json *changed)
{
    if (!tl_nczarr_key(attributes, TL_NCZARR_TYPES)) return attributes;
    tl_json *settled = tl_json_edit(arena, attributes);
    for (size_t i = 0; i < tl_json_count(changed); i++) {
        const tl_json *value = tl_json_at(changed, i);
        const tl_dtype *dtype = recorded_type(arena, attributes, tl_json_key(changed, i));
        if (!dtype) continue;
        const bool is_text = value->kind == TL_JSON_STRING;
        if (dtype->kind > TL_KIND_FLOAT ? !is_text : is_text || !as_type(arena, value, dtype))
            tl_nczarr_set_type(arena, settled, tl_json_key(changed, i), NULL);
    }
    return settled;
}
