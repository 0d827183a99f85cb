/* Survives the SIGBUS that follows when a mapped file is truncated or its disk fails. */
#ifndef TL_RUNTIME_GUARD_H
#define TL_RUNTIME_GUARD_H

#include "tensorlith/common.h"

/* Installs the handler on first use. False if the application has since replaced it, as PyTorch's
 * data loader does: mappings must then not be touched. */
bool tl_guard_ready(void);

/* Calls `body`, and returns false if it faulted inside the range. It is cut short there, so it
 * must hold no lock and own no memory. */
bool tl_guard_run(const void *memory, size_t size, void (*body)(void *), void *arg);

#endif
