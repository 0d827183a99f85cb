/* Index spaces. A transform maps the positions of a box, its domain, to positions of another space.
 * A view of an array is a transform from the view's positions to the stored ones. */
#ifndef TENSORLITH_INDEX_H
#define TENSORLITH_INDEX_H

#include "tensorlith/error.h"

/* A dimension that is unbounded below has `lower == -TL_INF`; above, `upper == TL_INF + 1`.
 * Positions lie strictly between -TL_INF and TL_INF. */
#define TL_INF (((int64_t)1 << 62) - 1)

/* Stands for a value that is left out, as in the slice `5:`. */
#define TL_NONE INT64_MIN

/* The positions `lower <= i < upper`. An implicit bound can move, as the end of a resizable array
 * does: indexing may pass it, and a read or write checks it then. */
typedef struct tl_dim {
    int64_t lower, upper;
    bool implicit_lower, implicit_upper;
    const char *label; /* "" for none. NULL is taken as "". */
} tl_dim;

typedef enum tl_map_kind {
    TL_MAP_CONSTANT, /* offset */
    TL_MAP_STRIDED,  /* offset + stride * input[input_dim] */
    TL_MAP_ARRAY     /* offset + stride * values[input - the domain's origin] */
} tl_map_kind;

/* How one output position follows from the input positions. */
typedef struct tl_map {
    tl_map_kind kind;
    int input_dim;
    int64_t offset, stride;
    /* In C order. `shape` has an entry per input dimension: its extent, or 1 where the values do
     * not depend on it. Using a value outside [range_lower, range_upper) is an error. */
    const int64_t *values, *shape;
    int64_t range_lower, range_upper;
} tl_map;

typedef struct tl_transform tl_transform;

/* Copies all that it is given. With `maps` NULL, output i is input i, or 0 past the last input. */
TL_API tl_code tl_transform_create(int input_rank, const tl_dim *dims, int output_rank,
                                   const tl_map *maps, tl_transform **out, tl_error *err);

/* Retaining gives the same handle with one more reference. The last release frees it. */
TL_API tl_transform *tl_transform_retain(const tl_transform *transform);
TL_API void tl_transform_release(tl_transform *transform);

/* There is a tl_dim for each input dimension, and a tl_map for each output dimension. */
TL_API int tl_transform_input_rank(const tl_transform *transform);
TL_API int tl_transform_output_rank(const tl_transform *transform);
TL_API const tl_dim *tl_transform_dims(const tl_transform *transform);
TL_API const tl_map *tl_transform_maps(const tl_transform *transform);

/* Whether bounds, labels and maps are the same. */
TL_API bool tl_transform_equal(const tl_transform *a, const tl_transform *b);

/* Applies `inner`, then `outer`. Implicit bounds of `inner` follow those of `outer`. Fails with
 * TL_OUT_OF_RANGE if `inner` leaves the explicit bounds of `outer`. */
TL_API tl_code tl_transform_compose(const tl_transform *outer, const tl_transform *inner,
                                    tl_transform **out, tl_error *err);

/* TensorStore's JSON forms of a transform, and of a domain alone. A parsed domain maps each
 * position to itself. Free the text with tl_free. */
TL_API tl_code tl_transform_parse(const char *json, tl_transform **out, tl_error *err);
TL_API tl_code tl_transform_json(const tl_transform *transform, char **out, tl_error *err);
TL_API tl_code tl_domain_parse(const char *json, tl_transform **out, tl_error *err);
TL_API tl_code tl_domain_json(const tl_transform *domain, char **out, tl_error *err);

/* ---- Indexing, as in a[5, 10:20:2, ..., None] ---- */

typedef enum tl_term_kind {
    TL_TERM_SLICE,    /* start:stop:step. Any of them may be TL_NONE. */
    TL_TERM_INDEX,    /* The position `start`. The dimension goes. */
    TL_TERM_NEW_AXIS, /* A new dimension [0, 1) with implicit bounds. */
    TL_TERM_ELLIPSIS, /* All dimensions that no other term takes. */
    TL_TERM_ARRAY,    /* int64_t positions along one dimension. */
    TL_TERM_MASK      /* Bytes, one per position of `rank` dimensions; non-zero ones select. */
} tl_term_kind;

typedef struct tl_term {
    tl_term_kind kind;
    int rank; /* With `shape`, `strides` (in bytes; NULL for C order) and `data`: array or mask. */
    int64_t start, stop, step;
    const int64_t *shape, *strides;
    const void *data;
} tl_term;

static inline tl_term tl_slice(int64_t start, int64_t stop, int64_t step)
{
    tl_term term = {TL_TERM_SLICE, 0, start, stop, step, NULL, NULL, NULL};
    return term;
}

static inline tl_term tl_index(int64_t position)
{
    tl_term term = {TL_TERM_INDEX, 0, position, 0, 0, NULL, NULL, NULL};
    return term;
}

/* How several arrays and masks in one expression combine. */
typedef enum tl_index_mode {
    TL_INDEX_DEFAULT,   /* Broadcast together. In place if adjacent, else first. */
    TL_INDEX_OUTER,     /* Each indexes on its own. */
    TL_INDEX_VECTORIZED /* Broadcast together, and always first. */
} tl_index_mode;

/* Numbers are coordinates: -1 is not the last position, nothing is clamped, and a slice keeps its
 * coordinates, so [3, 7) of [0, 10) is still [3, 7). With a step, the new origin is start / step.
 */
TL_API tl_code tl_transform_index(const tl_transform *transform, const tl_term *terms, int count,
                                  tl_index_mode mode, tl_transform **out, tl_error *err);

/* The same under NumPy's rules. Numbers count from each dimension's start, or if negative from its
 * end. Slices are clamped, a mask must have the shape of its dimensions, and in TL_INDEX_DEFAULT a
 * single position counts as an array. */
TL_API tl_code tl_transform_index_numpy(const tl_transform *transform, const tl_term *terms,
                                        int count, tl_index_mode mode, tl_transform **out,
                                        tl_error *err);

/* Restricts dimensions to the bounds of `domain`. They pair by label, or by position if either side
 * has none. */
TL_API tl_code tl_transform_slice(const tl_transform *transform, const tl_transform *domain,
                                  tl_transform **out, tl_error *err);

/* Maps one position. `output` has room for the output rank. */
TL_API tl_code tl_transform_map(const tl_transform *transform, const int64_t *input,
                                int64_t *output, tl_error *err);

/* The largest domain within both, and the smallest around both. */
TL_API tl_code tl_domain_intersect(const tl_transform *a, const tl_transform *b, tl_transform **out,
                                   tl_error *err);
TL_API tl_code tl_domain_hull(const tl_transform *a, const tl_transform *b, tl_transform **out,
                              tl_error *err);

/* ---- Dimension expressions, as in d["x", "y"][5:10].translate_to[0] ---- */

/* A dimension by its label; else by its number, `start`; or with `is_range`, several. Negative
 * numbers count from the end, and parts of a range may be TL_NONE. */
typedef struct tl_dim_spec {
    const char *label;
    bool is_range;
    int64_t start, stop, step;
} tl_dim_spec;

static inline tl_dim_spec tl_dim_named(const char *label)
{
    tl_dim_spec spec = {label, false, 0, 0, 0};
    return spec;
}

static inline tl_dim_spec tl_dim_at(int64_t number)
{
    tl_dim_spec spec = {NULL, false, number, 0, 0};
    return spec;
}

typedef enum tl_dim_op_kind {
    TL_OP_INDEX,        /* `terms` and `mode`. Only the first operation may add axes. */
    TL_OP_TRANSLATE_TO, /* `values` are the new origins. Here and below TL_NONE skips one. */
    TL_OP_TRANSLATE_BY, /* `values` are added to the positions. */
    TL_OP_TRANSLATE_BACKWARD_BY, /* `values` are subtracted. */
    TL_OP_STRIDE,                /* Keeps the positions that are multiples of `values`. */
    TL_OP_TRANSPOSE,             /* Moves them to `targets`; a single number moves them as a run. */
    TL_OP_DIAGONAL,              /* Replaces them by their diagonal, which comes first. */
    TL_OP_LABEL,                 /* `labels`. */
    TL_OP_MARK_BOUNDS_IMPLICIT /* `values` has 0, 1 or TL_NONE for the lower and the upper bound. */
} tl_dim_op_kind;

/* An operation on the chosen dimensions. Those that it produces are chosen for the next. */
typedef struct tl_dim_op {
    tl_dim_op_kind kind;
    int count;     /* Of the list that the kind uses. */
    bool for_each; /* The list has one entry, which stands for every chosen dimension. */
    tl_index_mode mode;
    const tl_term *terms;
    const int64_t *values;
    const tl_dim_spec *targets;
    const char *const *labels;
} tl_dim_op;

/* Chooses dimensions, then applies the operations in order. A bad choice or operand is
 * TL_INVALID_ARGUMENT, and a position outside explicit bounds TL_OUT_OF_RANGE. */
TL_API tl_code tl_transform_apply(const tl_transform *transform, const tl_dim_spec *dims,
                                  int dim_count, const tl_dim_op *ops, int op_count,
                                  tl_transform **out, tl_error *err);

/* The numbers of the dimensions that `dims` choose. `numbers` has room for TL_MAX_RANK. */
TL_API tl_code tl_transform_find_dims(const tl_transform *transform, const tl_dim_spec *dims,
                                      int dim_count, int *numbers, int *count, tl_error *err);

#endif
