/* Finds and removes the stages that killed saves have left beside their checkpoints. */
#include "stores/file/journal/journal.h"
#include "stores/file/ops/folders.h"
#include "stores/file/ops/jobs.h"

typedef struct clearing {
    const tl_kvstore *store; /* Any of local files. */
    const char *folder;
    tl_recovery *done;
    tl_table *with_parts; /* May be NULL. */
    tl_table *below;      /* May be NULL. It gets the paths of the folders that are not private. */
} clearing;

static tl_code count_file(void *arg, const char *path, tl_error *err)
{
    tl_recovery *count = arg;
    tl_os_status status;
    if (tl_ends_with(path, "/") || tl_os_lstat(path, &status)) return TL_OK;
    count->files_removed++;
    count->bytes_removed += status.size;
    return TL_OK;
}

/* Taking the place of a save is safe even if that has come to life meanwhile. */
static tl_code clear_save(const clearing *c, tl_arena *arena, const char *side, const char *name,
                          tl_error *err)
{
    const char *lock = tl_arena_printf(arena, "%s.%s" TL_SAVE_LOCK_SUFFIX, c->folder, name);
    const char *key = tl_arena_printf(arena, "%s/", name);
    tl_output *output = tl_arena_zeroed(arena, sizeof *output);
    const tl_kvstore *folder;
    tl_recovery before = {0}, after = {0};
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_file_clear_lock(c->done->kv, lock, &(double){0}, err));
    if (tl_file_has_lock(lock)) return TL_OK;
    TL_TRY(tl_folder_walk(side, count_file, &before, err));
    TL_TRY(tl_kvstore_at(arena, c->store, c->folder, &folder, err));
    TL_TRY(tl_output_open_private(arena, folder, name, output, err));
    output->role = TL_PRIVATE;
    TL_TRY(tl_output_end(output, tl_swap_take_over(output, err), err));
    TL_TRY(tl_folder_walk(side, count_file, &after, err));
    c->done->files_removed += tl_max(before.files_removed - after.files_removed, 0);
    c->done->bytes_removed += tl_max(before.bytes_removed - after.bytes_removed, 0);
    if (!c->with_parts || tl_os_check_exists(side)) return TL_OK;
    return tl_table_insert(c->with_parts, key, strlen(key)) ? TL_OK : tl_no_memory(err);
}

static tl_code visit(void *arg, const char *name, bool is_folder, tl_error *err)
{
    const clearing *c = arg;
    if (!is_folder || strlen(c->folder) + strlen(name) + 1 >= TL_MAX_KEY) return TL_OK;
    TL_TRY(tl_work_check(err));
    tl_arena arena = {0};
    const char *path = tl_arena_printf(&arena, "%s%s/", c->folder, name);
    const size_t around = 1 + strlen(TL_SAVING_SUFFIX);
    tl_code rc = TL_OK;
    if (*name == '.' && strlen(name) > around && tl_ends_with(name, TL_SAVING_SUFFIX))
        rc = clear_save(c, &arena, path, tl_arena_text(&arena, name + 1, strlen(name) - around),
                        err);
    else if (c->below && !arena.failed && !tl_ends_with(name, TL_PRIVATE_SUFFIX))
        rc = tl_table_insert(c->below, path, strlen(path)) ? TL_OK : tl_no_memory(err);
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_file_clear_saves(const tl_kvstore *folder, tl_table *with_parts, tl_error *err)
{
    tl_path path;
    tl_recovery done = {.kv = (tl_file_kv *)folder->kv};
    TL_TRY(tl_file_path(done.kv, folder->path, &path, err));
    clearing c = {.store = folder, .folder = path.text, .done = &done, .with_parts = with_parts};
    return tl_file_scan(path.text, visit, &c, err);
}

tl_code tl_file_recover_saves(const tl_kvstore *store, const char *path, tl_recovery *done,
                              tl_error *err)
{
    tl_table folders = {0};
    clearing c = {.store = store, .done = done, .below = &folders};
    tl_code rc = tl_table_insert(&folders, path, strlen(path)) ? TL_OK : tl_no_memory(err);
    for (const tl_entry *folder = folders.oldest; folder && !rc; folder = folder->newer) {
        c.folder = folder->key;
        rc = tl_file_scan(folder->key, visit, &c, err);
    }
    tl_table_clear(&folders, NULL);
    return rc;
}
