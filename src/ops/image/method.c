/* Chooses how the values of an image combine in its smaller levels. */
#include "dtype/scalar.h"
#include "ops/image/source.h"
#include "ops/target/target.h"
#include "view/view.h"

/* A level is neither a variable nor part of a dataset, so its own attributes must say it all. */
static void detach_attributes(tl_arena *arena, tl_original *o)
{
    for (const tl_convention *const *k = tl_conventions; *k; k++)
        if ((*k)->detach) (*k)->detach(arena, o->attributes);
    if (tl_original_marks_by_fill(arena, o) && !tl_json_get(o->attributes, "_FillValue"))
        tl_json_set(arena, o->attributes, "_FillValue",
                    tl_scalar_spell(arena, o->stored->codec->dtype, o->stored->codec->fill,
                                    TL_SPELL_PLAIN));
}

tl_code tl_image_choose_method(tl_image_source *s, const tl_json *options, tl_error *err)
{
    tl_arena *arena = s->arena;
    tl_original *o = &s->original;
    const tl_dtype *dtype = s->image.dtype;
    bool *is_segmentation = &s->image.is_segmentation;
    if (s->root.array) detach_attributes(arena, o);
    TL_TRY(tl_json_member_bool(options, "labels", is_segmentation, err));
    int method = tl_name_index(tl_downsample_methods, *is_segmentation ? "mode" : "mean");
    TL_TRY(tl_json_member_choice(options, "method", tl_downsample_methods, &method, err));
    s->method = tl_downsample_methods[method];
    if (*is_segmentation && tl_streq(s->method, "mean"))
        return tl_invalid(err, "The mean of labels is no label. Use \"mode\", or say that the "
                               "source has no \"labels\"");
    if (*is_segmentation && dtype->kind > TL_KIND_UINT)
        return tl_invalid(err, "Labels are integers, but the source has the type %s", dtype->name);
    /* A label that marks missing values is the background, which must not shrink. */
    if (*is_segmentation || dtype->kind > TL_KIND_FLOAT ||
        (dtype->kind != TL_KIND_FLOAT && !tl_original_has_markers(arena, o)))
        return TL_OK;
    tl_cf_packing *packing = tl_arena_zeroed(arena, sizeof *packing);
    if (!(s->packing = packing)) return tl_no_memory(err);
    return tl_cf_packing_read(arena, dtype, o->attributes, NULL, packing, err);
}
