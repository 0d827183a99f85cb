/* Walks two versions of the B+tree side by side, and passes over the nodes that they share. */
#include "stores/ocdbt/ops/jobs.h"

/* The entries that one version has yet to show, as the path from its root to the next. */
typedef struct cursor {
    tl_ocdbt *db;
    tl_bytes prefix;
    tl_ocdbt_visits visits;
    int depth;
    struct {
        tl_ocdbt_branch branch;
        tl_ocdbt_node *node;
        size_t next;
    } path[TL_OCDBT_MAX_HEIGHT + 1];
    bool has_top;
    tl_ocdbt_branch top; /* A node, or with a negative height a value. */
} cursor;

static bool is_before(const cursor *c)
{
    return c->top.height < 0 ? tl_ocdbt_compare(c->top.entry.key, c->prefix) < 0
                             : c->top.end && tl_ocdbt_compare(*c->top.end, c->prefix) <= 0;
}

static void advance(cursor *c)
{
    do {
        while (c->depth && c->path[c->depth - 1].next == c->path[c->depth - 1].node->entries.count)
            tl_ocdbt_node_release(c->path[--c->depth].node);
        if (!(c->has_top = c->depth)) return;
        const int d = c->depth - 1;
        c->top = tl_ocdbt_child(&c->path[d].branch, c->path[d].node, c->path[d].next++);
    } while (is_before(c));
    const tl_bytes key = c->top.entry.key;
    c->has_top =
        tl_ocdbt_compare((tl_bytes){key.data, tl_min(key.size, c->prefix.size)}, c->prefix) <= 0;
}

static tl_code descend(cursor *c, tl_error *err)
{
    TL_TRY(tl_ocdbt_count_visit(c->db, &c->visits, &c->top.entry.location, err));
    TL_TRY(tl_ocdbt_node_load(c->db, &c->top, &c->path[c->depth].node, err));
    c->path[c->depth].branch = c->top;
    c->path[c->depth++].next = 0;
    advance(c);
    return TL_OK;
}

bool tl_ocdbt_is_same_location(const tl_ocdbt_location *a, const tl_ocdbt_location *b)
{
    return tl_streq(a->path, b->path) && a->offset == b->offset && a->size == b->size;
}

static bool is_same_node(const tl_ocdbt_branch *a, const tl_ocdbt_branch *b)
{
    const tl_ocdbt_entry *x = &a->entry, *y = &b->entry;
    return a->height >= 0 && a->height == b->height &&
           tl_ocdbt_is_same_location(&x->location, &y->location) &&
           x->location.base_length == y->location.base_length &&
           x->prefix_length == y->prefix_length &&
           memcmp(x->key.data, y->key.data, (size_t)x->prefix_length) == 0;
}

static bool is_same_value(const tl_ocdbt_entry *a, const tl_ocdbt_entry *b)
{
    if (a->location.path || b->location.path)
        return tl_ocdbt_is_same_location(&a->location, &b->location);
    return a->location.size == b->location.size &&
           (!a->location.size || memcmp(a->data, b->data, (size_t)a->location.size) == 0);
}

/* Takes one step with the side whose entry comes first, or with both. */
static tl_code step(cursor *a, cursor *b, tl_ocdbt_difference visit, void *arg, tl_error *err)
{
    int order = !a->has_top   ? 1
                : !b->has_top ? -1
                : is_same_node(&a->top, &b->top)
                    ? 0
                    : tl_ocdbt_compare(a->top.entry.key, b->top.entry.key);
    if (!order && !is_same_node(&a->top, &b->top) && (a->top.height >= 0 || b->top.height >= 0))
        order = a->top.height > b->top.height ? -1 : 1;
    cursor *first = order < 0 ? a : b;
    if (order && first->top.height >= 0) return descend(first, err);
    if (first->top.height < 0 && (order || !is_same_value(&a->top.entry, &b->top.entry)))
        TL_TRY(
            visit(arg, order <= 0 ? &a->top.entry : NULL, order >= 0 ? &b->top.entry : NULL, err));
    if (order <= 0) advance(a);
    if (order >= 0) advance(b);
    return TL_OK;
}

tl_code tl_ocdbt_compare_versions(tl_ocdbt *db, const tl_ocdbt_version *from,
                                  const tl_ocdbt_version *to, const char *prefix,
                                  tl_ocdbt_difference visit, void *arg, tl_error *err)
{
    cursor sides[2];
    for (int i = 0; i < 2; i++)
        sides[i] = (cursor){.db = db,
                            .prefix = {prefix, (int64_t)strlen(prefix)},
                            .has_top = (i ? to : from)->location.path,
                            .top = tl_ocdbt_root(i ? to : from)};
    tl_code rc = TL_OK;
    while (!rc && (sides[0].has_top || sides[1].has_top))
        rc = step(&sides[0], &sides[1], visit, arg, err);
    for (int i = 0; i < 2; i++) {
        while (sides[i].depth) tl_ocdbt_node_release(sides[i].path[--sides[i].depth].node);
        tl_table_clear(&sides[i].visits.seen, NULL);
    }
    return rc;
}
