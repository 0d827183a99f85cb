/* Keeps credentials for the whole process, and renews them before they expire. */
#include <math.h>
#include <stdlib.h>

#include "net/auth/auth.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "util/log.h"
#include "util/table.h"

static const double RENEW_EARLY = 900, RECHECK_SECONDS = 300, RETRY_SECONDS = 30,
                    FAILURE_SECONDS = 1;

typedef struct tl_cached_credentials {
    /* One more than the epoch of the process in which a thread is finding them, or 0. */
    _Atomic uint32_t finder;
    /* Under the lock. */
    tl_arena arena;
    tl_credentials value;
    unsigned serial;
    double renew_at, usable_until;
    tl_error failure; /* Kept briefly, for the threads that waited. */
} cached;

tl_code tl_credentials_prepare(tl_credentials_source *source, tl_error *err)
{
    static tl_table all;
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
    const char **texts[] = {&value.id, &value.secret, &value.token};
    for (size_t i = 0; i < TL_COUNT(texts); i++)
        if (*texts[i]) *texts[i] = tl_arena_copy(arena, *texts[i]);
    return value;
}

static bool is_anonymous(const tl_credentials *value)
{
    return !value->id && !value->token;
}

static void renew(const tl_credentials_source *source)
{
    cached *c = source->cached;
    tl_arena work = {0}, kept = {0};
    tl_credentials found = {0};
    tl_error failure;
    tl_code rc = source->find(&work, source->settings, &found, &failure);
    if (!rc) found = copy_of(&kept, found);
    rc = tl_arena_check(&kept, tl_arena_finish(&work, rc, &failure), &failure);
    const double now = tl_os_time(), life = found.expires - now;
    tl_lock(c);
    const bool keeps_old =
        (rc || is_anonymous(&found)) && c->value.expires > 0 && now < c->usable_until;
    if (keeps_old) {
        c->renew_at = fmin(now + RETRY_SECONDS, c->usable_until); /* The old ones still work. */
    } else if (rc && rc != TL_CANCELLED) {
        c->failure = failure;
        c->value.expires = 0;
        c->renew_at = c->usable_until = now + FAILURE_SECONDS;
    } else if (!rc) {
        const tl_arena old = c->arena;
        c->arena = kept;
        kept = old;
        c->value = found;
        c->serial++;
        c->failure.code = TL_OK;
        c->renew_at =
            now + (found.expires > 0 ? fmax(fmax(life - RENEW_EARLY, life / 2), FAILURE_SECONDS)
                                     : RECHECK_SECONDS);
        c->usable_until = found.expires > 0 ? fmax(found.expires, c->renew_at) : INFINITY;
    }
    tl_unlock(c);
    tl_arena_free(&kept);
    if (keeps_old) tl_log_info("Credentials could not be renewed, so the old ones stay in use");
}

tl_code tl_credentials_get(const tl_credentials_source *source, tl_request *request,
                           tl_credentials *out, tl_error *err)
{
    cached *c = source->cached;
    for (const uint32_t ours = tl_process_epoch() + 1;;) {
        TL_TRY(tl_work_check(err));
        const double now = tl_os_time();
        tl_lock(c);
        const bool finding = now >= c->renew_at && atomic_exchange(&c->finder, ours) != ours;
        const bool usable = !finding && now < c->usable_until;
        const tl_code rc = c->failure.code;
        if (usable && rc && err) *err = c->failure;
        if (usable && !rc) {
            *out = copy_of(&request->arena, c->value);
            request->credentials = is_anonymous(out) ? 0 : c->serial;
        }
        tl_unlock(c);
        if (usable) return rc;
        if (finding) {
            renew(source);
            c->finder = 0;
            tl_wake_all(&c->finder);
        } else {
            tl_wait(&c->finder, ours, 0.1);
        }
    }
}

tl_verdict tl_credentials_refused(const tl_credentials_source *source, const tl_request *request)
{
    cached *c = source->cached;
    if (!request->credentials) return TL_BY_STATUS;
    tl_lock(c);
    if (c->serial == request->credentials && !c->failure.code) c->renew_at = c->usable_until = 0;
    tl_unlock(c);
    return TL_TRY_NOW;
}

static void release_request(void *request)
{
    tl_request_release(request);
    free(request);
}

tl_code tl_credentials_request(tl_arena *arena, tl_client *client, const tl_request *request,
                               tl_request **sent, tl_error *err)
{
    *sent = malloc(sizeof **sent);
    if (!*sent) return tl_no_memory(err);
    **sent = *request;
    TL_TRY(tl_arena_check(arena, tl_arena_adopt(arena, *sent, release_request, err), err));
    (*sent)->brief = (*sent)->is_confidential = true;
    return tl_http_send(client, *sent, 1, err);
}
