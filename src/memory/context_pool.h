/* Objects that are costly to make, such as a codec's contexts, kept between uses. There are as
 * many as were ever in use at once, where one for each thread would mostly lie idle. */
#ifndef TL_MEMORY_CONTEXT_POOL_H
#define TL_MEMORY_CONTEXT_POOL_H

#include <stdatomic.h>

#include "platform/checked.h"

enum { TL_CONTEXT_POOL_SLOTS = 64 };

/* For objects of one kind. It must be static, with only `destroy` set. */
typedef struct tl_context_pool {
    void (*destroy)(void *object);
    atomic_bool listed;
    struct tl_context_pool *next;
    struct {
        _Alignas(TL_CACHE_LINE) void *_Atomic object;
    } slots[TL_CONTEXT_POOL_SLOTS];
} tl_context_pool;

/* An object that is now the caller's alone, by preference one last used on this core. NULL if none
 * is kept. */
void *tl_context_pool_take(tl_context_pool *pool);

/* Keeps the object, or destroys it if there is no room. */
void tl_context_pool_give(tl_context_pool *pool, void *object);

/* Destroys what every pool keeps. */
void tl_context_pool_trim(void);

#endif
