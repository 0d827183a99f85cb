/* Keeps conditional changes right on S3 servers that ignore, reject or misread conditions.
 *
 * The process tests each bucket once. Where conditions are ignored, its own writers take turns at a
 * key and check beforehand. That does not keep other processes out, so a change that builds on the
 * stored value is refused, unless the user vouches that there are none. Two kinds still go ahead:
 * creating a key, and replacing what the process itself stored on a condition, since any other
 * process is refused that. A server that answers "not implemented" to a condition is sent none from
 * then on, and counts as one that ignores it.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "stores/remote/s3/s3.h"
#include "util/log.h"

/* A new value up to this size is cheap enough to send again, as the test of the server. */
#define SMALL_VALUE (64 * TL_KIB)
enum { EXCLUSIVE = -1 };
/* The counts of false refusals at which bare ETags are tried, and given up. The first refusal could
 * be the work of a rival. */
enum { TRY_BARE_ETAGS = 2, RESTORE_QUOTES = 5 };
static const double POLL_SECONDS = 0.002;
static const char TEST_LOCK[] = ""; /* No key is empty. */

/* ---- Locks on keys ---- */

/* A forked child holds none of its parent's locks, and is another writer. */
static struct tl_s3_keys *enter(tl_s3_server *server, const char *key)
{
    struct tl_s3_keys *keys =
        &server->keys[(tl_table_hash(key, strlen(key)) >> 48) % TL_COUNT(server->keys)];
    tl_lock(keys);
    if (keys->epoch == tl_process_epoch()) return keys;
    keys->epoch = tl_process_epoch();
    tl_table_clear(&keys->locks, NULL);
    tl_table_clear(&keys->own_writes, NULL);
    return keys;
}

static void remove_entry(tl_table *table, tl_entry *entry)
{
    if (entry) tl_table_detach(table, entry);
    free(entry);
}

static tl_code lock_key(tl_s3_server *server, const char *key, bool exclusive, tl_error *err)
{
    for (tl_log_wait wait = {0};;) {
        struct tl_s3_keys *keys = enter(server, key);
        const bool is_new = !tl_table_find(&keys->locks, key, strlen(key));
        tl_entry *entry = tl_table_insert(&keys->locks, key, strlen(key));
        const bool taken = entry && (is_new || (!exclusive && entry->cost != EXCLUSIVE));
        if (taken) entry->cost = exclusive ? EXCLUSIVE : is_new ? 1 : entry->cost + 1;
        tl_unlock(keys);
        if (!entry) return tl_no_memory(err);
        if (taken) return TL_OK;
        if (*key) tl_log_waiting(&wait, "this process's other writers of \"%s\"", key);
        TL_TRY(tl_work_sleep(POLL_SECONDS, err));
    }
}

static void unlock_key(tl_s3_server *server, const char *key)
{
    struct tl_s3_keys *keys = enter(server, key);
    tl_entry *entry = tl_table_find(&keys->locks, key, strlen(key));
    if (entry && --entry->cost <= 0) remove_entry(&keys->locks, entry);
    tl_unlock(keys);
}

/* ---- Testing the server ---- */

static const char *noun_for(tl_s3_operation operation)
{
    return operation == TL_S3_DELETE  ? "deletions"
           : operation == TL_S3_PARTS ? "uploads in parts"
                                      : "writes";
}

static const char *verb_for(const tl_s3_server *server, tl_s3_operation operation,
                            tl_s3_finding finding)
{
    if (server->rejects[operation][false] || server->rejects[operation][true])
        return "does not implement";
    return finding == TL_S3_IGNORED ? "ignores" : "may ignore";
}

static void log_finding(const tl_s3 *self, tl_s3_operation operation, tl_s3_finding finding)
{
    tl_log(finding == TL_S3_ENFORCED ? TL_LOG_DEBUG : TL_LOG_INFO,
           "The server of %s %s the conditions of %s", self->remote.kv.shown,
           finding == TL_S3_ENFORCED ? "enforces" : verb_for(self->server, operation, finding),
           noun_for(operation));
}

static bool creates(const tl_remote_change *change)
{
    return tl_generation_equal(change->if_equal, &tl_no_value);
}

/* Whether a change that creates a key may be an update, which found that it had no value. */
static bool may_be_update(const tl_s3_server *server, const tl_remote_change *change)
{
    return server->has_admitted_updates && !(change->upload && change->upload->is_only_creation);
}

/* Sends the change with its condition, and notes it if the server does not implement that. */
static tl_code send_noting(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change,
                           tl_error *err)
{
    tl_s3_server *server = self->server;
    const tl_code rc = tl_s3_send(self, operation, change, err);
    if (!rc || !change->is_unimplemented) return rc;
    server->rejects[operation][creates(change)] = true;
    if (atomic_exchange(&server->findings[operation], TL_S3_IGNORED) != TL_S3_IGNORED)
        log_finding(self, operation, TL_S3_IGNORED);
    return rc;
}

static tl_code send_plain(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change,
                          tl_error *err)
{
    const tl_generation *if_equal = change->if_equal;
    change->if_equal = NULL;
    const tl_code rc = tl_s3_send(self, operation, change, err);
    change->if_equal = if_equal;
    return rc;
}

/* Sends the change under another condition, or with `if_equal` NULL under none. */
static tl_code try_with(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change,
                        const tl_generation *if_equal, bool *refused, tl_error *err)
{
    tl_remote_change trial = {.key = change->key,
                              .lineage = change->lineage,
                              .value = change->value,
                              .if_equal = if_equal};
    const tl_code rc = send_noting(self, operation, &trial, err);
    *refused = !rc && trial.outcome != TL_CHANGED;
    if (!rc && !*refused) change->result = trial.result;
    return tl_arena_finish(&trial.arena, trial.is_unimplemented ? TL_OK : rc, err);
}

static tl_generation stale_generation(void)
{
    return tl_generation_of_text("\"0123456789abcdef0123456789abcdef\"");
}

/* The key has the change's value, so an upload that gets through alters nothing. */
static tl_code test_on_stored(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change,
                              tl_s3_finding *out, tl_error *err)
{
    const tl_generation stale = stale_generation();
    bool refused;
    tl_code rc = try_with(self, operation, change, &stale, &refused, err);
    if (refused && operation != TL_S3_DELETE)
        rc = try_with(self, operation, change, &tl_no_value, &refused, err);
    if (rc && rc != TL_UNIMPLEMENTED) return rc;
    *out = refused ? TL_S3_ENFORCED : TL_S3_IGNORED;
    return TL_OK;
}

/* Such a bucket would keep a deleted key's value, with Object Lock perhaps for years. */
static bool is_versioned(tl_s3 *self)
{
    tl_request request = {.target = "/?versioning=", .brief = true};
    const tl_json *about;
    const bool versioned = !tl_http_send(&self->remote.client, &request, 1, NULL) &&
                           !tl_request_xml(&request, "VersioningConfiguration", &about, NULL) &&
                           tl_json_get(about, "Status");
    tl_request_release(&request);
    return versioned;
}

/* Deletes the key before it exists, so as never to make one that it cannot remove. */
static tl_code test_on_temporary(tl_s3 *self, tl_s3_operation operation, const char *key,
                                 tl_s3_finding *out, tl_error *err)
{
    const tl_generation stale = stale_generation();
    tl_remote_change change = {.key = key, .value = tl_text_segment("test")};
    bool refused;
    TL_TRY(try_with(self, TL_S3_DELETE, &change, NULL, &refused, err));
    tl_code rc = TL_OK;
    /* A deletion is unsafe too if a stale write can bring the key back. */
    if (operation == TL_S3_DELETE) rc = try_with(self, TL_S3_PUT, &change, &stale, &refused, err);
    if (!rc && operation == TL_S3_DELETE && !refused) {
        *out = TL_S3_IGNORED;
    } else if (!rc) {
        rc = try_with(self, TL_S3_PUT, &change, NULL, &refused, err);
        if (!rc) rc = test_on_stored(self, operation, &change, out, err);
    }
    tl_arena arena = {0};
    const char *target = tl_s3_target(&arena, key);
    if (!arena.failed) tl_remote_discard(&self->remote, target);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code test_beside(tl_s3 *self, tl_s3_operation operation, const char *key, tl_error *err)
{
    tl_arena arena = {0};
    tl_s3_finding finding = TL_S3_UNTESTABLE;
    key = tl_arena_printf(&arena, "%s.%016" PRIx64 ".__lock", key, tl_os_random());
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc && !is_versioned(self)) rc = test_on_temporary(self, operation, key, &finding, err);
    tl_arena_free(&arena);
    if (rc && rc != TL_PERMISSION_DENIED && rc != TL_INVALID_ARGUMENT && rc != TL_UNIMPLEMENTED)
        return rc;
    TL_TRY(tl_work_check(err));
    atomic_compare_exchange_strong(&self->server->findings[operation],
                                   &(tl_s3_finding){TL_S3_UNTESTED}, finding);
    log_finding(self, operation, finding);
    return TL_OK;
}

/* One thread tests, and the others wait for its finding. */
static tl_code ensure_tested(tl_s3 *self, tl_s3_operation operation, const char *key, tl_error *err)
{
    tl_s3_server *server = self->server;
    if (server->findings[operation] != TL_S3_UNTESTED) return TL_OK;
    TL_TRY(lock_key(server, TEST_LOCK, true, err));
    const tl_code rc = server->findings[operation] == TL_S3_UNTESTED
                           ? test_beside(self, operation, key, err)
                           : TL_OK;
    unlock_key(server, TEST_LOCK);
    return rc;
}

/* Ceph refuses an ETag in quotes. What the tests found with one spelling says nothing of the other.
 */
static tl_code spell_etags(tl_s3 *self, bool bare, tl_error *err)
{
    tl_s3_server *server = self->server;
    TL_TRY(lock_key(server, TEST_LOCK, true, err));
    if (server->wants_bare_etags != bare) {
        for (int i = 0; i < TL_S3_OPERATION_COUNT; i++)
            atomic_compare_exchange_strong(&server->findings[i], &(tl_s3_finding){TL_S3_ENFORCED},
                                           TL_S3_UNTESTED);
        server->wants_bare_etags = bare;
        tl_log_info("The server of %s refuses conditions that hold, so ETags are sent %s quotes",
                    self->remote.kv.shown, bare ? "without" : "in");
    }
    unlock_key(server, TEST_LOCK);
    return TL_OK;
}

/* ---- Changes ---- */

static tl_code refuse(const tl_s3 *self, tl_s3_operation operation, tl_error *err)
{
    const tl_s3_finding finding = self->server->findings[operation];
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The server at %.*s %s the conditions of %s, so this change could undo that of "
                   "another process. If no other writes here, set \"sole_writer\": true in the "
                   "store's spec, or " TL_S3_SOLE_WRITER_VARIABLE "=1%s",
                   (int)tl_origin_length(self->endpoint), self->endpoint,
                   verb_for(self->server, operation, finding), noun_for(operation),
                   finding == TL_S3_IGNORED
                       ? ""
                       : ". If it enforces them, set \"use_conditional_write\": true");
}

/* Sets the outcome if the condition does not hold. */
static tl_code check_first(tl_s3 *self, tl_remote_change *change, tl_remote_state *now,
                           tl_error *err)
{
    TL_TRY(tl_remote_get_state(&self->remote, change->key, now, err));
    if (!tl_generation_equal(&now->generation, change->if_equal))
        change->outcome = TL_CONDITION_FAILED;
    return TL_OK;
}

/* Whether no other process can be updating the value that the change replaces. */
static bool is_uncontested(tl_s3_server *server, const tl_remote_change *change,
                           const tl_remote_state *now)
{
    if (creates(change)) return !may_be_update(server, change);
    const struct tl_s3_keys *keys = enter(server, change->key);
    const bool is_own = tl_table_find(&keys->own_writes, now->lineage.ids, sizeof change->id);
    tl_unlock(keys);
    return is_own;
}

static tl_code record_own_write(tl_s3_server *server, const tl_remote_change *change,
                                const tl_remote_state *old, tl_error *err)
{
    struct tl_s3_keys *keys = enter(server, change->key);
    tl_table *ids = &keys->own_writes;
    remove_entry(ids, tl_table_find(ids, old->lineage.ids, sizeof change->id));
    const bool added = tl_table_insert(ids, &change->id, sizeof change->id);
    tl_unlock(keys);
    return added ? TL_OK : tl_no_memory(err);
}

/* The key is locked. `judged` is the operation whose finding decides. */
static tl_code send_serialized(tl_s3 *self, tl_s3_operation operation, tl_s3_operation judged,
                               tl_remote_change *change, tl_error *err)
{
    tl_s3_server *server = self->server;
    _Atomic tl_s3_finding *finding = &server->findings[judged];
    tl_remote_state now;
    TL_TRY(check_first(self, change, &now, err));
    if (change->outcome) return TL_OK;
    const bool is_plain = self->trust == TL_S3_UNCONDITIONAL ||
                          server->rejects[operation][creates(change)] ||
                          server->rejects[TL_S3_PUT][creates(change)];
    if (self->trust != TL_S3_DOUBTFUL)
        return (is_plain ? send_plain : send_noting)(self, operation, change, err);
    const bool is_safe =
        is_uncontested(server, change, &now) &&
        (creates(change) || judged == TL_S3_PUT || server->findings[TL_S3_PUT] == TL_S3_IGNORED);
    if (!is_safe && change->upload && server->findings[TL_S3_PUT] != TL_S3_IGNORED)
        return tl_fail(err, TL_ABORTED,
                       "Another writer came between, and the server may ignore the conditions of "
                       "uploads in parts. Write the value again");
    if (!is_safe && (is_plain || *finding == TL_S3_IGNORED || operation == TL_S3_DELETE))
        return refuse(self, judged, err);
    TL_TRY((is_plain ? send_plain : send_noting)(self, operation, change, err));
    if (change->outcome || operation == TL_S3_DELETE) return TL_OK;

    /* Where no temporary key was made, the value that has just been stored serves as one. */
    tl_code rc = TL_OK;
    tl_s3_finding found = *finding;
    if (found < TL_S3_IGNORED && !is_plain && (!is_safe || change->value.size <= SMALL_VALUE)) {
        rc = test_on_stored(self, operation, change, &found, is_safe ? NULL : err);
        if (!rc && atomic_exchange(finding, found) != found) log_finding(self, judged, found);
    }
    if (found == TL_S3_ENFORCED) return TL_OK;
    if (is_safe) return record_own_write(server, change, &now, err);
    if (!rc) rc = refuse(self, judged, err);
    return tl_wrap(err, rc, "The value was stored, perhaps over a newer one");
}

/* Tests what the change needs, and may choose another operation whose condition is enforced. */
static tl_code choose_operation(tl_s3 *self, const tl_remote_change *change,
                                tl_s3_operation *operation, tl_s3_operation *judged, tl_error *err)
{
    const tl_s3_server *server = self->server;
    *judged = *operation == TL_S3_PARTS ? TL_S3_PUT : *operation;
    if (creates(change) && change->value.size <= SMALL_VALUE) return TL_OK;
    TL_TRY(ensure_tested(self, *judged, change->key, err));
    if (*operation != TL_S3_PARTS || server->findings[TL_S3_PUT] != TL_S3_ENFORCED) return TL_OK;
    TL_TRY(ensure_tested(self, TL_S3_PARTS, change->key, err));
    if (server->findings[TL_S3_PARTS] != TL_S3_ENFORCED && !change->upload &&
        change->value.size <= TL_S3_LARGEST_PUT &&
        (!creates(change) || may_be_update(server, change)))
        *operation = TL_S3_PUT;
    *judged = *operation;
    return TL_OK;
}

static tl_code send_guarded(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change,
                            tl_error *err)
{
    tl_s3_operation judged = TL_S3_PUT;
    const bool is_doubtful = self->trust == TL_S3_DOUBTFUL;
    if (is_doubtful && change->if_equal)
        TL_TRY(choose_operation(self, change, &operation, &judged, err));
    if (is_doubtful && self->server->findings[judged] == TL_S3_ENFORCED) {
        /* MinIO lets any If-Match pass if the key has gone. The test of deletions covers that. */
        tl_remote_state now;
        if (change->if_equal && !creates(change) && !change->was_checked &&
            self->server->findings[TL_S3_DELETE] != TL_S3_ENFORCED)
            TL_TRY(check_first(self, change, &now, err));
        return change->outcome ? TL_OK : send_noting(self, operation, change, err);
    }
    TL_TRY(lock_key(self->server, change->key, change->if_equal, err));
    const tl_code rc = change->if_equal ? send_serialized(self, operation, judged, change, err)
                                        : tl_s3_send(self, operation, change, err);
    unlock_key(self->server, change->key);
    return rc;
}

static tl_code apply(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change,
                     tl_error *err)
{
    const int refusals = self->is_aws ? 0 : change->false_refusals;
    if (refusals == TRY_BARE_ETAGS || refusals == RESTORE_QUOTES)
        TL_TRY(spell_etags(self, refusals == TRY_BARE_ETAGS, err));
    const bool is_trusted = self->trust == TL_S3_ENFORCES;
    tl_code rc = (is_trusted ? tl_s3_send : send_guarded)(self, operation, change, err);
    if (rc == TL_INVALID_ARGUMENT && refusals >= TRY_BARE_ETAGS) spell_etags(self, false, NULL);
    if (!rc || !change->is_unimplemented) return rc;
    if (is_trusted)
        return tl_wrap(err, TL_UNIMPLEMENTED,
                       "The server does not implement the conditions of %s. %s",
                       noun_for(operation), TL_S3_WITHOUT_CONDITIONS);
    return send_guarded(self, operation, change, err);
}

tl_code tl_s3_put(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    const bool is_large = change->value.size > TL_SINGLE_UPLOAD;
    return apply((tl_s3 *)remote, is_large ? TL_S3_PARTS : TL_S3_PUT, change, err);
}

tl_code tl_s3_erase(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    return apply((tl_s3 *)remote, TL_S3_DELETE, change, err);
}

tl_code tl_s3_erase_batch(tl_kv *kv, const char *const *keys, int count, bool *done, tl_error *err)
{
    tl_s3 *self = (tl_s3 *)kv;
    const bool needs_locks =
        self->trust != TL_S3_ENFORCES &&
        (self->trust != TL_S3_DOUBTFUL || self->server->findings[TL_S3_PUT] != TL_S3_ENFORCED);
    tl_code rc = TL_OK;
    int locked = 0;
    while (needs_locks && locked < count &&
           !(rc = lock_key(self->server, keys[locked], false, err)))
        locked++;
    if (!rc) rc = tl_s3_delete_objects(self, keys, count, done, err);
    while (locked) unlock_key(self->server, keys[--locked]);
    return rc;
}

/* A server that ignores all conditions takes parts as well as anything. Where only those of parts
 * are in doubt, or none could be tested, an update goes in one request, or is sent again as the
 * test. A creation that is no update needs neither. */
bool tl_s3_may_stream(tl_upload *upload)
{
    tl_s3 *self = (tl_s3 *)upload->remote;
    const tl_s3_server *server = self->server;
    if (server->lacks_parts) return false;
    if (!upload->may_get_condition || self->trust != TL_S3_DOUBTFUL) return true;
    if (ensure_tested(self, TL_S3_PUT, upload->key, NULL)) return false;
    if (server->findings[TL_S3_PUT] == TL_S3_IGNORED) return true;
    if (server->findings[TL_S3_PUT] == TL_S3_ENFORCED &&
        !ensure_tested(self, TL_S3_PARTS, upload->key, NULL) &&
        server->findings[TL_S3_PARTS] == TL_S3_ENFORCED)
        return true;
    tl_remote_state now;
    upload->is_only_creation = !server->has_admitted_updates &&
                               !tl_remote_get_state(upload->remote, upload->key, &now, NULL) &&
                               tl_generation_equal(&now.generation, &tl_no_value);
    return upload->is_only_creation;
}

tl_code tl_s3_check_conditions(tl_kv *kv, const char *key, tl_error *err)
{
    tl_s3 *self = (tl_s3 *)kv;
    if (self->trust != TL_S3_DOUBTFUL) return TL_OK;
    TL_TRY(ensure_tested(self, TL_S3_PUT, key, err));
    if (self->server->findings[TL_S3_PUT] == TL_S3_IGNORED) return refuse(self, TL_S3_PUT, err);
    self->server->has_admitted_updates = true;
    return TL_OK;
}

bool tl_s3_erase_may_race(tl_kv *kv, const char *key)
{
    tl_s3 *self = (tl_s3 *)kv;
    if (self->trust != TL_S3_DOUBTFUL) return self->trust == TL_S3_UNCONDITIONAL;
    return ensure_tested(self, TL_S3_DELETE, key, NULL) ||
           self->server->findings[TL_S3_DELETE] != TL_S3_ENFORCED;
}
