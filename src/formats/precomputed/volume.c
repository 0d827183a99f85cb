/* The grid of a Neuroglancer volume: cropped chunks, and their ids. */
#include "formats/precomputed/volume.h"

static tl_code make_codec(tl_arena *arena, const tl_codec *like, const tl_encoding *encoding,
                          const tl_codec **out, int64_t *limit, tl_error *err)
{
    const tl_voxel_codec *encoded = NULL;
    TL_TRY(encoding->ops ? tl_voxel_codec_create(arena, like, encoding, &encoded, err)
                         : tl_dense_codec(arena, like, false,
                                          tl_shard_pipeline(encoding->is_gzipped), out, err));
    if (encoded) *out = &encoded->base;
    *limit = tl_max(*limit, encoded ? encoded->limit : (*out)->bytes);
    return TL_OK;
}

tl_code tl_volume_init(tl_volume *v, tl_arena *arena, const int64_t *size, const tl_codec *like,
                       const tl_encoding *encoding, tl_error *err)
{
    uint32_t uneven = 0;
    for (int d = 0; d < TL_SPACE; d++) {
        v->size[d] = size[d];
        v->cells[d] = tl_ceil_div(size[d], like->shape[d]);
        if (size[d] % like->shape[d]) uneven |= tl_bit(d);
    }
    for (uint32_t edges = 0; edges < TL_COUNT(v->codecs); edges++) {
        tl_codec cropped = *like;
        for (int d = 0; d < TL_SPACE; d++)
            if (edges & tl_bit(d)) cropped.shape[d] = size[d] % like->shape[d];
        if (edges & ~uneven)
            v->codecs[edges] = v->codecs[edges & uneven];
        else
            TL_TRY(make_codec(arena, &cropped, encoding, &v->codecs[edges], &v->limit, err));
    }
    return TL_OK;
}

const tl_codec *tl_volume_codec(const tl_volume *volume, const int64_t *cell)
{
    uint32_t edges = 0;
    for (int d = 0; d < TL_SPACE; d++)
        if (cell[d] == volume->cells[d] - 1) edges |= tl_bit(d);
    return volume->codecs[edges];
}

static int bits_of(int64_t count)
{
    return count > 1 ? 64 - __builtin_clzll((uint64_t)count - 1) : 0;
}

int tl_morton_bits(const int64_t *cells)
{
    return bits_of(cells[0]) + bits_of(cells[1]) + bits_of(cells[2]);
}

uint64_t tl_morton_code(const int64_t *cells, const int64_t *cell)
{
    uint64_t code = 0;
    for (int level = 0, at = 0, bits = tl_morton_bits(cells); at < bits; level++)
        for (int d = 0; d < TL_SPACE; d++)
            if (level < bits_of(cells[d])) code |= ((uint64_t)cell[d] >> level & 1) << at++;
    return code;
}

void tl_morton_cell(const int64_t *cells, uint64_t code, int64_t *cell)
{
    memset(cell, 0, TL_SPACE * sizeof *cell);
    for (int level = 0, at = 0, bits = tl_morton_bits(cells); at < bits; level++)
        for (int d = 0; d < TL_SPACE; d++)
            if (level < bits_of(cells[d])) cell[d] |= (int64_t)(code >> at++ & 1) << level;
}

bool tl_is_morton_code(const int64_t *cells, uint64_t code)
{
    int64_t cell[TL_SPACE];
    tl_morton_cell(cells, code, cell);
    return cell[0] < cells[0] && cell[1] < cells[1] && cell[2] < cells[2] &&
           tl_morton_code(cells, cell) == code;
}

void tl_morton_box(const int64_t *cells, int bits, int64_t *shape)
{
    tl_morton_cell(cells, bits < 64 ? ((uint64_t)1 << bits) - 1 : UINT64_MAX, shape);
    for (int d = 0; d < TL_SPACE; d++) shape[d] = tl_max(tl_min(shape[d] + 1, cells[d]), 1);
}
