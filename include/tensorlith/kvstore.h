/* Key-value stores: the bytes under an array. */
#ifndef TENSORLITH_KVSTORE_H
#define TENSORLITH_KVSTORE_H

#include "tensorlith/context.h"
#include "tensorlith/future.h"

/* A store and a path in it. Each key is appended to the path as it is, with no slash added. */
typedef struct tl_kvstore tl_kvstore;

typedef struct tl_transaction tl_transaction; /* See transaction.h. */

/* Names one version of a key's value. Length 0 means unknown, and the one byte 2 "no value". */
typedef struct tl_generation {
    uint8_t length;
    char bytes[127];
} tl_generation;

/* `spec` is a path, a URL or a JSON object. `context` may be NULL. */
TL_API tl_code tl_kvstore_open(const char *spec, tl_context *context, tl_kvstore **out,
                               tl_error *err);

/* The same store under another path. */
TL_API tl_code tl_kvstore_with_path(const tl_kvstore *store, const char *path, tl_kvstore **out,
                                    tl_error *err);

/* Retaining gives the same handle with one more reference. The last release frees it. Work under
 * way holds its own. */
TL_API tl_kvstore *tl_kvstore_retain(const tl_kvstore *store);
TL_API void tl_kvstore_release(tl_kvstore *store);

/* What goes before each key. It may be "". */
TL_API const char *tl_kvstore_path(const tl_kvstore *store);

/* The store that an adapter such as `zip` lies in, or NULL. */
TL_API const tl_kvstore *tl_kvstore_base(const tl_kvstore *store);

/* The keys of the shard stores are bytes, zeros included. All calls here take and give the keys and
 * the path of such a store as two lower-case hexadecimal digits a byte. */
TL_API bool tl_kvstore_has_binary_keys(const tl_kvstore *store);

/* Spells bytes that way. `key` needs room for `2 * size + 1`. */
TL_API void tl_key_of_bytes(const void *bytes, size_t size, char *key);

/* The reverse. False unless the key spells exactly `size` bytes. */
TL_API bool tl_key_to_bytes(const char *key, void *bytes, size_t size);

/* Free the text with tl_free. */
TL_API tl_code tl_kvstore_url(const tl_kvstore *store, char **out, tl_error *err);

typedef enum tl_value_state {
    TL_VALUE_UNSPECIFIED, /* A condition failed, or this is the result of a write. */
    TL_VALUE_MISSING,
    TL_VALUE_PRESENT
} tl_value_state;

typedef struct tl_value {
    tl_value_state state;
    const char *data;
    size_t size;
    tl_generation generation;
    double time; /* Seconds since 1970 at which the generation was current. */
} tl_value;

/* Reads bytes [start, end) of a value. A negative `start` counts from the end, and `end` is -1 for
 * "to the end". A range past the end is TL_OUT_OF_RANGE. If the generation is `if_not_equal`, which
 * may be NULL, nothing is read. The future's value is a tl_value. */
TL_API tl_future *tl_kvstore_read_async(const tl_kvstore *store, const char *key, int64_t start,
                                        int64_t end, const tl_generation *if_not_equal);

/* Replaces a value atomically with a copy of `data`, or deletes it if `data` is NULL. With
 * `if_equal`, only if that is still its generation. The future's value is a tl_value with the new
 * generation, whose length is 0 if the condition failed. */
TL_API tl_future *tl_kvstore_write_async(const tl_kvstore *store, const char *key, const void *data,
                                         size_t size, const tl_generation *if_equal);

typedef struct tl_key_list {
    size_t count;
    const char *const *keys; /* Sorted. */
} tl_key_list;

/* The keys with `first <= key < end`; an empty `end` is no limit. The value is a tl_key_list. */
TL_API tl_future *tl_kvstore_list_async(const tl_kvstore *store, const char *first,
                                        const char *end);

/* Deletes those keys, one by one. */
TL_API tl_future *tl_kvstore_delete_range_async(const tl_kvstore *store, const char *first,
                                                const char *end);

/* Copies those keys to the same ones under `target`, in its transaction if it has one. An OCDBT
 * database refers to the values of another that lies in a folder below it, rather than copy them.
 */
TL_API tl_future *tl_kvstore_copy_range_async(const tl_kvstore *source, const char *first,
                                              const char *end, const tl_kvstore *target);

/* Requests and bytes of the whole process so far, for each kind of store: a JSON object with
 * members such as "kvstore/file/bytes_read". Free it with tl_free. */
TL_API tl_code tl_metrics(char **out, tl_error *err);

#endif
