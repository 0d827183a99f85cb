/* Threads, and what keeps them apart. Most objects need only platform/lock.h. */
#ifndef TL_PLATFORM_THREAD_H
#define TL_PLATFORM_THREAD_H

#include <pthread.h>

#include "tensorlith/common.h"

typedef pthread_t tl_os_thread;

typedef struct tl_os_thread_options {
    void *(*run)(void *arg);
    void *arg;
    size_t stack_size; /* Whole pages, or 0 for the system's default, but at least 2 MiB. */
    bool takes_faults; /* It touches mappings of files, so handlers of faults must run on it. */
} tl_os_thread_options;

/* The thread takes no asynchronous signal: those belong to the application's threads. It must be
 * joined, unless `out` is NULL. Returns 0 or an errno value. */
int tl_os_thread_start(tl_os_thread_options options, tl_os_thread *out);
void tl_os_thread_join(tl_os_thread thread);

/* A value for each thread. `at_exit` gets it when the thread ends, unless it is NULL. Where the
 * system has no key left, values are not kept. */
typedef struct tl_os_thread_key {
    pthread_key_t native;
    bool exists;
} tl_os_thread_key;
void tl_os_thread_key_init(tl_os_thread_key *key, void (*at_exit)(void *value));
void tl_os_thread_key_set(const tl_os_thread_key *key, void *value);

typedef pthread_once_t tl_os_once;
#define TL_OS_ONCE_INIT PTHREAD_ONCE_INIT
void tl_os_call_once(tl_os_once *once, void (*run)(void));

/* For assertions: whether the calling thread holds a mutex, the fork barrier or the guard of a
 * mapping, all of which count themselves in and out with the second. */
#ifdef NDEBUG
#define tl_os_count_tie(change) ((void)0)
#else
bool tl_os_is_tied_to_thread(void);
void tl_os_count_tie(int change);
#endif

/* Unlike tl_lock, it may be held during a system call, and a forked child may find it held. */
typedef pthread_mutex_t tl_os_mutex;
#define TL_OS_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
void tl_os_mutex_init(tl_os_mutex *mutex);
void tl_os_mutex_destroy(tl_os_mutex *mutex);
void tl_os_mutex_lock(tl_os_mutex *mutex);
void tl_os_mutex_unlock(tl_os_mutex *mutex);

/* fork() waits until no thread is between the last two, which do not nest. The first is called
 * once, as the library is loaded. */
void tl_os_fork_barrier_init(void);
void tl_os_fork_barrier_enter(void);
void tl_os_fork_barrier_leave(void);

#endif
