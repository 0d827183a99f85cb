/* Gathers the metadata of a whole hierarchy into its group. */
#include "group/catalog.h"

/* Symbolic links can make a hierarchy endless. */
enum { MOST_LEVELS = 32 };

static tl_code gather(tl_catalog *catalog, tl_arena *arena, const char *folder, int level,
                      tl_json *copies, tl_error *err)
{
    tl_key_list members;
    if (level > MOST_LEVELS)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Groups are nested more than the limit of %d deep at %s", MOST_LEVELS,
                       tl_kv_show(catalog->root, folder).text);
    TL_TRY(tl_consolidated_add(arena, catalog->root, catalog->format, folder, copies, err));
    TL_TRY(tl_catalog_list(catalog, arena, folder, &members, err));
    for (size_t i = 0; i < members.count; i++) {
        const bool is_group = tl_ends_with(members.keys[i], "/");
        const char *member =
            tl_arena_printf(arena, "%s%s%s", folder, members.keys[i], is_group ? "" : "/");
        TL_TRY(tl_arena_check(arena, TL_OK, err));
        TL_TRY(is_group ? gather(catalog, arena, member, level + 1, copies, err)
                        : tl_consolidated_add(arena, catalog->root, catalog->format, member, copies,
                                              err));
    }
    return TL_OK;
}

/* Until there is a copy, other writers do not keep it up to date. So a first one is made again. */
static tl_code try_once(void *arg, tl_update *update, tl_error *err)
{
    const tl_format *format = arg;
    const tl_kvstore *group = update->store;
    tl_arena *arena = &update->arena;
    tl_catalog *catalog;
    tl_node_kind kind;
    tl_consolidated old;
    tl_code rc = tl_consolidated_read(arena, group, format, &old, err);
    /* A copy that is damaged is replaced. */
    if (rc && !((rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION) && old.generation.length &&
                !err->os_error))
        return rc;
    if (!tl_json_is(old.document, TL_JSON_OBJECT)) old.document = NULL;
    update->again = !old.copies;
    TL_TRY(tl_catalog_open(group, format, false, &catalog, &kind, err));
    TL_TRY(tl_arena_adopt(arena, catalog, tl_catalog_release, err));
    if (kind != TL_GROUP_NODE)
        return tl_fail(err, TL_NOT_FOUND, "There is no longer a group at %s",
                       tl_kv_show(group, "").text);
    tl_json *copies = tl_json_object(arena);
    TL_TRY(gather(catalog, arena, "", 0, copies, err));
    return tl_consolidated_commit(update, format, &old, copies, err);
}

tl_code tl_consolidate(const tl_kvstore *group, const tl_format *format, tl_error *err)
{
    if (!format->consolidated_key)
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" driver has no consolidated metadata",
                       format->name);
    tl_update update = {.store = group, .key = format->consolidated_key, .is_repeatable = true};
    const tl_code rc = tl_kv_update(&update, try_once, (void *)format, err);
    const tl_code noted = tl_consolidated_note_change(group, rc ? NULL : err);
    return rc ? rc : noted;
}
