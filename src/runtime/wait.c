/* Waits and wake-ups by address. */
#include "runtime/wait.h"

#include "platform/os.h"
#include "runtime/pool.h"

void tl_wait(_Atomic uint32_t *word, uint32_t expected, double seconds)
{
    tl_blocking_begin();
    tl_os_wait(word, expected, seconds);
    tl_blocking_end();
}

void tl_wake_all(_Atomic uint32_t *word)
{
    tl_os_wake_all(word);
}
