/* Formats of one file: safetensors and its index, .npy, netCDF-3, TIFF and other pictures. */
#include "fuzz.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    if (!bundle.count) return;
    tl_context *context = fuzz_store(arena, &bundle);
    const char *url = tl_arena_printf(arena, "memory://%s", bundle.files[0].name);
    fuzz_read_anything(arena, url, size % 8 ? 0 : TL_SAFE, context);
    fuzz_job(arena, tl_refs_async(url, "{\"url\":\"x\"}", context));
    if (!strstr(url, "safetensors")) return;
    fuzz_read_anything(arena, tl_arena_printf(arena, "%s|virtual_zarr:", url), 0, context);
    fuzz_await(arena, tl_load_async(url, NULL, context));
}

const struct fuzzer fuzzer = {run};
