/* Collects frames in slabs, and turns each full one into chunks and into part of the next level. */
#include <stdlib.h>

#include "ops/image_writer/parts.h"

static void free_slab(void *arg)
{
    tl_slab *slab = arg;
    if (slab) tl_temporary_release(&slab->values);
    free(slab);
}

/* Spares keep their pages, which the system would otherwise zero for each slab. */
static tl_code take_spare(tl_image_writer *w, tl_writer_level *level, tl_slab **out, tl_error *err)
{
    if ((*out = level->spares)) {
        level->spares = (*out)->next_spare;
        return TL_OK;
    }
    int64_t shape[TL_MAX_AXES];
    for (int d = 0; d < w->rank; d++)
        shape[d] = tl_min(w->slab_grid.dims[d].extent, level->shape[d]);
    tl_slab *slab = calloc(1, sizeof *slab);
    if (!slab) return tl_no_memory(err);
    slab->writer = w;
    const tl_code rc = tl_temporary_create(&slab->values, w->dtype, w->rank, shape, err);
    if (rc) free(slab);
    *out = rc ? NULL : slab;
    return rc;
}

static void find_box(const tl_writer_level *level, tl_slab *slab)
{
    tl_box *box = &slab->box;
    tl_grid_cell_box(&slab->writer->slab_grid, slab->cell, box);
    for (int d = 0; d < box->rank; d++)
        box->shape[d] = tl_min(box->shape[d], level->shape[d] - box->origin[d]);
}

static tl_code open_slab(tl_image_writer *w, tl_writer_level *level, const int64_t *cell,
                         tl_slab **out, tl_error *err)
{
    tl_slab *slab;
    TL_TRY(take_spare(w, level, &slab, err));
    tl_entry *entry = tl_table_insert(&level->slabs, TL_CELL_KEY(w, cell));
    if (!entry) {
        free_slab(slab);
        return tl_no_memory(err);
    }
    memcpy(slab->cell, TL_CELL_KEY(w, cell));
    find_box(level, slab);
    slab->missing = tl_product(w->rank, slab->box.shape, 1);
    entry->value = *out = slab;
    return TL_OK;
}

tl_code tl_slab_at(tl_image_writer *w, tl_writer_level *level, const int64_t *position, bool opens,
                   tl_slab **out, tl_error *err)
{
    int64_t cell[TL_MAX_AXES];
    for (int d = 0; d < w->rank; d++) cell[d] = tl_grid_cell_of(&w->slab_grid.dims[d], position[d]);
    TL_TRY(tl_latch_take(&level->latch, err));
    const tl_entry *entry = tl_table_find(&level->slabs, TL_CELL_KEY(w, cell));
    *out = entry ? entry->value : NULL;
    const tl_code rc = entry || !opens ? TL_OK : open_slab(w, level, cell, out, err);
    tl_latch_give(&level->latch);
    return rc;
}

char *tl_slab_element(const tl_slab *slab, const int64_t *position)
{
    char *element = slab->values.buffer.data;
    for (int d = 0; d < slab->box.rank; d++)
        element += (position[d] - slab->box.origin[d]) * slab->values.buffer.strides[d];
    return element;
}

/* One slab on its way out. */
typedef struct storing {
    const tl_image_writer *writer;
    tl_writer_level *level;
    const tl_slab *slab;
    bool has_next;
    tl_split objects;
    tl_box reduced;   /* What it gives of the next level, */
    tl_slab *smaller; /* all of which lies in this slab. */
} storing;

/* A plane spans the last two dimensions. Of the others only the one before them can be divided, so
 * the elements that make a plane are dense. */
static tl_code reduce_plane(void *arg, int64_t index, tl_error *err)
{
    const storing *s = arg;
    const tl_box *box = &s->slab->box;
    const int64_t *steps = s->level[1].steps;
    int64_t from_at[TL_MAX_AXES] = {0}, to_at[TL_MAX_AXES] = {0};
    tl_buffer from = s->slab->values.buffer, to = s->smaller->values.buffer;
    for (int d = box->rank - 2; d-- > 0; index /= s->reduced.shape[d]) {
        to_at[d] = s->reduced.origin[d] + index % s->reduced.shape[d];
        from_at[d] = to_at[d] * steps[d];
        to.shape[d] = 1;
        from.shape[d] = tl_min(steps[d], box->origin[d] + box->shape[d] - from_at[d]);
    }
    from.data = tl_slab_element(s->slab, from_at);
    to.data = tl_slab_element(s->smaller, to_at);
    return tl_level_reduce(s->writer->method, s->writer->packing, &to, &from, steps, err);
}

static tl_code cascade(storing *s, tl_error *err)
{
    tl_writer_level *next = s->level + 1;
    tl_box *box = &s->reduced;
    *box = s->slab->box;
    for (int d = 0; d < box->rank; d++) {
        box->origin[d] /= next->steps[d];
        box->shape[d] = tl_ceil_div(box->shape[d], next->steps[d]);
    }
    TL_TRY(tl_slab_at(s->slab->writer, next, box->origin, true, &s->smaller, err));
    TL_TRY(tl_parallel_for(tl_product(box->rank - 2, box->shape, 1), 0, reduce_plane, s, err));
    return tl_slab_fill(s->smaller, tl_product(box->rank, box->shape, 1))
               ? tl_slab_store(next, s->smaller, err)
               : TL_OK;
}

/* The smaller levels come first, since a commit may wait long. */
static tl_code store_part(void *arg, int64_t index, tl_error *err)
{
    storing *s = arg;
    if (s->has_next && !index--) return cascade(s, err);
    int64_t cell[TL_MAX_RANK];
    tl_selection piece;
    tl_split_piece(&s->objects, index, cell, &piece);
    const tl_source source = {.data = s->slab->values.buffer.data};
    return tl_objects_add(s->writer, s->level, cell,
                          &(tl_edit){.selection = &piece, .source = &source}, err);
}

static tl_code make_spare(tl_writer_level *level, tl_slab *slab, tl_error *err)
{
    TL_TRY(tl_latch_take(&level->latch, err));
    tl_entry *entry = tl_table_find(&level->slabs, TL_CELL_KEY(slab->writer, slab->cell));
    tl_table_detach(&level->slabs, entry);
    slab->next_spare = level->spares;
    level->spares = slab;
    tl_latch_give(&level->latch);
    free(entry);
    return TL_OK;
}

tl_code tl_slab_store(tl_writer_level *level, tl_slab *slab, tl_error *err)
{
    const tl_image_writer *w = slab->writer;
    storing s = {.writer = w,
                 .level = level,
                 .slab = slab,
                 .has_next = level + 1 < w->levels + w->level_count};
    tl_arena arena = {0};
    tl_selection whole;
    tl_selection_of_box(&slab->box, slab->values.buffer.strides, &whole);
    tl_code rc = tl_split_init(&s.objects, &whole, &level->description->grid, &arena, err);
    if (!rc)
        rc = tl_parallel_for(s.has_next + s.objects.count, level->array->driver->working_set,
                             store_part, &s, err);
    tl_arena_free(&arena);
    return rc ? rc : make_spare(level, slab, err);
}

static tl_code store_what_came(void *level, void *slab, tl_error *err)
{
    find_box(level, slab);
    return tl_slab_store(level, slab, err);
}

tl_code tl_slabs_finish(tl_writer_level *level, tl_error *err)
{
    return tl_for_each_open(&level->slabs, level->array->driver->working_set, store_what_came,
                            level, err);
}

void tl_slabs_discard(tl_writer_level *level)
{
    tl_table_clear(&level->slabs, free_slab);
    for (tl_slab *next; level->spares; level->spares = next) {
        next = level->spares->next_spare;
        free_slab(level->spares);
    }
}
