/* The options of jobs, and what jobs store: a copy's state, manifests and checkpoints. The head of
 * the bundle is the options. */
#include <inttypes.h>
#include <lzma.h>

#include "fuzz.h"

static const char source[] = "memory://source/";
static const char new_source[] =
    "{\"driver\":\"zarr3\",\"kvstore\":\"memory://source/\",\"metadata\":{\"shape\":[4,6,8],"
    "\"data_type\":\"uint8\",\"dimension_names\":[\"z\",\"y\",\"x\"]},"
    "\"schema\":{\"chunk_layout\":{\"chunk\":{\"shape\":[2,6,4]}}}}";

static void seal_manifest(tl_arena *arena, fuzz_file *file)
{
    const uint64_t hash = lzma_crc64((const uint8_t *)file->data, file->size, 0);
    file->data = tl_arena_printf(arena, "%s%016" PRIx64 "\n", file->data, hash);
    file->size = strlen(file->data);
}

static tl_code discard(void *user, const char *text, tl_error *err)
{
    return TL_OK;
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    for (int i = 0; i < bundle.count; i++)
        if (strstr(bundle.files[i].name, "-manifest")) seal_manifest(arena, &bundle.files[i]);
    tl_context *context = fuzz_store(arena, &bundle);
    const tl_checkpoint *checkpoint =
        fuzz_await(arena, tl_checkpoint_open_async("memory://saved/", NULL, context));
    for (size_t i = 0; checkpoint && i < checkpoint->count && i < 4; i++)
        fuzz_read_array(arena, checkpoint->arrays[i]);

    const tl_array *array = fuzz_open(arena, new_source, TL_CREATE, context);
    if (!array) return;
    fuzz_write_array(arena, array);
    const char *options = bundle.head.size ? bundle.head.data : NULL;
    fuzz_job(arena, tl_verify_async(source, options, context));
    fuzz_job(arena, tl_copy_async(source, "memory://copy/", options, context));
    if (!options) return;
    fuzz_job(arena, tl_pyramid_async(source, "memory://pyramid/", options, context));
    fuzz_job(arena, tl_show_async(source, "memory://a.png", options, context));
    fuzz_job(arena, tl_cat_async(source, options, discard, NULL, context));
    fuzz_job(arena, tl_stats_async(source, options, context));
    fuzz_job(arena, tl_diff_async(source, source, options, context));
}

const struct fuzzer fuzzer = {run};
