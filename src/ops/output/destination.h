/* The place where a job makes an array or a group: named, checked, and filled as a staged output.
 *
 *     tl_destination_open(arena, text, &wanted, source's format, context, &place, err);
 *     for each array:
 *         tl_destination_avoid(&place, folder, its source's store, err);
 *         tl_target_design(arena, &place, folder, &original, &wanted, &target, err);
 *         tl_destination_expect(&place, folder, its metadata);   and the same for each group
 *     tl_destination_examine(&place, err);     up to here nothing is written
 *     rc = tl_destination_claim(&place, NULL, err);
 *     rc = write to the arrays, tl_destination_seal, tl_target_publish each, the root last;
 *     return tl_destination_finish(&place, rc, err);
 *
 * A target that is one file, such as a zip archive, appears whole or not at all, and only if it is
 * still as it was found. It needs no claim.
 */
#ifndef TL_OPS_OUTPUT_DESTINATION_H
#define TL_OPS_OUTPUT_DESTINATION_H

#include "ops/job.h"
#include "ops/output/output.h"
#include "ops/target/format_jobs.h"

typedef struct tl_avoided {
    const tl_kvstore *store;
    const struct tl_avoided *next;
} tl_avoided;

typedef struct tl_destination {
    tl_arena *arena; /* It holds all the rest. */
    tl_context *context;
    const tl_format *format;
    const tl_format_jobs *jobs;
    const tl_json *spec;     /* As the caller gave it, but with a driver. */
    tl_kvstore *store;       /* Of a folder, or for a format of single files, of the file. */
    const tl_kvstore *stage; /* The same, for all that the job writes. */
    const tl_kvstore *home;  /* What has the job's TL_WORK_FOLDER. */
    tl_output output;        /* Unless it is atomic. */
    bool is_atomic;          /* It is one file, which may be an archive. */
    bool overwrite;
    bool may_be_in_database; /* No driver was named, and it has not been inspected yet. */
    bool adds_scale; /* The spec names a scale of a volume that exists, and the others stay. */
    tl_json *new_nodes;
    const tl_avoided *sources;
    tl_generation root; /* Of the file, or of the root's metadata, as last examined. */
    tl_probe found;     /* What was last found at the root. Inspecting may leave it empty. */
    bool is_file;       /* Inspecting found a file with the folder's name. */
    bool replaces, is_begun;
    /* Optional. It may refuse `output.old_nodes` just before they are deleted in place. */
    tl_code (*check_old_nodes)(const struct tl_destination *place, tl_error *err);
} tl_destination;

/* Only `wanted`'s driver, overwrite and message count. `usual`, which may be NULL, is the
 * format unless something says otherwise. `context` may be NULL. */
tl_code tl_destination_open(tl_arena *arena, const char *text, const tl_wanted *wanted,
                            const tl_format *usual, tl_context *context, tl_destination *out,
                            tl_error *err);

/* Unless the user has given a message, the version is named "NOUN of SOURCE". `source` may be NULL.
 */
void tl_destination_name_version(tl_destination *place, const char *noun, const tl_kvstore *source);

/* Whether its name asks for a multiscale image. */
bool tl_destination_is_image(const tl_destination *place);

/* Gives `key` in the object `member` of its spec this value, unless it has one. */
void tl_destination_prefer(tl_destination *place, const char *member, const char *key,
                           const char *value);

/* Fails if this folder of it holds the source's store, which may be NULL, or lies in it. The
 * store must last until the claim, which looks for links from it to what would be deleted. */
tl_code tl_destination_avoid(tl_destination *place, const char *folder, const tl_kvstore *source,
                             tl_error *err);

/* Notes an array that will be made, or with NULL `metadata` a group. */
void tl_destination_expect(tl_destination *place, const char *folder, const tl_json *metadata);

/* Reads the output's claim, and what else one round trip can tell of the folder. A live claim is
 * TL_ALREADY_EXISTS without `overwrite`. */
tl_code tl_destination_inspect(tl_destination *place, tl_error *err);

/* Whether unfinished work may be deleted: with `overwrite`, or if its source changed while it ran.
 */
bool tl_destination_may_discard(const tl_destination *place);

/* Finds what lies there. Fails with TL_ALREADY_EXISTS unless that is nothing, or a dead job's
 * leftovers, or with `overwrite` an array, a group or any unfinished work. */
tl_code tl_destination_examine(tl_destination *place, tl_error *err);

/* The same for a folder that has just been inspected. */
tl_code tl_destination_examine_inspected(tl_destination *place, tl_error *err);

/* Begins a new stage. For an output in place this deletes what was found there. `work`, here and
 * below, is as for tl_output_claim. */
tl_code tl_destination_claim(tl_destination *place, const tl_json *work, tl_error *err);

/* Call it between the last chunk and the first metadata. */
tl_code tl_destination_seal(tl_destination *place, const tl_json *work, tl_error *err);

/* Publishes the stage if `code` is TL_OK, and returns the final outcome. */
tl_code tl_destination_finish(tl_destination *place, tl_code code, tl_error *err);

/* ---- aliases.c ---- */

/* These come between the claim and a deletion in place. The first fails if a source or one of its
 * members shows the claim, and the second if a source is one of the old nodes below the root. */
tl_code tl_check_target_aliases(tl_destination *place, tl_error *err);
tl_code tl_check_member_aliases(tl_destination *place, tl_error *err);

/* ---- overlap.c ---- */

/* Whether the keys under one store's path may be among those under the other's, however they are
 * spelled. tl_store_holds asks that only of the second. */
tl_code tl_stores_overlap(const tl_kvstore *a, const tl_kvstore *b, bool *out, tl_error *err);
tl_code tl_store_holds(const tl_kvstore *outer, const tl_kvstore *inner, bool *out, tl_error *err);

/* Fails if any key of the source leads through the target's folder. */
tl_code tl_check_no_links_into(const tl_kvstore *source, const tl_kvstore *target, tl_error *err);

/* Whether the path has the name of a kind of file that is read and never written. */
bool tl_names_format_only_read(const char *path);

#endif
