/* Carries a chunk layout through an index transform. Only dimensions that correspond one to one
 * keep their constraints. */
#include "array/schema/layout.h"

int tl_sole_input(const tl_transform *t, int output)
{
    if (t->maps[output].kind != TL_MAP_STRIDED) return -1;
    const int input = t->maps[output].input_dim;
    for (int o = 0; o < t->output_rank; o++)
        if (o != output && (tl_map_inputs(&t->maps[o], t->input_rank) & tl_bit(input))) return -1;
    return input;
}

/* Gives dimension `to` the flags of dimension `from`. True if that has a value. */
static bool carry(tl_constraints *out, int to, const tl_constraints *in, int from)
{
    if (in->hard & tl_bit(from)) out->hard |= tl_bit(to);
    if (in->set & tl_bit(from)) out->set |= tl_bit(to);
    return in->set & tl_bit(from);
}

/* Paired dimensions keep their order, and the others go innermost. */
static void carry_order(const tl_layout *in, const int *partner, tl_layout *out)
{
    if (!in->order.set) return;
    int order[TL_MAX_RANK], count = 0;
    uint32_t placed = 0;
    for (int i = 0; i < in->rank; i++) {
        const int d = partner[in->order.integers[i]];
        if (d < 0 || (placed & tl_bit(d))) continue;
        order[count++] = d;
        placed |= tl_bit(d);
    }
    for (int d = 0; d < out->rank; d++)
        if (!(placed & tl_bit(d))) order[count++] = d;
    out->order = tl_constraints_order(count, order);
    if (!in->order.hard) out->order.hard = 0;
}

static tl_code overflow(tl_error *err)
{
    return tl_invalid(err, "Integer overflow transforming the chunk layout");
}

tl_code tl_layout_of_view(const tl_layout *base, const tl_transform *t, tl_layout *out,
                          tl_error *err)
{
    *out = (tl_layout){.rank = t->input_rank};
    int partner[TL_MAX_RANK];
    for (int o = 0; o < t->output_rank; o++) {
        const int d = tl_sole_input(t, o);
        partner[o] = t->maps[o].kind == TL_MAP_STRIDED ? t->maps[o].input_dim : -1;
        if (d < 0) continue;
        const int64_t stride = t->maps[o].stride, step = tl_abs(stride);
        int64_t *origin = &out->origin.integers[d];
        if (carry(&out->origin, d, &base->origin, o)) {
            if (__builtin_sub_overflow(base->origin.integers[o], t->maps[o].offset, origin))
                return overflow(err);
            /* Seen backwards, a chunk starts one past where it ended. */
            *origin = stride > 0 ? tl_ceil_div(*origin, stride) : tl_floor_div(*origin, stride) + 1;
        }
        for (int role = 0; role < TL_CHUNK_ROLES; role++) {
            const tl_chunking *from = &base->chunks[role];
            tl_chunking *to = &out->chunks[role];
            const int64_t extent = from->shape.integers[o];
            if (carry(&to->shape, d, &from->shape, o))
                to->shape.integers[d] =
                    extent < 0 ? extent : extent / tl_common_divisor(extent, step);
            if (carry(&to->aspect, d, &from->aspect, o))
                to->aspect.reals[d] = from->aspect.reals[o] / (double)step;
        }
    }
    for (int role = 0; role < TL_CHUNK_ROLES; role++)
        out->chunks[role].elements = base->chunks[role].elements;
    carry_order(base, partner, out);
    return TL_OK;
}

tl_code tl_layout_of_base(const tl_layout *view, const tl_transform *t, tl_layout *out,
                          tl_error *err)
{
    *out = (tl_layout){.rank = t->output_rank};
    int partner[TL_MAX_RANK];
    uint32_t unpaired = view->origin.set;
    for (int d = 0; d < t->input_rank; d++) partner[d] = -1;
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        unpaired |= view->chunks[role].shape.set | view->chunks[role].aspect.set;
        out->chunks[role].elements = view->chunks[role].elements;
    }
    for (int o = 0; o < t->output_rank; o++) {
        const int d = tl_sole_input(t, o);
        if (d < 0) continue;
        partner[d] = o;
        unpaired &= ~tl_bit(d);
        const int64_t stride = t->maps[o].stride, step = tl_abs(stride);
        int64_t *origin = &out->origin.integers[o];
        if (carry(&out->origin, o, &view->origin, d) &&
            !tl_affine(t->maps[o].offset, stride, view->origin.integers[d] - (stride < 0), origin))
            return overflow(err);
        for (int role = 0; role < TL_CHUNK_ROLES; role++) {
            const tl_chunking *from = &view->chunks[role];
            tl_chunking *to = &out->chunks[role];
            const int64_t extent = from->shape.integers[d];
            if (carry(&to->shape, o, &from->shape, d) &&
                !tl_mul(extent, extent < 0 ? 1 : step, &to->shape.integers[o]))
                return overflow(err);
            if (carry(&to->aspect, o, &from->aspect, d))
                to->aspect.reals[o] = from->aspect.reals[d] * (double)step;
        }
    }
    if (unpaired)
        return tl_invalid(
            err,
            "The chunk layout constrains dimension %d, which corresponds to no single "
            "stored dimension",
            __builtin_ctz(unpaired));
    carry_order(view, partner, out);
    return TL_OK;
}
