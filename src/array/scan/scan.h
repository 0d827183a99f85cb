/* Finds the chunks that an array has stored.
 *
 * A scan learns the objects from a listing, at a cost that follows what is stored, or looks up each
 * cell of the grid. It opens an object only for what a listing has not told.
 */
#ifndef TL_ARRAY_SCAN_SCAN_H
#define TL_ARRAY_SCAN_SCAN_H

#include "array/engine/chunked.h"

/* What a scan finds out about each object. */
typedef enum tl_scan_depth {
    TL_SCAN_KEYS,        /* That it exists. */
    TL_SCAN_SIZES,       /* Its size. */
    TL_SCAN_GENERATIONS, /* Its size and its generation, which joins a job's read set. */
    TL_SCAN_CHUNKS,      /* Which chunks it holds. Only shards are opened. */
    TL_SCAN_BYTES        /* Those chunks' bytes. */
} tl_scan_depth;

/* An object, or an innermost chunk. It lasts for one call. */
typedef struct tl_scanned {
    tl_chunk_options options; /* With the object's key. */
    int64_t cell[TL_MAX_RANK];
    tl_box box; /* In the driver's positions, and cut to its bounds. */
    const tl_codec *codec;
    tl_stored stored; /* It has an object only if that was opened. */
    const tl_generation *generation;
    /* Set if the bytes are an alternative's, which must be decompressed. */
    const tl_alternatives *alternatives;
    const tl_alternative *alternative;
    /* Only for a lookup. */
    const tl_selection *piece; /* The selection's share of the cell, counted from its start. */
    bool is_spread;            /* As for a tl_location_visitor. */
} tl_scanned;

typedef tl_code (*tl_scan_visitor)(void *arg, const tl_scanned *found, tl_error *err);

typedef struct tl_scan {
    tl_chunked *driver;
    const tl_description *description;
    tl_scan_depth depth;
    const tl_box *within; /* Optional. What lies outside it is passed over. */
    bool is_serial;       /* Otherwise the visitors are called from several threads at once. */

    tl_scan_visitor chunk;  /* From TL_SCAN_CHUNKS on. The other visitors are optional. */
    tl_scan_visitor object; /* Comes before the object's chunks. */
    tl_scan_visitor absent; /* For an object that was looked up, or an entry of a shard's index. */
    /* Gets the failure in `err` that hid a region, or that a visitor returned for it. The scan goes
     * on if this returns TL_OK. */
    tl_scan_visitor failed;
    void *arg;

    /* For a listing. */
    bool lacks_metadata; /* The array is not published yet, so the listing cannot be checked. */
    int64_t most_keys;   /* 0 for no limit. More fail the listing with TL_UNIMPLEMENTED. */
    int64_t key_count;   /* Set to how many were listed, be they chunks or not. */
} tl_scan;

/* ---- scan.c ---- */

/* Scans by a listing, which is checked as tl_read_set_list does. The format must have `cell_of`.
 * A listing may be refused after some objects have been visited. */
tl_code tl_scan_listing(tl_scan *scan, tl_error *err);

/* Whether a listing failed in a way that leaves lookups worth trying. */
static inline bool tl_listing_was_refused(tl_code code)
{
    return code == TL_UNIMPLEMENTED || code == TL_PERMISSION_DENIED;
}

/* The same for all keys of a store, with no array, and so only as deep as TL_SCAN_GENERATIONS. */
tl_code tl_scan_store(tl_scan *scan, const tl_kvstore *store, tl_error *err);

/* Scans keys that the caller has listed. Each has `skipped` bytes before the array's own key. */
tl_code tl_scan_keys(const tl_scan *scan, tl_key_list keys, size_t skipped, tl_error *err);

/* Looks up each cell that the selection touches, or with NULL, `within` or else the whole array. */
tl_code tl_scan_cells(const tl_scan *scan, const tl_selection *selection, tl_error *err);

/* How many cells a box touches, or with NULL the whole array. Saturated. */
int64_t tl_scan_cell_count(const tl_description *description, const tl_box *box);

/* ---- chunks.c ---- */

static inline bool tl_is_shard(const tl_codec *codec)
{
    return codec->ops->list_inner;
}

/* Cuts a box to the array's bounds. False if the scan passes over it. */
bool tl_scan_clip(const tl_scan *scan, tl_box *box);

/* Offers `code` to `failed` if it is a failure, and returns the outcome. */
tl_code tl_scan_settle(const tl_scan *scan, const tl_scanned *found, tl_code code, tl_error *err);

/* Visits a chunk, or if it is a shard, the chunks in it. */
tl_code tl_scan_chunks(const tl_scan *scan, const tl_scanned *found, tl_error *err);

/* ---- decode.c ---- */

/* Decodes a chunk from TL_SCAN_BYTES, to find damage. */
tl_code tl_scanned_decode(const tl_scanned *chunk, tl_error *err);

/* The same for all chunks in the object at a location of `cell`. Chunks that are neither compressed
 * nor have a checksum can show only a wrong length, and are not read. */
tl_code tl_stored_object_check(tl_chunked *driver, const tl_description *description,
                               const int64_t *cell, const tl_location *location, tl_stored stored,
                               tl_error *err);

/* ---- statistics.c ---- */

typedef struct tl_stored_visitor {
    tl_code (*visit)(void *arg, tl_chunked *driver, const tl_selection *selection, tl_error *err);
    void *arg;
} tl_stored_visitor;

/* Visits, one at a time, the parts of stored arrays that reading the view would read. */
tl_code tl_array_visit_stored(const tl_array *view, const tl_stored_visitor *visitor,
                              tl_error *err);

#endif
