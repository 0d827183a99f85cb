/* A GGUF model as a container: one group, whose attributes are the metadata. */
#include "formats/gguf/gguf.h"

#include <inttypes.h>
#include <stdlib.h>

/* A model may be split over files named STEM-00001-of-00003.gguf and so on. */
#define SPLIT_ENDING "-%05" PRId64 "-of-%05" PRId64 ".gguf"
enum { MOST_SPLITS = 99999 };

typedef struct split {
    tl_arena arena;
    const tl_kvstore *store;
    tl_generation generation;
    tl_gguf_header header;
} split;

typedef struct member {
    const char *name;
    const tl_gguf_tensor *tensor;
    const split *split;
} member;

typedef struct model {
    const char *stem; /* With the folder. */
    int64_t split_count;
    split *splits;
    size_t count;
    member *members;
} model;

static bool recognizes(tl_bytes head)
{
    return tl_bytes_have(head, 0, "GGUF", 4);
}

static int64_t number_in(const tl_gguf_header *header, const char *key)
{
    int64_t number;
    return tl_json_to_int(tl_json_get(header->metadata, key), &number) ? number : 0;
}

static void free_splits(void *arg)
{
    const model *m = arg;
    for (int64_t i = 0; i < m->split_count; i++) tl_arena_free(&m->splits[i].arena);
}

static tl_code read_split(void *arg, int64_t index, tl_error *err)
{
    const model *m = arg;
    split *s = &m->splits[index];
    tl_object *file;
    if (!index) return TL_OK;
    const char *path =
        tl_arena_printf(&s->arena, "%s" SPLIT_ENDING, m->stem, index + 1, m->split_count);
    TL_TRY(tl_arena_check(&s->arena,
                          tl_kvstore_at(&s->arena, m->splits->store, path, &s->store, err), err));
    tl_code rc = tl_kv_open(s->store, "", (tl_access){.size = 64 * TL_KIB}, &file, err);
    s->generation = *tl_generation_in(file);
    if (!rc)
        rc = file ? tl_gguf_read_header(&s->arena, file, &s->header, err)
                  : tl_fail(err, TL_DATA_LOSS, "It is missing, as after an incomplete download");
    tl_object_release(file);
    if (!rc && (number_in(&s->header, "split.no") != index ||
                number_in(&s->header, "split.count") != m->split_count))
        rc = tl_undecodable(err, "It is not the part of the model that its name says");
    return tl_kv_wrap(s->store, "", "reading", rc, err);
}

/* The first file of a split model stands for all. Any other has only its own tensors. */
static tl_code count_splits(tl_container *container, const tl_gguf_header *first, model *m,
                            tl_error *err)
{
    const char *path = container->store->path;
    const int64_t count = number_in(first, "split.count");
    m->split_count = 1;
    if (count < 2 || number_in(first, "split.no")) return TL_OK;
    const char *ending = tl_arena_printf(&container->arena, SPLIT_ENDING, (int64_t)1, count);
    if (count > MOST_SPLITS || !tl_ends_with(path, ending))
        return tl_undecodable(err,
                              "It is the first of %" PRId64
                              " files, which are found only if its name ends in \"%s\"",
                              count, ending);
    m->stem = tl_arena_text(&container->arena, path, strlen(path) - strlen(ending));
    m->split_count = count;
    return TL_OK;
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    tl_arena *arena = &container->arena;
    model *m = tl_arena_zeroed(arena, sizeof *m);
    split first = {.store = container->store, .generation = file->generation};
    if (!m) return tl_no_memory(err);
    TL_TRY(tl_gguf_read_header(arena, file, &first.header, err));
    TL_TRY(count_splits(container, &first.header, m, err));
    if (!(m->splits = tl_arena_zeroed(arena, (size_t)m->split_count * sizeof first)))
        return tl_no_memory(err);
    *m->splits = first;
    TL_TRY(tl_arena_adopt(arena, m, free_splits, err));
    TL_TRY(tl_parallel_for(m->split_count, TL_MIB, read_split, m, err));
    size_t count = 1;
    for (int64_t i = 0; i < m->split_count; i++) count += m->splits[i].header.count;
    if (!(m->members = tl_arena_array(arena, count, sizeof *m->members))) return tl_no_memory(err);
    for (const split *s = m->splits; s < m->splits + m->split_count; s++)
        for (size_t i = 0; i < s->header.count; i++)
            m->members[m->count++] = (member){
                .name = s->header.tensors[i].name, .tensor = &s->header.tensors[i], .split = s};
    TL_TRY(tl_sort_named(m->members, m->count, sizeof *m->members, err));
    container->state = m;
    return TL_OK;
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const model *m = container->state;
    return tl_list_named(arena, m->members, m->count, sizeof *m->members, out, err);
}

static tl_code describe(tl_description *description, const tl_gguf_header *header,
                        const tl_gguf_tensor *tensor, tl_error *err)
{
    const tl_gguf_type *type = tl_gguf_type_of(tensor->type);
    if (!type)
        return tl_fail(err, TL_UNIMPLEMENTED, "It has the unknown type %" PRIu32, tensor->type);
    int64_t shape[TL_MAX_RANK];
    tl_json *about = tl_json_object(&description->arena);
    tl_json_set_str(&description->arena, about, "dtype", type->name);
    tl_flat_array array = {.dtype = tl_dtype_find(type->dtype ? type->dtype : "uint8"),
                           .rank = tensor->rank,
                           .shape =
                               memcpy(shape, tensor->shape, (size_t)tensor->rank * sizeof *shape),
                           .offset = tensor->offset,
                           .file_size = header->file_size,
                           .byte_order = {.big_endian = header->big_endian},
                           .header = about};
    if (type->dtype) return tl_plain_describe_flat(description, &array, err);
    const int last = tensor->rank - 1;
    if (last < 0 || shape[last] % type->elements)
        return tl_undecodable(err, "Its rows are no multiple of the %d elements in a block of %s",
                              type->elements, type->name);
    shape[last] = tl_mul_saturated(shape[last] / type->elements, type->bytes);
    if (tl_json_is_true(tl_json_get(description->spec, "raw")))
        return tl_plain_describe_flat(description, &array, err);
    if (!type->dequantize || header->big_endian)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "Its type %s is not dequantized%s. The spec's \"raw\" gives its bytes",
                       type->name, type->dequantize ? " in a big-endian file" : "");
    const tl_range blocks = {.offset = tensor->offset, .size = tl_product(tensor->rank, shape, 1)};
    array.dtype = tl_dtype_find("float32");
    array.shape = tensor->shape;
    array.offset = 0;
    array.file_size = tl_product(tensor->rank, tensor->shape, sizeof(float));
    TL_TRY(tl_plain_describe_flat(description, &array, err));
    return tl_gguf_derive(description, type, blocks, header->file_size, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    const model *m = container->state;
    const member *found = tl_find_named(m->members, m->count, sizeof *found, path);
    if (!found) return TL_OK;
    out->kind = TL_ARRAY_NODE;
    out->file = found->split->store;
    out->description->generation = found->split->generation;
    return describe(out->description, &found->split->header, found->tensor, err);
}

static tl_code attributes(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err)
{
    if (!*path) *out = ((const model *)container->state)->splits->header.metadata;
    return TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    TL_TRY(tl_json_member_bool(spec, "raw", &(bool){false}, err));
    return tl_container_normalize_name(arena, "tensor", spec, err);
}

static const tl_container_ops container = {.noun = "GGUF file",
                                           .head_bytes = 64 * TL_KIB,
                                           .parse = parse,
                                           .list = list,
                                           .find = find,
                                           .attributes = attributes,
                                           .tree = tl_container_flat_tree};

const tl_format tl_gguf_format = {
    TL_FILE_FORMAT("gguf"),
    .url_member = "tensor",
    .members = TL_NAMES("tensor"),
    .defaults = "{\"raw\":false}",
    .container = &container,
    .suffixes = TL_NAMES(".gguf"),
    .is_safe = true,
    .recognizes = recognizes,
    .load = tl_container_load,
    .normalize = normalize,
    .constrain = tl_plain_constrain,
    .locate = tl_plain_locate_flat,
};
