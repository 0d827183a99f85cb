/* Flat combining: threads leave their business in an inbox, and whichever finds nobody serving
 * serves all. So none waits for another, and the shared state stays in one core's cache. */
#ifndef TL_UTIL_COMBINER_H
#define TL_UTIL_COMBINER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/list.h"

/* A list that any thread adds to without a lock. A zeroed one is empty. */
typedef struct tl_inbox {
    tl_link *_Atomic newest;
} tl_inbox;

static inline void tl_inbox_post(tl_inbox *inbox, tl_link *link)
{
    tl_link *newest = inbox->newest;
    do link->previous = newest;
    while (!atomic_compare_exchange_weak(&inbox->newest, &newest, link));
}

/* Takes all links, in the order in which they were posted. */
static inline tl_list tl_inbox_take(tl_inbox *inbox)
{
    tl_list list = {.last = inbox->newest ? atomic_exchange(&inbox->newest, NULL) : NULL};
    for (tl_link *link = list.last; link; link = link->previous) {
        link->next = list.first;
        list.first = link;
    }
    return list;
}

typedef struct tl_combiner {
    atomic_int calls; /* That have not been served. Someone is serving unless it is 0. */
} tl_combiner;

/* Has `serve` run from its start, here or on the thread that is serving already. Returns for how
 * many calls it ran here. */
static inline int tl_combine(tl_combiner *combiner, void (*serve)(void *), void *arg)
{
    int served = 0;
    for (int calls = combiner->calls++ ? 0 : 1; calls;) {
        serve(arg);
        served += calls;
        calls = atomic_fetch_sub(&combiner->calls, calls) - calls;
    }
    return served;
}

#endif
