/* What the parts of the copy job share.
 *
 * A copy is a list of items, arrays and groups. Each array is filled in one pass, or in several
 * through temporary arrays. A pass is cut into blocks of whole chunks, which all have numbers in
 * one sequence; resuming is knowing which of those are done. Positions here start at 0.
 */
#ifndef TL_OPS_COPY_COPY_H
#define TL_OPS_COPY_COPY_H

#include "ops/image/labels.h"
#include "ops/source.h"
#include "ops/target/target.h"

enum { TL_MOST_PASSES = 6 };

typedef struct tl_copy_pass {
    struct tl_item *item;
    int64_t block[TL_MAX_RANK];
    int64_t chunk[TL_MAX_RANK]; /* Of the temporary array that it fills, unless it is the last. */
    int64_t first, count;       /* The numbers of its blocks. */
    /* For a sparse array: the box around what is stored in each block, as its lower bounds and then
     * its upper ones. Blocks without any have no number. */
    const int64_t **hulls;
    const tl_array *from, *to;
} tl_copy_pass;

/* What opens an item's arrays again. See handles.c. */
typedef struct tl_handles {
    bool closes;    /* Otherwise they stay open from the design on. */
    tl_arena arena; /* Holds them while they are open. */
    tl_latch latch; /* Held while they are opened. */
    int users;      /* Under the lock. */
    const tl_array *source_outline, *values_outline;
    const tl_json *new_metadata;
    tl_json *new_attributes;
    /* Of the source. `metadata` is NULL if that stays open. */
    const char *metadata, *spec;
    const tl_format *format;
    tl_context *context;
    bool fill_missing;
} tl_handles;

/* Unless an array's item is open, `original` may lack `stored`, `target` may have only the metadata
 * and the attributes, and the arrays may be outlines. */
typedef struct tl_item {
    const char *name;   /* In the source. The root's is "". */
    const char *folder; /* In the target. */
    struct tl_item *parent;
    tl_json *attributes; /* Of a group. NULL for an array, which has all the rest. */
    tl_original original;
    const tl_json *selection; /* In place of the copy's, for a level of an image. May be NULL. */
    const tl_kvstore *store;  /* Of the source. May be NULL. */
    tl_handles handles;
    uint64_t source_digest, member_digest, design_digest;
    bool is_coordinate; /* It is named after its one dimension. */
    const char *tensor; /* Its name in a checkpoint that the target will hold, or NULL. */
    bool is_tensor;     /* Of a checkpoint in the source. */
    tl_target target;
    const tl_array *values;                           /* The target's source as the new type. */
    const tl_json *virtual_metadata, *virtual_chunks; /* In place of those of `target`. */
    _Atomic int64_t changed;
    tl_arena arena; /* Holds what threads make for it. */
    /* From tl_copy_scan. */
    uint64_t fingerprint;
    bool is_probed;              /* It is a view of arrays in a store that cannot be listed. */
    uint64_t probed_fingerprint; /* Then this is of the chunks that it reads. */
    bool is_unscanned;           /* It has no fingerprint. See the copy's `skips_scan`. */
    bool is_sparse, is_scattered;
    tl_builder boxes; /* For tl_copy_next_stored. */
    int pass_count;
    tl_copy_pass *passes;
} tl_item;

/* Sorted ranges of numbers that do not touch. */
typedef struct tl_ranges {
    struct {
        int64_t first, end;
    } *list;
    size_t count, capacity;
} tl_ranges;

typedef enum tl_copy_step { TL_BEGIN, TL_PART, TL_FINISH, TL_RELEASE, TL_WHOLE } tl_copy_step;

typedef struct tl_copy {
    tl_job base;
    const char *target, *options;
    tl_wanted wanted;
    const tl_json *part;
    const tl_json *max_shard_size; /* That option, or NULL. */
    const char *claim;             /* The owner that the step "begin" reported, or NULL. */
    tl_copy_step step;
    bool holds; /* The claim stays live after the step "begin". */
    bool is_virtual;
    bool is_nested, reads_once; /* See tl_copy_nested. */

    tl_job_source input;
    const tl_kvstore *source_store;
    int64_t log_count; /* Of the stored pieces of the log of reads. */
    /* A scan of a server that cannot list would ask for each chunk a second time. So the chunks
     * that are read are logged instead, and a copy that resumes asks for those. */
    bool may_skip_scan, skips_scan;
    bool is_consolidated;
    bool converts_image;
    tl_member root;
    tl_labels_owner owner;
    tl_json *folders; /* All that the groups of the source have, members or not. */
    size_t count, capacity;
    tl_item **items; /* A group comes before its members. */
    int64_t array_count;
    tl_table outline_drivers;
    tl_destination place;
    const tl_json *volume; /* The scales together, where there are several. */
    tl_outline *outline;   /* If the whole target will be a checkpoint. */
    tl_json *warnings;

    const char *id; /* Of this attempt and those that resume it. */
    bool resumed, is_full;
    /* Unfinished work that has another design, and records no version of the defaults, is tried
     * again by a job that has their first version. */
    bool meets_first_defaults, has_first_defaults;
    bool is_outdated; /* It has failed because its source changed. */
    const tl_kvstore *temporary_store;
    const char *temporary_folder;
    /* Under the lock. */
    tl_ranges done;
    int64_t objects; /* That those blocks have stored in the target, or -1 if that is not known. */
    bool unrecorded, recording;
    double started, recorded;
    atomic_bool is_draining; /* All blocks of the present passes have been begun. */
    _Atomic int64_t bytes_converted, bytes_moved, bytes_resumed, bytes_referenced;
} tl_copy;

/* Adds a warning about an item. */
void tl_copy_warn(tl_copy *copy, const tl_item *item, const char *sentence);

/* Names the item in the error, if `code` is one. Returns `code`. */
tl_code tl_item_wrap(const tl_item *item, tl_code code, tl_error *err);

/* ---- items.c ---- */

/* Opens the source and the destination, lists the items and designs them. It writes nothing. */
tl_code tl_copy_gather(tl_copy *copy, tl_error *err);

/* The second makes the item too. Its parent is the nearest group that has its folder. */
tl_code tl_copy_append_item(tl_copy *copy, tl_item *item, tl_error *err);
tl_code tl_copy_add_item(tl_copy *copy, const char *name, tl_item **out, tl_error *err);

/* Adds an array as the last item, in place of any with its name. */
tl_code tl_copy_put_array(tl_copy *copy, const char *name, const tl_original *original,
                          tl_item **out, tl_error *err);

/* ---- image.c ---- */

/* Where the target needs it, replaces the items of an image with its levels as the target has them,
 * already narrowed, and sets `converts_image`. */
tl_code tl_copy_convert_image(tl_copy *copy, tl_member root, tl_error *err);

/* Warns if an open item is an image with a position, and becomes a plain array. */
tl_code tl_copy_warn_of_position(tl_copy *c, tl_item *item, tl_error *err);

/* ---- handles.c ---- */

/* Sets `values`, a view of the array as the target's type. */
tl_code tl_item_cast(tl_arena *arena, tl_item *item, const tl_array *array, const tl_dtype *dtype,
                     bool lossy, tl_error *err);

/* Gives a new item its source, which `holder` holds. It may take that arena over. */
tl_code tl_item_adopt_source(tl_copy *copy, tl_item *item, const tl_original *original,
                             tl_arena *holder, tl_error *err);

/* Opens the item for the first time, and so designs its target. */
tl_code tl_item_design(tl_copy *copy, tl_item *item, tl_error *err);

/* Any threads may open it from then on. Close it after each success; that returns `code`. */
tl_code tl_item_open(tl_copy *copy, tl_item *item, tl_error *err);
tl_code tl_item_close(tl_item *item, tl_code code);

/* Sets where its first pass reads and where its last one writes. */
void tl_item_connect(tl_item *item);

/* ---- checkpoint.c ---- */

/* Finds the tensors of checkpoints, and gives each manifest the form that the target needs. */
tl_code tl_copy_adapt_checkpoints(tl_copy *copy, tl_error *err);

/* ---- scan.c ---- */

/* Finds where each item's source is stored, and a number that changes with any of its objects. */
tl_code tl_copy_scan(tl_copy *copy, tl_error *err);

/* Only the first of those, for one item, whose source may be any view. */
tl_code tl_copy_scan_view(tl_item *item, tl_error *err);

/* The next box of a sparse item that may hold more than the fill value. `*at` starts as 0. */
bool tl_copy_next_stored(const tl_item *item, size_t *at, tl_box *box);

uint64_t tl_fingerprint(uint64_t seed, const void *data, size_t size);

/* ---- plan.c ---- */

/* The bytes that one block of the item may hold in memory. */
int64_t tl_copy_limit(const tl_copy *copy, const tl_item *item);

/* Chooses the item's passes, and the shapes of their blocks and chunks. */
tl_code tl_copy_plan(tl_copy *copy, tl_item *item, tl_error *err);

/* Numbers the blocks of all passes. */
tl_code tl_copy_number(tl_copy *copy, tl_error *err);

/* What there is to copy in the block at this position in its pass. */
void tl_pass_box(const tl_copy_pass *pass, int64_t index, tl_box *box);
int64_t tl_item_bytes(const tl_item *item, const tl_box *box);

static inline bool tl_pass_is_last(const tl_copy_pass *pass)
{
    return pass == &pass->item->passes[pass->item->pass_count - 1];
}

/* ---- state.c ---- */

/* Claims the unfinished copy at the destination, or joins it for a part, if it is this one, and
 * sets `resumed`. Another is an error unless it may be overwritten. */
tl_code tl_copy_resume(tl_copy *copy, tl_error *err);

/* Whether the copy with this member "work" has logged its reads. */
bool tl_copy_was_logged(const tl_json *work);

/* Sets the digests of an item that is open. */
void tl_copy_digest(const tl_copy *copy, tl_item *item);

/* The member "work" of the claim. */
const tl_json *tl_copy_work(tl_copy *copy);

bool tl_copy_is_done(tl_copy *copy, int64_t first, int64_t count);

/* Notes a block that is durable, with the objects that it has stored in the target, and now and
 * then records all of those. */
tl_code tl_copy_note_done(tl_copy *copy, int64_t number, int64_t objects, tl_error *err);
tl_code tl_copy_record(tl_copy *copy, tl_error *err);
tl_code tl_copy_record_part(tl_copy *copy, int64_t number, int64_t objects, tl_error *err);

/* ---- lost.c. Both look at the finished blocks of the item's last pass. ---- */

/* Adds the objects that the target has of them. */
tl_code tl_copy_count_objects(tl_copy *copy, const tl_item *item, int64_t *count, tl_error *err);

/* Sets `lost` for each block of the pass that lacks an object which it may have stored. */
tl_code tl_copy_find_lost(tl_copy *copy, const tl_item *item, bool *lost, tl_error *err);

/* ---- temporary.c ---- */

/* For the work on a target that is one file. */
const char *tl_usual_temporary_folder(void);

/* Names the attempt `id`, or a new one if that is NULL, and finds the place of its temporary
 * arrays.
 */
tl_code tl_copy_identify(tl_copy *copy, const char *id, tl_error *err);

/* The array that a pass fills is whole only while its mark is there. */
tl_code tl_temporary_mark(tl_copy *copy, const tl_copy_pass *pass, tl_error *err);
tl_code tl_temporary_is_marked(const tl_copy *copy, const tl_copy_pass *pass, bool *out,
                               tl_error *err);

/* Sets `to`, and the next pass's `from`. */
tl_code tl_temporary_open(tl_copy *copy, tl_copy_pass *pass, tl_error *err);

/* With a NULL `pass`, all of them. */
tl_code tl_temporary_erase(tl_copy *copy, const tl_copy_pass *pass, tl_error *err);

/* Whether a pass is yet to be read from, or to be done. */
bool tl_pass_is_needed(tl_copy *copy, const tl_copy_pass *pass);

/* ---- blocks.c. Call these through tl_copy_within_limits. ---- */

tl_code tl_copy_within_limits(tl_copy *copy, tl_step body, tl_error *err);

/* Reads all that changes its type, to find a value that does not fit. */
tl_code tl_copy_rehearse(void *copy, tl_error *err);
tl_code tl_copy_blocks(void *copy, tl_error *err);
tl_code tl_copy_part(void *copy, tl_error *err);

/* Adds a pass to the progress. */
void tl_copy_expect(tl_copy *copy, const tl_copy_pass *pass, bool all_done);

/* Copies what is left of one pass, once those before it are done. */
tl_code tl_copy_run_pass(tl_copy *copy, tl_copy_pass *pass, tl_error *err);

/* ---- nested.c ---- */

/* Fills a target that another job has designed in the place that it has claimed, under that job's
 * budget. Nothing is recorded or published. */
typedef struct tl_nested_copy {
    tl_job *job;
    const tl_destination *place;
    const tl_original *source;
    const tl_target *target;
    /* A temporary array is used wherever a chunk of the source would otherwise be read twice, and
     * not only where that pays. */
    bool reads_once;
    /* Is given the last temporary array, if there is one, and may fill the target from it. */
    tl_code (*take_over)(void *arg, const tl_array *temporary, bool *is_done, tl_error *err);
    void *arg;
} tl_nested_copy;

tl_code tl_copy_nested(const tl_nested_copy *nested, tl_error *err);

/* ---- file.c ---- */

/* For a format of single files. The second is for tl_copy_within_limits. */
tl_code tl_copy_design_file(tl_copy *copy, tl_item *item, const tl_wanted *wanted, tl_error *err);
tl_code tl_copy_file(void *copy, tl_error *err);

/* Adds all items to the progress. */
void tl_copy_expect_file(tl_copy *copy);

/* For a format that keeps only text: other values become their JSON. */
tl_json *tl_attributes_as_text(tl_arena *arena, const tl_json *attributes);

/* The item's name in a target that is a container. */
const tl_json *tl_copy_member_name(tl_copy *copy, const tl_item *item);

/* ---- shards.c ---- */

/* Fails unless the target can take the option "max_shard_size". */
tl_code tl_copy_check_shards(const tl_copy *copy, tl_error *err);

/* In place of tl_copy_file. */
tl_code tl_copy_shards(void *copy, tl_error *err);

/* ---- virtual.c ---- */

/* These fail if the options, or the target, rule out the option "virtual". */
tl_code tl_copy_check_virtual(const tl_json *options, tl_error *err);
tl_code tl_copy_check_virtual_target(const tl_copy *copy, tl_error *err);

/* Stages the chunks of all arrays, and sets their virtual metadata. */
tl_code tl_copy_references(tl_copy *copy, tl_error *err);

/* ---- report.c ---- */

tl_code tl_copy_report(tl_copy *copy, bool finished, tl_future *future, tl_error *err);

#endif
