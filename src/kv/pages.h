/* The listings that the public calls give: sorted lists of keys, and pages with sizes. */
#ifndef TL_KV_PAGES_H
#define TL_KV_PAGES_H

#include "kv/kv.h"
#include "runtime/future.h"
#include "tensorlith/listing.h"

/* What tl_key_list_release frees. */
typedef struct tl_owned_key_list {
    tl_key_list list;
    tl_arena arena;
} tl_owned_key_list;

/* Makes an empty list the future's value. NULL when memory runs out. */
tl_owned_key_list *tl_key_list_deliver(tl_future *future);

/* The work of tl_kvstore_list_pages_async. The prefix may not be NULL. */
tl_code tl_kv_list_pages(const tl_kvstore *store, const tl_list_options *options, tl_list_sink sink,
                         void *user, tl_error *err);

#endif
