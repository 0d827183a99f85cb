/* Stored chunks: codec chains, shard indexes, N5's blocks, strings and compressed_segmentation. */
#include "fuzz.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    tl_context *context = fuzz_store(arena, &bundle);
    const tl_array *array = fuzz_open(arena, "memory://", 0, context);
    if (!array) return;
    fuzz_read_array(arena, array);
    fuzz_job(arena, tl_verify_async("memory://", NULL, context));
    fuzz_write_array(arena, array);
}

const struct fuzzer fuzzer = {run, .keeps_json = true};
