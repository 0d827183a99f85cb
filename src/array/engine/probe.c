/* Finds out what lies under a path. */
#include <stdlib.h>

#include "array/engine/chunked.h"

enum { MOST_EXAMINED = 256, MOST_NAMED = 12, DEEPEST = 3, MOST_FORMATS = 8 };

/* Damaged metadata still marks an array: opening it then says what is wrong. */
static tl_code probe_format(const tl_kvstore *store, const char *folder, const tl_format *format,
                            tl_arena *arena, tl_probe *out, tl_error *err)
{
    const tl_json *value;
    bool is_array = false;
    if (format->collection) {
        tl_code rc = tl_kv_get_json(arena, store,
                                    tl_arena_printf(arena, "%s%s", folder, format->metadata_key),
                                    &value, NULL, err);
        if (value && format->collection->recognizes(value)) out->format = format;
        return rc == TL_DATA_LOSS ? TL_OK : rc;
    }
    if (!tl_streq(format->group_key, format->metadata_key))
        TL_TRY(tl_kv_exists(store, tl_arena_printf(arena, "%s%s", folder, format->metadata_key),
                            &is_array, err));
    if (is_array) out->format = format;
    if (is_array || !format->group_key) return TL_OK;
    tl_code rc = tl_kv_get_json(
        arena, store, tl_arena_printf(arena, "%s%s", folder, format->group_key), &value, NULL, err);
    if (rc && rc != TL_DATA_LOSS) return rc;
    if (rc || value) *out = (tl_probe){format, format->is_group(value)};
    return TL_OK;
}

typedef struct probes {
    const tl_kvstore *store;
    const char *folder;
    tl_formats formats;
    struct {
        tl_probe found;
        tl_code code;
        tl_error err;
    } outcomes[MOST_FORMATS];
} probes;

static tl_code probe(void *arg, int64_t index, tl_error *err)
{
    probes *p = arg;
    tl_arena arena = {0};
    tl_error *own = &p->outcomes[index].err;
    p->outcomes[index].found = (tl_probe){0};
    p->outcomes[index].code = tl_arena_finish(&arena,
                                              probe_format(p->store, p->folder, p->formats[index],
                                                           &arena, &p->outcomes[index].found, own),
                                              own);
    return TL_OK;
}

/* A remote store is asked about all formats at once. */
static tl_code probe_folder(const tl_kvstore *store, const char *folder, tl_formats formats,
                            tl_probe *out, tl_error *err)
{
    probes p;
    p.store = store;
    p.folder = folder;
    p.formats = formats;
    int count = 0, failed = -1;
    while (formats[count] && count < MOST_FORMATS) count++;
    *out = (tl_probe){0};
    if (tl_kv_is_service(store)) TL_TRY(tl_parallel_for(count, TL_KIB, probe, &p, err));
    for (int i = 0; i < count && !out->format; i++) {
        if (!tl_kv_is_service(store)) probe(&p, i, err);
        const tl_code code = p.outcomes[i].code;
        if (code && (failed < 0 || code != TL_PERMISSION_DENIED)) failed = i;
        if (code && !tl_kv_may_hide_absence(store, code)) break;
        if (!code) *out = p.outcomes[i].found;
    }
    if (out->format || failed < 0) return TL_OK;
    if (err) *err = p.outcomes[failed].err;
    return tl_failure(p.outcomes[failed].code);
}

tl_code tl_probe_path(const tl_kvstore *store, tl_formats formats, tl_probe *out, tl_error *err)
{
    return probe_folder(store, "", formats, out, err);
}

typedef struct search {
    const tl_kvstore *store;
    tl_formats formats;
    tl_arena arena;
    int depth, examined;
    size_t count;
    const char *arrays[MOST_EXAMINED];
} search;

static tl_code examine(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    tl_probe found;
    if (!tl_ends_with(key, "/")) return TL_OK;
    /* A service lists in order, so the names that are shown come first. */
    if (s->examined++ >= MOST_EXAMINED || (s->count > MOST_NAMED && tl_kv_is_service(s->store)))
        return TL_ABORTED;
    TL_TRY(probe_folder(s->store, key, s->formats, &found, err));
    if (found.format && !found.is_group)
        s->arrays[s->count++] = tl_arena_text(&s->arena, key, strlen(key) - 1);
    if (!found.is_group || s->depth == DEEPEST) return TL_OK;
    s->depth++;
    tl_code rc =
        tl_kv_list(s->store, key, &(tl_lister){.found = examine, .arg = s, .shallow = true}, err);
    s->depth--;
    return rc;
}

const char tl_accepting_groups;

tl_code tl_fail_group(const tl_kvstore *store, tl_formats formats, tl_code code, tl_error *err)
{
    search s = {.store = store, .formats = formats};
    atomic_bool *is_group = tl_scope_get(&tl_accepting_groups);
    if (is_group) *is_group = true;
    const bool complete =
        !is_group &&
        !tl_kv_list(store, "", &(tl_lister){.found = examine, .arg = &s, .shallow = true}, err);
    qsort(s.arrays, s.count, sizeof *s.arrays, tl_compare_names);
    tl_builder names = {0};
    tl_builder_put(&names, s.count    ? "Open one of its arrays: "
                           : complete ? "No array was found in it"
                                      : "Open it as a group");
    for (size_t i = 0; i < s.count && i < MOST_NAMED; i++)
        tl_builder_printf(&names, "%s\"%.64s\"", i ? ", " : "", s.arrays[i]);
    if (s.count > MOST_NAMED || (s.count && !complete)) tl_builder_put(&names, " and more");
    tl_error_set(err, code, "%s is a group, not an array. %s", tl_kv_show(store, "").text,
                 tl_builder_keep(&names, &s.arena));
    return tl_arena_finish(&s.arena, code, err);
}
