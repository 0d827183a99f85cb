/* Makes selections from boxes and transforms. */
#include "index/selection.h"

void tl_box_of_domain(const tl_transform *t, tl_box *box)
{
    box->rank = t->input_rank;
    for (int d = 0; d < t->input_rank; d++) box->origin[d] = t->dims[d].lower;
    tl_transform_shape(t, box->shape);
}

bool tl_box_intersects(const tl_box *a, const tl_box *b)
{
    for (int d = 0; d < a->rank; d++)
        if (tl_max(a->origin[d], b->origin[d]) >=
            tl_min(a->origin[d] + a->shape[d], b->origin[d] + b->shape[d]))
            return false;
    return true;
}

void tl_selection_of_box(const tl_box *box, const int64_t *strides, tl_selection *out)
{
    out->rank = box->rank;
    out->axis_count = 0;
    out->offset = 0;
    for (int d = 0; d < box->rank; d++) {
        out->start[d] = box->origin[d];
        if (box->shape[d] > 1)
            out->axes[out->axis_count++] = (tl_axis){.count = box->shape[d],
                                                     .dims = tl_bit(d),
                                                     .step = 1,
                                                     .stride = strides[d],
                                                     .points = NULL};
    }
}

void tl_selection_copy(tl_selection *to, const tl_selection *from)
{
    memcpy(to, from, offsetof(tl_selection, start) + (size_t)from->rank * sizeof *to->start);
    memcpy(to->axes, from->axes, (size_t)from->axis_count * sizeof *to->axes);
}

void tl_selection_narrow(tl_selection *s, int index, int64_t first, int64_t count)
{
    tl_axis *axis = &s->axes[index];
    axis->count = count;
    if (axis->points) {
        axis->points = tl_axis_point(axis, first);
        return;
    }
    if (axis->dims) s->start[tl_axis_dim(axis)] += first * axis->step;
    s->offset += first * axis->stride;
}

int64_t tl_selection_count(const tl_selection *s)
{
    int64_t count = 1;
    for (int a = 0; a < s->axis_count; a++) count = tl_mul_saturated(count, s->axes[a].count);
    return count;
}

void tl_selection_bounds(const tl_selection *s, tl_box *box)
{
    box->rank = s->rank;
    for (int d = 0; d < s->rank; d++) {
        box->origin[d] = s->start[d];
        box->shape[d] = 1;
    }
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
        int column = 0;
        for (uint32_t dims = axis->dims; dims; dims &= dims - 1, column++) {
            int64_t low = 0, high = (axis->count - 1) * axis->step;
            if (axis->points) low = high = axis->points[column];
            for (int64_t i = 1; axis->points && i < axis->count; i++) {
                low = tl_min(low, tl_axis_point(axis, i)[column]);
                high = tl_max(high, tl_axis_point(axis, i)[column]);
            }
            box->origin[__builtin_ctz(dims)] += low;
            box->shape[__builtin_ctz(dims)] = high - low + 1;
        }
    }
}

bool tl_selection_covers(const tl_selection *s, const int64_t *shape)
{
    int64_t distinct = 1;
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++)
        if (axis->dims && !axis->points) distinct = tl_mul_saturated(distinct, axis->count);
    return distinct >= tl_product(s->rank, shape, 1);
}

tl_span tl_selection_span(const tl_selection *s, const char *buffer, int element_size)
{
    int64_t low = s->offset, high = s->offset + element_size;
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
        int64_t least = 0, most = 0;
        for (int64_t i = axis->points ? 0 : axis->count - 1; i < axis->count; i++) {
            const int64_t offset =
                axis->points ? tl_axis_point(axis, i)[tl_axis_width(axis)] : i * axis->stride;
            least = tl_min(least, offset);
            most = tl_max(most, offset);
        }
        low += least;
        high += most;
    }
    return (tl_span){(uintptr_t)buffer + (uintptr_t)low, (uintptr_t)buffer + (uintptr_t)high};
}

bool tl_selection_clip(tl_selection *s, const tl_box *box)
{
    for (int a = 0; a < s->axis_count; a++) {
        const tl_axis *axis = &s->axes[a];
        if (!axis->dims) continue;
        const int d = tl_axis_dim(axis);
        const int64_t first = tl_max(tl_ceil_div(box->origin[d] - s->start[d], axis->step), 0);
        const int64_t end = tl_min(
            tl_ceil_div(box->origin[d] + box->shape[d] - s->start[d], axis->step), axis->count);
        if (first >= end) return false;
        tl_selection_narrow(s, a, first, end - first);
    }
    for (int d = 0; d < s->rank; d++)
        if (s->start[d] < box->origin[d] || s->start[d] >= box->origin[d] + box->shape[d])
            return false;
    return true;
}

tl_code tl_selection_pack(const tl_selection *s, int element_size, tl_arena *arena, tl_packing *out,
                          tl_error *err)
{
    tl_selection_copy(&out->array, s);
    out->array.offset = 0;
    out->buffer.rank = out->buffer.axis_count = s->axis_count;
    out->buffer.offset = s->offset;
    int64_t stride = element_size;
    for (int a = s->axis_count; a-- > 0; stride = tl_mul_saturated(stride, out->shape[a])) {
        const tl_axis *axis = &s->axes[a];
        out->shape[a] = axis->count;
        out->strides[a] = out->array.axes[a].stride = stride;
        out->buffer.start[a] = 0;
        out->buffer.axes[a] = (tl_axis){.count = axis->count,
                                        .dims = tl_bit(a),
                                        .step = 1,
                                        .stride = axis->stride,
                                        .points = NULL};
        if (!axis->points) continue;
        const int64_t width = tl_axis_width(axis);
        int64_t *points =
            tl_arena_array(arena, (size_t)axis->count, (size_t)(width + 3) * sizeof *points);
        if (!points) return tl_no_memory(err);
        int64_t *pairs = points + axis->count * (width + 1);
        memcpy(points, axis->points, (size_t)(pairs - points) * sizeof *points);
        for (int64_t i = 0; i < axis->count; i++) {
            pairs[2 * i] = i;
            pairs[2 * i + 1] = points[i * (width + 1) + width];
            points[i * (width + 1) + width] = i * stride;
        }
        out->array.axes[a].points = points;
        out->buffer.axes[a].points = pairs;
    }
    return TL_OK;
}

/* Axes that outputs tie together, and those outputs. Both are sets of bits. */
typedef struct group {
    uint32_t axes, outputs;
} group;

static int find_groups(const tl_selection *in, const tl_transform *t, group *groups)
{
    int count = in->axis_count;
    for (int a = 0; a < count; a++) groups[a] = (group){tl_bit(a), 0};
    for (int o = 0; o < t->output_rank; o++) {
        const uint32_t inputs = tl_map_inputs(&t->maps[o], t->input_rank);
        group *joined = NULL;
        for (int g = 0; g < count; g++) {
            uint32_t dims = 0;
            for (uint32_t axes = groups[g].axes; axes; axes &= axes - 1)
                dims |= in->axes[__builtin_ctz(axes)].dims;
            if (!(dims & inputs)) continue;
            if (!joined) {
                joined = &groups[g];
                joined->outputs |= tl_bit(o);
                continue;
            }
            joined->axes |= groups[g].axes;
            joined->outputs |= groups[g].outputs;
            groups[g--] = groups[--count];
        }
    }
    return count;
}

/* Moves `position` to entry `index` of an axis, and returns the entry's bytes. */
static int64_t visit(const tl_selection *s, const tl_axis *axis, int64_t index, int64_t *position)
{
    if (!axis->points) {
        if (axis->dims)
            position[tl_axis_dim(axis)] = s->start[tl_axis_dim(axis)] + index * axis->step;
        return index * axis->stride;
    }
    const int64_t *point = tl_axis_point(axis, index);
    for (uint32_t dims = axis->dims; dims; dims &= dims - 1)
        position[__builtin_ctz(dims)] = s->start[__builtin_ctz(dims)] + *point++;
    return *point;
}

static tl_code list_points(const tl_selection *in, const tl_transform *t, group g, tl_arena *arena,
                           tl_axis *out, tl_error *err)
{
    const tl_axis *axes[TL_MAX_RANK];
    int64_t zero[TL_MAX_RANK] = {0}, index[TL_MAX_RANK] = {0}, counts[TL_MAX_RANK] = {0};
    int64_t position[TL_MAX_RANK];
    int n = 0;
    for (uint32_t bits = g.axes; bits; bits &= bits - 1, n++) {
        axes[n] = &in->axes[__builtin_ctz(bits)];
        counts[n] = axes[n]->count;
    }
    memcpy(position, in->start, (size_t)in->rank * sizeof *position);
    *out = (tl_axis){.count = tl_product(n, counts, 1), .dims = g.outputs};
    const int64_t pitch = tl_axis_width(out) + 1;
    int64_t *row = tl_arena_array(arena, (size_t)out->count, sizeof *row * (size_t)pitch);
    if (!row) return tl_no_memory(err);
    out->points = row;
    /* The last axis is taken at one go if it is evenly spaced. */
    const tl_axis *last = &in->axes[31 - __builtin_clz(g.axes)];
    tl_ray ray = {.count = 1};
    if (last->dims && !last->points && last->count > 1)
        ray = (tl_ray){.dim = tl_axis_dim(last), .step = last->step, .count = last->count};
    if (ray.count > 1) counts[n - 1] = 1;
    do {
        int64_t bytes = 0, *column = row;
        for (int a = 0; a < n; a++) bytes += visit(in, axes[a], index[a], position);
        for (uint32_t outputs = g.outputs; outputs; outputs &= outputs - 1, column++) {
            const tl_map *map = &t->maps[__builtin_ctz(outputs)];
            TL_TRY(ray.count > 1 ? tl_map_apply_along(t, map, position, ray, column, pitch, err)
                                 : tl_map_apply(t, map, position, column, err));
        }
        for (int64_t i = 0; i < ray.count; i++) column[i * pitch] = bytes + i * last->stride;
        row += ray.count * pitch;
    } while (tl_next_position(n, zero, counts, index));
    return TL_OK;
}

/* Orders the axes by dimension, so that cells are visited in C order whatever the view. */
static void add_axis(tl_selection *s, tl_axis axis)
{
    int at = s->axis_count++;
    for (; at > 0 && (s->axes[at - 1].dims & -s->axes[at - 1].dims) > (axis.dims & -axis.dims);
         at--)
        s->axes[at] = s->axes[at - 1];
    s->axes[at] = axis;
}

tl_code tl_selection_map(const tl_selection *in, const tl_transform *t, tl_arena *arena,
                         tl_selection *out, tl_error *err)
{
    group groups[TL_MAX_RANK];
    const int count = find_groups(in, t, groups);
    uint32_t listed = 0, reversed = 0;
    out->rank = t->output_rank;
    out->axis_count = 0;
    out->offset = in->offset;
    for (const group *g = groups; g < groups + count; g++) {
        tl_axis axis = in->axes[__builtin_ctz(g->axes)];
        const tl_map *map = g->outputs ? &t->maps[__builtin_ctz(g->outputs)] : NULL;
        if (axis.points || (g->outputs & (g->outputs - 1)) || (map && map->kind == TL_MAP_ARRAY)) {
            TL_TRY(list_points(in, t, *g, arena, &axis, err));
            listed |= g->outputs;
        } else {
            axis.dims = g->outputs;
            axis.step = map && axis.count > 1 ? axis.step * tl_abs(map->stride) : 1;
            if (map && map->stride < 0) {
                reversed |= g->outputs;
                out->offset += (axis.count - 1) * axis.stride;
                axis.stride = -axis.stride;
            }
        }
        add_axis(out, axis);
    }
    for (int o = 0; o < t->output_rank; o++) {
        out->start[o] = 0;
        if (!(listed & tl_bit(o)))
            TL_TRY(tl_map_apply(t, &t->maps[o], in->start, &out->start[o], err));
    }
    for (const tl_axis *axis = out->axes; axis < out->axes + out->axis_count; axis++)
        if (axis->dims & reversed) out->start[tl_axis_dim(axis)] -= (axis->count - 1) * axis->step;
    return TL_OK;
}

tl_code tl_selection_of_transform(const tl_transform *t, const int64_t *strides, tl_arena *arena,
                                  tl_selection *out, tl_error *err)
{
    tl_box box;
    tl_selection domain;
    tl_box_of_domain(t, &box);
    tl_selection_of_box(&box, strides, &domain);
    return tl_selection_map(&domain, t, arena, out, err);
}
