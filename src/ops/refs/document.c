/* Spells addresses and references as Kerchunk does. */
#include "ops/refs/refs.h"
#include "stores/refs/places.h"

tl_code tl_refs_address(const tl_refs_document *document, const tl_kvstore *file, const char *name,
                        const tl_json **out, tl_error *err)
{
    const char *folder = document->folder_url, *address;
    if (folder) {
        tl_builder url = {0};
        tl_builder_printf(&url, tl_ends_with(folder, "/") ? "%s" : "%s/", folder);
        (tl_is_web_url(folder) ? tl_url_append : tl_builder_put)(&url, name);
        address = tl_builder_keep(&url, document->arena);
    } else if (file->kv->base_count || file->kv->ops->is_volatile) {
        return tl_invalid(err,
                          "Other programs cannot address %s; say with \"url\" where they will "
                          "find its folder",
                          tl_kv_show(file, "").text);
    } else {
        TL_TRY(tl_address_of(document->arena, file, &address, err));
    }
    *out = tl_json_string(document->arena, address);
    return tl_arena_check(document->arena, TL_OK, err);
}

void tl_refs_add_range(const tl_refs_document *document, const char *key, const tl_json *address,
                       int64_t offset, int64_t size)
{
    tl_arena *arena = document->arena;
    tl_json *range = tl_json_array(arena);
    tl_json_push(arena, range, address);
    tl_json_push(arena, range, tl_json_int(arena, offset));
    tl_json_push(arena, range, tl_json_int(arena, size));
    tl_json_append(arena, document->refs, tl_json_string(arena, key), range);
}

void tl_refs_add_text(const tl_refs_document *document, const char *key, const char *text)
{
    tl_arena *arena = document->arena;
    tl_json_append(arena, document->refs, tl_json_string(arena, key), tl_json_string(arena, text));
}
