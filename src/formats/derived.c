/* The codec of an array that lies flat in derived bytes. */
#include "formats/derived.h"

typedef struct derived {
    tl_codec base;
    const tl_codec *flat;
    tl_range range; /* Of the derived bytes. */
    const tl_derivation *derivation;
} derived;

static tl_code read_derived(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                            const tl_selection *selection, char *buffer, tl_error *err)
{
    const derived *codec = (const derived *)base;
    const tl_codec *flat = codec->flat;
    const bool needs_range =
        !tl_flat_of(flat)->is_irregular && tl_selection_covers(selection, flat->shape);
    tl_object *bytes;
    TL_TRY(codec->derivation->open(codec->derivation, stored, needs_range ? codec->range.size : 0,
                                   &bytes, err));
    const tl_stored part = {.object = bytes,
                            .offset = codec->range.offset,
                            .size = codec->range.size,
                            .data = bytes->data ? bytes->data + codec->range.offset : NULL};
    const tl_code rc = flat->ops->read(flat, options, part, selection, buffer, err);
    tl_object_release(bytes);
    return rc;
}

bool tl_codec_never_scattered(const tl_codec *codec, const tl_selection *selection)
{
    return false;
}

tl_codec tl_codec_like_flat(const tl_codec *flat, const tl_codec_ops *ops)
{
    tl_codec like = *flat;
    like.ops = ops;
    return like;
}

tl_code tl_plain_derive(tl_description *description, const tl_derivation *derivation,
                        tl_range range, int64_t file_size, tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_derived,
                                     .is_scattered = tl_codec_never_scattered};
    tl_arena *arena = &description->arena;
    derived *codec = tl_arena_array(arena, 1, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    *codec = (derived){.base = tl_codec_like_flat(description->codec, &ops),
                       .flat = description->codec,
                       .range = tl_plain_flat_range(description),
                       .derivation = derivation};
    codec->base.has_checksum = derivation->has_checksum;
    description->codec = &codec->base;
    if (!codec->range.size) range.size = 0;
    tl_plain_set_flat_range(description, range, file_size);
    return TL_OK;
}
