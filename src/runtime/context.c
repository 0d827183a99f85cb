/* Finds resources by name, and makes each on first use. */
#include "runtime/context.h"

#include <stdlib.h>

#include "platform/lock.h"
#include "util/table.h"

enum { MAX_REFERENCES = 64 };

struct tl_context {
    tl_refs refs;
    tl_context *parent;
    const tl_json *spec;
    tl_arena arena;
    tl_table defined; /* The members of `spec`, of which a large stack has thousands. */
    tl_table made;    /* Under the lock. */
    struct tl_read_set *read_set;
};

static bool names_type(const char *name, const tl_resource_type *type)
{
    size_t length = strlen(type->name);
    return name && tl_starts_with(name, type->name) && (!name[length] || name[length] == '#');
}

tl_code tl_resource_type_of(tl_resource_types types, const char *name, const tl_resource_type **out,
                            tl_error *err)
{
    tl_guess guess = {.typed = name};
    for (; (*out = *types); types++) {
        if (names_type(name, *out)) return TL_OK;
        tl_guess_offer(&guess, (*out)->name);
    }
    return tl_invalid(err, "Invalid context resource identifier: \"%s\"%s", name,
                      tl_guess_hint(&guess).text);
}

tl_code tl_resource_normalize(tl_arena *arena, const tl_resource_type *type, const tl_json *value,
                              bool with_defaults, const tl_json **out, tl_error *err)
{
    *out = value;
    if (!tl_json_given(value)) return TL_OK;
    if (value->kind == TL_JSON_STRING) {
        if (names_type(tl_json_str(value), type)) return TL_OK;
        return tl_invalid(err, "Invalid reference to \"%s\" resource: %s", type->name,
                          tl_json_show(value).text);
    }
    void *trial = tl_arena_zeroed(arena, type->state_size);
    if (!trial) return tl_no_memory(err);
    TL_TRY(type->configure(trial, value, err));
    if (value->kind != TL_JSON_OBJECT) return TL_OK;
    const tl_json *defaults = tl_json_literal(arena, type->defaults);
    tl_json *options = tl_json_edit(arena, value);
    *out = options;
    tl_json_set_defaults(arena, options, defaults);
    for (size_t i = 0; !with_defaults && i < tl_json_count(defaults); i++)
        if (tl_json_equal(tl_json_get(options, tl_json_key(defaults, i)), tl_json_at(defaults, i)))
            tl_json_set(arena, options, tl_json_key(defaults, i), NULL);
    return TL_OK;
}

tl_code tl_context_normalize(tl_arena *arena, tl_resource_types types, const tl_json *spec,
                             bool with_defaults, const tl_json **out, tl_error *err)
{
    if (spec && spec->kind != TL_JSON_OBJECT) return tl_json_expected(spec, "object", err);
    tl_json *normal = tl_json_object(arena);
    for (size_t i = 0; spec && i < tl_json_count(spec); i++) {
        const char *name = tl_json_key(spec, i);
        const tl_resource_type *type;
        const tl_json *value;
        TL_TRY(tl_resource_type_of(types, name, &type, err));
        TL_TRY(tl_json_in(
            name,
            tl_resource_normalize(arena, type, tl_json_at(spec, i), with_defaults, &value, err),
            err));
        tl_json_append(arena, normal, spec->items[i].key, value);
    }
    *out = normal;
    return TL_OK;
}

static void release_resource(void *handle)
{
    tl_resource *resource = handle;
    if (!tl_unref(&resource->refs)) return;
    if (resource->state && resource->type->destroy) resource->type->destroy(resource->state);
    tl_arena_free(&resource->arena);
    free(resource);
}

static tl_code create_resource(const tl_resource_type *type, const char *name, const tl_json *value,
                               tl_resource **out, tl_error *err)
{
    tl_resource *resource = calloc(1, sizeof *resource);
    if (!resource) return tl_no_memory(err);
    tl_arena *arena = &resource->arena;
    resource->refs = 1;
    resource->type = type;
    resource->name = name ? tl_arena_copy(arena, name) : NULL;
    resource->state = tl_arena_zeroed(arena, type->state_size);
    value = tl_json_given(value) ? tl_json_copy(arena, value, false)
                                 : tl_json_literal(arena, type->defaults);
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    if (!rc) rc = tl_resource_normalize(arena, type, value, false, &resource->value, err);
    if (!rc) rc = tl_arena_check(arena, type->configure(resource->state, value, err), err);
    if (rc) release_resource(resource);
    *out = rc ? NULL : resource;
    return rc;
}

tl_code tl_context_from_json(tl_resource_types types, const tl_json *spec, tl_context *parent,
                             tl_context **out, tl_error *err)
{
    tl_context *context = *out = calloc(1, sizeof *context);
    if (!context) return tl_no_memory(err);
    context->refs = 1;
    context->parent = parent ? tl_context_retain(parent) : NULL;
    context->read_set = tl_context_read_set(parent);
    tl_code rc =
        tl_context_normalize(&context->arena, types, tl_json_copy(&context->arena, spec, false),
                             false, &context->spec, err);
    rc = tl_arena_check(&context->arena, rc, err);
    for (size_t i = 0; !rc && i < tl_json_count(context->spec); i++) {
        const char *name = tl_json_key(context->spec, i);
        tl_entry *entry = tl_table_insert(&context->defined, name, strlen(name));
        if (entry) entry->value = (void *)tl_json_at(context->spec, i);
        if (!entry) rc = tl_no_memory(err);
    }
    if (!rc) return TL_OK;
    tl_context_release(context);
    *out = NULL;
    return rc;
}

struct tl_read_set *tl_context_read_set(const tl_context *context)
{
    return context ? context->read_set : NULL;
}

void tl_context_set_read_set(tl_context *context, struct tl_read_set *set)
{
    context->read_set = set;
}

tl_context *tl_context_retain(tl_context *context)
{
    tl_ref(&context->refs);
    return context;
}

void tl_context_release(tl_context *context)
{
    while (context && tl_unref(&context->refs)) {
        tl_context *parent = context->parent;
        tl_table_clear(&context->made, release_resource);
        tl_table_clear(&context->defined, NULL);
        tl_arena_free(&context->arena);
        free(context);
        context = parent;
    }
}

static void release_context(void *context)
{
    tl_context_release(context);
}

tl_code tl_context_keep(tl_arena *arena, tl_context *context, tl_error *err)
{
    return tl_arena_adopt(arena, tl_context_retain(context), release_context, err);
}

const tl_json *tl_context_spec(const tl_context *context)
{
    return context->spec;
}

/* The resource that the context holds under `name`. If there is none it takes `offer`, if given. */
static tl_resource *held(tl_context *context, const char *name, tl_resource *offer)
{
    tl_lock(context);
    tl_entry *entry = offer ? tl_table_insert(&context->made, name, strlen(name))
                            : tl_table_find(&context->made, name, strlen(name));
    if (entry && offer && !entry->value) {
        tl_ref(&offer->refs);
        entry->value = offer;
    }
    tl_resource *resource = entry ? entry->value : NULL;
    tl_unlock(context);
    return resource;
}

tl_code tl_context_define(tl_context *context, const char *name, tl_resource *resource,
                          tl_error *err)
{
    return held(context, name, resource) ? TL_OK : tl_no_memory(err);
}

/* The result is borrowed from the context. */
static tl_code look_up(tl_context *context, const tl_resource_type *type, const char *name,
                       tl_resource **out, tl_error *err)
{
    for (int references = 0; references < MAX_REFERENCES;) {
        *out = held(context, name, NULL);
        if (*out) return TL_OK;
        const tl_entry *entry = tl_table_find(&context->defined, name, strlen(name));
        const tl_json *value = entry ? entry->value : NULL;
        const char *target = tl_json_str(value);
        if (target && !tl_streq(target, name)) {
            name = target;
            references++;
        } else if ((!value || target) && context->parent) {
            context = context->parent;
        } else if ((!value || target) && strchr(name, '#')) {
            return tl_invalid(err, "Resource not defined: \"%s\"", name);
        } else {
            tl_resource *made;
            TL_TRY(create_resource(type, name, target ? NULL : value, &made, err));
            *out = held(context, name, made);
            release_resource(made);
            return *out ? TL_OK : tl_no_memory(err);
        }
    }
    return tl_invalid(err, "Context resource reference cycle at \"%s\"", name);
}

tl_code tl_context_resolve(tl_arena *arena, tl_context *context, const tl_resource_type *type,
                           const tl_json *value, tl_resource **out, tl_error *err)
{
    const char *name = value ? tl_json_str(value) : type->name;
    TL_TRY(name ? look_up(context, type, name, out, err)
                : create_resource(type, NULL, value, out, err));
    if (name) tl_ref(&(*out)->refs);
    return tl_arena_adopt(arena, *out, release_resource, err);
}

tl_code tl_context_state(tl_arena *arena, tl_context *context, const tl_resource_type *type,
                         const tl_json *spec, void **state, tl_error *err)
{
    tl_resource *resource;
    TL_TRY(tl_context_resolve(arena, context, type, tl_json_get(spec, tl_resource_member(type)),
                              &resource, err));
    *state = resource->state;
    return TL_OK;
}
