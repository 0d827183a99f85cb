/* The versions of an Icechunk repository, as the jobs on any store's history use them. */
#include "stores/icechunk/ops/jobs.h"

static const tl_json *id_to_json(tl_arena *arena, const tl_icechunk_id *id)
{
    return tl_json_string(arena, tl_icechunk_id_show(id).text);
}

static tl_icechunk_id id_of(const tl_json *version)
{
    tl_icechunk_id id = {{0}};
    tl_icechunk_id_parse(version->text, &id);
    return id;
}

static tl_code current(tl_kv *kv, tl_arena *arena, const tl_json **out, tl_error *err)
{
    tl_icechunk_id id;
    TL_TRY(tl_icechunk_resolve(kv, &id, err));
    *out = id_to_json(arena, &id);
    return TL_OK;
}

static tl_code list_version(void *arg, const tl_icechunk_version *version, bool *stop,
                            tl_error *err)
{
    tl_log_page *page = arg;
    tl_arena *arena = page->arena;
    if (page->total++ >= page->limit) return TL_OK;
    tl_json *item = tl_json_object(arena);
    const uint64_t time = version->time < UINT64_MAX / 1000 ? 1000 * version->time : UINT64_MAX;
    tl_json_set(arena, item, "version", id_to_json(arena, &version->id));
    tl_json_set_str(arena, item, "time", tl_show_time(arena, time));
    tl_json_set_str(arena, item, "message", version->message ? version->message : "");
    tl_json_push(arena, page->entries, item);
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code list_versions(tl_kv *kv, tl_log_page *page, tl_error *err)
{
    return tl_icechunk_walk_ancestry(kv, list_version, page, err);
}

/* ---- Branches and tags ---- */

static tl_icechunk_label_kind own_kind(tl_label_kind kind)
{
    return kind == TL_LABEL_TAG ? TL_ICECHUNK_TAG : TL_ICECHUNK_BRANCH;
}

static tl_code list_labels(tl_kv *kv, tl_label_kind kind, tl_arena *arena, tl_json *out,
                           tl_error *err)
{
    const tl_icechunk_label *labels;
    size_t count;
    TL_TRY(tl_icechunk_list_labels(kv, own_kind(kind), arena, &labels, &count, err));
    for (size_t i = 0; i < count; i++)
        tl_json_append(arena, out, tl_json_string(arena, labels[i].name),
                       id_to_json(arena, &labels[i].snapshot));
    return TL_OK;
}

static tl_code set_label(tl_kv *kv, tl_label_kind kind, const char *name, const tl_json *version,
                         tl_error *err)
{
    if (!version) {
        TL_TRY(tl_icechunk_resolve(kv, &(tl_icechunk_id){{0}}, err));
        return tl_icechunk_delete_label(kv, own_kind(kind), name, err);
    }
    const tl_icechunk_id id = id_of(version);
    return tl_icechunk_create_label(kv, own_kind(kind), name, &id, err);
}

/* Sets `*member` to the kind of label that has the name, which is also the member of a spec. */
static tl_code find_bare_name(tl_kv *kv, tl_arena *arena, const char *name, const char **member,
                              tl_error *err)
{
    const tl_json_text shown = tl_json_show(tl_json_string(arena, name));
    for (tl_label_kind kind = TL_LABEL_BRANCH; kind <= TL_LABEL_TAG; kind++) {
        tl_json *labels = tl_json_object(arena);
        TL_TRY(list_labels(kv, kind, arena, labels, err));
        if (!tl_json_get(labels, name)) continue;
        if (*member)
            return tl_invalid(
                err, "%s is both a branch and a tag: put \"branch.\" or \"tag.\" before it",
                shown.text);
        *member = tl_icechunk_label_nouns[own_kind(kind)];
    }
    return *member ? TL_OK
                   : tl_fail(err, TL_NOT_FOUND, "The repository has no snapshot, tag or branch %s",
                             shown.text);
}

static tl_code choose(tl_kv *kv, tl_arena *arena, const char *name, tl_json *spec, tl_error *err)
{
    const char *member = tl_starts_with(name, "branch.") ? "branch"
                         : tl_starts_with(name, "tag.")  ? "tag"
                                                         : NULL;
    if (member)
        name += strlen(member) + 1;
    else if (tl_icechunk_id_parse(name, &(tl_icechunk_id){{0}}))
        member = "snapshot";
    else
        TL_TRY(find_bare_name(kv, arena, name, &member, err));
    for (const char *const *key = TL_NAMES("branch", "tag", "snapshot"); *key; key++)
        tl_json_set_str(arena, spec, *key, tl_streq(*key, member) ? name : NULL);
    return TL_OK;
}

static const char *branch(const tl_kv *kv)
{
    return ((const tl_icechunk *)kv)->label;
}

static tl_code check_writable(tl_kv *kv, tl_error *err)
{
    TL_TRY(tl_icechunk_check_writable((tl_icechunk *)kv, err));
    return tl_icechunk_check_folder((tl_icechunk *)kv, err);
}

/* ---- Restoring ---- */

static tl_code restore(const tl_kvstore *store, const tl_json *old, const char *message,
                       tl_arena *arena, const tl_json **newest, tl_error *err)
{
    const tl_icechunk_id snapshot = id_of(old);
    tl_icechunk_id tip = id_of(*newest);
    TL_TRY(tl_icechunk_restore(store, &snapshot, message, &tip, err));
    *newest = id_to_json(arena, &tip);
    return TL_OK;
}

const tl_history_ops tl_icechunk_history = {.current = current,
                                            .log = list_versions,
                                            .choose = choose,
                                            .compare = tl_icechunk_compare_stores,
                                            .check_writable = check_writable,
                                            .restore = restore,
                                            .list_labels = list_labels,
                                            .set_label = set_label,
                                            .branch = branch,
                                            .admit_file = tl_icechunk_declare_container,
                                            .refer = tl_icechunk_virtual_value};
