/* Threads on POSIX. */
#include "platform/thread.h"

#include <signal.h>

enum { LEAST_USUAL_STACK = 2 << 20 }; /* macOS gives a thread 512 KiB, and musl 128. */

int tl_os_thread_start(tl_os_thread_options options, tl_os_thread *out)
{
    sigset_t blocked, previous;
    sigfillset(&blocked);
    if (options.takes_faults) {
        sigdelset(&blocked, SIGBUS);
        sigdelset(&blocked, SIGSEGV);
    }
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    size_t usual = 0;
    pthread_attr_getstacksize(&attributes, &usual);
    if (options.stack_size || usual < LEAST_USUAL_STACK)
        pthread_attr_setstacksize(&attributes,
                                  options.stack_size ? options.stack_size : LEAST_USUAL_STACK);
    if (!out) pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t detached;
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    const int cause = pthread_create(out ? out : &detached, &attributes, options.run, options.arg);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return cause;
}

void tl_os_thread_join(tl_os_thread thread)
{
    pthread_join(thread, NULL);
}

void tl_os_thread_key_init(tl_os_thread_key *key, void (*at_exit)(void *value))
{
    key->exists = pthread_key_create(&key->native, at_exit) == 0;
}

void tl_os_thread_key_set(const tl_os_thread_key *key, void *value)
{
    if (key->exists) pthread_setspecific(key->native, value);
}

void tl_os_call_once(tl_os_once *once, void (*run)(void))
{
    pthread_once(once, run);
}

#ifndef NDEBUG
static _Thread_local int ties;

bool tl_os_is_tied_to_thread(void)
{
    return ties;
}

void tl_os_count_tie(int change)
{
    ties += change;
}
#endif

void tl_os_mutex_init(tl_os_mutex *mutex)
{
    pthread_mutex_init(mutex, NULL);
}

void tl_os_mutex_destroy(tl_os_mutex *mutex)
{
    pthread_mutex_destroy(mutex);
}

void tl_os_mutex_lock(tl_os_mutex *mutex)
{
    pthread_mutex_lock(mutex);
    tl_os_count_tie(1);
}

void tl_os_mutex_unlock(tl_os_mutex *mutex)
{
    tl_os_count_tie(-1);
    pthread_mutex_unlock(mutex);
}

static pthread_rwlock_t fork_barrier = PTHREAD_RWLOCK_INITIALIZER;

static void reset_barrier(void)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
#ifdef __GLIBC__
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    pthread_rwlock_init(&fork_barrier, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

static void before_fork(void)
{
    pthread_rwlock_wrlock(&fork_barrier);
}

static void after_fork(void)
{
    pthread_rwlock_unlock(&fork_barrier);
}

void tl_os_fork_barrier_init(void)
{
    reset_barrier();
    pthread_atfork(before_fork, after_fork, reset_barrier);
}

void tl_os_fork_barrier_enter(void)
{
    pthread_rwlock_rdlock(&fork_barrier);
    tl_os_count_tie(1);
}

void tl_os_fork_barrier_leave(void)
{
    tl_os_count_tie(-1);
    pthread_rwlock_unlock(&fork_barrier);
}
