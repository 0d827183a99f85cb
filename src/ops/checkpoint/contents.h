/* What a container or a group holds as a checkpoint: its tree, and the member of each tensor. */
#ifndef TL_OPS_CHECKPOINT_CONTENTS_H
#define TL_OPS_CHECKPOINT_CONTENTS_H

#include "formats/container.h"
#include "ops/checkpoint/tree.h"

/* ---- contents.c ---- */

/* The tree of any container. A manifest that gives it is taken out of `attributes`. */
tl_code tl_container_tree(tl_arena *arena, const tl_container *container, tl_json *attributes,
                          const tl_json **out, tl_error *err);

/* ---- excerpt.c ---- */

/* The part of a checkpoint that a job reads. */
typedef struct tl_excerpt {
    tl_outline *outline;
    /* From the name of each tensor's member to an array of the tensor's names, the stored one
     * first. A tensor that is left out has NULL. */
    tl_table members;
    /* From each member whose stored name is excluded, but whose tensor stays under a name that was
     * tied to it, to that name. */
    tl_table renamed;
    bool is_container; /* As in its request. */
    tl_json *values;   /* An object with the node of each plain value. */
    tl_error unusable; /* About the first entry that cannot be had, or TL_OK. */
} tl_excerpt;

typedef struct tl_excerpt_request {
    const tl_json *tree;     /* One from a manifest has been checked. */
    const char *folder;      /* Of the dict or list that is wanted, or "" for all. */
    const tl_json *excluded; /* Names to leave out, with all below them. May be NULL. */
    bool is_container;       /* Members have their tensors' names, rather than folders. */
} tl_excerpt_request;

/* `*out` is NULL if the tree has no dict or list in that folder. The arena holds the result, which
 * borrows from the tree. */
tl_code tl_excerpt_create(tl_arena *arena, const tl_excerpt_request *request, tl_excerpt **out,
                          tl_error *err);

/* The names of a member's tensor. NULL for any other member, and without an excerpt. */
const tl_json *tl_excerpt_names(const tl_excerpt *excerpt, const char *member);
bool tl_excerpt_leaves_out(const tl_excerpt *excerpt, const char *member);

/* The name that a member's tensor has in place of its excluded one, or NULL. */
const char *tl_excerpt_new_name(const tl_excerpt *excerpt, const char *member);

/* Fails if it lacks an entry that was not excluded. NULL is fine. */
tl_code tl_excerpt_require_whole(const tl_excerpt *excerpt, tl_error *err);

#endif
