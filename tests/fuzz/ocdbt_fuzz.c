/* OCDBT's manifests, trees and versions. Checksums are put right, or nothing would get past them.
 */
#include "compress/compress.h"
#include "fuzz.h"

enum { LENGTH_AT = 4, SHORTEST = 18 };

static void seal_records(tl_arena *arena, fuzz_file *file)
{
    char *data = fuzz_edit(arena, file), *const end = data + file->size;
    const bool is_manifest = tl_starts_with(file->name, "manifest");
    for (char *at = data;
         (at = memmem(at, (size_t)(end - at), "\x0c\xdb", 2)) && end - at >= SHORTEST; at++) {
        if (is_manifest && at == data) tl_store_le32(at + LENGTH_AT, (uint32_t)file->size);
        const int64_t length = tl_load_le32(at + LENGTH_AT);
        if (length >= SHORTEST && length <= end - at)
            tl_store_le32(at + length - 4, tl_crc32c.checksum((tl_bytes){at, length - 4}));
    }
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    static const char url[] = "memory://|ocdbt:";
    fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    for (int i = 0; i < bundle.count; i++) seal_records(arena, &bundle.files[i]);
    tl_context *context = fuzz_store(arena, &bundle);
    const tl_kvstore *store = fuzz_kvstore(arena, url, context);
    const tl_kvstore *first = fuzz_kvstore(arena, "memory://|ocdbt:@v2", context);
    if (first) fuzz_read_keys(arena, first);
    if (!store) return;
    fuzz_read_keys(arena, store);
    fuzz_job(arena, tl_ocdbt_log_async(url, NULL, context));
    fuzz_job(arena, tl_history_changes_async(url, "v2", NULL, context));
    fuzz_job(arena, tl_history_restore_async("memory://|ocdbt:", "v2", NULL, context));
    fuzz_await(arena, tl_ocdbt_dump_async(tl_kvstore_base(store), NULL));
    fuzz_await(arena, tl_kvstore_write_async(store, "key3", "value", 5, NULL));
    fuzz_job(arena, tl_ocdbt_gc_async(url, "{\"keep\":2,\"grace\":0}", context));
}

const struct fuzzer fuzzer = {run};
