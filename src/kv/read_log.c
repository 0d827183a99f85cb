/* Logs reads and replays them. Each entry is a key, its version and the kind of its request. */
#include "kv/read_log.h"

#include "platform/lock.h"

void tl_read_log_begin(tl_read_set *set, const tl_kvstore *store)
{
    tl_read_set_log(set)->store = store;
}

bool tl_read_log_add(tl_read_log *log, const tl_kv *kv, const char *key, tl_read read)
{
    tl_builder *entries = &log->entries;
    if (!log->store || log->store->kv != kv || !tl_starts_with(key, log->store->path)) return true;
    key += strlen(log->store->path);
    const size_t before = entries->length;
    tl_builder_add(entries, &read, sizeof read);
    tl_builder_add(entries, key, strlen(key) + 1);
    if (entries->failed) entries->length = before;
    return !entries->failed;
}

const tl_json *tl_read_log_to_json(tl_read_set *set, tl_arena *arena, size_t *size)
{
    const tl_builder *entries = &tl_read_set_log(set)->entries;
    tl_json *list = tl_json_array(arena);
    tl_lock(set);
    *size = entries->length;
    const char *log = tl_arena_text(arena, *size ? entries->data : "", *size);
    tl_unlock(set);
    for (size_t at = 0; at < *size && !arena->failed; at += strlen(log + at) + 1) {
        tl_read read;
        memcpy(&read, log + at, sizeof read);
        at += sizeof read;
        tl_json *entry = tl_json_array(arena);
        tl_json_push(arena, entry, tl_json_string(arena, log + at));
        tl_json_push(arena, entry, tl_json_int(arena, read.version));
        tl_json_push(arena, entry, tl_json_int(arena, read.request));
        tl_json_push(arena, list, entry);
    }
    return list;
}

void tl_read_log_trim(tl_read_set *set, size_t size)
{
    tl_builder *entries = &tl_read_set_log(set)->entries;
    tl_lock(set);
    entries->length = size < entries->length ? entries->length - size : 0;
    if (entries->length) memmove(entries->data, entries->data + size, entries->length);
    tl_unlock(set);
}

typedef struct replay {
    tl_read_set *set;
    const char *path;
    tl_kvstore *root;
    const tl_json *log;
    atomic_bool differs;
} replay;

static tl_code replay_key(void *arg, int64_t index, tl_error *err)
{
    replay *r = arg;
    const tl_json *entry = tl_json_at(r->log, (size_t)index);
    const char *name = tl_json_count(entry) == 3 ? tl_json_str(tl_json_at(entry, 0)) : NULL;
    tl_read then;
    if (!name || strlen(r->path) + strlen(name) >= TL_MAX_KEY ||
        tl_json_need_int(tl_json_at(entry, 1), 0, UINT64_MAX >> 4, &then.version, NULL) ||
        tl_json_need_int(tl_json_at(entry, 2), TL_BY_PROBE, TL_BY_WHOLE, &then.request, NULL))
        return tl_fail(err, TL_DATA_LOSS, "An entry of the log of reads is damaged");
    if (r->differs) return TL_OK;
    char key[TL_MAX_KEY];
    bool same;
    stpcpy(stpcpy(key, r->path), name);
    TL_TRY(tl_read_set_readmit(r->set, r->root, key, then, &same, err));
    if (!same) r->differs = true;
    return TL_OK;
}

tl_code tl_read_log_replay(tl_read_set *set, const tl_kvstore *store, const tl_json *log,
                           bool *is_same, tl_error *err)
{
    replay r = {.set = set, .path = store->path, .log = log};
    if (!tl_json_is(log, TL_JSON_ARRAY))
        return tl_fail(err, TL_DATA_LOSS, "The log of reads is missing or damaged");
    TL_TRY(tl_kv_handle(store->kv, "", &r.root, err));
    const tl_code rc = tl_parallel_for((int64_t)tl_json_count(log), 0, replay_key, &r, err);
    tl_kvstore_release(r.root);
    *is_same = !r.differs;
    return rc;
}
