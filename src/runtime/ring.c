/* The counts promise a caller some slot or item, and `head` and `tail` say where to look first. */
#include "runtime/ring.h"

bool tl_ring_reserve(tl_ring *ring, int most)
{
    for (int reserved = ring->reserved; reserved < tl_min(most, TL_RING_SLOTS);)
        if (atomic_compare_exchange_weak(&ring->reserved, &reserved, reserved + 1)) return true;
    return false;
}

void tl_ring_put(tl_ring *ring, void *item)
{
    unsigned at = ring->tail++;
    while (!atomic_compare_exchange_strong(&ring->slots[at % TL_RING_SLOTS], &(void *){NULL}, item))
        at++;
    ring->count++;
}

void tl_ring_cancel(tl_ring *ring)
{
    ring->reserved--;
}

void *tl_ring_take(tl_ring *ring)
{
    for (int count = ring->count; count;) {
        if (!atomic_compare_exchange_weak(&ring->count, &count, count - 1)) continue;
        void *item = NULL;
        for (unsigned at = ring->head++; !item; at++)
            item = atomic_exchange(&ring->slots[at % TL_RING_SLOTS], NULL);
        ring->reserved--;
        return item;
    }
    return NULL;
}
