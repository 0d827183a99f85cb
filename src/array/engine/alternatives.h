/* Chunks that another program has compressed as a whole, and stored with a suffix on their keys. */
#ifndef TL_ARRAY_ENGINE_ALTERNATIVES_H
#define TL_ARRAY_ENGINE_ALTERNATIVES_H

#include "array/engine/format.h"
#include "runtime/latch.h"

typedef struct tl_alternative {
    const char *suffix;                  /* Of at most 7 characters. */
    const tl_compressor_ops *compressor; /* NULL if this build lacks it. */
} tl_alternative;

/* Where the chunks of one array may be when their own keys are absent. Every suffix is tried. On a
 * service that costs a request each, so those but the first are left out once a whole listing has
 * shown that no chunk has them. */
typedef struct tl_alternatives {
    const tl_alternative *list; /* At most 31 rows, and then one that has no suffix. */
    const tl_description *description;
    int64_t limit; /* The most bytes that a chunk plausibly decodes to. */
    /* A bit for each row. */
    _Atomic uint32_t seen, ruled_out;
    /* How many chunks have been looked for beyond the rows that are `seen`, and at which count the
     * next listing is due. The latch keeps that to one thread. */
    _Atomic int64_t searches, next_listing;
    tl_latch listing;
} tl_alternatives;

/* NULL unless the text ends with one of the suffixes. */
const tl_alternative *tl_alternative_of(const tl_alternative *list, const char *key);

/* Takes NULL. */
static inline bool tl_alternative_has_checksum(const tl_alternative *alternative)
{
    return alternative && alternative->compressor && alternative->compressor->self_checking;
}

/* Notes that the array is new, which spares the listing. Takes NULL. */
void tl_alternatives_rule_out(tl_alternatives *alternatives);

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
