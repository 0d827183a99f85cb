/* Manifests: the keys of a store, each with the size and the hash of its value. */
#ifndef TL_OPS_VERIFY_MANIFEST_H
#define TL_OPS_VERIFY_MANIFEST_H

#include "codec/codec.h"

typedef struct tl_digest {
    int64_t size;
    uint64_t hash;
} tl_digest;

tl_code tl_digest_of(tl_stored stored, tl_digest *out, tl_error *err);

/* A manifest in memory is a table from keys to digests, in the order in which they were added.
 * These two lock it. */
tl_code tl_manifest_add(tl_table *manifest, const char *key, tl_digest digest, tl_error *err);
bool tl_manifest_find(const tl_table *manifest, const char *key, tl_digest *out);

/* Adds the stored manifest at `key`, if there is one, to the table. Damage is TL_DATA_LOSS. */
tl_code tl_manifest_load(const tl_kvstore *store, const char *key, tl_table *manifest, bool *found,
                         tl_error *err);

/* Stores the digests of these keys, leaving out the first `skipped` bytes of each. A key that the
 * table lacks is passed over. */
tl_code tl_manifest_store(const tl_kvstore *store, const char *key, const tl_table *manifest,
                          tl_key_list keys, size_t skipped, tl_error *err);

/* ---- manifest_tree.c: the manifests of a whole tree ---- */

typedef struct tl_array_folder {
    const char *path; /* From the root: "" or with a final slash. */
    tl_key_list keys; /* Those of the tree that lie in it. */
    const char *metadata_key;
} tl_array_folder;

typedef struct tl_records {
    tl_arena *arena;
    const tl_kvstore *root;
    tl_key_list keys; /* Under the root, manifests included. `keys.keys` is NULL if unknown. */
    const tl_array_folder *arrays;
    size_t array_count;
    /* If not NULL, this one file is the manifest of all. Otherwise they lie with the arrays. */
    const tl_kvstore *file;
    tl_table then, now; /* Manifests: as recorded, and as found. */
    tl_table covered;   /* The folders that `then` speaks for. */
} tl_records;

bool tl_is_manifest_key(const char *key);

/* The file beside a single file or an archive that is its manifest, held by the arena. NULL if the
 * store is a folder that can take manifests itself. */
tl_code tl_manifest_beside(tl_arena *arena, const tl_kvstore *store, const tl_kvstore **out,
                           tl_error *err);

/* Fills in `then` and `covered`. With `to_replace`, a damaged manifest counts as none. */
tl_code tl_records_load(tl_records *records, bool to_replace, tl_error *err);
bool tl_records_cover(const tl_records *records, const char *key);

/* Stores `now`, in place of all earlier manifests of the tree. */
tl_code tl_records_store(const tl_records *records, tl_error *err);

void tl_records_clear(tl_records *records);

#endif
