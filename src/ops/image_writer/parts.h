/* What the parts of the image writer share.
 *
 *     frames ─► slab ─► its chunks are encoded, and added to the open shards ─► commit ─► resize
 *                 └───► reduced into a slab of the next level ─► ...
 *
 * A slab is a box of whole frames and whole chunks, in memory. Each full one of the first level is
 * a task, and those run in any order. Positions are in the stored order of the axes.
 */
#ifndef TL_OPS_IMAGE_WRITER_PARTS_H
#define TL_OPS_IMAGE_WRITER_PARTS_H

#include "memory/buffer.h"
#include "ops/pyramid/pyramid.h"
#include "tensorlith/image_writer.h"

typedef struct tl_slab {
    tl_image_writer *writer;
    int64_t cell[TL_MAX_AXES];
    tl_box box; /* Within the level. It starts where `values` do, which may be larger. */
    tl_temporary values;
    _Atomic int64_t missing; /* Elements. */
    struct tl_slab *next_spare;
} tl_slab;

typedef struct tl_writer_level {
    const char *path;
    tl_array *array;
    tl_description *description;
    int64_t shape[TL_MAX_AXES]; /* Until the close, with the most steps that there can be. */
    int64_t steps[TL_MAX_AXES]; /* By which the level before is divided. */
    int64_t objects_per_row;    /* A row is those with one position along the first axis. */

    tl_latch latch;          /* For the rest. */
    tl_table slabs, objects; /* Those that are not stored yet, by their cells. */
    tl_slab *spares;
    tl_table rows;      /* Those that readers do not see yet, by their numbers. */
    int64_t whole_rows; /* The number of the first of those. */
    int64_t extent;     /* Along the first axis, as the stored metadata has it. */
    bool is_resizing;
} tl_writer_level;

struct tl_image_writer {
    tl_refs refs;
    tl_arena arena;
    unsigned epoch; /* Of the process that opened it. */
    const tl_dtype *dtype;
    const char *method;
    const tl_cf_packing *packing; /* For floats, whose NaNs are left out of a window. */
    int rank;
    int outer_rank;             /* The dimensions before those of a frame. */
    int64_t shape[TL_MAX_AXES]; /* In the order of arrival. */
    int stored_as[TL_MAX_AXES]; /* For each dimension in that order. */
    bool grows;
    bool stores_ahead; /* Shards are stored before the shape shows them: see array/engine/strays.h.
                        */
    int level_count;
    tl_writer_level *levels;
    tl_grid slab_grid;  /* Of every level. */
    int64_t most_slabs; /* Of the first level, open or queued. */

    tl_latch turn; /* Held by an append or the close, for the next two. */
    int64_t frames, open_slabs;
    _Atomic uint32_t queued_slabs;
    atomic_bool is_closed, has_failed;
    tl_error failure; /* Set once, under the lock, before `has_failed`. */
};

/* The stored dimension along which the image grows, or may end early. */
static inline int tl_first_axis(const tl_image_writer *w)
{
    return w->stored_as[0];
}

/* ---- layout.c ---- */

/* Sets the options "chunks" and "shards" in full, and if need be "levels", for a writer that has
 * its shape. */
tl_code tl_writer_choose_chunks(const tl_image_writer *w, tl_arena *arena, const char *axes,
                                const tl_wanted *wanted, tl_json *options, tl_error *err);

/* Sets the grid and the number of slabs, for levels that have their descriptions. */
tl_code tl_writer_choose_slabs(tl_image_writer *w, int64_t memory, tl_error *err);

/* ---- slabs.c ---- */

/* The slab with this position, or NULL unless it is open or `opens` is set. */
tl_code tl_slab_at(tl_image_writer *w, tl_writer_level *level, const int64_t *position, bool opens,
                   tl_slab **out, tl_error *err);
char *tl_slab_element(const tl_slab *slab, const int64_t *position);

/* Notes that so many more elements are in place. True if the caller now has to store the slab. */
static inline bool tl_slab_fill(tl_slab *slab, int64_t elements)
{
    return atomic_fetch_sub(&slab->missing, elements) == elements;
}

/* Stores a slab, and what it completes of the smaller levels. It is a spare afterwards. */
tl_code tl_slab_store(tl_writer_level *level, tl_slab *slab, tl_error *err);

/* For the close: stores what the open ones have within the level's final shape. */
tl_code tl_slabs_finish(tl_writer_level *level, tl_error *err);
void tl_slabs_discard(tl_writer_level *level);

/* ---- objects.c ---- */

/* Adds whole chunks to the shard in this cell, or stores the cell's one chunk. The selection counts
 * from the cell's start. */
tl_code tl_objects_add(const tl_image_writer *w, tl_writer_level *level, const int64_t *cell,
                       const tl_edit *edit, tl_error *err);

/* For the close: stores the open ones, and the level's final shape. */
tl_code tl_objects_finish(const tl_image_writer *w, tl_writer_level *level, tl_error *err);
void tl_objects_discard(tl_writer_level *level);

/* ---- writer.c ---- */

void tl_image_writer_drop(void *writer); /* A release, for arenas and futures. */

/* The key of a cell in a level's tables. */
#define TL_CELL_KEY(w, cell) (cell), (size_t)(w)->rank * sizeof *(cell)

/* Calls `body` for each value that the table has now, in parallel. It may take its own out. */
tl_code tl_for_each_open(const tl_table *table, int64_t cost,
                         tl_code (*body)(void *arg, void *value, tl_error *err), void *arg,
                         tl_error *err);

#endif
