/* A lock that may be held while waiting. A forked child finds it free, so what it guards must be
 * valid at any moment, or be unused there. */
#ifndef TL_RUNTIME_LATCH_H
#define TL_RUNTIME_LATCH_H

#include <stdatomic.h>

#include "util/error.h"

/* A zeroed one is free. */
typedef struct tl_latch {
    _Atomic uint32_t word;
} tl_latch;

/* Waits without holding a CPU slot. Fails if the operation is cancelled, or may not wait. */
tl_code tl_latch_take(tl_latch *latch, tl_error *err);
void tl_latch_give(tl_latch *latch);

#endif
