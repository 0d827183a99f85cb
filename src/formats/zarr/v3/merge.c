/* Merges two lists of Zarr v3 codecs. */
#include "formats/zarr/zarr.h"

static tl_code merge_codec(tl_arena *arena, const tl_json *a, const tl_json *b, const tl_json **out,
                           tl_error *err)
{
    if (!a || !b || !tl_zarr3_is_named(a, tl_json_get_str(b, "name")))
        return tl_json_unify(arena, a, b, out, err);
    tl_json *options = tl_json_edit(arena, tl_zarr3_options(a)),
            *others = tl_json_edit(arena, tl_zarr3_options(b));
    for (const char *const *key = TL_NAMES("codecs", "index_codecs"); *key; key++) {
        const tl_json *list;
        TL_TRY(tl_zarr3_merge_codecs(arena, tl_json_get(options, *key), tl_json_get(others, *key),
                                     &list, err));
        tl_json_set(arena, options, *key, list);
        tl_json_set(arena, others, *key, NULL);
    }
    /* A complete list spells an order out. Whether the two agree shows in the layout. */
    if (tl_json_get_str(others, "order") && !tl_json_get_str(options, "order"))
        tl_json_set(arena, others, "order", NULL);
    /* A complete list also leaves out what does not matter, or is the default. */
    if (tl_streq(tl_json_get_str(options, "shuffle"), "noshuffle"))
        tl_json_set(arena, others, "typesize", NULL);
    TL_TRY(tl_json_merge(arena, options, others, err));
    *out = tl_zarr3_extension(arena, tl_json_get_str(a, "name"), options);
    return TL_OK;
}

/* Codecs that leave their serializer out may have been put inside a shard when the array was made.
 */
static tl_code merge_into_shard(tl_arena *arena, const tl_json *sharded, const tl_json *inner,
                                const tl_json **out, tl_error *err)
{
    tl_json *options = tl_json_object(arena), *wrapped = tl_json_array(arena);
    tl_json_set(arena, options, "codecs", inner);
    tl_json_push(arena, wrapped, tl_zarr3_extension(arena, "sharding_indexed", options));
    return tl_zarr3_merge_codecs(arena, sharded, wrapped, out, err);
}

/* Pairs transposes with transposes and filters with filters. `b` may lack the transposes. */
static tl_code merge_front(tl_arena *arena, const tl_json *a, const tl_json *b, bool swapped,
                           tl_json *list, tl_error *err)
{
    const tl_zarr3_parts x = tl_zarr3_parts_of(a);
    const bool has_transposes = tl_zarr3_parts_of(b).transposes;
    for (size_t i = 0, k = 0, passed = 0; i < x.transposes + x.filters; i++) {
        const tl_json *own = tl_json_at(a, i), *codec;
        const bool is_transpose = tl_zarr3_is_named(own, "transpose") && passed++ < x.transposes;
        const tl_json *other = has_transposes || !is_transpose ? tl_json_at(b, k++) : NULL;
        TL_TRY(merge_codec(arena, swapped ? other : own, swapped ? own : other, &codec, err));
        tl_json_push(arena, list, codec);
    }
    return TL_OK;
}

tl_code tl_zarr3_merge_codecs(tl_arena *arena, const tl_json *a, const tl_json *b,
                              const tl_json **out, tl_error *err)
{
    *out = a ? a : b;
    if (!a || !b) return TL_OK;
    const tl_zarr3_parts x = tl_zarr3_parts_of(a), y = tl_zarr3_parts_of(b);
    if (x.sharded != y.sharded)
        return merge_into_shard(arena, x.sharded ? a : b, x.sharded ? b : a, out, err);
    const size_t count = a->length - x.first_compressor;
    if ((x.transposes && y.transposes && x.transposes != y.transposes) || x.filters != y.filters ||
        count != b->length - y.first_compressor)
        return tl_invalid(err, "Cannot merge zarr codec constraints %s and %s",
                          tl_json_show(a).text, tl_json_show(b).text);
    tl_json *list = tl_json_array(arena);
    const tl_json *codec;
    TL_TRY(x.transposes ? merge_front(arena, a, b, false, list, err)
                        : merge_front(arena, b, a, true, list, err));
    TL_TRY(merge_codec(arena, x.serializer, y.serializer, &codec, err));
    tl_json_push(arena, list, codec);
    for (size_t i = 0; i < count; i++) {
        TL_TRY(merge_codec(arena, tl_json_at(a, x.first_compressor + i),
                           tl_json_at(b, y.first_compressor + i), &codec, err));
        tl_json_push(arena, list, codec);
    }
    *out = list;
    return TL_OK;
}
