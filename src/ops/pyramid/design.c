/* Designs the levels of one image of a pyramid. */
#include "ops/pyramid/pyramid.h"
#include "view/view.h"

/* One number is for the axes of space. A label image may lack some of its image's axes. */
static const tl_json *own_extents(const tl_image_source *s, const tl_json *given,
                                  const tl_json *shards)
{
    int64_t number;
    if (!given) return NULL;
    tl_json *named = tl_json_object(s->arena);
    for (int d = 0; d < s->image.rank; d++) {
        const char *name = (char[]){s->image.axes[d].name, '\0'};
        const tl_json *extent = tl_json_get(given, name);
        if (tl_json_to_int(given, &number))
            extent = !tl_is_space(&s->image.axes[d]) ? tl_json_int(s->arena, 1)
                     : number > s->original.array->shape[d] && !tl_json_get(shards, name)
                         ? tl_json_int(s->arena, -1)
                         : given;
        tl_json_set(s->arena, named, name, extent);
    }
    return named;
}

/* A later level is designed as a copy of a corner of the first, which has its shape. */
static tl_code model_on_first(const tl_pyramid *p, const tl_level *level, tl_original *out,
                              tl_wanted *wanted, tl_error *err)
{
    tl_arena *arena = p->source.arena;
    const tl_target *first = &p->levels->target;
    tl_dim dims[TL_MAX_AXES];
    tl_map maps[TL_MAX_AXES];
    *out = (tl_original){.array = first->array,
                         .stored = first->description,
                         .is_selected = true,
                         .attributes = tl_value_attributes(arena, first->attributes)};
    for (int d = 0; d < level->box.rank; d++) {
        dims[d] = tl_dim_explicit(level->box.origin[d], level->box.origin[d] + level->box.shape[d]);
        dims[d].label = first->array->transform->dims[d].label;
        maps[d] = tl_map_strided(d, p->levels->box.origin[d] - level->box.origin[d], 1);
        out->units[d] = p->source.original.units[d];
        out->units[d].multiplier *= (double)level->factors[d];
    }
    wanted->chunks = wanted->shards = NULL;
    /* A usual compressor is the same for every level, but a format's own choice need not be. */
    if (!p->place->jobs->spell_usual_codec) wanted->codec = first->description->schema.codec;
    return tl_original_transform(arena, out, level->box.rank, dims, maps, err);
}

static const char *path_of(const tl_pyramid *p, int index)
{
    const char *prefix = p->place->jobs->images->level_prefix;
    return tl_arena_printf(p->source.arena, "%s%d", prefix ? prefix : "", index);
}

static tl_code design_target(tl_pyramid *p, int index, tl_wanted wanted, tl_target *out,
                             tl_error *err)
{
    tl_arena *arena = p->source.arena;
    tl_original original = p->source.original;
    const bool is_volume = p->place->jobs->volume;
    if (index) TL_TRY(model_on_first(p, &p->levels[index], &original, &wanted, err));
    TL_TRY(tl_target_design(
        arena, p->place,
        is_volume ? "" : tl_arena_printf(arena, "%s%s/", p->folder, path_of(p, index)), &original,
        &wanted, out, err));
    return is_volume ? tl_target_join(arena, out, &p->info, err) : TL_OK;
}

static tl_code plan(tl_pyramid *p, const tl_target *first, int most, tl_error *err)
{
    tl_image *image = &p->source.image;
    int64_t chunk[TL_MAX_AXES];
    tl_box domain;
    tl_box_of_domain(p->source.original.array->transform, &domain);
    for (int d = 0; d < image->rank; d++) chunk[d] = first->array->driver->read_grid.dims[d].extent;
    TL_TRY(
        tl_image_plan_levels(p->source.arena, image, &domain, chunk, most, p->source.method, err));
    p->level_count = image->level_count;
    p->levels = tl_arena_zeroed(p->source.arena, (size_t)p->level_count * sizeof *p->levels);
    if (!p->levels) return tl_no_memory(err);
    p->levels->target = *first;
    for (int i = 0; i < p->level_count; i++) {
        const tl_image_level *planned = &image->levels[i];
        tl_level *level = &p->levels[i];
        level->steps = planned->steps;
        level->box.rank = image->rank;
        for (int d = 0; d < image->rank; d++) {
            level->box.origin[d] = planned->origin[d];
            level->box.shape[d] = planned->shape[d];
            level->factors[d] = (int64_t)planned->factors[d];
        }
    }
    return TL_OK;
}

/* A viewer shows one time and a few channels, so a chunk has one of each. In space it has powers of
 * two, which divide the sides of most sensors and so leave no padding. Shards that are given need
 * not be multiples of those. */
static const tl_json *usual_chunks(const tl_image_source *s, bool has_shards)
{
    enum { DOUBLINGS = 20 };
    const int64_t *shape = s->original.array->shape;
    int64_t extents[TL_MAX_AXES];
    for (int d = 0; d < s->image.rank; d++) extents[d] = 1;
    for (int doubled = 0; !has_shards && doubled < DOUBLINGS; doubled++) {
        int least = -1;
        for (const char *name = "xyz"; *name; name++) {
            const int d = tl_image_find_axis(&s->image, *name);
            if (d >= 0 && extents[d] < shape[d] && (least < 0 || extents[d] < extents[least]))
                least = d;
        }
        if (least >= 0) extents[least] *= 2;
    }
    tl_json *named = tl_json_object(s->arena);
    for (int d = 0; d < s->image.rank; d++)
        if (!has_shards || !tl_is_space(&s->image.axes[d]))
            tl_json_set(s->arena, named, (char[]){s->image.axes[d].name, '\0'},
                        tl_json_int(s->arena, tl_min(extents[d], shape[d])));
    return named;
}

tl_code tl_pyramid_design(tl_pyramid *p, tl_wanted wanted, int most, tl_error *err)
{
    tl_image_source *s = &p->source;
    const tl_format_jobs *jobs = p->place->jobs;
    tl_target first;
    wanted.chunks = own_extents(s, wanted.chunks, wanted.shards);
    wanted.shards = own_extents(s, wanted.shards, NULL);
    const bool has_layout = s->original.stored && s->original.stored->format->create;
    if (!wanted.chunks && !jobs->volume && !has_layout && !tl_json_get(p->place->spec, "schema"))
        wanted.chunks = usual_chunks(s, wanted.shards);
    /* No format has labels of bool, whose bytes are those of uint8. */
    if (s->image.is_segmentation && s->image.dtype->kind == TL_KIND_BOOL)
        wanted.dtype = tl_dtype_find("uint8");
    /* A picture's codec is lossy only if the caller names one that is. */
    wanted.lossy = !s->image.is_segmentation;
    if (jobs->volume && s->image.is_segmentation && !wanted.codec && !wanted.compression.name)
        wanted.compression.name = jobs->volume->codec_for_labels(p->place->spec, s->image.dtype);
    TL_TRY(tl_image_arrange_for(s, jobs, err));
    TL_TRY(design_target(p, 0, wanted, &first, err));
    for (size_t i = 0; i < tl_json_count(first.warnings); i++)
        tl_json_push(s->arena, s->warnings, tl_json_at(first.warnings, i));
    TL_TRY(plan(p, &first, most, err));
    for (int i = 0; i < p->level_count; i++) {
        tl_target *target = &p->levels[i].target;
        if (i) TL_TRY(design_target(p, i, wanted, target, err));
        ((tl_image_level *)s->image.levels)[i].path =
            jobs->volume ? tl_scale_name(jobs->volume, target->metadata, 0) : path_of(p, i);
    }
    if (p->level_count < most)
        tl_warn(s->arena, s->warnings, "The source is too small for more than %d levels",
                p->level_count);
    if (jobs->volume && s->image.channel_count)
        tl_warn(s->arena, s->warnings, "A volume has no names or colours of channels");
    tl_schema schema = tl_schema_empty();
    schema.dtype = s->image.dtype;
    return tl_arena_check(
        s->arena,
        tl_downsample_schema(&schema, s->image.rank, p->levels->steps, p->source.method, err), err);
}
