/* What a store that keeps its versions supplies, and what the jobs on those versions share.
 *
 * A version is the JSON scalar that the log shows. Its text names it.
 */
#ifndef TL_OPS_HISTORY_HISTORY_H
#define TL_OPS_HISTORY_HISTORY_H

#include "ops/job.h"
#include "ops/registry.h"

typedef enum tl_key_change { TL_KEY_ADDED, TL_KEY_REPLACED, TL_KEY_REMOVED } tl_key_change;

/* The key includes the store's path. */
typedef tl_code (*tl_change_visitor)(void *arg, const char *key, tl_key_change change,
                                     tl_error *err);

typedef enum tl_label_kind { TL_LABEL_BRANCH, TL_LABEL_TAG } tl_label_kind;

/* An entry of the log: "version", "time" and the store's own members. The arena holds it. */
typedef struct tl_log_page {
    tl_arena *arena;
    int64_t limit, total;
    tl_json *entries;
} tl_log_page;

typedef struct tl_history_ops {
    /* The version that reads through the store see. TL_NOT_FOUND if there is none. */
    tl_code (*current)(tl_kv *kv, tl_arena *arena, const tl_json **out, tl_error *err);
    /* Adds up to `limit` entries, from that version backwards, and sets `total`. */
    tl_code (*log)(tl_kv *kv, tl_log_page *page, tl_error *err);
    /* Makes a copy of the store's spec choose the version that a user has named. */
    tl_code (*choose)(tl_kv *kv, tl_arena *arena, const char *name, tl_json *spec, tl_error *err);
    /* Visits, on one thread, the keys under the path of `to` that do not have the same stored value
     * in `from`, which is another version of it or NULL for an empty one. What the two share is not
     * read. */
    tl_code (*compare)(const tl_kvstore *from, const tl_kvstore *to, tl_change_visitor visit,
                       void *arg, tl_error *err);
    /* Fails if the store's spec rules out a commit. */
    tl_code (*check_writable)(tl_kv *kv, tl_error *err);
    /* Commits the keys that `old` has under the store's path in place of its own, unless they are
     * the same. `*newest` is the version afterwards. On entry it is the one that must still be the
     * newest, or else this is TL_ABORTED. */
    tl_code (*restore)(const tl_kvstore *store, const tl_json *old, const char *message,
                       tl_arena *arena, const tl_json **newest, tl_error *err);

    /* The rest is optional. These two are for branches and tags. The first adds a member for each,
     * and the second deletes one if `version` is NULL. */
    tl_code (*list_labels)(tl_kv *kv, tl_label_kind kind, tl_arena *arena, tl_json *labels,
                           tl_error *err);
    tl_code (*set_label)(tl_kv *kv, tl_label_kind kind, const char *name, const tl_json *version,
                         tl_error *err);
    /* The branch that commits go to. */
    const char *(*branch)(const tl_kv *kv);
    /* Lets references lead to a file, and to the others in its folder. It adds no version. */
    tl_code (*admit_file)(tl_kv *kv, const tl_kvstore *file, tl_error *err);
    /* A value that the store keeps as a reference, when a writer is given all of it. It is a range
     * of `file`, the object at the path of `store`. */
    tl_code (*refer)(tl_kv *kv, const tl_kvstore *store, const tl_object *file, int64_t offset,
                     int64_t size, tl_object **out, tl_error *err);
} tl_history_ops;

/* NULL for a store without versions. */
static inline const tl_history_ops *tl_history_of(const tl_kvstore *store)
{
    return tl_jobs_of_store(store)->history;
}

/* ---- job.c ---- */

typedef struct tl_history_job {
    tl_job base;
    const char *place, *name, *options; /* `name` may be NULL. */
    /* From tl_history_open. */
    const tl_kvstore *store; /* Its path is a folder's. */
    const tl_history_ops *ops;
} tl_history_job;

tl_future *tl_history_start(const char *place, const char *name, const char *options,
                            tl_context *context, tl_operation run);

/* Parses the options, of which those that are null count as absent, and opens the place. */
tl_code tl_history_open(tl_history_job *job, const char *const *members, const tl_json **options,
                        tl_error *err);

/* A store that shows one version for good. The job's arena holds both. */
typedef struct tl_snapshot {
    const tl_json *version;
    const tl_kvstore *store;
} tl_snapshot;

/* With a NULL `name`, the version that the job's store shows now. */
tl_code tl_history_resolve(tl_history_job *job, const char *name, tl_snapshot *out, tl_error *err);

/* The same for the option `key`, which may be absent. */
tl_code tl_history_resolve_option(tl_history_job *job, const tl_json *options, const char *key,
                                  tl_snapshot *out, tl_error *err);

/* ---- log.c ---- */

/* The report of the log of any open store that has versions. */
tl_code tl_history_report_log(tl_job *job, const tl_kvstore *store, const tl_json *options,
                              tl_future *future, tl_error *err);

#endif
