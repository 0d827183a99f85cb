/* Listing a store page by page, with sizes. */
#ifndef TENSORLITH_LISTING_H
#define TENSORLITH_LISTING_H

#include "tensorlith/kvstore.h"

enum {
    /* Do not descend: keys with a slash after the prefix are reported once, as "folder/". */
    TL_LIST_SHALLOW = 1 << 0,
    /* Leave every size at -1, which saves a system call for each local file. */
    TL_LIST_KEYS_ONLY = 1 << 1
};

/* Everything is optional; start from `{0}`. */
typedef struct tl_list_options {
    unsigned flags;
    const char *prefix; /* That the keys start with. It is not stripped from them. */
    size_t page_size;   /* The most entries in a page; 1,000 by default. */
    void *reserved[4];  /* Zero. Room for later versions. */
} tl_list_options;

typedef struct tl_list_entry {
    const char *key;
    int64_t size;      /* Of the value, as a read gives it. -1 for a folder. */
    void *reserved[2]; /* Room for later versions. */
} tl_list_entry;

/* Takes a page, which is never empty and is borrowed for the call. It is called on the library's
 * threads, one call at a time, and may block, use the store and wait for
 * commits, even that of the store's own transaction. A failure ends the listing and becomes its
 * outcome. */
typedef tl_code (*tl_list_sink)(void *user, const tl_list_entry *entries, size_t count,
                                tl_error *err);

/* Gives each key to `sink` once, in no order. A key that is written or deleted meanwhile may be
 * left out, and a listing of several pages of local files may show part of an atomic commit that
 * comes meanwhile. Sizes come from the store's own listing; where that has none, each key is
 * opened.
 *
 * The next page is not gathered until the sink returns, so memory does not grow with the number of
 * keys, except that the names are held at once for a transaction, a memory store, a plug-in store,
 * a zip archive and each folder of a network mount. `options` may be NULL. */
TL_API tl_future *tl_kvstore_list_pages_async(const tl_kvstore *store,
                                              const tl_list_options *options, tl_list_sink sink,
                                              void *user);

#endif
