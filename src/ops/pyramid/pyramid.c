/* The pyramid job: has the images designed and filled, and publishes them. */
#include "tensorlith/pyramid.h"

#include "ops/pyramid/job.h"

typedef tl_pyramid_job job;

/* The formats in which there are pyramids. `names` ends with NULL. */
typedef struct choices {
    const char *names[TL_MOST_CHOICES + 1], *drivers[TL_MOST_CHOICES];
} choices;

static choices list_formats(void)
{
    choices all = {0};
    for (size_t i = 0, count = 0; tl_all_format_jobs[i] && count < TL_MOST_CHOICES; i++)
        if (tl_all_format_jobs[i]->images) {
            all.names[count] = tl_all_format_jobs[i]->images->name;
            all.drivers[count++] = tl_all_format_jobs[i]->format->name;
        }
    return all;
}

static tl_code read_options(job *j, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    const tl_json *given;
    TL_TRY(tl_job_options(&j->base, j->text,
                          TL_NAMES("format", "method", "labels", "levels", "axes", "voxel_size",
                                   "chunks", "shards", "codec", "memory", "overwrite", "safe",
                                   "message", "select", TL_MEMBER_OPTIONS),
                          &given, err));
    j->options = tl_json_object(arena);
    for (size_t i = 0; i < given->length; i++)
        if (tl_json_given(tl_json_at(given, i)))
            tl_json_set(arena, j->options, tl_json_key(given, i), tl_json_at(given, i));
    const choices formats = list_formats();
    int format = -1;
    TL_TRY(tl_json_member_choice(j->options, "format", formats.names, &format, err));
    TL_TRY(tl_json_member_int(j->options, "levels", 1, TL_MAX_LEVELS, &j->most_levels, err));
    tl_json_set(arena, j->options, "format", NULL);
    TL_TRY(tl_wanted_parse(arena, j->options, &j->wanted, err));
    if (format >= 0) j->wanted.driver = formats.drivers[format];
    return j->wanted.select ? tl_select_parse(arena, j->wanted.select, &j->selection, err) : TL_OK;
}

static tl_code avoid(void *place, const tl_kvstore *store, tl_error *err)
{
    return tl_destination_avoid(place, "", store, err);
}

static tl_code open_place(job *j, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_destination *place = &j->place;
    TL_TRY(tl_destination_open(arena, j->target, &j->wanted, NULL, j->base.context, place, err));
    TL_TRY(tl_labels_find_owner(place, &j->owner, err));
    if (j->owner.format && j->owner.format != place->format)
        TL_TRY(tl_destination_open(arena, j->target, &j->wanted, j->owner.format, j->base.context,
                                   place, err));
    TL_TRY(tl_labels_check_owner(place, &j->owner, err));
    const tl_format_jobs *jobs = place->jobs;
    const choices formats = list_formats();
    if (!jobs->images)
        return tl_invalid(err, "A pyramid is %s, not \"%s\"",
                          tl_list_names(arena, formats.names, " or "), place->format->name);
    if (jobs->volume && jobs->volume->named_scale(place->spec))
        return tl_invalid(err, "The target of a pyramid is a whole volume, not one scale");
    return TL_OK;
}

static tl_code in_image(const tl_pyramid_group *g, tl_code code, tl_error *err)
{
    return code && code != TL_CANCELLED && *g->name
               ? tl_wrap(err, code, "In the image \"%s\"", g->name)
               : code;
}

static const char *folder_of(tl_arena *arena, const tl_pyramid *p, int level)
{
    return tl_arena_printf(arena, "%s%s/", p->folder, p->source.image.levels[level].path);
}

/* Tells the destination of the image's arrays. */
static tl_code announce(job *j, const tl_pyramid_group *g, const tl_pyramid *p, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    const tl_driver *source = p->source.original.array->driver;
    for (size_t i = 0; i < tl_json_count(p->source.warnings); i++)
        tl_warn(arena, j->warnings, *g->name ? "\"%s\": %s" : "%s%s", g->name,
                tl_json_at(p->source.warnings, i)->text);
    for (int i = 0; !p->info && i < p->level_count; i++) {
        const char *folder = folder_of(arena, p, i);
        tl_destination_expect(&j->place, folder,
                              tl_json_copy(arena, p->levels[i].target.metadata, false));
        /* The level's folder may be a link. */
        if (!*g->name) TL_TRY(tl_destination_avoid(&j->place, folder, source->kvstore, err));
    }
    return TL_OK;
}

static void describe(tl_arena *arena, const tl_pyramid *p, tl_json *all)
{
    const tl_image *image = &p->source.image;
    tl_json *axes = tl_json_array(arena), *units = tl_json_array(arena),
            *levels = tl_json_array(arena);
    for (int d = 0; d < image->rank; d++) {
        const char *unit = tl_axis_unit(&image->axes[d]),
                   *label = p->source.original.array->transform->dims[d].label;
        tl_json_push(arena, axes, tl_json_string(arena, label));
        tl_json_push(arena, units, unit ? tl_json_string(arena, unit) : &tl_json_null);
    }
    for (int i = 0; i < p->level_count; i++) {
        const tl_image_level *level = &image->levels[i];
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "path", level->path);
        tl_json_set(arena, entry, "shape", tl_json_ints(arena, image->rank, level->shape));
        tl_json_set(arena, entry, "factors",
                    tl_json_ints(arena, image->rank, p->levels[i].factors));
        tl_json_set(arena, entry, "scale", tl_level_scale(arena, image, level));
        tl_json_set(arena, entry, "translation", tl_level_translation(arena, image, level));
        tl_json_push(arena, levels, entry);
    }
    tl_json_set_str(arena, all, "method", p->source.method);
    tl_json_set(arena, all, "axes", axes);
    tl_json_set(arena, all, "units", units);
    tl_json_set(arena, all, "levels", levels);
}

/* The first image of the job chooses its budget, and is the one that the report describes. */
static tl_code design_image(job *j, tl_pyramid_group *g, tl_arena *arena, tl_pyramid *p,
                            tl_json *report, tl_error *err)
{
    TL_TRY(tl_pyramid_open(j, g, arena, p, err));
    const tl_driver *source = p->source.original.array->driver;
    if (!tl_json_get(report, "levels")) {
        describe(&j->base.arena, p, report);
        tl_job_choose_budget(&j->base, source->calls_out ? (tl_limits){0} : source->limits,
                             source->calls_out, j->wanted.memory);
    }
    if (!*g->name) {
        tl_destination_name_version(&j->place, "Pyramid", source->kvstore);
        TL_TRY(p->source.original.stored
                   ? avoid(&j->place, source->kvstore, err)
                   : tl_operand_visit_stores(&j->input.operand, avoid, &j->place, err));
    }
    return announce(j, g, p, err);
}

static tl_code design(job *j, tl_json *report, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_json *images = tl_json_array(arena);
    if (j->root.group) TL_TRY(avoid(&j->place, tl_group_kvstore(j->root.group), err));
    for (tl_pyramid_group *g = j->groups; g; g = g->next) {
        tl_arena own = {0};
        tl_pyramid other;
        if (g->is_image) {
            const tl_code rc = *g->name ? design_image(j, g, &own, &other, report, err)
                                        : design_image(j, g, arena, &j->first, report, err);
            TL_TRY(in_image(g, tl_arena_finish(&own, rc, err), err));
            if (*g->name) tl_json_push(arena, images, tl_json_string(arena, g->name));
        }
        tl_destination_expect(&j->place, g->folder, j->first.info);
    }
    if (!tl_json_get(report, "levels")) return tl_invalid(err, "The source has no images");
    tl_destination_name_version(&j->place, "Pyramid", NULL);
    tl_json_set(arena, report, "images", images);
    tl_json_set(arena, report, "warnings", j->warnings);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code design_blank(job *j, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_pyramid *p = &j->first;
    TL_TRY(j->blank.designed(j->blank.arg, p, err));
    for (int i = 0; i < p->level_count && j->blank.empty_axis >= 0; i++) {
        tl_target *target = &p->levels[i].target;
        tl_box box = p->levels[i].box;
        box.shape[j->blank.empty_axis] = 0;
        target->metadata = j->place.format->resize(arena, target->metadata, box.rank, box.shape);
    }
    return tl_arena_check(arena, TL_OK, err);
}

/* The last part of the target's path, up to its first dot. */
static const char *name_of(job *j)
{
    const char *path =
                   (j->place.is_atomic ? tl_kvstore_base(j->place.store) : j->place.store)->path,
               *start = path + strlen(path) - (*path != '\0');
    while (start > path && start[-1] != '/') start--;
    return tl_arena_text(&j->base.arena, start, strcspn(start, "./"));
}

/* Writes the chunks, and keeps the metadata for later. */
static tl_code fill_image(job *j, tl_pyramid_group *g, tl_pyramid *p, tl_error *err)
{
    tl_arena *arena = p->source.arena;
    tl_image *image = &p->source.image;
    const tl_image_jobs *jobs = j->place.jobs->images;
    if (!j->blank.designed) TL_TRY(tl_pyramid_write(&j->base, p, err));
    if (p->info) return TL_OK;
    if (!j->blank.designed && image->channel_count && image->dtype->kind <= TL_KIND_FLOAT)
        TL_TRY(tl_image_find_windows(&p->source, p->levels[p->level_count - 1].target.array, err));
    if (!image->name && !*g->name) image->name = j->name;
    tl_json *arrays = tl_json_array(arena);
    for (int i = 0; i < p->level_count; i++) {
        const tl_target *target = &p->levels[i].target;
        tl_json *entry = tl_json_object(arena),
                *attributes =
                    tl_json_edit(arena, tl_image_attributes(arena, jobs, image, &image->levels[i]));
        tl_json_set_defaults(arena, attributes, target->attributes);
        tl_json_set_str(arena, entry, "folder", folder_of(arena, p, i));
        tl_json_set(arena, entry, "metadata", target->metadata);
        tl_json_set(arena, entry, "attributes", attributes);
        tl_json_push(arena, arrays, entry);
    }
    g->arrays = tl_json_copy(&j->base.arena, arrays, false);
    tl_json_set_defaults(
        &j->base.arena, g->attributes,
        tl_json_copy(&j->base.arena, tl_image_attributes(arena, jobs, image, NULL), false));
    return tl_arena_check(arena, tl_arena_check(&j->base.arena, TL_OK, err), err);
}

static tl_code fill_images(job *j, tl_error *err)
{
    for (tl_pyramid_group *g = j->groups; g; g = g->next) {
        tl_arena arena = {0};
        tl_pyramid other;
        if (!g->is_image) continue;
        tl_code rc = *g->name ? tl_pyramid_open(j, g, &arena, &other, err) : TL_OK;
        if (!rc) rc = fill_image(j, g, *g->name ? &other : &j->first, err);
        TL_TRY(in_image(g, tl_arena_finish(&arena, rc, err), err));
    }
    return TL_OK;
}

static tl_code fill(job *j, tl_error *err)
{
    TL_TRY(tl_job_source_validate(&j->input, fill_images(j, err), err));
    TL_TRY(tl_destination_seal(&j->place, NULL, err));
    if (j->first.info) return tl_node_publish(&j->place, "", j->first.info, NULL, err);
    const tl_json *root = j->groups->attributes;
    for (const tl_pyramid_group *g = j->groups; g; g = g->next) {
        for (size_t i = 0; i < tl_json_count(g->arrays); i++) {
            const tl_json *array = tl_json_at(g->arrays, i);
            TL_TRY(tl_node_publish(&j->place, tl_json_get_str(array, "folder"),
                                   tl_json_get(array, "metadata"), tl_json_get(array, "attributes"),
                                   err));
        }
        if (*g->name) TL_TRY(tl_node_publish(&j->place, g->folder, NULL, g->attributes, err));
    }
    return tl_node_publish(&j->place, "", NULL, root, err);
}

static tl_code build(job *j, tl_future *future, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_json *report = tl_json_object(arena);
    j->warnings = tl_json_array(arena);
    TL_TRY(read_options(j, err));
    TL_TRY(tl_operand_open(&j->input.operand, j->input.reads, 0, &j->root, err));
    if (j->root.array)
        TL_TRY(tl_job_source_admit(&j->input, &(tl_node){.name = "", .member = j->root}, err));
    TL_TRY(open_place(j, err));
    tl_json_set(arena, report, "url", tl_json_or_null(tl_url_to_json(arena, j->place.store)));
    tl_json_set_str(arena, report, "format", j->place.jobs->images->name);
    j->name = name_of(j);
    if (j->place.is_atomic && j->blank.designed)
        return tl_invalid(err, "An image cannot grow in an archive. Make it, then copy it there");
    if (j->place.is_atomic) TL_TRY(tl_pyramid_divert(j, err));
    TL_TRY(tl_pyramid_gather(j, err));
    TL_TRY(design(j, report, err));
    if (j->blank.designed) TL_TRY(design_blank(j, err));
    if (j->folder_spec) TL_TRY(tl_pyramid_check_archive(j, err));
    TL_TRY(tl_destination_examine(&j->place, err));
    TL_TRY(tl_labels_protect(&j->place, err));
    if (j->place.replaces && tl_output_is_in_place(&j->place.output))
        TL_TRY(tl_operand_check_replace(&j->input.operand, j->place.store, err));
    tl_code rc = tl_destination_claim(&j->place, NULL, err);
    rc = tl_destination_finish(&j->place, rc ? rc : fill(j, err), err);
    TL_TRY(j->folder_spec ? tl_pyramid_pack(j, rc, err) : rc);
    TL_TRY(tl_labels_register(&j->place, &j->owner, err));
    return tl_job_report(&j->base, future, report, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    return tl_arena_check(&j->base.arena,
                          tl_job_source_explain(&j->input, build(j, future, err), err), err);
}

static tl_future *start(const tl_operand *source, const char *target, const char *options,
                        tl_context *context, tl_blank_pyramid blank)
{
    job *j = tl_job_create(sizeof *j, context);
    if (!j) return tl_future_no_memory();
    tl_job_source_init(&j->base, source, &j->input);
    j->target = tl_job_text(&j->base, target);
    j->text = tl_job_text(&j->base, options);
    j->blank = blank;
    return tl_job_start(&j->base, run);
}

tl_future *tl_pyramid_from_async(const tl_operand *source, const char *target, const char *options,
                                 tl_context *context)
{
    return start(source, target, options, context, (tl_blank_pyramid){0});
}

tl_future *tl_pyramid_blank_async(const tl_array *like, const char *target, const char *options,
                                  tl_context *context, tl_blank_pyramid blank)
{
    return start(&(tl_operand){.array = like}, target, options, context, blank);
}

tl_future *tl_pyramid_async(const char *source, const char *target, const char *options,
                            tl_context *context)
{
    return tl_pyramid_from_async(&(tl_operand){.spec = source ? source : ""}, target, options,
                                 context);
}
