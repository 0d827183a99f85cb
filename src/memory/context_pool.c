/* Each core starts its search at its own slot, so cores seldom share a cache line. There is no
 * lock, and so nothing to mend after a fork. */
#include "memory/context_pool.h"

#include "platform/os.h"

static tl_context_pool *_Atomic pools; /* Every pool that has ever kept an object. */

static void *take_at(tl_context_pool *pool, int index)
{
    void *_Atomic *slot = &pool->slots[index % TL_CONTEXT_POOL_SLOTS].object;
    return *slot ? atomic_exchange(slot, NULL) : NULL;
}

void *tl_context_pool_take(tl_context_pool *pool)
{
    const int first = tl_os_current_core();
    void *object = NULL;
    for (int i = 0; !object && i < TL_CONTEXT_POOL_SLOTS; i++) object = take_at(pool, first + i);
    return object;
}

static void enlist(tl_context_pool *pool)
{
    if (pool->listed || atomic_exchange(&pool->listed, true)) return;
    pool->next = pools;
    while (!atomic_compare_exchange_weak(&pools, &pool->next, pool)) continue;
}

void tl_context_pool_give(tl_context_pool *pool, void *object)
{
    const int first = tl_os_current_core();
    enlist(pool);
    for (int i = 0; i < TL_CONTEXT_POOL_SLOTS; i++) {
        void *_Atomic *slot = &pool->slots[(first + i) % TL_CONTEXT_POOL_SLOTS].object;
        void *vacant = NULL;
        if (!*slot && atomic_compare_exchange_strong(slot, &vacant, object)) return;
    }
    pool->destroy(object);
}

void tl_context_pool_trim(void)
{
    for (tl_context_pool *pool = pools; pool; pool = pool->next)
        for (int i = 0; i < TL_CONTEXT_POOL_SLOTS; i++) {
            void *object = take_at(pool, i);
            if (object) pool->destroy(object);
        }
}
