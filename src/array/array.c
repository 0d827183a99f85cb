/* Array handles and their views. */
#include <stdlib.h>

#include "array/driver.h"

void *tl_driver_create(const tl_driver_ops *ops, const char *name, size_t size)
{
    tl_driver *driver = calloc(1, size);
    if (!driver) return NULL;
    driver->refs = 1;
    driver->ops = ops;
    driver->name = name;
    driver->queue = &driver->own_queue;
    return driver;
}

void tl_driver_release(tl_driver *driver)
{
    if (!driver || !tl_unref(&driver->refs)) return;
    if (driver->ops->destroy) driver->ops->destroy(driver);
    tl_arena_free(&driver->arena);
    free(driver);
}

bool tl_drivers_share(const tl_driver *a, const tl_driver *b)
{
    if (a->queue == b->queue || tl_streq(a->location, b->location) ||
        tl_spans_overlap(a->span, b->span))
        return true;
    if (a->ops->shares_with) return a->ops->shares_with(a, b);
    return b->ops->shares_with && b->ops->shares_with(b, a);
}

tl_code tl_driver_resize(tl_driver *driver, const tl_resize *request, tl_error *err)
{
    return driver->ops->resize ? driver->ops->resize(driver, request, err)
                               : tl_fail(err, TL_UNIMPLEMENTED, "Resize not supported");
}

tl_code tl_driver_storage(tl_driver *driver, const tl_selection *selection, unsigned *holds,
                          tl_error *err)
{
    if (!driver->ops->storage)
        return tl_fail(err, TL_UNIMPLEMENTED, "Storage statistics not supported");
    return driver->ops->storage(driver, selection, holds, err);
}

tl_future *tl_driver_future(const tl_driver *driver, tl_operation operation,
                            void (*cleanup)(void *), void *arg)
{
    const tl_limits limits = driver->limits;
    const int64_t cost = driver->working_set;
    tl_future *future = tl_future_create(operation, cleanup, arg);
    tl_task *task = tl_future_task(future);
    if (task) {
        task->work.limits = limits;
        task->cost = cost;
        task->origin = driver;
    }
    return future;
}

tl_future *tl_array_future(const tl_array *array, tl_operation operation, void (*cleanup)(void *),
                           void *arg)
{
    tl_transaction *transaction = array->transaction;
    return tl_transaction_bind(transaction,
                               tl_driver_future(array->driver, operation, cleanup, arg));
}

tl_code tl_array_create(tl_driver *driver, const tl_transform *transform, unsigned mode,
                        tl_array **out, tl_error *err)
{
    tl_array *array = *out =
        malloc(sizeof *array + (size_t)transform->input_rank * sizeof *array->shape);
    if (!array) return tl_no_memory(err);
    tl_ref(&driver->refs);
    atomic_init(&array->refs, 1);
    array->driver = driver;
    array->transform = tl_transform_retain(transform);
    array->mode = mode;
    array->transaction = NULL;
    tl_transform_shape(transform, array->shape);
    return TL_OK;
}

tl_code tl_array_of_driver(tl_driver *driver, const tl_dim *domain, unsigned mode, tl_array **out,
                           tl_error *err)
{
    tl_transform *identity;
    *out = NULL;
    TL_TRY(tl_transform_build(driver->rank, domain, driver->rank, NULL, &identity, err));
    tl_code rc = tl_array_create(driver, identity, mode, out, err);
    tl_transform_release(identity);
    return rc;
}

tl_code tl_array_bind(tl_code code, tl_array *const *array, tl_transaction *transaction)
{
    if (!code) (*array)->transaction = tl_transaction_retain(transaction);
    return code;
}

tl_code tl_array_with_transaction(const tl_array *array, tl_transaction *transaction,
                                  tl_array **out, tl_error *err)
{
    return tl_array_bind(tl_array_create(array->driver, array->transform, array->mode, out, err),
                         out, transaction);
}

tl_transaction *tl_array_transaction(const tl_array *array)
{
    return array->transaction;
}

tl_array *tl_array_retain(const tl_array *array)
{
    tl_array *shared = (tl_array *)array;
    tl_ref(&shared->refs);
    return shared;
}

void tl_array_release(tl_array *array)
{
    if (!array || !tl_unref(&array->refs)) return;
    tl_transaction_release(array->transaction);
    tl_transform_release(array->transform);
    tl_driver_release(array->driver);
    free(array);
}

static void release_kept(void *array)
{
    tl_array_release(array);
}

tl_code tl_array_keep(tl_arena *arena, tl_code code, tl_array **array, tl_error *err)
{
    return code ? code : tl_arena_adopt(arena, *array, release_kept, err);
}

void tl_array_deliver(tl_future *future, tl_array *array)
{
    tl_future_set_value(future, TL_RESULT_ARRAY, array, release_kept);
}

tl_code tl_array_await(tl_future *future, tl_array **out, tl_error *err)
{
    tl_code rc = tl_future_expect(future, TL_RESULT_ARRAY, err);
    if (out) *out = rc ? NULL : tl_array_retain(tl_future_value(future));
    tl_future_release(future);
    return rc;
}

const tl_dtype *tl_array_dtype(const tl_array *array)
{
    return array->driver->dtype;
}

int tl_array_rank(const tl_array *array)
{
    return array->transform->input_rank;
}

const int64_t *tl_array_shape(const tl_array *array)
{
    return array->shape;
}

const tl_transform *tl_array_transform(const tl_array *array)
{
    return array->transform;
}

const char *tl_array_driver(const tl_array *array)
{
    return array->driver->name;
}

unsigned tl_array_mode(const tl_array *array)
{
    const tl_kvstore *store = array->driver->kvstore;
    return array->mode | (store && store->kv->safe ? TL_SAFE : 0u);
}

const tl_kvstore *tl_array_kvstore(const tl_array *array)
{
    return array->driver->kvstore;
}

tl_code tl_array_require(const tl_array *array, unsigned mode, tl_error *err)
{
    if (array->mode & mode) return TL_OK;
    return tl_invalid(err, mode == TL_READ
                               ? "Source does not support reading: it is write-only"
                               : "Destination does not support writing: it is read-only");
}

tl_code tl_array_with_transform(const tl_array *array, const tl_transform *transform,
                                tl_array **out, tl_error *err)
{
    *out = NULL;
    if (transform->output_rank != array->driver->rank)
        return tl_invalid(err, "The transform has %d outputs, but the array has rank %d",
                          transform->output_rank, array->driver->rank);
    return tl_array_bind(tl_array_create(array->driver, transform, array->mode, out, err), out,
                         array->transaction);
}

/* Makes the view of a transform that was just made, with outcome `code`, and releases that. */
static tl_code view_through(const tl_array *array, tl_code code, tl_transform **transform,
                            tl_array **out, tl_error *err)
{
    *out = NULL;
    if (!code) code = tl_array_with_transform(array, *transform, out, err);
    tl_transform_release(*transform);
    return code;
}

tl_code tl_array_index(const tl_array *array, const tl_term *terms, int count, tl_index_mode mode,
                       tl_array **out, tl_error *err)
{
    tl_transform *t;
    return view_through(array, tl_transform_index(array->transform, terms, count, mode, &t, err),
                        &t, out, err);
}

tl_code tl_array_apply(const tl_array *array, const tl_dim_spec *dims, int dim_count,
                       const tl_dim_op *ops, int op_count, tl_array **out, tl_error *err)
{
    tl_transform *t;
    return view_through(
        array, tl_transform_apply(array->transform, dims, dim_count, ops, op_count, &t, err), &t,
        out, err);
}

tl_code tl_array_base(const tl_array *array, tl_array **out, tl_error *err)
{
    *out = NULL;
    if (!array->driver->ops->base) return TL_OK;
    tl_array *base;
    TL_TRY(array->driver->ops->base(array, &base, err));
    const tl_code rc = tl_array_with_transaction(base, array->transaction, out, err);
    tl_array_release(base);
    return rc;
}

tl_code tl_array_resolve(const tl_array *array, bool fixed, tl_arena *arena, tl_transform **out,
                         tl_error *err)
{
    tl_driver *driver = array->driver;
    tl_dim bounds[TL_MAX_RANK];
    TL_TRY(driver->ops->bounds(driver, bounds, err));
    for (int d = 0; fixed && d < driver->rank; d++)
        bounds[d].implicit_lower = bounds[d].implicit_upper = false;
    return tl_transform_keep(arena, tl_transform_resolve(array->transform, bounds, out, err), out,
                             err);
}

tl_code tl_array_resolve_for_io(const tl_array *array, tl_arena *arena, tl_transform **out,
                                tl_error *err)
{
    TL_TRY(tl_array_resolve(array, true, arena, out, err));
    for (int d = 0; d < (*out)->input_rank; d++)
        if (!tl_dim_is_finite((*out)->dims[d]))
            return tl_invalid(err, "Dimension %d, %s, is unbounded; slice it first", d,
                              tl_show_dim((*out)->dims[d]).text);
    return TL_OK;
}

/* A handle describes itself as its transaction sees it. That takes no I/O, and needs no admission.
 */
typedef struct describing {
    tl_txn_op op;
    tl_scope scope;
} describing;

static void begin_describing(describing *g, const tl_array *array)
{
    const bool is_open =
        array->transaction && tl_transaction_get_state(array->transaction) == TL_TRANSACTION_OPEN;
    g->op.transaction = array->transaction;
    tl_txn_op_enter(&g->scope, is_open ? &g->op : tl_txn_op_current());
}

tl_code tl_array_get_schema(const tl_array *array, tl_arena *arena, tl_schema *out, tl_error *err)
{
    const tl_transform *t = array->transform;
    tl_schema base = tl_schema_empty();
    describing g;
    begin_describing(&g, array);
    const tl_code rc = array->driver->ops->schema(array->driver, arena, &base, err);
    tl_scope_leave(&g.scope);
    TL_TRY(rc);
    base.has_domain = false; /* The handle's own bounds count, even after a resize. */
    return tl_schema_of_view(arena, &base, t, out, err);
}

tl_code tl_array_write_spec(const tl_array *array, tl_spec_writer *writer, tl_json **out,
                            tl_error *err)
{
    const tl_transform *t = array->transform;
    describing g;
    begin_describing(&g, array);
    const tl_code rc = array->driver->ops->spec(array->driver, &t, writer, out, err);
    tl_scope_leave(&g.scope);
    TL_TRY(rc);
    tl_json_set(writer->arena, *out, "transform", tl_transform_to_json(writer->arena, t));
    return TL_OK;
}

tl_code tl_array_schema(const tl_array *array, char **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_schema schema;
    tl_code rc = tl_array_get_schema(array, &arena, &schema, err);
    return tl_json_deliver(&arena, rc, rc ? NULL : tl_schema_to_json(&arena, &schema), out, err);
}
