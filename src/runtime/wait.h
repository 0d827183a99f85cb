/* Waiting for a word of memory to change. Every wait for the network, a lock or other work goes
 * through here, so that it holds no CPU slot. */
#ifndef TL_RUNTIME_WAIT_H
#define TL_RUNTIME_WAIT_H

#include <stdatomic.h>
#include <stdint.h>

/* Waits while `*word == expected`, for at most `seconds` (negative: no limit). It may return early,
 * so call it in a loop. No stripe lock or mutex may be held; a latch may. */
void tl_wait(_Atomic uint32_t *word, uint32_t expected, double seconds);

/* Ends the waits on `word`, once it has been changed. Any thread may call it, but not under a
 * stripe lock. It does not read the word, which a waiter may therefore have freed already. */
void tl_wake_all(_Atomic uint32_t *word);

#endif
