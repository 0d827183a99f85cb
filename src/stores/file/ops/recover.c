/* Clears up after processes that died while they wrote to local files. */
#include "tensorlith/recover.h"

#include "ops/job.h"
#include "stores/file/journal/journal.h"
#include "stores/file/ops/jobs.h"

typedef struct recover_job {
    tl_job base;
    const char *path, *options;
} recover_job;

static tl_code find_folder(const tl_kvstore *store, tl_path *folder, tl_error *err)
{
    if (store->kv->ops != &tl_file_store)
        return tl_invalid(err, "Only local files have commits to recover, but this is %s",
                          tl_kv_show(store, "").text);
    tl_os_status status;
    TL_TRY(tl_file_path((tl_file_kv *)store->kv, store->path, folder, err));
    const int cause = tl_os_stat(folder->text, &status);
    if (cause) return tl_fail_os(err, cause, "Cannot recover %s", tl_kv_show(store, "").text);
    if (status.kind != TL_OS_FOLDER)
        return tl_invalid(err, "Cannot recover %s: it is not a folder", tl_kv_show(store, "").text);
    stpcpy(folder->text + strlen(folder->text), "/");
    return TL_OK;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    recover_job *job = arg;
    tl_arena *arena = &job->base.arena;
    const tl_json *options;
    TL_TRY(tl_job_options(&job->base, job->options, (const char *const[]){NULL}, &options, err));
    tl_kvstore *store;
    TL_TRY(tl_kvstore_open(job->path, job->base.context, &store, err));
    const tl_code kept = tl_kvstore_keep(arena, store, err);
    tl_kvstore_release(store);
    if (kept) return kept;

    tl_path folder;
    tl_recovery done = {.kv = (tl_file_kv *)store->kv};
    TL_TRY(find_folder(store, &folder, err));
    TL_TRY(tl_sweep(&done, folder.text, err));
    TL_TRY(tl_file_recover_saves(store, folder.text, &done, err));

    tl_json *report = tl_json_object(arena);
    tl_json_set(arena, report, "url", tl_url_to_json(arena, store));
    tl_json_set(arena, report, "finished", tl_json_int(arena, done.finished));
    tl_json_set(arena, report, "discarded", tl_json_int(arena, done.discarded));
    tl_json_set(arena, report, "files_removed", tl_json_int(arena, done.files_removed));
    tl_json_set(arena, report, "bytes_removed", tl_json_int(arena, done.bytes_removed));
    tl_json_set(arena, report, "files_in_use", tl_json_int(arena, done.files_in_use));
    return tl_job_report(&job->base, future, report, err);
}

tl_future *tl_recover_async(const char *path, const char *options, tl_context *context)
{
    recover_job *job = tl_job_create(sizeof *job, context);
    if (job) {
        job->path = tl_job_text(&job->base, path);
        job->options = tl_job_text(&job->base, options);
    }
    return tl_job_start((tl_job *)job, run);
}
