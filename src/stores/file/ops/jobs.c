/* The file store's row for jobs, and the sweeps that they ask for. */
#include "stores/file/ops/jobs.h"

#include "stores/file/journal/journal.h"

static void sweep_folder(const tl_kvstore *store, const char *folder)
{
    tl_arena arena = {0};
    tl_path path;
    tl_recovery done = {.kv = (tl_file_kv *)store->kv};
    const char *key = tl_arena_printf(&arena, "%s%s", store->path, folder);
    if (!arena.failed && !tl_file_path(done.kv, key, &path, NULL))
        tl_sweep(&done, path.text, &(tl_error){0});
    tl_arena_free(&arena);
}

static void sweep_beside(const tl_kvstore *file)
{
    tl_path path;
    tl_file_kv *kv = (tl_file_kv *)file->kv;
    if (!tl_file_path(kv, file->path, &path, NULL)) tl_sweep_beside(kv, path.text);
}

const tl_store_jobs tl_file_jobs = {
    .store = &tl_file_store,
    .output = &tl_renaming_output,
    .private_output = &tl_swapping_output,
    .remove_work = tl_file_remove_work,
    .sweep_folder = sweep_folder,
    .sweep_beside = sweep_beside,
    .clear_saves = tl_file_clear_saves,
    .check_inside = tl_file_check_inside,
    .check_apart = tl_file_check_apart,
    .checks = &tl_file_checks,
};
