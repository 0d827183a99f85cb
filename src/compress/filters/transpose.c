/* Transposes the elements of a chunk, where strides of the array itself cannot do that. */
#include "compress/stages.h"
#include "kernel/walk.h"

typedef struct transpose {
    tl_walk encoding, decoding;
    int64_t bytes;
} transpose;

static int64_t same_size(int64_t size)
{
    return size;
}

static tl_code run(const tl_compressor *self, const tl_walk *walk, tl_bytes in, tl_room *out,
                   tl_error *err)
{
    if (in.size != ((const transpose *)self->detail)->bytes)
        return tl_stage_damaged("transposed", err);
    out->size = in.size;
    tl_walk_run(walk, out->data, in.data, &(tl_element_op){.size = self->element_size});
    return TL_OK;
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    return run(self, &((const transpose *)self->detail)->encoding, in, out, err);
}

static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    if (in.size > out->size) return tl_out_of_room("transposed", out, err);
    return run(self, &((const transpose *)self->detail)->decoding, in, out, err);
}

tl_code tl_make_transpose(tl_arena *arena, tl_chunk_form *form, const int *order,
                          tl_compressor *out, tl_error *err)
{
    static const tl_compressor_ops ops = {
        .name = "transpose", .bound = same_size, .encode = encode, .decode_for = decode};
    const tl_chunk_form before = *form;
    const int rank = form->rank, size = form->type.dtype->size;
    transpose *t = tl_arena_zeroed(arena, sizeof *t);
    if (!t) return tl_no_memory(err);
    t->bytes = tl_product(rank, form->shape, size);
    if (t->bytes > TL_MAX_SCRATCH) return tl_invalid(err, "The chunk is too large to transpose");
    for (int d = 0; d < rank; d++) form->shape[d] = before.shape[order[d]];
    for (int d = 0; d < rank; d++) {
        const int64_t plain = tl_product(rank - 1 - order[d], before.shape + order[d] + 1, size),
                      moved = tl_product(rank - 1 - d, form->shape + d + 1, size);
        tl_walk_add(&t->encoding, (tl_line){.count = form->shape[d], .to = moved, .from = plain});
        tl_walk_add(&t->decoding, (tl_line){.count = form->shape[d], .to = plain, .from = moved});
    }
    tl_walk_simplify(&t->encoding);
    tl_walk_simplify(&t->decoding);
    *out = (tl_compressor){
        .ops = &ops, .element_size = size, .output_element_size = size, .detail = t};
    return TL_OK;
}
