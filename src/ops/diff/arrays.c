/* Compares two arrays, block by block. */
#include <stdlib.h>

#include "array/engine/format.h"
#include "array/transfer/planner.h"
#include "dtype/scalar.h"
#include "kernel/compare.h"
#include "memory/buffer.h"
#include "ops/diff/diff.h"
#include "platform/lock.h"

/* Smaller blocks are grown to this, which spreads their fixed costs. */
#define USUAL_BLOCK (2 * TL_MIB)

typedef struct sample {
    int64_t position[TL_MAX_RANK];
    tl_json *json;
} sample;

typedef struct pair {
    tl_job *job;
    const tl_diff_options *options;
    tl_driver *drivers[2];
    tl_transform *maps[2];           /* From the positions of the first array. */
    const tl_description *versioned; /* From tl_diff_match_versions. */
    tl_blocks blocks;
    int64_t cost; /* The bytes that comparing one block holds. */
    /* Under the lock. */
    tl_arena *arena;
    int64_t different, listed;
    sample *first, largest;
    tl_real distance; /* Of `largest`. */
} pair;

static bool same_label(const char *a, const char *b)
{
    if (tl_streq(a, "channel")) a = "c";
    return *a && tl_streq(a, tl_streq(b, "channel") ? "c" : b);
}

/* A format may add a labelled dimension that has one position, such as a volume's channel. */
static uint32_t spare_dimensions(const tl_transform *t, uint32_t paired, int count)
{
    uint32_t spare = 0;
    for (int d = t->input_rank; d-- > 0 && count > 0;)
        if (!(paired & tl_bit(d)) && *t->dims[d].label && tl_dim_size(t->dims[d]) == 1) {
            spare |= tl_bit(d);
            count--;
        }
    return spare;
}

/* Maps from the positions of `a` to those of `b`: by label, and the rest in order. */
static bool pair_dimensions(const tl_transform *a, const tl_transform *b, tl_map *maps)
{
    uint32_t of_a = 0, of_b = 0;
    for (int j = 0; j < b->input_rank; j++) maps[j] = tl_map_constant(b->dims[j].lower);
    for (int by_label = 1; by_label >= 0; by_label--) {
        for (int i = 0; i < a->input_rank; i++)
            for (int j = 0; j < b->input_rank && !(of_a & tl_bit(i)); j++) {
                if ((of_b & tl_bit(j)) ||
                    (by_label && !same_label(a->dims[i].label, b->dims[j].label)))
                    continue;
                if (tl_dim_size(a->dims[i]) != tl_dim_size(b->dims[j])) return false;
                maps[j] = tl_map_strided(i, b->dims[j].lower - a->dims[i].lower, 1);
                of_a |= tl_bit(i);
                of_b |= tl_bit(j);
            }
        if (!by_label) break;
        of_a |= spare_dimensions(a, of_a, a->input_rank - b->input_rank);
        of_b |= spare_dimensions(b, of_b, b->input_rank - a->input_rank);
    }
    return __builtin_popcount(of_a) == a->input_rank && __builtin_popcount(of_b) == b->input_rank;
}

/* A block holds whole chunks of both arrays, as far as the budget allows. Returns its bytes. */
static int64_t plan_blocks(pair *p)
{
    const tl_dtype *a = p->drivers[0]->dtype, *b = p->drivers[1]->dtype;
    const tl_planner planner = {
        .domain = p->blocks.domain,
        .position_bytes = (double)(a->size + (a == b ? 0 : tl_max(a->size, b->size)) + b->size),
        .usual = p->versioned ? tl_min(p->versioned->codec->bytes, USUAL_BLOCK) : USUAL_BLOCK,
        .limit = p->job->memory.limit / 3};
    tl_grid units, other;
    tl_grid_in_view(&p->drivers[0]->read_grid, p->maps[0], &units);
    tl_grid_in_view(&p->drivers[1]->read_grid, p->maps[1], &other);
    for (int d = 0; d < units.rank; d++)
        if (other.dims[d].extent > units.dims[d].extent) units.dims[d] = other.dims[d];
    tl_plan_grid(&planner, &units, NULL, &p->blocks.grid);
    tl_plan_shrink(&planner, NULL, &p->blocks.grid);
    return tl_block_bytes(&planner, &p->blocks.grid);
}

static bool precedes(const sample *a, const sample *b, int rank)
{
    for (int d = 0; d < rank; d++)
        if (a->position[d] != b->position[d]) return a->position[d] < b->position[d];
    return false;
}

static void locate(const tl_box *box, int64_t index, sample *out)
{
    for (int d = box->rank; d-- > 0; index /= box->shape[d])
        out->position[d] = box->origin[d] + index % box->shape[d];
}

static void describe(const pair *p, const tl_temporary *values, int64_t index, sample *s)
{
    s->json = tl_json_object(p->arena);
    tl_json_set(p->arena, s->json, "position",
                tl_json_ints(p->arena, p->blocks.domain.rank, s->position));
    for (int side = 0; side < 2; side++) {
        const tl_buffer *b = &values[side].buffer;
        tl_json_set(p->arena, s->json, side ? "b" : "a",
                    tl_scalar_spell(p->arena, b->dtype, (char *)b->data + index * b->dtype->size,
                                    TL_SPELL_PLAIN));
    }
}

static void take_note(pair *p, const tl_box *box, const tl_temporary *values,
                      const tl_comparison *c)
{
    sample s;
    p->different = tl_add_saturated(p->different, c->different);
    for (int64_t i = 0; i < tl_min(c->different, c->room); i++) {
        locate(box, c->first[i], &s);
        int64_t at = p->listed;
        while (at && precedes(&s, &p->first[at - 1], box->rank)) at--;
        if (at == c->room) break;
        describe(p, values, c->first[i], &s);
        p->listed = tl_min(p->listed + 1, c->room);
        memmove(p->first + at + 1, p->first + at, (size_t)(p->listed - 1 - at) * sizeof s);
        p->first[at] = s;
    }
    locate(box, c->largest_at, &s);
    if (c->largest.nearest == 0 || tl_real_less(c->largest, p->distance) ||
        (tl_real_equal(c->largest, p->distance) && !precedes(&s, &p->largest, box->rank)))
        return;
    describe(p, values, c->largest_at, &s);
    p->largest = s;
    p->distance = c->largest;
}

/* Reads both sides of a box into `values`, which the caller releases. */
static tl_code compare_box(const pair *p, const tl_box *box, tl_temporary *values, tl_comparison *c,
                           tl_error *err)
{
    c->atol = p->options->atol;
    c->rtol = p->options->rtol;
    for (int side = 0; side < 2; side++) {
        const tl_buffer *b = &values[side].buffer;
        TL_TRY(tl_temporary_create(&values[side], p->drivers[side]->dtype, box->rank, box->shape,
                                   err));
        TL_TRY(tl_driver_read_box(p->drivers[side], p->maps[side], box, b->data, b->strides, err));
    }
    return tl_compare(&values[0].buffer, &values[1].buffer, c, err);
}

static tl_code compare_block(void *arg, const tl_box *box, tl_error *err)
{
    pair *p = arg;
    tl_temporary values[2] = {0};
    tl_comparison c = {.room = p->options->limit};
    c.first = malloc((size_t)(c.room + 1) * sizeof *c.first);
    const tl_code rc = c.first ? compare_box(p, box, values, &c, err) : tl_no_memory(err);
    if (!rc && c.different) {
        tl_lock(p);
        take_note(p, box, values, &c);
        tl_unlock(p);
    }
    free(c.first);
    tl_temporary_release(&values[0]);
    tl_temporary_release(&values[1]);
    tl_work_advance(tl_product(box->rank, box->shape, p->drivers[0]->dtype->size));
    return rc;
}

/* What neither stores is all alike, so one element stands for it. If that differs, the first of
 * those blocks are compared too, for their positions. */
static tl_code count_vacant(pair *p, tl_error *err)
{
    tl_box box;
    TL_TRY(tl_blocks_choose_more(&p->blocks, 1, &box, err));
    if (box.rank < 0) return TL_OK;
    for (int d = 0; d < box.rank; d++) box.shape[d] = 1;
    tl_temporary values[2] = {0};
    tl_comparison c = {0};
    const tl_code rc = compare_box(p, &box, values, &c, err);
    tl_temporary_release(&values[0]);
    tl_temporary_release(&values[1]);
    if (rc || !c.different) return rc;
    TL_TRY(tl_blocks_choose_more(&p->blocks, p->options->limit - 1, NULL, err));
    p->different = tl_product(box.rank, p->blocks.domain.shape, 1) - tl_blocks_elements(&p->blocks);
    return TL_OK;
}

static tl_code compare_blocks(void *arg, tl_error *err)
{
    pair *p = arg;
    return tl_blocks_visit(&p->blocks, p->cost, compare_block, p, err);
}

static tl_code compare_all(pair *p, tl_error *err)
{
    const tl_dtype *a = p->drivers[0]->dtype;
    p->first = malloc((size_t)(p->options->limit + 1) * sizeof *p->first);
    if (!p->first) return tl_no_memory(err);
    p->cost = plan_blocks(p) + tl_max(p->drivers[0]->working_set, p->drivers[1]->working_set);
    for (int side = 0; side < 2 && !p->versioned; side++)
        TL_TRY(tl_blocks_choose_stored(&p->blocks, p->drivers[side], p->maps[side], err));
    TL_TRY(p->versioned
               ? tl_diff_choose_changed(&p->blocks, p->drivers, p->maps[0], p->versioned, err)
               : count_vacant(p, err));
    tl_work_expect(
        tl_min(tl_mul_saturated(tl_blocks_elements(&p->blocks), a->size), TL_GIB * TL_MIB));
    return tl_job_run_in_budget(p->job, p->cost, compare_blocks, p, err);
}

static const tl_json *distance_to_json(const pair *p)
{
    const bool whole =
        p->drivers[0]->dtype->kind < TL_KIND_FLOAT && p->drivers[1]->dtype->kind < TL_KIND_FLOAT;
    if (whole && tl_real_less(p->distance, tl_real_of(0x1p64)))
        return tl_json_uint(p->arena, tl_real_bits(p->distance));
    return tl_scalar_to_json(p->arena, tl_dtype_find("float64"), &p->distance.nearest);
}

static void report(const pair *p, const char *mismatch, tl_json *entry)
{
    tl_arena *arena = p->arena;
    const tl_box *domain = &p->blocks.domain;
    tl_json *first = tl_json_array(arena);
    for (int64_t i = 0; i < p->listed; i++) tl_json_push(arena, first, p->first[i].json);
    if (p->largest.json) tl_json_set(arena, p->largest.json, "difference", distance_to_json(p));
    tl_json_set(arena, entry, "equal", tl_json_bool(!mismatch && !p->different));
    tl_json_set(arena, entry, "mismatch",
                mismatch ? tl_json_string(arena, mismatch) : &tl_json_null);
    tl_json_set(arena, entry, "elements",
                tl_json_int(arena, mismatch ? 0 : tl_product(domain->rank, domain->shape, 1)));
    tl_json_set(arena, entry, "different", tl_json_int(arena, p->different));
    tl_json_set(arena, entry, "first", first);
    tl_json_set(arena, entry, "largest", p->largest.json ? p->largest.json : &tl_json_null);
}

static tl_code diff(pair *p, const tl_array *const *arrays, tl_arena *scratch, tl_json *entry,
                    tl_error *err)
{
    tl_json *shapes = tl_json_array(p->arena), *dtypes = tl_json_array(p->arena);
    for (int side = 0; side < 2; side++) {
        tl_box domain;
        p->drivers[side] = arrays[side]->driver;
        TL_TRY(tl_array_resolve_for_io(arrays[side], scratch, &p->maps[side], err));
        tl_box_of_domain(p->maps[side], side ? &domain : &p->blocks.domain);
        const tl_box *box = side ? &domain : &p->blocks.domain;
        tl_json_push(p->arena, shapes, tl_json_ints(p->arena, box->rank, box->shape));
        tl_json_push(p->arena, dtypes, tl_json_string(p->arena, p->drivers[side]->dtype->name));
    }
    tl_json_set(p->arena, entry, "shapes", shapes);
    tl_json_set(p->arena, entry, "dtypes", dtypes);
    const tl_transform *a = p->maps[0], *b = p->maps[1];
    tl_map maps[TL_MAX_RANK];
    const char *mismatch = !pair_dimensions(a, b, maps) ? "shape"
                           : !tl_comparison_exists(p->drivers[0]->dtype, p->drivers[1]->dtype)
                               ? "dtype"
                               : NULL;
    if (!mismatch && !tl_transform_is_empty(a)) {
        const tl_transform pairing = {.refs = 1,
                                      .input_rank = a->input_rank,
                                      .output_rank = b->input_rank,
                                      .dims = a->dims,
                                      .maps = maps};
        TL_TRY(tl_transform_keep(scratch, tl_transform_substitute(b, &pairing, &p->maps[1], err),
                                 &p->maps[1], err));
        TL_TRY(tl_diff_match_versions(scratch, p->drivers, p->maps, &p->versioned, err));
        TL_TRY(compare_all(p, err));
    }
    report(p, mismatch, entry);
    return TL_OK;
}

tl_code tl_diff_arrays(tl_job *job, tl_arena *arena, const tl_array *a, const tl_array *b,
                       const tl_diff_options *options, tl_json *entry, tl_error *err)
{
    tl_arena scratch = {0};
    pair p = {.job = job, .options = options, .arena = arena};
    const tl_code rc = diff(&p, (const tl_array *[]){a, b}, &scratch, entry, err);
    free(p.first);
    tl_blocks_clear(&p.blocks);
    return tl_arena_check(p.arena, tl_arena_finish(&scratch, rc, err), err);
}
