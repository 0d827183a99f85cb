/* Reduces all windows at full speed, and then again those few that have missing elements. */
#include "array/image/reduce.h"

#include <math.h>

#include "array/image/image.h"

enum { LARGEST_WINDOW = 1 << TL_MAX_AXES, PIECE = 512 };

static bool has_nan(const tl_buffer *b, int64_t count)
{
    int any = 0;
    if (b->dtype->size == sizeof(float))
        for (int64_t i = 0; i < count; i++) any |= isnan(((const float *)b->data)[i]);
    else
        for (int64_t i = 0; i < count; i++) any |= isnan(((const double *)b->data)[i]);
    return any;
}

static bool has_missing(const tl_cf_packing *packing, const tl_buffer *b)
{
    const int64_t count = tl_product(b->rank, b->shape, 1), size = b->dtype->size;
    if (b->dtype->kind == TL_KIND_FLOAT && size >= 4 && tl_cf_is_plain(packing, b->dtype))
        return has_nan(b, count);
    for (int64_t at = 0; at < count; at += PIECE) {
        double values[PIECE];
        const int64_t length = tl_min(PIECE, count - at);
        tl_cf_unpack(packing, (const char *)b->data + at * size, length, values);
        for (int64_t i = 0; i < length; i++)
            if (isnan(values[i])) return true;
    }
    return false;
}

/* Copies the elements of the window at `index` to `out`, and returns how many there are. */
static int gather(const tl_buffer *from, const int64_t *index, const int64_t *factors,
                  const int64_t *skipped, char *out)
{
    const size_t size = (size_t)from->dtype->size;
    int64_t offsets[LARGEST_WINDOW] = {0}, start = 0;
    int count = 1;
    for (int d = from->rank; d-- > 0;) {
        int64_t first, end;
        tl_window_span(index[d], factors[d], skipped[d], from->shape[d], &first, &end);
        start += first * from->strides[d];
        if (end - first == 1) continue;
        for (int i = 0; i < count; i++) offsets[count + i] = offsets[i] + from->strides[d];
        count *= 2;
    }
    for (int i = 0; i < count; i++)
        memcpy(out + (size_t)i * size, (const char *)from->data + start + offsets[i], size);
    return count;
}

static tl_code mend(tl_reduction reduction, const tl_cf_packing *packing, const tl_dtype *dtype,
                    char *window, int count, char *result, tl_error *err)
{
    const size_t size = (size_t)dtype->size;
    double values[LARGEST_WINDOW];
    int64_t present = 0;
    tl_cf_unpack(packing, window, count, values);
    for (int i = 0; i < count; i++)
        if (!isnan(values[i]))
            memmove(window + (size_t)present++ * size, window + (size_t)i * size, size);
    if (present && present < count) {
        const tl_buffer to = tl_buffer_dense(result, dtype, 1, (int64_t[]){1}, TL_ORDER_C),
                        from = tl_buffer_dense(window, dtype, 1, &present, TL_ORDER_C);
        TL_TRY(tl_reduce(reduction, &to, &from, &present, (int64_t[]){0}, err));
    }
    /* The mean of real values may be a marker. */
    tl_cf_unpack(packing, result, 1, values);
    if (!present || (isnan(values[0]) && packing->marker_count)) memcpy(result, window, size);
    return TL_OK;
}

tl_code tl_reduce_present(tl_reduction reduction, const tl_buffer *to, const tl_buffer *from,
                          const int64_t *factors, const int64_t *skipped,
                          const tl_cf_packing *packing, tl_error *err)
{
    TL_TRY(tl_reduce(reduction, to, from, factors, skipped, err));
    if (!packing || !(has_missing(packing, from) || has_missing(packing, to))) return TL_OK;
    int64_t index[TL_MAX_AXES] = {0};
    char *result = to->data;
    for (int64_t left = tl_product(to->rank, to->shape, 1); left--; result += to->dtype->size) {
        double window[LARGEST_WINDOW];
        const int count = gather(from, index, factors, skipped, (char *)window);
        TL_TRY(mend(reduction, packing, to->dtype, (char *)window, count, result, err));
        for (int d = to->rank; d-- > 0 && ++index[d] == to->shape[d];) index[d] = 0;
    }
    return TL_OK;
}
