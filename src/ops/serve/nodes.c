/* Turns the source's arrays and groups into the nodes that are served, and finds them by key. */
#include "array/engine/consolidated.h"
#include "array/image/ome.h"
#include "ops/serve/serve.h"
#include "spec/spec.h"

static tl_code add_node(tl_served *s, const char *folder, const tl_json *metadata,
                        const tl_json *attributes, tl_served_node **out, tl_error *err)
{
    tl_served_node *node = *out = tl_arena_zeroed(s->arena, sizeof *node);
    if (!node) return tl_no_memory(err);
    /* Not every name of a member is fit for a key, so each is published at the root. */
    TL_TRY(tl_node_publish(&s->place, "", metadata, attributes, err));
    TL_TRY(tl_read_json(s->arena, s->place.stage, s->place.format->metadata_key, &node->metadata,
                        NULL, err));
    node->text = tl_json_spell(s->arena, node->metadata);
    tl_entry *entry = tl_table_insert(&s->nodes, folder, strlen(folder));
    if (!entry) return tl_no_memory(err);
    entry->value = node;
    return tl_arena_check(s->arena, TL_OK, err);
}

tl_code tl_served_add_group(tl_served *s, const char *folder, const tl_json *attributes,
                            tl_error *err)
{
    return add_node(s, folder, NULL, attributes, &(tl_served_node *){0}, err);
}

tl_code tl_served_add_array(tl_served *s, const char *folder, const tl_original *original,
                            const int64_t *chunk, const tl_dtype *dtype, tl_error *err)
{
    const int rank = tl_array_rank(original->array);
    const bool converts = dtype && dtype != tl_array_dtype(original->array),
               rounds = converts && dtype->kind == TL_KIND_FLOAT;
    tl_wanted wanted = s->wanted;
    tl_target target;
    tl_served_node *node;
    wanted.chunks = tl_json_ints(s->arena, rank, chunk);
    wanted.dtype = converts ? dtype : NULL;
    wanted.lossy = rounds;
    TL_TRY(tl_target_design(s->arena, &s->place, "", original, &wanted, &target, err));
    if (target.description->codec->inner)
        return tl_invalid(err, "Served chunks are not sharded. Choose another \"codec\"");
    const tl_array *array = target.source.array;
    _Atomic int64_t *rounded = rounds ? tl_arena_zeroed(s->arena, sizeof *rounded) : NULL;
    if (converts)
        TL_TRY(tl_checked_cast(s->arena, array, dtype, target.missing, rounded, &array, err));
    TL_TRY(add_node(s, folder, target.metadata, target.attributes, &node, err));
    node->description = target.description;
    node->array = array;
    for (size_t i = 0; i < tl_json_count(target.warnings); i++)
        tl_warn(s->arena, s->warnings, "%s%s%s", folder, *folder ? ": " : "",
                tl_json_at(target.warnings, i)->text);
    return TL_OK;
}

static tl_code add_plain_array(tl_served *s, const char *folder, const tl_original *original,
                               tl_error *err)
{
    int64_t chunk[TL_MAX_RANK];
    tl_choose_served_chunk(original->array, 0, 1, chunk);
    return tl_served_add_array(s, folder, original, chunk, NULL, err);
}

/* Only what is no valid image is passed over: `*is_added` is then false, with a warning. */
static tl_code try_image(tl_served *s, const char *folder, tl_member member,
                         const tl_json *attributes, bool *is_added, tl_error *err)
{
    tl_image_source source;
    const tl_code rc = tl_image_open(s->arena, member, NULL, s->warnings, &source, err);
    *is_added = !rc;
    if (!rc) tl_json_set_defaults(s->arena, source.original.attributes, attributes);
    if (rc != TL_INVALID_ARGUMENT)
        return rc ? rc : tl_served_add_image(s, folder, &source, NULL, err);
    tl_warn(s->arena, s->warnings, "%s%sIt is not served as an image: %s", folder,
            *folder ? ": " : "", err->message);
    return TL_OK;
}

static bool looks_for_images(const tl_served *s)
{
    return !tl_json_is_false(tl_json_get(s->options, "image"));
}

static tl_code add_if_image(tl_served *s, const char *folder, const tl_group *group,
                            const tl_json *attributes, bool *is_added, tl_error *err)
{
    tl_image image;
    tl_member first;
    *is_added = false;
    if (!looks_for_images(s)) return TL_OK;
    const tl_code rc = tl_image_of_group(s->arena, group, attributes, &image, &first, err);
    if (rc ? rc != TL_INVALID_ARGUMENT : !first.array) return rc;
    return try_image(s, folder, (tl_member){.group = (tl_group *)group}, NULL, is_added, err);
}

typedef struct walk {
    tl_served *served;
    const tl_job_operand *source;
    const char *image; /* The folder of the last, whose members it has added itself. */
} walk;

static tl_code visit_group(walk *w, const char *folder, tl_member member, tl_error *err)
{
    tl_served *s = w->served;
    const tl_json *stored;
    bool is_image = false;
    TL_TRY(tl_member_attributes(s->arena, member, &stored, err));
    if (*folder) TL_TRY(add_if_image(s, folder, member.group, stored, &is_image, err));
    if (is_image) {
        w->image = folder;
        return TL_OK;
    }
    bool is_series = false;
    if (looks_for_images(s)) TL_TRY(tl_is_series(s->arena, member.group, stored, &is_series, err));
    tl_json *attributes =
        tl_json_edit(s->arena, is_series ? tl_ome_series_attributes(s->arena, TL_OME_0_5) : stored);
    if (tl_ome_is_collection(attributes) && looks_for_images(s))
        tl_ome_convert(s->arena, attributes, TL_OME_0_5);
    return tl_served_add_group(s, folder, attributes, err);
}

/* The source is a group, so an array of it that cannot be served leaves the others usable. */
static tl_code visit(void *arg, tl_node *node, tl_error *err)
{
    walk *w = arg;
    tl_served *s = w->served;
    const char *folder = *node->name ? tl_arena_printf(s->arena, "%s/", node->name) : "";
    if (w->image && tl_starts_with(folder, w->image)) return TL_OK;
    if (node->member.group) return visit_group(w, folder, node->member, err);
    tl_original original;
    tl_code rc = tl_node_check(node, err);
    if (!rc) rc = tl_original_of(s->arena, node->member.array, &original, err);
    if (!rc)
        tl_json_set_defaults(s->arena, original.attributes,
                             tl_operand_attributes(w->source, node->name));
    bool is_image = false;
    if (!rc && original.stored && original.stored->image && looks_for_images(s))
        rc = try_image(s, folder, node->member, NULL, &is_image, err);
    if (!rc && !is_image) rc = add_plain_array(s, folder, &original, err);
    if (!rc || rc == TL_RESOURCE_EXHAUSTED || rc == TL_CANCELLED) return rc;
    tl_warn(s->arena, s->warnings, "\"%s\" is left out: %s", node->name, err->message);
    return TL_OK;
}

static bool has_image_options(const tl_served *s)
{
    for (const char *const *key = TL_NAMES("axes", "voxel_size", "labels", "method", "levels");
         *key; key++)
        if (tl_json_get(s->options, *key)) return true;
    return false;
}

/* A plate or a series is images already. */
static tl_code is_asked_for_image(const tl_served *s, tl_member root, bool *out, tl_error *err)
{
    const tl_json *attributes;
    bool is_series;
    *out = has_image_options(s) || tl_json_is_true(tl_json_get(s->options, "image"));
    if (!*out || !root.group || has_image_options(s)) return TL_OK;
    TL_TRY(tl_member_attributes(s->arena, root, &attributes, err));
    TL_TRY(tl_is_series(s->arena, root.group, attributes, &is_series, err));
    *out = !is_series && !tl_ome_is_collection(attributes);
    return TL_OK;
}

static tl_code says_image(tl_served *s, const tl_original *original, bool *out, tl_error *err)
{
    const tl_transform *t = original->array->transform;
    tl_image image;
    int spaces = 0, named = 0;
    TL_TRY(tl_image_of_array(s->arena, original->array, &image, err));
    for (int d = 0; d < t->input_rank; d++) {
        const tl_image_axis axis = {.name = tl_axis_named(t->dims[d].label)};
        named += axis.name || (d < image.rank && image.axes[d].name);
        spaces += tl_is_space(axis.name || d >= image.rank ? &axis : &image.axes[d]);
    }
    *out = (named == t->input_rank && spaces >= 2) ||
           (original->stored && original->stored->format->is_picture);
    return TL_OK;
}

static tl_code select_part(const tl_served *s, tl_original *original, tl_error *err)
{
    TL_TRY(tl_target_check_extents("select", s->selection, &(const tl_original *){original}, 1,
                                   s->place.format, err));
    return tl_original_select(s->arena, original, s->selection, err);
}

static tl_code add_group_at_root(tl_served *s, tl_job_operand *source, tl_member root,
                                 tl_error *err)
{
    const tl_json *attributes;
    bool is_image;
    TL_TRY(tl_member_attributes(s->arena, root, &attributes, err));
    TL_TRY(add_if_image(s, "", root.group, attributes, &is_image, err));
    if (is_image) return TL_OK;
    if (s->selection)
        return tl_invalid(err,
                          "The option \"select\" is for an array or an image, not for a group");
    s->kind = "group";
    const tl_tree_visitor visitor = {.visit = visit,
                                     .arg = &(walk){.served = s, .source = source},
                                     .excluded = source->job->excluded};
    return tl_tree_walk(root, &visitor, err);
}

static tl_code add_root(tl_served *s, tl_job_operand *source, tl_error *err)
{
    const tl_json *attributes = NULL;
    tl_member root;
    tl_original original;
    bool is_image = false;
    TL_TRY(tl_operand_open_current(source, NULL, &root, err));
    if (root.array) {
        attributes = tl_operand_attributes(source, "");
        TL_TRY(tl_original_of(s->arena, root.array, &original, err));
        tl_json_set_defaults(s->arena, original.attributes, attributes);
    }
    if (s->wanted.select) TL_TRY(tl_select_parse(s->arena, s->wanted.select, &s->selection, err));
    s->kind = "image";
    TL_TRY(is_asked_for_image(s, root, &is_image, err));
    if (is_image) {
        tl_image_source image;
        if (!looks_for_images(s))
            return tl_invalid(err, "The options are for an image, but \"image\" is false");
        TL_TRY(tl_image_open(s->arena, root, s->options, s->warnings, &image, err));
        tl_json_set_defaults(s->arena, image.original.attributes, attributes);
        return tl_served_add_image(s, "", &image, s->options, err);
    }
    if (!root.array) return add_group_at_root(s, source, root, err);
    if (looks_for_images(s)) TL_TRY(says_image(s, &original, &is_image, err));
    if (is_image) TL_TRY(try_image(s, "", root, attributes, &is_image, err));
    if (is_image) return TL_OK;
    s->kind = "array";
    if (s->selection) TL_TRY(select_part(s, &original, err));
    return add_plain_array(s, "", &original, err);
}

/* HTTP has no listings, so readers find a group's members in its consolidated metadata. */
static tl_code consolidate(tl_served *s, tl_error *err)
{
    const tl_format *format = s->place.format;
    tl_served_node *root = tl_table_find(&s->nodes, "", 0)->value;
    tl_json *copies = tl_json_object(s->arena);
    if (root->array) return TL_OK;
    for (const tl_entry *entry = s->nodes.oldest; entry; entry = entry->newer)
        tl_json_append(s->arena, copies,
                       tl_json_string(s->arena, tl_arena_printf(s->arena, "%s%s", entry->key,
                                                                format->metadata_key)),
                       ((const tl_served_node *)entry->value)->metadata);
    TL_TRY(tl_arena_check(s->arena, TL_OK, err));
    root->text = tl_json_spell(
        s->arena, format->consolidation->pack(s->arena, format, root->metadata, copies));
    return tl_arena_check(s->arena, TL_OK, err);
}

static void clear_nodes(void *served)
{
    tl_table_clear(&((tl_served *)served)->nodes, NULL);
}

static tl_code open_place(tl_served *s, tl_error *err)
{
    tl_destination *place = &s->place;
    tl_json *spec = tl_json_object(s->arena);
    *place = (tl_destination){
        .arena = s->arena, .jobs = tl_served_jobs, .format = tl_served_jobs->format, .spec = spec};
    tl_json_set_str(s->arena, spec, "driver", place->format->name);
    TL_TRY(tl_context_of_spec(s->arena, NULL, NULL, &place->context, err));
    TL_TRY(tl_kv_spec_open(s->arena, tl_json_literal(s->arena, "{\"driver\":\"memory\"}"),
                           place->context, &place->store, err));
    place->stage = place->store;
    return TL_OK;
}

tl_code tl_served_design(tl_served *s, tl_job_operand *source, tl_error *err)
{
    s->images = tl_json_array(s->arena);
    s->warnings = tl_json_array(s->arena);
    s->wanted.unsharded = true;
    if (!s->wanted.codec && !s->wanted.compression.name) s->wanted.compression.name = "none";
    TL_TRY(tl_arena_adopt(s->arena, s, clear_nodes, err));
    TL_TRY(tl_arena_check(s->arena, open_place(s, err), err));
    TL_TRY(tl_arena_check(s->arena, add_root(s, source, err), err));
    return consolidate(s, err);
}

static bool has_chunk(const tl_served_node *node, const char *key, int64_t *cell)
{
    const tl_description *description = node->description;
    if (!node->array || !description->format->cell_of(description, key, cell)) return false;
    for (int d = 0; d < description->codec->rank; d++)
        if (cell[d] < 0 ||
            cell[d] >= tl_ceil_div(node->array->shape[d], description->codec->shape[d]))
            return false;
    return true;
}

const tl_served_node *tl_served_find(const tl_served *s, const char *key, bool *is_chunk,
                                     int64_t *cell)
{
    const char *rest = key;
    for (int depth = 0; depth <= 2 * TL_DEEPEST_GROUP; depth++) {
        const tl_entry *entry = tl_table_find(&s->nodes, key, (size_t)(rest - key));
        *is_chunk = !tl_streq(rest, s->place.format->metadata_key);
        if (entry && (!*is_chunk || has_chunk(entry->value, rest, cell))) return entry->value;
        if (!(rest = strchr(rest, '/'))) break;
        rest++;
    }
    return NULL;
}
