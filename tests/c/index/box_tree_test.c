/* Compares the tree of boxes with a plain search, and counts the pieces that it cuts. */
#include "support.h"

#include <stdlib.h>

#include "index/box_tree.h"

enum { RANK = 2, NONE = -1 };

static int64_t plain_top(const tl_dim *boxes, int64_t count, const int64_t *at)
{
    while (count-- > 0) {
        const tl_dim *box = boxes + count * RANK;
        if (at[0] >= box[0].lower && at[0] < box[0].upper && at[1] >= box[1].lower &&
            at[1] < box[1].upper)
            return count;
    }
    return NONE;
}

static const tl_box_tree *tree_of(tl_arena *arena, const tl_dim *boxes, int64_t count)
{
    const tl_box_tree *tree;
    assert_int_equal(tl_box_tree_create(arena, RANK, boxes, (size_t)count, &tree, NULL), TL_OK);
    return tree;
}

static void pieces_tile_the_box_and_have_one_top(void)
{
    enum { SIDE = 24, MOST = 30 };
    const tl_box region = {.rank = RANK, .origin = {-4, -4}, .shape = {SIDE, SIDE}};
    for (int round = 0; round < 200; round++) {
        tl_dim boxes[MOST * RANK];
        const int64_t count = random_in(1, MOST);
        for (int64_t i = 0; i < count * RANK; i++) {
            const int64_t lower = random_in(-8, 18);
            boxes[i] = tl_dim_explicit(lower, random_in(0, 9) ? lower + random_in(0, 9) : TL_INF);
        }
        tl_arena arena = {0};
        tl_builder pieces = {0};
        const tl_box_tree *tree = tree_of(&arena, boxes, count);
        tl_box_tree_partition(tree, &region, &pieces);
        int seen[SIDE][SIDE] = {0};
        for (size_t i = 0; i < pieces.length; i += 2 * sizeof(int64_t[RANK])) {
            const int64_t *origin = (const void *)(pieces.data + i);
            int64_t at[RANK] = {origin[0], origin[1]};
            do {
                size_t index;
                const int64_t top = tl_box_tree_top(tree, at, &index) ? (int64_t)index : NONE;
                assert_int_equal(top, plain_top(boxes, count, at));
                assert_int_equal(top, plain_top(boxes, count, origin));
                seen[at[0] + 4][at[1] + 4]++;
            } while (tl_next_position(RANK, origin, origin + RANK, at));
        }
        for (int i = 0; i < SIDE * SIDE; i++) assert_int_equal(seen[i / SIDE][i % SIDE], 1);
        free(pieces.data);
        tl_arena_free(&arena);
    }
}

/* Tiles that overlap their neighbours, each a little out of line. Four seams make nine pieces. */
static void a_mosaic_has_few_pieces_for_each_tile(void)
{
    for (int64_t side = 10; side <= 90; side *= 3) {
        const int64_t count = side * side;
        tl_dim *boxes = zeroed(count * (int64_t)sizeof(tl_dim[RANK]));
        for (int64_t i = 0; i < count * RANK; i++) {
            const int64_t tile = i / RANK,
                          lower = (i % RANK ? tile % side : tile / side) * 1800 + random_in(0, 199);
            boxes[i] = tl_dim_explicit(lower, lower + 2048);
        }
        tl_arena arena = {0};
        tl_builder pieces = {0};
        const tl_box all = {.rank = RANK, .shape = {side * 1800, side * 1800}};
        tl_box_tree_partition(tree_of(&arena, boxes, count), &all, &pieces);
        assert_in_range(pieces.length / (2 * sizeof(int64_t[RANK])), count, 12 * count);
        free(pieces.data);
        tl_arena_free(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(pieces_tile_the_box_and_have_one_top),
        TEST(a_mosaic_has_few_pieces_for_each_tile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
