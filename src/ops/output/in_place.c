/* Fences the writes of a job that fills its target in place, on a store that can neither rename nor
 * commit.
 *
 * On a bucket a value is first sent on the condition that its key has none, which costs nothing
 * more. Any other change looks at the key, then at the claim, and is sent on the condition that the
 * key is unchanged. So a displaced job can do no more than create a key. Each write has an id that
 * starts with its stage's, by which such strays are found: by the successor before it publishes,
 * and later by the displaced job itself. Other stores have only the look at the claim.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/output/output.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "util/log.h"

/* After so long without a look at the claim one writer looks, and after twice that, all. */
#define TRUSTED_SECONDS 1.0
#define LATE_PREFIX "late-"
enum { TAG_DIGITS = 8, TAG_SHIFT = 32, LOOKS_AFTER_A_HIT = 256 };

/* Under its lock. */
typedef struct fence {
    double checked, checking;
    /* The keys created since the last check, each with the id of its write as its value and a
     * serial number as its cost. */
    tl_table unconfirmed;
    int64_t serial;
    /* Resumed work meets values that were stored but not recorded. While this is positive a key is
     * looked at first, so that they are not uploaded twice. */
    _Atomic int looks_left;
} fence;

static uint64_t tag_of(const char *id)
{
    char digits[TAG_DIGITS + 1];
    snprintf(digits, sizeof digits, "%.*s", TAG_DIGITS, id ? id : "");
    return strtoull(digits, NULL, 16);
}

static void clear_fence(void *arg)
{
    tl_table_clear(&((fence *)arg)->unconfirmed, free);
}

static tl_code begin(tl_output *o, bool resumes, tl_error *err)
{
    fence *f = o->own = tl_arena_zeroed(o->arena, sizeof *f);
    if (!f) return tl_no_memory(err);
    f->checked = f->checking = tl_os_monotonic();
    f->looks_left = resumes && o->role == TL_OWNER ? LOOKS_AFTER_A_HIT : 0;
    TL_TRY(tl_arena_adopt(o->arena, f, clear_fence, err));
    if (o->role != TL_OWNER || !tl_kv_erase_may_race(o->target, TL_CLAIM_KEY)) return TL_OK;
    /* Such a server may also let any condition hold for a key that is gone, as MinIO does. A change
     * to the claim would then bring it back after a successor has finished. */
    const char *witness = tl_arena_printf(o->arena, TL_FENCE_PREFIX "%s", o->owner);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    TL_TRY(tl_kv_put(o->work, witness, "", 0, NULL, &(tl_generation){0}, err));
    o->witness = witness;
    return tl_output_check(o, err);
}

void tl_in_place_note_look(const tl_output *o, double time)
{
    fence *f = tl_output_is_in_place(o) ? o->own : NULL;
    if (!f) return;
    tl_lock(f);
    if (time > f->checked) f->checked = time;
    if (time > f->checking) f->checking = time;
    tl_unlock(f);
}

tl_code tl_output_confirm(const tl_output *o, tl_error *err)
{
    fence *f = tl_output_is_in_place(o) ? o->own : NULL;
    if (!f) return tl_output_check(o, err);
    const double began = tl_os_monotonic();
    tl_lock(f);
    const int64_t serial = f->serial;
    tl_unlock(f);
    TL_TRY(tl_output_check(o, err));
    tl_in_place_note_look(o, began);
    tl_lock(f);
    for (tl_entry *key; (key = f->unconfirmed.oldest) && key->cost < serial; free(key)) {
        tl_table_detach(&f->unconfirmed, key);
        free(key->value);
    }
    tl_unlock(f);
    return TL_OK;
}

/* The array layer would take TL_ABORTED for a lost race, and try again. */
static tl_code require_claim(const tl_output *o, tl_error *err)
{
    const tl_code rc = tl_output_confirm(o, err);
    return rc == TL_ABORTED ? tl_wrap(err, TL_ALREADY_EXISTS, "The claim is lost") : rc;
}

static tl_code confirm_if_due(const tl_output *o, tl_error *err)
{
    fence *f = o->own;
    const double now = tl_os_monotonic();
    tl_lock(f);
    const bool is_due =
        now - f->checking > TRUSTED_SECONDS || now - f->checked > 2 * TRUSTED_SECONDS;
    if (is_due) f->checking = now;
    tl_unlock(f);
    return is_due ? require_claim(o, err) : TL_OK;
}

static bool note_creation(fence *f, const char *key, uint64_t id)
{
    tl_lock(f);
    tl_entry *entry = tl_table_insert(&f->unconfirmed, key, strlen(key));
    uint64_t *place = !entry ? NULL : entry->value ? entry->value : malloc(sizeof id);
    if (entry) {
        tl_table_touch(&f->unconfirmed, entry);
        entry->cost = f->serial++;
        entry->value = place;
    }
    if (place) *place = id;
    tl_unlock(f);
    return place;
}

static bool has_ids(const tl_output *o)
{
    return o->target->kv->ops->last_write;
}

/* `key` follows the target's path, here and below. */
static tl_code look_at(const tl_output *o, const char *key, uint64_t *id, tl_generation *generation,
                       tl_error *err)
{
    tl_kv *kv = o->target->kv;
    char full[TL_MAX_KEY];
    snprintf(full, sizeof full, "%s%s", o->target->path, key);
    return tl_kv_wrap(o->target, key, "reading", kv->ops->last_write(kv, full, id, generation, err),
                      err);
}

static const tl_generation *erase_condition(const tl_output *o, const char *key,
                                            const tl_generation *generation)
{
    return tl_kv_erase_may_race(o->target, key) ? NULL : generation;
}

static tl_code erase_as_seen(const tl_output *o, const char *key, const tl_generation *generation,
                             bool *is_gone, tl_error *err)
{
    tl_generation result = {0};
    const tl_code rc =
        tl_kv_put(o->target, key, NULL, 0, erase_condition(o, key, generation), &result, err);
    *is_gone = result.length;
    return rc;
}

/* ---- Writing ---- */

typedef struct fenced_writer {
    tl_wrapping_writer wrap;
    tl_output *output;
    uint64_t id;
    char key[];
} fenced_writer;

/* A creation that has failed may have landed all the same. */
static tl_code create(fenced_writer *w, tl_generation *result, tl_error *err)
{
    TL_TRY(confirm_if_due(w->output, err));
    const tl_code rc = w->wrap.inner->ops->commit(w->wrap.inner, false, &tl_no_value, result, err);
    if (!rc && !result->length) return TL_OK;
    return note_creation(w->output->own, w->key, w->id) || rc ? rc : tl_no_memory(err);
}

static tl_code change(fenced_writer *w, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    if (!if_equal || !tl_generation_equal(if_equal, &tl_no_value))
        TL_TRY(require_claim(w->output, err));
    else if (!erase)
        return create(w, result, err);
    return w->wrap.inner->ops->commit(w->wrap.inner, erase, if_equal, result, err);
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    fenced_writer *w = (fenced_writer *)base;
    const tl_output *o = w->output;
    result->length = 0;
    if (!has_ids(o)) {
        TL_TRY(require_claim(o, err));
        return w->wrap.inner->ops->commit(w->wrap.inner, erase, if_equal, result, err);
    }
    if (if_equal) return change(w, erase, if_equal, result, err);
    fence *f = o->own;
    const tl_code rc = erase || f->looks_left > 0 ? TL_OK : create(w, result, err);
    if (rc && rc != TL_ABORTED) return rc;
    if (rc) TL_TRY(require_claim(o, err));
    for (tl_generation seen; !result->length;) {
        TL_TRY(look_at(o, w->key, &(uint64_t){0}, &seen, err));
        const bool is_free = tl_generation_equal(&seen, &tl_no_value);
        if (!is_free) f->looks_left = LOOKS_AFTER_A_HIT;
        if (is_free && f->looks_left > 0) f->looks_left--;
        if (erase && is_free)
            *result = tl_no_value;
        else
            TL_TRY(
                change(w, erase, erase ? erase_condition(o, w->key, &seen) : &seen, result, err));
    }
    return TL_OK;
}

tl_code tl_in_place_fence(tl_output *o, const char *key, const tl_write_options *options,
                          tl_writer **out, tl_error *err)
{
    static const tl_writer_ops ops = {TL_WRAPPING_OPS, .commit = commit};
    tl_kv *kv = o->target->kv;
    const char *name = key + strlen(o->target->path);
    fenced_writer *w = malloc(sizeof *w + strlen(name) + 1);
    if (!w) return tl_no_memory(err);
    *w = (fenced_writer){.wrap.base.ops = &ops,
                         .output = o,
                         .id = tag_of(o->id) << TAG_SHIFT | tl_os_random() >> TAG_SHIFT};
    memcpy(w->key, name, strlen(name) + 1);
    tl_write_options tagged = *options;
    tagged.write_id = w->id;
    tagged.is_unconditional &= !has_ids(o);
    const tl_code rc = kv->ops->begin_write(kv, key, &tagged, &w->wrap.inner, err);
    if (rc) free(w);
    *out = rc ? NULL : &w->wrap.base;
    return rc;
}

/* ---- Deleting what is replaced ---- */

typedef struct deletion {
    tl_output *output;
    const char *const *keys;
    tl_generation *seen; /* NULL where a deletion can have no condition. */
    tl_flush flush;
} deletion;

static tl_code look_at_key(void *arg, int64_t index, tl_error *err)
{
    const deletion *d = arg;
    if (d->seen[index].length) return TL_OK;
    return look_at(d->output, d->keys[index], &(uint64_t){0}, &d->seen[index], err);
}

static tl_code delete_key(void *arg, int64_t index, tl_error *err)
{
    deletion *d = arg;
    const tl_kvstore *target = d->output->target;
    const char *key = d->keys[index];
    const tl_write_options options = {.flush = &d->flush, .tidy = true, .may_be_gone = true};
    tl_generation result = {0};
    TL_TRY(confirm_if_due(d->output, err));
    TL_TRY(tl_kv_erase(target, key, options, d->seen ? &d->seen[index] : NULL, &result, err));
    /* Another writer has come between, perhaps the job that this one has displaced. */
    return result.length ? TL_OK : tl_kv_put(d->output->store, key, NULL, 0, NULL, &result, err);
}

/* Where they can have no condition, a service may take many deletions in one request. */
static tl_code delete_unconditionally(deletion *d, int64_t count, tl_error *err)
{
    const tl_kvstore *target = d->output->target;
    const tl_kv_ops *ops = target->kv->ops;
    for (int64_t size; count; count -= size, d->keys += size) {
        bool done = false;
        size = ops->erase_batch ? tl_min(count, ops->erase_batch_size) : count;
        TL_TRY(confirm_if_due(d->output, err));
        if (ops->erase_batch && size > 1)
            TL_TRY(tl_kv_wrap(target, "", "deleting",
                              tl_kv_erase_batch(target, d->keys, (int)size, &done, err), err));
        if (!done) TL_TRY(tl_parallel_for(size, 0, delete_key, d, err));
    }
    return TL_OK;
}

/* The listing, which precedes the look at the claim, may stand for the look at a key. A deletion
 * without a condition has only the look at the claim, so that is always a new one. */
tl_code tl_in_place_delete(tl_output *o, tl_node_keys batch, bool is_confirmed, tl_error *err)
{
    deletion d = {.output = o, .keys = batch.keys};
    tl_code rc = TL_OK;
    if (has_ids(o) && !tl_kv_erase_may_race(o->target, *batch.keys)) {
        const size_t size = (size_t)batch.count * sizeof *d.seen;
        if (!(d.seen = malloc(size))) return tl_no_memory(err);
        memcpy(d.seen, batch.generations, size);
        rc = tl_parallel_for(batch.count, 0, look_at_key, &d, err);
    }
    for (int64_t i = 0; i < batch.count; i++) is_confirmed &= d.seen && batch.generations[i].length;
    if (!rc && !is_confirmed) rc = require_claim(o, err);
    if (!rc)
        rc = d.seen ? tl_parallel_for(batch.count, 0, delete_key, &d, err)
                    : delete_unconditionally(&d, batch.count, err);
    free(d.seen);
    return tl_kv_flush(o->target, &d.flush, rc, err);
}

/* ---- Strays ---- */

static tl_code evict(const tl_output *o, const char *key, bool *is_gone, tl_error *err)
{
    uint64_t id;
    tl_generation seen;
    bool is_stray = *is_gone = false;
    TL_TRY(look_at(o, key, &id, &seen, err));
    for (size_t i = 0; id && i < tl_json_count(o->displaced); i++)
        is_stray |= id >> TAG_SHIFT == tag_of(tl_json_str(tl_json_at(o->displaced, i)));
    if (!is_stray || id >> TAG_SHIFT == tag_of(o->id)) return TL_OK;
    TL_TRY(require_claim(o, err));
    return erase_as_seen(o, key, &seen, is_gone, err);
}

tl_code tl_in_place_screen(tl_output *o, const char *key, tl_object **object, tl_error *err)
{
    bool is_gone = false;
    const tl_code rc = has_ids(o) && tl_json_count(o->displaced)
                           ? evict(o, key + strlen(o->target->path), &is_gone, err)
                           : TL_OK;
    if (!rc && !is_gone) return TL_OK;
    tl_object_release(*object);
    *object = NULL;
    return rc;
}

static tl_code evict_key(void *arg, int64_t index, tl_error *err)
{
    const deletion *d = arg;
    return evict(d->output, d->keys[index], &(bool){false}, err);
}

static tl_code evict_keys(void *output, tl_node_keys batch, tl_error *err)
{
    return tl_parallel_for(batch.count, 0, evict_key,
                           &(deletion){.output = output, .keys = batch.keys}, err);
}

static tl_code note_late_job(void *arg, const char *key, tl_error *err)
{
    tl_output *o = arg;
    tl_json *one = tl_json_array(o->arena);
    tl_json_push(o->arena, one, tl_json_string(o->arena, strrchr(key, '-') + 1));
    o->displaced = tl_nodes_join(o->arena, o->displaced, one);
    return tl_arena_check(o->arena, TL_OK, err);
}

static tl_code seal(tl_output *o, const tl_json *work, tl_error *err)
{
    TL_TRY(tl_claim_write(o, TL_PUBLISHING, o->claim.nodes, work, err));
    if (!has_ids(o)) return TL_OK;
    const tl_code rc =
        tl_kv_list(o->work, LATE_PREFIX, &(tl_lister){.found = note_late_job, .arg = o}, err);
    if (rc != TL_PERMISSION_DENIED) TL_TRY(tl_kv_wrap(o->work, "", "listing", rc, err));
    if (!tl_json_count(o->displaced)) return TL_OK;
    return tl_nodes_visit_all(o->target, o->new_nodes, evict_keys, o, err);
}

/* While another job writes, a key with our bytes may become its own at any moment, so that job must
 * be the one to delete it. It is told by a key that it lists once it has begun to publish. */
static tl_code await_successor(tl_output *o, bool *is_over, tl_error *err)
{
    const char *told = NULL;
    tl_log_wait wait = {0};
    for (const double end = tl_os_monotonic() + tl_claim_lease_seconds;;) {
        tl_claim now = {0};
        TL_TRY(tl_claim_read(o->arena, o, &now, err));
        *is_over = !now.json;
        if (!now.id || tl_streq(now.id, o->id) || tl_os_monotonic() > end) return TL_OK;
        if (tl_streq(now.id, told) && now.phase != TL_PUBLISHING) return TL_OK;
        const char *key = tl_arena_printf(o->arena, LATE_PREFIX "%s-%s", now.id, o->id);
        TL_TRY(tl_arena_check(o->arena, TL_OK, err));
        tl_log_waiting(&wait, "the job that took over %s", tl_kv_show(o->target, "").text);
        TL_TRY(tl_streq(now.id, told) ? tl_work_sleep(TRUSTED_SECONDS / 4, err)
                                      : tl_kv_put(o->work, key, "", 0, NULL, &now.generation, err));
        told = now.id;
    }
}

static void retract(tl_output *o)
{
    const fence *f = o->own;
    tl_error ignored;
    bool is_over, is_gone;
    if (!f || !f->unconfirmed.count || o->shares_keys || await_successor(o, &is_over, &ignored) ||
        !is_over)
        return;
    for (const tl_entry *key = f->unconfirmed.oldest; key; key = key->newer) {
        uint64_t id;
        tl_generation seen;
        if (look_at(o, key->key, &id, &seen, &ignored)) return;
        if (key->value && (id | 1) == (*(uint64_t *)key->value | 1))
            erase_as_seen(o, key->key, &seen, &is_gone, &ignored);
    }
}

const tl_output_ops tl_in_place_output = {.begin = begin, .seal = seal, .displaced = retract};
