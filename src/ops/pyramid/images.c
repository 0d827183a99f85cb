/* Finds the images of a pyramid's source, and keeps label images in step with theirs. */
#include "group/catalog.h"
#include "group/concat/concat.h"
#include "ops/pyramid/job.h"

static tl_code add_group(tl_pyramid_job *j, const char *name, const tl_json *attributes,
                         tl_pyramid_group **out, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_pyramid_group *g = *out = *j->last = tl_arena_zeroed(arena, sizeof *g);
    if (!g) return tl_no_memory(err);
    j->last = &g->next;
    g->name = tl_arena_copy(arena, name);
    g->folder = tl_arena_printf(arena, "%s%s", name, *name ? "/" : "");
    g->attributes = tl_json_edit(arena, tl_json_copy(arena, attributes, false));
    if (j->place.jobs->images->is_ome)
        tl_ome_convert(arena, g->attributes, j->place.jobs->images->version);
    return tl_arena_check(arena, TL_OK, err);
}

/* The attributes of conventions for images are made anew. */
static tl_code add_image(tl_pyramid_job *j, const char *name, const tl_json *attributes,
                         tl_pyramid_group **out, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_json *others = tl_json_object(arena);
    tl_ome_add_others(arena, others, attributes);
    TL_TRY(add_group(j, name, others, out, err));
    (*out)->is_image = true;
    tl_warn_of_attributes(arena, j->place.format, others, j->warnings);
    return TL_OK;
}

static const char *join(tl_arena *arena, const char *group, const char *name)
{
    return tl_arena_printf(arena, "%s%s%s", group, *group ? "/" : "", name);
}

static tl_code add_labels(tl_pyramid_job *j, tl_arena *arena, const tl_group *group,
                          const tl_pyramid_group *image, tl_error *err)
{
    const tl_image_jobs *jobs = j->place.jobs->images;
    const tl_json *names, *attributes;
    tl_pyramid_group *list = NULL, *label;
    tl_json *kept = tl_json_array(&j->base.arena);
    TL_TRY(tl_labels_of(arena, group, &names, err));
    for (size_t i = 0; i < tl_json_count(names); i++) {
        const char *name = tl_json_str(tl_json_at(names, i)),
                   *own = join(arena, "labels", name ? name : ""),
                   *path = join(arena, image->name, own);
        tl_member member = {0};
        if (tl_is_excluded(j->base.excluded, path) ||
            tl_is_excluded(j->base.excluded, join(arena, image->name, "labels")))
            continue;
        if (!jobs->is_ome) {
            tl_warn(&j->base.arena, j->warnings,
                    "The label image \"%s\" is left out, since it needs a pyramid of its own",
                    path);
            continue;
        }
        if (name && tl_is_member_name(j->place.format, name))
            TL_TRY(tl_tree_find(arena, group, own, &member, err));
        if (!member.group)
            return tl_fail(
                err, TL_NOT_FOUND,
                "The image lacks its label image \"%s\". Use \"exclude\" to leave it out", path);
        if (!list) TL_TRY(add_group(j, join(arena, image->name, "labels"), NULL, &list, err));
        TL_TRY(tl_member_attributes(arena, member, &attributes, err));
        TL_TRY(add_image(j, path, attributes, &label, err));
        label->owner = &image->model;
        tl_json_push(&j->base.arena, kept, tl_json_string(&j->base.arena, name));
    }
    if (list)
        list->attributes = tl_json_edit(
            &j->base.arena, tl_ome_labels_attributes(&j->base.arena, kept, jobs->version));
    return TL_OK;
}

static tl_code add_member(tl_pyramid_job *j, const char *name, int depth, tl_error *err);

static tl_code add_tree(tl_pyramid_job *j, tl_arena *arena, tl_member member, const char *name,
                        int depth, tl_error *err)
{
    const tl_json *attributes = NULL;
    tl_pyramid_group *added;
    tl_key_list members;
    if (member.group) TL_TRY(tl_member_attributes(arena, member, &attributes, err));
    if (!depth) TL_TRY(tl_is_series(arena, member.group, attributes, &j->is_series, err));
    if (!depth && j->is_series) attributes = tl_ome_series_attributes(arena, TL_OME_0_5);
    if (depth ? j->is_series || tl_ome_image(attributes) : !tl_ome_is_collection(attributes)) {
        TL_TRY(add_image(j, name, attributes, &added, err));
        return member.group ? add_labels(j, arena, member.group, added, err) : TL_OK;
    }
    if (member.array)
        tl_warn(&j->base.arena, j->warnings, "The array \"%s\" is no image, so it is left out",
                name);
    if (!member.group) return TL_OK;
    if (!j->place.jobs->images->is_ome)
        return tl_invalid(err,
                          "The target's format has no plates or series. Name one of the images");
    if (depth == TL_DEEPEST_GROUP) return tl_invalid(err, "The groups are nested too deeply");
    TL_TRY(add_group(j, name, attributes, &added, err));
    TL_TRY(tl_tree_list(arena, member.group, &members, err));
    for (size_t i = 0; i < members.count; i++) {
        const char *key = members.keys[i],
                   *own = tl_arena_text(arena, key, strlen(key) - tl_ends_with(key, "/"));
        TL_TRY(add_member(j, join(arena, name, own), depth + 1, err));
    }
    return TL_OK;
}

static tl_code add_member(tl_pyramid_job *j, const char *name, int depth, tl_error *err)
{
    tl_arena arena = {0};
    tl_member member;
    if (tl_is_excluded(j->base.excluded, name)) return TL_OK;
    tl_code rc = tl_tree_find(&arena, j->root.group, name, &member, err);
    if (!rc) rc = add_tree(j, &arena, member, name, depth, err);
    return tl_arena_finish(&arena, rc, err);
}

static void keep_model(tl_arena *arena, const tl_image *image, const tl_array *array,
                       tl_pyramid_model *out)
{
    out->image.rank = image->rank;
    for (int d = 0; d < image->rank; d++) {
        tl_image_axis *axis = &out->image.axes[d];
        *axis = image->axes[d];
        axis->label = NULL;
        if (axis->unit.base) axis->unit.base = tl_arena_copy(arena, axis->unit.base);
        if (axis->replaced.base) axis->replaced.base = tl_arena_copy(arena, axis->replaced.base);
        out->shape[d] = array->shape[d];
    }
}

/* The target is one of the labels of an image that is stored already. */
static tl_code read_owner(tl_pyramid_job *j, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    const tl_schema schema = tl_schema_empty();
    tl_chunked_request request = {.format = j->owner.format,
                                  .formats = tl_folder_formats,
                                  .spec = tl_json_literal(arena, j->owner.format->defaults),
                                  .schema = &schema,
                                  .context = j->place.context,
                                  .flags = TL_READ | TL_OPEN};
    tl_pyramid_model *model = tl_arena_zeroed(arena, sizeof *model);
    tl_array *first;
    tl_image image;
    if (!model) return tl_no_memory(err);
    const char *folder = tl_arena_printf(arena, "%s/", tl_ome_level_path(j->owner.attributes, 0));
    TL_TRY(tl_subfolder(arena, j->owner.store, folder, &request.kvstore, err));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_array_keep(arena, tl_chunked_open(&request, &first, err), &first, err));
    TL_TRY(tl_ome_read(arena, j->owner.attributes, tl_array_rank(first), &image, err));
    keep_model(arena, &image, first, model);
    model->image.levels = image.levels;
    model->image.level_count = image.level_count;
    j->groups->owner = model;
    return TL_OK;
}

tl_code tl_pyramid_gather(tl_pyramid_job *j, tl_error *err)
{
    j->last = &j->groups;
    TL_TRY(add_tree(j, &j->base.arena, j->root, "", 0, err));
    const tl_code rc = j->owner.format ? read_owner(j, err) : TL_OK;
    return rc ? tl_wrap(err, rc, "Error reading the image that the labels belong to") : TL_OK;
}

/* The names of the owner's axes, if an array without labels has all of them, or all but c. */
static const char *axes_like(tl_arena *arena, const tl_image *owner, const tl_array *array)
{
    char names[TL_MAX_AXES];
    size_t count = 0;
    const int rank = tl_array_rank(array);
    for (int d = 0; d < rank; d++)
        if (*array->transform->dims[d].label) return NULL;
    for (int d = 0; d < owner->rank; d++)
        if (owner->axes[d].name && (owner->rank == rank || owner->axes[d].name != 'c'))
            names[count++] = owner->axes[d].name;
    return count == (size_t)rank ? tl_arena_text(arena, names, count) : NULL;
}

static const tl_json *options_of(const tl_pyramid_job *j, const tl_pyramid_group *g,
                                 tl_arena *arena, const tl_array *array)
{
    tl_json *options = tl_json_edit(arena, g->owner && *g->name ? NULL : j->options);
    if (g->owner && !tl_json_get(options, "labels"))
        tl_json_set(arena, options, "labels", tl_json_bool(true));
    if (g->owner && array && !tl_json_get(options, "axes"))
        tl_json_set_str(arena, options, "axes", axes_like(arena, &g->owner->image, array));
    return options;
}

tl_code tl_pyramid_open(tl_pyramid_job *j, tl_pyramid_group *g, tl_arena *arena, tl_pyramid *out,
                        tl_error *err)
{
    tl_image_source *s = &out->source;
    tl_member member = j->root;
    const bool follows = g->owner && *g->name;
    *out = (tl_pyramid){.place = &j->place, .folder = g->folder};
    if (*g->name) TL_TRY(tl_tree_find(arena, j->root.group, g->name, &member, err));
    if (!member.array && !member.group) return tl_fail(err, TL_NOT_FOUND, "It has gone");
    const tl_json *options = options_of(j, g, arena, member.array);
    TL_TRY(tl_image_open(arena, member, options, tl_json_array(arena), s, err));
    tl_json_set_defaults(arena, s->original.attributes,
                         tl_operand_attributes(&j->input.operand, g->name));
    if (follows)
        tl_labels_cover(s, &g->owner->image, g->owner->shape);
    else if (g->owner)
        TL_TRY(tl_labels_place(s, &g->owner->image, g->owner->shape,
                               j->blank.designed && j->blank.empty_axis >= 0 ? 0 : -1, err));
    keep_model(&j->base.arena, &s->image, s->original.array, &g->model);
    TL_TRY(tl_image_choose_method(s, options, err));
    /* The job's first image says which axes a list means. */
    if (!follows) {
        TL_TRY(tl_image_by_axis(&j->base.arena, s, "chunks", &j->wanted.chunks, err));
        TL_TRY(tl_image_by_axis(&j->base.arena, s, "shards", &j->wanted.shards, err));
        TL_TRY(tl_image_by_axis(&j->base.arena, s, "select", &j->selection, err));
    }
    const tl_pyramid_model *full = follows ? g->owner : &g->model;
    if (j->selection) TL_TRY(tl_image_select(s, s, j->selection, &full->image, full->shape, err));
    if (g->owner) {
        tl_json *label = tl_json_edit(arena, s->image.segmentation);
        tl_json_set_defaults(arena, label,
                             tl_json_literal(arena, "{\"source\":{\"image\":\"../../\"}}"));
        s->image.segmentation = label;
        s->image.channel_count = 0;
    }
    if (j->place.jobs->images->prepare && !j->is_prepared)
        j->place.jobs->images->prepare(&j->place, s->image.is_segmentation);
    j->is_prepared = true;
    tl_wanted wanted = j->wanted;
    if (follows) {
        /* A codec that suits the image may not suit labels. */
        wanted.codec = NULL;
        wanted.compression = (tl_compression){0};
    }
    const bool counts_own = !g->owner || (!follows && j->most_levels);
    TL_TRY(tl_pyramid_design(out, wanted,
                             counts_own ? (int)j->most_levels : g->owner->image.level_count, err));
    g->model.image.level_count = out->level_count;
    return TL_OK;
}
