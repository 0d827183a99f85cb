/* The trees of checkpoints, and the manifests that hold them. */
#ifndef TL_OPS_CHECKPOINT_TREE_H
#define TL_OPS_CHECKPOINT_TREE_H

#include "util/table.h"
#include "json/json.h"

#define TL_MANIFEST "tensorlith" /* Its name among a checkpoint's attributes. */

/* What a tree implies. */
typedef struct tl_outline {
    const tl_json *tree;
    /* From the name of each tensor, in order, to its folder in Zarr, such as "layers/0/". */
    tl_table tensors;
    /* The folders of those, with any value but NULL, and of the groups below the root. */
    tl_table folders;
    tl_table ties; /* From each tied name to that in `tensors` under which it is stored. */
    int version;   /* The first of the layout that has all of the tree's nodes. */
} tl_outline;

/* Checks a tree. `keys`, which may be NULL, chooses a part of it. The arena holds the result. */
tl_code tl_outline_create(tl_arena *arena, const tl_json *tree, const tl_json *keys,
                          tl_outline **out, tl_error *err);

/* The same for a reader, to whom a tied name is one more tensor. Its folder in `tensors` is then
 * that of the stored one, which need not be chosen, and `ties` has that one's name. An
 * entry that is not rebuilt, or has a spelled key, is an error, unless `keeps_objects` is set. */
tl_code tl_outline_create_untied(tl_arena *arena, const tl_json *tree, const tl_json *keys,
                                 bool keeps_objects, tl_outline **out, tl_error *err);

/* The name under which a tensor is stored. */
const char *tl_outline_stored_name(const tl_outline *outline, const char *name);

/* Adds a tensor to a dict of them. `*tree` is NULL at first. */
void tl_tree_add_tensor(tl_arena *arena, tl_json **tree, const char *name);
const tl_json *tl_tree_empty(tl_arena *arena);

/* Whether it is one dict of tensors, with strings as keys. */
bool tl_tree_is_flat(const tl_json *tree);

/* Joins the dicts of two trees that have been checked. All else must agree. */
tl_code tl_tree_merge(tl_arena *arena, const tl_json *a, const tl_json *b, const tl_json **out,
                      tl_error *err);

/* An object with our "version", and an "id" that no other has. */
tl_json *tl_manifest_create(tl_arena *arena);
/* Adds the outline's tree, and raises the version to what that needs. */
void tl_manifest_set_tree(tl_arena *arena, tl_json *manifest, const tl_outline *outline);
tl_code tl_manifest_check(const tl_json *manifest, tl_error *err);
/* Takes an attribute, which may be NULL or a manifest's text, and replaces text with its value.
 * Leaves `*outline` NULL unless it is a manifest with a tree that we can read. */
tl_code tl_manifest_read(tl_arena *arena, const tl_json **manifest, tl_outline **outline,
                         tl_error *err);

/* A name as one part of a key. Different names give different parts, bar a collision of hashes. */
const char *tl_escape_name(tl_arena *arena, const char *name);

#endif
