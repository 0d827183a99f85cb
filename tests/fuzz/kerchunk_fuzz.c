/* Kerchunk's references, beside a file "data" that they may lead to. */
#include "fuzz.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    static const char target[256] = {1, 2, 3, 4};
    const fuzz_bundle bundle = {
        .files = {{"in/refs.json", size ? data : "", size}, {"in/data", target, sizeof target - 1}},
        .count = 2};
    tl_context *context = fuzz_store(arena, &bundle);
    const tl_kvstore *store = fuzz_kvstore(arena, "memory://in/refs.json|kerchunk:", context);
    REQUIRE(store);
    fuzz_read_keys(arena, store);
    fuzz_read_anything(arena, "memory://in/refs.json", size % 8 ? 0 : TL_SAFE, context);
}

const struct fuzzer fuzzer = {run};
