/* Opens a joined group, and looks up its nodes. */
#include <stdlib.h>

#include "group/concat/examine.h"

enum {
    /* Parts are examined at once, and then merged in turn, so that no result depends on timing. */
    BATCH = 256,
    MOST_OPEN = 512, /* Groups and arrays of parts. Between calls they hold no descriptor. */
    MOST_KEPT_BYTES = 64 << 20 /* Of the elements that were read for joining. */
};

typedef struct batch {
    tl_joined *joined;
    size_t first;
    struct outcome {
        tl_examined_part part;
        tl_code code;
        tl_error err;
    } outcomes[BATCH];
} batch;

static tl_code examine(void *arg, int64_t index, tl_error *err)
{
    batch *b = arg;
    struct outcome *o = &b->outcomes[index];
    tl_part *parts = b->joined->parts;
    o->code = tl_examine_part(b->joined, &parts[b->first + (size_t)index],
                              b->first ? parts[b->first - 1].format : NULL, &o->part, &o->err);
    return TL_OK;
}

static tl_code merge(tl_merger *merger, size_t part, const struct outcome *o,
                     tl_cf_summary *coordinates, tl_error *err)
{
    if (o->code && err) *err = o->err;
    TL_TRY(o->code);
    if (o->part.coordinate) coordinates[part] = o->part.coordinate->summary;
    return tl_merge_part(merger, part, &o->part, err);
}

/* The first part goes alone, to tell the format that the others are likely to have. */
static tl_code join(tl_joined *j, tl_arena *scratch, tl_error *err)
{
    tl_merger merger = {.joined = j, .room = MOST_KEPT_BYTES};
    batch *b = tl_arena_zeroed(scratch, sizeof *b);
    tl_cf_summary *coordinates = tl_arena_zeroed(scratch, j->part_count * sizeof *coordinates);
    bool has_coordinate = true;
    TL_TRY(tl_arena_check(scratch, TL_OK, err));
    b->joined = j;
    for (int64_t count = 1; count; count = tl_min(BATCH, (int64_t)(j->part_count - b->first))) {
        tl_code rc = tl_parallel_for(count, TL_MIB, examine, b, err);
        for (struct outcome *o = b->outcomes; o < b->outcomes + count; o++, b->first++) {
            if (!rc) rc = merge(&merger, b->first, o, coordinates, err);
            has_coordinate &= o->part.coordinate != NULL;
            tl_arena_free(&o->part.arena);
            o->part = (tl_examined_part){0};
        }
        TL_TRY(rc);
    }
    TL_TRY(tl_order_parts(j, has_coordinate ? coordinates : NULL, err));
    return tl_settle_nodes(j, err);
}

void tl_joined_release(void *arg)
{
    tl_joined *joined = arg;
    if (!joined || !tl_unref(&joined->refs)) return;
    tl_lru_drop(&joined->open, NULL, NULL);
    tl_table_clear(&joined->nodes, NULL);
    tl_arena_free(&joined->arena);
    free(joined);
}

tl_code tl_joined_open(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                       tl_joined **out, tl_error *err)
{
    if (tl_txn_op_current()) return tl_invalid(err, "Files are joined outside transactions");
    tl_joined *j = *out = calloc(1, sizeof *j);
    if (!j) return tl_no_memory(err);
    j->refs = 1;
    j->open.limit = MOST_OPEN;
    j->open.release = tl_opened_part_release;
    j->flags = TL_READ | (flags & TL_IGNORE_CONSOLIDATED);
    j->context = context;
    TL_TRY(tl_arena_adopt(arena, j, tl_joined_release, err));
    TL_TRY(tl_context_keep(&j->arena, context, err));
    tl_json *members = tl_json_edit(arena, spec->members);
    for (const char *const *key = TL_NAMES("layers", "variable", "context"); *key; key++)
        tl_json_set(arena, members, *key, NULL);
    j->members = tl_json_copy(&j->arena, members, false);
    j->dimension = tl_json_get_str(j->members, "dimension");
    TL_TRY(tl_arena_check(arena, tl_arena_check(&j->arena, TL_OK, err), err));
    TL_TRY(tl_joined_find_parts(j, tl_json_get(spec->members, "layers"),
                                !tl_json_is_false(tl_json_get(members, "expand")), err));
    tl_arena scratch = {0};
    return tl_arena_check(&j->arena, tl_arena_finish(&scratch, join(j, &scratch, err), err), err);
}

const tl_joined_node *tl_joined_find(const tl_joined *joined, const char *name)
{
    const tl_entry *entry = tl_table_find(&joined->nodes, name, strlen(name));
    return entry ? entry->value : NULL;
}

tl_code tl_joined_list(const tl_joined *joined, tl_arena *arena, const char *folder,
                       tl_key_list *out, tl_error *err)
{
    const char **names = tl_arena_array(arena, joined->nodes.count, sizeof *names);
    if (!names) return tl_no_memory(err);
    *out = (tl_key_list){.keys = names};
    for (const tl_entry *entry = joined->nodes.oldest; entry; entry = entry->newer) {
        const tl_joined_node *node = entry->value;
        if (!*node->name || !tl_starts_with(node->name, folder)) continue;
        const char *name = node->name + strlen(folder);
        if (!strchr(name, '/'))
            names[out->count++] = tl_arena_printf(arena, "%s%s", name, node->is_group ? "/" : "");
    }
    qsort(names, out->count, sizeof *names, tl_compare_names);
    return tl_arena_check(arena, TL_OK, err);
}
