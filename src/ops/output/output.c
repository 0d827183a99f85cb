/* The course of a staged output, from its claim to its end. */
#include "ops/output/output.h"

#include "ops/job.h"
#include "util/log.h"

/* The way that a store has to stage an output, if any. */
static const tl_output_ops *staging_ops(const tl_kvstore *store)
{
    const tl_output_ops *own = tl_jobs_of_store(store)->output;
    return own ? own : store->kv->ops->begin_commit ? &tl_committing_output : &tl_in_place_output;
}

tl_code tl_output_open(tl_arena *arena, const tl_kvstore *target, tl_output *out, tl_error *err)
{
    const tl_output_ops *ops = staging_ops(target);
    if (ops->is_turned_off && ops->is_turned_off(target->kv)) ops = &tl_in_place_output;
    *out = (tl_output){.arena = arena, .ops = ops, .target = target, .home = target, .stage = ""};
    TL_TRY(tl_subfolder(arena, target, TL_WORK_FOLDER, &out->work, err));
    return tl_output_create_store(out, err);
}

static void clear_table(void *table)
{
    tl_table_clear(table, NULL);
}

tl_code tl_output_open_private(tl_arena *arena, const tl_kvstore *target, const char *file,
                               tl_output *out, tl_error *err)
{
    TL_TRY(tl_output_open(arena, target, out, err));
    TL_TRY(tl_arena_adopt(arena, &out->stale, clear_table, err));
    out->file = file;
    const tl_output_ops *own = tl_jobs_of_store(target)->private_output;
    if (own) {
        out->ops = own;
        return own->locate(out, err);
    }
    if (out->ops == &tl_committing_output) out->ops = &tl_streaming_output;
    return tl_subfolder(arena, target, TL_SIDE_FOLDER, &out->side, err);
}

tl_code tl_output_adapt(tl_output *o, tl_error *err)
{
    bool is_obstructed = false;
    if (o->ops->is_obstructed) TL_TRY(o->ops->is_obstructed(o, &is_obstructed, err));
    return is_obstructed ? tl_output_turn_in_place(o, err) : TL_OK;
}

tl_code tl_output_turn_in_place(tl_output *o, tl_error *err)
{
    o->ops = &tl_in_place_output;
    o->own = NULL;
    return tl_subfolder(o->arena, o->target, TL_SIDE_FOLDER, &o->side, err);
}

tl_code tl_output_begin(tl_output *o, tl_error *err)
{
    o->role = TL_PRIVATE;
    return o->ops->begin(o, false, err);
}

bool tl_output_is_in_place(const tl_output *o)
{
    return o->ops == &tl_in_place_output;
}

/* A store's own way takes over work that was begun in place, and clears up after an earlier claim.
 */
static bool has_own_ops(const tl_output *o)
{
    return o->ops == tl_jobs_of_store(o->target)->output;
}

/* Work goes on where it was begun, if it cannot be taken over. */
static tl_code use_stage(tl_output *o, const char *id, bool is_begun, tl_error *err)
{
    bool is_obstructed = false;
    o->id = id;
    if (o->ops->is_outside_target) return tl_arena_check(o->arena, TL_OK, err);
    if (o->ops->is_obstructed && o->role != TL_HELPER)
        TL_TRY(o->ops->is_obstructed(o, &is_obstructed, err));
    if (is_obstructed) o->ops = &tl_in_place_output;
    if (is_begun && !o->claim.is_in_place)
        o->ops = staging_ops(o->target);
    else if (is_begun && (!has_own_ops(o) || o->role == TL_HELPER))
        o->ops = &tl_in_place_output;
    o->displaced = tl_json_get(o->claim.json, "displaced");
    if (!tl_output_is_in_place(o))
        o->stage = tl_arena_printf(o->arena, TL_WORK_FOLDER "data-%s/", id);
    return tl_arena_check(o->arena, TL_OK, err);
}

static tl_code take_claim(tl_output *o, bool resumes, const tl_json *work, tl_error *err)
{
    const tl_claim old = o->claim;
    const bool in_place = tl_output_is_in_place(o);
    if (!resumes && old.id && old.is_in_place) {
        tl_json *own = tl_json_array(o->arena);
        tl_json_push(o->arena, own, tl_json_string(o->arena, old.id));
        o->displaced = tl_nodes_join(o->arena, o->displaced, own);
    }
    o->witness = NULL;
    o->owner = tl_output_new_id(o->arena);
    TL_TRY(tl_arena_check(o->arena, tl_holder_begin(o, err), err));
    o->has_lease = true;
    if (resumes) {
        tl_json_to_int(tl_json_get(old.json, "keys"), &o->staged_keys);
        const bool is_in_target = old.is_in_place && !in_place;
        return tl_claim_write(o, is_in_target ? TL_PUBLISHING : old.phase, old.nodes, work, err);
    }
    /* A stage in place cannot be resumed before what lies in its way has been deleted. */
    if (in_place && tl_json_count(o->old_nodes))
        return tl_claim_write(o, TL_WRITING, old.nodes, NULL, err);
    return tl_claim_write(o, TL_WRITING, in_place ? o->new_nodes : old.nodes, work, err);
}

tl_code tl_output_claim(tl_output *o, const char *id, const tl_json *work, tl_error *err)
{
    const bool had_claim = o->claim.json;
    /* No condition can stop the deletion of a key that has been given the same bytes again. */
    if (o->is_live && o->claim.is_in_place && o->claim.phase != TL_WRITING)
        return tl_output_fail_live(
            o, "It is replacing what is there, which this store cannot interrupt safely", err);
    TL_TRY(use_stage(o, id ? id : tl_output_new_id(o->arena), id, err));
    TL_TRY(take_claim(o, id, work, err));
    tl_holder_end(o->heir); /* So that its lease can be collected for good. */
    tl_log(had_claim ? TL_LOG_INFO : TL_LOG_DEBUG, "Claimed %s%s", tl_kv_show(o->target, "").text,
           !had_claim ? ""
           : id       ? ", to resume an earlier job"
                      : ", in place of an earlier job");
    o->role = TL_OWNER;
    TL_TRY(o->ops->begin ? o->ops->begin(o, id, err) : TL_OK);
    /* What is published is found by listing. */
    if (*o->stage) TL_TRY(tl_kv_check_listing(o->target, TL_CLAIM_KEY, err));
    if (had_claim && !has_own_ops(o)) TL_TRY(tl_output_collect(o, err));
    if (had_claim) tl_sweep_folder(o->target, "");
    if (o->claim.phase == TL_WRITING || tl_output_is_in_place(o)) return TL_OK;
    const tl_json *debris = o->claim.phase == TL_DELETING ? o->claim.nodes : NULL;
    return tl_claim_write(o, TL_WRITING, debris, work, err);
}

tl_code tl_output_join(tl_output *o, const char *id, tl_error *err)
{
    o->role = TL_HELPER;
    TL_TRY(use_stage(o, id, true, err));
    return !*o->stage ? o->ops->begin(o, true, err) : TL_OK;
}

tl_code tl_output_save(const tl_output *o, tl_error *err)
{
    TL_TRY(tl_output_confirm(o, err));
    return o->ops->save ? o->ops->save(o, err) : TL_OK;
}

tl_code tl_output_seal(tl_output *o, const tl_json *work, tl_error *err)
{
    if (o->ops->seal) return o->ops->seal(o, work, err);
    return work ? tl_output_update(o, work, err) : TL_OK;
}

typedef struct announcement {
    const tl_output *output;
    const tl_json *nodes;
} announcement;

static tl_code announce(void *arg, tl_error *err)
{
    const announcement *a = arg;
    return tl_nodes_announce(a->output->target, a->nodes, err);
}

static tl_code confirm(void *arg, tl_error *err)
{
    return tl_output_confirm(((const announcement *)arg)->output, err);
}

tl_code tl_output_announce_and_confirm(const tl_output *o, const tl_json *nodes, tl_error *err)
{
    return tl_output_run_together(o, (const tl_step[]){announce, confirm, NULL},
                                  &(announcement){.output = o, .nodes = nodes}, err);
}

static tl_code announce_and_leave(tl_output *o, tl_error *err)
{
    const tl_json *changed = tl_nodes_join(o->arena, o->new_nodes, o->old_nodes);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    if (o->claim.json && tl_kv_is_service(o->target) &&
        !tl_kv_erase_may_race(o->target, TL_CLAIM_KEY)) {
        TL_TRY(tl_output_announce_and_confirm(o, changed, err));
        return tl_claim_delete_confirmed(o, err);
    }
    TL_TRY(tl_nodes_announce(o->target, changed, err));
    return o->claim.json ? tl_claim_delete(o, err) : TL_OK;
}

tl_code tl_output_publish(tl_output *o, tl_error *err)
{
    TL_TRY(o->ops->publish ? o->ops->publish(o, err) : TL_OK);
    if (o->role == TL_PRIVATE) return TL_OK;
    const tl_code rc = announce_and_leave(o, err);
    return rc == TL_ABORTED && o->ops->is_final ? TL_OK : rc;
}

typedef struct ending {
    tl_output *output;
    bool is_lost;
} ending;

/* The claim is read again, since the owner's last change to it may have failed and yet landed. */
static tl_code leave_claim(ending *e, tl_error *err)
{
    tl_output *o = e->output;
    TL_TRY(tl_claim_read(o->arena, o, &o->claim, err));
    if (o->is_leaving && !o->claim.json) return TL_OK;
    e->is_lost = !tl_streq(o->claim.owner, o->owner);
    if (e->is_lost) return TL_OK;
    const bool is_useless = !o->claim.work && !tl_json_count(o->claim.nodes);
    return is_useless ? tl_claim_delete(o, err) : tl_output_release(o, o->owner, err);
}

static tl_code wind_up(void *arg, tl_error *err)
{
    ending *e = arg;
    tl_output *o = e->output;
    if (o->role == TL_HELPER) {
        const tl_code rc = tl_output_confirm(o, err);
        if (rc != TL_ABORTED) return rc;
        e->is_lost = true;
    } else if (o->claim.json) {
        TL_TRY(leave_claim(e, err));
    }
    if (e->is_lost && o->ops->displaced) o->ops->displaced(o);
    return tl_output_collect(o, err);
}

/* What cannot be tidied up now is left to the next job. */
tl_code tl_output_end(tl_output *o, tl_code code, tl_error *err)
{
    ending e = {.output = o};
    if (o->has_lease) tl_holder_end(o->owner);
    o->has_lease = false;
    if (o->role == TL_OWNER || o->role == TL_HELPER) tl_run_steadily(wind_up, &e, &(tl_error){0});
    if (o->role && o->ops->end) o->ops->end(o);
    o->role = TL_ONLOOKER;
    return e.is_lost && code && code != TL_CANCELLED ? tl_output_fail_lost(o, err) : code;
}

tl_code tl_output_fail_in_the_way(const tl_output *o, const char *key, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS,
                   "%s is no part of the old checkpoint, but the new one needs its name",
                   tl_kv_show(o->target, key).text);
}

typedef struct step_list {
    const tl_step *steps;
    void *arg;
} step_list;

static tl_code run_step(void *arg, int64_t index, tl_error *err)
{
    const step_list *list = arg;
    return list->steps[index](list->arg, err);
}

tl_code tl_output_run_together(const tl_output *o, const tl_step *steps, void *arg, tl_error *err)
{
    size_t count = 0;
    for (; steps[count]; count++)
        if (!tl_kv_is_service(o->target)) TL_TRY(steps[count](arg, err));
    return tl_kv_is_service(o->target)
               ? tl_for_each_member(count, TL_KIB, run_step,
                                    &(step_list){.steps = steps, .arg = arg}, err)
               : TL_OK;
}

tl_code tl_run_steadily(tl_step step, void *arg, tl_error *err)
{
    tl_work *own = tl_work_current(), steady = {.limits = own ? own->limits : (tl_limits){0}};
    tl_work_enter(&steady);
    const tl_code rc = step(arg, err);
    tl_work_enter(own);
    return rc;
}
