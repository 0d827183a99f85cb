/* Names and sizes dimensions, from dimension scales and from what netCDF-4 adds to those. */
#include "formats/hdf5/attributes.h"

/* The objects that a search looks at: for a sign of netCDF, and for a scale in a distant group. */
enum { MOST_SAMPLED = 64, MOST_SEARCHED = 4096 };

tl_code tl_hdf5_role_of(tl_hdf5_reader *r, tl_hdf5_attributes attributes, tl_hdf5_role *out)
{
    const tl_json *value;
    *out = TL_HDF5_PLAIN;
    TL_TRY(tl_hdf5_attribute_json(r, attributes, "CLASS", &value));
    if (!tl_streq(tl_json_str(value), "DIMENSION_SCALE")) return TL_OK;
    TL_TRY(tl_hdf5_attribute_json(r, attributes, "NAME", &value));
    const bool is_bare =
        tl_json_str(value) &&
        tl_starts_with(value->text, "This is a netCDF dimension but not a netCDF variable.");
    *out = is_bare ? TL_HDF5_BARE_DIMENSION : TL_HDF5_SCALE;
    return TL_OK;
}

tl_code tl_hdf5_object_read(tl_hdf5_reader *r, int64_t address, tl_hdf5_object *out)
{
    out->role = TL_HDF5_PLAIN;
    TL_TRY(tl_hdf5_header_read(r, address, &out->header));
    TL_TRY(tl_hdf5_attributes_read(r, &out->header, &out->attributes));
    return tl_hdf5_is_dataset(&out->header) ? tl_hdf5_role_of(r, out->attributes, &out->role)
                                            : TL_OK;
}

tl_code tl_hdf5_space_of(tl_hdf5_reader *r, const tl_hdf5_header *header, tl_hdf5_space *out)
{
    tl_hdf5_cursor c;
    TL_TRY(tl_hdf5_message_body(r, tl_hdf5_header_find(header, TL_HDF5_DATASPACE), &c));
    return tl_hdf5_space_parse(r, c, out);
}

static bool has_attribute(const tl_hdf5_object *object, const char *name)
{
    for (size_t i = 0; i < object->attributes.count; i++)
        if (tl_streq(object->attributes.items[i].name, name)) return true;
    return false;
}

/* A look at one object among others. Damage to it is for those who open it. */
typedef struct look {
    int64_t address;
    bool is_netcdf, is_group;
    int64_t dimension_id; /* Of a netCDF dimension, or -1. */
} look;

static tl_code take_look(tl_hdf5_reader *r, void *arg)
{
    look *l = arg;
    tl_hdf5_object object;
    const tl_json *id = NULL;
    TL_TRY(tl_hdf5_object_read(r, l->address, &object));
    if (object.role) TL_TRY(tl_hdf5_attribute_json(r, object.attributes, "_Netcdf4Dimid", &id));
    tl_json_to_int(id, &l->dimension_id);
    l->is_netcdf = id || object.role == TL_HDF5_BARE_DIMENSION;
    l->is_group = tl_hdf5_is_group(&object.header);
    return TL_OK;
}

static tl_code look_at(tl_hdf5_reader *r, const tl_hdf5_link *link, look *out)
{
    *out = (look){.address = link->address, .dimension_id = -1};
    const tl_code rc = link->address < 0 ? TL_OK : tl_hdf5_briefly(r, take_look, out);
    return tl_hdf5_is_local_fault(r, rc) ? TL_OK : rc;
}

/* netCDF has marked its files only since 2016, but has always tracked the order of attributes. */
static tl_code make_is_netcdf(tl_hdf5_reader *r, const void *arg, tl_arena *keep, const void **out)
{
    static const bool answers[] = {false, true};
    const char *path = r->file->stored.store->path;
    tl_hdf5_object root;
    const tl_hdf5_links *group;
    TL_TRY(tl_hdf5_object_read(r, r->file->root, &root));
    TL_TRY(tl_hdf5_links_of(r, r->file->root, &group));
    look l = {.is_netcdf = has_attribute(&root, "_NCProperties") ||
                           has_attribute(&root, "_nc3_strict") || tl_ends_with(path, ".nc") ||
                           tl_ends_with(path, ".nc4")};
    for (size_t i = 0;
         root.header.tracks_order && !l.is_netcdf && i < group->count && i < MOST_SAMPLED; i++)
        TL_TRY(look_at(r, &group->links[i], &l));
    *out = &answers[l.is_netcdf];
    return TL_OK;
}

tl_code tl_hdf5_is_netcdf(tl_hdf5_reader *r, bool *out)
{
    const void *answer;
    TL_TRY(tl_hdf5_memo(r, "netcdf", 0, make_is_netcdf, NULL, &answer));
    *out = *(const bool *)answer;
    return TL_OK;
}

/* ---- Scales ---- */

typedef struct scale {
    int64_t address;
    const tl_hdf5_node *user; /* A dataset that has it. */
    bool is_netcdf;
} scale;

/* Leaves `*name` alone unless the group has a link to the scale. With `queue`, adds the addresses
 * of its subgroups to that. */
static tl_code search_group(tl_hdf5_reader *r, int64_t group, int64_t address, tl_table *queue,
                            int *looks, const char **name)
{
    const tl_hdf5_links *links;
    const tl_code rc = tl_hdf5_links_of(r, group, &links);
    if (rc) return tl_hdf5_is_local_fault(r, rc) ? TL_OK : rc;
    for (size_t i = 0; !*name && i < links->count; i++)
        if (links->links[i].address == address) *name = links->links[i].name;
    for (size_t i = 0; queue && !*name && i < links->count && ++*looks < MOST_SEARCHED; i++) {
        look l;
        TL_TRY(look_at(r, &links->links[i], &l));
        if (l.is_group && !tl_table_insert(queue, &l.address, sizeof l.address))
            return tl_no_memory(r->err);
    }
    return TL_OK;
}

/* An object does not know its name. netCDF's dimensions lie in the variable's group or above. */
static tl_code name_scale(tl_hdf5_reader *r, const scale *s, const char **name)
{
    tl_table queue = {0};
    int looks = 0;
    for (const tl_hdf5_node *group = s->user->parent; group && !*name; group = group->parent)
        TL_TRY(search_group(r, group->address, s->address, NULL, NULL, name));
    if (*name) return TL_OK;
    tl_code rc = search_group(r, r->file->root, s->address, &queue, &looks, name);
    for (const tl_entry *e = queue.oldest; e && !rc && !*name; e = e->newer) {
        int64_t group;
        memcpy(&group, e->key, sizeof group);
        rc = search_group(r, group, s->address, &queue, &looks, name);
    }
    tl_table_clear(&queue, NULL);
    return rc;
}

/* One dimension of a dataset to which a scale is attached. */
typedef struct use {
    int64_t address, axis, length;
} use;

static tl_code measure_use(tl_hdf5_reader *r, void *arg)
{
    use *u = arg;
    tl_hdf5_header header;
    tl_hdf5_space space;
    TL_TRY(tl_hdf5_header_read(r, u->address, &header));
    TL_TRY(tl_hdf5_space_of(r, &header, &space));
    if (u->axis >= 0 && u->axis < space.rank) u->length = space.shape[u->axis];
    return TL_OK;
}

/* Leaves `*length` alone unless the scale is unlimited. */
static tl_code measure_scale(tl_hdf5_reader *r, int64_t address, int64_t *length)
{
    tl_hdf5_object object;
    tl_hdf5_space space;
    tl_hdf5_values list;
    TL_TRY(tl_hdf5_object_read(r, address, &object));
    TL_TRY(tl_hdf5_space_of(r, &object.header, &space));
    if (!space.rank || space.most[0] >= 0) return TL_OK;
    if (object.role == TL_HDF5_SCALE) *length = space.shape[0];
    TL_TRY(tl_hdf5_attribute_values(r, object.attributes, "REFERENCE_LIST", &list));
    const tl_hdf5_member *m = list.type && list.type->count == 2 ? list.type->members : NULL;
    if (!m || m[0].type->kind != TL_HDF5_REFERENCE || m[1].type->kind != TL_HDF5_INTEGER ||
        !m[1].type->dtype)
        return TL_OK;
    const int64_t count = list.data.left / list.type->size;
    use *uses;
    TL_TRY(tl_hdf5_allocate(r, count, sizeof *uses, (void *)&uses));
    for (int64_t i = 0; i < count; i++) {
        const char *entry = tl_hdf5_take(&list.data, list.type->size).at;
        tl_hdf5_cursor reference = tl_hdf5_cursor_of(r->file, entry + m[0].offset, m[0].type->size);
        uses[i].address = tl_hdf5_address(&reference);
        tl_hdf5_convert(m[1].type, (char *)&uses[i].axis, entry + m[1].offset);
    }
    TL_TRY(tl_hdf5_prefetch(r, uses, (size_t)count, sizeof *uses));
    for (int64_t i = 0; i < count; i++) {
        /* A dataset that has been deleted may stay on the list. */
        const tl_code rc = tl_hdf5_briefly(r, measure_use, &uses[i]);
        if (!tl_hdf5_is_local_fault(r, rc)) TL_TRY(rc);
        *length = tl_max(*length, uses[i].length);
    }
    return TL_OK;
}

static tl_code make_dimension(tl_hdf5_reader *r, const void *arg, tl_arena *keep, const void **out)
{
    const scale *s = arg;
    tl_hdf5_dimension *made = tl_arena_zeroed(keep, sizeof *made);
    if (!made) return tl_no_memory(r->err);
    *out = made;
    TL_TRY(name_scale(r, s, &made->name));
    if (made->name && s->is_netcdf) TL_TRY(measure_scale(r, s->address, &made->length));
    if (!made->name) made->name = "";
    return TL_OK;
}

/* netCDF cannot attach scales to a coordinate variable, and lists its dimensions by number. */
static tl_code find_numbered(tl_hdf5_reader *r, const tl_hdf5_node *user, const tl_json *number,
                             int64_t *address)
{
    int64_t id;
    if (!tl_json_to_int(number, &id) || id < 0) return TL_OK;
    for (const tl_hdf5_node *group = user->parent; group; group = group->parent) {
        const tl_hdf5_links *links;
        TL_TRY(tl_hdf5_links_of(r, group->address, &links));
        for (size_t i = 0; i < links->count; i++) {
            look l;
            TL_TRY(look_at(r, &links->links[i], &l));
            if (l.dimension_id != id) continue;
            *address = l.address;
            return TL_OK;
        }
    }
    return TL_OK;
}

/* Takes the next entry of a DIMENSION_LIST, and gives the first scale in it. */
static tl_code take_attached(tl_hdf5_reader *r, tl_hdf5_values *list, int64_t *address)
{
    const tl_hdf5_type *type = list->type;
    tl_bytes scales;
    if (!list->data.left || type->kind != TL_HDF5_VARIABLE_LENGTH ||
        type->base->kind != TL_HDF5_REFERENCE || type->base->size > 8)
        return TL_OK;
    TL_TRY(tl_hdf5_global_heap_get(r, tl_hdf5_take(&list->data, type->size), type->base->size,
                                   &scales));
    tl_hdf5_cursor c = tl_hdf5_cursor_of(r->file, scales.data, scales.size);
    if (scales.size) *address = tl_hdf5_address(&c);
    return TL_OK;
}

tl_code tl_hdf5_dimensions_of(tl_hdf5_reader *r, const tl_hdf5_node *node,
                              const tl_hdf5_object *dataset, const tl_hdf5_space *space,
                              tl_hdf5_dimension *out)
{
    const tl_json *labels, *numbers;
    tl_hdf5_values list;
    scale s = {.user = node};
    TL_TRY(tl_hdf5_is_netcdf(r, &s.is_netcdf));
    TL_TRY(tl_hdf5_attribute_json(r, dataset->attributes, "DIMENSION_LABELS", &labels));
    TL_TRY(tl_hdf5_attribute_json(r, dataset->attributes, "_Netcdf4Coordinates", &numbers));
    TL_TRY(tl_hdf5_attribute_values(r, dataset->attributes, "DIMENSION_LIST", &list));
    for (int d = 0; d < space->rank; d++) {
        const void *found = &(tl_hdf5_dimension){.name = ""};
        s.address = dataset->role && !d ? node->address : TL_HDF5_NOWHERE;
        TL_TRY(take_attached(r, &list, &s.address));
        if (s.address < 0)
            TL_TRY(find_numbered(r, node, tl_json_at(numbers, (size_t)d), &s.address));
        if (s.address >= 0)
            TL_TRY(tl_hdf5_memo(r, "dimension", s.address, make_dimension, &s, &found));
        out[d] = *(const tl_hdf5_dimension *)found;
        const char *label = tl_json_str(space->rank > 1 ? tl_json_at(labels, (size_t)d) : labels);
        if (label && *label && !(s.is_netcdf && *out[d].name)) out[d].name = label;
        out[d].length = tl_max(space->most[d] < 0 ? out[d].length : 0, space->shape[d]);
    }
    return TL_OK;
}
