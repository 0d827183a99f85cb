/* Loads libevent. */
#include "ops/serve/libevent.h"

#include <string.h>

#include "platform/checked.h"
#include "platform/library.h"
#include "platform/thread.h"

#define SYMBOL(name) {TL_BUNDLED #name, &tl_event.name},

struct tl_event tl_event;

static const struct {
    const char *name;
    void *slot;
} symbols[] = {TL_EVENT_FUNCTIONS(SYMBOL)};

static tl_error failure;

static void load(void)
{
    const char *reason = NULL;
    void *library = tl_os_library_open(TL_OS_LIBRARY_NAME(TL_BUNDLED "event-2.1", "7"), &reason);
    if (!library) tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s", reason);
    for (size_t i = 0; library && i < TL_COUNT(symbols); i++) {
        void *address = tl_os_library_find(library, symbols[i].name);
        memcpy(symbols[i].slot, &address, sizeof address);
        if (!address)
            tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s is missing", symbols[i].name);
    }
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
