/* Lists the keys of a snapshot. It reads only the manifests that the prefix reaches into. */
#include <stdlib.h>

#include "stores/icechunk/parts.h"

enum { SPLITS_AHEAD = 16 };

typedef struct listing {
    tl_icechunk *db;
    const char *prefix;
    size_t prefix_length;
    const tl_lister *lister;
    tl_builder key;
    tl_table folders; /* That have been reported. */
    /* The array whose chunks are being listed, and the coordinates that the prefix fixes. */
    const tl_icechunk_node *node;
    uint32_t fixed[TL_MAX_RANK];
    int fixed_count;
    const tl_icechunk_split *splits[SPLITS_AHEAD];
    tl_icechunk_cursor cursors[SPLITS_AHEAD];
} listing;

/* The slash at which a shallow listing cuts the key, or NULL. */
static char *cut_of(const listing *l)
{
    return l->lister->shallow && l->key.length >= l->prefix_length
               ? strchr(l->key.data + l->prefix_length, '/')
               : NULL;
}

static tl_code report(listing *l, int64_t size, tl_error *err)
{
    if (l->key.failed) return tl_no_memory(err);
    if (!tl_starts_with(l->key.data, l->prefix)) return TL_OK;
    if (l->key.length >= TL_MAX_KEY)
        return tl_fail(err, TL_UNIMPLEMENTED, "The path of a node is too long for a key");
    const char *slash = cut_of(l);
    if (!slash) return tl_lister_report(l->lister, l->key.data, size, err);
    const size_t known = l->folders.count;
    const tl_entry *folder =
        tl_table_insert(&l->folders, l->key.data, (size_t)(slash + 1 - l->key.data));
    if (!folder) return tl_no_memory(err);
    return l->folders.count > known ? l->lister->found(l->lister->arg, folder->key, err) : TL_OK;
}

static void begin_key(listing *l, const tl_icechunk_node *node, const char *name)
{
    l->key.length = 0;
    tl_builder_put(&l->key, node->path);
    if (*node->path) tl_builder_put(&l->key, "/");
    tl_builder_put(&l->key, name);
}

static void add_coordinate(tl_builder *key, uint32_t value)
{
    char text[12], *start = text + sizeof text;
    do *--start = (char)('0' + value % 10);
    while (value /= 10);
    *--start = '/';
    tl_builder_add(key, start, (size_t)(text + sizeof text - start));
}

static tl_code list_split(listing *l, const tl_icechunk_split *split, tl_icechunk_cursor *cursor,
                          tl_error *err)
{
    const int rank = l->node->rank;
    const uint32_t *previous = NULL;
    for (uint32_t at = tl_icechunk_cursor_seek(cursor, l->fixed, l->fixed_count);
         at < cursor->refs.count; at++) {
        const uint32_t *index = tl_icechunk_cursor_next(cursor, at, &previous);
        tl_icechunk_ref ref;
        TL_TRY(tl_icechunk_cursor_ref(cursor, at, NULL, &ref, err));
        if (tl_icechunk_index_compare(index, l->fixed, l->fixed_count)) break;
        if (!tl_icechunk_box_holds(split->box, rank, index)) continue;
        begin_key(l, l->node, "c");
        for (int d = 0; d < rank; d++) add_coordinate(&l->key, index[d]);
        TL_TRY(report(l, ref.size, err));
    }
    return tl_work_check(err);
}

static tl_code open_split(void *arg, int64_t index, tl_error *err)
{
    listing *l = arg;
    return tl_icechunk_cursor_open(l->db, l->node, l->splits[index], &l->cursors[index], err);
}

static tl_code list_splits(listing *l, int count, tl_error *err)
{
    memset(l->cursors, 0, sizeof l->cursors);
    tl_code rc = tl_parallel_for(count, 16 * TL_MIB, open_split, l, err);
    for (int i = 0; i < count; i++) {
        if (!rc) rc = list_split(l, l->splits[i], &l->cursors[i], err);
        rc = tl_icechunk_cursor_close(&l->cursors[i], rc, err);
    }
    return rc;
}

static tl_code list_chunks(listing *l, const tl_icechunk_node *node, tl_error *err)
{
    begin_key(l, node, node->rank ? "c/" : "c");
    if (l->key.failed) return tl_no_memory(err);
    const size_t common = (size_t)tl_min((int64_t)l->key.length, (int64_t)l->prefix_length);
    if (memcmp(l->key.data, l->prefix, common) != 0) return TL_OK;
    if (cut_of(l)) return report(l, -1, err);
    const char *rest = l->prefix + common;
    l->node = node;
    l->fixed_count = 0;
    while (l->fixed_count < tl_min(node->rank, TL_MAX_RANK) &&
           tl_icechunk_parse_coordinate(&rest, &l->fixed[l->fixed_count]) && *rest++ == '/')
        l->fixed_count++;
    int count = 0;
    for (size_t i = 0; i < node->split_count; i++) {
        if (tl_icechunk_box_holds(node->splits[i].box, l->fixed_count, l->fixed))
            l->splits[count++] = &node->splits[i];
        if (count < SPLITS_AHEAD && i + 1 < node->split_count) continue;
        TL_TRY(list_splits(l, count, err));
        count = 0;
    }
    return TL_OK;
}

static tl_code list_node(listing *l, const tl_icechunk_node *node, tl_error *err)
{
    begin_key(l, node, TL_ICECHUNK_METADATA);
    TL_TRY(report(l, node->metadata.size, err));
    return node->split_count ? list_chunks(l, node, err) : TL_OK;
}

/* The keys belong to the nodes in the prefix's folder, or to an array above that. */
static tl_code list_snapshot(listing *l, const tl_icechunk_snapshot *snapshot, tl_error *err)
{
    const tl_icechunk_node *nodes = snapshot->nodes;
    const size_t count = snapshot->node_count;
    size_t length = 0;
    for (const char *slash = l->prefix + (*l->prefix == '/'); (slash = strchr(slash, '/'));
         slash++) {
        const tl_icechunk_node *above = tl_icechunk_find_node(nodes, count, l->prefix, length);
        if (above) TL_TRY(list_node(l, above, err));
        length = (size_t)(slash - l->prefix);
    }
    for (size_t i = tl_icechunk_seek_node(nodes, count, l->prefix, length); i < count; i++) {
        const char *path = nodes[i].path;
        if (length && (strncmp(path, l->prefix, length) != 0 || !strchr("/", path[length]))) break;
        TL_TRY(list_node(l, &nodes[i], err));
    }
    return TL_OK;
}

tl_code tl_icechunk_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    listing l = {.db = (tl_icechunk *)kv,
                 .prefix = prefix,
                 .prefix_length = strlen(prefix),
                 .lister = lister};
    tl_kv_version *version;
    TL_TRY(tl_versioned_choose(&l.db->versioned, &version, err));
    const tl_code rc = list_snapshot(&l, (tl_icechunk_snapshot *)version, err);
    tl_kv_version_release(version);
    tl_table_clear(&l.folders, NULL);
    free(l.key.data);
    return rc;
}
