/* A binary tree whose leaves are boxes, and whose other nodes enclose their children. */
#include "index/box_tree.h"

#include <stdlib.h>

struct tl_box_tree {
    int rank;
    const tl_dim *hull;
    size_t level;                     /* One more than the index of the last box under the node. */
    const tl_box_tree *upper, *lower; /* The child with that box, and the other. NULL for a leaf. */
};

typedef struct item {
    size_t index;
    int64_t key; /* To sort by. */
} item;

static int compare_keys(const void *a, const void *b)
{
    const int64_t x = ((const item *)a)->key, y = ((const item *)b)->key;
    return (x > y) - (x < y);
}

/* Halves the boxes along the dimension in which they overlap least. NULL if memory runs out. */
static const tl_box_tree *build(tl_arena *arena, int rank, const tl_dim *boxes, item *items,
                                size_t count)
{
    const size_t width = (size_t)rank;
    tl_box_tree *node = tl_arena_zeroed(arena, sizeof *node);
    if (!node) return NULL;
    *node = (tl_box_tree){
        .rank = rank, .hull = boxes + items->index * width, .level = items->index + 1};
    if (count == 1) return node;
    tl_dim *hull = tl_arena_zeroed(arena, (width + 1) * sizeof *hull);
    if (!hull) return NULL;
    double least = 0;
    for (size_t d = 0; d < width; d++) {
        double sizes = 0;
        hull[d] = node->hull[d];
        for (size_t i = 0; i < count; i++) {
            const tl_dim *dim = &boxes[items[i].index * width + d];
            hull[d].lower = tl_min(hull[d].lower, dim->lower);
            hull[d].upper = tl_max(hull[d].upper, dim->upper);
            sizes += (double)dim->upper - (double)dim->lower;
        }
        const double overlap = (sizes + 1) / ((double)hull[d].upper - (double)hull[d].lower + 1);
        if (d && overlap >= least) continue;
        least = overlap;
        for (size_t i = 0; i < count; i++) items[i].key = boxes[items[i].index * width + d].lower;
    }
    qsort(items, count, sizeof *items, compare_keys);
    const tl_box_tree *a = build(arena, rank, boxes, items, count / 2),
                      *b = build(arena, rank, boxes, items + count / 2, count - count / 2);
    if (!a || !b) return NULL;
    node->hull = hull;
    node->upper = a->level > b->level ? a : b;
    node->lower = a->level > b->level ? b : a;
    node->level = node->upper->level;
    return node;
}

tl_code tl_box_tree_create(tl_arena *arena, int rank, const tl_dim *boxes, size_t count,
                           const tl_box_tree **out, tl_error *err)
{
    item *items = calloc(count, sizeof *items);
    for (size_t i = 0; items && i < count; i++) items[i].index = i;
    *out = items ? build(arena, rank, boxes, items, count) : NULL;
    free(items);
    return *out ? TL_OK : tl_no_memory(err);
}

/* The level of the last box that holds the position, if that is above `level`. */
static size_t top_level(const tl_box_tree *node, const int64_t *position, size_t level)
{
    if (node->level <= level) return level;
    for (int d = 0; d < node->rank; d++)
        if (position[d] < node->hull[d].lower || position[d] >= node->hull[d].upper) return level;
    return node->upper ? top_level(node->lower, position, top_level(node->upper, position, level))
                       : node->level;
}

bool tl_box_tree_top(const tl_box_tree *tree, const int64_t *position, size_t *index)
{
    const size_t level = top_level(tree, position, 0);
    *index = level - 1;
    return level;
}

/* Looks for the best cut of a region, along an edge of a box that covers only part of it. */
typedef struct search {
    tl_box region;
    size_t covering, partial; /* The highest levels of boxes that cover all of it, and part. */
    /* For each dimension: the edge nearest the middle, counted from the region's start, or 0; and
     * how many boxes a cut there can be expected to cross. */
    int64_t cuts[TL_MAX_RANK];
    double crossed[TL_MAX_RANK];
} search;

static void offer_cut(search *s, int d, int64_t cut)
{
    const int64_t size = s->region.shape[d];
    if (tl_min(cut, size - cut) > tl_min(s->cuts[d], size - s->cuts[d])) s->cuts[d] = cut;
}

static void find_cuts(const tl_box_tree *node, search *s)
{
    const tl_box *region = &s->region;
    if (node->level <= s->covering) return;
    bool covers = true;
    for (int d = 0; d < node->rank; d++) {
        const int64_t start = region->origin[d], end = start + region->shape[d];
        if (tl_max(start, node->hull[d].lower) >= tl_min(end, node->hull[d].upper)) return;
        covers &= node->hull[d].lower <= start && node->hull[d].upper >= end;
    }
    if (node->upper) {
        find_cuts(node->upper, s);
        find_cuts(node->lower, s);
    } else if (covers) {
        s->covering = node->level;
    } else {
        if (node->level > s->partial) s->partial = node->level;
        for (int d = 0; d < node->rank; d++) {
            const int64_t start = region->origin[d], size = region->shape[d],
                          low = tl_max(start, node->hull[d].lower) - start,
                          high = tl_min(start + size, node->hull[d].upper) - start;
            offer_cut(s, d, low);
            offer_cut(s, d, high);
            s->crossed[d] += (double)(high - low) / (double)size;
        }
    }
}

/* Cuts near the middle leave, within two steps, at most half of the extent that has edges in it. So
 * the recursion is shallow. */
static void partition(const tl_box_tree *tree, search *s, tl_builder *pieces)
{
    tl_box *region = &s->region;
    const size_t size = (size_t)region->rank * sizeof(int64_t);
    s->covering = s->partial = 0;
    memset(s->cuts, 0, size);
    memset(s->crossed, 0, size);
    find_cuts(tree, s);
    int best = -1;
    for (int d = 0; s->partial > s->covering && d < region->rank; d++)
        if (s->cuts[d] && (best < 0 || s->crossed[d] < s->crossed[best])) best = d;
    if (best < 0 || pieces->failed) {
        tl_builder_add(pieces, region->origin, size);
        tl_builder_add(pieces, region->shape, size);
        return;
    }
    const int64_t origin = region->origin[best], extent = region->shape[best], cut = s->cuts[best];
    region->shape[best] = cut;
    partition(tree, s, pieces);
    region->origin[best] = origin + cut;
    region->shape[best] = extent - cut;
    partition(tree, s, pieces);
    region->origin[best] = origin;
    region->shape[best] = extent;
}

void tl_box_tree_partition(const tl_box_tree *tree, const tl_box *box, tl_builder *pieces)
{
    partition(tree, &(search){.region = *box}, pieces);
}
