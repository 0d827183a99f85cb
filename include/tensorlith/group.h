/* Groups and attributes, for Zarr v2, Zarr v3, N5 and safetensors.
 *
 * Every change to metadata, through these calls or any other, also updates the consolidated
 * metadata of the groups that enclose it.
 *
 * A safetensors file, the index of a sharded model, or the folder of either is a read-only group of
 * tensors. It has no subgroups, and a name in it is any text, slashes included. A zero in such a
 * name is spelled as the bytes C0 80.
 *
 * Many files are one read-only group under a spec such as
 *   {"driver": "concat", "dimension": "time", "layers": ["days/2020-??-??.nc"]}
 * Each layer is a path, a URL or a group's spec, and may be a pattern. "exclude" lists members to
 * leave out, and "variable" chooses one. See docs/reference/groups.md.
 */
#ifndef TENSORLITH_GROUP_H
#define TENSORLITH_GROUP_H

#include "tensorlith/array.h"

/* ---- Attributes ---- */

/* The future's value is the text of a JSON object, which is empty where the format has none. */
TL_API tl_future *tl_array_attributes_async(const tl_array *array);

/* In one atomic step, drops the names in the JSON array `remove` and sets the members of the JSON
 * object `set`; either may be NULL. Concurrent changes to other names are kept. The future's value
 * is the text of all the attributes. */
TL_API tl_future *tl_array_update_attributes_async(const tl_array *array, const char *set,
                                                   const char *remove);

/* ---- Groups. A name may have slashes, to reach into subgroups. ---- */

typedef struct tl_group tl_group;

/* `spec` is a path, a URL, or a JSON spec with a "driver" and a "kvstore". Of the options, the
 * context, the flags and the transaction count. TL_CREATE makes the group if there is none, as Zarr
 * v3 unless the spec names a format. The future's value is a tl_group: retain it to keep it. */
TL_API tl_future *tl_group_open_async(const char *spec, const tl_open_options *options);

/* Waits for that, and hands the group over. */
TL_API tl_code tl_group_open(const char *spec, const tl_open_options *options, tl_group **out,
                             tl_error *err);

/* Retaining gives the same handle with one more reference. The last release frees it. Its members
 * stay usable. */
TL_API tl_group *tl_group_retain(const tl_group *group);
TL_API void tl_group_release(tl_group *group);

/* "zarr3", "zarr", "n5" or "safetensors". */
TL_API const char *tl_group_driver(const tl_group *group);

/* The store, with the group's path. */
TL_API const tl_kvstore *tl_group_kvstore(const tl_group *group);

/* As tl_array_spec: what opens the group again. That of joined files names each of them. */
TL_API tl_code tl_group_spec(const tl_group *group, unsigned flags, char **out, tl_context **bound,
                             tl_error *err);

/* The context in which its arrays are opened. */
TL_API tl_context *tl_group_context(const tl_group *group);

/* TL_READ, TL_WRITE, TL_SAFE and TL_IGNORE_CONSOLIDATED, as they hold for the group and its
 * members. */
TL_API unsigned tl_group_flags(const tl_group *group);

/* That it was opened in, or NULL. Its members are bound to it too. */
TL_API tl_transaction *tl_group_transaction(const tl_group *group);

/* The future's value is a tl_key_list of the direct members. A subgroup's name ends in a slash. */
TL_API tl_future *tl_group_list_async(const tl_group *group);

/* At most one is set; neither if there is no such member. */
typedef struct tl_member {
    tl_array *array;
    tl_group *group;
} tl_member;

/* The value of each of the next three is a tl_member. The `_ARRAY_DIMENSIONS` attribute of a Zarr
 * v2 array stands for its labels. */
TL_API tl_future *tl_group_find_async(const tl_group *group, const char *name);

/* These also make the subgroups that lead to `name`. `spec`, which may be NULL, is an array's JSON
 * spec that needs no "driver" and has no "kvstore". TL_CREATE is implied. */
TL_API tl_future *tl_group_create_array_async(const tl_group *group, const char *name,
                                              const char *spec, const tl_open_options *options);
TL_API tl_future *tl_group_create_group_async(const tl_group *group, const char *name);

/* As for an array. `name` is that of a member, or "" for the group itself. Reading uses the
 * consolidated metadata if there is any. */
TL_API tl_future *tl_group_attributes_async(const tl_group *group, const char *name);
TL_API tl_future *tl_group_update_attributes_async(const tl_group *group, const char *set,
                                                   const char *remove);

/* What a netCDF or HDF5 file says of a member, or with "" of the group, beyond its attributes. The
 * future's value is the text of a JSON object, which has those of these that apply:
 *   "attribute_types"  For each attribute that holds numbers, the name of their data type.
 *   "dimensions"       The names of an array's dimensions. Unlike labels, these may repeat.
 *   "unlimited"        The names of a group's dimensions that can grow.
 *   "order"            The names of a group's arrays, in the order of their creation.
 *   "filters"          What an array's chunks went through, as the JSON of numcodecs.
 *   "enum"             The names and values of an array's enumerated type.
 */
TL_API tl_future *tl_group_details_async(const tl_group *group, const char *name);

/* Gathers the metadata of all members, at any depth, into one key of a Zarr group. */
TL_API tl_future *tl_group_consolidate_async(const tl_group *group);

#endif
