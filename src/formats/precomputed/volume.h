/* The chunks of a Neuroglancer volume, and their way into hashed shards. */
#ifndef TL_FORMATS_PRECOMPUTED_VOLUME_H
#define TL_FORMATS_PRECOMPUTED_VOLUME_H

#include "formats/precomputed/hashed_shard.h"
#include "formats/precomputed/voxels.h"

typedef struct tl_volume {
    int64_t size[TL_SPACE], cells[TL_SPACE];
    /* Chunks are cropped to the volume. Bit d of an index means the last cell along d. */
    const tl_codec *codecs[1 << TL_SPACE];
    int64_t limit; /* The most bytes that an encoded chunk plausibly takes. */
    tl_sharding sharding;
} tl_volume;

/* `like` is a chunk that is not cropped. Without `encoding->ops` chunks are raw. */
tl_code tl_volume_init(tl_volume *volume, tl_arena *arena, const int64_t *size,
                       const tl_codec *like, const tl_encoding *encoding, tl_error *err);

const tl_codec *tl_volume_codec(const tl_volume *volume, const int64_t *cell);

/* A chunk's id takes bits from x, y and z in turn, leaving out those that no cell of the grid has.
 * This is how many bits it has. The next three need that to be at most 64. */
int tl_morton_bits(const int64_t *cells);
uint64_t tl_morton_code(const int64_t *cells, const int64_t *cell);
void tl_morton_cell(const int64_t *cells, uint64_t code, int64_t *cell);
bool tl_is_morton_code(const int64_t *cells, uint64_t code); /* Of some cell of the grid. */

/* The cells of the box whose ids differ only in this many low bits. */
void tl_morton_box(const int64_t *cells, int bits, int64_t *shape);

/* ---- volume_shards.c ---- */

/* The codec for a box of whole chunks that shares no shard with any other. It only lists the chunks
 * of a shard. A plan gives the codecs that read and write. */
typedef struct tl_region {
    tl_codec base;
    const tl_volume *volume;
    int64_t cells[TL_SPACE];
} tl_region;

void tl_region_init(tl_region *region, const tl_volume *volume, const int64_t *shape);

/* A selection's chunks, grouped by their shards. */
typedef struct tl_shard_plan {
    int64_t first_cell[TL_SPACE];
    tl_region region; /* Cropped to the volume. */
    tl_grid grid;
    tl_split split;
    struct tl_planned_chunk *chunks;
    int64_t shard_count, *firsts;
} tl_shard_plan;

/* The selection counts from the start of one region, whose place among them is `region_cell`. */
tl_code tl_shard_plan_init(tl_shard_plan *plan, tl_arena *arena, const tl_region *region,
                           const int64_t *region_cell, const tl_selection *selection,
                           tl_error *err);

/* One of the shards, and a codec that handles its share of the plan's selection, whichever
 * selection it is given. It also reads a shard that is absent. */
tl_code tl_shard_plan_part(const tl_shard_plan *plan, int64_t index, tl_arena *arena,
                           uint64_t *shard, const tl_codec **out, tl_error *err);

#endif
