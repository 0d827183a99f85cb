/* Keeps credentials for the whole process, and renews them before they expire. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/auth/search.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "runtime/wait.h"
#include "util/log.h"
#include "util/table.h"

static const double RENEW_EARLY = 900, RECHECK_SECONDS = 300, RETRY_SECONDS = 30,
                    FAILURE_SECONDS = 1;
/* Refusals cause searches that find nothing for at most one part in this many of the time. */
static const double SEARCH_SPACING = 10;

/* A copy of credentials that were found, so that requests on different cores share no lock. It is
 * under its own, and holds while the original has its revision. */
typedef struct replica {
    tl_arena arena;
    tl_credentials value;
    unsigned serial, revision;
    double renew_at;
} replica;

typedef struct tl_cached_credentials {
    replica replicas[64];
    atomic_uint revision; /* Grows, under the lock, when what a request would get changes. */
    /* One more than the epoch of the process in which a thread is finding them, or 0. */
    _Atomic uint32_t finder;
    /* Under the lock. */
    tl_arena arena;
    tl_credentials value;
    char origin[256];
    unsigned serial;
    double renew_at, usable_until;
    tl_error failure;       /* Kept briefly, for the threads that waited. */
    bool reads_anonymously; /* In spite of that failure. */
    bool are_needed;        /* There are none, and a request could not do without. */
    double heeds_need_at;   /* Until then such a request causes no search. */
} cached;

tl_code tl_credentials_prepare(tl_arena *arena, tl_credentials_source *source,
                               tl_credentials_call place, tl_error *err)
{
    static tl_table all;
    const char *type = tl_json_get_str(source->settings, "type");
    if ((!type || tl_streq(type, "default")) && !tl_json_get(source->settings, "profile"))
        source->supplier = tl_credentials_current_supplier();
    source->place = place;
    tl_json_set_str(arena, source->settings, "cloud", source->cloud->name);
    if (source->supplier.callback) {
        tl_json_set(arena, source->settings, "callback",
                    tl_json_int(arena, source->supplier.serial));
        tl_json_set_str(arena, source->settings, "callback's url", place.url);
        tl_json_set_str(arena, source->settings, "callback's endpoint", place.endpoint);
    }
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    char *key;
    TL_TRY(tl_json_deliver(&(tl_arena){0}, TL_OK, source->settings, &key, err));
    tl_lock(&all);
    tl_entry *entry = tl_table_insert(&all, key, strlen(key));
    if (entry && !entry->value) entry->value = calloc(1, sizeof(cached));
    source->cached = entry ? entry->value : NULL;
    tl_unlock(&all);
    free(key);
    return source->cached ? TL_OK : tl_no_memory(err);
}

static tl_credentials copy_of(tl_arena *arena, tl_credentials value)
{
    const char **texts[] = {&value.id, &value.secret, &value.token, &value.quota_project};
    for (size_t i = 0; i < TL_COUNT(texts); i++)
        if (*texts[i]) *texts[i] = tl_arena_copy(arena, *texts[i]);
    return value;
}

static bool is_anonymous(const tl_credentials *value)
{
    return !value->id && !value->token;
}

static bool has_credentials(const cached *c)
{
    return !c->failure.code && !is_anonymous(&c->value);
}

/* Under the lock. Takes the arena, and leaves the old one in its place. */
static void keep(cached *c, const tl_search *search, tl_arena *arena, double now)
{
    const tl_arena old = c->arena;
    c->arena = *arena;
    *arena = old;
    c->value = search->found;
    snprintf(c->origin, sizeof c->origin, "%s", tl_either(search->origin, ""));
    c->serial++;
    c->failure.code = TL_OK;
    const double expires = c->value.expires, life = expires - now;
    c->renew_at = now + (expires > 0 ? fmax(fmax(life - RENEW_EARLY, life / 2), FAILURE_SECONDS)
                                     : RECHECK_SECONDS);
    c->usable_until = expires > 0 ? fmax(expires, c->renew_at) : INFINITY;
}

static void renew(const tl_credentials_source *source, bool is_patient)
{
    cached *c = source->cached;
    tl_arena work = {0}, kept = {0};
    tl_search search = {.arena = &work, .settings = source->settings, .is_patient = is_patient};
    tl_error failure;
    const double started = tl_os_monotonic();
    tl_code rc = tl_search_run(&search, source, &failure);
    if (!rc) search.found = copy_of(&kept, search.found);
    rc = tl_arena_check(&kept, tl_arena_check(&work, rc, &failure), &failure);
    const double now = tl_os_time(),
                 rest = fmax(SEARCH_SPACING * (tl_os_monotonic() - started), FAILURE_SECONDS);
    tl_lock(c);
    c->revision++;
    const bool keeps_old =
        (rc || is_anonymous(&search.found)) && c->value.expires > 0 && now < c->usable_until;
    if (keeps_old) {
        c->renew_at = fmin(now + RETRY_SECONDS, c->usable_until); /* The old ones still work. */
    } else if (rc && rc != TL_CANCELLED) {
        c->failure = failure;
        c->value.expires = 0;
        c->reads_anonymously =
            source->may_read_anonymously && rc == TL_PERMISSION_DENIED && !search.is_from_callback;
        c->renew_at = now + (c->reads_anonymously ? RETRY_SECONDS : FAILURE_SECONDS);
        c->usable_until = c->reads_anonymously ? INFINITY : c->renew_at;
    } else if (!rc) {
        keep(c, &search, &kept, now);
    }
    if (rc != TL_CANCELLED) {
        c->are_needed = false;
        c->heeds_need_at = rc || is_patient ? now + rest : 0;
    }
    tl_unlock(c);
    tl_arena_free(&kept);
    tl_arena_free(&work);
    if (keeps_old) tl_log_info("Credentials could not be renewed, so the old ones stay in use");
}

/* Under the lock. */
static void expire(cached *c)
{
    c->renew_at = c->usable_until = 0;
    c->revision++;
}

/* Under the lock. Has the next request search again, and patiently, if there are no credentials. */
static void note_need(cached *c, double now)
{
    if (has_credentials(c) || now < c->heeds_need_at) return;
    c->are_needed = true;
    expire(c);
}

/* Under the lock. */
static tl_code hand_out(const cached *c, tl_request *request, tl_credentials *out, tl_error *err)
{
    *out = c->failure.code ? (tl_credentials){0} : copy_of(&request->arena, c->value);
    request->credentials = is_anonymous(out) ? 0 : c->serial;
    request->withheld = NULL;
    if (!c->failure.code) return TL_OK;
    if (c->reads_anonymously && !request->method) {
        request->withheld = TL_JOIN(&request->arena, c->failure.message, ". Reads are anonymous");
        return TL_OK;
    }
    if (err) *err = c->failure;
    return c->failure.code;
}

static bool hand_out_replica(const cached *c, const replica *r, double now, tl_request *request,
                             tl_credentials *out)
{
    tl_lock(r);
    const bool is_current = r->revision == c->revision && now < r->renew_at;
    if (is_current) {
        *out = copy_of(&request->arena, r->value);
        request->credentials = is_anonymous(out) ? 0 : r->serial;
        request->withheld = NULL;
    }
    tl_unlock(r);
    return is_current;
}

static void update_replica(const cached *c, replica *r, double now)
{
    replica fresh = {0};
    tl_lock(c);
    const bool is_current = !c->failure.code && now < c->renew_at;
    if (is_current) {
        fresh = (replica){.serial = c->serial, .revision = c->revision, .renew_at = c->renew_at};
        fresh.value = copy_of(&fresh.arena, c->value);
    }
    tl_unlock(c);
    if (is_current && !fresh.arena.failed) {
        tl_lock(r);
        const replica old = *r;
        *r = fresh;
        tl_unlock(r);
        fresh = old;
    }
    tl_arena_free(&fresh.arena);
}

tl_code tl_credentials_get(const tl_credentials_source *source, tl_request *request,
                           tl_credentials *out, tl_error *err)
{
    cached *c = source->cached;
    replica *own = &c->replicas[(size_t)tl_os_current_core() % TL_COUNT(c->replicas)];
    for (const uint32_t ours = tl_process_epoch() + 1;;) {
        TL_TRY(tl_work_check(err));
        const double now = tl_os_time();
        if (hand_out_replica(c, own, now, request, out)) return TL_OK;
        tl_lock(c);
        if (c->failure.code && request->method) note_need(c, now);
        const bool finding = now >= c->renew_at && atomic_exchange(&c->finder, ours) != ours;
        const bool usable = !finding && now < c->usable_until;
        const bool is_patient = c->are_needed || !is_anonymous(&c->value);
        const tl_code rc = usable ? hand_out(c, request, out, err) : TL_OK;
        tl_unlock(c);
        if (usable && !rc) update_replica(c, own, now);
        if (usable) return rc;
        if (finding) {
            renew(source, is_patient);
            c->finder = 0;
            tl_wake_all(&c->finder);
        } else {
            tl_wait(&c->finder, ours, 0.1);
        }
    }
}

tl_verdict tl_credentials_refused(const tl_credentials_source *source, tl_request *request)
{
    cached *c = source->cached;
    const double now = tl_os_time();
    tl_lock(c);
    if (!request->credentials)
        note_need(c, now);
    else if (c->serial == request->credentials && !c->failure.code)
        expire(c);
    tl_unlock(c);
    if (request->credentials) return TL_TRY_NOW;
    /* The next attempt reports a failure. */
    const tl_code rc = tl_credentials_get(source, request, &(tl_credentials){0}, NULL);
    return rc || request->credentials ? TL_TRY_NOW : TL_BY_STATUS;
}

tl_code tl_credentials_origin(const tl_credentials_source *source, tl_arena *arena,
                              const char **out, tl_error *err)
{
    tl_request write = {.method = "PUT"}; /* A read could hide a failure. */
    const tl_code rc = tl_credentials_get(source, &write, &(tl_credentials){0}, err);
    TL_TRY(tl_arena_finish(&write.arena, rc, err));
    cached *c = source->cached;
    tl_lock(c);
    *out = has_credentials(c) ? tl_arena_copy(arena, c->origin) : NULL;
    tl_unlock(c);
    return tl_arena_check(arena, TL_OK, err);
}
