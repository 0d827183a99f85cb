/* Each core starts its search at its own place, so cores seldom share a cache line. There is no
 * lock, and so nothing to mend after a fork. */
#include "memory/context_pool.h"

#include "platform/os.h"

static tl_context_pool *_Atomic stocks; /* All that have ever kept an object. */

static void *take_at(tl_context_pool *stock, int index)
{
    void *_Atomic *place = &stock->places[index % TL_CONTEXT_POOL_SLOTS].object;
    return *place ? atomic_exchange(place, NULL) : NULL;
}

void *tl_context_pool_take(tl_context_pool *stock)
{
    const int first = tl_os_current_core();
    void *object = NULL;
    for (int i = 0; !object && i < TL_CONTEXT_POOL_SLOTS; i++) object = take_at(stock, first + i);
    return object;
}

static void enlist(tl_context_pool *stock)
{
    if (stock->listed || atomic_exchange(&stock->listed, true)) return;
    stock->next = stocks;
    while (!atomic_compare_exchange_weak(&stocks, &stock->next, stock)) continue;
}

void tl_context_pool_give(tl_context_pool *stock, void *object)
{
    const int first = tl_os_current_core();
    enlist(stock);
    for (int i = 0; i < TL_CONTEXT_POOL_SLOTS; i++) {
        void *_Atomic *place = &stock->places[(first + i) % TL_CONTEXT_POOL_SLOTS].object;
        void *vacant = NULL;
        if (!*place && atomic_compare_exchange_strong(place, &vacant, object)) return;
    }
    stock->destroy(object);
}

void tl_context_pool_trim(void)
{
    for (tl_context_pool *stock = stocks; stock; stock = stock->next)
        for (int i = 0; i < TL_CONTEXT_POOL_SLOTS; i++) {
            void *object = take_at(stock, i);
            if (object) stock->destroy(object);
        }
}
