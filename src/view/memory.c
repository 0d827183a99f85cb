/* The `array` driver: elements in memory. */
#include "kernel/convert.h"
#include "view/view.h"

typedef struct memory {
    tl_driver base;
    tl_buffer buffer;
    tl_unit units[TL_MAX_RANK];
    tl_view_origin origin;
} memory;

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    for (int d = 0; d < driver->rank; d++)
        dims[d] = tl_dim_explicit(0, ((memory *)driver)->buffer.shape[d]);
    return TL_OK;
}

typedef struct transfer {
    const memory *memory;
    char *buffer;
    bool storing;
} transfer;

static tl_code move_part(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const transfer *t = arg;
    const tl_block block = {
        .data = t->memory->buffer.data, .offset = 0, .strides = t->memory->buffer.strides};
    const tl_element_op op = tl_op_copy(t->memory->base.dtype);
    if (t->storing)
        tl_selection_store(part, t->buffer, block, &op);
    else
        tl_selection_load(part, t->buffer, block, &op);
    return TL_OK;
}

/* The buffer may be a view of this very memory, as in `a[1:] = values[:-1]`. */
static tl_code move_through_copy(const memory *self, const tl_selection *selection, char *buffer,
                                 bool storing, tl_error *err)
{
    const tl_element_op op = tl_op_copy(self->base.dtype);
    tl_arena arena = {0};
    tl_packing packing;
    tl_temporary copy = {0};
    tl_code rc = tl_selection_pack(selection, op.size, &arena, &packing, err);
    if (!rc)
        rc =
            tl_temporary_create(&copy, self->base.dtype, selection->axis_count, packing.shape, err);
    if (!rc) {
        const tl_block block = {.data = copy.buffer.data, .offset = 0, .strides = packing.strides};
        if (storing) tl_selection_store(&packing.buffer, buffer, block, &op);
        rc = move_part(&(transfer){.memory = self, .buffer = block.data, .storing = storing}, NULL,
                       &packing.array, err);
        if (!storing) tl_selection_load(&packing.buffer, buffer, block, &op);
    }
    tl_temporary_release(&copy);
    tl_arena_free(&arena);
    return rc;
}

static tl_code move(tl_driver *driver, const tl_selection *selection, char *buffer, bool storing,
                    tl_error *err)
{
    const memory *self = (memory *)driver;
    if (tl_spans_overlap(driver->span, tl_selection_span(selection, buffer, driver->dtype->size)))
        return move_through_copy(self, selection, buffer, storing, err);
    return tl_for_each_block(selection, &driver->read_grid, driver->dtype->size, 0, move_part,
                             &(transfer){.memory = self, .buffer = buffer, .storing = storing},
                             err);
}

static tl_code read_memory(tl_driver *driver, const tl_selection *selection, char *buffer,
                           tl_error *err)
{
    return move(driver, selection, buffer, false, err);
}

static tl_code write_memory(tl_driver *driver, const tl_selection *selection,
                            const tl_source *source, tl_error *err)
{
    if (tl_txn_op_current())
        return tl_fail(err, TL_UNIMPLEMENTED, "\"array\" driver does not support transactions");
    return move(driver, selection, (char *)source->data, true, err);
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    const int64_t *strides = ((memory *)driver)->buffer.strides;
    int order[TL_MAX_RANK];
    for (int d = 0, at; d < driver->rank; order[at] = d++)
        for (at = d; at > 0 && tl_abs(strides[order[at - 1]]) < tl_abs(strides[d]); at--)
            order[at] = order[at - 1];
    out->rank = driver->rank;
    out->dtype = driver->dtype;
    TL_TRY(tl_schema_set_units(out, driver->rank, ((memory *)driver)->units, err));
    out->layout = (tl_layout){.rank = driver->rank,
                              .origin = tl_constraints_hard(driver->rank, NULL),
                              .order = tl_constraints_order(driver->rank, order)};
    return TL_OK;
}

static tl_code nest(tl_arena *arena, const tl_buffer *values, int d, const char *at,
                    const tl_json **out, tl_error *err)
{
    if (d == values->rank) return tl_element_to_json(arena, values->dtype, at, out, err);
    tl_json *list = tl_json_array(arena);
    *out = list;
    for (int64_t i = 0; i < values->shape[d]; i++) {
        const tl_json *entry;
        TL_TRY(nest(arena, values, d + 1, at + i * values->strides[d], &entry, err));
        tl_json_push(arena, list, entry);
    }
    return TL_OK;
}

/* The spec holds only the view's own elements, without the dimensions along which they repeat. */
static tl_code get_spec(tl_driver *driver, const tl_transform **view, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    const memory *self = (memory *)driver;
    tl_arena *arena = writer->arena;
    tl_dim bounds[TL_MAX_RANK];
    tl_transform *t, *reduced;
    TL_TRY(get_bounds(driver, bounds, err));
    TL_TRY(tl_transform_keep(arena, tl_transform_resolve(*view, bounds, &t, err), &t, err));
    uint32_t varying = 0;
    for (int o = 0; o < driver->rank; o++)
        if (self->buffer.strides[o]) varying |= tl_map_inputs(&t->maps[o], t->input_rank);
    tl_box box;
    tl_box_of_domain(t, &box);
    const bool empty = tl_transform_is_empty(t);
    int rank = 0;
    int64_t shape[TL_MAX_RANK], strides[TL_MAX_RANK] = {0};
    tl_map maps[TL_MAX_RANK];
    for (int d = 0; d < box.rank; d++) {
        if (box.shape[d] && (empty || !(varying & tl_bit(d)))) box.shape[d] = 1;
        if (box.shape[d] == 1 || (rank && empty)) continue;
        maps[rank] = empty ? tl_map_constant(0) : tl_map_strided(d, -box.origin[d], 1);
        shape[rank++] = box.shape[d];
    }
    tl_buffer *values;
    TL_TRY(tl_buffer_create(driver->dtype, rank, shape, TL_ORDER_C, &values, err));
    TL_TRY(tl_arena_adopt(arena, values, tl_buffer_destroy, err));
    for (int i = 0; i < rank && !empty; i++) strides[maps[i].input_dim] = values->strides[i];
    if (!empty) TL_TRY(tl_driver_read_box(driver, t, &box, values->data, strides, err));
    const tl_json *json;
    TL_TRY(nest(arena, values, 0, values->data, &json, err));
    TL_TRY(tl_view_begin_spec(driver, self->origin, writer, out, err));
    tl_json_set(arena, *out, "array", json);
    TL_TRY(tl_transform_keep(arena,
                             tl_transform_build(box.rank, (*view)->dims, rank, maps, &reduced, err),
                             &reduced, err));
    *view = reduced;
    return TL_OK;
}

static bool is_quick(tl_driver *driver, const tl_selection *selection)
{
    return true;
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    *holds &= TL_FULLY_STORED;
    return TL_OK;
}

static tl_code create(const tl_buffer *buffer, unsigned mode, void (*release)(void *), void *user,
                      const tl_unit *units, tl_view_origin origin, tl_array **out, tl_error *err)
{
    static const tl_driver_ops ops = {.bounds = get_bounds,
                                      .read = read_memory,
                                      .write = write_memory,
                                      .schema = get_schema,
                                      .spec = get_spec,
                                      .is_quick = is_quick,
                                      .storage = get_storage};
    *out = NULL;
    memory *self = tl_driver_create(&ops, "array", sizeof *self);
    if (!self) {
        if (release) release(user);
        return tl_no_memory(err);
    }
    tl_driver *driver = &self->base;
    tl_dim domain[TL_MAX_RANK];
    tl_code rc = release ? tl_arena_adopt(&driver->arena, user, release, err) : TL_OK;
    if (!rc) rc = tl_buffer_check(buffer, err);
    if (rc) return tl_view_finish(driver, rc, NULL, mode, out, err);
    self->buffer = *buffer;
    tl_box box = {.rank = buffer->rank};
    tl_selection whole;
    memcpy(box.shape, buffer->shape, (size_t)box.rank * sizeof *box.shape);
    tl_selection_of_box(&box, buffer->strides, &whole);
    driver->span = tl_selection_span(&whole, buffer->data, buffer->dtype->size);
    driver->is_transient = true;
    driver->dtype = buffer->dtype;
    driver->read_grid.rank = driver->write_grid.rank = driver->rank = buffer->rank;

    if (units) tl_view_keep_units(driver, units, self->units);
    get_bounds(driver, domain, err);
    return tl_view_finish(driver, tl_view_keep_origin(driver, origin, &self->origin, err), domain,
                          mode, out, err);
}

tl_code tl_array_from_buffer(const tl_buffer *buffer, unsigned mode, void (*release)(void *),
                             void *user, tl_context *context, tl_array **out, tl_error *err)
{
    return create(buffer, mode & (TL_READ | TL_WRITE), release, user, NULL,
                  (tl_view_origin){NULL, context}, out, err);
}

/* The innermost pairs of complex numbers are no dimension. */
tl_code tl_json_array_shape(tl_arena *arena, const tl_json *values, const tl_dtype *dtype,
                            int *rank, int64_t *shape, const tl_json **leaves, tl_error *err)
{
    const int wanted = *rank;
    TL_TRY(tl_json_flatten(arena, values, wanted < 0 ? TL_MAX_RANK : wanted, rank, shape, leaves,
                           err));
    if (wanted < 0 && dtype && dtype->kind == TL_KIND_COMPLEX && *rank > 0 && shape[*rank - 1] == 2)
        TL_TRY(tl_json_flatten(arena, values, *rank - 1, rank, shape, leaves, err));
    if (wanted < 0 || *rank == wanted) return TL_OK;
    return tl_invalid(err, "Array rank (%d) does not match expected rank (%d)", *rank, wanted);
}

tl_code tl_array_from_json(const tl_json *values, const tl_schema *schema, tl_view_origin origin,
                           tl_array **out, tl_error *err)
{
    const tl_dtype *dtype = schema->dtype;
    int rank = schema->rank;
    tl_arena arena = {0};
    int64_t shape[TL_MAX_RANK];
    const tl_json *leaves;
    tl_buffer *buffer = NULL;
    tl_code rc = tl_json_array_shape(&arena, values, dtype, &rank, shape, &leaves, err);
    if (!rc) rc = tl_buffer_create(dtype, rank, shape, TL_ORDER_C, &buffer, err);
    for (size_t i = 0; !rc && i < leaves->length; i++)
        rc = tl_element_from_json(dtype, tl_json_at(leaves, i),
                                  (char *)buffer->data + i * (size_t)dtype->size, err);
    tl_arena_free(&arena);
    if (!rc) return create(buffer, 0, tl_buffer_destroy, buffer, schema->units, origin, out, err);
    tl_buffer_destroy(buffer);
    return rc;
}
