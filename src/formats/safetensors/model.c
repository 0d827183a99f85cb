/* Finds a model at a path, and reads its headers. */
#include "formats/safetensors/model.h"

#include <errno.h>
#include <stdlib.h>

/* Most headers come whole with the request that opens the file. */
#define USUAL_HEADER_BYTES (64 * TL_KIB)

bool tl_is_model_name(const char *path)
{
    return tl_ends_with(path, TL_SAFETENSORS_SUFFIX) ||
           (tl_ends_with(path, ".json") && strstr(path, ".safetensors.index.") &&
            !strchr(strstr(path, ".safetensors.index."), '/'));
}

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

/* The file `name` in the folder of the store's path. `*out` is NULL if there is none. */
static tl_code read_file(const tl_kvstore *beside, const char *name, tl_model_file **out,
                         tl_error *err)
{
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
    rc = tl_kv_open(store, "", (tl_access){.size = USUAL_HEADER_BYTES}, &object, err);
    if (object) rc = tl_tensor_header_read(&file->arena, object, &file->header, err);
    rc = tl_kv_wrap(store, "", "reading", rc, err);
    if (rc || !object) goto done;
    file->file = (tl_referenced_file){
        .store = store, .name = name, .generation = object->generation, .size = object->size};
    *out = file;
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

static tl_code open_single(tl_model *model, bool *found, tl_error *err)
{
    const char **name = tl_arena_array(&model->arena, 1, sizeof *name);
    if (!name) return tl_no_memory(err);
    *name = model->store->path + folder_length(model->store->path);
    model->index = (tl_tensor_index){.file_count = 1, .files = name};
    tl_model_file *file;
    TL_TRY(add_slots(model, err));
    TL_TRY(read_file(model->store, *name, &file, err));
    model->files[0] = file;
    *found = file;
    if (!file) return TL_OK;
    model->generation = file->file.generation;
    tl_weight *weights = tl_arena_array(&model->arena, file->header.count + 1, sizeof *weights);
    if (!weights) return tl_no_memory(err);
    for (size_t i = 0; i < file->header.count; i++)
        weights[i] = (tl_weight){file->header.tensors[i].name, 0};
    model->index.count = file->header.count;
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

static tl_code open_at(tl_arena *arena, const tl_kvstore *store, const char *path, tl_model **out,
                       tl_error *err)
{
    tl_model *model = calloc(1, sizeof *model);
    bool found = false;
    if (!model) return tl_no_memory(err);
    TL_TRY(tl_arena_check(arena, tl_arena_adopt(arena, model, free_model, err), err));
    TL_TRY(tl_kvstore_with_path(store, path, &model->store, err));
    TL_TRY((tl_ends_with(path, ".json") ? open_index : open_single)(model, &found, err));
    *out = found ? model : NULL;
    return TL_OK;
}

/* The files in a folder that could be the model. */
enum { WHOLE, INDEX, SHARD, KINDS };

typedef struct candidates {
    tl_arena *arena;
    size_t skipped; /* Of each key. */
    struct {
        int count;
        const char *first, *second;
    } kinds[KINDS];
} candidates;

static tl_code note_candidate(void *arg, const char *key, tl_error *err)
{
    candidates *c = arg;
    const char *name = key + c->skipped;
    if (!tl_is_model_name(name) || *name == '.') return TL_OK;
    const int kind = tl_ends_with(name, ".json") ? INDEX : strstr(name, "-of-0") ? SHARD : WHOLE;
    if (c->kinds[kind].count++ < 2)
        *(c->kinds[kind].first ? &c->kinds[kind].second : &c->kinds[kind].first) =
            tl_arena_copy(c->arena, name);
    return TL_OK;
}

/* STEM.safetensors hides its index and its shards, which a save may not have removed yet. */
static bool hides(const char *whole, const char *name)
{
    if (!whole || !tl_ends_with(whole, TL_SAFETENSORS_SUFFIX)) return false;
    const size_t stem = strlen(whole) - strlen(TL_SAFETENSORS_SUFFIX);
    return strncmp(whole, name, stem) == 0 && (tl_streq(name + stem, TL_SAFETENSORS_INDEX_SUFFIX) ||
                                               (name[stem] == '-' && name[stem + 1] == '0'));
}

/* An index stands for its shards. */
static int choose_kind(const candidates *c)
{
    for (int kind = INDEX; kind <= SHARD; kind++)
        if (c->kinds[kind].count)
            return !(kind == INDEX && c->kinds[kind].second) &&
                           hides(c->kinds[WHOLE].first, c->kinds[kind].first)
                       ? WHOLE
                       : kind;
    return WHOLE;
}

static tl_code open_folder(tl_arena *arena, const tl_kvstore *store, tl_model **out, tl_error *err)
{
    const char *slash = *store->path && !tl_ends_with(store->path, "/") ? "/" : "";
    const char *whole =
                   tl_arena_printf(arena, "%s%smodel" TL_SAFETENSORS_SUFFIX, store->path, slash),
               *index = tl_arena_printf(arena, "%s%smodel" TL_SAFETENSORS_INDEX_SUFFIX, store->path,
                                        slash);
    const tl_code of_whole = open_at(arena, store, whole, out, err);
    if (!tl_kv_may_hide_absence(store, of_whole)) TL_TRY(of_whole);
    if (!*out) TL_TRY(open_at(arena, store, index, out, err));
    if (*out || of_whole) return *out ? TL_OK : of_whole;
    candidates c = {.arena = arena, .skipped = strlen(slash)};
    const tl_code rc = tl_kv_list(
        store, slash,
        &(tl_lister){.found = note_candidate, .arg = &c, .shallow = true, .is_search = true}, err);
    if (rc != TL_UNIMPLEMENTED) TL_TRY(tl_kv_wrap(store, slash, "listing", rc, err));
    const int kind = choose_kind(&c);
    const char *name = c.kinds[kind].first;
    if (!name) return TL_OK;
    if (kind == SHARD)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "%s is a shard, but its folder has no index, as after an "
                       "incomplete download. Open each shard by itself",
                       tl_kv_show(store, tl_arena_printf(arena, "%s%s", slash, name)).text);
    if (c.kinds[kind].second)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "%s holds %d models, among them %s and %s. Open one of them",
                       tl_kv_show(store, slash).text, c.kinds[kind].count,
                       tl_tensor_name_show(name).text,
                       tl_tensor_name_show(c.kinds[kind].second).text);
    return open_at(arena, store, tl_arena_printf(arena, "%s%s%s", store->path, slash, name), out,
                   err);
}

tl_code tl_model_open(tl_arena *arena, const tl_kvstore *store, tl_model **out, tl_error *err)
{
    const char *path = store->path;
    *out = NULL;
    tl_code rc = tl_ends_with(path, "/") ? TL_OK : open_at(arena, store, path, out, err);
    /* A name such as ".." is a fine folder, but no key. */
    if (rc == TL_INVALID_ARGUMENT) rc = TL_OK;
    if (*out || rc == TL_RESOURCE_EXHAUSTED || (rc && tl_is_model_name(path))) return rc;
    /* A server may answer for a folder with a page or a refusal, and likewise under a file. */
    tl_error of_folder;
    const tl_code as_folder = open_folder(arena, store, out, &of_folder);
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
    TL_TRY(read_file(model->store, name, &file, err));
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

tl_code tl_model_tensor(tl_model *model, const tl_weight *weight, const tl_referenced_file **file,
                        const tl_tensor **out, tl_error *err)
{
    TL_TRY(load_file(model, (int64_t)weight->file, err));
    const tl_model_file *shard = model->files[weight->file];
    *file = &shard->file;
    *out = tl_tensor_find(&shard->header, weight->name);
    return *out ? TL_OK
                : tl_fail(err, TL_FAILED_PRECONDITION,
                          "%s lacks the tensor %s, which the index puts there",
                          tl_kv_show((*file)->store, "").text,
                          tl_tensor_name_show(weight->name).text);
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
        own = first->header.metadata;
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
