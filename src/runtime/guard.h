/* Survives the SIGBUS that follows when a mapped file is truncated or its disk fails. */
#ifndef TL_RUNTIME_GUARD_H
#define TL_RUNTIME_GUARD_H

#include "tensorlith/common.h"

/* Installs the handler on first use. False if the application has since replaced it, as PyTorch's
 * data loader does: mappings must then not be touched. */
bool tl_guard_ready(void);

#endif
