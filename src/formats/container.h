/* What a container format implements: a file that holds named arrays, perhaps in nested groups.
 *
 * It opens as a read-only group. All its arrays have one tl_format, whose `url_member` is the
 * member of a spec that has the array's path. A path is names joined by slashes, but a format
 * without subgroups may give it any form.
 */
#ifndef TL_FORMATS_CONTAINER_H
#define TL_FORMATS_CONTAINER_H

#include "formats/file.h"

/* An open container. Threads share it. */
typedef struct tl_container {
    tl_refs refs;
    tl_arena arena;
    const tl_format *format;
    const tl_kvstore *store;  /* Its path is the file's. */
    tl_generation generation; /* Of that file. */
    const char *location;     /* What the store's `identify` says of it. May be NULL. */
    bool is_required;         /* While it is opened: no other format will be tried. */
    void *state;              /* The format's own, held by the arena. */
} tl_container;

typedef enum tl_node_kind { TL_NO_NODE, TL_ARRAY_NODE, TL_GROUP_NODE } tl_node_kind;

/* It starts as TL_NO_NODE, in the container's own file. */
typedef struct tl_container_member {
    tl_node_kind kind;
    /* For an array: to be filled in as by a format's `load`. It outlives the container. */
    tl_description *description;
    /* An array in another file sets this, and the description's generation. */
    const tl_kvstore *file;
    const char *path; /* Optional, with `file`. The array's path there, if that differs. */
} tl_container_member;

struct tl_array;

/* Is told how an array's chunks are encoded, and then where each lies in the array's file. */
typedef struct tl_chunk_lister {
    tl_arena *arena;
    int64_t *
        shape; /* Of a chunk. It is that of the description's codec, unless the format cuts anew. */
    /* The format sets these two first. `codecs` is an array of numcodecs' JSON, in the order of
     * encoding, or NULL for none. They apply to a whole chunk. */
    tl_byte_order byte_order;
    const tl_json *codecs;
    /* Gets each stored chunk once, in any order, from one thread at a time. A negative `size` says
     * that this chunk is not stored that way, as when it skipped a filter or is cut short. */
    tl_code (*found)(struct tl_chunk_lister *lister, const int64_t *cell, int64_t offset,
                     int64_t size, tl_error *err);
} tl_chunk_lister;

typedef struct tl_container_ops {
    const char *noun; /* For messages, as in "safetensors model". */
    bool has_groups;  /* Without it, a slash in a name is a character like any other. */
    /* The whole file is an array too, and the format's `load` opens whatever array a spec names. */
    bool is_array;
    int64_t head_bytes; /* Optional. What `parse` wants of the request that opens a remote file. */

    /* Reads the file's directory, and sets `state`. */
    tl_code (*parse)(tl_container *container, tl_object *file, tl_error *err);
    /* Called in its place, for a format that may be a folder of several files. Sets `state`, unless
     * there is nothing at the store's path, and then `store` and `generation` to those of the main
     * file.
     */
    tl_code (*search)(tl_container *container, tl_error *err);

    /* These three may first be tried on a caller's thread. What they give may lie in the
     * container's arena or in the given one.
     *
     * The sorted names in a folder, which is "" or ends in a slash. So do those of subgroups. */
    tl_code (*list)(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err);
    tl_code (*find)(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err);
    /* Optional. Sets `*out` to an object, if the member at `path`, or with "" the root, has
     * attributes. Those of an array are asked for when it is opened, unless `find` has
     * put them in its description. */
    tl_code (*attributes)(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err);
    /* Optional, and called as `attributes` is. Adds to an empty object the members that
     * tl_group_details_async describes. See formats/attributes.h. */
    tl_code (*details)(const tl_container *container, tl_arena *arena, const char *path,
                       tl_json *details, tl_error *err);
    /* Set for a checkpoint. Gives its tree, as in tensorlith/checkpoint.h, whose tensors are the
     * arrays. It leaves `*out` alone for one dict of them in the order of their names. It may wait.
     */
    tl_code (*tree)(const tl_container *container, tl_arena *arena, const tl_json **out,
                    tl_error *err);
    /* Set if the arrays are stored in another format. It opens one, which the arena then holds, and
     * `find` only gives the kind. */
    tl_code (*open_array)(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_schema *schema, struct tl_array **out, tl_error *err);
    /* Optional, for `tensorlith refs`. It may wait, and `file` has the description's generation. It
     * is not called for text, nor for an array that tl_plain_describe_flat described. Fails with
     * TL_UNIMPLEMENTED, and the reason, if no Zarr array can have these chunks. */
    tl_code (*list_chunks)(const tl_description *description, tl_object *file,
                           tl_chunk_lister *lister, tl_error *err);
} tl_container_ops;

/* The members of a tl_format that all containers have. `member` is its `url_member`. */
#define TL_CONTAINER_FORMAT(driver, member, ops)                                                   \
    TL_FILE_FORMAT(driver), .url_member = (member), .members = TL_NAMES(member), .defaults = "{}", \
        .constrain = tl_plain_constrain, .container = (ops)

/* The `load` of a format that has `parse`. It is called when an open array looks at its file again.
 */
tl_code tl_container_load(tl_description *description, tl_object *file, tl_error *err);

/* For a format that has its own `normalize`: checks the member of the spec that has the path. */
tl_code tl_container_normalize_name(tl_arena *arena, const char *member, tl_json *spec,
                                    tl_error *err);

/* For the `search` of a folder that is known by a file with one of these names. The store's path is
 * the folder's or the file's. Opens the first that exists, and makes it the container's `store`. */
tl_code tl_container_open_marker(tl_container *container, const char *const *names, tl_object **out,
                                 tl_error *err);

/* A `tree` for a checkpoint that has nothing but tensors. */
tl_code tl_container_flat_tree(const tl_container *container, tl_arena *arena, const tl_json **out,
                               tl_error *err);

/* For `list`: the names of `count` structs of `size` bytes, each of which starts with its name. */
tl_code tl_list_named(tl_arena *arena, const void *items, size_t count, size_t size,
                      tl_key_list *out, tl_error *err);

/* Sorts such structs, and fails if two have one name. */
tl_code tl_sort_named(void *items, size_t count, size_t size, tl_error *err);

/* NULL if none of the sorted structs has the name. */
void *tl_find_named(const void *items, size_t count, size_t size, const char *name);

/* Calls `find`, and adds an array's attributes to its description. */
tl_code tl_container_describe(const tl_container *container, const char *path,
                              tl_container_member *out, tl_error *err);

/* Calls `attributes`, if there is one. */
tl_code tl_container_attributes(const tl_container *container, tl_arena *arena, const char *path,
                                const tl_json **out, tl_error *err);

/* ---- Names ----
 *
 * A name is any UTF-8 text, even an empty one. In C a zero in it is spelled as the bytes C0 80,
 * which no valid text has. The arena holds the results. */

const char *tl_tensor_name_from_json(tl_arena *arena, const tl_json *string);
const tl_json *tl_tensor_name_to_json(tl_arena *arena, const char *name);

/* Quoted and escaped, for messages. */
tl_json_text tl_tensor_name_show(const char *name);

#endif
