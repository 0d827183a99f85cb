/* An Icechunk repository, which is read and then changed. The head is prepared changes, whose size
 * and checksum are put right. */
#include <stdlib.h>

#include "fuzz.h"
#include "stores/icechunk/parts.h"

static tl_code note_version(void *oldest, const tl_icechunk_version *version, bool *stop,
                            tl_error *err)
{
    REQUIRE(version->message);
    *stop = !strcmp(version->message, "old");
    *(tl_icechunk_id *)oldest = version->id;
    return TL_OK;
}

static void use_history(tl_arena *arena, const tl_kvstore *store)
{
    tl_kv *kv = store->kv;
    const tl_icechunk_label *labels;
    tl_icechunk_id id, tip;
    tl_error err;
    size_t count;
    tl_icechunk_list_labels(kv, TL_ICECHUNK_TAG, arena, &labels, &count, &err);
    if (tl_icechunk_walk_ancestry(kv, note_version, &id, &err)) return;
    tl_icechunk_delete_label(kv, TL_ICECHUNK_TAG, "tag", &err);
    tl_icechunk_create_label(kv, TL_ICECHUNK_BRANCH, "new", &id, &err);
    if (!tl_icechunk_resolve(kv, &tip, &err)) tl_icechunk_restore(store, &id, NULL, &tip, &err);
}

static void merge(tl_arena *arena, const tl_kvstore *store, fuzz_file *changes)
{
    char *data = fuzz_edit(arena, changes);
    if (changes->size < 8) return;
    tl_store_le32(data, (uint32_t)changes->size - 8);
    tl_store_le32(data + 4, tl_crc32c.checksum((tl_bytes){data + 8, (int64_t)changes->size - 8}));
    fuzz_await(arena, tl_kvstore_merge_async(store, data, changes->size));
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    tl_context *context = fuzz_store(arena, &bundle);
    const tl_kvstore *store = fuzz_kvstore(arena, "memory://|icechunk:", context);
    if (!store) return;
    fuzz_read_keys(arena, store);
    merge(arena, store, &bundle.head);
    fuzz_await(arena, tl_kvstore_write_async(store, "a/c/2/1", "value", 5, NULL));
    fuzz_await(arena, tl_kvstore_write_async(store, "a/c/0/0", NULL, 0, NULL));
    fuzz_job(arena, tl_history_log_async("memory://|icechunk:", NULL, context));
    fuzz_job(arena, tl_history_changes_async("memory://|icechunk:", NULL, NULL, context));
    use_history(arena, store);
    const tl_icechunk_repo *repo;
    if (tl_icechunk_repo_load((tl_icechunk *)store->kv, arena, &repo, NULL) || !repo) return;
    tl_builder config = {0};
    tl_flex_insert(&config, tl_icechunk_repo_config(repo).buffer, TL_ICECHUNK_CONTAINERS, "key",
                   &tl_json_null);
    free(config.data);
}

const struct fuzzer fuzzer = {run};
