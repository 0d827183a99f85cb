/* Picks chunk shapes as TensorStore does: as near the aspect ratio as the domain allows, and as
 * large as the target number of elements allows. Our own defaults halve the array instead. */
#include <inttypes.h>
#include <math.h>

#include "array/schema/schema.h"

/* TensorStore's default. Its widest type then has chunks of the second size, which wider ones keep.
 */
#define DEFAULT_ELEMENTS ((int64_t)1 << 20)
#define LARGEST_DEFAULT_BYTES (16 * TL_MIB)

/* Our own defaults. Each append encodes the last chunk again, so a growing array's are smaller. */
#define OWN_BYTES (2 * TL_MIB)
#define OWN_GROWING_BYTES (512 * TL_KIB)

void tl_schema_set_defaults(tl_schema *schema, bool own)
{
    const int64_t size = schema->dtype ? tl_max(schema->dtype->size, 1) : (int64_t)sizeof(float),
                  elements = own ? OWN_BYTES / size
                                 : tl_min(LARGEST_DEFAULT_BYTES / size, DEFAULT_ELEMENTS);
    schema->layout.default_elements = tl_max(elements, 1);
    schema->layout.growing_elements = own ? tl_max(OWN_GROWING_BYTES / size, 1) : 0;
    schema->layout.halves = schema->wants_checksums = own;
}

typedef struct chooser {
    int rank;
    const int64_t *extents;
    const tl_chunking *constraints;
    int64_t *shape; /* 0 where it is still to be chosen. */
    /* Optional: moves an extent to the nearest one that fits `other`, where that is not 0. */
    int64_t (*snap)(int64_t other, int64_t extent);
    const int64_t *other;
} chooser;

static int64_t nearest_divisor(int64_t of, int64_t extent)
{
    if (extent >= of) return of;
    /* 1 divides everything, so only a huge extent gets to the end of this. */
    for (int64_t gap = 0; gap < 1 << 22; gap++) {
        if (of % (extent - gap) == 0) return extent - gap;
        if (of % (extent + gap) == 0) return extent + gap;
    }
    return tl_common_divisor(of, extent);
}

static int64_t nearest_multiple(int64_t of, int64_t extent)
{
    const int64_t below = extent / of * of;
    return below && extent - below <= of / 2 ? below : below + of;
}

static double aspect_of(const chooser *c, int d)
{
    return c->constraints->aspect.set & tl_bit(d) ? c->constraints->aspect.reals[d] : 1;
}

static double largest_extent(const chooser *c, int d, int64_t target)
{
    return (double)tl_clamp(c->extents[d], 1, target);
}

static int64_t scaled(const chooser *c, double scale, int64_t target, int64_t *shape)
{
    for (int d = 0; d < c->rank; d++) {
        shape[d] = c->shape[d];
        if (shape[d]) continue;
        shape[d] = tl_max((int64_t)fmin(aspect_of(c, d) * scale, largest_extent(c, d, target)), 1);
        if (c->snap && c->other[d]) shape[d] = c->snap(c->other[d], shape[d]);
    }
    return tl_product(c->rank, shape, 1);
}

/* Bisects on the scale, down to half of the smallest step that can change an extent. */
static void complete(const chooser *c, int64_t usual)
{
    const int64_t target =
        c->constraints->elements.set ? c->constraints->elements.integers[0] : usual;
    double precision = INFINITY, high = 0;
    for (int d = 0; d < c->rank; d++) {
        if (c->shape[d]) continue;
        precision = fmin(precision, 0.5 / aspect_of(c, d));
        high = fmax(high, 2 * largest_extent(c, d, target) / aspect_of(c, d));
    }
    int64_t shape[TL_MAX_RANK];
    double low = precision;
    for (int round = 0; round < 256 && low + precision < high; round++) {
        const double middle = low + (high - low) / 2;
        const int64_t elements = scaled(c, middle, target, shape);
        if (elements >= target) high = middle;
        if (elements <= target) low = middle;
    }
    if (scaled(c, high, target, shape) != target) scaled(c, low, target, shape);
    memcpy(c->shape, shape, (size_t)c->rank * sizeof *shape);
}

int tl_halve_longest(int rank, int64_t *shape, uint32_t dims)
{
    int longest = -1;
    for (int d = 0; d < rank; d++)
        if (dims & tl_bit(d) && shape[d] > (longest < 0 ? 1 : shape[longest])) longest = d;
    if (longest >= 0) shape[longest] = tl_ceil_div(shape[longest], 2);
    return longest;
}

/* Such chunks tile the array with hardly any padding, which would be compressed and decoded like
 * the rest. */
static void halve(const chooser *c, int64_t target)
{
    uint32_t free_dims = 0;
    for (int d = 0; d < c->rank; d++) {
        if (c->shape[d]) continue;
        free_dims |= tl_bit(d);
        c->shape[d] = tl_max(c->extents[d], 1);
    }
    while (tl_product(c->rank, c->shape, 1) > target)
        if (tl_halve_longest(c->rank, c->shape, free_dims) < 0) return;
}

static bool is_unconstrained(const chooser *c)
{
    for (int d = 0; c->snap && d < c->rank; d++)
        if (!c->shape[d] && c->other[d]) return false;
    return !c->constraints->aspect.set && !c->constraints->elements.set;
}

/* Dimensions that start empty get only the room that the others leave, so that a step which is
 * appended meets few chunks. */
static void choose(const tl_layout *layout, chooser c)
{
    int64_t unbounded[TL_MAX_RANK];
    uint32_t growing = 0;
    for (int d = 0; d < c.rank; d++) {
        unbounded[d] = INT64_MAX;
        if (layout->growing_elements && !c.extents[d] && !c.shape[d]) growing |= tl_bit(d);
    }
    if (layout->halves && is_unconstrained(&c))
        halve(&c, layout->default_elements);
    else
        complete(&c, layout->default_elements ? layout->default_elements : DEFAULT_ELEMENTS);
    if (!growing) return;
    for (int d = 0; d < c.rank; d++)
        if (growing & tl_bit(d)) c.shape[d] = 0;
    c.extents = unbounded;
    complete(&c, layout->growing_elements);
}

static void start_from(const tl_chunking *constraints, int rank, const int64_t *extents,
                       int64_t *shape)
{
    for (int d = 0; d < rank; d++) {
        shape[d] = constraints->shape.set & tl_bit(d) ? constraints->shape.integers[d] : 0;
        if (shape[d] < 0) shape[d] = tl_max(extents[d], 1);
    }
}

/* The codec's chunks have no meaning in these formats, but they hint at the size of a read. */
static tl_code add_codec_hints(const tl_layout *layout, tl_chunking *into, tl_error *err)
{
    tl_chunking hints = layout->chunks[TL_CODEC_CHUNK];
    hints.shape.hard = hints.aspect.hard = hints.elements.hard = 0;
    return tl_chunking_merge(into, &hints, "codec_chunk", err);
}

tl_code tl_layout_choose(const tl_layout *layout, int rank, const int64_t *extents, int64_t *chunk,
                         tl_error *err)
{
    tl_chunking constraints = layout->chunks[TL_READ_CHUNK];
    tl_code rc =
        tl_chunking_merge(&constraints, &layout->chunks[TL_WRITE_CHUNK], "read_chunk", err);
    if (rc)
        return tl_wrap(err, rc,
                       "This format has no shards, so its read and write chunks must be the same");
    TL_TRY(add_codec_hints(layout, &constraints, err));
    start_from(&constraints, rank, extents, chunk);
    choose(layout, (chooser){.rank = rank,
                             .extents = extents,
                             .constraints = &constraints,
                             .shape = chunk,
                             .snap = NULL,
                             .other = NULL});
    return TL_OK;
}

tl_code tl_layout_choose_both(const tl_layout *layout, int rank, const int64_t *extents,
                              int64_t *read, int64_t *write, tl_error *err)
{
    tl_chunking reads = layout->chunks[TL_READ_CHUNK];
    const tl_chunking *writes = &layout->chunks[TL_WRITE_CHUNK];
    TL_TRY(add_codec_hints(layout, &reads, err));
    start_from(&reads, rank, extents, read);
    start_from(writes, rank, extents, write);
    for (int d = 0; d < rank; d++) {
        if (!read[d] || !write[d] || write[d] % read[d] == 0) continue;
        if (reads.shape.hard & writes->shape.hard & tl_bit(d))
            return tl_invalid(
                err,
                "Incompatible chunk size constraints for dimension %d: read size of %" PRId64
                ", write size of %" PRId64,
                d, read[d], write[d]);
        if (reads.shape.hard & tl_bit(d))
            write[d] = nearest_multiple(read[d], write[d]);
        else
            read[d] = nearest_divisor(write[d], read[d]);
    }
    choose(layout, (chooser){.rank = rank,
                             .extents = extents,
                             .constraints = &reads,
                             .shape = read,
                             .snap = nearest_divisor,
                             .other = write});
    choose(layout, (chooser){.rank = rank,
                             .extents = extents,
                             .constraints = writes,
                             .shape = write,
                             .snap = nearest_multiple,
                             .other = read});
    return TL_OK;
}
