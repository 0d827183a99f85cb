/* What the parts of the `icechunk` store share.
 *
 * The file `repo` names each branch's snapshot. A snapshot has the metadata of every node, and for
 * an array the manifests, which say where its chunks lie. Only `repo` ever changes: a commit writes
 * new files, and then replaces that on the condition that nobody else has.
 */
#ifndef TL_STORES_ICECHUNK_PARTS_H
#define TL_STORES_ICECHUNK_PARTS_H

#include "kv/commit.h"
#include "kv/version.h"
#include "runtime/latch.h"
#include "stores/icechunk/flatbuffer.h"
#include "stores/icechunk/history.h"

#define TL_ICECHUNK_REPO "repo"
#define TL_ICECHUNK_MAIN "main"
#define TL_ICECHUNK_METADATA "zarr.json"
#define TL_ICECHUNK_CONTAINERS "virtual_chunk_containers" /* In the configuration. */
#define TL_ICECHUNK_MOST_SHARED (256 * TL_KIB) /* A larger chunk gets a file of its own. */

typedef struct tl_icechunk {
    union {
        tl_kv kv;
        tl_versioned_kv versioned;
    };
    const tl_kvstore *base;
    const char *identity; /* The same for all branches and versions. */
    /* What the spec names: a branch or a tag, or without a `label` a snapshot. */
    tl_icechunk_label_kind label_kind;
    const char *label;
    tl_icechunk_id snapshot_id;
    tl_latch committing, loading_snapshot, loading_manifests[32];
    /* Under its lock. */
    struct tl_icechunk_repo *last_repo;
    struct tl_icechunk_snapshot *last_snapshot;
    tl_icechunk_id resolved_id;
    bool is_resolved; /* For good. */
    /* What virtual chunks have led to. The table is under its own lock, and the rest under the
     * latch. */
    tl_table followed;
    tl_latch following;
    tl_arena followed_arena;
    const struct tl_places *places;
} tl_icechunk;

#define tl_icechunk_damaged(err, ...) tl_fail(err, TL_DATA_LOSS, __VA_ARGS__)

/* ---- Ids, and the files other than chunks (file.c) ---- */

extern const tl_icechunk_id tl_icechunk_first_snapshot;

tl_icechunk_id tl_icechunk_new_id(void);

static inline int tl_icechunk_id_compare(const tl_icechunk_id *a, const tl_icechunk_id *b)
{
    return memcmp(a, b, sizeof *a);
}

/* For qsort and bsearch over structs that start with an id. */
int tl_icechunk_by_id(const void *a, const void *b);

/* As the header of a file numbers them. A chunk's has none. */
typedef enum tl_icechunk_file_kind {
    TL_ICECHUNK_CHUNK_FILE,
    TL_ICECHUNK_SNAPSHOT_FILE = 1,
    TL_ICECHUNK_MANIFEST_FILE = 2,
    TL_ICECHUNK_LOG_FILE = 4,
    TL_ICECHUNK_REPO_FILE = 6
} tl_icechunk_file_kind;

typedef struct tl_icechunk_path {
    char text[64];
} tl_icechunk_path;
tl_icechunk_path tl_icechunk_path_of(tl_icechunk_file_kind kind, const tl_icechunk_id *id);

/* Opens a file that never changes and must exist, outside any transaction. Errors do not name it.
 */
tl_code tl_icechunk_open_file(const tl_icechunk *db, const char *path, tl_access access,
                              tl_object **out, tl_error *err);

/* The arena holds the FlatBuffer of a whole file. */
tl_code tl_icechunk_unwrap(tl_arena *arena, tl_icechunk_file_kind kind, tl_bytes file, tl_fb *out,
                           tl_error *err);
tl_code tl_icechunk_read_object(tl_arena *arena, tl_object *object, tl_bytes *out, tl_error *err);
tl_code tl_icechunk_read_file(const tl_icechunk *db, tl_arena *arena, tl_icechunk_file_kind kind,
                              const char *path, tl_fb *out, tl_error *err);

/* Finishes and frees the builder. `out->data` is from malloc, or NULL after a failure. */
tl_code tl_icechunk_wrap(tl_fb_builder *builder, tl_fb_ref root, tl_icechunk_file_kind kind,
                         tl_room *out, tl_error *err);

/* Icechunk refuses a whole file for one string that is not UTF-8. `what` names the text. */
tl_code tl_icechunk_check_text(const char *text, const char *what, tl_error *err);

/* ---- Snapshots (snapshot.c) ---- */

typedef struct tl_icechunk_node_id {
    unsigned char bytes[8];
} tl_icechunk_node_id;

typedef struct tl_icechunk_extent {
    uint32_t from, to;
} tl_icechunk_extent;

/* The box of an array's chunks for which one manifest counts. No two overlap. */
typedef struct tl_icechunk_split {
    tl_icechunk_id manifest;
    uint32_t ref_count; /* This and the size are those of the whole file. */
    uint64_t file_size;
    const tl_icechunk_extent *box;
    uint32_t reach; /* The furthest end, along the first dimension, of it and those before it. */
} tl_icechunk_split;

typedef struct tl_icechunk_dimension {
    uint64_t length;
    uint32_t chunk_count;
    const char *name; /* May be NULL. */
} tl_icechunk_dimension;

typedef struct tl_icechunk_node {
    const char *path; /* Without the leading slash. */
    tl_icechunk_node_id id;
    tl_bytes metadata;
    bool is_array, has_names;
    int rank;
    const tl_icechunk_dimension *dimensions;
    const tl_icechunk_split *splits; /* When read, in the order of their first dimension. */
    size_t split_count;
    /* In a draft: the indexes of the chunks that the commit changes, in order. */
    const uint32_t *touched;
    size_t touched_count;
    bool is_implied; /* A group that the commit adds above a new node. */
} tl_icechunk_node;

typedef struct tl_icechunk_snapshot {
    tl_kv_version base;
    tl_icechunk_version version;
    const tl_icechunk_id *parent; /* Only in version 1 of the format. */
    tl_icechunk_node *nodes;      /* In the order of tl_icechunk_by_path. */
    size_t node_count;
} tl_icechunk_snapshot;

/* For qsort over nodes. A node's descendants follow it directly. */
int tl_icechunk_by_path(const void *a, const void *b);

/* The position of the first node whose path is not less than the first `length` bytes of `path`. */
size_t tl_icechunk_seek_node(const tl_icechunk_node *nodes, size_t count, const char *path,
                             size_t length);

/* The node with that path, or NULL. */
const tl_icechunk_node *tl_icechunk_find_node(const tl_icechunk_node *nodes, size_t count,
                                              const char *path, size_t length);

bool tl_icechunk_box_holds(const tl_icechunk_extent *box, int rank, const uint32_t *index);
const tl_icechunk_split *tl_icechunk_find_split(const tl_icechunk_node *node,
                                                const uint32_t *index);

/* With a NULL id it gives an empty one, for a repository that does not exist yet. */
tl_code tl_icechunk_snapshot_load(tl_icechunk *db, const tl_icechunk_id *id,
                                  tl_icechunk_snapshot **out, tl_error *err);
void tl_icechunk_snapshot_release(tl_icechunk_snapshot *snapshot);

/* The same, held by the arena. */
tl_code tl_icechunk_snapshot_hold(tl_icechunk *db, tl_arena *arena, const tl_icechunk_id *id,
                                  const tl_icechunk_snapshot **out, tl_error *err);

/* `out` is as for tl_icechunk_wrap. */
tl_code tl_icechunk_snapshot_encode(const tl_icechunk_version *version,
                                    const tl_icechunk_node *nodes, size_t count, tl_room *out,
                                    tl_error *err);

/* ---- Keys and Zarr's metadata (keys.c) ---- */

typedef struct tl_icechunk_key {
    size_t path_length; /* The key starts with its node's path. */
    bool is_chunk;
    int rank;
    uint32_t index[TL_MAX_RANK];
} tl_icechunk_key;

/* False for a key that no repository can hold. */
bool tl_icechunk_key_parse(const char *key, tl_icechunk_key *out);

/* For a key that is to get a value. */
tl_code tl_icechunk_key_check(const char *key, tl_error *err);

/* Reads one coordinate at `*text`, and moves past it. */
bool tl_icechunk_parse_coordinate(const char **text, uint32_t *out);

/* Sets the members of a node that follow from its metadata. */
tl_code tl_icechunk_describe_node(tl_arena *arena, tl_icechunk_node *node, tl_error *err);

/* ---- Manifests (manifest.c) ---- */

typedef enum tl_icechunk_ref_kind {
    TL_ICECHUNK_ABSENT,
    TL_ICECHUNK_INLINE,
    TL_ICECHUNK_NATIVE,
    TL_ICECHUNK_VIRTUAL
} tl_icechunk_ref_kind;

/* Where a value lies. */
typedef struct tl_icechunk_ref {
    tl_icechunk_ref_kind kind;
    tl_icechunk_id file; /* Of a native one. */
    int64_t offset, size;
    const char *data; /* Of an inline one. */
    /* Of a virtual one. The file must have the ETag, or be no later than the time, if either is
     * given. */
    const char *location, *etag;
    uint32_t modified;
} tl_icechunk_ref;

typedef struct tl_icechunk_manifest tl_icechunk_manifest;

/* Reads the references of one array in one manifest. It may be copied for another thread. */
typedef struct tl_icechunk_cursor {
    const tl_icechunk *db;
    tl_icechunk_manifest *manifest;
    tl_fb fb;
    tl_fb_vector refs; /* In the order of their indexes. */
    int rank;
} tl_icechunk_cursor;

/* Room for a location that is stored compressed. */
typedef struct tl_icechunk_location {
    char text[TL_MAX_KEY];
} tl_icechunk_location;

/* Manifests are cached. Whatever the outcome, close the cursor, which also reports the damage that
 * the calls below have met. */
tl_code tl_icechunk_cursor_open(tl_icechunk *db, const tl_icechunk_node *node,
                                const tl_icechunk_split *split, tl_icechunk_cursor *out,
                                tl_error *err);
tl_code tl_icechunk_cursor_close(tl_icechunk_cursor *cursor, tl_code code, tl_error *err);

const uint32_t *tl_icechunk_cursor_index(tl_icechunk_cursor *cursor, uint32_t position);

/* The same in a pass over all, which checks their order. `*previous` starts as NULL. */
const uint32_t *tl_icechunk_cursor_next(tl_icechunk_cursor *cursor, uint32_t position,
                                        const uint32_t **previous);

/* Without `room` a location is left empty. */
tl_code tl_icechunk_cursor_ref(tl_icechunk_cursor *cursor, uint32_t position,
                               tl_icechunk_location *room, tl_icechunk_ref *out, tl_error *err);

/* The position of the first index whose first `rank` coordinates are not less than those. */
uint32_t tl_icechunk_cursor_seek(tl_icechunk_cursor *cursor, const uint32_t *index, int rank);

int tl_icechunk_index_compare(const uint32_t *a, const uint32_t *b, int rank);

/* Drops one manifest from the cache, or with NULL all of the store's. */
void tl_icechunk_forget_manifest(const tl_icechunk *db, const tl_icechunk_id *id);

/* Consecutive references to one file share its strings. Zero it. */
typedef struct tl_icechunk_ref_writer {
    tl_fb_builder builder;
    tl_fb_ref location, etag;
} tl_icechunk_ref_writer;

tl_fb_ref tl_icechunk_ref_encode(tl_icechunk_ref_writer *writer, const uint32_t *index, int rank,
                                 const tl_icechunk_ref *ref);

/* Leaves out a location that is stored compressed. */
tl_icechunk_ref tl_icechunk_ref_decode(tl_fb *fb, tl_fb_table table);

/* Ends a manifest of one array, and frees the writer and the list. */
tl_code tl_icechunk_manifest_encode(tl_icechunk_ref_writer *writer, tl_builder *refs,
                                    const tl_icechunk_id *id, const tl_icechunk_node *node,
                                    tl_room *out, tl_error *err);

/* ---- Values (value.c, virtual.c, list.c) ---- */

/* Calls `take` with the reference of a key, which lasts as long as that call. */
typedef tl_code (*tl_icechunk_ref_taker)(void *arg, const tl_icechunk_ref *ref, tl_error *err);
tl_code tl_icechunk_look_up(tl_icechunk *db, const tl_icechunk_snapshot *snapshot, const char *key,
                            tl_icechunk_ref_taker take, void *arg, tl_error *err);

/* Equal generations mean equal content. */
tl_generation tl_icechunk_generation(const tl_icechunk_ref *ref);

/* Moves what a reference points to into `room`, which has tl_icechunk_ref_room bytes. */
size_t tl_icechunk_ref_room(const tl_icechunk_ref *ref);
void tl_icechunk_ref_move(tl_icechunk_ref *ref, char *room);

/* NULL for a reference that is absent. */
tl_code tl_icechunk_value_open(tl_icechunk *db, const tl_icechunk_ref *ref, tl_object **out,
                               tl_error *err);

/* The reference behind an object, if the repository can use that as it is. Otherwise NULL. */
const tl_icechunk_ref *tl_icechunk_shared_ref(const tl_icechunk *db, const tl_object *object);

/* Opens the range that a virtual reference leads to. */
tl_code tl_icechunk_follow(tl_icechunk *db, const tl_icechunk_ref *ref, tl_access access,
                           tl_object **out, tl_error *err);

/* A file's URL as a virtual reference spells it. */
tl_code tl_icechunk_location_of(tl_arena *arena, const tl_kvstore *store, const char **out,
                                tl_error *err);

tl_code tl_icechunk_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);

/* ---- The file `repo` (repo.c, repo_encode.c) ---- */

typedef struct tl_icechunk_commit_info {
    tl_icechunk_version version;
    int32_t parent; /* A position, or -1. */
} tl_icechunk_commit_info;

typedef struct tl_icechunk_repo {
    tl_kv_version base;
    tl_validator validator;
    tl_bytes file;
    tl_fb fb;
    tl_icechunk_commit_info *commits; /* In the order of their ids. */
    size_t commit_count;
    tl_icechunk_label *labels[2]; /* Branches, and tags. */
    size_t label_counts[2];
} tl_icechunk_repo;

/* The slots of its tables. */
enum {
    TL_REPO_VERSION,
    TL_REPO_TAGS,
    TL_REPO_BRANCHES,
    TL_REPO_DELETED_TAGS,
    TL_REPO_SNAPSHOTS,
    TL_REPO_STATUS,
    TL_REPO_METADATA,
    TL_REPO_UPDATES,
    TL_REPO_EARLIER_UPDATES,
    TL_REPO_CONFIG,
    TL_REPO_ENABLED_FLAGS,
    TL_REPO_DISABLED_FLAGS,
    TL_REPO_EXTRA,
    TL_REPO_WRITER_FEATURES
};
enum { TL_INFO_ID, TL_INFO_PARENT, TL_INFO_TIME, TL_INFO_MESSAGE };
enum { TL_LABEL_NAME, TL_LABEL_SNAPSHOT };
enum { TL_OPERATION_KIND, TL_OPERATION_DETAIL, TL_OPERATION_TIME, TL_OPERATION_BACKUP };

/* The arena holds the latest, or `*out` is NULL if there is no such file. It also holds the file's
 * object, which keeps its generation from recurring. */
tl_code tl_icechunk_repo_load(tl_icechunk *db, tl_arena *arena, const tl_icechunk_repo **out,
                              tl_error *err);

/* The arena holds it. `file` must last as long. */
tl_code tl_icechunk_repo_parse(tl_arena *arena, tl_bytes file, tl_icechunk_repo *out,
                               tl_error *err);

tl_flex tl_icechunk_repo_config(const tl_icechunk_repo *repo);
bool tl_icechunk_repo_had_tag(const tl_icechunk_repo *repo, const char *name);

/* These two give NULL if there is none. */
const tl_icechunk_label *tl_icechunk_repo_label(const tl_icechunk_repo *repo,
                                                tl_icechunk_label_kind kind, const char *name);
const tl_icechunk_commit_info *tl_icechunk_repo_commit(const tl_icechunk_repo *repo,
                                                       const tl_icechunk_id *id);

/* Looks for a branch or a tag in `repo`, or if that is NULL where version 1 keeps them. */
tl_code tl_icechunk_find_label(tl_icechunk *db, const tl_icechunk_repo *repo,
                               tl_icechunk_label_kind kind, const char *name, tl_icechunk_id *out,
                               bool *found, tl_error *err);

/* The snapshot that the spec names. Where there is no repository yet, `main` has none. */
tl_code tl_icechunk_find_own(tl_icechunk *db, const tl_icechunk_repo *repo, tl_icechunk_id *out,
                             bool *found, tl_error *err);

extern const char *const tl_icechunk_label_nouns[2];

/* These two fail with TL_NOT_FOUND. */
tl_code tl_icechunk_fail_no_label(const tl_icechunk *db, tl_icechunk_label_kind kind,
                                  const char *name, tl_error *err);
tl_code tl_icechunk_fail_no_snapshot(const tl_icechunk *db, const tl_icechunk_id *id,
                                     tl_error *err);

/* As the repository's log of operations numbers them. */
typedef enum tl_icechunk_operation_kind {
    TL_ICECHUNK_NO_OPERATION,
    TL_ICECHUNK_INITIALIZE = 1,
    TL_ICECHUNK_CONFIGURE = 3,
    TL_ICECHUNK_CREATE_TAG = 5,
    TL_ICECHUNK_DELETE_TAG,
    TL_ICECHUNK_CREATE_BRANCH,
    TL_ICECHUNK_DELETE_BRANCH,
    TL_ICECHUNK_COMMIT = 10
} tl_icechunk_operation_kind;

typedef struct tl_icechunk_operation {
    tl_icechunk_operation_kind kind;
    const char *label;
    tl_icechunk_version target; /* Only a commit needs more than the id. */
    tl_bytes config;            /* The new one, in place of those two. */
} tl_icechunk_operation;

/* A time for something that follows what happened at `earlier`, whatever the clocks say. */
uint64_t tl_icechunk_time_after(uint64_t earlier);

/* The file of a repository that has only its first snapshot. `out` is as for tl_icechunk_wrap. */
tl_code tl_icechunk_repo_encode_first(const tl_icechunk_version *first, tl_room *out,
                                      tl_error *err);

/* The file after an operation that is known to apply. `backup` names the copy of the old one. */
tl_code tl_icechunk_repo_encode_next(const tl_icechunk_repo *old,
                                     const tl_icechunk_operation *operation, const char *backup,
                                     tl_room *out, tl_error *err);

/* ---- Replacing that file (update.c) ---- */

/* The feature flags with which a repository's owner forbids what we can do. */
typedef enum tl_icechunk_flag {
    TL_ICECHUNK_MAY_COMMIT = 1,
    TL_ICECHUNK_MAY_MOVE_NODES = 3,
    TL_ICECHUNK_MAY_CREATE_TAG,
    TL_ICECHUNK_MAY_DELETE_TAG,
    TL_ICECHUNK_MAY_CREATE_NODES = 7,
    TL_ICECHUNK_MAY_DELETE_NODES,
    TL_ICECHUNK_MAY_UPDATE_CHUNKS,
    TL_ICECHUNK_MAY_UPDATE_ARRAYS,
    TL_ICECHUNK_MAY_UPDATE_GROUPS,
    TL_ICECHUNK_MAY_CREATE_BRANCH,
    TL_ICECHUNK_MAY_DELETE_BRANCH,
    TL_ICECHUNK_MAY_MOVE_BRANCH,
    TL_ICECHUNK_MAY_CONFIGURE = 18
} tl_icechunk_flag;

/* One try at an operation. */
typedef struct tl_icechunk_proposal {
    tl_icechunk *db;
    tl_arena *arena;
    const tl_icechunk_repo *repo;
    bool is_new; /* `repo` is not stored yet. */
    /* For the proposer to set. Without an operation nothing is written. */
    tl_icechunk_operation operation;
    uint32_t flags;   /* A bit for each that must not be disabled. */
    tl_builder files; /* Under its lock. */
} tl_icechunk_proposal;

/* Adds a new file, and takes over its bytes. Any thread may call it. */
tl_code tl_icechunk_propose_file(tl_icechunk_proposal *proposal, tl_icechunk_file_kind kind,
                                 const tl_icechunk_id *id, tl_room bytes, tl_error *err);

/* Has `propose` work on the latest state and publishes that, starting again whenever another writer
 * was first. Creates the repository if need be. `*may_be_visible` tells whether the repository may
 * refer to what was proposed, even after a failure. */
typedef tl_code (*tl_icechunk_proposer)(void *arg, tl_icechunk_proposal *proposal, tl_error *err);
tl_code tl_icechunk_update(tl_icechunk *db, tl_icechunk_proposer propose, void *arg,
                           bool *may_be_visible, tl_error *err);

/* Durable on return, and outside any transaction. `if_equal` may be NULL. */
tl_code tl_icechunk_store_file(const tl_icechunk *db, const char *path, tl_bytes bytes,
                               const tl_generation *if_equal, tl_error *err);

/* Deletes a file that nothing refers to, even after a cancellation. After a failure, leave
 * the rest to garbage collection: each try might take as long. */
bool tl_icechunk_discard_file(const tl_icechunk *db, const char *path);

/* ---- Making a snapshot (apply.c, draft.c, splits.c) ---- */

/* A change to a key. */
typedef struct tl_icechunk_edit {
    const char *key;
    size_t path_length;
    bool is_chunk;
    int rank;
    const uint32_t *index;
    bool is_written; /* If not, only the condition counts. */
    tl_icechunk_ref ref;
    tl_generation condition;     /* Of length 0 if there is none. */
    bool conflicted, has_effect; /* In the latest try. */
    bool owns_file;              /* It is the only one that refers to a new chunk file. */
    tl_change *change;
} tl_icechunk_edit;

/* The snapshot that a commit makes of its parent. The proposal's arena holds it. */
typedef struct tl_icechunk_draft {
    const tl_icechunk_snapshot *parent;
    tl_icechunk_node *nodes;
    size_t node_count;
} tl_icechunk_draft;

/* Starts with the branch's snapshot as the parent, and no nodes. */
tl_code tl_icechunk_draft_begin(tl_icechunk_proposal *proposal, tl_icechunk_draft *out,
                                tl_error *err);

/* Proposes the draft and its transaction log, unless it is the same as its parent. Without a
 * `message` it makes one up. */
tl_code tl_icechunk_draft_finish(tl_icechunk_proposal *proposal, const tl_icechunk_draft *draft,
                                 const char *message, tl_error *err);

/* For tl_icechunk_same_node, which finds the node with another's id. NULL if memory runs out. */
const tl_icechunk_node **tl_icechunk_index_nodes(tl_arena *arena, const tl_icechunk_node *nodes,
                                                 size_t count);
const tl_icechunk_node *tl_icechunk_same_node(const tl_icechunk_node *const *index, size_t count,
                                              const tl_icechunk_node *node);

/* The transaction log of the first snapshot. */
tl_code tl_icechunk_log_encode_first(tl_room *out, tl_error *err);

/* Proposes a commit of the edits in a table. If a condition fails it marks those that conflicted,
 * clears `*holds`, and proposes nothing. */
tl_code tl_icechunk_apply(tl_icechunk_proposal *proposal, const tl_table *edits,
                          const char *message, bool *holds, tl_error *err);

bool tl_icechunk_grid_holds(const tl_icechunk_node *node, const uint32_t *index);

/* Gives an array new manifests where the edits, which are in order, change its chunks, or where
 * those lie beyond its grid. The arena holds what the node gets. */
tl_code tl_icechunk_rewrite_splits(tl_icechunk_proposal *proposal, tl_arena *arena,
                                   tl_icechunk_node *node, tl_icechunk_edit *const *edits,
                                   size_t count, tl_error *err);

/* Sets the node's `touched` to the chunks that differ from those of `old`, which may be NULL. */
tl_code tl_icechunk_compare_splits(tl_icechunk *db, tl_arena *arena, const tl_icechunk_node *old,
                                   tl_icechunk_node *node, tl_error *err);

/* ---- Staging (write.c, commit.c, prepared.c) ---- */

typedef struct tl_icechunk_commit {
    tl_commit base;
    tl_kvstore *owner;
    tl_icechunk *db;
    unsigned epoch;
    bool keeps_files; /* The repository, or prepared changes, may refer to its chunk files. */
    atomic_bool cannot_discard;
    _Atomic uint32_t events; /* Changes whenever a shared file has been stored. */
    /* The rest is under its lock. */
    tl_table edits; /* By key. */
    int64_t inline_bytes;
    bool has_lost;
    /* Small chunks share files. An entry's `cost` is the state of the file with that id. */
    tl_table shared_files;
    tl_entry *filling; /* NULL, or the one whose bytes so far are `filled`. */
    tl_builder filled;
    tl_error failure; /* With a code, one of those is missing. */
} tl_icechunk_commit;

tl_code tl_icechunk_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                                 tl_error *err);
tl_code tl_icechunk_commit_create(tl_kv *kv, tl_commit **out, tl_error *err);

/* Makes an inline reference native, if its bytes are better kept in a file that chunks share. */
tl_code tl_icechunk_commit_place(tl_icechunk_commit *commit, tl_icechunk_ref *ref, tl_error *err);

/* Makes sure that a chunk file is stored, or with NULL the one that is being filled. With `keep` it
 * stays even if the commit is discarded. */
tl_code tl_icechunk_commit_seal(tl_icechunk_commit *commit, const tl_icechunk_id *file, bool keep,
                                tl_error *err);

/* Takes a chunk file that another commit has kept. TL_NOT_FOUND if that is gone. */
tl_code tl_icechunk_commit_adopt(tl_icechunk_commit *commit, const tl_icechunk_id *file,
                                 tl_error *err);

/* Copies the edit, in place of any earlier one of its key. Of the members that follow from the key
 * it needs only `key`. `flush` may be NULL. */
tl_code tl_icechunk_commit_stage(tl_icechunk_commit *commit, const tl_icechunk_edit *edit,
                                 tl_flush *flush, tl_error *err);

tl_code tl_icechunk_check_writable(const tl_icechunk *db, tl_error *err);

/* Refuses a folder that holds plain Zarr and no repository: detection would never find a new one.
 */
tl_code tl_icechunk_check_folder(const tl_icechunk *db, tl_error *err);
tl_code tl_icechunk_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                                tl_writer **out, tl_error *err);
tl_code tl_icechunk_begin_change(tl_commit *commit, tl_change *change, tl_writer **out,
                                 tl_error *err);

/* These fit the members of tl_commit_ops, and the last that of tl_kv_ops. */
tl_code tl_icechunk_save_change(tl_commit *commit, tl_change *change, tl_builder *out,
                                tl_error *err);
tl_code tl_icechunk_load_change(tl_commit *commit, tl_change *change, tl_bytes saved,
                                tl_error *err);
tl_code tl_icechunk_prepare(tl_commit *commit, tl_builder *out, tl_error *err);
tl_code tl_icechunk_read_prepared(tl_kv *kv, const char *data, size_t size, tl_prepared_taker take,
                                  void *arg, tl_error *err);

#endif
