/* A file of torch.save, or a model in several, as a container: one group, of tensors that have the
 * names which they would have in any checkpoint. */
#include "formats/torch/torch.h"

#include <stdlib.h>

#include "formats/model.h"

extern const tl_format tl_torch_format;

typedef struct contents {
    const tl_torch_file *file;
    const tl_json *tree;
    size_t count;
    tl_torch_tensor *tensors; /* Sorted. */
} contents;

static tl_code read_contents(tl_arena *arena, tl_object *object, bool is_safe, contents *out,
                             tl_error *err)
{
    tl_builder tensors = {0};
    TL_TRY(tl_torch_file_read(arena, object, is_safe, &out->file, err));
    const tl_code rc = tl_torch_tree(arena, out->file, NULL, &tensors, &out->tree, err);
    TL_TRY(tl_arena_adopt(arena, tensors.data, free, err));
    if (rc) return rc;
    const char *what = tl_json_get_str(out->tree, "object");
    if (what)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "It holds %s, which is not rebuilt. Of a model, save the state_dict()",
                       what);
    out->tensors = (void *)tensors.data;
    out->count = tensors.length / sizeof *out->tensors;
    int64_t bytes = 0;
    for (const tl_torch_tensor *t = out->tensors; out->count && t < out->tensors + out->count; t++)
        bytes = tl_add_saturated(bytes, tl_product(t->rank, t->shape, t->dtype->size));
    TL_TRY(tl_torch_check_expansion(bytes, object->size, err));
    return tl_sort_named(out->tensors, out->count, sizeof *out->tensors, err);
}

static tl_code read_header(tl_model_file *file, tl_object *object, bool is_required, tl_error *err)
{
    char start[TL_HEAD_BYTES];
    const tl_bytes head = {start, tl_min(object->size, sizeof start)};
    if (head.size) TL_TRY(tl_object_read(object, 0, head.size, start, err));
    /* An archive that has been packed anew may start with any entry, so its name counts too. */
    const bool may_be_repacked = tl_bytes_have(head, 0, "PK", 2) && is_required;
    if (!tl_torch_recognizes(head) && !may_be_repacked) {
        const char *other = is_required ? tl_sniff_impostor(file->file.store) : NULL;
        return is_required
                   ? tl_undecodable(err, "%s", other ? other : "It is no file of torch.save")
                   : TL_OK;
    }
    contents *c = tl_arena_zeroed(&file->arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    TL_TRY(read_contents(&file->arena, object, file->file.store->kv->safe, c, err));
    file->header = c;
    /* Hugging Face's libraries look for this in a copy as safetensors. */
    file->metadata = tl_json_literal(&file->arena, "{\"format\":\"pt\"}");
    return tl_list_named(&file->arena, c->tensors, c->count, sizeof *c->tensors, &file->names, err);
}

static tl_code search(tl_container *container, tl_error *err)
{
    static const tl_model_ops ops = {.format = &tl_torch_format,
                                     .usual_name = "pytorch_model.bin",
                                     .head_bytes = 64 * TL_KIB,
                                     .read_header = read_header};
    return tl_model_search(&ops, container, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    tl_model *model = container->state;
    const tl_weight *weight = tl_weight_find(&model->index, path);
    const tl_model_file *shard;
    size_t position;
    if (!weight) return TL_OK;
    TL_TRY(tl_model_locate(model, weight, &shard, &position, err));
    const contents *c = shard->header;
    out->kind = TL_ARRAY_NODE;
    out->file = shard->file.store;
    out->description->generation = shard->file.generation;
    return tl_torch_describe(c->file, &c->tensors[position], out->description, err);
}

static tl_code tree(const tl_container *container, tl_arena *arena, const tl_json **out,
                    tl_error *err)
{
    const tl_model *model = container->state;
    const tl_model_file *only = model->is_sharded ? NULL : model->files[0];
    if (only) *out = ((const contents *)only->header)->tree;
    return TL_OK;
}

/* The file is the one that holds the tensor, so no index is read. */
static tl_code load(tl_description *description, tl_object *file, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *name = tl_json_get(description->spec, "tensor");
    contents c = {0};
    tl_code rc = read_contents(&arena, file, description->file->kv->safe, &c, err);
    if (!rc) {
        const tl_torch_tensor *tensor = tl_find_named(c.tensors, c.count, sizeof *tensor,
                                                      tl_tensor_name_from_json(&arena, name));
        rc = tensor ? tl_torch_describe(c.file, tensor, description, err)
                    : tl_fail(err, TL_NOT_FOUND, "It has no tensor %s", tl_json_show(name).text);
    }
    return tl_arena_finish(&arena, rc, err);
}

static const tl_container_ops container = {
    .noun = "PyTorch file",
    .search = search,
    .list = tl_model_list,
    .find = find,
    .attributes = tl_model_root_attributes,
    .tree = tree,
};

const tl_format tl_torch_format = {
    TL_CONTAINER_FORMAT("torch", "tensor", &container),
    .suffixes = TL_NAMES(".pt", ".pth", ".bin", ".bin.index*.json"),
    .is_safe = true,
    .recognizes = tl_torch_recognizes,
    .load = load,
    .locate = tl_plain_locate_flat,
};
