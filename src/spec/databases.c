/* Finds the databases, such as OCDBT's, that lie at a path or around it. */
#include "kv/read_set.h"
#include "spec/search.h"

/* A key that shows a folder to be a database. */
typedef struct tl_marker {
    const tl_kvstore *folder;
    const tl_kv_ops *adapter;
    const char *key;
    bool is_above; /* The folder is not the place, but holds it. */
    bool exists;
    struct tl_marker *next;
} marker;

static tl_code add_markers(tl_arena *arena, const tl_kvstore *folder, bool is_above, marker **list,
                           tl_error *err)
{
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops; ops++)
        for (const char *const *key = (*ops)->markers; key && *key; key++) {
            /* try_enclosing_database has looked for these. */
            if (is_above && (*ops)->owns_folder && !tl_kv_reaches_remote(folder->kv)) break;
            marker *m = tl_arena_array(arena, 1, sizeof *m);
            if (!m) return tl_no_memory(err);
            *m = (marker){.folder = folder,
                          .adapter = *ops,
                          .key = *key,
                          .is_above = is_above,
                          .next = *list};
            *list = m;
        }
    return TL_OK;
}

/* Nothing is created on a web server. The top of a file system is taken for no database. */
static tl_code add_markers_above(tl_arena *arena, const tl_kvstore *place, marker **list,
                                 tl_error *err)
{
    const char *path = place->path;
    if (tl_kvstore_base(place) || place->kv->ops->lacks_listing) return TL_OK;
    for (size_t end = 0; path[end]; end++) {
        const tl_kvstore *folder;
        if (end ? path[end - 1] != '/' || end == 1 : !tl_kv_is_service(place)) continue;
        TL_TRY(tl_kvstore_at(arena, place, tl_arena_text(arena, path, end), &folder, err));
        TL_TRY(add_markers(arena, folder, true, list, err));
    }
    return TL_OK;
}

/* The folders above a place may be anybody's, so failing to read one means only that it is no
 * database, unless another try might tell. */
static tl_code unless_foreign(tl_code code)
{
    return code == TL_RESOURCE_EXHAUSTED || code == TL_UNAVAILABLE ||
                   code == TL_DEADLINE_EXCEEDED || code == TL_CANCELLED
               ? code
               : TL_OK;
}

static tl_code look_for_marker(void *markers, int64_t index, tl_error *err)
{
    marker *m = ((marker **)markers)[index];
    const tl_code rc = tl_kv_exists(m->folder, m->key, &m->exists, err);
    if (m->is_above) return unless_foreign(rc);
    return tl_kv_may_hide_absence(m->folder, rc) ? TL_OK : rc;
}

/* It takes one round trip. */
static tl_code look_for_markers(tl_search *s, marker *list, tl_error *err)
{
    size_t count = 0;
    for (const marker *m = list; m; m = m->next) count++;
    marker **all = tl_arena_array(s->arena, count + 1, sizeof(marker *));
    if (!all) return tl_no_memory(err);
    s->markers = list;
    for (size_t i = 0; i < count; i++, list = list->next) all[i] = list;
    return tl_parallel_for((int64_t)count, tl_kv_reaches_remote(s->store->kv) ? 0 : TL_ALONE,
                           look_for_marker, (void *)all, err);
}

/* If something is to be created, remote folders above are examined at the same time. */
tl_code tl_search_examine_folder(tl_search *s, const tl_kv_ops **adapter, tl_error *err)
{
    tl_search folder = *s;
    marker *list = NULL;
    *adapter = NULL;
    TL_TRY(tl_search_move_to_folder(&folder, err));
    if (s->creating && tl_kv_reaches_remote(s->store->kv))
        TL_TRY(add_markers_above(s->arena, folder.store, &list, err));
    TL_TRY(add_markers(s->arena, folder.store, false, &list, err));
    const tl_code rc = look_for_markers(s, list, err);
    /* The list is in reverse, so the first store of the registry wins. */
    for (const marker *m = list; m && !m->is_above; m = m->next)
        if (m->exists) *adapter = m->adapter;
    if (*adapter) *s = folder;
    return *adapter ? TL_OK : rc;
}

static tl_code holds_node(tl_search s, bool *out, tl_error *err)
{
    TL_TRY(tl_search_move_to_folder(&s, err));
    TL_TRY(tl_probe_path(s.store, tl_folder_formats, &s.found, err));
    *out = s.found.format;
    return TL_OK;
}

/* Moves `outer`, which is at a folder that holds the place of `s`, into the adapter's database
 * there. What opens as a plain array or group stays that, so that writers go where readers do. Any
 * folder may have a file of a marker's name, so without `is_named` the database must be readable.
 */
static tl_code enter_database(const tl_search *s, tl_search *outer, const tl_kv_ops *adapter,
                              bool is_named, bool *entered, tl_error *err)
{
    const bool is_below = strlen(s->store->path) > strlen(outer->store->path);
    bool is_plain;
    TL_TRY(holds_node(*outer, &is_plain, err));
    if (!is_plain && is_below) TL_TRY(holds_node(*s, &is_plain, err));
    if (is_plain) return TL_OK;
    TL_TRY(tl_search_enter(outer, adapter, "", err));
    if (!is_named)
        TL_TRY(tl_kv_exists(outer->store, tl_folder_formats[0]->metadata_key, &(bool){false}, err));
    *entered = true;
    return TL_OK;
}

/* Enters the first `end` bytes of the path as the adapter's database, if they are one or are to
 * become one. */
static tl_code try_database(tl_search *s, const tl_kv_ops *adapter, size_t end, bool *moved,
                            tl_error *err)
{
    const char *path = s->store->path;
    const bool is_named = tl_is_named_after(adapter, path, end);
    bool is_there = is_named && adapter->owns_folder && s->creating, entered = false;
    if (!is_named && (!adapter->owns_folder || tl_kv_reaches_remote(s->store->kv))) return TL_OK;
    /* tl_search_examine_folder has found no marker at the place itself. */
    if (!is_named && s->markers && (!path[end] || !path[end + 1])) return TL_OK;
    tl_search outer = *s;
    TL_TRY(tl_search_move(&outer, tl_arena_printf(s->arena, "%.*s/", (int)end, path), err));
    for (const char *const *key = adapter->markers; *key && !is_there; key++)
        TL_TRY(tl_kv_exists(outer.store, *key, &is_there, err));
    if (is_there) TL_TRY(enter_database(s, &outer, adapter, is_named, &entered, err));
    if (!entered) return TL_OK;
    TL_TRY(tl_search_move(&outer, path + end + (path[end] == '/'), err));
    *s = outer;
    *moved = true;
    return TL_OK;
}

/* Follows a path that leads into a database. A folder that is not named after one may be anybody's,
 * so failing to read it means only that it is none. */
static tl_code try_enclosing_database(tl_search *s, bool *moved, tl_error *err)
{
    const char *path = s->store->path;
    if (tl_json_get(s->spec, "base")) return TL_OK;
    for (size_t end = 0; path[end] && !*moved;) {
        end += 1 + strcspn(path + end + 1, "/");
        if (path[end - 1] == '/') continue;
        for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops && !*moved; ops++) {
            tl_error failure;
            const tl_code rc =
                (*ops)->markers ? try_database(s, *ops, end, moved, &failure) : TL_OK;
            if (!rc || (rc != TL_RESOURCE_EXHAUSTED && !tl_is_named_after(*ops, path, end)))
                continue;
            if (err) *err = failure;
            return rc;
        }
    }
    return TL_OK;
}

/* Nothing is created among the files of a database that the path does not lead into. It is not
 * created inside either, since readers would not find it by that path. */
static tl_code refuse_database_above(const tl_search *s, tl_error *err)
{
    for (const marker *m = s->markers; m; m = m->next) {
        bool is_database = false;
        if (!m->is_above || !m->exists) continue;
        tl_search outer = *s;
        TL_TRY(tl_search_move(&outer, m->folder->path, err));
        TL_TRY(unless_foreign(enter_database(s, &outer, m->adapter, false, &is_database, err)));
        if (!is_database) continue;
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The path leads among the files of the %s store in %s. To go into that "
                       "store, follow its folder with \"|%s:%s\"",
                       m->adapter->name, tl_kv_show(m->folder, "").text, m->adapter->name,
                       s->store->path + strlen(m->folder->path));
    }
    return TL_OK;
}

tl_code tl_search_databases_above(tl_search *s, bool *moved, tl_error *err)
{
    TL_TRY(try_enclosing_database(s, moved, err));
    if (*moved || !s->creating) return TL_OK;
    return tl_kv_reaches_remote(s->store->kv) ? refuse_database_above(s, err)
                                              : tl_check_outside_databases(s->store, err);
}

tl_code tl_detect_target(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                         const tl_json **out, tl_error *err)
{
    tl_search s = {
        .arena = arena, .context = context, .spec = normal_kvstore_spec, .creating = true};
    tl_scope scope;
    *out = s.spec;
    if (tl_json_get(s.spec, "base")) return TL_OK;
    TL_TRY(tl_open_store(arena, s.spec, context, &s.store, err));
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = try_enclosing_database(&s, &(bool){false}, err);
    tl_scope_leave(&scope);
    *out = s.spec;
    return tl_arena_check(arena, rc, err);
}

tl_code tl_check_outside_databases(const tl_kvstore *store, tl_error *err)
{
    tl_arena arena = {0};
    tl_search s = {.arena = &arena, .context = store->kv->context, .store = (tl_kvstore *)store};
    marker *list = NULL;
    tl_scope scope;
    s.spec = tl_kvstore_to_json(&arena, store);
    tl_read_set_enter(&scope, NULL);
    tl_code rc = add_markers_above(&arena, store, &list, err);
    if (!rc) rc = look_for_markers(&s, list, err);
    if (!rc) rc = refuse_database_above(&s, err);
    tl_scope_leave(&scope);
    return tl_arena_finish(&arena, rc, err);
}
