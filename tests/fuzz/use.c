/* Uses arrays, groups and stores as a program would, but never asks for much. */
#include "fuzz.h"
#include "platform/checked.h"

enum { WINDOW_BYTES = 16 << 10, WINDOW_SIDE = 24, FEW = 6 };

static void require_json(const char *text)
{
    tl_report *report;
    const tl_code code = tl_report_parse(text, &report, NULL);
    REQUIRE(code == TL_OK || code == TL_RESOURCE_EXHAUSTED);
    tl_report_release(report);
}

static void take_json(tl_code code, char *const *text)
{
    if (code) return;
    require_json(*text);
    tl_free(*text);
}

void fuzz_job(tl_arena *arena, tl_future *job)
{
    const char *report = fuzz_await(arena, job);
    if (report) require_json(report);
}

tl_array *fuzz_open(tl_arena *arena, const char *spec, unsigned flags, tl_context *context)
{
    const tl_open_options options = {.flags = flags, .context = context};
    return fuzz_await(arena, tl_array_open_async(spec, &options));
}

/* NULL if there is none. */
static tl_array *corner_of(const tl_array *array, int64_t bytes, bool at_end)
{
    const tl_dim *dims = tl_transform_dims(tl_array_transform(array));
    const int rank = tl_array_rank(array);
    int64_t room = tl_max(bytes / (int64_t)tl_dtype_size(tl_array_dtype(array)), 1);
    tl_term terms[TL_MAX_RANK];
    for (int d = rank - 1; d >= 0; d--) {
        const int64_t extent = tl_min(dims[d].upper - dims[d].lower, tl_min(room, WINDOW_SIDE));
        const int64_t start = at_end ? dims[d].upper - extent : dims[d].lower;
        terms[d] = tl_slice(start, start + extent, 1);
        room /= tl_max(extent, 1);
    }
    tl_array *corner;
    tl_array_index(array, terms, rank, TL_INDEX_DEFAULT, &corner, NULL);
    return corner;
}

void fuzz_read_array(tl_arena *arena, const tl_array *array)
{
    char *text;
    take_json(tl_array_schema(array, &text, NULL), &text);
    take_json(tl_array_summary(array, &text, NULL), &text);
    take_json(tl_array_spec(array, 0, &text, NULL, NULL), &text);
    fuzz_job(arena, tl_array_attributes_async(array));
    for (int at_end = 0; at_end < 2; at_end++) {
        tl_array *corner = corner_of(array, WINDOW_BYTES, at_end);
        if (!corner) continue;
        fuzz_await(arena, tl_array_read_new_async(corner, at_end ? TL_ORDER_F : TL_ORDER_C));
        if (at_end) fuzz_await(arena, tl_array_storage_async(corner, TL_FULLY_STORED));
        tl_array_release(corner);
    }
}

void fuzz_write_array(tl_arena *arena, const tl_array *array)
{
    const tl_dtype *dtype = tl_array_dtype(array);
    char *element = tl_arena_zeroed(arena, tl_dtype_size(dtype));
    tl_array *corner = corner_of(array, 1, false);
    REQUIRE(element);
    *element = !tl_dtype_holds_strings(dtype) ? 1 : 0;
    if (corner) fuzz_await(arena, tl_array_write_async(corner, &(tl_buffer){element, dtype}, NULL));
    tl_array_release(corner);
}

static void read_group(tl_arena *arena, const tl_group *group, int depth)
{
    fuzz_job(arena, tl_group_attributes_async(group, ""));
    const tl_key_list *names = fuzz_await(arena, tl_group_list_async(group));
    for (size_t i = 0; names && i < names->count && i < FEW; i++) {
        const tl_member *member = fuzz_await(arena, tl_group_find_async(group, names->keys[i]));
        if (member && member->array) fuzz_read_array(arena, member->array);
        if (member && member->group && depth < 2) read_group(arena, member->group, depth + 1);
    }
}

void fuzz_read_anything(tl_arena *arena, const char *spec, unsigned flags, tl_context *context)
{
    const tl_array *array = fuzz_open(arena, spec, flags, context);
    const tl_open_options options = {.flags = flags, .context = context};
    const tl_group *group = array ? NULL : fuzz_await(arena, tl_group_open_async(spec, &options));
    if (array) fuzz_read_array(arena, array);
    if (group) read_group(arena, group, 0);
}

static void release_store(void *store)
{
    tl_kvstore_release(store);
}

tl_kvstore *fuzz_kvstore(tl_arena *arena, const char *spec, tl_context *context)
{
    tl_kvstore *store;
    if (!tl_kvstore_open(spec, context, &store, NULL))
        REQUIRE(tl_arena_adopt(arena, store, release_store, NULL) == TL_OK);
    return store;
}

void fuzz_read_keys(tl_arena *arena, const tl_kvstore *store)
{
    const tl_key_list *list = fuzz_await(arena, tl_kvstore_list_async(store, "", ""));
    for (size_t i = 0; list && i < list->count && i < FEW; i++) {
        const char *key = list->keys[i * list->count / (size_t)tl_min((int64_t)list->count, FEW)];
        const tl_value *part = fuzz_await(arena, tl_kvstore_read_async(store, key, 1, 3, NULL));
        const tl_value *whole = fuzz_await(arena, tl_kvstore_read_async(store, key, 0, -1, NULL));
        if (!fuzzer.uses_network && part && whole && whole->state == TL_VALUE_PRESENT)
            REQUIRE(part->size == 2 && memcmp(part->data, whole->data + 1, 2) == 0);
    }
}

void fuzz_use_checkpoint(tl_arena *arena, const char *data, size_t size)
{
    enum { SMALL_BYTES = 1 << 20 };
    const fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    if (!bundle.count) return;
    tl_context *context = fuzz_store(arena, &bundle);
    const char *url = tl_arena_printf(arena, "memory://%s", bundle.files[0].name);
    fuzz_read_anything(arena, url, size % 8 ? 0 : TL_SAFE, context);
    const tl_checkpoint *opened = fuzz_await(arena, tl_checkpoint_open_async(url, NULL, context));
    int64_t bytes = 0;
    for (size_t i = 0; opened && i < opened->count; i++) {
        const tl_array *array = opened->arrays[i];
        bytes = tl_add_saturated(
            bytes, tl_product(tl_array_rank(array), tl_array_shape(array), 16) / 2 + 4096);
    }
    if (!opened || bytes > SMALL_BYTES) return;
    require_json(opened->tree);
    fuzz_await(arena, tl_load_async(url, NULL, context));
    fuzz_job(arena, tl_copy_async(url, "memory://copied/m.safetensors", NULL, context));
    fuzz_job(arena, tl_diff_async(url, "memory://copied/m.safetensors", NULL, context));
}
