/* The reference store: a read-only adapter whose values are ranges of files, or small inline
 * values. A provider supplies the references, each when it is first asked for. */
#ifndef TL_STORES_REFS_REFS_H
#define TL_STORES_REFS_REFS_H

#include "compress/compress.h"
#include "kv/adapter.h"

/* A file as it was when its references were made. They hold only while it is unchanged. */
typedef struct tl_referenced_file {
    const tl_kvstore *store; /* Its path is the file's. */
    const char *name; /* Relative to the folder of the store's base, which it never leaves. */
    tl_generation generation;
    int64_t size;
    /* In place of those two, where they are not known beforehand: judges the file as it is now. */
    tl_code (*check)(const struct tl_referenced_file *self, const tl_object *file, tl_error *err);
} tl_referenced_file;

#define TL_WHOLE_FILE INT64_MAX

/* With neither a file nor data, it says that the key has no value. */
typedef struct tl_reference {
    const tl_referenced_file *file;
    int64_t offset, size; /* Within that file. The size may be TL_WHOLE_FILE. */
    tl_bytes data;        /* The value itself. */
} tl_reference;

/* Opens the value, or sets `*out` to NULL. A file that has changed is TL_FAILED_PRECONDITION. */
tl_code tl_reference_open(const tl_reference *reference, tl_access access, tl_object **out,
                          tl_error *err);

/* ---- Changes (stamp.c) ---- */

/* `file` may be NULL. */
tl_code tl_file_check_unchanged(const tl_kvstore *store, const tl_object *file,
                                const tl_generation *generation, int64_t size, tl_error *err);

/* The member of a document of references that has a stamp for each address. */
#define TL_STAMPS_MEMBER "files"

/* What another process can know the file by. Of a copy in another place, only the size is. */
const tl_json *tl_file_stamp(tl_arena *arena, const tl_kvstore *store, const tl_object *file,
                             bool is_moved);

/* Any file has the stamp NULL. */
bool tl_file_has_stamp(const tl_kvstore *store, const tl_object *file, const tl_json *stamp,
                       bool is_moved);

/* ---- Stores (refs.c) ---- */

typedef tl_code (*tl_key_taker)(void *arg, const char *key, tl_error *err);

/* Threads share the state. */
typedef struct tl_reference_provider {
    tl_kv_ops ops; /* Give it TL_REFERENCE_STORE. */
    /* Optional. A file whose name ends so is tried as the base before anything else is. */
    const char *suffix;
    /* Reads what the base has to say. The arena holds the state. `spec` is the store's. */
    tl_code (*open)(tl_arena *arena, const tl_kvstore *base, const tl_json *spec, void **state,
                    tl_error *err);
    /* `*out` starts zeroed. Its file lasts as long as the state, and its data as the arena. */
    tl_code (*find)(void *state, tl_arena *arena, const char *key, tl_reference *out,
                    tl_error *err);
    /* Gives at least the keys that start with `prefix`, those of each folder together. If
     * `shallow`, one key may stand for all in a folder below the prefix. */
    tl_code (*list)(void *state, const char *prefix, bool shallow, tl_key_taker take, void *arg,
                    tl_error *err);
} tl_reference_provider;

/* It shows its base as that was when it was first asked. */
typedef struct tl_reference_kv {
    tl_kv base;
    struct tl_provided *_Atomic provided;
} tl_reference_kv;

extern const tl_resource_type *const tl_reference_resources[];
tl_code tl_reference_kv_init(tl_kv *kv, tl_error *err);
void tl_reference_kv_destroy(tl_kv *kv);
tl_code tl_reference_kv_open(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                             tl_error *err);
tl_code tl_reference_kv_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);
tl_code tl_reference_kv_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                                    tl_writer **out, tl_error *err);

/* The members of a provider's `ops`, for the store with this name. */
#define TL_REFERENCE_STORE(driver)                                                                 \
    .name = (driver), .noun = "virtual key ", .size = sizeof(tl_reference_kv),                     \
    .resources = tl_reference_resources, .defaults = "{}", .members = TL_NAMES("base"),            \
    .schemes = TL_NAMES(driver), .metrics = &(tl_kv_metrics){{{0}}}, .init = tl_reference_kv_init, \
    .destroy = tl_reference_kv_destroy, .identify = tl_adapter_identify,                           \
    .open = tl_reference_kv_open, .list = tl_reference_kv_list,                                    \
    .begin_write = tl_reference_kv_begin_write

/* NULL for a store of another kind. */
static inline const tl_reference_provider *tl_provider_of(const tl_kv_ops *ops)
{
    return ops->open == tl_reference_kv_open ? (const tl_reference_provider *)ops : NULL;
}

#endif
