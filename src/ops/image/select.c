/* Narrows images by a selection, and finds the same part in their levels and labels. */
#include <math.h>

#include "index/terms.h"
#include "ops/image/source.h"

/* The first and the last position that a term takes. */
typedef struct span {
    int64_t ends[2], step;
    bool is_position;
} span;

/* False if it takes none. */
static bool read_span(const tl_json *term, int64_t full, span *out)
{
    int64_t position, start = TL_NONE, stop = TL_NONE;
    *out = (span){.step = 1, .is_position = tl_json_to_int(term, &position)};
    if (out->is_position) {
        start = position;
        stop = position == -1 ? TL_NONE : tl_add_saturated(position, 1);
    }
    tl_json_to_int(tl_json_at(term, 0), &start);
    tl_json_to_int(tl_json_at(term, 1), &stop);
    tl_json_to_int(tl_json_at(term, 2), &out->step);
    const int64_t count =
        tl_numpy_slice(tl_dim_explicit(0, full), start, stop, out->step, &out->ends[0]);
    if (count) out->ends[1] = out->ends[0] + (count - 1) * out->step;
    return count;
}

static const tl_json *term_of(tl_arena *arena, span s)
{
    if (s.is_position) return tl_json_int(arena, s.ends[0]);
    tl_json *slice = tl_json_array(arena);
    tl_json_push(arena, slice, tl_json_int(arena, s.ends[0]));
    tl_json_push(arena, slice,
                 s.step < 0 && !s.ends[1] ? &tl_json_null
                                          : tl_json_int(arena, s.ends[1] + (s.step < 0 ? -1 : 1)));
    tl_json_push(arena, slice, tl_json_int(arena, s.step));
    return slice;
}

const tl_json *tl_term_on_level(tl_arena *arena, const tl_json *term, int64_t full, int64_t extent)
{
    span s;
    if (!tl_json_given(term) || extent == full || full < 1 || extent < 1) return term;
    /* Writers round a level's extent up or down, so a whole factor is the likely one. */
    double factor = (double)full / (double)extent;
    for (int64_t power = 2; power <= full / 2; power *= 2)
        if (extent == full / power || extent == tl_ceil_div(full, power)) {
            factor = (double)power;
            if (extent == tl_ceil_div(full, power)) break;
        }
    if (!read_span(term, full, &s)) return term;
    for (int i = 0; i < 2; i++)
        s.ends[i] = (int64_t)fmin(((double)s.ends[i] + 0.5) / factor, (double)(extent - 1));
    return term_of(arena, s);
}

tl_code tl_term_on_labels(tl_arena *arena, const tl_image_axis *owner, const tl_image_axis *own,
                          int64_t extent, const tl_json **term, int64_t *full, tl_error *err)
{
    span s;
    if (!tl_json_given(*term) || own->name == 'c' || extent == *full || extent < 1 ||
        !tl_axis_unit(own) != !tl_axis_unit(owner))
        return TL_OK;
    const double ratio = tl_step_ratio(own->unit, owner->unit), last = (double)(extent - 1),
                 shift = own->position / own->unit.multiplier -
                         owner->position / owner->unit.multiplier / ratio;
    const bool is_part = ratio > 0 && isfinite(shift) && (last + 2) * ratio < (double)*full + 1e-6;
    if (!is_part || !read_span(*term, *full, &s)) return TL_OK;
    double ends[2];
    for (int i = 0; i < 2; i++) ends[i] = floor((double)s.ends[i] / ratio - shift + 0.5);
    if (fmax(ends[0], ends[1]) < 0 || fmin(ends[0], ends[1]) > last)
        return tl_invalid(err, "The label image lies outside the selection. Use \"exclude\" to "
                               "leave it out");
    for (int i = 0; i < 2; i++) s.ends[i] = (int64_t)fmin(fmax(ends[i], 0), last);
    /* A stride keeps to the voxels that it takes of the image. */
    const int64_t stride = tl_abs(s.step),
                  skipped = (int64_t)fmod(fabs(ends[0] - (double)s.ends[0]), (double)stride),
                  ahead = tl_min((stride - skipped) % stride, tl_abs(s.ends[1] - s.ends[0]));
    s.ends[0] += s.step < 0 ? -ahead : ahead;
    *term = term_of(arena, s);
    *full = extent;
    return TL_OK;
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

tl_code tl_image_select(tl_image_source *s, const tl_image_source *first, const tl_json *selection,
                        const tl_image *full, const int64_t *shape, tl_error *err)
{
    tl_json *terms = tl_json_array(s->arena);
    for (int d = 0; d < s->image.rank; d++) {
        const char name = s->image.axes[d].name;
        const tl_json *term = tl_json_get(selection, (char[]){name, '\0'});
        const int o = tl_image_find_axis(full, name);
        if (o >= 0) {
            int64_t extent = shape[o];
            TL_TRY(tl_term_on_labels(s->arena, &full->axes[o], &first->image.axes[d],
                                     first->original.array->shape[d], &term, &extent, err));
            term = tl_term_on_level(s->arena, term, extent, s->original.array->shape[d]);
        }
        tl_json_push(s->arena, terms, tl_json_or_null(term));
    }
    s->original.image = &s->image;
    TL_TRY(tl_image_follow(s, tl_original_select(s->arena, &s->original, terms, err)));
    return tl_image_name_axes(s, NULL, err);
}
