/* Contexts and their resources. The layers define resource types; spec/registry/ lists them. */
#ifndef TL_RUNTIME_CONTEXT_H
#define TL_RUNTIME_CONTEXT_H

#include "runtime/pool.h"
#include "tensorlith/context.h"
#include "util/ref.h"
#include "json/json.h"

typedef struct tl_resource_type {
    const char *name;
    const char *defaults; /* JSON: the value, with every option, when none is given. */
    size_t state_size;
    /* Checks a value and fills in zeroed state, allocating nothing. `destroy` is optional. */
    tl_code (*configure)(void *state, const tl_json *value, tl_error *err);
    void (*destroy)(void *state);
    bool is_setting;    /* Nothing but its value matters, so specs spell it in place. */
    bool holds_data;    /* Another resource with the same value is no substitute. */
    bool ours;          /* TensorStore lacks it, so specs leave it out unless it was set. */
    const char *member; /* What a driver's spec calls it, if not by its name. */
} tl_resource_type;

static inline const char *tl_resource_member(const tl_resource_type *type)
{
    return type->member ? type->member : type->name;
}

typedef struct tl_resource {
    tl_refs refs;
    const tl_resource_type *type;
    const char *name;     /* "type" or "type#id". NULL if a spec gave it in place. */
    const tl_json *value; /* Without the options that have their default. */
    void *state;
    tl_arena arena;
} tl_resource;

/* A list of types that ends with NULL. */
typedef const tl_resource_type *const *tl_resource_types;

/* The type of the resource called `name`. */
tl_code tl_resource_type_of(tl_resource_types types, const char *name, const tl_resource_type **out,
                            tl_error *err);

/* Checks a value, a reference or null, and adds or drops the options that have their default. */
tl_code tl_resource_normalize(tl_arena *arena, const tl_resource_type *type, const tl_json *value,
                              bool with_defaults, const tl_json **out, tl_error *err);

/* The same for each member of a context's spec. */
tl_code tl_context_normalize(tl_arena *arena, tl_resource_types types, const tl_json *spec,
                             bool with_defaults, const tl_json **out, tl_error *err);

/* `spec` may be NULL. */
tl_code tl_context_from_json(tl_resource_types types, const tl_json *spec, tl_context *parent,
                             tl_context **out, tl_error *err);

const tl_json *tl_context_spec(const tl_context *context);

/* Makes `name` stand for an existing resource. Only before the context is shared. */
tl_code tl_context_define(tl_context *context, const char *name, tl_resource *resource,
                          tl_error *err);

/* The resource that a spec asks for with `value`: a name, a value of its own, or NULL for the one
 * that has the type's name. The arena holds a reference to it. */
tl_code tl_context_resolve(tl_arena *arena, tl_context *context, const tl_resource_type *type,
                           const tl_json *value, tl_resource **out, tl_error *err);

/* The state of the resource that `spec`, a driver's object, has for `type`. */
tl_code tl_context_state(tl_arena *arena, tl_context *context, const tl_resource_type *type,
                         const tl_json *spec, void **state, tl_error *err);

/* The set that records the reads of arrays and groups opened under the context, or under one made
 * from it; see kv/read_set.h. NULL if there is none. Set it only before the context is shared. */
struct tl_read_set *tl_context_read_set(const tl_context *context);
void tl_context_set_read_set(tl_context *context, struct tl_read_set *set);

/* Has the arena hold a reference to the context. */
tl_code tl_context_keep(tl_arena *arena, tl_context *context, tl_error *err);

/* ---- resources.c ---- */

/* The state of the first two is a tl_semaphore, whose limit is 0 for the process's shared one. That
 * of the pool is a tl_lru, whose values extend tl_cached. */
extern const tl_resource_type tl_memory_limit, tl_data_copy_concurrency, tl_cache_pool;

typedef struct tl_cached {
    tl_refs refs;
    void (*destroy)(void *value);
} tl_cached;
void tl_cached_release(void *value); /* NULL is fine. */

/* `configure` for any resource of the form {"limit": count or "shared"}. */
tl_code tl_configure_concurrency(void *semaphore, const tl_json *value, tl_error *err);

/* The same for a limit on requests, which the pool is then ready to fill. */
tl_code tl_configure_requests(void *semaphore, const tl_json *value, tl_error *err);

tl_code tl_context_limits(tl_arena *arena, tl_context *context, const tl_json *spec, tl_limits *out,
                          tl_error *err);

/* Reads an optional member such as "1m30s" or "250ms" as seconds. */
tl_code tl_json_member_duration(const tl_json *object, const char *key, double *out, tl_error *err);

#endif
