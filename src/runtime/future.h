/* Making futures. */
#ifndef TL_RUNTIME_FUTURE_H
#define TL_RUNTIME_FUTURE_H

#include "runtime/pool.h"
#include "tensorlith/future.h"

/* Straight-line code that becomes a future's work. */
typedef tl_code (*tl_operation)(void *arg, tl_future *future, tl_error *err);

/* A pending future whose work has not started. `cleanup(arg)` is called exactly once, before the
 * future is done. If memory runs out the result is a future that has already failed, and the calls
 * below do nothing to it. */
tl_future *tl_future_create(tl_operation operation, void (*cleanup)(void *), void *arg);

/* The same for work on metadata, such as opening, whose store is not known yet. It takes little
 * memory and may wait long, so it is kept out of the budgets of reads and writes. */
tl_future *tl_future_create_light(tl_operation operation, void (*cleanup)(void *), void *arg);

/* The task, to set its limits and cost before the work starts. NULL once it is too late. */
tl_task *tl_future_task(tl_future *future);

/* Hands the work to the pool. Returns `future`. */
tl_future *tl_future_start(tl_future *future);

/* Tries the work on this thread, and hands it to the pool if it would have to wait. The operation
 * must be fit to run again from its start. Returns `future`. */
tl_future *tl_future_start_here(tl_future *future);

/* Before the start: has the future fail with this in place of doing its work. */
void tl_future_refuse(tl_future *future, const tl_error *failure);

/* Runs after the cleanup, and before anyone sees that the future is done. */
typedef struct tl_epilogue {
    void (*run)(void *arg, const tl_error *outcome);
    void *arg;
    struct tl_epilogue *next;
} tl_epilogue;
void tl_future_add_epilogue(tl_future *future, tl_epilogue *epilogue);

/* One for each getter in tensorlith/result.h. */
typedef enum tl_result_type {
    TL_RESULT_NONE,
    TL_RESULT_ARRAY,
    TL_RESULT_BUFFER,
    TL_RESULT_CHECKPOINT,
    TL_RESULT_FLAGS,
    TL_RESULT_GROUP,
    TL_RESULT_IMAGE_WRITER,
    TL_RESULT_KEY_LIST,
    TL_RESULT_KV_VALUE,
    TL_RESULT_MEMBER,
    TL_RESULT_TEXT
} tl_result_type;

/* For the operation: sets the value, which `release` frees along with the future. */
void tl_future_set_value(tl_future *future, tl_result_type type, void *value,
                         void (*release)(void *));

/* tl_future_result, but a value of another type is TL_INVALID_ARGUMENT. */
tl_code tl_future_expect(tl_future *future, tl_result_type type, tl_error *err);

/* Hands over the value of a future that is done, and that no other caller holds. */
void *tl_future_detach_value(tl_future *future);

/* A future that has failed with `failure`, or with exhausted memory. */
tl_future *tl_future_failed(const tl_error *failure);
tl_future *tl_future_no_memory(void);

/* tl_future_wait for the library's own work, which then holds no thread. */
bool tl_future_await(tl_future *future, double seconds);

/* The blocking form of an operation without a value: waits for `future` and releases it. */
tl_code tl_future_consume(tl_future *future, tl_error *err);

/* The same from inside another operation, whose cancellation it passes on. It holds no thread. */
tl_code tl_future_join(tl_future *future, tl_error *err);

#endif
