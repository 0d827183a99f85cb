/* Builds the trees of checkpoints, whose nodes tensorlith/checkpoint.h describes. */
#ifndef TL_FORMATS_TREE_NODES_H
#define TL_FORMATS_TREE_NODES_H

#include "json/json.h"

enum { TL_DEEPEST_TREE = 32 }; /* With more levels, a manifest would be too deep for JSON. */

/* {kind: content}. */
tl_json *tl_tree_node(tl_arena *arena, const char *kind, const tl_json *content);
const tl_json *tl_tree_pair(tl_arena *arena, const tl_json *key, const tl_json *node);
const tl_json *tl_tree_tensor(tl_arena *arena);
const tl_json *tl_tree_float(tl_arena *arena, double value);

/* An entry of a named tuple is a field around its node. The first gives the node of any entry, and
 * the second puts another node, which may be NULL, in its place. */
const tl_json *tl_tree_unwrap(const tl_json *entry);
const tl_json *tl_tree_rewrap(tl_arena *arena, const tl_json *entry, const tl_json *node);

/* Stands for an entry that is not rebuilt. `what` is such as "a set". */
const tl_json *tl_tree_object(tl_arena *arena, const char *what);

/* The name of what a key, a string or an integer, leads to from `above`, which is NULL at the root.
 */
const char *tl_tree_name(tl_arena *arena, const char *above, const tl_json *key);

/* Makes a tree from the paths of its leaves. `paths` is an array of pairs: an array of keys, and
 * the node that they lead to. Where all keys are the integers from 0 on, they make a list. */
tl_code tl_tree_of_paths(tl_arena *arena, const tl_json *paths, const tl_json **out, tl_error *err);

/* ---- tree_keys.c ---- */

/* A spelled key is one of which the saver kept only the text, so that it may have been a number.
 * The second gives the text of such a key, and any other as it is. */
const tl_json *tl_tree_spelled_key(tl_arena *arena, const tl_json *text);
const tl_json *tl_tree_bare_key(const tl_json *key);

/* Changes a tree in place. The spelled keys of an optimizer's "state" become what its
 * "param_groups" list, and those of a scheduler's "milestones" integers. Those in a dict with
 * tensors below it, and those that spell nothing else, become strings. The rest stay. */
tl_code tl_tree_restore_keys(tl_arena *arena, const tl_json *tree, tl_error *err);

#endif
