/* Waiting on a word, with condition variables. Words that share one wake each other's waiters. */
#include "platform/os.h"

#include <pthread.h>

#include "platform/posix/posix.h"

enum { QUEUE_BITS = 10, QUEUES = 1 << QUEUE_BITS };

typedef struct queue {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} queue;

static queue queues[QUEUES];

/* macOS cannot choose a condition variable's clock, but can wait for a span of time. */
static void reset(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    for (queue *q = queues; q < queues + QUEUES; q++) {
        pthread_mutex_init(&q->mutex, NULL);
        pthread_cond_init(&q->changed, &attributes);
    }
    pthread_condattr_destroy(&attributes);
}

static void wait_at_most(queue *q, double seconds)
{
    struct timespec limit;
#ifdef __APPLE__
    if (tl_posix_span(seconds, &limit))
        pthread_cond_timedwait_relative_np(&q->changed, &q->mutex, &limit);
#else
    if (seconds >= 0 && tl_posix_span(tl_os_monotonic() + seconds, &limit))
        pthread_cond_timedwait(&q->changed, &q->mutex, &limit);
#endif
    else
        pthread_cond_wait(&q->changed, &q->mutex); /* NOLINT(*-wake-up-*,cert-con*) */
}

__attribute__((constructor)) static void prepare_queues(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static queue *queue_of(const _Atomic uint32_t *word)
{
    return &queues[(uintptr_t)word * UINT64_C(0x9e3779b97f4a7c15) >> (64 - QUEUE_BITS)];
}

void tl_os_wait(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    queue *q = queue_of(word);
    pthread_mutex_lock(&q->mutex);
    if (*word == expected) wait_at_most(q, seconds);
    pthread_mutex_unlock(&q->mutex);
}

/* Whoever had the mutex before saw the old value, and is asleep by now. */
void tl_os_wake_all(_Atomic uint32_t *word)
{
    queue *q = queue_of(word);
    pthread_mutex_lock(&q->mutex);
    pthread_mutex_unlock(&q->mutex);
    pthread_cond_broadcast(&q->changed);
}
