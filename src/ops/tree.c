/* Opens a path as an array or a group, and visits all that lies below it. */
#include "ops/tree.h"

#include "platform/checked.h"
#include "runtime/future.h"
#include "util/text.h"

/* Members are opened several at a time, because each may cost a round trip. */
enum { OPENED_AT_ONCE = 32 };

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

tl_code tl_tree_open(tl_arena *arena, const char *spec, tl_context *context, unsigned flags,
                     tl_member *out, tl_error *err)
{
    tl_open_options options = {.flags = TL_READ | (flags & TL_SAFE), .context = context};
    void *value;
    *out = (tl_member){0};
    const tl_code rc = await(arena, tl_array_open_async(spec, &options), &value, err);
    if (!rc) out->array = value;
    if (rc != TL_FAILED_PRECONDITION && rc != TL_NOT_FOUND && rc != TL_INVALID_ARGUMENT &&
        rc != TL_DATA_LOSS)
        return rc;
    tl_error of_group;
    options.flags |= flags;
    const tl_code as_group = await(arena, tl_group_open_async(spec, &options), &value, &of_group);
    if (!as_group) out->group = value;
    /* These three mean that there is no group either. */
    if (as_group == TL_FAILED_PRECONDITION || as_group == TL_NOT_FOUND ||
        as_group == TL_INVALID_ARGUMENT)
        return rc;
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

typedef struct walk {
    tl_node_visitor visit;
    void *arg;
} walk;

static tl_code descend(walk w, tl_node *node, tl_error *err);

static tl_node child_of(tl_arena *arena, const tl_node *parent, const char *name)
{
    return (tl_node){
        .name = tl_arena_printf(arena, "%s%s%s", parent->name, parent->depth ? "/" : "", name),
        .depth = parent->depth + 1};
}

static tl_code visit_assembled(walk w, tl_arena *arena, const tl_node *parent, tl_error *err)
{
    const tl_assembly *assembly = (const tl_assembly *)parent->member.group;
    for (const tl_entry *entry = assembly->members.oldest; entry; entry = entry->newer) {
        tl_node node = child_of(arena, parent, entry->key);
        node.member = tl_assembly_member(entry->value);
        TL_TRY(tl_arena_check(arena, tl_work_check(err), err));
        TL_TRY(descend(w, &node, err));
    }
    return TL_OK;
}

/* Takes over the future that finds the member. */
static tl_code visit_found(walk w, const tl_node *parent, const char *name, tl_future *found,
                           tl_error *err)
{
    tl_arena arena = {0};
    tl_error failure;
    void *value;
    tl_node node = child_of(&arena, parent, name);
    tl_code rc = await(&arena, found, &value, &failure);
    if (rc)
        node.failure = &failure;
    else
        node.member = *(tl_member *)value;
    rc = tl_arena_check(&arena, rc == TL_RESOURCE_EXHAUSTED ? tl_node_check(&node, err) : TL_OK,
                        err);
    if (!rc) rc = tl_work_check(err);
    /* A member may have been deleted since it was listed. */
    if (!rc && (node.failure || node.member.array || node.member.group))
        rc = descend(w, &node, err);
    tl_arena_free(&arena);
    return rc;
}

static tl_code visit_members(walk w, tl_arena *arena, const tl_node *node, tl_error *err)
{
    void *value;
    if (node->depth >= TL_DEEPEST_GROUP)
        return tl_fail(err, TL_FAILED_PRECONDITION, "Groups are nested more than %d deep at \"%s\"",
                       TL_DEEPEST_GROUP, node->name);
    if (tl_group_is_assembled(node->member.group)) return visit_assembled(w, arena, node, err);
    TL_TRY(await(arena, tl_group_list_async(node->member.group), &value, err));
    const tl_key_list *list = value;
    tl_code rc = TL_OK;
    for (size_t first = 0; !rc && first < list->count; first += OPENED_AT_ONCE) {
        const char *names[OPENED_AT_ONCE];
        tl_future *found[OPENED_AT_ONCE];
        const int64_t count = tl_min(OPENED_AT_ONCE, (int64_t)(list->count - first));
        for (int64_t i = 0; i < count; i++) {
            const char *key = list->keys[first + (size_t)i];
            names[i] = tl_arena_text(arena, key, strlen(key) - tl_ends_with(key, "/"));
            found[i] = tl_group_find_async(node->member.group, names[i]);
        }
        rc = tl_arena_check(arena, TL_OK, err);
        for (int64_t i = 0; i < count; i++)
            if (rc)
                tl_future_consume(found[i], NULL);
            else
                rc = visit_found(w, node, names[i], found[i], err);
    }
    return rc;
}

static tl_code descend(walk w, tl_node *node, tl_error *err)
{
    TL_TRY(w.visit(w.arg, node, err));
    if (!node->member.group || node->skip) return TL_OK;
    tl_arena arena = {0};
    return tl_arena_finish(&arena, visit_members(w, &arena, node, err), err);
}

tl_code tl_tree_walk(tl_member root, tl_node_visitor visit, void *arg, tl_error *err)
{
    return descend((walk){visit, arg}, &(tl_node){"", 0, root}, err);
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
