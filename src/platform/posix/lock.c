/* The shared set of mutexes, and what happens to it at a fork. */
#include "platform/lock.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#include "platform/file.h"
#include "platform/sanitizer.h"
#include "platform/thread.h"

/* The thread sanitizer can follow at most 64 locks held at once. */
enum { STRIPE_BITS = TL_THREAD_SANITIZED ? 5 : 9, STRIPES = 1 << STRIPE_BITS, RINGS = 64 };

enum { MOST_TRIES = 7 }; /* With doubling pauses, they take a few microseconds. */

static struct {
    _Alignas(64) pthread_mutex_t mutex;
} stripes[STRIPES];

static unsigned epoch;
static atomic_uint forks;
/* Rings of the open files, chosen by number, so that threads seldom meet. */
static tl_private_fd rings[RINGS];

static pthread_mutex_t *mutex_of(const void *object)
{
    return &stripes[(uintptr_t)object * 0x9e3779b97f4a7c15u >> (64 - STRIPE_BITS)].mutex;
}

#ifndef NDEBUG
static _Thread_local const pthread_mutex_t *held;

bool tl_holds_lock(void)
{
    return held;
}
#endif

static void pause_core(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* A lock is mostly given up sooner than a thread could fall asleep and be woken. */
void tl_lock(const void *object)
{
#ifndef NDEBUG
    assert(!held && "never hold two stripe locks");
    held = mutex_of(object);
#endif
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        if (!pthread_mutex_trylock(mutex_of(object))) return;
        for (int i = 0; i < 1 << tries; i++) pause_core();
    }
    pthread_mutex_lock(mutex_of(object));
}

void tl_unlock(const void *object)
{
#ifndef NDEBUG
    assert(held == mutex_of(object) && "unlock the stripe that was locked");
    held = NULL;
#endif
    pthread_mutex_unlock(mutex_of(object));
}

unsigned tl_process_epoch(void)
{
    return epoch;
}

void tl_os_at_fork(void (*reset)(void))
{
    pthread_atfork(NULL, NULL, reset);
}

static void lock_all(void)
{
    for (int i = 0; i < STRIPES; i++) pthread_mutex_lock(&stripes[i].mutex);
}

static void unlock_all(void)
{
    forks++;
    for (int i = 0; i < STRIPES; i++) pthread_mutex_unlock(&stripes[i].mutex);
}

static void enter_child(void)
{
    epoch++;
    for (tl_private_fd *ring = rings; ring < rings + RINGS; ring++) {
        for (tl_private_fd *file = ring->next; file != ring; file = file->next) {
            close(file->fd);
            file->is_visited = false;
        }
        ring->next = ring->previous = ring;
    }
    unlock_all();
}

__attribute__((constructor)) static void prepare_locks(void)
{
    for (int i = 0; i < STRIPES; i++) pthread_mutex_init(&stripes[i].mutex, NULL);
    for (int i = 0; i < RINGS; i++) rings[i].next = rings[i].previous = &rings[i];
    pthread_atfork(lock_all, unlock_all, enter_child);
    tl_os_fork_barrier_init(); /* Registered later, so a fork takes it before the stripes. */
}

void tl_private_adopt(tl_private_fd *file, int fd)
{
    tl_private_fd *ring = &rings[fd % RINGS];
    tl_lock(ring);
    *file = (tl_private_fd){.fd = fd, .previous = ring, .next = ring->next};
    file->next->previous = ring->next = file;
    tl_unlock(ring);
}

int tl_private_open(tl_private_fd *file, const char *path, int flags)
{
    for (;;) {
        unsigned forks_before = forks;
        *file = (tl_private_fd){0};
        const int cause = tl_os_open(path, flags, &file->fd);
        if (cause) return cause;
        tl_private_adopt(file, file->fd);
        const bool unshared = forks == forks_before;
        /* A child made between the open and the listing shares this one. An exclusive create
         * cannot be repeated; its lock is given back before it is closed. */
        if (unshared || flags & TL_OS_CREATE) return 0;
        tl_private_close(file);
    }
}

static const tl_private_fd *lock_unvisited(const tl_private_fd *file)
{
    const tl_private_fd *ring = &rings[file->fd % RINGS];
    for (tl_lock(ring); file->is_visited; tl_lock(ring)) {
        tl_unlock(ring);
        usleep(100);
    }
    return ring;
}

void tl_private_set_lease(tl_private_fd *file, double time)
{
    const tl_private_fd *ring = lock_unvisited(file);
    file->leased_at = time;
    tl_unlock(ring);
}

bool tl_private_visit_leased(void (*visit)(int fd))
{
    bool any = false;
    for (tl_private_fd *ring = rings; ring < rings + RINGS; ring++) {
        tl_lock(ring);
        for (tl_private_fd *file = ring->next; file != ring; file = file->next) {
            if (file->leased_at <= 0) continue;
            any = file->is_visited = true;
            tl_unlock(ring);
            visit(file->fd);
            tl_lock(ring);
            file->is_visited = false;
        }
        tl_unlock(ring);
    }
    return any;
}

int tl_private_close(tl_private_fd *file)
{
    if (file->fd < 0) return 0;
    const tl_private_fd *ring = lock_unvisited(file);
    file->previous->next = file->next;
    file->next->previous = file->previous;
    tl_unlock(ring);
    const int cause = tl_os_close(file->fd);
    file->fd = -1;
    return cause;
}
