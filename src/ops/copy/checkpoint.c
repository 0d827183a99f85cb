/* Keeps the copy of a checkpoint loadable, or else takes away its claim to be one.
 *
 * Only a format with a checkpoint layout holds one. Elsewhere the manifest is kept as text, which
 * loses none of the plain values in it, and which a later copy can take up again. */
#include "ops/checkpoint/checkpoint.h"
#include "ops/copy/copy.h"

/* Leaves `*outline` NULL unless the attribute is a manifest with a tree that we can read. */
static tl_code read_manifest(tl_arena *arena, const tl_json **manifest, tl_outline **outline,
                             tl_error *err)
{
    const char *text = tl_json_str(*manifest);
    tl_code rc = text ? tl_json_parse_strict(arena, text, manifest, err) : TL_OK;
    if (!rc) rc = tl_manifest_check(*manifest, err);
    if (!rc) rc = tl_outline_create(arena, tl_json_get(*manifest, "tree"), NULL, outline, err);
    if (rc) *outline = NULL;
    return rc == TL_RESOURCE_EXHAUSTED ? rc : TL_OK;
}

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

static tl_code adapt(tl_copy *c, const tl_table *arrays, tl_item *group, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_json *given = tl_json_get(group->attributes, TL_MANIFEST), *manifest = given;
    tl_outline *outline;
    if (!given) return TL_OK;
    TL_TRY(read_manifest(arena, &manifest, &outline, err));
    if (!outline) return TL_OK;
    bool loads = can_hold(c, arrays, group, outline);
    /* A part has only its own array, which the step "begin" has found among all the others. */
    for (const tl_entry *t = outline->tensors.oldest; t && loads && !c->part; t = t->newer)
        loads = find_tensor(arena, arrays, group, t);
    for (const tl_entry *t = outline->tensors.oldest; t && loads; t = t->newer) {
        tl_item *item = find_tensor(arena, arrays, group, t);
        if (item) item->tensor = t->key;
    }
    const bool was_text = tl_json_str(given);
    if (loads && !c->place.format->container)
        tl_json_set(arena, group->attributes, TL_MANIFEST, manifest);
    else if (!was_text)
        tl_json_set_str(arena, group->attributes, TL_MANIFEST, tl_json_spell(arena, manifest));
    if (!loads && !was_text)
        tl_copy_warn(c, group,
                     "The copy is no checkpoint, so open it as a group rather than load it");
    return TL_OK;
}

tl_code tl_copy_adapt_checkpoints(tl_copy *c, tl_error *err)
{
    tl_table arrays = {0};
    tl_code rc = TL_OK;
    for (size_t i = 0; !rc && i < c->count; i++) {
        tl_item *item = c->items[i];
        if (item->attributes) continue;
        tl_entry *entry = tl_table_insert(&arrays, item->folder, strlen(item->folder));
        if (entry) entry->value = item;
        if (!entry) rc = tl_no_memory(err);
    }
    for (size_t i = 0; !rc && i < c->count; i++) rc = adapt(c, &arrays, c->items[i], err);
    tl_table_clear(&arrays, NULL);
    return tl_arena_check(&c->base.arena, rc, err);
}
