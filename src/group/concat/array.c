/* The driver of a joined array. It reads each piece, and converts those that are encoded otherwise.
 */
#include "array/transfer/planner.h"
#include "dtype/scalar.h"
#include "group/concat/concat.h"
#include "view/view.h"

/* The chunks that it suggests: those of a piece, unless they are far from the usual size. */
#define USUAL_CHUNK (2 * TL_MIB)
#define LARGEST_CHUNK (16 * TL_MIB)

typedef struct joined_array {
    tl_driver base;
    tl_joined *joined;
    const tl_joined_node *node;
    tl_grid pieces;
} joined_array;

/* Work on the share of a selection in one piece. */
typedef struct visit {
    const joined_array *self;
    char *buffer;
    unsigned *holds; /* In place of reading: for tl_driver_storage. */
    const tl_piece *piece;
    tl_driver *stored; /* NULL if the piece's elements are in memory. */
    int64_t strides[TL_MAX_RANK];
} visit;

static tl_code fetch(const visit *v, const tl_selection *selection, char *buffer, tl_error *err)
{
    if (v->stored) return v->stored->ops->read(v->stored, selection, buffer, err);
    const tl_element_op copy = tl_op_copy(v->piece->encoding->dtype);
    tl_selection_load(selection, buffer,
                      (tl_block){.data = (char *)v->piece->elements, .strides = v->strides}, &copy);
    return TL_OK;
}

static tl_code convert_block(void *arg, const int64_t *cell, const tl_selection *block,
                             tl_error *err)
{
    const visit *v = arg;
    const tl_cf_encoding *from = v->piece->encoding, *to = v->self->node->encoding;
    const int rank = block->axis_count;
    const tl_element_op copy = tl_op_copy(to->dtype);
    tl_arena arena = {0};
    tl_packing packing;
    tl_temporary stored = {0}, values = {0};
    tl_code rc = tl_selection_pack(block, from->dtype->size, &arena, &packing, err);
    if (!rc) rc = tl_temporary_create(&stored, from->dtype, rank, packing.shape, err);
    if (!rc) rc = tl_temporary_create(&values, to->dtype, rank, packing.shape, err);
    if (!rc) rc = fetch(v, &packing.array, stored.buffer.data, err);
    if (!rc)
        rc = tl_cf_recode(to, values.buffer.data, from, stored.buffer.data,
                          tl_selection_count(block), err);
    if (!rc)
        tl_selection_load(&packing.buffer, v->buffer,
                          (tl_block){.data = values.buffer.data, .strides = values.buffer.strides},
                          &copy);
    tl_temporary_release(&values);
    tl_temporary_release(&stored);
    tl_arena_free(&arena);
    return rc;
}

static bool needs_conversion(const tl_joined_node *node, const tl_cf_encoding *own)
{
    return !node->is_as_stored && (own->dtype != node->encoding->dtype || own->is_time ||
                                   !tl_cf_is_plain(&own->packing, own->dtype));
}

/* From the joined array's positions to those of a piece that starts at `start`. */
static tl_code map_to_piece(tl_arena *arena, const tl_joined_node *node, int64_t start,
                            const tl_array *stored, const tl_selection *selection,
                            tl_selection *out, tl_error *err)
{
    const int rank = stored ? tl_array_rank(stored) : node->rank, added = node->rank - rank;
    tl_map maps[TL_MAX_RANK];
    for (int d = 0; d < rank; d++)
        maps[d] = tl_map_strided(d + added,
                                 (stored ? stored->transform->dims[d].lower : 0) -
                                     (d + added == node->axis ? start : 0),
                                 1);
    const tl_transform t = {
        .refs = 1, .input_rank = node->rank, .output_rank = rank, .dims = node->dims, .maps = maps};
    return tl_selection_map(selection, &t, arena, out, err);
}

static tl_code visit_part(visit *v, tl_arena *arena, size_t part, int64_t start,
                          const tl_selection *selection, tl_error *err)
{
    tl_joined *joined = v->self->joined;
    const tl_joined_node *node = v->self->node;
    tl_array *stored = NULL;
    tl_selection mapped;
    v->piece = &node->pieces[part];
    if (!v->piece->elements || v->holds)
        TL_TRY(tl_piece_open(arena, joined, node, part, &stored, err));
    v->stored = stored ? stored->driver : NULL;
    TL_TRY(map_to_piece(arena, node, start, stored, selection, &mapped, err));
    if (v->holds) return tl_driver_storage(v->stored, &mapped, v->holds, err);
    int64_t stride = v->piece->encoding->dtype->size;
    for (int d = node->rank; !stored && d-- > 0;) {
        v->strides[d] = stride;
        stride *= d == node->axis ? joined->parts[part].length : node->dims[d].upper;
    }
    if (!needs_conversion(node, v->piece->encoding)) return fetch(v, &mapped, v->buffer, err);
    const int sizes = v->piece->encoding->dtype->size + node->encoding->dtype->size;
    const tl_code rc = stored ? tl_for_each_block(&mapped, &v->stored->read_grid, sizes,
                                                  node->working_set, convert_block, v, err)
                              : convert_block(v, NULL, &mapped, err);
    return rc == TL_OUT_OF_RANGE ? tl_kv_wrap(joined->parts[part].store, "", "converting", rc, err)
                                 : rc;
}

static tl_code visit_cell(void *arg, const int64_t *cell, const tl_selection *selection,
                          tl_error *err)
{
    visit v = *(const visit *)arg;
    const tl_joined *joined = v.self->joined;
    const int axis = v.self->node->axis;
    tl_arena arena = {0};
    const tl_code rc = axis < 0 ? visit_part(&v, &arena, 0, 0, selection, err)
                                : visit_part(&v, &arena, joined->order[cell[axis]],
                                             joined->edges[cell[axis]], selection, err);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code read_pieces(tl_driver *driver, const tl_selection *selection, char *buffer,
                           tl_error *err)
{
    const joined_array *self = (const joined_array *)driver;
    return tl_for_each_part(selection, &self->pieces, driver->working_set, visit_cell,
                            &(visit){.self = self, .buffer = buffer}, err);
}

static tl_code get_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                           tl_error *err)
{
    const joined_array *self = (const joined_array *)driver;
    return tl_for_each_part(selection, &self->pieces, TL_ALONE, visit_cell,
                            &(visit){.self = self, .holds = holds}, err);
}

static tl_code refuse_write(tl_driver *driver, const tl_selection *selection,
                            const tl_source *source, tl_error *err)
{
    return tl_invalid(err, "Joined files are only read");
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    const tl_joined_node *node = ((const joined_array *)driver)->node;
    for (int d = 0; d < node->rank; d++) dims[d] = tl_dim_explicit(0, node->dims[d].upper);
    return TL_OK;
}

/* Small chunks grow along the dimension, so that a copy of many small files has few of them. */
static void suggest_chunks(const tl_joined_node *node, int64_t *chunk)
{
    const int size = node->encoding->dtype->size, axis = node->axis;
    memcpy(chunk, node->chunk, (size_t)node->rank * sizeof *chunk);
    const int64_t bytes = tl_product(node->rank, chunk, size);
    for (int d = 0; bytes > LARGEST_CHUNK && d < node->rank; d++)
        while (chunk[d] > 1 && tl_product(node->rank, chunk, size) > USUAL_CHUNK)
            chunk[d] = tl_ceil_div(chunk[d], 2);
    if (axis >= 0 && bytes < USUAL_CHUNK)
        chunk[axis] =
            tl_min(chunk[axis] * (USUAL_CHUNK / bytes), tl_max(node->dims[axis].upper, 1));
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    const tl_joined_node *node = ((const joined_array *)driver)->node;
    int64_t chunk[TL_MAX_RANK];
    suggest_chunks(node, chunk);
    tl_layout layout = {.rank = node->rank, .origin = tl_constraints_hard(node->rank, NULL)};
    layout.chunks[TL_READ_CHUNK].shape = layout.chunks[TL_WRITE_CHUNK].shape =
        tl_constraints_hard(node->rank, chunk);
    TL_TRY(tl_schema_set_dtype(out, driver->dtype, err));
    TL_TRY(tl_schema_set_domain(out, node->rank, node->dims, err));
    for (int d = 0; d < node->rank; d++) {
        out->units[d] = node->units[d];
        out->has_units |= node->units[d].base != NULL;
    }
    const char *marker =
        driver->dtype->kind <= TL_KIND_COMPLEX
            ? tl_cf_marker(arena, driver->dtype, tl_json_get(node->attributes, "_FillValue"))
            : NULL;
    if (marker) out->fill = tl_scalar_to_json(arena, driver->dtype, marker);
    return tl_arena_check(arena, tl_schema_set_layout(out, &layout, err), err);
}

static tl_code get_spec(tl_driver *driver, const tl_transform **t, tl_spec_writer *writer,
                        tl_json **out, tl_error *err)
{
    const joined_array *self = (const joined_array *)driver;
    TL_TRY(tl_joined_spec(self->joined, self->node->name, writer, out, err));
    tl_json_set_str(writer->arena, *out, "dtype", driver->dtype->name);
    return TL_OK;
}

static const tl_driver_ops ops = {.bounds = get_bounds,
                                  .read = read_pieces,
                                  .write = refuse_write,
                                  .schema = get_schema,
                                  .spec = get_spec,
                                  .storage = get_storage};

tl_code tl_joined_array(tl_arena *arena, tl_joined *joined, const tl_joined_node *node,
                        tl_array **out, tl_error *err)
{
    joined_array *self = tl_driver_create(&ops, tl_concat_kind.name, sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_driver *driver = &self->base;
    self->joined = joined;
    self->node = node;
    self->pieces.rank = driver->rank = node->rank;
    if (node->axis >= 0)
        self->pieces.dims[node->axis] =
            (tl_grid_dim){.edges = joined->edges, .cell_count = (int64_t)joined->order_count};
    driver->dtype = node->encoding->dtype;
    driver->attributes = node->attributes;
    driver->kvstore = joined->store;
    driver->moves_positions = true;
    driver->working_set = node->working_set;
    tl_grid_regular(&driver->read_grid, node->rank, node->chunk);
    driver->write_grid = driver->read_grid;
    tl_ref(&joined->refs);
    tl_code rc = tl_arena_adopt(&driver->arena, joined, tl_joined_release, err);
    if (!rc)
        rc = tl_context_limits(&driver->arena, joined->context, joined->members, &driver->limits,
                               err);
    driver->limits.is_remote = joined->is_remote;
    return tl_array_keep(arena, tl_view_finish(driver, rc, node->dims, TL_READ, out, err), out,
                         err);
}

tl_joined *tl_member_joined(tl_member member)
{
    if (member.group) return member.group->catalog ? member.group->catalog->joined : NULL;
    return member.array && member.array->driver->ops == &ops
               ? ((const joined_array *)member.array->driver)->joined
               : NULL;
}

const tl_joined_node *tl_member_joined_node(tl_member member)
{
    const tl_joined *joined = tl_member_joined(member);
    if (!joined) return NULL;
    if (member.array) return ((const joined_array *)member.array->driver)->node;
    const char *folder = member.group->folder;
    return tl_table_find(&joined->nodes, folder, strlen(folder) - (*folder != '\0'))->value;
}
