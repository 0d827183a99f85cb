/* Reads a flat array from a remote object. The selection is halved until each part is a run of
 * bytes that is nearly all wanted, and the store is given hundreds of runs at once. */
#include "codec/flat.h"
#include "kv/ranges.h"

/* What one call to the store asks for. Several calls run side by side. */
#define CALL_BYTES (8 * TL_MIB)
enum { CALL_RUNS = 768 };

/* The runs of a selection are gone through three times. */
typedef enum phase { MEASURING, LISTING, COPYING } phase;

typedef struct gathering {
    const tl_flat *codec;
    tl_stored stored;
    char *buffer;
    phase phase;
    int count;
    int64_t bytes, staged; /* Staged bytes cannot go straight into the buffer. */
    tl_range *ranges;
    char *staging;
} gathering;

/* The axis that moves along the outermost dimension, or -1 if none moves. */
static int outermost_axis(const tl_flat *codec, const tl_selection *s)
{
    int chosen = -1;
    int64_t widest = 0;
    for (int a = 0; a < s->axis_count; a++)
        for (uint32_t dims = s->axes[a].count > 1 ? s->axes[a].dims : 0; dims; dims &= dims - 1)
            if (codec->strides[__builtin_ctz(dims)] > widest) {
                widest = codec->strides[__builtin_ctz(dims)];
                chosen = a;
            }
    return chosen;
}

static void take_run(gathering *g, const tl_selection *s, tl_range span)
{
    const tl_flat *codec = g->codec;
    const bool direct = tl_dense_is_run(s, codec->strides, &codec->slab->op, span.size);
    if (g->phase == LISTING)
        g->ranges[g->count] =
            (tl_range){.offset = g->stored.offset + span.offset,
                       .size = span.size,
                       .to = direct ? g->buffer + s->offset : g->staging + g->staged};
    if (g->phase == COPYING && !direct)
        tl_selection_load(s, g->buffer,
                          (tl_block){.data = g->staging + g->staged,
                                     .offset = -span.offset,
                                     .strides = codec->strides},
                          &codec->slab->op);
    g->count++;
    g->bytes += span.size;
    g->staged += direct ? 0 : span.size;
}

/* Stops, and returns false, once the runs are too much for one call. */
static bool take_runs(gathering *g, const tl_selection *s)
{
    const int size = g->codec->base.dtype->size, axis = outermost_axis(g->codec, s);
    const tl_range span = tl_dense_span(s, g->codec->strides, size);
    int64_t wanted = size;
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].dims) wanted = tl_mul_saturated(wanted, s->axes[a].count);
    /* The runs may be as short as an element. Longer ones that lie close, the store merges. */
    const int64_t gap = tl_mergeable_gap(tl_range_cost_of(g->stored.object), size);
    if (axis < 0 || (span.size - wanted) / (s->axes[axis].count - 1) <= gap) {
        take_run(g, s, span);
        return g->count <= CALL_RUNS && g->bytes <= tl_max(CALL_BYTES, size);
    }
    const int64_t count = s->axes[axis].count, half = count / 2;
    tl_selection part;
    tl_selection_copy(&part, s);
    tl_selection_narrow(&part, axis, 0, half);
    if (!take_runs(g, &part)) return false;
    tl_selection_copy(&part, s);
    tl_selection_narrow(&part, axis, half, count - half);
    return take_runs(g, &part);
}

static bool go_through(gathering *g, const tl_selection *s, phase next)
{
    g->phase = next;
    g->count = 0;
    g->bytes = g->staged = 0;
    return take_runs(g, s);
}

static tl_code read_measured(gathering *g, const tl_selection *s, tl_error *err)
{
    tl_scratch space = {0};
    TL_TRY(tl_scratch_reserve(&space, g->count * (int64_t)sizeof(tl_range) + g->staged, 0, err));
    g->ranges = (void *)space.data;
    g->staging = (char *)(g->ranges + g->count);
    go_through(g, s, LISTING);
    const tl_code rc = g->stored.object->ops->read(g->stored.object, g->ranges, g->count, err);
    if (!rc && g->staged) go_through(g, s, COPYING);
    tl_scratch_release(&space);
    return rc;
}

/* A selection that is read in parts of `step` entries of one axis. */
typedef struct division {
    const gathering *of;
    const tl_selection *whole;
    int axis;
    int64_t step;
} division;

static const tl_selection *part_of(const division *d, int64_t index, tl_selection *part)
{
    const int64_t first = index * d->step;
    tl_selection_copy(part, d->whole);
    tl_selection_narrow(part, d->axis, first, tl_min(d->step, part->axes[d->axis].count - first));
    return part;
}

static tl_code read_part(void *arg, int64_t index, tl_error *err)
{
    const division *d = arg;
    tl_selection part;
    return tl_flat_read_remote(d->of->codec, d->of->stored, part_of(d, index, &part), d->of->buffer,
                               err);
}

tl_code tl_flat_read_remote(const tl_flat *codec, tl_stored stored, const tl_selection *selection,
                            char *buffer, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    gathering g = {.codec = codec, .stored = stored, .buffer = buffer};
    if (go_through(&g, selection, MEASURING)) return read_measured(&g, selection, err);
    division d = {.of = &g, .whole = selection, .axis = outermost_axis(codec, selection)};
    const int64_t count = d.step = selection->axes[d.axis].count;
    tl_selection first;
    do d.step = tl_ceil_div(d.step, 2);
    while (d.step > 1 && !go_through(&g, part_of(&d, 0, &first), MEASURING));
    return tl_parallel_for(tl_ceil_div(count, d.step), CALL_BYTES, read_part, &d, err);
}
