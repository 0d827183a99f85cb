/* The metadata of each format that lies in a folder, of arrays and of groups. */
#include "fuzz.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    tl_context *context = fuzz_store(arena, &bundle);
    fuzz_read_anything(arena, "memory://", 0, context);
    fuzz_job(arena, tl_ls_async("memory://", "{\"stored\":true}", context));
    const tl_array *array = fuzz_open(arena, "memory://", 0, context);
    if (array) fuzz_write_array(arena, array);
}

const struct fuzzer fuzzer = {run};
