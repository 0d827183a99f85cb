/* Loops over pairs of elements in two strided blocks of memory. */
#ifndef TL_KERNEL_WALK_H
#define TL_KERNEL_WALK_H

#include "dtype/dtype.h"

/* A line of elements on each side. Strides count bytes. */
typedef struct tl_line {
    int64_t count, to, from;
} tl_line;

/* What happens to each pair. */
typedef struct tl_element_op {
    /* NULL copies `size` bytes, which opens the fastest paths. */
    void (*run)(const struct tl_element_op *op, char *to, const char *from, tl_line line);
    int size;
    /* For `run`. */
    int detail;
    const tl_dtype *dtype;
    const tl_byte_order *orders;
} tl_element_op;

/* Copies elements as they are. */
tl_element_op tl_op_copy(const tl_dtype *dtype);

/* Copies between memory and storage: swaps bytes if asked, makes a bool 0 or 1, and clears the
 * unused bits of a narrow integer. */
tl_element_op tl_op_store(const tl_dtype *dtype, bool swap);

/* As tl_op_store, for a struct whose fields may differ in byte order. Borrows `order`. */
tl_element_op tl_op_store_in(const tl_dtype *dtype, tl_byte_order order);

/* Nested lines, outermost first. Start from `{0}`. */
typedef struct tl_walk {
    int rank;
    tl_line lines[TL_MAX_RANK];
} tl_walk;

/* Adds a dimension of at least one element, keeping the destination in address order. */
void tl_walk_add(tl_walk *walk, tl_line line);

/* Joins dimensions that continue each other on both sides. */
void tl_walk_simplify(tl_walk *walk);

/* Where several elements share one destination, the last one stays. The sides must not overlap. */
void tl_walk_run(const tl_walk *walk, char *to, const char *from, const tl_element_op *op);

/* The same for a destination that is too large for any cache. `op` must set all bytes of each
 * element, and not look at the old ones. */
void tl_walk_stream(const tl_walk *walk, char *to, const char *from, const tl_element_op *op);

/* Whether every element on the `from` side has the bytes of `element`. */
bool tl_walk_all_equal(const tl_walk *walk, const char *from, const void *element, int size);

/* The same two for `count` adjacent elements. */
void tl_fill(char *to, int64_t count, const void *element, int size);
bool tl_all_equal(const char *from, int64_t count, const void *element, int size);

#endif
