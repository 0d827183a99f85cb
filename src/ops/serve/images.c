/* Serves an image with its stored levels, the smaller ones that it lacks, and its label images. */
#include "array/image/ome.h"
#include "ops/image/labels.h"
#include "ops/serve/serve.h"
#include "view/view.h"

/* Levels are added until the last has no more voxels than one of this side. Each that is computed
 * reads all of the last stored one, and viewers ask for the smallest first, so more would not help.
 */
enum { SIDE_IN_A_VOLUME = 128, SIDE_IN_A_PLANE = 512 };

typedef struct levels {
    tl_image_level all[TL_MAX_LEVELS];
    const tl_array *arrays[TL_MAX_LEVELS];
    double costs[TL_MAX_LEVELS]; /* As for tl_choose_served_chunk. */
    int count, stored;
} levels;

static tl_code open_stored(const tl_image_source *source, int most, levels *l, tl_error *err)
{
    const tl_image *image = &source->image;
    l->stored = (int)tl_clamp(image->level_count, 1, most ? most : TL_MAX_LEVELS);
    for (int d = 0; d < image->rank; d++) l->all->factors[d] = 1;
    for (l->count = 0; l->count < l->stored; l->count++) {
        if (image->level_count) l->all[l->count] = image->levels[l->count];
        l->costs[l->count] = 1;
        TL_TRY(tl_image_open_level(source, l->count, &l->arrays[l->count], err));
    }
    return TL_OK;
}

/* Plans an image of the last stored level, with `most` levels or as many as it needs. */
static tl_code plan_rest(tl_arena *arena, const tl_image *image, const levels *l, int most,
                         const char *method, tl_image *out, tl_error *err)
{
    const int z = tl_image_find_axis(image, 'z');
    const tl_array *last = l->arrays[l->stored - 1];
    int64_t side[TL_MAX_AXES];
    tl_box box;
    tl_box_of_domain(last->transform, &box);
    for (int d = 0; d < image->rank; d++)
        side[d] = z >= 0 && last->shape[z] > 1 ? SIDE_IN_A_VOLUME : SIDE_IN_A_PLANE;
    *out = tl_image_of_level(image, &l->all[l->stored - 1]);
    TL_TRY(tl_image_plan_levels(arena, out, &box, side, most, method, err));
    /* Some readers take an image with a single level for no pyramid. */
    return most || l->stored + out->level_count > 2
               ? TL_OK
               : tl_image_plan_levels(arena, out, &box, side, 2, method, err);
}

static tl_code add_computed(const tl_image_source *source, const tl_image *rest, levels *l,
                            tl_error *err)
{
    const tl_image_level *last = &l->all[l->stored - 1];
    for (int i = 1; i < rest->level_count && l->count < TL_MAX_LEVELS; i++, l->count++) {
        const tl_image_level *planned = &rest->levels[i];
        tl_image_level *level = &l->all[l->count];
        tl_array *array;
        TL_TRY(
            tl_array_keep(source->arena,
                          tl_array_downsample_present(l->arrays[l->count - 1], planned->steps,
                                                      source->method, source->packing, &array, err),
                          &array, err));
        l->arrays[l->count] = array;
        l->costs[l->count] = 1;
        for (int d = 0; d < rest->rank; d++) {
            level->factors[d] = last->factors[d] * planned->factors[d];
            level->shifts[d] = last->shifts[d] + last->factors[d] * planned->shifts[d];
            l->costs[l->count] *= planned->factors[d];
        }
    }
    return TL_OK;
}

static tl_code add_level(tl_served *s, const char *folder, const tl_image_source *source, levels *l,
                         int index, tl_error *err)
{
    const tl_image *image = &source->image;
    tl_original original = source->original;
    uint32_t single = 0;
    int64_t chunk[TL_MAX_AXES];
    if (index) {
        TL_TRY(tl_original_of(s->arena, l->arrays[index], &original, err));
        original.attributes = tl_value_attributes(s->arena, source->original.attributes);
    }
    /* The image has the units. */
    memset(original.units, 0, sizeof original.units);
    for (int d = 0; d < image->rank; d++)
        if (!tl_is_space(&image->axes[d])) single |= tl_bit(d);
    tl_choose_served_chunk(original.array, single, l->costs[index], chunk);
    l->all[index].path = tl_arena_printf(s->arena, "%d", index);
    return tl_served_add_array(s, tl_arena_printf(s->arena, "%s%d/", folder, index), &original,
                               chunk, image->dtype, err);
}

static void report(tl_served *s, const char *folder, const tl_image *image, const levels *l,
                   const tl_json *attributes)
{
    tl_arena *arena = s->arena;
    tl_json *entry = tl_json_object(arena), *lengths = tl_json_array(arena);
    char axes[TL_MAX_AXES + 1] = "";
    for (int d = 0; d < image->rank; d++) {
        const tl_unit unit = image->axes[d].unit;
        const double length = unit.multiplier * tl_nanometres(unit.base);
        axes[d] = image->axes[d].name;
        tl_json_push(arena, lengths, length > 0 ? tl_json_double(arena, length) : &tl_json_null);
    }
    tl_json_set_str(arena, entry, "path", folder);
    tl_json_set_str(arena, entry, "axes", axes);
    tl_json_set(arena, entry, "shape", tl_json_ints(arena, image->rank, l->arrays[0]->shape));
    tl_json_set(arena, entry, "nanometers", lengths);
    tl_json_set_str(arena, entry, "dtype", image->dtype->name);
    tl_json_set(arena, entry, "levels", tl_json_int(arena, l->count));
    tl_json_set(arena, entry, "stored_levels", tl_json_int(arena, l->stored));
    tl_json_set(arena, entry, "is_segmentation", tl_json_bool(image->is_segmentation));
    tl_json_set(arena, entry, "attributes", attributes);
    tl_json_push(arena, s->images, entry);
}

/* The group's own attributes stay, but for those that the model of the image stands for. */
static tl_code attributes_of(tl_served *s, const tl_image_source *source, const tl_json **out,
                             tl_error *err)
{
    const tl_json *stored = NULL;
    tl_json *all = tl_json_edit(s->arena, tl_ome_attributes(s->arena, &source->image, TL_OME_0_5));
    if (source->root.group) TL_TRY(tl_member_attributes(s->arena, source->root, &stored, err));
    tl_ome_add_others(s->arena, all, stored);
    *out = all;
    return TL_OK;
}

static tl_code add_image(tl_served *s, const char *folder, tl_image_source *source,
                         const tl_image_source *full, const tl_json *options, tl_error *err)
{
    tl_image *image = &source->image, rest;
    const tl_json *attributes;
    int64_t most = 0;
    levels *l = tl_arena_zeroed(s->arena, sizeof *l);
    if (!l) return tl_no_memory(err);
    TL_TRY(tl_json_member_int(options, "levels", 1, TL_MAX_LEVELS, &most, err));
    TL_TRY(tl_image_choose_method(source, options, err));
    if (s->selection)
        TL_TRY(tl_image_select(source, source, s->selection, &full->image,
                               full->original.array->shape, err));
    TL_TRY(tl_image_arrange(source, err));
    TL_TRY(open_stored(source, (int)most, l, err));
    TL_TRY(plan_rest(s->arena, image, l, most ? (int)most - l->stored + 1 : 0, source->method,
                     &rest, err));
    TL_TRY(add_computed(source, &rest, l, err));
    if (tl_json_is_true(tl_json_get(s->options, "display"))) {
        TL_TRY(tl_display_dtype(image, &image->dtype, err));
        TL_TRY(tl_image_find_windows(source, l->arrays[l->stored - 1], err));
    }
    for (int i = 0; i < l->count; i++) TL_TRY(add_level(s, folder, source, l, i, err));
    image->levels = l->all;
    image->level_count = l->count;
    if (l->stored == 1) image->method = source->method;
    TL_TRY(attributes_of(s, source, &attributes, err));
    TL_TRY(tl_served_add_group(s, folder, attributes, err));
    report(s, folder, image, l, attributes);
    return TL_OK;
}

/* A label image that is listed but lost does not keep the image from being seen. */
static tl_code add_label_image(tl_served *s, const char *folder, const tl_image_source *owner,
                               const char *name, tl_json *names, tl_error *err)
{
    const char *path = tl_arena_printf(s->arena, "labels/%s", name);
    tl_image_source source;
    tl_member member;
    tl_code rc = tl_tree_find(s->arena, owner->root.group, path, &member, err);
    if (!rc && !member.group) rc = tl_fail(err, TL_NOT_FOUND, "It is no group");
    if (!rc) rc = tl_image_open(s->arena, member, NULL, s->warnings, &source, err);
    if (rc == TL_NOT_FOUND || rc == TL_INVALID_ARGUMENT) {
        tl_warn(s->arena, s->warnings, "\"%s%s\" is left out: %s", folder, path, err->message);
        return TL_OK;
    }
    if (rc) return rc;
    source.image.is_segmentation = true;
    tl_labels_cover(&source, &owner->image, owner->original.array->shape);
    tl_json_push(s->arena, names, tl_json_string(s->arena, name));
    return add_image(s, tl_arena_printf(s->arena, "%s%s/", folder, path), &source, owner, NULL,
                     err);
}

static tl_code add_labels(tl_served *s, const char *folder, const tl_image_source *source,
                          tl_error *err)
{
    const tl_json *listed = source->image.labels;
    tl_json *names = tl_json_array(s->arena);
    for (size_t i = 0; source->root.group && i < tl_json_count(listed); i++) {
        const char *name = tl_json_str(tl_json_at(listed, i));
        if (name) TL_TRY(add_label_image(s, folder, source, name, names, err));
    }
    if (!tl_json_count(names)) return TL_OK;
    return tl_served_add_group(s, tl_arena_printf(s->arena, "%slabels/", folder),
                               tl_ome_labels_attributes(s->arena, names, TL_OME_0_5), err);
}

tl_code tl_served_add_image(tl_served *s, const char *folder, tl_image_source *source,
                            const tl_json *options, tl_error *err)
{
    const tl_image_source full = *source;
    TL_TRY(tl_image_by_axis(s->arena, source, "select", &s->selection, err));
    TL_TRY(add_image(s, folder, source, &full, options, err));
    return add_labels(s, folder, &full, err);
}
