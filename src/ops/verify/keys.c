/* Compares the keys of a tree with those that were recorded. */
#include <stdlib.h>

#include "ops/verify/verify.h"

typedef struct hashing {
    tl_verification *job;
    const char **keys;
    size_t count;
} hashing;

static tl_code hash_key(void *arg, int64_t index, tl_error *err)
{
    const hashing *h = arg;
    tl_records *records = &h->job->records;
    const char *key = h->keys[index];
    tl_object *object;
    tl_digest digest;
    tl_code rc =
        tl_kv_open(records->root, key, (tl_access){.offset = 0, .size = TL_MIB}, &object, err);
    if (object)
        rc = tl_digest_of(
            (tl_stored){.object = object, .offset = 0, .size = object->size, .data = NULL}, &digest,
            err);
    if (object && !rc) rc = tl_manifest_add(&records->now, key, digest, err);
    tl_object_release(object);
    if (!rc) return TL_OK;
    err->code = rc;
    return tl_kv_wrap(records->root, key, "reading", tl_note_damage(h->job, "", "", key, NULL, err),
                      err);
}

/* Where keys cannot be listed, those that were recorded are looked up. */
static tl_code hash_the_rest(tl_verification *job, tl_error *err)
{
    const tl_records *records = &job->records;
    const size_t most = records->keys.keys ? records->keys.count : records->then.count;
    hashing h = {.job = job, .keys = tl_arena_array(records->arena, most + 1, sizeof *h.keys)};
    if (!h.keys) return tl_no_memory(err);
    const tl_entry *entry = records->then.oldest;
    for (size_t i = 0; i < most; i++) {
        const char *key = records->keys.keys ? records->keys.keys[i] : entry->key;
        if (!records->keys.keys) entry = entry->newer;
        if ((job->record || tl_records_cover(records, key)) && !tl_is_manifest_key(key) &&
            !tl_manifest_find(&records->now, key, NULL))
            h.keys[h.count++] = key;
    }
    return tl_parallel_for((int64_t)h.count, 2 * TL_MIB, hash_key, &h, err);
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(((const tl_json_item *)a)->value->text, ((const tl_json_item *)b)->value->text);
}

tl_code tl_compare_keys(tl_verification *job, tl_json *report, bool *same, tl_error *err)
{
    const tl_records *records = &job->records;
    tl_arena *arena = records->arena;
    TL_TRY(hash_the_rest(job, err));
    tl_json *missing = tl_json_array(arena), *altered = tl_json_array(arena),
            *added = tl_json_array(arena);
    for (const tl_entry *entry = records->then.oldest; entry; entry = entry->newer) {
        const tl_digest *then = entry->value;
        tl_digest now;
        const bool exists = tl_manifest_find(&records->now, entry->key, &now);
        if (!exists || now.size != then->size || now.hash != then->hash)
            tl_json_push(arena, exists ? altered : missing, tl_json_string(arena, entry->key));
    }
    for (const tl_entry *entry = records->now.oldest; entry; entry = entry->newer)
        if (tl_records_cover(records, entry->key) &&
            !tl_manifest_find(&records->then, entry->key, NULL))
            tl_json_push(arena, added, tl_json_string(arena, entry->key));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    tl_json *lists[] = {missing, altered, added};
    *same = true;
    for (size_t i = 0; i < TL_COUNT(lists); i++) {
        tl_json_set(arena, report, TL_NAMES("missing", "altered", "added")[i], lists[i]);
        if (!lists[i]->length) continue;
        qsort(lists[i]->items, lists[i]->length, sizeof(tl_json_item), compare_texts);
        *same = false;
    }
    return TL_OK;
}
