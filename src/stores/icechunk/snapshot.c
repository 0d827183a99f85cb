/* Snapshots: the nodes of one version, with their metadata and the manifests of their chunks. */
#include <stdlib.h>

#include "platform/lock.h"
#include "stores/icechunk/parts.h"

/* The slots of the tables. Version 1 of the format keeps shapes and files in structs. */
enum { ID, PARENT, NODES, TIME, MESSAGE, METADATA, OLD_FILES, FILES };
enum { NODE_ID, NODE_PATH, NODE_METADATA, NODE_KIND, NODE_DETAIL };
enum { ARRAY_OLD_SHAPE, ARRAY_NAMES, ARRAY_SPLITS, ARRAY_SHAPE };
enum { SPLIT_MANIFEST, SPLIT_BOX };
enum { FILE_ID, FILE_SIZE, FILE_REF_COUNT };
enum { SHAPE_LENGTH, SHAPE_CHUNK_COUNT };
enum { ARRAY = 1, GROUP = 2 };

typedef struct old_file {
    tl_icechunk_id id;
    uint64_t size;
    uint32_t ref_count;
} old_file;

typedef struct old_dimension {
    uint64_t length, chunk_length;
} old_dimension;

/* ---- Finding ---- */

static int weight_of(char c)
{
    return c == '/' ? 1 : c ? (unsigned char)c + 1 : 0;
}

static int compare_paths(const char *a, const char *b, size_t b_length)
{
    size_t same = 0;
    while (same < b_length && a[same] && a[same] == b[same]) same++;
    return weight_of(a[same]) - (same < b_length ? weight_of(b[same]) : 0);
}

int tl_icechunk_by_path(const void *a, const void *b)
{
    return compare_paths(((const tl_icechunk_node *)a)->path, ((const tl_icechunk_node *)b)->path,
                         SIZE_MAX);
}

size_t tl_icechunk_seek_node(const tl_icechunk_node *nodes, size_t count, const char *path,
                             size_t length)
{
    size_t first = 0;
    for (size_t half; count; count = half) {
        half = count / 2;
        if (compare_paths(nodes[first + half].path, path, length) < 0) first += count - half;
    }
    return first;
}

const tl_icechunk_node *tl_icechunk_find_node(const tl_icechunk_node *nodes, size_t count,
                                              const char *path, size_t length)
{
    const size_t at = tl_icechunk_seek_node(nodes, count, path, length);
    return at < count && !compare_paths(nodes[at].path, path, length) ? &nodes[at] : NULL;
}

bool tl_icechunk_box_holds(const tl_icechunk_extent *box, int rank, const uint32_t *index)
{
    for (int d = 0; d < rank; d++)
        if (index[d] < box[d].from || index[d] >= box[d].to) return false;
    return true;
}

const tl_icechunk_split *tl_icechunk_find_split(const tl_icechunk_node *node, const uint32_t *index)
{
    if (!node->rank) return node->split_count ? node->splits : NULL;
    size_t at = 0;
    for (size_t count = node->split_count, half; count; count = half) {
        half = count / 2;
        if (node->splits[at + half].reach <= *index) at += count - half;
    }
    for (; at < node->split_count && node->splits[at].box->from <= *index; at++)
        if (tl_icechunk_box_holds(node->splits[at].box, node->rank, index))
            return &node->splits[at];
    return NULL;
}

/* ---- Reading ---- */

typedef struct reader {
    tl_arena *arena;
    tl_fb fb;
    tl_icechunk_split *files; /* In the order of their ids. */
    size_t file_count;
    int64_t items_left; /* Tables can be shared, so a small file could stand for any number. */
} reader;

static void *make_items(reader *r, uint32_t count, size_t size)
{
    if (!tl_fb_expect(&r->fb, (r->items_left -= count) >= 0)) return NULL;
    return tl_arena_zeroed(r->arena, (count + 1ul) * size);
}

static void read_files(reader *r, tl_fb_table root)
{
    tl_fb *fb = &r->fb;
    const tl_fb_vector old = tl_fb_get_vector(fb, root, OLD_FILES, sizeof(old_file)),
                       tables = tl_fb_get_vector(fb, root, FILES, 4);
    if (!(r->files = make_items(r, old.count + tables.count, sizeof *r->files))) return;
    for (uint32_t i = 0; i < old.count; i++) {
        old_file file;
        memcpy(&file, fb->data + old.at + i * sizeof file, sizeof file);
        r->files[r->file_count++] = (tl_icechunk_split){
            .manifest = file.id, .ref_count = file.ref_count, .file_size = file.size};
    }
    for (uint32_t i = 0; i < tables.count; i++) {
        const tl_fb_table table = tl_fb_table_at(fb, tables, i);
        tl_icechunk_split *file = &r->files[r->file_count++];
        tl_fb_need_struct(fb, table, FILE_ID, &file->manifest, sizeof file->manifest);
        file->file_size = tl_fb_get_number(fb, table, FILE_SIZE, 8);
        file->ref_count = (uint32_t)tl_fb_get_number(fb, table, FILE_REF_COUNT, 4);
    }
    qsort(r->files, r->file_count, sizeof *r->files, tl_icechunk_by_id);
}

static tl_icechunk_dimension old_dimension_at(const char *at)
{
    old_dimension old;
    memcpy(&old, at, sizeof old);
    const uint64_t count =
        old.chunk_length && old.length ? (old.length - 1) / old.chunk_length + 1 : 0;
    return (tl_icechunk_dimension){
        .length = old.length, .chunk_count = count > UINT32_MAX ? UINT32_MAX : (uint32_t)count};
}

static void read_dimensions(reader *r, tl_fb_table array, tl_icechunk_node *node)
{
    tl_fb *fb = &r->fb;
    const tl_fb_vector old = tl_fb_get_vector(fb, array, ARRAY_OLD_SHAPE, sizeof(old_dimension)),
                       shape = tl_fb_get_vector(fb, array, ARRAY_SHAPE, 4),
                       names = tl_fb_get_vector(fb, array, ARRAY_NAMES, 4);
    const uint32_t rank = shape.count ? shape.count : old.count;
    tl_icechunk_dimension *dimensions = make_items(r, rank, sizeof *dimensions);
    if (!dimensions || !tl_fb_expect(fb, old.at || shape.at)) return;
    for (uint32_t d = 0; d < rank; d++) {
        if (shape.count) {
            const tl_fb_table table = tl_fb_table_at(fb, shape, d);
            dimensions[d].length = tl_fb_get_number(fb, table, SHAPE_LENGTH, 8);
            dimensions[d].chunk_count = (uint32_t)tl_fb_get_number(fb, table, SHAPE_CHUNK_COUNT, 4);
        } else {
            dimensions[d] = old_dimension_at(fb->data + old.at + d * sizeof(old_dimension));
        }
        if (d < names.count)
            dimensions[d].name = tl_fb_get_text(fb, tl_fb_table_at(fb, names, d), 0);
    }
    node->rank = (int)rank;
    node->dimensions = dimensions;
    node->has_names = names.at;
}

static int by_start(const void *a, const void *b)
{
    const uint32_t first = ((const tl_icechunk_split *)a)->box->from,
                   second = ((const tl_icechunk_split *)b)->box->from;
    return (first > second) - (first < second);
}

/* A box of another rank is left from before the array was replaced, and holds none of its chunks.
 */
static void read_splits(reader *r, tl_fb_table array, tl_icechunk_node *node)
{
    tl_fb *fb = &r->fb;
    const tl_fb_vector tables = tl_fb_get_vector(fb, array, ARRAY_SPLITS, 4);
    tl_icechunk_split *splits = make_items(r, tables.count, sizeof *splits);
    size_t count = 0;
    if (!splits || !tl_fb_expect(fb, tables.at)) return;
    for (uint32_t i = 0; i < tables.count; i++) {
        const tl_fb_table table = tl_fb_table_at(fb, tables, i);
        const tl_fb_vector box = tl_fb_get_vector(fb, table, SPLIT_BOX, sizeof(tl_icechunk_extent));
        tl_icechunk_split *split = &splits[count];
        tl_fb_need_struct(fb, table, SPLIT_MANIFEST, &split->manifest, sizeof split->manifest);
        const tl_icechunk_split *file =
            bsearch(split, r->files, r->file_count, sizeof *file, tl_icechunk_by_id);
        if (!tl_fb_expect(fb, box.at && file)) return;
        *split = *file;
        split->box = (const void *)(fb->data + box.at);
        /* Icechunk gives the chunk of an array without dimensions a box with or without one. */
        count += !node->rank || box.count == (uint32_t)node->rank;
    }
    if (node->rank) qsort(splits, count, sizeof *splits, by_start);
    for (size_t i = 0; node->rank && i < count; i++)
        splits[i].reach = (uint32_t)tl_max(splits[i].box->to, i ? splits[i - 1].reach : 0);
    node->splits = splits;
    node->split_count = count;
}

static void read_node(reader *r, tl_fb_table table, tl_icechunk_node *node)
{
    tl_fb *fb = &r->fb;
    const char *path = tl_fb_get_text(fb, table, NODE_PATH);
    const uint64_t kind = tl_fb_get_number(fb, table, NODE_KIND, 1);
    const tl_fb_table detail = tl_fb_get_table(fb, table, NODE_DETAIL);
    tl_fb_need_struct(fb, table, NODE_ID, &node->id, sizeof node->id);
    node->metadata = tl_fb_get_bytes(fb, table, NODE_METADATA);
    node->is_array = kind == ARRAY;
    tl_fb_expect(fb, path && *path == '/' && node->metadata.data && detail.at &&
                         (kind == ARRAY || kind == GROUP));
    if (!path || fb->is_damaged) return;
    node->path = path + 1;
    tl_fb_expect(fb, (r->items_left -= (int64_t)strlen(path) / 4) >= 0);
    if (node->is_array) read_dimensions(r, detail, node);
    if (node->is_array) read_splits(r, detail, node);
}

static tl_code decode(reader *r, const tl_icechunk_id *id, tl_icechunk_snapshot *out, tl_error *err)
{
    tl_fb *fb = &r->fb;
    const tl_fb_table root = tl_fb_root(fb);
    const tl_fb_vector nodes = tl_fb_get_vector(fb, root, NODES, 4);
    const tl_bytes message = tl_fb_get_bytes(fb, root, MESSAGE);
    r->items_left = fb->size / 2;
    tl_fb_need_struct(fb, root, ID, &out->version.id, sizeof *id);
    out->version.time = tl_fb_get_number(fb, root, TIME, 8);
    out->version.message =
        message.data ? tl_arena_text(r->arena, message.data, (size_t)message.size) : "";
    out->parent = tl_fb_get_struct(fb, root, PARENT, sizeof *id);
    read_files(r, root);
    /* A node takes more bytes than that. */
    tl_fb_expect(fb, nodes.at && nodes.count < fb->size / 32);
    TL_TRY(tl_fb_check(fb, err));
    out->nodes = tl_arena_zeroed(r->arena, (nodes.count + 1ul) * sizeof *out->nodes);
    if (!out->nodes) return tl_no_memory(err);
    for (uint32_t i = 0; i < nodes.count && !fb->is_damaged && !r->arena->failed; i++)
        read_node(r, tl_fb_table_at(fb, nodes, i), &out->nodes[out->node_count++]);
    TL_TRY(tl_arena_check(r->arena, tl_fb_check(fb, err), err));
    if (tl_icechunk_id_compare(id, &out->version.id))
        return tl_icechunk_damaged(err, "It holds another snapshot");
    qsort(out->nodes, out->node_count, sizeof *out->nodes, tl_icechunk_by_path);
    for (size_t i = 1; i < out->node_count; i++)
        if (tl_streq(out->nodes[i - 1].path, out->nodes[i].path))
            return tl_icechunk_damaged(err, "Two of its nodes have the same path");
    return TL_OK;
}

void tl_icechunk_snapshot_release(tl_icechunk_snapshot *snapshot)
{
    tl_kv_version_release((tl_kv_version *)snapshot);
}

static tl_code read_snapshot(tl_icechunk *db, const tl_icechunk_id *id, tl_icechunk_snapshot **out,
                             tl_error *err)
{
    tl_icechunk_snapshot *snapshot = *out = calloc(1, sizeof *snapshot);
    if (!snapshot) return tl_no_memory(err);
    snapshot->base.refs = 1;
    snapshot->version.id = tl_icechunk_first_snapshot;
    if (!id) return TL_OK;
    const tl_icechunk_path path = tl_icechunk_path_of(TL_ICECHUNK_SNAPSHOT_FILE, id);
    reader r = {.arena = &snapshot->base.arena};
    tl_code rc =
        tl_icechunk_read_file(db, r.arena, TL_ICECHUNK_SNAPSHOT_FILE, path.text, &r.fb, err);
    if (!rc) rc = decode(&r, id, snapshot, err);
    if (!rc) return TL_OK;
    tl_icechunk_snapshot_release(snapshot);
    *out = NULL;
    return tl_failure(tl_kv_wrap(db->base, path.text, "reading", rc, err));
}

static tl_icechunk_snapshot *recall(tl_icechunk *db, const tl_icechunk_id *id)
{
    tl_lock(db);
    tl_icechunk_snapshot *last = db->last_snapshot;
    if (last && tl_icechunk_id_compare(id, &last->version.id)) last = NULL;
    if (last) tl_ref(&last->base.refs);
    tl_unlock(db);
    return last;
}

tl_code tl_icechunk_snapshot_load(tl_icechunk *db, const tl_icechunk_id *id,
                                  tl_icechunk_snapshot **out, tl_error *err)
{
    if (!id) return read_snapshot(db, NULL, out, err);
    if ((*out = recall(db, id))) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_latch_take(&db->loading_snapshot, err));
    const tl_code rc = (*out = recall(db, id)) ? TL_OK : read_snapshot(db, id, out, err);
    if (!rc) {
        tl_ref(&(*out)->base.refs);
        tl_lock(db);
        tl_icechunk_snapshot *former = db->last_snapshot;
        db->last_snapshot = *out;
        tl_unlock(db);
        tl_icechunk_snapshot_release(former);
    }
    tl_latch_give(&db->loading_snapshot);
    return rc;
}

tl_code tl_icechunk_snapshot_hold(tl_icechunk *db, tl_arena *arena, const tl_icechunk_id *id,
                                  const tl_icechunk_snapshot **out, tl_error *err)
{
    tl_icechunk_snapshot *snapshot;
    TL_TRY(tl_icechunk_snapshot_load(db, id, &snapshot, err));
    *out = snapshot;
    return tl_arena_adopt(arena, snapshot, tl_kv_version_drop, err);
}

/* ---- Writing ---- */

static tl_fb_ref put_array(tl_fb_builder *b, const tl_icechunk_node *node)
{
    tl_builder shape = {0}, names = {0}, splits = {0};
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {0};
    for (int d = 0; d < node->rank; d++) {
        const tl_icechunk_dimension *dimension = &node->dimensions[d];
        tl_fb_list_add(&shape,
                       TL_FB_TABLE(b, [SHAPE_LENGTH] = tl_fb_number(dimension->length, 8),
                                   [SHAPE_CHUNK_COUNT] = tl_fb_number(dimension->chunk_count, 4)));
        if (node->has_names)
            tl_fb_list_add(&names, TL_FB_TABLE(b, {.ref = tl_fb_put_text(b, dimension->name)}));
    }
    for (size_t i = 0; i < node->split_count; i++) {
        const tl_icechunk_split *split = &node->splits[i];
        const tl_fb_ref box =
            tl_fb_put_vector(b, split->box, (size_t)node->rank, sizeof *split->box);
        tl_fb_list_add(&splits, TL_FB_TABLE(b, [SPLIT_BOX] = {.ref = box},
                                            [SPLIT_MANIFEST] = tl_fb_struct(
                                                &split->manifest, sizeof split->manifest)));
    }
    fields[ARRAY_OLD_SHAPE].ref = tl_fb_put_vector(b, NULL, 0, sizeof(old_dimension));
    fields[ARRAY_SHAPE].ref = tl_fb_put_list(b, &shape);
    if (node->has_names) fields[ARRAY_NAMES].ref = tl_fb_put_list(b, &names);
    fields[ARRAY_SPLITS].ref = tl_fb_put_list(b, &splits);
    return tl_fb_put_table(b, fields);
}

static tl_fb_ref put_node(tl_fb_builder *b, const tl_icechunk_node *node)
{
    tl_builder path = {0};
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {[NODE_ID] = tl_fb_struct(&node->id, sizeof node->id),
                                            [NODE_KIND] =
                                                tl_fb_number(node->is_array ? ARRAY : GROUP, 1)};
    tl_builder_printf(&path, "/%s", node->path);
    b->has_failed |= path.failed;
    fields[NODE_PATH].ref = tl_fb_put_text(b, path.data);
    fields[NODE_METADATA].ref = tl_fb_put_bytes(b, node->metadata);
    fields[NODE_DETAIL].ref = node->is_array ? put_array(b, node) : TL_FB_TABLE(b, {0});
    free(path.data);
    return tl_fb_put_table(b, fields);
}

static tl_fb_ref put_files(tl_fb_builder *b, const tl_icechunk_node *nodes, size_t node_count)
{
    tl_builder all = {0}, list = {0};
    for (size_t i = 0; i < node_count; i++)
        if (nodes[i].split_count)
            tl_builder_add(&all, nodes[i].splits, nodes[i].split_count * sizeof *nodes->splits);
    tl_icechunk_split *files = (void *)all.data;
    const size_t count = all.length / sizeof *files;
    b->has_failed |= all.failed;
    if (count) qsort(files, count, sizeof *files, tl_icechunk_by_id);
    for (size_t i = 0; i < count; i++)
        if (!i || tl_icechunk_by_id(&files[i - 1], &files[i]))
            tl_fb_list_add(
                &list,
                TL_FB_TABLE(b, [FILE_ID] = tl_fb_struct(&files[i].manifest, sizeof files->manifest),
                            [FILE_SIZE] = tl_fb_number(files[i].file_size, 8),
                            [FILE_REF_COUNT] = tl_fb_number(files[i].ref_count, 4)));
    free(all.data);
    return tl_fb_put_list(b, &list);
}

static int by_bytes_of_path(const void *a, const void *b)
{
    return strcmp((*(const tl_icechunk_node *const *)a)->path,
                  (*(const tl_icechunk_node *const *)b)->path);
}

/* Icechunk searches the nodes in the order of their paths' bytes, where "a.b" precedes "a/b". */
tl_code tl_icechunk_snapshot_encode(const tl_icechunk_version *version,
                                    const tl_icechunk_node *nodes, size_t count, tl_room *out,
                                    tl_error *err)
{
    tl_fb_builder b = {0};
    tl_builder list = {0};
    tl_fb_field fields[TL_FB_MOST_SLOTS] = {[ID] = tl_fb_struct(&version->id, sizeof version->id),
                                            [TIME] = tl_fb_number(version->time, 8)};
    const tl_icechunk_node **sorted = (const tl_icechunk_node **)calloc(count + 1, sizeof(void *));
    *out = (tl_room){0};
    if (!sorted) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) sorted[i] = &nodes[i];
    qsort((void *)sorted, count, sizeof(void *), by_bytes_of_path);
    for (size_t i = 0; i < count; i++) tl_fb_list_add(&list, put_node(&b, sorted[i]));
    free((void *)sorted);
    fields[NODES].ref = tl_fb_put_list(&b, &list);
    fields[MESSAGE].ref = tl_fb_put_text(&b, version->message);
    fields[METADATA].ref = tl_fb_put_list(&b, &list);
    fields[OLD_FILES].ref = tl_fb_put_vector(&b, NULL, 0, sizeof(old_file));
    fields[FILES].ref = put_files(&b, nodes, count);
    return tl_icechunk_wrap(&b, tl_fb_put_table(&b, fields), TL_ICECHUNK_SNAPSHOT_FILE, out, err);
}
