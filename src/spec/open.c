/* Opens arrays from specs. */
#include <stdlib.h>

#include "dtype/scalar.h"
#include "spec/safe.h"
#include "util/options.h"

static tl_code open_view(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                         tl_array **out, tl_error *err)
{
    TL_TRY(tl_safe_check_kind(spec->kind, err));
    TL_TRY(tl_context_of_spec(arena, spec->members, context, &context, err));
    TL_TRY(tl_array_keep(arena, spec->kind->open(arena, spec, context, flags, out, err), out, err));
    /* Before the format was detected, the schema could not tell which bounds can be resized. */
    if (!spec->transform || (spec->kind == &tl_auto_kind && !spec->has_own_transform)) return TL_OK;
    const tl_transform *whole = (*out)->transform;
    tl_transform *t = spec->transform;
    /* A transform that only restates the bounds does not hide the stored labels. */
    if (tl_transform_is_identity(t) && t->input_rank == whole->input_rank &&
        !spec->has_own_transform) {
        tl_dim dims[TL_MAX_RANK];
        for (int d = 0; d < t->input_rank; d++) {
            dims[d] = t->dims[d];
            if (!*dims[d].label) dims[d].label = whole->dims[d].label;
        }
        TL_TRY(tl_transform_keep(arena, tl_transform_with_dims(t, dims, &t, err), &t, err));
    }
    TL_TRY(tl_transform_keep(arena, tl_transform_compose(whole, t, &t, err), &t, err));
    return tl_array_keep(arena, tl_array_with_transform(*out, t, out, err), out, err);
}

tl_code tl_spec_open(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                     tl_array **out, tl_error *err)
{
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    if (!rc) rc = open_view(arena, spec, context, flags, out, err);
    return rc ? tl_wrap(err, rc, "Error opening \"%s\" driver",
                        spec->format ? spec->format->name : spec->kind->name)
              : TL_OK;
}

typedef struct opening {
    tl_arena arena;
    tl_spec *spec;
    tl_context *context;
    unsigned flags;
} opening;

tl_code tl_schema_of_options(tl_arena *arena, const tl_open_options *options, tl_schema *schema,
                             tl_error *err)
{
    const tl_json *json;
    TL_TRY(tl_check_open_options(options, err));
    TL_TRY(tl_json_parse_strict(arena, options->schema, &json, err));
    if (json) TL_TRY(tl_json_in("schema", tl_parse_schema(arena, schema, json, err), err));
    TL_TRY(tl_schema_set_dtype(schema, options->dtype, err));
    if (options->fill_value && (!options->dtype || options->dtype->kind > TL_KIND_COMPLEX))
        return tl_invalid(err, "A fill value needs a numeric data type beside it");
    if (options->fill_value)
        TL_TRY(tl_schema_set_fill(
            schema, tl_scalar_to_json(arena, options->dtype, options->fill_value), err));
    if (!options->shape) return TL_OK;
    tl_dim dims[TL_MAX_RANK];
    TL_TRY(tl_check_rank(options->rank, err));
    for (int d = 0; d < options->rank; d++) {
        dims[d] = tl_dim_explicit(0, options->shape[d]);
        TL_TRY(tl_dim_check(dims[d], err));
    }
    return tl_schema_set_domain(schema, options->rank, dims, err);
}

static tl_code prepare(opening *o, const char *text, const tl_open_options *options, tl_error *err)
{
    tl_arena *arena = &o->arena;
    tl_schema schema = tl_schema_empty();
    const tl_json *json;
    TL_TRY(tl_spec_text(arena, text, &json, err));
    TL_TRY(tl_spec_parse(arena, json, &o->spec, err));
    TL_TRY(tl_schema_of_options(arena, options, &schema, err));
    tl_json *mode = tl_json_object(arena);
    tl_mode_to_json(arena, options->flags, mode);
    if (tl_json_count(mode) || schema.rank >= 0 || schema.dtype || options->schema)
        TL_TRY(tl_spec_apply(arena, o->spec, mode, &schema, err));
    if (options->flags & TL_BOUND_CONTEXT) tl_json_set(arena, o->spec->members, "context", NULL);
    o->flags = options->flags & (TL_READ | TL_WRITE | TL_SAFE);
    TL_TRY(tl_safe_restrict(&o->flags, err));
    o->context = options->context;
    return o->context ? tl_context_keep(arena, o->context, err) : TL_OK;
}

static tl_code open_prepared(opening *o, tl_array **out, tl_error *err)
{
    tl_array *array;
    tl_scope scope;
    tl_safe_enter(&scope, o->flags);
    const tl_code rc =
        tl_spec_open(&o->arena, o->spec, o->context, o->flags & (TL_READ | TL_WRITE), &array, err);
    tl_scope_leave(&scope);
    TL_TRY(tl_arena_check(&o->arena, rc, err));
    const tl_txn_op *op = tl_txn_op_current();
    return tl_array_with_transaction(array, op ? op->transaction : NULL, out, err);
}

static tl_code run_open(void *arg, tl_future *future, tl_error *err)
{
    tl_array *array;
    TL_TRY(open_prepared(arg, &array, err));
    tl_array_deliver(future, array);
    return TL_OK;
}

tl_code tl_array_open_here(const char *spec, const tl_open_options *options, tl_array **out,
                           tl_error *err)
{
    opening o = {0};
    *out = NULL;
    tl_code rc = tl_arena_check(&o.arena, prepare(&o, spec, options, err), err);
    if (!rc) rc = open_prepared(&o, out, err);
    tl_arena_free(&o.arena);
    return rc;
}

static void free_opening(void *arg)
{
    tl_arena_free(&((opening *)arg)->arena);
    free(arg);
}

tl_future *tl_array_open_async(const char *spec, const tl_open_options *options)
{
    opening *o = calloc(1, sizeof *o);
    if (!o) return tl_future_no_memory();
    tl_error err;
    if (!tl_arena_check(&o->arena,
                        prepare(o, spec, options ? options : &(tl_open_options){0}, &err), &err))
        return tl_future_start(
            tl_transaction_bind(options ? options->transaction : NULL,
                                tl_future_create_light(run_open, free_opening, o)));
    free_opening(o);
    return tl_future_failed(&err);
}

tl_code tl_array_open(const char *spec, const tl_open_options *options, tl_array **out,
                      tl_error *err)
{
    return tl_array_await(tl_array_open_async(spec, options), out, err);
}
