/* The staged output: how a job comes to own a folder, fills a stage, and publishes that.
 *
 *     tl_output_open(arena, folder, &output, err);
 *     tl_output_inspect(&output, err);            who holds the claim, if anyone
 *     tl_output_claim(&output, NULL, work, err);
 *     rc = write the data to output.store, tl_output_seal, write the metadata, tl_output_publish;
 *     return tl_output_end(&output, rc, err);
 *
 * The claim is the key TL_CLAIM_KEY, which changes only on the condition of its generation. It
 * names the process that holds it, so that others keep off while that lives. Safety does not rest
 * on that, nor on any clock, but on fencing: each kind of store has its own way to make the changes
 * of a displaced job fail, and those are the implementations of tl_output_ops.
 *
 * Everything else in TL_WORK_FOLDER has in its name the id of a stage or of an owner. Ids never
 * recur, so anyone may delete at any time what the claim of that time does not name.
 *
 * That folder lies in the target, except for a draft (draft.c).
 *
 * A private stage, which no other process resumes or helps to fill, needs no claim if it replaces
 * the target in one step. For it, tl_output_begin stands in for inspecting and claiming.
 */
#ifndef TL_OPS_OUTPUT_OUTPUT_H
#define TL_OPS_OUTPUT_OUTPUT_H

#include "ops/output/nodes.h"
#include "ops/registry.h"
#include "ops/stores.h"
#include "spec/spec.h"

typedef struct tl_output tl_output;

/* Whether a key is one of a set that `arg` describes. */
typedef bool (*tl_key_test)(const void *arg, const char *key);

/* All are optional. */
typedef struct tl_output_ops {
    /* It replaces the target's folder whole, and `locate` sets `side`, which lies beside that. */
    bool swaps;
    tl_code (*locate)(tl_output *output, tl_error *err);
    /* The stage is none of the target's keys, and no other kind of output shares its claim. */
    bool is_outside_target;
    /* What it has published stands, whoever has taken the claim meanwhile. */
    bool is_final;
    /* Whether the store's settings rule it out for new work, and whether the target's present
     * content does. The output is then in place. */
    bool (*is_turned_off)(const tl_kv *kv);
    tl_code (*is_obstructed)(const tl_output *output, bool *out, tl_error *err);
    /* Called before any write, and after the claim has been taken if there is one. */
    tl_code (*begin)(tl_output *output, bool resumes, tl_error *err);
    /* For a private stage of a folder, once `was_own` is set: fails if publishing would have to. */
    tl_code (*check_old)(const tl_output *output, tl_error *err);
    /* For a private stage, before any write: takes over the keys that `keeps` accepts from
     * TL_DATA_FOLDER in this folder of `side`. `*rest` is where the folder's other keys now are. */
    tl_code (*adopt)(tl_output *output, const char *folder, tl_key_test keeps, const void *arg,
                     const tl_kvstore **rest, tl_error *err);
    /* Makes what has been written so far outlast the process, where writing has not. */
    tl_code (*save)(const tl_output *output, tl_error *err);
    /* Called between the data and the metadata. Without it, `work` is recorded. */
    tl_code (*seal)(tl_output *output, const tl_json *work, tl_error *err);
    /* Deletes what is replaced, and makes the stage the target's content. */
    tl_code (*publish)(tl_output *output, tl_error *err);
    /* For a private stage of a folder, in place of publishing: deletes all of the target at once.
     */
    tl_code (*remove)(tl_output *output, tl_error *err);
    /* Called at the end if the claim has been lost. */
    void (*displaced)(tl_output *output);
    /* Called last, also after `begin` has failed. */
    void (*end)(tl_output *output);
} tl_output_ops;

#define TL_SIDE_FOLDER ".saving/" /* Inside the target, unless that is swapped. */
#define TL_DATA_FOLDER "data/"
#define TL_OLD_FOLDER "old/"    /* In `side`, between the two renames of an output that `swaps`. */
#define TL_NOTE_FOLDER "notes/" /* Likewise. It lasts until a file is published. */
#define TL_FENCE_PREFIX "fence-"
#define TL_PARTS_PREFIX "parts-" /* Of a folder in `side`, where the parts of a save meet. */

/* What the target holds of an unfinished job is the claim's "nodes", in any phase. */
typedef enum tl_output_phase {
    TL_WRITING,
    TL_DELETING,  /* What is replaced. */
    TL_PUBLISHING /* The nodes are the new ones alone, and may have their metadata. */
} tl_output_phase;

typedef enum tl_output_role {
    TL_ONLOOKER,
    TL_OWNER,
    TL_HELPER, /* It writes to the stage of another's claim. */
    TL_PRIVATE /* It has a private stage. */
} tl_output_role;

/* What tl_output_inspect has found. A claim of version 1 has only `nodes` and `work`. */
typedef struct tl_claim {
    const tl_json *json; /* NULL if there is none. */
    tl_generation generation;
    const char *id, *owner;
    const tl_json *nodes, *work;
    tl_output_phase phase;
    bool is_in_place;
} tl_claim;

struct tl_output {
    tl_arena *arena; /* It holds all the rest. */
    const tl_output_ops *ops;
    const tl_kvstore *target; /* A folder. */
    const tl_kvstore *home;   /* What has TL_WORK_FOLDER: the target, except for a draft. */
    const tl_kvstore *work;   /* That folder. */
    /* Shows the target until it is claimed, and then the stage, under the same keys. */
    const tl_kvstore *store;

    tl_claim claim;   /* As found or written. */
    bool is_live;     /* The claim that was found has a holder that is, or may well be, at work. */
    const char *heir; /* Optional. An owner whose claim is ours to take even so. */

    tl_output_role role;
    const char *id;           /* Of the stage. It stays the same when work is resumed. */
    const char *owner;        /* New with each tl_output_claim. */
    const char *stage;        /* The stage's folder in the target, or "" if writes go in place. */
    const tl_json *displaced; /* The ids of earlier stages whose writes may yet arrive in place. */
    bool has_lease;
    bool is_leaving; /* It has tried to delete its claim, so the lack of that shows no successor. */
    int64_t staged_keys; /* How many there were when publishing began, if that has been counted. */
    const char *witness; /* NULL, or a key of `work` that is there until the owner is displaced. */
    bool shares_keys;    /* Other helpers may rely on a key that this one has created. */
    tl_kv *draft;        /* While there is one, it has the stage's keys in place of the target. */
    void *own;           /* For `ops`. */

    /* The job sets these: the first two before it claims, and the rest before it publishes. */
    const char *message; /* Optional. For the store's log. */
    const tl_json *new_nodes, *old_nodes;
    const char *root;              /* The key whose change is the moment of publication. */
    const tl_generation *if_equal; /* Optional. The generation that it must still have. */

    /* For a private stage. */
    const char *file; /* NULL, or the name of the one file in the target that it stands for. */
    const tl_kvstore *side; /* A folder for what is not yet part of the target. */
    const char *rival;      /* Optional. The old root, if that has another key. */
    const tl_generation *rival_if_equal;
    tl_key_test was_own; /* In place of `old_nodes`: whether a key of the target is to go. */
    const void *old;     /* Its argument. */
    tl_table stale;      /* Folders in `side` that are to go as well. */
};

/* ---- output.c ---- */

/* `out` must stay where it is. */
tl_code tl_output_open(tl_arena *arena, const tl_kvstore *target, tl_output *out, tl_error *err);

/* The same for a private stage, which seems empty and takes each key once. Where the store cannot
 * replace in one step, the output is in place and has to be claimed. */
tl_code tl_output_open_private(tl_arena *arena, const tl_kvstore *target, const char *file,
                               tl_output *out, tl_error *err);
tl_code tl_output_begin(tl_output *output, tl_error *err);

/* For a job that will write a private stage, before all else: the output turns to one in place if
 * the target cannot be replaced in one step after all. */
tl_code tl_output_adapt(tl_output *output, tl_error *err);
tl_code tl_output_turn_in_place(tl_output *output, tl_error *err);

/* Whether writes go straight to the target, so that what they replace has to be deleted first. */
bool tl_output_is_in_place(const tl_output *output);

/* Takes the claim as tl_output_inspect found it, even a live one, or fails with TL_ABORTED. With an
 * `id` it resumes that stage. `work`, which may be NULL, is for the job that resumes this one. */
tl_code tl_output_claim(tl_output *output, const char *id, const tl_json *work, tl_error *err);

/* Writes to the stage `id` of the claim that was read, which stays another's. */
tl_code tl_output_join(tl_output *output, const char *id, tl_error *err);

/* Confirms the writes so far and makes them last. Call it before recording them as done. */
tl_code tl_output_save(const tl_output *output, tl_error *err);

/* Ends the writing of data, also for helpers, and records `work`. */
tl_code tl_output_seal(tl_output *output, const tl_json *work, tl_error *err);

/* On success the claim is gone. */
tl_code tl_output_publish(tl_output *output, tl_error *err);

/* Ends the job's part, whose outcome so far is `code`, and returns the final outcome: TL_ABORTED in
 * place of any failure if the claim was lost. An unpublished stage stays if it has `work`. */
tl_code tl_output_end(tl_output *output, tl_code code, tl_error *err);

/* For a key of someone else's that a private stage needs. */
tl_code tl_output_fail_in_the_way(const tl_output *output, const char *key, tl_error *err);

/* Calls `step` as part of an operation that cannot be cancelled. */
tl_code tl_run_steadily(tl_step step, void *arg, tl_error *err);

/* Calls the steps, which end in NULL: on a service all at once, and elsewhere in order. Of several
 * failures it reports the first in that order. At most one step may use the output's arena. */
tl_code tl_output_run_together(const tl_output *output, const tl_step *steps, void *arg,
                               tl_error *err);

/* tl_nodes_announce, and tl_output_confirm in the same round trip. */
tl_code tl_output_announce_and_confirm(const tl_output *output, const tl_json *nodes,
                                       tl_error *err);

/* ---- claim.c ---- */

enum { TL_OUTPUT_ID_DIGITS = 16 };

const char *tl_output_new_id(tl_arena *arena);
bool tl_is_output_id(const char *text);

tl_code tl_claim_read(tl_arena *arena, const tl_output *output, tl_claim *out, tl_error *err);

/* Reads `claim`, and sets `is_live`. If its holder cannot be seen from here, this waits until the
 * lease is renewed or has run out. */
tl_code tl_output_inspect(tl_output *output, tl_error *err);

/* Fails with TL_ALREADY_EXISTS, naming the holder. `advice` is a sentence. */
tl_code tl_output_fail_live(const tl_output *output, const char *advice, tl_error *err);
tl_code tl_output_fail_lost(const tl_output *output, tl_error *err);

/* These fail with TL_ABORTED if the claim is lost. A helper loses it when the stage is sealed, and
 * any thread may check while none changes the claim. */
tl_code tl_output_check(const tl_output *output, tl_error *err);
tl_code tl_claim_write(tl_output *output, tl_output_phase phase, const tl_json *nodes,
                       const tl_json *work, tl_error *err);
tl_code tl_claim_delete(tl_output *output, tl_error *err);

/* The same, for a caller that has confirmed the claim after its last write. */
tl_code tl_claim_delete_confirmed(tl_output *output, tl_error *err);

static inline tl_code tl_output_update(tl_output *output, const tl_json *work, tl_error *err)
{
    return tl_claim_write(output, output->claim.phase, output->claim.nodes, work, err);
}

/* Takes the holder's name out of the claim that was read, if that has this owner. */
tl_code tl_output_release(tl_output *output, const char *owner, tl_error *err);

/* Deletes from the work folder what the present claim does not name. That revokes all other fences,
 * so after a success no earlier owner can change anything. */
tl_code tl_output_collect(const tl_output *output, tl_error *err);

/* ---- holder.c ---- */

/* A holder that cannot be seen counts as dead once it has not renewed its lease for so long. */
extern double tl_claim_lease_seconds;

/* Renews the owner's lease in the background, until tl_holder_end. That takes any text, or NULL. */
tl_code tl_holder_begin(const tl_output *output, tl_error *err);
void tl_holder_end(const char *owner);

/* The member "holder" of a claim of this process. */
const tl_json *tl_holder_to_json(tl_arena *arena);

tl_code tl_holder_is_live(const tl_output *output, bool *out, tl_error *err);

/* ---- store.c ---- */

tl_code tl_output_create_store(tl_output *output, tl_error *err);

/* The start of a writer that differs from another only in its `commit`. It comes from malloc. */
typedef struct tl_wrapping_writer {
    tl_writer base;
    tl_writer *inner; /* May be NULL when it is destroyed. */
} tl_wrapping_writer;

tl_code tl_wrapped_append(tl_writer *base, const char *data, int64_t size, tl_error *err);
tl_code tl_wrapped_append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                                 tl_error *err);
tl_code tl_wrapped_patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err);
void tl_wrapped_hold(tl_writer *base, int64_t size);
void tl_wrapped_destroy(tl_writer *base);

#define TL_WRAPPING_OPS                                                                            \
    .append = tl_wrapped_append, .append_stored = tl_wrapped_append_stored,                        \
    .patch_start = tl_wrapped_patch_start, .destroy = tl_wrapped_destroy, .hold = tl_wrapped_hold

/* ---- commit.c, for stores with atomic commits ---- */

extern const tl_output_ops tl_committing_output, tl_streaming_output;

/* ---- draft.c, for stores that keep their versions ---- */

extern const tl_output_ops tl_draft_output;

/* Call it right after tl_output_open. The job then makes one version. */
tl_code tl_output_use_draft(tl_output *output, tl_error *err);

static inline bool tl_output_is_draft(const tl_output *output)
{
    return output->ops == &tl_draft_output;
}

/* ---- in_place.c, for the rest ---- */

extern const tl_output_ops tl_in_place_output;

/* These two take keys with the target's path. The first is `begin_write` with a fence. The second
 * deletes and releases `*object` if that is a displaced job's. */
tl_code tl_in_place_fence(tl_output *output, const char *key, const tl_write_options *options,
                          tl_writer **out, tl_error *err);
tl_code tl_in_place_screen(tl_output *output, const char *key, tl_object **object, tl_error *err);

/* Deletes keys that were listed. `is_confirmed` says that the claim has been seen to hold since. */
tl_code tl_in_place_delete(tl_output *output, tl_node_keys batch, bool is_confirmed, tl_error *err);

/* Notes that the claim held at this monotonic time or later, for an output of any kind. */
void tl_in_place_note_look(const tl_output *output, double time);

/* tl_output_check, which also confirms the writes so far. */
tl_code tl_output_confirm(const tl_output *output, tl_error *err);

/* ---- clear.c ---- */

/* In place: deletes `old_nodes`, and then records `work`. */
tl_code tl_output_clear(tl_output *output, const tl_json *work, tl_error *err);

#endif
