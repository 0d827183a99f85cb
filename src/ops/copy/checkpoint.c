/* Keeps the copy of a checkpoint loadable, or else takes away its claim to be one.
 *
 * Only a format with a checkpoint layout holds one. Elsewhere the manifest is kept as text, which
 * loses none of the plain values in it, and which a later copy can take up again. */
#include "ops/checkpoint/checkpoint.h"
#include "ops/copy/copy.h"

static tl_item *find_tensor(tl_arena *arena, const tl_table *arrays, const tl_item *group,
                            const tl_entry *tensor)
{
    const char *folder = tl_arena_printf(arena, "%s%s", group->folder, (char *)tensor->value);
    const tl_entry *entry = tl_table_find(arrays, folder, strlen(folder));
    return entry ? entry->value : NULL;
}

static bool can_hold(const tl_copy *c, const tl_table *arrays, const tl_item *group,
                     const tl_outline *outline)
{
    if (c->wanted.dtype && tl_dtype_holds_strings(c->wanted.dtype)) return false;
    if (!tl_checkpoint_layout_of(c->place.format)) return false;
    return !c->place.format->container ||
           (!group->parent && outline->tensors.count == arrays->count);
}

static tl_code adapt(tl_copy *c, const tl_table *arrays, tl_item *group, bool had_manifest,
                     tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_json *given = tl_json_get(group->attributes, TL_MANIFEST), *manifest = given;
    tl_outline *outline;
    TL_TRY(tl_manifest_read(arena, &manifest, &outline, err));
    if (!outline) return TL_OK;
    bool loads = can_hold(c, arrays, group, outline);
    /* A part has only its own array, which the step "begin" has found among all the others. */
    for (const tl_entry *t = outline->tensors.oldest; t && loads && !c->part; t = t->newer)
        loads = find_tensor(arena, arrays, group, t);
    for (const tl_entry *t = outline->tensors.oldest; t; t = t->newer) {
        tl_item *item = find_tensor(arena, arrays, group, t);
        if (item) item->is_tensor = true;
        if (item && loads) item->tensor = t->key;
    }
    if (loads && !group->parent) c->outline = outline;
    const bool was_text = tl_json_str(given) || !had_manifest;
    if (loads && !c->place.format->container)
        tl_json_set(arena, group->attributes, TL_MANIFEST, manifest);
    else if (tl_tree_is_flat(outline->tree) && (loads || !had_manifest))
        tl_json_set(arena, group->attributes, TL_MANIFEST, NULL);
    else
        tl_json_set_str(arena, group->attributes, TL_MANIFEST, tl_json_spell(arena, manifest));
    if (!loads && !was_text)
        tl_copy_warn(c, group,
                     "The copy is no checkpoint, so open it as a group rather than load it");
    return TL_OK;
}

static tl_code add_group(tl_copy *c, const char *folder, size_t length, tl_table *groups,
                         tl_item **parent, tl_error *err)
{
    tl_entry *group = tl_table_insert(groups, folder, length);
    if (!group) return tl_no_memory(err);
    if (!group->value) {
        tl_item *item;
        TL_TRY(tl_copy_add_item(c, group->key, &item, err));
        item->parent = *parent;
        item->attributes = tl_json_object(&c->base.arena);
        group->value = item;
    }
    *parent = group->value;
    return TL_OK;
}

/* Moves a container's tensors, and any that are renamed, to the folders that a save would give
 * them, with the groups above. */
static tl_code move_to_folders(tl_copy *c, const tl_excerpt *checkpoint, tl_table *groups,
                               tl_error *err)
{
    tl_item **old = c->items, *root = *old;
    const size_t count = c->count;
    c->capacity = c->count = 1; /* The next item starts a new list. */
    for (size_t i = 1; i < count; i++) {
        tl_item *item = old[i];
        const char *renamed = tl_excerpt_new_name(checkpoint, item->name),
                   *name = renamed ? renamed : item->name;
        if (!checkpoint->is_container && !renamed) {
            tl_entry *member = tl_table_insert(groups, item->name, strlen(item->name));
            if (!member) return tl_no_memory(err);
            member->value = item->attributes ? item : NULL;
            TL_TRY(tl_copy_append_item(c, item, err));
            continue;
        }
        const tl_entry *tensor = tl_table_find(&checkpoint->outline->tensors, name, strlen(name));
        if (item->attributes || !tensor) continue;
        item->folder = tensor->value;
        item->parent = root;
        for (const char *slash = strchr(item->folder, '/'); slash[1];
             slash = strchr(slash + 1, '/'))
            TL_TRY(add_group(c, item->folder, (size_t)(slash - item->folder), groups, &item->parent,
                             err));
        TL_TRY(tl_copy_append_item(c, item, err));
    }
    return TL_OK;
}

/* Gives the root the manifest of what is copied, whatever form the source has it in. */
static tl_code restate_root(tl_copy *c, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_excerpt *checkpoint = c->input.checkpoint;
    tl_json *attributes = c->items[0]->attributes;
    const tl_json *given = tl_json_get(attributes, TL_MANIFEST), *old = given;
    tl_outline *whole;
    TL_TRY(tl_excerpt_require_whole(checkpoint, err));
    TL_TRY(tl_manifest_read(arena, &old, &whole, err));
    tl_json *manifest = whole ? tl_json_edit(arena, old) : tl_manifest_create(arena);
    tl_manifest_set_tree(arena, manifest, checkpoint->outline);
    tl_json_set(arena, attributes, TL_MANIFEST,
                tl_json_str(given) ? tl_json_string(arena, tl_json_spell(arena, manifest))
                                   : manifest);
    for (size_t i = 1; i < c->count; i++)
        c->items[i]->is_tensor =
            !c->items[i]->attributes && tl_excerpt_names(checkpoint, c->items[i]->name);
    if (!checkpoint->renamed.count &&
        (!checkpoint->is_container ||
         (tl_tree_is_flat(checkpoint->outline->tree) && !tl_checkpoint_layout_of(c->place.format))))
        return TL_OK;
    tl_table groups = {0};
    const tl_code rc = move_to_folders(c, checkpoint, &groups, err);
    tl_table_clear(&groups, NULL);
    return rc;
}

tl_code tl_copy_adapt_checkpoints(tl_copy *c, tl_error *err)
{
    tl_table arrays = {0};
    const bool had_manifest = tl_json_get(c->items[0]->attributes, TL_MANIFEST);
    tl_code rc = c->input.checkpoint ? restate_root(c, err) : TL_OK;
    for (size_t i = 0; !rc && i < c->count; i++) {
        tl_item *item = c->items[i];
        if (item->attributes) continue;
        tl_entry *entry = tl_table_insert(&arrays, item->folder, strlen(item->folder));
        if (entry) entry->value = item;
        if (!entry) rc = tl_no_memory(err);
    }
    for (size_t i = 0; !rc && i < c->count; i++)
        rc = adapt(c, &arrays, c->items[i], i || had_manifest, err);
    tl_table_clear(&arrays, NULL);
    return tl_arena_check(&c->base.arena, rc, err);
}
