/* Stands between an array and its store, to count operations or to make them fail. */
#ifndef TL_TESTS_SPY_H
#define TL_TESTS_SPY_H

#include "kv/kv.h"

typedef struct spy_counts {
    _Atomic int64_t operations, ranges_read, bytes_read;
} spy_counts;
extern spy_counts spy;

/* Watches one kind of store at a time. Its objects lose `visit`, so every byte is counted. */
void spy_attach(const tl_kvstore *store);

/* Zeroes the counts. Operation `first_failure` and all after it fail with TL_UNAVAILABLE. */
#define SPY_NEVER INT64_MAX
void spy_reset(int64_t first_failure);

#endif
