/* A distributed checkpoint as a container: one group, of tensors under their flattened names. */
#include "formats/dcp/dcp.h"

#include <stdlib.h>

#include "formats/tree_nodes.h"

/* A value that is no tensor, once it has been read. It may hold tensors in turn. */
typedef struct value {
    tl_arena arena;
    const tl_torch_file *file;
    const tl_json *node;
    tl_builder tensors;
} value;

typedef struct member {
    const char *name;
    const tl_dcp_entry *entry;
    const tl_torch_tensor *tensor; /* If it lies in a value. */
} member;

typedef struct contents {
    const tl_kvstore *folder;
    int64_t metadata_size;
    size_t entry_count, member_count;
    tl_dcp_entry *entries;
    value *values; /* One for each entry. */
    member *members;
    const tl_json *tree;
} contents;

static bool recognizes(tl_bytes head)
{
    static const char module[] = "torch.distributed.checkpoint.metadata";
    enum { LATEST_START = 16 };
    for (int64_t at = 0; at < LATEST_START && tl_bytes_have(head, 0, "\x80", 1); at++)
        if (tl_bytes_have(head, at, module, sizeof module - 1)) return true;
    return false;
}

static void free_values(void *arg)
{
    const contents *c = arg;
    for (size_t i = 0; i < c->entry_count; i++) {
        free(c->values[i].tensors.data);
        tl_arena_free(&c->values[i].arena);
    }
}

static tl_code read_value(void *arg, int64_t index, tl_error *err)
{
    const contents *c = arg;
    const tl_dcp_entry *entry = &c->entries[index];
    value *v = &c->values[index];
    tl_object *object;
    if (entry->dtype || entry->obstacle) return TL_OK;
    tl_code rc = tl_dcp_open_piece(c->folder, entry->pieces, &object, err);
    if (!rc) rc = tl_torch_file_read(&v->arena, object, c->folder->kv->safe, &v->file, err);
    if (!rc) rc = tl_torch_tree(&v->arena, v->file, entry->name, &v->tensors, &v->node, err);
    tl_object_release(object);
    return tl_kv_wrap(c->folder, entry->pieces->file, "reading", rc, err);
}

/* A file must have the bytes that the metadata says it has, before memory is set aside for them. */
typedef struct extent_check {
    const tl_kvstore *folder;
    tl_builder farthest; /* For each file, a tl_dcp_piece that is the last byte in use. */
} extent_check;

static tl_code check_file(void *arg, int64_t index, tl_error *err)
{
    const extent_check *check = arg;
    const tl_dcp_piece *end = (const tl_dcp_piece *)(const void *)check->farthest.data + index;
    tl_object *object;
    const tl_code rc = tl_dcp_open_piece(check->folder, end, &object, err);
    tl_object_release(object);
    return tl_kv_wrap(check->folder, end->file, "reading", rc, err);
}

static tl_code check_sizes(const contents *c, tl_error *err)
{
    tl_table ends = {0};
    extent_check check = {.folder = c->folder};
    int64_t claimed = 0, stored = 0;
    for (size_t i = 0; i < c->member_count; i++) {
        const tl_dcp_entry *e = c->members[i].entry;
        const tl_torch_tensor *t = c->members[i].tensor;
        claimed = tl_add_saturated(claimed, t ? tl_product(t->rank, t->shape, t->dtype->size)
                                              : tl_product(e->rank, e->shape, e->dtype->size));
        for (const tl_dcp_piece *p = e->pieces; p < e->pieces + e->count; p++) {
            tl_entry *end = tl_table_insert(&ends, p->file, strlen(p->file));
            if (end) end->cost = tl_max(end->cost, p->offset + p->size);
            check.farthest.failed |= !end;
        }
    }
    for (const tl_entry *end = ends.oldest; end; end = end->newer) {
        const tl_dcp_piece last = {
            .file = end->key, .offset = end->cost - (end->cost > 0), .size = end->cost > 0};
        tl_builder_add(&check.farthest, &last, sizeof last);
        stored = tl_add_saturated(stored, end->cost);
    }
    tl_code rc =
        check.farthest.failed ? tl_no_memory(err) : tl_torch_check_expansion(claimed, stored, err);
    if (!rc) rc = tl_parallel_for((int64_t)ends.count, 0, check_file, &check, err);
    free(check.farthest.data);
    tl_table_clear(&ends, NULL);
    return rc;
}

static tl_code find_members(tl_arena *arena, contents *c, tl_error *err)
{
    tl_json *paths = tl_json_array(arena);
    size_t most = c->entry_count + 1;
    for (size_t i = 0; i < c->entry_count; i++)
        most += c->values[i].tensors.length / sizeof(tl_torch_tensor);
    if (!(c->members = tl_arena_array(arena, most, sizeof *c->members))) return tl_no_memory(err);
    for (size_t i = 0; i < c->entry_count; i++) {
        const tl_dcp_entry *entry = &c->entries[i];
        const value *v = &c->values[i];
        const tl_torch_tensor *tensors = (const void *)v->tensors.data;
        if (entry->dtype)
            c->members[c->member_count++] = (member){.name = entry->name, .entry = entry};
        for (size_t k = 0; k < v->tensors.length / sizeof *tensors; k++)
            c->members[c->member_count++] =
                (member){.name = tensors[k].name, .entry = entry, .tensor = &tensors[k]};
        const tl_json *node = entry->dtype      ? tl_tree_tensor(arena)
                              : entry->obstacle ? tl_tree_object(arena, entry->obstacle)
                                                : v->node;
        tl_json_push(arena, paths, tl_tree_pair(arena, entry->path, node));
    }
    TL_TRY(tl_tree_of_paths(arena, paths, &c->tree, err));
    TL_TRY(tl_tree_restore_keys(arena, c->tree, err));
    return tl_sort_named(c->members, c->member_count, sizeof *c->members, err);
}

/* The container's store is that of the metadata. */
static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    tl_arena *arena = &container->arena;
    const char *path = container->store->path, *slash = strrchr(path, '/');
    contents *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    c->metadata_size = file->size;
    TL_TRY(tl_kvstore_at(arena, container->store,
                         tl_arena_text(arena, path, slash ? (size_t)(slash + 1 - path) : 0),
                         &c->folder, err));
    TL_TRY(tl_dcp_read_metadata(arena, file, &c->entries, &c->entry_count, err));
    if (!(c->values = tl_arena_zeroed(arena, (c->entry_count + 1) * sizeof *c->values)))
        return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, c, free_values, err));
    TL_TRY(tl_parallel_for((int64_t)c->entry_count, 64 * TL_KIB, read_value, c, err));
    TL_TRY(find_members(arena, c, err));
    TL_TRY(check_sizes(c, err));
    container->state = c;
    return TL_OK;
}

static tl_code search(tl_container *container, tl_error *err)
{
    char start[64];
    tl_object *file;
    TL_TRY(tl_container_open_marker(container, TL_NAMES(TL_DCP_METADATA), &file, err));
    if (!file) return TL_OK;
    const tl_bytes head = {start, tl_min(file->size, sizeof start)};
    tl_code rc = head.size ? tl_object_read(file, 0, head.size, start, err) : TL_OK;
    if (!rc && recognizes(head)) rc = parse(container, file, err);
    tl_object_release(file);
    return tl_kv_wrap(container->store, "", "reading", rc, err);
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const contents *c = container->state;
    return tl_list_named(arena, c->members, c->member_count, sizeof *c->members, out, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    const contents *c = container->state;
    const member *m = tl_find_named(c->members, c->member_count, sizeof *m, path);
    if (!m) return TL_OK;
    out->kind = TL_ARRAY_NODE;
    if (!m->tensor)
        return tl_dcp_describe(c->folder, m->entry, c->metadata_size, out->description, err);
    /* A tensor in a value is the one piece of itself. */
    static const int64_t origin[TL_MAX_RANK];
    tl_dcp_piece piece = *m->entry->pieces;
    piece.origin = origin;
    piece.shape = m->tensor->shape;
    piece.value_name = m->entry->name;
    const tl_dcp_entry entry = {.name = m->name,
                                .dtype = m->tensor->dtype,
                                .rank = m->tensor->rank,
                                .shape = m->tensor->shape,
                                .count = 1,
                                .pieces = &piece};
    return tl_dcp_describe(c->folder, &entry, c->metadata_size, out->description, err);
}

static tl_code tree(const tl_container *container, tl_arena *arena, const tl_json **out,
                    tl_error *err)
{
    *out = ((const contents *)container->state)->tree;
    return TL_OK;
}

static const tl_container_ops container = {.noun = "distributed checkpoint of PyTorch",
                                           .parse = parse,
                                           .search = search,
                                           .list = list,
                                           .find = find,
                                           .tree = tree};

const tl_format tl_dcp_format = {
    TL_CONTAINER_FORMAT("dcp", "tensor", &container),
    .is_safe = true,
    .recognizes = recognizes,
    .load = tl_container_load,
    .locate = tl_plain_locate_flat,
};
