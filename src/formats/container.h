/* What a container format implements: a file that holds named arrays, perhaps in nested groups.
 *
 * It opens as a read-only group. Each array is described by the same tl_format, whose `url_member`
 * is the member of a spec that has the array's path. A path is names joined by slashes, but a
 * format without subgroups may give it any form.
 */
#ifndef TL_FORMATS_CONTAINER_H
#define TL_FORMATS_CONTAINER_H

#include "array/engine/format.h"

/* An open container. Threads share it. */
typedef struct tl_container {
    tl_refs refs;
    tl_arena arena;
    const tl_format *format;
    const tl_kvstore *store; /* Its path is the file's. */
    void *state;             /* The format's own, held by the arena. */
} tl_container;

typedef enum tl_node_kind { TL_NO_NODE, TL_ARRAY_NODE, TL_GROUP_NODE } tl_node_kind;

typedef struct tl_container_member {
    tl_node_kind kind;
    /* For an array: the file that holds it, and what the format's `load` would say of that. */
    const tl_kvstore *file;
    tl_generation generation;
    const tl_json *stored;
} tl_container_member;

/* The results of the last three last as long as both the container and the given arena. */
typedef struct tl_container_ops {
    const char *noun;   /* For messages, as in "safetensors model". */
    bool may_be_folder; /* `open` also finds one in a folder, so detection tries that. */
    /* Whether a path ends as that of such a file does. */
    bool (*is_name)(const char *path);
    /* Optional. A sentence on a file that users mistake for one, given its first bytes, or NULL. */
    const char *(*impostor)(tl_bytes head);

    /* Sets `state`, unless there is nothing at the store's path. It may move `store` to the file
     * that it has found. */
    tl_code (*open)(tl_container *container, tl_error *err);
    /* The sorted names in a folder, which is "" or ends in a slash. So do those of subgroups. */
    tl_code (*list)(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err);
    /* `*out` starts zeroed, which says that there is no such member. */
    tl_code (*find)(const tl_container *container, tl_arena *arena, const char *path,
                    tl_container_member *out, tl_error *err);
    /* An object, for the member at `path`, or with "" for the root. */
    tl_code (*attributes)(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err);
} tl_container_ops;

/* ---- Names ----
 *
 * A name is any UTF-8 text, even an empty one. In C a zero in it is spelled as the bytes C0 80,
 * which no valid text has. The arena holds the results. */

const char *tl_tensor_name_from_json(tl_arena *arena, const tl_json *string);
const tl_json *tl_tensor_name_to_json(tl_arena *arena, const char *name);

/* Quoted and escaped, for messages. */
tl_json_text tl_tensor_name_show(const char *name);

#endif
