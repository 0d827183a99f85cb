/* Reads and changes the claim on an output, and deletes the work that it does not name. */
#include <inttypes.h>

#include "ops/output/output.h"
#include "platform/os.h"
#include "util/log.h"

enum { CLAIM_VERSION = 2 };
static const char *const phase_names[] = {"writing", "deleting", "publishing", NULL};

const char *tl_output_new_id(tl_arena *arena)
{
    return tl_arena_printf(arena, "%016" PRIx64, tl_os_random());
}

bool tl_is_output_id(const char *text)
{
    return text && strlen(text) == TL_OUTPUT_ID_DIGITS && !text[strspn(text, "0123456789abcdef")];
}

static void parse_claim(const tl_json *json, tl_claim *out)
{
    const int phase = tl_name_index(phase_names, tl_json_get_str(json, "phase"));
    out->json = json;
    out->nodes = tl_json_get(json, "nodes");
    out->work = tl_json_get(json, "work");
    out->id = tl_json_get_str(tl_json_get(json, "id") ? json : out->work, "id");
    out->owner = tl_json_get_str(json, "owner");
    if (!tl_is_output_id(out->id)) out->id = NULL;
    if (!tl_is_output_id(out->owner)) out->owner = NULL;
    out->phase = phase < 0 ? TL_WRITING : (tl_output_phase)phase;
    out->is_in_place = json && !tl_json_is_true(tl_json_get(json, "staged"));
}

tl_code tl_claim_read(tl_arena *arena, const tl_output *o, tl_claim *out, tl_error *err)
{
    const tl_json *json;
    int64_t version = 0;
    TL_TRY(tl_read_json(arena, o->home, TL_CLAIM_KEY, &json, &out->generation, err));
    parse_claim(json, out);
    tl_json_to_int(tl_json_get(json, "version"), &version);
    if (!json || (version >= 1 && version <= CLAIM_VERSION)) return TL_OK;
    return tl_fail(err, version > CLAIM_VERSION ? TL_FAILED_PRECONDITION : TL_DATA_LOSS, "%s %s",
                   tl_kv_show(o->home, TL_CLAIM_KEY).text,
                   version > CLAIM_VERSION ? "was written by a newer tensorlith" : "is damaged");
}

tl_code tl_output_inspect(tl_output *o, tl_error *err)
{
    tl_generation judged = o->claim.generation;
    for (;;) {
        const char *owner = o->claim.owner;
        TL_TRY(tl_claim_read(o->arena, o, &o->claim, err));
        if (tl_generation_equal(&judged, &o->claim.generation)) return TL_OK;
        judged = o->claim.generation;
        o->is_live = o->claim.owner && tl_json_get(o->claim.json, "holder") &&
                     !tl_streq(o->claim.owner, o->heir);
        /* A holder that has changed its claim is at work. */
        if (!o->is_live || tl_streq(owner, o->claim.owner)) return TL_OK;
        TL_TRY(tl_holder_is_live(o, &o->is_live, err));
    }
}

tl_code tl_output_fail_live(const tl_output *o, const char *advice, tl_error *err)
{
    const tl_json *holder = tl_json_get(o->claim.json, "holder");
    return tl_fail(err, TL_ALREADY_EXISTS, "Another job is writing to %s: process %s on %s. %s",
                   tl_kv_show(o->target, "").text, tl_json_show(tl_json_get(holder, "pid")).text,
                   tl_json_show(tl_json_get(holder, "host")).text, advice);
}

tl_code tl_output_fail_lost(const tl_output *o, tl_error *err)
{
    tl_log_debug("The claim on %s has changed hands", tl_kv_show(o->target, "").text);
    return tl_fail(err, TL_ABORTED, "Another job is writing to %s, or has finished it",
                   tl_kv_show(o->target, "").text);
}

tl_code tl_output_check(const tl_output *o, tl_error *err)
{
    tl_object *object;
    tl_code rc = tl_kv_open(o->home, TL_CLAIM_KEY, TL_ACCESS_NOTHING, &object, err);
    bool holds = object && tl_generation_equal(&object->generation, &o->claim.generation);
    const bool may_hold = object && !holds;
    tl_object_release(object);
    TL_TRY(tl_kv_wrap(o->home, TL_CLAIM_KEY, "reading", rc, err));
    if (may_hold && o->role == TL_HELPER) {
        tl_arena arena = {0};
        tl_claim now = {0};
        rc = tl_claim_read(&arena, o, &now, err);
        holds = tl_streq(now.id, o->id) && now.phase == TL_WRITING &&
                tl_json_equal(tl_json_or_null(now.work), tl_json_or_null(o->claim.work));
        TL_TRY(tl_arena_finish(&arena, rc, err));
    }
    return holds ? TL_OK : tl_output_fail_lost(o, err);
}

/* Object stores give equal values equal generations, so each has a nonce. That also shows whether a
 * write has landed whose outcome the store could not tell. */
static tl_code replace_claim(tl_output *o, tl_json *json, tl_error *err)
{
    const char *nonce = tl_output_new_id(o->arena);
    const double began = tl_os_monotonic();
    tl_claim now = {0};
    tl_json_set_str(o->arena, json, "nonce", nonce);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    const tl_code rc =
        tl_kv_put_json(o->home, TL_CLAIM_KEY, json, &o->claim.generation, &now.generation, err);
    if (rc && rc != TL_ABORTED) return rc;
    if (rc) TL_TRY(tl_claim_read(o->arena, o, &now, err));
    if (rc ? !tl_streq(tl_json_get_str(now.json, "nonce"), nonce) : !now.generation.length)
        return tl_output_fail_lost(o, err);
    parse_claim(json, &now);
    o->claim = now;
    bool is_witnessed = true;
    if (o->witness) TL_TRY(tl_kv_exists(o->work, o->witness, &is_witnessed, err));
    if (is_witnessed) {
        tl_in_place_note_look(o, began);
        return TL_OK;
    }
    TL_TRY(tl_claim_delete(o, err));
    return tl_output_fail_lost(o, err);
}

tl_code tl_claim_write(tl_output *o, tl_output_phase phase, const tl_json *nodes,
                       const tl_json *work, tl_error *err)
{
    tl_arena *arena = o->arena;
    tl_json *json = tl_json_object(arena);
    tl_json_set(arena, json, "version", tl_json_int(arena, CLAIM_VERSION));
    tl_json_set_str(arena, json, "id", o->id);
    tl_json_set_str(arena, json, "owner", o->owner);
    if (o->has_lease) tl_json_set(arena, json, "holder", tl_holder_to_json(arena));
    tl_json_set_str(arena, json, "phase", phase_names[phase]);
    tl_json_set(arena, json, "staged", tl_json_bool(!tl_output_is_in_place(o)));
    tl_json_set(arena, json, "displaced", o->displaced);
    if (phase == TL_PUBLISHING && o->staged_keys)
        tl_json_set(arena, json, "keys", tl_json_int(arena, o->staged_keys));
    tl_json_set(arena, json, "nodes", nodes);
    tl_json_set(arena, json, "work", work);
    return replace_claim(o, json, err);
}

tl_code tl_output_release(tl_output *o, const char *owner, tl_error *err)
{
    if (!tl_streq(o->claim.owner, owner)) return TL_OK;
    tl_json *json = tl_json_edit(o->arena, o->claim.json);
    tl_json_set(o->arena, json, "holder", NULL);
    return replace_claim(o, json, err);
}

/* Where a deletion cannot have a condition, a successor's claim may be the one to go. The successor
 * then fails as if it had been displaced. */
tl_code tl_claim_delete_confirmed(tl_output *o, tl_error *err)
{
    tl_generation result;
    const bool may_race = tl_kv_erase_may_race(o->home, TL_CLAIM_KEY);
    o->is_leaving = true;
    tl_flush flush = {0};
    const tl_code rc = tl_kv_erase(
        o->home, TL_CLAIM_KEY,
        (tl_write_options){.flush = &flush, .tidy = tl_kv_is_service(o->home), .may_be_gone = true},
        may_race ? NULL : &o->claim.generation, &result, err);
    TL_TRY(tl_kv_flush(o->home, &flush, rc, err));
    o->is_leaving = result.length;
    if (!result.length) return tl_output_fail_lost(o, err);
    o->claim = (tl_claim){.generation = tl_no_value};
    return TL_OK;
}

tl_code tl_claim_delete(tl_output *o, tl_error *err)
{
    if (tl_kv_erase_may_race(o->home, TL_CLAIM_KEY) || tl_kv_is_service(o->home))
        TL_TRY(tl_output_confirm(o, err));
    return tl_claim_delete_confirmed(o, err);
}

static bool is_named_by(const tl_claim *claim, const char *name)
{
    return tl_streq(name, &TL_CLAIM_KEY[strlen(TL_WORK_FOLDER)]) ||
           (claim->id && strstr(name, claim->id)) || (claim->owner && strstr(name, claim->owner));
}

static bool is_chosen(void *names, const char *key)
{
    return tl_table_find(names, key, strcspn(key, "/") + (strchr(key, '/') != NULL));
}

/* A displaced job may still be writing to its stage, so only a fence has to go. */
static tl_code remove_each(const tl_output *o, const tl_table *names, tl_error *err)
{
    for (int fences = 1; fences >= 0; fences--)
        for (const tl_entry *name = names->oldest; name; name = name->newer) {
            if (tl_starts_with(name->key, TL_FENCE_PREFIX) != fences) continue;
            const tl_code rc = tl_jobs_of_store(o->work)->remove_work(o->work, name->key, err);
            if (rc && fences) return rc;
        }
    return TL_OK;
}

/* The names are listed first: whatever a later claim names is not among them. */
tl_code tl_output_collect(const tl_output *o, tl_error *err)
{
    const tl_store_jobs *jobs = tl_jobs_of_store(o->work);
    tl_arena arena = {0};
    tl_table all = {0}, unused = {0};
    tl_claim claim = {0};
    tl_code rc = tl_list_into(o->work, "", true, &all, err);
    if (!rc && all.count) rc = tl_claim_read(&arena, o, &claim, err);
    for (const tl_entry *name = all.oldest; name && !rc; name = name->newer)
        if (!is_named_by(&claim, name->key) && !tl_table_insert(&unused, name->key, name->length))
            rc = tl_no_memory(err);
    if (!rc && unused.count)
        rc = jobs->remove_work ? remove_each(o, &unused, err)
                               : tl_kv_erase_if(o->work, "", is_chosen, &unused, false, err);
    if (!rc && jobs->remove_work && !claim.json) rc = jobs->remove_work(o->work, "", err);
    tl_table_clear(&all, NULL);
    tl_table_clear(&unused, NULL);
    return tl_arena_finish(&arena, rc, err);
}
