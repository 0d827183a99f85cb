/* Holds a job's source to one version, and its checkpoints to their manifests. */
#include "ops/source.h"

#include "array/engine/chunked.h"
#include "ops/checkpoint/tree.h"
#include "spec/spec.h"

static void clear_table(void *table)
{
    tl_table_clear(table, NULL);
}

void tl_job_source_init(tl_job *job, const tl_operand *given, tl_job_source *source)
{
    tl_operand_keep(job, given, &source->operand);
    job->arena.failed |= tl_arena_adopt(&job->arena, &source->tensors, clear_table, NULL) ||
                         tl_read_set_create(&job->arena, &source->reads, NULL);
}

/* Failures that leave open whether a folder is a checkpoint, and that a job can do without. */
static bool is_unreadable(tl_code code)
{
    return code == TL_PERMISSION_DENIED || code == TL_DATA_LOSS || code == TL_INVALID_ARGUMENT ||
           code == TL_FAILED_PRECONDITION || code == TL_NOT_FOUND;
}

static const tl_json *manifest_in(const tl_json *attributes)
{
    const tl_json *manifest = tl_json_get(attributes, TL_MANIFEST);
    return tl_json_get(manifest, "version") && tl_json_get(manifest, "tree") ? manifest : NULL;
}

/* Adds the tensors under the checkpoint's folder `inner`, which is the source's folder `outer`. */
static tl_code expect_tensors(tl_job_source *source, tl_arena *arena, const tl_json *manifest,
                              const char *inner, const char *outer, tl_error *err)
{
    tl_outline *outline;
    tl_code rc = tl_manifest_check(manifest, err);
    if (!rc) rc = tl_outline_create(arena, tl_json_get(manifest, "tree"), NULL, &outline, err);
    if (rc) return tl_wrap(err, rc, "In the checkpoint's attribute \"" TL_MANIFEST "\"");
    for (const tl_entry *tensor = outline->tensors.oldest; tensor; tensor = tensor->newer) {
        const char *folder = tensor->value;
        if (!tl_starts_with(folder, inner)) continue;
        const char *name = tl_arena_printf(arena, "%s%s", outer, folder + strlen(inner));
        if (!tl_table_insert(&source->tensors, name, strlen(name) - (*name != '\0')))
            return tl_no_memory(err);
    }
    return TL_OK;
}

/* Goes up through the groups around the root, which may be a tensor or a dict of a checkpoint. */
static tl_code search_above(tl_job_source *source, tl_arena *arena, const tl_kvstore *store,
                            tl_error *err)
{
    tl_site site = {.path = store->path};
    if (store->kv->ops->base_of) TL_TRY(tl_kv_locate(store, arena, &site, err));
    for (size_t length = strlen(site.path); length > 1;) {
        const tl_kvstore *parent;
        const tl_json *group;
        do length--;
        while (length && site.path[length - 1] != '/');
        TL_TRY(tl_kvstore_at(arena, store, tl_arena_text(arena, site.path, length), &parent, err));
        const tl_code rc =
            tl_read_json(arena, parent, tl_default_format->group_key, &group, NULL, err);
        if (rc || !group) return is_unreadable(rc) ? TL_OK : rc;
        const tl_json *manifest =
            manifest_in(tl_json_get(group, tl_default_format->attributes_member));
        if (manifest) return expect_tensors(source, arena, manifest, site.path + length, "", err);
    }
    return TL_OK;
}

/* Those groups are no part of the source, and may change. Safe mode reads nothing outside it. */
static tl_code find_enclosing(tl_job_source *source, tl_arena *arena, const tl_kvstore *store,
                              tl_error *err)
{
    if (store->kv->safe) return TL_OK;
    tl_scope scope;
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = search_above(source, arena, store, err);
    tl_scope_leave(&scope);
    return rc;
}

static tl_code admit_group(tl_job_source *source, tl_arena *arena, const tl_node *node,
                           tl_error *err)
{
    const tl_group *group = node->member.group;
    const tl_json *attributes;
    const tl_code rc = tl_member_attributes(arena, node->member, &attributes, err);
    if (rc) return is_unreadable(rc) ? TL_OK : rc;
    if (manifest_in(attributes))
        return expect_tensors(source, arena, manifest_in(attributes), "",
                              tl_arena_printf(arena, "%s%s", node->name, *node->name ? "/" : ""),
                              err);
    return !*node->name && !tl_group_is_assembled(group) &&
                   tl_streq(tl_group_driver(group), tl_default_format->name)
               ? find_enclosing(source, arena, tl_group_kvstore(group), err)
               : TL_OK;
}

static tl_code admit_array(tl_job_source *source, tl_arena *arena, const tl_node *node,
                           tl_error *err)
{
    tl_array *array = node->member.array;
    while (array && array->driver->ops != &tl_chunked_ops)
        TL_TRY(tl_array_keep(arena, tl_array_base(array, &array, err), &array, err));
    tl_chunked *driver = array ? (tl_chunked *)array->driver : NULL;
    /* This may find that the root itself is a tensor. */
    if (driver && !*node->name && driver->format == tl_default_format)
        TL_TRY(find_enclosing(source, arena, driver->base.kvstore, err));
    tl_entry *tensor = tl_table_find(&source->tensors, node->name, strlen(node->name));
    if (tensor && node->member.array) tensor->value = tensor;
    if (!driver) return TL_OK;
    /* The job has the driver to itself. After one look the metadata is in its read set. */
    TL_TRY(tl_recheck_array(driver, NULL, 0, err));
    driver->recheck.is_on = false;
    if (tensor) driver->fill_missing = false;
    return TL_OK;
}

tl_code tl_job_source_admit(tl_job_source *source, const tl_node *node, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(
        &arena, (node->member.group ? admit_group : admit_array)(source, &arena, node, err), err);
}

typedef struct walk {
    tl_job_source *source;
    tl_node_visitor visit;
    void *arg;
} walk;

static tl_code visit_admitted(void *arg, tl_node *node, tl_error *err)
{
    const walk *w = arg;
    tl_entry *tensor = tl_table_find(&w->source->tensors, node->name, strlen(node->name));
    if (tensor && node->failure) tensor->value = tensor;
    TL_TRY(tl_job_source_admit(w->source, node, err));
    return w->visit(w->arg, node, err);
}

tl_code tl_job_source_walk(tl_job_source *source, tl_member root, tl_node_visitor visit, void *arg,
                           tl_error *err)
{
    TL_TRY(tl_tree_walk(root, visit_admitted, &(walk){.source = source, .visit = visit, .arg = arg},
                        err));
    for (const tl_entry *tensor = source->tensors.oldest; tensor; tensor = tensor->newer) {
        if (tensor->value) continue;
        tl_error lost;
        tl_error_set(&lost, TL_DATA_LOSS,
                     "The checkpoint is damaged: it names this tensor, but has no such array");
        TL_TRY(visit(arg, &(tl_node){.name = tensor->key, .depth = 1, .failure = &lost}, err));
    }
    return TL_OK;
}

tl_code tl_job_source_validate(tl_job_source *source, tl_code code, tl_error *err)
{
    if (code == TL_NOT_FOUND && source->tensors.count) {
        err->os_error = 0;
        code = tl_wrap(err, TL_DATA_LOSS, "The checkpoint is damaged");
    }
    return tl_read_set_validate(source->reads, code, err);
}

tl_code tl_job_source_explain(tl_job_source *source, tl_code code, tl_error *err)
{
    return code ? tl_read_set_validate(source->reads, code, err) : code;
}
