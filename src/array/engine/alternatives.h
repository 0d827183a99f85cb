/* Chunks that another program has compressed as a whole, and stored with a suffix on their keys. */
#ifndef TL_ARRAY_ENGINE_ALTERNATIVES_H
#define TL_ARRAY_ENGINE_ALTERNATIVES_H

#include "array/engine/format.h"
#include "runtime/latch.h"
#include "runtime/scope.h"

typedef struct tl_alternative {
    const char *suffix;                  /* Of at most 7 characters. */
    const tl_compressor_ops *compressor; /* NULL if this build lacks it. */
} tl_alternative;

/* Where the chunks of one array may be when their own keys are absent. Every suffix is tried. On a
 * service that costs a request each, so a listing answers instead where it can: that of the keys
 * which start with the chunk's, or for many chunks at once, that of the whole array. */
typedef struct tl_alternatives {
    const tl_alternative *list; /* At most 31 rows, and then one that has no suffix. */
    const tl_description *description;
    int64_t limit;         /* The most bytes that a chunk plausibly decodes to. */
    _Atomic uint32_t seen; /* A bit for each row that some chunk has had. */
    atomic_bool can_list, cannot_list;
    _Atomic double listed_at; /* Monotonic, before the latest whole listing. 0 if there was none. */
    /* After how many searches a whole listing pays, and how many were made by operations that can
     * share one. The latch keeps listings to one thread. */
    _Atomic int64_t searches_per_listing, searches;
    tl_latch listing;
} tl_alternatives;

/* An operation on many chunks. Outside one, each chunk is searched for by itself. */
typedef struct tl_alternatives_scope {
    tl_scope scope;
    tl_alternatives *all; /* NULL if no scope was entered. */
    double since;         /* A whole listing answers unless it is older. */
    bool shares_listings;
    _Atomic int64_t searches;
} tl_alternatives_scope;

/* `all` may be NULL. A listing from before the operation counts only if it is not older than the
 * monotonic time `staleness`. */
void tl_alternatives_enter(tl_alternatives_scope *scope, tl_alternatives *all, double staleness);
void tl_alternatives_leave(const tl_alternatives_scope *scope);

/* NULL unless the text ends with one of the suffixes. */
const tl_alternative *tl_alternative_of(const tl_alternative *list, const char *key);

/* Takes NULL. */
static inline bool tl_alternative_has_checksum(const tl_alternative *alternative)
{
    return alternative && alternative->compressor && alternative->compressor->self_checking;
}

typedef struct tl_alternative_key {
    char text[TL_MAX_CHUNK_KEY + 7];
} tl_alternative_key;

/* Without an alternative, the location's own key. */
tl_alternative_key tl_alternative_key_of(const tl_location *location,
                                         const tl_alternative *alternative);

/* Opens a location's object, or failing that an alternative, which is then set. `*out` is NULL if
 * there is neither. */
tl_code tl_location_open(const tl_kvstore *store, const tl_location *location, tl_access access,
                         tl_object **out, const tl_alternative **alternative, tl_error *err);

/* Replaces the bytes of an alternative with the chunk's, as tl_stored_decompress does. */
tl_code tl_alternative_decode(const tl_alternatives *all, const tl_alternative *alternative,
                              tl_stored *stored, tl_scratch *space, tl_error *err);

/* Finds the alternative that a write to the location must delete, or sets `*out` to NULL. */
tl_code tl_alternative_to_replace(const tl_kvstore *store, const tl_location *location,
                                  const tl_alternative **out, tl_error *err);

#endif
