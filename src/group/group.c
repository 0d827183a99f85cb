/* Opens and creates groups. */
#include "group/group.h"

#include <errno.h>
#include <stdlib.h>

#include "group/concat/concat.h"
#include "spec/containers.h"
#include "spec/safe.h"
#include "util/options.h"

tl_code tl_group_at(const tl_group *parent, const char *folder, tl_group **out, tl_error *err)
{
    tl_group *group = *out = calloc(1, sizeof *group);
    if (!group) return tl_no_memory(err);
    tl_arena *arena = &group->arena;
    const tl_kvstore *root = parent->catalog->root;
    group->refs = 1;
    group->catalog = parent->catalog;
    tl_ref(&group->catalog->refs);
    group->folder = tl_arena_copy(arena, folder);
    group->context = parent->context;
    group->members = tl_json_copy(arena, parent->members, false);
    group->flags = parent->flags;
    group->transaction = tl_transaction_retain(parent->transaction);
    tl_code rc = tl_context_keep(arena, group->context, err);
    /* Where groups are no folders, they all have the store of the root. */
    const char *subpath = group->catalog->format->group_key ? folder : "";
    if (!rc)
        rc = tl_kvstore_with_path(root, tl_arena_printf(arena, "%s%s", root->path, subpath),
                                  &group->store, err);
    rc = tl_arena_check(arena, rc, err);
    if (!rc) return TL_OK;
    tl_group_release(group);
    *out = NULL;
    return rc;
}

tl_group *tl_group_retain(const tl_group *group)
{
    tl_group *shared = (tl_group *)group;
    tl_ref(&shared->refs);
    return shared;
}

void tl_group_release(tl_group *group)
{
    if (!group || !tl_unref(&group->refs)) return;
    tl_transaction_release(group->transaction);
    tl_kvstore_release(group->store);
    tl_catalog_release(group->catalog);
    tl_arena_free(&group->arena);
    free(group);
}

void tl_group_drop(void *group)
{
    tl_group_release(group);
}

/* The store of a container's subgroup is that of the whole file. */
static tl_code write_spec(const void *arg, tl_spec_writer *writer, tl_json **out, tl_error *err)
{
    const tl_group *group = arg;
    const tl_catalog *catalog = group->catalog;
    tl_arena *arena = writer->arena;
    const char *folder = group->folder,
               *path = tl_arena_text(arena, folder, strlen(folder) - (*folder != '\0'));
    if (catalog->joined) return tl_joined_spec(catalog->joined, path, writer, out, err);
    tl_json *spec = *out = tl_json_object(arena),
            *kvstore = tl_kvstore_to_json(arena, group->store);
    tl_json_set_str(arena, spec, "driver", catalog->format->name);
    tl_json_set(arena, spec, "kvstore", kvstore);
    if (catalog->container && *path)
        tl_json_set(arena, spec, catalog->format->url_member, tl_tensor_name_to_json(arena, path));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(writer->bind(writer, spec, false, group->context, err));
    return writer->bind(writer, kvstore, true, group->store->kv->context, err);
}

tl_code tl_group_spec(const tl_group *group, unsigned flags, char **out, tl_context **bound,
                      tl_error *err)
{
    return tl_spec_write(write_spec, group, flags, out, bound, err);
}

const char *tl_group_driver(const tl_group *group)
{
    return group->catalog->format->name;
}

const tl_kvstore *tl_group_kvstore(const tl_group *group)
{
    return group->store;
}

tl_context *tl_group_context(const tl_group *group)
{
    return group->context;
}

tl_transaction *tl_group_transaction(const tl_group *group)
{
    return group->transaction;
}

unsigned tl_group_flags(const tl_group *group)
{
    return group->flags;
}

static tl_code try_mark(void *arg, tl_update *update, tl_error *err)
{
    const tl_format *format = arg;
    const tl_kvstore *store = update->store;
    tl_probe found;
    TL_TRY(tl_probe_path(store, (const tl_format *const[]){format, NULL}, &found, err));
    if (!found.format) TL_TRY(tl_probe_path(store, tl_folder_formats, &found, err));
    if (found.format == format && found.is_group) return TL_OK;
    if (found.format)
        return tl_fail(err, TL_ALREADY_EXISTS, "%s holds %s for the \"%s\" driver",
                       tl_kv_show(store, "").text, found.is_group ? "a group" : "an array",
                       found.format->name);
    const tl_json *marker = tl_json_literal(&update->arena, format->group_metadata);
    return tl_metadata_commit(update, format, marker, &tl_no_value, err);
}

/* Whoever loses this race finds a node next time, and so needs no lock. */
tl_code tl_group_mark(const tl_kvstore *store, const tl_format *format, bool *created,
                      tl_error *err)
{
    tl_update update = {.store = store, .key = format->group_key, .writes_itself = true};
    const tl_code rc = tl_kv_update(&update, try_mark, (void *)format, err);
    *created = update.result.length;
    return rc;
}

typedef struct opening {
    tl_arena arena;
    tl_spec *spec;
    tl_context *context;
    unsigned flags;
    tl_kvstore *store;
    const tl_format *likely; /* May be NULL. With it, `store` is open from the start. */
    const char *subgroup;    /* What the path names within a container, or NULL. */
    bool wants_to_write;     /* The caller said so. */
} opening;

static tl_code try_format(opening *o, const tl_format *format, tl_catalog **out, tl_error *err)
{
    tl_catalog *catalog;
    tl_node_kind kind;
    TL_TRY(tl_catalog_open(o->store, format, !(o->flags & TL_IGNORE_CONSOLIDATED), &catalog, &kind,
                           err));
    TL_TRY(tl_arena_adopt(&o->arena, catalog, tl_catalog_release, err));
    if (kind == TL_ARRAY_NODE)
        return tl_fail(err, o->flags & TL_CREATE ? TL_ALREADY_EXISTS : TL_FAILED_PRECONDITION,
                       "%s is an array, not a group", tl_kv_show(o->store, "").text);
    *out = kind ? catalog : NULL;
    return TL_OK;
}

/* Where any folder is a group, only a marked one tells the format. */
static tl_code detect(opening *o, tl_catalog **out, tl_error *err)
{
    for (tl_formats format = tl_folder_formats; *format && !*out; format++) {
        bool possible = (*format)->group_key;
        if ((*format)->implicit_groups)
            TL_TRY(tl_kv_exists(o->store, (*format)->group_key, &possible, err));
        if (possible) TL_TRY(try_format(o, *format, out, err));
    }
    return TL_OK;
}

static tl_code find_catalog(opening *o, tl_catalog **out, tl_error *err)
{
    const tl_format *format = o->spec->format;
    *out = NULL;
    if (!format) TL_TRY(detect(o, out, err));
    if (!*out && (o->flags & TL_CREATE)) {
        if (!format) format = tl_folder_formats[0];
        TL_TRY(tl_group_mark(o->store, format, &(bool){false}, err));
    }
    if (!*out && format) TL_TRY(try_format(o, format, out, err));
    if (*out) return TL_OK;
    tl_probe found;
    TL_TRY(tl_probe_path(o->store, tl_folder_formats, &found, err));
    if (found.format)
        return tl_fail(err, TL_FAILED_PRECONDITION, "%s holds %s for the \"%s\" driver",
                       tl_kv_show(o->store, "").text, found.is_group ? "a group" : "an array",
                       found.format->name);
    tl_error_set(err, TL_NOT_FOUND, "There is no group at %s", tl_kv_show(o->store, "").text);
    err->os_error = ENOENT;
    return TL_NOT_FOUND;
}

/* Leaves `*out` NULL if there is no container, unless one is `required`. */
static tl_code try_container(opening *o, const tl_format *format, bool required, tl_catalog **out,
                             tl_error *err)
{
    tl_container *container;
    TL_TRY(tl_container_open(&o->arena, format, o->store, required, &container, err));
    if (!container) return TL_OK;
    if (o->wants_to_write)
        return tl_invalid(err, "%s is a %s, which is only read",
                          tl_kv_show(container->store, "").text, format->container->noun);
    o->flags &= ~(unsigned)TL_WRITE;
    TL_TRY(tl_catalog_of_container(container, out, err));
    return tl_arena_adopt(&o->arena, *out, tl_catalog_release, err);
}

static tl_code try_likely(opening *o, tl_catalog **out, tl_error *err)
{
    const tl_format *format = o->likely;
    const char *path = o->store->path;
    if (format->container) return try_container(o, format, false, out, err);
    if (format->implicit_groups) return TL_OK;
    if (*path && !tl_ends_with(path, "/"))
        TL_TRY(tl_kvstore_at(&o->arena, o->store, tl_arena_printf(&o->arena, "%s/", path),
                             (const tl_kvstore **)&o->store, err));
    return try_format(o, format, out, err);
}

/* Leaves `*out` NULL if the format is yet to be found in `o->store`, a folder. */
static tl_code locate(opening *o, tl_context *context, tl_catalog **out, tl_error *err)
{
    tl_arena *arena = &o->arena;
    const tl_format *format = o->spec->format;
    const tl_json *kvstore = tl_json_get(o->spec->members, "kvstore");
    const tl_format *likely =
        format ? format : tl_container_named_like(tl_json_get_str(kvstore, "path"));
    if (likely && likely->container) {
        TL_TRY(tl_open_store(arena, kvstore, context, &o->store, err));
        TL_TRY(try_container(o, likely, format, out, err));
        if (*out) return TL_OK;
    }
    tl_json *as_folder;
    TL_TRY(tl_kv_spec_normalize(arena, kvstore, NULL, true, &as_folder, err));
    TL_TRY(tl_open_store(arena, as_folder, context, &o->store, err));
    /* The path is most likely the group's own folder, which spares the search through archives. */
    const bool may_be_folder =
        !tl_references_named_like(o->store, tl_json_get_str(kvstore, "path"));
    if (format || (may_be_folder && !detect(o, out, err) && *out)) return TL_OK;
    TL_TRY(tl_detect_group(arena, kvstore, context, o->flags & TL_CREATE, &o->store, &likely,
                           &o->subgroup, err));
    return likely ? try_container(o, likely, true, out, err) : TL_OK;
}

/* Takes the path of a container's subgroup out of the spec's members, and gives its folder. */
static tl_code take_subgroup(tl_arena *arena, const tl_group *root, tl_json *members,
                             const char **folder, tl_error *err)
{
    const tl_container *container = root->catalog->container;
    const tl_json *given = container ? tl_json_get(members, container->format->url_member) : NULL;
    *folder = "";
    if (!given) return TL_OK;
    tl_json_set(arena, members, container->format->url_member, NULL);
    const char *name = tl_tensor_name_from_json(arena, given);
    const char *path = tl_arena_text(arena, name, strlen(name) - tl_ends_with(name, "/"));
    if (!*path) return TL_OK;
    tl_node_kind kind;
    tl_array *array;
    TL_TRY(tl_container_find(arena, container, path, members, root->context, &kind, &array, err));
    *folder = tl_arena_printf(arena, "%s/", path);
    if (kind == TL_GROUP_NODE) return TL_OK;
    return tl_fail(err, kind ? TL_FAILED_PRECONDITION : TL_NOT_FOUND, "There is no group %s in %s",
                   tl_tensor_name_show(path).text, tl_kv_show(container->store, "").text);
}

static tl_code find_stored(opening *o, tl_group *root, tl_json *members, const char **folder,
                           tl_error *err)
{
    if (o->likely) TL_TRY(try_likely(o, &root->catalog, err));
    if (!root->catalog) TL_TRY(locate(o, root->context, &root->catalog, err));
    if (!root->catalog) TL_TRY(find_catalog(o, &root->catalog, err));
    if (o->subgroup)
        tl_json_set_str(&o->arena, members, root->catalog->format->url_member, o->subgroup);
    return take_subgroup(&o->arena, root, members, folder, err);
}

static tl_code find_joined(opening *o, tl_group *root, const char **folder, tl_error *err)
{
    const char *name = tl_json_get_str(o->spec->members, "variable");
    tl_joined *joined;
    if (o->wants_to_write) return tl_invalid(err, "Joined files are only read");
    o->flags &= ~(unsigned)TL_WRITE;
    root->members = NULL;
    TL_TRY(tl_joined_open(&o->arena, o->spec, root->context, o->flags, &joined, err));
    const tl_joined_node *node = tl_joined_find(joined, name ? name : "");
    if (!node || !node->is_group)
        return tl_fail(err, node ? TL_FAILED_PRECONDITION : TL_NOT_FOUND,
                       "The joined files have no group \"%s\"", name);
    *folder = tl_arena_printf(&o->arena, "%s%s", node->name, *node->name ? "/" : "");
    TL_TRY(tl_catalog_of_joined(joined, &root->catalog, err));
    return tl_arena_adopt(&o->arena, root->catalog, tl_catalog_release, err);
}

static tl_code open_root(opening *o, tl_group **out, tl_error *err)
{
    tl_arena *arena = &o->arena;
    tl_json *members = tl_json_edit(arena, o->spec->members);
    tl_group root = {.members = members};
    const char *folder = NULL;
    tl_json_set(arena, members, "kvstore", NULL);
    tl_json_set(arena, members, "context", NULL);
    tl_mode_to_json(arena, 0, members);
    TL_TRY(tl_arena_check(
        arena, tl_context_of_spec(arena, o->spec->members, o->context, &root.context, err), err));
    TL_TRY(o->spec->kind == &tl_concat_kind ? find_joined(o, &root, &folder, err)
                                            : find_stored(o, &root, members, &folder, err));
    root.flags = o->flags & ~(unsigned)TL_CREATE;
    root.transaction = tl_txn_op_current() ? tl_txn_op_current()->transaction : NULL;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_group_at(&root, folder, out, err);
}

static tl_code open_safely(opening *o, tl_group **out, tl_error *err)
{
    tl_scope scope;
    tl_safe_enter(&scope, o->flags);
    const tl_code rc = open_root(o, out, err);
    tl_scope_leave(&scope);
    return tl_arena_check(&o->arena, rc, err);
}

static tl_code run_open(void *arg, tl_future *future, tl_error *err)
{
    tl_group *group;
    TL_TRY(open_safely(arg, &group, err));
    tl_future_set_value(future, TL_RESULT_GROUP, group, tl_group_drop);
    return TL_OK;
}

tl_code tl_group_open_at(tl_arena *arena, tl_spec *spec, const tl_kvstore *store,
                         const tl_format *likely, tl_context *context, unsigned flags,
                         tl_group **out, tl_error *err)
{
    opening o = {.spec = spec,
                 .context = context,
                 .flags = flags,
                 .store = (tl_kvstore *)store,
                 .likely = spec->format ? spec->format : likely};
    TL_TRY(tl_arena_finish(&o.arena, open_safely(&o, out, err), err));
    return tl_arena_adopt(arena, *out, tl_group_drop, err);
}

tl_code tl_check_stored_group_spec(const tl_spec *spec, tl_error *err)
{
    if (spec->format ? !spec->format->group_key && !spec->format->container
                     : spec->kind != &tl_auto_kind)
        return tl_invalid(err, "The \"%s\" driver has no groups",
                          spec->format ? spec->format->name : spec->kind->name);
    if (!tl_json_get(spec->members, "kvstore"))
        return tl_invalid(err, "\"kvstore\" must be specified");
    if (spec->format && spec->format->container && !spec->format->container->has_groups &&
        tl_json_get(spec->members, spec->format->url_member))
        return tl_invalid(err, "The spec of a group names no %s", spec->format->url_member);
    if (tl_json_get(spec->members, "metadata") || spec->schema.dtype || spec->schema.rank >= 0)
        return tl_invalid(err, "The spec of a group has no metadata, data type or schema");
    return TL_OK;
}

static tl_code prepare(opening *o, const char *text, const tl_open_options *options, tl_error *err)
{
    const tl_json *json;
    TL_TRY(tl_check_open_options(options, err));
    TL_TRY(tl_spec_text(&o->arena, text, &json, err));
    TL_TRY(tl_spec_parse(&o->arena, json, &o->spec, err));
    const tl_spec *spec = o->spec;
    if (spec->kind != &tl_concat_kind) TL_TRY(tl_check_stored_group_spec(spec, err));
    unsigned flags = options->flags | tl_mode_from_json(spec->members);
    TL_TRY(tl_safe_restrict(&flags, err));
    o->wants_to_write = flags & (TL_WRITE | TL_CREATE);
    flags = tl_open_flags(spec, flags);
    if (flags & (TL_DELETE_EXISTING | TL_ASSUME_METADATA | TL_ASSUME_CACHED_METADATA))
        return tl_invalid(err, "A group is opened or created, but never deleted or assumed");
    if ((flags & TL_CREATE) && !(flags & TL_WRITE))
        return tl_invalid(err, "Cannot specify an open mode of `create` without `write`");
    if (flags & TL_BOUND_CONTEXT) tl_json_set(&o->arena, spec->members, "context", NULL);
    o->flags = flags & (TL_READ | TL_WRITE | TL_CREATE | TL_IGNORE_CONSOLIDATED | TL_SAFE);
    o->context = options->context;
    return o->context ? tl_context_keep(&o->arena, o->context, err) : TL_OK;
}

static void free_opening(void *arg)
{
    tl_arena_free(&((opening *)arg)->arena);
    free(arg);
}

tl_future *tl_group_open_async(const char *spec, const tl_open_options *options)
{
    opening *o = calloc(1, sizeof *o);
    if (!o) return tl_future_no_memory();
    tl_error err;
    if (!tl_arena_check(&o->arena,
                        prepare(o, spec, options ? options : &(tl_open_options){0}, &err), &err))
        return tl_future_start(
            tl_transaction_bind(options ? options->transaction : NULL,
                                tl_future_create_light(run_open, free_opening, o)));
    free_opening(o);
    return tl_future_failed(&err);
}
