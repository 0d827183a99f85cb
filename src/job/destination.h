/* The place where a job makes an array or a group: checked, claimed, cleared and released.
 *
 *     tl_destination_open(arena, text, &wanted, source's format, context, &place, err);
 *     for each array:
 *         tl_destination_avoid(&place, folder, its source's store, err);
 *         tl_target_design(arena, &place, folder, &original, &wanted, &target, err);
 *         tl_destination_expect(&place, folder, its metadata);   and the same for each group
 *     tl_destination_survey(&place, err);     up to here nothing is written
 *     tl_destination_claim(&place, NULL, err);
 *     rc = write to the arrays, then tl_target_publish each, the root last;
 *     return tl_destination_finish(&place, rc, err);
 *
 * A claim is the key TL_CLAIM_KEY. It says which keys belong to the unfinished work, so that a
 * later job can take it up or remove it. A zip archive appears whole or not at all, and needs none.
 */
#ifndef TL_JOB_DESTINATION_H
#define TL_JOB_DESTINATION_H

#include "job/job.h"
#include "job/options.h"
#include "open/spec.h"

typedef struct tl_avoided {
    const tl_kvstore *store;
    const struct tl_avoided *next;
} tl_avoided;

typedef struct tl_destination {
    tl_arena *arena; /* It holds all the rest. */
    tl_context *context;
    const tl_format *format;
    const tl_json *spec; /* As the caller gave it, but with a driver. */
    tl_kvstore *store;   /* Of a folder, or for a format of single files, of the file. */
    bool is_atomic;      /* It is one file, which may be an archive. */
    bool overwrite;
    bool adds_scale; /* The spec names a scale of a volume that exists, and the others stay. */
    /* Lists of {"folder", "driver", "group" or "metadata"}: what is made, and what goes for it. One
     * with "scale" has the chunks of that scale of a volume, and not the volume's metadata. */
    tl_json *new_nodes, *old_nodes;
    const tl_avoided *sources;
    const tl_json *claim; /* As found or written, or NULL. */
    tl_generation generation;
    bool replaces, is_claimed;
} tl_destination;

/* Only `wanted`'s driver and overwrite count. `usual`, which may be NULL, is the format unless
 * something says otherwise. `context` may be NULL. */
tl_code tl_destination_open(tl_arena *arena, const char *text, const tl_wanted *wanted,
                            const tl_format *usual, tl_context *context, tl_destination *out,
                            tl_error *err);

/* Gives `key` in the object `member` of its spec this value, unless it has one. */
void tl_destination_prefer(tl_destination *place, const char *member, const char *key,
                           const char *value);

/* Fails if this folder of it holds the source's store, which may be NULL, or lies in it. The
 * store must last until the claim, which looks for links from it to what would be deleted. */
tl_code tl_destination_avoid(tl_destination *place, const char *folder, const tl_kvstore *source,
                             tl_error *err);

/* Notes an array that will be made, or with NULL `metadata` a group. */
void tl_destination_expect(tl_destination *place, const char *folder, const tl_json *metadata);

/* Reads `claim`. */
tl_code tl_destination_read_claim(tl_destination *place, tl_error *err);

/* Finds what lies there. Fails with TL_ALREADY_EXISTS unless that is nothing, or unfinished work,
 * or with `overwrite` an array or a group. */
tl_code tl_destination_survey(tl_destination *place, tl_error *err);

/* Writes a new claim, with `work` as its member "work", and deletes what the survey found. */
tl_code tl_destination_claim(tl_destination *place, const tl_json *work, tl_error *err);

/* Replaces the claim's work. Fails with TL_ABORTED if another job has changed the claim. */
tl_code tl_destination_update(tl_destination *place, const tl_json *work, tl_error *err);

/* Ends work whose outcome so far is `code`, and returns the final outcome. After a success nothing
 * is left in TL_WORK_FOLDER. */
tl_code tl_destination_finish(tl_destination *place, tl_code code, tl_error *err);

/* ---- overlap.c ---- */

/* Whether the keys under one store's path may be among those under the other's, however they are
 * spelled. tl_store_holds asks that only of the second. */
tl_code tl_stores_overlap(const tl_kvstore *a, const tl_kvstore *b, bool *out, tl_error *err);
tl_code tl_store_holds(const tl_kvstore *outer, const tl_kvstore *inner, bool *out, tl_error *err);

/* Calls `visit` for the store of each array in a source's spec. */
typedef tl_code (*tl_store_visitor)(void *arg, const tl_kvstore *store, tl_error *err);
tl_code tl_visit_stores(tl_job *job, const char *source, tl_store_visitor visit, void *arg,
                        tl_error *err);

/* ---- overlap_links.c. Only local folders can fail these. ---- */

/* Fails if a link to a folder takes the key out of the store's folder. */
tl_code tl_check_key_is_inside(const tl_kvstore *store, const char *key, tl_error *err);

/* Fails if any key of the source leads through the target's folder. */
tl_code tl_check_no_links_into(const tl_kvstore *source, const tl_kvstore *target, tl_error *err);

/* ---- belongings.c ---- */

const tl_json *tl_node_entry(tl_arena *arena, const char *folder, const tl_format *format,
                             const tl_json *metadata);

/* Adds the array or the group at the store's path, and its members at any depth, to `nodes`. */
tl_code tl_nodes_find(tl_arena *arena, const tl_kvstore *store, tl_json *nodes, tl_error *err);

/* Counts, or deletes, the metadata and the chunks of the nodes. The metadata goes first. */
tl_code tl_nodes_count(const tl_kvstore *store, const tl_json *nodes, int64_t *out, tl_error *err);
tl_code tl_nodes_erase(const tl_kvstore *store, const tl_json *nodes, tl_error *err);

/* Fails if deleting them would follow a link out of the store's folder. */
tl_code tl_nodes_check_inside(const tl_kvstore *store, const tl_json *nodes, tl_error *err);

#endif
