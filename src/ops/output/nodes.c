/* Finds the keys that belong to arrays and groups, so that replacing them harms nothing else. */
#include "ops/output/nodes.h"

#include <stdlib.h>

#include "array/engine/consolidated.h"
#include "ops/output/destination.h"
#include "platform/lock.h"

enum { DEEPEST = 32, FOLDERS_AT_ONCE = 128, KEYS_AT_ONCE = 4000, LISTINGS_AT_ONCE = 64 };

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

/* ---- Finding nodes ---- */

/* Folders of one depth, which are examined at once. */
typedef struct level {
    tl_arena *arena; /* Under the lock. */
    const tl_kvstore *root;
    tl_probe at_root;
    int depth;
    const tl_json_item *folders;
    /* For each of those: its node or NULL, and its folders. */
    const tl_json *nodes[FOLDERS_AT_ONCE], *members[FOLDERS_AT_ONCE];
} level;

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

/* Sets `metadata` to NULL if there is none, and to no object if it is damaged. */
static tl_code read_metadata(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                             const tl_json **metadata, tl_error *err)
{
    const tl_code rc = tl_read_json(arena, store, format->metadata_key, metadata, NULL, err);
    if (rc == TL_DATA_LOSS) *metadata = &tl_json_null;
    return rc == TL_DATA_LOSS ? TL_OK : rc;
}

/* A member has the format of its group. Most are arrays, which one request tells. */
static tl_code identify_member(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                               tl_probe *found, const tl_json **metadata, tl_error *err)
{
    TL_TRY(read_metadata(arena, store, format, metadata, err));
    const bool has_one_key = tl_streq(format->metadata_key, format->group_key);
    if (tl_json_is(*metadata, TL_JSON_OBJECT))
        *found =
            (tl_probe){.format = format, .is_group = has_one_key && format->is_group(*metadata)};
    else
        TL_TRY(tl_probe_path(store, (const tl_format *const[]){format, NULL}, found, err));
    if (!found->format && format->implicit_groups)
        *found = (tl_probe){.format = format, .is_group = true};
    return TL_OK;
}

static tl_code examine_folder(level *l, tl_arena *arena, int64_t index, tl_error *err)
{
    const char *folder = l->folders[index].value->text;
    const tl_kvstore *store;
    const tl_json *metadata = NULL;
    tl_probe found = l->at_root;
    bool inside = true;
    TL_TRY(tl_subfolder(arena, l->root, folder, &store, err));
    if (l->depth)
        TL_TRY(identify_member(arena, store, found.format, &found, &metadata, err));
    else if (!found.is_group)
        TL_TRY(read_metadata(arena, store, found.format, &metadata, err));
    if (!found.format) return TL_OK;
    if (l->depth) TL_TRY(tl_store_holds(l->root, store, &inside, err));
    if (!inside || l->depth > DEEPEST)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "%s is a link, so the group that has it is not overwritten",
                       tl_kv_show(store, "").text);
    if (!tl_json_is(metadata, TL_JSON_OBJECT)) metadata = tl_json_object(arena);
    const tl_json *node =
        tl_node_entry(arena, folder, found.format, found.is_group ? NULL : metadata);
    folders members = {.arena = arena, .list = tl_json_array(arena)};
    if (found.is_group)
        TL_TRY(tl_kv_list(l->root, folder,
                          &(tl_lister){.found = note_folder, .arg = &members, .shallow = true},
                          err));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    tl_lock(l);
    l->nodes[index] = tl_json_copy(l->arena, node, false);
    l->members[index] = tl_json_copy(l->arena, members.list, false);
    tl_unlock(l);
    return TL_OK;
}

static tl_code find_in_folder(void *arg, int64_t index, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(&arena, examine_folder(arg, &arena, index, err), err);
}

/* It goes down after each batch, so that a loop of links meets the limit before it multiplies. */
static tl_code find_in(const level *above, const tl_json *all, tl_json *nodes, tl_error *err)
{
    for (size_t first = 0; first < tl_json_count(all); first += FOLDERS_AT_ONCE) {
        const size_t count = (size_t)tl_min(FOLDERS_AT_ONCE, (int64_t)(all->length - first));
        level l = {.arena = above->arena,
                   .root = above->root,
                   .at_root = above->at_root,
                   .depth = above->depth + 1,
                   .folders = all->items + first};
        tl_json *below = tl_json_array(l.arena);
        TL_TRY(tl_for_each_member(count, 256 * TL_KIB, find_in_folder, &l, err));
        for (size_t i = 0; i < count; i++) {
            if (l.nodes[i]) tl_json_push(l.arena, nodes, l.nodes[i]);
            for (size_t k = 0; k < tl_json_count(l.members[i]); k++)
                tl_json_push(l.arena, below, tl_json_at(l.members[i], k));
        }
        TL_TRY(find_in(&l, below, nodes, err));
    }
    return tl_arena_check(above->arena, TL_OK, err);
}

tl_code tl_nodes_find(tl_arena *arena, const tl_kvstore *store, tl_probe root, tl_json *nodes,
                      tl_error *err)
{
    const level top = {.arena = arena, .root = store, .at_root = root, .depth = -1};
    return root.format ? find_in(&top, tl_json_literal(arena, "[\"\"]"), nodes, err) : TL_OK;
}

/* ---- Visiting their keys ---- */

typedef struct owner {
    const tl_kvstore *store;
    const char *folder;
    const tl_format *format;
    const tl_json *metadata;     /* NULL for a group. */
    tl_description *description; /* While its chunks are listed. NULL if the metadata is damaged. */
    struct owner *next;          /* Another node in the same folder. */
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
    if (tl_starts_with(key, TL_WORK_FOLDER)) return false;
    if (o->format->collection) return o->format->collection->owns_key(o->metadata, key);
    return o->description ? o->format->cell_of(o->description, key, cell)
                          : o->format->is_chunk_key(key);
}

/* One listing: for a key of metadata, or for the chunks in a folder. */
typedef struct search {
    struct visit *visit;
    const char *prefix;
    owner *owners; /* NULL for metadata. */
    /* For metadata. Keys of one rank may change in any order. */
    int64_t rank, position;
    bool is_found;
    tl_generation listed, found;
} search;

typedef struct visit {
    const tl_kvstore *store;
    tl_keys_visitor visitor;
    void *arg;
    const char *witness; /* Optional. Its search only checks that the store lists its keys. */
    tl_arena arena;
    tl_table by_prefix; /* The searches. */
    search **searches;
    /* The batch, under the latch. */
    tl_latch latch;
    tl_arena texts;
    const char **keys;
    tl_generation *generations;
    int64_t count, limit;
} visit;

static tl_code flush_batch(visit *v, tl_error *err)
{
    const tl_node_keys batch = {.keys = v->keys, .generations = v->generations, .count = v->count};
    tl_code rc = tl_arena_check(&v->texts, TL_OK, err);
    if (!rc && v->count) rc = v->visitor(v->arg, batch, err);
    tl_arena_free(&v->texts);
    v->count = 0;
    return rc;
}

/* A claim's folders are stored text, which must not lead out of the target. */
static tl_code add_to_batch(visit *v, const char *key, const tl_generation *generation,
                            tl_error *err)
{
    TL_TRY(tl_kv_wrap(v->store, key, "listing", tl_kv_check_key(v->store, key, err), err));
    TL_TRY(tl_latch_take(&v->latch, err));
    v->keys[v->count] = tl_arena_copy(&v->texts, key);
    v->generations[v->count] = *generation;
    const tl_code rc = ++v->count == v->limit ? flush_batch(v, err) : TL_OK;
    tl_latch_give(&v->latch);
    return rc;
}

static tl_code offer_key(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    if (!s->owners && tl_streq(key, s->prefix)) {
        s->is_found = true;
        s->found = s->listed;
    }
    const owner *o = s->owners;
    while (o && !owns(o, key)) o = o->next;
    return o ? add_to_batch(s->visit, key, &s->listed, err) : TL_OK;
}

static tl_code run_search(void *searches, int64_t index, tl_error *err)
{
    search *s = ((search **)searches)[index];
    const tl_kvstore *store = s->visit->store;
    if (tl_streq(s->prefix, s->visit->witness)) return tl_kv_check_listing(store, s->prefix, err);
    const tl_lister lister = {.found = offer_key,
                              .arg = s,
                              .generation = store->kv->ops->lists_generations ? &s->listed : NULL};
    tl_code rc = TL_OK;
    for (owner *o = s->owners; o && !rc; o = o->next)
        if (!o->format->collection &&
            tl_description_create(o->format, o->metadata, NULL, &o->description, err) ==
                TL_RESOURCE_EXHAUSTED)
            rc = TL_RESOURCE_EXHAUSTED;
    if (!rc) rc = tl_kv_list(store, s->prefix, &lister, err);
    for (const owner *o = s->owners; o; o = o->next) tl_description_release(o->description);
    return rc;
}

/* Several nodes may ask for the same listing. NULL if memory has run out. */
static search *search_for(visit *v, const char *prefix)
{
    tl_entry *entry = tl_table_insert(&v->by_prefix, prefix, strlen(prefix));
    if (!entry || entry->value) return entry ? entry->value : NULL;
    search *s = entry->value = tl_arena_zeroed(&v->arena, sizeof *s);
    if (s) *s = (search){.visit = v, .prefix = entry->key, .position = (int64_t)v->by_prefix.count};
    return s;
}

static tl_code search_metadata(visit *v, const owner *o, tl_error *err)
{
    const tl_format *format = o->format;
    const char *main = o->metadata ? format->metadata_key : format->group_key;
    const char *names[] = {o->metadata ? NULL : format->consolidated_key, main,
                           format->attributes_key};
    size_t depth = 0;
    for (const char *at = o->folder; *at; at++) depth += *at == '/';
    for (size_t i = 0; i < TL_COUNT(names); i++) {
        if (!names[i]) continue;
        search *s = search_for(v, tl_arena_printf(&v->arena, "%s%s", o->folder, names[i]));
        if (!s) return tl_no_memory(err);
        s->rank = (int64_t)(depth * TL_COUNT(names) + i);
    }
    return tl_arena_check(&v->arena, TL_OK, err);
}

static tl_code search_chunks(visit *v, owner *o, tl_error *err)
{
    search *s = search_for(v, o->folder);
    if (!s) return tl_no_memory(err);
    o->next = s->owners;
    s->owners = o;
    return TL_OK;
}

static int compare_searches(const void *a, const void *b)
{
    const search *x = *(search *const *)a, *y = *(search *const *)b;
    const int64_t order = x->rank != y->rank ? x->rank - y->rank : x->position - y->position;
    return (order > 0) - (order < 0);
}

static tl_code plan_searches(visit *v, const tl_json *nodes, bool metadata, tl_error *err)
{
    if (v->witness && !search_for(v, v->witness)) return tl_no_memory(err);
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        const tl_json *node = tl_json_at(nodes, i);
        owner *o = tl_arena_zeroed(&v->arena, sizeof *o);
        if (!o) return tl_no_memory(err);
        o->store = v->store;
        TL_TRY(parse_node(node, o, err));
        if (metadata && !tl_json_get(node, "scale")) TL_TRY(search_metadata(v, o, err));
        if (!metadata && o->metadata) TL_TRY(search_chunks(v, o, err));
    }
    v->searches = tl_arena_array(&v->arena, v->by_prefix.count, sizeof(search *));
    v->keys = tl_arena_array(&v->arena, (size_t)v->limit, sizeof *v->keys);
    v->generations = tl_arena_array(&v->arena, (size_t)v->limit, sizeof *v->generations);
    TL_TRY(tl_arena_check(&v->arena, TL_OK, err));
    size_t count = 0;
    for (const tl_entry *entry = v->by_prefix.oldest; entry; entry = entry->newer)
        v->searches[count++] = entry->value;
    qsort(v->searches, count, sizeof(search *), compare_searches);
    return TL_OK;
}

/* Listings wait while a batch is visited, so they must leave room for the visitor's own loops. */
static tl_code run_searches(visit *v, tl_error *err)
{
    const size_t count = v->by_prefix.count;
    const int64_t cost =
        tl_kv_is_service(v->store) ? tl_pool_budget() / 4 / LISTINGS_AT_ONCE : TL_ALONE;
    for (size_t first = 0; first < count; first += LISTINGS_AT_ONCE)
        TL_TRY(tl_for_each_member((size_t)tl_min(LISTINGS_AT_ONCE, (int64_t)(count - first)), cost,
                                  run_search, v->searches + first, err));
    for (size_t i = 0; i < count; i++) {
        const search *s = v->searches[i];
        if (i && s->rank != v->searches[i - 1]->rank) TL_TRY(flush_batch(v, err));
        if (s->is_found) TL_TRY(add_to_batch(v, s->prefix, &s->found, err));
    }
    return flush_batch(v, err);
}

static tl_code visit_nodes(visit v, const tl_json *nodes, bool metadata, tl_error *err)
{
    if (!tl_json_count(nodes)) return TL_OK;
    v.limit = metadata && !tl_kv_is_service(v.store) ? 1 : KEYS_AT_ONCE;
    tl_code rc = plan_searches(&v, nodes, metadata, err);
    if (!rc) rc = run_searches(&v, err);
    tl_table_clear(&v.by_prefix, NULL);
    tl_arena_free(&v.texts);
    return tl_arena_finish(&v.arena, rc, err);
}

tl_code tl_nodes_visit(const tl_kvstore *store, const tl_json *nodes, bool metadata,
                       tl_keys_visitor visitor, void *arg, tl_error *err)
{
    return visit_nodes((visit){.store = store, .visitor = visitor, .arg = arg}, nodes, metadata,
                       err);
}

tl_code tl_nodes_visit_metadata(const tl_kvstore *store, const tl_json *nodes, const char *witness,
                                tl_keys_visitor visitor, void *arg, tl_error *err)
{
    return visit_nodes((visit){.store = store, .visitor = visitor, .arg = arg, .witness = witness},
                       nodes, true, err);
}

tl_code tl_nodes_visit_all(const tl_kvstore *store, const tl_json *nodes, tl_keys_visitor visitor,
                           void *arg, tl_error *err)
{
    TL_TRY(tl_nodes_visit(store, nodes, true, visitor, arg, err));
    return tl_nodes_visit(store, nodes, false, visitor, arg, err);
}

static tl_code count_keys(void *count, tl_node_keys batch, tl_error *err)
{
    *(int64_t *)count += batch.count;
    return TL_OK;
}

tl_code tl_nodes_count(const tl_kvstore *store, const tl_json *nodes, int64_t *out, tl_error *err)
{
    *out = 0;
    return tl_nodes_visit_all(store, nodes, count_keys, out, err);
}

static tl_code check_keys(void *arg, tl_node_keys batch, tl_error *err)
{
    const tl_kvstore *store = arg;
    for (int64_t i = 0; i < batch.count; i++)
        TL_TRY(tl_jobs_of_store(store)->check_inside(store, batch.keys[i], err));
    return TL_OK;
}

tl_code tl_nodes_check_inside(const tl_kvstore *store, const tl_json *nodes, tl_error *err)
{
    return tl_jobs_of_store(store)->check_inside
               ? tl_nodes_visit_all(store, nodes, check_keys, (void *)store, err)
               : TL_OK;
}

/* ---- Announcing them ---- */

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
