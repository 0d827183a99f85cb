/* Runs the items of a parallel loop. Each is claimed with one atomic addition. */
#include "runtime/loop.h"

#include <assert.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "runtime/scheduler.h"

static const double HELP_SECONDS = 0.02;

/* A helper leaves when its CPU slot or its memory is wanted, and now and then so that other loops
 * get their share. The loop's owner stays, so the loop always advances. */
static bool is_wanted_elsewhere(const tl_loop *l, double *first_asked)
{
    if (tl_pool_has_tasks() || l->memory->queue.tasks || tl_scheduler_is_crowded()) return true;
    if (tl_pool_open_loops() <= 1) return false;
    const double now = tl_os_monotonic();
    if (*first_asked == 0) *first_asked = now;
    return now - *first_asked > HELP_SECONDS;
}

static void run_items(tl_loop *l, bool is_helper)
{
    tl_error err;
    double first_asked = 0;
    for (int64_t index; (index = l->next++) < l->count;) {
        tl_code rc = tl_work_check(&err);
        if (!rc) rc = l->body(l->arg, index, &err);
        if (rc) {
            l->next = l->count;
            if (atomic_exchange(&l->failed, true)) return;
            l->code = rc;
            if (l->err) *l->err = err;
            return;
        }
        if (is_helper && is_wanted_elsewhere(l, &first_asked)) return;
        tl_scheduler_share_slot();
    }
}

void tl_loop_help(tl_loop *l)
{
    run_items(l, true);
}

tl_code tl_parallel_for(int64_t count, int64_t cost, tl_loop_body body, void *arg, tl_error *err)
{
    assert(!tl_holds_lock() && "no stripe lock is held while waiting");
    tl_work *work = tl_work_current();
    if (count <= 1 || cost == TL_ALONE || !work || work->no_wait) {
        for (int64_t index = 0; index < count; index++) {
            if (index && work && !work->no_wait) tl_scheduler_share_slot();
            TL_TRY(tl_work_check(err));
            TL_TRY(body(arg, index, err));
        }
        return TL_OK;
    }
    tl_loop l = {.work = work,
                 .scope = tl_scope_current(),
                 .count = count,
                 .cost = cost,
                 .body = body,
                 .arg = arg,
                 .err = err};
    tl_pool_open_loop(&l);
    run_items(&l, false);
    tl_pool_close_loop(&l);
    return l.code;
}
