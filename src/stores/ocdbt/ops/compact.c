/* Moves the live values and nodes of an OCDBT database out of data files that are mostly dead. */
#include <stdlib.h>

#include "stores/ocdbt/ops/jobs.h"

#define LEAST_WASTE (4 * TL_KIB)

typedef struct compaction {
    tl_ocdbt_walk base;
    const tl_ocdbt_scan *scan;
    tl_builder edits; /* Pointers. Those of values have the old location at first. */
    int64_t bytes;
} compaction;

static tl_code plan(compaction *c, const tl_ocdbt_entry *entry, bool is_node, tl_error *err)
{
    const char *path = entry->location.path;
    const tl_ocdbt_file_usage *file = path ? tl_ocdbt_scan_find(c->scan, path) : NULL;
    if (!file || file->is_young || file->is_lent || file->live_bytes >= file->size / 2 ||
        file->size - file->live_bytes < LEAST_WASTE)
        return TL_OK;
    const tl_generation generation = tl_ocdbt_generation(entry);
    tl_ocdbt_edit *edit =
        is_node ? tl_ocdbt_edit_create(TL_OCDBT_REWRITE, &(tl_ocdbt_entry){entry->key}, NULL)
                : tl_ocdbt_edit_create(TL_OCDBT_PUT, entry, &generation);
    if (edit) tl_builder_add(&c->edits, &edit, sizeof(void *));
    c->bytes = tl_add_saturated(c->bytes, entry->location.size);
    if (edit && !c->edits.failed) return TL_OK;
    tl_ocdbt_edits_free(edit);
    return tl_no_memory(err);
}

static tl_code plan_node(tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, bool *skip,
                         tl_error *err)
{
    return plan((compaction *)walk, entry, true, err);
}

static tl_code plan_value(tl_ocdbt_walk *walk, const tl_ocdbt_entry *entry, tl_error *err)
{
    return plan((compaction *)walk, entry, false, err);
}

static tl_code copy_value(tl_ocdbt *db, tl_object *value, tl_ocdbt_file **file,
                          tl_ocdbt_location *location, tl_error *err)
{
    tl_writer *writer;
    tl_scratch space = {0};
    *location = (tl_ocdbt_location){.size = value->size};
    if (value->size > TL_OCDBT_MOST_SHARED) {
        TL_TRY(tl_ocdbt_file_begin(db, true, file, &writer, err));
        TL_TRY(writer->ops->append_stored(writer, value, 0, value->size, err));
        return tl_ocdbt_file_finish(*file, location, err);
    }
    tl_code rc = tl_scratch_reserve(&space, value->size + 1, 0, err);
    if (!rc) rc = tl_object_read(value, 0, value->size, space.data, err);
    if (!rc)
        rc = tl_ocdbt_file_append(db, TL_OCDBT_VALUES, (tl_bytes){space.data, value->size}, file,
                                  location, err);
    tl_scratch_release(&space);
    return rc;
}

static tl_code move(void *arg, int64_t index, tl_error *err)
{
    const compaction *c = arg;
    tl_ocdbt_edit *edit = ((tl_ocdbt_edit **)c->edits.data)[index];
    tl_object *value;
    if (edit->action != TL_OCDBT_PUT) return TL_OK;
    TL_TRY(tl_ocdbt_value_open(c->scan->db, &edit->entry, &value, err));
    const tl_code rc = copy_value(c->scan->db, value, &edit->file, &edit->entry.location, err);
    tl_work_advance(value->size);
    tl_object_release(value);
    return rc;
}

/* A value that somebody has changed meanwhile needs no moving. */
static tl_code commit(tl_ocdbt *db, tl_ocdbt_edit **edits, size_t count, tl_error *err)
{
    tl_code rc = TL_OK;
    for (bool done = false; !rc && !done;) {
        tl_ocdbt_edit *list = NULL;
        for (size_t i = 0; i < count; i++) {
            if (edits[i]->conflicted) continue;
            edits[i]->next = list;
            list = edits[i];
        }
        rc = tl_ocdbt_submit(db, list, &done, err);
    }
    return rc;
}

tl_code tl_ocdbt_compact(const tl_ocdbt_scan *scan, const tl_ocdbt_version *version, bool dry_run,
                         int64_t *bytes_moved, tl_error *err)
{
    compaction c = {
        .base = {.first = {"", 0}, .stop = false, .node = plan_node, .value = plan_value},
        .scan = scan};
    tl_code rc = tl_ocdbt_walk_tree(scan->db, version, &c.base, err);
    tl_ocdbt_edit **edits = (void *)c.edits.data;
    const size_t count = c.edits.length / sizeof(void *);
    if (!rc && count && !dry_run) {
        for (size_t i = 0; i < count; i++) tl_work_expect(edits[i]->entry.location.size);
        rc = tl_parallel_for((int64_t)count, TL_OCDBT_MOST_SHARED, move, &c, err);
        if (!rc) rc = commit(scan->db, edits, count, err);
    }
    for (size_t i = 0; i < count; i++) {
        edits[i]->next = NULL;
        tl_ocdbt_edits_free(edits[i]);
    }
    free(c.edits.data);
    *bytes_moved = c.bytes;
    return rc;
}
