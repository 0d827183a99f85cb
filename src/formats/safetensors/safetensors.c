/* One tensor of a safetensors file as an array. */
#include "formats/safetensors/safetensors.h"

const tl_json *tl_tensor_to_json(tl_arena *arena, const tl_tensor_header *header,
                                 const tl_tensor *tensor)
{
    tl_json *json = tl_json_object(arena);
    tl_json_set_str(arena, json, "dtype", tensor->type->name);
    tl_json_set(arena, json, "shape", tl_json_ints(arena, tensor->rank, tensor->shape));
    tl_plain_set_int(arena, json, "offset", tensor->offset);
    tl_plain_set_int(arena, json, "size", tensor->size);
    tl_plain_set_int(arena, json, "file_size", header->file_size);
    return json;
}

static bool recognizes(tl_bytes head)
{
    return head.size > 8 && tl_load_le32(head.data) <= TL_SAFETENSORS_MAX_HEADER &&
           !tl_load_le32(head.data + 4) && head.data[8] == '{';
}

static tl_code load(tl_arena *arena, tl_object *file, const tl_json *spec, const tl_json **out,
                    tl_error *err)
{
    const tl_json *name = tl_json_get(spec, "tensor");
    tl_tensor_header header;
    TL_TRY(tl_tensor_header_read(arena, file, &header, err));
    const tl_tensor *tensor =
        name ? tl_tensor_find(&header, tl_tensor_name_from_json(arena, name)) : NULL;
    if (!tensor) return tl_fail(err, TL_NOT_FOUND, "It has no tensor %s", tl_json_show(name).text);
    *out = tl_tensor_to_json(arena, &header, tensor);
    return TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *name = tl_json_get(spec, "tensor");
    if (name && name->kind != TL_JSON_STRING)
        return tl_json_in("tensor", tl_json_expected(name, "string", err), err);
    /* A URL spells a zero as C does. */
    if (name && tl_json_str(name))
        tl_json_set(arena, spec, "tensor", tl_tensor_name_to_json(arena, name->text));
    return TL_OK;
}

static tl_code describe(tl_description *description, tl_error *err)
{
    const tl_json *stored = description->stored;
    const tl_tensor_type *type = tl_tensor_type_named(tl_json_get_str(stored, "dtype"));
    const tl_json *shape = tl_json_get(stored, "shape");
    tl_codec whole = tl_plain_chunk(tl_dtype_find(type->dtype), (int)tl_json_count(shape));
    TL_TRY(tl_json_need_ints(shape, 0, TL_INF - 1, &whole.rank, whole.shape, err));
    return tl_plain_describe_flat(description, &whole, (tl_byte_order){0},
                                  type->bits < 8 ? type->bits : 0, err);
}

const tl_format tl_safetensors_format = {
    .name = "safetensors",
    .scheme = "safetensors",
    .short_name = "safetensors",
    .suffixes = TL_NAMES(".safetensors"),
    .is_safe = true,
    .url_member = "tensor",
    .metadata_key = "",
    .members = TL_NAMES("tensor"),
    .defaults = "{}",
    .changing = TL_NAMES("offset", "file_size"),
    .container = &tl_safetensors_container,
    .recognizes = recognizes,
    .load = load,
    .normalize = normalize,
    .normalize_codec = tl_plain_no_codec,
    .constrain = tl_plain_constrain,
    .describe = describe,
    .locate = tl_plain_locate_flat,
};
