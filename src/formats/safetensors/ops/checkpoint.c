/* Writes a checkpoint as one safetensors file, or as several and their index.
 *
 * The single file hides the index, as it does for other readers. Shards never take a name that is
 * in use, so the model changes at one moment: when its root does, or when the single file goes.
 * Around that moment some shards are in no index, so on local files a note names them all.
 */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "formats/safetensors/safetensors.h"
#include "ops/checkpoint/checkpoint.h"

enum { ID_DIGITS = 8 };
#define NOTE TL_NOTE_FOLDER "shards"

typedef struct shard {
    const char *key;
    tl_new_tensor *entries;
    size_t count;
    tl_bytes head;
    bool stored;
} shard;

typedef struct model {
    tl_saving *saving;
    const char *stem, *single, *index;
    shard *shards;
    size_t count;
    _Atomic size_t unread; /* Shards that still need the tensors' memory. */
    int64_t size;
    tl_table present; /* The folder's keys that start with the stem. */
    tl_json *named;   /* The shards of the old index and of interrupted saves. */
    tl_table going;   /* The same. */
} model;

static bool was_own(const void *old, const char *key)
{
    const model *m = old;
    return tl_streq(key, m->single) || tl_streq(key, m->index) ||
           tl_table_find(&m->going, key, strlen(key));
}

/* STEM-00001-of-00002.safetensors, perhaps with a dash and an id before the suffix. A file of
 * another name may serve more than this model. */
static bool is_shard_name(const model *m, const char *key)
{
    int end = 0, id_end = 0;
    if (!tl_starts_with(key, m->stem)) return false;
    key += strlen(m->stem);
    sscanf(key, "-%*[0-9]-of-%*[0-9]%n-%*[0-9a-f]%n", &end, &id_end);
    return end >= (int)strlen("-00001-of-00001") && (!id_end || id_end == end + 1 + ID_DIGITS) &&
           tl_streq(key + tl_max(end, id_end), TL_SAFETENSORS_SUFFIX);
}

static tl_code add_going(model *m, const char *key, tl_error *err)
{
    tl_arena *arena = &m->saving->base.arena;
    if (!key || !is_shard_name(m, key) || was_own(m, key)) return TL_OK;
    tl_json_push(arena, m->named, tl_json_string(arena, key));
    return tl_table_insert(&m->going, key, strlen(key)) ? TL_OK : tl_no_memory(err);
}

static tl_code not_a_model(const model *m, const char *key, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "%s is no safetensors %s, so it is not replaced",
                   tl_kv_show(m->saving->output->target, key).text,
                   key == m->index ? "index" : "file");
}

/* An empty file, a Git LFS pointer and an incomplete download all stand for a model. */
static tl_code inspect_single(const model *m, tl_generation *generation, tl_error *err)
{
    static const char pointer[] = "version https://git-lfs";
    const tl_kvstore *target = m->saving->output->target;
    char head[sizeof pointer] = {0};
    tl_object *file;
    tl_code rc = tl_kv_open(target, m->single, (tl_access){.size = sizeof head}, &file, err);
    const int64_t size = file ? tl_min(file->size, sizeof head - 1) : 0;
    *generation = *tl_generation_in(file);
    if (size) rc = tl_object_read(file, 0, size, head, err);
    tl_object_release(file);
    TL_TRY(tl_kv_wrap(target, m->single, "reading", rc, err));
    const bool has_header =
        size > 8 && tl_load_le32(head) <= TL_SAFETENSORS_MAX_HEADER && !tl_load_le32(head + 4);
    return !size || has_header || tl_streq(head, pointer) ? TL_OK : not_a_model(m, m->single, err);
}

/* Fails unless what has the model's names is a model, and finds the shards that go with it. */
static tl_code inspect(model *m, tl_error *err)
{
    tl_output *output = m->saving->output;
    tl_arena *arena = output->arena;
    const tl_json *json, *note = NULL;
    tl_tensor_index index = {0};
    tl_generation *generations = tl_arena_zeroed(arena, 2 * sizeof *generations);
    m->named = tl_json_array(arena);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    output->if_equal = &generations[output->root == m->index];
    output->rival_if_equal = &generations[output->root != m->index];
    TL_TRY(inspect_single(m, &generations[0], err));
    tl_code rc = tl_read_json(arena, output->target, m->index, &json, &generations[1], err);
    if (!rc && json) rc = tl_tensor_index_parse(arena, json, &index, err);
    if (rc)
        return rc == TL_DATA_LOSS || rc == TL_FAILED_PRECONDITION ? not_a_model(m, m->index, err)
                                                                  : rc;
    for (size_t i = 0; i < index.file_count; i++) TL_TRY(add_going(m, index.files[i], err));
    if (output->ops->swaps) TL_TRY(tl_read_json(arena, output->side, NOTE, &note, NULL, err));
    for (size_t i = 0; i < tl_json_count(note); i++)
        TL_TRY(add_going(m, tl_json_str(tl_json_at(note, i)), err));
    return TL_OK;
}

static tl_code publish(model *m, tl_error *err)
{
    tl_output *output = m->saving->output;
    for (size_t i = 0; i < m->count; i++) TL_TRY(add_going(m, m->shards[i].key, err));
    TL_TRY(tl_arena_check(output->arena, TL_OK, err));
    if (output->ops->swaps && m->going.count)
        TL_TRY(tl_kv_put_json(output->side, NOTE, m->named, NULL, &(tl_generation){0}, err));
    return tl_output_publish(output, err);
}

/* Bytes, or text with a unit. As in Hugging Face's libraries, "GB" is decimal and "GiB" binary. */
static tl_code read_shard_size(const tl_json *options, int64_t *out, tl_error *err)
{
    static const char key[] = "max_shard_size";
    const char *const *units =
        TL_NAMES("", "B", "KB", "KiB", "MB", "MiB", "GB", "GiB", "TB", "TiB");
    const char *text = tl_json_get_str(options, key);
    if (!text) return tl_json_member_int(options, key, 1, INT64_MAX, out, err);
    const size_t digits = strspn(text, "0123456789.");
    char *end;
    double size = tl_parse_double(text, &end);
    int unit = 0;
    while (units[unit] && strcasecmp(end + (*end == ' '), units[unit]) != 0) unit++;
    for (int power = 0; power < unit / 2; power++) size *= unit % 2 ? 1024 : 1000;
    if (end != text + digits || !units[unit] || !(size >= 1 && size < 0x1p62))
        return tl_invalid(err, "The option \"%s\" must be like \"5GB\" or \"500MiB\", not %s", key,
                          tl_json_show(tl_json_get(options, key)).text);
    *out = (int64_t)size;
    return TL_OK;
}

static tl_code split(model *m, tl_error *err)
{
    tl_saving *s = m->saving;
    int64_t limit = INT64_MAX, used = 0;
    TL_TRY(read_shard_size(s->options, &limit, err));
    tl_new_tensor *entries = tl_arena_array(&s->base.arena, s->count + 1, sizeof *entries);
    shard *last = m->shards = tl_arena_array(&s->base.arena, s->count + 1, sizeof *last);
    if (!entries || !last) return tl_no_memory(err);
    *last = (shard){.entries = entries};
    for (size_t i = 0; i < s->count; i++) {
        const tl_buffer *buffer = &s->tensors[i].buffer;
        entries[i] =
            (tl_new_tensor){.index = i,
                            .name = tl_tensor_name_to_json(&s->base.arena, s->tensors[i].name),
                            .rank = buffer->rank,
                            .shape = buffer->shape};
        const tl_code rc = tl_new_tensor_check(&entries[i], buffer->dtype, err);
        if (rc) return tl_wrap(err, rc, "In tensor \"%s\"", s->tensors[i].name);
        if (last->count && entries[i].size > limit - used) {
            *++last = (shard){.entries = &entries[i]};
            used = 0;
        }
        last->count++;
        used += entries[i].size;
        if (!tl_add(m->size, entries[i].size, &m->size)) return tl_invalid(err, "It is too large");
    }
    m->unread = m->count = (size_t)(last + 1 - m->shards);
    return TL_OK;
}

typedef struct shard_writer {
    const tl_saving *saving;
    tl_tensor_output file;
} shard_writer;

static tl_code take_run(void *arg, tl_bytes run, tl_error *err)
{
    shard_writer *out = arg;
    TL_TRY(tl_tensor_append(&out->file, run, err));
    if (!out->saving->arrays) tl_work_advance(run.size); /* A stream counts its own. */
    return TL_OK;
}

static tl_code fill_shard(const shard *file, shard_writer *out, tl_error *err)
{
    TL_TRY(tl_sink_append(out->file.sink, file->head.data, file->head.size, err));
    for (const tl_new_tensor *t = file->entries; t < file->entries + file->count; t++) {
        out->file.bits = t->type->bits;
        const tl_saving *s = out->saving;
        const tl_named_tensor *tensor = &s->tensors[t->index];
        const tl_code rc = s->arrays ? tl_array_stream(s->arrays[t->index], take_run, out, err)
                                     : tl_tensor_runs(tensor, take_run, out, err);
        if (rc)
            return s->arrays && rc != TL_CANCELLED
                       ? tl_wrap(err, rc, "Error copying \"%s\"", tensor->name)
                       : rc;
        TL_TRY(tl_tensor_end(&out->file, err));
    }
    return tl_sink_flush(out->file.sink, err);
}

static tl_code write_shard(void *arg, int64_t index, tl_error *err)
{
    model *m = arg;
    shard *file = &m->shards[index];
    const tl_kvstore *store = m->saving->output->store;
    tl_sink sink = {0};
    shard_writer out = {.saving = m->saving, .file = {.sink = &sink}};
    tl_flush flush = {0};
    tl_generation result = {0};
    const tl_write_options options = {
        .flush = &flush, .may_stream = true, .condition = &tl_no_value};
    tl_code rc = tl_kv_begin_write(store, file->key, options, &sink.writer, err);
    tl_writer *writer = sink.writer;
    if (!rc) rc = fill_shard(file, &out, err);
    const bool is_last = !rc && --m->unread == 0;
    if (is_last) tl_saving_let_go(m->saving);
    if (is_last && m->saving->confirm) rc = m->saving->confirm(m->saving->source, err);
    if (!rc) rc = writer->ops->commit(writer, false, &tl_no_value, &result, err);
    if (writer) writer->ops->destroy(writer);
    tl_scratch_release(&sink.buffer);
    file->stored = !rc && result.length;
    TL_TRY(tl_kv_flush(store, &flush, rc, err));
    return file->stored ? TL_OK : tl_fail_taken(store, file->key, err);
}

static void name_shards(model *m, const tl_json *manifest)
{
    tl_arena *arena = &m->saving->base.arena;
    const char *id = "";
    for (size_t i = 0; i < m->count;) {
        const char *key = m->shards[i].key = tl_arena_printf(
            arena, "%s-%05zu-of-%05zu%s" TL_SAFETENSORS_SUFFIX, m->stem, i + 1, m->count, id);
        i++;
        if (*id || arena->failed || !tl_table_find(&m->present, key, strlen(key))) continue;
        id = tl_arena_printf(arena, "-%.*s", ID_DIGITS, tl_json_get_str(manifest, "id"));
        i = 0;
    }
}

static const tl_json *make_index(const model *m, const tl_json *metadata)
{
    tl_arena *arena = &m->saving->base.arena;
    tl_json *index = tl_json_object(arena), *map = tl_json_object(arena);
    tl_json *with_size = tl_json_edit(arena, metadata);
    tl_json_set(arena, with_size, "total_size", tl_json_int(arena, m->size));
    for (const shard *file = m->shards; file < m->shards + m->count; file++)
        for (size_t i = 0; i < file->count; i++)
            tl_json_append(arena, map, file->entries[i].name, tl_json_string(arena, file->key));
    tl_json_set(arena, index, "metadata", with_size);
    tl_json_set(arena, index, "weight_map", map);
    return index;
}

static tl_code remove_shards(void *arg, tl_error *err)
{
    const model *m = arg;
    for (const shard *file = m->shards; file < m->shards + m->count; file++)
        if (file->stored)
            TL_TRY(tl_kv_put(m->saving->output->target, file->key, NULL, 0, NULL,
                             &(tl_generation){0}, err));
    return TL_OK;
}

/* In place every file is only created, so a save harms no other. But of a single file and an index
 * that were made at the same time, readers would see only the first. */
static tl_code yield_to_rival(model *m, tl_error *err)
{
    const tl_output *output = m->saving->output;
    bool exists;
    TL_TRY(tl_kv_exists(output->target, output->rival, &exists, err));
    if (!exists) return TL_OK;
    TL_TRY(tl_kv_put(output->target, output->root, NULL, 0, NULL, &(tl_generation){0}, err));
    if (output->root == m->index) TL_TRY(remove_shards(m, err));
    return tl_fail_taken(output->target, output->rival, err);
}

static tl_code write_model(model *m, bool sharded, tl_error *err)
{
    tl_saving *s = m->saving;
    tl_arena *arena = &s->base.arena;
    tl_output *output = s->output;
    output->root = sharded ? m->index : m->single;
    output->rival = sharded ? m->single : m->index;
    output->was_own = was_own;
    output->old = m;
    TL_TRY(tl_saving_begin_stage(s, err));
    TL_TRY(tl_list_into(output->target, m->stem, true, &m->present, err));
    for (const char *const *root = TL_NAMES(m->single, m->index);
         *root && tl_output_is_in_place(output); root++)
        if (tl_table_find(&m->present, *root, strlen(*root)))
            return tl_fail_not_new(output->target, *root, err);

    if (tl_output_is_in_place(output))
        output->store = output->target;
    else
        TL_TRY(inspect(m, err));

    /* A plain file of tensors gets nothing of ours. */
    tl_json *metadata = tl_json_edit(arena, s->attrs), *manifest = tl_manifest_create(arena);
    const bool flat = tl_tree_is_flat(s->outline->tree);
    if (!flat) tl_manifest_set_tree(arena, manifest, s->outline);
    if (sharded || !flat)
        tl_json_set_str(arena, metadata, TL_MANIFEST, tl_json_spell(arena, manifest));
    m->shards->key = m->single;
    if (sharded) name_shards(m, manifest);
    for (shard *file = m->shards; file < m->shards + m->count; file++)
        TL_TRY(tl_tensors_lay_out(arena, file->entries, file->count, sharded ? s->attrs : metadata,
                                  &file->head, err));
    const tl_json *index = sharded ? make_index(m, metadata) : NULL;
    TL_TRY(tl_arena_check(arena, TL_OK, err));

    const tl_code rc = tl_parallel_for((int64_t)m->count, 16 * TL_MIB, write_shard, m, err);
    if (rc && sharded && tl_output_is_in_place(output))
        tl_run_steadily(remove_shards, m, &(tl_error){0});
    if (rc) return rc;
    if (sharded) TL_TRY(tl_put_new(output->store, m->index, index, err));
    return tl_output_is_in_place(output) ? yield_to_rival(m, err) : publish(m, err);
}

static tl_code save(tl_saving *s, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    const char *file = s->output->file;
    if (s->compress || s->in_parts)
        return tl_invalid(err, "Only Zarr can be %s; use a path without \".safetensors\"",
                          s->in_parts ? "saved in parts" : "compressed");
    if (!tl_ends_with(file, TL_SAFETENSORS_SUFFIX))
        return tl_invalid(err, "Leave out \".index.json\", and give \"max_shard_size\"");
    model m = {.saving = s,
               .stem = tl_arena_text(arena, file, strlen(file) - strlen(TL_SAFETENSORS_SUFFIX)),
               .single = file};
    m.index = tl_arena_printf(arena, "%s" TL_SAFETENSORS_INDEX_SUFFIX, m.stem);
    for (size_t i = 0; i < tl_json_count(s->attrs); i++)
        if (!tl_json_is(tl_json_at(s->attrs, i), TL_JSON_STRING))
            return tl_json_in(
                tl_json_key(s->attrs, i),
                tl_json_expected(tl_json_at(s->attrs, i), "a string, as safetensors requires", err),
                err);
    TL_TRY(tl_arena_check(arena, split(&m, err), err));
    if (m.count > 1 && tl_json_get(s->attrs, "total_size"))
        return tl_invalid(err, "An index reserves the attribute \"total_size\"");
    const tl_code rc = write_model(&m, m.count > 1, err);
    tl_table_clear(&m.going, NULL);
    tl_table_clear(&m.present, NULL);
    return rc;
}

const tl_checkpoint_layout tl_safetensors_checkpoints = {.format = &tl_safetensors_format,
                                                         .save = save,
                                                         .index_suffix = ".index.json",
                                                         .size_attribute = "total_size"};
