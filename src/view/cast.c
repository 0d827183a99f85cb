/* The `cast` driver. It has the positions of its base's driver, and converts block by block. */
#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "view/view.h"

typedef struct cast {
    tl_driver base;
    tl_driver *inner;
} cast;

static tl_driver *inner_of(const tl_driver *driver)
{
    return ((const cast *)driver)->inner;
}

typedef struct transfer {
    const tl_driver *driver;
    char *buffer;
    bool writing;
} transfer;

static tl_code exchange(const transfer *t, const tl_packing *packing, char *memory, tl_error *err)
{
    tl_driver *inner = inner_of(t->driver);
    const tl_block block = {.data = memory, .offset = 0, .strides = packing->strides};
    tl_conversion conversion;
    if (t->writing) {
        tl_conversion_init(&conversion, inner->dtype, t->driver->dtype, err);
        tl_selection_store(&packing->buffer, t->buffer, block, &conversion.op);
        TL_TRY(conversion.code);
        return inner->ops->write(inner, &packing->array, &(tl_source){.data = memory}, err);
    }
    TL_TRY(inner->ops->read(inner, &packing->array, memory, err));
    tl_conversion_init(&conversion, t->driver->dtype, inner->dtype, err);
    tl_selection_load(&packing->buffer, t->buffer, block, &conversion.op);
    return conversion.code;
}

static tl_code convert_part(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const transfer *t = arg;
    const tl_dtype *stored = inner_of(t->driver)->dtype;
    tl_arena arena = {0};
    tl_packing packing;
    tl_temporary memory = {0};
    tl_code rc = tl_selection_pack(part, stored->size, &arena, &packing, err);
    if (!rc) rc = tl_temporary_create(&memory, stored, part->axis_count, packing.shape, err);
    if (!rc) rc = exchange(t, &packing, memory.buffer.data, err);
    tl_temporary_release(&memory);
    tl_arena_free(&arena);
    return rc;
}

static tl_code read_blocks(tl_driver *driver, const tl_selection *selection, char *buffer,
                           tl_error *err)
{
    return tl_for_each_block(
        selection, &driver->read_grid, inner_of(driver)->dtype->size, driver->working_set,
        convert_part, &(transfer){.driver = driver, .buffer = buffer, .writing = false}, err);
}

static tl_code read_cast(tl_driver *driver, const tl_selection *selection, char *buffer,
                         tl_error *err)
{
    return tl_view_read_isolated(driver, read_blocks, selection, buffer, err);
}

/* Where the source is the base's own memory, all of it must be read before any is written. */
static tl_code write_cast(tl_driver *driver, const tl_selection *selection, const tl_source *source,
                          tl_error *err)
{
    transfer t = {.driver = driver, .buffer = (char *)source->data, .writing = true};
    if (tl_spans_overlap(driver->span,
                         tl_selection_span(selection, source->data, driver->dtype->size)))
        return convert_part(&t, NULL, selection, err);
    return tl_for_each_block(selection, &driver->write_grid, inner_of(driver)->dtype->size,
                             driver->working_set, convert_part, &t, err);
}

void tl_cast_schema(tl_arena *arena, tl_schema *schema, const tl_dtype *dtype)
{
    const tl_dtype *from = schema->dtype;
    const tl_json *fill = schema->fill;
    char *old, *converted;
    schema->dtype = dtype;
    schema->fill = NULL;
    if (!fill || !from || !dtype || !tl_conversion_exists(dtype, from) ||
        (tl_dtype_is_text(dtype) && from->kind <= TL_KIND_COMPLEX) || dtype->kind == TL_KIND_JSON)
        return;
    if (!tl_schema_fill_create(arena, fill, from, &old, NULL) &&
        !tl_schema_fill_create(arena, NULL, dtype, &converted, NULL) &&
        !tl_buffer_convert(&(tl_buffer){.data = converted, .dtype = dtype},
                           &(tl_buffer){.data = old, .dtype = from}, NULL))
        schema->fill = tl_scalar_spell(arena, dtype, converted, TL_SPELL_PLAIN);
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    TL_TRY(inner_of(driver)->ops->schema(inner_of(driver), arena, out, err));
    tl_cast_schema(arena, out, driver->dtype);
    return TL_OK;
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    tl_json *base;
    TL_TRY(inner_of(driver)->ops->spec(inner_of(driver), t, writer, &base, err));
    /* Nested lists do not tell the rank of an array whose elements are lists too. */
    if (tl_json_get(base, "array"))
        tl_json_set(writer->arena, base, "rank", tl_json_int(writer->arena, (*t)->output_rank));
    TL_TRY(tl_view_begin_spec(driver, (tl_view_origin){0}, writer, out, err));
    tl_json_set(writer->arena, *out, "base", base);
    return TL_OK;
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    return inner_of(driver)->ops->bounds(inner_of(driver), dims, err);
}

static bool is_quick(tl_driver *driver, const tl_selection *selection)
{
    return inner_of(driver)->ops->is_quick &&
           inner_of(driver)->ops->is_quick(inner_of(driver), selection);
}

static tl_code resize(tl_driver *driver, const tl_resize *request, tl_error *err)
{
    return tl_driver_resize(inner_of(driver), request, err);
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    return tl_driver_storage(inner_of(driver), selection, holds, err);
}

static tl_code get_base(const tl_array *view, tl_array **out, tl_error *err)
{
    return tl_array_create(inner_of(view->driver), view->transform, view->mode, out, err);
}

static bool shares_with(const tl_driver *driver, const tl_driver *other)
{
    return tl_drivers_share(inner_of(driver), other);
}

static tl_code rebuild(const tl_array *view, const tl_rebuilder *r, tl_array **out, tl_error *err)
{
    tl_array *base;
    TL_TRY(tl_array_keep(r->arena, get_base(view, &base, err), &base, err));
    TL_TRY(r->replace(r->arg, base, &base, err));
    return tl_array_cast(base, view->driver->dtype, out, err);
}

static tl_code visit_inputs(tl_driver *driver, const tl_box *box, const tl_input_visitor *visitor,
                            tl_error *err)
{
    return tl_view_visit_input(inner_of(driver), NULL, box, NULL, false, visitor, err);
}

tl_code tl_array_cast(const tl_array *base, const tl_dtype *dtype, tl_array **out, tl_error *err)
{
    static const tl_driver_ops ops = {.bounds = get_bounds,
                                      .read = read_cast,
                                      .write = write_cast,
                                      .schema = get_schema,
                                      .spec = get_spec,
                                      .is_quick = is_quick,
                                      .resize = resize,
                                      .storage = get_storage,
                                      .base = get_base,
                                      .shares_with = shares_with,
                                      .rebuild = rebuild,
                                      .inputs = visit_inputs};
    tl_driver *inner = base->driver;
    *out = NULL;
    if (!dtype) return tl_invalid(err, "dtype must be specified");
    const unsigned mode =
        base->mode & ((tl_conversion_exists(dtype, inner->dtype) ? TL_READ : 0u) |
                      (tl_conversion_exists(inner->dtype, dtype) ? TL_WRITE : 0u));
    if (!mode) return tl_invalid(err, "Cannot convert %s <-> %s", inner->dtype->name, dtype->name);
    cast *self = tl_driver_create(&ops, "cast", sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_driver *driver = &self->base;
    self->inner = inner;
    driver->dtype = dtype;
    driver->rank = inner->rank;
    driver->read_grid = inner->read_grid;
    driver->write_grid = inner->write_grid;
    driver->queue = inner->queue;
    driver->merges_writes = inner->merges_writes;
    driver->location = inner->location;
    driver->span = inner->span;
    driver->moves_positions = inner->moves_positions;
    tl_code rc = tl_view_adopt_base(driver, base, err);
    if (!rc)
        rc = tl_array_bind(tl_array_create(driver, base->transform, mode, out, err), out,
                           base->transaction);
    tl_driver_release(driver);
    return rc;
}
