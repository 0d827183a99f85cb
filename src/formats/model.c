/* Finds a model at a path, and reads its headers. */
#include "formats/model.h"

#include <errno.h>
#include <stdlib.h>

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static void free_file(tl_model_file *file)
{
    if (!file) return;
    tl_arena_free(&file->arena);
    free(file);
}

static void free_model(void *arg)
{
    tl_model *model = arg;
    for (size_t i = 0; model->files && i < model->index.file_count; i++) free_file(model->files[i]);
    tl_kvstore_release(model->store);
    tl_arena_free(&model->arena);
    free(model);
}

/* The file `name` in the model's folder. `*out` is NULL if there is none. */
static tl_code read_file(const tl_model *model, const char *name, bool is_required,
                         tl_model_file **out, tl_error *err)
{
    const tl_kvstore *beside = model->store;
    tl_model_file *file = calloc(1, sizeof *file);
    tl_object *object = NULL;
    *out = NULL;
    if (!file) return tl_no_memory(err);
    const char *path =
        tl_arena_printf(&file->arena, "%.*s%s", folder_length(beside->path), beside->path, name);
    const tl_kvstore *store;
    tl_code rc =
        tl_arena_check(&file->arena, tl_kvstore_at(&file->arena, beside, path, &store, err), err);
    if (rc) goto done;
    rc = tl_kv_open(store, "", (tl_access){.size = model->ops->head_bytes}, &object, err);
    if (object) {
        file->file = (tl_referenced_file){
            .store = store, .name = name, .generation = object->generation, .size = object->size};
        rc = model->ops->read_header(file, object, is_required, err);
    }
    rc = tl_kv_wrap(store, "", "reading", tl_arena_check(&file->arena, rc, err), err);
    if (!rc && file->header) *out = file;
done:
    tl_object_release(object);
    if (!*out) free_file(file);
    return rc;
}

static tl_code add_slots(tl_model *model, tl_error *err)
{
    model->files = tl_arena_zeroed(&model->arena, (model->index.file_count + 1) * sizeof(void *));
    return model->files ? TL_OK : tl_no_memory(err);
}

static tl_code open_single(tl_model *model, bool is_required, bool *found, tl_error *err)
{
    const char **name = tl_arena_array(&model->arena, 1, sizeof *name);
    if (!name) return tl_no_memory(err);
    *name = model->store->path + folder_length(model->store->path);
    model->index = (tl_tensor_index){.file_count = 1, .files = name};
    tl_model_file *file;
    TL_TRY(add_slots(model, err));
    TL_TRY(read_file(model, *name, is_required, &file, err));
    model->files[0] = file;
    *found = file;
    if (!file) return TL_OK;
    model->generation = file->file.generation;
    tl_weight *weights = tl_arena_array(&model->arena, file->names.count + 1, sizeof *weights);
    if (!weights) return tl_no_memory(err);
    for (size_t i = 0; i < file->names.count; i++) weights[i] = (tl_weight){file->names.keys[i], 0};
    model->index.count = file->names.count;
    model->index.weights = weights;
    return TL_OK;
}

static tl_code explain_bad_index(const tl_kvstore *store, tl_code code, tl_error *err)
{
    const char *other = tl_sniff_impostor(store);
    return other ? tl_kv_wrap(store, "", "reading",
                              tl_fail(err, TL_FAILED_PRECONDITION, "%s", other), err)
                 : code;
}

static tl_code open_index(tl_model *model, bool *found, tl_error *err)
{
    const tl_json *json;
    const tl_code rc =
        tl_kv_get_json(&model->arena, model->store, "", &json, &model->generation, err);
    if (rc) return rc == TL_DATA_LOSS ? explain_bad_index(model->store, rc, err) : rc;
    *found = json;
    if (!json) return TL_OK;
    TL_TRY(tl_kv_wrap(model->store, "", "reading",
                      tl_tensor_index_parse(&model->arena, json, &model->index, err), err));
    return add_slots(model, err);
}

static tl_code open_at(tl_arena *arena, const tl_model_ops *ops, const tl_kvstore *store,
                       const char *path, bool is_required, tl_model **out, tl_error *err)
{
    tl_model *model = calloc(1, sizeof *model);
    bool found = false;
    if (!model) return tl_no_memory(err);
    TL_TRY(tl_arena_check(arena, tl_arena_adopt(arena, model, free_model, err), err));
    TL_TRY(tl_kvstore_with_path(store, path, &model->store, err));
    model->ops = ops;
    model->is_sharded = tl_ends_with(path, ".json");
    TL_TRY(model->is_sharded ? open_index(model, &found, err)
                             : open_single(model, is_required, &found, err));
    *out = found ? model : NULL;
    return TL_OK;
}

static tl_code open_folder(tl_arena *arena, const tl_model_ops *ops, const tl_kvstore *store,
                           tl_model **out, tl_error *err)
{
    const char *slash = *store->path && !tl_ends_with(store->path, "/") ? "/" : "";
    const char *whole = tl_arena_printf(arena, "%s%s%s", store->path, slash, ops->usual_name),
               *index = tl_arena_printf(arena, "%s.index.json", whole);
    const tl_code of_whole = open_at(arena, ops, store, whole, true, out, err);
    if (!tl_kv_may_hide_absence(store, of_whole)) TL_TRY(of_whole);
    if (!*out) TL_TRY(open_at(arena, ops, store, index, true, out, err));
    if (*out || of_whole) return *out ? TL_OK : of_whole;
    const char *name = NULL;
    if (ops->search_folder) TL_TRY(ops->search_folder(arena, store, slash, &name, err));
    if (!name) return TL_OK;
    return open_at(arena, ops, store, tl_arena_printf(arena, "%s%s%s", store->path, slash, name),
                   true, out, err);
}

tl_code tl_model_open(tl_arena *arena, const tl_model_ops *ops, const tl_kvstore *store,
                      bool is_required, tl_model **out, tl_error *err)
{
    const char *path = store->path;
    *out = NULL;
    tl_code rc =
        tl_ends_with(path, "/") ? TL_OK : open_at(arena, ops, store, path, is_required, out, err);
    /* A name such as ".." is a fine folder, but no key. */
    if (rc == TL_INVALID_ARGUMENT) rc = TL_OK;
    if (*out || rc == TL_RESOURCE_EXHAUSTED ||
        (rc && tl_format_is_named(ops->format, path, strlen(path))))
        return rc;
    /* A server may answer for a folder with a page or a refusal, and likewise under a file. */
    tl_error of_folder;
    const tl_code as_folder = open_folder(arena, ops, store, out, &of_folder);
    if (as_folder && !rc && err) *err = of_folder;
    return tl_arena_check(arena, *out ? TL_OK : rc ? rc : as_folder, err);
}

/* Whoever replaces a model replaces its index, so a shard that was opened while the index stayed
 * the same belongs with it. A remote store cannot replace several keys at once, so it is not asked.
 */
static tl_code check_unchanged(const tl_model *model, tl_error *err)
{
    tl_object *index;
    if (tl_kv_is_service(model->store)) return TL_OK;
    tl_code rc = tl_kv_open(model->store, "", TL_ACCESS_NOTHING, &index, err);
    if (!rc && !tl_kv_is_unchanged(model->store, "", index, &model->generation))
        rc = tl_fail(err, TL_FAILED_PRECONDITION,
                     "It has changed since it was opened; open it again");
    tl_object_release(index);
    return tl_kv_wrap(model->store, "", "reading", rc, err);
}

static tl_code load_file(void *arg, int64_t index, tl_error *err)
{
    tl_model *model = arg;
    if (model->files[index]) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    const char *name = model->index.files[index];
    tl_model_file *file, *none = NULL;
    TL_TRY(read_file(model, name, true, &file, err));
    const tl_code rc = check_unchanged(model, err);
    const bool found = file;
    if (rc || !atomic_compare_exchange_strong(&model->files[index], &none, file)) free_file(file);
    if (rc || found) return rc;
    tl_error_set(err, TL_NOT_FOUND,
                 "The shard %s that %s names is missing, as after an incomplete download",
                 tl_tensor_name_show(name).text, tl_kv_show(model->store, "").text);
    if (err) err->os_error = ENOENT;
    return TL_NOT_FOUND;
}

tl_code tl_model_locate(tl_model *model, const tl_weight *weight, const tl_model_file **file,
                        size_t *position, tl_error *err)
{
    TL_TRY(load_file(model, (int64_t)weight->file, err));
    *file = model->files[weight->file];
    const tl_key_list names = (*file)->names;
    const char *const *found = (const char *const *)tl_find_named(
        (const void *)names.keys, names.count, sizeof *names.keys, weight->name);
    if (!found)
        return tl_fail(
            err, TL_FAILED_PRECONDITION, "%s lacks the tensor %s, which the index puts there",
            tl_kv_show((*file)->file.store, "").text, tl_tensor_name_show(weight->name).text);
    *position = (size_t)(found - names.keys);
    return TL_OK;
}

tl_code tl_model_load_all(tl_model *model, tl_error *err)
{
    return tl_parallel_for((int64_t)model->index.file_count, TL_MIB, load_file, model, err);
}

tl_code tl_model_attributes(tl_model *model, tl_arena *arena, const tl_json **out, tl_error *err)
{
    const tl_json *own = NULL;
    if (model->index.file_count) {
        TL_TRY(load_file(model, 0, err));
        const tl_model_file *first = model->files[0];
        own = first->metadata;
    }
    const tl_json *const sources[] = {own, model->index.metadata};
    tl_json *all = tl_json_object(arena);
    tl_table taken = {0};
    bool complete = true;
    for (size_t s = 0; s < TL_COUNT(sources); s++)
        for (size_t i = 0; complete && sources[s] && i < sources[s]->length; i++) {
            const tl_json_item item = sources[s]->items[i];
            if (tl_table_find(&taken, item.key->text, item.key->length)) continue;
            complete = tl_table_insert(&taken, item.key->text, item.key->length);
            tl_json_append(arena, all, item.key, item.value);
        }
    tl_table_clear(&taken, NULL);
    *out = all;
    return complete ? tl_arena_check(arena, TL_OK, err) : tl_no_memory(err);
}

tl_code tl_model_search(const tl_model_ops *ops, tl_container *container, tl_error *err)
{
    tl_model *model;
    TL_TRY(tl_model_open(&container->arena, ops, container->store, container->is_required, &model,
                         err));
    if (!model) return TL_OK;
    container->state = model;
    container->store = model->store;
    container->generation = model->generation;
    return TL_OK;
}

tl_code tl_model_list(const tl_container *container, tl_arena *arena, const char *folder,
                      tl_key_list *out, tl_error *err)
{
    const tl_tensor_index *index = &((const tl_model *)container->state)->index;
    return tl_list_named(arena, index->weights, index->count, sizeof *index->weights, out, err);
}

tl_code tl_model_root_attributes(const tl_container *container, tl_arena *arena, const char *path,
                                 const tl_json **out, tl_error *err)
{
    return *path ? TL_OK : tl_model_attributes(container->state, arena, out, err);
}
