/* The shape that Zarr v3's "reshape" gives a chunk. */
#include "formats/zarr/zarr.h"

/* Dimensions of the input from `first` to before `end`. None if those are equal. */
typedef struct span {
    int first, end;
} span;

/* `*next` is the least dimension that may still be named. */
static tl_code join_dimensions(const tl_chunk_form *form, const tl_json *list, int *next,
                               int64_t *extent, span *out, tl_error *err)
{
    *extent = 1;
    for (size_t i = 0; i < list->length; i++) {
        int64_t d;
        if (!tl_json_to_int(tl_json_at(list, i), &d) || d < *next || d >= form->rank)
            return tl_json_expected(list, "dimensions of the chunk in increasing order", err);
        *extent = tl_mul_saturated(*extent, form->shape[d]);
        *next = (int)d + 1;
        *out = (span){.first = i ? out->first : (int)d, .end = *next};
    }
    return TL_OK;
}

tl_code tl_zarr3_reshape(const tl_json *options, tl_chunk_form *form, tl_error *err)
{
    const tl_json *list = tl_json_get(options, "shape");
    int rank = -1, next = 0, open = -1;
    int64_t shape[TL_MAX_RANK];
    span spans[TL_MAX_RANK] = {{0}};
    TL_TRY(tl_json_require(options, TL_NAMES("shape"), err));
    TL_TRY(tl_json_need_rank(list, &rank, err));
    for (int d = 0; d < rank; d++) {
        const tl_json *entry = tl_json_at(list, (size_t)d);
        if (entry->kind == TL_JSON_ARRAY)
            TL_TRY(join_dimensions(form, entry, &next, &shape[d], &spans[d], err));
        else if (!tl_json_to_int(entry, &shape[d]) ||
                 (shape[d] < 1 && (shape[d] != -1 || open >= 0)))
            return tl_json_expected(entry, "an extent, a list of dimensions, or a single -1", err);
        if (shape[d] == -1) shape[open = d] = 1;
    }
    const int64_t count = tl_product(form->rank, form->shape, 1);
    if (open >= 0) shape[open] = count / tl_product(rank, shape, 1);
    bool fits = tl_product(rank, shape, 1) == count;
    for (int d = 0; d < rank; d++)
        if (spans[d].end)
            fits &= tl_product(d, shape, 1) == tl_product(spans[d].first, form->shape, 1) &&
                    tl_product(d + 1, shape, 1) == tl_product(spans[d].end, form->shape, 1);
    if (!fits)
        return tl_invalid(err, "A chunk of shape %s cannot take the shape %s",
                          tl_show_shape(form->rank, form->shape).text, tl_json_show(list).text);
    form->rank = rank;
    memcpy(form->shape, shape, (size_t)rank * sizeof *shape);
    return TL_OK;
}
