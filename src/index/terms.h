/* Applies indexing terms to chosen dimensions. */
#ifndef TL_INDEX_TERMS_H
#define TL_INDEX_TERMS_H

#include "index/transform.h"

typedef struct tl_dim_list {
    int count;
    int dims[2 * TL_MAX_RANK];
} tl_dim_list;

/* Terms take the dimensions of `chosen` in turn. Those count in a space that already has the new
 * axes, and each TL_TERM_NEW_AXIS takes one too. On return `chosen` lists the dimensions that the
 * terms produced. With `chosen` NULL this is tl_transform_index. */
tl_code tl_terms_apply(const tl_transform *t, const tl_term *terms, int count, tl_index_mode mode,
                       tl_dim_list *chosen, tl_transform **out, tl_error *err);

/* ---- numpy_rules.c: numbers that count from the start of `dim`, or from its end ---- */

/* Turns `count` positions along dimension `axis` into coordinates. */
tl_code tl_numpy_positions(tl_dim dim, int axis, int64_t *positions, int64_t count, tl_error *err);

/* The coordinate at which a slice starts, and how many positions it takes. Its step is not 0. */
int64_t tl_numpy_slice(tl_dim dim, int64_t start, int64_t stop, int64_t step, int64_t *first);

/* ---- dim_choice.c ---- */

tl_code tl_normalize_dim(int64_t number, int rank, int *out, tl_error *err);

/* Numbers count in a space of `rank` dimensions. Labels are looked up in `t`, and are refused if
 * that is NULL. If the ranks differ, the label of dimension d is listed as -1 - d. */
tl_code tl_dims_list(const tl_transform *t, int rank, const tl_dim_spec *specs, int count,
                     tl_dim_list *out, tl_error *err);
tl_code tl_dims_check_unique(const tl_dim_list *list, tl_error *err);

/* How many dimensions the specs stand for, whatever the rank. */
tl_code tl_dims_count_new(const tl_dim_spec *specs, int count, int *out, tl_error *err);

#endif
