/* Compares selections, and their pieces on a grid, with a transform applied position by position.
 */
#include "support.h"

#include "index/split.h"

enum { RANK = 3, LONGEST = 6, MOST = LONGEST * LONGEST * LONGEST };

/* The buffer is dense with one byte an element, so an offset names an input position. */
typedef struct example {
    int64_t count, shape[RANK], strides[RANK], outputs[MOST][RANK];
    bool seen[MOST];
    tl_dim dims[RANK];
    tl_map maps[RANK];
} example;

static tl_map random_map(const example *e)
{
    const int64_t kind = random_in(0, 5), stride = random_in(1, 4) * (random_in(0, 2) ? 1 : -1);
    if (kind == 0) return tl_map_constant(random_in(-9, 9));
    if (kind > 2) return tl_map_strided((int)random_in(0, RANK - 1), random_in(-9, 9), stride);
    int64_t *values = zeroed(MOST * sizeof *values), *shape = zeroed(RANK * sizeof *shape);
    for (int d = 0; d < RANK; d++) shape[d] = random_in(0, 1) ? e->shape[d] : 1;
    for (int i = 0; i < MOST; i++) values[i] = random_in(-5, 5);
    tl_map map = tl_map_array(values, shape);
    map.stride = stride;
    map.offset = random_in(-9, 9);
    return map;
}

static int64_t apply(const example *e, const tl_map *map, int64_t offset)
{
    int64_t input = 0;
    for (int d = 0; d < RANK; d++) {
        const int64_t at = offset / e->strides[d] % e->shape[d];
        if (map->kind == TL_MAP_ARRAY) input = input * map->shape[d] + at % map->shape[d];
        if (map->kind == TL_MAP_STRIDED && d == map->input_dim) input = e->dims[d].lower + at;
    }
    return map->offset + map->stride * (map->kind == TL_MAP_ARRAY ? map->values[input] : input);
}

static void random_example(example *e, tl_selection *selection)
{
    *e = (example){.count = 1};
    for (int d = RANK; d-- > 0; e->count *= e->shape[d]) {
        const int64_t lower = random_in(-4, 4);
        e->shape[d] = random_in(1, LONGEST);
        e->strides[d] = e->count;
        e->dims[d] = tl_dim_explicit(lower, lower + e->shape[d]);
    }
    for (int o = 0; o < RANK; o++) {
        e->maps[o] = random_map(e);
        for (int64_t i = 0; i < e->count; i++) e->outputs[i][o] = apply(e, &e->maps[o], i);
    }
    tl_transform *t;
    OK(tl_transform_keep(&test_arena, tl_transform_create(RANK, e->dims, RANK, e->maps, &t, ERR),
                         &t, ERR));
    OK(tl_selection_of_transform(t, e->strides, &test_arena, selection, ERR));
}

/* Requires each pair to be right and new, and with `within`, to lie in a cell of that shape. */
static void tick_off(example *e, const tl_selection *s, const int64_t *origin,
                     const int64_t *within)
{
    for (int64_t n = 0; n < tl_selection_count(s); n++) {
        int64_t position[RANK], offset = s->offset, rest = n;
        memcpy(position, s->start, sizeof position);
        for (const tl_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++) {
            const int64_t i = rest % axis->count;
            const int64_t *point = axis->points ? tl_axis_point(axis, i) : NULL;
            rest /= axis->count;
            for (int d = 0; d < RANK; d++)
                if (axis->dims >> d & 1) position[d] += point ? *point++ : i * axis->step;
            offset += point ? *point : i * axis->stride;
        }
        assert_in_range(offset, 0, e->count - 1);
        assert_false(e->seen[offset]);
        e->seen[offset] = true;
        for (int d = 0; d < RANK; d++) {
            assert_int_equal(origin[d] + position[d], e->outputs[offset][d]);
            if (within) assert_in_range(position[d], 0, within[d] - 1);
        }
    }
}

static void selections_hold_the_pairs_of_their_transform(void)
{
    for (int round = 0; round < 2000; round++) {
        example e;
        tl_selection s;
        random_example(&e, &s);
        assert_int_equal(tl_selection_count(&s), e.count);
        tick_off(&e, &s, (int64_t[RANK]){0}, NULL);
        tl_box box;
        tl_selection_bounds(&s, &box);
        for (int d = 0; d < RANK; d++) {
            int64_t low = INT64_MAX, high = INT64_MIN;
            for (int64_t i = 0; i < e.count; i++) {
                low = tl_min(low, e.outputs[i][d]);
                high = tl_max(high, e.outputs[i][d]);
            }
            assert_int_equal(box.origin[d], low);
            assert_int_equal(box.shape[d], high - low + 1);
        }
    }
}

static void pieces_share_out_the_pairs(void)
{
    static const int64_t edges[] = {-100, -7, -6, 0, 3, 11, 100};
    for (int round = 0; round < 2000; round++) {
        example e;
        tl_selection s, piece;
        random_example(&e, &s);
        tl_grid grid = {.rank = RANK};
        for (int d = 0; d < RANK; d++)
            grid.dims[d] = random_in(0, 4) ? (tl_grid_dim){random_in(-3, 3), random_in(1, 9)}
                                           : (tl_grid_dim){0, 1, edges, TL_COUNT(edges) - 1};
        tl_split split;
        OK(tl_split_init(&split, &s, &grid, &test_arena, ERR));
        assert_in_range(split.count, 1, e.count);
        int64_t cells[MOST][RANK], origin[RANK], shape[RANK], pairs = 0;
        for (int64_t i = 0; i < split.count; i++) {
            tl_split_piece(&split, i, cells[i], &piece);
            for (int64_t earlier = 0; earlier < i; earlier++)
                assert_true(memcmp(cells[earlier], cells[i], sizeof cells[i]) != 0);
            for (int d = 0; d < RANK; d++) {
                const tl_grid_dim *dim = &grid.dims[d];
                const int64_t cell = cells[i][d];
                origin[d] = dim->edges ? edges[cell] : dim->origin + cell * dim->extent;
                shape[d] = dim->edges ? edges[cell + 1] - edges[cell] : dim->extent;
            }
            tick_off(&e, &piece, origin, shape);
            pairs += tl_selection_count(&piece);
        }
        assert_int_equal(pairs, e.count);
    }
}

static void repeated_points_do_not_cover_a_chunk(void)
{
    const int64_t four = 4, stride = 1;
    const tl_dim dim = tl_dim_explicit(0, 4);
    const tl_map map = tl_map_array((int64_t[]){0, 1, 1, 3}, &four);
    tl_selection s;
    OK(tl_selection_of_transform(&(tl_transform){1, 1, 1, &dim, &map}, &stride, &test_arena, &s,
                                 ERR));
    assert_false(tl_selection_covers(&s, &four));
    tl_selection_of_box(&(tl_box){1, {0}, {4}}, &stride, &s);
    assert_true(tl_selection_covers(&s, &four));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(selections_hold_the_pairs_of_their_transform),
        TEST(pieces_share_out_the_pairs),
        TEST(repeated_points_do_not_cover_a_chunk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
