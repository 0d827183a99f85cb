/* The order of a loader's samples. Any part of it is computed from keys, and none is stored.
 * Saved positions depend on all of this, so a change needs a new ORDER_VERSION. */
#include "ops/loader/loader.h"

__extension__ typedef unsigned __int128 wide;

enum { ORDER_VERSION = 1 };

/* Keys for different purposes are derived from the epoch's with these. */
enum { FOR_BLOCKS, FOR_ROUNDING, FOR_SAMPLES, FOR_SLOTS };

/* SplitMix64's value number `index` from the seed `key`. */
static uint64_t derive(uint64_t key, int64_t index)
{
    uint64_t x = key + ((uint64_t)index + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static int64_t below(uint64_t random, int64_t count)
{
    return (int64_t)((wide)random * (uint64_t)count >> 64);
}

/* A random permutation of the numbers below `count`: a Feistel network over the next power of two,
 * which is applied until it gives one of them. Narrow halves mix badly, so each has three bits. */
static int64_t permute(uint64_t key, int64_t count, int64_t index)
{
    if (count < 2) return index;
    const int bits = 64 - __builtin_clzll((uint64_t)(count - 1) | 63), low_bits = bits / 2,
              high_bits = bits - low_bits;
    do {
        int64_t low = index & (((int64_t)1 << low_bits) - 1), high = index >> low_bits;
        for (int64_t round = 0; round < 6; round += 2) {
            low ^= (int64_t)(derive(key, high << 3 | round) >> (64 - low_bits));
            high ^= (int64_t)(derive(key, low << 3 | (round + 1)) >> (64 - high_bits));
        }
        index = high << low_bits | low;
    } while (index >= count);
    return index;
}

/* Ranks whose share is one short take the next one's first sample too. */
static int64_t samples_of_rank(const tl_loader_plan *p)
{
    return p->drops_last ? p->samples / p->world_size / p->batch_size * p->batch_size
                         : tl_ceil_div(p->samples, p->world_size);
}

int64_t tl_loader_batch_count(const tl_loader_plan *p)
{
    return tl_ceil_div(samples_of_rank(p), p->batch_size);
}

uint64_t tl_loader_plan_digest(const tl_loader_plan *p)
{
    const int64_t numbers[] = {p->seed,     p->batch_size, p->world_size,
                               p->samples,  p->capacity,   p->drops_last,
                               p->shuffles, p->has_crops,  p->is_sparse};
    uint64_t digest = ORDER_VERSION;
    for (size_t i = 0; i < TL_COUNT(numbers); i++) digest = derive(digest, numbers[i]);
    for (int d = 0; d < p->corners.rank; d++)
        digest = derive(derive(derive(digest, p->corners.shape[d]), p->blocks.dims[d].origin),
                        p->blocks.dims[d].extent);
    return digest;
}

/* The samples of the workers before this one. Batch `i` is that of worker `i % workers`. */
static int64_t samples_before(const tl_loader_plan *p, int64_t worker)
{
    const int64_t count = tl_loader_batch_count(p),
                  batches = count / p->workers * worker + tl_min(worker, count % p->workers),
                  missing = count * p->batch_size - samples_of_rank(p);
    return batches * p->batch_size - ((count - 1) % p->workers < worker ? missing : 0);
}

tl_loader_cursor tl_loader_cursor_start(const tl_loader_plan *p, int64_t epoch, int64_t worker)
{
    const int64_t before = samples_before(p, worker);
    return (tl_loader_cursor){
        .key = derive(derive(0, p->seed), epoch),
        .start = (int64_t)((wide)p->samples * (uint64_t)p->rank / (uint64_t)p->world_size) + before,
        .length = samples_before(p, worker + 1) - before};
}

/* Each block gets its share of the samples. Fractions are carried on from a random start, so that
 * every corner is as likely as any other and the total is exact. */
static void pass_block(const tl_loader_plan *p, tl_loader_cursor *c, int64_t sample)
{
    if (p->is_sparse) {
        c->block = c->before = sample;
        c->through = sample + 1;
        return;
    }
    tl_box box;
    c->block = c->blocks++;
    if (p->shuffles) c->block = permute(derive(c->key, FOR_BLOCKS), p->block_count, c->block);
    tl_loader_block_box(p, c->block, &box);
    c->corners += tl_product(box.rank, box.shape, 1);
    const int64_t offset = below(derive(c->key, FOR_ROUNDING), p->corner_count);
    c->before = c->through;
    c->through = (int64_t)(((wide)c->corners * (uint64_t)p->samples + (uint64_t)offset) /
                           (uint64_t)p->corner_count);
}

bool tl_loader_next_piece(const tl_loader_plan *p, tl_loader_cursor *c, int64_t window,
                          tl_loader_piece *piece)
{
    const int64_t sample = c->start + c->slot, at = c->slot - window;
    if (c->slot == c->length) return false;
    while (c->through <= sample) pass_block(p, c, sample);
    const int64_t count = tl_min(c->through - sample, c->length - c->slot);
    if (at && at + count > p->capacity) return false;
    *piece = (tl_loader_piece){.block = c->block,
                               .first = sample - c->before,
                               .count = tl_min(count, p->capacity),
                               .total = c->through - c->before,
                               .at = at};
    c->slot += piece->count;
    return true;
}

int64_t tl_loader_place(const tl_loader_plan *p, const tl_loader_cursor *start, int64_t end,
                        const tl_loader_piece *piece, int64_t wanted, int64_t *table)
{
    const uint64_t of_block = derive(derive(start->key, FOR_SAMPLES), piece->block),
                   of_window = derive(derive(start->key, FOR_SLOTS), start->start + start->slot);
    /* Ranks that share a block must not get the same rows of it in every epoch. */
    const bool picks_rows = p->shuffles && piece->count < piece->total;
    int64_t placed = 0;
    tl_box box;
    tl_loader_block_box(p, piece->block, &box);
    for (int64_t i = 0; i < piece->count; i++) {
        const int64_t at = piece->at + i, sample = piece->first + i,
                      slot = start->slot +
                             (p->shuffles ? permute(of_window, end - start->slot, at) : at);
        if (slot < wanted) continue;
        int64_t *entry = table + placed++ * (1 + box.rank);
        entry[0] = slot;
        if (!p->has_crops)
            entry[1] =
                box.origin[0] + (picks_rows ? permute(of_block, piece->total, sample) : sample);
        for (int d = 0; p->has_crops && d < box.rank; d++)
            entry[1 + d] = box.origin[d] + below(derive(derive(of_block, sample), d), box.shape[d]);
    }
    return placed;
}
