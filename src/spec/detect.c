/* Finds the format of what lies at a path, looking inside archives. */
#include <errno.h>

#include "kv/read_set.h"
#include "spec/containers.h"
#include "spec/safe.h"
#include "spec/search.h"
#include "stores/refs/refs.h"

/* An archive can hold itself, so the search has an end. */
enum { MAX_MOVES = 16 };

static tl_code recognize(tl_search *s, tl_object *file, tl_bytes head, const tl_kv_ops **adapter,
                         tl_error *err)
{
    for (const tl_kv_ops *const *store = tl_adapter_stores; *store && !*adapter; store++)
        if ((*store)->recognizes && (*store)->recognizes(head.data, (size_t)head.size))
            *adapter = *store;
    for (tl_formats f = tl_file_formats; *f && !*adapter && !s->found.format; f++)
        if ((*f)->recognizes && (*f)->recognizes(head)) s->found.format = *f;
    const tl_format *named = s->found.format ? tl_container_named_like(s->store->path) : NULL;
    if (named && named->recognizes == s->found.format->recognizes) s->found.format = named;
    const bool is_ambiguous =
        *adapter && !tl_is_named_after(*adapter, s->store->path, strlen(s->store->path));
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
static tl_code examine_file(tl_search *s, const tl_kv_ops **adapter, tl_error *err)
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

/* People also name the metadata file itself. A name such as "info" may as well be meant for a new
 * folder, so it counts only if the file is there. */
static tl_code try_metadata_name(tl_search *s, tl_error *err)
{
    const char *path = s->store->path, *slash = strrchr(path, '/'),
               *name = slash ? slash + 1 : path;
    if (!s->is_file && !strchr(name, '.')) return TL_OK;
    for (tl_formats format = tl_folder_formats; *format; format++) {
        const bool of_array = tl_streq(name, (*format)->metadata_key);
        if (!of_array && !(s->is_file && tl_streq(name, (*format)->group_key))) continue;
        TL_TRY(tl_search_move(s, tl_arena_text(s->arena, path, (size_t)(name - path)), err));
        TL_TRY(tl_probe_path(s->store, (const tl_format *const[]){*format, NULL}, &s->found, err));
        s->found.format = *format;
        break;
    }
    return TL_OK;
}

/* Follows a path such as "a.zip/inner". Asking about every folder on the way would be dear on a
 * remote store, so only names that end in an adapter's are tried. */
static tl_code try_leading_archive(tl_search *s, bool *moved, tl_error *err)
{
    const char *path = s->store->path;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        for (const tl_kv_ops *const *store = tl_adapter_stores; *store; store++) {
            if (!((*store)->recognizes || (*store)->markers) ||
                !tl_is_named_after(*store, path, (size_t)(slash - path)))
                continue;
            tl_search outer = *s;
            const tl_kv_ops *adapter;
            TL_TRY(
                tl_search_move(&outer, tl_arena_text(s->arena, path, (size_t)(slash - path)), err));
            TL_TRY(((*store)->markers ? tl_search_examine_folder : examine_file)(&outer, &adapter,
                                                                                 err));
            if (!adapter) continue;
            *s = outer;
            *moved = true;
            return tl_search_enter(s, adapter, slash + 1, err);
        }
    }
    return TL_OK;
}

/* Follows a path such as "day.nc/tas", by the names of its folders. */
static tl_code try_leading_container(tl_search *s, tl_error *err)
{
    const char *path = s->store->path;
    for (const char *slash = strchr(path, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
        const char *file = tl_arena_text(s->arena, path, (size_t)(slash - path));
        const tl_format *named = tl_container_named_like(file);
        if (!named || !named->container->has_groups) continue;
        tl_search outer = *s;
        const tl_kv_ops *adapter;
        TL_TRY(tl_search_move(&outer, file, err));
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
static tl_code try_only_child(tl_search *s, bool *moved, tl_error *err)
{
    children seen = {.arena = s->arena};
    TL_TRY(tl_kv_list(s->store, "",
                      &(tl_lister){.found = note_child, .arg = &seen, .shallow = true}, err));
    *moved = seen.first && !seen.several;
    return *moved ? tl_search_move(s, tl_arena_printf(s->arena, "%s%s", s->store->path, seen.first),
                                   err)
                  : TL_OK;
}

/* Damage to a file that has a container's name is for the driver to report. */
static tl_code try_container(tl_search *s, tl_error *err)
{
    if (s->is_file) s->found.format = tl_container_named_like(s->store->path);
    if (s->is_file || !s->wants_container) return TL_OK;
    tl_search folder = *s;
    TL_TRY(tl_search_move_to_folder(&folder, err));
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
static tl_code try_as_folder(tl_search *s, bool *moved, tl_error *err)
{
    if (!tl_kv_is_service(s->store)) return TL_OK;
    tl_search folder = *s;
    const tl_kv_ops *adapter;
    folder.is_file = false;
    folder.impostor = NULL;
    TL_TRY(tl_search_examine_folder(&folder, &adapter, err));
    TL_TRY(adapter ? tl_search_enter(&folder, adapter, "", err) : try_container(&folder, err));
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
static bool try_references(tl_search *s)
{
    const tl_kv_ops *likely = tl_references_named_like(s->store, s->store->path);
    tl_search inside = *s;
    if (!likely || tl_search_enter(&inside, likely, "", NULL) ||
        tl_probe_path(inside.store, tl_folder_formats, &inside.found, NULL) || !inside.found.format)
        return false;
    *s = inside;
    return true;
}

/* Finds something at the place, or moves on to another, or does neither. */
static tl_code look(tl_search *s, bool *moved, tl_error *err)
{
    if (try_references(s)) return TL_OK;
    tl_search folder = *s;
    tl_error of_folder;
    TL_TRY(tl_search_move_to_folder(&folder, err));
    /* A server may refuse keys under a file, so this failure counts only if there is no file. */
    const tl_code rc = tl_probe_path(folder.store, tl_folder_formats, &folder.found, &of_folder);
    if (!rc && folder.found.format) {
        *s = folder;
        return TL_OK;
    }
    const tl_kv_ops *adapter = NULL;
    tl_code of_file = tl_could_be_file(s->store->path) ? examine_file(s, &adapter, err) : TL_OK;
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
    if (!s->is_file) TL_TRY(tl_search_examine_folder(s, &adapter, err));
    *moved = adapter;
    if (adapter) return tl_search_enter(s, adapter, "", err);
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
    return tl_search_databases_above(s, moved, err);
}

/* An archive or a database in which no array was found may be a container's. */
static tl_code try_outside(tl_search *s, tl_search outside, tl_error *err)
{
    if (s->found.format || !s->wants_container || s->store->kv == outside.store->kv) return TL_OK;
    outside.found.format = outside.archived;
    if (!outside.archived) TL_TRY(try_container(&outside, err));
    if (outside.found.format) *s = outside;
    return TL_OK;
}

/* If nothing is found, the search ends at the last place that the caller's path names. */
static tl_code run_search(tl_search *s, tl_error *err)
{
    TL_TRY(tl_context_of_spec(s->arena, NULL, s->context, &s->context, err));
    TL_TRY(tl_open_store(s->arena, s->spec, s->context, &s->store, err));
    s->unchosen = s->store->kv->ops->recognizes && !*s->store->path;
    tl_search named = *s, outside = *s;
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
static tl_code detect(tl_search *s, tl_error *err)
{
    tl_scope scope;
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = run_search(s, err);
    tl_scope_leave(&scope);
    return rc;
}

static tl_code fail_impostor(const tl_search *s, tl_error *err)
{
    const tl_kvstore *base = tl_kvstore_base(s->store);
    return tl_undecodable(err, "Failed to detect format for %s: %s",
                          tl_kv_show(base && !s->is_file ? base : s->store, "").text, s->impostor);
}

tl_code tl_detect_group(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                        bool creating, tl_kvstore **out, const tl_format **container,
                        const char **member, tl_error *err)
{
    tl_search s = {.arena = arena,
                   .context = context,
                   .spec = normal_kvstore_spec,
                   .wants_folder = true,
                   .creating = creating,
                   .wants_container = !creating};
    TL_TRY(detect(&s, err));
    if (!s.found.format && s.impostor) return fail_impostor(&s, err);
    *container = s.found.format && s.found.format->container ? s.found.format : NULL;
    if (!*container) TL_TRY(tl_search_move_to_folder(&s, err));
    *out = s.store;
    *member = s.member;
    return TL_OK;
}

static tl_code fail_to_detect(tl_search *s, tl_error *err)
{
    if (s->impostor) return fail_impostor(s, err);
    if (!s->is_file) TL_TRY(tl_search_move_to_folder(s, err));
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
static tl_code open_slices(tl_search *s, const tl_spec *spec, unsigned flags, tl_array **out,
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
    tl_search s = {
        .arena = arena, .context = context, .spec = tl_json_get(spec->members, "kvstore")};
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
