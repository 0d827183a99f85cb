/* Narrows images by a selection, and finds the same part in their levels and labels. */
#include <math.h>

#include "index/terms.h"
#include "ops/image/source.h"

const tl_json *tl_term_on_level(tl_arena *arena, const tl_json *term, int64_t full, int64_t extent)
{
    int64_t position, start = TL_NONE, stop = TL_NONE, step = 1, first;
    if (!tl_json_given(term) || extent == full || full < 1 || extent < 1) return term;
    /* Writers round a level's extent up or down, so a whole factor is the likely one. */
    double factor = (double)full / (double)extent;
    for (int64_t power = 2; power <= full / 2; power *= 2)
        if (extent == full / power || extent == tl_ceil_div(full, power)) {
            factor = (double)power;
            if (extent == tl_ceil_div(full, power)) break;
        }
    const bool is_position = tl_json_to_int(term, &position);
    if (is_position) {
        start = position;
        stop = position == -1 ? TL_NONE : tl_add_saturated(position, 1);
    }
    tl_json_to_int(tl_json_at(term, 0), &start);
    tl_json_to_int(tl_json_at(term, 1), &stop);
    tl_json_to_int(tl_json_at(term, 2), &step);
    const int64_t count = tl_numpy_slice(tl_dim_explicit(0, full), start, stop, step, &first);
    if (!count) return term;
    const int64_t ends[] = {first, first + (count - 1) * step};
    int64_t own[2];
    for (int i = 0; i < 2; i++)
        own[i] = (int64_t)fmin(((double)ends[i] + 0.5) / factor, (double)(extent - 1));
    if (is_position) return tl_json_int(arena, own[0]);
    tl_json *slice = tl_json_array(arena);
    tl_json_push(arena, slice, tl_json_int(arena, own[0]));
    tl_json_push(arena, slice,
                 step < 0 && !own[1] ? &tl_json_null
                                     : tl_json_int(arena, own[1] + (step < 0 ? -1 : 1)));
    tl_json_push(arena, slice, tl_json_int(arena, step));
    return slice;
}

tl_code tl_image_by_axis(tl_arena *arena, const tl_image_source *s, const char *option,
                         const tl_json **value, tl_error *err)
{
    const tl_json *given = *value;
    const size_t rank = (size_t)s->image.rank;
    if (!given || given->kind == TL_JSON_NUMBER) return TL_OK;
    if (given->kind == TL_JSON_ARRAY &&
        (tl_streq(option, "select") ? given->length > rank : given->length != rank))
        return tl_invalid(err, "The option \"%s\" has %zu dimensions, but the source has %zu",
                          option, given->length, rank);
    tl_json *named = tl_json_object(arena);
    for (size_t d = 0; d < rank; d++) {
        const char *name = (char[]){s->image.axes[d].name, '\0'};
        const tl_json *entry =
            given->kind == TL_JSON_ARRAY
                ? tl_json_at(given, d)
                : tl_json_get(given, s->original.array->transform->dims[d].label);
        tl_json_set(arena, named, name, entry ? entry : tl_json_get(given, name));
    }
    *value = named;
    if (tl_json_count(named) == given->length) return TL_OK;
    return tl_invalid(err, "The option \"%s\" names a dimension that the source lacks", option);
}

tl_code tl_image_select(tl_image_source *s, const tl_json *selection, const tl_image *full,
                        const int64_t *shape, tl_error *err)
{
    tl_json *terms = tl_json_array(s->arena);
    for (int d = 0; d < s->image.rank; d++) {
        const char name = s->image.axes[d].name;
        const tl_json *term = tl_json_get(selection, (char[]){name, '\0'});
        const int o = tl_image_find_axis(full, name);
        if (o >= 0) term = tl_term_on_level(s->arena, term, shape[o], s->original.array->shape[d]);
        tl_json_push(s->arena, terms, tl_json_or_null(term));
    }
    s->original.image = &s->image;
    TL_TRY(tl_image_follow(s, tl_original_select(s->arena, &s->original, terms, err)));
    return tl_image_name_axes(s, NULL, err);
}
