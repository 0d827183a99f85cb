/* The job that makes an old state the newest. */
#include "ops/history/history.h"
#include "ops/output/nodes.h"
#include "spec/spec.h"
#include "tensorlith/history.h"

static tl_code add_nodes(tl_arena *arena, const tl_kvstore *store, tl_json *nodes, tl_error *err)
{
    tl_probe root;
    TL_TRY(tl_probe_path(store, tl_folder_formats, &root, err));
    return tl_nodes_find(arena, store, root, nodes, err);
}

/* A folder inside an array has chunks that fit only the metadata of their own version. */
static tl_code check_whole(tl_arena *arena, const tl_kvstore *store, tl_error *err)
{
    const char *path = store->path;
    for (const char *end = path; *end; end = strchr(end, '/') + 1) {
        const tl_kvstore *above;
        tl_probe found;
        TL_TRY(tl_kvstore_at(arena, store, tl_arena_text(arena, path, (size_t)(end - path)), &above,
                             err));
        TL_TRY(tl_probe_path(above, tl_folder_formats, &found, err));
        if (found.format && !found.is_group)
            return tl_invalid(err, "It lies inside the array %s", tl_kv_show(above, "").text);
    }
    return TL_OK;
}

/* For a place below the top: lists its nodes in both versions. A path that names nothing in either
 * is most likely mistyped. */
static tl_code examine_part(tl_arena *arena, const tl_snapshot *both, tl_json *nodes, tl_error *err)
{
    bool exists = false;
    for (int i = 0; i < 2; i++) {
        TL_TRY(check_whole(arena, both[i].store, err));
        TL_TRY(add_nodes(arena, both[i].store, nodes, err));
        if (!exists) TL_TRY(tl_has_keys(both[i].store, "", &exists, err));
    }
    return exists ? TL_OK : tl_fail(err, TL_NOT_FOUND, "Neither version has anything there");
}

static tl_code restore(tl_history_job *job, const tl_json *options, tl_json *report, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_snapshot both[2];
    tl_json *nodes = tl_json_array(arena);
    TL_TRY(job->ops->check_writable(job->store->kv, err));
    TL_TRY(tl_history_resolve(job, job->name, &both[0], err));
    TL_TRY(tl_history_resolve_option(job, options, "expect", &both[1], err));
    const tl_json *old = both[0].version, *newest = both[1].version;
    const char *path = job->store->path,
               *message = *path ? tl_arena_printf(arena, "Restore %.*s from %s",
                                                  (int)strlen(path) - 1, path, old->text)
                                : tl_arena_printf(arena, "Restore %s", old->text);
    TL_TRY(tl_json_member_str(options, "message", &message, err));
    if (*path) TL_TRY(examine_part(arena, both, nodes, err));
    tl_json_set(arena, report, "restored", old);
    tl_json_set(arena, report, "previous", newest);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(job->ops->restore(job->store, old, message, arena, &newest, err));
    tl_json_set(arena, report, "version", newest);
    return tl_nodes_announce(job->store, nodes, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_history_job *job = arg;
    const tl_json *options;
    tl_json *report = tl_json_object(&job->base.arena);
    if (!job->name) return tl_invalid(err, "Name the version to restore");
    TL_TRY(tl_history_open(job, TL_NAMES("message", "expect"), &options, err));
    TL_TRY(tl_kv_wrap(job->store, "", "restoring", restore(job, options, report, err), err));
    return tl_job_report(&job->base, future, report, err);
}

tl_future *tl_history_restore_async(const char *place, const char *version, const char *options,
                                    tl_context *context)
{
    return tl_history_start(place, version, options, context, run);
}
