/* The `virtual_zarr` store. It shows the model as it was when it was first asked. */
#include <stdio.h>
#include <stdlib.h>

#include "formats/safetensors/virtual_zarr.h"
#include "kv/adapter.h"

typedef struct virtual_store {
    tl_kv base;
    tl_model *_Atomic model;
} virtual_store;

typedef struct document {
    tl_object base;
    char text[];
} document;

static tl_kv_metrics metrics;

static tl_code model_of(tl_kv *kv, tl_model **out, tl_error *err)
{
    virtual_store *self = (virtual_store *)kv;
    if ((*out = self->model)) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_arena arena = {0};
    tl_model *model, *none = NULL;
    const tl_code rc = tl_model_require(&arena, kv->bases[0], &model, err);
    if (!rc && atomic_compare_exchange_strong(&self->model, &none, model)) tl_ref(&model->refs);
    *out = self->model;
    return tl_arena_finish(&arena, rc, err);
}

static tl_code visit_document(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor,
                              void *arg, tl_error *err)
{
    tl_count_range(&metrics, size);
    visitor(arg, ((document *)object)->text + offset);
    return TL_OK;
}

static void destroy_document(tl_object *object)
{
    free(object);
}

static tl_code open_document(const char *text, tl_object **out, tl_error *err)
{
    static const tl_object_ops ops = {tl_object_read_by_visiting, visit_document, destroy_document};
    const tl_bytes bytes = {text, (int64_t)strlen(text)};
    document *self = malloc(sizeof *self + (size_t)bytes.size);
    if (!self) return tl_no_memory(err);
    const uint64_t content[] = {(uint64_t)bytes.size, tl_crc32c.checksum(bytes)};
    self->base = (tl_object){1, &ops, bytes.size, tl_generation_of(content, 2)};
    memcpy(self->text, text, (size_t)bytes.size);
    *out = &self->base;
    return TL_OK;
}

static tl_code open_chunk(const tl_virtual_array *array, int64_t index, tl_access access,
                          tl_object **out, tl_error *err)
{
    const tl_tensor_header *header = &array->file->header;
    const int64_t size = array->chunk_size, start = array->tensor->offset + index * size;
    const int64_t skipped = tl_clamp(access.offset + (access.offset < 0 ? size : 0), 0, size);
    tl_object *file;
    TL_TRY(tl_kv_open(
        array->file->store, "",
        (tl_access){start + skipped, tl_min(access.size, size - skipped), access.scattered}, &file,
        err));
    const tl_code rc = file && file->size == header->file_size &&
                               tl_generation_equal(&file->generation, &header->generation)
                           ? tl_object_slice(file, start, size, out, err)
                           : tl_fail(err, TL_FAILED_PRECONDITION,
                                     "The model has changed since it was opened; open it again");
    tl_object_release(file);
    return rc;
}

static tl_code open_key(tl_arena *arena, tl_kv *kv, const char *key, tl_access access,
                        tl_object **out, tl_error *err)
{
    tl_model *model;
    const char *text, *slash = strchr(key, '/');
    TL_TRY(model_of(kv, &model, err));
    if (tl_streq(key, TL_VIRTUAL_METADATA)) {
        TL_TRY(tl_virtual_group_metadata(arena, model, &text, err));
        return open_document(text, out, err);
    }
    const tl_weight *weight =
        slash ? tl_virtual_find(arena, model, tl_arena_text(arena, key, (size_t)(slash - key)))
              : NULL;
    if (arena->failed || !weight) return TL_OK;
    tl_virtual_array array;
    TL_TRY(tl_virtual_array_of(model, weight, &array, err));
    const int64_t index = tl_virtual_chunk_index(&array, slash + 1);
    if (index >= 0) return open_chunk(&array, index, access, out, err);
    if (!tl_streq(slash + 1, TL_VIRTUAL_METADATA)) return TL_OK;
    text = tl_virtual_array_metadata(arena, &array);
    return arena->failed ? TL_OK : open_document(text, out, err);
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(&arena, open_key(&arena, kv, key, access, out, err), err);
}

typedef struct listing {
    const char *prefix;
    const tl_lister *lister;
    char last[TL_MAX_KEY]; /* The keys of a folder come together. */
} listing;

static tl_code offer(listing *l, const char *folder, const char *rest, tl_error *err)
{
    char key[TL_MAX_KEY];
    if (snprintf(key, sizeof key, "%s%s", folder, rest) >= TL_MAX_KEY)
        return tl_fail(err, TL_FAILED_PRECONDITION, "The name of a tensor is too long for a key");
    if (!tl_starts_with(key, l->prefix)) return TL_OK;
    char *slash = l->lister->shallow ? strchr(key + strlen(l->prefix), '/') : NULL;
    if (slash) slash[1] = '\0';
    if (tl_streq(key, l->last)) return TL_OK;
    memcpy(l->last, key, strlen(key) + 1);
    return l->lister->found(l->lister->arg, key, err);
}

static tl_code list_array(listing *l, tl_arena *arena, tl_model *model, const tl_weight *weight,
                          tl_error *err)
{
    const char *folder = tl_arena_printf(arena, "%s/", tl_virtual_name(arena, weight->name));
    const bool inside = tl_starts_with(l->prefix, folder);
    if (arena->failed || !(inside || tl_starts_with(folder, l->prefix))) return TL_OK;
    TL_TRY(offer(l, folder, TL_VIRTUAL_METADATA, err));
    if (l->lister->shallow && !inside) return TL_OK;
    tl_virtual_array array;
    TL_TRY(tl_virtual_array_of(model, weight, &array, err));
    for (int64_t i = 0; i < array.chunk_count; i++) {
        TL_TRY(tl_work_check(err));
        TL_TRY(offer(l, folder, tl_virtual_chunk_key(&array, i).text, err));
    }
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_model *model;
    listing l = {prefix, lister, ""};
    TL_TRY(model_of(kv, &model, err));
    TL_TRY(offer(&l, "", TL_VIRTUAL_METADATA, err));
    for (size_t i = 0; i < model->index.count; i++) {
        tl_arena arena = {0};
        TL_TRY(tl_arena_finish(&arena, list_array(&l, &arena, model, &model->index.weights[i], err),
                               err));
    }
    return TL_OK;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    return tl_fail(err, TL_UNIMPLEMENTED, "The \"virtual_zarr\" store only reads");
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    return TL_OK;
}

static void destroy(tl_kv *kv)
{
    tl_model_release(((virtual_store *)kv)->model);
}

const tl_kv_ops tl_virtual_zarr_store = {
    .name = "virtual_zarr",
    .noun = "virtual key ",
    .size = sizeof(virtual_store),
    .resources = tl_adapter_resources,
    .defaults = "{}",
    .members = TL_NAMES("base"),
    .schemes = TL_NAMES("virtual_zarr"),
    .metrics = &metrics,
    .init = init,
    .destroy = destroy,
    .identify = tl_adapter_identify,
    .open = open_value,
    .list = list,
    .begin_write = begin_write,
};
