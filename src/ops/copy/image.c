/* Copies an image to a format that describes images otherwise, level by level. */
#include <math.h>

#include "ops/copy/copy.h"
#include "ops/image/source.h"

typedef struct converting {
    tl_copy *copy;
    tl_arena *arena;
    const tl_image_jobs *jobs;
    const tl_json *selection; /* By the names of axes. */
    tl_image_source root;
} converting;

/* A coarse voxel of a volume starts where a fine one does, so its centre lies further in. Some
 * writers of images leave that shift out. */
static void align_to_volume(tl_image *level, const tl_image_level *stored)
{
    for (int d = 0; d < level->rank; d++) {
        tl_image_axis *axis = &level->axes[d];
        const double shift = (1 - 1 / stored->factors[d]) / 2,
                     voxels = axis->position / axis->unit.multiplier;
        if (fabs(voxels - round(voxels - shift)) > 1e-3)
            axis->position -= shift * axis->unit.multiplier;
        else
            axis->position = round(voxels) * axis->unit.multiplier;
    }
}

static void pass_on_warnings(tl_copy *c, const tl_item *item, const tl_json *warnings)
{
    for (size_t i = 0; i < tl_json_count(warnings); i++)
        tl_copy_warn(c, item, tl_json_at(warnings, i)->text);
}

static tl_code open_level(const converting *v, const tl_image_source *image, int index,
                          tl_image_source *out, tl_error *err)
{
    const tl_array *array;
    *out = *image;
    out->warnings = tl_json_array(v->arena);
    if (index) {
        TL_TRY(tl_image_find_level(image, index, &array, err));
        TL_TRY(tl_original_of(v->arena, array, &out->original, err));
        out->image = tl_image_of_level(&image->image, &image->image.levels[index]);
    }
    out->image.level_count = 0;
    if (index && v->copy->place.jobs->volume)
        align_to_volume(&out->image, &image->image.levels[index]);
    if (v->selection)
        TL_TRY(
            tl_image_select(out, image, v->selection, &v->root.image, v->root.opened->shape, err));
    return tl_image_arrange_for(out, v->copy->place.jobs, err);
}

static tl_item *find_item(const tl_copy *c, const char *name)
{
    for (size_t i = 0; i < c->count; i++)
        if (tl_streq(c->items[i]->name, name)) return c->items[i];
    return NULL;
}

static tl_code add_levels(const converting *v, const tl_image_source *source, tl_item *group,
                          tl_error *err)
{
    tl_copy *c = v->copy;
    const int count = (int)tl_max(source->image.level_count, 1);
    tl_image_level *levels = tl_arena_zeroed(v->arena, (size_t)count * sizeof *levels);
    tl_item *items[TL_MAX_LEVELS];
    tl_image image = {0};
    if (!levels) return tl_no_memory(err);
    for (int i = 0; i < count; i++) {
        tl_image_source level;
        const char *prefix = v->jobs->level_prefix;
        levels[i].path = tl_arena_printf(v->arena, "%s%d", prefix ? prefix : "", i);
        const char *name =
            tl_arena_printf(v->arena, "%s%s", group->folder,
                            source->root.group ? source->image.levels[i].path : levels[i].path);
        TL_TRY(tl_item_wrap(&(tl_item){.name = name}, open_level(v, source, i, &level, err), err));
        if (!i) image = level.image;
        for (int d = 0; d < image.rank; d++)
            tl_level_place(&image, d, level.image.axes[d], &levels[i]);
        TL_TRY(tl_copy_put_array(c, name, &level.original, &items[i], err));
        items[i]->parent = group;
        items[i]->folder = tl_arena_printf(v->arena, "%s%s/", group->folder, levels[i].path);
        items[i]->selection = tl_json_object(v->arena);
        pass_on_warnings(c, items[i], level.warnings);
    }
    image.levels = levels;
    image.level_count = count;
    for (int i = 0; i < count; i++)
        tl_json_set_defaults(v->arena, items[i]->original.attributes,
                             tl_image_attributes(v->arena, v->jobs, &image, &levels[i]));
    tl_json *attributes =
        tl_json_edit(v->arena, tl_image_attributes(v->arena, v->jobs, &image, NULL));
    tl_ome_add_others(v->arena, attributes, group->attributes);
    group->attributes = attributes;
    if (c->place.jobs->volume && image.channel_count)
        tl_copy_warn(c, group, "A volume has no names or colours of channels");
    return tl_arena_check(v->arena, TL_OK, err);
}

/* `item` is named in the warnings. */
static tl_code open_image(tl_copy *c, tl_member member, const tl_item *item, tl_image_source *out,
                          tl_error *err)
{
    tl_json *warnings = tl_json_array(&c->base.arena);
    TL_TRY(tl_image_open(&c->base.arena, member, NULL, warnings, out, err));
    pass_on_warnings(c, item, warnings);
    out->warnings = c->warnings;
    return TL_OK;
}

static tl_code add_labels(const converting *v, tl_error *err)
{
    const tl_json *names = v->root.image.labels;
    tl_item *list = find_item(v->copy, "labels");
    if (list && names && v->jobs->is_ome)
        list->attributes =
            tl_json_edit(v->arena, tl_ome_labels_attributes(v->arena, names, v->jobs->version));
    for (size_t i = 0; i < tl_json_count(names); i++) {
        const char *name = tl_json_str(tl_json_at(names, i));
        tl_item *group =
            find_item(v->copy, tl_arena_printf(v->arena, "labels/%s", name ? name : ""));
        tl_image_source label;
        tl_member member;
        if (!group || !group->attributes) continue;
        TL_TRY(tl_tree_find(v->arena, v->root.root.group, group->name, &member, err));
        TL_TRY(tl_item_wrap(group, open_image(v->copy, member, group, &label, err), err));
        TL_TRY(add_levels(v, &label, group, err));
    }
    return TL_OK;
}

/* Only the root and its levels stay, in their order. */
static void keep_only_levels(tl_copy *c)
{
    size_t kept = 1;
    for (size_t i = 1; i < c->count; i++) {
        if (c->items[i]->selection)
            c->items[kept++] = c->items[i];
        else if (!c->items[i]->attributes)
            tl_copy_warn(c, c->items[i], "It is no level of the image, so it is left out");
    }
    c->count = kept;
}

static tl_code is_image(tl_copy *c, tl_member root, bool *out, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_item *item = c->items[0];
    const tl_image_jobs *jobs = c->place.jobs->images;
    tl_image image = {0};
    tl_member first;
    *out = false;
    if (!jobs || c->is_virtual || (root.group && c->place.adds_scale)) return TL_OK;
    const bool is_ome = tl_ome_level_path(item->attributes, 0),
               is_wanted = jobs->is_ome            ? !is_ome && tl_destination_is_image(&c->place)
                           : c->place.jobs->volume ? !!root.group
                                                   : is_ome;
    if (is_wanted)
        TL_TRY(root.group
                   ? tl_image_of_group(arena, root.group, item->attributes, &image, &first, err)
                   : tl_image_of_array(arena, item->original.array, &image, err));
    *out = image.rank;
    if (!*out && root.group && c->place.jobs->volume)
        return tl_invalid(err, "Of groups, only a multiscale image can become a volume");
    return TL_OK;
}

/* `item` becomes the image's group. */
static tl_code convert(tl_copy *c, tl_member member, tl_item *item, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    converting v = {.copy = c, .arena = arena, .jobs = c->place.jobs->images};
    TL_TRY(open_image(c, member, item, &v.root, err));
    if (c->wanted.select) TL_TRY(tl_select_parse(arena, c->wanted.select, &v.selection, err));
    TL_TRY(tl_image_by_axis(arena, &v.root, "select", &v.selection, err));
    TL_TRY(tl_image_by_axis(arena, &v.root, "chunks", &c->wanted.chunks, err));
    TL_TRY(tl_image_by_axis(arena, &v.root, "shards", &c->wanted.shards, err));
    if (v.jobs->prepare) v.jobs->prepare(&c->place, v.root.image.is_segmentation);
    if (member.array) item->attributes = tl_json_object(arena);
    TL_TRY(add_levels(&v, &v.root, item, err));
    if (!c->place.jobs->volume) return add_labels(&v, err);
    keep_only_levels(c);
    return TL_OK;
}

static tl_code convert_series(tl_copy *c, const tl_group *root, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    c->items[0]->attributes =
        tl_json_edit(arena, tl_ome_series_attributes(arena, c->place.jobs->images->version));
    for (size_t i = 1, count = c->count; i < count; i++) {
        tl_item *item = c->items[i];
        tl_member member;
        TL_TRY(tl_tree_find(arena, root, item->name, &member, err));
        TL_TRY(tl_item_wrap(item, convert(c, member, item, err), err));
    }
    return TL_OK;
}

tl_code tl_copy_convert_image(tl_copy *c, tl_member root, tl_error *err)
{
    TL_TRY(is_image(c, root, &c->converts_image, err));
    if (c->converts_image) return convert(c, root, c->items[0], err);
    if (c->is_virtual || !tl_destination_is_image(&c->place)) return TL_OK;
    TL_TRY(
        tl_is_series(&c->base.arena, root.group, c->items[0]->attributes, &c->converts_image, err));
    return c->converts_image ? convert_series(c, root.group, err) : TL_OK;
}

/* Whether an array may have a position that neither its attributes nor a copied group hold. To look
 * above an array costs a request, and since OME-Zarr 0.5 the dimensions of a level have names. */
static bool may_lose_position(const tl_item *item)
{
    const tl_original *o = &item->original;
    const tl_image_jobs *jobs = tl_original_jobs(o)->images;
    for (const tl_item *group = item->parent; group; group = group->parent)
        if (tl_ome_image(group->attributes)) return false;
    if (o->stored && o->stored->image) return true;
    if (item->parent || tl_array_rank(o->array) < 2) return false;
    if (o->stored && !(jobs && jobs->is_ome)) return false;
    for (int d = 0; d < tl_array_rank(o->array); d++)
        if (tl_axis_named(o->array->transform->dims[d].label)) return true;
    return jobs && jobs->version == TL_OME_0_4;
}

tl_code tl_copy_warn_of_position(tl_copy *c, tl_item *item, tl_error *err)
{
    tl_image image;
    bool is_placed = false;
    if (c->converts_image || c->part || !may_lose_position(item)) return TL_OK;
    TL_TRY(tl_image_of_array(&item->handles.arena, item->original.array, &image, err));
    for (const tl_image_axis *axis = image.axes; axis < image.axes + image.rank; axis++)
        is_placed |= fabs(axis->position - axis->counted) > 1e-6 * axis->unit.multiplier ||
                     tl_nanometres(axis->unplaced.base) * axis->unplaced.multiplier != 0;
    if (is_placed)
        tl_copy_warn(c, item,
                     "The image's position is lost. A pyramid, or a copy to an image, keeps it");
    return TL_OK;
}
