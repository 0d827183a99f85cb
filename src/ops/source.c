/* Holds a job's source to one version, and its checkpoints to their manifests. */
#include "ops/source.h"

#include "array/engine/chunked.h"
#include "spec/spec.h"

static void clear_source(void *arg)
{
    tl_job_source *source = arg;
    tl_table_clear(&source->tensors, NULL);
    tl_arena_free(&source->arena);
}

void tl_job_source_init(tl_job *job, const tl_operand *given, tl_job_source *source)
{
    tl_operand_keep(job, given, &source->operand);
    job->arena.failed |= tl_arena_adopt(&job->arena, source, clear_source, NULL) ||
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

static tl_code take_excerpt(tl_job_source *source, const tl_json *tree, const char *folder,
                            bool is_container, tl_error *err)
{
    if (!source->wants_checkpoint) return TL_OK;
    const tl_excerpt_request request = {.tree = tl_json_copy(&source->arena, tree, false),
                                        .folder = folder,
                                        .excluded = source->operand.job->excluded,
                                        .is_container = is_container};
    return tl_excerpt_create(&source->arena, &request, &source->checkpoint, err);
}

/* A container of variables, such as a netCDF file, is loaded as a checkpoint but is none. */
static tl_code find_checkpoint(tl_job_source *source, const tl_node *root, tl_error *err)
{
    const tl_group *group = root->member.group;
    const tl_container *container = tl_group_is_assembled(group) ? NULL : group->catalog->container;
    const tl_json *tree;
    tl_outline *outline;
    if (!source->wants_checkpoint) return TL_OK;
    if (container && container->format->container->tree) {
        TL_TRY(tl_container_tree(root->arena, container,
                                 tl_json_edit(root->arena, root->attributes), &tree, err));
        return take_excerpt(source, tree, "", true, err);
    }
    const tl_json *manifest = tl_json_get(root->attributes, TL_MANIFEST);
    TL_TRY(tl_manifest_read(root->arena, &manifest, &outline, err));
    return outline ? take_excerpt(source, outline->tree, "", false, err) : TL_OK;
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
        if (!manifest) continue;
        TL_TRY(expect_tensors(source, arena, manifest, site.path + length, "", err));
        return take_excerpt(source, tl_json_get(manifest, "tree"), site.path + length, false, err);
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

/* The stored array behind the node's, or NULL. */
static tl_code find_driver(const tl_node *node, tl_chunked **out, tl_error *err)
{
    tl_array *array = node->member.array;
    while (array && array->driver->ops != &tl_chunked_ops)
        TL_TRY(tl_array_keep(node->arena, tl_array_base(array, &array, err), &array, err));
    *out = array ? (tl_chunked *)array->driver : NULL;
    return TL_OK;
}

/* The half of admitting a node that reads. Only for the root does it touch `tensors`. */
static tl_code examine(tl_job_source *source, tl_node *node, tl_error *err)
{
    const tl_group *group = node->member.group;
    if (group) {
        const tl_code rc = tl_member_attributes(node->arena, node->member, &node->attributes, err);
        if (rc) node->attributes = NULL;
        if (rc) return is_unreadable(rc) ? TL_OK : rc;
        if (!*node->name) TL_TRY(find_checkpoint(source, node, err));
        return !*node->name && !manifest_in(node->attributes) && !tl_group_is_assembled(group) &&
                       tl_streq(tl_group_driver(group), tl_default_format->name)
                   ? find_enclosing(source, node->arena, tl_group_kvstore(group), err)
                   : TL_OK;
    }
    tl_chunked *driver;
    TL_TRY(find_driver(node, &driver, err));
    if (!driver) return TL_OK;
    if (!*node->name && driver->format == tl_default_format)
        TL_TRY(find_enclosing(source, node->arena, driver->base.kvstore, err));
    /* The job has the driver to itself. After one look the metadata is in its read set. */
    TL_TRY(tl_recheck_array(driver, NULL, 0, err));
    driver->recheck.is_on = false;
    return TL_OK;
}

/* The other half, which depends on the groups above the node. */
static tl_code enrol(tl_job_source *source, const tl_node *node, tl_error *err)
{
    const tl_json *manifest = manifest_in(node->attributes);
    if (manifest)
        return expect_tensors(
            source, node->arena, manifest, "",
            tl_arena_printf(node->arena, "%s%s", node->name, *node->name ? "/" : ""), err);
    tl_entry *tensor = tl_table_find(&source->tensors, node->name, strlen(node->name));
    if (!tensor || !(node->member.array || node->failure)) return TL_OK;
    tensor->value = tensor;
    tl_chunked *driver;
    TL_TRY(find_driver(node, &driver, err));
    if (driver) driver->fill_missing = false;
    return TL_OK;
}

tl_code tl_job_source_admit(tl_job_source *source, const tl_node *node, tl_error *err)
{
    tl_arena arena = {0};
    tl_node own = {.name = node->name, .member = node->member, .arena = &arena};
    const tl_code rc = examine(source, &own, err);
    return tl_arena_finish(&arena, rc ? rc : enrol(source, &own, err), err);
}

typedef struct walk {
    tl_job_source *source;
    const tl_tree_visitor *visitor;
} walk;

static tl_code prepare_node(void *arg, tl_node *node, tl_error *err)
{
    const walk *w = arg;
    TL_TRY(examine(w->source, node, err));
    return w->visitor->prepare ? w->visitor->prepare(w->visitor->arg, node, err) : TL_OK;
}

static tl_code visit_kept(const walk *w, tl_node *node, tl_error *err)
{
    TL_TRY(enrol(w->source, node, err));
    if (node->arena->failed) return tl_no_memory(err);
    return w->visitor->visit(w->visitor->arg, node, err);
}

static tl_code visit_node(void *arg, tl_node *node, tl_error *err)
{
    const walk *w = arg;
    const tl_excerpt *checkpoint = w->source->checkpoint;
    const bool is_passed_over = node->depth && !node->member.group &&
                                (tl_excerpt_leaves_out(checkpoint, node->name) ||
                                 tl_excerpt_new_name(checkpoint, node->name));
    return is_passed_over ? TL_OK : visit_kept(w, node, err);
}

/* For an excluded member whose tensor stays under another name. */
static tl_code visit_renamed(walk *w, tl_group *root, tl_node *node, tl_error *err)
{
    TL_TRY(tl_tree_find(node->arena, root, node->name, &node->member, err));
    if (!node->member.array)
        return tl_fail(err, TL_DATA_LOSS, "The checkpoint is damaged: it has no array \"%s\"",
                       node->name);
    TL_TRY(prepare_node(w, node, err));
    return visit_kept(w, node, err);
}

tl_code tl_job_source_walk(tl_job_source *source, tl_member root, const tl_tree_visitor *visitor,
                           tl_error *err)
{
    walk w = {.source = source, .visitor = visitor};
    const tl_json *excluded = source->operand.job->excluded;
    TL_TRY(tl_tree_walk(
        root,
        &(tl_tree_visitor){
            .prepare = prepare_node, .visit = visit_node, .arg = &w, .excluded = excluded},
        err));
    for (const tl_entry *member = source->checkpoint ? source->checkpoint->renamed.oldest : NULL;
         member; member = member->newer) {
        tl_arena arena = {0};
        tl_node node = {.name = member->key, .depth = 1, .arena = &arena};
        TL_TRY(tl_arena_finish(&arena, visit_renamed(&w, root.group, &node, err), err));
    }
    for (const tl_entry *tensor = source->tensors.oldest; tensor; tensor = tensor->newer) {
        if (tensor->value || tl_excerpt_leaves_out(source->checkpoint, tensor->key)) continue;
        if (tl_json_count(excluded))
            return tl_invalid(err,
                              "The checkpoint names the tensor \"%s\", which is excluded or lost",
                              tensor->key);
        tl_error lost;
        tl_error_set(&lost, TL_DATA_LOSS,
                     "The checkpoint is damaged: it names this tensor, but has no such array");
        TL_TRY(visitor->visit(visitor->arg,
                              &(tl_node){.name = tensor->key, .depth = 1, .failure = &lost}, err));
    }
    return TL_OK;
}

tl_code tl_job_source_validate(tl_job_source *source, tl_code code, tl_error *err)
{
    if (code == TL_NOT_FOUND && (source->tensors.count || source->checkpoint)) {
        err->os_error = 0;
        code = tl_wrap(err, TL_DATA_LOSS, "The checkpoint is damaged");
    }
    return tl_read_set_validate(source->reads, code, err);
}

tl_code tl_job_source_explain(tl_job_source *source, tl_code code, tl_error *err)
{
    return code ? tl_read_set_validate(source->reads, code, err) : code;
}
