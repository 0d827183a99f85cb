/* Selections: the form in which reads and writes travel down to the chunks.
 *
 * A selection pairs positions of an array with byte offsets into a buffer. It is the outer product
 * of independent axes, each either evenly spaced or a list of points. Any index transform reduces
 * to this, and a selection's share of one grid cell is again a selection, so the same code serves
 * the chunks of an array, the chunks of a shard and the layers of a view.
 */
#ifndef TL_INDEX_SELECTION_H
#define TL_INDEX_SELECTION_H

#include "index/transform.h"
#include "kernel/walk.h"
#include "tensorlith/buffer.h"

typedef struct tl_axis {
    int64_t count; /* At least 1. */
    /* The array dimensions that it moves along, as bits. No other axis moves along them. None means
     * that one position is paired with several offsets. */
    uint32_t dims;
    /* Without `points`: entry i is `i * step` (positive) along the one dimension, and `i * stride`
     * bytes. With them: a row for each entry, of one coordinate for each of `dims`, then the bytes.
     */
    int64_t step, stride;
    const int64_t *points;
} tl_axis;

/* Never empty. Each pair is `start` and `offset` plus one entry of every axis. */
typedef struct tl_selection {
    int rank, axis_count;
    int64_t offset;
    int64_t start[TL_MAX_RANK];
    tl_axis axes[TL_MAX_RANK];
} tl_selection;

/* A box of positions. */
typedef struct tl_box {
    int rank;
    int64_t origin[TL_MAX_RANK], shape[TL_MAX_RANK];
} tl_box;

static inline int tl_axis_width(const tl_axis *axis)
{
    return __builtin_popcount(axis->dims);
}

static inline int tl_axis_dim(const tl_axis *axis)
{
    return __builtin_ctz(axis->dims);
}

static inline const int64_t *tl_axis_point(const tl_axis *axis, int64_t index)
{
    return axis->points + index * (tl_axis_width(axis) + 1);
}

void tl_box_of_domain(const tl_transform *t, tl_box *box);
bool tl_box_intersects(const tl_box *a, const tl_box *b);

/* Pairs a box that is not empty with a strided buffer. */
void tl_selection_of_box(const tl_box *box, const int64_t *strides, tl_selection *out);

/* Carries a selection from the inputs of `t` to its outputs. `t` must be resolved against the
 * bounds of its outputs. Index arrays are checked here. Point lists go to the arena. */
tl_code tl_selection_map(const tl_selection *in, const tl_transform *t, tl_arena *arena,
                         tl_selection *out, tl_error *err);

/* tl_selection_of_box and then tl_selection_map: all of the domain of `t`, which is not empty,
 * paired with a strided buffer. */
tl_code tl_selection_of_transform(const tl_transform *t, const int64_t *strides, tl_arena *arena,
                                  tl_selection *out, tl_error *err);

/* Copies only what is in use, which is far less than the struct. */
void tl_selection_copy(tl_selection *to, const tl_selection *from);

/* Keeps `count` entries of one axis, from `first` on. */
void tl_selection_narrow(tl_selection *s, int axis, int64_t first, int64_t count);

/* The number of pairs, saturated. */
int64_t tl_selection_count(const tl_selection *s);

/* The smallest box that holds every position. */
void tl_selection_bounds(const tl_selection *s, tl_box *box);

/* True only if every position of the box from 0 to `shape` is selected. */
bool tl_selection_covers(const tl_selection *s, const int64_t *shape);

/* Addresses from `low` up to `high`. */
typedef struct tl_span {
    uintptr_t low, high;
} tl_span;

static inline bool tl_spans_overlap(tl_span a, tl_span b)
{
    return a.low < b.high && b.low < a.high;
}

/* Holds every selected element of the buffer. */
tl_span tl_selection_span(const tl_selection *s, const char *buffer, int element_size);

/* Keeps the positions within `box`. False if there are none. Only for selections without points. */
bool tl_selection_clip(tl_selection *s, const tl_box *box);

/* A selection that is routed through dense memory, in which each axis is a dimension. */
typedef struct tl_packing {
    int64_t shape[TL_MAX_RANK], strides[TL_MAX_RANK]; /* Of that memory, in C order. */
    tl_selection array;  /* Pairs the array's positions with that memory. */
    tl_selection buffer; /* Pairs that memory, as a block, with the original buffer. */
} tl_packing;

tl_code tl_selection_pack(const tl_selection *s, int element_size, tl_arena *arena, tl_packing *out,
                          tl_error *err);

/* ---- move.c ---- */

/* A block of an array in memory: position p lies at `data + offset + sum(p[d] * strides[d])`. Only
 * the selected positions need to exist. */
typedef struct tl_block {
    char *data;
    int64_t offset;
    const int64_t *strides;
} tl_block;

/* Whether so many bytes will have left the processor's cache before they are used, and are of a
 * type that tl_walk_stream takes. */
static inline bool tl_is_streamed(const tl_dtype *dtype, int64_t bytes)
{
    return bytes >= 32 * TL_MIB && dtype->kind <= TL_KIND_COMPLEX;
}

/* The key of a scope whose value is such a buffer. Loads into it bypass the cache. */
extern const char tl_streaming_key;

/* Copy between a block and the buffer. Of several entries for one position, the last is stored. */
void tl_selection_load(const tl_selection *s, char *buffer, tl_block block,
                       const tl_element_op *op);
void tl_selection_store(const tl_selection *s, const char *buffer, tl_block block,
                        const tl_element_op *op);

/* Sets each selected element of the buffer to `element`. */
void tl_selection_fill(const tl_selection *s, char *buffer, const void *element,
                       const tl_dtype *dtype);

/* Whether each selected element of the buffer has the bytes of `element`. */
bool tl_selection_all_equal(const tl_selection *s, const char *buffer, const void *element,
                            int size);

/* Whether the buffer holds the selected elements as the block with these strides would, and once
 * each. Both sides then start at `start` and `offset`. */
bool tl_selection_matches(const tl_selection *s, const int64_t *strides);

#endif
