/* A safetensors model as a container: one group, of tensors that have no attributes. */
#include "formats/safetensors/model.h"

static tl_code describe(tl_description *description, const tl_tensor *tensor, int64_t file_size,
                        tl_error *err)
{
    tl_json *header = tl_json_object(&description->arena);
    tl_json_set_str(&description->arena, header, "dtype", tensor->type->name);
    const tl_flat_array array = {.dtype = tl_dtype_find(tensor->type->dtype),
                                 .rank = tensor->rank,
                                 .shape = tensor->shape,
                                 .offset = tensor->offset,
                                 .file_size = file_size,
                                 .packed_bits = tensor->type->bits < 8 ? tensor->type->bits : 0,
                                 .header = header};
    return tl_plain_describe_flat(description, &array, err);
}

static tl_code search(tl_container *container, tl_error *err)
{
    return tl_model_search(&tl_safetensors_model, container, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    tl_model *model = container->state;
    const tl_weight *weight = tl_weight_find(&model->index, path);
    const tl_referenced_file *file;
    const tl_tensor *tensor;
    if (!weight) return TL_OK;
    TL_TRY(tl_model_tensor(model, weight, &file, &tensor, err));
    out->kind = TL_ARRAY_NODE;
    out->file = file->store;
    out->description->generation = file->generation;
    return describe(out->description, tensor, file->size, err);
}

static bool recognizes(tl_bytes head)
{
    return head.size > 8 && tl_load_le32(head.data) <= TL_SAFETENSORS_MAX_HEADER &&
           !tl_load_le32(head.data + 4) && head.data[8] == '{';
}

/* The file is the one that holds the tensor, so no index is read. */
static tl_code load(tl_description *description, tl_object *file, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *name = tl_json_get(description->spec, "tensor");
    tl_tensor_header header;
    tl_code rc = tl_tensor_header_read(&arena, file, &header, err);
    if (!rc) {
        const tl_tensor *tensor = tl_tensor_find(&header, tl_tensor_name_from_json(&arena, name));
        rc = tensor ? describe(description, tensor, file->size, err)
                    : tl_fail(err, TL_NOT_FOUND, "It has no tensor %s", tl_json_show(name).text);
    }
    return tl_arena_finish(&arena, rc, err);
}

static const tl_container_ops container = {
    .noun = "safetensors model",
    .search = search,
    .list = tl_model_list,
    .find = find,
    .attributes = tl_model_root_attributes,
    .tree = tl_container_flat_tree,
};

const tl_format tl_safetensors_format = {
    TL_CONTAINER_FORMAT("safetensors", "tensor", &container),
    .short_name = "safetensors",
    .suffixes = TL_NAMES(TL_SAFETENSORS_SUFFIX, TL_SAFETENSORS_SUFFIX ".index*.json"),
    .is_safe = true,
    .recognizes = recognizes,
    .load = load,
    .locate = tl_plain_locate_flat,
};
