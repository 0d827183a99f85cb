/* Reads the data in a pickle, and calls nothing. Where Python would import a name or call it, the
 * result only records that. The opcodes are those that Python's `pickletools` documents. */
#ifndef TL_FORMATS_TORCH_PICKLE_H
#define TL_FORMATS_TORCH_PICKLE_H

#include "formats/cursor.h"

typedef enum tl_pickled_kind {
    TL_PICKLED_NONE,
    TL_PICKLED_BOOL,
    TL_PICKLED_INT,
    TL_PICKLED_FLOAT,
    /* These have `text`. */
    TL_PICKLED_BIG_INT, /* Too large for 64 bits: little-endian, in two's complement. */
    TL_PICKLED_STRING,  /* It need not be valid UTF-8. */
    TL_PICKLED_BYTES,
    TL_PICKLED_GLOBAL, /* "module.name" */
    /* These have `items`. Those of a dict are keys and values in turn. */
    TL_PICKLED_TUPLE,
    TL_PICKLED_LIST,
    TL_PICKLED_SET,
    TL_PICKLED_DICT,
    TL_PICKLED_CALL,       /* An object, with any items that were added to it. */
    TL_PICKLED_PERSISTENT, /* `args` is the id of something that lies outside the pickle. */
} tl_pickled_kind;

/* Values may be shared, and may hold themselves. */
typedef struct tl_pickled {
    tl_pickled_kind kind;
    size_t count, capacity; /* The bytes of `text`, which is terminated, or the `items`. */
    union {
        int64_t integer;
        double real;
        const char *text;
        struct tl_pickled **items;
    };
    const struct tl_pickled *callable, *args, *state; /* Of a call. `state` may be NULL. */
} tl_pickled;

/* Reads one pickle, and leaves the cursor behind it. `ids`, which may be NULL, gets a list of all
 * that is TL_PICKLED_PERSISTENT in it. The arena holds the results. */
tl_code tl_pickle_read(tl_arena *arena, tl_cursor *cursor, const tl_pickled **out,
                       const tl_pickled **ids, tl_error *err);

/* All of these take NULL, and give NULL, false or "" for a value of another kind. */

static inline bool tl_pickled_is(const tl_pickled *value, tl_pickled_kind kind)
{
    return value && value->kind == kind;
}

/* Of a tuple or a list. */
size_t tl_pickled_length(const tl_pickled *sequence);
const tl_pickled *tl_pickled_at(const tl_pickled *sequence, size_t index);

/* A string that could be a key of a store: short, and without a zero. */
const char *tl_pickled_string(const tl_pickled *value);

/* The name of a global, and of the one that made an object. */
const char *tl_pickled_global(const tl_pickled *value);
const char *tl_pickled_maker(const tl_pickled *object);

const tl_pickled *tl_pickled_arg(const tl_pickled *object, size_t index);

/* The value of an attribute of an object, or of a key of a dict, if it is among the first 64. */
const tl_pickled *tl_pickled_get(const tl_pickled *value, const char *name);

/* An integer from 0 to below TL_INF. */
bool tl_pickled_count(const tl_pickled *value, int64_t *out);

/* A tuple, a list or a torch.Size of up to TL_MAX_RANK of those. Sets `*rank` if it is negative,
 * else requires it. */
bool tl_pickled_counts(const tl_pickled *value, int *rank, int64_t *out);

#endif
