/* Chooses the chunks and shards of a recording, and the slabs in which its frames wait. */
#include <inttypes.h>

#include "codec/shard/shard.h"
#include "ops/image_writer/parts.h"

/* Default chunks are as deep along z as keeps a layer of them within this size. */
#define USUAL_LAYER (32 * TL_MIB)
/* Default shards grow to this size, or this many frames, which is what a crash can cost. */
#define USUAL_SHARD (128 * TL_MIB)
enum { MOST_SHARD_FRAMES = 256, WIDEST_SHARD = 4096, DEEPEST_CHUNK = 64 };

/* Smaller slabs take in more of a shard, which spreads the cost of a task. */
#define USUAL_SLAB (2 * TL_MIB)
/* Each open shard holds a file or an upload. Beyond this many, slabs hold whole shards. */
enum { MOST_OPEN_SHARDS = 128 };

/* ---- Chunks and shards, in the order of arrival. 0 is an extent that is yet to be chosen. ---- */

/* One number is for the axes of space. */
static tl_code read_extents(const tl_image_writer *w, const char *axes, const char *option,
                            const tl_json *given, int64_t *out, tl_error *err)
{
    char labels[TL_MAX_AXES][2] = {{0}};
    tl_dim dims[TL_MAX_AXES];
    size_t used = 0;
    for (int d = 0; d < w->rank; d++) {
        *labels[d] = axes[d];
        dims[d].label = labels[d];
    }
    tl_extents_apply(given, w->rank, dims, out);
    const bool is_number = tl_json_is(given, TL_JSON_NUMBER);
    for (int d = 0; d < w->rank; d++) {
        used += out[d] != 0;
        if (is_number && !strchr("zyx", axes[d])) out[d] = 0;
        if (is_number && out[d] > w->shape[d]) out[d] = -1;
        if (out[d] < 0 && !d && w->grows)
            return tl_invalid(err, "The option \"%s\" cannot take all of an axis that grows",
                              option);
    }
    if (!given || is_number || used == given->length) return TL_OK;
    return tl_invalid(err, "The option \"%s\" does not fit the axes \"%s\"", option, axes);
}

/* The largest extent up to `usual` that divides a shard's, unless that would be tiny. */
static int64_t fit_into(int64_t shard, int64_t usual)
{
    if (shard <= 0) return usual;
    int64_t extent = tl_min(usual, shard);
    while (shard % extent) extent--;
    return extent < usual / 8 ? shard : extent;
}

/* A viewer shows one time and a few channels, so a chunk has one of each. */
static void complete_chunks(const tl_image_writer *w, const char *axes, const int64_t *shards,
                            int64_t *chunks)
{
    const char *z = strchr(axes, 'z');
    int64_t depth = 1;
    if (z) {
        const int d = (int)(z - axes);
        const int64_t plane = tl_product(w->rank - d - 1, w->shape + d + 1, w->dtype->size);
        while (depth < DEEPEST_CHUNK && plane <= USUAL_LAYER / (2 * depth)) depth *= 2;
        depth = tl_min(chunks[d] > 0 ? chunks[d] : depth, w->shape[d]);
    }
    const int64_t width = depth <= 2 ? 512 : depth <= 8 ? 256 : 128;
    for (int d = 0; d < w->rank; d++) {
        const int64_t usual = axes[d] == 'z' ? depth : strchr("yx", axes[d]) ? width : 1;
        if (chunks[d] < 0) chunks[d] = w->shape[d];
        if (!chunks[d]) chunks[d] = fit_into(shards[d], tl_min(usual, w->shape[d]));
    }
}

/* Shards take in the dimensions that change fastest first, and so are finished soonest. */
static void complete_shards(const tl_image_writer *w, const int64_t *chunks, int64_t *shards)
{
    int64_t bytes = w->dtype->size, frames = 1;
    for (int d = 0; d < w->rank; d++) {
        const int64_t least = shards[d] > 0 ? shards[d] : shards[d] < 0 ? w->shape[d] : chunks[d];
        bytes = tl_mul_saturated(bytes, least);
        frames = tl_mul_saturated(frames, d < w->outer_rank ? least : 1);
    }
    bool is_whole = true; /* Along the outer dimensions so far. */
    for (int d = w->rank; d-- > 0;) {
        const bool is_outer = d < w->outer_rank;
        const int64_t all = tl_ceil_div(w->shape[d], chunks[d]);
        if (shards[d] < 0) shards[d] = all * chunks[d];
        if (!shards[d]) {
            const int64_t most = !is_outer  ? WIDEST_SHARD / chunks[d]
                                 : is_whole ? MOST_SHARD_FRAMES / frames
                                            : 1,
                          count = tl_clamp(tl_min(most, USUAL_SHARD / bytes), 1, all);
            shards[d] = count * chunks[d];
            bytes = tl_mul_saturated(bytes, count);
            if (is_outer) frames *= count;
        }
        if (is_outer) is_whole &= shards[d] >= w->shape[d];
    }
}

/* A stack of unknown depth never fits in a chunk, so its levels end when a plane does. */
static tl_code count_levels(const tl_image_writer *w, tl_arena *arena, const char *axes,
                            const int64_t *chunks, tl_json *options, tl_error *err)
{
    const ptrdiff_t y = strchr(axes, 'y') - axes, x = strchr(axes, 'x') - axes;
    const tl_box domain = {.rank = 2, .shape = {w->shape[y], w->shape[x]}};
    tl_image plane = tl_image_of_axes("yx", w->dtype);
    TL_TRY(tl_image_plan_levels(arena, &plane, &domain, (int64_t[]){chunks[y], chunks[x]}, 0, NULL,
                                err));
    tl_json_set(arena, options, "levels", tl_json_int(arena, plane.level_count));
    return TL_OK;
}

tl_code tl_writer_choose_chunks(const tl_image_writer *w, tl_arena *arena, const char *axes,
                                const tl_wanted *wanted, tl_json *options, tl_error *err)
{
    int64_t chunks[TL_MAX_AXES], shards[TL_MAX_AXES];
    TL_TRY(read_extents(w, axes, "chunks", wanted->chunks, chunks, err));
    TL_TRY(read_extents(w, axes, "shards", wanted->shards, shards, err));
    complete_chunks(w, axes, shards, chunks);
    complete_shards(w, chunks, shards);
    tl_json_set(arena, options, "chunks", tl_json_ints(arena, w->rank, chunks));
    if (!wanted->unsharded)
        tl_json_set(arena, options, "shards", tl_json_ints(arena, w->rank, shards));
    return w->grows && *axes == 'z' && !tl_json_given(tl_json_get(options, "levels"))
               ? count_levels(w, arena, axes, chunks, options, err)
               : TL_OK;
}

/* ---- Slabs, in the stored order ---- */

/* How many cells with these extents are begun but not complete at a time, of those that one
 * position in a frame meets. */
static int64_t count_open(const tl_image_writer *w, const int64_t *extents)
{
    int64_t count = 1;
    bool has_deep = false;
    for (int d = 0; d < w->outer_rank; d++) {
        const int64_t extent = extents[w->stored_as[d]];
        if (has_deep) count = tl_mul_saturated(count, tl_ceil_div(w->shape[d], extent));
        has_deep |= tl_min(extent, w->shape[d]) > 1;
    }
    return count;
}

static bool has_too_many_shards(const tl_image_writer *w)
{
    const int64_t *shard = w->levels->description->codec->shape;
    int64_t count = count_open(w, shard);
    for (int d = w->outer_rank; d < w->rank; d++)
        count = tl_mul_saturated(count, tl_ceil_div(w->shape[d], shard[w->stored_as[d]]));
    return count > MOST_OPEN_SHARDS;
}

/* The least extent that cuts no chunk and no window of any level. So what a slab gives of the next
 * level lies in one slab of that. */
static int64_t least_extent(const tl_image_writer *w, int d, bool of_whole_shards)
{
    const int64_t whole = w->levels->shape[d];
    int64_t extent = 1;
    for (const tl_writer_level *level = w->levels; level < w->levels + w->level_count; level++) {
        const tl_codec *codec = level->description->codec;
        const int64_t unit =
            (tl_is_built_in_parts(codec) && !of_whole_shards ? codec->inner : codec)->shape[d];
        if (unit < level->shape[d] || extent < level->shape[d])
            extent = tl_common_extent(extent, unit, whole);
        extent = tl_common_extent(extent, level->steps[d], whole);
    }
    return extent;
}

static int64_t slab_bytes(const tl_image_writer *w, const tl_writer_level *level,
                          const int64_t *extents)
{
    int64_t bytes = w->dtype->size;
    for (int d = 0; d < w->rank; d++)
        bytes = tl_mul_saturated(bytes, tl_min(extents[d], level->shape[d]));
    return bytes;
}

/* No shard is finished later for it, and no more slabs are open. */
static void deepen(const tl_image_writer *w, int64_t most_bytes, int64_t *extents)
{
    for (int a = w->outer_rank; a-- > 0;) {
        const int d = w->stored_as[a];
        const int64_t shard = w->levels->description->codec->shape[d], least = extents[d];
        int64_t count = tl_min(most_bytes / slab_bytes(w, w->levels, extents), shard / least);
        while (count > 1 && shard % (count * least)) count--;
        extents[d] = tl_max(count, 1) * least;
        if (extents[d] < w->shape[a]) return;
    }
}

tl_code tl_writer_choose_slabs(tl_image_writer *w, int64_t memory, tl_error *err)
{
    const bool of_whole_shards = has_too_many_shards(w);
    int64_t extents[TL_MAX_AXES] = {0}, bytes = 0;
    for (int a = 0; a < w->rank; a++)
        extents[w->stored_as[a]] =
            a < w->outer_rank ? least_extent(w, w->stored_as[a], of_whole_shards) : w->shape[a];
    if (count_open(w, extents) == 1) deepen(w, tl_min(USUAL_SLAB, memory / 8), extents);
    tl_grid_regular(&w->slab_grid, w->rank, extents);
    for (int i = 0; i < w->level_count; i++)
        bytes = tl_add_saturated(bytes, slab_bytes(w, &w->levels[i], extents));
    const int64_t needed = tl_mul_saturated(bytes, count_open(w, extents));
    w->most_slabs = memory / tl_max(bytes, 1);
    if (needed <= memory) return TL_OK;
    return tl_invalid(err,
                      "Frames wait until their %s are full, which takes %" PRId64
                      " MiB, but the writer has %" PRId64 " MiB. Give it more \"memory\", or %s",
                      of_whole_shards ? "shards" : "chunks", tl_ceil_div(needed, TL_MIB),
                      memory / TL_MIB,
                      of_whole_shards ? "shards that take in more of a frame, and fewer frames"
                                      : "chunks that span fewer frames");
}
