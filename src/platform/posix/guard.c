/* The SIGBUS handler. Signals that are not ours go to whoever had them before. */
#include "platform/memory.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>

#include "platform/thread.h"

typedef struct guard {
    sigjmp_buf escape;
    uintptr_t start;
    size_t size;
} guard;

static _Thread_local guard *volatile active;
static struct sigaction previous;

/* The codes of signals that were sent are 0 or less on Linux, and large on macOS. */
static bool is_fault(const siginfo_t *info)
{
    return info->si_code > 0 && info->si_code != SI_USER && info->si_code != SI_QUEUE;
}

static void handle(int number, siginfo_t *info, void *context)
{
    /* Only a fault can be ours. For those the thread-local is already allocated, or the process is
     * about to die anyway. */
    guard *g = is_fault(info) ? active : NULL;
    if (g && (uintptr_t)info->si_addr - g->start < g->size) siglongjmp(g->escape, 1);
    if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else if (previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN) {
        previous.sa_handler(number);
    } else if (previous.sa_handler == SIG_DFL || is_fault(info)) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void install(void)
{
    /* SA_NODEFER spares saving and restoring the signal mask on every run. */
    struct sigaction action = {.sa_sigaction = handle,
                               .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigaction(SIGBUS, &action, &previous);
}

bool tl_os_guard_install(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    struct sigaction now;
    return sigaction(SIGBUS, NULL, &now) == 0 && now.sa_sigaction == handle;
}

bool tl_os_guard_run(const void *memory, size_t size, void (*body)(void *), void *arg)
{
    guard g;
    g.start = (uintptr_t)memory;
    g.size = size;
    if (sigsetjmp(g.escape, 0)) {
        active = NULL;
        tl_os_count_tie(-1);
        return false;
    }
    tl_os_count_tie(1);
    active = &g;
    atomic_signal_fence(memory_order_seq_cst);
    body(arg);
    atomic_signal_fence(memory_order_seq_cst);
    active = NULL;
    tl_os_count_tie(-1);
    return true;
}
