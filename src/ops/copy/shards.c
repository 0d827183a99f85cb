/* Copies to a model in several files. That is a save, whose tensors are streamed from arrays. */
#include "ops/checkpoint/checkpoint.h"
#include "ops/copy/file.h"

tl_code tl_copy_check_shards(const tl_copy *c, tl_error *err)
{
    TL_TRY(tl_checkpoint_check_shardable(tl_checkpoint_layout_of(c->place.format), err));
    if (c->place.store->kv->ops->archive ||
        !tl_ends_with(c->place.store->path, *c->place.format->suffixes))
        return tl_checkpoint_check_shardable(NULL, err);
    return c->outline || !tl_json_get(c->items[0]->attributes, TL_MANIFEST)
               ? TL_OK
               : tl_invalid(err, "The checkpoint has other arrays than its tensors. Use "
                                 "\"exclude\" to leave them out");
}

static tl_code confirm_source(void *copy, tl_error *err)
{
    return tl_job_source_validate(&((tl_copy *)copy)->input, TL_OK, err);
}

/* Shards follow the order of the tree. Any other source is one dict of its arrays. */
static tl_code arrange(tl_copy *c, tl_saving *s, tl_table *items, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    tl_json *flat = NULL;
    for (size_t i = 0; i < c->count; i++) {
        if (c->items[i]->attributes) continue;
        const tl_json *json = tl_copy_member_name(c, c->items[i]);
        const char *name = json ? tl_tensor_name_from_json(arena, json) : NULL;
        tl_entry *entry = name ? tl_table_insert(items, name, strlen(name)) : NULL;
        if (!entry) return tl_no_memory(err);
        entry->value = c->items[i];
        tl_tree_add_tensor(arena, &flat, name);
    }
    s->outline = c->outline;
    if (!s->outline)
        TL_TRY(
            tl_outline_create(arena, flat ? flat : tl_tree_empty(arena), NULL, &s->outline, err));
    s->tensors = tl_arena_array(arena, items->count + 1, sizeof *s->tensors);
    s->arrays = (const tl_array **)tl_arena_array(arena, items->count + 1, sizeof(tl_array *));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    for (const tl_entry *t = s->outline->tensors.oldest; t; t = t->newer, s->count++) {
        const tl_item *item = tl_table_find(items, t->key, t->length)->value;
        const tl_array *values = s->arrays[s->count] = item->values;
        s->tensors[s->count] = (tl_named_tensor){
            .name = t->key,
            .buffer = tl_buffer_dense(NULL, tl_array_dtype(values), tl_array_rank(values),
                                      values->shape, TL_ORDER_C)};
    }
    return TL_OK;
}

static tl_code save_model(tl_copy *c, tl_saving *s, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    const tl_checkpoint_layout *layout = tl_checkpoint_layout_of(c->place.format);
    const tl_kvstore *store = c->place.store, *folder;
    const char *slash = strrchr(store->path, '/'), *file = slash ? slash + 1 : store->path;
    bool has_index = false;
    if (!c->wanted.overwrite) TL_TRY(tl_kv_exists(store, layout->index_suffix, &has_index, err));
    if (has_index)
        return tl_fail(err, TL_ALREADY_EXISTS, "%s already exists. Use \"overwrite\" to replace it",
                       tl_kv_show(store, layout->index_suffix).text);
    tl_table items = {0};
    const tl_code rc = arrange(c, s, &items, err);
    tl_table_clear(&items, NULL);
    if (rc) return rc;
    tl_json *options = tl_json_object(arena),
            *attrs = tl_attributes_as_text(arena, c->items[0]->attributes);
    tl_json_set(arena, options, "max_shard_size", c->max_shard_size);
    tl_json_set(arena, attrs, TL_MANIFEST, NULL);
    tl_json_set(arena, attrs, layout->size_attribute, NULL);
    s->options = options;
    s->attrs = attrs;
    TL_TRY(tl_kvstore_at(arena, store,
                         tl_arena_text(arena, store->path, (size_t)(file - store->path)), &folder,
                         err));
    TL_TRY(tl_arena_check(arena, tl_output_open_private(arena, folder, file, s->output, err), err));
    TL_TRY(tl_output_adapt(s->output, err));
    TL_TRY(layout->save(s, err));
    /* The report's specs name the index, unless one file was enough. */
    tl_json *spec = tl_json_edit(&c->base.arena, c->place.spec),
            *kvstore = tl_json_edit(&c->base.arena, tl_json_get(spec, "kvstore"));
    tl_json_set_str(&c->base.arena, kvstore, "path",
                    tl_arena_printf(arena, "%s%s", folder->path, s->output->root));
    tl_json_set(&c->base.arena, spec, "kvstore", kvstore);
    c->place.spec = spec;
    return TL_OK;
}

tl_code tl_copy_shards(void *arg, tl_error *err)
{
    tl_copy *c = arg;
    tl_output output = {0};
    tl_saving s = {.path = c->target, .output = &output, .confirm = confirm_source, .source = c};
    tl_copy_expect_file(c);
    const tl_code rc = tl_output_end(&output, save_model(c, &s, err), err);
    return tl_arena_finish(&s.base.arena, rc, err);
}
