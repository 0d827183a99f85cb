/* Writes and opens a checkpoint as a Zarr v3 group. */
#include "formats/zarr/ops/checkpoint/layout.h"
#include "array/engine/chunked.h"
#include "formats/zarr/zarr.h"
#include "spec/safe.h"

/* A chunk is checked and copied while it is in the processor's cache. A file is one request. */
#define CHUNK_BYTES (256 * TL_KIB)
#define FILE_BYTES (64 * TL_MIB)

/* A larger checkpoint would push the training data out of the page cache. */
#define LEAST_IN_BULK (64 * TL_MIB)

static const char GROUP[] = "{\"node_type\":\"group\",\"zarr_format\":3}";

bool tl_outline_owns(const tl_outline *outline, const char *key)
{
    /* A copy of a checkpoint may have its chunks in folders. */
    for (const char *name = key, *slash;; name = slash + 1) {
        const tl_entry *folder = tl_table_find(&outline->folders, key, (size_t)(name - key));
        if (tl_streq(name, TL_ZARR_ROOT)) return folder || name == key;
        if (folder && folder->value)
            return *name == 'c' && !name[1 + strspn(name + 1, "./0123456789")];
        if (!(slash = strchr(name, '/'))) return false;
    }
}

/* The manifest in a group's metadata, or NULL. One that is text marks a copy that does not load. */
static const tl_json *manifest_in(const tl_json *root)
{
    const tl_json *manifest = tl_json_get(tl_json_get(root, "attributes"), TL_MANIFEST);
    return tl_json_is(manifest, TL_JSON_OBJECT) ? manifest : NULL;
}

static tl_code read_root(tl_arena *arena, const tl_kvstore *folder, const tl_json **attributes,
                         tl_generation *generation, tl_error *err)
{
    const tl_json *root;
    TL_TRY(tl_read_json(arena, folder, TL_ZARR_ROOT, &root, generation, err));
    *attributes = tl_json_get(root, "attributes");
    if (!root || manifest_in(root)) return TL_OK;
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "It is Zarr, but no checkpoint; open it as a group or an array");
}

static tl_code open_array(tl_arena *arena, const tl_kvstore *folder, const tl_json *metadata,
                          unsigned mode, tl_array **out, tl_error *err)
{
    /* Every chunk is stored, so a missing one is damage rather than zeros. */
    const tl_json *spec = tl_json_literal(
        arena, "{\"store_data_equal_to_fill_value\":true,\"fill_missing_data_reads\":false}");
    const tl_schema schema = tl_schema_empty();
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    const tl_chunked_request request = {.format = &tl_zarr3,
                                        .formats = tl_folder_formats,
                                        .spec = spec,
                                        .schema = &schema,
                                        .kvstore = folder,
                                        .context = folder->kv->context,
                                        .flags = mode | TL_OPEN,
                                        .stored = metadata};
    return tl_open_chunked(arena, &request, out, err);
}

static tl_code open_tensor(tl_arena *arena, const tl_kvstore *folder, tl_array **out, tl_error *err)
{
    const tl_json *metadata;
    TL_TRY(tl_read_json(arena, folder, TL_ZARR_ROOT, &metadata, NULL, err));
    if (!metadata)
        return tl_fail(err, TL_DATA_LOSS, "%s is missing", tl_kv_show(folder, TL_ZARR_ROOT).text);
    return open_array(arena, folder, metadata, TL_READ, out, err);
}

/* The last of an even split may be shorter than the others. */
static int64_t usual_extent(const tl_named_tensor *t, int d, int64_t parts)
{
    const int64_t own = t->buffer.shape[d];
    if (!t->shape) return own;
    const int64_t share = tl_ceil_div(t->shape[d], parts);
    const bool is_last = t->origin[d] + own == t->shape[d];
    return is_last && own < share && t->origin[d] % share == 0 ? share : own;
}

/* Halves the longest side until a chunk is small, so that slices along any dimension meet few, and
 * an even split among processes meets whole ones. A file is what it was a few halvings before. A
 * piece far below its even share is a remainder, by which the others would get countless files. */
static void choose_tiles(const tl_named_tensor *t, int64_t parts, int64_t *chunk, int64_t *file)
{
    const int rank = t->buffer.rank;
    const bool remainder =
        t->shape && tl_product(rank, t->buffer.shape, 2 * parts) <= tl_product(rank, t->shape, 1);
    for (int d = 0; d < rank; d++) {
        chunk[d] = tl_max(remainder ? t->shape[d] : usual_extent(t, d, parts), 1);
        file[d] = 1;
    }
    for (int64_t bytes; (bytes = tl_product(rank, chunk, t->buffer.dtype->size)) > CHUNK_BYTES;) {
        const int longest = tl_halve_longest(rank, chunk, UINT32_MAX);
        if (longest < 0) break;
        if (bytes <= FILE_BYTES) file[longest] *= 2;
    }
    for (int d = 0; d < rank; d++) file[d] *= chunk[d];
}

#define AS_BYTES "{\"name\":\"bytes\",\"configuration\":{\"endian\":\"little\"}},"
#define CHECKSUM "{\"name\":\"crc32c\"}"

static tl_code design(tl_arena *arena, const tl_saving *s, const tl_named_tensor *t,
                      const tl_json **out, tl_error *err)
{
    const tl_dtype *dtype = t->buffer.dtype;
    const int rank = t->buffer.rank;
    int64_t chunk[TL_MAX_RANK], file[TL_MAX_RANK];
    choose_tiles(t, s->parts, chunk, file);
    const char *codecs = AS_BYTES CHECKSUM;
    const tl_json *usual = tl_zarr3_usual_codecs(arena, dtype, tl_product(rank, chunk, 1));
    if (s->compress)
        codecs = tl_arena_printf(arena, AS_BYTES "%s," CHECKSUM,
                                 tl_json_spell(arena, tl_json_at(usual, 0)));
    if (tl_product(rank, file, 1) > tl_product(rank, chunk, 1))
        codecs = tl_arena_printf(
            arena,
            "{\"name\":\"sharding_indexed\",\"configuration\":{\"chunk_shape\":%s,\"codecs\":[%s],"
            "\"index_codecs\":[" AS_BYTES CHECKSUM "],\"index_location\":\"end\"}}",
            tl_json_spell(arena, tl_json_ints(arena, rank, chunk)), codecs);
    const char *text = tl_arena_printf(
        arena,
        "{\"zarr_format\":3,\"node_type\":\"array\",\"shape\":%s,"
        "\"chunk_grid\":{\"name\":\"regular\",\"configuration\":{\"chunk_shape\":%s}},"
        "\"chunk_key_encoding\":{\"name\":\"default\",\"configuration\":{\"separator\":\".\"}},"
        "\"codecs\":[%s]}",
        tl_json_spell(arena, tl_json_ints(arena, rank, t->shape ? t->shape : t->buffer.shape)),
        tl_json_spell(arena, tl_json_ints(arena, rank, file)), codecs);
    const char *zeros = tl_arena_zeroed(arena, (size_t)dtype->size);
    const tl_json *type;
    TL_TRY(tl_arena_check(arena, tl_zarr3_type_to_json(arena, dtype, &type, err), err));
    tl_json *metadata = tl_json_edit(arena, tl_json_literal(arena, text));
    tl_json_set(arena, metadata, "data_type", type);
    tl_json_set(arena, metadata, "fill_value", tl_zarr3_fill_to_json(arena, type, dtype, zeros));
    *out = metadata;
    return tl_arena_check(arena, TL_OK, err);
}

/* The first process to come chooses the chunks. */
static tl_code share_metadata(tl_arena *arena, const tl_kvstore *folder, const tl_json **metadata,
                              tl_error *err)
{
    const tl_json *stored = NULL;
    TL_TRY(tl_read_json(arena, folder, TL_ZARR_ROOT, &stored, NULL, err));
    if (!stored) {
        const tl_code rc = tl_put_new(folder, TL_ZARR_ROOT, *metadata, err);
        if (rc != TL_ALREADY_EXISTS && rc != TL_ABORTED) return rc;
        TL_TRY(tl_read_json(arena, folder, TL_ZARR_ROOT, &stored, NULL, err));
    }
    for (const char *const *key = TL_NAMES("data_type", "shape"); *key; key++) {
        const tl_json *own = tl_json_get(*metadata, *key), *other = tl_json_get(stored, *key);
        if (!tl_json_equal(own, other))
            return tl_fail(err, TL_FAILED_PRECONDITION, "Its %s is %s here, but %s in another part",
                           *key, tl_json_show(own).text, tl_json_show(other).text);
    }
    *metadata = stored;
    return TL_OK;
}

typedef struct writing {
    const tl_saving *saving;
    const tl_kvstore *store;
    bool has_data; /* Or only the metadata is written. */
} writing;

static tl_code write_array(const writing *w, int64_t index, tl_arena *arena, tl_error *err)
{
    const tl_saving *s = w->saving;
    const tl_named_tensor *t = &s->tensors[index];
    const tl_kvstore *folder;
    const tl_json *metadata;
    tl_array *array;
    TL_TRY(tl_subfolder(arena, w->store, s->folders[index], &folder, err));
    TL_TRY(design(arena, s, t, &metadata, err));
    TL_TRY(s->parts ? share_metadata(arena, folder, &metadata, err)
                    : tl_put_new(folder, TL_ZARR_ROOT, metadata, err));
    if (!w->has_data) return TL_OK;
    TL_TRY(open_array(arena, folder, metadata, TL_WRITE, &array, err));
    if (!tl_buffer_bytes(&t->buffer)) return TL_OK;
    tl_box box = {.rank = t->buffer.rank};
    for (int d = 0; d < box.rank; d++) {
        box.origin[d] = t->origin ? t->origin[d] : 0;
        box.shape[d] = t->buffer.shape[d];
    }
    tl_selection selection;
    tl_selection_of_box(&box, t->buffer.strides, &selection);
    TL_TRY(t->device ? tl_device_write(t->device, array->driver, &box, &t->buffer, err)
                     : array->driver->ops->write(array->driver, &selection,
                                                 &(tl_source){.data = t->buffer.data}, err));
    tl_work_advance(tl_buffer_bytes(&t->buffer));
    return TL_OK;
}

static tl_code write_tensor(void *arg, int64_t index, tl_error *err)
{
    const writing *w = arg;
    tl_arena arena = {0};
    const tl_code rc = tl_arena_finish(&arena, write_array(w, index, &arena, err), err);
    return rc ? tl_wrap(err, rc, "In tensor \"%s\"", w->saving->tensors[index].name) : TL_OK;
}

tl_code tl_zarr_write_tensors(tl_saving *s, const tl_kvstore *store, tl_error *err)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < s->count; i++)
        bytes = tl_add_saturated(bytes, tl_buffer_bytes(&s->tensors[i].buffer));
    /* Shared metadata is synced at once, and a sync among the data would wait for all of that. */
    if (s->parts && s->output->ops->swaps && bytes >= LEAST_IN_BULK)
        TL_TRY(
            tl_parallel_for((int64_t)s->count, 0, write_tensor, &(writing){s, store, false}, err));
    tl_scope scope;
    tl_scope_enter(&scope, &tl_writing_in_bulk, bytes >= LEAST_IN_BULK ? s : NULL);
    const tl_code rc = tl_parallel_for((int64_t)s->count, 16 * CHUNK_BYTES, write_tensor,
                                       &(writing){s, store, true}, err);
    tl_scope_leave(&scope);
    return rc;
}

typedef struct groups {
    const tl_kvstore *store;
    const char **keys;
} groups;

static tl_code write_group(void *arg, int64_t index, tl_error *err)
{
    const groups *g = arg;
    return tl_kv_put(g->store, g->keys[index], GROUP, strlen(GROUP), NULL, &(tl_generation){0},
                     err);
}

tl_code tl_zarr_write_groups(tl_saving *s, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    const tl_table *folders = &s->outline->folders;
    groups g = {s->output->store, tl_arena_array(arena, folders->count + 1, sizeof *g.keys)};
    int64_t count = 0;
    for (const tl_entry *folder = folders->oldest; folder && g.keys; folder = folder->newer)
        if (!folder->value)
            g.keys[count++] = tl_arena_printf(arena, "%s" TL_ZARR_ROOT, folder->key);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_parallel_for(count, 0, write_group, &g, err);
}

/* An unfinished copy to the same place loses its claim with the old checkpoint. */
static bool was_own(const void *outline, const char *key)
{
    return outline && (tl_outline_owns(outline, key) || tl_starts_with(key, TL_WORK_FOLDER));
}

static tl_code refuse_content(void *arg, const char *key, tl_error *err)
{
    return tl_streq(key, TL_SIDE_FOLDER)
               ? TL_OK
               : tl_fail(err, TL_ALREADY_EXISTS,
                         "It holds %s, and is no Zarr checkpoint, so it is not replaced",
                         tl_kv_show(arg, key).text);
}

tl_code tl_zarr_inspect(tl_output *output, tl_error *err)
{
    tl_arena *arena = output->arena;
    tl_generation *generation = tl_arena_zeroed(arena, sizeof *generation);
    const tl_json *root;
    if (!generation) return tl_no_memory(err);
    output->root = TL_ZARR_ROOT;
    output->if_equal = generation;
    output->was_own = was_own;
    TL_TRY(tl_output_inspect(output, err));
    if (output->is_live) return tl_output_fail_live(output, "Save once it has ended", err);
    TL_TRY(tl_read_json(arena, output->target, TL_ZARR_ROOT, &root, generation, err));
    const tl_json *manifest = manifest_in(root);
    if (!manifest)
        return tl_kv_list(
            output->target, "",
            &(tl_lister){.found = refuse_content, .arg = (void *)output->target, .shallow = true},
            err);
    tl_outline *old = NULL;
    tl_code rc = tl_manifest_check(manifest, err);
    if (!rc) rc = tl_outline_create(arena, tl_json_get(manifest, "tree"), NULL, &old, err);
    output->old = old;
    if (!rc && output->ops->check_old) return output->ops->check_old(output, err);
    return tl_kv_wrap(output->target, TL_ZARR_ROOT, "reading",
                      rc == TL_INVALID_ARGUMENT ? TL_FAILED_PRECONDITION : rc, err);
}

/* Once the root is there, what cannot be tidied up does no harm. */
static tl_code release_place(void *arg, tl_error *err)
{
    tl_output *output = arg;
    TL_TRY(tl_claim_delete(output, err));
    return tl_erase_all(output->side, "", err);
}

tl_code tl_zarr_publish(tl_saving *s, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    tl_output *output = s->output;
    tl_json *root = tl_json_edit(arena, tl_json_literal(arena, GROUP));
    tl_json *attributes = tl_json_edit(arena, s->attrs), *manifest = tl_manifest_create(arena);
    tl_manifest_set_tree(arena, manifest, s->outline);
    tl_json_set(arena, attributes, TL_MANIFEST, manifest);
    tl_json_set(arena, root, "attributes", attributes);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (tl_output_is_in_place(output)) {
        TL_TRY(tl_put_new(output->store, TL_ZARR_ROOT, root, err));
        const tl_code rc = tl_run_steadily(release_place, output, err);
        return rc == TL_ABORTED ? rc : TL_OK;
    }
    /* A finalization that has failed may have left one among the parts. */
    TL_TRY(tl_kv_put_json(output->store, TL_ZARR_ROOT, root, NULL, &(tl_generation){0}, err));
    TL_TRY(tl_staging_find_stale(output, s->started, err));
    return tl_output_publish(output, err);
}

static tl_code give_up_place(void *arg, tl_error *err)
{
    tl_output *output = arg;
    output->old_nodes = output->new_nodes;
    output->new_nodes = NULL;
    return tl_output_clear(output, NULL, err);
}

static tl_code save(tl_saving *s, tl_error *err)
{
    if (s->in_parts) return tl_save_part(s, err);
    tl_output *output = s->output;
    const bool in_place = tl_output_is_in_place(output);
    TL_TRY(tl_saving_begin_stage(s, err));
    TL_TRY(in_place ? tl_checkpoint_claim(output, s->outline, err) : tl_zarr_inspect(output, err));
    tl_code rc = tl_zarr_write_tensors(s, output->store, err);
    if (!rc) tl_saving_let_go(s);
    if (!rc) rc = tl_output_seal(output, NULL, err);
    if (!rc) rc = tl_zarr_write_groups(s, err);
    if (!rc) rc = tl_work_check(err);
    if (rc && in_place) tl_run_steadily(give_up_place, output, &(tl_error){0});
    return rc ? rc : tl_zarr_publish(s, err);
}

const tl_checkpoint_layout tl_zarr_checkpoints = {
    .format = &tl_zarr3,
    .save = save,
    .finalize = tl_finalize_parts,
    .read_root = read_root,
    .open_tensor = open_tensor,
    .remove = tl_zarr_remove,
    .discard = tl_zarr_discard,
};
