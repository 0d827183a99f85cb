/* Objects that are costly to make, such as a codec's contexts, kept between uses. There are as
 * many as were ever in use at once, where one for each thread would mostly lie idle. */
#ifndef TL_MEMORY_STOCK_H
#define TL_MEMORY_STOCK_H

#include <stdatomic.h>

#include "platform/checked.h"

enum { TL_STOCK_PLACES = 64 };

/* For objects of one kind. It must be static, with only `destroy` set. */
typedef struct tl_stock {
    void (*destroy)(void *object);
    atomic_bool listed;
    struct tl_stock *next;
    struct {
        _Alignas(TL_CACHE_LINE) void *_Atomic object;
    } places[TL_STOCK_PLACES];
} tl_stock;

/* An object that is now the caller's alone, by preference one last used on this core. NULL if none
 * is kept. */
void *tl_stock_take(tl_stock *stock);

/* Keeps the object, or destroys it if there is no room. */
void tl_stock_give(tl_stock *stock, void *object);

/* Destroys what every stock keeps. */
void tl_stock_trim(void);

#endif
