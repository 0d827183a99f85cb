/* Reads what one part says of its nodes, and the values that joining depends on. */
#include "group/concat/examine.h"

#include "array/engine/chunked.h"
#include "array/transfer/planner.h"
#include "dtype/scalar.h"
#include "memory/buffer.h"

enum {
    DEEPEST_GROUP = 32,
    MOST_TIMES_A_STEP = 16, /* An array of times with more is not read when it is opened. */
    LARGEST_KEPT = 64 << 10
};

typedef struct examining {
    const tl_joined *joined;
    tl_part *part;
    tl_examined_part *result;
    tl_arena *arena; /* The result's. */
    tl_arena handles;
    tl_group *group;
    tl_examined **end;
    tl_table by_name;
} examining;

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_labelled(const tl_array *array)
{
    return !tl_array_rank(array) || *array->transform->dims[0].label;
}

/* Formats keep the marker of missing values in the fill value, or spell it in their own ways. */
static void state_marker(tl_arena *arena, const tl_description *stored, bool is_variable,
                         tl_json *attributes)
{
    const tl_dtype *dtype = stored->schema.dtype;
    if (dtype->kind > TL_KIND_COMPLEX) return;
    const bool fill_marks = stored->fill_is_marker || (is_variable && stored->schema.fill);
    const char *marker = fill_marks
                             ? stored->codec->fill
                             : tl_cf_marker(arena, dtype, tl_json_get(attributes, "_FillValue"));
    if (marker)
        tl_json_set(arena, attributes, "_FillValue",
                    dtype->kind == TL_KIND_FLOAT
                        ? tl_json_double(arena, tl_float_load(dtype, marker))
                        : tl_scalar_to_json(arena, dtype, marker));
}

tl_code tl_examine_attributes(tl_arena *arena, const tl_group *group, tl_examined *node,
                              tl_error *err)
{
    const tl_array *array = node->member.array;
    const tl_json *attributes;
    tl_arena scratch = {0};
    tl_code rc = tl_group_describe_here(&scratch, group, node->name, array, &attributes,
                                        &node->details, err);
    if (!rc) {
        node->attributes = tl_json_edit(arena, tl_json_copy(arena, attributes, false));
        node->details = tl_json_copy(arena, node->details, false);
    }
    TL_TRY(tl_arena_check(arena, tl_arena_finish(&scratch, rc, err), err));
    if (!array) return TL_OK;
    tl_description *stored = tl_chunked_current((tl_chunked *)array->driver);
    /* Where an attribute names the dimensions, xarray takes the fill value for the marker. */
    const char *labels = stored->format->labels_attribute;
    state_marker(arena, stored, labels && tl_json_get(node->attributes, labels), node->attributes);
    if (labels && is_labelled(array)) tl_json_set(arena, node->attributes, labels, NULL);
    tl_description_release(stored);
    return tl_arena_check(arena, TL_OK, err);
}

tl_code tl_examine_encoding(tl_arena *arena, tl_examined *node, const tl_json *time_attributes,
                            tl_error *err)
{
    return tl_cf_encoding_read(arena, node->member.array->driver->dtype, node->attributes,
                               tl_json_get(node->details, "attribute_types"), time_attributes,
                               &node->encoding, err);
}

static tl_code add_members(examining *e, const char *folder, int depth, tl_error *err);

bool tl_is_excluded(const tl_json *names, const char *name)
{
    for (size_t i = 0; i < tl_json_count(names); i++)
        if (tl_name_index(TL_NAMES(name, last_name(name)), tl_json_at(names, i)->text) >= 0)
            return true;
    return false;
}

static tl_code in_node(const char *name, tl_code code, tl_error *err)
{
    return code && code != TL_CANCELLED && *name ? tl_wrap(err, code, "In \"%s\"", name) : code;
}

static tl_code add_node(examining *e, const char *name, int depth, tl_error *err)
{
    tl_member member = {.group = e->group};
    if (*name && tl_is_excluded(tl_json_get(e->joined->members, "exclude"), name)) return TL_OK;
    if (*name)
        TL_TRY(in_node(name, tl_group_find_here(&e->handles, e->group, name, &member, err), err));
    if (!member.array && !member.group) return TL_OK;
    tl_examined *node = tl_arena_zeroed(e->arena, sizeof *node);
    tl_entry *entry = node ? tl_table_insert(&e->by_name, name, strlen(name)) : NULL;
    if (!entry) return tl_no_memory(err);
    entry->value = *e->end = node;
    e->end = &node->next;
    e->result->node_count++;
    node->name = name;
    node->member = member;
    node->is_group = member.group;
    TL_TRY(in_node(name, tl_examine_attributes(e->arena, e->group, node, err), err));
    if (member.group)
        return add_members(e, tl_arena_printf(e->arena, "%s%s", name, *name ? "/" : ""), depth,
                           err);
    const tl_examined *known = e->result->coordinate;
    const int rank = tl_array_rank(member.array);
    const char *dimension = e->joined->dimension;
    /* That of the root wins over a subgroup's. */
    if (tl_streq(last_name(name), dimension) && (!known || depth == 1) &&
        (!rank || (rank == 1 && tl_streq(member.array->transform->dims[0].label, dimension)))) {
        e->result->coordinate = node;
        e->result->has_scalar_coordinate = !rank;
    }
    return TL_OK;
}

static tl_code add_members(examining *e, const char *folder, int depth, tl_error *err)
{
    tl_key_list names;
    if (depth == DEEPEST_GROUP)
        return tl_fail(err, TL_FAILED_PRECONDITION, "Groups are nested more than %d deep at \"%s\"",
                       DEEPEST_GROUP, folder);
    TL_TRY(tl_catalog_list_candidates(
        e->group->catalog, &e->handles,
        tl_arena_printf(&e->handles, "%s%s", e->group->folder, folder), &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *key = names.keys[i];
        const char *name = tl_arena_printf(e->arena, "%s%.*s", folder,
                                           (int)(strlen(key) - tl_ends_with(key, "/")), key);
        TL_TRY(tl_arena_check(e->arena, tl_work_check(err), err));
        TL_TRY(add_node(e, name, depth + 1, err));
    }
    return TL_OK;
}

/* Marks the arrays beside this one that its attributes name. */
static void mark_named(examining *e, const tl_examined *node)
{
    const int folder =
        (int)(node->is_group ? strlen(node->name) : (size_t)(last_name(node->name) - node->name));
    for (const char *const *key = TL_NAMES("bounds", "climatology", "coordinates", "grid_mapping");
         *key; key++) {
        const bool are_bounds = !tl_streq(*key, "coordinates") && !tl_streq(*key, "grid_mapping");
        const char *at = tl_json_get_str(node->attributes, *key);
        for (; at && *(at += strspn(at, " :")); at += strcspn(at, " :")) {
            const char *name =
                tl_arena_printf(&e->handles, "%.*s%s%.*s", folder, node->name,
                                node->is_group && folder ? "/" : "", (int)strcspn(at, " :"), at);
            const tl_entry *entry = tl_table_find(&e->by_name, name, strlen(name));
            tl_examined *named = entry ? entry->value : NULL;
            if (!named || named == node) continue;
            named->is_auxiliary = true;
            if (are_bounds && !node->is_group && !named->is_group) named->bounded = node;
        }
    }
}

/* With a scalar coordinate, data gain the dimension. What describes their grid does not. */
static bool gains_dimension(const examining *e, const tl_examined *node)
{
    const tl_array *array = node->member.array;
    const tl_examined *coordinate = e->result->coordinate;
    if (!e->result->has_scalar_coordinate) return false;
    if (node == coordinate || node->bounded == coordinate) return true;
    return !node->is_auxiliary && !tl_json_get(node->attributes, "grid_mapping_name") &&
           !(tl_array_rank(array) == 1 &&
             tl_streq(array->transform->dims[0].label, last_name(node->name)));
}

static tl_code measure(examining *e, tl_examined *node, tl_error *err)
{
    const tl_array *array = node->member.array;
    const char *dimension = e->joined->dimension;
    const int added = gains_dimension(e, node);
    tl_description *stored = tl_chunked_current((tl_chunked *)array->driver);
    TL_TRY(tl_arena_adopt(&e->handles, stored, tl_description_release, err));
    tl_grid chunks;
    tl_grid_in_view(&array->driver->read_grid, array->transform, &chunks);
    node->rank = tl_array_rank(array) + added;
    node->axis = added - 1;
    node->working_set = array->driver->working_set;
    node->has_netcdf_fill = stored->has_netcdf_fill;
    node->dims[0] = (tl_dim){.upper = 1, .label = dimension};
    node->chunk[0] = 1;
    for (int d = added; d < node->rank; d++) {
        const char *label = array->transform->dims[d - added].label;
        const tl_unit unit = stored->schema.units[d - added];
        const int64_t extent = array->shape[d - added];
        node->dims[d] = (tl_dim){.upper = extent, .label = tl_arena_copy(e->arena, label)};
        node->chunk[d] = tl_clamp(chunks.dims[d - added].extent, 1, tl_max(extent, 1));
        if (unit.base)
            node->units[d] = (tl_unit){.multiplier = unit.multiplier,
                                       .base = tl_arena_copy(e->arena, unit.base)};
        if (tl_streq(label, dimension)) node->axis = d;
    }
    TL_TRY(tl_check_rank(node->rank, err));
    if (added) TL_TRY(tl_check_labels(node->rank, node->dims, err));
    if (node->axis < 0) return TL_OK;
    const int64_t length = node->dims[node->axis].upper;
    if (e->part->length >= 0 && e->part->length != length)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "Its extent along \"%s\" is not that of the other arrays", dimension);
    e->part->length = length;
    return TL_OK;
}

static tl_code read_block(examining *e, tl_examined *node, const tl_box *block, bool is_whole,
                          tl_error *err)
{
    const tl_array *array = node->member.array;
    const tl_dtype *dtype = array->driver->dtype;
    const int64_t count = tl_product(block->rank, block->shape, 1);
    tl_temporary memory = {0};
    tl_code rc = tl_temporary_create(&memory, dtype, block->rank, block->shape, err);
    const char *data = memory.buffer.data;
    if (!rc)
        rc = tl_driver_read_box(array->driver, array->transform, block, memory.buffer.data,
                                memory.buffer.strides, err);
    if (!rc) rc = tl_cf_summarize(&node->encoding, data, count, &node->summary, err);
    if (!rc && is_whole && !tl_dtype_is_text(dtype) && count * dtype->size <= LARGEST_KEPT) {
        node->size = (size_t)(count * dtype->size);
        node->elements = tl_arena_text(e->arena, data, node->size);
    }
    tl_temporary_release(&memory);
    return rc;
}

static tl_code read_values(examining *e, tl_examined *node, tl_error *err)
{
    const tl_array *array = node->member.array;
    const int64_t count = tl_product(tl_array_rank(array), array->shape, 1);
    tl_planner planner = {
        .position_bytes = array->driver->dtype->size, .usual = TL_MIB, .limit = 32 * TL_MIB};
    tl_grid reads;
    tl_box block;
    tl_box_of_domain(array->transform, &planner.domain);
    tl_grid_in_view(&array->driver->read_grid, array->transform, &reads);
    node->is_read = true;
    for (int64_t done = 0; done < count; done += tl_product(block.rank, block.shape, 1)) {
        tl_plan_next_in_order(&planner, &reads, done, &block);
        TL_TRY(tl_work_check(err));
        TL_TRY(read_block(e, node, &block, tl_product(block.rank, block.shape, 1) == count, err));
    }
    return TL_OK;
}

static tl_code examine_array(examining *e, tl_examined *node, tl_error *err)
{
    tl_json *time_attributes = tl_json_edit(e->arena, node->attributes);
    /* Bounds have the units and the calendar of what they bound. */
    if (node->bounded) tl_json_set_defaults(e->arena, time_attributes, node->bounded->attributes);
    TL_TRY(measure(e, node, err));
    TL_TRY(tl_examine_encoding(e->arena, node, time_attributes, err));
    int64_t a_step = 1;
    for (int d = 0; d < node->rank; d++)
        if (d != node->axis) a_step = tl_mul_saturated(a_step, node->dims[d].upper);
    const bool is_needed = node->axis < 0 || node == e->result->coordinate ||
                           (node->encoding.is_time && a_step <= MOST_TIMES_A_STEP);
    return is_needed ? read_values(e, node, err) : TL_OK;
}

static tl_code fail_without_dimension(const examining *e, tl_error *err)
{
    tl_guess guess = {.typed = e->joined->dimension};
    for (const tl_examined *node = e->result->nodes; node; node = node->next)
        for (int d = 0; d < node->rank; d++) tl_guess_offer(&guess, node->dims[d].label);
    return tl_fail(err, TL_FAILED_PRECONDITION, "It has no dimension or scalar coordinate \"%s\"%s",
                   guess.typed, tl_guess_hint(&guess).text);
}

static tl_code examine(examining *e, tl_error *err)
{
    TL_TRY(add_node(e, "", 0, err));
    for (const tl_examined *node = e->result->nodes; node; node = node->next) mark_named(e, node);
    e->part->length = -1;
    for (tl_examined *node = e->result->nodes; node; node = node->next)
        if (!node->is_group) TL_TRY(in_node(node->name, examine_array(e, node, err), err));
    if (e->part->length < 0) return fail_without_dimension(e, err);
    if (e->result->coordinate && e->result->coordinate->summary.missing)
        return tl_fail(err, TL_FAILED_PRECONDITION, "The coordinate \"%s\" has missing values",
                       e->result->coordinate->name);
    return TL_OK;
}

tl_code tl_examine_part(const tl_joined *joined, tl_part *part, const tl_format *likely,
                        tl_examined_part *out, tl_error *err)
{
    examining e = {
        .joined = joined, .part = part, .result = out, .arena = &out->arena, .end = &out->nodes};
    tl_code rc = tl_part_open_first(&e.handles, joined, part, likely, &e.group, err);
    if (!rc) rc = tl_kv_wrap(part->store, "", "joining", examine(&e, err), err);
    tl_table_clear(&e.by_name, NULL);
    return tl_arena_check(e.arena, tl_arena_finish(&e.handles, rc, err), err);
}
