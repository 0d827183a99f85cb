/* A safetensors model as a container: one group, of tensors that have no attributes. */
#include "formats/safetensors/model.h"

static tl_code open_model(tl_container *container, tl_error *err)
{
    tl_model *model;
    TL_TRY(tl_model_open(&container->arena, container->store, &model, err));
    container->state = model;
    if (model) container->store = model->store;
    return TL_OK;
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const tl_tensor_index *index = &((const tl_model *)container->state)->index;
    const char **names = tl_arena_array(arena, index->count + 1, sizeof *names);
    if (!names) return tl_no_memory(err);
    for (size_t i = 0; i < index->count; i++) names[i] = index->weights[i].name;
    *out = (tl_key_list){.count = index->count, .keys = names};
    return TL_OK;
}

static tl_code find(const tl_container *container, tl_arena *arena, const char *path,
                    tl_container_member *out, tl_error *err)
{
    tl_model *model = container->state;
    const tl_weight *weight = tl_weight_find(&model->index, path);
    const tl_model_file *file;
    const tl_tensor *tensor;
    if (!weight) return TL_OK;
    TL_TRY(tl_model_tensor(model, weight, &file, &tensor, err));
    *out = (tl_container_member){.kind = TL_ARRAY_NODE,
                                 .file = file->store,
                                 .generation = file->header.generation,
                                 .stored = tl_tensor_to_json(arena, &file->header, tensor)};
    return TL_OK;
}

static tl_code attributes(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err)
{
    if (!*path) return tl_model_attributes(container->state, arena, out, err);
    *out = tl_json_object(arena);
    return TL_OK;
}

const tl_container_ops tl_safetensors_container = {
    .noun = "safetensors model",
    .may_be_folder = true,
    .is_name = tl_is_model_name,
    .impostor = tl_tensor_impostor,
    .open = open_model,
    .list = list,
    .find = find,
    .attributes = attributes,
};
