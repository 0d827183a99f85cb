/* Decides how many calls to a file system are in flight: many if it is slow, and no more than
 * `file_io_concurrency` allows. */
#include "stores/file/file.h"

/* A file system counts as slow, whatever its type, while opening a file takes longer than this. */
static const double SLOW_OPEN_SECONDS = 0.002;

bool tl_file_calls_begin(const tl_file_kv *kv)
{
    const bool is_slow = kv->has_met_network || kv->speed == TL_SLOW;
    if (is_slow) tl_blocking_begin();
    return is_slow;
}

void tl_file_calls_end(bool is_slow)
{
    if (is_slow) tl_blocking_end();
}

tl_code tl_file_check_inline(const tl_file_kv *kv)
{
    const bool is_quick = !kv->has_met_network && kv->speed != TL_UNTIMED && kv->speed != TL_SLOW;
    return is_quick || tl_work_may_wait() ? TL_OK : TL_WOULD_BLOCK;
}

int tl_file_open_timed(tl_file_kv *kv, const char *path, int flags, int *fd)
{
    const double start = tl_os_monotonic();
    const int cause = tl_os_open(path, flags, fd);
    const bool is_slow = tl_os_monotonic() - start > SLOW_OPEN_SECONDS;
    if (is_slow)
        kv->speed = kv->speed == TL_QUICK ? TL_SLOW_ONCE : TL_SLOW;
    else if (kv->speed != TL_QUICK)
        kv->speed = TL_QUICK;
    return cause;
}

/* The calls for one path, of which one is under way at a time. Under its lock. */
typedef struct probe {
    unsigned epoch;
    int callers;
    uint32_t begun;
    _Atomic uint32_t ended;
    int cause; /* Of the last that ended. */
    tl_path path;
} probe;

/* Called with the lock, which it gives back meanwhile. */
static int share_call(probe *p, const char *path)
{
    for (const uint32_t wanted = p->begun + 1; (int32_t)(p->ended - wanted) < 0; tl_lock(p)) {
        const uint32_t ended = p->ended;
        const bool leads = p->begun == ended;
        p->begun += leads;
        tl_unlock(p);
        if (!leads) {
            tl_wait(&p->ended, ended, -1);
            continue;
        }
        const int cause = tl_os_lstat(path, &(tl_os_status){0});
        tl_lock(p);
        p->cause = cause;
        p->ended++;
        tl_unlock(p);
        tl_wake_all(&p->ended);
    }
    return p->cause;
}

/* The kernel looks one name up for one caller at a time, and FUSE remembers no absence. */
int tl_file_probe(const char *path, tl_os_status *out)
{
    static probe probes[16];
    if (!tl_blocking_has_begun() || !tl_work_may_wait()) return tl_os_lstat(path, out);
    probe *p = &probes[tl_table_hash(path, strlen(path)) % TL_COUNT(probes)];
    tl_lock(p);
    if (!p->callers || p->epoch != tl_process_epoch()) {
        *p = (probe){.epoch = tl_process_epoch()};
        stpcpy(p->path.text, path);
    }
    p->callers++;
    const int cause = tl_streq(p->path.text, path) ? share_call(p, path) : 0;
    p->callers--;
    tl_unlock(p);
    *out = (tl_os_status){0};
    return cause == ENOENT ? cause : tl_os_lstat(path, out);
}

tl_code tl_file_io_begin(const tl_file_kv *kv, tl_error *err)
{
    for (tl_semaphore *semaphore = kv->concurrency; semaphore;) {
        tl_lock(semaphore);
        if (semaphore->epoch != tl_process_epoch())
            *semaphore = (tl_semaphore){.limit = semaphore->limit, .epoch = tl_process_epoch()};
        bool admitted = semaphore->used < semaphore->limit;
        semaphore->used += admitted;
        tl_unlock(semaphore);
        if (admitted) break;
        if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
        /* The CPU slot is kept, or the pool would answer the limit with ever more threads. */
        static _Atomic uint32_t never_set;
        tl_os_wait(&never_set, 0, 50e-6);
        TL_TRY(tl_work_check(err));
    }
    return TL_OK;
}

void tl_file_io_end(const tl_file_kv *kv)
{
    if (!kv->concurrency) return;
    tl_lock(kv->concurrency);
    kv->concurrency->used--;
    tl_unlock(kv->concurrency);
}
