/* The limits that users can adjust. */
#ifndef TL_UTIL_LIMITS_H
#define TL_UTIL_LIMITS_H

#include "util/error.h"

typedef enum tl_limit {
    TL_LIMIT_METADATA_BYTES,    /* One document, header or directory. */
    TL_LIMIT_CHUNK_BYTES,       /* One chunk, picture or zip entry that is decoded in memory. */
    TL_LIMIT_SHARD_INDEX_BYTES, /* One index, decoded. */
    TL_LIMIT_STRING_BYTES,      /* The strings of one chunk. */
    TL_LIMIT_INFLATED_BYTES,    /* A compressed value whose length nothing declares. */
    TL_LIMIT_ARCHIVE_ENTRIES,
    TL_LIMIT_REDIRECTS,
    TL_LIMIT_LISTING_PAGES,
    TL_LIMIT_RESULT_CACHE_BYTES, /* Freed memory that is kept for reuse. Nothing fails past it. */
    TL_LIMIT_COUNT
} tl_limit;

enum { TL_USUAL_RESULT_CACHE = 64 << 20 };

/* No limit is larger, so small multiples of one cannot overflow. */
#define TL_LARGEST_LIMIT ((int64_t)1 << 40)

/* One atomic load. It is 0 if the limit's variable is malformed; the error below then says so. */
int64_t tl_limit_value(tl_limit limit);

/* Fails with TL_RESOURCE_EXHAUSTED: "<subject> exceeds the limit ...", and how to raise it. */
tl_code tl_limit_exceeded(tl_limit limit, tl_error *err, const char *subject, ...) TL_PRINTF(3);

/* The same if `amount` is too much. `subject` is such as "A shard index". */
static inline tl_code tl_limit_check(tl_limit limit, int64_t amount, const char *subject,
                                     tl_error *err)
{
    if (amount <= tl_limit_value(limit)) return TL_OK;
    return tl_failure(tl_limit_exceeded(limit, err, "%s (%lld)", subject, (long long)amount));
}

/* For a chunk that is about to be held in memory. */
static inline tl_code tl_chunk_check(int64_t bytes, tl_error *err)
{
    return tl_limit_check(TL_LIMIT_CHUNK_BYTES, bytes, "The chunk's decoded size", err);
}

#endif
