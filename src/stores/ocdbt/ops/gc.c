/* Drops old versions of an OCDBT database, and deletes the files that only they used.
 *
 * Whatever a read or a commit that is under way can refer to is either a young file, or part of a
 * version that was the latest a short while ago. Both stay. Files are listed before the final
 * manifest is read, and are deleted only after a manifest without them is durable.
 */
#include <math.h>

#include "platform/os.h"
#include "stores/ocdbt/ops/jobs.h"
#include "stores/ocdbt/parts.h"

typedef struct collection {
    tl_ocdbt_scan scan;
    int64_t keep;
    bool compacts, checks_parents, dry_run;
    int64_t bytes_moved;
    uint64_t versions_kept, versions_dropped;
} collection;

typedef struct cut {
    tl_ocdbt_version_walk base;
    double cutoff;
    int64_t left;
    uint64_t count;
    tl_ocdbt_version oldest; /* Of those that stay. Its path lies in `path`. */
    char path[TL_MAX_KEY];
} cut;

/* Neighbours with the same tree count as one, since dropping from numbered manifests makes such. */
static tl_code consider(tl_ocdbt_version_walk *walk, const tl_ocdbt_version *version, tl_error *err)
{
    cut *c = (cut *)walk;
    const char *path = version->location.path ? version->location.path : "";
    c->left -= !c->count || !tl_streq(path, c->path) ||
               version->location.offset != c->oldest.location.offset;
    walk->stop = c->left < 0 && 1e-9 * (double)c->oldest.time <= c->cutoff;
    if (walk->stop) return TL_OK;
    c->count++;
    c->oldest = *version;
    memcpy(c->path, path, strlen(path) + 1);
    return TL_OK;
}

/* Finds the first version that stays. */
static tl_code choose(collection *c, const tl_ocdbt_config *config, const tl_ocdbt_history *history,
                      uint64_t *first, tl_error *err)
{
    cut found = {.base = {.limit = TL_OCDBT_LATEST, .stop = false, .version = consider},
                 .cutoff = c->scan.cutoff,
                 .left = c->keep};
    TL_TRY(tl_ocdbt_walk_versions(c->scan.db, config, history, &found.base, err));
    *first = found.oldest.number;
    c->versions_kept = found.count;
    c->versions_dropped = tl_ocdbt_count_versions(history) - found.count;
    return TL_OK;
}

static tl_code drop(void *arg, tl_ocdbt_proposal *proposal, tl_error *err)
{
    uint64_t first;
    TL_TRY(choose(arg, &proposal->config, &proposal->history, &first, err));
    return tl_ocdbt_drop_versions(proposal, first, err);
}

static bool is_doomed(const tl_ocdbt_file_usage *file)
{
    return file && file->size >= 0 && !file->is_used && !file->is_lent && !file->is_young;
}

static bool is_doomed_key(void *scan, const char *key)
{
    return is_doomed(tl_ocdbt_scan_find(scan, key));
}

static tl_code collect(collection *c, tl_error *err)
{
    tl_ocdbt_scan *scan = &c->scan;
    tl_ocdbt *db = scan->db;
    const tl_ocdbt_manifest *manifest;
    uint64_t first;
    TL_TRY(tl_ocdbt_need_manifest(scan->arena, db, &manifest, err));
    if (!manifest->history.version_count) return TL_OK;
    TL_TRY(tl_ocdbt_scan_files(scan, manifest, err));
    if (c->checks_parents) TL_TRY(tl_ocdbt_scan_mark_parents(scan, err));
    TL_TRY(choose(c, &manifest->config, &manifest->history, &first, err));
    if (c->compacts) {
        TL_TRY(tl_ocdbt_scan_mark(scan, manifest, first, true, err));
        TL_TRY(tl_ocdbt_compact(scan, tl_ocdbt_newest(&manifest->history), c->dry_run,
                                &c->bytes_moved, err));
    }
    if (c->dry_run) return tl_ocdbt_scan_mark(scan, manifest, first, false, err);
    /* The version that compaction adds must not push out one that was asked for. */
    c->keep = tl_add_saturated(c->keep, c->bytes_moved && c->keep > 1);
    TL_TRY(tl_ocdbt_publish(db, drop, c, err));
    TL_TRY(tl_ocdbt_need_manifest(scan->arena, db, &manifest, err));
    c->versions_kept = tl_ocdbt_count_versions(&manifest->history);
    TL_TRY(tl_ocdbt_scan_mark(scan, manifest, 0, false, err));
    tl_ocdbt_forget_nodes(db->shared); /* Most that were just read are of old versions. */
    for (const tl_entry *prefix = scan->prefixes.oldest; prefix; prefix = prefix->newer)
        TL_TRY(tl_kv_erase_if(db->data, prefix->key, is_doomed_key, scan, false, err));
    return TL_OK;
}

static const tl_json *make_report(tl_arena *arena, const collection *c)
{
    int64_t files[2] = {0}, bytes[2] = {0}, too_young = 0;
    for (const tl_entry *entry = c->scan.files.oldest; entry; entry = entry->newer) {
        const tl_ocdbt_file_usage *file = entry->value;
        if (file->size < 0) continue;
        files[is_doomed(file)]++;
        bytes[is_doomed(file)] += file->size;
        too_young += file->is_young && !file->is_used && !file->is_lent;
    }
    tl_json *report = tl_json_object(arena);
    tl_json_set(arena, report, "versions_kept", tl_json_uint(arena, c->versions_kept));
    tl_json_set(arena, report, "versions_dropped", tl_json_uint(arena, c->versions_dropped));
    tl_json_set(arena, report, "files_kept", tl_json_int(arena, files[false]));
    tl_json_set(arena, report, "bytes_kept", tl_json_int(arena, bytes[false]));
    tl_json_set(arena, report, "files_deleted", tl_json_int(arena, files[true]));
    tl_json_set(arena, report, "bytes_deleted", tl_json_int(arena, bytes[true]));
    tl_json_set(arena, report, "files_too_young", tl_json_int(arena, too_young));
    tl_json_set(arena, report, "bytes_moved", tl_json_int(arena, c->bytes_moved));
    tl_json_set(arena, report, "dry_run", tl_json_bool(c->dry_run));
    return report;
}

static tl_code read_options(tl_ocdbt_job *job, collection *c, tl_error *err)
{
    const tl_json *options;
    double grace = 3600;
    TL_TRY(tl_job_options(&job->base, job->options,
                          TL_NAMES("keep", "grace", "compact", "check_parents", "dry_run"),
                          &options, err));
    TL_TRY(tl_json_require(options, TL_NAMES("keep"), err));
    TL_TRY(tl_json_member_int(options, "keep", 1, INT64_MAX, &c->keep, err));
    const tl_json *given = tl_json_get(options, "grace");
    if (given && !(tl_json_to_double(given, &grace) && grace >= 0))
        return tl_json_in("grace", tl_json_expected(given, "a number of seconds", err), err);
    c->scan.cutoff = grace > 0 ? tl_os_time() - grace : INFINITY;
    TL_TRY(tl_json_member_bool(options, "compact", &c->compacts, err));
    TL_TRY(tl_json_member_bool(options, "check_parents", &c->checks_parents, err));
    return tl_json_member_bool(options, "dry_run", &c->dry_run, err);
}

static tl_code run_gc(void *arg, tl_future *future, tl_error *err)
{
    tl_ocdbt_job *job = arg;
    tl_arena *arena = &job->base.arena;
    collection c = {.scan = {arena}, .compacts = true, .checks_parents = true};
    TL_TRY(read_options(job, &c, err));
    TL_TRY(tl_ocdbt_job_open(job, &c.scan.db, err));
    TL_TRY(tl_ocdbt_check_writable(c.scan.db, err));
    tl_code rc = collect(&c, err);
    if (!rc) rc = tl_job_report(&job->base, future, make_report(arena, &c), err);
    tl_table_clear(&c.scan.files, NULL);
    tl_table_clear(&c.scan.prefixes, NULL);
    return rc;
}

tl_future *tl_ocdbt_gc_async(const char *database, const char *options, tl_context *context)
{
    return tl_ocdbt_job_start(database, options, context, run_gc);
}
