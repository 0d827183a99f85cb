/* The pyramid job: designs the levels, has them filled, and publishes them. */
#include "tensorlith/pyramid.h"

#include <math.h>

#include "ops/pyramid/pyramid.h"
#include "ops/source.h"
#include "view/view.h"

typedef struct job {
    tl_job base;
    const char *target, *text;
    tl_json *options; /* Without those that are null. */
    tl_wanted wanted;
    int64_t most_levels; /* 0 to stop at the size of a chunk. */
    tl_job_source input;
    tl_destination place;
    tl_pyramid pyramid;
    const tl_json *info; /* Of a volume. */
} job;

/* The formats in which there are pyramids. `names` ends with NULL. */
typedef struct choices {
    const char *names[TL_MOST_CHOICES + 1], *drivers[TL_MOST_CHOICES];
} choices;

static choices list_formats(void)
{
    choices all = {0};
    for (size_t i = 0, count = 0; tl_all_format_jobs[i] && count < TL_MOST_CHOICES; i++)
        if ((all.names[count] = tl_all_format_jobs[i]->pyramid_name))
            all.drivers[count++] = tl_all_format_jobs[i]->format->name;
    return all;
}

static tl_code read_options(job *j, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    const tl_json *given;
    TL_TRY(tl_job_options(&j->base, j->text,
                          TL_NAMES("format", "method", "labels", "levels", "axes", "voxel_size",
                                   "chunks", "shards", "codec", "memory", "overwrite", "safe",
                                   "message", TL_MEMBER_OPTIONS),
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
    return TL_OK;
}

static tl_code choose_method(job *j, tl_error *err)
{
    tl_pyramid *p = &j->pyramid;
    TL_TRY(tl_json_member_bool(j->options, "labels", &p->has_labels, err));
    const bool has_markers = tl_original_has_markers(p->arena, &p->source);
    int method = tl_name_index(tl_downsample_methods, p->has_labels ? "mode"
                                                      : has_markers ? "median"
                                                                    : "mean");
    TL_TRY(tl_json_member_choice(j->options, "method", tl_downsample_methods, &method, err));
    p->method = tl_downsample_methods[method];
    if (p->has_labels && tl_streq(p->method, "mean"))
        return tl_invalid(err, "The mean of labels is no label. Use \"mode\", or say that the "
                               "source has no \"labels\"");
    if (has_markers && tl_streq(p->method, "mean"))
        return tl_invalid(err,
                          "The source marks missing values by a number, which a mean would mix "
                          "with real ones. Use \"median\" or \"stride\"");
    if (p->has_labels && tl_array_dtype(p->source.array)->kind > TL_KIND_UINT)
        return tl_invalid(err, "Labels are integers, but the source has the type %s",
                          tl_array_dtype(p->source.array)->name);
    /* A picture's codec is lossy only if the caller names one that is. */
    j->wanted.lossy = !p->has_labels;
    return TL_OK;
}

static tl_code avoid(void *place, const tl_kvstore *store, tl_error *err)
{
    return tl_destination_avoid(place, "", store, err);
}

static tl_code open_place(job *j, tl_error *err)
{
    const tl_pyramid *p = &j->pyramid;
    const tl_dtype *dtype = tl_array_dtype(p->source.array);
    TL_TRY(tl_destination_open(p->arena, j->target, &j->wanted, NULL, j->base.context, &j->place,
                               err));
    const tl_format_jobs *jobs = j->place.jobs;
    const choices formats = list_formats();
    if (!jobs->pyramid_name)
        return tl_invalid(err, "A pyramid is %s, not \"%s\"",
                          tl_list_names(p->arena, formats.names, " or "), j->place.format->name);
    if (j->place.is_atomic)
        return tl_invalid(err,
                          "A pyramid cannot be made in an archive. Make it, then copy it there");
    if (jobs->volume && jobs->volume->named_scale(j->place.spec))
        return tl_invalid(err, "The target of a pyramid is a whole volume, not one scale");
    if (jobs->prepare_image) jobs->prepare_image(&j->place, p->has_labels);
    if (jobs->volume && p->has_labels && !j->wanted.codec && !j->wanted.compression.name)
        j->wanted.compression.name = jobs->volume->codec_for_labels(j->place.spec, dtype);
    return TL_OK;
}

/* Extents are given for the source's dimensions, and the axes' names follow those as they move. */
static tl_code extents_by_axis(job *j, const char *option, const tl_json **extents, tl_error *err)
{
    const tl_pyramid *p = &j->pyramid;
    const tl_json *given = *extents;
    if (!given) return TL_OK;
    if (given->kind == TL_JSON_ARRAY && given->length != (size_t)p->rank)
        return tl_invalid(err, "The option \"%s\" has %zu dimensions, but the source has %d",
                          option, given->length, p->rank);
    tl_json *named = tl_json_object(p->arena);
    size_t used = 0;
    for (int d = 0; d < p->rank; d++) {
        const char *name = (char[]){p->axes[d].name, '\0'};
        const tl_json *extent = tl_json_get(given, p->source.array->transform->dims[d].label);
        if (!extent) extent = tl_json_get(given, name);
        used += extent != NULL;
        if (given->kind == TL_JSON_ARRAY) extent = tl_json_at(given, (size_t)d);
        int64_t number;
        if (tl_json_to_int(given, &number))
            extent = !tl_is_space(&p->axes[d])            ? tl_json_int(p->arena, 1)
                     : number > p->source.array->shape[d] ? tl_json_int(p->arena, -1)
                                                          : given;
        tl_json_set(p->arena, named, name, extent);
    }
    *extents = named;
    if (given->kind != TL_JSON_OBJECT || used == given->length) return TL_OK;
    return tl_invalid(err, "The option \"%s\" names a dimension that the source lacks", option);
}

static double voxel_length(const tl_image_axis *axis)
{
    return axis->unit.multiplier * (axis->unit.base ? tl_nanometres(axis->unit.base) : 1);
}

/* Halves the axes of space, except those whose voxels would then be further from cubes. */
static bool divide(const tl_pyramid *p, const tl_level *before, tl_level *level)
{
    const bool strides = tl_streq(p->method, "stride");
    double lengths[TL_MAX_AXES], shortest = INFINITY;
    *level = *before;
    for (int d = 0; d < p->rank; d++) {
        const int64_t lower = before->box.origin[d], upper = lower + before->box.shape[d];
        const bool divisible =
            tl_is_space(&p->axes[d]) && upper - lower > 1 && (strides || lower != -1 || upper != 1);
        lengths[d] = divisible ? voxel_length(&p->axes[d]) * (double)before->factors[d] : INFINITY;
        shortest = fmin(shortest, lengths[d]);
    }
    for (int d = 0; d < p->rank; d++) {
        const int64_t step = level->steps[d] = lengths[d] < shortest * M_SQRT2 ? 2 : 1,
                      lower = before->box.origin[d];
        level->factors[d] *= step;
        level->box.origin[d] = (strides ? tl_ceil_div : tl_floor_div)(lower, step);
        level->box.shape[d] =
            tl_ceil_div(lower + before->box.shape[d], step) - level->box.origin[d];
    }
    return isfinite(shortest);
}

static bool is_enough(const job *j, const tl_level *last)
{
    const tl_pyramid *p = &j->pyramid;
    if (j->most_levels || p->level_count == TL_MAX_LEVELS)
        return p->level_count >= (j->most_levels ? j->most_levels : TL_MAX_LEVELS);
    const tl_grid *chunks = &p->levels->target.array->driver->read_grid;
    double ratio = 1;
    for (int d = 0; d < p->rank; d++)
        if (tl_is_space(&p->axes[d]))
            ratio *= (double)last->box.shape[d] /
                     (double)tl_min(chunks->dims[d].extent, p->levels->box.shape[d]);
    return ratio <= 1;
}

/* A later level is designed as a copy of a corner of the first, which has its shape. */
static tl_code model_on_first(job *j, const tl_level *level, tl_original *out, tl_wanted *wanted,
                              tl_error *err)
{
    const tl_pyramid *p = &j->pyramid;
    const tl_target *first = &p->levels->target;
    tl_dim dims[TL_MAX_AXES];
    tl_map maps[TL_MAX_AXES];
    *out = (tl_original){.array = first->array,
                         .stored = first->description,
                         .is_selected = true,
                         .attributes = tl_value_attributes(p->arena, first->attributes)};
    for (int d = 0; d < p->rank; d++) {
        dims[d] = tl_dim_explicit(level->box.origin[d], level->box.origin[d] + level->box.shape[d]);
        dims[d].label = first->array->transform->dims[d].label;
        maps[d] = tl_map_strided(d, p->levels->box.origin[d] - level->box.origin[d], 1);
        out->units[d] = p->source.units[d];
        out->units[d].multiplier *= (double)level->factors[d];
    }
    wanted->chunks = wanted->shards = NULL;
    /* A usual compressor is the same for every level, but a format's own choice need not be. */
    if (!j->place.jobs->usual_compression.name) wanted->codec = first->description->schema.codec;
    return tl_original_transform(p->arena, out, p->rank, dims, maps, err);
}

static tl_code design_level(job *j, tl_level *level, tl_error *err)
{
    tl_pyramid *p = &j->pyramid;
    tl_original original = p->source;
    tl_wanted wanted = j->wanted;
    if (p->level_count) TL_TRY(model_on_first(j, level, &original, &wanted, err));
    level->path = tl_arena_printf(p->arena, "%d", p->level_count++);
    const char *folder = j->place.jobs->volume ? "" : tl_arena_printf(p->arena, "%s/", level->path);
    TL_TRY(tl_target_design(p->arena, &j->place, folder, &original, &wanted, &level->target, err));

    if (!j->place.jobs->volume) {
        tl_destination_expect(&j->place, folder, level->target.metadata);
        /* The level's folder may be a link. */
        return tl_destination_avoid(&j->place, folder, p->source.array->driver->kvstore, err);
    }
    level->path = tl_scale_name(j->place.jobs->volume, level->target.metadata, 0);
    return tl_target_join(p->arena, &level->target, &j->info, err);
}

static tl_code design(job *j, tl_error *err)
{
    tl_pyramid *p = &j->pyramid;
    TL_TRY(extents_by_axis(j, "chunks", &j->wanted.chunks, err));
    TL_TRY(extents_by_axis(j, "shards", &j->wanted.shards, err));
    /* A viewer shows one time and a few channels, so a chunk that we choose has one of each. */
    if (!j->wanted.chunks && !j->place.jobs->volume &&
        !(p->source.stored && p->source.stored->format->create) &&
        !tl_json_get(j->place.spec, "schema"))
        j->wanted.chunks = tl_json_literal(p->arena, "{\"t\":1,\"c\":1}");
    TL_TRY(tl_pyramid_arrange(p, j->place.jobs->volume ? "xyzc" : "tczyx", j->place.jobs->volume,
                              err));
    tl_level *level = p->levels = tl_arena_zeroed(p->arena, TL_MAX_LEVELS * sizeof *level);
    if (!level) return tl_no_memory(err);
    tl_box_of_domain(p->source.array->transform, &level->box);
    for (int d = 0; d < p->rank; d++) level->steps[d] = level->factors[d] = 1;
    TL_TRY(design_level(j, level, err));
    for (size_t i = 0; i < tl_json_count(level->target.warnings); i++)
        tl_json_push(p->arena, p->warnings, tl_json_at(level->target.warnings, i));
    for (; !is_enough(j, level) && divide(p, level, level + 1); level++)
        TL_TRY(design_level(j, level + 1, err));
    if (p->level_count < j->most_levels)
        tl_warn(p->arena, p->warnings, "The source is too small for more than %d levels",
                p->level_count);
    tl_destination_expect(&j->place, "", j->info);
    return tl_arena_check(p->arena, TL_OK, err);
}

/* The last part of the target's path, up to its first dot. */
static const char *name_of(job *j)
{
    const char *path = j->place.store->path, *start = path + strlen(path) - (*path != '\0');
    while (start > path && start[-1] != '/') start--;
    return tl_arena_text(&j->base.arena, start, strcspn(start, "./"));
}

static tl_code fill(job *j, tl_error *err)
{
    tl_pyramid *p = &j->pyramid;
    TL_TRY(tl_job_source_validate(&j->input, tl_pyramid_write(&j->base, p, err), err));
    TL_TRY(tl_destination_seal(&j->place, NULL, err));
    if (j->place.jobs->volume) return tl_node_publish(&j->place, "", j->info, NULL, err);
    const tl_json *attributes = j->place.jobs->pyramid_attributes(p, name_of(j));
    for (const tl_level *level = p->levels; level < p->levels + p->level_count; level++) {
        const char *folder = tl_arena_printf(p->arena, "%s/", level->path);
        TL_TRY(tl_arena_check(p->arena, TL_OK, err));
        TL_TRY(tl_target_publish(&j->place, folder, &level->target, err));
    }
    return tl_node_publish(&j->place, "", NULL, attributes, err);
}

static tl_code report(job *j, tl_json **out, tl_error *err)
{
    const tl_pyramid *p = &j->pyramid;
    tl_arena *arena = p->arena;
    tl_json *axes = tl_json_array(arena), *units = tl_json_array(arena),
            *levels = tl_json_array(arena), *all = *out = tl_json_object(arena);
    for (int d = 0; d < p->rank; d++) {
        const char *unit = tl_axis_unit(&p->axes[d]);
        tl_json_push(arena, axes, tl_json_string(arena, p->source.array->transform->dims[d].label));
        tl_json_push(arena, units, unit ? tl_json_string(arena, unit) : &tl_json_null);
    }
    for (const tl_level *level = p->levels; level < p->levels + p->level_count; level++) {
        tl_json *entry = tl_json_object(arena);
        tl_json_set_str(arena, entry, "path", level->path);
        tl_json_set(arena, entry, "shape", tl_json_ints(arena, p->rank, level->box.shape));
        tl_json_set(arena, entry, "factors", tl_json_ints(arena, p->rank, level->factors));
        tl_json_set(arena, entry, "scale", tl_level_scale(p, level));
        tl_json_set(arena, entry, "translation",
                    tl_level_translation(p, level, j->place.jobs->volume));
        tl_json_push(arena, levels, entry);
    }
    tl_json_set(arena, all, "url", tl_json_or_null(tl_url_to_json(arena, j->place.store)));
    tl_json_set_str(arena, all, "format", j->place.jobs->pyramid_name);
    tl_json_set_str(arena, all, "method", p->method);
    tl_json_set(arena, all, "axes", axes);
    tl_json_set(arena, all, "units", units);
    tl_json_set(arena, all, "levels", levels);
    tl_json_set(arena, all, "warnings", p->warnings);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code build(job *j, tl_future *future, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_pyramid *p = &j->pyramid;
    tl_member root;
    tl_json *summary;
    *p = (tl_pyramid){.arena = arena, .warnings = tl_json_array(arena), .place = &j->place};
    TL_TRY(read_options(j, err));
    TL_TRY(tl_operand_open(&j->input.operand, j->input.reads, 0, &root, err));
    if (root.array)
        TL_TRY(tl_job_source_admit(&j->input, &(tl_node){.name = "", .member = root}, err));
    TL_TRY(tl_pyramid_read_source(p, root, j->options, err));
    tl_json_set_defaults(arena, p->source.attributes, tl_operand_attributes(&j->input.operand, ""));
    const tl_driver *source = p->source.array->driver;
    tl_job_choose_budget(&j->base, source->calls_out ? (tl_limits){0} : source->limits,
                         source->calls_out, j->wanted.memory);
    TL_TRY(choose_method(j, err));
    TL_TRY(open_place(j, err));
    tl_destination_name_version(&j->place, "Pyramid", source->kvstore);
    if (root.group) TL_TRY(avoid(&j->place, tl_group_kvstore(root.group), err));
    TL_TRY(p->source.stored ? avoid(&j->place, source->kvstore, err)
                            : tl_operand_visit_stores(&j->input.operand, avoid, &j->place, err));
    TL_TRY(design(j, err));
    tl_schema schema = tl_schema_empty();
    schema.dtype = source->dtype;
    TL_TRY(tl_downsample_schema(&schema, p->rank, p->levels->steps, p->method, err));
    TL_TRY(report(j, &summary, err));
    TL_TRY(tl_destination_examine(&j->place, err));
    if (j->place.replaces && tl_output_is_in_place(&j->place.output))
        TL_TRY(tl_operand_check_replace(&j->input.operand, j->place.store, err));
    const tl_code rc = tl_destination_claim(&j->place, NULL, err);
    TL_TRY(tl_destination_finish(&j->place, rc ? rc : fill(j, err), err));
    return tl_job_report(&j->base, future, summary, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    job *j = arg;
    return tl_arena_check(&j->base.arena,
                          tl_job_source_explain(&j->input, build(j, future, err), err), err);
}

tl_future *tl_pyramid_from_async(const tl_operand *source, const char *target, const char *options,
                                 tl_context *context)
{
    job *j = tl_job_create(sizeof *j, context);
    if (!j) return tl_future_no_memory();
    tl_job_source_init(&j->base, source, &j->input);
    j->target = tl_job_text(&j->base, target);
    j->text = tl_job_text(&j->base, options);
    return tl_job_start(&j->base, run);
}

tl_future *tl_pyramid_async(const char *source, const char *target, const char *options,
                            tl_context *context)
{
    return tl_pyramid_from_async(&(tl_operand){.spec = source ? source : ""}, target, options,
                                 context);
}
