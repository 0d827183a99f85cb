/* Finds the data files of an OCDBT database, and which of them are still in use. */
#include <math.h>
#include <stdlib.h>

#include "stores/ocdbt/ops/jobs.h"

/* Goes through all that some versions refer to. */
typedef struct tracer {
    tl_ocdbt_version_walk versions;
    tl_ocdbt_walk walk;
    tl_code (*note)(struct tracer *, const tl_ocdbt_location *, tl_error *);
    tl_ocdbt_scan *scan;
    uint64_t first;
    const char *folder; /* For another database: the way from its folder to ours. */
    tl_ocdbt *db;
    tl_table nodes, weighed;
} tracer;

static tracer *tracer_of(tl_ocdbt_walk *walk)
{
    return (tracer *)((char *)walk - offsetof(tracer, walk));
}

/* Sets `*was_there` if the table had the key already. */
static tl_code add_once(tl_table *table, const void *key, size_t length, bool *was_there,
                        tl_error *err)
{
    const size_t count = table->count;
    if (!tl_table_insert(table, key, length)) return tl_no_memory(err);
    *was_there = table->count == count;
    return TL_OK;
}

static tl_code trace_node(tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, bool *skip,
                          tl_error *err)
{
    tracer *t = tracer_of(walk);
    tl_builder name = {0};
    tl_ocdbt_name_location(&name, &entry->location);
    const tl_code rc =
        name.failed ? tl_no_memory(err) : add_once(&t->nodes, name.data, name.length, skip, err);
    free(name.data);
    return rc || *skip ? rc : t->note(t, &entry->location, err);
}

static tl_code trace_value(tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, tl_error *err)
{
    tracer *t = tracer_of(walk);
    return entry->location.path ? t->note(t, &entry->location, err) : TL_OK;
}

static tl_code trace_version(tl_ocdbt_version_walk *versions, const tl_ocdbt_version *version,
                             tl_error *err)
{
    tracer *t = (tracer *)versions;
    versions->stop = version->number < t->first;
    t->walk =
        (tl_ocdbt_walk){.first = {"", 0}, .stop = false, .node = trace_node, .value = trace_value};
    return versions->stop ? TL_OK : tl_ocdbt_walk_tree(t->db, version, &t->walk, err);
}

static tl_code trace_span(tl_ocdbt_version_walk *versions, const tl_ocdbt_version *span,
                          tl_error *err)
{
    tracer *t = (tracer *)versions;
    versions->stop = span->number < t->first;
    return versions->stop ? TL_OK : t->note(t, &span->location, err);
}

static tl_code trace(tracer t, tl_ocdbt *db, const tl_ocdbt_manifest *manifest, tl_error *err)
{
    t.versions = (tl_ocdbt_version_walk){
        .limit = TL_OCDBT_LATEST, .stop = false, .version = trace_version, .span = trace_span};
    t.db = db;
    const tl_code rc =
        tl_ocdbt_walk_versions(db, &manifest->config, &manifest->history, &t.versions, err);
    tl_table_clear(&t.nodes, NULL);
    tl_table_clear(&t.weighed, NULL);
    return rc;
}

/* ---- Which files are ours ---- */

/* The length of the prefix, if the path is like those that writers make up. Otherwise -1. */
static int64_t prefix_length(const char *path)
{
    const int64_t length = (int64_t)strlen(path) - TL_OCDBT_NAME_DIGITS;
    return length >= 0 && strspn(path + length, "0123456789abcdef") == TL_OCDBT_NAME_DIGITS ? length
                                                                                            : -1;
}

/* A path with a base leads into another database. */
static tl_code note_prefix(tracer *t, const tl_ocdbt_location *location, tl_error *err)
{
    const int64_t length = location->base_length ? -1 : prefix_length(location->path);
    if (length < 0 || tl_ocdbt_leaves_folder(location->path)) return TL_OK;
    return add_once(&t->scan->prefixes, location->path, (size_t)length, &(bool){0}, err);
}

static tl_code lies_in_other_database(const tl_ocdbt_scan *scan, const char *prefix, bool *out,
                                      tl_error *err)
{
    *out = false;
    for (const char *slash = prefix; !*out && (slash = strchr(slash, '/')); slash++) {
        const char *key =
            tl_arena_printf(scan->arena, "%.*s/" TL_OCDBT_MANIFEST, (int)(slash - prefix), prefix);
        TL_TRY(tl_arena_check(scan->arena, TL_OK, err));
        TL_TRY(tl_kv_exists(scan->db->data, key, out, err));
    }
    return TL_OK;
}

typedef struct finder {
    tl_ocdbt_scan *scan;
    size_t prefix_length;
    tl_ocdbt_file_usage **list;
} finder;

static tl_code found_file(void *arg, const char *key, tl_error *err)
{
    const finder *f = arg;
    if (prefix_length(key) != (int64_t)f->prefix_length) return TL_OK;
    tl_ocdbt_file_usage *file = tl_arena_zeroed(f->scan->arena, sizeof *file);
    tl_entry *entry = file ? tl_table_insert(&f->scan->files, key, strlen(key)) : NULL;
    if (!entry) return tl_no_memory(err);
    file->path = entry->key;
    entry->value = file;
    return TL_OK;
}

/* A file of unknown age counts as young, unless there is no grace period. */
static tl_code examine(void *arg, int64_t index, tl_error *err)
{
    const finder *f = arg;
    const tl_kvstore *data = f->scan->db->data;
    tl_ocdbt_file_usage *file = f->list[index];
    tl_object *object;
    const tl_code rc = tl_kv_open(data, file->path, TL_ACCESS_NOTHING, &object, err);
    file->size = object ? object->size : -1;
    file->is_young =
        (object && object->modified > 0 ? object->modified : INFINITY) > f->scan->cutoff;
    tl_object_release(object);
    return tl_kv_wrap(data, file->path, "examining", rc, err);
}

tl_code tl_ocdbt_scan_files(tl_ocdbt_scan *scan, const tl_ocdbt_manifest *manifest, tl_error *err)
{
    tl_ocdbt *db = scan->db;
    finder f = {.scan = scan};
    for (int i = 0; i < TL_OCDBT_CONTENTS; i++)
        TL_TRY(
            add_once(&scan->prefixes, db->prefixes[i], strlen(db->prefixes[i]), &(bool){0}, err));
    TL_TRY(trace((tracer){.note = note_prefix, scan, tl_ocdbt_newest(&manifest->history)->number},
                 db, manifest, err));
    for (const tl_entry *prefix = scan->prefixes.oldest; prefix; prefix = prefix->newer) {
        bool is_foreign;
        f.prefix_length = prefix->length;
        TL_TRY(lies_in_other_database(scan, prefix->key, &is_foreign, err));
        if (!is_foreign)
            TL_TRY(tl_kv_list(db->data, prefix->key,
                              &(tl_lister){.found = found_file, .arg = &f, .shallow = true}, err));
    }
    int64_t count = 0;
    f.list = tl_arena_array(scan->arena, scan->files.count, sizeof(void *));
    if (!f.list) return tl_no_memory(err);
    for (const tl_entry *entry = scan->files.oldest; entry; entry = entry->newer)
        f.list[count++] = entry->value;
    return tl_parallel_for(count, 0, examine, &f, err);
}

/* ---- Which are in use ---- */

tl_ocdbt_file_usage *tl_ocdbt_scan_find(const tl_ocdbt_scan *scan, const char *path)
{
    const tl_entry *entry = tl_table_find(&scan->files, path, strlen(path));
    return entry ? entry->value : NULL;
}

static tl_code note_use(tracer *t, const tl_ocdbt_location *location, tl_error *err)
{
    tl_ocdbt_file_usage *file = tl_ocdbt_scan_find(t->scan, location->path);
    if (file) file->is_used = true;
    return TL_OK;
}

static tl_code note_weight(tracer *t, const tl_ocdbt_location *location, tl_error *err)
{
    tl_ocdbt_file_usage *file = tl_ocdbt_scan_find(t->scan, location->path);
    bool was_counted;
    if (!file || file->live_bytes > file->size / 2) return TL_OK;
    const uint64_t name[] = {(uintptr_t)file, (uint64_t)location->offset};
    TL_TRY(add_once(&t->weighed, name, sizeof name, &was_counted, err));
    if (!was_counted) file->live_bytes = tl_add_saturated(file->live_bytes, location->size);
    return TL_OK;
}

tl_code tl_ocdbt_scan_mark(tl_ocdbt_scan *scan, const tl_ocdbt_manifest *manifest, uint64_t first,
                           bool weigh, tl_error *err)
{
    return trace((tracer){.note = weigh ? note_weight : note_use, scan, first}, scan->db, manifest,
                 err);
}

static tl_code note_loan(tracer *t, const tl_ocdbt_location *location, tl_error *err)
{
    tl_ocdbt_file_usage *file =
        tl_starts_with(location->path, t->folder)
            ? tl_ocdbt_scan_find(t->scan, location->path + strlen(t->folder))
            : NULL;
    if (file) file->is_lent = true;
    return TL_OK;
}

/* Asks the database in the folder that is the first `length` bytes of `path`, if there is one. */
static tl_code ask(tl_ocdbt_scan *scan, tl_arena *arena, const char *path, size_t length,
                   tl_error *err)
{
    tl_ocdbt *other;
    tl_ocdbt_manifest *manifest;
    TL_TRY(tl_ocdbt_open_folder(arena, scan->db->data, tl_arena_text(arena, path, length), &other,
                                err));
    if (tl_streq(other->versioned.domain, scan->db->versioned.domain)) return TL_OK;
    TL_TRY(tl_ocdbt_manifest_load(other, &manifest, NULL, err));
    if (!manifest) return TL_OK;
    const tl_code rc =
        trace((tracer){.note = note_loan, scan, 0, path + length}, other, manifest, err);
    tl_ocdbt_manifest_release(manifest);
    return rc;
}

/* Our own folder is asked too, since our manifest may lie elsewhere. */
static tl_code ask_along(tl_ocdbt_scan *scan, const char *path, tl_error *err)
{
    for (size_t length = 0; length <= strlen(path); length++) {
        if (length ? path[length - 1] != '/' : *path == '/') continue;
        tl_arena arena = {0};
        TL_TRY(tl_arena_finish(&arena, ask(scan, &arena, path, length, err), err));
    }
    return TL_OK;
}

/* With links on the way, the folders above are not those that the path names. Both count. */
tl_code tl_ocdbt_scan_mark_parents(tl_ocdbt_scan *scan, tl_error *err)
{
    const tl_kvstore *data = scan->db->data;
    const char *path = data->path, *real = scan->db->site.path;
    const bool is_local = data->kv->ops->base_of;
    const char *start = is_local ? data->kv->ops->base_of(data->kv, &path) : "";
    path = tl_arena_printf(scan->arena, "%s%s", start, path);
    tl_code rc = tl_arena_check(scan->arena, TL_OK, err);
    if (!rc) rc = ask_along(scan, path, err);
    if (!rc && is_local && !tl_streq(real, path)) rc = ask_along(scan, real, err);
    if (!rc || rc == TL_CANCELLED || rc == TL_RESOURCE_EXHAUSTED) return rc;
    return tl_wrap(err, rc,
                   "Cannot tell whether a database in a folder above uses these files (if none "
                   "does, turn off \"check_parents\")");
}
