/* Finds the groups that enclose a node, and keeps their copies of its metadata true. */
#include <stdlib.h>

#include "array/engine/consolidated.h"
#include "kv/txn/transaction.h"
#include "platform/file.h"

/* Whether the key is metadata of the node at `path`, or of a group on the way to it. */
static bool lies_on(const char *key, const char *path)
{
    const char *slash = strrchr(key, '/');
    return !slash || strncmp(key, path, (size_t)(slash + 1 - key)) == 0;
}

/* The stored metadata is read after the copy, and again after each write, until the two agree. So
 * whoever writes last has seen the latest. */
static tl_code refresh_once(tl_arena *arena, const tl_kvstore *group, const tl_format *format,
                            const char *path, bool *is_group, bool *agrees, tl_error *err)
{
    tl_consolidated old;
    TL_TRY(tl_consolidated_read(arena, group, format, &old, err));
    *agrees = !old.copies;
    *is_group = old.copies || (old.document && format->is_group(old.document));
    if (!*is_group && !tl_streq(format->consolidated_key, format->group_key))
        TL_TRY(tl_kv_exists(group, format->group_key, is_group, err));
    if (!old.copies) return TL_OK;

    tl_json *fresh = tl_json_object(arena), *known = tl_json_object(arena),
            *all = tl_json_object(arena);
    for (size_t length = 0;; length += strcspn(path + length, "/") + 1) {
        TL_TRY(tl_consolidated_add(arena, group, format, tl_arena_text(arena, path, length), fresh,
                                   err));
        if (!path[length]) break;
    }
    /* The members of a group that has gone go with it. */
    const bool has_members =
        !*path || tl_json_get(fresh, tl_arena_printf(arena, "%s%s", path, format->group_key));
    for (const tl_json_item *item = old.copies->items;
         item < old.copies->items + old.copies->length; item++) {
        const char *key = item->key->text;
        const bool concerned = lies_on(key, path) || (!has_members && tl_starts_with(key, path));
        tl_json_append(arena, concerned ? known : all, item->key, item->value);
    }
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    *agrees = tl_json_equal(fresh, known);
    if (*agrees) return TL_OK;
    for (size_t i = 0; i < fresh->length; i++)
        tl_json_append(arena, all, fresh->items[i].key, fresh->items[i].value);
    return tl_consolidated_write(arena, group, format, &old, all, &(bool){false}, err);
}

/* `full` is the node's path, and its first `length` bytes are that of a folder above it. */
static tl_code refresh_in(const tl_kvstore *node, const tl_format *format, char *full,
                          size_t length, bool *is_group, tl_error *err)
{
    const char cut = full[length];
    tl_kvstore *group;
    full[length] = '\0';
    tl_code rc = tl_kvstore_with_path(node, full, &group, err);
    full[length] = cut;
    *is_group = false;
    for (bool agrees = false; !rc && !agrees;) {
        tl_arena arena = {0};
        rc = tl_arena_finish(
            &arena, refresh_once(&arena, group, format, full + length, is_group, &agrees, err),
            err);
    }
    const char *slash = strchr(full + length, '/');
    if (!rc && *is_group && format->track_member && slash && !slash[1])
        rc = format->track_member(group, full + length, err);
    tl_kvstore_release(group);
    /* A folder that we may not read, or whose metadata nobody can, has no copy that could mislead.
     */
    const bool unreadable =
        rc == TL_PERMISSION_DENIED || rc == TL_DATA_LOSS || rc == TL_INVALID_ARGUMENT;
    return unreadable && !*is_group ? TL_OK : rc;
}

/* A folder that is no group ends the search, since what lies below it is no member. */
static tl_code refresh_upwards(const tl_kvstore *node, const tl_format *format, char *full,
                               tl_error *err)
{
    size_t length = strlen(full);
    bool is_group;
    if (length && full[length - 1] != '/') return TL_OK;
    if (!tl_streq(format->consolidated_key, format->group_key))
        TL_TRY(refresh_in(node, format, full, length, &is_group, err));
    for (is_group = true; is_group && length > (*full == '/');) {
        do length--;
        while (length && full[length - 1] != '/');
        TL_TRY(refresh_in(node, format, full, length, &is_group, err));
    }
    return TL_OK;
}

/* Drops empty and "." components. False if there is a "..", which only the system can resolve. */
static bool tidy(char *path)
{
    char *to = path;
    for (const char *at = path; *at;) {
        const size_t length = strcspn(at, "/"), step = length + (at[length] == '/');
        if (length == 2 && tl_starts_with(at, "..")) return false;
        if (at == path || length > 1 || (length == 1 && *at != '.'))
            to = (char *)memmove(to, at, step) + step;
        at += step;
    }
    *to = '\0';
    return true;
}

/* NULL if the folder cannot be found. */
static char *resolve_folder(tl_arena *arena, const char *path)
{
    char resolved[TL_OS_MAX_PATH];
    if (tl_os_realpath(path, resolved)) return NULL;
    return (char *)tl_arena_printf(arena, "%s%s", resolved, resolved[1] ? "/" : "");
}

/* Through a symbolic link a local folder has two parents. */
static tl_code refresh_paths(tl_arena *arena, const tl_kvstore *node, const tl_format *format,
                             tl_error *err)
{
    const tl_kv *kv = node->kv;
    const char *path = node->path, *base = kv->ops->base_of ? kv->ops->base_of(kv, &path) : "";
    char *given = (char *)tl_arena_printf(arena, "%s%s", base, path);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (!kv->ops->base_of) return refresh_upwards(node, format, given, err);
    char *real = resolve_folder(arena, given);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (real) TL_TRY(refresh_upwards(node, format, real, err));
    return tidy(given) && !tl_streq(given, real) ? refresh_upwards(node, format, given, err)
                                                 : TL_OK;
}

tl_code tl_consolidated_refresh(const tl_kvstore *node, const tl_format *format, tl_error *err)
{
    if (!format->consolidated_key) return TL_OK;
    tl_arena arena = {0};
    tl_code rc = tl_arena_finish(&arena, refresh_paths(&arena, node, format, err), err);
    if (!rc || tl_txn_op_current()) return rc;
    return tl_wrap(err, rc, "The metadata was stored, but a group's copy of it is out of date");
}
