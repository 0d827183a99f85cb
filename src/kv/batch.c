/* Joins the requests of reads that run side by side.
 *
 * The first read to need an object opens it for all. The first to need ranges of it waits until no
 * other read of the batch can go on, then asks for all that they want in one call. Whoever relied
 * on a call that failed makes its own, so errors and cancellations stay with their owners.
 */
#include "kv/batch.h"

#include <math.h>
#include <stdlib.h>

#include "memory/budget.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/thread.h"
#include "runtime/future.h"

static const double PATIENCE_SECONDS = 0.02, POLL_SECONDS = 2e-4;

/* The most that an object which is kept for latecomers is taken to hold. */
#define LARGEST_HELD (16 * TL_MIB)

enum { PENDING, SUCCEEDED, FAILED };

struct tl_batch {
    tl_refs refs;
    unsigned epoch;
    atomic_bool submitted, released;
    /* Reads that are not done, plus one until it is submitted; and of those, the ones not waiting.
     */
    atomic_long members, busy;
    tl_table objects; /* Under the lock, as is `kept_bytes`. */
    int64_t kept_bytes;
};

typedef struct range_request {
    struct range_request *next;
    const tl_range *ranges;
    int count;
    uint32_t state; /* Under the object's lock. */
} range_request;

typedef struct shared {
    tl_object base;
    tl_object *inner; /* NULL if the key has no value. */
    _Atomic uint32_t state, rounds;
    _Atomic double opened_at; /* Reads that began later may not use it. */
    range_request *requests;  /* Under its lock. */
} shared;

/* A thread holds a reference to the batch that it uses, since any thread may release the handle.
 * The key has the same value, to give that reference back when the thread ends. */
static _Thread_local tl_batch *in_use;
static tl_os_thread_key in_use_key;

static void leave(tl_batch *batch)
{
    batch->busy--;
    if (--batch->members) return;
    tl_lock(batch);
    tl_table objects = batch->objects;
    batch->objects = (tl_table){0};
    batch->kept_bytes = 0;
    tl_unlock(batch);
    tl_table_clear(&objects, tl_object_drop);
}

static void drop(tl_batch *batch)
{
    if (tl_unref(&batch->refs)) free(batch);
}

static void end_use(void *batch)
{
    in_use = NULL;
    drop(batch);
}

__attribute__((constructor)) static void create_key(void)
{
    tl_os_thread_key_init(&in_use_key, end_use);
}

tl_code tl_batch_create(tl_batch **out, tl_error *err)
{
    *out = malloc(sizeof **out);
    if (!*out) return tl_no_memory(err);
    **out = (tl_batch){.refs = 1, .epoch = tl_process_epoch(), .members = 1, .busy = 1};
    return TL_OK;
}

void tl_batch_use(tl_batch *batch)
{
    if (batch == in_use) return;
    if (batch) tl_ref(&batch->refs);
    if (in_use) drop(in_use);
    in_use = batch;
    tl_os_thread_key_set(&in_use_key, batch);
}

void tl_batch_submit(tl_batch *batch)
{
    if (!atomic_exchange(&batch->submitted, true)) leave(batch);
}

void tl_batch_release(tl_batch *batch)
{
    if (!batch) return;
    batch->released = true;
    if (in_use == batch) tl_batch_use(NULL);
    tl_batch_submit(batch);
    drop(batch);
}

static void member_done(tl_future *future, void *batch)
{
    leave(batch);
    drop(batch);
}

tl_future *tl_batch_join(tl_future *future)
{
    if (in_use && in_use->released) tl_batch_use(NULL);
    tl_batch *batch = in_use;
    tl_task *task = batch && batch->epoch == tl_process_epoch() ? tl_future_task(future) : NULL;
    if (!task || tl_future_notify(future, member_done, batch, NULL)) return future;
    tl_ref(&batch->refs);
    batch->members++;
    batch->busy++;
    task->work.batch = batch;
    task->work.joined_at = tl_os_monotonic();
    return future;
}

void tl_batch_count_reads(long change)
{
    const tl_work *work = tl_work_current();
    if (work && work->batch) work->batch->busy += change;
}

/* A cancellation ends the wait. The request that follows reports it. */
static void hold_back(const tl_batch *batch, bool for_all)
{
    const double deadline = tl_os_monotonic() + PATIENCE_SECONDS;
    while ((for_all ? batch->busy > 0 : !batch->submitted) && tl_os_monotonic() < deadline)
        if (tl_work_sleep(POLL_SECONDS, NULL)) return;
}

/* ---- Ranges ---- */

static tl_code read_together(tl_object *inner, const range_request *requests, tl_error *err)
{
    size_t count = 0;
    for (const range_request *w = requests; w; w = w->next) count += (size_t)w->count;
    tl_range *all = count < INT32_MAX ? malloc((count + 1) * sizeof *all) : NULL, *next = all;
    if (!all) return tl_no_memory(err);
    for (const range_request *w = requests; w; w = w->next)
        for (int i = 0; i < w->count; i++) *next++ = w->ranges[i];
    tl_code rc = inner->ops->read(inner, all, (int)count, err);
    free(all);
    return rc;
}

static tl_code lead(shared *self, tl_batch *batch, tl_error *err)
{
    hold_back(batch, true);
    tl_lock(self);
    range_request *requests = self->requests;
    self->requests = NULL;
    tl_unlock(self);
    const tl_code rc = read_together(self->inner, requests, err);
    if (rc == TL_ABORTED) self->opened_at = -INFINITY;
    /* All count as busy before any goes on, or the first would find itself alone. */
    for (const range_request *w = requests; w; w = w->next) batch->busy++;
    tl_lock(self);
    for (range_request *w = requests; w; w = w->next) w->state = rc ? FAILED : SUCCEEDED;
    tl_unlock(self);
    self->rounds++;
    tl_wake_all(&self->rounds);
    return rc;
}

static tl_code read_shared(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    shared *self = (shared *)object;
    tl_batch *batch = tl_work_current() && tl_work_may_wait() ? tl_work_current()->batch : NULL;
    range_request own = {
        .next = NULL, .ranges = ranges, .count = count, .state = batch ? PENDING : FAILED};
    if (batch) {
        tl_lock(self);
        const bool first = !(own.next = self->requests);
        self->requests = &own;
        tl_unlock(self);
        batch->busy--;
        if (first) return lead(self, batch, err);
    }
    for (;;) {
        const uint32_t round = self->rounds;
        tl_lock(self);
        const uint32_t state = own.state;
        tl_unlock(self);
        if (state == SUCCEEDED) return TL_OK;
        if (state == FAILED) return self->inner->ops->read(self->inner, ranges, count, err);
        tl_wait(&self->rounds, round, -1);
    }
}

/* ---- Opening ---- */

static void destroy_shared(tl_object *object)
{
    tl_object_release(((shared *)object)->inner);
    free(object);
}

/* Gives a reference to the key's object, and says whether it is the caller's to open. */
static shared *find_shared(const tl_work *work, const tl_builder *name, bool *is_new)
{
    static const tl_object_ops ops = {
        .read = read_shared, .visit = NULL, .destroy = destroy_shared};
    shared *fresh = calloc(1, sizeof *fresh), *found = NULL, *spare = fresh;
    if (!fresh) return NULL;
    *fresh = (shared){.base = {1, &ops}, .opened_at = INFINITY};
    tl_lock(work->batch);
    tl_entry *entry = tl_table_insert(&work->batch->objects, name->data, name->length);
    if (entry) {
        found = entry->value;
        *is_new = !found || found->opened_at < work->joined_at;
        if (*is_new) {
            spare = found;
            entry->value = found = fresh;
        }
        tl_ref(&found->base.refs);
    }
    tl_unlock(work->batch);
    tl_object_drop(spare);
    return found;
}

static void forget(tl_batch *batch, const tl_builder *name, shared *self)
{
    tl_lock(batch);
    tl_entry *entry = tl_table_find(&batch->objects, name->data, name->length);
    const bool current = entry && entry->value == self;
    if (current) tl_table_detach(&batch->objects, entry);
    tl_unlock(batch);
    if (!current) return;
    free(entry);
    tl_object_drop(self);
}

static tl_code open_for_all(tl_batch *batch, const tl_builder *name, shared *self, tl_kv *kv,
                            const char *key, tl_access access, tl_error *err)
{
    hold_back(batch, false);
    tl_lock(batch);
    self->opened_at = tl_os_monotonic();
    tl_unlock(batch);
    const tl_code rc = kv->ops->open(kv, key, access, &self->inner, err);
    const tl_object *inner = self->inner;
    if (inner) {
        self->base.size = inner->size;
        self->base.generation = inner->generation;
        self->base.revision = inner->revision;
        self->base.is_remote = inner->is_remote;
        self->base.takes_one_range = inner->takes_one_range;
    }
    const int64_t held = inner ? tl_min(tl_min(inner->size, access.size), LARGEST_HELD) : 0;
    tl_lock(batch);
    const bool kept = !rc && batch->kept_bytes + held <= tl_budget_bytes(TL_BUDGET_BATCH);
    batch->kept_bytes += kept ? held : 0;
    tl_unlock(batch);
    if (!kept) forget(batch, name, self);
    self->state = rc ? FAILED : SUCCEEDED;
    tl_wake_all(&self->state);
    return rc;
}

tl_code tl_batch_open(tl_kv *kv, const char *key, tl_access access, tl_object **out, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    const tl_work *work = tl_work_current();
    tl_builder name = {0};
    bool is_new = false;
    tl_builder_printf(&name, "%p %s", (void *)kv, key);
    shared *self = name.failed ? NULL : find_shared(work, &name, &is_new);
    tl_code rc =
        self && is_new ? open_for_all(work->batch, &name, self, kv, key, access, err) : TL_OK;
    free(name.data);
    if (!self) return tl_no_memory(err);
    while (!rc && self->state == PENDING) {
        tl_wait(&self->state, PENDING, PATIENCE_SECONDS);
        rc = tl_work_check(err);
    }
    if (!rc && self->state == SUCCEEDED && self->inner) {
        *out = &self->base;
        return TL_OK;
    }
    if (!rc && self->state == FAILED) rc = kv->ops->open(kv, key, access, out, err);
    tl_object_drop(self);
    return rc;
}
