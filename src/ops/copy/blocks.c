/* Copies the blocks of passes, several at a time. */
#include <inttypes.h>
#include <math.h>

#include "array/scan/scan.h"
#include "array/transfer/copy.h"
#include "kernel/convert.h"
#include "ops/copy/copy.h"
#include "platform/lock.h"
#include "platform/os.h"

/* The chunks that should be on their way at once, to keep a network or a disk busy. */
enum { REMOTE_CHUNKS = 64, LOCAL_CHUNKS_PER_CORE = 4 };

/* The first lane has a quarter of the budget. The others are admitted as they start. */
tl_code tl_copy_within_limits(tl_copy *c, tl_step body, tl_error *err)
{
    return tl_job_run_in_budget(&c->base, c->base.memory.limit / 4, body, c, err);
}

static tl_code view_of(tl_arena *arena, const tl_array *array, const tl_box *box, tl_array **out,
                       tl_error *err)
{
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    tl_transform *t;
    for (int d = 0; d < box->rank; d++) {
        dims[d] = tl_dim_explicit(box->origin[d], box->origin[d] + box->shape[d]);
        maps[d] = tl_map_strided(d, array->transform->dims[d].lower, 1);
    }
    const tl_transform part = {
        .refs = 1, .input_rank = box->rank, .output_rank = box->rank, .dims = dims, .maps = maps};
    TL_TRY(
        tl_transform_keep(arena, tl_transform_compose(array->transform, &part, &t, err), &t, err));
    return tl_array_keep(arena, tl_array_with_transform(array, t, out, err), out, err);
}

typedef struct block {
    tl_copy *copy;
    const tl_copy_pass *pass;
    bool reads_only;
    _Atomic int64_t objects; /* That it has stored. */
    /* For one that is moved. */
    tl_split cells;
    tl_flush flush;
} block;

/* Another run of the same copy may have finished, and deleted what this one has just read. */
static tl_code check_mark(void *arg, tl_error *err)
{
    const block *b = arg;
    bool marked;
    TL_TRY(tl_temporary_is_marked(b->copy, b->pass - 1, &marked, err));
    return marked ? TL_OK : tl_fail(err, TL_ABORTED, "The temporary files have been deleted");
}

static tl_code convert(block *b, const tl_box *box, tl_error *err)
{
    const tl_copy_pass *pass = b->pass;
    const tl_copy_rules rules = {.limit = tl_copy_limit(b->copy, pass->item),
                                 .reads_only = b->reads_only,
                                 .after_read = pass > pass->item->passes ? check_mark : NULL,
                                 .arg = b};
    tl_arena arena = {0};
    tl_array *from, *to;
    tl_code rc = view_of(&arena, pass->from, box, &from, err);
    if (!rc) rc = view_of(&arena, pass->to, box, &to, err);
    /* A large target would push out of the page cache what is still to be read. */
    const bool is_bulk =
        tl_pass_is_last(pass) && tl_item_bytes(pass->item, NULL) > b->copy->base.memory.limit;
    tl_scope scope, counting;
    tl_scope_enter(&scope, &tl_writing_in_bulk, is_bulk ? b : NULL);
    tl_scope_enter(&counting, &tl_counting_objects, (void *)&b->objects);
    if (!rc) rc = tl_array_copy_here(to, from, rules, err);
    tl_scope_leave(&counting);
    tl_scope_leave(&scope);
    return tl_arena_finish(&arena, rc, err);
}

static bool is_remote(const tl_array *array)
{
    const tl_kvstore *store = array->driver->kvstore;
    return store && tl_kv_reaches_remote(store->kv);
}

typedef struct move {
    block *block;
    int64_t cell[TL_MAX_RANK];
    atomic_bool met_alternative;
} move;

static tl_code store_object(block *b, const char *key, tl_stored stored, tl_error *err)
{
    const tl_kvstore *store = b->pass->to->driver->kvstore;
    tl_writer *writer;
    const tl_write_options options = {
        .flush = &b->flush, .may_stream = true, .is_unconditional = true, .lent = stored.data};
    tl_code rc = tl_kv_begin_write(store, key, options, &writer, err);
    if (!rc)
        rc = stored.data ? writer->ops->append(writer, stored.data, stored.size, err)
                         : writer->ops->append_stored(writer, stored.object, 0, stored.size, err);
    if (!rc) rc = writer->ops->commit(writer, false, NULL, &(tl_generation){0}, err);
    if (writer) writer->ops->destroy(writer);
    b->objects++;
    return tl_kv_wrap(store, key, "writing", rc, err);
}

/* A remote object of up to this size is held in memory, so that checking it and storing it take one
 * download. */
static int64_t most_held(const block *b)
{
    return tl_max(tl_copy_limit(b->copy, b->pass->item), 16 * TL_MIB);
}

static tl_code check_and_store(const move *m, const tl_location *location, tl_object *object,
                               const char *key, tl_error *err)
{
    const tl_original *source = &m->block->pass->item->original;
    tl_stored stored = {.object = object, .size = object->size};
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    if (object->is_remote && object->size && object->size <= most_held(m->block))
        rc = tl_stored_get(stored, 0, stored.size, &space, &stored.data, err);
    if (!rc)
        rc = tl_stored_object_check((tl_chunked *)source->array->driver, source->stored, m->cell,
                                    location, stored, err);
    if (!rc) rc = store_object(m->block, key, stored, err);
    tl_scratch_release(&space);
    return rc;
}

/* Shards that are spread have the same names in both volumes. */
static tl_code move_object(void *arg, const tl_location *location, bool is_spread, tl_error *err)
{
    move *m = arg;
    const tl_item *item = m->block->pass->item;
    const tl_description *to = item->target.description;
    tl_object *object;
    tl_location new;
    const tl_alternative *alternative;
    TL_TRY(tl_location_open(item->original.array->driver->kvstore, location, TL_ACCESS_WHOLE,
                            &object, &alternative, err));
    if (alternative) m->met_alternative = true;
    tl_location_clear(&new);
    tl_code rc = is_spread ? TL_OK : tl_location_of(to, m->cell, &new, err);
    const char *key = !is_spread
                          ? new.key
                          : tl_arena_printf(&new.arena, "%s%s", to->prefix,
                                            location->key + strlen(item->original.stored->prefix));
    rc = tl_arena_check(&new.arena, rc, err);
    if (!rc && object && !alternative) rc = check_and_store(m, location, object, key, err);
    tl_object_release(object);
    return tl_arena_finish(&new.arena, rc, err);
}

static tl_code move_cell(void *arg, int64_t index, tl_error *err)
{
    move m = {.block = arg};
    const tl_item *item = m.block->pass->item;
    tl_selection piece;
    tl_box box;
    tl_split_piece(&m.block->cells, index, m.cell, &piece);
    TL_TRY(tl_visit_locations(
        item->original.array->driver->kvstore, item->original.stored, m.cell, &piece,
        &(tl_location_visitor){
            .body = move_object, .arg = &m, .doing = "copying", .cost = 8 * TL_MIB},
        err));
    if (!m.met_alternative) return TL_OK;
    tl_split_part(&m.block->cells, index, m.cell, &piece);
    tl_selection_bounds(&piece, &box);
    for (int d = 0; d < box.rank; d++) box.origin[d] -= item->values->transform->dims[d].lower;
    return convert(m.block, &box, err);
}

static tl_code move_box(block *b, tl_box box, tl_error *err)
{
    const tl_item *item = b->pass->item;

    tl_arena arena = {0};
    tl_selection all;
    for (int d = 0; d < box.rank; d++) box.origin[d] += item->values->transform->dims[d].lower;
    tl_selection_of_box(&box, (int64_t[TL_MAX_RANK]){0}, &all);
    tl_code rc = tl_split_init(&b->cells, &all, &item->original.stored->grid, &arena, err);
    const tl_codec *codec = item->original.stored->codec;
    const int64_t cost =
        tl_min(codec->bytes, is_remote(item->original.array) ? most_held(b) : 16 * TL_MIB) +
        tl_min(codec->leaf->working_set, TL_MAX_SCRATCH);
    tl_alternatives_scope scope;
    tl_alternatives_enter(&scope, item->original.stored->alternatives, INFINITY);
    if (!rc) rc = tl_parallel_for(b->cells.count, cost, move_cell, b, err);
    tl_alternatives_leave(&scope);
    return tl_arena_finish(&arena, tl_kv_flush(b->pass->to->driver->kvstore, &b->flush, rc, err),
                           err);
}

/* It is durable on return. `*objects` is how many it has stored in the target. */
static tl_code copy_box(tl_copy *c, const tl_copy_pass *pass, const tl_box *box, bool reads_only,
                        int64_t *objects, tl_error *err)
{
    block b = {.copy = c, .pass = pass, .reads_only = reads_only};
    const bool moves = pass->item->target.can_move;
    TL_TRY(tl_item_wrap(pass->item, moves ? move_box(&b, *box, err) : convert(&b, box, err), err));
    const int64_t bytes = tl_item_bytes(pass->item, box);
    if (!reads_only && tl_pass_is_last(pass))
        *(moves ? &c->bytes_moved : &c->bytes_converted) += bytes;
    tl_work_advance(bytes);
    *objects = tl_pass_is_last(pass) ? b.objects : 0;
    return TL_OK;
}

/* Passes that do not depend on each other. Each lane takes the next block, so that few are in hand
 * and those are finished about in order. */
typedef struct lanes {
    tl_copy *copy;
    tl_copy_pass **passes;
    size_t count;
    bool reads_only;
    /* Under the lock. */
    size_t pass;
    int64_t index;
} lanes;

static tl_code run_lane(void *arg, int64_t lane, tl_error *err)
{
    lanes *l = arg;
    for (tl_code rc = TL_OK;;) {
        tl_lock(l);
        if (rc) l->pass = l->count;
        for (; l->pass < l->count && l->index == l->passes[l->pass]->count; l->pass++) l->index = 0;
        const tl_copy_pass *pass = l->pass < l->count ? l->passes[l->pass] : NULL;
        const int64_t index = l->index++;
        tl_unlock(l);
        if (!pass) l->copy->is_draining = true;
        if (!pass) return rc;
        if (tl_copy_is_done(l->copy, pass->first + index, 1)) continue;
        tl_box box;
        int64_t objects = 0;
        rc = tl_work_check(err);
        if (!rc) rc = tl_item_open(l->copy, pass->item, err);
        if (rc) continue;
        tl_pass_box(pass, index, &box);
        rc = tl_item_close(pass->item, copy_box(l->copy, pass, &box, l->reads_only, &objects, err));
        if (!rc && !l->reads_only)
            rc = tl_copy_note_done(l->copy, pass->first + index, objects, err);
    }
}

static tl_code run_passes(tl_copy *c, tl_copy_pass **passes, size_t count, bool reads_only,
                          tl_error *err)
{
    int64_t wanted = tl_pool_cores(), cost = 1;
    for (size_t i = 0; i < count; i++) {
        const tl_copy_pass *pass = passes[i];
        TL_TRY(tl_item_open(c, pass->item, err));
        const tl_driver *from = pass->from->driver, *to = pass->to->driver;
        int64_t chunks = 1, bytes = to->dtype->size;
        for (int d = 0; d < to->rank; d++) {
            const int64_t extent = tl_clamp(pass->to->shape[d], 1, pass->block[d]);
            chunks = tl_mul_saturated(chunks, tl_ceil_div(extent, to->write_grid.dims[d].extent));
            bytes = tl_mul_saturated(bytes, extent);
        }
        const bool has_remote = is_remote(pass->from) || is_remote(pass->to);
        wanted =
            tl_max(wanted,
                   (has_remote ? REMOTE_CHUNKS : LOCAL_CHUNKS_PER_CORE * tl_pool_cores()) / chunks);
        /* A view, or a change of type, holds a block both before and after. */
        const int copies = from->ops == &tl_chunked_ops && from->dtype == to->dtype ? 1 : 2;
        cost = tl_max(cost, copies * tl_min(bytes, tl_copy_limit(c, pass->item)) +
                                tl_max(from->working_set, to->working_set));
        tl_item_close(pass->item, TL_OK);
    }
    lanes l = {.copy = c, .passes = passes, .count = count, .reads_only = reads_only};
    c->is_draining = false;
    return tl_parallel_for(tl_clamp(c->base.memory.limit / 4 * 3 / cost, 1, wanted), cost, run_lane,
                           &l, err);
}

void tl_copy_expect(tl_copy *c, const tl_copy_pass *pass, bool all_done)
{
    int64_t total = 0, done = 0;
    const bool uniform = !pass->hulls && !c->done.count;
    for (int64_t i = 0; !uniform && i < pass->count; i++) {
        tl_box box;
        tl_pass_box(pass, i, &box);
        total = tl_add_saturated(total, tl_item_bytes(pass->item, &box));
        if (all_done || tl_copy_is_done(c, pass->first + i, 1))
            done = tl_add_saturated(done, tl_item_bytes(pass->item, &box));
    }
    tl_work_expect(tl_min(uniform ? tl_item_bytes(pass->item, NULL) : total, INT64_MAX / 1024));
    tl_work_advance(done);
    if (tl_pass_is_last(pass)) c->bytes_resumed += done;
}

/* Gives each item's passes their ends, and lists the first pass of those that `chosen` accepts. */
static tl_code list_passes(tl_copy *c, bool (*chosen)(const tl_item *), tl_copy_pass ***out,
                           size_t *count, tl_error *err)
{
    *count = 0;
    if (!(*out = tl_arena_array(&c->base.arena, c->count, sizeof(tl_copy_pass *))))
        return tl_no_memory(err);
    for (size_t i = 0; i < c->count; i++) {
        tl_item *item = c->items[i];
        if (item->attributes) continue;
        tl_item_connect(item);
        if (chosen(item)) (*out)[(*count)++] = item->passes;
    }
    return TL_OK;
}

static bool may_not_fit(const tl_item *item)
{
    return !tl_conversion_is_safe(item->values->driver->dtype, item->original.array->driver->dtype);
}

tl_code tl_copy_rehearse(void *arg, tl_error *err)
{
    tl_copy_pass **passes;
    size_t count;
    TL_TRY(list_passes(arg, may_not_fit, &passes, &count, err));
    for (size_t i = 0; i < count; i++) tl_copy_expect(arg, passes[i], false);
    return run_passes(arg, passes, count, true, err);
}

static bool is_direct(const tl_item *item)
{
    return item->pass_count == 1;
}

/* A temporary array goes as soon as the record shows that nothing needs it. */
tl_code tl_copy_run_pass(tl_copy *c, tl_copy_pass *pass, tl_error *err)
{
    const bool last = tl_pass_is_last(pass), needed = tl_pass_is_needed(c, pass);
    if (!last) TL_TRY(tl_temporary_open(c, pass, err));
    if (!last && needed) TL_TRY(tl_temporary_mark(c, pass, err));
    if (needed) TL_TRY(run_passes(c, &pass, 1, false, err));
    TL_TRY(tl_copy_record(c, err));
    return pass > pass->item->passes ? tl_temporary_erase(c, pass - 1, err) : TL_OK;
}

tl_code tl_copy_blocks(void *arg, tl_error *err)
{
    tl_copy *c = arg;
    tl_copy_pass **passes;
    size_t count;
    c->started = c->recorded = tl_os_monotonic();
    TL_TRY(list_passes(c, is_direct, &passes, &count, err));
    for (size_t i = 0; i < c->count; i++)
        for (int p = 0; p < c->items[i]->pass_count; p++)
            tl_copy_expect(c, &c->items[i]->passes[p],
                           !tl_pass_is_needed(c, &c->items[i]->passes[p]));
    TL_TRY(run_passes(c, passes, count, false, err));
    for (size_t i = 0; i < c->count; i++) {
        tl_item *item = c->items[i];
        if (item->pass_count < 2) continue;
        tl_code rc = TL_OK;
        TL_TRY(tl_item_open(c, item, err));
        for (int p = 0; !rc && p < item->pass_count; p++)
            rc = tl_copy_run_pass(c, &item->passes[p], err);
        TL_TRY(tl_item_close(item, rc));
    }
    return TL_OK;
}

static tl_code read_part(const tl_json *part, const tl_copy_pass *pass, tl_box *box,
                         int64_t *number, tl_error *err)
{
    const tl_array *array = pass->item->values;
    box->rank = tl_array_rank(array);
    TL_TRY(tl_json_need_int(tl_json_get(part, "index"), 0, TL_INF, number, err));
    TL_TRY(tl_json_need_ints(tl_json_get(part, "origin"), -TL_INF, TL_INF, &box->rank, box->origin,
                             err));
    TL_TRY(tl_json_need_ints(tl_json_get(part, "shape"), 1, TL_INF, &box->rank, box->shape, err));
    for (int d = 0; d < box->rank; d++) {
        box->origin[d] -= array->transform->dims[d].lower;
        if (box->origin[d] < 0 || box->shape[d] > array->shape[d] - box->origin[d] ||
            box->shape[d] > pass->block[d] - box->origin[d] % pass->block[d])
            return tl_invalid(err, "It is not one that the step \"begin\" reported");
    }
    return TL_OK;
}

tl_code tl_copy_part(void *arg, tl_error *err)
{
    tl_copy *c = arg;
    tl_copy_pass **passes;
    size_t count, at = 0;
    tl_box box;
    int64_t number, objects;
    const char *name = tl_json_get_str(c->part, "array");
    TL_TRY(list_passes(c, is_direct, &passes, &count, err));
    while (at < count && !tl_streq(passes[at]->item->name, name)) at++;
    if (at == count) return tl_invalid(err, "The copy has no parts of an array \"%s\"", name);
    const tl_code rc = read_part(c->part, passes[at], &box, &number, err);
    if (rc) return tl_wrap(err, rc, "In the option \"part\"");
    tl_work_expect(tl_item_bytes(passes[at]->item, &box));
    TL_TRY(copy_box(c, passes[at], &box, false, &objects, err));
    return tl_copy_record_part(c, number, objects, err);
}
