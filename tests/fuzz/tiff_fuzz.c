/* The dialects of TIFF, with OME's XML and the files that it names, and folders of slices. */
#include "fuzz.h"

static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    if (!bundle.count) return;
    tl_context *context = fuzz_store(arena, &bundle);
    const char *url = tl_arena_printf(arena, "memory://%s", bundle.files[0].name);
    fuzz_read_anything(arena, url, 0, context);
    fuzz_read_anything(arena, tl_arena_printf(arena, "%s|tiff", url), 0, context);
    fuzz_read_anything(arena, "{\"driver\":\"ome_tiff\",\"kvstore\":\"memory://a\",\"level\":1}", 0,
                       context);
    if (bundle.count > 1) fuzz_read_anything(arena, "memory://", 0, context);
    fuzz_job(arena, tl_refs_async(url, "{\"url\":\"x\"}", context));
}

const struct fuzzer fuzzer = {run};
