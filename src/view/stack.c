/* The `stack` driver. The edges of all layers make an irregular grid, and each cell belongs to the
 * last layer that covers it. */
#include <stdlib.h>

#include "array/transfer/planner.h"
#include "index/box_tree.h"
#include "platform/lock.h"
#include "util/order.h"
#include "view/view.h"

typedef struct kept_layer {
    tl_array *array; /* Under the driver's lock, since a spec is opened on first use. */
    const tl_json *spec;
    tl_context *context;
    tl_dim *domain;
} kept_layer;

typedef struct stack {
    tl_driver base;
    size_t count;
    kept_layer *layers;
    tl_layer_opener opener;
    unsigned mode;
    tl_schema schema;
    tl_view_origin origin;
    tl_grid cells;
    tl_dim *domains; /* Of all layers in a row. */
    const tl_box_tree *tree;
    /* The edges do not line up, as in a mosaic, so that the cells may number the square of the
     * layers. Boxes are then cut by the tree instead. */
    bool is_ragged;
} stack;

static tl_code schema_of_layer(tl_arena *arena, const tl_stack_layer *layer, tl_schema *out,
                               tl_error *err)
{
    if (layer->array) return tl_array_get_schema(layer->array, arena, out, err);
    *out = *layer->schema;
    return out->has_domain ? TL_OK : tl_invalid(err, "domain must be specified");
}

/* A unit counts if the caller gave it, or if the layers that have one agree. */
static void merge_units(const tl_schema *layer, uint32_t given, uint32_t *disputed,
                        tl_schema *schema)
{
    for (int d = 0; d < layer->rank; d++) {
        const tl_unit unit = layer->units[d], have = schema->units[d];
        if (!unit.base || ((given | *disputed) & tl_bit(d))) continue;
        const bool differs =
            have.base && (have.multiplier != unit.multiplier || !tl_streq(have.base, unit.base));
        schema->units[d] = differs ? (tl_unit){0} : unit;
        schema->has_units = true;
        if (differs) *disputed |= tl_bit(d);
    }
}

static tl_code add_layer(const tl_schema *layer, bool first, tl_dim *hull, tl_schema *schema,
                         tl_error *err)
{
    TL_TRY(tl_schema_set_rank(schema, layer->rank, err));
    TL_TRY(tl_schema_set_dtype(schema, layer->dtype, err));
    if (first) memcpy(hull, layer->domain, sizeof layer->domain);
    return tl_domain_combine(layer->rank, hull, layer->domain, true, err);
}

tl_code tl_stack_schema(tl_arena *arena, const tl_stack_layer *layers, size_t count,
                        tl_schema *schema, tl_error *err)
{
    if (schema->codec || schema->fill || schema->layout.rank >= 0)
        return tl_invalid(
            err,
            "A codec, a fill value and a chunk layout are not supported by the \"stack\" driver");
    if (!count) return tl_invalid(err, "There must be at least one layer");
    tl_dim hull[TL_MAX_RANK];
    uint32_t given = 0, disputed = 0;
    for (int d = 0; d < schema->rank; d++) given |= schema->units[d].base ? tl_bit(d) : 0;
    for (size_t i = 0; i < count; i++) {
        tl_schema layer;
        tl_code rc = schema_of_layer(arena, &layers[i], &layer, err);
        if (!rc) rc = add_layer(&layer, i == 0, hull, schema, err);
        if (rc) return tl_wrap(err, rc, "Layer %zu", i);
        merge_units(&layer, given, &disputed, schema);
    }
    for (int d = 0; d < schema->rank; d++) {
        const tl_dim demanded = schema->has_domain ? schema->domain[d] : tl_dim_unknown();
        if (demanded.lower != TL_NO_LOWER || !demanded.implicit_lower)
            hull[d].lower = demanded.lower;
        if (demanded.upper != TL_NO_UPPER || !demanded.implicit_upper)
            hull[d].upper = demanded.upper;
        hull[d].implicit_lower = hull[d].implicit_upper = false;
        TL_TRY(tl_dim_check(hull[d], err));
    }
    return tl_schema_set_domain(schema, schema->rank, hull, err);
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    memcpy(dims, ((stack *)driver)->schema.domain, (size_t)driver->rank * sizeof *dims);
    return TL_OK;
}

static tl_code find_layer(const stack *self, const int64_t *cell, size_t *out, tl_error *err)
{
    int64_t origin[TL_MAX_RANK];
    for (int d = 0; d < self->base.rank; d++) origin[d] = self->cells.dims[d].edges[cell[d]];
    if (tl_box_tree_top(self->tree, origin, out)) return TL_OK;
    return tl_invalid(err, "Cell with origin=%s missing layer mapping in \"stack\" driver",
                      tl_show_shape(self->base.rank, origin).text);
}

/* The result lives as long as the driver. */
static tl_code open_layer(stack *self, size_t index, tl_array **out, tl_error *err)
{
    kept_layer *l = &self->layers[index];
    tl_array *opened = NULL;
    for (;;) {
        tl_lock(self);
        if (!l->array) l->array = opened;
        *out = l->array;
        tl_unlock(self);
        if (*out) break;
        TL_TRY(self->opener(l->spec, l->context, self->mode, &opened, err));
        if (tl_array_dtype(opened) == self->base.dtype && tl_array_rank(opened) == self->base.rank)
            continue;
        tl_array_release(opened);
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Its data type or rank is not that of the stack");
    }
    if (opened != *out) tl_array_release(opened);
    return TL_OK;
}

typedef struct visit {
    stack *stack;
    enum { CHECK, READ, WRITE, SCAN, INPUTS } purpose;
    unsigned mode;
    char *buffer;
    unsigned *holds;
    const tl_input_visitor *visitor;
} visit;

static tl_code visit_layer(const visit *v, size_t index, const tl_selection *part, tl_arena *arena,
                           tl_error *err)
{
    tl_array *array;
    tl_transform *t;
    tl_selection mapped;
    tl_box box;
    TL_TRY(open_layer(v->stack, index, &array, err));
    if (v->mode) TL_TRY(tl_array_require(array, v->mode, err));
    TL_TRY(tl_array_resolve(array, true, arena, &t, err));
    tl_selection_bounds(part, &box);
    for (int d = 0; d < box.rank; d++)
        if (!tl_dim_contains(t->dims[d],
                             tl_dim_explicit(box.origin[d], box.origin[d] + box.shape[d])))
            return tl_fail(err, TL_OUT_OF_RANGE, "Its dimension %d is now only %s", d,
                           tl_show_dim(t->dims[d]).text);
    TL_TRY(tl_selection_map(part, t, arena, &mapped, err));
    tl_driver *driver = array->driver;
    switch (v->purpose) {
    case READ: return driver->ops->read(driver, &mapped, v->buffer, err);
    case WRITE: return driver->ops->write(driver, &mapped, &(tl_source){.data = v->buffer}, err);
    case SCAN: return tl_driver_storage(driver, &mapped, v->holds, err);
    case INPUTS: return tl_view_visit_input(driver, t, &box, NULL, false, v->visitor, err);
    default: return TL_OK;
    }
}

static tl_code visit_cell(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const visit *v = arg;
    size_t index;
    TL_TRY(find_layer(v->stack, cell, &index, err));
    tl_arena arena = {0};
    tl_code rc = tl_arena_finish(&arena, visit_layer(v, index, part, &arena, err), err);
    return rc && rc != TL_CANCELLED ? tl_wrap(err, rc, "Layer %zu", index) : rc;
}

typedef struct pieces {
    visit *visit;
    const tl_selection *selection;
    tl_builder boxes; /* From tl_box_tree_partition. */
} pieces;

/* All cells of a piece belong to one layer. */
static tl_code visit_piece(void *arg, int64_t index, tl_error *err)
{
    const pieces *p = arg;
    const tl_grid *cells = &p->visit->stack->cells;
    const int64_t *numbers = (const int64_t *)(const void *)p->boxes.data + 2 * index * cells->rank;
    tl_box box = {.rank = cells->rank};
    memcpy(box.origin, numbers, (size_t)box.rank * sizeof *numbers);
    memcpy(box.shape, numbers + box.rank, (size_t)box.rank * sizeof *numbers);
    tl_selection part;
    tl_selection_copy(&part, p->selection);
    if (!tl_selection_clip(&part, &box)) return TL_OK;
    int64_t cell[TL_MAX_RANK];
    for (int d = 0; d < box.rank; d++) cell[d] = tl_grid_cell_of(&cells->dims[d], part.start[d]);
    return visit_cell(p->visit, cell, &part, err);
}

static tl_code visit_cells(visit v, const tl_selection *selection, bool in_order, tl_error *err)
{
    const int64_t cost = in_order ? TL_ALONE : v.stack->base.working_set;
    bool by_pieces = v.stack->is_ragged;
    for (int a = 0; a < selection->axis_count; a++) by_pieces &= !selection->axes[a].points;
    if (!by_pieces) return tl_for_each_part(selection, &v.stack->cells, cost, visit_cell, &v, err);
    tl_box bounds;
    pieces p = {.visit = &v, .selection = selection};
    tl_selection_bounds(selection, &bounds);
    tl_box_tree_partition(v.stack->tree, &bounds, &p.boxes);
    const int64_t count = (int64_t)(p.boxes.length / sizeof(int64_t)) / 2 / bounds.rank;
    const tl_code rc =
        p.boxes.failed ? tl_no_memory(err) : tl_parallel_for(count, cost, visit_piece, &p, err);
    free(p.boxes.data);
    return rc;
}

static tl_code read_cells(tl_driver *driver, const tl_selection *selection, char *buffer,
                          tl_error *err)
{
    return visit_cells((visit){.stack = (stack *)driver,
                               .purpose = READ,
                               .mode = TL_READ,
                               .buffer = buffer,
                               .holds = NULL},
                       selection, false, err);
}

static tl_code read_stack(tl_driver *driver, const tl_selection *selection, char *buffer,
                          tl_error *err)
{
    return tl_view_read_isolated(driver, read_cells, selection, buffer, err);
}

/* A gap or a read-only layer is found before anything is written. */
static tl_code write_stack(tl_driver *driver, const tl_selection *selection,
                           const tl_source *source, tl_error *err)
{
    TL_TRY(visit_cells((visit){.stack = (stack *)driver,
                               .purpose = CHECK,
                               .mode = TL_WRITE,
                               .buffer = NULL,
                               .holds = NULL},
                       selection, false, err));
    return visit_cells((visit){.stack = (stack *)driver,
                               .purpose = WRITE,
                               .mode = TL_WRITE,
                               .buffer = (char *)source->data,
                               .holds = NULL},
                       selection, false, err);
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    return visit_cells(
        (visit){
            .stack = (stack *)driver, .purpose = SCAN, .mode = 0, .buffer = NULL, .holds = holds},
        selection, true, err);
}

static tl_code visit_inputs(tl_driver *driver, const tl_box *box, const tl_input_visitor *visitor,
                            tl_error *err)
{
    tl_selection selection;
    tl_selection_of_box(box, (int64_t[TL_MAX_RANK]){0}, &selection);
    return visit_cells(
        (visit){.stack = (stack *)driver, .purpose = INPUTS, .mode = TL_READ, .visitor = visitor},
        &selection, true, err);
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    *out = ((stack *)driver)->schema;
    return TL_OK;
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    const stack *self = (stack *)driver;
    tl_arena *arena = writer->arena;
    tl_json *layers = tl_json_array(arena), *schema = tl_schema_to_json(arena, &self->schema);
    TL_TRY(tl_view_begin_spec(driver, self->origin, writer, out, err));
    for (const kept_layer *l = self->layers; l < self->layers + self->count; l++) {
        tl_json *own = NULL;
        const tl_json *bound = NULL;
        TL_TRY(l->spec ? writer->bind_all(writer, l->spec, l->context, &bound, err)
                       : tl_array_write_spec(l->array, writer, &own, err));
        tl_json_push(arena, layers, own ? own : bound);
    }
    tl_json_set(arena, schema, "dtype", NULL);
    tl_json_set(arena, schema, "rank", NULL);
    tl_json_set(arena, *out, "layers", layers);
    tl_json_set(arena, *out, "schema", schema);
    return TL_OK;
}

static void destroy(tl_driver *driver)
{
    const stack *self = (stack *)driver;
    for (size_t i = 0; i < self->count; i++) tl_array_release(self->layers[i].array);
}

static tl_code build_cells(stack *self, tl_error *err)
{
    tl_arena *arena = &self->base.arena;
    int64_t inner_cells = 1;
    self->cells.rank = self->base.rank;
    for (int d = 0; d < self->base.rank; d++) {
        int64_t *edges = tl_arena_array(arena, 2 * self->count + 2, sizeof *edges), last = 0;
        if (!edges) return tl_no_memory(err);
        for (size_t i = 0; i <= self->count; i++) {
            edges[2 * i] = i < self->count ? self->layers[i].domain[d].lower : TL_NO_LOWER;
            edges[2 * i + 1] = i < self->count ? self->layers[i].domain[d].upper : TL_NO_UPPER;
        }
        qsort(edges, 2 * self->count + 2, sizeof *edges, tl_compare_int64);
        for (size_t i = 1; i < 2 * self->count + 2; i++)
            if (edges[i] != edges[last]) edges[++last] = edges[i];
        self->cells.dims[d] = (tl_grid_dim){.edges = edges, .cell_count = last};
        inner_cells = tl_mul_saturated(inner_cells, tl_max(last - 2, 1));
    }
    self->is_ragged = inner_cells > (int64_t)self->count;
    return tl_box_tree_create(arena, self->base.rank, self->domains, self->count, &self->tree, err);
}

/* Copies in and out of a stack go best in the chunks of its layers, which are mostly alike. */
static void learn_from(stack *self, const tl_array *array)
{
    tl_driver *driver = &self->base;
    const tl_driver *inner = array->driver;
    if (!driver->read_grid.dims[0].extent) {
        tl_grid_in_view(&inner->read_grid, array->transform, &driver->read_grid);
        tl_grid_in_view(&inner->write_grid, array->transform, &driver->write_grid);
    }
    driver->working_set = tl_max(driver->working_set, inner->working_set);
    if (inner->calls_out) driver->limits = inner->limits;
    driver->limits.is_remote |= inner->limits.is_remote;
    driver->calls_out |= inner->calls_out;
    driver->is_transient |= inner->is_transient;
}

/* The nesting that a layer will have once its spec is opened. */
static int nesting_of_spec(const tl_json *spec)
{
    const tl_json *base = tl_json_get(spec, "base"), *layers = tl_json_get(spec, "layers");
    int most = base ? TL_BASE_LEVELS + nesting_of_spec(base) : 0;
    for (size_t i = 0; i < tl_json_count(layers); i++)
        most = (int)tl_max(most, TL_LAYER_LEVELS + nesting_of_spec(tl_json_at(layers, i)));
    return most;
}

static tl_code keep_layer(stack *self, const tl_stack_layer *given, tl_error *err)
{
    tl_arena *arena = &self->base.arena;
    const int rank = self->base.rank,
              nesting = given->array ? given->array->driver->nesting : nesting_of_spec(given->spec);
    TL_TRY(tl_view_nest(&self->base, nesting + TL_LAYER_LEVELS, err));
    kept_layer *l = &self->layers[self->count];
    *l = (kept_layer){.array = given->array ? tl_array_retain(given->array) : NULL,
                      .spec = tl_json_copy(arena, given->spec, false),
                      .context = given->context,
                      .domain = self->domains + self->count * (size_t)rank};
    self->count++;
    for (int d = 0; d < rank; d++)
        l->domain[d] = l->array ? l->array->transform->dims[d] : given->schema->domain[d];
    if (l->array) learn_from(self, l->array);
    return l->context ? tl_context_keep(arena, l->context, err) : TL_OK;
}

static tl_code set_up(stack *self, const tl_stack_layer *layers, size_t count,
                      tl_view_origin origin, tl_error *err)
{
    tl_driver *driver = &self->base;
    tl_arena *arena = &driver->arena;
    tl_schema *schema = &self->schema;
    TL_TRY(tl_stack_schema(arena, layers, count, schema, err));
    if (!schema->dtype) return tl_invalid(err, "Unable to infer \"dtype\" in \"stack\" driver");
    driver->dtype = schema->dtype;
    driver->read_grid.rank = driver->write_grid.rank = driver->rank = schema->rank;
    for (int d = 0; d < schema->rank; d++) {
        schema->domain[d].label = tl_arena_copy(arena, schema->domain[d].label);
    }
    tl_view_keep_units(driver, schema->units, schema->units);
    TL_TRY(tl_view_keep_origin(driver, origin, &self->origin, err));
    self->layers = tl_arena_array(arena, count, sizeof *self->layers);
    self->domains = tl_arena_array(arena, count * (size_t)schema->rank + 1, sizeof *self->domains);
    if (!self->layers || !self->domains) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) TL_TRY(keep_layer(self, &layers[i], err));
    return build_cells(self, err);
}

/* Any layer may hold the same elements as another array. */
static bool shares_with(const tl_driver *driver, const tl_driver *other)
{
    stack *self = (stack *)driver;
    for (size_t i = 0; i < self->count; i++) {
        tl_lock(self);
        const tl_array *array = self->layers[i].array;
        tl_unlock(self);
        if (array && tl_drivers_share(array->driver, other)) return true;
    }
    return false;
}

static tl_code replace_layer(const stack *self, const kept_layer *l, const tl_rebuilder *r,
                             tl_stack_layer *out, tl_error *err)
{
    *out = (tl_stack_layer){.spec = l->spec, .context = l->context};
    if (!l->spec) return r->replace(r->arg, l->array, &out->array, err);
    tl_schema *schema = tl_arena_zeroed(r->arena, sizeof *schema);
    if (!(out->schema = schema)) return tl_no_memory(err);
    *schema = tl_schema_empty();
    TL_TRY(tl_schema_set_domain(schema, self->base.rank, l->domain, err));
    return r->adapt_spec(r->arg, l->spec, &out->context, err);
}

static tl_code rebuild(const tl_array *view, const tl_rebuilder *r, tl_array **out, tl_error *err)
{
    const stack *self = (const stack *)view->driver;
    tl_stack_layer *layers = tl_arena_array(r->arena, self->count, sizeof *layers);
    if (!layers) return tl_no_memory(err);
    for (size_t i = 0; i < self->count; i++)
        TL_TRY(replace_layer(self, &self->layers[i], r, &layers[i], err));
    return tl_stack_create(layers, self->count, self->opener, &self->schema, self->origin, TL_READ,
                           out, err);
}

tl_code tl_stack_create(const tl_stack_layer *layers, size_t count, tl_layer_opener opener,
                        const tl_schema *demanded, tl_view_origin origin, unsigned mode,
                        tl_array **out, tl_error *err)
{
    static const tl_driver_ops ops = {.bounds = get_bounds,
                                      .read = read_stack,
                                      .write = write_stack,
                                      .schema = get_schema,
                                      .spec = get_spec,
                                      .storage = get_storage,
                                      .shares_with = shares_with,
                                      .rebuild = rebuild,
                                      .inputs = visit_inputs,
                                      .destroy = destroy};
    *out = NULL;
    stack *self = tl_driver_create(&ops, "stack", sizeof *self);
    if (!self) return tl_no_memory(err);
    self->opener = opener;
    self->mode = mode;
    self->schema = *demanded;
    self->base.moves_positions = true;
    return tl_view_finish(&self->base, set_up(self, layers, count, origin, err),
                          self->schema.domain, mode, out, err);
}
