/* Which core a thread runs on. */
#ifndef TL_PLATFORM_AFFINITY_H
#define TL_PLATFORM_AFFINITY_H

#include <stdbool.h>

/* Moves the calling thread to one of the cores that it may use and that `is_vacant` accepts, if
 * there is one and the system allows it. The thread's affinity is then as it was. */
void tl_os_move_to_core(bool (*is_vacant)(int core));

#endif
