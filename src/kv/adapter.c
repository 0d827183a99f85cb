/* Objects, writers and calls that any adapter can use. */
#include "kv/adapter.h"

#include <stdlib.h>

#include "memory/scratch.h"

const tl_resource_type *const tl_adapter_resources[] = {&tl_cache_pool, &tl_data_copy_concurrency,
                                                        NULL};

/* Holding the whole keeps its generation from being given out again. */
typedef struct part {
    tl_object base;
    tl_object *whole;
    int64_t offset;
    char *decoded;
} part;

static tl_code read_slice(tl_object *base, const tl_range *ranges, int count, tl_error *err)
{
    const part *self = (part *)base;
    tl_range moved[64];
    for (int done = 0, batch; done < count; done += batch) {
        batch = (int)tl_min(count - done, TL_COUNT(moved));
        for (int i = 0; i < batch; i++) {
            moved[i] = ranges[done + i];
            moved[i].offset += self->offset;
        }
        TL_TRY(self->whole->ops->read(self->whole, moved, batch, err));
    }
    return TL_OK;
}

static tl_code visit_slice(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                           void *arg, tl_error *err)
{
    const part *self = (part *)base;
    return self->whole->ops->visit(self->whole, self->offset + offset, size, visitor, arg, err);
}

static tl_code try_visit_slice(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                               void *arg, bool *done, tl_error *err)
{
    const part *self = (part *)base;
    return tl_object_try_visit(self->whole, self->offset + offset, size, visitor, arg, done, err);
}

static tl_code visit_decoded(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                             void *arg, tl_error *err)
{
    visitor(arg, ((part *)base)->decoded + offset);
    return TL_OK;
}

static void destroy_part(tl_object *base)
{
    part *self = (part *)base;
    tl_object_release(self->whole);
    free(self->decoded);
    free(self);
}

static part *new_part(const tl_object_ops *ops, tl_object *whole, int64_t size)
{
    part *self = malloc(sizeof *self);
    if (!self) return NULL;
    tl_ref(&whole->refs);
    *self = (part){.base = {.refs = 1,
                            .ops = ops,
                            .size = size,
                            .generation = whole->generation,
                            .revision = whole->revision,
                            .is_remote = whole->is_remote,
                            .takes_one_range = whole->takes_one_range},
                   .whole = whole,
                   .offset = 0,
                   .decoded = NULL};
    return self;
}

tl_code tl_object_slice(tl_object *whole, int64_t offset, int64_t size, tl_object **out,
                        tl_error *err)
{
    static const tl_object_ops plain = {.read = read_slice,
                                        .destroy = destroy_part,
                                        .try_visit = try_visit_slice},
                               in_memory = {read_slice, visit_slice, destroy_part};
    part *self = new_part(whole->ops->visit ? &in_memory : &plain, whole, size);
    *out = (tl_object *)self;
    if (!self) return tl_no_memory(err);
    self->offset = offset;
    return TL_OK;
}

tl_code tl_object_decoded(tl_object *whole, char *data, int64_t size, tl_object **out,
                          tl_error *err)
{
    static const tl_object_ops ops = {
        .read = tl_object_read_by_visiting, .visit = visit_decoded, .destroy = destroy_part};
    part *self = new_part(&ops, whole, size);
    *out = (tl_object *)self;
    if (!self) {
        free(data);
        return tl_no_memory(err);
    }
    self->decoded = data;
    return TL_OK;
}

tl_code tl_append_by_reading(tl_writer *writer, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    tl_scratch buffer = {0};
    tl_code rc = size ? tl_scratch_reserve(&buffer, tl_min(size, 4 * TL_MIB), 0, err) : TL_OK;
    for (int64_t piece; size && !rc; offset += piece, size -= piece) {
        piece = tl_min(size, 4 * TL_MIB);
        rc = tl_work_check(err);
        if (!rc) rc = tl_object_read(object, offset, piece, buffer.data, err);
        if (!rc) rc = writer->ops->append(writer, buffer.data, piece, err);
    }
    tl_scratch_release(&buffer);
    return rc;
}

static tl_code append_held(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_held_writer *self = (tl_held_writer *)base;
    tl_builder_add(&self->value, data, (size_t)size);
    tl_count(self->kv->ops->metrics, TL_BYTES_WRITTEN, size);
    return self->value.failed ? tl_no_memory(err) : TL_OK;
}

static tl_code patch_held(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    memcpy(((tl_held_writer *)base)->value.data, data, (size_t)size);
    return TL_OK;
}

static tl_code commit_held(tl_writer *base, bool erase, const tl_generation *if_equal,
                           tl_generation *result, tl_error *err)
{
    tl_held_writer *self = (tl_held_writer *)base;
    result->length = 0;
    TL_TRY(tl_work_check(err));
    return self->publish(self, erase, if_equal, result, err);
}

static void destroy_held(tl_writer *base)
{
    free(((tl_held_writer *)base)->value.data);
    free(base);
}

tl_code tl_held_writer_create(tl_kv *kv, const char *key, const tl_write_options *options,
                              tl_publisher publish, tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {.append = append_held,
                                      .append_stored = tl_append_by_reading,
                                      .patch_start = patch_held,
                                      .commit = commit_held,
                                      .destroy = destroy_held};
    const size_t size = strlen(key) + 1;
    tl_held_writer *self = calloc(1, sizeof *self + size);
    *out = (tl_writer *)self;
    if (!self) return tl_no_memory(err);
    self->base.ops = &ops;
    self->publish = publish;
    self->kv = kv;
    /* The promises are about this value, and not about one in which it may be published. */
    self->options = (tl_write_options){.flush = options->flush,
                                       .exclusive = options->exclusive,
                                       .tidy = options->tidy,
                                       .root_length = options->root_length,
                                       .write_id = options->write_id};
    memcpy(self->key, key, size);
    return TL_OK;
}

tl_code tl_kv_refuse_dots(const char *key, tl_error *err)
{
    for (const char *at = key; *at; at += *at == '/') {
        const size_t length = strcspn(at, "/");
        if (length && length <= 2 && strspn(at, ".") == length)
            return tl_invalid(err, "Invalid key: \".\" and \"..\" cannot be parts of it");
        at += length;
    }
    return TL_OK;
}

const char *tl_adapter_identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    const tl_kvstore *base = kv->bases[0];
    const char *outer = base->kv->ops->identify(base->kv, base->path, arena);
    return outer ? tl_arena_printf(arena, "%s|%s:%s", outer, kv->ops->name, path) : NULL;
}

tl_code tl_adapter_flush(tl_kv *kv, tl_flush *flush, tl_error *err)
{
    for (size_t i = 0; i < kv->base_count; i++) {
        tl_kv *base = kv->bases[i]->kv;
        if (base->ops->flush) TL_TRY(base->ops->flush(base, flush, err));
    }
    return TL_OK;
}
