/* Opens a job's own handles on what its caller named, or already has open.
 *
 * A job changes the stored arrays that it reads and attaches a read set to their stores, so it
 * opens them again, with the same resources. Memory and functions are shared with the caller, and
 * the views between the two kinds are rebuilt.
 */
#include "ops/operand.h"

#include "spec/spec.h"

typedef struct tl_stored_part {
    struct tl_stored_part *next;
    const char *spec;
    tl_context *context;
} stored_part;

static void release_group(void *group)
{
    tl_group_release(group);
}

static const char *copy_if_given(tl_job *job, const char *text)
{
    return text ? tl_job_text(job, text) : NULL;
}

void tl_operand_keep(tl_job *job, const tl_operand *given, tl_job_operand *out)
{
    *out = (tl_job_operand){.job = job};
    if (!given) return;
    out->given = (tl_operand){.spec = copy_if_given(job, given->spec),
                              .array = given->array,
                              .group = given->group,
                              .attributes = copy_if_given(job, given->attributes),
                              .location = copy_if_given(job, given->location)};
    if (given->array) {
        const tl_driver *driver = given->array->driver;
        tl_array_keep(&job->arena, TL_OK, &(tl_array *){tl_array_retain(given->array)}, NULL);
        out->is_safe = tl_array_mode(given->array) & TL_SAFE;
        out->is_transient = driver->is_transient;
        if (!driver->calls_out) tl_job_inherit_limits(job, driver->limits);
    }
    if (given->group) {
        tl_arena_adopt(&job->arena, tl_group_retain(given->group), release_group, NULL);
        out->is_safe = tl_group_flags(given->group) & TL_SAFE;
        tl_job_inherit_context(job, tl_group_context(given->group));
    }
}

typedef struct opening {
    tl_job_operand *operand;
    tl_arena *arena;
    tl_read_set *reads;
    unsigned flags;
} opening;

/* Notes a spec that is read under `*context`, and replaces that with one that has the read set. */
static tl_code add_part(const opening *o, const char *spec, tl_context **context, tl_error *err)
{
    stored_part *part = tl_arena_zeroed(o->arena, sizeof *part);
    if (!part) return tl_no_memory(err);
    *part = (stored_part){.next = o->operand->parts, .spec = spec, .context = *context};
    o->operand->parts = part;
    TL_TRY(tl_context_of_spec(o->arena, tl_json_literal(o->arena, "{\"context\":{}}"), *context,
                              context, err));
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    tl_context_set_read_set(*context, o->reads);
    return TL_OK;
}

static tl_code open_spec(const opening *o, const char *spec, tl_context *context, unsigned flags,
                         tl_member *out, tl_error *err)
{
    TL_TRY(add_part(o, spec, &context, err));
    return tl_tree_open(o->arena, spec, context, o->flags | flags, out, err);
}

/* Takes over what tl_array_spec or tl_kvstore_spec has made. Only the caches stay defined in the
 * spec, so that they are new: a value from the caller's cache would bypass the read set. */
static tl_code adopt_spec(const opening *o, char *text, tl_context *bound, tl_json **out,
                          tl_error *err)
{
    tl_arena *arena = o->arena;
    const tl_json *json;
    tl_code rc = tl_context_keep(arena, bound, err);
    const char *kept = o->operand->spec = tl_arena_copy(arena, text);
    tl_context_release(bound);
    tl_free(text);
    if (!rc) rc = tl_arena_check(arena, TL_OK, err);
    if (!rc) rc = tl_json_parse(arena, kept, strlen(kept), &json, err);
    if (rc) return rc;
    const tl_json *all = tl_json_get(json, "context");
    tl_json *caches = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(all); i++)
        if (tl_starts_with(tl_json_key(all, i), tl_cache_pool.name))
            tl_json_set(arena, caches, tl_json_key(all, i), tl_json_at(all, i));
    *out = tl_json_edit(arena, json);
    tl_json_set(arena, *out, "context", tl_json_count(caches) ? caches : NULL);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code reopen_group(const opening *o, const tl_group *group, tl_member *out, tl_error *err)
{
    tl_json *store, *spec = tl_json_object(o->arena);
    tl_context *bound;
    char *text;
    TL_TRY(tl_kvstore_spec(tl_group_kvstore(group), 0, &text, &bound, err));
    TL_TRY(adopt_spec(o, text, bound, &store, err));
    tl_json_set_str(o->arena, spec, "driver", tl_group_driver(group));
    tl_json_set(o->arena, spec, "kvstore", store);
    return open_spec(o, tl_json_spell(o->arena, spec), bound, 0, out, err);
}

static tl_code adapt_spec(void *arg, const tl_json *spec, tl_context **context, tl_error *err)
{
    const opening *o = arg;
    return add_part(o, tl_json_spell(o->arena, spec), context, err);
}

static tl_code reopen_array(void *arg, const tl_array *array, tl_array **out, tl_error *err)
{
    const opening *o = arg;
    const tl_driver *driver = array->driver;
    if (driver->is_transient && driver->ops->rebuild) {
        const tl_rebuilder rebuilder = {
            .arena = o->arena, .replace = reopen_array, .adapt_spec = adapt_spec, .arg = arg};
        tl_array *whole;
        TL_TRY(tl_array_keep(o->arena, driver->ops->rebuild(array, &rebuilder, &whole, err), &whole,
                             err));
        return tl_array_keep(o->arena, tl_array_with_transform(whole, array->transform, out, err),
                             out, err);
    }
    *out = (tl_array *)array;
    if (driver->is_transient) return TL_OK;
    tl_json *spec;
    tl_context *bound;
    tl_member opened;
    char *text;
    TL_TRY(tl_array_spec(array, 0, &text, &bound, err));
    TL_TRY(adopt_spec(o, text, bound, &spec, err));
    TL_TRY(open_spec(o, tl_json_spell(o->arena, spec), bound, tl_array_mode(array) & TL_SAFE,
                     &opened, err));
    *out = opened.array;
    return *out ? TL_OK : tl_fail(err, TL_FAILED_PRECONDITION, "The array has become a group");
}

static tl_code check_transient(tl_job_operand *operand, tl_error *err)
{
    const char *text = operand->given.attributes;
    TL_TRY(tl_array_require(operand->given.array, TL_READ, err));
    if (!text) return TL_OK;
    tl_code rc = tl_json_parse(&operand->job->arena, text, strlen(text), &operand->attributes, err);
    if (!rc && !tl_json_is(operand->attributes, TL_JSON_OBJECT))
        rc = tl_json_expected(operand->attributes, "object", err);
    return rc ? tl_wrap(err, rc, "In the source's attributes") : TL_OK;
}

tl_code tl_operand_open(tl_job_operand *operand, tl_read_set *reads, unsigned flags, tl_member *out,
                        tl_error *err)
{
    const tl_operand *given = &operand->given;
    tl_job *job = operand->job;
    opening o = {.operand = operand,
                 .arena = &job->arena,
                 .reads = reads,
                 .flags = flags | job->safety | (operand->is_safe ? TL_SAFE : 0u)};
    *out = (tl_member){0};
    operand->parts = NULL;
    if (!!given->spec + !!given->array + !!given->group != 1)
        return tl_invalid(err, "A source is exactly one of a spec, an array and a group");
    if ((given->array && given->array->transaction) ||
        (given->group && tl_group_transaction(given->group)))
        return tl_invalid(err,
                          "A job runs outside transactions: commit, then pass an unbound handle");
    if (operand->is_transient) TL_TRY(check_transient(operand, err));
    TL_TRY(given->array   ? reopen_array(&o, given->array, &out->array, err)
           : given->group ? reopen_group(&o, given->group, out, err)
                          : open_spec(&o, given->spec, job->context, 0, out, err));
    if (!given->array || operand->is_transient) operand->spec = given->spec ? given->spec : "";
    return TL_OK;
}

tl_code tl_operand_open_current(tl_job_operand *operand, tl_read_set *reads, tl_member *out,
                                tl_error *err)
{
    TL_TRY(tl_operand_open(operand, reads, TL_IGNORE_CONSOLIDATED, out, err));
    const tl_code rc = out->group ? tl_future_join(tl_group_list_async(out->group), err) : TL_OK;
    return rc == TL_UNIMPLEMENTED || rc == TL_PERMISSION_DENIED
               ? tl_operand_open(operand, reads, 0, out, err)
               : rc;
}

typedef struct store_walk {
    tl_arena *arena;
    tl_store_visitor visit;
    void *arg;
} store_walk;

static tl_code visit_store(const store_walk *w, const tl_json *kvstore, tl_context *context,
                           tl_error *err)
{
    tl_kvstore *store;
    TL_TRY(tl_kv_spec_open(w->arena, kvstore, context, &store, err));
    return w->visit(w->arg, store, err);
}

static tl_code visit_in(const store_walk *w, const tl_json *json, tl_context *context,
                        tl_error *err)
{
    const tl_json *kvstore = tl_json_get(json, "kvstore"), *layers = tl_json_get(json, "layers");
    if (!json) return TL_OK;
    TL_TRY(tl_context_of_spec(w->arena, json, context, &context, err));
    if (kvstore) TL_TRY(visit_store(w, kvstore, context, err));
    for (size_t i = 0; i < tl_json_count(layers); i++)
        TL_TRY(visit_in(w, tl_json_at(layers, i), context, err));
    return visit_in(w, tl_json_get(json, "base"), context, err);
}

tl_code tl_operand_visit_stores(const tl_job_operand *operand, tl_store_visitor visit, void *arg,
                                tl_error *err)
{
    const store_walk w = {.arena = &operand->job->arena, .visit = visit, .arg = arg};
    tl_context *context;
    tl_json *json;
    for (const stored_part *part = operand->parts; part; part = part->next) {
        TL_TRY(tl_spec_normal_form(w.arena, part->spec, false, &json, err));
        TL_TRY(visit_in(&w, json, part->context, err));
    }
    if (!operand->is_transient || !operand->given.location) return TL_OK;
    TL_TRY(tl_spec_normal_form(w.arena, operand->given.location, true, &json, err));
    TL_TRY(tl_context_of_spec(w.arena, NULL, operand->job->context, &context, err));
    return visit_store(&w, json, context, err);
}

tl_code tl_operand_check_replace(const tl_job_operand *operand, const tl_kvstore *target,
                                 tl_error *err)
{
    const tl_operand *given = &operand->given;
    if (!given->array || !given->array->driver->calls_out || given->location) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "%s would be deleted before the source is read, and the source's functions may "
                   "read from it. Delete it first, or choose another target",
                   tl_kv_show(target, "").text);
}
