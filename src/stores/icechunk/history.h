/* The versions of an Icechunk repository, for jobs.
 *
 * Each call takes an open `icechunk` store, whose path does not matter, and blocks. Its spec may
 * have one of "branch", "tag" and "snapshot". Each change is one atomic update of the repository.
 */
#ifndef TL_STORES_ICECHUNK_HISTORY_H
#define TL_STORES_ICECHUNK_HISTORY_H

#include "stores/icechunk/icechunk.h"

typedef struct tl_icechunk_id {
    unsigned char bytes[12];
} tl_icechunk_id;

/* An id as files and users spell it. */
typedef struct tl_icechunk_id_text {
    char text[21];
} tl_icechunk_id_text;
tl_icechunk_id_text tl_icechunk_id_show(const tl_icechunk_id *id);
bool tl_icechunk_id_parse(const char *text, tl_icechunk_id *out);

typedef struct tl_icechunk_version {
    tl_icechunk_id id;
    uint64_t time; /* Microseconds since 1970. */
    const char *message;
} tl_icechunk_version;

typedef enum tl_icechunk_label_kind { TL_ICECHUNK_BRANCH, TL_ICECHUNK_TAG } tl_icechunk_label_kind;

/* A branch or a tag. */
typedef struct tl_icechunk_label {
    const char *name;
    tl_icechunk_id snapshot;
} tl_icechunk_label;

/* The snapshot that the store shows now. TL_NOT_FOUND if there is no repository, or no such one. */
tl_code tl_icechunk_resolve(tl_kv *kv, tl_icechunk_id *out, tl_error *err);

/* Visits that snapshot and its ancestors, newest first, until `*stop` is set. */
typedef tl_code (*tl_icechunk_version_visitor)(void *arg, const tl_icechunk_version *version,
                                               bool *stop, tl_error *err);
tl_code tl_icechunk_walk_ancestry(tl_kv *kv, tl_icechunk_version_visitor visit, void *arg,
                                  tl_error *err);

/* In the order of their names. The arena holds them. */
tl_code tl_icechunk_list_labels(tl_kv *kv, tl_icechunk_label_kind kind, tl_arena *arena,
                                const tl_icechunk_label **out, size_t *count, tl_error *err);

/* TL_ALREADY_EXISTS if the name is taken, or was a tag's. */
tl_code tl_icechunk_create_label(tl_kv *kv, tl_icechunk_label_kind kind, const char *name,
                                 const tl_icechunk_id *snapshot, tl_error *err);
tl_code tl_icechunk_delete_label(tl_kv *kv, tl_icechunk_label_kind kind, const char *name,
                                 tl_error *err);

/* Commits the nodes that an old snapshot has in the store's path, which is a folder's, without
 * copying chunks or manifests. It is TL_ABORTED unless `*tip` is the branch's snapshot. That is
 * then the new one, or stays if nothing differs. */
tl_code tl_icechunk_restore(const tl_kvstore *store, const tl_icechunk_id *snapshot,
                            const char *message, tl_icechunk_id *tip, tl_error *err);

/* A value that is a range of `file`, which is the object at the path of `store`. A writer of the
 * repository that is given all of it, with `append_stored`, stores a virtual reference with the
 * file's ETag or time. So does tl_txn_op_put_object. */
tl_code tl_icechunk_virtual_value(tl_kv *kv, const tl_kvstore *store, const tl_object *file,
                                  int64_t offset, int64_t size, tl_object **out, tl_error *err);

/* Icechunk follows a virtual reference only into a container of the repository's configuration.
 * This adds one for the folder, bucket or server of `file`, unless one covers that already. */
tl_code tl_icechunk_declare_container(tl_kv *kv, const tl_kvstore *file, tl_error *err);

#endif
