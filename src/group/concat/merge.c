/* Checks each part against those before it, and gathers what they have in common. */
#include <inttypes.h>

#include "group/concat/examine.h"

typedef struct merging {
    tl_merger *merger;
    tl_arena *arena;
    size_t part;
    bool has_scalar_coordinate;
    tl_merged *into;
    const tl_examined *from;
} merging;

static tl_key_text show_part(const merging *m, size_t part)
{
    return tl_kv_show(m->merger->joined->parts[part].store, "");
}

/* `first` and `second` say what each has. */
static tl_code fail_differing(const merging *m, const char *what, const char *first,
                              const char *second, tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION, "\"%s\" differs in %s: %s in %s, but %s in %s",
                   m->from->name, what, first, show_part(m, 0).text, second,
                   show_part(m, m->part).text);
}

static const char *show_value(tl_arena *arena, const tl_json *value)
{
    return value ? tl_arena_copy(arena, tl_json_show(value).text) : "none";
}

static tl_code require_equal(const merging *m, const char *name, const tl_json *first,
                             const tl_json *second, tl_error *err)
{
    if (tl_json_equal(tl_json_get(first, name), tl_json_get(second, name))) return TL_OK;
    return fail_differing(m, tl_arena_printf(m->arena, "\"%s\"", name),
                          show_value(m->arena, tl_json_get(first, name)),
                          show_value(m->arena, tl_json_get(second, name)), err);
}

/* ---- Attributes ---- */

static bool is_number(const tl_cf_encoding *encoding)
{
    return encoding->dtype && encoding->dtype->kind >= TL_KIND_INT &&
           encoding->dtype->kind <= TL_KIND_FLOAT;
}

/* Those that make up the encoding stay the first part's, until the encoding is settled. */
static bool is_of_encoding(const tl_cf_encoding *encoding, const char *name)
{
    return (is_number(encoding) &&
            tl_name_index(TL_NAMES(TL_CF_MARKER_NAMES, TL_CF_PACKING_NAMES), name) >= 0) ||
           (encoding->is_time && tl_name_index(TL_NAMES("units", "calendar"), name) >= 0);
}

static void dispute(const merging *m, const char *name)
{
    tl_json_set(m->arena, m->into->node.attributes, name, NULL);
    tl_json_set(m->arena, m->into->node.disputed, name, &tl_json_null);
}

static void merge_attributes(const merging *m)
{
    tl_joined_node *node = &m->into->node;
    const tl_json *given = m->from->attributes;
    /* One part's range must not mask the values of another. */
    for (const char *const *name = TL_NAMES(TL_CF_RANGE_NAMES); *name; name++)
        if (!tl_json_get(node->attributes, *name) != !tl_json_get(given, *name)) dispute(m, *name);
    for (size_t i = 0; i < tl_json_count(given); i++) {
        const char *name = tl_json_key(given, i);
        const tl_json *known = tl_json_get(node->attributes, name), *value = tl_json_at(given, i);
        if (tl_json_equal(known, value) || is_of_encoding(&m->from->encoding, name) ||
            tl_json_get(node->disputed, name))
            continue;
        if (known)
            dispute(m, name);
        else
            tl_json_set(m->arena, node->attributes, name, tl_json_copy(m->arena, value, false));
    }
}

/* The attributes without which values mean something else. */
static tl_code check_meaning(const merging *m, tl_error *err)
{
    const tl_json *first = m->into->first_attributes, *given = m->from->attributes;
    const tl_cf_encoding *a = m->into->node.pieces[0].encoding, *b = &m->from->encoding;
    if (a->is_time != b->is_time || !b->is_time ||
        !tl_calendars_match(a->time.calendar, b->time.calendar)) {
        TL_TRY(require_equal(m, "calendar", first, given, err));
        TL_TRY(require_equal(m, "units", first, given, err));
    }
    for (const char *const *name = TL_NAMES("positive", "flag_values", "flag_masks",
                                            "flag_meanings", "grid_mapping_name");
         *name; name++)
        TL_TRY(require_equal(m, *name, first, given, err));
    if (tl_json_get(first, "grid_mapping_name"))
        for (size_t i = 0; i < first->length; i++) {
            const char *name = tl_json_key(first, i);
            const tl_json *value = tl_json_at(first, i);
            /* The parameters of a projection are numbers. */
            if (value->kind != TL_JSON_STRING && !is_of_encoding(b, name))
                TL_TRY(require_equal(m, name, first, given, err));
        }
    if (!is_number(a) || !is_number(b))
        for (const char *const *name = TL_NAMES(TL_CF_MARKER_NAMES, TL_CF_PACKING_NAMES); *name;
             name++)
            TL_TRY(require_equal(m, *name, first, given, err));
    return require_equal(m, "enum", m->into->node.details, m->from->details, err);
}

/* ---- Arrays ---- */

static const char *show_dims(tl_arena *arena, int rank, const tl_dim *dims, int axis)
{
    tl_builder text = {0};
    tl_builder_put(&text, "(");
    for (int d = 0; d < rank; d++) {
        tl_builder_printf(&text, "%s%.64s", d ? ", " : "", dims[d].label);
        if (d != axis)
            tl_builder_printf(&text, "%s%" PRId64, *dims[d].label ? "=" : "", dims[d].upper);
    }
    tl_builder_put(&text, ")");
    return tl_builder_keep(&text, arena);
}

static tl_code check_dimensions(const merging *m, tl_error *err)
{
    const tl_joined_node *node = &m->into->node;
    const tl_examined *from = m->from;
    bool same = node->rank == from->rank;
    for (int d = 0; same && d < node->rank; d++)
        same = tl_streq(node->dims[d].label, from->dims[d].label) &&
               (d == node->axis || node->dims[d].upper == from->dims[d].upper);
    if (!same)
        return fail_differing(m, "its dimensions",
                              show_dims(m->arena, node->rank, node->dims, node->axis),
                              show_dims(m->arena, from->rank, from->dims, from->axis), err);
    for (int d = 0; d < node->rank; d++) {
        const tl_unit a = node->units[d], b = from->units[d];
        if (a.base && b.base && (a.multiplier != b.multiplier || !tl_streq(a.base, b.base)))
            return fail_differing(m, "the unit of a dimension", tl_unit_text(m->arena, a),
                                  tl_unit_text(m->arena, b), err);
    }
    return TL_OK;
}

/* Beside a scalar coordinate, other scalars and their bounds may belong to each step too. */
static bool may_be_stacked(const merging *m)
{
    const tl_examined *from = m->from;
    return m->has_scalar_coordinate && (!from->rank || (from->bounded && !from->bounded->rank));
}

static tl_code check_values(const merging *m, tl_error *err)
{
    if (m->from->axis >= 0 || m->from->summary.digest == m->into->digest) return TL_OK;
    m->into->is_stacked = true;
    if (may_be_stacked(m)) return TL_OK;
    return tl_fail(
        err, TL_FAILED_PRECONDITION,
        "\"%s\" lacks the dimension \"%s\", and its values differ between %s and %s. Use "
        "\"exclude\" to leave it out",
        m->from->name, m->merger->joined->dimension, show_part(m, 0).text,
        show_part(m, m->part).text);
}

static void note_times(const merging *m, const tl_cf_encoding *encoding)
{
    tl_merged *into = m->into;
    const tl_cf_time *time = &encoding->time;
    const tl_cf_summary *summary = &m->from->summary;
    const bool is_whole = !encoding->packing.is_packed && encoding->dtype->kind != TL_KIND_FLOAT;
    const int64_t fraction = time->calendar <= TL_GREGORIAN_CALENDAR || time->unit == 1 ? 1 : 1000;
    const tl_instant own = m->from->is_read ? summary->step : is_whole ? time->unit : fraction;
    into->step = tl_common_span(tl_common_span(into->step, own),
                                time->epoch - into->node.pieces[0].encoding->time.epoch);
    if (!into->earliest || time->epoch < into->earliest->time.epoch) into->earliest = encoding;
    into->shortest_unit = m->part ? tl_min(into->shortest_unit, time->unit) : time->unit;
    into->may_be_missing |= !m->from->is_read || summary->missing;
}

static tl_code add_piece(const merging *m, tl_error *err)
{
    tl_merged *into = m->into;
    tl_joined_node *node = &into->node;
    const tl_examined *from = m->from;
    tl_piece *piece = &node->pieces[m->part];
    const bool is_new = !m->part || !tl_cf_same_encoding(piece[-1].encoding, &from->encoding);
    const tl_cf_encoding *encoding =
        is_new ? tl_cf_encoding_keep(m->arena, &from->encoding) : piece[-1].encoding;
    if (!encoding) return tl_no_memory(err);
    *piece = (tl_piece){.encoding = encoding};
    if (from->elements && (int64_t)from->size <= m->merger->room &&
        (!m->part || from->axis >= 0 || may_be_stacked(m))) {
        m->merger->room -= (int64_t)from->size;
        piece->elements = tl_arena_text(m->arena, from->elements, from->size);
    }
    if (m->part && is_new) node->is_as_stored = false;
    const tl_dtype *own = tl_cf_value_type(encoding), *before = m->part ? into->value_type : own;
    if (!(into->value_type = tl_cf_common_type(before, own)) ||
        encoding->is_time != node->pieces[0].encoding->is_time)
        return fail_differing(m, "its type", before->name, own->name, err);
    into->is_ever_packed |=
        encoding->packing.is_packed || encoding->packing.dtype != encoding->dtype;
    if (encoding->is_time) note_times(m, encoding);
    node->has_netcdf_fill = from->has_netcdf_fill && (!m->part || node->has_netcdf_fill);
    node->working_set = tl_max(node->working_set, from->working_set);
    const int64_t length = from->axis < 0 ? 1 : from->dims[from->axis].upper;
    if (!m->part || (!into->length && length)) {
        memcpy(node->chunk, from->chunk, (size_t)node->rank * sizeof *node->chunk);
        into->length = length;
    }
    return TL_OK;
}

/* Its lists have room for one more dimension. */
static tl_code begin_array(const merging *m, tl_error *err)
{
    tl_joined_node *node = &m->into->node;
    const tl_examined *from = m->from;
    const size_t room = (size_t)from->rank + 1;
    node->rank = from->rank;
    node->axis = from->axis;
    node->is_as_stored = true;
    node->dims = tl_arena_array(m->arena, room, sizeof *node->dims);
    node->units = tl_arena_zeroed(m->arena, room * sizeof *node->units);
    node->chunk = tl_arena_array(m->arena, room, sizeof *node->chunk);
    node->pieces = tl_arena_array(m->arena, m->merger->joined->part_count, sizeof *node->pieces);
    TL_TRY(tl_arena_check(m->arena, TL_OK, err));
    for (int d = 0; d < from->rank; d++) {
        node->dims[d] = from->dims[d];
        node->dims[d].label = tl_arena_copy(m->arena, from->dims[d].label);
        node->units[d] = from->units[d];
        if (from->units[d].base) node->units[d].base = tl_arena_copy(m->arena, from->units[d].base);
    }
    m->into->digest = from->summary.digest;
    return add_piece(m, err);
}

static tl_code begin_node(merging *m, tl_error *err)
{
    const tl_examined *from = m->from;
    tl_merged *into = m->into = tl_arena_zeroed(m->arena, sizeof *into);
    tl_entry *entry =
        into ? tl_table_insert(&m->merger->joined->nodes, from->name, strlen(from->name)) : NULL;
    if (!entry) return tl_no_memory(err);
    entry->value = into;
    into->first_attributes = tl_json_copy(m->arena, from->attributes, false);
    into->node = (tl_joined_node){
        .name = entry->key,
        .is_group = from->is_group,
        .attributes = tl_json_edit(m->arena, into->first_attributes),
        .details = tl_json_edit(m->arena, tl_json_copy(m->arena, from->details, false)),
        .disputed = tl_json_object(m->arena)};
    return from->is_group ? TL_OK : begin_array(m, err);
}

static tl_merged *find(const merging *m, const char *name)
{
    return (tl_merged *)(void *)tl_joined_find(m->merger->joined, name);
}

static tl_code fail_absent(const merging *m, const char *name, size_t has, size_t lacks,
                           tl_error *err)
{
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "\"%s\" is in %s, but not in %s. Use \"exclude\" to leave it out", name,
                   show_part(m, has).text, show_part(m, lacks).text);
}

static tl_code merge_node(merging *m, tl_error *err)
{
    const tl_examined *from = m->from;
    if (!(m->into = find(m, from->name))) return fail_absent(m, from->name, m->part, 0, err);
    if (m->into->node.is_group != from->is_group)
        return fail_differing(m, "its kind", from->is_group ? "an array" : "a group",
                              from->is_group ? "a group" : "an array", err);
    merge_attributes(m);
    if (from->is_group) return TL_OK;
    TL_TRY(check_dimensions(m, err));
    TL_TRY(check_meaning(m, err));
    TL_TRY(check_values(m, err));
    return add_piece(m, err);
}

/* Every node of the part is one of the group's, so only their number can tell of another. */
static tl_code check_complete(const merging *m, const tl_examined_part *examined, tl_error *err)
{
    const tl_table *nodes = &m->merger->joined->nodes;
    for (const tl_entry *entry = nodes->oldest; entry && examined->node_count < nodes->count;
         entry = entry->newer) {
        const tl_examined *node = examined->nodes;
        while (node && !tl_streq(node->name, entry->key)) node = node->next;
        if (!node) return fail_absent(m, entry->key, 0, m->part, err);
    }
    return TL_OK;
}

tl_code tl_merge_part(tl_merger *merger, size_t part, const tl_examined_part *examined,
                      tl_error *err)
{
    merging m = {.merger = merger,
                 .arena = &merger->joined->arena,
                 .part = part,
                 .has_scalar_coordinate = examined->has_scalar_coordinate};
    const tl_examined *coordinate = m.from = examined->coordinate;
    /* What is wrong with the coordinate is wrong with its bounds too, where it is less clear. */
    if (part && coordinate) TL_TRY(tl_arena_check(m.arena, merge_node(&m, err), err));
    for (m.from = examined->nodes; m.from; m.from = m.from->next) {
        if (part && m.from == coordinate) continue;
        TL_TRY(tl_arena_check(m.arena, (part ? merge_node : begin_node)(&m, err), err));
    }
    for (const tl_examined *node = examined->nodes; !part && node; node = node->next)
        if (node->bounded) find(&m, node->name)->bounded = find(&m, node->bounded->name);
    return check_complete(&m, examined, err);
}
