/* The queue of writes, against a search of all entries. */
#include "support.h"

#include "array/transfer/queue.h"

enum { COUNT = 400 };

static tl_code do_nothing(void *arg, tl_future *future, tl_error *err)
{
    return TL_OK;
}

static void keep(void *arg)
{
}

/* The entry on whose list `entry` waits, or -1. */
static int awaited_by(const tl_queued *entries, const bool *is_queued, int entry)
{
    for (int i = 0; i < COUNT; i++)
        for (const tl_queued *w = is_queued[i] ? entries[i].waiters : NULL; w; w = w->next_waiter)
            if (w == &entries[entry]) return i;
    return -1;
}

static int latest_overlap(const tl_queued *entries, const bool *is_queued, int entry)
{
    for (int i = entry - 1; i >= 0; i--)
        if (is_queued[i] && tl_box_intersects(&entries[i].box, &entries[entry].box)) return i;
    return -1;
}

static void each_entry_waits_for_the_latest_that_it_overlaps(void)
{
    tl_queued *entries = zeroed(COUNT * sizeof *entries);
    bool is_queued[COUNT] = {0};
    tl_write_queue queue = {0};
    for (int entered = 0, left = 0; left < COUNT;) {
        if (entered < COUNT && random_in(0, 3)) {
            tl_box *box = &entries[entered].box;
            box->rank = 2;
            for (int d = 0; d < 2; d++) {
                box->origin[d] = random_in(-10, 10);
                box->shape[d] = random_in(0, random_in(0, 9) ? 3 : 20);
            }
            tl_queue_enter(&queue, &entries[entered], tl_future_create(do_nothing, keep, NULL));
            is_queued[entered++] = true;
        }
        const int chosen = (int)random_in(0, COUNT - 1);
        if (!is_queued[chosen]) continue;
        const int awaited = awaited_by(entries, is_queued, chosen);
        assert_int_equal(awaited, latest_overlap(entries, is_queued, chosen));
        if (awaited >= 0) continue;
        OK(tl_await(entries[chosen].future, ERR));
        tl_queue_leave(&queue, &entries[chosen]);
        is_queued[chosen] = false;
        left++;
    }
    assert_null(queue.root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(each_entry_waits_for_the_latest_that_it_overlaps)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
