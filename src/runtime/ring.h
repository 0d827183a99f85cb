/* A small queue without a lock. It is first in, first out, except among calls that overlap. */
#ifndef TL_RUNTIME_RING_H
#define TL_RUNTIME_RING_H

#include <stdatomic.h>

#include "platform/checked.h"

enum { TL_RING_SLOTS = 64 };

/* A zeroed ring is empty. */
typedef struct tl_ring {
    _Alignas(TL_CACHE_LINE) atomic_int count; /* Of the items that can be taken. */
    atomic_int reserved;
    atomic_uint head, tail;
    void *_Atomic slots[TL_RING_SLOTS];
} tl_ring;

/* Reserves a slot, unless all are in use, or `most`. One of the next two calls must follow. */
bool tl_ring_reserve(tl_ring *ring, int most);
void tl_ring_put(tl_ring *ring, void *item);
void tl_ring_cancel(tl_ring *ring);

/* NULL if it is empty. */
void *tl_ring_take(tl_ring *ring);

#endif
