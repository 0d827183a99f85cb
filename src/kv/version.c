/* Pins the versions of stores that keep old ones. */
#include "kv/version.h"

#include <stdlib.h>

#include "kv/isolation.h"
#include "kv/read_set.h"

/* The version that all reads of one domain see, for the length of an `isolate`. */
typedef struct pin {
    struct pin *outer;
    const char *domain;
    tl_kv_version *version;
    atomic_bool has_ended;
} pin;

static const char pins; /* The address is the scope key of pinned versions. */

void tl_kv_version_release(tl_kv_version *version)
{
    if (!version || !tl_unref(&version->refs)) return;
    tl_arena_free(&version->arena);
    free(version);
}

static pin *find_pin(const tl_versioned_kv *store)
{
    pin *p = tl_scope_get(&pins);
    while (p && (p->has_ended || !tl_streq(p->domain, store->domain))) p = p->outer;
    return p;
}

void tl_versioned_unpin(const tl_versioned_kv *store)
{
    for (pin *p; (p = find_pin(store));) p->has_ended = true;
    tl_isolation_yield();
}

void tl_kv_version_drop(void *version)
{
    tl_kv_version_release(version);
}

/* A job reads the version that it first met, however long it runs. */
static tl_code version_of_job(tl_versioned_kv *store, tl_kv_version **out, tl_error *err)
{
    tl_read_set *set = store->kv.read_set;
    while (!(*out = tl_read_set_pinned(set, store->domain))) {
        tl_kv_version *loaded;
        TL_TRY(store->load(&store->kv, &loaded, err));
        TL_TRY(tl_read_set_pin(set, store->domain, loaded, tl_kv_version_drop, err));
    }
    return TL_OK;
}

typedef struct version_hold {
    tl_hold base;
    tl_kv_version *version;
} version_hold;

static tl_code end_hold(tl_hold *hold, bool *intact, tl_error *err)
{
    tl_kv_version_release(((version_hold *)hold)->version);
    free(hold);
    return TL_OK;
}

/* A read of several arrays pins one version for all of them. */
static tl_code version_of_isolation(tl_versioned_kv *store, tl_isolation *isolation,
                                    tl_kv_version **out, tl_error *err)
{
    tl_hold *hold = tl_isolation_find(isolation, store->domain);
    if (!hold) {
        TL_TRY(store->load(&store->kv, out, err));
        version_hold *made = malloc(sizeof *made);
        if (!made) {
            tl_kv_version_release(*out);
            return tl_no_memory(err);
        }
        *made = (version_hold){.base = {.end = end_hold}, .version = *out};
        hold = &made->base;
        TL_TRY(tl_isolation_add(isolation, store->domain, &hold, err));
    }
    *out = ((version_hold *)hold)->version;
    return TL_OK;
}

tl_code tl_versioned_choose(tl_versioned_kv *store, tl_kv_version **out, tl_error *err)
{
    const pin *pinned = find_pin(store);
    tl_kv_version *version = NULL;
    *out = NULL;
    if (store->kv.read_set)
        TL_TRY(version_of_job(store, &version, err));
    else if (pinned)
        version = pinned->version;
    else if (tl_isolation_current())
        TL_TRY(version_of_isolation(store, tl_isolation_current(), &version, err));
    else
        return store->load(&store->kv, out, err);
    tl_ref(&version->refs);
    *out = version;
    return TL_OK;
}

bool tl_versioned_is_pinned(const tl_kv *kv)
{
    return kv->read_set || find_pin((const tl_versioned_kv *)kv);
}

tl_code tl_versioned_isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads,
                             void *arg, tl_error *err)
{
    tl_versioned_kv *store = (tl_versioned_kv *)kv;
    if (tl_versioned_is_pinned(kv)) return reads(arg, err);
    pin own = {.outer = tl_scope_get(&pins), .domain = store->domain};
    TL_TRY(tl_versioned_choose(store, &own.version, err));
    tl_scope scope;
    tl_scope_enter(&scope, &pins, &own);
    const tl_code rc = reads(arg, err);
    tl_scope_leave(&scope);
    tl_kv_version_release(own.version);
    return rc;
}

tl_code tl_versioned_locate(tl_kv *kv, const char *path, tl_arena *arena, tl_site *out,
                            tl_error *err)
{
    *out = (tl_site){.domain = tl_arena_copy(arena, ((tl_versioned_kv *)kv)->domain),
                     .path = tl_arena_copy(arena, path)};
    return TL_OK;
}

tl_code tl_versioned_from_url(tl_arena *arena, const char *step, tl_json *spec,
                              const char **version, tl_error *err)
{
    const char *path = step + strcspn(step, ":");
    path += *path == ':';
    *version = NULL;
    if (*path == '@') {
        const size_t length = strcspn(path, "/");
        TL_TRY(tl_url_decode(arena, tl_arena_text(arena, path + 1, length - 1), version, err));
        path += length + (path[length] == '/');
    }
    TL_TRY(tl_url_decode(arena, path, &path, err));
    tl_json_set_str(arena, spec, "path", path);
    return TL_OK;
}
