/* Each core starts its search at its own place, so cores seldom share a cache line. There is no
 * lock, and so nothing to mend after a fork. */
#include "memory/stock.h"

#include "platform/os.h"

static tl_stock *_Atomic stocks; /* All that have ever kept an object. */

static void *take_at(tl_stock *stock, int index)
{
    void *_Atomic *place = &stock->places[index % TL_STOCK_PLACES].object;
    return *place ? atomic_exchange(place, NULL) : NULL;
}

void *tl_stock_take(tl_stock *stock)
{
    const int first = tl_os_current_core();
    void *object = NULL;
    for (int i = 0; !object && i < TL_STOCK_PLACES; i++) object = take_at(stock, first + i);
    return object;
}

static void enlist(tl_stock *stock)
{
    if (stock->listed || atomic_exchange(&stock->listed, true)) return;
    stock->next = stocks;
    while (!atomic_compare_exchange_weak(&stocks, &stock->next, stock)) continue;
}

void tl_stock_give(tl_stock *stock, void *object)
{
    const int first = tl_os_current_core();
    enlist(stock);
    for (int i = 0; i < TL_STOCK_PLACES; i++) {
        void *_Atomic *place = &stock->places[(first + i) % TL_STOCK_PLACES].object;
        void *vacant = NULL;
        if (!*place && atomic_compare_exchange_strong(place, &vacant, object)) return;
    }
    stock->destroy(object);
}

void tl_stock_trim(void)
{
    for (tl_stock *stock = stocks; stock; stock = stock->next)
        for (int i = 0; i < TL_STOCK_PLACES; i++) {
            void *object = take_at(stock, i);
            if (object) stock->destroy(object);
        }
}
