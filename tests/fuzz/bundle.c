/* Splits an input into files, and stores them. */
#include <string.h>

#include "fuzz.h"
#include "platform/checked.h"

static const char marker[] = FUZZ_MARKER;

fuzz_bundle fuzz_unbundle(tl_arena *arena, const char *data, size_t size)
{
    fuzz_bundle bundle = {.head.name = ""};
    const char *const end = data + size;
    for (fuzz_file *file = &bundle.head;;) {
        const char *next = size ? memmem(data, (size_t)(end - data), marker, strlen(marker)) : NULL;
        file->size = (size_t)((next ? next : end) - data);
        file->data = tl_arena_text(arena, data, file->size);
        if (!next || bundle.count == TL_COUNT(bundle.files)) return bundle;

        const char *name = next + strlen(marker);
        const char *name_end = memchr(name, '\n', (size_t)(end - name));
        if (!name_end) return bundle;
        file = &bundle.files[bundle.count++];
        file->name = tl_arena_text(arena, name, (size_t)(name_end - name));
        data = name_end + 1;
    }
}

char *fuzz_edit(tl_arena *arena, fuzz_file *file)
{
    char *copy = tl_arena_zeroed(arena, file->size + 1);
    REQUIRE(copy);
    file->data = memcpy(copy, file->data, file->size);
    return copy;
}

static void release_context(void *context)
{
    tl_context_release(context);
}

tl_context *fuzz_store(tl_arena *arena, const fuzz_bundle *bundle)
{
    tl_context *context;
    tl_kvstore *store;
    REQUIRE(tl_context_create(NULL, NULL, &context, NULL) == TL_OK);
    REQUIRE(tl_arena_adopt(arena, context, release_context, NULL) == TL_OK);
    REQUIRE(tl_kvstore_open("memory://", context, &store, NULL) == TL_OK);
    for (int i = 0; i < bundle->count; i++) {
        const fuzz_file *file = &bundle->files[i];
        fuzz_await(arena, tl_kvstore_write_async(store, file->name, file->data, file->size, NULL));
    }
    tl_kvstore_release(store);
    return context;
}
