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

/* Fails unless the spec could be that of a group in one store. */
tl_code tl_check_stored_group_spec(const tl_spec *spec, tl_error *err);

/* The next three are part of the current operation, and the arena holds what they give.
 *
 * Opens such a spec for reading. `store` is its "kvstore", in which the format `likely` is tried
 * first, unless that is NULL. */
tl_code tl_group_open_at(tl_arena *arena, tl_spec *spec, const tl_kvstore *store,
                         const tl_format *likely, tl_context *context, unsigned flags,
                         tl_group **out, tl_error *err);

/* As tl_group_find_async. */
tl_code tl_group_find_here(tl_arena *arena, const tl_group *group, const char *name, tl_member *out,
                           tl_error *err);

/* The attributes and the details of a member. `array`, which may be NULL, is that member, open. */
tl_code tl_group_describe_here(tl_arena *arena, const tl_group *group, const char *name,
                               const tl_array *array, const tl_json **attributes,
                               const tl_json **details, tl_error *err);

/* For tl_arena_adopt. */
void tl_group_drop(void *group);

/* Marks the store's path as a group. Clears `*created` if there is a group already, and fails if
 * there is an array, or a group of another format. */
tl_code tl_group_mark(const tl_kvstore *store, const tl_format *format, bool *created,
                      tl_error *err);

#endif
