/* Opens a job's own handles on what its caller named, or already has open.
 *
 * A job changes the stored arrays that it reads and attaches a read set to their stores, so it
 * opens them again, with the same resources. Memory and functions are shared with the caller, and
 * the views between the two kinds are rebuilt.
 */
#include "ops/operand.h"

#include "group/concat/concat.h"

typedef struct tl_stored_part {
    struct tl_stored_part *next;
    const char *spec;
    tl_context *context;
    bool is_location; /* The spec is that of a store. */
} stored_part;

static const char *copy_if_given(tl_job *job, const char *text)
{
    return text ? tl_job_text(job, text) : NULL;
}

/* Members that lie too deep are left out, which tl_operand_open then refuses. */
static void keep(tl_job_operand *operand, const tl_operand *given, int depth, tl_operand *out)
{
    tl_job *job = operand->job;
    *out = (tl_operand){.spec = copy_if_given(job, given->spec),
                        .array = given->array,
                        .group = given->group,
                        .name = tl_job_text(job, given->name),
                        .attributes = copy_if_given(job, given->attributes),
                        .location = copy_if_given(job, given->location)};
    if (given->array) {
        const tl_driver *driver = given->array->driver;
        tl_array_keep(&job->arena, TL_OK, &(tl_array *){tl_array_retain(given->array)}, NULL);
        operand->is_safe |= !!(tl_array_mode(given->array) & TL_SAFE);
        operand->is_transient |= driver->is_transient;
        operand->may_read_anywhere |= driver->calls_out && !given->location;
        if (!driver->calls_out) tl_job_inherit_limits(job, driver->limits);
    }
    if (given->group) {
        tl_arena_adopt(&job->arena, tl_group_retain(given->group), tl_group_drop, NULL);
        operand->is_safe |= !!(tl_group_flags(given->group) & TL_SAFE);
        tl_job_inherit_context(job, tl_group_context(given->group));
    }
    if (!given->members || depth == TL_DEEPEST_GROUP) return;
    tl_operand *members = tl_arena_array(&job->arena, given->member_count + 1, sizeof *members);
    operand->is_transient = true;
    out->members = members;
    for (size_t i = 0; members && i < given->member_count; i++)
        keep(operand, &given->members[i], depth + 1, &members[out->member_count++]);
}

void tl_operand_keep(tl_job *job, const tl_operand *given, tl_job_operand *out)
{
    *out = (tl_job_operand){.job = job};
    if (given) keep(out, given, 0, &out->given);
}

typedef struct opening {
    tl_job_operand *operand;
    tl_arena *arena;
    tl_read_set *reads;
    unsigned flags;
} opening;

static tl_code note_part(const opening *o, stored_part part, tl_error *err)
{
    stored_part *kept = tl_arena_zeroed(o->arena, sizeof *kept);
    if (!kept) return tl_no_memory(err);
    *kept = part;
    kept->next = o->operand->parts;
    o->operand->parts = kept;
    return TL_OK;
}

/* Notes a spec that is read under `*context`, and replaces that with one that has the read set. */
static tl_code add_part(const opening *o, const char *spec, tl_context **context, tl_error *err)
{
    TL_TRY(note_part(o, (stored_part){.spec = spec, .context = *context}, err));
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

/* Takes over what tl_array_spec or tl_group_spec has made. Only the caches stay defined in the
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
            tl_json_append(arena, caches, all->items[i].key, tl_json_at(all, i));
    *out = tl_json_edit(arena, json);
    tl_json_set(arena, *out, "context", tl_json_count(caches) ? caches : NULL);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code reopen_group(const opening *o, const tl_group *group, tl_member *out, tl_error *err)
{
    tl_json *spec;
    tl_context *bound;
    char *text;
    TL_TRY(tl_group_spec(group, 0, &text, &bound, err));
    TL_TRY(adopt_spec(o, text, bound, &spec, err));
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

static tl_code check_unbound(const tl_operand *given, tl_error *err)
{
    if ((given->array && given->array->transaction) ||
        (given->group && tl_group_transaction(given->group)))
        return tl_invalid(err,
                          "A job runs outside transactions: commit, then pass an unbound handle");
    return TL_OK;
}

static tl_code parse_attributes(tl_arena *arena, const char *text, const tl_json **out,
                                tl_error *err)
{
    tl_code rc = tl_json_parse(arena, text, strlen(text), out, err);
    if (!rc && !tl_json_is(*out, TL_JSON_OBJECT)) rc = tl_json_expected(*out, "object", err);
    return rc ? tl_wrap(err, rc, "In the source's attributes") : TL_OK;
}

static void clear_members(void *assembly)
{
    tl_table_clear(&((tl_assembly *)assembly)->members, NULL);
}

static tl_code assemble(opening *o, const tl_operand *given, tl_assembly **out, tl_error *err);

static tl_code add_member(opening *o, const tl_operand *given, tl_assembly *parent, tl_error *err)
{
    const char *name = given->name;
    if (!*name || strchr(name, '/') || tl_streq(name, ".") || tl_streq(name, ".."))
        return tl_invalid(err, "That cannot be the name of a group's member");
    if (given->spec || given->group || !given->array == !given->members)
        return tl_invalid(err, "A member is either an array, or a group at most %d deep",
                          TL_DEEPEST_GROUP);
    TL_TRY(check_unbound(given, err));
    tl_entry *entry = tl_table_insert(&parent->members, name, strlen(name));
    if (!entry) return tl_no_memory(err);
    if (entry->value) return tl_invalid(err, "Two members have that name");
    tl_assembly *member;
    TL_TRY(assemble(o, given, &member, err));
    entry->value = member;
    return TL_OK;
}

static tl_code assemble(opening *o, const tl_operand *given, tl_assembly **out, tl_error *err)
{
    tl_assembly *self = *out = tl_arena_zeroed(o->arena, sizeof *self);
    const stored_part *last = o->operand->parts;
    if (!self) return tl_no_memory(err);
    if (given->attributes)
        TL_TRY(parse_attributes(o->arena, given->attributes, &self->attributes, err));
    /* Most members lie in the file of the one before. */
    if (given->location && !(last && tl_streq(last->spec, given->location)))
        TL_TRY(note_part(o, (stored_part){.spec = given->location, .is_location = true}, err));
    if (given->array) {
        TL_TRY(tl_array_require(given->array, TL_READ, err));
        return reopen_array(o, given->array, &self->array, err);
    }
    TL_TRY(tl_arena_adopt(o->arena, self, clear_members, err));
    for (size_t i = 0; i < given->member_count; i++) {
        const tl_code rc = add_member(o, &given->members[i], self, err);
        if (rc) return tl_wrap(err, rc, "In the member \"%s\"", given->members[i].name);
    }
    return TL_OK;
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
    if (!!given->spec + !!given->array + !!given->group + !!given->members != 1)
        return tl_invalid(err, "A source is exactly one of a spec, an array, a group and members");
    TL_TRY(check_unbound(given, err));
    TL_TRY(operand->is_transient ? assemble(&o, given, &operand->assembly, err)
           : given->array        ? reopen_array(&o, given->array, &out->array, err)
           : given->group        ? reopen_group(&o, given->group, out, err)
                                 : open_spec(&o, given->spec, job->context, 0, out, err));
    if (operand->is_transient) *out = tl_assembly_member(operand->assembly);
    if (job->variable && operand->is_transient)
        return tl_invalid(err, "The option \"variable\" is for stored groups");
    if (out->group || !operand->may_be_variable)
        TL_TRY(tl_tree_enter(o.arena, job->variable, out, err));
    operand->joined = operand->is_transient ? NULL : tl_member_joined(*out);
    if (!given->array || operand->is_transient) operand->spec = given->spec ? given->spec : "";
    return TL_OK;
}

const tl_json *tl_operand_attributes(const tl_job_operand *operand, const char *name)
{
    const tl_assembly *found = tl_assembly_find(operand->assembly, name);
    return found && found->array ? found->attributes : NULL;
}

tl_code tl_operand_open_current(tl_job_operand *operand, tl_read_set *reads, tl_member *out,
                                tl_error *err)
{
    TL_TRY(tl_operand_open(operand, reads, TL_IGNORE_CONSOLIDATED, out, err));
    if (!out->group || operand->is_transient) return TL_OK;
    tl_arena arena = {0};
    const tl_code rc =
        tl_arena_finish(&arena, tl_tree_list(&arena, out->group, &(tl_key_list){0}, err), err);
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
    for (size_t i = 0; operand->joined && i < operand->joined->part_count; i++)
        TL_TRY(visit(arg, operand->joined->parts[i].store, err));
    if (operand->joined) return TL_OK;
    for (const stored_part *part = operand->parts; part; part = part->next) {
        TL_TRY(tl_spec_normal_form(w.arena, part->spec, part->is_location, &json, err));
        if (part->is_location) {
            TL_TRY(tl_context_of_spec(w.arena, NULL, operand->job->context, &context, err));
            TL_TRY(visit_store(&w, json, context, err));
        } else {
            TL_TRY(visit_in(&w, json, part->context, err));
        }
    }
    return TL_OK;
}

tl_code tl_operand_check_replace(const tl_job_operand *operand, const tl_kvstore *target,
                                 tl_error *err)
{
    if (!operand->may_read_anywhere) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "%s would be deleted before the source is read, and the source's functions may "
                   "read from it. Delete it first, or choose another target",
                   tl_kv_show(target, "").text);
}
