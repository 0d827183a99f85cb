/* Lists a tree of groups and arrays, with totals for each group. */
#include "array/driver.h"
#include "ops/inspect/info.h"
#include "tensorlith/inspect.h"

/* A group whose members are being visited, and what has been found in it so far. */
typedef struct branch {
    struct branch *parent;
    int depth;
    tl_json *entry;
    bool is_cut; /* The limit of depth hides a part. */
    int64_t arrays, groups, unreadable;
    double bytes;
    tl_footprint stored;
} branch;

typedef struct listing {
    tl_arena *arena;
    int64_t depth;
    tl_effort *effort;
    tl_json *members;
    branch *open;
} listing;

static void add_up(branch *to, const branch *part)
{
    if (!to) return;
    to->is_cut |= part->is_cut;
    to->arrays += part->arrays;
    to->groups += part->groups;
    to->unreadable += part->unreadable;
    to->bytes += part->bytes;
    to->stored.is_known &= part->stored.is_known;
    to->stored.bytes = tl_add_saturated(to->stored.bytes, part->stored.bytes);
    to->stored.objects += part->stored.objects;
    to->stored.decoded += part->stored.decoded;
}

/* Ends the open groups at this depth and below. */
static void close_branches(listing *l, int depth)
{
    for (branch *b; (b = l->open) && b->depth >= depth; l->open = b->parent) {
        const char *const names[] = {"arrays", "groups", "unreadable", "bytes"};
        const double totals[] = {(double)b->arrays, (double)b->groups, (double)b->unreadable,
                                 b->bytes};
        for (size_t i = 0; i < TL_COUNT(names); i++)
            tl_json_set(l->arena, b->entry, names[i],
                        b->is_cut ? &tl_json_null : tl_size_to_json(l->arena, totals[i]));
        if (l->effort->measures) tl_note_footprint(l->arena, &b->stored, b->entry);
        b->groups++;
        add_up(b->parent, b);
    }
}

typedef struct measured {
    tl_json *facts;
    tl_footprint stored;
} measured;

static tl_code measure_node(void *arg, tl_node *node, tl_error *err)
{
    const listing *l = arg;
    if (!node->member.array) return TL_OK;
    measured *m = node->prepared = tl_arena_zeroed(node->arena, sizeof *m);
    if (!m) return tl_no_memory(err);
    m->facts = tl_json_object(node->arena);
    TL_TRY(tl_summarize(node->arena, node->member.array, m->facts, err));
    return tl_measure(node->member.array, l->effort, &m->stored, err);
}

static tl_code list_array(listing *l, const measured *m, tl_json *entry)
{
    branch leaf = {.arrays = 1, .stored = m->stored};
    for (const char *const *name =
             TL_NAMES("kind", "dtype", "shape", "labels", "chunk_shape", "shard_shape", "bytes");
         *name; name++)
        tl_json_set(l->arena, entry, *name,
                    tl_json_copy(l->arena, tl_json_get(m->facts, *name), false));
    tl_json_to_double(tl_json_get(entry, "bytes"), &leaf.bytes);
    if (l->effort->measures) tl_note_footprint(l->arena, &leaf.stored, entry);
    add_up(l->open, &leaf);
    return TL_OK;
}

static tl_code list_node(void *arg, tl_node *node, tl_error *err)
{
    listing *l = arg;
    close_branches(l, node->depth);
    tl_json *entry = tl_json_object(l->arena);
    tl_json_push(l->arena, l->members, entry);
    tl_json_set_str(l->arena, entry, "name", node->name);
    tl_json_set(l->arena, entry, "depth", tl_json_int(l->arena, node->depth));
    if (node->member.array) return list_array(l, node->prepared, entry);
    tl_json_set_str(l->arena, entry, "kind", node->failure ? "unreadable" : "group");
    if (node->failure) {
        tl_json_set_str(l->arena, entry, "error", node->failure->message);
        add_up(l->open, &(branch){.unreadable = 1, .stored.is_known = true});
        return TL_OK;
    }
    branch *b = tl_arena_zeroed(l->arena, sizeof *b);
    if (!b) return tl_no_memory(err);
    const bool is_cut = node->depth >= l->depth;
    *b = (branch){.parent = l->open,
                  .depth = node->depth,
                  .entry = entry,
                  .is_cut = is_cut,
                  .stored.is_known = !is_cut};
    l->open = b;
    return TL_OK;
}

tl_code tl_list_tree(tl_inspection *job, int64_t depth, tl_effort *effort, tl_json **out,
                     tl_error *err)
{
    tl_arena *arena = &job->base.arena;
    const tl_member root = job->root;
    listing l = {.arena = arena, .depth = depth, .effort = effort, .members = tl_json_array(arena)};
    const tl_tree_visitor visitor = {.prepare = measure_node,
                                     .visit = list_node,
                                     .arg = &l,
                                     .excluded = job->base.excluded,
                                     .levels = depth > TL_DEEPEST_GROUP ? 0 : (int)depth + 1};
    *out = tl_json_object(arena);
    tl_json_set(arena, *out, "url",
                tl_url_to_json(arena, root.array ? tl_array_kvstore(root.array)
                                                 : tl_group_kvstore(root.group)));
    tl_json_set_str(arena, *out, "format",
                    root.array ? tl_array_driver(root.array) : tl_group_driver(root.group));
    tl_json_set(arena, *out, "members", l.members);
    TL_TRY(tl_tree_walk(root, &visitor, err));
    close_branches(&l, 0);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    tl_inspection *job = arg;
    int64_t depth = INT64_MAX;
    tl_effort effort = {.insists = true};
    tl_json *report;
    TL_TRY(tl_inspection_begin(job, TL_NAMES("depth", "stored", "safe", TL_MEMBER_OPTIONS), err));
    TL_TRY(tl_json_member_int(job->options, "depth", 0, INT64_MAX, &depth, err));
    TL_TRY(tl_json_member_bool(job->options, "stored", &effort.measures, err));
    TL_TRY(tl_list_tree(job, depth, &effort, &report, err));
    return tl_job_report(&job->base, future, report, err);
}

tl_future *tl_ls_async(const char *source, const char *options, tl_context *context)
{
    return tl_inspection_start(tl_inspection_create(sizeof(tl_inspection),
                                                    &(tl_operand){.spec = source}, options,
                                                    context),
                               run);
}
