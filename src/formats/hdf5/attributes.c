/* Reads attributes from an object's header or its heap, and shows them as JSON. */
#include "formats/hdf5/attributes.h"

#include <stdlib.h>

#include "dtype/scalar.h"
#include "formats/attributes.h"

enum { ATTRIBUTE_NAME_TREE = 8, HEAP_ID_BYTES = 8, RECORD_IS_SHARED = 0x02 };

/* About the memory that one value takes as JSON. */
enum { JSON_BYTES = 96 };

typedef struct collector {
    tl_builder items;
    bool tracks_order;
    const tl_hdf5_fractal_heap *heap;
} collector;

static tl_code take_attribute(tl_hdf5_reader *r, collector *to, const tl_hdf5_message *message)
{
    tl_hdf5_cursor c, parts[3];
    int64_t sizes[3];
    TL_TRY(tl_hdf5_message_body(r, message, &c));
    const int version = tl_hdf5_byte(&c), flags = tl_hdf5_byte(&c) * (version > 1);
    for (int i = 0; i < 3; i++) sizes[i] = tl_hdf5_number(&c, 2);
    if (version == 3) tl_hdf5_take(&c, 1);
    for (int i = 0; i < 3; i++) {
        parts[i] = tl_hdf5_take(&c, sizes[i]);
        if (version == 1) tl_hdf5_take(&c, tl_hdf5_padded(sizes[i]) - sizes[i]);
    }
    const tl_hdf5_attribute attribute = {
        .name = tl_hdf5_text(&parts[0], false),
        .order = to->tracks_order ? message->order : 0,
        .type = {.type = TL_HDF5_DATATYPE, .is_shared = flags & 1, .body = parts[1]},
        .space = {.type = TL_HDF5_DATASPACE, .is_shared = flags & 2, .body = parts[2]},
        .data = c};
    if (version < 1 || version > 3 || c.overran || parts[0].overran)
        return tl_hdf5_damaged(r, "an attribute is cut short");
    TL_TRY(tl_hdf5_charge(r, sizeof attribute));
    tl_builder_add(&to->items, &attribute, sizeof attribute);
    return to->items.failed ? tl_no_memory(r->err) : TL_OK;
}

/* The id of a shared attribute is one in the file's heap of those. */
static tl_code take_record(tl_hdf5_reader *r, void *arg, tl_hdf5_cursor record)
{
    const tl_hdf5_cursor id = tl_hdf5_take(&record, HEAP_ID_BYTES);
    tl_hdf5_message message = {.type = TL_HDF5_ATTRIBUTE};
    const bool is_shared = tl_hdf5_byte(&record) & RECORD_IS_SHARED;
    message.order = tl_hdf5_number(&record, 4);
    TL_TRY(is_shared ? tl_hdf5_shared_get(r, TL_HDF5_ATTRIBUTE, id, &message.body)
                     : tl_hdf5_fractal_heap_get(r, ((collector *)arg)->heap, id, &message.body));
    return take_attribute(r, arg, &message);
}

static tl_code take_dense(tl_hdf5_reader *r, collector *to, tl_hdf5_cursor c)
{
    int64_t parts[2];
    tl_hdf5_take(&c, 1);
    tl_hdf5_take(&c, tl_hdf5_byte(&c) & 1 ? 2 : 0);
    for (int i = 0; i < 2; i++) parts[i] = tl_hdf5_address(&c);
    if (parts[0] < 0) return TL_OK;
    TL_TRY(tl_hdf5_prefetch(r, parts, 2, sizeof *parts));
    TL_TRY(tl_hdf5_fractal_heap_read(r, parts[0], &to->heap));
    return tl_hdf5_btree2_walk(r, parts[1], ATTRIBUTE_NAME_TREE, take_record, to);
}

static int compare_attributes(const void *a, const void *b)
{
    const int64_t x = ((const tl_hdf5_attribute *)a)->order,
                  y = ((const tl_hdf5_attribute *)b)->order;
    return x == y ? tl_compare_names(a, b) : x < y ? -1 : 1;
}

tl_code tl_hdf5_attributes_read(tl_hdf5_reader *r, const tl_hdf5_header *header,
                                tl_hdf5_attributes *out)
{
    collector c = {.tracks_order = header->tracks_order};
    tl_code rc = TL_OK;
    for (size_t i = 0; !rc && i < header->count; i++) {
        const tl_hdf5_message *message = &header->messages[i];
        if (message->type == TL_HDF5_ATTRIBUTE) rc = take_attribute(r, &c, message);
        if (message->type == TL_HDF5_ATTRIBUTE_INFO) rc = take_dense(r, &c, message->body);
    }
    tl_hdf5_attribute *items = (void *)c.items.data;
    *out = (tl_hdf5_attributes){.count = c.items.length / sizeof *items, .items = items};
    if (items) qsort(items, out->count, sizeof *items, compare_attributes);
    TL_TRY(tl_arena_adopt(r->arena, items, free, r->err));
    return rc;
}

static tl_code open_values(tl_hdf5_reader *r, const tl_hdf5_attribute *attribute,
                           tl_hdf5_values *out)
{
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_message_body(r, &attribute->type, &c));
    TL_TRY(tl_hdf5_type_parse(r, &c, &out->type));
    TL_TRY(tl_hdf5_message_body(r, &attribute->space, &c));
    TL_TRY(tl_hdf5_space_parse(r, c, &out->space));
    c = attribute->data;
    out->data = tl_hdf5_take(&c, tl_product(out->space.rank, out->space.shape, out->type->size));
    return c.overran ? tl_hdf5_damaged(r, "an attribute is cut short") : TL_OK;
}

tl_code tl_hdf5_attribute_values(tl_hdf5_reader *r, tl_hdf5_attributes all, const char *name,
                                 tl_hdf5_values *out)
{
    out->type = NULL;
    out->data = tl_hdf5_cursor_of(r->file, "", 0);
    for (size_t i = 0; i < all.count; i++)
        if (tl_streq(all.items[i].name, name)) return open_values(r, &all.items[i], out);
    return TL_OK;
}

/* ---- JSON ---- */

typedef struct speller {
    tl_hdf5_reader *r;
    tl_arena *arena;
} speller;

static bool can_spell(const tl_hdf5_type *type)
{
    for (int i = 0; i < type->count; i++)
        if (!can_spell(type->members[i].type)) return false;
    return type->dtype || type->kind == TL_HDF5_COMPOUND || (type->base && can_spell(type->base));
}

static tl_code spell(speller s, const tl_hdf5_type *type, const char *data, const tl_json **out);

/* Nested lists, for `rank` dimensions. */
static tl_code spell_all(speller s, const tl_hdf5_type *type, int rank, const int64_t *shape,
                         const char *data, const tl_json **out)
{
    if (!rank) return spell(s, type, data, out);
    tl_json *list = tl_json_array(s.arena);
    const int64_t stride = tl_product(rank - 1, shape + 1, type->size);
    *out = list;
    TL_TRY(tl_hdf5_charge(s.r, tl_mul_saturated(*shape, JSON_BYTES)));
    for (int64_t i = 0; i < *shape; i++) {
        const tl_json *item;
        TL_TRY(spell_all(s, type, rank - 1, shape + 1, data + i * stride, &item));
        tl_json_push(s.arena, list, item);
    }
    return TL_OK;
}

static tl_code spell_variable(speller s, const tl_hdf5_type *type, const char *data,
                              const tl_json **out)
{
    const int64_t item_size = type->dtype ? 1 : type->base->size;
    tl_bytes value;
    TL_TRY(tl_hdf5_global_heap_get(s.r, tl_hdf5_cursor_of(s.r->file, data, type->size), item_size,
                                   &value));
    TL_TRY(tl_hdf5_charge(s.r, 2 * value.size));
    if (type->dtype) {
        *out = tl_attribute_text(s.arena, value.data, (size_t)value.size);
        return TL_OK;
    }
    const char *items = tl_arena_text(s.r->arena, value.data, (size_t)value.size);
    TL_TRY(tl_arena_check(s.r->arena, TL_OK, s.r->err));
    return spell_all(s, type->base, 1, &(int64_t){value.size / item_size}, items, out);
}

static tl_code spell(speller s, const tl_hdf5_type *type, const char *data, const tl_json **out)
{
    if (type->kind == TL_HDF5_ARRAY)
        return spell_all(s, type->base, type->rank, type->shape, data, out);
    if (type->kind == TL_HDF5_VARIABLE_LENGTH) return spell_variable(s, type, data, out);
    if (type->kind == TL_HDF5_COMPOUND) {
        tl_json *object = tl_json_object(s.arena);
        *out = object;
        for (const tl_hdf5_member *m = type->members; m < type->members + type->count; m++) {
            const tl_json *value;
            TL_TRY(tl_hdf5_charge(s.r, JSON_BYTES + (int64_t)strlen(m->name)));
            TL_TRY(spell(s, m->type, data + m->offset, &value));
            tl_json_append(s.arena, object, tl_json_string(s.arena, m->name), value);
        }
        return TL_OK;
    }
    if (type->kind == TL_HDF5_STRING && !type->is_space_padded) {
        *out = tl_attribute_text(s.arena, data, strnlen(data, (size_t)type->size));
        return tl_hdf5_charge(s.r, type->size);
    }
    char *element;
    TL_TRY(tl_hdf5_allocate(s.r, 1, (size_t)type->size, (void *)&element));
    tl_hdf5_convert(type, element, data);
    *out = type->kind == TL_HDF5_STRING ? tl_attribute_text(s.arena, element, (size_t)type->size)
           : type->dtype->kind <= TL_KIND_COMPLEX
               ? tl_attribute_number(s.arena, type->dtype, element)
               : tl_scalar_spell(s.arena, type->dtype, element, TL_SPELL_PLAIN);
    return TL_OK;
}

/* netCDF has only lists, and shows one of a single item as that item. Its text may hold zeros. */
static tl_code spell_values(speller s, const tl_hdf5_values *v, bool is_netcdf, const tl_json **out)
{
    const bool is_text = v->type->kind == TL_HDF5_STRING,
               is_single = v->space.rank <= 1 && v->data.left == v->type->size;
    *out = NULL;
    if (!can_spell(v->type)) return TL_OK;
    if (is_netcdf && is_text && (is_single || v->space.is_null))
        *out = tl_attribute_text(s.arena, v->data.at, (size_t)v->data.left);
    if (!is_netcdf && v->space.is_null) *out = &tl_json_null;
    return *out ? TL_OK
                : spell_all(s, v->type, is_netcdf && is_single ? 0 : v->space.rank, v->space.shape,
                            v->data.at, out);
}

tl_code tl_hdf5_attribute_json(tl_hdf5_reader *r, tl_hdf5_attributes all, const char *name,
                               const tl_json **out)
{
    tl_hdf5_values values;
    *out = NULL;
    TL_TRY(tl_hdf5_attribute_values(r, all, name, &values));
    return values.type ? spell_values((speller){r, r->arena}, &values, true, out) : TL_OK;
}

/* These record dimensions, for which the labels stand, and how netCDF wrote the file. */
static bool is_hidden(const char *name, tl_hdf5_role role)
{
    return tl_name_index(TL_NAMES("DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST",
                                  "_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid",
                                  "_nc3_strict"),
                         name) >= 0 ||
           (role != TL_HDF5_PLAIN && tl_name_index(TL_NAMES("CLASS", "NAME"), name) >= 0);
}

tl_code tl_hdf5_attributes_json(tl_hdf5_reader *r, tl_hdf5_attributes all, bool is_netcdf,
                                tl_arena *arena, tl_json *details, const tl_json **out)
{
    tl_json *object = tl_json_object(arena);
    tl_hdf5_role role;
    TL_TRY(tl_hdf5_role_of(r, all, &role));
    for (size_t i = 0; i < all.count; i++) {
        const char *name = all.items[i].name;
        tl_hdf5_values values;
        const tl_json *value = NULL;
        if (is_hidden(name, role)) continue;
        tl_code rc = open_values(r, &all.items[i], &values);
        if (rc == TL_UNIMPLEMENTED) continue;
        if (!rc) rc = spell_values((speller){r, arena}, &values, is_netcdf, &value);
        if (rc)
            return tl_wrap(r->err, rc, "In the attribute %s",
                           tl_json_show(tl_json_string(r->arena, name)).text);
        tl_json_append(arena, object, tl_json_string(arena, name), value);
        if (values.type->dtype && values.type->dtype->kind <= TL_KIND_COMPLEX)
            tl_attribute_note_type(arena, details, name, values.type->dtype);
    }
    *out = object;
    return TL_OK;
}
