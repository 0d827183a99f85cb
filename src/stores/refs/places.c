/* Follows addresses that are stored in a file, as far as the user allows. */
#include "stores/refs/places.h"

#include "kv/read_set.h"
#include "kv/safe.h"
#include "platform/file.h"

#define FILE_SCHEME "file://"

typedef struct place {
    const tl_kvstore *store;
    const char *start; /* Of the addresses that lead here, as `plain` spells them. May be NULL. */
    const char *real;  /* Of a local place that exists: its path without links. */
    bool is_moved;
} place;

/* The holder's folder is the first. */
struct tl_places {
    size_t count;
    place list[];
};

static tl_code check_place(const tl_json *value, tl_error *err)
{
    const char *text = tl_json_str(value);
    if (!text || !*text || strchr("{\"", *text)) return tl_invalid(err, "Expected a path or a URL");
    /* Specs and messages show the resource as it is. */
    const char *host = tl_is_web_url(text) ? strchr(text, '/') + 2 : "";
    return host[strcspn(host, "@/")] == '@' || strchr(host, '?')
               ? tl_invalid(err, "The URL of a place cannot have a user or a query")
               : TL_OK;
}

static tl_code check_places(const tl_json *value, const char *name, tl_json_kind kind,
                            tl_error *err)
{
    const tl_json *places = tl_json_get(value, name);
    tl_code rc = TL_OK;
    if (places && places->kind != kind)
        rc = tl_json_expected(places, kind == TL_JSON_ARRAY ? "array" : "object", err);
    for (size_t i = 0; !rc && i < tl_json_count(places); i++)
        rc = check_place(tl_json_at(places, i), err);
    return tl_json_in(name, rc, err);
}

static tl_code configure(void *state, const tl_json *value, tl_error *err)
{
    TL_TRY(tl_json_check_members(value, TL_NAMES("allow", "moved"), err));
    TL_TRY(check_places(value, "allow", TL_JSON_ARRAY, err));
    return check_places(value, "moved", TL_JSON_OBJECT, err);
}

const tl_resource_type tl_referenced_places = {.name = "referenced_places",
                                               .defaults = "{\"allow\":[],\"moved\":{}}",
                                               .state_size = 1,
                                               .configure = configure,
                                               .ours = true};

static const char *without_secrets(tl_arena *arena, const char *url)
{
    if (!tl_is_web_url(url)) return url;
    const char *user = strchr(url, '/') + 2, *host = user;
    for (const char *at = user; *at && !strchr("/?#", *at); at++)
        if (*at == '@') host = at + 1;
    return tl_arena_printf(arena, "%.*s%.*s", (int)(user - url), url, (int)strcspn(host, "?#"),
                           host);
}

tl_code tl_address_of(tl_arena *arena, const tl_kvstore *store, const char **out, tl_error *err)
{
    char *url;
    TL_TRY(tl_kvstore_url(store, &url, err));
    *out = without_secrets(arena, tl_arena_copy(arena, url));
    tl_free(url);
    return tl_is_web_url(*out) ? TL_OK : tl_url_decode(arena, *out, out, err);
}

/* An address without escapes, and a local one without a scheme. NULL if it has a query. */
static const char *plain(tl_arena *arena, const char *address)
{
    if (tl_starts_with(address, FILE_SCHEME)) return address + strlen(FILE_SCHEME);
    if (tl_starts_with(address, "gcs://")) return tl_arena_printf(arena, "gs%s", address + 3);
    return tl_is_web_url(address) && tl_url_decode(arena, address, &address, NULL) ? NULL : address;
}

static bool is_local(const tl_kvstore *store)
{
    return store->kv->ops->base_of;
}

/* Where a path of a local store leads. NULL, with `*cause`, if that is nowhere. */
static const char *real_path(tl_arena *arena, const tl_kv *kv, const char *path, int *cause)
{
    char real[TL_OS_MAX_PATH];
    const char *base = kv->ops->base_of(kv, &path);
    *cause = tl_os_realpath(tl_arena_printf(arena, "%s%s", base, path), real);
    return *cause ? NULL : tl_arena_copy(arena, real);
}

/* `old` is the start of the addresses of files that were moved to the store, or NULL. */
static void add_place(tl_arena *arena, tl_places *places, const tl_kvstore *store, const char *old)
{
    const char *address = old;
    if (!old && tl_address_of(arena, store, &address, NULL)) address = NULL;
    places->list[places->count++] = (place){
        .store = store,
        .start = address ? plain(arena, address) : NULL,
        .real = is_local(store) ? real_path(arena, store->kv, store->path, &(int){0}) : NULL,
        .is_moved = old};
}

static tl_code add_named(tl_arena *arena, tl_places *places, const tl_json *named,
                         tl_context *context, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(named); i++) {
        tl_kvstore *store;
        TL_TRY(tl_json_in(tl_referenced_places.name,
                          tl_kvstore_open(tl_json_at(named, i)->text, context, &store, err), err));
        const tl_code rc = tl_kvstore_keep(arena, store, err);
        tl_kvstore_release(store);
        TL_TRY(rc);
        tl_read_set_attach(tl_context_read_set(context), store);
        add_place(arena, places, store,
                  named->kind == TL_JSON_OBJECT ? tl_json_key(named, i) : NULL);
    }
    return TL_OK;
}

tl_code tl_places_open(tl_arena *arena, const tl_kvstore *holder, const tl_json *spec,
                       const tl_places **out, tl_error *err)
{
    tl_context *context = holder->kv->context;
    tl_resource *resource;
    TL_TRY(tl_context_resolve(arena, context, &tl_referenced_places,
                              tl_json_get(spec, tl_referenced_places.name), &resource, err));
    const tl_json *named = holder->kv->safe ? NULL : resource->value;
    const tl_json *moved = tl_json_get(named, "moved"), *allowed = tl_json_get(named, "allow");
    tl_places *places = tl_arena_zeroed(
        arena,
        sizeof *places + (1 + tl_json_count(moved) + tl_json_count(allowed)) * sizeof(place));
    if (!(*out = places)) return tl_no_memory(err);
    const char *slash = strrchr(holder->path, '/');
    const size_t length = slash ? (size_t)(slash + 1 - holder->path) : 0;
    const tl_kvstore *folder;
    TL_TRY(tl_kvstore_at(arena, holder, tl_arena_text(arena, holder->path, length), &folder, err));
    add_place(arena, places, folder, NULL);
    TL_TRY(add_named(arena, places, moved, context, err));
    return tl_arena_check(arena, add_named(arena, places, allowed, context, err), err);
}

/* What follows `start` in the address, if that is the same file or lies in that folder. */
static const char *below(const char *start, const char *address)
{
    if (!start || !tl_starts_with(address, start)) return NULL;
    const char *rest = address + strlen(start);
    return *rest == '/' ? rest + 1 : !*rest || !*start || rest[-1] == '/' ? rest : NULL;
}

/* Some servers take a backslash for a slash, and ignore what follows a semicolon. */
static bool climbs(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at++)
        if ((at == path || strchr("/\\", at[-1])) && strchr("/\\;", at[2])) return true;
    return false;
}

/* The place that an address names by its spelling, or NULL. The longest start that has been moved
 * counts first. */
static const place *place_named(const tl_places *places, const char *address, const char **rest)
{
    const place *found = NULL, *const end = places->list + places->count;
    for (const place *p = places->list; p < end; p++)
        if (p->is_moved && below(p->start, address) &&
            (!found || strlen(p->start) > strlen(found->start)))
            found = p;
    if (!found && *address != '/' && !strstr(address, "://")) {
        while (tl_starts_with(address, "./")) address += 2;
        *rest = address;
        return places->list;
    }
    for (const place *p = places->list; p < end && !found; p++)
        if (below(p->start, address)) found = p;
    if (found) *rest = below(found->start, address);
    return found;
}

static const char *path_in(tl_arena *arena, const place *p, const char *rest)
{
    const char *path = p->store->path;
    const bool needs_slash = *rest && *path && !tl_ends_with(path, "/");
    return tl_arena_printf(arena, "%s%s%s", path, needs_slash ? "/" : "", rest);
}

static tl_code refuse(const tl_places *places, tl_arena *arena, const char *address, tl_error *err)
{
    const tl_json_text shown = tl_json_show(tl_json_string(arena, without_secrets(arena, address)));
    if (places->list->store->kv->safe)
        return tl_unsafe(err, "it refers to %s, which is outside its folder", shown.text);
    return tl_fail(err, TL_PERMISSION_DENIED,
                   "It refers to %s, which is outside its folder. To follow that, name the place "
                   "with --allow, or in the context as {\"%s\": {\"allow\": [PLACE]}}",
                   shown.text, tl_referenced_places.name);
}

/* Local paths are judged by where they really lead, whatever their dots and links. */
static tl_code find_local(const tl_places *places, tl_arena *arena, const char *address,
                          const place *named, const char *rest, const tl_kvstore **out,
                          tl_error *err)
{
    const place *const end = places->list + places->count, *any = named ? named : places->list;
    while (any < end && !is_local(any->store)) any++;
    if (any == end) return refuse(places, arena, address, err);
    int cause;
    const char *path = named ? path_in(arena, named, rest) : rest;
    const char *real = real_path(arena, any->store->kv, path, &cause);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    for (const place *p = places->list; real && p < end; p++)
        if (below(p->real, real)) return tl_kvstore_at(arena, p->store, real, out, err);
    if (real || !named || climbs(rest)) return refuse(places, arena, address, err);
    return tl_fail_os(err, cause, "It refers to %s, which cannot be opened",
                      tl_json_show(tl_json_string(arena, path)).text);
}

tl_code tl_places_find(const tl_places *places, tl_arena *arena, const char *address,
                       const tl_kvstore **out, bool *is_moved, tl_error *err)
{
    const char *spelled = plain(arena, address), *rest = spelled;
    if (!spelled)
        return tl_fail(err, TL_UNIMPLEMENTED, "It refers to a URL with a query or a fragment");
    const place *named = place_named(places, spelled, &rest);
    if (is_moved) *is_moved = named && named->is_moved;
    if (named ? is_local(named->store) : *spelled == '/')
        return find_local(places, arena, address, named, rest, out, err);
    if (!named || *rest == '/' || climbs(rest)) return refuse(places, arena, address, err);
    return tl_kvstore_at(arena, named->store, path_in(arena, named, rest), out, err);
}
