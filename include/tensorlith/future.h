/* The outcome of work that runs in the background.
 *
 * A function that returns a future never returns NULL: every failure arrives through the future.
 * The work goes on whether or not anyone waits, and after the future is released. Memory that it
 * borrows stays borrowed until the future is done, even after a cancellation, so wait for your
 * writes before the process exits. In a forked child, the parent's pending futures fail.
 */
#ifndef TENSORLITH_FUTURE_H
#define TENSORLITH_FUTURE_H

#include "tensorlith/error.h"

typedef struct tl_future tl_future;

/* Waits up to `seconds` (0 polls, a negative value waits for ever). True if the future is done. */
TL_API bool tl_future_wait(tl_future *future, double seconds);

/* Waits, then returns the outcome. */
TL_API tl_code tl_future_result(tl_future *future, tl_error *err);

/* What a successful future produced, else NULL. The function that made the future names the type.
 * The value lives as long as the future. Prefer the getters in result.h, which check the type. */
TL_API void *tl_future_value(tl_future *future);

/* For a job such as a copy: the bytes that it has handled, and has to handle in all. The total is 0
 * until it is known, and may grow. Other futures give zeros. */
TL_API void tl_future_progress(const tl_future *future, int64_t *done, int64_t *total);

/* Asks the work to stop at the next chunk. The future then fails with TL_CANCELLED, unless the work
 * had already finished. A cancelled write leaves each key old or new. */
TL_API void tl_future_cancel(tl_future *future);

/* Calls `callback` once: now if the future is done, else on the thread that finishes it. The
 * callback may wait, also for other futures, and keeps its thread meanwhile. */
TL_API tl_code tl_future_on_done(tl_future *future, void (*callback)(tl_future *, void *user),
                                 void *user, tl_error *err);

/* The same at less cost, for a callback that returns at once, as after waking an event loop. */
TL_API tl_code tl_future_notify(tl_future *future, void (*callback)(tl_future *, void *user),
                                void *user, tl_error *err);

/* Retaining gives the same handle with one more reference. The last release frees it, and its
 * value. That neither waits for the work nor cancels it. */
TL_API tl_future *tl_future_retain(tl_future *future);
TL_API void tl_future_release(tl_future *future);

/* A future that is pending until you finish it. */
TL_API tl_future *tl_promise_create(void);

/* Finishes a future from tl_promise_create: as failed with `failure`, or as successful if that is
 * NULL. Returns false, and changes nothing, if it was finished already. */
TL_API bool tl_promise_finish(tl_future *promise, const tl_error *failure);

#endif
