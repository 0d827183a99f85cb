/* The reads of a read set as JSON, so that another process can tell whether they still hold. */
#ifndef TL_KV_READ_LOG_H
#define TL_KV_READ_LOG_H

#include "kv/read_set.h"

/* From now on, logs each key under the store's path when it is first read. */
void tl_read_log_begin(tl_read_set *set, const tl_kvstore *store);

/* The log as an array. It stays until tl_read_log_trim is given that `*size`, or SIZE_MAX. */
const tl_json *tl_read_log_to_json(tl_read_set *set, tl_arena *arena, size_t *size);
void tl_read_log_trim(tl_read_set *set, size_t size);

/* Asks whether all keys of such an array, which another process may have logged, are as they were.
 * Those that are count as read. Anything that is no log is TL_DATA_LOSS. */
tl_code tl_read_log_replay(tl_read_set *set, const tl_kvstore *store, const tl_json *log,
                           bool *is_same, tl_error *err);

/* ---- Between this and read_set.c ---- */

/* Each set has one, under its lock. */
typedef struct tl_read_log {
    const tl_kvstore *store; /* NULL unless it has been begun. */
    tl_builder entries;      /* For each key: its tl_read, and its text after the store's path. */
} tl_read_log;

/* A web server may give one file another ETag or size, or deny it, depending on how it is asked.
 * A bucket may spell an ETag otherwise in its listings. */
enum { TL_BY_PROBE, TL_BY_PART, TL_BY_WHOLE, TL_BY_LISTING };

/* What a key's first read has met. Stored logs have these numbers. */
typedef struct tl_read {
    int64_t version; /* A digest of 60 bits, or 0 if the key had no value. */
    int64_t request; /* One of those. */
} tl_read;

/* Called with the lock. `key` includes the path. False if memory has run out. */
bool tl_read_log_add(tl_read_log *log, const tl_kv *kv, const char *key, tl_read read);

tl_read_log *tl_read_set_log(tl_read_set *set);

/* Asks whether the key of `root`, which has no path, is as it was. If so it counts as read. */
tl_code tl_read_set_readmit(tl_read_set *set, const tl_kvstore *root, const char *key, tl_read then,
                            bool *is_same, tl_error *err);

#endif
