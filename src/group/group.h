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

/* Marks the store's path as a group. Clears `*created` if there is a group already, and fails if
 * there is an array, or a group of another format. */
tl_code tl_group_mark(const tl_kvstore *store, const tl_format *format, bool *created,
                      tl_error *err);

#endif
