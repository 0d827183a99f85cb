/* The versions of an OCDBT database, as the jobs on any store's history use them. */
#include <inttypes.h>
#include <stdlib.h>

#include "ops/history/history.h"
#include "stores/ocdbt/ops/jobs.h"

static tl_code current(tl_kv *kv, tl_arena *arena, const tl_json **out, tl_error *err)
{
    tl_ocdbt *db = (tl_ocdbt *)kv;
    const tl_ocdbt_manifest *manifest;
    tl_ocdbt_version version;
    TL_TRY(tl_ocdbt_shown_version(db, arena, &version, err));
    *out = tl_json_uint(arena, version.number);
    if (version.number) return TL_OK;
    TL_TRY(tl_ocdbt_need_manifest(arena, db, &manifest, err));
    return tl_fail(err, TL_NOT_FOUND, "The OCDBT database has no version yet");
}

typedef struct listing {
    tl_ocdbt_version_walk base;
    tl_log_page *page;
} listing;

static tl_code list_version(tl_ocdbt_version_walk *walk, const tl_ocdbt_version *version,
                            tl_error *err)
{
    const tl_log_page *page = ((listing *)walk)->page;
    tl_arena *arena = page->arena;
    tl_json *item = tl_json_object(arena);
    tl_json_set(arena, item, "version", tl_json_uint(arena, version->number));
    tl_json_set_str(arena, item, "time", tl_show_time(arena, version->time));
    tl_json_set(arena, item, "keys", tl_json_uint(arena, version->totals.keys));
    tl_json_set(arena, item, "value_bytes", tl_json_uint(arena, version->totals.value_bytes));
    tl_json_set(arena, item, "tree_bytes", tl_json_uint(arena, version->totals.tree_bytes));
    tl_json_push(arena, page->entries, item);
    walk->stop = (int64_t)tl_json_count(page->entries) == page->limit;
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code list_versions(tl_kv *kv, tl_log_page *page, tl_error *err)
{
    tl_ocdbt *db = (tl_ocdbt *)kv;
    const tl_ocdbt_manifest *manifest;
    TL_TRY(tl_ocdbt_need_manifest(page->arena, db, &manifest, err));
    listing l = {.base = {db->version, !page->limit, list_version}, .page = page};
    const uint64_t total = tl_ocdbt_count_versions(&manifest->history);
    page->total = total > INT64_MAX ? INT64_MAX : (int64_t)total;
    return tl_ocdbt_walk_versions(db, &manifest->config, &manifest->history, &l.base, err);
}

static tl_code choose(tl_kv *kv, tl_arena *arena, const char *name, tl_json *spec, tl_error *err)
{
    const char *digits = name + (*name == 'v');
    const size_t count = strspn(digits, "0123456789");
    if (count && count < 20 && !digits[count] && digits[strspn(digits, "0")])
        tl_json_set(arena, spec, "version", tl_json_uint(arena, strtoull(digits, NULL, 10)));
    else if (count && *name != 'v' && digits[count] == '-')
        tl_json_set_str(arena, spec, "version", name);
    else
        return tl_invalid(err, "%s is no version: give a number from the log, or a time",
                          tl_json_show(tl_json_string(arena, name)).text);
    return TL_OK;
}

typedef struct reporter {
    tl_change_visitor visit;
    void *arg;
} reporter;

static tl_code report_key(void *arg, const tl_ocdbt_entry *from, const tl_ocdbt_entry *to,
                          tl_error *err)
{
    const reporter *r = arg;
    return r->visit(r->arg, (to ? to : from)->key.data,
                    !from ? TL_KEY_ADDED
                    : to  ? TL_KEY_REPLACED
                          : TL_KEY_REMOVED,
                    err);
}

static tl_code compare(const tl_kvstore *from, const tl_kvstore *to, tl_change_visitor visit,
                       void *arg, tl_error *err)
{
    tl_arena arena = {0};
    tl_ocdbt *db = (tl_ocdbt *)to->kv;
    tl_ocdbt_version a = {0}, b;
    tl_code rc = from ? tl_ocdbt_shown_version((tl_ocdbt *)from->kv, &arena, &a, err) : TL_OK;
    if (!rc) rc = tl_ocdbt_shown_version(db, &arena, &b, err);
    if (!rc)
        rc = tl_ocdbt_compare_versions(db, &a, &b, to->path, report_key,
                                       &(reporter){.visit = visit, .arg = arg}, err);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code check_writable(tl_kv *kv, tl_error *err)
{
    return tl_ocdbt_check_writable((tl_ocdbt *)kv, err);
}

/* ---- Restoring ---- */

typedef struct restoration {
    const char *path;
    uint64_t old, expected;
    uint64_t found, made; /* The newest version before the last proposal, and after it. */
    tl_builder edits;     /* Pointers, in the order of their keys. */
} restoration;

static tl_code add_edit(void *arg, const tl_ocdbt_entry *now, const tl_ocdbt_entry *old,
                        tl_error *err)
{
    restoration *r = arg;
    tl_ocdbt_edit *edit =
        old ? tl_ocdbt_edit_create(TL_OCDBT_PUT, old, NULL)
            : tl_ocdbt_edit_create(TL_OCDBT_ERASE, &(tl_ocdbt_entry){.key = now->key}, NULL);
    if (edit) tl_builder_add(&r->edits, (const void *)&edit, sizeof(void *));
    if (edit && !r->edits.failed) return TL_OK;
    tl_ocdbt_edits_free(edit);
    return tl_no_memory(err);
}

static tl_code restore_part(restoration *r, tl_ocdbt_proposal *proposal,
                            const tl_ocdbt_version *old, tl_error *err)
{
    tl_code rc = tl_ocdbt_compare_versions(proposal->db, tl_ocdbt_newest(&proposal->history), old,
                                           r->path, add_edit, r, err);
    tl_ocdbt_edit *const *edits = (tl_ocdbt_edit *const *)r->edits.data;
    const size_t count = r->edits.length / sizeof(void *);
    if (!rc) rc = tl_ocdbt_update(proposal, edits, count, err);
    for (size_t i = 0; i < count; i++) tl_ocdbt_edits_free(edits[i]);
    free(r->edits.data);
    r->edits = (tl_builder){0};
    return rc;
}

/* The old version is looked up in the manifest that is replaced, so gc cannot have its files. */
static tl_code propose(void *arg, tl_ocdbt_proposal *proposal, tl_error *err)
{
    restoration *r = arg;
    const tl_ocdbt_manifest manifest = {.config = proposal->config, .history = proposal->history};
    const tl_ocdbt_version *newest = tl_ocdbt_newest(&proposal->history);
    tl_ocdbt_version old;
    if ((r->found = newest->number) != r->expected) return TL_OK;
    TL_TRY(tl_ocdbt_find_version(proposal->db, &manifest, (tl_ocdbt_limit){r->old, UINT64_MAX},
                                 &proposal->arena, &old, err));
    if (old.number != r->old)
        return tl_fail(err, TL_NOT_FOUND, "Version v%" PRIu64 " has been dropped", r->old);
    if (*r->path)
        TL_TRY(restore_part(r, proposal, &old, err));
    else if (old.location.path ? !tl_ocdbt_is_same_location(&old.location, &newest->location)
                               : newest->location.path != NULL)
        TL_TRY(tl_ocdbt_add_version(proposal, old, err));
    r->made = tl_ocdbt_newest(&proposal->history)->number;
    return TL_OK;
}

static tl_code restore(const tl_kvstore *store, const tl_json *old, const char *message,
                       tl_arena *arena, const tl_json **newest, tl_error *err)
{
    restoration r = {.path = store->path};
    tl_json_to_uint(old, &r.old);
    tl_json_to_uint(*newest, &r.expected);
    TL_TRY(tl_ocdbt_publish((tl_ocdbt *)store->kv, propose, &r, err));
    if (r.found != r.expected)
        return tl_fail(err, TL_ABORTED, "The newest version is v%" PRIu64 ", not v%" PRIu64,
                       r.found, r.expected);
    *newest = tl_json_uint(arena, r.made);
    return TL_OK;
}

static const tl_history_ops history = {.current = current,
                                       .log = list_versions,
                                       .choose = choose,
                                       .compare = compare,
                                       .check_writable = check_writable,
                                       .restore = restore};

const tl_store_jobs tl_ocdbt_jobs = {.store = &tl_ocdbt_store, .history = &history};

static tl_code run_log(void *arg, tl_future *future, tl_error *err)
{
    tl_ocdbt_job *job = arg;
    const tl_json *options;
    tl_ocdbt *db;
    tl_kvstore *store;
    TL_TRY(tl_job_options(&job->base, job->options, TL_NAMES("limit"), &options, err));
    TL_TRY(tl_ocdbt_job_open(job, &db, err));
    TL_TRY(tl_kv_handle(&db->kv, "", &store, err));
    const tl_code rc = tl_history_report_log(&job->base, store, options, future, err);
    tl_kvstore_release(store);
    return rc;
}

tl_future *tl_ocdbt_log_async(const char *database, const char *options, tl_context *context)
{
    return tl_ocdbt_job_start(database, options, context, run_log);
}
