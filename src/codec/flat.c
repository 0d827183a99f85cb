/* Reads a flat array in slabs, each of which is a dense chunk. */
#include "codec/flat.h"

#include "kernel/bits.h"

/* Fortran order is mostly read into C order, and transposing wants whole cache lines. */
#define THICKEST_SLAB (32 * TL_MIB)
#define READ_AHEAD_BYTES (128 * TL_KIB)
/* Opening the file would cost more than the read, so even one run comes from a kept mapping. */
#define TINY_BYTES (16 * TL_KIB)

/* Shows packed elements as a byte each. It lives on the stack. */
typedef struct unpacked {
    tl_object base;
    tl_stored packed;
    int bits;
} unpacked;

static tl_code read_unpacked(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    const unpacked *self = (unpacked *)object;
    const int bits = self->bits;
    int64_t total = 0;
    for (int i = 0; i < count; i++) total += ranges[i].size * bits / 8 + 2;
    tl_scratch space = {0};
    TL_TRY(tl_scratch_reserve(&space, count * (int64_t)sizeof *ranges + total, 0, err));
    tl_range *packed = (void *)space.data;
    char *next = (char *)(packed + count);
    for (int i = 0; i < count; next += packed[i++].size) {
        const int64_t first = ranges[i].offset * bits / 8,
                      end = tl_ceil_div((ranges[i].offset + ranges[i].size) * bits, 8);
        packed[i] =
            (tl_range){.offset = self->packed.offset + first, .size = end - first, .to = next};
    }
    const tl_code rc = self->packed.object->ops->read(self->packed.object, packed, count, err);
    for (int i = 0; i < count && !rc; i++)
        tl_unpack_bits(bits, ranges[i].to, packed[i].to, (int)(ranges[i].offset * bits % 8),
                       ranges[i].size);
    tl_scratch_release(&space);
    return rc;
}

typedef struct reading {
    const tl_flat *codec;
    const tl_chunk_options *options;
    tl_stored stored;
    char *buffer;
    tl_split split;
} reading;

static tl_code read_slab(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    int64_t cell[TL_MAX_RANK];
    tl_selection piece;
    tl_split_piece(&r->split, index, cell, &piece);
    /* The last slab along a dimension is thinner, but has the same strides. */
    tl_dense slab = *r->codec->slab;
    int64_t *shape = slab.base.shape;
    tl_stored stored = r->stored;
    int64_t offset = 0;
    for (int d = 0; d < piece.rank; d++) {
        const int64_t start = cell[d] * shape[d];
        offset += start * r->codec->strides[d];
        shape[d] = tl_min(shape[d], r->codec->base.shape[d] - start);
    }
    stored.offset += offset;
    if (stored.data) stored.data += offset;
    slab.base.bytes = tl_product(piece.rank, shape, slab.stored_size);
    if (r->codec->gap && shape[0] > 1) {
        slab.strides[0] = r->codec->strides[0];
        slab.base.bytes += (shape[0] - 1) * r->codec->gap;
        slab.base.is_field = true;
    }
    stored.size = slab.base.bytes;
    return slab.base.ops->read(&slab.base, r->options, stored, &piece, r->buffer, err);
}

static tl_code read_flat(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, char *buffer, tl_error *err)
{
    static const tl_object_ops unpacking = {.read = read_unpacked};
    const tl_flat *codec = (const tl_flat *)base;
    unpacked elements;
    if (codec->bits) {
        elements = (unpacked){.base = {.refs = 1,
                                       .ops = &unpacking,
                                       .size = base->bytes,
                                       .is_remote = stored.object->is_remote,
                                       .takes_one_range = stored.object->takes_one_range},
                              .packed = stored,
                              .bits = codec->bits};
        stored = (tl_stored){.object = &elements.base, .offset = 0, .size = base->bytes};
    }
    if (codec->is_irregular || (!stored.data && stored.object->is_remote))
        return tl_flat_read_remote(codec, stored, selection, buffer, err);
    if (!tl_work_may_wait() && stored.object->ops->visit)
        return tl_dense_read_in_place(codec->slab, codec->strides, stored, selection, buffer, err);
    reading r;
    r.codec = codec;
    r.options = options;
    r.stored = stored;
    r.buffer = buffer;
    tl_arena arena = {0};
    tl_grid slabs;
    tl_grid_regular(&slabs, base->rank, base->leaf->shape);
    tl_code rc = tl_split_init(&r.split, selection, &slabs, &arena, err);
    if (!rc) rc = tl_parallel_for(r.split.count, base->working_set, read_slab, &r, err);
    tl_arena_free(&arena);
    return rc;
}

/* Through a descriptor, the gaps would be copied too, or cost a call each. But work that may wait
 * may be reading from the disk, and there each page fault fetches far more than a sparse run. */
static bool is_scattered(const tl_codec *base, const tl_selection *selection)
{
    const tl_flat *codec = (const tl_flat *)base;
    const int size = base->dtype->size;
    const int64_t span = tl_dense_span(selection, codec->strides, size).size;
    if (codec->bits) return false;
    if (span / size <= tl_selection_count(selection))
        return span <= TINY_BYTES && !tl_work_may_wait();
    const int64_t runs = tl_dense_run_count(selection, codec->strides, size);
    return !tl_work_may_wait() || span / runs <= READ_AHEAD_BYTES;
}

static const tl_codec_ops ops = {.read = read_flat, .is_scattered = is_scattered};

const tl_flat *tl_flat_of(const tl_codec *codec)
{
    return codec->ops == &ops ? (const tl_flat *)codec : NULL;
}

static void cut_slab(const tl_flat *codec, tl_codec *slab)
{
    const int last = slab->rank - 1;
    int64_t limit = TL_SLAB_BYTES;
    if (last > 0 && slab->order[last] != last)
        limit = tl_clamp(tl_mul_saturated(codec->strides[last] / slab->dtype->size, TL_CACHE_LINE),
                         limit, THICKEST_SLAB);
    for (int d = 0; d <= last; d++)
        slab->shape[d] = tl_clamp(limit / codec->strides[d], 1, slab->shape[d]);
}

tl_code tl_flat_codec(tl_arena *arena, const tl_codec *like, tl_byte_order byte_order,
                      int packed_bits, int64_t record_size, const tl_codec **out, tl_error *err)
{
    tl_flat *codec = tl_arena_array(arena, 1, sizeof *codec);
    const void *zero = tl_arena_zeroed(arena, (size_t)like->dtype->size);
    if (!codec || !zero) return tl_no_memory(err);
    *codec = (tl_flat){.base = *like, .bits = packed_bits};
    tl_codec *base = &codec->base;
    const bool empty = !tl_product(like->rank, like->shape, 1);
    base->fill = zero;
    base->bytes = base->dtype->size;
    for (int i = base->rank; i-- > 0;) {
        const int d = base->order[i];
        if (empty) base->shape[d] = 1;
        codec->strides[d] = base->bytes;
        base->bytes = tl_mul_saturated(base->bytes, base->shape[d]);
    }
    if (record_size && base->shape[0] > 1) {
        codec->gap = record_size - codec->strides[0];
        codec->strides[0] = record_size;
        base->bytes = base->shape[0] * record_size - codec->gap;
    }
    tl_codec slab = *base;
    cut_slab(codec, &slab);
    TL_TRY(tl_dense_codec_in(arena, &slab, byte_order, &(tl_pipeline){0}, &base->leaf, err));
    codec->slab = tl_dense_of(base->leaf);
    base->ops = &ops;
    base->addressable = true;
    base->working_set = base->leaf->working_set;
    *out = base;
    return TL_OK;
}

tl_code tl_strided_codec(tl_arena *arena, const tl_codec *like, tl_byte_order byte_order,
                         const int64_t *strides, const tl_codec **out, tl_error *err)
{
    /* The dimensions that have several positions take each other's places, widest stride first. */
    tl_codec sorted = *like;
    int *order = sorted.order;
    for (int d = 0; d < like->rank; d++) order[d] = d;
    for (int i = 0; i < like->rank; i++)
        for (int k = i + 1; k < like->rank; k++) {
            const int a = order[i], b = order[k];
            if (like->shape[a] < 2 || like->shape[b] < 2 || strides[a] >= strides[b]) continue;
            order[i] = b;
            order[k] = a;
        }
    TL_TRY(tl_flat_codec(arena, &sorted, byte_order, 0, 0, out, err));
    tl_flat *codec = (tl_flat *)*out;
    for (int d = 0; d < like->rank; d++) {
        if (codec->base.shape[d] < 2 || codec->strides[d] == strides[d]) continue;
        codec->is_irregular = true;
        codec->strides[d] = strides[d];
    }
    return TL_OK;
}
