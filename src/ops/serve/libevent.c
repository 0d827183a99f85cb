/* Loads libevent. */
#include "ops/serve/libevent.h"

#include "platform/checked.h"
#include "platform/library.h"
#include "platform/thread.h"

#define SYMBOL(name) {TL_BUNDLED #name, &tl_event.name},

struct tl_event tl_event;

static tl_error failure;

static void load(void)
{
    static const tl_os_symbol symbols[] = {TL_EVENT_FUNCTIONS(SYMBOL)};
    const char *reason = tl_os_library_load(TL_OS_LIBRARY_NAME(TL_BUNDLED "event-2.1", "7"),
                                            symbols, TL_COUNT(symbols));
    if (reason) tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s", reason);
}

tl_code tl_libevent_load(tl_error *err)
{
    static tl_os_once loaded = TL_OS_ONCE_INIT;
    tl_os_fork_barrier_enter();
    tl_os_call_once(&loaded, load);
    tl_os_fork_barrier_leave();
    if (!failure.code) return TL_OK;
    return tl_fail(err, failure.code, "Serving needs libevent 2.1: %s", failure.message);
}
