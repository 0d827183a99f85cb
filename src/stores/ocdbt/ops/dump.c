/* OCDBT's records as JSON and back, in the form that TensorStore's `ocdbt.dump` has. */
#include <inttypes.h>
#include <stdlib.h>

#include "stores/ocdbt/ops/jobs.h"

typedef enum kind { VALUE, NODE, SPAN } kind;
static const char *const kinds[] = {"value", "btreenode", "versionnode", NULL};
static const char *const total_names[] = {"num_keys", "num_tree_bytes", "num_indirect_value_bytes"};

/* ---- Locations, as "kind:base:rest:offset:size" ---- */

static void put_escaped(tl_builder *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] == ':')
            tl_builder_put(out, "%3A");
        else
            tl_url_append(out, (char[]){text[i], '\0'});
    tl_builder_put(out, ":");
}

static const char *show_location(tl_arena *arena, kind what, const tl_ocdbt_location *location)
{
    if (!location->path) return NULL;
    const char *rest = location->path + location->base_length;
    tl_builder out = {0};
    tl_builder_printf(&out, "%s:", kinds[what]);
    put_escaped(&out, location->path, (size_t)location->base_length);
    put_escaped(&out, rest, strlen(rest));
    tl_builder_printf(&out, "%" PRId64 ":%" PRId64, location->offset, location->size);
    return tl_builder_keep(&out, arena);
}

static bool parse_size(const char *text, int64_t *out)
{
    const size_t digits = strspn(text, "0123456789");
    *out = strtoll(text, NULL, 10);
    return digits && digits <= 18 && !text[digits];
}

static tl_code parse_location(tl_arena *arena, const char *text, kind *what, tl_ocdbt_location *out,
                              tl_error *err)
{
    const char *parts[5], *at = text;
    size_t count = 0;
    for (; at && count < TL_COUNT(parts); count++) {
        const size_t length = strcspn(at, ":");
        TL_TRY(tl_url_decode(arena, tl_arena_text(arena, at, length), &parts[count], err));
        at = at[length] ? at + length + 1 : NULL;
    }
    if (at || count < TL_COUNT(parts) || tl_name_index(kinds, parts[0]) < 0 ||
        !parse_size(parts[3], &out->offset) || !parse_size(parts[4], &out->size))
        return tl_arena_check(
            arena, tl_invalid(err, "Invalid indirect data reference: \"%s\"", text), err);
    *what = (kind)tl_name_index(kinds, parts[0]);
    out->path = tl_arena_printf(arena, "%s%s", parts[1], parts[2]);
    out->base_length = (int64_t)strlen(parts[1]);
    return tl_arena_check(arena, TL_OK, err);
}

/* ---- To JSON ---- */

static void set_number(tl_arena *arena, tl_json *object, const char *key, uint64_t number)
{
    tl_json_set(arena, object, key, tl_json_uint(arena, number));
}

static void set_bytes(tl_arena *arena, tl_json *object, const char *key, const char *data,
                      int64_t size)
{
    tl_builder text = {0};
    tl_base64_encode(&text, data, (size_t)size);
    tl_json_set_str(arena, object, key, tl_builder_keep(&text, arena));
}

static tl_json *dump_branch(tl_arena *arena, const tl_ocdbt_location *location,
                            tl_ocdbt_totals totals)
{
    const uint64_t numbers[] = {totals.keys, totals.tree_bytes, totals.value_bytes};
    tl_json *json = tl_json_object(arena), *statistics = tl_json_object(arena);
    for (size_t i = 0; i < TL_COUNT(numbers); i++)
        set_number(arena, statistics, total_names[i], numbers[i]);
    tl_json_set_str(arena, json, "location", show_location(arena, NODE, location));
    tl_json_set(arena, json, "statistics", statistics);
    return json;
}

static const tl_json *dump_versions(tl_arena *arena, const tl_ocdbt_version *list, size_t count,
                                    bool are_spans)
{
    tl_json *array = tl_json_array(arena);
    for (size_t i = 0; i < count; i++) {
        const tl_ocdbt_version *v = &list[i];
        tl_json *json = tl_json_object(arena);
        set_number(arena, json, "commit_time", v->time);
        set_number(arena, json, "generation_number", v->number);
        set_number(arena, json, are_spans ? "height" : "root_height", (uint64_t)v->height);
        if (are_spans) {
            tl_json_set_str(arena, json, "location", show_location(arena, SPAN, &v->location));
            set_number(arena, json, "num_generations", v->count);
        } else {
            tl_json_set(arena, json, "root", dump_branch(arena, &v->location, v->totals));
        }
        tl_json_push(arena, array, json);
    }
    return array;
}

static const tl_json *dump_entry(tl_arena *arena, const tl_ocdbt_entry *e, int height)
{
    tl_json *json = height ? dump_branch(arena, &e->location, e->totals) : tl_json_object(arena);
    set_bytes(arena, json, "key", e->key.data, e->key.size);
    if (height)
        set_bytes(arena, json, "subtree_common_prefix", e->key.data, e->prefix_length);
    else if (e->location.path)
        tl_json_set_str(arena, json, "indirect_value", show_location(arena, VALUE, &e->location));
    else
        set_bytes(arena, json, "inline_value", e->data, e->location.size);
    return json;
}

static tl_code dump_record(tl_arena *arena, tl_bytes stored, kind what,
                           const tl_ocdbt_location *location, tl_json *json, tl_error *err)
{
    if (what == SPAN) {
        tl_ocdbt_history h;
        int arity, height;
        TL_TRY(tl_ocdbt_decode_history(arena, stored, location, &arity, &height, &h, err));
        tl_json_set(arena, json, "entries",
                    height ? dump_versions(arena, h.spans, h.span_count, true)
                           : dump_versions(arena, h.versions, h.version_count, false));
        set_number(arena, json, "height", (uint64_t)height);
        set_number(arena, json, "version_tree_arity_log2", (uint64_t)arity);
        return TL_OK;
    }
    tl_ocdbt_entries node;
    tl_json *entries = tl_json_array(arena);
    TL_TRY(tl_ocdbt_decode_node(arena, stored, location, (tl_bytes){"", 0}, &node, &(int64_t){0},
                                err));
    for (size_t i = 0; i < node.count; i++)
        tl_json_push(arena, entries, dump_entry(arena, &node.items[i], node.height));
    tl_json_set(arena, json, "entries", entries);
    set_number(arena, json, "height", (uint64_t)node.height);
    return TL_OK;
}

typedef struct dump_job {
    tl_job base;
    const tl_kvstore *store;
    const char *node; /* NULL for the manifest. */
} dump_job;

static char *make_result(tl_future *future, size_t size)
{
    tl_value *value = malloc(sizeof *value + size);
    if (!value) return NULL;
    *value = (tl_value){.state = TL_VALUE_PRESENT, .data = (char *)(value + 1), .size = size};
    tl_future_set_value(future, TL_RESULT_KV_VALUE, value, free);
    return (char *)(value + 1);
}

static tl_code dump_value(const tl_ocdbt *db, const tl_ocdbt_location *location, tl_future *future,
                          tl_error *err)
{
    tl_object *file;
    TL_TRY(tl_ocdbt_open_location(db->data, location,
                                  (tl_access){.offset = location->offset, .size = location->size},
                                  &file, err));
    char *to = make_result(future, (size_t)location->size);
    const tl_code rc =
        to ? tl_object_read(file, location->offset, location->size, to, err) : tl_no_memory(err);
    tl_object_release(file);
    return rc;
}

static tl_code dump_manifest(tl_arena *arena, tl_ocdbt *db, tl_json *json, tl_error *err)
{
    const tl_ocdbt_manifest *manifest;
    TL_TRY(tl_ocdbt_need_manifest(arena, db, &manifest, err));
    const tl_ocdbt_history *h = &manifest->history;
    tl_json_set(arena, json, "config", tl_ocdbt_config_to_json(arena, &manifest->config));
    tl_json_set(arena, json, "version_tree_nodes",
                dump_versions(arena, h->spans, h->span_count, true));
    tl_json_set(arena, json, "versions",
                dump_versions(arena, h->versions, h->version_count, false));
    return TL_OK;
}

static tl_code run_dump(void *arg, tl_future *future, tl_error *err)
{
    dump_job *job = arg;
    tl_arena *arena = &job->base.arena;
    const char *path = job->store->path;
    tl_json *json = tl_json_object(arena);
    tl_ocdbt *db;
    if (*path && !tl_ends_with(path, "/")) path = tl_arena_printf(arena, "%s/", path);
    TL_TRY(tl_ocdbt_open_folder(arena, job->store, path, &db, err));
    if (job->node) {
        kind what = VALUE;
        tl_ocdbt_location location;
        tl_scratch stored = {0};
        TL_TRY(parse_location(arena, job->node, &what, &location, err));
        if (what == VALUE)
            return tl_ocdbt_wrap_error(db->data, "value", &location,
                                       dump_value(db, &location, future, err), err);
        tl_code rc = tl_ocdbt_read_record(db->data, &location, &stored, err);
        if (!rc)
            rc = dump_record(arena, (tl_bytes){stored.data, location.size}, what, &location, json,
                             err);
        tl_scratch_release(&stored);
        TL_TRY(tl_ocdbt_wrap_error(db->data, "node", &location, rc, err));
    } else {
        TL_TRY(dump_manifest(arena, db, json, err));
    }
    tl_builder text = {0};
    tl_json_print(&text, json);
    char *to = text.failed || arena->failed ? NULL : make_result(future, text.length);
    if (to) memcpy(to, text.data, text.length);
    free(text.data);
    return to ? TL_OK : tl_no_memory(err);
}

tl_future *tl_ocdbt_dump_async(const tl_kvstore *base, const char *node)
{
    dump_job *job = tl_job_create(sizeof *job, NULL);
    if (job) {
        tl_kvstore_keep(&job->base.arena, job->store = base, NULL);
        job->node = node ? tl_job_text(&job->base, node) : NULL;
    }
    return tl_job_start((tl_job *)job, run_dump);
}

/* ---- From JSON ---- */

static tl_code need_number(const tl_json *object, const char *key, uint64_t most, uint64_t *out,
                           tl_error *err)
{
    const tl_json *value = tl_json_get(object, key);
    TL_TRY(tl_json_require(object, TL_NAMES(key), err));
    if (tl_json_to_uint(value, out) && *out <= most) return TL_OK;
    return tl_json_in(key, tl_json_expected(value, "an integer in range", err), err);
}

static tl_code parse_version(tl_arena *arena, const tl_json *json, bool is_span,
                             tl_ocdbt_version *v, tl_error *err)
{
    const tl_json *root = is_span ? json : tl_json_get(json, "root");
    uint64_t height, *totals[] = {&v->totals.keys, &v->totals.tree_bytes, &v->totals.value_bytes};
    const char *text = NULL;
    *v = (tl_ocdbt_version){0};
    TL_TRY(need_number(json, "commit_time", UINT64_MAX, &v->time, err));
    TL_TRY(need_number(json, "generation_number", UINT64_MAX, &v->number, err));
    TL_TRY(need_number(json, is_span ? "height" : "root_height", UINT8_MAX, &height, err));
    v->height = (int)height;
    TL_TRY(tl_json_require(json, TL_NAMES(is_span ? "location" : "root"), err));
    if (is_span) TL_TRY(need_number(json, "num_generations", UINT64_MAX, &v->count, err));
    for (size_t i = 0; !is_span && i < TL_COUNT(totals); i++)
        TL_TRY(need_number(tl_json_get(root, "statistics"), total_names[i], UINT64_MAX, totals[i],
                           err));
    TL_TRY(tl_json_member_str(root, "location", &text, err));
    return text ? parse_location(arena, text, &(kind){0}, &v->location, err) : TL_OK;
}

static tl_code parse_versions(tl_arena *arena, const tl_json *json, const char *key, bool are_spans,
                              tl_ocdbt_history *h, tl_error *err)
{
    const tl_json *list = tl_json_get(json, key);
    TL_TRY(tl_json_require(json, TL_NAMES(key), err));
    if (list->kind != TL_JSON_ARRAY)
        return tl_json_in(key, tl_json_expected(list, "array", err), err);
    tl_ocdbt_version *items = tl_arena_array(arena, list->length, sizeof *items);
    if (!items) return tl_no_memory(err);
    *(are_spans ? &h->spans : &h->versions) = items;
    *(are_spans ? &h->span_count : &h->version_count) = list->length;
    for (size_t i = 0; i < list->length; i++)
        TL_TRY(tl_json_in(key, parse_version(arena, tl_json_at(list, i), are_spans, &items[i], err),
                          err));
    return TL_OK;
}

static tl_code undump(tl_arena *arena, const char *dumped, const char *of_node, tl_builder *out,
                      tl_error *err)
{
    const tl_json *json, *settings;
    tl_ocdbt_config config;
    tl_ocdbt_history history = {0};
    uint64_t height;
    TL_TRY(tl_json_parse_strict(arena, dumped ? dumped : "", &json, err));
    TL_TRY(tl_json_parse_strict(arena, of_node, &settings, err));
    TL_TRY(tl_json_require(json, TL_NAMES(of_node ? "entries" : "config"), err));
    TL_TRY(tl_json_in(
        "config",
        tl_ocdbt_config_from_json(of_node ? settings : tl_json_get(json, "config"), &config, err),
        err));
    if (!of_node) {
        TL_TRY(parse_versions(arena, json, "versions", false, &history, err));
        TL_TRY(parse_versions(arena, json, "version_tree_nodes", true, &history, err));
        return tl_ocdbt_encode_manifest(&config, &history, out, err);
    }
    TL_TRY(need_number(json, "height", UINT8_MAX, &height, err));
    TL_TRY(parse_versions(arena, json, "entries", height, &history, err));
    return tl_ocdbt_encode_history(&config, (int)height, &history, out, err);
}

tl_code tl_ocdbt_undump(const char *dumped, const char *config, char **out, size_t *size,
                        tl_error *err)
{
    tl_arena arena = {0};
    tl_builder record = {0};
    const tl_code rc = tl_arena_finish(&arena, undump(&arena, dumped, config, &record, err), err);
    if (rc) free(record.data);
    *out = rc ? NULL : record.data;
    *size = rc ? 0 : record.length;
    return rc;
}
