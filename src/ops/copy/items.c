/* Lists the arrays and groups of a copy's source, and designs what becomes of each. */
#include <stdlib.h>

#include "group/concat/concat.h"
#include "ops/copy/copy.h"
#include "ops/tree.h"

static void free_item(void *arg)
{
    tl_item *item = arg;
    free(item->boxes.data);
    tl_arena_free(&item->handles.arena);
    tl_arena_free(&item->arena);
}

tl_code tl_copy_append_item(tl_copy *c, tl_item *item, tl_error *err)
{
    if (c->count == c->capacity) {
        tl_item **items = tl_arena_array(&c->base.arena, 2 * c->count + 1, sizeof(tl_item *));
        if (!items) return tl_no_memory(err);
        if (c->count) memcpy(items, c->items, c->count * sizeof(tl_item *));
        c->items = items;
        c->capacity = 2 * c->count + 1;
    }
    c->items[c->count++] = item;
    return TL_OK;
}

tl_code tl_copy_add_item(tl_copy *c, const char *name, tl_item **out, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_item *item = *out = tl_arena_zeroed(arena, sizeof *item);
    if (!item) return tl_no_memory(err);
    item->name = tl_arena_copy(arena, name);
    item->folder = tl_arena_printf(arena, "%s%s", name, *name ? "/" : "");
    item->parent = c->count ? c->items[c->count - 1] : NULL;
    while (item->parent &&
           !(item->parent->attributes && tl_starts_with(name, item->parent->folder)))
        item->parent = item->parent->parent;
    TL_TRY(tl_copy_append_item(c, item, err));
    return tl_arena_check(arena, tl_arena_adopt(arena, item, free_item, err), err);
}

tl_code tl_copy_put_array(tl_copy *c, const char *name, const tl_original *original, tl_item **out,
                          tl_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < c->count; i++)
        if (!tl_streq(c->items[i]->name, name)) c->items[kept++] = c->items[i];
    c->count = kept;
    TL_TRY(tl_copy_add_item(c, name, out, err));
    (*out)->original = *original;
    (*out)->store = original->array->driver->kvstore;
    return TL_OK;
}

/* What has been read of one node. An item may take over the arena. */
typedef struct examined {
    tl_arena arena;
    tl_original original; /* Of an array. */
    /* Of a group. */
    const tl_json *attributes;
    tl_json *files, *folders; /* In its folder, but none of its own keys. */
    const tl_format *format;
    bool is_consolidated;
} examined;

static void free_examined(void *arg)
{
    tl_arena_free(&((examined *)arg)->arena);
}

static tl_code note_stray(void *arg, const char *key, tl_error *err)
{
    enum { MOST_NAMED = 8 };
    examined *e = arg;
    const bool is_folder = tl_ends_with(key, "/");
    if (*key != '.' &&
        (is_folder || (tl_is_member_name(e->format, key) && tl_json_count(e->files) < MOST_NAMED)))
        tl_json_push(&e->arena, is_folder ? e->folders : e->files, tl_json_string(&e->arena, key));
    return tl_arena_check(&e->arena, TL_OK, err);
}

/* What a group's folder holds beside its members. */
static tl_code examine_folder(const tl_node *node, examined *e, tl_error *err)
{
    const tl_group *group = node->member.group;
    tl_consolidated consolidated;
    if (tl_group_is_assembled(group)) return TL_OK;
    e->format = group->catalog->format;
    if (!e->format->group_key) return TL_OK;
    e->files = tl_json_array(&e->arena);
    e->folders = tl_json_array(&e->arena);
    tl_code rc = tl_kv_list(group->store, "",
                            &(tl_lister){.found = note_stray, .arg = e, .shallow = true}, err);
    if (rc == TL_RESOURCE_EXHAUSTED) return rc;
    if (*node->name || !e->format->consolidated_key) return TL_OK;
    rc = tl_consolidated_read(&e->arena, group->store, e->format, &consolidated, err);
    const bool damaged = rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION;
    e->is_consolidated = damaged || (!rc && consolidated.copies);
    return damaged ? TL_OK : rc;
}

static tl_code examine_node(void *arg, tl_node *node, tl_error *err)
{
    const tl_copy *c = arg;
    examined *e = node->prepared = tl_arena_zeroed(node->arena, sizeof *e);
    if (!e) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(node->arena, e, free_examined, err));
    e->attributes = node->attributes;
    tl_code rc =
        node->member.array ? tl_original_of(&e->arena, node->member.array, &e->original, err)
        : e->attributes    ? TL_OK
                           : tl_member_attributes(&e->arena, node->member, &e->attributes, err);
    TL_TRY(tl_item_wrap(&(tl_item){.name = node->name}, tl_arena_check(&e->arena, rc, err), err));
    if (node->member.group && !c->part) rc = examine_folder(node, e, err);
    return tl_arena_check(&e->arena, rc, err);
}

/* A tensor's name may have slashes, without groups to go with them. */
static tl_code add_array(tl_copy *c, const char *name, examined *e, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_item *item;
    const bool is_moved = tl_excerpt_new_name(c->input.checkpoint, name);
    for (const char *slash = strchr(name, '/'); slash && !is_moved;
         slash = strchr(slash + 1, '/')) {
        const tl_item *last = c->items[c->count - 1];
        if (strncmp(last->attributes ? last->folder : last->name, name,
                    (size_t)(slash + 1 - name)) == 0)
            continue;
        TL_TRY(tl_copy_add_item(c, tl_arena_text(arena, name, (size_t)(slash - name)), &item, err));
        item->attributes = tl_json_object(arena);
    }
    TL_TRY(tl_copy_add_item(c, name, &item, err));
    TL_TRY(tl_item_adopt_source(c, item, &e->original, &e->arena, err));
    tl_json_set_defaults(arena, item->original.attributes,
                         tl_operand_attributes(&c->input.operand, name));
    item->is_coordinate = item->parent && tl_array_rank(item->original.array) == 1 &&
                          tl_streq(item->original.array->transform->dims[0].label,
                                   name + strlen(item->parent->folder));
    return TL_OK;
}

static tl_code add_group(tl_copy *c, const char *name, const examined *e, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_item *item;
    TL_TRY(tl_copy_add_item(c, name, &item, err));
    item->attributes = tl_json_edit(arena, tl_json_copy(arena, e->attributes, false));
    for (size_t i = 0; i < tl_json_count(e->files); i++)
        tl_copy_warn(c, item,
                     tl_arena_printf(arena, "The file \"%s\" is no array, so it is left out",
                                     tl_json_at(e->files, i)->text));
    for (size_t i = 0; i < tl_json_count(e->folders); i++)
        tl_json_push(arena, c->folders,
                     tl_json_string(arena, tl_arena_printf(arena, "%s%s", item->folder,
                                                           tl_json_at(e->folders, i)->text)));
    if (!item->parent) c->is_consolidated = e->is_consolidated || c->input.operand.joined;
    return tl_arena_check(arena, TL_OK, err);
}

static void warn_of_disputed(tl_copy *c, const tl_node *node)
{
    tl_arena *arena = &c->base.arena;
    const tl_joined_node *joined = tl_member_joined_node(node->member);
    const size_t count = joined ? tl_json_count(joined->disputed) : 0;
    tl_builder names = {0};
    for (size_t i = 0; i < count; i++)
        tl_builder_printf(&names, "%s\"%s\"", i ? ", " : "", tl_json_key(joined->disputed, i));
    if (count)
        tl_copy_warn(c, &(tl_item){.name = node->name},
                     tl_arena_printf(arena,
                                     "The attribute%s %s %s left out, as not true of all the files",
                                     count > 1 ? "s" : "", tl_builder_keep(&names, arena),
                                     count > 1 ? "are" : "is"));
}

static tl_code add_node(void *arg, tl_node *node, tl_error *err)
{
    TL_TRY(tl_node_require(node, err));
    warn_of_disputed(arg, node);
    return node->member.array ? add_array(arg, node->name, node->prepared, err)
                              : add_group(arg, node->name, node->prepared, err);
}

/* For a member that no walk has brought. */
static tl_code add_member(tl_copy *c, const char *name, tl_member member, tl_error *err)
{
    tl_node node = {.name = name, .member = member, .arena = &c->base.arena};
    TL_TRY(examine_node(c, &node, err));
    return add_node(c, &node, err);
}

/* One part needs only its array, and the groups on the way to it. */
static tl_code add_path(tl_copy *c, tl_group *root, const char *name, tl_error *err)
{
    TL_TRY(tl_job_source_admit(&c->input, &(tl_node){.name = "", .member.group = root}, err));
    TL_TRY(add_member(c, "", (tl_member){.group = root}, err));
    const bool is_moved = tl_excerpt_new_name(c->input.checkpoint, name);
    for (size_t length = 0; name[length];) {
        length += strcspn(name + length + 1, is_moved ? "" : "/") + 1;
        tl_node node = {.name = tl_arena_text(&c->base.arena, name, length)};
        TL_TRY(tl_tree_find(&c->base.arena, root, node.name, &node.member, err));
        TL_TRY(tl_job_source_admit(&c->input, &node, err));
        if (node.member.array || node.member.group)
            TL_TRY(add_member(c, node.name, node.member, err));
    }
    return TL_OK;
}

static tl_code add_tree(tl_copy *c, unsigned flags, tl_error *err)
{
    tl_member root;
    c->count = 0;
    c->array_count = 0;
    c->folders = tl_json_array(&c->base.arena);
    TL_TRY(tl_operand_open(&c->input.operand, c->input.reads, flags, &root, err));
    c->root = root;
    c->source_store = root.array ? root.array->driver->kvstore : tl_group_kvstore(root.group);
    if (root.group && c->part)
        return add_path(c, root.group, tl_json_get_str(c->part, "array"), err);
    return tl_job_source_walk(
        &c->input, root, &(tl_tree_visitor){.prepare = examine_node, .visit = add_node, .arg = c},
        err);
}

/* Such a folder may hold arrays: of another format, or with no group around them. */
static tl_code warn_of_other_folders(tl_copy *c, tl_error *err)
{
    tl_table members = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; !rc && i < c->count; i++)
        if (!tl_table_insert(&members, c->items[i]->folder, strlen(c->items[i]->folder)))
            rc = tl_no_memory(err);
    for (size_t i = 0; !rc && i < tl_json_count(c->folders); i++) {
        const char *folder = tl_json_at(c->folders, i)->text;
        const char *name = tl_arena_text(&c->base.arena, folder, strlen(folder) - 1);
        bool is_used = false;
        if (!tl_table_find(&members, folder, strlen(folder)) &&
            !tl_is_excluded(c->base.excluded, name) &&
            !tl_excerpt_leaves_out(c->input.checkpoint, name))
            rc = tl_has_keys(c->source_store, folder, &is_used, err);
        if (is_used)
            tl_warn(&c->base.arena, c->warnings,
                    "The folder \"%s\" is no member of the group, so it is left out", folder);
    }
    tl_table_clear(&members, NULL);
    return rc;
}

/* Consolidated metadata may be out of date, so it counts only where nothing can be listed. */
static tl_code open_source(tl_copy *c, tl_error *err)
{
    const tl_code rc = add_tree(c, TL_IGNORE_CONSOLIDATED, err);
    const bool unlisted = rc == TL_UNIMPLEMENTED || rc == TL_PERMISSION_DENIED;
    return unlisted && c->count && c->is_consolidated ? add_tree(c, 0, err) : rc;
}

static tl_code add_scale(tl_copy *c, const tl_original *first, size_t index, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_chunked *driver = (const tl_chunked *)first->array->driver;
    const tl_json *info = first->stored->stored;
    const char *name = tl_scale_name(tl_original_jobs(first)->volume, info, index);
    if (!name || strchr(name, '/') || !tl_is_member_name(c->place.format, name))
        name = tl_arena_printf(arena, "scale%zu", index);
    tl_json *spec = tl_json_edit(arena, driver->spec);
    tl_json_set(arena, spec, driver->format->collection->index_member, tl_json_uint(arena, index));
    const tl_schema schema = tl_schema_empty();
    const tl_chunked_request request = {.format = driver->format,
                                        .formats = tl_folder_formats,
                                        .spec = spec,
                                        .schema = &schema,
                                        .kvstore = c->source_store,
                                        .context = driver->context,
                                        .flags = TL_READ | TL_OPEN,
                                        .stored = info};
    tl_array *array;
    TL_TRY(tl_array_keep(arena, tl_chunked_open(&request, &array, err), &array, err));
    return add_member(c, name, (tl_member){.array = array}, err);
}

static bool holds_one_array(const tl_destination *place)
{
    return place->adds_scale || (!place->format->create && !place->format->container);
}

/* A volume stands for all its scales, unless its spec chooses one. */
static tl_code expand_volume(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_item *root = c->items[0];
    const tl_json *json;
    tl_spec *spec;
    const tl_volume_jobs *volume = tl_original_jobs(&root->original)->volume;
    if (!volume) return TL_OK;
    const tl_json *info = root->original.stored->stored;
    for (const char *const *key = volume->extras; *key; key++)
        if (tl_json_given(tl_json_get(info, *key)))
            tl_warn(arena, c->warnings, "The volume's \"%s\" is left out", *key);
    const size_t count = tl_json_count(tl_json_get(info, volume->scales_member));
    TL_TRY(tl_spec_text(arena, c->input.operand.spec, &json, err));
    TL_TRY(tl_spec_parse(arena, json, &spec, err));
    if (count < 2 || volume->chooses_scale(spec->members) || spec->schema.has_units ||
        spec->transform)
        return TL_OK;
    if (c->wanted.select || holds_one_array(&c->place)) {
        tl_warn(arena, c->warnings, "Only the first of %zu scales is copied", count);
        return TL_OK;
    }
    root->attributes = tl_json_object(arena);
    for (size_t i = 0; i < count; i++) TL_TRY(add_scale(c, &root->original, i, err));
    return TL_OK;
}

/* Arrays of different extents may share labels, but not positions. */
static tl_code check_selection(const tl_copy *c, const tl_json *selection, size_t count,
                               tl_error *err)
{
    for (size_t k = 0; k < tl_json_count(selection); k++) {
        int64_t extent = -1;
        const char *label = selection->kind == TL_JSON_OBJECT ? tl_json_key(selection, k) : NULL;
        if (!label && count > 1)
            return tl_invalid(err, "In a group, \"select\" must name dimensions, as in \"z=0:10\"");
        for (size_t i = 0; i < c->count; i++) {
            const tl_item *item = c->items[i];
            const tl_array *array = item->original.array;
            for (int d = 0; !item->attributes && !item->selection && d < tl_array_rank(array);
                 d++) {
                if (!tl_streq(array->transform->dims[d].label, label)) continue;
                if (extent >= 0 && extent != array->shape[d])
                    return tl_invalid(err,
                                      "The arrays differ in the extent of \"%s\", so select from "
                                      "one of them rather than from the group",
                                      label);
                extent = array->shape[d];
            }
        }
    }
    return TL_OK;
}

/* Once a coordinate's dimension has gone, only an attribute tells xarray that it is a coordinate.
 */
static void keep_coordinate(tl_arena *arena, const tl_item *item)
{
    const char *others = tl_json_get_str(item->parent->attributes, "coordinates");
    tl_json_set_str(arena, item->parent->attributes, "coordinates",
                    tl_arena_printf(arena, "%s%s%s", others ? others : "", others ? " " : "",
                                    item->name + strlen(item->parent->folder)));
}

static tl_code narrow(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_json *selection = NULL;
    const tl_original **originals = tl_arena_array(arena, c->count, sizeof(tl_original *));
    size_t count = 0;
    if (!originals) return tl_no_memory(err);
    for (size_t i = 0; i < c->count; i++)
        if (!c->items[i]->attributes) originals[count++] = &c->items[i]->original;
    const tl_format *format = c->place.format;
    if (c->wanted.select) TL_TRY(tl_select_parse(arena, c->wanted.select, &selection, err));
    if (!c->part && !c->converts_image) {
        TL_TRY(tl_target_check_extents("select", selection, originals, count, format, err));
        TL_TRY(check_selection(c, selection, count, err));
    }
    for (size_t i = 0; i < c->count && selection; i++) {
        tl_item *item = c->items[i];
        if (item->attributes) continue;
        TL_TRY(tl_item_wrap(item,
                            tl_original_select(arena, &item->original,
                                               item->selection ? item->selection : selection, err),
                            err));
        if (item->is_coordinate && !tl_array_rank(item->original.array))
            keep_coordinate(arena, item);
    }
    if (c->part || c->converts_image) return TL_OK;
    TL_TRY(tl_target_check_extents("chunks", c->wanted.chunks, originals, count, format, err));
    return tl_target_check_extents("shards", c->wanted.shards, originals, count, format, err);
}

static tl_code design_array(tl_copy *c, tl_item *item, tl_error *err)
{
    TL_TRY(tl_item_design(c, item, err));
    if (!c->place.format->create) return TL_OK;
    tl_copy_digest(c, item);
    TL_TRY(tl_copy_warn_of_position(c, item, err));
    for (size_t i = 0; i < tl_json_count(item->target.warnings); i++)
        tl_copy_warn(c, item, tl_json_at(item->target.warnings, i)->text);
    if (item->parent && c->place.format->collection)
        TL_TRY(tl_target_join(&c->base.arena, &item->target, &c->volume, err));
    else
        tl_destination_expect(&c->place, item->folder, item->target.metadata);
    return tl_item_close(item, tl_arena_check(&item->handles.arena, TL_OK, err));
}

/* `arrays` has the folders of all arrays. */
static tl_code design(tl_copy *c, const tl_table *arrays, tl_item *item, tl_error *err)
{
    const tl_format *format = c->place.format;
    const char *member = item->parent
                             ? tl_arena_text(&c->base.arena, item->folder,
                                             strlen(item->folder) - (*item->folder != '\0'))
                             : "";
    if (item->parent && format->group_key &&
        (!tl_is_member_name(format, member) || tl_starts_with(item->folder, TL_WORK_FOLDER)))
        return tl_invalid(
            err, "The \"%s\" driver has no member of that name. Use \"exclude\" to leave it out",
            format->name);
    if (item->attributes && format->group_key && item->parent &&
        tl_table_find(arrays, item->folder, strlen(item->folder)))
        return tl_invalid(err, "That is the name of a tensor, and also the start of another's");
    if (format->collection && !item->attributes) item->folder = "";
    if (!item->attributes) return design_array(c, item, err);
    tl_json *warnings = tl_json_array(&c->base.arena);
    if (format->create || item->parent)
        tl_warn_of_attributes(&c->base.arena, format, item->attributes, warnings);
    if (tl_json_count(warnings)) tl_copy_warn(c, item, tl_json_at(warnings, 0)->text);
    if (format->group_key) tl_destination_expect(&c->place, item->folder, NULL);
    return TL_OK;
}

static tl_code design_all(tl_copy *c, tl_error *err)
{
    tl_table arrays = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; !rc && i < c->count; i++) {
        const tl_item *item = c->items[i];
        if (!item->attributes && !tl_table_insert(&arrays, item->folder, strlen(item->folder)))
            rc = tl_no_memory(err);
    }
    for (size_t i = 0; !rc && i < c->count; i++)
        rc = tl_item_wrap(c->items[i], design(c, &arrays, c->items[i], err), err);
    tl_table_clear(&arrays, NULL);
    return rc;
}

static tl_code avoid(void *arg, const tl_kvstore *store, tl_error *err)
{
    return tl_destination_avoid(&((tl_copy *)arg)->place, "", store, err);
}

/* Members are checked one by one, since any of the source or the target may be a link. */
static tl_code check_overlap(tl_copy *c, tl_error *err)
{
    TL_TRY(avoid(c, c->source_store, err));
    const tl_item *root = c->items[0];
    if (c->input.operand.is_transient || c->input.operand.joined ||
        (!root->attributes && !root->original.stored))
        TL_TRY(tl_operand_visit_stores(&c->input.operand, avoid, c, err));
    for (size_t i = 0; i < c->count; i++) {
        const tl_item *item = c->items[i];
        if (!item->parent) continue;
        if (!item->attributes) TL_TRY(avoid(c, item->store, err));
        if (c->place.format->group_key && tl_is_member_name(c->place.format, item->name))
            TL_TRY(tl_destination_avoid(&c->place, item->folder, c->source_store, err));
    }
    return TL_OK;
}

static const tl_format *format_of_source(const tl_copy *c)
{
    if (c->input.checkpoint && c->input.checkpoint->is_container) return NULL;
    for (size_t i = 0; i < c->count; i++)
        if (c->items[i]->original.stored) return c->items[i]->original.stored->format;
    return NULL;
}

/* Among an image's labels, no reader would find a plain array. */
static tl_code find_owner(tl_copy *c, tl_error *err)
{
    const tl_json *attributes = c->items[0]->attributes;
    if (attributes && !tl_ome_level_path(attributes, 0)) return TL_OK;
    TL_TRY(tl_labels_find_owner(&c->place, &c->owner, err));
    /* An array further down is a level. */
    if (c->owner.format && !attributes && strchr(c->owner.name, '/'))
        c->owner = (tl_labels_owner){0};
    if (c->owner.format && !attributes)
        return tl_invalid(err, "The labels of an image have levels, as it has, but the source is "
                               "one array. Make a pyramid there instead of a copy");
    return tl_labels_check_owner(&c->place, &c->owner, err);
}

tl_code tl_copy_gather(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    TL_TRY(tl_context_of_spec(arena, NULL, c->base.context, &c->base.context, err));
    c->input.wants_checkpoint = true;
    TL_TRY(open_source(c, err));
    TL_TRY(warn_of_other_folders(c, err));
    TL_TRY(tl_destination_open(arena, c->target, &c->wanted, format_of_source(c), c->base.context,
                               &c->place, err));
    tl_destination_name_version(&c->place, c->is_virtual ? "Virtual copy" : "Copy",
                                c->source_store);
    TL_TRY(tl_copy_convert_image(c, c->root, err));
    if (!c->converts_image) TL_TRY(expand_volume(c, err));
    if (!c->part) TL_TRY(find_owner(c, err));
    if (!c->part) TL_TRY(check_overlap(c, err));
    const bool is_group = c->items[0]->attributes;
    if (is_group && holds_one_array(&c->place))
        return tl_invalid(err, "The source is a group, but the target is one array");
    for (const tl_convention *const *k = tl_conventions; *k && is_group; k++)
        if ((*k)->begin_copy) TL_TRY((*k)->begin_copy(c, err));
    if (is_group) TL_TRY(tl_copy_adapt_checkpoints(c, err));
    if (c->max_shard_size) TL_TRY(tl_copy_check_shards(c, err));
    TL_TRY(narrow(c, err));
    for (const tl_convention *const *k = tl_conventions; *k; k++)
        if ((*k)->follow_copy) TL_TRY((*k)->follow_copy(c, err));
    c->wanted.gathers_chunks = c->place.is_atomic && tl_destination_is_image(&c->place) &&
                               tl_json_get(c->items[0]->attributes, "ome");
    TL_TRY(design_all(c, err));
    if (c->volume) tl_destination_expect(&c->place, "", c->volume);
    return TL_OK;
}
