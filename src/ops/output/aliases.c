/* Finds a job's source in its target where no comparison of names can: one bucket may have several
 * endpoints or be served over HTTP, and a plug-in may lead anywhere. So a key is written to the
 * target and sought in the source. A folder that cannot be read is not the target. */
#include "kv/read_set.h"
#include "ops/output/destination.h"

/* Whether `key`, in the folder that is the first `length` bytes of the path, names this job. */
static bool is_marked(tl_destination *p, const tl_kvstore *source, size_t length, const char *key)
{
    const tl_kvstore *folder;
    const tl_json *mark = NULL;
    tl_error ignored;
    tl_scope scope;
    tl_read_set_enter(&scope, NULL);
    if (!tl_kvstore_at(p->arena, source, tl_arena_text(p->arena, source->path, length), &folder,
                       &ignored))
        tl_read_json(p->arena, folder, key, &mark, NULL, &ignored);
    tl_scope_leave(&scope);
    return tl_streq(tl_json_get_str(mark, "owner"), p->output.owner);
}

static tl_code refuse(const tl_destination *p, const tl_kvstore *source, tl_error *err)
{
    return tl_invalid(err, "The target, %s, holds the source, %s, under another name",
                      tl_kv_show(p->store, "").text, tl_kv_show(source, "").text);
}

static bool is_folder_end(const char *path, size_t length)
{
    return !length || path[length - 1] == '/';
}

static bool has_claim_above(tl_destination *p, const tl_kvstore *source)
{
    for (size_t length = strlen(source->path) + 1; length--;) {
        if (!is_folder_end(source->path, length)) continue;
        if (is_marked(p, source, length, TL_CLAIM_KEY)) return true;
        if (source->kv->safe) break;
    }
    return false;
}

/* Looks in the member's folders below the group's that have the target's last name, if it has
 * one. */
static bool has_claim_between(tl_destination *p, const tl_kvstore *group, const tl_kvstore *member)
{
    const char *name = tl_kvstore_innermost(p->store)->path, *path = member->path;
    for (const char *slash; (slash = strchr(name, '/')) && slash[1];) name = slash + 1;
    const size_t size = strlen(name),
                 top = tl_starts_with(path, group->path) ? strlen(group->path) : 0;
    for (size_t length = strlen(path); length > top && length >= size; length--)
        if (is_folder_end(path, length) && memcmp(path + length - size, name, size) == 0 &&
            is_marked(p, member, length, TL_CLAIM_KEY))
            return true;
    return false;
}

/* The members of a group come before it, and share its store. */
static const tl_avoided *group_of(const tl_avoided *source)
{
    while (source->next && source->next->store->kv == source->store->kv) source = source->next;
    return source;
}

tl_code tl_check_target_aliases(tl_destination *p, tl_error *err)
{
    for (const tl_avoided *source = p->sources; source; source = source->next) {
        const tl_avoided *group = group_of(source);
        const tl_kvstore *root = tl_kvstore_innermost(group->store);
        for (; source != group; source = source->next)
            if (has_claim_between(p, root, tl_kvstore_innermost(source->store)))
                return refuse(p, source->store, err);
        if (has_claim_above(p, root)) return refuse(p, group->store, err);
    }
    return tl_arena_check(p->arena, TL_OK, err);
}

static tl_code probe_member(tl_destination *p, const char *folder, const tl_kvstore *source,
                            tl_error *err)
{
    const char *name = tl_arena_printf(p->arena, TL_WORK_FOLDER "probe-%s", p->output.owner),
               *key = tl_arena_printf(p->arena, "%s%s", folder, name);
    tl_json *mark = tl_json_object(p->arena);
    tl_json_set_str(p->arena, mark, "owner", p->output.owner);
    TL_TRY(tl_arena_check(p->arena, TL_OK, err));
    TL_TRY(tl_kv_put_json(p->store, key, mark, NULL, &(tl_generation){0}, err));
    const bool is_same = is_marked(p, source, strlen(source->path), name);
    TL_TRY(tl_kv_put(p->store, key, NULL, 0, NULL, &(tl_generation){0}, err));
    return is_same ? refuse(p, source, err) : tl_arena_check(p->arena, TL_OK, err);
}

/* The claim is out of a source's sight only if the source's store begins below the target's root,
 * and then the folder of the node that it is ends in the source's whole path. */
tl_code tl_check_member_aliases(tl_destination *p, tl_error *err)
{
    const tl_json *nodes = p->output.old_nodes;
    for (const tl_avoided *source = p->sources; source; source = source->next) {
        source = group_of(source);
        const tl_kvstore *root = tl_kvstore_innermost(source->store);
        const char *path = root->path + tl_starts_with(root->path, "/");
        for (size_t i = 0; i < tl_json_count(nodes) && !root->kv->ops->is_volatile; i++) {
            const char *folder = tl_json_get_str(tl_json_at(nodes, i), "folder");
            if (folder && strlen(folder) > strlen(path) && tl_ends_with(folder, path))
                TL_TRY(probe_member(p, folder, root, err));
        }
    }
    return TL_OK;
}
