/* The operation that the calling code serves. Nothing here may wait; see platform/fiber.h. */
#include "runtime/pool.h"

static _Thread_local tl_work *current;

tl_work *tl_work_current(void)
{
    return current;
}

tl_work *tl_work_enter(tl_work *work)
{
    tl_work *previous = current;
    current = work;
    return previous;
}

void tl_work_expect(int64_t bytes)
{
    if (current) current->expected += bytes;
}

void tl_work_advance(int64_t bytes)
{
    if (current) current->advanced += bytes;
}

tl_code tl_work_check(tl_error *err)
{
    if (current && current->cancelled) return tl_fail(err, TL_CANCELLED, "Cancelled");
    return TL_OK;
}

bool tl_work_may_wait(void)
{
    return !current || !current->no_wait;
}

void tl_work_detach(tl_detached *detached)
{
    const tl_work *work = tl_work_current();
    detached->own = (tl_work){.limits = work ? work->limits : (tl_limits){0}};
    detached->work = tl_work_enter(&detached->own);
    detached->scope = tl_scope_switch(NULL);
}

void tl_work_reattach(const tl_detached *detached)
{
    tl_scope_switch(detached->scope);
    tl_work_enter(detached->work);
}
