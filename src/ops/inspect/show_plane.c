/* Chooses the plane of an array that a picture shows, and reads it. */
#include <strings.h>

#include "array/driver.h"
#include "array/transfer/planner.h"
#include "kernel/walk.h"
#include "ops/inspect/show.h"
#include "ops/scan/stored_blocks.h"
#include "runtime/future.h"

enum { MOST_COLOURS = 4 };

static bool is_called(const tl_array *array, int d, const char *const *names)
{
    for (; *names; names++)
        if (strcasecmp(array->transform->dims[d].label, *names) == 0) return true;
    return false;
}

/* Unlabelled, a short last dimension holds channels if it follows two long ones. */
static bool holds_channels(const tl_array *array, int d)
{
    if (*array->transform->dims[d].label)
        return is_called(array, d, TL_NAMES("c", "c^", "channel", "channels", "band", "rgb"));
    return d >= 2 && d == tl_array_rank(array) - 1 && array->shape[d] <= MOST_COLOURS &&
           tl_min(array->shape[d - 1], array->shape[d - 2]) > MOST_COLOURS;
}

static int find_colours(const tl_array *array, bool at_any_rate)
{
    const int rank = tl_array_rank(array);
    const bool is_uint8 = tl_streq(array->driver->dtype->name, "uint8");
    int fallback = -1;
    for (int d = 0; d < rank; d++) {
        if (array->shape[d] < 3 || array->shape[d] > MOST_COLOURS) continue;
        if (holds_channels(array, d) && (at_any_rate || is_uint8 || d == rank - 1)) return d;
        fallback = d;
    }
    return at_any_rate ? fallback : -1;
}

tl_code tl_plane_choose(const tl_array *array, tl_palette palette, tl_plane_dims *out,
                        tl_error *err)
{
    const int rank = tl_array_rank(array);
    if (array->driver->dtype->kind > TL_KIND_COMPLEX)
        return tl_invalid(err, "Only numbers can be shown, and the array holds %s",
                          array->driver->dtype->name);
    if (!tl_product(rank, array->shape, 1))
        return tl_invalid(err, "There is nothing to show: the shape is %s",
                          tl_show_shape(rank, array->shape).text);
    *out = (tl_plane_dims){.rows = -1, .columns = -1, .colours = -1};
    if (palette == TL_RGB || (palette == TL_ANY_PALETTE && rank >= 3))
        out->colours = find_colours(array, palette == TL_RGB);
    if (palette == TL_RGB && out->colours < 0)
        return tl_invalid(err, "Colours need a dimension of 3 or 4, but the shape is %s",
                          tl_show_shape(rank, array->shape).text);
    /* The best two: y and x, then other long dimensions, short ones, and channels at a pinch. */
    int best = -1, second = -1, worth[TL_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        if (d == out->colours) continue;
        worth[d] = holds_channels(array, d) ? 0
                   : array->shape[d] == 1   ? 1
                                            : 2 + is_called(array, d, TL_NAMES("x", "y"));
        if (best < 0 || worth[d] >= worth[best]) {
            second = best;
            best = d;
        } else if (second < 0 || worth[d] >= worth[second]) {
            second = d;
        }
    }
    out->rows = (int)tl_min(best, second);
    out->columns = (int)tl_max(best, second);
    if (out->rows >= 0 && is_called(array, out->rows, TL_NAMES("x")))
        *out = (tl_plane_dims){.rows = out->columns, .columns = out->rows, .colours = out->colours};
    return TL_OK;
}

static int64_t extent_of(const tl_array *array, int d)
{
    return d < 0 ? 1 : array->shape[d];
}

int64_t tl_plane_side(const tl_array *array, tl_plane_dims dims)
{
    return tl_max(extent_of(array, dims.rows), extent_of(array, dims.columns));
}

typedef struct sparse_read {
    tl_driver *driver;
    tl_transform *transform;
    tl_blocks blocks;
    const tl_buffer *target; /* Dense, in some order. */
} sparse_read;

static tl_code read_block(void *arg, const tl_box *box, tl_error *err)
{
    const sparse_read *r = arg;
    char *data = r->target->data;
    for (int d = 0; d < box->rank; d++)
        data += (box->origin[d] - r->blocks.domain.origin[d]) * r->target->strides[d];
    return tl_driver_read_box(r->driver, r->transform, box, data, r->target->strides, err);
}

/* What is not stored is all alike, so one element stands for it. */
static tl_code read_stored(sparse_read *r, tl_error *err)
{
    const tl_buffer *to = r->target;
    char element[TL_MAX_SCALAR];
    tl_box vacant;
    TL_TRY(tl_blocks_choose_more(&r->blocks, 1, &vacant, err));
    for (int d = 0; d < vacant.rank; d++) vacant.shape[d] = 1;
    TL_TRY(tl_driver_read_box(r->driver, r->transform, &vacant, element,
                              (const int64_t[TL_MAX_RANK]){0}, err));
    tl_fill(to->data, tl_product(to->rank, to->shape, 1), element, to->dtype->size);
    return tl_blocks_visit(&r->blocks, r->driver->working_set, read_block, r, err);
}

/* A huge plane has a chunk for each pixel, of which few may be stored. A listing finds those, and
 * is given up once it has as many keys as a plain read would look up. */
static tl_code read_view(tl_arena *arena, const tl_array *view, const tl_buffer *target,
                         tl_error *err)
{
    enum { FEW_LOOKUPS = 256, SPARSE = 8 };
    sparse_read r = {.driver = view->driver, .target = target, .blocks.most_keys = 1};
    tl_grid objects;
    TL_TRY(tl_array_resolve_for_io(view, arena, &r.transform, err));
    tl_grid_in_view(&r.driver->read_grid, r.transform, &r.blocks.grid);
    tl_grid_in_view(&r.driver->write_grid, r.transform, &objects);
    r.blocks.domain.rank = target->rank;
    for (int d = 0; d < target->rank; d++) {
        r.blocks.domain.origin[d] = r.transform->dims[d].lower;
        r.blocks.domain.shape[d] = target->shape[d];
        r.blocks.most_keys *= tl_ceil_div(target->shape[d], objects.dims[d].extent);
    }
    r.blocks.all = r.blocks.most_keys <= FEW_LOOKUPS;
    tl_code rc = tl_blocks_choose_stored(&r.blocks, r.driver, r.transform, err);
    if (!rc)
        rc = tl_blocks_elements(&r.blocks) < tl_product(target->rank, target->shape, 1) / SPARSE
                 ? read_stored(&r, err)
                 : tl_future_join(tl_array_read_async(view, target), err);
    tl_blocks_clear(&r.blocks);
    return rc;
}

tl_code tl_plane_read(tl_arena *arena, const tl_array *array, tl_plane_dims dims, int64_t step,
                      tl_buffer **out, tl_json *described, tl_error *err)
{
    static const char *const roles[] = {"rows", "columns", "colours"};
    const int spanning[] = {dims.rows, dims.columns, dims.colours};
    const int64_t shape[] = {tl_ceil_div(extent_of(array, dims.rows), step),
                             tl_ceil_div(extent_of(array, dims.columns), step),
                             extent_of(array, dims.colours)};
    TL_TRY(tl_buffer_create(array->driver->dtype, 3, shape, TL_ORDER_C, out, err));
    TL_TRY(tl_arena_adopt(arena, *out, tl_buffer_destroy, err));
    tl_buffer target = {.data = (*out)->data, .dtype = (*out)->dtype};
    tl_term terms[TL_MAX_RANK];
    for (int d = 0; d < tl_array_rank(array); d++) {
        const tl_dim *dim = &array->transform->dims[d];
        tl_json *entry = tl_json_object(arena);
        tl_json_push(arena, described, entry);
        tl_json_set_str(arena, entry, "label", dim->label);
        int role = 0;
        while (role < 3 && spanning[role] != d) role++;
        if (role == 3) {
            terms[d] = tl_index(dim->lower + (holds_channels(array, d) ? 0 : array->shape[d] / 2));
            tl_json_set(arena, entry, "position", tl_json_int(arena, terms[d].start));
            continue;
        }
        tl_json_set_str(arena, entry, "role", roles[role]);
        terms[d] = tl_slice(dim->lower, dim->upper, d == dims.colours ? 1 : step);
        target.shape[target.rank] = shape[role];
        target.strides[target.rank++] = (*out)->strides[role];
    }
    tl_array *view;
    TL_TRY(tl_array_keep(
        arena, tl_array_index(array, terms, tl_array_rank(array), TL_INDEX_DEFAULT, &view, err),
        &view, err));
    return read_view(arena, view, &target, err);
}
