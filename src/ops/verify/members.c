/* Finds the members that a group has lost, by the traces that they left. */
#include "array/engine/consolidated.h"
#include "ops/verify/verify.h"

typedef struct copies {
    tl_verification *job;
    const char *folder;
    const tl_format *format;
    const tl_json *all;
} copies;

/* Writers spell the rest of a copy in their own ways, so only these members can be compared. */
static bool same_layout(const tl_json *a, const tl_json *b)
{
    for (const char *const *name = TL_NAMES("shape", "chunks", "chunk_grid"); *name; name++) {
        const tl_json *x = tl_json_get(a, *name), *y = tl_json_get(b, *name);
        if (x && y && !tl_json_equal(x, y)) return false;
    }
    return true;
}

static tl_code compare_copy(const copies *c, tl_arena *arena, size_t index, tl_error *err)
{
    const char *key = tl_arena_printf(arena, "%s%s", c->folder, tl_json_key(c->all, index));
    const char *slash = strrchr(key, '/');
    const char *name = tl_arena_text(arena, key, slash ? (size_t)(slash - key) : 0);
    const bool is_attributes =
        c->format->attributes_key && tl_streq(slash ? slash + 1 : key, c->format->attributes_key);
    const tl_json *copy = tl_json_at(c->all, index), *own;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    /* A member whose metadata does not parse is noted when it is opened. */
    if ((err->code = tl_kv_get_json(arena, c->job->records.root, key, &own, NULL, err)))
        return tl_is_damage(err) || err->code == TL_PERMISSION_DENIED ? TL_OK : err->code;
    if (is_attributes ? own || !tl_json_count(copy) : own && same_layout(own, copy)) return TL_OK;
    tl_error_set(err, TL_DATA_LOSS, "%s",
                 own ? "The consolidated metadata has another shape or other chunks, so readers "
                       "that use it go wrong. Consolidate the group again"
                     : "It is gone, but the consolidated metadata still lists it. Restore it, or "
                       "consolidate the group again");
    return tl_note_damage(c->job, name, "", key, NULL, err);
}

static tl_code check_copy(void *arg, int64_t index, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(&arena, compare_copy(arg, &arena, (size_t)index, err), err);
}

tl_code tl_check_consolidated(tl_verification *job, const char *name, const char *folder,
                              const tl_kvstore *group, const tl_format *format, tl_error *err)
{
    tl_arena arena = {0};
    tl_consolidated found;
    tl_code rc = err->code = tl_consolidated_read(&arena, group, format, &found, err);
    if (!rc)
        rc = tl_parallel_for(
            (int64_t)tl_json_count(found.copies), 64 * TL_KIB, check_copy,
            &(copies){.job = job, .folder = folder, .format = format, .all = found.copies}, err);
    else if (rc == TL_PERMISSION_DENIED)
        rc = TL_OK;
    else
        rc = tl_note_damage(job, name, folder, format->consolidated_key, NULL, err);
    return tl_arena_finish(&arena, rc, err);
}

/* As formats with groups name them: "3", "0.3" or "c.0.3". */
static bool is_chunk_name(const char *name)
{
    if (tl_starts_with(name, "c.")) name += 2;
    return *name >= '0' && *name <= '9' && !name[strspn(name, "0123456789.")];
}

/* Ours, or those of a tool such as Git. */
static bool is_private(const char *key)
{
    return *key == '.' || strstr(key, "/.") || strstr(key, TL_PRIVATE_SUFFIX "/");
}

static bool lies_in(const tl_table *folders, const char *key)
{
    for (const char *end = strchr(key, '/'); end; end = strchr(end + 1, '/'))
        if (tl_table_find(folders, key, (size_t)(end + 1 - key))) return true;
    return false;
}

/* The length of the key's outermost folder that has no metadata, or 0. */
static size_t bare_folder(const tl_table *described, const char *key)
{
    for (const char *end = strchr(key, '/'); end; end = strchr(end + 1, '/'))
        if (!tl_table_find(described, key, (size_t)(end + 1 - key))) return (size_t)(end + 1 - key);
    return 0;
}

/* `described` gets the groups that have metadata. `explained` gets all other folders that have
 * some, be they members or not, and those that were noted. */
static tl_code note_orphans(tl_verification *job, const tl_format *format, const tl_table *groups,
                            tl_table *described, tl_table *explained, tl_error *err)
{
    const tl_key_list all = job->records.keys;
    for (size_t i = 0; i < all.count; i++) {
        const char *key = all.keys[i], *slash = strrchr(key, '/');
        if (!slash || !tl_is_metadata_name(slash + 1)) continue;
        const size_t length = (size_t)(slash + 1 - key);
        const bool is_group =
            tl_streq(slash + 1, format->group_key) && tl_table_find(groups, key, length);
        if (!tl_table_insert(is_group ? described : explained, key, length))
            return tl_no_memory(err);
    }
    for (size_t i = 0; i < all.count; i++) {
        const char *key = all.keys[i], *slash = strrchr(key, '/');
        if (!slash || !is_chunk_name(slash + 1) || is_private(key) || lies_in(explained, key))
            continue;
        const size_t length = bare_folder(described, key);
        if (!length) continue;
        const char *name = tl_arena_text(job->records.arena, key, length - 1);
        if (!tl_table_insert(explained, key, length)) return tl_no_memory(err);
        tl_error_set(err, TL_DATA_LOSS,
                     "This folder has chunks, but no metadata: it was lost, or a copy to here is "
                     "unfinished");
        TL_TRY(tl_note_damage(job, name, name, "/", NULL, err));
    }
    return TL_OK;
}

tl_code tl_find_orphans(tl_verification *job, const tl_format *format, const tl_table *groups,
                        tl_error *err)
{
    tl_table described = {0}, explained = {0};
    const tl_code rc = note_orphans(job, format, groups, &described, &explained, err);
    tl_table_clear(&described, NULL);
    tl_table_clear(&explained, NULL);
    return rc;
}
