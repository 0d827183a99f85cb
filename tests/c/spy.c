/* Forwards each operation of a store, its objects and its writers, after counting it. */
#include "spy.h"

#include "stores/memory/memory.h"
#include <stdlib.h>

spy_counts spy;
static _Atomic int64_t failing_from = SPY_NEVER;
static const tl_kv_ops *real;

typedef struct spy_object {
    tl_object base;
    tl_object *inner;
} spy_object;

typedef struct spy_writer {
    tl_writer base;
    tl_writer *inner;
} spy_writer;

static tl_code step(tl_error *err)
{
    return spy.operations++ < failing_from ? TL_OK : tl_fail(err, TL_UNAVAILABLE, "Injected fault");
}

static tl_code read_ranges(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    TL_TRY(step(err));
    tl_object *inner = ((spy_object *)object)->inner;
    spy.ranges_read += count;
    for (int i = 0; i < count; i++) spy.bytes_read += ranges[i].size;
    return inner->ops->read(inner, ranges, count, err);
}

static void destroy_object(tl_object *object)
{
    tl_object_release(((spy_object *)object)->inner);
    free(object);
}

static tl_code open_key(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                        tl_error *err)
{
    static const tl_object_ops ops = {.read = read_ranges, .destroy = destroy_object};
    TL_TRY(step(err));
    TL_TRY(real->open(kv, key, access, out, err));
    tl_object *inner = *out;
    if (!inner) return TL_OK;
    spy_object *object = malloc(sizeof *object);
    if (!object) abort();
    *object = (spy_object){{1, &ops, inner->size, inner->generation, inner->revision}, inner};
    *out = &object->base;
    return TL_OK;
}

static tl_writer *inner_of(tl_writer *writer)
{
    return ((spy_writer *)writer)->inner;
}

static tl_code append(tl_writer *writer, const char *data, int64_t size, tl_error *err)
{
    TL_TRY(step(err));
    return inner_of(writer)->ops->append(inner_of(writer), data, size, err);
}

static tl_code append_stored(tl_writer *writer, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    TL_TRY(step(err));
    return inner_of(writer)->ops->append_stored(inner_of(writer), ((spy_object *)object)->inner,
                                                offset, size, err);
}

static tl_code patch_start(tl_writer *writer, const char *data, int64_t size, tl_error *err)
{
    TL_TRY(step(err));
    return inner_of(writer)->ops->patch_start(inner_of(writer), data, size, err);
}

static tl_code commit(tl_writer *writer, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    TL_TRY(step(err));
    return inner_of(writer)->ops->commit(inner_of(writer), erase, if_equal, result, err);
}

static void destroy_writer(tl_writer *writer)
{
    inner_of(writer)->ops->destroy(inner_of(writer));
    free(writer);
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = append,
                                      .append_stored = append_stored,
                                      .patch_start = patch_start,
                                      .commit = commit,
                                      .destroy = destroy_writer};
    TL_TRY(step(err));
    TL_TRY(real->begin_write(kv, key, options, out, err));
    spy_writer *writer = malloc(sizeof *writer);
    if (!writer) abort();
    *writer = (spy_writer){{&ops}, *out};
    *out = &writer->base;
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    TL_TRY(step(err));
    return real->list(kv, prefix, lister, err);
}

static tl_code flush(tl_kv *kv, tl_flush *pending, tl_error *err)
{
    TL_TRY(step(err));
    return real->flush ? real->flush(kv, pending, err) : TL_OK;
}

void spy_attach(const tl_kvstore *store)
{
    /* A store of the other kind may still be open, and is destroyed through its own copy. */
    static tl_kv_ops copies[2];
    real = store->kv->ops;
    tl_kv_ops *ops = &copies[real == &tl_memory_store];
    *ops = *real;
    ops->open = open_key;
    ops->begin_write = begin_write;
    ops->list = list;
    ops->flush = flush;
    store->kv->ops = ops;
    spy_reset(SPY_NEVER);
}

void spy_reset(int64_t first_failure)
{
    spy.operations = spy.ranges_read = spy.bytes_read = 0;
    failing_from = first_failure;
}
