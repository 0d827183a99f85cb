/* Chooses the values between which viewers spread each channel's brightness. */
#include <math.h>

#include "ops/image/source.h"
#include "ops/inspect/show.h"
#include "runtime/future.h"

/* A sample is the middle of PLANES planes. Channels after the first few share their window. */
enum { PLANES = 3, SAMPLE_SIDE = 1024, MOST_SAMPLED_CHANNELS = 8, MOST_CHANNELS = 4096 };

static tl_term sample_along(char axis, int64_t extent, int64_t channel)
{
    const int64_t gap = tl_max(extent / (PLANES + 1), 1), side = tl_min(extent, SAMPLE_SIDE);
    if (axis == 't' || axis == 'c') return tl_index(axis == 'c' ? channel : extent / 2);
    if (axis == 'z')
        return extent <= PLANES ? tl_slice(0, extent, 1) : tl_slice(gap, PLANES * gap + 1, gap);
    return tl_slice((extent - side) / 2, (extent - side) / 2 + side, 1);
}

/* Missing values do not count, but the window is in stored numbers, as viewers see them. */
static tl_code mask(tl_arena *arena, const tl_cf_packing *packing, tl_plane *plane, tl_error *err)
{
    const tl_buffer *stored = plane->stored;
    if (!packing) return TL_OK;
    double *values = tl_arena_array(arena, (size_t)stored->shape[0], sizeof *values);
    if (!values) return tl_no_memory(err);
    tl_cf_unpack(packing, stored->data, stored->shape[0], values);
    for (int64_t i = 0; i < stored->shape[0]; i++)
        values[i] = (values[i] - packing->offset) / packing->scale;
    plane->values = values;
    return TL_OK;
}

static tl_code measure(tl_arena *arena, const tl_image_source *source, const tl_array *level,
                       int64_t channel, tl_contrast *out, tl_error *err)
{
    const int rank = source->image.rank;
    tl_term terms[TL_MAX_AXES];
    tl_array *view;
    tl_buffer *sample;
    for (int d = 0; d < rank; d++)
        terms[d] = sample_along(source->image.axes[d].name, level->shape[d], channel);
    TL_TRY(tl_array_keep(arena, tl_array_index(level, terms, rank, TL_INDEX_DEFAULT, &view, err),
                         &view, err));
    TL_TRY(tl_buffer_create(tl_array_dtype(view), tl_array_rank(view), view->shape, TL_ORDER_C,
                            &sample, err));
    TL_TRY(tl_arena_adopt(arena, sample, tl_buffer_destroy, err));
    TL_TRY(tl_future_join(tl_array_read_async(view, sample), err));
    const int64_t shape[] = {tl_product(sample->rank, sample->shape, 1), 1, 1};
    tl_buffer column = tl_buffer_dense(sample->data, sample->dtype, 3, shape, TL_ORDER_C);
    tl_plane plane = {.stored = &column};
    TL_TRY(mask(arena, source->packing, &plane, err));
    return tl_find_contrast(arena, &plane, out, err);
}

/* Stretching the colours of a photograph apart would tint it. */
static bool is_photograph(const tl_image_source *source, int64_t channels)
{
    const tl_image *image = &source->image;
    return tl_streq(image->dtype->name, "uint8") && (channels == 3 || channels == 4) &&
           source->opened_axes[image->rank - 1] == 'c';
}

tl_code tl_image_find_windows(tl_image_source *source, const tl_array *level, tl_error *err)
{
    tl_image *image = &source->image;
    const int c = tl_image_find_axis(image, 'c');
    const int64_t count = c < 0 ? 1 : source->original.array->shape[c];
    if (image->is_segmentation || count > MOST_CHANNELS) return TL_OK;
    tl_image_channel *channels = tl_arena_zeroed(source->arena, (size_t)count * sizeof *channels);
    if (!channels) return tl_no_memory(err);
    if (image->channel_count) memcpy(channels, image->channels, (size_t)count * sizeof *channels);
    tl_contrast shared = {INFINITY, -INFINITY};
    for (int64_t i = 0, sampled = 0; i < count; i++) {
        tl_contrast own = sampled ? shared : (tl_contrast){0, 255};
        if (channels[i].has_window) continue;
        if (sampled < MOST_SAMPLED_CHANNELS && !is_photograph(source, count)) {
            tl_arena arena = {0};
            TL_TRY(tl_arena_finish(&arena, measure(&arena, source, level, i, &own, err), err));
            shared = (tl_contrast){fmin(shared.black, own.black), fmax(shared.white, own.white)};
            sampled++;
        }
        channels[i].has_window = true;
        channels[i].start = own.black;
        channels[i].end = own.white;
    }
    image->channels = channels;
    image->channel_count = (size_t)count;
    return TL_OK;
}
