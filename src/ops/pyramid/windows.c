/* Chooses the values between which viewers spread each channel's brightness. */
#include <math.h>

#include "kernel/convert.h"
#include "memory/buffer.h"
#include "ops/pyramid/pyramid.h"

/* A last level that is larger is sampled at its centre. */
enum { LONGEST_SIDE = 512, MOST_PLANES = 4, MOST_CHANNELS = 64 };

static tl_code widen(const tl_array *array, const tl_box *box, tl_image_channel *channel,
                     tl_error *err)
{
    tl_temporary stored = {0}, values = {0};
    double least = INFINITY, most = -INFINITY;
    tl_code rc = tl_temporary_create(&stored, array->driver->dtype, box->rank, box->shape, err);
    if (!rc)
        rc = tl_temporary_create(&values, tl_dtype_find("float64"), box->rank, box->shape, err);
    if (!rc)
        rc = tl_driver_read_box(array->driver, array->transform, box, stored.buffer.data,
                                stored.buffer.strides, err);
    if (!rc) rc = tl_buffer_convert(&values.buffer, &stored.buffer, err);
    for (int64_t i = rc ? 0 : tl_product(box->rank, box->shape, 1); i-- > 0;) {
        const double value = ((const double *)values.buffer.data)[i];
        if (isfinite(value) && value < least) least = value;
        if (isfinite(value) && value > most) most = value;
    }
    channel->has_window = least < most;
    channel->start = least;
    channel->end = most;
    tl_temporary_release(&stored);
    tl_temporary_release(&values);
    return rc;
}

tl_code tl_pyramid_find_windows(tl_pyramid *p, tl_error *err)
{
    tl_image *image = &p->source.image;
    const tl_level *last = &p->levels[p->level_count - 1];
    const size_t count = image->channel_count;
    /* Readers take the whole range of bytes, as in colour pictures, for granted. */
    if (!count || count > MOST_CHANNELS || image->dtype->size == 1 ||
        image->dtype->kind > TL_KIND_FLOAT || p->place->jobs->volume)
        return TL_OK;
    tl_image_channel *channels = tl_arena_array(p->source.arena, count, sizeof *channels);
    if (!channels) return tl_no_memory(err);
    image->channels = memcpy(channels, image->channels, count * sizeof *channels);
    for (size_t i = 0; i < count; i++) {
        tl_box box = last->box;
        for (int d = 0; d < box.rank; d++) {
            const char name = image->axes[d].name;
            const int64_t extent = tl_min(box.shape[d], name == 'z'   ? MOST_PLANES
                                                        : name >= 'x' ? LONGEST_SIDE
                                                                      : 1);
            box.origin[d] += name == 'c' ? (int64_t)i : (box.shape[d] - extent) / 2;
            box.shape[d] = extent;
        }
        if (!channels[i].has_window) TL_TRY(widen(last->target.array, &box, &channels[i], err));
    }
    return TL_OK;
}
