/* Finds the format of what lies at a path, looking inside archives. */
#include <errno.h>
#include <strings.h>

#include "kv/read_set.h"
#include "spec/containers.h"
#include "spec/safe.h"
#include "spec/spec.h"
#include "stores/refs/refs.h"

/* An archive can hold itself, so the search has an end. */
enum { MAX_MOVES = 16 };

/* A key that shows a folder to be a database. */
typedef struct marker {
    const tl_kvstore *folder;
    const tl_kv_ops *adapter;
    const char *key;
    bool is_above; /* The folder is not the place, but holds it. */
    bool exists;
    struct marker *next;
} marker;

/* A search, and the place that it has reached. */
typedef struct search {
    tl_arena *arena;
    tl_context *context;
    const tl_json *spec;
    tl_kvstore *store;
    tl_probe found;
    bool wants_folder, is_file, creating;
    bool unchosen;         /* The place is an archive's top, or all that the top holds. */
    bool wants_container;  /* A folder of no other format is searched for a container. */
    const char *member;    /* What the path names within the container that was found, or NULL. */
    const marker *markers; /* Those that were last asked for, the nearest first. */
    const char *impostor;  /* What was met instead of an array. */
    const tl_format *archived; /* The container that the archive last examined is too, or NULL. */
} search;

static bool could_be_file(const char *path)
{
    return *path && !tl_ends_with(path, "/");
}

static const tl_json *spec_at(search *s, const char *path)
{
    tl_json *spec = tl_json_edit(s->arena, s->spec);
    tl_json_set_str(s->arena, spec, "path", *path ? path : NULL);
    return spec;
}

static void release_store(void *store)
{
    tl_kvstore_release(store);
}

static tl_code move_to(search *s, const char *path, tl_error *err)
{
    s->spec = spec_at(s, path);
    s->is_file = false;
    TL_TRY(tl_kvstore_with_path(s->store, path, &s->store, err));
    return tl_arena_check(s->arena, tl_arena_adopt(s->arena, s->store, release_store, err), err);
}

static tl_code move_to_folder(search *s, tl_error *err)
{
    const char *path = s->store->path;
    return could_be_file(path) ? move_to(s, tl_arena_printf(s->arena, "%s/", path), err) : TL_OK;
}

/* Goes to `path` inside the file or the database at which the search is. */
static tl_code enter(search *s, const tl_kv_ops *adapter, const char *path, tl_error *err)
{
    tl_json *spec = tl_json_object(s->arena);
    tl_json_set_str(s->arena, spec, "driver", adapter->name);
    tl_json_set(s->arena, spec, "base", s->spec);
    s->spec = spec;
    s->spec = spec_at(s, path);
    s->is_file = false;
    s->unchosen = !*path && adapter->recognizes;
    return tl_open_store(s->arena, s->spec, s->context, &s->store, err);
}

/* Whether the first `end` bytes of the path end in a dot and the adapter's name. */
static bool is_named_after(const tl_kv_ops *adapter, const char *path, size_t end)
{
    const size_t length = strlen(adapter->name);
    return end > length && path[end - length - 1] == '.' &&
           strncasecmp(path + end - length, adapter->name, length) == 0;
}

static tl_code recognize(search *s, tl_object *file, tl_bytes head, const tl_kv_ops **adapter,
                         tl_error *err)
{
    for (const tl_kv_ops *const *store = tl_adapter_stores; *store && !*adapter; store++)
        if ((*store)->recognizes && (*store)->recognizes(head.data, (size_t)head.size))
            *adapter = *store;
    for (tl_formats f = tl_file_formats; *f && !*adapter && !s->found.format; f++)
        if ((*f)->recognizes && (*f)->recognizes(head)) s->found.format = *f;
    const bool is_ambiguous =
        *adapter && !is_named_after(*adapter, s->store->path, strlen(s->store->path));
    s->archived = NULL;
    for (tl_formats f = tl_file_formats; *f && is_ambiguous && !s->archived; f++)
        if ((*f)->container && (*f)->recognizes(head)) s->archived = *f;
    const tl_format *format = s->found.format;
    if (!*adapter && !format) s->impostor = tl_impostor(head);
    return format && format->refine && (format->is_safe || !s->store->kv->safe)
               ? format->refine(file, &s->found.format, err)
               : TL_OK;
}

/* Notes whether the place is a file, and whose first bytes it has. */
static tl_code examine_file(search *s, const tl_kv_ops **adapter, tl_error *err)
{
    char head[TL_HEAD_BYTES];
    tl_object *object;
    *adapter = NULL;
    tl_code rc =
        tl_kv_open(s->store, "", (tl_access){.offset = 0, .size = sizeof head, .scattered = false},
                   &object, err);
    const int64_t size = object ? tl_min(object->size, sizeof head) : 0;
    s->is_file = object;
    if (size) rc = tl_object_read(object, 0, size, head, err);
    if (size && !rc) rc = recognize(s, object, (tl_bytes){head, size}, adapter, err);
    tl_object_release(object);
    /* A name such as ".." is a fine folder, but no key. */
    return rc == TL_INVALID_ARGUMENT ? TL_OK : tl_kv_wrap(s->store, "", "reading", rc, err);
}

static tl_code add_markers(tl_arena *arena, const tl_kvstore *folder, bool is_above, marker **list,
                           tl_error *err)
{
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops; ops++)
        for (const char *const *key = (*ops)->markers; key && *key; key++) {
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
static tl_code look_for_markers(search *s, marker *list, tl_error *err)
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

/* Goes to the place as a folder if that is a database, such as OCDBT's. If something is to be
 * created, remote folders above are examined at the same time, for refuse_database_above. */
static tl_code examine_folder(search *s, const tl_kv_ops **adapter, tl_error *err)
{
    search folder = *s;
    marker *list = NULL;
    *adapter = NULL;
    TL_TRY(move_to_folder(&folder, err));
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

/* People also name the metadata file itself. A name such as "info" may as well be meant for a new
 * folder, so it counts only if the file is there. */
static tl_code try_metadata_name(search *s, tl_error *err)
{
    const char *path = s->store->path, *slash = strrchr(path, '/'),
               *name = slash ? slash + 1 : path;
    if (!s->is_file && !strchr(name, '.')) return TL_OK;
    for (tl_formats format = tl_folder_formats; *format; format++) {
        const bool of_array = tl_streq(name, (*format)->metadata_key);
        if (!of_array && !(s->is_file && tl_streq(name, (*format)->group_key))) continue;
        TL_TRY(move_to(s, tl_arena_text(s->arena, path, (size_t)(name - path)), err));
        TL_TRY(tl_probe_path(s->store, (const tl_format *const[]){*format, NULL}, &s->found, err));
        s->found.format = *format;
        break;
    }
    return TL_OK;
}

/* Follows a path such as "a.zip/inner". Asking about every folder on the way would be dear on a
 * remote store, so only names that end in an adapter's are tried. */
static tl_code try_leading_archive(search *s, bool *moved, tl_error *err)
{
    const char *path = s->store->path;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        for (const tl_kv_ops *const *store = tl_adapter_stores; *store; store++) {
            if (!((*store)->recognizes || (*store)->markers) ||
                !is_named_after(*store, path, (size_t)(slash - path)))
                continue;
            search outer = *s;
            const tl_kv_ops *adapter;
            TL_TRY(move_to(&outer, tl_arena_text(s->arena, path, (size_t)(slash - path)), err));
            TL_TRY(((*store)->markers ? examine_folder : examine_file)(&outer, &adapter, err));
            if (!adapter) continue;
            *s = outer;
            *moved = true;
            return enter(s, adapter, slash + 1, err);
        }
    }
    return TL_OK;
}

static tl_code holds_node(search s, bool *out, tl_error *err)
{
    TL_TRY(move_to_folder(&s, err));
    TL_TRY(tl_probe_path(s.store, tl_folder_formats, &s.found, err));
    *out = s.found.format;
    return TL_OK;
}

/* Moves `outer`, which is at a folder that holds the place of `s`, into the adapter's database
 * there. What opens as a plain array or group stays that, so that writers go where readers do. Any
 * folder may have a file of a marker's name, so without `is_named` the database must be readable.
 */
static tl_code enter_database(const search *s, search *outer, const tl_kv_ops *adapter,
                              bool is_named, bool *entered, tl_error *err)
{
    const bool is_below = strlen(s->store->path) > strlen(outer->store->path);
    bool is_plain;
    TL_TRY(holds_node(*outer, &is_plain, err));
    if (!is_plain && is_below) TL_TRY(holds_node(*s, &is_plain, err));
    if (is_plain) return TL_OK;
    TL_TRY(enter(outer, adapter, "", err));
    if (!is_named)
        TL_TRY(tl_kv_exists(outer->store, tl_folder_formats[0]->metadata_key, &(bool){false}, err));
    *entered = true;
    return TL_OK;
}

/* Enters the first `end` bytes of the path as the adapter's database, if they are one or are to
 * become one. */
static tl_code try_database(search *s, const tl_kv_ops *adapter, size_t end, bool *moved,
                            tl_error *err)
{
    const char *path = s->store->path;
    const bool is_named = is_named_after(adapter, path, end);
    bool is_there = is_named && adapter->owns_folder && s->creating, entered = false;
    if (!is_named && (!adapter->owns_folder || tl_kv_reaches_remote(s->store->kv))) return TL_OK;
    search outer = *s;
    TL_TRY(move_to(&outer, tl_arena_printf(s->arena, "%.*s/", (int)end, path), err));
    for (const char *const *key = adapter->markers; *key && !is_there; key++)
        TL_TRY(tl_kv_exists(outer.store, *key, &is_there, err));
    if (is_there) TL_TRY(enter_database(s, &outer, adapter, is_named, &entered, err));
    if (!entered) return TL_OK;
    TL_TRY(move_to(&outer, path + end + (path[end] == '/'), err));
    *s = outer;
    *moved = true;
    return TL_OK;
}

/* Follows a path that leads into a database. A folder that is not named after one may be anybody's,
 * so failing to read it means only that it is none. */
static tl_code try_enclosing_database(search *s, bool *moved, tl_error *err)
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
            if (!rc || (rc != TL_RESOURCE_EXHAUSTED && !is_named_after(*ops, path, end))) continue;
            if (err) *err = failure;
            return rc;
        }
    }
    return TL_OK;
}

/* Nothing is created among the files of a database that the path does not lead into. It is not
 * created inside either, since readers would not find it by that path. */
static tl_code refuse_database_above(const search *s, tl_error *err)
{
    for (const marker *m = s->markers; m; m = m->next) {
        bool is_database = false;
        if (!m->is_above || !m->exists) continue;
        search outer = *s;
        TL_TRY(move_to(&outer, m->folder->path, err));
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

/* Follows a path such as "day.nc/tas", by the names of its folders. */
static tl_code try_leading_container(search *s, tl_error *err)
{
    const char *path = s->store->path;
    for (const char *slash = strchr(path, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
        const char *file = tl_arena_text(s->arena, path, (size_t)(slash - path));
        const tl_format *named = tl_container_named_like(file);
        if (!named || !named->container->has_groups) continue;
        search outer = *s;
        const tl_kv_ops *adapter;
        TL_TRY(move_to(&outer, file, err));
        TL_TRY(examine_file(&outer, &adapter, err));
        if (!outer.is_file || adapter || (tl_kv_is_service(s->store) && !outer.found.format))
            continue;
        if (!outer.found.format || !outer.found.format->container) outer.found.format = named;
        outer.member =
            tl_arena_text(s->arena, slash + 1, strlen(slash + 1) - tl_ends_with(path, "/"));
        *s = outer;
        break;
    }
    return TL_OK;
}

typedef struct children {
    tl_arena *arena;
    const char *first;
    bool several;
} children;

static tl_code note_child(void *arg, const char *key, tl_error *err)
{
    children *self = arg;
    /* What macOS adds to the archives that it makes. */
    if (tl_streq(key, "__MACOSX/") || tl_streq(key, ".DS_Store")) return TL_OK;
    self->several = self->first;
    if (!self->first) self->first = tl_arena_copy(self->arena, key);
    return TL_OK;
}

/* Most archivers put the folder that they are given inside the archive. */
static tl_code try_only_child(search *s, bool *moved, tl_error *err)
{
    children seen = {.arena = s->arena};
    TL_TRY(tl_kv_list(s->store, "",
                      &(tl_lister){.found = note_child, .arg = &seen, .shallow = true}, err));
    *moved = seen.first && !seen.several;
    return *moved ? move_to(s, tl_arena_printf(s->arena, "%s%s", s->store->path, seen.first), err)
                  : TL_OK;
}

/* Damage to a file that has a container's name is for the driver to report. */
static tl_code try_container(search *s, tl_error *err)
{
    if (s->is_file) s->found.format = tl_container_named_like(s->store->path);
    if (s->is_file || !s->wants_container) return TL_OK;
    search folder = *s;
    TL_TRY(move_to_folder(&folder, err));
    for (tl_formats f = tl_file_formats; *f && !s->found.format; f++) {
        tl_container *container;
        if (!(*f)->container || !(*f)->container->search) continue;
        const tl_code rc = tl_container_open(s->arena, *f, folder.store, false, &container, err);
        if (!tl_kv_may_hide_absence(s->store, rc)) TL_TRY(rc);
        if (container) s->found.format = *f;
    }
    return TL_OK;
}

/* A web server answers for a folder with a page that lists it, or with a refusal. So what is no
 * known file may yet be a database, or hold a container. */
static tl_code try_as_folder(search *s, bool *moved, tl_error *err)
{
    if (!tl_kv_is_service(s->store)) return TL_OK;
    search folder = *s;
    const tl_kv_ops *adapter;
    folder.is_file = false;
    folder.impostor = NULL;
    TL_TRY(examine_folder(&folder, &adapter, err));
    TL_TRY(adapter ? enter(&folder, adapter, "", err) : try_container(&folder, err));
    *moved = adapter;
    if (adapter || folder.found.format) *s = folder;
    return TL_OK;
}

const tl_kv_ops *tl_references_named_like(const tl_kvstore *store, const char *path)
{
    if (!path || !tl_kv_reaches_remote(store->kv) || tl_container_named_like(path)) return NULL;
    const char *slash = strrchr(path, '/');
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops; ops++) {
        const char *suffix = tl_provider_of(*ops) ? tl_provider_of(*ops)->suffix : NULL;
        if (suffix && tl_ends_with(path, suffix) && !tl_is_metadata_name(slash ? slash + 1 : path))
            return *ops;
    }
    return NULL;
}

/* If that fails, the rest of the search finds out why. */
static bool try_references(search *s)
{
    const tl_kv_ops *likely = tl_references_named_like(s->store, s->store->path);
    search inside = *s;
    if (!likely || enter(&inside, likely, "", NULL) ||
        tl_probe_path(inside.store, tl_folder_formats, &inside.found, NULL) || !inside.found.format)
        return false;
    *s = inside;
    return true;
}

/* Finds something at the place, or moves on to another, or does neither. */
static tl_code look(search *s, bool *moved, tl_error *err)
{
    if (try_references(s)) return TL_OK;
    search folder = *s;
    tl_error of_folder;
    TL_TRY(move_to_folder(&folder, err));
    /* A server may refuse keys under a file, so this failure counts only if there is no file. */
    const tl_code rc = tl_probe_path(folder.store, tl_folder_formats, &folder.found, &of_folder);
    if (!rc && folder.found.format) {
        *s = folder;
        return TL_OK;
    }
    const tl_kv_ops *adapter = NULL;
    tl_code of_file = could_be_file(s->store->path) ? examine_file(s, &adapter, err) : TL_OK;
    if (tl_kv_may_hide_absence(s->store, rc) && !s->is_file && !try_container(s, NULL) &&
        s->found.format)
        return TL_OK;
    if (rc && (rc == TL_RESOURCE_EXHAUSTED || (!adapter && !s->found.format))) {
        if (err) *err = of_folder;
        return rc;
    }
    if (of_file == TL_PERMISSION_DENIED && !try_as_folder(s, moved, &(tl_error){0}) &&
        (*moved || s->found.format))
        return TL_OK;
    if (adapter && s->wants_container && (s->wants_folder || tl_scope_get(&tl_accepting_groups)))
        s->found.format = s->archived;
    if (of_file || s->found.format) return of_file;
    if (!s->is_file) TL_TRY(examine_folder(s, &adapter, err));
    *moved = adapter;
    if (adapter) return enter(s, adapter, "", err);
    if (!s->is_file) TL_TRY(try_leading_archive(s, moved, err));
    if (!*moved && !s->is_file && s->wants_container) TL_TRY(try_leading_container(s, err));
    if (*moved || s->member) return TL_OK;
    if (s->unchosen && !s->is_file) {
        TL_TRY(try_only_child(s, moved, err));
    } else {
        TL_TRY(try_metadata_name(s, err));
    }
    if (*moved || s->found.format) return TL_OK;
    TL_TRY(try_container(s, err));
    if (s->found.format) return TL_OK;
    if (s->is_file) return try_as_folder(s, moved, err);
    TL_TRY(try_enclosing_database(s, moved, err));
    if (*moved || !s->creating) return TL_OK;
    return tl_kv_reaches_remote(s->store->kv) ? refuse_database_above(s, err)
                                              : tl_check_outside_databases(s->store, err);
}

/* An archive or a database in which no array was found may be a container's. */
static tl_code try_outside(search *s, search outside, tl_error *err)
{
    if (s->found.format || !s->wants_container || s->store->kv == outside.store->kv) return TL_OK;
    outside.found.format = outside.archived;
    if (!outside.archived) TL_TRY(try_container(&outside, err));
    if (outside.found.format) *s = outside;
    return TL_OK;
}

/* If nothing is found, the search ends at the last place that the caller's path names. */
static tl_code run_search(search *s, tl_error *err)
{
    TL_TRY(tl_context_of_spec(s->arena, NULL, s->context, &s->context, err));
    TL_TRY(tl_open_store(s->arena, s->spec, s->context, &s->store, err));
    s->unchosen = s->store->kv->ops->recognizes && !*s->store->path;
    search named = *s, outside = *s;
    bool moved = true, guessed = false;
    for (int moves = 0; moved && moves < MAX_MOVES; moves++) {
        const bool was_unchosen = s->unchosen;
        moved = false;
        TL_TRY(look(s, &moved, err));
        if (!moves) outside.archived = s->archived;
        guessed |= was_unchosen;
        if (!guessed) named = *s;
    }
    TL_TRY(try_outside(s, outside, err));
    const bool is_container = s->found.format && s->found.format->container && s->wants_container;
    named.impostor = s->impostor;
    if (!s->found.format || (s->wants_folder && s->is_file && !is_container)) *s = named;
    return tl_arena_check(s->arena, TL_OK, err);
}

/* What is found is read again when it is opened, so no job depends on these probes. */
static tl_code detect(search *s, tl_error *err)
{
    tl_scope scope;
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = run_search(s, err);
    tl_scope_leave(&scope);
    return rc;
}

static tl_code fail_impostor(const search *s, tl_error *err)
{
    const tl_kvstore *base = tl_kvstore_base(s->store);
    return tl_undecodable(err, "Failed to detect format for %s: %s",
                          tl_kv_show(base && !s->is_file ? base : s->store, "").text, s->impostor);
}

tl_code tl_detect_group(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                        bool creating, tl_kvstore **out, const tl_format **container,
                        const char **member, tl_error *err)
{
    search s = {.arena = arena,
                .context = context,
                .spec = normal_kvstore_spec,
                .wants_folder = true,
                .creating = creating,
                .wants_container = !creating};
    TL_TRY(detect(&s, err));
    if (!s.found.format && s.impostor) return fail_impostor(&s, err);
    *container = s.found.format && s.found.format->container ? s.found.format : NULL;
    if (!*container) TL_TRY(move_to_folder(&s, err));
    *out = s.store;
    *member = s.member;
    return TL_OK;
}

tl_code tl_detect_target(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                         const tl_json **out, tl_error *err)
{
    search s = {.arena = arena, .context = context, .spec = normal_kvstore_spec, .creating = true};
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
    search s = {.arena = &arena, .context = store->kv->context, .store = (tl_kvstore *)store};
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

static tl_code fail_to_detect(search *s, tl_error *err)
{
    if (s->impostor) return fail_impostor(s, err);
    if (!s->is_file) TL_TRY(move_to_folder(s, err));
    bool is_claimed = false;
    if (!s->is_file &&
        tl_kv_exists(s->store, TL_CLAIM_KEY, &is_claimed, err) == TL_RESOURCE_EXHAUSTED)
        return TL_RESOURCE_EXHAUSTED;
    tl_error_set(err, TL_FAILED_PRECONDITION, "Failed to detect format for %s: %s",
                 tl_kv_show(s->store, "").text,
                 s->is_file   ? "it is a file of no known array format"
                 : is_claimed ? "a copy or pyramid to it is unfinished; run that again"
                              : "there is no array there");
    if (err && !s->is_file) err->os_error = ENOENT;
    return TL_FAILED_PRECONDITION;
}

/* A store that cannot be listed has none. */
static tl_code open_slices(search *s, const tl_spec *spec, unsigned flags, tl_array **out,
                           tl_error *err)
{
    tl_key_list slices = {0};
    tl_scope scope;
    const bool may_have = !s->is_file && !s->impostor && !s->store->kv->safe;
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = may_have ? tl_find_slices(s->arena, s->store, &slices, err) : TL_OK;
    tl_scope_leave(&scope);
    if (rc == TL_RESOURCE_EXHAUSTED || rc == TL_CANCELLED) return rc;
    if (!slices.count) return fail_to_detect(s, err);
    tl_spec named = *spec;
    named.members = tl_json_edit(s->arena, spec->members);
    tl_json_set(s->arena, named.members, "kvstore", s->spec);
    return tl_slices_kind.open(s->arena, &named, s->context, flags, out, err);
}

tl_code tl_open_detected(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                         tl_array **out, tl_error *err)
{
    search s = {.arena = arena, .context = context, .spec = tl_json_get(spec->members, "kvstore")};
    if (!s.spec) return tl_invalid(err, "\"kvstore\" must be specified");
    const bool creating = tl_open_flags(spec, flags) & TL_CREATE;
    s.creating = creating;
    s.wants_container = !creating;
    TL_TRY(detect(&s, err));
    if (s.found.is_group)
        return tl_fail_group(s.store, tl_folder_formats,
                             creating ? TL_ALREADY_EXISTS : TL_FAILED_PRECONDITION, err);
    if (!s.found.format && !creating) return open_slices(&s, spec, flags, out, err);

    const char *driver = tl_json_get_str(spec->schema.codec, "driver");
    if (!driver || !creating)
        driver = (s.found.format ? s.found.format : tl_folder_formats[0])->name;
    tl_json *json = tl_spec_print(arena, spec);
    tl_json_set(arena, json, "kvstore", s.spec);
    tl_json_set_str(arena, json, "driver", driver);
    if (s.member && s.found.format)
        tl_json_set_str(arena, json, s.found.format->url_member, s.member);
    tl_json_set(arena, json, "transform", NULL);
    tl_spec *named;
    TL_TRY(tl_spec_parse(arena, json, &named, err));
    return tl_stored_kind.open(arena, named, context, flags, out, err);
}
