/* The parts of the data loader.
 *
 * The corners at which a sample can start are cut into blocks of whole chunks. An epoch lists the
 * blocks in a shuffled order, and each rank and worker takes one run of the samples in that list. A
 * run is cut into windows that fit the shuffle buffer. Each block of a window is read once, and its
 * samples go straight to their shuffled slots in the batches. */
#ifndef TL_OPS_LOADER_LOADER_H
#define TL_OPS_LOADER_LOADER_H

#include "array/driver.h"
#include "tensorlith/loader.h"

/* ---- plan.c: what does not change between epochs ---- */

typedef struct tl_loader_source {
    tl_array *array;
    tl_box sample; /* The first, in the array's positions. */
    int64_t sample_bytes;
    bool is_resident; /* Blocks would cut its chunks, so an epoch reads it whole, once. */
} tl_loader_source;

typedef struct tl_loader_plan {
    tl_refs refs;
    tl_arena arena;
    size_t count;
    tl_loader_source *sources;
    int64_t batch_size, seed, rank, world_size, workers;
    bool shuffles, drops_last, has_indices, has_crops;
    bool is_sparse; /* Crops would seldom share a chunk, so each is a block of its own. */
    tl_box corners; /* Counted from 0, along the dimensions that the crop names. */
    tl_grid blocks;
    int64_t corner_count, block_count, samples;
    int64_t capacity; /* The samples in the shuffle buffer. */
    int64_t cost;     /* The bytes that reading one block holds. */
    tl_limits limits;
} tl_loader_plan;

tl_code tl_loader_plan_create(const tl_array *const *arrays, size_t count, const char *options,
                              tl_loader_plan **out, tl_error *err);
void tl_loader_plan_release(tl_loader_plan *plan);

/* The corners in a block. */
void tl_loader_block_box(const tl_loader_plan *plan, int64_t block, tl_box *box);

/* ---- order.c: which sample goes where. It depends on nothing but the plan and the epoch. ---- */

/* Samples `first` to `first + count` of the `total` in a block. `at` counts those before them in
 * their window. */
typedef struct tl_loader_piece {
    int64_t block, first, count, total, at;
} tl_loader_piece;

/* A place in one worker's run. Slots count its samples from 0, in the order of its batches. */
typedef struct tl_loader_cursor {
    uint64_t key;          /* Of the epoch. */
    int64_t start, length; /* Of the run, in the epoch's list. */
    int64_t slot;          /* At which the next window starts. */
    /* The blocks passed, their corners, and the samples before the last and through it. */
    int64_t blocks, corners, before, through;
    int64_t block; /* That last one. */
} tl_loader_cursor;

int64_t tl_loader_batch_count(const tl_loader_plan *plan);
uint64_t tl_loader_plan_digest(const tl_loader_plan *plan);

tl_loader_cursor tl_loader_cursor_start(const tl_loader_plan *plan, int64_t epoch, int64_t worker);

/* Passes the next piece of the window that starts at slot `window`. False at the window's end. */
bool tl_loader_next_piece(const tl_loader_plan *plan, tl_loader_cursor *cursor, int64_t window,
                          tl_loader_piece *piece);

/* For each sample of a piece, in the window from `start->slot` to `end`, writes its slot and then
 * its corner to `table`. Leaves out those before slot `wanted`, and returns how many are left. */
int64_t tl_loader_place(const tl_loader_plan *plan, const tl_loader_cursor *start, int64_t end,
                        const tl_loader_piece *piece, int64_t wanted, int64_t *table);

/* ---- batch.c: the memory of batches, which is reused ---- */

typedef struct tl_batch_pool tl_batch_pool;

typedef struct tl_loader_batch {
    tl_refs refs;
    struct tl_loader_batch *next;
    size_t width;
    tl_buffer *buffers[]; /* NULL once handed out. */
} tl_loader_batch;

tl_code tl_batch_pool_create(const tl_loader_plan *plan, tl_batch_pool **out, tl_error *err);

/* Frees what is kept. Buffers that come back later are freed too. */
void tl_batch_pool_close(tl_batch_pool *pool);

tl_code tl_loader_batch_create(tl_batch_pool *pool, int64_t size, tl_loader_batch **out,
                               tl_error *err);
void tl_loader_batch_release(tl_loader_batch *batch);

/* ---- window.c: reading ---- */

/* What the windows of one epoch share. They are filled one after the other. */
typedef struct tl_loader_pass {
    tl_refs refs;
    tl_loader_plan *plan;
    int64_t wanted;        /* The slot at which it was started. */
    tl_buffer *resident[]; /* For each source. The first window reads them. */
} tl_loader_pass;

tl_loader_pass *tl_loader_pass_create(tl_loader_plan *plan, int64_t wanted);
void tl_loader_pass_release(tl_loader_pass *pass);

/* Fills the window from `start->slot` to `end`. `batches` lists those that its wanted slots lie in.
 */
tl_future *tl_loader_fill(tl_loader_pass *pass, const tl_loader_cursor *start, int64_t end,
                          tl_loader_batch *batches);

#endif
