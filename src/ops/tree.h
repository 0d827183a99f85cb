/* Opens a path as an array or a group, and visits all that lies below it. */
#ifndef TL_OPS_TREE_H
#define TL_OPS_TREE_H

#include "group/group.h"
#include "util/table.h"

/* Links between folders can form a loop, so the depth has an end. */
enum { TL_DEEPEST_GROUP = 32 };

/* An array or a group that a job's caller has put together from open arrays. As a group it has no
 * store and no catalog, so only the functions of this file can look into it. */
typedef struct tl_assembly {
    tl_group group; /* Unless it has an array. */
    tl_array *array;
    const tl_json *attributes; /* May be NULL. */
    tl_table members;          /* The tl_assembly of each name, in the caller's order. */
} tl_assembly;

static inline bool tl_group_is_assembled(const tl_group *group)
{
    return !group->catalog;
}

/* How an error names a group. */
static inline tl_key_text tl_group_show(const tl_group *group)
{
    return tl_group_is_assembled(group) ? (tl_key_text){"The source"}
                                        : tl_kv_show(group->store, "");
}

/* The member with this name, which may have slashes, or for "" the assembly itself. May be NULL. */
tl_assembly *tl_assembly_find(const tl_assembly *assembly, const char *name);
tl_member tl_assembly_member(tl_assembly *assembly);

/* Opens a path, URL or JSON spec for reading, and sets one member of `out`, which the arena holds.
 * `flags` may have TL_IGNORE_CONSOLIDATED and TL_SAFE. These calls wait for futures, so make them
 * in a job. */
tl_code tl_tree_open(tl_arena *arena, const char *spec, tl_context *context, unsigned flags,
                     tl_member *out, tl_error *err);

/* The member of a group with this name, which may have slashes. The arena holds it. */
tl_code tl_tree_find(tl_arena *arena, const tl_group *group, const char *name, tl_member *out,
                     tl_error *err);

/* Replaces a group with its member `variable`, which must exist. NULL changes nothing. */
tl_code tl_tree_enter(tl_arena *arena, const char *variable, tl_member *member, tl_error *err);

/* The attributes of an array or a group. The arena holds them. */
tl_code tl_member_attributes(tl_arena *arena, tl_member member, const tl_json **out, tl_error *err);

/* The names, in order, under which a group may have members. The arena holds them. */
tl_code tl_tree_list(tl_arena *arena, const tl_group *group, tl_key_list *out, tl_error *err);

/* Valid until its visit is over: retain a handle to keep it. */
typedef struct tl_node {
    const char *name; /* From the root, as in "a/b". The root's is "". */
    int depth;        /* The root's is 0. */
    tl_member member;
    const tl_error *failure;   /* Not NULL if the member could not be opened. It is then empty. */
    const tl_json *attributes; /* Of a group, if tl_job_source_walk could read them. */
    tl_arena *arena;           /* The node's own. */
    void *prepared;            /* What `prepare` leaves for `visit`. */
} tl_node;

typedef tl_code (*tl_node_visitor)(void *arg, tl_node *node, tl_error *err);

typedef struct tl_tree_visitor {
    /* Optional. The place for I/O: it is called for many opened nodes at once, ahead of their
     * visits, but never during a visit. A failure takes the place of the node's visit. */
    tl_node_visitor prepare;
    /* Called for one node at a time: a group before its members, those of a stored one by name. */
    tl_node_visitor visit;
    void *arg;
    const tl_json *excluded; /* Names of members that are not opened. May be NULL. */
    int levels;              /* If not 0, only nodes of a lesser depth are visited. */
} tl_tree_visitor;

/* Visits the root and every member at any depth. The first failure, in that order, of a visit or a
 * listing ends the walk. */
tl_code tl_tree_walk(tl_member root, const tl_tree_visitor *visitor, tl_error *err);

/* For a visitor that cannot go on without the member: fails with its failure, if it has one. */
tl_code tl_node_check(const tl_node *node, tl_error *err);

/* The same for a job that has the option "exclude", which the error then offers. */
tl_code tl_node_require(const tl_node *node, tl_error *err);

#endif
