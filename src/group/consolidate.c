/* Gathers the metadata of a whole hierarchy into its group. */
#include "group/catalog.h"
#include "platform/lock.h"

/* Symbolic links can make a hierarchy endless. */
enum { MOST_LEVELS = 32 };

/* The members of one group, which are read at once. */
typedef struct gathering {
    tl_catalog *catalog;
    tl_arena *arena; /* Under the lock while members are read. */
    const char *folder;
    int level;
    tl_key_list members;
    const tl_json **copies; /* For each member: those of it and of all that it holds. */
} gathering;

static tl_code gather(gathering g, tl_json *copies, tl_error *err);

static tl_code gather_member(void *arg, int64_t index, tl_error *err)
{
    const gathering *g = arg;
    tl_arena scratch = {0};
    const char *name = g->members.keys[index];
    const bool is_group = tl_ends_with(name, "/");
    const char *folder = tl_arena_printf(&scratch, "%s%s%s", g->folder, name, is_group ? "" : "/");
    const gathering below = {
        .catalog = g->catalog, .arena = &scratch, .folder = folder, .level = g->level + 1};
    tl_json *copies = tl_json_object(&scratch);
    tl_code rc = tl_arena_check(&scratch, TL_OK, err);
    if (!rc)
        rc = is_group ? gather(below, copies, err)
                      : tl_consolidated_add(&scratch, g->catalog->root, g->catalog->format, folder,
                                            copies, err);
    tl_lock(g);
    if (!rc) g->copies[index] = tl_json_copy(g->arena, copies, false);
    tl_unlock(g);
    return tl_arena_finish(&scratch, rc, err);
}

static tl_code gather(gathering g, tl_json *copies, tl_error *err)
{
    const tl_catalog *catalog = g.catalog;
    if (g.level > MOST_LEVELS)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Groups are nested more than the limit of %d deep at %s", MOST_LEVELS,
                       tl_kv_show(catalog->root, g.folder).text);
    TL_TRY(tl_consolidated_add(g.arena, catalog->root, catalog->format, g.folder, copies, err));
    TL_TRY(tl_catalog_list(g.catalog, g.arena, g.folder, &g.members, err));
    g.copies = tl_arena_array(g.arena, g.members.count, sizeof(tl_json *));
    if (!g.copies) return tl_no_memory(err);
    /* One at a time, a loop of local links reaches the limit at once. */
    const int64_t cost =
        tl_kv_reaches_remote(catalog->root->kv) || !g.level ? 256 * TL_KIB : TL_ALONE;
    TL_TRY(tl_parallel_for((int64_t)g.members.count, cost, gather_member, &g, err));
    for (size_t i = 0; i < g.members.count; i++)
        for (size_t k = 0; k < tl_json_count(g.copies[i]); k++)
            tl_json_append(g.arena, copies, g.copies[i]->items[k].key, tl_json_at(g.copies[i], k));
    return tl_arena_check(g.arena, TL_OK, err);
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
    TL_TRY(gather((gathering){.catalog = catalog, .arena = arena, .folder = ""}, copies, err));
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
