/* Merges chunk layouts, and converts them to and from JSON. */
#include "array/schema/layout.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef enum kind { ORIGIN, ORDER, SHAPE, ASPECT, ELEMENTS } kind;
static const char *const kind_names[] = {"grid_origin", "inner_order", "shape", "aspect_ratio",
                                         "elements"};
static const char *const soft_names[] = {
    "grid_origin_soft_constraint", "inner_order_soft_constraint", "shape_soft_constraint",
    "aspect_ratio_soft_constraint", "elements_soft_constraint"};
static const char *const role_names[] = {"write_chunk", "read_chunk", "codec_chunk"};

static uint32_t all_of(int rank)
{
    return (uint32_t)(((uint64_t)1 << rank) - 1);
}

tl_constraints tl_constraints_hard(int rank, const int64_t *values)
{
    tl_constraints constraints = {all_of(rank), all_of(rank), {{0}}};
    for (int d = 0; values && d < rank; d++) constraints.integers[d] = values[d];
    return constraints;
}

tl_constraints tl_constraints_order(int rank, const int *order)
{
    tl_constraints constraints = tl_constraints_hard(rank, NULL);
    for (int d = 0; d < rank; d++) constraints.integers[d] = order[d];
    return constraints;
}

tl_code tl_merge_rank(int *rank, int other, tl_error *err)
{
    if (*rank < 0) *rank = other;
    if (other < 0 || other == *rank) return TL_OK;
    return tl_invalid(err, "Rank %d does not match existing rank %d", other, *rank);
}

static tl_code merge_constraints(tl_constraints *into, const tl_constraints *other, kind k,
                                 const char *owner, tl_error *err)
{
    for (uint32_t left = other->set; left; left &= left - 1) {
        const int d = __builtin_ctz(left);
        const uint32_t bit = tl_bit(d);
        if ((into->set & bit) && !(other->hard & bit)) continue;
        if ((into->hard & bit) && into->integers[d] != other->integers[d])
            return tl_invalid(
                err,
                "Error setting %s%s%s: New hard constraint (%.17g) for dimension %d does "
                "not match existing hard constraint (%.17g)",
                owner, *owner ? " " : "", kind_names[k],
                k == ASPECT ? other->reals[d] : (double)other->integers[d], d,
                k == ASPECT ? into->reals[d] : (double)into->integers[d]);
        into->integers[d] = other->integers[d];
        into->set |= bit;
        into->hard |= other->hard & bit;
    }
    return TL_OK;
}

tl_code tl_chunking_merge(tl_chunking *into, const tl_chunking *other, const char *name,
                          tl_error *err)
{
    TL_TRY(merge_constraints(&into->shape, &other->shape, SHAPE, name, err));
    TL_TRY(merge_constraints(&into->aspect, &other->aspect, ASPECT, name, err));
    return merge_constraints(&into->elements, &other->elements, ELEMENTS, name, err);
}

tl_code tl_layout_merge(tl_layout *into, const tl_layout *other, tl_error *err)
{
    TL_TRY(tl_merge_rank(&into->rank, other->rank, err));
    TL_TRY(merge_constraints(&into->origin, &other->origin, ORIGIN, "", err));
    TL_TRY(merge_constraints(&into->order, &other->order, ORDER, "", err));
    for (int role = 0; role < TL_CHUNK_ROLES; role++)
        TL_TRY(tl_chunking_merge(&into->chunks[role], &other->chunks[role], role_names[role], err));
    return TL_OK;
}

static tl_code parse_entry(const tl_json *json, kind k, int d, int rank, tl_constraints *out,
                           tl_error *err)
{
    static const int64_t lowest[] = {[ORIGIN] = 1 - TL_INF, [SHAPE] = -1, [ELEMENTS] = 1};
    if (!tl_json_given(json) && k != ORDER) return TL_OK;
    if (k != ASPECT)
        TL_TRY(tl_json_need_int(json, lowest[k], k == ORDER ? rank - 1 : TL_INF - 1,
                                &out->integers[d], err));
    else if (!tl_json_to_double(json, &out->reals[d]) || !(out->reals[d] >= 0) ||
             isinf(out->reals[d]))
        return tl_json_expected(json, "a number that is not negative", err);
    for (int before = 0; k == ORDER && before < d; before++)
        if (out->integers[before] == out->integers[d])
            return tl_invalid(err, "Not a valid permutation");
    if (k == ORIGIN || k == ORDER || out->integers[d] != 0) out->set |= tl_bit(d);
    return TL_OK;
}

static tl_code parse_constraints(const tl_json *object, kind k, int *rank, tl_constraints *into,
                                 tl_error *err)
{
    for (int soft = 0; soft < 2; soft++) {
        const char *name = soft ? soft_names[k] : kind_names[k];
        const tl_json *json = tl_json_get(object, name);
        if (!tl_json_given(json)) continue;
        tl_constraints constraints = {0};
        tl_code rc = k == ELEMENTS ? parse_entry(json, k, 0, 0, &constraints, err)
                                   : tl_json_need_rank(json, rank, err);
        for (int d = 0; k != ELEMENTS && !rc && d < *rank; d++)
            rc = parse_entry(tl_json_at(json, (size_t)d), k, d, *rank, &constraints, err);
        TL_TRY(tl_json_in(name, rc, err));
        constraints.hard = soft ? 0 : constraints.set;
        for (int d = 0; k == SHAPE && d < *rank; d++)
            if (constraints.integers[d] == -1) constraints.hard &= ~tl_bit(d);
        TL_TRY(merge_constraints(into, &constraints, k, "", err));
    }
    return TL_OK;
}

static tl_code parse_chunking(const tl_json *json, int *rank, tl_chunking *out, tl_error *err)
{
    *out = (tl_chunking){0};
    if (!json) return TL_OK;
    TL_TRY(tl_json_check_members(json,
                                 TL_NAMES(kind_names[SHAPE], soft_names[SHAPE], kind_names[ASPECT],
                                          soft_names[ASPECT], kind_names[ELEMENTS],
                                          soft_names[ELEMENTS]),
                                 err));
    TL_TRY(parse_constraints(json, SHAPE, rank, &out->shape, err));
    TL_TRY(parse_constraints(json, ASPECT, rank, &out->aspect, err));
    return parse_constraints(json, ELEMENTS, rank, &out->elements, err);
}

tl_code tl_layout_from_json(tl_layout *into, const tl_json *json, tl_error *err)
{
    TL_TRY(tl_json_check_members(json,
                                 TL_NAMES("rank", kind_names[ORIGIN], soft_names[ORIGIN],
                                          kind_names[ORDER], soft_names[ORDER], "chunk",
                                          "write_chunk", "read_chunk", "codec_chunk"),
                                 err));
    int64_t rank = -1;
    TL_TRY(tl_json_member_int(json, "rank", 0, TL_MAX_RANK, &rank, err));
    TL_TRY(tl_merge_rank(&into->rank, (int)rank, err));
    TL_TRY(parse_constraints(json, ORIGIN, &into->rank, &into->origin, err));
    TL_TRY(parse_constraints(json, ORDER, &into->rank, &into->order, err));
    tl_chunking common, own;
    TL_TRY(tl_json_in("chunk",
                      parse_chunking(tl_json_get(json, "chunk"), &into->rank, &common, err), err));
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        const char *name = role_names[role];
        TL_TRY(
            tl_json_in(name, parse_chunking(tl_json_get(json, name), &into->rank, &own, err), err));
        TL_TRY(tl_chunking_merge(&into->chunks[role], &own, name, err));
        /* Of "chunk", only the aspect ratio applies to the codec's chunks. */
        if (role == TL_CODEC_CHUNK) common.shape = common.elements = (tl_constraints){0};
        TL_TRY(tl_chunking_merge(&into->chunks[role], &common, name, err));
    }
    return TL_OK;
}

static void print_constraints(tl_arena *arena, tl_json *object, kind k, int rank,
                              const tl_constraints *constraints)
{
    for (int soft = 0; soft < 2; soft++) {
        const uint32_t shown = soft ? constraints->set & ~constraints->hard : constraints->hard;
        if (!shown) continue;
        tl_json *list = tl_json_array(arena);
        for (int d = 0; d < rank; d++)
            tl_json_push(arena, list,
                         !(shown & tl_bit(d)) ? &tl_json_null
                         : k == ASPECT        ? tl_json_double(arena, constraints->reals[d])
                                              : tl_json_int(arena, constraints->integers[d]));
        tl_json_set(arena, object, soft ? soft_names[k] : kind_names[k],
                    k == ELEMENTS ? tl_json_at(list, 0) : list);
    }
}

tl_json *tl_layout_to_json(tl_arena *arena, const tl_layout *layout)
{
    tl_json *json = tl_json_object(arena);
    uint32_t shows_rank = layout->origin.set | layout->order.set;
    print_constraints(arena, json, ORIGIN, layout->rank, &layout->origin);
    print_constraints(arena, json, ORDER, layout->rank, &layout->order);
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        const tl_chunking *chunking = &layout->chunks[role];
        tl_json *part = tl_json_object(arena);
        print_constraints(arena, part, SHAPE, layout->rank, &chunking->shape);
        print_constraints(arena, part, ASPECT, layout->rank, &chunking->aspect);
        print_constraints(arena, part, ELEMENTS, 1, &chunking->elements);
        if (tl_json_count(part)) tl_json_set(arena, json, role_names[role], part);
        shows_rank |= chunking->shape.set | chunking->aspect.set;
    }
    if (layout->rank >= 0 && !shows_rank)
        tl_json_set(arena, json, "rank", tl_json_int(arena, layout->rank));
    return json;
}
