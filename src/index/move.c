/* Moves the elements of a selection between its buffer and a block of the array. */
#include "index/selection.h"

#include "kernel/simd.h"
#include "runtime/scope.h"

const char tl_streaming_key;

/* The evenly spaced axes make one strided walk, which runs once for each combination of points. */
typedef struct mover {
    tl_walk walk;
    int list_count;
    const tl_axis *lists[TL_MAX_RANK];
    const int64_t *strides;
    bool storing, streams;
    char *buffer, *block;
    const tl_element_op *op;
    bool comparing, differs; /* Compares the buffer with the one element of `block`. */
} mover;

static const int64_t no_strides[TL_MAX_RANK];

TL_INLINE int64_t block_offset(const int64_t *point, const int64_t *strides, int width)
{
    int64_t offset = 0;
    for (int k = 0; k < width; k++) offset += point[k] * strides[k];
    return offset;
}

TL_INLINE void move_points_of(size_t size, const mover *m, const tl_axis *axis,
                              const int64_t *strides, int64_t in_buffer, int64_t in_block)
{
    const int width = tl_axis_width(axis);
    const int64_t *point = axis->points;
    for (int64_t i = 0; i < axis->count; i++, point += width + 1) {
        char *buffer = m->buffer + (in_buffer + point[width]);
        char *block = m->block + (in_block + block_offset(point, strides, width));
        memcpy(m->storing ? block : buffer, m->storing ? buffer : block, size);
    }
}

/* The processor cannot guess the next point, but follows a row once it has seen its start. */
TL_INLINE void prefetch_start(const char *row)
{
    for (int line = 0; line < 4; line++) __builtin_prefetch(row + line * TL_CACHE_LINE);
}

static void run(mover *m, int level, int64_t in_buffer, int64_t in_block)
{
    if (level == m->list_count) {
        char *buffer = m->buffer + in_buffer, *block = m->block + in_block;
        if (m->comparing)
            m->differs = !tl_walk_all_equal(&m->walk, buffer, block, m->op->size);
        else if (m->streams)
            tl_walk_stream(&m->walk, buffer, block, m->op);
        else
            tl_walk_run(&m->walk, m->storing ? block : buffer, m->storing ? buffer : block, m->op);
        return;
    }
    const tl_axis *axis = m->lists[level];
    int64_t strides[TL_MAX_RANK];
    int width = 0;
    for (uint32_t dims = axis->dims; dims; dims &= dims - 1)
        strides[width++] = m->strides[__builtin_ctz(dims)];
    if (level + 1 == m->list_count && m->walk.rank == 0 && !m->op->run && !m->comparing) {
        switch (m->op->size) {
        case 1: move_points_of(1, m, axis, strides, in_buffer, in_block); return;
        case 2: move_points_of(2, m, axis, strides, in_buffer, in_block); return;
        case 4: move_points_of(4, m, axis, strides, in_buffer, in_block); return;
        case 8: move_points_of(8, m, axis, strides, in_buffer, in_block); return;
        default: break;
        }
    }
    for (int64_t i = 0; i < axis->count && !m->differs; i++) {
        const int64_t *point = tl_axis_point(axis, i);
        if (!m->storing && i + 1 < axis->count)
            prefetch_start(m->block + in_block + block_offset(point + width + 1, strides, width));
        run(m, level + 1, in_buffer + point[width], in_block + block_offset(point, strides, width));
    }
}

enum direction { LOAD, STORE, COMPARE };

static bool move(const tl_selection *s, const char *buffer, tl_block block, const tl_element_op *op,
                 enum direction direction)
{
    mover m;
    m.walk.rank = m.list_count = 0;
    m.strides = block.strides;
    m.storing = direction != LOAD;
    m.streams = direction == LOAD && tl_scope_get(&tl_streaming_key) == buffer;
    m.buffer = (char *)buffer;
    m.block = block.data;
    m.op = op;
    m.comparing = direction == COMPARE;
    m.differs = false;
    int64_t in_buffer = s->offset;
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
        if (axis->points) {
            m.lists[m.list_count++] = axis;
        } else if (direction == STORE && !axis->dims) {
            in_buffer += (axis->count - 1) * axis->stride;
        } else if (axis->count > 1) {
            int64_t stride = axis->dims ? axis->step * block.strides[tl_axis_dim(axis)] : 0;
            if (m.comparing) stride = axis->stride;
            tl_walk_add(&m.walk,
                        m.storing
                            ? (tl_line){.count = axis->count, .to = stride, .from = axis->stride}
                            : (tl_line){.count = axis->count, .to = axis->stride, .from = stride});
        }
    }
    tl_walk_simplify(&m.walk);
    run(&m, 0, in_buffer, block.offset + block_offset(s->start, block.strides, s->rank));
    return !m.differs;
}

void tl_selection_load(const tl_selection *s, char *buffer, tl_block block, const tl_element_op *op)
{
    move(s, buffer, block, op, LOAD);
}

void tl_selection_store(const tl_selection *s, const char *buffer, tl_block block,
                        const tl_element_op *op)
{
    move(s, buffer, block, op, STORE);
}

void tl_selection_fill(const tl_selection *s, char *buffer, const void *element,
                       const tl_dtype *dtype)
{
    const tl_element_op op = tl_op_copy(dtype);
    move(s, buffer, (tl_block){.data = (char *)element, .offset = 0, .strides = no_strides}, &op,
         LOAD);
}

bool tl_selection_all_equal(const tl_selection *s, const char *buffer, const void *element,
                            int size)
{
    const tl_element_op op = {.size = size};
    return move(s, buffer, (tl_block){.data = (char *)element, .offset = 0, .strides = no_strides},
                &op, COMPARE);
}

bool tl_selection_matches(const tl_selection *s, const int64_t *strides)
{
    for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
        if (axis->points) return false;
        if (axis->count == 1) continue;
        if (!axis->dims || axis->stride != axis->step * strides[tl_axis_dim(axis)]) return false;
    }
    return true;
}
