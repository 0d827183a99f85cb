/* Virtual chunks: ranges of files outside the repository, which must not have changed. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "platform/lock.h"
#include "stores/icechunk/parts.h"
#include "stores/refs/places.h"
#include "stores/refs/refs.h"

#define NAMED_CONTAINER "vcc://"

/* Where one location leads. */
typedef struct followed {
    const tl_kvstore *store;
    bool is_moved;
    tl_validator
        first; /* Under its lock: the file as a reference without a checksum first saw it. */
} followed;

typedef struct expectation {
    tl_referenced_file base;
    const tl_icechunk_ref *ref;
    followed *file;
} expectation;

/* Replaces the name of a container with the prefix that the configuration gives it. */
static tl_code expand_container(tl_icechunk *db, tl_arena *arena, const char **location,
                                tl_error *err)
{
    const char *name = *location + strlen(NAMED_CONTAINER), *rest = name + strcspn(name, "/");
    const tl_icechunk_repo *repo;
    name = tl_arena_text(arena, name, (size_t)(rest - name));
    TL_TRY(tl_icechunk_repo_load(db, arena, &repo, err));
    const tl_flex containers =
        repo ? tl_flex_get(tl_icechunk_repo_config(repo), TL_ICECHUNK_CONTAINERS) : (tl_flex){0};
    for (int64_t i = 0; *rest && i < tl_flex_count(containers); i++) {
        const tl_flex container = tl_flex_at(containers, i);
        const char *prefix = tl_flex_text(tl_flex_get(container, "url_prefix"));
        if (!prefix || !tl_streq(name, tl_flex_text(tl_flex_get(container, "name")))) continue;
        *location = tl_arena_printf(arena, "%s%s", prefix, rest + tl_ends_with(prefix, "/"));
        return TL_OK;
    }
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "It refers to the virtual chunk container %s, which the repository's "
                   "configuration lacks",
                   tl_json_show(tl_json_string(arena, name)).text);
}

/* Called with the latch. */
static tl_code resolve(tl_icechunk *db, tl_arena *arena, const char *location, followed *out,
                       tl_error *err)
{
    if (!db->places) {
        const tl_kvstore *holder;
        const tl_places *places;
        TL_TRY(tl_kvstore_at(&db->followed_arena, db->base,
                             tl_arena_printf(arena, "%s" TL_ICECHUNK_REPO, db->base->path), &holder,
                             err));
        TL_TRY(tl_arena_check(arena, TL_OK, err));
        TL_TRY(tl_places_open(&db->followed_arena, holder, db->kv.spec, &places, err));
        db->places = places;
    }
    if (tl_starts_with(location, NAMED_CONTAINER))
        TL_TRY(expand_container(db, arena, &location, err));
    if (!tl_is_web_url(location) && !strpbrk(location, "?#"))
        TL_TRY(tl_url_decode(arena, location, &location, err));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_places_find(db->places, arena, location, &out->store, &out->is_moved, err));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_kvstore_keep(&db->followed_arena, out->store, err);
}

static followed *recall(tl_icechunk *db, const char *location)
{
    tl_lock(&db->followed);
    const tl_entry *entry = tl_table_find(&db->followed, location, strlen(location));
    followed *found = entry ? entry->value : NULL;
    tl_unlock(&db->followed);
    return found;
}

static tl_code remember(tl_icechunk *db, const char *location, followed **out, tl_error *err)
{
    tl_arena arena = {0};
    followed found = {0};
    TL_TRY(tl_arena_finish(&arena, resolve(db, &arena, location, &found, err), err));
    if (!(*out = tl_arena_zeroed(&db->followed_arena, sizeof found))) return tl_no_memory(err);
    **out = found;
    tl_lock(&db->followed);
    tl_entry *entry = tl_table_insert(&db->followed, location, strlen(location));
    if (entry) entry->value = *out;
    tl_unlock(&db->followed);
    return entry ? TL_OK : tl_no_memory(err);
}

static tl_code find_file(tl_icechunk *db, const char *location, followed **out, tl_error *err)
{
    if ((*out = recall(db, location))) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_latch_take(&db->following, err));
    const tl_code rc = (*out = recall(db, location)) ? TL_OK : remember(db, location, out, err);
    tl_latch_give(&db->following);
    return rc;
}

static tl_bytes unquoted(const char *text, size_t length)
{
    if (length >= 2 && text[0] == 'W' && text[1] == '/') return unquoted(text + 2, length - 2);
    const bool is_quoted = length >= 2 && *text == '"' && text[length - 1] == '"';
    return (tl_bytes){text + is_quoted, (int64_t)length - (is_quoted ? 2 : 0)};
}

/* A service's generation is a zero byte and the reply's ETag, unless it has versions of its own.
 * The result is NULL if it is not. */
static tl_bytes etag_of(const tl_kvstore *store, const tl_object *file)
{
    const tl_generation *generation = &file->generation;
    const char *text = generation->bytes + 1;
    if (!tl_kv_is_service(store) || generation->length < 3 || generation->bytes[0] ||
        (*text != '"' && !tl_starts_with(text, "0x")))
        return (tl_bytes){0};
    return unquoted(text, generation->length - 1u);
}

/* Icechunk makes up a local file's ETag: its inode, its time in microseconds and its size. */
static bool has_local_etag(const tl_object *file, tl_bytes etag)
{
    char *end = memchr(etag.data, '-', (size_t)etag.size);
    const double time = end ? 1e-6 * (double)strtoull(end + 1, &end, 16) : 0;
    return end && *end == '-' && strtoull(end + 1, NULL, 16) == (uint64_t)file->size &&
           fabs(file->modified - time) < 2e-6;
}

static tl_code check_first_sight(const expectation *e, const tl_object *file, tl_error *err)
{
    tl_lock(e->file);
    if (!e->file->first.generation.length) e->file->first = tl_validator_of(file);
    const tl_validator first = e->file->first;
    tl_unlock(e->file);
    return tl_file_check_unchanged(e->base.store, file, &first.generation, first.size, err);
}

/* A copy in another place has another time and ETag. */
static tl_code check_file(const tl_referenced_file *base, const tl_object *file, tl_error *err)
{
    const expectation *e = (const expectation *)base;
    const tl_icechunk_ref *ref = e->ref;
    if (e->file->is_moved || (!ref->etag && !ref->modified)) return check_first_sight(e, file, err);
    bool is_known = file->modified > 0, is_same = file->modified < ref->modified + 1e-6;
    if (ref->etag) {
        const tl_bytes then = unquoted(ref->etag, strlen(ref->etag)),
                       now = etag_of(base->store, file);
        is_known = now.data || !tl_kv_is_service(base->store);
        is_same = now.data ? now.size == then.size && !memcmp(now.data, then.data, (size_t)now.size)
                           : has_local_etag(file, then);
    }
    if (is_known && is_same) return TL_OK;
    if (is_known)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "%s has changed since the virtual chunk was committed",
                       tl_kv_show(base->store, "").text);
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "Cannot tell whether %s has changed since the virtual chunk was committed: its "
                   "store gives no %s",
                   tl_kv_show(base->store, "").text, ref->etag ? "ETag" : "time");
}

tl_code tl_icechunk_follow(tl_icechunk *db, const tl_icechunk_ref *ref, tl_access access,
                           tl_object **out, tl_error *err)
{
    expectation e = {.base = {.check = check_file}, .ref = ref};
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_code rc = find_file(db, ref->location, &e.file, err);
    if (!rc) {
        e.base.store = e.file->store;
        const tl_reference range = {.file = &e.base, .offset = ref->offset, .size = ref->size};
        rc = tl_reference_open(&range, access, out, err);
    }
    tl_scope_switch(scope);
    return rc;
}

tl_code tl_icechunk_location_of(tl_arena *arena, const tl_kvstore *store, const char **out,
                                tl_error *err)
{
    tl_builder escaped = {0};
    TL_TRY(tl_address_of(arena, store, out, err));
    if (!tl_is_web_url(*out)) {
        tl_url_append(&escaped, *out);
        *out = tl_builder_keep(&escaped, arena);
    }
    return tl_arena_check(
        arena, tl_icechunk_check_text(*out, "the location of a virtual chunk", err), err);
}

static tl_code make_value(tl_kv *kv, tl_arena *arena, const tl_kvstore *store,
                          const tl_object *file, tl_icechunk_ref *ref, tl_object **out,
                          tl_error *err)
{
    const tl_bytes etag = etag_of(store, file);
    TL_TRY(tl_icechunk_location_of(arena, store, &ref->location, err));
    if (etag.data)
        ref->etag = tl_arena_printf(arena, "\"%.*s\"", (int)etag.size, etag.data);
    else
        ref->modified = (uint32_t)fmin(ceil(file->modified), UINT32_MAX);
    if (ref->etag) TL_TRY(tl_icechunk_check_text(ref->etag, "an ETag", err));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_icechunk_value_open((tl_icechunk *)kv, ref, out, err);
}

tl_code tl_icechunk_virtual_value(tl_kv *kv, const tl_kvstore *store, const tl_object *file,
                                  int64_t offset, int64_t size, tl_object **out, tl_error *err)
{
    tl_arena arena = {0};
    tl_icechunk_ref ref = {.kind = TL_ICECHUNK_VIRTUAL, .offset = offset, .size = size};
    *out = NULL;
    const tl_code rc = make_value(kv, &arena, store, file, &ref, out, err);
    tl_arena_free(&arena);
    return rc;
}
