/* Tells whether a referenced file has changed. */
#include <math.h>

#include "dtype/scalar.h"
#include "stores/refs/refs.h"

tl_code tl_file_check_unchanged(const tl_kvstore *store, const tl_object *file,
                                const tl_generation *generation, int64_t size, tl_error *err)
{
    if (file && file->size == size && tl_kv_is_unchanged(store, "", file, generation)) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION, "%s has changed since it was opened; open it again",
                   tl_kv_show(store, "").text);
}

/* A local file's generation has its inode, which other machines and backups do not keep. */
const tl_json *tl_file_stamp(tl_arena *arena, const tl_kvstore *store, const tl_object *file,
                             bool is_moved)
{
    tl_json *stamp = tl_json_object(arena);
    tl_json_set(arena, stamp, "size", tl_json_int(arena, file->size));
    if (is_moved) return stamp;
    if (tl_kv_is_service(store) && file->revision)
        tl_json_set(arena, stamp, "generation",
                    tl_bytes_to_base64(arena, file->generation.bytes, file->generation.length));
    else if (store->kv->ops->base_of && file->modified > 0)
        tl_json_set(arena, stamp, "modified", tl_json_double(arena, file->modified));
    return stamp;
}

static bool agree(const tl_json *then, const tl_json *now, const char *name)
{
    const tl_json *a = tl_json_get(then, name), *b = tl_json_get(now, name);
    double earlier, later;
    /* Archives keep whole seconds. */
    return !a || !b || tl_json_equal(a, b) ||
           (tl_json_to_double(a, &earlier) && tl_json_to_double(b, &later) &&
            floor(earlier) == later);
}

bool tl_file_has_stamp(const tl_kvstore *store, const tl_object *file, const tl_json *stamp,
                       bool is_moved)
{
    tl_arena arena = {0};
    const tl_json *now = stamp ? tl_file_stamp(&arena, store, file, is_moved) : NULL;
    const bool same = agree(stamp, now, "size") && agree(stamp, now, "generation") &&
                      agree(stamp, now, "modified");
    return !tl_arena_finish(&arena, TL_OK, NULL) && same;
}
