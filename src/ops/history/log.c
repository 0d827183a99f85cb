/* The job that lists versions. */
#include <stdlib.h>

#include "ops/history/history.h"
#include "spec/spec.h"
#include "tensorlith/history.h"

/* The URL of the store in this version, or null if it has none. */
static tl_code url_at(tl_arena *arena, const tl_kvstore *store, const tl_json *version,
                      const tl_json **out, tl_error *err)
{
    tl_arena scratch = {0};
    tl_builder url = {0};
    tl_json *spec = tl_json_edit(&scratch, store->kv->spec);
    tl_json_set(&scratch, spec, "config", NULL);
    if (*store->path) tl_json_set_str(&scratch, spec, "path", store->path);
    const tl_code rc = tl_history_of(store)->choose(store->kv, &scratch, version->text, spec, err);
    const bool has_url = !rc && !scratch.failed && !tl_kv_spec_url(spec, &url, NULL);
    arena->failed |= url.failed;
    *out = has_url && !url.failed ? tl_json_string(arena, url.data) : &tl_json_null;
    free(url.data);
    return tl_arena_finish(&scratch, rc, err);
}

/* Gives each entry a list `member` of the labels that name its version. */
static tl_code add_labels(const tl_log_page *page, const tl_kvstore *store, tl_label_kind kind,
                          const char *member, tl_error *err)
{
    tl_arena *arena = page->arena;
    tl_json *labels = tl_json_object(arena);
    tl_table lists = {0};
    tl_code rc = tl_history_of(store)->list_labels(store->kv, kind, arena, labels, err);
    rc = tl_arena_check(arena, rc, err);
    for (size_t i = 0; !rc && i < page->entries->length; i++) {
        tl_json *entry = (tl_json *)tl_json_at(page->entries, i), *names = tl_json_array(arena);
        const tl_json *version = tl_json_get(entry, "version");
        tl_entry *list = tl_table_insert(&lists, version->text, version->length);
        if (list) list->value = names;
        tl_json_set(arena, entry, member, names);
        rc = list ? tl_arena_check(arena, TL_OK, err) : tl_no_memory(err);
    }
    for (size_t i = 0; !rc && i < labels->length; i++) {
        const tl_json *version = tl_json_at(labels, i);
        const tl_entry *list = tl_table_find(&lists, version->text, version->length);
        if (list) tl_json_push(arena, list->value, labels->items[i].key);
    }
    tl_table_clear(&lists, NULL);
    return rc;
}

tl_code tl_history_report_log(tl_job *job, const tl_kvstore *store, const tl_json *options,
                              tl_future *future, tl_error *err)
{
    tl_arena *arena = &job->arena;
    const tl_history_ops *ops = tl_history_of(store);
    tl_log_page page = {.arena = arena, .limit = INT64_MAX, .entries = tl_json_array(arena)};
    TL_TRY(tl_json_member_int(options, "limit", 0, INT64_MAX, &page.limit, err));
    TL_TRY(tl_arena_check(arena, ops->log(store->kv, &page, err), err));
    for (size_t i = 0; i < page.entries->length; i++) {
        tl_json *entry = (tl_json *)tl_json_at(page.entries, i);
        const tl_json *url;
        TL_TRY(url_at(arena, store, tl_json_get(entry, "version"), &url, err));
        tl_json_set(arena, entry, "url", url);
    }
    if (ops->list_labels) TL_TRY(add_labels(&page, store, TL_LABEL_TAG, "tags", err));
    if (ops->list_labels) TL_TRY(add_labels(&page, store, TL_LABEL_BRANCH, "branches", err));
    tl_json *report = tl_json_object(arena);
    tl_json_set(arena, report, "total", tl_json_int(arena, page.total));
    tl_json_set(arena, report, "versions", page.entries);
    return tl_job_report(job, future, report, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_history_job *job = arg;
    const tl_json *options;
    TL_TRY(tl_history_open(job, TL_NAMES("limit"), &options, err));
    return tl_history_report_log(&job->base, job->store, options, future, err);
}

tl_future *tl_history_log_async(const char *place, const char *options, tl_context *context)
{
    return tl_history_start(place, NULL, options, context, run);
}
