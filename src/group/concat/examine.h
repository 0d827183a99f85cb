/* The steps of opening a joined group: each part is examined, merged with those before it, and at
 * last put in its place. */
#ifndef TL_GROUP_CONCAT_EXAMINE_H
#define TL_GROUP_CONCAT_EXAMINE_H

#include "group/concat/concat.h"

/* A node as one part has it. */
typedef struct tl_examined {
    tl_cf_encoding encoding;
    tl_cf_summary summary; /* With `is_read`. */
    struct tl_examined *next;
    const char *name;
    tl_member member;    /* Only while the part is examined. */
    tl_json *attributes; /* A marker of missing values is a number in "_FillValue". */
    const tl_json *details;
    bool is_group, is_read, has_netcdf_fill;
    bool is_auxiliary;                 /* Another array names it as a coordinate, or the like. */
    const struct tl_examined *bounded; /* The array whose bounds it holds, or NULL. */
    /* With the dimension in front, where a scalar coordinate gives it that. */
    int rank, axis;
    tl_dim dims[TL_MAX_RANK + 1];
    tl_unit units[TL_MAX_RANK + 1];
    int64_t chunk[TL_MAX_RANK + 1];
    int64_t working_set;
    const char *elements; /* As in a tl_piece. */
    size_t size;          /* Of those. */
} tl_examined;

typedef struct tl_examined_part {
    tl_arena arena;
    tl_examined *nodes; /* A list in the order of a joined group's. */
    size_t node_count;
    const tl_examined *coordinate; /* May be NULL. */
    bool has_scalar_coordinate;
} tl_examined_part;

/* ---- examine.c ---- */

/* Sets the part's length too. Whatever the outcome, free the arena of `out`, which is zeroed. */
tl_code tl_examine_part(const tl_joined *joined, tl_part *part, const tl_format *likely,
                        tl_examined_part *out, tl_error *err);

/* Two of its steps, for a node that has a name and a member. */
tl_code tl_examine_attributes(tl_arena *arena, const tl_group *group, tl_examined *node,
                              tl_error *err);
tl_code tl_examine_encoding(tl_arena *arena, tl_examined *node, const tl_json *time_attributes,
                            tl_error *err);

/* ---- merge.c ---- */

/* A node of the joined group while it is opened. */
typedef struct tl_merged {
    tl_joined_node node;
    /* Of times: it divides the distance of any of them from the first part's epoch. */
    tl_instant step;
    const tl_cf_encoding *earliest; /* That of the piece with the earliest epoch. */
    int64_t shortest_unit;
    const tl_dtype *value_type;
    const tl_json *first_attributes;
    struct tl_merged *bounded;
    uint64_t digest; /* Of the first piece's values, if it lacks the dimension. */
    int64_t length;  /* Of the piece that `chunk` is from. */
    bool may_be_missing, is_ever_packed;
    bool is_stacked; /* It lacks the dimension, but gains it because its pieces differ. */
} tl_merged;

typedef struct tl_merger {
    tl_joined *joined;
    int64_t room; /* Bytes that pieces may still keep. */
} tl_merger;

/* Call it for the parts in turn. Fails if this one does not fit those before it. */
tl_code tl_merge_part(tl_merger *merger, size_t part, const tl_examined_part *examined,
                      tl_error *err);

/* ---- settle.c ---- */

/* Gives each array its extent, its encoding and attributes to match, once the parts are in order.
 */
tl_code tl_settle_nodes(tl_joined *joined, tl_error *err);

/* ---- order.c ---- */

/* Sets the order and the edges. `coordinates` has a summary for each part, or is NULL. */
tl_code tl_order_parts(tl_joined *joined, const tl_cf_summary *coordinates, tl_error *err);

#endif
