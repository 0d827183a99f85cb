/* Streams one array into another, or into a function. */
#ifndef TL_ARRAY_TRANSFER_COPY_H
#define TL_ARRAY_TRANSFER_COPY_H

#include "array/transfer/planner.h"

typedef struct tl_copy_rules {
    int64_t limit;      /* Bytes of a block. */
    bool reads_only;    /* Write nothing. */
    tl_step after_read; /* Optional. A failure keeps what was read from being written. */
    void *arg;
} tl_copy_rules;

/* Copies as part of the current operation, outside the target's write queue. */
tl_code tl_array_copy_here(const tl_array *target, const tl_array *source, tl_copy_rules rules,
                           tl_error *err);

/* ---- copy_in_order.c ---- */

/* Gives `take` all elements in C order, within the current operation's budget, and advances its
 * progress. They must not be text. */
typedef tl_code (*tl_bytes_taker)(void *arg, tl_bytes run, tl_error *err);
tl_code tl_array_stream(const tl_array *source, tl_bytes_taker take, void *arg, tl_error *err);

#endif
