/* Looks up and lists the members of groups. */
#include "group/catalog.h"

#include <stdlib.h>

#include "array/engine/chunked.h"
#include "group/concat/concat.h"
#include "kv/read_set.h"
#include "kv/txn/transaction.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "spec/containers.h"
#include "spec/spec.h"

/* One reading of the consolidated metadata. */
typedef struct tl_snapshot {
    tl_refs refs;
    tl_arena arena;
    _Atomic uint64_t changes; /* How many it is known to have outlasted. */
    double time;              /* Monotonic, before it was read. */
    tl_consolidated read;
    tl_table by_key;
    tl_table by_group; /* For a group's folder, an array of the keys in its members' folders. */
} tl_snapshot;

static void release_snapshot(void *arg)
{
    tl_snapshot *snapshot = arg;
    if (!snapshot || !tl_unref(&snapshot->refs)) return;
    tl_consolidated_unwatch();
    tl_table_clear(&snapshot->by_key, NULL);
    tl_table_clear(&snapshot->by_group, NULL);
    tl_arena_free(&snapshot->arena);
    free(snapshot);
}

static tl_code index_copy(tl_snapshot *s, const tl_json_item *copy, tl_error *err)
{
    const char *key = copy->key->text, *end = strrchr(key, '/');
    tl_entry *entry = tl_table_insert(&s->by_key, key, strlen(key));
    if (!entry) return tl_no_memory(err);
    entry->value = (void *)copy->value;
    if (!end) return TL_OK;
    while (end > key && end[-1] != '/') end--;
    entry = tl_table_insert(&s->by_group, key, (size_t)(end - key));
    if (!entry) return tl_no_memory(err);
    if (!entry->value) entry->value = tl_json_array(&s->arena);
    tl_json_push(&s->arena, entry->value, copy->key);
    return tl_arena_check(&s->arena, TL_OK, err);
}

/* The arena holds it. */
static tl_code take_snapshot(const tl_catalog *catalog, tl_arena *arena, tl_snapshot **out,
                             tl_error *err)
{
    tl_snapshot *s = *out = calloc(1, sizeof *s);
    if (!s) return tl_no_memory(err);
    s->refs = 1;
    s->changes = tl_consolidated_watch();
    s->time = tl_os_monotonic();
    TL_TRY(tl_arena_adopt(arena, s, release_snapshot, err));
    TL_TRY(tl_consolidated_read(&s->arena, catalog->root, catalog->format, &s->read, err));
    for (size_t i = 0; i < tl_json_count(s->read.copies); i++)
        TL_TRY(index_copy(s, &s->read.copies->items[i], err));
    return TL_OK;
}

static void install(tl_catalog *catalog, tl_snapshot *snapshot)
{
    if (snapshot) tl_ref(&snapshot->refs);
    tl_lock(catalog);
    tl_snapshot *old = catalog->snapshot;
    catalog->snapshot = snapshot;
    tl_unlock(catalog);
    release_snapshot(old);
}

/* A process sees its own changes. Those of others show when the group is opened again. */
static tl_code current_snapshot(tl_catalog *catalog, tl_arena *arena, tl_snapshot **out,
                                tl_error *err)
{
    tl_lock(catalog);
    *out = tl_txn_op_current() ? NULL : catalog->snapshot;
    if (*out) tl_ref(&(*out)->refs);
    tl_unlock(catalog);
    if (!*out) return TL_OK;
    TL_TRY(tl_arena_adopt(arena, *out, release_snapshot, err));
    if (!tl_consolidated_has_changed(catalog->root, &(*out)->changes)) return TL_OK;
    TL_TRY(take_snapshot(catalog, arena, out, err));
    if (!(*out)->read.copies) *out = NULL;
    install(catalog, *out);
    return TL_OK;
}

double tl_catalog_time(tl_catalog *catalog)
{
    tl_lock(catalog);
    const double time = catalog->snapshot ? catalog->snapshot->time : tl_os_monotonic();
    tl_unlock(catalog);
    return time;
}

tl_code tl_catalog_get(tl_catalog *catalog, tl_arena *arena, const char *folder, const char *name,
                       const tl_json **out, tl_error *err)
{
    const char *key = tl_arena_printf(arena, "%s%s", folder, name);
    tl_snapshot *snapshot;
    TL_TRY(tl_arena_check(arena, current_snapshot(catalog, arena, &snapshot, err), err));
    if (!snapshot) return tl_kv_get_json(arena, catalog->root, key, out, NULL, err);
    const tl_entry *entry = tl_table_find(&snapshot->by_key, key, strlen(key));
    *out = entry ? entry->value : NULL;
    return TL_OK;
}

static tl_node_kind kind_of(const tl_format *format, const tl_json *metadata)
{
    if (!metadata) return TL_NO_NODE;
    return tl_streq(format->metadata_key, format->group_key) && format->is_group(metadata)
               ? TL_GROUP_NODE
               : TL_ARRAY_NODE;
}

static tl_code note_any(void *kind, const char *key, tl_error *err)
{
    *(tl_node_kind *)kind = TL_GROUP_NODE;
    return TL_ABORTED;
}

/* Where every folder is a group, those that hold an array's chunks are not. */
static tl_code find_implicit(tl_catalog *catalog, tl_arena *arena, const char *folder,
                             tl_node_kind *kind, tl_error *err)
{
    const tl_format *format = catalog->format;
    for (size_t length = strcspn(folder, "/") + 1; length < strlen(folder);
         length += strcspn(folder + length, "/") + 1) {
        const tl_json *metadata;
        TL_TRY(tl_catalog_get(catalog, arena, tl_arena_text(arena, folder, length),
                              format->metadata_key, &metadata, err));
        if (kind_of(format, metadata) == TL_ARRAY_NODE) return TL_OK;
    }
    tl_code rc = tl_kv_list(catalog->root, folder,
                            &(tl_lister){.found = note_any, .arg = kind, .shallow = true}, err);
    return *kind || rc == TL_UNIMPLEMENTED ? TL_OK
                                           : tl_kv_wrap(catalog->root, folder, "listing", rc, err);
}

tl_code tl_catalog_find(tl_catalog *catalog, tl_arena *arena, const char *folder,
                        tl_node_kind *kind, const tl_json **metadata, tl_error *err)
{
    const tl_format *format = catalog->format;
    const tl_json *marker;
    TL_TRY(tl_catalog_get(catalog, arena, folder, format->metadata_key, metadata, err));
    *kind = kind_of(format, *metadata);
    if (*kind) return TL_OK;
    if (format->implicit_groups) return find_implicit(catalog, arena, folder, kind, err);
    if (tl_streq(format->metadata_key, format->group_key)) return TL_OK;
    TL_TRY(tl_catalog_get(catalog, arena, folder, format->group_key, &marker, err));
    if (marker) *kind = TL_GROUP_NODE;
    return TL_OK;
}

static tl_code examine_root(tl_catalog *catalog, tl_arena *arena, bool use_consolidated,
                            tl_node_kind *kind, tl_error *err)
{
    const tl_format *format = catalog->format;
    const tl_json *metadata;
    if (use_consolidated) {
        tl_snapshot *snapshot;
        TL_TRY(take_snapshot(catalog, arena, &snapshot, err));
        if (snapshot->read.copies) install(catalog, snapshot);
        if (tl_streq(format->consolidated_key, format->metadata_key)) {
            *kind = kind_of(format, snapshot->read.document);
            return TL_OK;
        }
    }
    return tl_catalog_find(catalog, arena, "", kind, &metadata, err);
}

tl_code tl_catalog_open(const tl_kvstore *root, const tl_format *format, bool use_consolidated,
                        tl_catalog **out, tl_node_kind *kind, tl_error *err)
{
    tl_catalog *catalog = *out = malloc(sizeof *catalog);
    if (!catalog) return tl_no_memory(err);
    *catalog = (tl_catalog){
        .refs = 1, .root = tl_kvstore_retain(root), .format = format, .snapshot = NULL};
    tl_arena arena = {0};
    tl_code rc =
        tl_arena_finish(&arena, examine_root(catalog, &arena, use_consolidated, kind, err), err);
    if (!rc) return TL_OK;
    tl_catalog_release(catalog);
    *out = NULL;
    return rc;
}

tl_code tl_catalog_of_container(tl_container *container, tl_catalog **out, tl_error *err)
{
    *out = malloc(sizeof **out);
    if (!*out) return tl_no_memory(err);
    tl_ref(&container->refs);
    **out = (tl_catalog){.refs = 1,
                         .root = tl_kvstore_retain(container->store),
                         .format = container->format,
                         .container = container};
    return TL_OK;
}

tl_code tl_catalog_of_joined(tl_joined *joined, tl_catalog **out, tl_error *err)
{
    static const tl_format format = {.name = "concat"};
    *out = malloc(sizeof **out);
    if (!*out) return tl_no_memory(err);
    tl_ref(&joined->refs);
    **out = (tl_catalog){
        .refs = 1, .root = tl_kvstore_retain(joined->store), .format = &format, .joined = joined};
    return TL_OK;
}

void tl_catalog_release(void *arg)
{
    tl_catalog *catalog = arg;
    if (!catalog || !tl_unref(&catalog->refs)) return;
    release_snapshot(catalog->snapshot);
    tl_container_release(catalog->container);
    tl_joined_release(catalog->joined);
    tl_kvstore_release(catalog->root);
    free(catalog);
}

bool tl_is_member_name(const tl_format *format, const char *name)
{
    const char *const taken[] = {"",
                                 ".",
                                 "..",
                                 format->metadata_key,
                                 format->group_key,
                                 format->attributes_key,
                                 format->consolidated_key};
    static const char private_end[] = TL_PRIVATE_SUFFIX;
    for (const size_t end_length = strlen(private_end);; name++) {
        const size_t length = strcspn(name, "/");
        if (length + 1 == strlen(TL_WORK_FOLDER) && strncmp(name, TL_WORK_FOLDER, length) == 0)
            return false;
        for (size_t i = 0; i < TL_COUNT(taken); i++)
            if (taken[i] && strlen(taken[i]) == length && tl_starts_with(name, taken[i]))
                return false;
        name += length;
        if (length >= end_length && tl_starts_with(name - end_length, private_end)) return false;
        if (!*name) return true;
    }
}

typedef struct listing {
    tl_catalog *catalog;
    tl_arena *arena;
    const char *folder;
    tl_json *candidates; /* The folders below it. */
    const char **names;  /* The same, sorted. */
    tl_node_kind *kinds;
    bool may_guess;
} listing;

/* Our own private folders are hidden ones. */
static bool may_be_member(const void *arg, const char *key)
{
    const char *name = key + strlen(key) - (*key != '\0');
    if (*name != '/') return false;
    while (name > key && name[-1] != '/') name--;
    return *name != '/' && !tl_streq(name, "./") && !tl_streq(name, "../") &&
           !tl_streq(name, TL_WORK_FOLDER) &&
           !(*name == '.' && tl_ends_with(name, TL_PRIVATE_SUFFIX "/"));
}

/* Another program may have made such a member. A job must not pass it over in silence. */
static tl_code refuse_reserved(const listing *l, const char *folder, tl_error *err)
{
    const tl_format *format = l->catalog->format;
    const tl_kvstore *root = l->catalog->root, *store;
    tl_probe found;
    if (!root->kv->read_set || !may_be_member(NULL, folder)) return TL_OK;
    TL_TRY(tl_kvstore_at(l->arena, root, tl_arena_printf(l->arena, "%s%s", root->path, folder),
                         &store, err));
    TL_TRY(tl_probe_path(store, (const tl_format *const[]){format, NULL}, &found, err));
    return found.format ? tl_fail(err, TL_FAILED_PRECONDITION,
                                  "The name of the member %s is reserved; rename it",
                                  tl_kv_show(store, "").text)
                        : TL_OK;
}

static tl_code note_folder(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    const char *name = key + strlen(l->folder);
    const size_t length = strcspn(name, "/");
    if (!name[length] || strchr(name + length + 1, '/')) return TL_OK;
    if (tl_is_member_name(l->catalog->format, tl_arena_text(l->arena, name, length)))
        tl_json_push(l->arena, l->candidates,
                     tl_json_scalar(l->arena, TL_JSON_STRING, name, length + 1));
    else
        TL_TRY(refuse_reserved(l, tl_arena_text(l->arena, key, (size_t)(name - key) + length + 1),
                               err));
    return tl_arena_check(l->arena, TL_OK, err);
}

static tl_code list_folders(listing *l, tl_error *err)
{
    const tl_kvstore *root = l->catalog->root;
    const char *witness =
        tl_arena_printf(l->arena, "%s%s", l->folder, l->catalog->format->group_key);
    const tl_lister lister = {
        .found = note_folder, .arg = l, .shallow = true, .with_reserved = true};
    TL_TRY(tl_arena_check(l->arena, TL_OK, err));
    const tl_code rc = tl_read_set_list(root, l->folder, witness,
                                        (tl_key_filter){.accepts = may_be_member}, &lister, err);
    return tl_kv_wrap(root, l->folder, "listing", rc, err);
}

/* A member with damaged metadata is listed, so that opening it can say what is wrong. */
static tl_code classify(void *arg, int64_t index, tl_error *err)
{
    const listing *l = arg;
    tl_arena arena = {0};
    const tl_json *metadata;
    const char *name = l->names[index];
    /* The slash of a group changes its place only among the names that start with its own. */
    if (l->may_guess && (!index || strncmp(l->names[index - 1], name, strlen(name) - 1) != 0)) {
        l->kinds[index] = TL_ARRAY_NODE;
        return TL_OK;
    }
    const char *folder = tl_arena_printf(&arena, "%s%s", l->folder, name);
    tl_code rc = tl_catalog_find(l->catalog, &arena, folder, &l->kinds[index], &metadata, err);
    if (rc == TL_DATA_LOSS) l->kinds[index] = TL_ARRAY_NODE;
    return tl_arena_finish(&arena, rc == TL_DATA_LOSS ? TL_OK : rc, err);
}

/* The names may outlive the container. */
static tl_code list_contained(const tl_container *container, tl_arena *arena, const char *folder,
                              tl_key_list *out, tl_error *err)
{
    TL_TRY(container->format->container->list(container, arena, folder, out, err));
    const char **names = tl_arena_array(arena, out->count + 1, sizeof *names);
    for (size_t i = 0; names && i < out->count; i++) names[i] = tl_arena_copy(arena, out->keys[i]);
    out->keys = names;
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code list(tl_catalog *catalog, tl_arena *arena, const char *folder, bool may_guess,
                    tl_key_list *out, tl_error *err)
{
    if (catalog->container) return list_contained(catalog->container, arena, folder, out, err);
    if (catalog->joined) return tl_joined_list(catalog->joined, arena, folder, out, err);
    listing l = {
        .catalog = catalog, .arena = arena, .folder = folder, .candidates = tl_json_array(arena)};
    tl_snapshot *snapshot;
    TL_TRY(tl_arena_check(arena, current_snapshot(catalog, arena, &snapshot, err), err));
    if (!snapshot) TL_TRY(list_folders(&l, err));
    const tl_entry *keys =
        snapshot ? tl_table_find(&snapshot->by_group, folder, strlen(folder)) : NULL;
    for (size_t i = 0; keys && i < tl_json_count(keys->value); i++)
        TL_TRY(note_folder(&l, tl_json_at(keys->value, i)->text, err));

    const size_t count = l.candidates->length;
    const char **names = l.names = tl_arena_array(arena, count + 1, sizeof *names);
    l.kinds = tl_arena_array(arena, count + 1, sizeof *l.kinds);
    if (!names || !l.kinds) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) names[i] = tl_json_at(l.candidates, i)->text;
    qsort(names, count, sizeof *names, tl_compare_names);
    l.may_guess = may_guess && !snapshot;
    TL_TRY(tl_parallel_for((int64_t)count, 64 * TL_KIB, classify, &l, err));
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        if (l.kinds[i])
            names[found++] =
                tl_arena_text(arena, names[i], strlen(names[i]) - (l.kinds[i] == TL_ARRAY_NODE));
    qsort(names, found, sizeof *names, tl_compare_names);
    *out = (tl_key_list){0, names};
    for (size_t i = 0; i < found; i++)
        if (!out->count || !tl_streq(names[out->count - 1], names[i]))
            names[out->count++] = names[i];
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_catalog_list(tl_catalog *catalog, tl_arena *arena, const char *folder, tl_key_list *out,
                        tl_error *err)
{
    return list(catalog, arena, folder, false, out, err);
}

tl_code tl_catalog_list_candidates(tl_catalog *catalog, tl_arena *arena, const char *folder,
                                   tl_key_list *out, tl_error *err)
{
    return list(catalog, arena, folder, true, out, err);
}
