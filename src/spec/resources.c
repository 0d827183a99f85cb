/* The context resources that a spec names: finding, removing and spelling them out. */
#include "spec/spec.h"

tl_code tl_context_create(const char *text, tl_context *parent, tl_context **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json;
    *out = NULL;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_context_from_json(tl_all_resources, json, parent, out, err);
    tl_arena_free(&arena);
    return rc;
}

tl_code tl_context_of_spec(tl_arena *arena, const tl_json *spec, tl_context *parent,
                           tl_context **out, tl_error *err)
{
    const tl_json *own = tl_json_get(spec, "context");
    *out = parent;
    if (parent && !own) return TL_OK;
    TL_TRY(tl_context_from_json(tl_all_resources, own, parent, out, err));
    tl_code rc = tl_context_keep(arena, *out, err);
    tl_context_release(*out);
    return rc;
}

/* What one level of a normalised spec may have. */
typedef struct level {
    tl_resource_types resources;
    const tl_json *defaults;
    const tl_format *format;
    const char *const *members; /* Of a store. */
} level;

static tl_code level_of(tl_arena *arena, const tl_json *spec, bool of_kvstore, level *out,
                        tl_error *err)
{
    const char *driver = tl_json_get_str(spec, "driver");
    const tl_kv_ops *store;
    const tl_kind *kind;
    if (of_kvstore) {
        TL_TRY(tl_find_store(driver, &store, err));
        *out = (level){.resources = store->resources,
                       .defaults = tl_json_literal(arena, store->defaults),
                       .format = NULL,
                       .members = store->members};
    } else {
        TL_TRY(tl_find_kind(driver, &kind, &out->format, err));
        out->resources = kind->resources;
        out->defaults = kind == &tl_auto_kind ? NULL : tl_kind_defaults(arena, kind, out->format);
    }
    return TL_OK;
}

typedef tl_code (*rewriter)(void *arg, const tl_json *spec, bool of_kvstore, const tl_json **out,
                            tl_error *err);

/* Replaces each spec that is nested in `spec`. */
static tl_code rewrite_nested(tl_arena *arena, tl_json *spec, bool of_kvstore, rewriter rewrite,
                              void *arg, tl_error *err)
{
    const tl_json *nested, *layers = tl_json_get(spec, "layers");
    for (const char *const *key = TL_NAMES("kvstore", "base", "manifest"); *key; key++) {
        if (!tl_json_get(spec, *key)) continue;
        TL_TRY(rewrite(arg, tl_json_get(spec, *key), of_kvstore || tl_streq(*key, "kvstore"),
                       &nested, err));
        tl_json_set(arena, spec, *key, nested);
    }
    tl_json *rewritten = layers ? tl_json_array(arena) : NULL;
    for (size_t i = 0; i < tl_json_count(layers); i++) {
        if (of_kvstore) { /* A store's layer is no spec itself, but has a base. */
            tl_json *layer = tl_json_edit(arena, tl_json_at(layers, i));
            TL_TRY(rewrite_nested(arena, layer, true, rewrite, arg, err));
            nested = layer;
        } else {
            TL_TRY(rewrite(arg, tl_json_at(layers, i), false, &nested, err));
        }
        tl_json_push(arena, rewritten, nested);
    }
    tl_json_set(arena, spec, "layers", rewritten);
    return TL_OK;
}

static tl_code add_defaults(void *arena, const tl_json *normal, bool of_kvstore,
                            const tl_json **out, tl_error *err)
{
    level l;
    TL_TRY(level_of(arena, normal, of_kvstore, &l, err));
    tl_json *spec = tl_json_edit(arena, normal), *defaults = tl_json_edit(arena, l.defaults);
    *out = spec;
    for (const char *const *key = TL_NAMES("open", "create", "metadata_key"); *key; key++)
        tl_json_set(arena, defaults, *key, NULL);
    if (l.format) tl_json_set(arena, defaults, "metadata", tl_json_object(arena));
    if (of_kvstore) tl_json_set_str(arena, defaults, "path", "");
    if (of_kvstore && l.members && tl_name_index(l.members, "config") >= 0)
        tl_json_set(arena, defaults, "config", tl_json_object(arena));
    const tl_json *value;
    for (tl_resource_types type = l.resources; *type; type++) {
        const char *member = tl_resource_member(*type);
        TL_TRY(tl_resource_normalize(arena, *type, tl_json_get(spec, member), true, &value, err));
        tl_json_set(arena, spec, member, value);
        if (!(*type)->ours) tl_json_set_str(arena, defaults, member, (*type)->name);
    }
    TL_TRY(tl_context_normalize(arena, tl_all_resources, tl_json_get(spec, "context"), true, &value,
                                err));
    tl_json_set(arena, spec, "context", value);
    tl_json_set_defaults(arena, spec, defaults);
    if (!of_kvstore) {
        tl_spec *parsed;
        TL_TRY(tl_spec_parse(arena, normal, &parsed, err));
        tl_json_set(arena, spec, "schema", tl_schema_to_json(arena, &parsed->schema));
    }
    return rewrite_nested(arena, spec, of_kvstore, add_defaults, arena, err);
}

tl_code tl_spec_add_defaults(tl_arena *arena, const tl_json *normal, bool of_kvstore,
                             const tl_json **out, tl_error *err)
{
    return add_defaults(arena, normal, of_kvstore, out, err);
}

/* One place in a spec where a resource is used. */
typedef struct use {
    struct use *next;
    tl_json *spec;
    tl_resource *resource;
    const char *name; /* In the new context. NULL if it is spelled in place. */
} use;

typedef struct binder {
    tl_spec_writer base;
    bool with_context;
    use *first, **end;
    tl_context *fallback;
} binder;

static tl_code bind_level(binder *b, tl_json *spec, bool of_kvstore, tl_context *context,
                          tl_error *err)
{
    tl_arena *arena = b->base.arena;
    level l;
    TL_TRY(level_of(arena, spec, of_kvstore, &l, err));
    if (!context) { /* Drivers that were made without a context share one default. */
        TL_TRY(tl_context_of_spec(arena, NULL, b->fallback, &b->fallback, err));
        context = b->fallback;
    }
    for (tl_resource_types type = l.resources; *type; type++) {
        const tl_json *value = tl_json_get(spec, tl_resource_member(*type));
        tl_json_set(arena, spec, tl_resource_member(*type), NULL);
        if (!b->with_context) continue;
        use *u = tl_arena_zeroed(arena, sizeof *u);
        if (!u) return tl_no_memory(err);
        TL_TRY(tl_context_resolve(arena, context, *type, value, &u->resource, err));
        if ((*type)->ours && !tl_json_count(u->resource->value)) continue;
        u->spec = spec;
        *b->end = u;
        b->end = &u->next;
    }
    tl_json_set(arena, spec, "context", NULL);
    tl_json_set(arena, spec, "metadata_cache_pool", NULL);
    return TL_OK;
}

typedef struct scope {
    binder *binder;
    tl_context *context;
} scope;

static tl_code bind_tree(void *arg, const tl_json *normal, bool of_kvstore, const tl_json **out,
                         tl_error *err)
{
    scope inner = *(scope *)arg;
    tl_arena *arena = inner.binder->base.arena;
    tl_json *spec = tl_json_edit(arena, normal);
    *out = spec;
    TL_TRY(tl_context_of_spec(arena, spec, inner.context, &inner.context, err));
    TL_TRY(bind_level(inner.binder, spec, of_kvstore, inner.context, err));
    return rewrite_nested(arena, spec, of_kvstore, bind_tree, &inner, err);
}

/* The stores under an open store share its context. */
static tl_code bind_for_driver(tl_spec_writer *writer, tl_json *spec, bool of_kvstore,
                               tl_context *context, tl_error *err)
{
    scope inner = {(binder *)writer, context};
    TL_TRY(bind_level(inner.binder, spec, of_kvstore, context, err));
    return of_kvstore ? rewrite_nested(writer->arena, spec, true, bind_tree, &inner, err) : TL_OK;
}

static tl_code bind_all_for_driver(tl_spec_writer *writer, const tl_json *spec, tl_context *context,
                                   const tl_json **out, tl_error *err)
{
    return bind_tree(&(scope){(binder *)writer, context}, spec, false, out, err);
}

/* The names of the new context. A stack may have thousands of resources. */
typedef struct naming {
    tl_table owners; /* Each name that resources have now, to its resource, or NULL if several. */
    tl_table chosen; /* Each resource to its new name. */
    tl_table taken;  /* Those names. */
} naming;

static bool note_owner(naming *n, tl_resource *resource)
{
    const size_t before = n->owners.count;
    tl_entry *entry = tl_table_insert(&n->owners, resource->name, strlen(resource->name));
    if (entry)
        entry->value = n->owners.count > before || entry->value == resource ? resource : NULL;
    return entry;
}

/* A resource keeps its name unless another has the same. Then they are numbered. */
static const char *choose_name(tl_arena *arena, naming *n, const tl_resource *resource)
{
    const char *name = resource->name;
    if (name && !tl_table_find(&n->owners, name, strlen(name))->value) name = NULL;
    for (size_t number = n->taken.count > 64 ? n->taken.count : 0;
         !name || (!arena->failed && tl_table_find(&n->taken, name, strlen(name))); number++)
        name = tl_arena_printf(arena, "%s#%zu", resource->type->name, number);
    arena->failed |= !tl_table_insert(&n->taken, name, strlen(name));
    return name;
}

/* Spells out or names the resource of each use. False if memory runs out. */
static bool name_resources(binder *b, naming *n, tl_json *definitions)
{
    tl_arena *arena = b->base.arena;
    for (const use *u = b->first; u; u = u->next)
        if (u->resource->name && !note_owner(n, u->resource)) return false;
    for (use *u = b->first; u; u = u->next) {
        const tl_resource_type *type = u->resource->type;
        if (type->is_setting || (!u->resource->name && !type->holds_data)) {
            tl_json_set(arena, u->spec, tl_resource_member(type), u->resource->value);
            continue;
        }
        tl_entry *entry = tl_table_insert(&n->chosen, (const void *)&u->resource, sizeof(void *));
        if (!entry) return false;
        if (!entry->value) {
            entry->value = (void *)choose_name(arena, n, u->resource);
            tl_json_append(arena, definitions, tl_json_string(arena, entry->value),
                           u->resource->value);
        }
        u->name = entry->value;
        if (!tl_streq(u->name, type->name))
            tl_json_set_str(arena, u->spec, tl_resource_member(type), u->name);
    }
    return !arena->failed;
}

static tl_code finish(binder *b, tl_json *root, tl_context **bound, tl_error *err)
{
    tl_arena *arena = b->base.arena;
    tl_json *definitions = tl_json_object(arena);
    naming n = {0};
    const bool is_named = name_resources(b, &n, definitions);
    tl_table_clear(&n.owners, NULL);
    tl_table_clear(&n.chosen, NULL);
    tl_table_clear(&n.taken, NULL);
    if (!is_named) return tl_no_memory(err);
    if (tl_json_count(definitions)) tl_json_set(arena, root, "context", definitions);
    if (!bound) return TL_OK;
    TL_TRY(tl_context_from_json(tl_all_resources, definitions, NULL, bound, err));
    for (const use *u = b->first; u; u = u->next)
        if (u->name) TL_TRY(tl_context_define(*bound, u->name, u->resource, err));
    return TL_OK;
}

static void begin(binder *b, tl_arena *arena, unsigned flags, tl_context **bound)
{
    *b = (binder){.base = {arena, flags & TL_SPEC_MINIMAL, bind_for_driver, bind_all_for_driver},
                  .with_context = bound || (flags & TL_SPEC_WITH_CONTEXT),
                  .first = NULL,
                  .end = &b->first};
    if (bound) *bound = NULL;
}

static tl_code deliver(binder *b, tl_code rc, tl_json *root, char **out, tl_context **bound,
                       tl_error *err)
{
    if (!rc) rc = finish(b, root, bound, err);
    rc = tl_json_deliver(b->base.arena, rc, root, out, err);
    if (rc && bound) {
        tl_context_release(*bound);
        *bound = NULL;
    }
    return rc;
}

tl_code tl_kv_spec_gather(tl_arena *arena, const tl_json *normal, tl_context *context,
                          const tl_json **out, tl_context **bound, tl_error *err)
{
    binder b;
    TL_TRY(tl_context_of_spec(arena, NULL, context, &context, err));
    begin(&b, arena, 0, bound);
    tl_code rc = bind_tree(&(scope){&b, context}, normal, true, out, err);
    if (!rc) rc = finish(&b, (tl_json *)*out, bound, err);
    if (!rc) rc = tl_context_keep(arena, *bound, err);
    tl_context_release(*bound);
    return tl_arena_check(arena, rc, err);
}

tl_code tl_spec_bind(const char *text, unsigned flags, tl_context *context, char **out,
                     tl_context **bound, tl_error *err)
{
    tl_arena arena = {0};
    binder b;
    begin(&b, &arena, flags, bound);
    tl_json *normal;
    const tl_json *root = NULL;
    tl_code rc = tl_spec_normal_form(&arena, text, flags & TL_SPEC_OF_KVSTORE, &normal, err);
    if (!rc) rc = bind_tree(&(scope){&b, context}, normal, flags & TL_SPEC_OF_KVSTORE, &root, err);
    return deliver(&b, rc, (tl_json *)root, out, bound, err);
}

tl_code tl_spec_write(tl_spec_maker make, const void *arg, unsigned flags, char **out,
                      tl_context **bound, tl_error *err)
{
    tl_arena arena = {0};
    binder b;
    begin(&b, &arena, flags, bound);
    tl_json *root = NULL;
    const tl_code rc = make(arg, &b.base, &root, err);
    return deliver(&b, rc, root, out, bound, err);
}

static tl_code write_array(const void *array, tl_spec_writer *writer, tl_json **out, tl_error *err)
{
    return tl_array_write_spec(array, writer, out, err);
}

tl_code tl_array_spec(const tl_array *array, unsigned flags, char **out, tl_context **bound,
                      tl_error *err)
{
    return tl_spec_write(write_array, array, flags, out, bound, err);
}

static tl_code write_store(const void *arg, tl_spec_writer *writer, tl_json **out, tl_error *err)
{
    const tl_kvstore *store = arg;
    *out = tl_kvstore_to_json(writer->arena, store);
    return writer->bind(writer, *out, true, store->kv->context, err);
}

tl_code tl_kvstore_spec(const tl_kvstore *store, unsigned flags, char **out, tl_context **bound,
                        tl_error *err)
{
    return tl_spec_write(write_store, store, flags, out, bound, err);
}

tl_code tl_context_normalize_spec(const char *text, unsigned flags, char **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc)
        rc = tl_context_normalize(&arena, tl_all_resources, json, flags & TL_SPEC_WITH_DEFAULTS,
                                  &json, err);
    return tl_json_deliver(&arena, rc, json, out, err);
}

static tl_code find_resource(tl_arena *arena, tl_context *context, const char *name,
                             tl_resource **out, tl_error *err)
{
    const tl_resource_type *type;
    const tl_json *json = tl_json_string(arena, name);
    TL_TRY(tl_arena_check(arena, tl_resource_type_of(tl_all_resources, name, &type, err), err));
    return tl_context_resolve(arena, context, type, json, out, err);
}

tl_code tl_context_resource(tl_context *context, const char *name, unsigned flags, char **out,
                            tl_error *err)
{
    tl_arena arena = {0};
    tl_resource *resource;
    const tl_json *json = NULL;
    tl_code rc = find_resource(&arena, context, name, &resource, err);
    if (!rc)
        rc = tl_resource_normalize(&arena, resource->type, resource->value,
                                   flags & TL_SPEC_WITH_DEFAULTS, &json, err);
    return tl_json_deliver(&arena, rc, json, out, err);
}

tl_code tl_context_resource_id(tl_context *context, const char *name, uintptr_t *out, tl_error *err)
{
    tl_arena arena = {0};
    tl_resource *resource;
    const tl_code rc = find_resource(&arena, context, name, &resource, err);
    *out = rc ? 0 : (uintptr_t)resource;
    return tl_arena_finish(&arena, rc, err);
}

tl_code tl_context_share(tl_context *context, const char *name, tl_context *from,
                         const char *from_name, tl_error *err)
{
    tl_arena arena = {0};
    const tl_resource_type *type;
    tl_resource *resource;
    tl_code rc = tl_resource_type_of(tl_all_resources, name, &type, err);
    if (!rc) rc = find_resource(&arena, from, from_name, &resource, err);
    if (!rc && resource->type != type)
        rc = tl_invalid(err, "\"%s\" cannot stand for \"%s\", which is of another type", name,
                        from_name);
    if (!rc) rc = tl_context_define(context, name, resource, err);
    return tl_arena_finish(&arena, rc, err);
}
