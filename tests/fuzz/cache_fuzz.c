/* The disk cache's records: what is accepted must be sound, and encode to the same record. */
#include "compress/compress.h"
#include "fuzz.h"
#include "stores/remote/cache/parts.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    static const char name[] = "01234567";
    char header[TL_CACHE_HEADER] = {0};
    tl_cache_record record, again;
    if (size) memcpy(header, data, size < sizeof header ? size : sizeof header);
    /* No mutation would get past the checksum. */
    tl_store_le32(header + sizeof header - 4,
                  tl_crc32c.checksum((tl_bytes){header, sizeof header - 4}));
    if (!tl_cache_decode_record(name, header, &record)) return;
    REQUIRE(record.size >= -1);
    tl_cache_encode_record(name, &record, header);
    REQUIRE(tl_cache_decode_record(name, header, &again));
    REQUIRE(again.size == record.size && again.layout == record.layout);
    REQUIRE(tl_generation_equal(&again.generation, &record.generation));
}

const struct fuzzer fuzzer = {run};
