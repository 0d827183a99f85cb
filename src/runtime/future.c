/* Futures: one result, with waiters and callbacks. */
#include "runtime/future.h"

#include <stdlib.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "util/ref.h"

enum { PENDING, AWAITED, DONE };

typedef struct callback {
    struct callback *next;
    void (*run)(tl_future *, void *);
    void *user;
    bool may_block;
} callback;

struct tl_future {
    tl_task task;
    tl_refs refs;
    _Atomic uint32_t state;
    unsigned epoch;
    tl_result_type type;
    tl_operation operation;
    void (*cleanup)(void *);
    void *arg;
    void *value;
    void (*release_value)(void *);
    tl_epilogue *epilogues;
    callback *callbacks; /* Under the lock. */
    tl_error outcome;
};

static tl_future no_memory = {
    .state = DONE, .outcome = {.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"}};

tl_future *tl_future_no_memory(void)
{
    return &no_memory;
}

tl_future *tl_future_retain(tl_future *future)
{
    if (future != &no_memory) tl_ref(&future->refs);
    return future;
}

static callback *next_callback(callback *finished)
{
    callback *next = finished->next;
    free(finished);
    return next;
}

void tl_future_release(tl_future *future)
{
    if (!future || future == &no_memory || !tl_unref(&future->refs)) return;
    if (future->release_value) future->release_value(future->value);
    while (future->callbacks) future->callbacks = next_callback(future->callbacks);
    free(future);
}

/* Stores `outcome` unless it is NULL, and marks the future done. Returns its state before. */
static uint32_t settle(tl_future *future, const tl_error *outcome, callback **pending)
{
    tl_lock(future);
    uint32_t before = future->state;
    *pending = future->callbacks;
    if (before != DONE) {
        if (outcome) future->outcome = *outcome;
        future->callbacks = NULL;
        before = atomic_exchange(&future->state, DONE);
    }
    tl_unlock(future);
    return before;
}

static void announce(tl_future *future, uint32_t before, callback *pending)
{
    if (before == AWAITED) tl_wake_all(&future->state);
    for (; pending; pending = next_callback(pending)) {
        if (pending->may_block) tl_blocking_begin();
        pending->run(future, pending->user);
        if (pending->may_block) tl_blocking_end();
    }
}

/* False if the future was done already. */
static bool complete(tl_future *future, const tl_error *outcome)
{
    callback *pending;
    const uint32_t before = settle(future, outcome, &pending);
    announce(future, before, pending);
    return before != DONE;
}

static void run_task(tl_task *task)
{
    tl_future *future = (tl_future *)task;
    tl_code rc = tl_work_check(&future->outcome);
    const tl_scope *outer = tl_scope_switch(task->work.scope.key ? &task->work.scope : NULL);
    if (!rc) rc = future->operation(future->arg, future, &future->outcome);
    tl_scope_switch(outer);
    future->outcome.code = rc;
}

static void wind_up(tl_future *future)
{
    future->cleanup(future->arg);
    for (tl_epilogue *epilogue = future->epilogues, *next; epilogue; epilogue = next) {
        next = epilogue->next;
        epilogue->run(epilogue->arg, &future->outcome);
    }
}

static void finish_task(tl_task *task)
{
    tl_future *future = (tl_future *)task;
    _Atomic uint32_t *state = &future->state;
    callback *pending;
    wind_up(future);
    const uint32_t before = settle(future, NULL, &pending);
    if (pending) announce(future, before, pending);
    /* A waiter may take this core at once, and must then be able to free the result. Waking an
     * address reads nothing there. */
    tl_future_release(future);
    if (!pending && before == AWAITED) tl_wake_all(state);
}

tl_future *tl_future_create(tl_operation operation, void (*cleanup)(void *), void *arg)
{
    tl_future *future = malloc(sizeof *future);
    if (!future) {
        if (cleanup) cleanup(arg);
        return &no_memory;
    }
    future->task = (tl_task){.run = run_task, .finish = finish_task};
    atomic_init(&future->refs, 1);
    atomic_init(&future->state, PENDING);
    future->epoch = tl_process_epoch();
    future->operation = operation;
    future->cleanup = cleanup;
    future->arg = arg;
    future->type = TL_RESULT_NONE;
    future->value = NULL;
    future->release_value = NULL;
    future->epilogues = NULL;
    future->callbacks = NULL;
    future->outcome.code = TL_OK;
    return future;
}

tl_future *tl_future_create_light(tl_operation operation, void (*cleanup)(void *), void *arg)
{
    static tl_semaphore room = {.limit = 256 << 20};
    tl_future *future = tl_future_create(operation, cleanup, arg);
    if (future != &no_memory) future->task.work.limits.memory = &room;
    return future;
}

tl_task *tl_future_task(tl_future *future)
{
    return future->state == DONE ? NULL : &future->task;
}

tl_future *tl_future_start(tl_future *future)
{
    if (future != &no_memory) tl_pool_submit(&tl_future_retain(future)->task);
    return future;
}

/* The last future that this thread tried inline, until it waits for that. It is only compared. */
static _Thread_local const void *unawaited;

tl_future *tl_future_start_here(tl_future *future)
{
    if (future == &no_memory) return future;
    tl_task *task = &future->task;
    task->work.is_pipelined = unawaited != NULL;
    unawaited = future;
    task->work.no_wait = true;
    tl_work *previous = tl_work_enter(&task->work);
    run_task(task);
    tl_work_enter(previous);
    task->work.no_wait = false;
    if (future->outcome.code == TL_WOULD_BLOCK) return tl_future_start(future);
    wind_up(future);
    complete(future, NULL);
    return future;
}

static tl_code refused(void *arg, tl_future *future, tl_error *err)
{
    return future->outcome.code;
}

void tl_future_refuse(tl_future *future, const tl_error *failure)
{
    future->operation = refused;
    future->outcome = *failure;
}

void tl_future_add_epilogue(tl_future *future, tl_epilogue *epilogue)
{
    epilogue->next = future->epilogues;
    future->epilogues = epilogue;
}

void tl_future_set_value(tl_future *future, tl_result_type type, void *value,
                         void (*release)(void *))
{
    if (future->release_value) future->release_value(future->value);
    future->type = type;
    future->value = value;
    future->release_value = release;
}

tl_future *tl_promise_create(void)
{
    return tl_future_create(NULL, NULL, NULL);
}

bool tl_promise_finish(tl_future *promise, const tl_error *failure)
{
    return !promise->operation && complete(promise, failure);
}

tl_future *tl_future_failed(const tl_error *failure)
{
    tl_future *future = tl_promise_create();
    complete(future, failure);
    return future;
}

static bool is_done(tl_future *future)
{
    if (future->state == DONE) return true;
    if (future->epoch == tl_process_epoch()) return false;
    tl_error orphaned;
    tl_error_set(&orphaned, TL_ABORTED,
                 "This operation was started before fork() and belongs to the parent process");
    complete(future, &orphaned);
    return true;
}

bool tl_future_await(tl_future *future, double seconds)
{
    if (is_done(future)) return true;
    if (seconds == 0) return false;
    const double deadline = seconds < 0 ? 0 : tl_os_monotonic() + seconds;
    do {
        tl_pool_hurry(&future->task);
        const double poll = tl_pool_relieve();
        atomic_compare_exchange_strong(&future->state, &(uint32_t){PENDING}, AWAITED);
        tl_wait(&future->state, AWAITED,
                poll >= 0 && (seconds < 0 || poll < seconds) ? poll : seconds);
    } while (future->state != DONE &&
             (seconds < 0 || (seconds = deadline - tl_os_monotonic()) > 0));
    return future->state == DONE;
}

/* The application calls this one, perhaps from a callback. */
bool tl_future_wait(tl_future *future, double seconds)
{
    if (future == unawaited) unawaited = NULL;
    if (is_done(future)) return true;
    tl_keep_thread_begin();
    const bool done = tl_future_await(future, seconds);
    tl_keep_thread_end();
    return done;
}

tl_code tl_future_result(tl_future *future, tl_error *err)
{
    tl_future_wait(future, -1);
    if (future->outcome.code && err) *err = future->outcome;
    return future->outcome.code;
}

tl_code tl_future_expect(tl_future *future, tl_result_type type, tl_error *err)
{
    static const char *const names[] = {
        [TL_RESULT_NONE] = "nothing",
        [TL_RESULT_ARRAY] = "a tl_array",
        [TL_RESULT_BUFFER] = "a tl_buffer",
        [TL_RESULT_CHECKPOINT] = "a tl_checkpoint",
        [TL_RESULT_FLAGS] = "flags",
        [TL_RESULT_GROUP] = "a tl_group",
        [TL_RESULT_IMAGE_WRITER] = "a tl_image_writer",
        [TL_RESULT_KEY_LIST] = "a tl_key_list",
        [TL_RESULT_KV_VALUE] = "a tl_value",
        [TL_RESULT_MEMBER] = "a tl_member",
        [TL_RESULT_TEXT] = "text",
    };
    TL_TRY(tl_future_result(future, err));
    if (future->type == type) return TL_OK;
    return tl_invalid(err, "The future gives %s, not %s", names[future->type], names[type]);
}

void *tl_future_detach_value(tl_future *future)
{
    future->release_value = NULL;
    return future->value;
}

tl_code tl_future_consume(tl_future *future, tl_error *err)
{
    tl_code rc = tl_future_result(future, err);
    tl_future_release(future);
    return rc;
}

tl_code tl_future_join(tl_future *future, tl_error *err)
{
    while (!tl_future_await(future, 0.05))
        if (tl_work_check(NULL)) tl_future_cancel(future);
    return tl_future_consume(future, err);
}

void *tl_future_value(tl_future *future)
{
    return is_done(future) && !future->outcome.code ? future->value : NULL;
}

void tl_future_progress(const tl_future *future, int64_t *done, int64_t *total)
{
    *done = future->task.work.advanced;
    *total = future->task.work.expected;
}

void tl_future_cancel(tl_future *future)
{
    future->task.work.cancelled = true;
}

static tl_code add_callback(tl_future *future, callback wanted, tl_error *err)
{
    if (!is_done(future)) {
        callback *added = malloc(sizeof *added);
        if (!added) return tl_no_memory(err);
        *added = wanted;
        tl_lock(future);
        bool pending = future->state != DONE;
        callback **link = &future->callbacks;
        while (*link) link = &(*link)->next;
        if (pending) *link = added;
        tl_unlock(future);
        if (pending) return TL_OK;
        free(added);
    }
    wanted.run(future, wanted.user);
    return TL_OK;
}

tl_code tl_future_on_done(tl_future *future, void (*run)(tl_future *, void *), void *user,
                          tl_error *err)
{
    return add_callback(future, (callback){.run = run, .user = user, .may_block = true}, err);
}

tl_code tl_future_notify(tl_future *future, void (*run)(tl_future *, void *), void *user,
                         tl_error *err)
{
    return add_callback(future, (callback){.run = run, .user = user}, err);
}
