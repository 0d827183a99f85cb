/* Publishes a stage in one atomic commit.
 *
 * A private stage is the commit itself, to which values stream as they are written. A claimed one
 * is a folder of ordinary keys, which the commit moves. Its fence is that the same commit deletes
 * the claim, on the condition of its generation.
 */
#include "ops/output/changeset.h"

static tl_code begin_streaming(tl_output *o, bool resumes, tl_error *err)
{
    TL_TRY(tl_changeset_begin(o, TL_SHOWS_NOTHING, err));
    o->store = ((tl_changeset *)o->own)->store;
    return TL_OK;
}

/* Gives the key `to` the value of the key `from`, which OCDBT does without copying it. */
static tl_code add_move(const tl_output *o, const char *from, const char *to, tl_error *err)
{
    tl_object *value;
    TL_TRY(tl_kv_open(o->target, from, TL_ACCESS_NOTHING, &value, err));
    const tl_code rc = value
                           ? tl_changeset_put(o, to, value, err)
                           : tl_fail(err, TL_ABORTED, "Another job has discarded the staged data");
    tl_object_release(value);
    return rc;
}

typedef struct adoption {
    tl_output *output;
    const char *folder; /* In the target. */
    tl_key_test keeps;  /* NULL for all. */
    const void *arg;
} adoption;

static tl_code adopt_keys(void *arg, tl_error *err)
{
    const adoption *a = arg;
    tl_table keys = {0};
    tl_code rc = tl_list_into(a->output->target, a->folder, false, &keys, err);
    for (const tl_entry *key = keys.oldest; key && !rc; key = key->newer) {
        const char *name = key->key + strlen(a->folder);
        if (!a->keeps || a->keeps(a->arg, name)) rc = add_move(a->output, key->key, name, err);
        if (!rc) rc = tl_changeset_put(a->output, key->key, NULL, err);
    }
    tl_table_clear(&keys, NULL);
    return rc;
}

static tl_code adopt(tl_output *o, const char *folder, tl_key_test keeps, const void *arg,
                     const tl_kvstore **rest, tl_error *err)
{
    adoption a = {.output = o,
                  .folder = tl_arena_printf(o->arena, TL_SIDE_FOLDER "%s" TL_DATA_FOLDER, folder),
                  .keeps = keeps,
                  .arg = arg};
    TL_TRY(tl_subfolder(o->arena, o->side, folder, rest, err));
    if (!tl_table_insert(&o->stale, folder, strlen(folder))) return tl_no_memory(err);
    _Atomic int64_t seen = 0;
    return tl_kv_isolate(o->target, &seen, adopt_keys, &a, err);
}

static bool is_stale(const tl_output *o, const char *key)
{
    for (const tl_entry *folder = o->stale.oldest; folder; folder = folder->newer)
        if (tl_starts_with(key, TL_SIDE_FOLDER) &&
            tl_starts_with(key + strlen(TL_SIDE_FOLDER), folder->key))
            return true;
    return false;
}

static tl_code retire(tl_output *o, const char *key, tl_error *err)
{
    const tl_changeset *self = o->own;
    const char *full = tl_arena_printf(o->arena, "%s%s", o->target->path, key);
    TL_TRY(tl_arena_check(o->arena, TL_OK, err));
    const bool goes = o->was_own(o->old, key) || is_stale(o, key);
    if (tl_table_find(&self->keys, full, strlen(full)))
        return goes ? TL_OK : tl_output_fail_in_the_way(o, key, err);
    return goes ? tl_changeset_put(o, key, NULL, err) : TL_OK;
}

static tl_code publish_stream(tl_output *o, tl_error *err)
{
    const tl_changeset *self = o->own;
    tl_table keys = {0};
    bool done = false;
    tl_object *root = NULL;
    tl_code rc = tl_list_into(o->target, "", o->file, &keys, err);
    /* The keys of a save that came between would be taken for someone else's. */
    if (!rc) rc = tl_kv_open(o->target, o->root, TL_ACCESS_NOTHING, &root, err);
    const bool current = !o->if_equal || tl_generation_equal(tl_generation_in(root), o->if_equal);
    tl_object_release(root);
    for (const tl_entry *key = keys.oldest; key && current && !rc; key = key->newer)
        rc = retire(o, key->key, err);
    tl_table_clear(&keys, NULL);
    if (current && !rc) rc = self->commit->ops->publish(self->commit, &done, err);
    return rc || done ? rc
                      : tl_fail(err, TL_ABORTED, "Another save replaced it meanwhile, and stays");
}

static bool is_any_key(const void *arg, const char *key)
{
    return true;
}

static tl_code remove_target(tl_output *o, tl_error *err)
{
    o->was_own = is_any_key;
    return publish_stream(o, err);
}

static tl_code delete_keys(void *output, tl_node_keys batch, tl_error *err)
{
    for (int64_t i = 0; i < batch.count; i++)
        TL_TRY(tl_changeset_put(output, batch.keys[i], NULL, err));
    return TL_OK;
}

/* A later change to a key takes the place of an earlier one. */
static tl_code gather_changes(void *arg, tl_error *err)
{
    tl_output *o = arg;
    TL_TRY(tl_nodes_visit_all(o->target, o->old_nodes, delete_keys, o, err));
    TL_TRY(adopt_keys(&(adoption){.output = o, .folder = o->stage}, err));
    return tl_changeset_put(o, TL_CLAIM_KEY, NULL, err);
}

static tl_code publish_folder(tl_output *o, tl_error *err)
{
    bool done = false;
    _Atomic int64_t seen = 0;
    TL_TRY(tl_changeset_begin(o, TL_SHOWS_NOTHING, err));
    TL_TRY(tl_kv_isolate(o->target, &seen, gather_changes, o, err));
    tl_commit *all = ((tl_changeset *)o->own)->commit;
    TL_TRY(all->ops->publish(all, &done, err));
    if (!done)
        return tl_fail(err, TL_ABORTED, "Another writer has changed %s meanwhile",
                       tl_kv_show(o->target, o->root).text);
    o->claim = (tl_claim){.generation = tl_no_value};
    return TL_OK;
}

const tl_output_ops tl_committing_output = {.publish = publish_folder, .end = tl_changeset_end};
const tl_output_ops tl_streaming_output = {.begin = begin_streaming,
                                           .adopt = adopt,
                                           .publish = publish_stream,
                                           .remove = remove_target,
                                           .end = tl_changeset_end};
