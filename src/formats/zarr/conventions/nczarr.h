/* NCZarr: the records that netCDF-C adds to Zarr v2.
 *
 * A group records the lengths of its dimensions and the names of its members, an array the paths of
 * its dimensions, and each node the types of its attributes. netCDF-C refuses a whole dataset whose
 * records disagree with its arrays. The first two kinds are attributes from netCDF-C 4.9.3 on, and
 * before that members of `.zgroup` and `.zarray`, under other names.
 */
#ifndef TL_FORMATS_ZARR_CONVENTIONS_NCZARR_H
#define TL_FORMATS_ZARR_CONVENTIONS_NCZARR_H

#include "array/engine/format.h"

#define TL_NCZARR_GROUP "_nczarr_group"
#define TL_NCZARR_ARRAY "_nczarr_array"
#define TL_NCZARR_TYPES "_nczarr_attr"
#define TL_NCZARR_ROOT "_nczarr_superblock"

/* NCZarr has no arrays of rank 0. A scalar has one dimension of this name, and of length 1. */
#define TL_NCZARR_SCALAR "_scalar_"

/* ---- nczarr.c ---- */

/* How the document spells the name of a record, or NULL if it has none. */
const char *tl_nczarr_key(const tl_json *document, const char *record);

/* The paths of an array's dimensions, and the last part of each. NULL if they are not recorded. */
const tl_json *tl_nczarr_references(const tl_json *metadata, const tl_json *attributes);
const tl_json *tl_nczarr_names(tl_arena *arena, const tl_json *metadata, const tl_json *attributes);

/* The last part of a dimension's path, or "". */
const char *tl_nczarr_name_in(const tl_json *reference);

/* The length of a dimension in a group's document, or -1. Setting -1 removes the dimension. */
int64_t tl_nczarr_length(const tl_json *group, const char *dimension);
void tl_nczarr_set_length(tl_arena *arena, tl_json *group, const char *dimension, int64_t length);

/* Records the paths of an array's dimensions in its attributes. */
void tl_nczarr_set_references(tl_arena *arena, tl_json *attributes, const tl_json *references);

/* For attributes that leave their dataset: spells each so that its value tells its type, and
 * removes the records, with `keeps_types` except that of the types. */
void tl_nczarr_detach(tl_arena *arena, tl_json *attributes, bool keeps_types);

/* Replaces the recorded type of an attribute, if there is one. NULL removes it. */
void tl_nczarr_set_type(tl_arena *arena, tl_json *attributes, const char *name,
                        const tl_dtype *dtype);

/* For tl_format.settle_attributes: forgets each recorded type that cannot hold its new value. */
const tl_json *tl_nczarr_settle_types(tl_arena *arena, const tl_json *attributes,
                                      const tl_json *changed);

/* ---- nczarr_members.c ---- */

/* For tl_format.track_member. */
tl_code tl_nczarr_track_member(const tl_kvstore *group, const char *folder, tl_error *err);

#endif
