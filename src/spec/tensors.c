/* Opens the tensors of a safetensors model as arrays. */
#include "spec/tensors.h"

#include "spec/safe.h"

enum { MOST_NAMED = 6 };

tl_code tl_open_weight(tl_arena *arena, tl_model *model, const tl_weight *weight,
                       tl_chunked_request request, tl_array **out, tl_error *err)
{
    const tl_model_file *file;
    const tl_tensor *tensor;
    TL_TRY(tl_model_tensor(model, weight, &file, &tensor, err));
    request.format = &tl_safetensors_format;
    request.formats = tl_folder_formats;
    request.kvstore = file->store;
    request.stored = tl_tensor_to_json(arena, &file->header, tensor);
    request.generation = file->header.generation;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_open_chunked(arena, &request, out, err);
}

static tl_code fail_group(const tl_model *model, tl_error *err)
{
    const tl_tensor_index *index = &model->index;
    tl_arena arena = {0};
    tl_builder names = {0};
    tl_builder_put(&names, index->count ? "Open it as a group, or name one of its tensors: "
                                        : "It has no tensors");
    for (size_t i = 0; i < index->count && i < MOST_NAMED; i++)
        tl_builder_printf(&names, "%s%s", i ? ", " : "",
                          tl_tensor_name_show(index->weights[i].name).text);
    if (index->count > MOST_NAMED)
        tl_builder_printf(&names, " and %zu more", index->count - MOST_NAMED);
    tl_error_set(err, TL_FAILED_PRECONDITION, "%s is a group, not an array. %s",
                 tl_kv_show(model->store, "").text, tl_builder_keep(&names, &arena));
    return tl_arena_finish(&arena, TL_FAILED_PRECONDITION, err);
}

tl_code tl_open_tensor(tl_arena *arena, const tl_chunked_request *request, tl_array **out,
                       tl_error *err)
{
    const tl_json *given = tl_json_get(request->spec, "tensor");
    tl_model *model;
    if (request->flags & (TL_WRITE | TL_CREATE))
        return tl_invalid(err, "The \"safetensors\" driver only reads; `save` writes the format");
    TL_TRY(tl_model_require(arena, request->kvstore, &model, err));
    if (!given) return fail_group(model, err);
    tl_guess guess = {.typed = tl_tensor_name_from_json(arena, given)};
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    const tl_weight *weight = tl_weight_find(&model->index, guess.typed);
    if (weight) return tl_open_weight(arena, model, weight, *request, out, err);
    for (size_t i = 0; i < model->index.count; i++)
        tl_guess_offer(&guess, model->index.weights[i].name);
    return tl_fail(err, TL_NOT_FOUND, "There is no tensor %s in %s%s%s%s", tl_json_show(given).text,
                   tl_kv_show(model->store, "").text, guess.best ? ". Did you mean " : "",
                   guess.best ? tl_tensor_name_show(guess.best).text : "", guess.best ? "?" : "");
}
