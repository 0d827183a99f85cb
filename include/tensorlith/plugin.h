/* Adding a store or a codec to the running process.
 *
 * A registration lasts until the process ends, and any thread may make one at any time. The struct
 * and its name are copied; `data` and the functions must stay valid. A name is a lower-case letter
 * and up to 62 lower-case letters, digits and "_-+.". One that is taken is TL_ALREADY_EXISTS.
 *
 * Any thread may call the functions, and several at once. To fail, a function returns a code and
 * may fill in `err`, which is never NULL. A result that breaks the rules here is TL_INTERNAL.
 */
#ifndef TENSORLITH_PLUGIN_H
#define TENSORLITH_PLUGIN_H

#include "tensorlith/future.h"

/* Later versions add members at the ends of the structs, and still take the earlier versions. */
#define TL_PLUGIN_ABI 1

/* ---- Stores ---- */

/* A generation is text of 1 to 120 bytes that names one value of a key, like an ETag. A key never
 * has the same generation for different bytes, not even after it has been deleted. */
#define TL_STORE_GENERATION_SIZE 121

/* A request for a range of a value. The library makes it, and it lasts as long as the call. */
typedef struct tl_store_get {
    const char *key;
    /* A negative offset counts from the end, and the range may reach outside the value, until
     * tl_store_get_found cuts it to fit. The size may be 0. */
    int64_t offset, size;
} tl_store_get;

/* Says that the key has a value. Call it at most once for a request. */
TL_API tl_code tl_store_get_found(tl_store_get *get, const char *generation, int64_t value_size,
                                  tl_error *err);

/* Then gives all bytes of the range in order, from that same generation, in one call or several. */
TL_API tl_code tl_store_get_append(tl_store_get *get, const void *bytes, size_t size,
                                   tl_error *err);

/* The outcome of a write or a deletion. It starts zeroed. */
typedef struct tl_store_outcome {
    bool condition_failed;                     /* Nothing was changed. This is no error. */
    char generation[TL_STORE_GENERATION_SIZE]; /* Otherwise `put` sets that of the new value. */
} tl_store_outcome;

/* `size` is that of the key's value, or -1 if it is not at hand. */
typedef tl_code (*tl_store_found)(void *arg, const char *key, int64_t size);

/* Lets `get`, `put`, `erase` or `list` answer later, from any thread, while no thread waits. The
 * function passes the `err` that it was given, once, and returns TL_OK. Its call, with all its
 * other arguments, then lasts until you finish and release the promise, whose outcome is the
 * call's. NULL if memory has run out. */
TL_API tl_future *tl_store_defer(tl_error *err);

/* The store is opened as "NAME://PATH" or {"driver": NAME, "path": PATH}. Keys include the path.
 * The functions may block, unless `never_blocks` is set. */
typedef struct tl_store_plugin {
    int abi; /* TL_PLUGIN_ABI. */
    const char *name;
    void *data; /* The first argument of each function. */

    /* Answers through the two calls above, and returns their failure if they have one. For a key
     * with no value it calls neither, and returns TL_OK. */
    tl_code (*get)(void *data, tl_store_get *get, tl_error *err);

    /* Both are NULL for a store that is only read. Each tests the condition and changes the key in
     * one atomic step, which is durable on return. `if_generation` is NULL for no condition, and ""
     * for "has no value". Deleting a key that has no value succeeds. */
    tl_code (*put)(void *data, const char *key, const void *value, size_t size,
                   const char *if_generation, tl_store_outcome *outcome, tl_error *err);
    tl_code (*erase)(void *data, const char *key, const char *if_generation,
                     tl_store_outcome *outcome, tl_error *err);

    /* Optional. Calls `found`, from one thread at a time and in any order, for each key that starts
     * with `prefix`, and returns its first failure. With `shallow` it may cut a key short after the
     * first slash that follows the prefix. `found` does not call the store. */
    tl_code (*list)(void *data, const char *prefix, bool shallow, tl_store_found found, void *arg,
                    tl_error *err);

    /* Optional, both or neither, and they must not block. With them the store has buckets, and is
     * opened as "NAME://BUCKET/PATH" or with the member "bucket". The functions above then get
     * `*opened` in place of `data`, until the last handle that uses it is released. */
    tl_code (*open)(void *data, const char *bucket, void **opened, tl_error *err);
    void (*close)(void *opened);

    bool never_blocks; /* Each call answers at once or defers, so it needs no thread of its own. */
    /* A change that does not come through these functions may leave the generation as it was. Then
     * nothing that is cached counts as confirmed by a generation. */
    bool may_miss_changes;
} tl_store_plugin;

TL_API tl_code tl_register_store(const tl_store_plugin *plugin, tl_error *err);

/* ---- Codecs ---- */

/* Bytes to bytes. Zarr v3 names it {"name": NAME, "configuration": OPTIONS}, and Zarr v2
 * {"id": NAME, ...OPTIONS}. `options` below is the text of that JSON object. */
typedef struct tl_codec_plugin {
    int abi; /* TL_PLUGIN_ABI. */
    const char *name;
    void *data; /* The first argument of each function. */

    /* Optional. Checks the options in a caller's spec. Those of a stored array are not checked. */
    tl_code (*check)(void *data, const char *options, tl_error *err);

    /* The most bytes that `size` bytes encode to, with any options. */
    size_t (*bound)(void *data, size_t size);

    /* `*out_size` is the room in `out`, and becomes the number of bytes written. `encode` has at
     * least the bound. `decode` gets input and options that may be damaged, and returns
     * TL_OUT_OF_RANGE if its room is too small. */
    tl_code (*encode)(void *data, const char *options, const void *in, size_t in_size, void *out,
                      size_t *out_size, tl_error *err);
    tl_code (*decode)(void *data, const char *options, const void *in, size_t in_size, void *out,
                      size_t *out_size, tl_error *err);
} tl_codec_plugin;

TL_API tl_code tl_register_codec(const tl_codec_plugin *plugin, tl_error *err);

#endif
