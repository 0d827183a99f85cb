/* Orbax's checkpoints as containers. An *item* is a folder whose "_METADATA" has the tree, and in
 * which each leaf is a Zarr array, perhaps in an OCDBT database. A step is a folder of items. */
#include <math.h>
#include <stdlib.h>

#include "array/engine/chunked.h"
#include "dtype/scalar.h"
#include "formats/model.h"
#include "formats/tree_nodes.h"
#include "formats/zarr/zarr.h"
#include "kv/read_set.h"
#include "stores/ocdbt/ocdbt.h"

static const char item_key[] = "_METADATA", step_key[] = "_CHECKPOINT_METADATA";
enum { SEQUENCE_KEY = 1 };

typedef struct item {
    const tl_kvstore *arrays; /* The folder, or the database in it. */
    const tl_format *format;
    bool has_all_chunks;
    const tl_json *strings; /* Read when the first is met. */
} item;

typedef struct leaf {
    const char *name;
    const char *folder; /* Of its array. */
    const item *item;
    const tl_json **node; /* For a Python number, which is stored as an array: where it goes. */
} leaf;

typedef struct contents {
    tl_arena *arena;
    tl_builder tensors, numbers; /* Lists of leaves. */
    tl_json *paths;
    const tl_json *tree, *attributes;
} contents;

static tl_code open_leaf(tl_arena *arena, const leaf *l, const tl_schema *schema, tl_array **out,
                         tl_error *err)
{
    const tl_kvstore *arrays = l->item->arrays;
    tl_json *spec = tl_json_object(arena);
    if (l->item->has_all_chunks)
        tl_json_set(arena, spec, "fill_missing_data_reads", tl_json_bool(false));
    tl_chunked_request request = {.format = l->item->format,
                                  .formats = (const tl_format *const[]){l->item->format, NULL},
                                  .spec = spec,
                                  .schema = schema,
                                  .context = arrays->kv->context,
                                  .flags = TL_READ | TL_OPEN};
    const char *path = tl_arena_printf(arena, "%s%s/", arrays->path, l->folder);
    TL_TRY(tl_arena_check(arena, tl_kvstore_at(arena, arrays, path, &request.kvstore, err), err));
    const tl_code rc = tl_array_keep(arena, tl_chunked_open(&request, out, err), out, err);
    if (rc == TL_NOT_FOUND && err) err->os_error = 0;
    return rc == TL_NOT_FOUND ? tl_wrap(err, TL_DATA_LOSS, "The checkpoint is damaged") : rc;
}

typedef struct number {
    const tl_dtype *dtype;
    _Alignas(TL_MAX_SCALAR) char bytes[TL_MAX_SCALAR];
} number;

typedef struct number_reading {
    const leaf *leaves;
    number *numbers;
} number_reading;

/* Leaves the type NULL unless the array is one real number. */
static tl_code read_number(void *arg, int64_t index, tl_error *err)
{
    const number_reading *r = arg;
    const tl_schema any = tl_schema_empty();
    tl_arena arena = {0};
    tl_array *array;
    tl_code rc = open_leaf(&arena, &r->leaves[index], &any, &array, err);
    if (!rc && !tl_array_rank(array) && tl_array_dtype(array)->kind <= TL_KIND_FLOAT) {
        r->numbers[index].dtype = tl_array_dtype(array);
        rc = tl_driver_read_box(array->driver, array->transform, &(tl_box){0},
                                r->numbers[index].bytes, (int64_t[1]){0}, err);
    }
    return tl_arena_finish(&arena, rc, err);
}

static tl_code read_numbers(contents *c, tl_error *err)
{
    const size_t count = c->numbers.length / sizeof(leaf);
    number_reading r = {(const void *)c->numbers.data,
                        tl_arena_zeroed(c->arena, (count + 1) * sizeof(number))};
    if (!r.numbers) return tl_no_memory(err);
    TL_TRY(tl_parallel_for((int64_t)count, 64 * TL_KIB, read_number, &r, err));
    for (size_t i = 0; i < count; i++) {
        const number *n = &r.numbers[i];
        if (!n->dtype)
            tl_builder_add(&c->tensors, &r.leaves[i], sizeof(leaf));
        else if (n->dtype->kind == TL_KIND_FLOAT)
            *r.leaves[i].node = tl_tree_float(c->arena, tl_float_load(n->dtype, n->bytes));
        else
            *r.leaves[i].node =
                tl_tree_node(c->arena, "value", tl_scalar_to_json(c->arena, n->dtype, n->bytes));
    }
    return TL_OK;
}

/* The node of a leaf that has no array, by the name of its type. NULL if it should have one. */
static const tl_json *node_without_array(tl_arena *arena, const char *type)
{
    static const char *const empty[][2] = {
        {"Dict", "dict"}, {"List", "list"}, {"Tuple", "tuple"}, {"NamedTuple", "tuple"}};
    for (size_t i = 0; i < TL_COUNT(empty); i++)
        if (tl_streq(type, empty[i][0]))
            return tl_tree_node(arena, empty[i][1], tl_json_array(arena));
    if (tl_streq(type, "None")) return tl_tree_node(arena, "value", &tl_json_null);
    return NULL;
}

static tl_code add_leaf(contents *c, const tl_kvstore *folder, item *it, const tl_json *item_name,
                        const tl_json *entry, tl_error *err)
{
    tl_arena *arena = c->arena;
    const tl_json *keys = tl_json_get(entry, "key_metadata"),
                  *about = tl_json_get(entry, "value_metadata");
    const char *type = tl_json_get_str(about, "value_type");
    tl_json *path = tl_json_array(arena);
    leaf l = {.item = it};
    if (!type || !tl_json_count(keys) || keys->length > TL_DEEPEST_TREE)
        return tl_json_expected(entry, "the keys and the type of a leaf", err);
    tl_json_push(arena, path, item_name);
    for (size_t i = 0; i < keys->length; i++) {
        const tl_json *key = tl_json_get(tl_json_at(keys, i), "key");
        int64_t kind = 0;
        if (!tl_json_str(key)) return tl_json_expected(key, "a string as a key", err);
        TL_TRY(tl_check_utf8(key, err));
        TL_TRY(tl_json_member_int(tl_json_at(keys, i), "key_type", 0, INT64_MAX, &kind, err));
        const tl_json *index = tl_json_int(arena, strtoll(key->text, NULL, 10));
        tl_json_push(arena, path,
                     kind == SEQUENCE_KEY && index && tl_streq(index->text, key->text)
                         ? index
                         : tl_tree_spelled_key(arena, key));
        l.folder = tl_tree_name(arena, l.folder, key);
    }
    l.name = item_name ? tl_arena_printf(arena, "%s.%s", item_name->text, l.folder) : l.folder;
    const tl_json *node = node_without_array(arena, type);
    if (!node && tl_json_is_true(tl_json_get(about, "skip_deserialize")))
        node = tl_tree_object(arena, "a value in Orbax's old aggregate file");
    if (!node && tl_streq(type, "string")) {
        if (!it->strings)
            TL_TRY(tl_kv_get_json(arena, folder, "_strings.json", &it->strings, NULL, err));
        const tl_json *text = tl_json_get(it->strings, l.folder);
        if (!text)
            return tl_fail(err, TL_DATA_LOSS, "The string %s is missing",
                           tl_tensor_name_show(l.name).text);
        TL_TRY(tl_check_utf8(text, err));
        node = tl_tree_node(arena, "value", text);
    }
    const tl_json *pair = tl_tree_pair(arena, path, node ? node : tl_tree_tensor(arena));
    tl_json_push(arena, c->paths, pair);
    if (node || arena->failed) return tl_arena_check(arena, TL_OK, err);
    if (!tl_path_stays_inside(l.folder))
        return tl_undecodable(err, "The array %s would lie outside the folder",
                              tl_tensor_name_show(l.folder).text);
    l.node = &pair->items[1].value;
    tl_builder_add(tl_streq(type, "scalar") ? &c->numbers : &c->tensors, &l, sizeof l);
    return TL_OK;
}

static tl_code open_database(tl_arena *arena, const tl_kvstore *folder, const tl_kvstore **out,
                             tl_error *err)
{
    tl_json *spec = tl_json_edit(arena, tl_json_literal(arena, tl_ocdbt_store.defaults));
    tl_kvstore *database;
    tl_json_set_str(arena, spec, "driver", tl_ocdbt_store.name);
    tl_json_set(arena, spec, "base", tl_kvstore_to_json(arena, folder));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_kvstore_create_over(&tl_ocdbt_store, spec, folder->kv->context, &folder, 1, &database,
                                  err));
    tl_read_set_attach(tl_context_read_set(folder->kv->context), database);
    const tl_code rc = tl_kvstore_keep(arena, *out = database, err);
    tl_kvstore_release(database);
    return rc;
}

/* `name` is the item's key in the tree, or NULL if it is the whole. */
static tl_code add_item(contents *c, const tl_kvstore *folder, const tl_json *name,
                        const tl_json *metadata, tl_error *err)
{
    const tl_json *leaves = tl_json_get(metadata, "tree_metadata");
    item *it = tl_arena_zeroed(c->arena, sizeof *it);
    bool has_database;
    if (!it) return tl_no_memory(err);
    if (!tl_json_is(leaves, TL_JSON_OBJECT))
        return tl_json_expected(leaves, "the object \"tree_metadata\"", err);
    *it = (item){
        .arrays = folder,
        .format = tl_json_is_true(tl_json_get(metadata, "use_zarr3")) ? &tl_zarr3 : &tl_zarr2,
        .has_all_chunks =
            tl_json_is_true(tl_json_get(metadata, "store_array_data_equal_to_fill_value"))};
    TL_TRY(tl_kv_exists(folder, *tl_ocdbt_store.markers, &has_database, err));
    if (has_database) TL_TRY(open_database(c->arena, folder, &it->arrays, err));
    for (size_t i = 0; i < leaves->length; i++)
        TL_TRY(add_leaf(c, folder, it, name, tl_json_at(leaves, i), err));
    return TL_OK;
}

static const tl_json *node_of_json(tl_arena *arena, const tl_json *value)
{
    double real;
    if (tl_json_to_double(value, &real) && !isfinite(real)) return tl_tree_float(arena, real);
    if (value->kind < TL_JSON_ARRAY) return tl_tree_node(arena, "value", value);
    tl_json *entries = tl_json_array(arena);
    for (size_t i = 0; i < value->length; i++) {
        const tl_json *node = node_of_json(arena, tl_json_at(value, i)), *key = value->items[i].key;
        tl_json_push(arena, entries, key ? tl_tree_pair(arena, key, node) : node);
    }
    return tl_tree_node(arena, value->kind == TL_JSON_OBJECT ? "dict" : "list", entries);
}

/* An item of a step is a tree, a JSON document, or whatever its handler has made. */
static tl_code add_named_item(contents *c, const tl_kvstore *step, const tl_json *name,
                              const tl_json *handler, bool is_only, tl_error *err)
{
    tl_arena *arena = c->arena;
    const tl_kvstore *folder;
    const tl_json *metadata, *document = NULL;
    if (!tl_json_str(name) || !tl_path_stays_inside(name->text))
        return tl_json_expected(name, "the name of a folder", err);
    TL_TRY(tl_check_utf8(name, err));
    TL_TRY(tl_kvstore_at(arena, step, tl_arena_printf(arena, "%s%s/", step->path, name->text),
                         &folder, err));
    TL_TRY(tl_kv_get_json(arena, folder, item_key, &metadata, NULL, err));
    if (metadata)
        return add_item(c, folder, is_only && tl_streq(name->text, "default") ? NULL : name,
                        metadata, err);
    if (tl_json_str(handler) && tl_ends_with(handler->text, ".JsonCheckpointHandler"))
        TL_TRY(tl_kv_get_json(arena, folder, "metadata", &document, NULL, err));
    tl_json *path = tl_json_array(arena);
    tl_json_push(arena, path, name);
    const tl_json *node =
        document ? node_of_json(arena, document)
                 : tl_tree_object(arena, tl_arena_printf(arena, "an item of the handler %s",
                                                         tl_json_show(handler).text));
    tl_json_push(arena, c->paths, tl_tree_pair(arena, path, node));
    return TL_OK;
}

/* `marker` is the content of the container's store, which is either file. */
static tl_code read_contents(contents *c, const tl_kvstore *store, const tl_json *marker,
                             tl_error *err)
{
    tl_arena *arena = c->arena;
    const bool is_item = !tl_ends_with(store->path, step_key);
    const size_t length = strlen(store->path) - strlen(is_item ? item_key : step_key);
    const tl_json *step = marker;
    const tl_kvstore *folder;
    TL_TRY(tl_kvstore_at(arena, store, tl_arena_text(arena, store->path, length), &folder, err));
    if (is_item) TL_TRY(tl_kv_get_json(arena, folder, step_key, &step, NULL, err));
    if (tl_json_is(tl_json_get(step, "commit_timestamp_nsecs"), TL_JSON_NULL))
        return tl_undecodable(err, "The checkpoint was never finished");
    const tl_json *handlers = tl_json_get(step, "item_handlers");
    if (is_item) TL_TRY(add_item(c, folder, NULL, marker, err));
    if (!is_item && !tl_json_is(handlers, TL_JSON_OBJECT))
        return tl_undecodable(err, "It names no items, and the folder has no \"%s\"", item_key);
    for (size_t i = 0; !is_item && i < handlers->length; i++)
        TL_TRY(add_named_item(c, folder, handlers->items[i].key, tl_json_at(handlers, i),
                              handlers->length == 1, err));
    c->attributes = tl_json_get(marker, "custom_metadata");
    if (!tl_json_count(c->attributes)) c->attributes = tl_json_get(step, "custom_metadata");
    TL_TRY(c->numbers.failed ? tl_no_memory(err) : read_numbers(c, err));
    TL_TRY(c->tensors.failed ? tl_no_memory(err)
                             : tl_tree_of_paths(arena, c->paths, &c->tree, err));
    TL_TRY(tl_tree_restore_keys(arena, c->tree, err));
    return tl_sort_named(c->tensors.data, c->tensors.length / sizeof(leaf), sizeof(leaf), err);
}

static void free_lists(void *arg)
{
    free(((contents *)arg)->tensors.data);
    free(((contents *)arg)->numbers.data);
}

static tl_code search(tl_container *container, tl_error *err)
{
    tl_arena *arena = &container->arena;
    const tl_json *marker;
    tl_object *file;
    TL_TRY(tl_container_open_marker(container, TL_NAMES(item_key, step_key), &file, err));
    if (!file) return TL_OK;
    tl_code rc = tl_object_parse_json(arena, file, &marker, err);
    tl_object_release(file);
    contents *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    *c = (contents){.arena = arena, .paths = tl_json_array(arena)};
    TL_TRY(tl_arena_adopt(arena, c, free_lists, err));
    if (!rc) rc = tl_as_damage(read_contents(c, container->store, marker, err), "In its tree", err);
    if (!rc) container->state = c;
    return tl_kv_wrap(container->store, "", "reading", rc, err);
}

static const leaf *leaf_named(const tl_container *container, const char *name)
{
    const tl_builder *tensors = &((const contents *)container->state)->tensors;
    return tl_find_named(tensors->data, tensors->length / sizeof(leaf), sizeof(leaf), name);
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const tl_builder *tensors = &((const contents *)container->state)->tensors;
    return tl_list_named(arena, tensors->data, tensors->length / sizeof(leaf), sizeof(leaf), out,
                         err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    if (leaf_named(container, path)) out->kind = TL_ARRAY_NODE;
    return TL_OK;
}

static tl_code open_array(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_schema *schema, tl_array **out, tl_error *err)
{
    return tl_work_may_wait() ? open_leaf(arena, leaf_named(container, path), schema, out, err)
                              : TL_WOULD_BLOCK;
}

static tl_code attributes(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err)
{
    const tl_json *custom = ((const contents *)container->state)->attributes;
    if (!*path && tl_json_is(custom, TL_JSON_OBJECT)) *out = custom;
    return TL_OK;
}

static tl_code tree(const tl_container *container, tl_arena *arena, const tl_json **out,
                    tl_error *err)
{
    *out = ((const contents *)container->state)->tree;
    return TL_OK;
}

static bool recognizes(tl_bytes head)
{
    static const char start[] = "{\"tree_metadata\"";
    return tl_bytes_have(head, 0, start, sizeof start - 1);
}

/* Its arrays have Zarr's formats, so nothing is ever described in this one. */
static tl_code load(tl_description *description, tl_object *file, tl_error *err)
{
    return tl_invalid(err, "It is a group, not an array");
}

static const tl_container_ops container = {.noun = "checkpoint of Orbax",
                                           .search = search,
                                           .list = list,
                                           .find = find,
                                           .attributes = attributes,
                                           .tree = tree,
                                           .open_array = open_array};

const tl_format tl_orbax_format = {
    TL_CONTAINER_FORMAT("orbax", "tensor", &container),
    .recognizes = recognizes,
    .load = load,
};
