/* The copy job, step by step. */
#include "ops/copy/copy.h"

#include <stdlib.h>

#include "group/catalog.h"
#include "kv/archive.h"
#include "tensorlith/copy.h"

void tl_copy_warn(tl_copy *c, const tl_item *item, const char *sentence)
{
    if (*item->name)
        tl_warn(&c->base.arena, c->warnings, "\"%s\": %s", item->name, sentence);
    else
        tl_warn(&c->base.arena, c->warnings, "%s", sentence);
}

tl_code tl_item_wrap(const tl_item *item, tl_code code, tl_error *err)
{
    return code && code != TL_CANCELLED && *item->name
               ? tl_wrap(err, code, "Error copying \"%s\"", item->name)
               : code;
}

static tl_code parse_options(tl_copy *c, tl_error *err)
{
    const tl_json *options;
    int step = TL_WHOLE;
    TL_TRY(
        tl_job_options(&c->base, c->options,
                       TL_NAMES("format", "chunks", "shards", "codec", "dtype", "select", "memory",
                                "temporary", "overwrite", "lossy", "safe", "step", "part", "hold",
                                "claim", "message", "virtual", "max_shard_size", TL_MEMBER_OPTIONS),
                       &options, err));
    TL_TRY(tl_wanted_parse(&c->base.arena, options, &c->wanted, err));
    c->wanted.has_first_defaults = c->has_first_defaults;
    if (tl_json_given(tl_json_get(options, "step")))
        TL_TRY(tl_json_member_choice(options, "step",
                                     TL_NAMES("begin", "part", "finish", "release"), &step, err));
    c->step = (tl_copy_step)step;
    if (tl_json_given(tl_json_get(options, "part"))) c->part = tl_json_get(options, "part");
    if ((c->step == TL_PART) != (c->part != NULL) ||
        (c->part && !tl_json_get_str(c->part, "array")))
        return tl_invalid(err, "The step \"part\", and no other, takes a \"part\" that the step "
                               "\"begin\" reported");
    if (tl_json_given(tl_json_get(options, "hold")))
        TL_TRY(tl_json_member_bool(options, "hold", &c->holds, err));
    if (tl_json_given(tl_json_get(options, "claim")))
        TL_TRY(tl_json_member_str(options, "claim", &c->claim, err));
    if (tl_json_given(tl_json_get(options, "virtual")))
        TL_TRY(tl_json_member_bool(options, "virtual", &c->is_virtual, err));
    if (tl_json_given(tl_json_get(options, "max_shard_size")))
        c->max_shard_size = tl_json_get(options, "max_shard_size");
    if (c->is_virtual) TL_TRY(tl_copy_check_virtual(options, err));
    if (c->step != TL_WHOLE && c->input.operand.is_transient)
        return tl_invalid(err, "A copy from memory or from functions has no \"step\"");
    if (c->holds && c->step != TL_BEGIN)
        return tl_invalid(err, "Only the step \"begin\" takes \"hold\"");
    if (c->claim ? c->step == TL_BEGIN || c->step == TL_WHOLE : c->step == TL_RELEASE)
        return tl_invalid(err, "The steps after \"begin\" take the \"claim\" that it reported");
    return TL_OK;
}

/* The array that needs most decides: one of functions before a stored one. */
static void choose_limits(tl_copy *c)
{
    const tl_driver *chosen = NULL;
    for (size_t i = 0; i < c->count; i++) {
        if (c->items[i]->attributes || c->items[i]->handles.metadata) continue;
        const tl_driver *driver = c->items[i]->original.array->driver;
        if (!chosen || !chosen->calls_out ||
            (driver->calls_out && driver->working_set > chosen->working_set))
            chosen = driver;
    }
    tl_job_choose_budget(&c->base, chosen ? chosen->limits : (tl_limits){0},
                         chosen && chosen->calls_out, c->wanted.memory);
}

/* The target has just been examined. */
static tl_code start_afresh(tl_copy *c, tl_error *err)
{
    for (size_t i = 0; i < c->count; i++) {
        tl_item *item = c->items[i];
        if (item->attributes) continue;
        TL_TRY(tl_item_open(c, item, err));
        TL_TRY(tl_item_close(item, tl_copy_plan(c, item, err)));
    }
    TL_TRY(tl_copy_number(c, err));
    TL_TRY(tl_labels_protect(&c->place, err));
    const bool deletes_first = c->place.replaces && tl_output_is_in_place(&c->place.output);
    if (deletes_first) TL_TRY(tl_operand_check_replace(&c->input.operand, c->place.store, err));
    if (deletes_first && !c->wanted.lossy) TL_TRY(tl_copy_within_limits(c, tl_copy_rehearse, err));
    TL_TRY(tl_destination_claim(&c->place, tl_copy_work(c), err));
    if (c->id) TL_TRY(tl_temporary_erase(c, NULL, err));
    return tl_copy_identify(c, c->place.output.id, err);
}

static tl_code write_array(const tl_copy *c, const tl_item *item, tl_error *err)
{
    tl_target target = item->target;
    if (item->virtual_metadata) target.metadata = item->virtual_metadata;
    return tl_target_publish(&c->place, item->folder, &target, err);
}

static tl_code write_member(void *arg, int64_t index, tl_error *err)
{
    const tl_copy *c = arg;
    const tl_item *item = c->items[index + 1];
    return item->attributes ? tl_node_publish(&c->place, item->folder, NULL, item->attributes, err)
                            : write_array(c, item, err);
}

static int depth_of(const tl_item *item)
{
    int depth = 0;
    for (const char *at = item->folder; *at; at++) depth += *at == '/';
    return depth;
}

/* The comment of a target that is an image in an archive, or NULL. */
static const char *archive_comment(const tl_copy *c)
{
    const tl_image_jobs *images = c->place.jobs->images;
    return c->place.is_atomic && !c->is_virtual && images &&
                   tl_json_get(c->items[0]->attributes, "ome")
               ? images->archive_comment
               : NULL;
}

/* Readers of such an archive find all metadata at its start, breadth first. */
static tl_code write_metadata_first(tl_copy *c, tl_error *err)
{
    c->place.store->kv->ops->archive->annotate(c->place.store, archive_comment(c));
    size_t left = c->count;
    for (int depth = 0; left; depth++)
        for (size_t i = 0; i < c->count; i++) {
            if (depth_of(c->items[i]) != depth) continue;
            TL_TRY(write_member(c, (int64_t)i - 1, err));
            left--;
        }
    return TL_OK;
}

static tl_code write_metadata(tl_copy *c, tl_error *err)
{
    const tl_item *root = c->items[0];
    if (archive_comment(c)) return TL_OK;
    if (c->volume) return tl_node_publish(&c->place, "", c->volume, NULL, err);
    if (!root->attributes) return write_array(c, root, err);
    TL_TRY(tl_for_each_member(c->count - 1, TL_MIB, write_member, c, err));
    TL_TRY(tl_node_publish(&c->place, "", NULL, root->attributes, err));
    /* A store that knows the format keeps all metadata together, and its writers keep no copy true.
     */
    return c->is_consolidated && c->place.format->consolidated_key &&
                   !tl_jobs_of_store(c->place.store)->only_format
               ? tl_consolidate(c->place.stage, c->place.format, err)
               : TL_OK;
}

static bool has_temporaries(const tl_copy *c)
{
    for (size_t i = 0; i < c->count; i++)
        if (c->items[i]->pass_count > 1) return true;
    return false;
}

/* Once all is there, a cancellation would only leave a published array with a claim on it. */
static tl_code complete(tl_copy *c, tl_error *err)
{
    tl_code rc =
        tl_job_source_validate(&c->input, tl_copy_within_limits(c, tl_copy_blocks, err), err);
    if (!rc) rc = tl_work_check(err);
    tl_work steady = {.limits = tl_work_current()->limits}, *own = tl_work_enter(&steady);
    /* A stage that cannot be finished as it is does not stay in the array that it was to replace.
     */
    tl_output *output = &c->place.output;
    const bool is_futile = rc == TL_OUT_OF_RANGE && c->place.replaces && !c->place.is_atomic &&
                           !tl_output_is_in_place(output);
    if (is_futile) tl_output_update(output, NULL, &(tl_error){0});
    if (is_futile || (rc && c->place.is_atomic)) tl_temporary_erase(c, NULL, &(tl_error){0});
    if (rc && !is_futile) tl_copy_record(c, &(tl_error){0});
    c->is_outdated = rc == TL_ABORTED && tl_read_set_has_changed(c->input.reads);
    if (c->is_outdated && !c->place.is_atomic)
        tl_output_update(output, tl_copy_work(c), &(tl_error){0});
    c->is_full = !rc;
    if (!rc) rc = tl_destination_seal(&c->place, tl_copy_work(c), err);
    if (!rc && has_temporaries(c)) rc = tl_temporary_erase(c, NULL, err);
    if (!rc) rc = write_metadata(c, err);
    rc = tl_destination_finish(&c->place, rc, err);
    const bool is_displaced = rc == TL_ABORTED && !tl_streq(output->claim.id, c->id);
    if (is_displaced) tl_temporary_erase(c, NULL, &(tl_error){0});
    tl_work_enter(own);
    return rc;
}

/* A step that is repeated after the end finds no claim, but the arrays that it would have made. */
static tl_code check_finished(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_item *item = c->items[c->count - 1];
    const tl_format *format = c->place.format;
    const tl_json *stored, *made = item->target.metadata;
    const char *key = tl_arena_printf(arena, "%s%s", item->folder,
                                      made ? format->metadata_key : format->group_key);
    TL_TRY(tl_kv_get_json(arena, c->place.store, key, &stored, NULL, err));
    bool same = stored;
    /* Others may have added attributes or scales since. */
    const tl_volume_jobs *volume = c->place.jobs->volume;
    const char *growing = volume ? volume->scales_member : format->attributes_member;
    for (size_t i = 0; made && i < made->length; i++)
        if (!tl_streq(tl_json_key(made, i), growing))
            same &= tl_json_equal(tl_json_get(stored, tl_json_key(made, i)), tl_json_at(made, i));
    return same ? TL_OK
                : tl_fail(err, TL_FAILED_PRECONDITION, "No such copy to %s has been begun",
                          tl_kv_show(c->place.store, "").text);
}

static bool is_from_web(const tl_copy *c)
{
    return c->source_store && c->source_store->kv->ops->lacks_listing;
}

static tl_code copy_at_once(tl_copy *c, tl_error *err)
{
    tl_destination *place = &c->place;
    if (c->step == TL_PART) return tl_invalid(err, "A target that is one file has no parts");
    if (c->step == TL_RELEASE) return TL_OK;
    if (c->step == TL_BEGIN) return tl_destination_examine(place, err);
    if (place->format->create) {
        TL_TRY(tl_copy_scan(c, err));
        TL_TRY(tl_destination_examine(place, err));
        TL_TRY(start_afresh(c, err));
        const tl_code rc = archive_comment(c) ? write_metadata_first(c, err) : TL_OK;
        if (rc) return tl_destination_finish(place, rc, err);
        return complete(c, err);
    }
    TL_TRY(tl_destination_examine(place, err));
    TL_TRY(tl_destination_claim(place, NULL, err));
    if (is_from_web(c)) tl_read_set_mark(c->input.reads);
    return tl_destination_finish(
        place, tl_copy_within_limits(c, c->max_shard_size ? tl_copy_shards : tl_copy_file, err),
        err);
}

/* Listing the chunks is all of the work, so there is none to resume. */
static tl_code copy_virtually(tl_copy *c, tl_error *err)
{
    tl_destination *place = &c->place;
    TL_TRY(tl_copy_check_virtual_target(c, err));
    TL_TRY(tl_destination_examine(place, err));
    TL_TRY(tl_destination_claim(place, NULL, err));
    tl_code rc = tl_job_source_validate(&c->input, tl_copy_references(c, err), err);
    if (!rc) rc = tl_destination_seal(place, NULL, err);
    if (!rc) rc = write_metadata(c, err);
    return tl_destination_finish(place, rc, err);
}

typedef struct first_look {
    tl_copy *copy;
    bool is_in_other_version; /* Of its format, whose group will not see the target. */
} first_look;

static tl_code look_at_enclosing_group(void *arg, tl_error *err)
{
    first_look *look = arg;
    const tl_destination *place = &look->copy->place;
    const tl_format *other = place->jobs->other_version;
    const char *path = place->store->path;
    size_t length = strlen(path);
    tl_arena arena = {0};
    const tl_kvstore *parent;
    tl_probe found = {0};
    bool is_marked = false;
    if (!other || look->copy->part || length < 2) return TL_OK;
    do length--;
    while (length && path[length - 1] != '/');
    tl_code rc =
        tl_kvstore_at(&arena, place->store, tl_arena_text(&arena, path, length), &parent, err);
    if (!rc) rc = tl_kv_exists(parent, other->group_key, &is_marked, err);
    if (!rc && is_marked)
        rc = tl_probe_path(parent, (const tl_format *const[]){place->format, other, NULL}, &found,
                           err);
    look->is_in_other_version = !rc && found.format == other && found.is_group;
    return tl_arena_finish(&arena, rc == TL_RESOURCE_EXHAUSTED ? rc : TL_OK, err);
}

static tl_code read_claim(void *arg, tl_error *err)
{
    tl_copy *c = ((first_look *)arg)->copy;
    tl_output *output = &c->place.output;
    output->heir = c->claim;
    TL_TRY(c->step == TL_PART || c->step == TL_RELEASE
               ? tl_claim_read(&c->base.arena, output, &output->claim, err)
               : tl_destination_inspect(&c->place, err));
    if (c->step == TL_FINISH && output->is_live)
        return tl_output_fail_live(output, "It has not been left for others to finish", err);
    const bool must_match = c->step == TL_FINISH || (c->step == TL_PART && output->claim.json);
    return c->claim && must_match && !tl_streq(output->claim.owner, c->claim)
               ? tl_output_fail_lost(output, err)
               : TL_OK;
}

static tl_code look_at_target(tl_copy *c, tl_error *err)
{
    first_look look = {.copy = c};
    TL_TRY(tl_output_run_together(&c->place.output,
                                  (const tl_step[]){read_claim, look_at_enclosing_group, NULL},
                                  &look, err));
    if (look.is_in_other_version)
        tl_warn(&c->base.arena, c->warnings,
                "The target is %s, so the %s group around it does not have it as a member. Use "
                "\"format\" to match the group",
                c->place.format->short_name, c->place.jobs->other_version->short_name);
    return TL_OK;
}

static tl_code copy_in_folder(tl_copy *c, bool *finished, tl_error *err)
{
    tl_output *output = &c->place.output;
    const bool continues = c->step == TL_PART || c->step == TL_FINISH;
    /* Without "overwrite", a target that exists is refused before the source is listed. */
    const bool scans_first =
        c->wanted.overwrite && (c->step == TL_BEGIN || (c->step == TL_WHOLE && !is_from_web(c)));
    if (scans_first) TL_TRY(tl_copy_scan(c, err));
    TL_TRY(look_at_target(c, err));
    if (c->step == TL_RELEASE) return tl_output_release(output, c->claim, err);
    const bool unfinished = output->claim.work && !output->is_live;
    *finished = continues && !unfinished;
    if (*finished) return check_finished(c, err);
    if (!unfinished) TL_TRY(tl_destination_examine_inspected(&c->place, err));
    if (unfinished && (c->step == TL_WHOLE || c->step == TL_FINISH))
        c->may_skip_scan = tl_copy_was_logged(output->claim.work);
    if (!scans_first && c->step != TL_PART) TL_TRY(tl_copy_scan(c, err));
    if (unfinished) TL_TRY(tl_copy_resume(c, err));
    if (unfinished && !c->part && c->id && c->wanted.temporary)
        tl_sweep_folder(c->temporary_store, c->temporary_folder);
    if (!c->resumed && (unfinished || !scans_first)) TL_TRY(tl_destination_examine(&c->place, err));
    if (!c->resumed) TL_TRY(start_afresh(c, err));
    if (c->step == TL_PART) return c->is_full ? TL_OK : tl_copy_within_limits(c, tl_copy_part, err);
    *finished = c->step != TL_BEGIN;
    return *finished ? complete(c, err) : TL_OK;
}

static tl_code copy(tl_copy *c, tl_future *future, tl_error *err)
{
    TL_TRY(parse_options(c, err));
    TL_TRY(tl_arena_check(&c->base.arena, tl_copy_gather(c, err), err));
    choose_limits(c);
    /* Parts are copied in other processes, which keep no log. */
    c->may_skip_scan = c->step == TL_WHOLE;
    bool finished = c->step != TL_BEGIN && c->step != TL_RELEASE;
    TL_TRY(c->is_virtual        ? copy_virtually(c, err)
           : c->place.is_atomic ? copy_at_once(c, err)
                                : copy_in_folder(c, &finished, err));
    if (finished) TL_TRY(tl_labels_register(&c->place, &c->owner, err));
    return tl_copy_report(c, finished, future, err);
}

static tl_code attempt(tl_copy *c, tl_future *future, tl_error *err)
{
    c->warnings = tl_json_array(&c->base.arena);
    tl_code rc = tl_arena_check(&c->base.arena, copy(c, future, err), err);
    if (c->step != TL_PART && !c->meets_first_defaults) tl_holder_end(c->claim);
    if (rc || !c->holds) rc = tl_output_end(&c->place.output, rc, err);
    rc = tl_job_source_explain(&c->input, rc, err);
    free(c->done.list);
    tl_table_clear(&c->outline_drivers, NULL);
    return rc;
}

static tl_copy *create(const tl_operand *source, const char *target, const char *options,
                       tl_context *context)
{
    tl_copy *c = tl_job_create(sizeof *c, context);
    if (!c) return NULL;
    tl_job_source_init(&c->base, source, &c->input);
    c->target = tl_job_text(&c->base, target);
    c->options = tl_job_text(&c->base, options);
    return c;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_copy *c = arg;
    tl_code rc = attempt(c, future, err);
    if (!c->meets_first_defaults) return rc;
    tl_copy *again = create(&c->input.operand.given, c->target, c->options, c->base.context);
    if (!again) return tl_no_memory(err);
    again->has_first_defaults = true;
    rc = again->base.arena.failed ? tl_no_memory(err) : attempt(again, future, err);
    tl_job_free(again);
    return rc;
}

tl_future *tl_copy_from_async(const tl_operand *source, const char *target, const char *options,
                              tl_context *context)
{
    return tl_job_start((tl_job *)create(source, target, options, context), run);
}

tl_future *tl_copy_async(const char *source, const char *target, const char *options,
                         tl_context *context)
{
    return tl_copy_from_async(&(tl_operand){.spec = source ? source : ""}, target, options,
                              context);
}

const char *tl_copy_format(size_t index)
{
    const tl_format *format = tl_written_format(index);
    return format ? format->short_name : NULL;
}
