/* What the parts of the `ocdbt` store share with each other and with its jobs.
 *
 * Data files never change. A commit writes new ones, with its values and with new copies of the
 * nodes above them, and then replaces the manifest on the condition that nobody else has.
 */
#ifndef TL_STORES_OCDBT_PARTS_H
#define TL_STORES_OCDBT_PARTS_H

#include "kv/commit.h"
#include "kv/version.h"
#include "stores/ocdbt/format.h"
#include "stores/ocdbt/ocdbt.h"

enum { TL_OCDBT_NAME_DIGITS = 32 };       /* A data file's name is a prefix and that many. */
#define TL_OCDBT_MOST_SHARED (4 * TL_MIB) /* A larger value gets a file of its own. */

typedef struct tl_ocdbt_manifest {
    tl_refs refs;
    tl_arena arena;
    tl_ocdbt_config config;
    tl_ocdbt_history history; /* Empty in a database that has only been begun. */
    tl_generation generation;
    int64_t revision;
} tl_ocdbt_manifest;

/* What all handles of one database share, if they were opened alike. */
typedef struct tl_ocdbt_shared {
    tl_entry *registration; /* Under the registry's lock, as is `users`. */
    int64_t users;
    _Atomic uint32_t events; /* Changes whenever something happens that a thread may wait for. */
    /* The rest is under tl_ocdbt_lock. */
    unsigned epoch;
    tl_ocdbt_manifest *last_read[2]; /* From manifest.ocdbt, and from a numbered file. */
    tl_table loading;                /* The nodes that some thread is reading. */
    struct tl_ocdbt_file *idle_files;
    struct tl_ocdbt_request *requests; /* Newest first. */
    bool is_committing;
} tl_ocdbt_shared;

/* The latest version that is not past either. UINT64_MAX is no limit. */
typedef struct tl_ocdbt_limit {
    uint64_t number, time;
} tl_ocdbt_limit;
#define TL_OCDBT_LATEST ((tl_ocdbt_limit){UINT64_MAX, UINT64_MAX})

typedef enum tl_ocdbt_content {
    TL_OCDBT_VALUES,
    TL_OCDBT_NODES,
    TL_OCDBT_HISTORY,
    TL_OCDBT_CONTENTS
} tl_ocdbt_content;

typedef struct tl_ocdbt {
    union {
        tl_kv kv;
        tl_versioned_kv versioned;
    };
    const tl_kvstore *data, *manifests;
    tl_site site;  /* Of `data`. */
    bool is_split; /* The manifest lies elsewhere. Orbax gives two specs for the same folder. */
    const char *identity; /* The same for all versions. */
    tl_ocdbt_shared *shared;
    tl_ocdbt_config if_new;
    tl_ocdbt_limit version;
    bool is_old, assumes_config, is_coordinated;
    const char *prefixes[TL_OCDBT_CONTENTS];
    int64_t file_size;
    /* Under its own lock: the config, once a manifest has been seen. */
    tl_ocdbt_config config;
    bool knows_config, has_looked;
} tl_ocdbt;

/* ---- Specs (spec.c) ---- */

tl_code tl_ocdbt_normalize(tl_arena *arena, tl_json *spec, tl_error *err);
tl_code tl_ocdbt_from_url(tl_arena *arena, const char *step, tl_json *spec, tl_error *err);
tl_code tl_ocdbt_to_url(const tl_json *spec, tl_builder *url, tl_error *err);

/* Sets the members that come from the spec. */
tl_code tl_ocdbt_configure(tl_ocdbt *db, tl_error *err);

/* What is absent gets its default, and the uuid a random value. */
tl_code tl_ocdbt_config_from_json(const tl_json *json, tl_ocdbt_config *out, tl_error *err);

/* Leaves out the kind of manifest, as TensorStore does. */
tl_json *tl_ocdbt_config_to_json(tl_arena *arena, const tl_ocdbt_config *config);

/* Fails unless the stored config is one that the spec allows, and remembers it. */
tl_code tl_ocdbt_accept_config(tl_ocdbt *db, const tl_ocdbt_config *stored, tl_error *err);

/* ---- What handles share, and reading (shared.c, location.c) ---- */

tl_code tl_ocdbt_join(tl_ocdbt *db, tl_error *err);
void tl_ocdbt_leave(tl_ocdbt_shared *shared);

/* Like tl_lock. In a forked child it first forgets the parent's work. */
void tl_ocdbt_lock(tl_ocdbt_shared *shared);

/* Called with the lock, which it gives up while it waits for an event, or for a moment. */
void tl_ocdbt_await(tl_ocdbt_shared *shared);
void tl_ocdbt_announce(tl_ocdbt_shared *shared);

/* Appends bytes that tell the location from any other. */
void tl_ocdbt_name_location(tl_builder *name, const tl_ocdbt_location *location);

bool tl_ocdbt_leaves_folder(const char *path);

/* Opens a data file, which must exist and hold the location. Errors do not name it. */
tl_code tl_ocdbt_open_location(const tl_kvstore *data, const tl_ocdbt_location *location,
                               tl_access access, tl_object **out, tl_error *err);

/* Reads a record. Whatever the outcome, release `out`. */
tl_code tl_ocdbt_read_record(const tl_kvstore *data, const tl_ocdbt_location *location,
                             tl_scratch *out, tl_error *err);

/* If `code` is a failure, says which `thing` it was about, and where that lies. */
tl_code tl_ocdbt_wrap_error(const tl_kvstore *data, const char *thing,
                            const tl_ocdbt_location *location, tl_code code, tl_error *err);

/* ---- The B+tree (tree.c) ---- */

typedef struct tl_ocdbt_node {
    tl_refs refs;
    const tl_ocdbt_shared *owner;
    tl_arena arena;
    tl_ocdbt_entries entries;
} tl_ocdbt_node;

/* A node, and what its parent says about it. `end` is past its keys, or NULL. */
typedef struct tl_ocdbt_branch {
    tl_ocdbt_entry entry;
    int height;
    const tl_bytes *end;
} tl_ocdbt_branch;

tl_ocdbt_branch tl_ocdbt_root(const tl_ocdbt_version *version);
tl_ocdbt_branch tl_ocdbt_child(const tl_ocdbt_branch *parent, const tl_ocdbt_node *node,
                               size_t index);

tl_code tl_ocdbt_node_load(tl_ocdbt *db, const tl_ocdbt_branch *branch, tl_ocdbt_node **out,
                           tl_error *err);
void tl_ocdbt_node_release(tl_ocdbt_node *node);

/* Caches a node that has just been written, so that it need not be read. */
void tl_ocdbt_node_remember(tl_ocdbt *db, const tl_ocdbt_entry *entry, tl_bytes stored);
void tl_ocdbt_forget_nodes(const tl_ocdbt_shared *shared);

/* Sets `*out` to NULL, or to an entry of `*leaf`. Whatever the outcome, release that. */
tl_code tl_ocdbt_find(tl_ocdbt *db, const tl_ocdbt_version *version, tl_bytes key,
                      tl_ocdbt_node **leaf, const tl_ocdbt_entry **out, tl_error *err);

/* The nodes that a walk has entered. Zero it, and clear the table in the end. */
typedef struct tl_ocdbt_visits {
    tl_table seen;
    size_t count;
} tl_ocdbt_visits;

/* Fails if the walk keeps coming back to the same nodes, or has been cancelled. */
tl_code tl_ocdbt_count_visit(const tl_ocdbt *db, tl_ocdbt_visits *visits,
                             const tl_ocdbt_location *location, tl_error *err);

/* Visits the keys from `first` on, in order. The calls may move `first` up, or set `stop`. */
typedef struct tl_ocdbt_walk {
    tl_bytes first;
    bool stop;
    bool reads_ahead; /* On a remote store. It suits a walk that skips no nodes. */
    /* Optional. Called before a node is read, and may skip it. */
    tl_code (*node)(struct tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, bool *skip,
                    tl_error *err);
    tl_code (*value)(struct tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, tl_error *err);
} tl_ocdbt_walk;
tl_code tl_ocdbt_walk_tree(tl_ocdbt *db, const tl_ocdbt_version *version, tl_ocdbt_walk *walk,
                           tl_error *err);

/* ---- Manifests (manifest.c) ---- */

/* Sets `*out` to the latest, or to NULL if there is no database. `held` may be NULL. If not, it
 * gets the object of manifest.ocdbt, which keeps its generation from recurring. */
tl_code tl_ocdbt_manifest_load(tl_ocdbt *db, tl_ocdbt_manifest **out, tl_object **held,
                               tl_error *err);
void tl_ocdbt_manifest_release(tl_ocdbt_manifest *manifest);

/* The last of a history's own versions, or an empty version 0. */
const tl_ocdbt_version *tl_ocdbt_newest(const tl_ocdbt_history *history);

typedef struct tl_ocdbt_name {
    char text[32];
} tl_ocdbt_name;
tl_ocdbt_name tl_ocdbt_numbered_name(uint64_t number);

/* The highest number among those files, or 0. With `tidy`, deletes the ones that are long past. */
tl_code tl_ocdbt_list_manifests(const tl_ocdbt *db, bool tidy, uint64_t *highest, tl_error *err);

/* ---- Data files that are being written (files.c) ---- */

typedef struct tl_ocdbt_file tl_ocdbt_file;

/* Adds bytes to a file that others may add to as well. The location lasts as long as `*file`. */
tl_code tl_ocdbt_file_append(tl_ocdbt *db, tl_ocdbt_content content, tl_bytes bytes,
                             tl_ocdbt_file **file, tl_ocdbt_location *location, tl_error *err);

/* A file for one value. Write that to `*writer`, then call tl_ocdbt_file_finish.
 * `may_stream` is as in tl_write_options. */
tl_code tl_ocdbt_file_begin(tl_ocdbt *db, bool may_stream, tl_ocdbt_file **out, tl_writer **writer,
                            tl_error *err);
tl_code tl_ocdbt_file_finish(tl_ocdbt_file *file, tl_ocdbt_location *location, tl_error *err);

/* Makes sure that the file is stored, durably. Any number of threads may ask. */
tl_code tl_ocdbt_file_seal(tl_ocdbt_file *file, tl_error *err);

/* Seals and keeps it, unless it has been kept already. */
tl_code tl_ocdbt_file_save(tl_ocdbt_file *file, tl_error *err);

/* A file that another process has saved. TL_NOT_FOUND if it has gone. */
tl_code tl_ocdbt_file_adopt(tl_ocdbt *db, const char *path, tl_ocdbt_file **out, tl_error *err);

/* A file is deleted with its last reference, unless a manifest may refer to it. */
void tl_ocdbt_file_keep(tl_ocdbt_file *file);
void tl_ocdbt_file_retain(tl_ocdbt_file *file);
void tl_ocdbt_file_release(tl_ocdbt_file *file);

/* ---- Replacing the manifest (publish.c) ---- */

/* A proposal is the next manifest while it is being made. It starts as the latest one. */
typedef struct tl_ocdbt_proposal {
    tl_ocdbt *db;
    tl_arena arena;
    tl_ocdbt_config config;
    tl_ocdbt_history history;
    bool changed;
    tl_table files;    /* Under its lock: the new data files that the manifest refers to. */
    tl_table replaced; /* Under its lock: the cache keys of the nodes that were copied. */
} tl_ocdbt_proposal;

/* Notes a node that the proposal replaces. Once it is published, only old versions need those, so
 * they leave the cache, or a writer would fill that with them. */
void tl_ocdbt_node_replace(tl_ocdbt_proposal *proposal, const tl_ocdbt_entry *entry);
void tl_ocdbt_forget_replaced(const tl_ocdbt_proposal *proposal);

/* These two may be called from several threads. The location lasts as long as the proposal. */
tl_code tl_ocdbt_proposal_use(tl_ocdbt_proposal *proposal, tl_ocdbt_file *file, tl_error *err);
tl_code tl_ocdbt_proposal_store(tl_ocdbt_proposal *proposal, tl_ocdbt_content content,
                                const tl_builder *record, tl_ocdbt_location *location,
                                tl_error *err);

/* Has `change` work on a proposal and publishes that, starting again whenever another writer was
 * first. Creates the database if need be. */
typedef tl_code (*tl_ocdbt_proposer)(void *arg, tl_ocdbt_proposal *proposal, tl_error *err);
tl_code tl_ocdbt_publish(tl_ocdbt *db, tl_ocdbt_proposer change, void *arg, tl_error *err);

/* ---- The version tree (versions.c) ---- */

/* Visits the versions within the limit, newest first, until `stop` is set. */
typedef struct tl_ocdbt_version_walk {
    tl_ocdbt_limit limit;
    bool stop;
    tl_code (*version)(struct tl_ocdbt_version_walk *walk, const tl_ocdbt_version *version,
                       tl_error *err);
    /* Optional. Comes before a node of the version tree is read. */
    tl_code (*span)(struct tl_ocdbt_version_walk *walk, const tl_ocdbt_version *span,
                    tl_error *err);
} tl_ocdbt_version_walk;
tl_code tl_ocdbt_walk_versions(const tl_ocdbt *db, const tl_ocdbt_config *config,
                               const tl_ocdbt_history *history, tl_ocdbt_version_walk *walk,
                               tl_error *err);

/* The number of `*out` is 0 if there is none. Its path lies in the arena. */
tl_code tl_ocdbt_find_version(const tl_ocdbt *db, const tl_ocdbt_manifest *manifest,
                              tl_ocdbt_limit limit, tl_arena *arena, tl_ocdbt_version *out,
                              tl_error *err);

uint64_t tl_ocdbt_count_versions(const tl_ocdbt_history *history);

/* Gives `root` the next number and a time, and adds it. */
tl_code tl_ocdbt_add_version(tl_ocdbt_proposal *proposal, tl_ocdbt_version root, tl_error *err);

/* Forgets those before `first`. It must come before any is added. */
tl_code tl_ocdbt_drop_versions(tl_ocdbt_proposal *proposal, uint64_t first, tl_error *err);

/* ---- Changes to keys (queue.c, update.c) ---- */

typedef enum tl_ocdbt_action {
    TL_OCDBT_PUT,
    TL_OCDBT_ERASE,
    TL_OCDBT_REQUIRE, /* Only the condition counts. */
    TL_OCDBT_REWRITE  /* The nodes on the way to the key are written anew. */
} tl_ocdbt_action;

typedef struct tl_ocdbt_edit {
    struct tl_ocdbt_edit *next;
    tl_ocdbt_action action;
    bool is_conditional, conflicted;
    tl_generation condition;
    tl_ocdbt_entry entry;
    tl_ocdbt_file *file; /* Where the value lies, if that file is new. */
    tl_change *change;   /* That it was staged for, if any. */
    char text[];
} tl_ocdbt_edit;

/* Copies what the entry points to. `condition` may be NULL. Returns NULL when memory runs out. */
tl_ocdbt_edit *tl_ocdbt_edit_create(tl_ocdbt_action action, const tl_ocdbt_entry *entry,
                                    const tl_generation *condition);

/* Frees it, and those that follow it. */
void tl_ocdbt_edits_free(tl_ocdbt_edit *edits);

/* Applies a list of edits, in order, in one version that other callers' may share. If a condition
 * fails it applies none, leaves `*done` false, and marks those that conflicted. */
tl_code tl_ocdbt_submit(tl_ocdbt *db, tl_ocdbt_edit *edits, bool *done, tl_error *err);

/* The same, if the guard of `commit` agrees. That may be NULL. */
tl_code tl_ocdbt_submit_guarded(tl_ocdbt *db, tl_ocdbt_edit *edits, const tl_commit *commit,
                                bool *done, tl_error *err);

/* Adds a version with the edits, unless they change nothing. They are sorted, one to a key. */
tl_code tl_ocdbt_update(tl_ocdbt_proposal *proposal, tl_ocdbt_edit *const *edits, size_t count,
                        tl_error *err);

/* ---- Values (value.c, write.c) ---- */

/* Takes NULL for no value. */
tl_generation tl_ocdbt_generation(const tl_ocdbt_entry *entry);

tl_code tl_ocdbt_value_open(tl_ocdbt *db, const tl_ocdbt_entry *entry, tl_object **out,
                            tl_error *err);

/* Whether `db` can refer to an object's bytes where they lie. The path is put in the arena. */
bool tl_ocdbt_can_share(const tl_ocdbt *db, const tl_object *object, tl_arena *arena,
                        tl_ocdbt_location *out);

tl_code tl_ocdbt_check_writable(const tl_ocdbt *db, tl_error *err);
tl_code tl_ocdbt_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                             tl_writer **out, tl_error *err);
tl_code tl_ocdbt_begin_commit(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                              tl_error *err);

/* ---- ocdbt.c ---- */

/* The version that a read would see now. Its number is 0 where there is no database. */
tl_code tl_ocdbt_shown_version(tl_ocdbt *db, tl_arena *arena, tl_ocdbt_version *out, tl_error *err);

#endif
