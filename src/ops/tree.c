/* Opens a path as an array or a group, and visits all that lies below it. */
#include "ops/tree.h"

#include <stdlib.h>

#include "array/engine/chunked.h"
#include "group/concat/concat.h"
#include "runtime/future.h"
#include "util/text.h"

/* How many nodes below a group may be open ahead of their visits, and how many of those may be its
 * own members. A local one may hold a file open. */
enum { REMOTE_LOOKAHEAD = 1024, LOCAL_LOOKAHEAD = 32, MEMBERS_AT_ONCE = 128 };

tl_assembly *tl_assembly_find(const tl_assembly *assembly, const char *name)
{
    while (assembly && *name) {
        const size_t length = strcspn(name, "/");
        const tl_entry *entry = tl_table_find(&assembly->members, name, length);
        assembly = entry ? entry->value : NULL;
        name += length + (name[length] == '/');
    }
    return (tl_assembly *)assembly;
}

tl_member tl_assembly_member(tl_assembly *assembly)
{
    if (!assembly) return (tl_member){0};
    return (tl_member){.array = assembly->array,
                       .group = assembly->array ? NULL : &assembly->group};
}

static void release_future(void *future)
{
    tl_future_release(future);
}

/* Takes over the future. The arena holds its value. */
static tl_code await(tl_arena *arena, tl_future *future, void **value, tl_error *err)
{
    const tl_code rc = tl_future_join(tl_future_retain(future), err);
    *value = tl_future_value(future);
    TL_TRY(tl_arena_adopt(arena, future, release_future, err));
    return rc;
}

static tl_code open_array(tl_arena *arena, const char *spec, const tl_open_options *options,
                          atomic_bool *is_group, tl_array **out, tl_error *err)
{
    tl_scope scope;
    tl_scope_enter(&scope, &tl_accepting_groups, is_group);
    const tl_code rc = tl_array_open_here(spec, options, out, err);
    tl_scope_leave(&scope);
    return tl_array_keep(arena, rc, out, err);
}

tl_code tl_tree_open(tl_arena *arena, const char *spec, tl_context *context, unsigned flags,
                     tl_member *out, tl_error *err)
{
    const tl_open_options options = {.flags = TL_READ | (flags & TL_SAFE), .context = context},
                          for_group = {.flags = TL_READ | flags, .context = context};
    atomic_bool met_group = false;
    void *value;
    *out = (tl_member){0};
    const tl_code rc = open_array(arena, spec, &options, &met_group, &out->array, err);
    if (rc != TL_FAILED_PRECONDITION && rc != TL_NOT_FOUND && rc != TL_INVALID_ARGUMENT &&
        rc != TL_DATA_LOSS)
        return rc;
    tl_error of_group;
    const tl_code as_group = await(arena, tl_group_open_async(spec, &for_group), &value, &of_group);
    if (!as_group) out->group = value;
    /* These three mean that there is no group either. If the spec needs an array in place of one,
     * the error names its arrays. */
    if (as_group == TL_FAILED_PRECONDITION || as_group == TL_NOT_FOUND ||
        as_group == TL_INVALID_ARGUMENT)
        return met_group ? open_array(arena, spec, &options, NULL, &out->array, err) : rc;
    if (as_group) *err = of_group;
    return as_group;
}

tl_code tl_tree_find(tl_arena *arena, const tl_group *group, const char *name, tl_member *out,
                     tl_error *err)
{
    void *value;
    *out = (tl_member){0};
    if (tl_group_is_assembled(group)) {
        *out = tl_assembly_member(tl_assembly_find((const tl_assembly *)group, name));
        return TL_OK;
    }
    TL_TRY(await(arena, tl_group_find_async(group, name), &value, err));
    *out = *(tl_member *)value;
    return TL_OK;
}

tl_code tl_node_check(const tl_node *node, tl_error *err)
{
    if (!node->failure) return TL_OK;
    *err = *node->failure;
    return tl_wrap(err, node->failure->code, "Error opening the member \"%s\"", node->name);
}

tl_code tl_node_require(const tl_node *node, tl_error *err)
{
    const tl_code rc = tl_node_check(node, err);
    const size_t length = rc == TL_UNIMPLEMENTED ? strlen(err->message) : 0;
    static const char advice[] = ". Use \"exclude\" to leave it out";
    if (length && length + sizeof advice <= sizeof err->message)
        memcpy(err->message + length, advice, sizeof advice);
    return rc;
}

tl_code tl_tree_enter(tl_arena *arena, const char *variable, tl_member *member, tl_error *err)
{
    const tl_group *group = member->group;
    if (!variable) return TL_OK;
    if (!group) return tl_invalid(err, "The source is an array, so it has no \"%s\"", variable);
    TL_TRY(tl_tree_find(arena, group, variable, member, err));
    if (member->array || member->group) return TL_OK;
    tl_guess guess = {.typed = variable};
    tl_key_list names = {0};
    if (!tl_tree_list(arena, group, &names, err))
        for (size_t i = 0; i < names.count; i++) tl_guess_offer(&guess, names.keys[i]);
    return tl_fail(err, TL_NOT_FOUND, "%s has no \"%s\"%s", tl_group_show(group).text, variable,
                   tl_guess_hint(&guess).text);
}

tl_code tl_tree_list(tl_arena *arena, const tl_group *group, tl_key_list *out, tl_error *err)
{
    if (!tl_group_is_assembled(group))
        return tl_catalog_list_candidates(group->catalog, arena, group->folder, out, err);
    const tl_table *members = &((const tl_assembly *)group)->members;
    const char **names = tl_arena_array(arena, members->count, sizeof *names);
    if (!names) return tl_no_memory(err);
    *out = (tl_key_list){.keys = names};
    for (const tl_entry *entry = members->oldest; entry; entry = entry->newer)
        names[out->count++] = entry->key;
    return TL_OK;
}

/* A failure that is reported when the walk reaches it. */
typedef struct outcome {
    tl_code code;
    tl_error err;
} outcome;

static tl_code report(const outcome *o, tl_error *err)
{
    if (o->code) *err = o->err;
    return o->code;
}

/* A node that is loaded ahead of its visit: opened, prepared, and as a group perhaps listed, with
 * a first batch of its members loaded in turn. */
typedef struct loaded {
    const tl_tree_visitor *visitor;
    tl_node node;
    tl_arena arena;
    outcome opening, preparing, listing;
    int64_t lookahead;
    bool is_listed;
    tl_arena list_arena;
    tl_key_list names;
    struct loaded *batch; /* Of `count` members, from the name at `first`. */
    size_t first, count;
} loaded;

static void unload(loaded *l);

static void drop_batch(loaded *group)
{
    for (size_t i = 0; i < group->count; i++) unload(&group->batch[i]);
    free(group->batch);
    group->batch = NULL;
    group->first += group->count;
    group->count = 0;
}

/* It may be repeated. */
static void unload(loaded *l)
{
    drop_batch(l);
    tl_arena_free(&l->list_arena);
    tl_arena_free(&l->arena);
}

static bool is_entered(const loaded *l)
{
    return l->node.member.group && l->node.depth + 1 != l->visitor->levels;
}

static tl_code load_member(void *arg, int64_t index, tl_error *err);

/* The members share what is left of the group's lookahead. */
static tl_code load_batch(loaded *group, tl_error *err)
{
    if (group->node.depth >= TL_DEEPEST_GROUP)
        return tl_fail(err, TL_FAILED_PRECONDITION, "Groups are nested more than %d deep at \"%s\"",
                       TL_DEEPEST_GROUP, group->node.name);
    if (!group->is_listed)
        TL_TRY(tl_tree_list(&group->list_arena, group->node.member.group, &group->names, err));
    group->is_listed = true;
    const int64_t count = tl_min(tl_min(group->lookahead, MEMBERS_AT_ONCE),
                                 (int64_t)(group->names.count - group->first));
    if (!count) return TL_OK;
    if (!(group->batch = calloc((size_t)count, sizeof *group->batch))) return tl_no_memory(err);
    group->count = (size_t)count;
    return tl_parallel_for(count, 64 * TL_KIB, load_member, group, err);
}

static tl_code prepare_or_list(void *arg, int64_t index, tl_error *err)
{
    loaded *l = arg;
    const tl_tree_visitor *v = l->visitor;
    if (index)
        l->listing.code = load_batch(l, &l->listing.err);
    else if (v->prepare)
        l->preparing.code = v->prepare(v->arg, &l->node, &l->preparing.err);
    return TL_OK;
}

static tl_code load(loaded *l, tl_error *err)
{
    const int steps = is_entered(l) && l->lookahead ? 2 : 1;
    return tl_parallel_for(steps, 0, prepare_or_list, l, err);
}

static tl_code load_member(void *arg, int64_t index, tl_error *err)
{
    const loaded *group = arg;
    loaded *l = &group->batch[index];
    const tl_node *parent = &group->node;
    const char *key = group->names.keys[group->first + (size_t)index];
    const char *name = tl_arena_text(&l->arena, key, strlen(key) - tl_ends_with(key, "/"));
    l->visitor = group->visitor;
    l->lookahead = group->lookahead / (int64_t)group->count - 1;
    l->node = (tl_node){
        .name = tl_arena_printf(&l->arena, "%s%s%s", parent->name, parent->depth ? "/" : "", name),
        .depth = parent->depth + 1,
        .arena = &l->arena};
    TL_TRY(tl_arena_check(&l->arena, TL_OK, err));
    if (tl_is_excluded(l->visitor->excluded, l->node.name)) return TL_OK;
    l->opening.code =
        tl_tree_find(&l->arena, parent->member.group, name, &l->node.member, &l->opening.err);
    if (l->opening.code) l->node.failure = &l->opening.err;
    if (l->opening.code == TL_RESOURCE_EXHAUSTED) return tl_node_check(&l->node, err);
    return l->node.member.array || l->node.member.group ? load(l, err) : TL_OK;
}

static int64_t lookahead_in(const tl_group *group)
{
    return group && !tl_group_is_assembled(group) && tl_kv_reaches_remote(group->store->kv)
               ? REMOTE_LOOKAHEAD
               : LOCAL_LOOKAHEAD;
}

static tl_code visit(loaded *l, tl_error *err)
{
    tl_node *node = &l->node;
    /* It is no member, is excluded, or has been deleted since it was listed. */
    if (!node->failure && !node->member.array && !node->member.group) return TL_OK;
    TL_TRY(tl_arena_check(&l->arena, tl_work_check(err), err));
    TL_TRY(report(&l->preparing, err));
    TL_TRY(l->visitor->visit(l->visitor->arg, node, err));
    if (!is_entered(l)) return TL_OK;
    TL_TRY(report(&l->listing, err));
    l->lookahead = lookahead_in(node->member.group);
    while (!l->is_listed || l->first < l->names.count) {
        if (!l->batch) TL_TRY(load_batch(l, err));
        for (size_t i = 0; i < l->count; i++) {
            TL_TRY(visit(&l->batch[i], err));
            unload(&l->batch[i]);
        }
        drop_batch(l);
    }
    return TL_OK;
}

tl_code tl_tree_walk(tl_member root, const tl_tree_visitor *visitor, tl_error *err)
{
    loaded l = {.visitor = visitor,
                .node = {.name = "", .member = root, .arena = &l.arena},
                .lookahead = lookahead_in(root.group)};
    tl_code rc = load(&l, err);
    if (!rc) rc = visit(&l, err);
    unload(&l);
    return rc;
}

tl_code tl_member_attributes(tl_arena *arena, tl_member member, const tl_json **out, tl_error *err)
{
    if (member.group && tl_group_is_assembled(member.group)) {
        const tl_json *given = ((const tl_assembly *)member.group)->attributes;
        *out = given ? given : tl_json_object(arena);
        return tl_arena_check(arena, TL_OK, err);
    }
    tl_future *future = member.array ? tl_array_attributes_async(member.array)
                                     : tl_group_attributes_async(member.group, "");
    tl_code rc = tl_future_join(tl_future_retain(future), err);
    const char *text = tl_future_value(future);
    if (!rc) rc = tl_json_parse(arena, text, strlen(text), out, err);
    tl_future_release(future);
    return rc;
}
