/* Local writes that count only once all of them are done, so that they can be synced together. */
#ifndef TL_KV_LATER_SYNC_H
#define TL_KV_LATER_SYNC_H

/* The key of their scope, whose value is a tl_flush. That takes over what their own flushes would
 * make durable, and the sync of each new key that is written without a condition. So until it is
 * flushed a crash may leave such a key damaged. */
extern const char tl_syncing_later;

#endif
