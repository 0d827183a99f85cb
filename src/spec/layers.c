/* Specs of the `stack` driver, and the calls that arrange arrays or specs as its layers. */
#include "index/terms.h"
#include "spec/spec.h"
#include "view/view.h"

static tl_code open_layer(const tl_json *json, tl_context *context, unsigned mode, tl_array **out,
                          tl_error *err)
{
    tl_arena arena = {0};
    tl_spec *spec;
    tl_code rc = tl_spec_parse(&arena, json, &spec, err);
    if (!rc) rc = tl_spec_open(&arena, spec, context, mode, out, err);
    *out = rc ? NULL : tl_array_retain(*out);
    tl_arena_free(&arena);
    return rc;
}

static tl_code describe_layer(tl_arena *arena, const tl_spec *spec, tl_context *context,
                              tl_stack_layer *out, tl_error *err)
{
    tl_schema *schema = tl_arena_zeroed(arena, sizeof *schema);
    if (!schema) return tl_no_memory(err);
    *out = (tl_stack_layer){
        .array = NULL, .spec = tl_spec_print(arena, spec), .context = context, .schema = schema};
    return tl_spec_get_schema(arena, spec, schema, err);
}

/* Parses the member "layers", applying the options to each. The result is kept: parsing it at each
 * use would multiply the work with every level of nesting. */
static tl_code rewrite_layers(tl_arena *arena, tl_spec *spec, const tl_json *options, tl_error *err)
{
    const tl_json *list = tl_json_get(spec->members, "layers");
    if (!tl_json_is(list, TL_JSON_ARRAY))
        return tl_json_in("layers", tl_json_expected(list, "array", err), err);
    tl_json *normal = tl_json_array(arena);
    tl_stack_layer *layers = tl_arena_array(arena, list->length, sizeof *layers);
    if (!layers) return tl_no_memory(err);
    for (size_t i = 0; i < list->length; i++) {
        tl_spec *layer;
        tl_code rc = tl_spec_parse(arena, tl_json_at(list, i), &layer, err);
        if (!rc && options) rc = tl_spec_apply(arena, layer, options, NULL, err);
        if (!rc) rc = describe_layer(arena, layer, NULL, &layers[i], err);
        if (rc) return tl_wrap(err, rc, "Layer %zu", i);
        tl_json_push(arena, normal, layers[i].spec);
    }
    tl_json_set(arena, spec->members, "layers", normal);
    spec->layers = layers;
    return tl_arena_check(arena, TL_OK, err);
}

static size_t count_layers(const tl_spec *spec)
{
    return tl_json_count(tl_json_get(spec->members, "layers"));
}

static tl_code normalize(tl_arena *arena, tl_spec *spec, tl_error *err)
{
    return rewrite_layers(arena, spec, NULL, err);
}

static tl_code update(tl_arena *arena, tl_spec *spec, const tl_json *options,
                      const tl_schema *schema, tl_error *err)
{
    if (tl_json_get(options, "kvstore"))
        return tl_invalid(err, "\"kvstore\" not supported by the \"stack\" driver");
    TL_TRY(tl_schema_merge(arena, &spec->schema, schema, err));
    return tl_json_count(options) ? rewrite_layers(arena, spec, options, err) : TL_OK;
}

static tl_code constrain(tl_arena *arena, const tl_spec *spec, tl_schema *schema, tl_error *err)
{
    return tl_stack_schema(arena, spec->layers, count_layers(spec), schema, err);
}

static tl_code open_stack(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                          tl_array **out, tl_error *err)
{
    const size_t count = count_layers(spec);
    tl_stack_layer *layers = tl_arena_array(arena, count, sizeof *layers);
    if (!layers) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        layers[i] = spec->layers[i];
        layers[i].context = context;
    }
    return tl_stack_create(layers, count, open_layer, &spec->schema,
                           (tl_view_origin){spec->members, context}, flags & (TL_READ | TL_WRITE),
                           out, err);
}

const tl_kind tl_stack_kind = {
    .name = "stack",
    .members = TL_NAMES("layers"),
    .defaults = "{}",
    .resources = tl_view_resources,
    .normalize = normalize,
    .update = update,
    .constrain = constrain,
    .open = open_stack,
};

typedef struct arrangement {
    enum { OVERLAY, STACK, CONCAT } how;
    tl_dim_spec axis;
    int64_t next; /* Where the next layer goes along the axis. */
} arrangement;

/* Moves one layer to its place. */
static tl_code arrange(tl_arena *arena, arrangement *a, bool first, tl_transform **t, tl_error *err)
{
    if (a->how == STACK) {
        const tl_term add = {.kind = TL_TERM_NEW_AXIS}, part = tl_slice(a->next, a->next + 1, 1);
        const tl_dim_op ops[] = {{TL_OP_INDEX, 1, .terms = &add}, {TL_OP_INDEX, 1, .terms = &part}};
        a->next++;
        return tl_transform_keep(arena, tl_transform_apply(*t, &a->axis, 1, ops, 2, t, err), t,
                                 err);
    }
    if (a->how == OVERLAY) return TL_OK;
    int axis[TL_MAX_RANK], count;
    TL_TRY(tl_transform_find_dims(*t, &a->axis, 1, axis, &count, err));
    if (count != 1) return tl_invalid(err, "The axis must be one dimension");
    const tl_dim dim = (*t)->dims[*axis];
    if (!tl_dim_is_finite(dim))
        return tl_invalid(err, "Dimension %d, %s, is unbounded", *axis, tl_show_dim(dim).text);
    const int64_t origin = first ? dim.lower : a->next;
    a->axis = tl_dim_at(*axis);
    a->next = tl_add_saturated(origin, tl_dim_size(dim));
    return tl_transform_keep(
        arena,
        tl_transform_apply(*t, &a->axis, 1,
                           &(tl_dim_op){.kind = TL_OP_TRANSLATE_TO, .count = 1, .values = &origin},
                           1, t, err),
        t, err);
}

static tl_code place_layer(tl_arena *arena, const tl_layer *given, arrangement *a, bool first,
                           tl_context *context, tl_stack_layer *out, tl_error *err)
{
    if (given->array) {
        tl_transform *t = given->array->transform;
        *out = (tl_stack_layer){0};
        TL_TRY(arrange(arena, a, first, &t, err));
        return tl_array_keep(arena, tl_array_with_transform(given->array, t, &out->array, err),
                             &out->array, err);
    }
    const tl_json *json;
    tl_spec *spec;
    TL_TRY(tl_spec_text(arena, given->spec, &json, err));
    TL_TRY(tl_spec_parse(arena, json, &spec, err));
    if (!spec->transform) return tl_invalid(err, "domain must be specified");
    if (given->bound) tl_json_set(arena, spec->members, "context", NULL);
    TL_TRY(arrange(arena, a, first, &spec->transform, err));
    return describe_layer(arena, spec, given->bound ? given->bound : context, out, err);
}

/* Layers that are in no transaction may be given one. Otherwise all must be in the same. */
static tl_code common_transaction(const tl_layer *layers, size_t count, tl_transaction *given,
                                  tl_transaction **out, tl_error *err)
{
    const tl_array *first = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!first) first = layers[i].array;
        if (layers[i].array && layers[i].array->transaction != first->transaction)
            return tl_invalid(err, "Layer %zu: Transaction mismatch", i);
    }
    *out = first && first->transaction ? first->transaction : given;
    return given && given != *out ? tl_invalid(err, "Transaction mismatch") : TL_OK;
}

static tl_code combine_in(tl_arena *arena, const tl_layer *given, size_t count, arrangement *a,
                          const tl_open_options *options, tl_array **out, tl_error *err)
{
    tl_schema schema = tl_schema_empty();
    tl_context *context;
    tl_stack_layer *layers = tl_arena_array(arena, count, sizeof *layers);
    if (!layers) return tl_no_memory(err);
    TL_TRY(tl_schema_of_options(arena, options, &schema, err));
    TL_TRY(tl_context_of_spec(arena, NULL, options->context, &context, err));
    bool needs_context = options->context;
    for (size_t i = 0; i < count; i++) {
        needs_context |= !given[i].array;
        tl_code rc = place_layer(arena, &given[i], a, i == 0, context, &layers[i], err);
        if (rc) return tl_wrap(err, rc, "Layer %zu", i);
    }
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    tl_transaction *transaction;
    TL_TRY(common_transaction(given, count, options->transaction, &transaction, err));
    return tl_array_bind(tl_stack_create(layers, count, open_layer, &schema,
                                         (tl_view_origin){NULL, needs_context ? context : NULL},
                                         options->flags & (TL_READ | TL_WRITE), out, err),
                         out, transaction);
}

static tl_code combine(const tl_layer *layers, size_t count, arrangement a,
                       const tl_open_options *options, tl_array **out, tl_error *err)
{
    tl_arena arena = {0};
    *out = NULL;
    tl_code rc =
        combine_in(&arena, layers, count, &a, options ? options : &(tl_open_options){0}, out, err);
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_array_overlay(const tl_layer *layers, size_t count, const tl_open_options *options,
                         tl_array **out, tl_error *err)
{
    return combine(layers, count, (arrangement){.how = OVERLAY}, options, out, err);
}

tl_code tl_array_stack(const tl_layer *layers, size_t count, int axis,
                       const tl_open_options *options, tl_array **out, tl_error *err)
{
    return combine(layers, count, (arrangement){.how = STACK, .axis = tl_dim_at(axis)}, options,
                   out, err);
}

tl_code tl_array_concat(const tl_layer *layers, size_t count, tl_dim_spec axis,
                        const tl_open_options *options, tl_array **out, tl_error *err)
{
    return combine(layers, count, (arrangement){.how = CONCAT, .axis = axis}, options, out, err);
}
