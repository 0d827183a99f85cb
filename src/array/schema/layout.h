/* Chunk layouts: constraints on how an array is cut up, and how to choose one that meets them.
 *
 * A hard constraint must hold. A soft one is a preference, which counts only when an array is
 * created and never replaces what is already set.
 */
#ifndef TL_ARRAY_SCHEMA_LAYOUT_H
#define TL_ARRAY_SCHEMA_LAYOUT_H

#include "index/transform.h"

/* A number for each dimension. `set` and `hard` are sets of dimensions. */
typedef struct tl_constraints {
    uint32_t set, hard;
    union {
        int64_t integers[TL_MAX_RANK];
        double reals[TL_MAX_RANK];
    };
} tl_constraints;

typedef struct tl_chunking {
    tl_constraints shape;    /* -1 is the domain's whole extent. */
    tl_constraints aspect;   /* Reals. */
    tl_constraints elements; /* Only entry 0. */
} tl_chunking;

typedef enum tl_chunk_role {
    TL_WRITE_CHUNK,
    TL_READ_CHUNK,
    TL_CODEC_CHUNK,
    TL_CHUNK_ROLES
} tl_chunk_role;

typedef struct tl_layout {
    int rank; /* -1 if unknown. */
    tl_constraints origin;
    tl_constraints order; /* Outermost first. Set for all dimensions or none. */
    tl_chunking chunks[TL_CHUNK_ROLES];
    /* For a new array, and no constraints: the elements of a chunk where nothing else says, and of
     * one that has room to grow along the dimensions that start empty. With 0 it is as in
     * TensorStore. */
    int64_t default_elements, growing_elements;
    bool halves; /* Such a chunk is the array, halved until it is small enough. */
} tl_layout;

/* Halves the first of the longest sides among `dims`, rounding up. Returns its dimension, or -1 if
 * all of them are 1. */
int tl_halve_longest(int rank, int64_t *shape, uint32_t dims);

/* Hard constraints on the first `rank` dimensions. NULL `values` are zeros. */
tl_constraints tl_constraints_hard(int rank, const int64_t *values);
tl_constraints tl_constraints_order(int rank, const int *order);

/* Sets `*rank` if it is -1, and otherwise requires `other` to be -1 or the same. */
tl_code tl_merge_rank(int *rank, int other, tl_error *err);

tl_code tl_chunking_merge(tl_chunking *into, const tl_chunking *other, const char *name,
                          tl_error *err);
tl_code tl_layout_merge(tl_layout *into, const tl_layout *other, tl_error *err);

/* Merges what the JSON says. */
tl_code tl_layout_from_json(tl_layout *into, const tl_json *json, tl_error *err);
tl_json *tl_layout_to_json(tl_arena *arena, const tl_layout *layout);

/* ---- layout_transform.c ---- */

/* The layout of a view, given that of its base; and what a view's layout asks of its base. */
tl_code tl_layout_of_view(const tl_layout *base, const tl_transform *t, tl_layout *out,
                          tl_error *err);
tl_code tl_layout_of_base(const tl_layout *view, const tl_transform *t, tl_layout *out,
                          tl_error *err);

/* The input dimension that output `o` alone follows, and that no other output depends on; or -1. */
int tl_sole_input(const tl_transform *t, int output);

/* ---- layout_choose.c ---- */

/* For formats whose unit of reading is also that of writing. */
tl_code tl_layout_choose(const tl_layout *layout, int rank, const int64_t *extents, int64_t *chunk,
                         tl_error *err);

/* `write` becomes a multiple of `read`. */
tl_code tl_layout_choose_both(const tl_layout *layout, int rank, const int64_t *extents,
                              int64_t *read, int64_t *write, tl_error *err);

/* Makes it a demand that dimension `d` have this value. */
static inline void tl_constraints_demand(tl_constraints *constraints, int d, int64_t value)
{
    constraints->integers[d] = value;
    constraints->set |= tl_bit(d);
    constraints->hard |= tl_bit(d);
}

#endif
