/* What the two halves of the group API share. */
#ifndef TL_GROUP_GROUP_H
#define TL_GROUP_GROUP_H

#include "group/catalog.h"
#include "spec/spec.h"
#include "tensorlith/group.h"

struct tl_group {
    tl_refs refs;
    tl_arena arena;
    tl_catalog *catalog;
    const char *folder; /* In the catalog. */
    tl_kvstore *store;
    tl_context *context;
    const tl_json *members; /* Of the spec that opened the root. Its arrays inherit them. */
    unsigned flags;
    tl_transaction *transaction;
};

/* A group like `parent`, in another folder of its catalog. */
tl_code tl_group_at(const tl_group *parent, const char *folder, tl_group **out, tl_error *err);

/* The store of the folder that a path stands for (spec/detect.c): the path itself, even if nothing
 * is there, or a folder inside it if it is an archive or leads through one. Where there is a
 * safetensors model and no other format, it is the model's, unless `creating`. The arena holds the
 * store. `context` may be NULL. */
tl_code tl_detect_group(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                        bool creating, tl_kvstore **out, bool *is_model, tl_error *err);

/* Marks the store's path as a group. Clears `*created` if there is a group already, and fails if
 * there is an array, or a group of another format. */
tl_code tl_group_mark(const tl_kvstore *store, const tl_format *format, bool *created,
                      tl_error *err);

#endif
