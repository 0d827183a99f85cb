/* Keeps the values that wait to be uploaded within the memory budget. */
#include "platform/lock.h"
#include "platform/os.h"
#include "runtime/wait.h"
#include "stores/remote/upload.h"

/* A buffer up to this size is not counted: the budget has admitted its writer for more. */
#define FREE_BYTES (256 * TL_KIB)
/* A sender may itself be waiting for the waiter, which therefore gives up if nothing moves. */
static const double PATIENCE_SECONDS = 2, CANCEL_SECONDS = 0.1;

static struct {
    atomic_uint epoch;
    _Atomic int64_t bytes;
    atomic_int senders;
    _Atomic uint32_t releases;
} buffers;

/* The writers that a forked child's parent had will never release anything there. */
static void forget_parent(void)
{
    const unsigned epoch = tl_process_epoch();
    if (buffers.epoch == epoch || atomic_exchange(&buffers.epoch, epoch) == epoch) return;
    buffers.bytes = 0;
    buffers.senders = 0;
}

static int64_t counted(int64_t capacity)
{
    return capacity > FREE_BYTES ? capacity : 0;
}

bool tl_upload_buffers_have_plenty(int64_t more)
{
    return buffers.bytes + more <= tl_pool_budget() / 2;
}

tl_code tl_upload_buffers_await(int64_t more, bool *has_room, tl_error *err)
{
    *has_room = true;
    if (!counted(more)) return TL_OK;
    forget_parent();
    const int64_t budget = tl_pool_budget();
    for (double moved_at = tl_os_monotonic();;) {
        const uint32_t releases = buffers.releases;
        *has_room = buffers.bytes + more <= budget;
        if (*has_room || more > budget || buffers.senders <= 0 ||
            tl_os_monotonic() - moved_at > PATIENCE_SECONDS)
            return TL_OK;
        tl_wait(&buffers.releases, releases, CANCEL_SECONDS);
        TL_TRY(tl_work_check(err));
        if (buffers.releases != releases) moved_at = tl_os_monotonic();
    }
}

void tl_upload_buffers_count_senders(int change)
{
    forget_parent();
    buffers.senders += change;
}

tl_code tl_upload_buffer_reserve(tl_scratch *buffer, int64_t size, int64_t keep, tl_error *err)
{
    const int64_t before = counted(buffer->capacity);
    TL_TRY(tl_scratch_reserve(buffer, size, keep, err));
    if (counted(buffer->capacity) == before) return TL_OK;
    forget_parent();
    buffers.bytes += counted(buffer->capacity) - before;
    return TL_OK;
}

void tl_upload_buffer_release(tl_scratch *buffer)
{
    const int64_t bytes = counted(buffer->capacity);
    tl_scratch_release(buffer);
    if (!bytes) return;
    buffers.bytes -= bytes;
    buffers.releases++;
    tl_wake_all(&buffers.releases);
}
