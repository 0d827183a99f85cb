/* Models whose files are safetensors. */
#include "formats/safetensors/model.h"

static tl_code read_header(tl_model_file *file, tl_object *object, bool is_required, tl_error *err)
{
    tl_tensor_header *header = tl_arena_array(&file->arena, 1, sizeof *header);
    if (!header) return tl_no_memory(err);
    TL_TRY(tl_tensor_header_read(&file->arena, object, header, err));
    file->header = header;
    file->metadata = header->metadata;
    return tl_list_named(&file->arena, header->tensors, header->count, sizeof *header->tensors,
                         &file->names, err);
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
    if (!tl_format_is_named(&tl_safetensors_format, name, strlen(name)) || *name == '.')
        return TL_OK;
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

static tl_code search_folder(tl_arena *arena, const tl_kvstore *store, const char *slash,
                             const char **out, tl_error *err)
{
    candidates c = {.arena = arena, .skipped = strlen(slash)};
    const tl_code rc = tl_kv_list(
        store, slash,
        &(tl_lister){.found = note_candidate, .arg = &c, .shallow = true, .is_search = true}, err);
    if (rc != TL_UNIMPLEMENTED) TL_TRY(tl_kv_wrap(store, slash, "listing", rc, err));
    const int kind = choose_kind(&c);
    const char *name = *out = c.kinds[kind].first;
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
    return TL_OK;
}

const tl_model_ops tl_safetensors_model = {
    .format = &tl_safetensors_format,
    .usual_name = "model" TL_SAFETENSORS_SUFFIX,
    .head_bytes = 64 * TL_KIB, /* Most headers come whole with that. */
    .read_header = read_header,
    .search_folder = search_folder,
};

tl_code tl_model_tensor(tl_model *model, const tl_weight *weight, const tl_referenced_file **file,
                        const tl_tensor **out, tl_error *err)
{
    const tl_model_file *shard;
    size_t position;
    TL_TRY(tl_model_locate(model, weight, &shard, &position, err));
    *file = &shard->file;
    *out = &((const tl_tensor_header *)shard->header)->tensors[position];
    return TL_OK;
}
