/* The job that counts the keys in which two versions differ, by array and group. */
#include <stdlib.h>

#include "array/engine/chunked.h"
#include "ops/history/history.h"
#include "spec/spec.h"
#include "tensorlith/history.h"

typedef struct folder {
    const char *path;  /* Below the place. It is "" or ends in a slash. */
    tl_probe found[2]; /* In the earlier version, and in the later. */
    int64_t counts[3]; /* By tl_key_change. */
    bool has_other_metadata;
} folder;

typedef struct tally {
    tl_arena *arena;
    const tl_kvstore *stores[2]; /* The first may be NULL. */
    tl_table folders;
} tally;

static tl_code find_folder(tally *t, const char *path, size_t length, folder **out, tl_error *err)
{
    tl_entry *entry = tl_table_insert(&t->folders, path, length);
    if (entry && (*out = entry->value)) return TL_OK;
    folder *f = *out = entry ? tl_arena_zeroed(t->arena, sizeof *f) : NULL;
    if (!f) return tl_no_memory(err);
    entry->value = f;
    f->path = entry->key;
    tl_arena arena = {0};
    tl_code rc = TL_OK;
    for (int side = !t->stores[0]; side < 2 && !rc; side++) {
        const tl_kvstore *store;
        rc = tl_subfolder(&arena, t->stores[side], f->path, &store, err);
        if (!rc) rc = tl_probe_path(store, tl_folder_formats, &f->found[side], err);
    }
    return tl_arena_finish(&arena, rc, err);
}

/* A key belongs to the array above it, and otherwise to its own folder. */
static tl_code count_key(void *arg, const char *key, tl_key_change change, tl_error *err)
{
    tally *t = arg;
    folder *f;
    key += strlen(t->stores[1]->path);
    for (const char *name = key;; name = strchr(name, '/') + 1) {
        TL_TRY(find_folder(t, key, (size_t)(name - key), &f, err));
        const tl_probe holder = f->found[change != TL_KEY_REMOVED];
        if (strchr(name, '/') && (!holder.format || holder.is_group)) continue;
        if (tl_is_metadata_name(name))
            f->has_other_metadata = true;
        else
            f->counts[change]++;
        return TL_OK;
    }
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(folder *const *)a)->path, (*(folder *const *)b)->path);
}

static const tl_json *describe(tl_arena *arena, const folder *f)
{
    static const char *const names[] = {"added", "replaced", "removed"};
    const bool was = f->found[0].format, is = f->found[1].format;
    tl_json *node = tl_json_object(arena);
    tl_json_set(arena, node, "name",
                tl_json_scalar(arena, TL_JSON_STRING, f->path, strlen(f->path) - (*f->path != 0)));
    tl_json_set_str(arena, node, "change", was == is ? "changed" : is ? "added" : "removed");
    tl_json_set(arena, node, "metadata", tl_json_bool(f->has_other_metadata));
    for (size_t i = 0; i < TL_COUNT(names); i++)
        tl_json_set(arena, node, names[i], tl_json_int(arena, f->counts[i]));
    return node;
}

static tl_code list_nodes(const tally *t, tl_json *nodes, tl_error *err)
{
    folder **changed = tl_arena_array(t->arena, t->folders.count + 1, sizeof(folder *));
    size_t count = 0;
    if (!changed) return tl_no_memory(err);
    for (const tl_entry *entry = t->folders.oldest; entry; entry = entry->newer) {
        folder *f = entry->value;
        if (f->has_other_metadata || f->counts[0] || f->counts[1] || f->counts[2])
            changed[count++] = f;
    }
    qsort(changed, count, sizeof(folder *), by_path);
    for (size_t i = 0; i < count; i++)
        tl_json_push(t->arena, nodes, describe(t->arena, changed[i]));
    return TL_OK;
}

/* Leaves `out` empty if there is none. */
static tl_code find_parent(tl_history_job *job, tl_snapshot child, tl_snapshot *out, tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    tl_log_page page = {.arena = arena, .limit = 2, .entries = tl_json_array(arena)};
    TL_TRY(tl_arena_check(arena, job->ops->log(child.store->kv, &page, err), err));
    const tl_json *parent = tl_json_get(tl_json_at(page.entries, 1), "version");
    return parent ? tl_history_resolve(job, parent->text, out, err) : TL_OK;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_history_job *job = arg;
    tl_arena *arena = &job->base.arena;
    const tl_json *options;
    tl_snapshot since = {0}, until;
    TL_TRY(tl_history_open(job, TL_NAMES("until"), &options, err));
    TL_TRY(tl_history_resolve_option(job, options, "until", &until, err));
    TL_TRY(job->name ? tl_history_resolve(job, job->name, &since, err)
                     : find_parent(job, until, &since, err));
    tally t = {.arena = arena, .stores = {since.store, until.store}};
    tl_json *report = tl_json_object(arena), *nodes = tl_json_array(arena);
    tl_code rc = job->ops->compare(since.store, until.store, count_key, &t, err);
    if (!rc) rc = list_nodes(&t, nodes, err);
    tl_table_clear(&t.folders, NULL);
    if (rc) return rc;
    tl_json_set(arena, report, "since", tl_json_or_null(since.version));
    tl_json_set(arena, report, "until", until.version);
    tl_json_set(arena, report, "equal", tl_json_bool(!tl_json_count(nodes)));
    tl_json_set(arena, report, "nodes", nodes);
    return tl_job_report(&job->base, future, report, err);
}

tl_future *tl_history_changes_async(const char *place, const char *since, const char *options,
                                    tl_context *context)
{
    return tl_history_start(place, since, options, context, run);
}
