/* Specs of the `concat` driver. */
#include "array/engine/chunked.h"
#include "group/concat/concat.h"

static tl_code normalize_layer(tl_arena *arena, tl_arena *scratch, const tl_json *given,
                               tl_json *layers, tl_error *err)
{
    tl_spec *layer;
    TL_TRY(tl_spec_parse(scratch, given, &layer, err));
    TL_TRY(tl_check_stored_group_spec(layer, err));
    if (tl_mode_from_json(layer->members) & ~(unsigned)TL_OPEN)
        return tl_invalid(err, "Joined files are only read");
    tl_json_push(arena, layers, tl_json_copy(arena, tl_spec_print(scratch, layer), false));
    return TL_OK;
}

tl_code tl_check_excluded(const tl_json *members, tl_error *err)
{
    const tl_json *excluded = tl_json_get(members, "exclude");
    bool are_names = !excluded || excluded->kind == TL_JSON_ARRAY;
    for (size_t i = 0; i < tl_json_count(excluded); i++)
        are_names &= tl_json_str(tl_json_at(excluded, i)) != NULL;
    return are_names
               ? TL_OK
               : tl_json_in("exclude", tl_json_expected(excluded, "a list of names", err), err);
}

static tl_code normalize(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    const tl_json *given = tl_json_get(spec->members, "layers"),
                  *excluded = tl_json_get(spec->members, "exclude");
    const char *dimension = NULL;
    TL_TRY(tl_json_require(spec->members, TL_NAMES("dimension", "layers"), err));
    TL_TRY(tl_json_member_str(spec->members, "dimension", &dimension, err));
    TL_TRY(tl_json_member_str(spec->members, "variable", &(const char *){NULL}, err));
    if (!dimension || !*dimension)
        return tl_invalid(err, "The dimension to join along has no name");
    TL_TRY(tl_check_excluded(spec->members, err));
    if (!tl_json_count(excluded)) tl_json_set(arena, spec->members, "exclude", NULL);
    if (!tl_json_is(given, TL_JSON_ARRAY) || !given->length)
        return tl_json_in("layers", tl_json_expected(given, "a list of at least one file", err),
                          err);
    tl_json *layers = tl_json_array(arena);
    for (size_t i = 0; i < given->length; i++) {
        tl_arena scratch = {0};
        const tl_code rc = tl_arena_finish(
            &scratch, normalize_layer(arena, &scratch, tl_json_at(given, i), layers, err), err);
        if (rc) return tl_wrap(err, rc, "Layer %zu", i);
    }
    tl_json_set(arena, spec->members, "layers", layers);
    return TL_OK;
}

static tl_code constrain(tl_arena *arena, const tl_spec *spec, tl_schema *schema, tl_error *err)
{
    return TL_OK;
}

static tl_code fail_no_array(const tl_joined *joined, const char *name, tl_error *err)
{
    enum { MOST_NAMED = 8 };
    tl_arena arena = {0};
    const char *names = "";
    int count = 0;
    for (const tl_entry *e = joined->nodes.oldest; e && count <= MOST_NAMED; e = e->newer)
        if (!((const tl_joined_node *)e->value)->is_group)
            names = count++ == MOST_NAMED ? tl_arena_printf(&arena, "%s and more", names)
                                          : tl_arena_printf(&arena, "%s%s\"%.64s\"", names,
                                                            *names ? ", " : "", e->key);
    const bool is_group = tl_joined_find(joined, name);
    const char *problem =
        is_group ? "are a group, not an array" : tl_arena_printf(&arena, "have no \"%.64s\"", name);
    return tl_arena_finish(&arena,
                           tl_fail(err, is_group ? TL_FAILED_PRECONDITION : TL_NOT_FOUND,
                                   "The joined files %s. Use \"variable\" to name one of %s",
                                   problem, names),
                           err);
}

static tl_code open_array(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                          tl_array **out, tl_error *err)
{
    const char *name = tl_json_get_str(spec->members, "variable");
    atomic_bool *met_group = tl_scope_get(&tl_accepting_groups);
    tl_joined *joined;
    tl_schema schema;
    if (flags & TL_WRITE) return tl_invalid(err, "Joined files are only read");
    if (!name && met_group) {
        *met_group = true;
        return tl_fail(err, TL_FAILED_PRECONDITION, "The joined files are a group");
    }
    TL_TRY(tl_joined_open(arena, spec, context, 0, &joined, err));
    const tl_joined_node *node = tl_joined_find(joined, name ? name : "");
    if (!node || node->is_group) return fail_no_array(joined, name ? name : "", err);
    TL_TRY(tl_joined_array(arena, joined, node, out, err));
    TL_TRY(tl_array_get_schema(*out, arena, &schema, err));
    TL_TRY(tl_schema_merge(arena, &schema, &spec->schema, err));
    tl_array_retain(*out);
    return TL_OK;
}

static const tl_resource_type *const resources[] = {&tl_data_copy_concurrency, &tl_memory_limit,
                                                    NULL};

const tl_kind tl_concat_kind = {
    .name = "concat",
    .members = TL_NAMES("layers", "dimension", "variable", "exclude"),
    .defaults = "{\"expand\":true}",
    .resources = resources,
    .normalize = normalize,
    .update = tl_update_members,
    .constrain = constrain,
    .open = open_array,
};

tl_code tl_joined_spec(const tl_joined *joined, const char *name, tl_spec_writer *writer,
                       tl_json **out, tl_error *err)
{
    tl_arena *arena = writer->arena;
    tl_json *spec = *out = tl_json_edit(arena, joined->members), *layers = tl_json_array(arena);
    for (const tl_part *part = joined->parts; part < joined->parts + joined->part_count; part++) {
        tl_json *layer = tl_spec_print(arena, part->origin->spec),
                *kvstore = tl_kvstore_to_json(arena, part->store);
        tl_json_set(arena, layer, "kvstore", kvstore);
        tl_json_push(arena, layers, layer);
        TL_TRY(tl_arena_check(arena, TL_OK, err));
        TL_TRY(writer->bind(writer, layer, false, part->origin->context, err));
        TL_TRY(writer->bind(writer, kvstore, true, part->store->kv->context, err));
    }
    tl_json_set_str(arena, spec, "driver", tl_concat_kind.name);
    tl_json_set_str(arena, spec, "variable", *name ? name : NULL);
    tl_json_set(arena, spec, "expand", tl_json_bool(false));
    tl_json_set(arena, spec, "layers", layers);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return writer->bind(writer, spec, false, joined->context, err);
}
