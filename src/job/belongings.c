/* Finds the keys that belong to arrays and groups, so that replacing them harms nothing else. */
#include "array/chunked.h"
#include "job/destination.h"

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
    tl_survey found;
    const tl_json *metadata = NULL;
    bool inside = true;
    TL_TRY(tl_subfolder(f->arena, f->root, folder, &store, err));
    TL_TRY(tl_survey_path(
        store, parent ? (const tl_format *const[]){parent, NULL} : tl_folder_formats, &found, err));
    if (!found.format && parent && parent->implicit_groups) found = (tl_survey){parent, true};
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

/* One node, and what is done with its keys. */
typedef struct owner {
    const tl_kvstore *store;
    const char *folder;
    const tl_format *format;
    const tl_json *metadata;     /* NULL for a group. */
    tl_description *description; /* NULL if the metadata is damaged. */
    const char *name;            /* The one key that is asked for, or NULL for the chunks. */
    int64_t *count;              /* NULL to delete. */
    bool checks_links;           /* Of what it counts. */
} owner;

static bool owns(void *arg, const char *key)
{
    const owner *o = arg;
    int64_t cell[TL_MAX_RANK];
    key += strlen(o->folder);
    if (o->name) return tl_streq(key, o->name);
    if (o->format->collection) return o->format->collection->owns_key(o->metadata, key);
    return o->description ? o->format->cell_of(o->description, key, cell)
                          : o->format->is_chunk_key(key);
}

static tl_code count_key(void *arg, const char *key, tl_error *err)
{
    const owner *o = arg;
    if (!owns(arg, key)) return TL_OK;
    ++*o->count;
    return o->checks_links ? tl_check_key_is_inside(o->store, key, err) : TL_OK;
}

static tl_code visit_keys(tl_arena *arena, owner *o, const char *name, tl_error *err)
{
    const char *prefix = tl_arena_printf(arena, "%s%s", o->folder, name ? name : "");
    o->name = name;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return o->count ? tl_kv_list(o->store, prefix, &(tl_lister){count_key, o, false}, err)
                    : tl_kv_erase_if(o->store, prefix, owns, o, true, err);
}

static tl_code visit_node(tl_arena *arena, owner o, const tl_json *node, tl_error *err)
{
    const tl_kind *kind;
    const char *driver = tl_json_get_str(node, "driver");
    o.folder = tl_json_get_str(node, "folder");
    o.metadata = tl_json_get(node, "metadata");
    if (!o.folder || !driver || tl_find_kind(driver, &kind, &o.format, NULL) || !o.format ||
        !o.format->is_chunk_key || (*o.folder && !tl_ends_with(o.folder, "/")))
        return tl_fail(err, TL_DATA_LOSS, "%s is damaged", tl_kv_show(o.store, TL_CLAIM_KEY).text);
    const tl_format *format = o.format;
    const char *main = o.metadata ? format->metadata_key : format->group_key;
    const char *names[] = {o.metadata ? NULL : format->consolidated_key, main,
                           format->attributes_key};
    tl_generation result;
    if (tl_streq(names[0], main)) names[0] = NULL;
    /* This also takes it out of the consolidated metadata of the groups around it. */
    for (size_t i = 0; i < TL_COUNT(names) && !tl_json_get(node, "scale"); i++) {
        if (names[i] && !o.count && !*o.folder)
            TL_TRY(tl_metadata_put(o.store, format, names[i], NULL, NULL, &result, err));
        else if (names[i])
            TL_TRY(visit_keys(arena, &o, names[i], err));
    }
    if (!o.metadata) return TL_OK;
    if (!format->collection && tl_description_create(format, o.metadata, NULL, &o.description,
                                                     err) == TL_RESOURCE_EXHAUSTED)
        return TL_RESOURCE_EXHAUSTED;
    const tl_code rc = visit_keys(arena, &o, NULL, err);
    tl_description_release(o.description);
    return rc;
}

static tl_code visit_nodes(owner o, const tl_json *nodes, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        tl_arena arena = {0};
        TL_TRY(tl_arena_finish(&arena, visit_node(&arena, o, tl_json_at(nodes, i), err), err));
    }
    return TL_OK;
}

tl_code tl_nodes_count(const tl_kvstore *store, const tl_json *nodes, int64_t *out, tl_error *err)
{
    *out = 0;
    return visit_nodes((owner){store, .count = out}, nodes, err);
}

tl_code tl_nodes_check_inside(const tl_kvstore *store, const tl_json *nodes, tl_error *err)
{
    return visit_nodes((owner){store, .count = &(int64_t){0}, .checks_links = true}, nodes, err);
}

tl_code tl_nodes_erase(const tl_kvstore *store, const tl_json *nodes, tl_error *err)
{
    const tl_code rc = visit_nodes((owner){store}, nodes, err);
    tl_metadata_note_change();
    return rc;
}
