/* The store through which a job writes: it has the target's keys, and leads them to the stage.
 *
 * So arrays can be designed before it is known which stage they fill, messages and specs name the
 * target, and nothing outside the target is seen or changed, such as the consolidated metadata of a
 * group around it.
 */
#include <stdio.h>
#include <stdlib.h>

#include "ops/output/output.h"

typedef struct staged_kv {
    tl_kv base;
    tl_kv_ops ops;
    tl_output *output;
    tl_kv *inner;
} staged_kv;

typedef struct inner_key {
    char text[TL_MAX_KEY];
} inner_key;

static const tl_output *output_of(const tl_kv *kv)
{
    return ((const staged_kv *)kv)->output;
}

static tl_kv *inner_of(const tl_kv *kv)
{
    return ((const staged_kv *)kv)->inner;
}

/* What has the stage's keys. */
static tl_kv *holder_of(const tl_kv *kv)
{
    return output_of(kv)->draft ? output_of(kv)->draft : inner_of(kv);
}

static bool is_inside(const tl_kv *kv, const char *key)
{
    return tl_starts_with(key, output_of(kv)->target->path);
}

static tl_code to_stage(const tl_kv *kv, const char *key, inner_key *out, tl_error *err)
{
    const tl_output *o = output_of(kv);
    const char *path = o->target->path;
    if (!is_inside(kv, key)) return tl_invalid(err, "The key lies outside the target");
    const int length =
        snprintf(out->text, sizeof out->text, "%s%s%s", path, o->stage, key + strlen(path));
    return length < TL_MAX_KEY
               ? TL_OK
               : tl_invalid(err, "The key is longer than the limit of %d bytes", TL_MAX_KEY - 1);
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    tl_output *o = ((staged_kv *)kv)->output;
    inner_key staged;
    *out = NULL;
    if (!is_inside(kv, key)) return TL_OK;
    TL_TRY(to_stage(kv, key, &staged, err));
    TL_TRY(holder_of(kv)->ops->open(holder_of(kv), staged.text, access, out, err));
    return *out && o->role && tl_output_is_in_place(o) ? tl_in_place_screen(o, key, out, err)
                                                       : TL_OK;
}

static tl_code assume(tl_kv *kv, const char *key, const tl_generation *generation, int64_t size,
                      int64_t revision, tl_object **out, tl_error *err)
{
    inner_key staged;
    TL_TRY(to_stage(kv, key, &staged, err));
    return inner_of(kv)->ops->assume(inner_of(kv), staged.text, generation, size, revision, out,
                                     err);
}

static bool erase_may_race(tl_kv *kv, const char *key)
{
    inner_key staged;
    return to_stage(kv, key, &staged, NULL) ||
           inner_of(kv)->ops->erase_may_race(inner_of(kv), staged.text);
}

typedef struct listing {
    const tl_output *output;
    const tl_lister *lister;
} listing;

static tl_code found_staged(void *arg, const char *key, tl_error *err)
{
    const listing *l = arg;
    const char *path = l->output->target->path;
    inner_key shown;
    snprintf(shown.text, sizeof shown.text, "%s%s", path,
             key + strlen(path) + strlen(l->output->stage));
    return l->lister->found(l->lister->arg, shown.text, err);
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    inner_key staged;
    listing l = {.output = output_of(kv), .lister = lister};
    const tl_lister inner = {.found = found_staged, .arg = &l, .shallow = lister->shallow};
    if (!is_inside(kv, prefix)) return TL_OK;
    TL_TRY(to_stage(kv, prefix, &staged, err));
    return holder_of(kv)->ops->list(holder_of(kv), staged.text, &inner, err);
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    tl_output *o = ((staged_kv *)kv)->output;
    tl_write_options moved = *options;
    inner_key staged;
    if (!o->role) return tl_fail(err, TL_INTERNAL, "The target has not been claimed");
    TL_TRY(to_stage(kv, key, &staged, err));
    if (tl_output_is_in_place(o)) return tl_in_place_fence(o, key, options, out, err);
    moved.root_length += strlen(o->stage);
    return holder_of(kv)->ops->begin_write(holder_of(kv), staged.text, &moved, out, err);
}

static tl_code flush(tl_kv *kv, tl_flush *writes, tl_error *err)
{
    return inner_of(kv)->ops->flush(inner_of(kv), writes, err);
}

static tl_code isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads, void *arg,
                       tl_error *err)
{
    inner_key staged;
    if (output_of(kv)->draft) return reads(arg, err);
    TL_TRY(to_stage(kv, path, &staged, err));
    return inner_of(kv)->ops->isolate(inner_of(kv), staged.text, seen, reads, arg, err);
}

static void describe(tl_kv *kv, tl_arena *arena, tl_json *spec)
{
    inner_of(kv)->ops->describe(inner_of(kv), arena, spec);
}

static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return NULL;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    return TL_OK;
}

static tl_kv_ops ops_like(const tl_kv_ops *inner)
{
    return (tl_kv_ops){.name = inner->name,
                       .noun = inner->noun,
                       .resources = inner->resources,
                       .defaults = inner->defaults,
                       .members = inner->members,
                       .schemes = inner->schemes,
                       .to_url = inner->to_url,
                       .metrics = inner->metrics,
                       .check_key = inner->check_key,
                       .describe = inner->describe ? describe : NULL,
                       .identify = identify,
                       .open = open_value,
                       .assume = inner->assume ? assume : NULL,
                       .erase_may_race = inner->erase_may_race ? erase_may_race : NULL,
                       .list = list,
                       .begin_write = begin_write,
                       .flush = inner->flush ? flush : NULL,
                       .isolate = inner->prefers_commits ? isolate : NULL,
                       .prefers_commits = inner->prefers_commits,
                       .binary_keys = inner->binary_keys};
}

tl_code tl_output_create_store(tl_output *o, tl_error *err)
{
    static const tl_kv_ops blank = {.size = sizeof(staged_kv), .init = init};
    tl_kv *inner = o->target->kv;
    tl_kvstore *store;
    TL_TRY(tl_kvstore_create_over(&blank, inner->spec, inner->context, inner->bases,
                                  inner->base_count, &store, err));
    staged_kv *self = (staged_kv *)store->kv;
    self->ops = ops_like(inner->ops);
    self->base.ops = &self->ops;
    self->base.shown = inner->shown;
    self->output = o;
    self->inner = inner;
    const tl_code rc = tl_kvstore_at(o->arena, store, o->target->path, &o->store, err);
    tl_kvstore_release(store);
    return rc;
}

tl_code tl_wrapped_append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_writer *inner = ((tl_wrapping_writer *)base)->inner;
    return inner->ops->append(inner, data, size, err);
}

tl_code tl_wrapped_append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                                 tl_error *err)
{
    tl_writer *inner = ((tl_wrapping_writer *)base)->inner;
    return inner->ops->append_stored(inner, object, offset, size, err);
}

tl_code tl_wrapped_patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    tl_writer *inner = ((tl_wrapping_writer *)base)->inner;
    return inner->ops->patch_start(inner, data, size, err);
}

void tl_wrapped_hold(tl_writer *base, int64_t size)
{
    tl_writer_hold(((tl_wrapping_writer *)base)->inner, size);
}

void tl_wrapped_destroy(tl_writer *base)
{
    tl_writer *inner = ((tl_wrapping_writer *)base)->inner;
    if (inner) inner->ops->destroy(inner);
    free(base);
}
