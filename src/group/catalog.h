/* The metadata under one opened group: from its consolidated copy if it has one, else from the
 * store. The group and its subgroups share a catalog. Folders are "" or end in a slash. */
#ifndef TL_GROUP_CATALOG_H
#define TL_GROUP_CATALOG_H

#include "array/engine/consolidated.h"
#include "formats/container.h"

typedef struct tl_catalog {
    tl_refs refs;
    tl_kvstore *root;
    const tl_format *format;
    struct tl_snapshot *snapshot; /* Under the lock. NULL to ask the store. */
    tl_container *container;      /* If there is one, it alone is asked. */
    struct tl_joined *joined;     /* Likewise. The format then has only a name. */
} tl_catalog;

/* Also finds what the root is. */
tl_code tl_catalog_open(const tl_kvstore *root, const tl_format *format, bool use_consolidated,
                        tl_catalog **out, tl_node_kind *kind, tl_error *err);
tl_code tl_catalog_of_container(tl_container *container, tl_catalog **out, tl_error *err);
tl_code tl_catalog_of_joined(struct tl_joined *joined, tl_catalog **out, tl_error *err);
void tl_catalog_release(void *catalog);

/* Whether a member could have this name, which may have slashes. */
bool tl_is_member_name(const tl_format *format, const char *name);

/* The value of `folder` + `name`, or NULL. The arena holds it. */
tl_code tl_catalog_get(tl_catalog *catalog, tl_arena *arena, const char *folder, const char *name,
                       const tl_json **out, tl_error *err);

/* The monotonic time at which the consolidated metadata in use was read, or without any, now. */
double tl_catalog_time(tl_catalog *catalog);

/* `*metadata` is that of an array. */
tl_code tl_catalog_find(tl_catalog *catalog, tl_arena *arena, const char *folder,
                        tl_node_kind *kind, const tl_json **metadata, tl_error *err);

/* The sorted names of a group's members. Those of subgroups end in a slash. */
tl_code tl_catalog_list(tl_catalog *catalog, tl_arena *arena, const char *folder, tl_key_list *out,
                        tl_error *err);

/* The same order, for a caller that goes on to find each member, and so need not read its metadata
 * twice. Some of the names may be no members, and those of subgroups may lack the slash. */
tl_code tl_catalog_list_candidates(tl_catalog *catalog, tl_arena *arena, const char *folder,
                                   tl_key_list *out, tl_error *err);

/* ---- consolidate.c ---- */

tl_code tl_consolidate(const tl_kvstore *group, const tl_format *format, tl_error *err);

#endif
