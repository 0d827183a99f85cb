/* Zip archives. */
#include "fuzz.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle bundle = {.files = {{"a.zip", size ? data : "", size}}, .count = 1};
    const tl_kvstore *store =
        fuzz_kvstore(arena, "memory://a.zip|zip:", fuzz_store(arena, &bundle));
    REQUIRE(store);
    fuzz_read_keys(arena, store);
}

const struct fuzzer fuzzer = {run};
