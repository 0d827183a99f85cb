/* Shows that the holder of a claim is alive, and judges whether another is.
 *
 * A claim names its holder's process, which is enough on the same host. For other hosts a thread
 * rewrites the key "lease-OWNER" beside the claim. A job that is short never writes it.
 */
#include <stdio.h>
#include <stdlib.h>

#include "ops/output/output.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "platform/process.h"
#include "platform/thread.h"
#include "util/log.h"

double tl_claim_lease_seconds = 30;
enum { RENEWALS_PER_LEASE = 6, LOOKS_PER_LEASE = 30 };

typedef struct lease_key {
    char text[32];
} lease_key;

static lease_key key_of(const char *owner)
{
    lease_key key;
    snprintf(key.text, sizeof key.text, "lease-%s", owner);
    return key;
}

typedef struct lease {
    struct lease *next;
    lease_key key;
    unsigned epoch;
    tl_kvstore *folder;
    double pause;
    tl_os_thread thread;
    bool has_thread;
    tl_work work;
    _Atomic uint32_t has_ended, is_quiet;
} lease;

static lease *leases; /* Of this process. Under their lock. */

/* Called with the lock. */
static lease **find_lease(const char *owner)
{
    lease **link = &leases;
    const lease_key key = key_of(owner);
    while (*link &&
           !((*link)->epoch == tl_process_epoch() && tl_streq((*link)->key.text, key.text)))
        link = &(*link)->next;
    return link;
}

/* A renewal that fails costs nothing but the lease. */
static void *renew(void *arg)
{
    lease *self = arg;
    tl_work_enter(&self->work);
    for (double due = tl_os_monotonic() + self->pause; !self->has_ended;) {
        const double left = due - tl_os_monotonic();
        if (left > 0) {
            tl_os_wait(&self->has_ended, 0, left);
            continue;
        }
        char text[32];
        snprintf(text, sizeof text, "%llde-3", (long long)(1e3 * tl_os_time()));
        const tl_code rc = tl_kv_put(self->folder, self->key.text, text, strlen(text), NULL,
                                     &(tl_generation){0}, &(tl_error){0});
        tl_log(rc && !self->has_ended ? TL_LOG_INFO : TL_LOG_DEBUG, "Renewing the lease %s: %s",
               tl_kv_show(self->folder, self->key.text).text, tl_code_name(rc));
        due = tl_os_monotonic() + self->pause;
    }
    self->is_quiet = 1;
    tl_os_wake_all(&self->is_quiet);
    return NULL;
}

tl_code tl_holder_begin(const tl_output *o, tl_error *err)
{
    lease *self = malloc(sizeof *self);
    if (!self) return tl_no_memory(err);
    *self = (lease){.key = key_of(o->owner),
                    .epoch = tl_process_epoch(),
                    .folder = tl_kvstore_retain(o->work),
                    .pause = tl_claim_lease_seconds / RENEWALS_PER_LEASE};
    self->has_thread =
        !tl_os_thread_start((tl_os_thread_options){.run = renew, .arg = self}, &self->thread);
    tl_lock(&leases);
    self->next = leases;
    leases = self;
    tl_unlock(&leases);
    return TL_OK;
}

void tl_holder_end(const char *owner)
{
    if (!tl_is_output_id(owner)) return;
    tl_lock(&leases);
    lease **link = find_lease(owner), *self = *link;
    if (self) *link = self->next;
    tl_unlock(&leases);
    if (!self) return;
    self->has_ended = 1;
    tl_os_wake_all(&self->has_ended);
    tl_blocking_begin(); /* A renewal under way may need the pool. */
    /* One that is cancelled may still arrive, after the job has tidied up. So it has some time. */
    const double end = tl_os_monotonic() + self->pause;
    for (double left; self->has_thread && !self->is_quiet && (left = end - tl_os_monotonic()) > 0;)
        tl_os_wait(&self->is_quiet, 0, left);
    self->work.cancelled = true;
    if (self->has_thread) tl_os_thread_join(self->thread);
    tl_blocking_end();
    tl_kvstore_release(self->folder);
    free(self);
}

const tl_json *tl_holder_to_json(tl_arena *arena)
{
    tl_os_process self;
    char host[256];
    tl_json *holder = tl_json_object(arena);
    tl_os_this_process(&self);
    tl_os_host_name(host, sizeof host);
    for (char *at = host; *at; at++)
        if (*at < ' ' || *at > '~') *at = '?';
    tl_json_set_str(arena, holder, "host", host);
    tl_json_set(arena, holder, "pid", tl_json_int(arena, self.id));
    tl_json_set_str(arena, holder, "pid_space", self.space);
    tl_json_set(arena, holder, "pid_start", tl_json_int(arena, self.start));
    tl_json_set(arena, holder, "time", tl_json_double(arena, tl_os_time()));
    return holder;
}

static tl_os_process_state state_of(const tl_json *holder)
{
    tl_os_process process = {0};
    const char *space = tl_json_get_str(holder, "pid_space");
    snprintf(process.space, sizeof process.space, "%s", space ? space : "");
    tl_json_to_int(tl_json_get(holder, "pid"), &process.id);
    tl_json_to_int(tl_json_get(holder, "pid_start"), &process.start);
    return tl_os_process_state_of(&process);
}

/* When the holder last gave a sign of life, by its own clock. */
static tl_code last_renewal(const tl_output *o, double *out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json;
    double claimed = 0, renewed = 0;
    const tl_code rc = tl_read_json(&arena, o->work, key_of(o->claim.owner).text, &json, NULL, err);
    tl_json_to_double(tl_json_get(tl_json_get(o->claim.json, "holder"), "time"), &claimed);
    if (!rc) tl_json_to_double(json, &renewed);
    *out = renewed > claimed ? renewed : claimed;
    return tl_arena_finish(&arena, rc == TL_DATA_LOSS ? TL_OK : rc, err);
}

/* A process that runs but does not renew has lost touch with the claim, as after a failed release.
 * Another host's clock may be off, so a lease that seems to have run out is still watched for as
 * long as one renewal takes, unless it is so old that no clock explains it. */
tl_code tl_holder_is_live(const tl_output *o, bool *out, tl_error *err)
{
    enum { MOST_SKEW = 900 };
    tl_lock(&leases);
    const bool is_here = *find_lease(o->claim.owner);
    tl_unlock(&leases);
    const tl_os_process_state state = state_of(tl_json_get(o->claim.json, "holder"));
    *out = is_here || state == TL_PROCESS_STOPPED;
    if (*out || state == TL_PROCESS_SELF || state == TL_PROCESS_ENDED) return TL_OK;
    double first, latest;
    TL_TRY(last_renewal(o, &first, err));
    double left = first + tl_claim_lease_seconds - tl_os_time();
    *out = state == TL_PROCESS_RUNNING && left > 0;
    if (*out || left < -MOST_SKEW) return TL_OK;
    const double least = 1.5 * tl_claim_lease_seconds / RENEWALS_PER_LEASE;
    left = left < least ? least : left > tl_claim_lease_seconds ? tl_claim_lease_seconds : left;
    tl_log_info("Waiting up to %.0f s to see whether the lease on %s is renewed", left,
                tl_kv_show(o->target, "").text);
    for (const double end = tl_os_monotonic() + left; !*out && tl_os_monotonic() < end;) {
        TL_TRY(tl_work_sleep(tl_claim_lease_seconds / LOOKS_PER_LEASE, err));
        TL_TRY(last_renewal(o, &latest, err));
        *out = latest > first;
        /* tl_output_inspect reads a changed claim again. */
        const tl_code rc = tl_output_check(o, err);
        if (rc) return rc == TL_ABORTED ? TL_OK : rc;
    }
    return TL_OK;
}
