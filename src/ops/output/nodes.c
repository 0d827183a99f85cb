/* Finds the keys that belong to arrays and groups, so that replacing them harms nothing else. */
#include "ops/output/nodes.h"

#include "array/engine/chunked.h"
#include "array/engine/consolidated.h"
#include "ops/output/destination.h"

enum { DEEPEST = 32 };

const tl_json *tl_node_entry(tl_arena *arena, const char *folder, const tl_format *format,
                             const tl_json *metadata)
{
    tl_json *node = tl_json_object(arena), *plain = tl_json_edit(arena, metadata);
    if (format->attributes_member) tl_json_set(arena, plain, format->attributes_member, NULL);
    tl_json_set_str(arena, node, "folder", folder);
    tl_json_set_str(arena, node, "driver", format->name);
    tl_json_set(arena, node, metadata ? "metadata" : "group",
                metadata ? plain : tl_json_bool(true));
    return node;
}

const tl_json *tl_nodes_join(tl_arena *arena, const tl_json *a, const tl_json *b)
{
    tl_json *all = tl_json_array(arena);
    for (size_t i = 0; i < tl_json_count(a); i++) tl_json_push(arena, all, tl_json_at(a, i));
    for (size_t i = 0; i < tl_json_count(b); i++) tl_json_push(arena, all, tl_json_at(b, i));
    return all;
}

typedef struct finder {
    tl_arena *arena;
    const tl_kvstore *root;
    tl_json *nodes;
} finder;

typedef struct folders {
    tl_arena *arena;
    tl_json *list;
} folders;

static tl_code note_folder(void *arg, const char *key, tl_error *err)
{
    const folders *self = arg;
    if (tl_ends_with(key, "/") && !tl_streq(key, TL_WORK_FOLDER))
        tl_json_push(self->arena, self->list, tl_json_string(self->arena, key));
    return tl_arena_check(self->arena, TL_OK, err);
}

/* `parent` is the format of the group that the folder is in, or NULL for the root. */
static tl_code find_in(const finder *f, const char *folder, const tl_format *parent, int depth,
                       tl_error *err)
{
    const tl_kvstore *store;
    tl_probe found;
    const tl_json *metadata = NULL;
    bool inside = true;
    TL_TRY(tl_subfolder(f->arena, f->root, folder, &store, err));
    TL_TRY(tl_probe_path(
        store, parent ? (const tl_format *const[]){parent, NULL} : tl_folder_formats, &found, err));
    if (!found.format && parent && parent->implicit_groups) found = (tl_probe){parent, true};
    if (!found.format) return TL_OK;
    if (parent) TL_TRY(tl_store_holds(f->root, store, &inside, err));
    if (!inside || depth > DEEPEST)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "%s is a link, so the group that has it is not overwritten",
                       tl_kv_show(store, "").text);
    if (!found.is_group) {
        const tl_code rc =
            tl_kv_get_json(f->arena, store, found.format->metadata_key, &metadata, NULL, err);
        if (rc && rc != TL_DATA_LOSS) return rc;
        if (!tl_json_is(metadata, TL_JSON_OBJECT)) metadata = tl_json_object(f->arena);
    }
    tl_json_push(f->arena, f->nodes, tl_node_entry(f->arena, folder, found.format, metadata));
    folders members = {f->arena, tl_json_array(f->arena)};
    if (found.is_group)
        TL_TRY(tl_kv_list(f->root, folder, &(tl_lister){note_folder, &members, true}, err));
    for (size_t i = 0; i < tl_json_count(members.list); i++)
        TL_TRY(find_in(f, tl_json_at(members.list, i)->text, found.format, depth + 1, err));
    return tl_arena_check(f->arena, TL_OK, err);
}

tl_code tl_nodes_find(tl_arena *arena, const tl_kvstore *store, tl_json *nodes, tl_error *err)
{
    return find_in(&(finder){arena, store, nodes}, "", NULL, 0, err);
}

/* One node, and who is told of its keys. */
typedef struct owner {
    const tl_kvstore *store;
    const tl_lister *lister;
    const char *folder;
    const tl_format *format;
    const tl_json *metadata;     /* NULL for a group. */
    tl_description *description; /* NULL if the metadata is damaged. */
    const char *name;            /* The one key that is asked for, or NULL for the chunks. */
} owner;

static tl_code parse_node(const tl_json *node, owner *o, tl_error *err)
{
    const tl_kind *kind;
    const char *driver = tl_json_get_str(node, "driver");
    o->folder = tl_json_get_str(node, "folder");
    o->metadata = tl_json_get(node, "metadata");
    if (!o->folder || !driver || tl_find_kind(driver, &kind, &o->format, NULL) || !o->format ||
        !o->format->is_chunk_key || (*o->folder && !tl_ends_with(o->folder, "/")))
        return tl_fail(err, TL_DATA_LOSS, "%s is damaged", tl_kv_show(o->store, TL_CLAIM_KEY).text);
    return TL_OK;
}

static bool owns(const owner *o, const char *key)
{
    int64_t cell[TL_MAX_RANK];
    key += strlen(o->folder);
    if (o->name) return tl_streq(key, o->name);
    if (tl_starts_with(key, TL_WORK_FOLDER)) return false;
    if (o->format->collection) return o->format->collection->owns_key(o->metadata, key);
    return o->description ? o->format->cell_of(o->description, key, cell)
                          : o->format->is_chunk_key(key);
}

/* A claim's folders are stored text, which must not lead out of the target. */
static tl_code offer_key(void *arg, const char *key, tl_error *err)
{
    const owner *o = arg;
    if (!owns(o, key)) return TL_OK;
    TL_TRY(tl_kv_wrap(o->store, key, "listing", tl_kv_check_key(o->store, key, err), err));
    return o->lister->found(o->lister->arg, key, err);
}

static tl_code list_metadata(owner *o, tl_error *err)
{
    const tl_format *format = o->format;
    const char *main = o->metadata ? format->metadata_key : format->group_key;
    const char *names[] = {o->metadata ? NULL : format->consolidated_key, main,
                           format->attributes_key};
    if (tl_streq(names[0], main)) names[0] = NULL;
    for (size_t i = 0; i < TL_COUNT(names); i++) {
        if (!(o->name = names[i])) continue;
        tl_arena arena = {0};
        const char *prefix = tl_arena_printf(&arena, "%s%s", o->folder, o->name);
        tl_code rc = tl_arena_check(&arena, TL_OK, err);
        if (!rc) rc = tl_kv_list(o->store, prefix, &(tl_lister){.found = offer_key, .arg = o}, err);
        TL_TRY(tl_arena_finish(&arena, rc, err));
    }
    return TL_OK;
}

static tl_code list_chunks(owner *o, tl_error *err)
{
    if (!o->format->collection &&
        tl_description_create(o->format, o->metadata, NULL, &o->description, err) ==
            TL_RESOURCE_EXHAUSTED)
        return TL_RESOURCE_EXHAUSTED;
    const tl_code rc =
        tl_kv_list(o->store, o->folder, &(tl_lister){.found = offer_key, .arg = o}, err);
    tl_description_release(o->description);
    return rc;
}

tl_code tl_nodes_list(const tl_kvstore *store, const tl_json *nodes, bool metadata,
                      const tl_lister *lister, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        const tl_json *node = tl_json_at(nodes, i);
        owner o = {.store = store, .lister = lister};
        TL_TRY(parse_node(node, &o, err));
        if (metadata && !tl_json_get(node, "scale")) TL_TRY(list_metadata(&o, err));
        if (!metadata && o.metadata) TL_TRY(list_chunks(&o, err));
    }
    return TL_OK;
}

static tl_code list_all(const tl_kvstore *store, const tl_json *nodes, tl_lister lister,
                        tl_error *err)
{
    TL_TRY(tl_nodes_list(store, nodes, true, &lister, err));
    return tl_nodes_list(store, nodes, false, &lister, err);
}

static tl_code count_key(void *count, const char *key, tl_error *err)
{
    ++*(int64_t *)count;
    return TL_OK;
}

tl_code tl_nodes_count(const tl_kvstore *store, const tl_json *nodes, int64_t *out, tl_error *err)
{
    *out = 0;
    return list_all(store, nodes, (tl_lister){.found = count_key, .arg = out}, err);
}

static tl_code check_key(void *store, const char *key, tl_error *err)
{
    return tl_check_key_is_inside(store, key, err);
}

tl_code tl_nodes_check_inside(const tl_kvstore *store, const tl_json *nodes, tl_error *err)
{
    return list_all(store, nodes, (tl_lister){.found = check_key, .arg = (void *)store}, err);
}

/* Through a link a local folder has two parents. One that cannot be read has no copy to mend. */
static tl_code is_in_group(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                           bool *out, tl_error *err)
{
    const char *path = store->path;
    size_t length = strlen(path) - (*path != '\0');
    while (length && path[length - 1] != '/') length--;
    const char *parents[] = {*path ? tl_arena_text(arena, path, length) : NULL,
                             store->kv->ops->base_of ? tl_arena_printf(arena, "%s../", path)
                                                     : NULL};
    *out = false;
    for (size_t i = 0; i < TL_COUNT(parents) && !*out; i++) {
        const tl_kvstore *parent;
        if (!parents[i]) continue;
        TL_TRY(tl_kvstore_at(arena, store, parents[i], &parent, err));
        const tl_code rc = tl_kv_exists(parent, format->group_key, out, err);
        if (rc != TL_PERMISSION_DENIED && rc != TL_INVALID_ARGUMENT) TL_TRY(rc);
    }
    return TL_OK;
}

/* Updates the groups around the store's path with those of the nodes that have this format. */
static tl_code announce(tl_arena *arena, const tl_kvstore *store, const tl_json *nodes,
                        const tl_format *format, tl_error *err)
{
    bool is_member;
    TL_TRY(is_in_group(arena, store, format, &is_member, err));
    if (!is_member) return TL_OK;
    const tl_kvstore **stores = tl_arena_array(arena, nodes->length, sizeof(tl_kvstore *));
    size_t count = 0;
    if (!stores) return tl_no_memory(err);
    for (size_t i = 0; i < nodes->length; i++) {
        owner o = {.store = store};
        TL_TRY(parse_node(tl_json_at(nodes, i), &o, err));
        if (o.format == format) TL_TRY(tl_subfolder(arena, store, o.folder, &stores[count++], err));
    }
    return tl_consolidated_refresh(stores, count, format, err);
}

tl_code tl_nodes_announce(const tl_kvstore *store, const tl_json *nodes, tl_error *err)
{
    const tl_format *done = NULL;
    tl_metadata_note_cut();
    tl_consolidated_note_change(NULL, NULL);
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        owner o = {.store = store};
        tl_arena arena = {0};
        TL_TRY(parse_node(tl_json_at(nodes, i), &o, err));
        if (*o.folder || !o.format->consolidated_key || o.format == done) continue;
        done = o.format;
        TL_TRY(tl_arena_finish(&arena, announce(&arena, store, nodes, done, err), err));
    }
    tl_consolidated_note_change(NULL, NULL);
    return TL_OK;
}
