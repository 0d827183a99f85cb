/* The word holds the holder's process epoch, and a bit that says that someone waits. */
#include "runtime/latch.h"

#include "platform/lock.h"
#include "runtime/pool.h"

enum { AWAITED = 1 };

tl_code tl_latch_take(tl_latch *latch, tl_error *err)
{
    const uint32_t held = (tl_process_epoch() + 1) << 1;
    for (;;) {
        uint32_t seen = latch->word;
        const bool is_free = (seen | AWAITED) != (held | AWAITED);
        if (!is_free && !tl_work_may_wait()) return TL_WOULD_BLOCK;
        if (!atomic_compare_exchange_weak(&latch->word, &seen, is_free ? held : held | AWAITED))
            continue;
        if (is_free) return TL_OK;
        tl_wait(&latch->word, held | AWAITED, 0.05);
        TL_TRY(tl_work_check(err));
    }
}

void tl_latch_give(tl_latch *latch)
{
    if (atomic_exchange(&latch->word, 0) & AWAITED) tl_wake_all(&latch->word);
}
