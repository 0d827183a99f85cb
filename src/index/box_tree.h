/* Tells which of many boxes lies on top, where later boxes cover earlier ones. It is a bounding
 * volume hierarchy, so a question costs about the logarithm of their number. */
#ifndef TL_INDEX_BOX_TREE_H
#define TL_INDEX_BOX_TREE_H

#include "index/selection.h"
#include "util/text.h"

typedef struct tl_box_tree tl_box_tree;

/* `boxes` has `rank` dimensions for each of `count` boxes, of which there is at least one. The tree
 * borrows them, and the arena holds it. */
tl_code tl_box_tree_create(tl_arena *arena, int rank, const tl_dim *boxes, size_t count,
                           const tl_box_tree **out, tl_error *err);

/* The index of the last box that holds the position. False if none does. */
bool tl_box_tree_top(const tl_box_tree *tree, const int64_t *position, size_t *index);

/* Cuts a box into few pieces, in each of which one box is on top throughout, or none. Appends the
 * origin and then the shape of each, as `rank` numbers of int64_t. */
void tl_box_tree_partition(const tl_box_tree *tree, const tl_box *box, tl_builder *pieces);

#endif
