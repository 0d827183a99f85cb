/* Where the manifests of a tree lie.
 *
 * Other tools take whatever is in a group's folder for a member, so all lie in the folders of
 * arrays. Each array has its own. That of a group has the keys outside its arrays, and the metadata
 * key of each array, so that the loss of a whole one shows. It is kept twice, with the first array
 * and the last, under a name that says how many folders further up the group is.
 *
 * An array can be recorded again by itself, so the manifest of the deepest folder counts.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "ops/verify/manifest.h"

#define NAME ".tensorlith-manifest"

/* How many folders above its own the manifest's tree starts, or -1 if the key is no manifest's. */
static int height_of(const char *key)
{
    const char *slash = strrchr(key, '/'), *name = slash ? slash + 1 : key;
    if (!tl_starts_with(name, NAME)) return -1;
    name += strlen(NAME);
    if (!*name) return 0;
    const size_t digits = *name == '-' ? strspn(name + 1, "0123456789") : 0;
    return digits && digits <= 2 && !name[1 + digits] ? (int)strtol(name + 1, NULL, 10) : -1;
}

bool tl_is_manifest_key(const char *key)
{
    return height_of(key) >= 0;
}

/* The length of the folder that a key is the manifest of. -1 if that lies above the root, or the
 * key is no manifest's. */
static ptrdiff_t scope_of(const char *key)
{
    int height = height_of(key);
    if (height < 0) return -1;
    for (const char *at = key + strlen(key); at > key; at--)
        if (at[-1] == '/' && height-- == 0) return at - key;
    return height == 0 ? 0 : -1;
}

static const char *own_key(const tl_records *records, const tl_array_folder *array)
{
    return tl_arena_printf(records->arena, "%s" NAME, array->path);
}

static const char *group_key(const tl_records *records, const tl_array_folder *array)
{
    int height = 0;
    for (const char *at = array->path; *at; at++) height += *at == '/';
    return tl_arena_printf(records->arena, "%s" NAME "-%d", array->path, height);
}

tl_code tl_manifest_beside(tl_arena *arena, const tl_kvstore *store, const tl_kvstore **out,
                           tl_error *err)
{
    /* The parts of one archive each have a name of their own. */
    const char *part = "";
    *out = NULL;
    for (; store->kv->ops->archive; store = tl_kvstore_base(store)) {
        tl_digest digest;
        const tl_stored path = {
            .object = NULL, .offset = 0, .size = (int64_t)strlen(store->path), .data = store->path};
        TL_TRY(tl_digest_of(path, &digest, err));
        if (path.size) part = tl_arena_printf(arena, ".%016" PRIx64 "%s", digest.hash, part);
    }
    if (!*store->path || tl_ends_with(store->path, "/")) return TL_OK;
    return tl_kvstore_at(arena, store, tl_arena_printf(arena, "%s%s" NAME, store->path, part), out,
                         err);
}

bool tl_records_cover(const tl_records *records, const char *key)
{
    for (const char *end = key; !tl_table_find(&records->covered, key, (size_t)(end - key)); end++)
        if (!(end = strchr(end, '/'))) return false;
    return true;
}

static tl_code adopt(tl_records *records, const tl_table *manifest, const char *folder,
                     size_t length, tl_error *err)
{
    char key[2 * TL_MAX_KEY];
    memcpy(key, folder, length);
    for (const tl_entry *entry = manifest->oldest; entry; entry = entry->newer) {
        if (entry->length >= TL_MAX_KEY)
            return tl_fail(err, TL_DATA_LOSS, "The manifest is damaged: a key is too long");
        memcpy(key + length, entry->key, entry->length + 1);
        if (!tl_records_cover(records, key))
            TL_TRY(tl_manifest_add(&records->then, key, *(const tl_digest *)entry->value, err));
    }
    return tl_table_insert(&records->covered, folder, length) ? TL_OK : tl_no_memory(err);
}

static tl_code load_one(tl_records *records, const tl_kvstore *store, const char *key, size_t scope,
                        bool to_replace, tl_error *err)
{
    tl_table manifest = {0};
    bool found;
    tl_code rc = tl_manifest_load(store, key, &manifest, &found, err);
    if (!rc && found) rc = adopt(records, &manifest, key, scope, err);
    tl_table_clear(&manifest, free);
    /* A file that the caller named may be any other of theirs. */
    const bool ours = *key || tl_ends_with(store->path, NAME);
    /* A bucket that may not be listed denies the keys that it lacks. */
    const bool absent = !found && rc == TL_PERMISSION_DENIED && ours && !records->keys.keys;
    return absent || (rc == TL_DATA_LOSS && to_replace && ours) ? TL_OK : rc;
}

static int deepest_first(const void *a, const void *b)
{
    const ptrdiff_t x = scope_of(*(const char *const *)a), y = scope_of(*(const char *const *)b);
    return (x < y) - (x > y);
}

tl_code tl_records_load(tl_records *records, bool to_replace, tl_error *err)
{
    if (records->file) return load_one(records, records->file, "", 0, to_replace, err);
    size_t count = 0;
    const char **keys = tl_arena_array(
        records->arena, records->keys.count + records->array_count + 2, sizeof *keys);
    if (!keys) return tl_no_memory(err);
    for (size_t i = 0; i < records->keys.count; i++)
        if (scope_of(records->keys.keys[i]) >= 0) keys[count++] = records->keys.keys[i];
    for (size_t i = 0; !records->keys.keys && i < records->array_count; i++) {
        const tl_array_folder *array = &records->arrays[i];
        keys[count++] = own_key(records, array);
        if (*array->path && (i == 0 || i + 1 == records->array_count))
            keys[count++] = group_key(records, array);
    }
    TL_TRY(tl_arena_check(records->arena, TL_OK, err));
    qsort((void *)keys, count, sizeof *keys, deepest_first);
    for (size_t i = 0; i < count; i++) {
        const ptrdiff_t scope = scope_of(keys[i]);
        if (scope >= 0)
            TL_TRY(load_one(records, records->root, keys[i], (size_t)scope, to_replace, err));
    }
    return TL_OK;
}

/* The keys that the group's own manifest has. */
static tl_code list_outer_keys(const tl_records *records, tl_key_list *out, tl_error *err)
{
    const tl_key_list all = records->keys;
    const char **keys = tl_arena_array(records->arena, all.count + 1, sizeof *keys);
    if (!keys) return tl_no_memory(err);
    memcpy((void *)keys, (const void *)all.keys, all.count * sizeof *keys);
    for (size_t a = 0; a < records->array_count; a++) {
        const tl_array_folder *array = &records->arrays[a];
        for (size_t i = 0; i < array->keys.count; i++)
            if (!tl_streq(array->keys.keys[i] + strlen(array->path), array->metadata_key))
                keys[array->keys.keys + i - all.keys] = NULL;
    }
    *out = (tl_key_list){0, keys};
    for (size_t i = 0; i < all.count; i++)
        if (keys[i]) keys[out->count++] = keys[i];
    return TL_OK;
}

static tl_code store_one(const tl_records *records, const char *key, tl_key_list keys,
                         size_t skipped, tl_table *stored, tl_error *err)
{
    if (records->arena->failed || !tl_table_insert(stored, key, strlen(key)))
        return tl_no_memory(err);
    return tl_manifest_store(records->root, key, &records->now, keys, skipped, err);
}

/* `stored` gets the keys of the new manifests. A group's earlier ones are deleted. */
static tl_code store_all(const tl_records *records, tl_table *stored, tl_error *err)
{
    const tl_array_folder *first = records->arrays, *last = first + records->array_count - 1;
    for (const tl_array_folder *array = first; array <= last; array++)
        TL_TRY(store_one(records, own_key(records, array), array->keys, strlen(array->path), stored,
                         err));
    if (!*first->path) return TL_OK;
    tl_key_list outer;
    TL_TRY(list_outer_keys(records, &outer, err));
    TL_TRY(store_one(records, group_key(records, first), outer, 0, stored, err));
    if (last > first) TL_TRY(store_one(records, group_key(records, last), outer, 0, stored, err));
    for (size_t i = 0; i < records->keys.count; i++) {
        const char *key = records->keys.keys[i];
        if (scope_of(key) >= 0 && !tl_table_find(stored, key, strlen(key)))
            TL_TRY(tl_kv_put(records->root, key, NULL, 0, NULL, &(tl_generation){0}, err));
    }
    return TL_OK;
}

tl_code tl_records_store(const tl_records *records, tl_error *err)
{
    if (records->file)
        return tl_manifest_store(records->file, "", &records->now, records->keys, 0, err);
    if (!records->array_count)
        return tl_fail(
            err, TL_FAILED_PRECONDITION,
            "The group has no array to keep its manifest with: name a file with \"manifest\"");
    tl_table stored = {0};
    const tl_code rc = store_all(records, &stored, err);
    tl_table_clear(&stored, NULL);
    return rc;
}

void tl_records_clear(tl_records *records)
{
    tl_table_clear(&records->then, free);
    tl_table_clear(&records->now, free);
    tl_table_clear(&records->covered, NULL);
}
