/* Keeps the records of NCZarr groups true when a member is made, resized or deleted. */
#include "array/engine/metadata.h"
#include "formats/zarr/conventions/nczarr.h"
#include "formats/zarr/zarr.h"

/* A group, and the document that holds its record. */
typedef struct group {
    const tl_kvstore *store;
    const char *key;
    const tl_json *document; /* NULL if it is no NCZarr group. */
    tl_generation generation;
    tl_json *edited;
    const char *path; /* In the dataset, with a slash at each end. */
    struct group *parent;
} group;

typedef struct member {
    const tl_kvstore *store;
    const char *name;
    const tl_json *metadata; /* NULL unless it is an array. */
    const tl_json *attributes, *group_metadata;
    tl_generation generation; /* Of the attributes. */
} member;

static tl_code store_at(tl_arena *arena, const tl_kvstore *store, const char *path,
                        const tl_kvstore **out, tl_error *err)
{
    tl_kvstore *moved;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_kvstore_with_path(store, path, &moved, err));
    const tl_code rc = tl_kvstore_keep(arena, moved, err);
    tl_kvstore_release(moved);
    *out = moved;
    return rc;
}

/* What is no JSON records nothing. */
static tl_code read_document(tl_arena *arena, const tl_kvstore *store, const char *key,
                             const tl_json **out, tl_generation *generation, tl_error *err)
{
    const tl_code rc = tl_kv_get_json(arena, store, key, out, generation, err);
    if (rc || !tl_json_is(*out, TL_JSON_OBJECT)) *out = NULL;
    return rc == TL_DATA_LOSS ? TL_OK : rc;
}

static tl_code read_group(tl_arena *arena, group *g, tl_error *err)
{
    g->key = tl_zarr2.attributes_key;
    TL_TRY(read_document(arena, g->store, g->key, &g->document, &g->generation, err));
    const bool may_be_old = !g->document || tl_nczarr_key(g->document, TL_NCZARR_TYPES);
    if (!tl_nczarr_key(g->document, TL_NCZARR_GROUP) && may_be_old) {
        g->key = tl_zarr2.group_key;
        TL_TRY(read_document(arena, g->store, g->key, &g->document, &g->generation, err));
    }
    if (!tl_nczarr_key(g->document, TL_NCZARR_GROUP)) g->document = NULL;
    g->edited = g->document ? tl_json_edit(arena, g->document) : NULL;
    return tl_arena_check(arena, TL_OK, err);
}

/* Reads the groups above, up to the root. Sets the path, unless the dataset has no root. */
static tl_code climb(tl_arena *arena, group *g, tl_error *err)
{
    const char *path = g->store->path;
    size_t length = strlen(path);
    if (tl_nczarr_key(g->document, TL_NCZARR_ROOT)) g->path = "/";
    if (g->path || length < 2) return TL_OK;
    do length--;
    while (length && path[length - 1] != '/');
    group *parent = g->parent = tl_arena_zeroed(arena, sizeof *parent);
    if (!parent) return tl_no_memory(err);
    TL_TRY(store_at(arena, g->store, tl_arena_text(arena, path, length), &parent->store, err));
    TL_TRY(read_group(arena, parent, err));
    if (parent->document) TL_TRY(climb(arena, parent, err));
    if (parent->path) g->path = tl_arena_printf(arena, "%s%s", parent->path, path + length);
    return TL_OK;
}

static int64_t extent_of(const member *m, size_t d)
{
    int64_t extent;
    return tl_json_to_int(tl_json_at(tl_json_get(m->metadata, "shape"), d), &extent) ? extent : -1;
}

static bool has_netcdf_type(const member *m)
{
    const char *type = tl_json_get_str(m->metadata, "dtype");
    return type && *type &&
           (type[1] == 'S' ||
            tl_name_index(TL_NAMES("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"),
                          type + 1) >= 0);
}

/* Each name is the nearest dimension so called, or else a new one. NULL for an array that netCDF
 * cannot have: one without names, of another type, or of another length than such a dimension. */
static const tl_json *references_for(tl_arena *arena, const group *g, const member *m)
{
    const tl_json *names = tl_json_get(m->attributes, "_ARRAY_DIMENSIONS");
    const size_t rank = tl_json_count(tl_json_get(m->metadata, "shape"));
    if (!rank || tl_json_count(names) != rank || !has_netcdf_type(m)) return NULL;
    tl_json *references = tl_json_array(arena);
    for (size_t d = 0; d < rank; d++) {
        const char *name = tl_json_str(tl_json_at(names, d));
        if (!name || !*name || strchr(name, '/')) return NULL;
        if (rank == 1 && extent_of(m, 0) == 1 && tl_streq(name, TL_NCZARR_SCALAR)) break;
        const group *owner = g;
        while (owner->parent && tl_nczarr_length(owner->document, name) < 0) owner = owner->parent;
        const int64_t length = tl_nczarr_length(owner->document, name);
        if (length >= 0 && length != extent_of(m, d)) return NULL;
        for (size_t other = 0; other < d; other++)
            if (tl_streq(tl_json_at(names, other)->text, name) &&
                extent_of(m, other) != extent_of(m, d))
                return NULL;
        tl_json_push(arena, references,
                     tl_json_string(arena, tl_arena_printf(arena, "%s%s",
                                                           (length < 0 ? g : owner)->path, name)));
    }
    return references;
}

/* The attributes with which a member that has no record can join the dataset, or NULL. */
static const tl_json *joining_attributes(tl_arena *arena, const group *g, const member *m)
{
    const tl_json *references = m->metadata ? references_for(arena, g, m) : NULL;
    if (!tl_streq(g->key, tl_zarr2.attributes_key) || (!references && !m->group_metadata))
        return NULL;
    tl_json *attributes = tl_json_edit(arena, m->attributes);
    if (references)
        tl_nczarr_set_references(arena, attributes, references);
    else
        tl_json_set(arena, attributes, TL_NCZARR_GROUP,
                    tl_json_literal(arena, "{\"dimensions\":{},\"arrays\":[],\"groups\":[]}"));
    return attributes;
}

static void set_lengths(tl_arena *arena, group *g, const member *m, const tl_json *references)
{
    for (size_t d = 0; d < tl_json_count(references); d++) {
        const char *name = tl_nczarr_name_in(tl_json_at(references, d));
        for (group *owner = g; owner && extent_of(m, d) >= 0; owner = owner->parent)
            if (tl_streq(tl_json_str(tl_json_at(references, d)),
                         tl_arena_printf(arena, "%s%s", owner->path, name)))
                tl_nczarr_set_length(arena, owner->edited, name, extent_of(m, d));
    }
}

/* Has the member in the group's list of that name, or not. */
static void set_listed(tl_arena *arena, group *g, const char *list_name, const char *name,
                       bool belongs)
{
    const char *key = tl_nczarr_key(g->edited, TL_NCZARR_GROUP);
    const tl_json *record = key ? tl_json_get(g->edited, key) : NULL,
                  *old = tl_json_get(record, list_name);
    if (!tl_json_is(old, TL_JSON_ARRAY)) return;
    tl_json *edited = tl_json_edit(arena, record), *list = tl_json_array(arena);
    bool found = false;
    for (size_t i = 0; i < old->length; i++) {
        const bool is_it = tl_streq(tl_json_str(tl_json_at(old, i)), name);
        if (belongs || !is_it) tl_json_push(arena, list, tl_json_at(old, i));
        found |= is_it;
    }
    if (belongs && !found) tl_json_push(arena, list, tl_json_string(arena, name));
    tl_json_set(arena, edited, list_name, list);
    tl_json_set(arena, g->edited, key, edited);
}

static tl_code read_member(tl_arena *arena, const group *g, const char *folder, member *m,
                           tl_error *err)
{
    *m = (member){.name = tl_arena_text(arena, folder, strlen(folder) - 1)};
    TL_TRY(store_at(arena, g->store, tl_arena_printf(arena, "%s%s", g->store->path, folder),
                    &m->store, err));
    TL_TRY(read_document(arena, m->store, tl_zarr2.attributes_key, &m->attributes, &m->generation,
                         err));
    TL_TRY(read_document(arena, m->store, tl_zarr2.metadata_key, &m->metadata, NULL, err));
    return m->metadata
               ? TL_OK
               : read_document(arena, m->store, tl_zarr2.group_key, &m->group_metadata, NULL, err);
}

/* A write that loses a race shows in the next round. */
static tl_code put(tl_update *update, const tl_kvstore *store, const char *key,
                   const tl_json *value, const tl_generation *if_equal, tl_error *err)
{
    TL_TRY(tl_arena_check(&update->arena, TL_OK, err));
    TL_TRY(tl_metadata_put(store, &tl_zarr2, key, value, if_equal, &update->result, err));
    if (!update->result.length) tl_update_lost(update, if_equal);
    update->again = true;
    return TL_OK;
}

/* Makes at most one write. The member is read after the groups, and again after each write, until
 * they agree. So whoever writes last has seen the latest. */
static tl_code track_once(void *folder, tl_update *update, tl_error *err)
{
    tl_arena *arena = &update->arena;
    group g = {.store = update->store};
    member m;
    TL_TRY(read_group(arena, &g, err));
    if (g.document) TL_TRY(climb(arena, &g, err));
    if (!g.path) return TL_OK;
    TL_TRY(read_member(arena, &g, folder, &m, err));
    const tl_json *references = m.metadata ? tl_nczarr_references(m.metadata, m.attributes) : NULL;
    const bool is_group = m.group_metadata && (tl_nczarr_key(m.attributes, TL_NCZARR_GROUP) ||
                                               tl_nczarr_key(m.group_metadata, TL_NCZARR_GROUP));
    const tl_json *joining = references || is_group ? NULL : joining_attributes(arena, &g, &m);
    if (joining) return put(update, m.store, tl_zarr2.attributes_key, joining, &m.generation, err);

    set_lengths(arena, &g, &m, references);
    set_listed(arena, &g, "arrays", m.name, references);
    set_listed(arena, &g, "vars", m.name, references);
    set_listed(arena, &g, "groups", m.name,
               is_group && !tl_nczarr_key(m.attributes, TL_NCZARR_ROOT));
    for (const group *stale = &g; stale; stale = stale->parent)
        if (!tl_json_equal(stale->document, stale->edited))
            return put(update, stale->store, stale->key, stale->edited, &stale->generation, err);
    return TL_OK;
}

tl_code tl_nczarr_track_member(const tl_kvstore *store, const char *folder, tl_error *err)
{
    tl_update update = {.store = store, .key = tl_zarr2.attributes_key, .writes_itself = true};
    return tl_kv_update(&update, track_once, (void *)folder, err);
}
