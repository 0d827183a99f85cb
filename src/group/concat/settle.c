/* Chooses the encoding of each joined array, and makes its attributes true of that. */
#include <math.h>

#include "group/concat/examine.h"

static void forget(tl_arena *arena, tl_joined_node *node, const char *const *names)
{
    tl_json *types = tl_json_edit(arena, tl_json_get(node->details, "attribute_types"));
    for (; *names; names++) {
        tl_json_set(arena, node->attributes, *names, NULL);
        tl_json_set(arena, types, *names, NULL);
    }
    tl_json_set(arena, node->details, "attribute_types", types);
}

static void drop_ranges(tl_arena *arena, tl_joined_node *node, const char *const *names)
{
    for (const char *const *name = names; *name; name++)
        if (tl_json_get(node->attributes, *name))
            tl_json_set(arena, node->disputed, *name, &tl_json_null);
    forget(arena, node, names);
}

static void stack(const tl_joined *j, tl_joined_node *node)
{
    const size_t rank = (size_t)node->rank++;
    memmove(node->dims + 1, node->dims, rank * sizeof *node->dims);
    memmove(node->units + 1, node->units, rank * sizeof *node->units);
    memmove(node->chunk + 1, node->chunk, rank * sizeof *node->chunk);
    node->axis = 0;
    node->dims[0] = (tl_dim){.label = j->dimension};
    node->units[0] = (tl_unit){0};
    node->chunk[0] = 1;
}

static bool has_joined_times(const tl_merged *m)
{
    return m && m->earliest && m->node.axis >= 0;
}

/* Times and their bounds share one unit. This has the array that is bounded speak for both. */
static void adopt_bounds(tl_merged *times, const tl_merged *bounds)
{
    const tl_instant offset =
        bounds->node.pieces[0].encoding->time.epoch - times->node.pieces[0].encoding->time.epoch;
    times->step = tl_common_span(tl_common_span(times->step, bounds->step), offset);
    times->shortest_unit = tl_min(times->shortest_unit, bounds->shortest_unit);
    times->node.is_as_stored &= bounds->node.is_as_stored;
}

static const tl_merged *leader_of(const tl_merged *m)
{
    return has_joined_times(m) && has_joined_times(m->bounded) && !m->bounded->bounded &&
                   tl_calendars_match(m->earliest->time.calendar,
                                      m->bounded->earliest->time.calendar)
               ? m->bounded
               : m;
}

static tl_cf_time common_time(const tl_merged *m)
{
    tl_cf_time time = m->earliest->time;
    time.unit = tl_cf_unit_dividing(m->step, m->shortest_unit);
    /* Nanoseconds reach only 292 years from their epoch. */
    if (time.unit == 1 && time.calendar <= TL_GREGORIAN_CALENDAR) {
        time.epoch = 0;
        time.epoch_text = "1970-01-01";
    }
    return time;
}

static void state_time(tl_arena *arena, tl_merged *m, const tl_cf_time *time)
{
    tl_joined_node *node = &m->node;
    drop_ranges(arena, node, TL_NAMES(TL_CF_RANGE_NAMES, "actual_range"));
    if (m->may_be_missing)
        tl_json_set(arena, node->attributes, "_FillValue", tl_json_int(arena, TL_NOT_A_TIME));
    if (leader_of(m) != m && !tl_json_get(node->attributes, "units")) {
        forget(arena, node, TL_NAMES("calendar"));
        return;
    }
    tl_json_set_str(arena, node->attributes, "units", tl_cf_time_units(arena, time));
    if (time->calendar != node->pieces[0].encoding->time.calendar)
        tl_json_set_str(arena, node->attributes, "calendar",
                        time->calendar == TL_MIXED_CALENDAR ? "standard" : "proleptic_gregorian");
}

static tl_code choose_encoding(tl_arena *arena, tl_merged *m, tl_error *err)
{
    tl_joined_node *node = &m->node;
    const tl_merged *leader = leader_of(m);
    node->is_as_stored = node->axis < 0 || leader->node.is_as_stored;
    node->encoding = node->pieces[0].encoding;
    if (node->is_as_stored) return TL_OK;
    tl_cf_encoding common =
        tl_cf_plain_encoding(m->earliest ? tl_dtype_find("int64") : m->value_type);
    if (common.dtype->kind <= TL_KIND_FLOAT)
        forget(arena, node, TL_NAMES(TL_CF_MARKER_NAMES, TL_CF_PACKING_NAMES));
    if (m->is_ever_packed) drop_ranges(arena, node, TL_NAMES(TL_CF_RANGE_NAMES));
    if (common.dtype->kind == TL_KIND_FLOAT)
        tl_json_set(arena, node->attributes, "_FillValue", tl_json_double(arena, NAN));
    if (m->earliest) {
        common.is_time = true;
        common.time = common_time(leader);
        state_time(arena, m, &common.time);
    }
    node->encoding = tl_cf_encoding_keep(arena, &common);
    return tl_arena_check(arena, TL_OK, err);
}

/* What is in memory anyway shows now, and not at the first read, that a time cannot be kept. */
static tl_code try_times(const tl_joined *j, const tl_joined_node *node, tl_error *err)
{
    int64_t a_step = 1;
    for (int d = 0; d < node->rank; d++) a_step *= d == node->axis ? 1 : node->dims[d].upper;
    for (size_t i = 0; i < j->part_count; i++) {
        const tl_piece *piece = &node->pieces[i];
        for (int64_t k = 0; piece->elements && k < a_step * j->parts[i].length; k++) {
            char converted[sizeof(int64_t)];
            const tl_code rc =
                tl_cf_recode(node->encoding, converted, piece->encoding,
                             piece->elements + k * piece->encoding->dtype->size, 1, err);
            if (rc)
                return tl_kv_wrap(j->parts[i].store, "", "joining",
                                  tl_wrap(err, rc, "In \"%s\"", node->name), err);
        }
    }
    return TL_OK;
}

tl_code tl_settle_nodes(tl_joined *j, tl_error *err)
{
    for (const tl_entry *entry = j->nodes.oldest; entry; entry = entry->newer) {
        tl_merged *m = entry->value;
        tl_joined_node *node = &m->node;
        if (m->is_stacked) stack(j, node);
        if (node->is_group || node->axis < 0) continue;
        node->dims[node->axis].upper = j->edges[j->order_count];
        if (tl_json_count(tl_json_get(node->details, "dimensions")) != (size_t)node->rank)
            tl_json_set(&j->arena, node->details, "dimensions", NULL);
    }
    for (const tl_entry *entry = j->nodes.oldest; entry; entry = entry->newer) {
        const tl_merged *m = entry->value;
        if (leader_of(m) != m) adopt_bounds(m->bounded, m);
    }
    for (const tl_entry *entry = j->nodes.oldest; entry; entry = entry->newer) {
        tl_merged *m = entry->value;
        if (m->node.is_group) continue;
        TL_TRY(choose_encoding(&j->arena, m, err));
        if (!m->node.is_as_stored && m->earliest) TL_TRY(try_times(j, &m->node, err));
    }
    return tl_arena_check(&j->arena, TL_OK, err);
}
