/* A parallel loop, as its owner and the pool that finds it helpers see it. Private to runtime/. */
#ifndef TL_RUNTIME_LOOP_H
#define TL_RUNTIME_LOOP_H

#include "platform/checked.h"
#include "runtime/pool.h"

typedef struct tl_loop {
    _Alignas(TL_CACHE_LINE) _Atomic int64_t next;
    tl_link link; /* Under the pool's lock. It leaves its list when no item is left. */
    const tl_scope *scope;
    int64_t cost;
    tl_error *err;
    tl_code code;
    _Atomic uint32_t helpers;
    bool is_listed;
    atomic_bool failed;
    /* These are read for each item, and lie on another cache line than `next`. */
    tl_semaphore *memory;
    tl_work *work;
    int64_t count;
    tl_loop_body body;
    void *arg;
} tl_loop;

/* ---- loop.c ---- */

/* Runs items until none is left, or until the helper is wanted elsewhere. */
void tl_loop_help(tl_loop *loop);

/* ---- pool.c ---- */

/* Helpers are admitted between these two. The second waits until all have left. */
void tl_pool_open_loop(tl_loop *loop);
void tl_pool_close_loop(tl_loop *loop);

/* How many loops of the process may still have items. */
int tl_pool_open_loops(void);

#endif
