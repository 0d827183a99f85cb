/* Opens and reads checkpoints. What was read counts only if the root is unchanged afterwards. */
#include <errno.h>
#include <stdlib.h>

#include "kv/bulk.h"
#include "kv/read_set.h"
#include "memory/buffer.h"
#include "ops/checkpoint/checkpoint.h"
#include "ops/checkpoint/contents.h"
#include "spec/containers.h"
#include "spec/safe.h"
#include "tensorlith/blocking.h"

#define READ_COST TL_MIB
#define FEWEST_IN_BULK (4 * TL_MIB) /* Elements. */

typedef struct version {
    tl_checkpoint base;
    tl_refs refs;
    tl_arena arena;
    const tl_kvstore *folder, *root; /* The path of `root` is a key. */
    tl_generation generation;
    tl_container *container; /* NULL for a folder. */
    const tl_json *tree;
    tl_json *attrs;
    const char **names, **folders, **stored_names;
    tl_array **arrays;
} version;

static void release_version(void *arg)
{
    version *v = arg;
    if (!v || !tl_unref(&v->refs)) return;
    for (size_t i = 0; i < v->base.count; i++) tl_array_release(v->arrays[i]);
    tl_arena_free(&v->arena);
    free(v);
}

void tl_checkpoint_release(tl_checkpoint *checkpoint)
{
    release_version(checkpoint);
}

static tl_code compare_root(const version *v, tl_access access, bool *differs, bool *is_document,
                            tl_error *err)
{
    tl_object *root;
    TL_TRY(tl_kv_open(v->root, "", access, &root, err));
    *differs = !root || !tl_generation_equal(&root->generation, &v->generation);
    *is_document = root && root->size <= (64 << 20); /* A larger file holds tensors. */
    tl_object_release(root);
    return TL_OK;
}

/* Turns the outcome of reads, whatever it is, into TL_ABORTED if they may have met another version.
 */
static tl_code confirm(const version *v, tl_code code, bool *replaced, tl_error *err)
{
    if (!v->root || code == TL_CANCELLED) return code;
    tl_error *own = code ? NULL : err;
    bool differs, is_document;
    tl_code rc = compare_root(v, TL_ACCESS_NOTHING, &differs, &is_document, own);
    /* Where a server names no versions, the generation of a document comes from its content. */
    if (!rc && differs && is_document)
        rc = compare_root(v, TL_ACCESS_WHOLE, &differs, &is_document, own);
    if (rc) return code ? code : tl_kv_wrap(v->root, "", "reading", rc, err);
    *replaced |= differs;
    return differs ? tl_fail(err, TL_ABORTED, "The checkpoint has been replaced; open it again")
                   : code;
}

static tl_code find_folder(version *v, const tl_kvstore *folder, tl_error *err)
{
    const tl_checkpoint_layout *layout = tl_checkpoint_layouts[0];
    const tl_json *attrs;
    TL_TRY(layout->read_root(&v->arena, folder, &attrs, &v->generation, err));
    if (!attrs) return TL_OK;
    const tl_json *manifest = tl_json_get(attrs, TL_MANIFEST);
    TL_TRY(tl_manifest_check(manifest, err));
    v->tree = tl_json_get(manifest, "tree");
    v->attrs = tl_json_edit(&v->arena, attrs);
    tl_json_set(&v->arena, v->attrs, TL_MANIFEST, NULL);
    return tl_subfolder(&v->arena, v->folder = folder, layout->format->group_key, &v->root, err);
}

static tl_code find_container(version *v, const tl_format *format, const tl_kvstore *folder,
                              const char *name, tl_error *err)
{
    const tl_kvstore *store;
    const tl_json *attrs;
    TL_TRY(tl_subfolder(&v->arena, folder, name, &store, err));
    TL_TRY(tl_container_open(&v->arena, format, store, false, &v->container, err));
    if (!v->container) return TL_OK;
    v->root = v->container->store;
    v->generation = v->container->generation;
    TL_TRY(tl_subfolder(&v->arena, folder, "", &v->folder, err));
    TL_TRY(tl_container_attributes(v->container, &v->arena, "", &attrs, err));
    v->attrs = tl_json_edit(&v->arena, attrs);
    return tl_container_tree(&v->arena, v->container, v->attrs, &v->tree, err);
}

/* For a path that has the name of a container's file. */
static tl_code find_named(version *v, const tl_output *place, tl_error *err)
{
    const tl_format *format = tl_container_named_like(place->file);
    const tl_checkpoint_layout *layout = tl_checkpoint_layout_of(format);
    TL_TRY(find_container(v, format, place->target, place->file, err));
    if (v->root || !layout || !layout->index_suffix ||
        !tl_ends_with(place->file, *format->suffixes))
        return TL_OK;
    return find_container(v, format, place->target,
                          tl_arena_printf(&v->arena, "%s%s", place->file, layout->index_suffix),
                          err);
}

/* A format's refusal of the file counts unless a later one takes it. */
static tl_code find_unnamed(version *v, const tl_kvstore *store, tl_error *err)
{
    const tl_format *named = tl_container_named_like(store->path);
    tl_code refusal = TL_OK;
    if (named) TL_TRY(find_container(v, named, store, "", err));
    for (tl_formats f = tl_file_formats; *f && !v->root; f++) {
        if (!(*f)->container || *f == named) continue;
        const tl_code rc = find_container(v, *f, store, "", err);
        if (v->root || (rc && rc != TL_FAILED_PRECONDITION && rc != TL_DATA_LOSS &&
                        !tl_kv_may_hide_absence(store, rc)))
            return rc;
        if (rc) refusal = rc;
    }
    return refusal;
}

/* Leaves `root` NULL if there is nothing. */
static tl_code find_once(version *v, const tl_output *place, tl_error *err)
{
    const tl_kvstore *folder;
    if (place->file) return find_named(v, place, err);
    TL_TRY(tl_subfolder(&v->arena, place->target, "", &folder, err));
    const bool may_be_aside = place->ops->swaps && !place->target->kv->safe;
    /* A link to a folder that has been moved aside leads nowhere. */
    const tl_code found = find_folder(v, folder, err);
    if (tl_kv_may_hide_absence(folder, found) && !v->root) {
        tl_error of_container;
        const tl_code rc = find_unnamed(v, folder, &of_container);
        if (rc && err) *err = of_container;
        return rc || v->root ? rc : found;
    }
    if (found && (v->root || found != TL_FAILED_PRECONDITION || !may_be_aside)) return found;
    if (!v->root && may_be_aside) {
        const tl_kvstore *aside;
        TL_TRY(tl_subfolder(&v->arena, place->side, TL_OLD_FOLDER, &aside, err));
        TL_TRY(find_folder(v, aside, err));
    }
    if (found && !v->root) TL_TRY(find_folder(v, folder, err));
    if (v->root) return TL_OK;
    /* Without its slash the path may also be that of a file with some other name. */
    const tl_kvstore *bare;
    TL_TRY(tl_checkpoint_bare_store(&v->arena, place, &bare, err));
    return tl_arena_check(&v->arena, find_unnamed(v, bare, err), err);
}

static tl_code open_array(const version *v, int64_t index, tl_arena *arena, tl_array **out,
                          tl_error *err)
{
    const tl_kvstore *folder;
    if (v->container) {
        TL_TRY(tl_container_find(arena, v->container, v->stored_names[index], NULL,
                                 v->root->kv->context, &(tl_node_kind){TL_NO_NODE}, out, err));
    } else {
        TL_TRY(tl_subfolder(arena, v->folder, v->folders[index], &folder, err));
        TL_TRY(tl_checkpoint_layouts[0]->open_tensor(arena, folder, out, err));
    }
    if (!*out) return tl_fail(err, TL_DATA_LOSS, "It is listed, but is no array");
    const tl_dtype *dtype = tl_array_dtype(*out);
    /* Files of variables may have text, which is read from its array. */
    const bool has_variables = v->container && v->container->format->container->details;
    return tl_dtype_holds_strings(dtype) && !has_variables
               ? tl_invalid(err, "A checkpoint cannot hold the type %s", dtype->name)
               : TL_OK;
}

static tl_code open_one(void *arg, int64_t index, tl_error *err)
{
    version *v = arg;
    tl_arena arena = {0};
    tl_array *array = NULL;
    const tl_code rc = tl_arena_check(&arena, open_array(v, index, &arena, &array, err), err);
    if (!rc) v->arrays[index] = tl_array_retain(array);
    tl_arena_free(&arena);
    return rc ? tl_wrap(err, rc, "In tensor %s", tl_tensor_name_show(v->names[index]).text) : TL_OK;
}

static tl_code find_ties(version *v, const tl_outline *outline, tl_error *err)
{
    size_t *ties = tl_arena_array(&v->arena, v->base.count + 1, sizeof *ties);
    v->stored_names = tl_arena_array(&v->arena, v->base.count + 1, sizeof *v->stored_names);
    tl_code rc = tl_arena_check(&v->arena, TL_OK, err);
    tl_table first = {0};
    for (size_t i = 0; !rc && i < v->base.count; i++) {
        const char *name = v->stored_names[i] = tl_outline_stored_name(outline, v->names[i]);
        tl_entry *entry = tl_table_insert(&first, name, strlen(name));
        if (entry && !entry->value) entry->value = &ties[i];
        if (entry) ties[i] = (size_t)((size_t *)entry->value - ties);
        if (!entry) rc = tl_no_memory(err);
    }
    tl_table_clear(&first, NULL);
    v->base.ties = ties;
    return rc;
}

static tl_code open_version(version *v, const tl_output *place, const tl_json *keys,
                            bool keeps_objects, tl_error *err)
{
    tl_arena *arena = &v->arena;
    tl_outline *outline;
    /* A save may move the root from a place not yet tried to one that has been, and a folder
     * may then show shards without their index. */
    for (int left = place->ops ? 3 : 1; left-- && !v->root;) {
        const tl_code rc = find_once(v, place, err);
        if (rc && (rc != TL_FAILED_PRECONDITION || v->root || !left)) return rc;
    }
    if (!v->root) {
        tl_error_set(err, TL_NOT_FOUND, "There is no checkpoint");
        err->os_error = ENOENT;
        return TL_NOT_FOUND;
    }
    TL_TRY(tl_outline_create_untied(arena, v->tree, keys, keeps_objects, &outline, err));
    const size_t count = outline->tensors.count;
    v->names = tl_arena_array(arena, count + 1, sizeof *v->names);
    v->folders = tl_arena_array(arena, count + 1, sizeof *v->folders);
    v->arrays = tl_arena_zeroed(arena, (count + 1) * sizeof(tl_array *));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    size_t i = 0;
    for (const tl_entry *name = outline->tensors.oldest; name; name = name->newer, i++) {
        v->names[i] = name->key;
        v->folders[i] = name->value;
    }
    v->base = (tl_checkpoint){.tree = tl_json_spell(arena, outline->tree),
                              .attrs = tl_json_spell(arena, v->attrs),
                              .count = count,
                              .names = v->names,
                              .arrays = v->arrays};
    TL_TRY(find_ties(v, outline, err));
    return tl_arena_check(arena, tl_parallel_for((int64_t)count, 0, open_one, v, err), err);
}

typedef struct reading {
    tl_job base;
    version *version;
    size_t count;
    tl_array *const *views;
    const tl_buffer *targets;
    tl_device *const *devices; /* NULL, or for each target NULL or the device that has it. */
    tl_buffer *mapped;         /* In place of targets, from tl_mapped_create. */
    bool replaced;
    int64_t bytes; /* Of all targets. */
    _Atomic int64_t isolation;
    /* To open. */
    const char *path, *options;
    const tl_json *keys;
    tl_output *place;
    bool loads, keeps_objects;
} reading;

static tl_code read_view(const tl_array *view, const tl_buffer *target, tl_device *device,
                         tl_arena *arena, tl_error *err)
{
    tl_transform *t;
    tl_box box;
    TL_TRY(tl_array_resolve_for_io(view, arena, &t, err));
    tl_box_of_domain(t, &box);
    TL_TRY(tl_check_target(target, tl_array_dtype(view), &box, err));
    if (tl_transform_is_empty(t)) return TL_OK;
    const tl_code rc =
        device ? tl_device_read(device, view->driver, t, target, err)
               : tl_driver_read_box(view->driver, t, &box, target->data, target->strides, err);
    if (rc != TL_NOT_FOUND) return rc;
    /* A caller that took this for the lack of a checkpoint would go on to save over it. */
    if (err) err->os_error = 0;
    return tl_wrap(err, TL_DATA_LOSS, "The checkpoint is damaged");
}

/* Whether the target is the memory of an earlier one. */
static bool is_tied(const reading *r, size_t index)
{
    return r->loads && r->version->base.ties[index] != index;
}

static tl_code read_one(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    tl_arena arena = {0};
    if (is_tied(r, (size_t)index)) return TL_OK;
    tl_device *device = r->devices ? r->devices[index] : NULL;
    const tl_buffer *target = &r->targets[index];
    tl_scope scope;
    const bool streams = !device && tl_is_streamed(target->dtype, r->bytes);
    tl_scope_enter(&scope, &tl_streaming_key, streams ? target->data : NULL);
    const tl_code rc = read_view(r->views[index], target, device, &arena, err);
    tl_scope_leave(&scope);
    TL_TRY(tl_arena_finish(&arena, rc, err));
    tl_work_advance(tl_buffer_bytes(target));
    return TL_OK;
}

static tl_code map_one(void *arg, int64_t index, tl_error *err)
{
    const reading *r = arg;
    tl_arena arena = {0};
    bool is_unread;
    TL_TRY(tl_mapped_set(r->mapped, (size_t)index, r->views[index], &is_unread, err));
    if (!is_unread) return TL_OK;
    return tl_arena_finish(&arena, read_view(r->views[index], &r->mapped[index], NULL, &arena, err),
                           err);
}

/* Reading ahead is wasted on slices, and on a few small tensors that were chosen among many. */
static bool is_bulk(const reading *r)
{
    const tl_checkpoint *all = &r->version->base;
    int64_t wanted = 0, stored = 0;
    for (size_t i = 0; i < r->count; i++)
        wanted = tl_add_saturated(wanted, tl_product(r->targets[i].rank, r->targets[i].shape, 1));
    if (wanted < FEWEST_IN_BULK) return false;
    for (size_t i = 0; i < all->count; i++)
        stored = tl_add_saturated(
            stored, tl_product(tl_array_rank(all->arrays[i]), tl_array_shape(all->arrays[i]), 1));
    return wanted > stored / 2;
}

static tl_code read_views(reading *r, tl_error *err)
{
    if (r->mapped) {
        const tl_code rc = tl_parallel_for((int64_t)r->count, TL_ALONE, map_one, r, err);
        tl_mapped_finish(r->mapped);
        return rc;
    }
    tl_scope scope;
    tl_scope_enter(&scope, &tl_bulk_reads_key, is_bulk(r) ? r : NULL);
    const tl_code rc = tl_parallel_for((int64_t)r->count, READ_COST, read_one, r, err);
    tl_scope_leave(&scope);
    return rc;
}

/* A write to a tensor leaves the root as it is. A store that pins a version shows no such write,
 * and a web server would have to be asked again for every file. */
static tl_code read_one_version(reading *r, tl_error *err)
{
    const tl_kvstore *folder = r->version->folder;
    const tl_kv_ops *ops = folder->kv->ops;
    if (ops->is_pinned || (tl_kv_is_service(folder) && !ops->lists_generations))
        return read_views(r, err);
    tl_arena arena = {0};
    tl_read_set *reads;
    tl_scope scope;
    TL_TRY(tl_read_set_create(&arena, &reads, err));
    if (r->version->container) tl_read_set_share_objects(reads);
    tl_read_set_enter(&scope, reads);
    tl_code rc = read_views(r, err);
    tl_scope_leave(&scope);
    rc = tl_read_set_validate(reads, rc, err);
    r->replaced = rc == TL_ABORTED;
    return tl_arena_finish(&arena, rc, err);
}

static tl_code read_all(reading *r, tl_error *err)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < r->count && !r->mapped; i++) {
        TL_TRY(tl_buffer_check(&r->targets[i], err));
        if (!is_tied(r, i)) bytes = tl_add_saturated(bytes, tl_buffer_bytes(&r->targets[i]));
    }
    tl_work_expect(bytes);
    r->bytes = bytes;
    return read_one_version(r, err);
}

/* One block for all, so that small tensors get huge pages too. */
static tl_code load_all(reading *r, tl_error *err)
{
    version *v = r->version;
    tl_buffer *block, *buffers = tl_arena_array(&v->arena, v->base.count + 1, sizeof *buffers);
    int64_t lines = 0;
    if (!buffers) return tl_no_memory(err);
    for (size_t i = 0; i < v->base.count; i++) {
        const tl_array *array = v->arrays[i];
        if (tl_dtype_holds_strings(tl_array_dtype(array)))
            return tl_invalid(
                err, "%s holds strings, which are not loaded. Use \"keys\" to choose others",
                tl_tensor_name_show(v->names[i]).text);
        buffers[i] = tl_buffer_dense(NULL, tl_array_dtype(array), tl_array_rank(array),
                                     tl_array_shape(array), TL_ORDER_C);
        if (v->base.ties[i] != i) continue;
        lines = tl_add_saturated(lines, tl_ceil_div(tl_buffer_bytes(&buffers[i]), TL_CACHE_LINE));
    }
    TL_TRY(tl_buffer_create(tl_dtype_find("uint8"), 2, (int64_t[]){lines, TL_CACHE_LINE},
                            TL_ORDER_C, &block, err));
    TL_TRY(tl_arena_adopt(&v->arena, block, tl_buffer_destroy, err));
    char *next = block->data;
    for (size_t i = 0; i < v->base.count; i++) {
        buffers[i].data = v->base.ties[i] == i ? next : buffers[v->base.ties[i]].data;
        if (v->base.ties[i] != i) continue;
        next += tl_ceil_div(tl_buffer_bytes(&buffers[i]), TL_CACHE_LINE) * TL_CACHE_LINE;
    }
    r->count = v->base.count;
    r->views = v->arrays;
    r->targets = v->base.buffers = buffers;
    return read_all(r, err);
}

static tl_code attempt(void *arg, tl_error *err)
{
    reading *r = arg;
    release_version(r->version);
    version *v = r->version = calloc(1, sizeof *v);
    r->replaced = false;
    if (!v) return tl_no_memory(err);
    v->refs = 1;
    tl_code rc =
        tl_arena_check(&v->arena, open_version(v, r->place, r->keys, r->keeps_objects, err), err);
    if (!rc && r->loads) rc = load_all(r, err);
    return confirm(v, rc, &r->replaced, err);
}

static tl_code run_open(void *arg, tl_future *future, tl_error *err)
{
    reading *r = arg;
    const tl_json *options;
    TL_TRY(
        tl_job_options(&r->base, r->options, TL_NAMES("keys", "objects", "safe"), &options, err));
    TL_TRY(tl_json_member_bool(options, "objects", &r->keeps_objects, err));
    tl_scope scope;
    tl_safe_enter(&scope, r->base.safety);
    tl_code rc = tl_checkpoint_locate(&r->base.arena, r->path, r->base.context, &r->place, err);
    tl_scope_leave(&scope);
    if (rc) return rc;
    r->keys = tl_json_get(options, "keys");
    const tl_output *place = r->place;
    const tl_kvstore *named;
    TL_TRY(tl_checkpoint_bare_store(&r->base.arena, place, &named, err));
    int tries = 0;
    do rc = tl_kv_isolate(place->target, &r->isolation, attempt, r, err);
    while (rc == TL_ABORTED && r->replaced && tries++ < TL_MAX_RESTARTS);
    if (rc)
        release_version(r->version);
    else
        tl_future_set_value(future, TL_RESULT_CHECKPOINT, r->version, release_version);
    return tl_kv_wrap(named, "", "loading", rc, err);
}

static tl_future *start_opening(const char *path, const char *options, tl_context *context,
                                bool loads)
{
    reading *r = tl_job_create(sizeof *r, context);
    if (!r) return tl_future_no_memory();
    r->path = tl_job_text(&r->base, path);
    r->options = tl_job_text(&r->base, options);
    r->loads = loads;
    return tl_job_start(&r->base, run_open);
}

tl_future *tl_load_async(const char *path, const char *options, tl_context *context)
{
    return start_opening(path, options, context, true);
}

tl_future *tl_checkpoint_open_async(const char *path, const char *options, tl_context *context)
{
    return start_opening(path, options, context, false);
}

static tl_code read_confirmed(void *arg, tl_error *err)
{
    reading *r = arg;
    return confirm(r->version, read_all(r, err), &r->replaced, err);
}

static tl_code run_read(void *arg, tl_future *future, tl_error *err)
{
    reading *r = arg;
    return tl_kv_isolate(r->version->folder, &r->isolation, read_confirmed, r, err);
}

static reading *create_reading(const tl_checkpoint *checkpoint, tl_array *const *views,
                               size_t count)
{
    reading *r = tl_job_create(sizeof *r, ((const version *)checkpoint)->root->kv->context);
    if (!r) return NULL;
    tl_arena *arena = &r->base.arena;
    tl_array **kept = tl_arena_array(arena, count + 1, sizeof(tl_array *));
    r->version = (version *)checkpoint;
    tl_ref(&r->version->refs);
    tl_arena_adopt(arena, r->version, release_version, NULL);
    for (size_t i = 0; i < count && kept; i++) {
        kept[i] = tl_array_retain(views[i]);
        tl_array_keep(arena, TL_OK, &kept[i], NULL);
    }
    r->count = count;
    r->views = kept;
    return r;
}

tl_future *tl_checkpoint_read_to_devices_async(const tl_checkpoint *checkpoint,
                                               tl_array *const *views, const tl_buffer *targets,
                                               tl_device *const *devices, size_t count)
{
    reading *r = create_reading(checkpoint, views, count);
    if (!r) return tl_future_no_memory();
    tl_arena *arena = &r->base.arena;
    tl_buffer *copies = tl_arena_array(arena, count + 1, sizeof *copies);
    tl_device **kept = tl_arena_array(arena, count + 1, sizeof(tl_device *));
    for (size_t i = 0; i < count && kept && copies; i++) {
        copies[i] = targets[i];
        kept[i] = devices ? devices[i] : NULL;
        tl_device_keep(arena, kept[i]);
    }
    r->targets = copies;
    r->devices = kept;
    return tl_job_start(&r->base, run_read);
}

tl_future *tl_checkpoint_read_async(const tl_checkpoint *checkpoint, tl_array *const *views,
                                    const tl_buffer *targets, size_t count)
{
    return tl_checkpoint_read_to_devices_async(checkpoint, views, targets, NULL, count);
}

static tl_code run_map(void *arg, tl_future *future, tl_error *err)
{
    reading *r = arg;
    r->mapped = tl_mapped_create(r->count);
    if (!r->mapped) return tl_no_memory(err);
    tl_future_set_value(future, TL_RESULT_BUFFER, r->mapped, tl_mapped_release);
    return run_read(r, future, err);
}

tl_future *tl_checkpoint_map_async(const tl_checkpoint *checkpoint, tl_array *const *views,
                                   size_t count)
{
    return tl_job_start((tl_job *)create_reading(checkpoint, views, count), run_map);
}
