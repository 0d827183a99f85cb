/* Adds the groups, the attributes and the arrays of a tree to a document of references. */
#include <inttypes.h>

#include "array/engine/chunked.h"
#include "group/concat/concat.h"
#include "ops/refs/refs.h"

typedef struct walk {
    const tl_refs_document *document;
    tl_member root;
    tl_refs_files files;
} walk;

/* xarray needs a name for each dimension, and one length for each name. */
static tl_code dimension_names(const walk *w, const tl_node *node, const tl_json **out,
                               tl_error *err)
{
    tl_arena *arena = node->arena;
    const tl_array *array = node->member.array;
    const tl_json *attributes, *details = NULL;
    if (w->root.group)
        TL_TRY(tl_group_describe_here(arena, w->root.group, node->name, NULL, &attributes, &details,
                                      err));
    const tl_json *listed = tl_json_get(details, "dimensions");
    tl_json *names = tl_json_array(arena);
    for (int d = 0; d < array->driver->rank; d++) {
        const char *name = array->transform->dims[d].label;
        if (!*name && tl_json_count(listed) == (size_t)array->driver->rank)
            name = tl_json_str(tl_json_at(listed, (size_t)d));
        if (!name || !*name)
            name = tl_arena_printf(arena, "phony_dim_%d_%" PRId64, d, array->shape[d]);
        tl_json_push(arena, names, tl_json_string(arena, name));
    }
    *out = names;
    return TL_OK;
}

static tl_code add_node(walk *w, const tl_node *node, tl_error *err)
{
    const tl_format *format = w->document->format->format;
    tl_arena *arena = node->arena;
    const char *prefix = *node->name ? tl_arena_printf(arena, "%s/", node->name) : "";
    if (*node->name && (!tl_is_member_name(format, node->name) || strchr(node->name, '\\')))
        return tl_fail(err, TL_UNIMPLEMENTED, "Its name cannot be a key");
    const tl_json *stored, *names;
    TL_TRY(tl_member_attributes(arena, node->member, &stored, err));
    tl_json *attributes = tl_json_edit(arena, stored);
    if (node->member.array) {
        TL_TRY(dimension_names(w, node, &names, err));
        tl_json_set(arena, attributes, format->labels_attribute, names);
        tl_virtual_design design;
        TL_TRY(tl_refs_add_chunks(w->document, &w->files, arena, prefix, node->member.array,
                                  attributes, &design, err));
        tl_refs_add_text(w->document, tl_arena_printf(arena, "%s%s", prefix, format->metadata_key),
                         tl_json_spell(arena, design.metadata));
    } else {
        tl_refs_add_text(w->document, tl_arena_printf(arena, "%s%s", prefix, format->group_key),
                         format->group_metadata);
    }
    tl_refs_add_text(w->document, tl_arena_printf(arena, "%s%s", prefix, format->attributes_key),
                     tl_json_spell(arena, attributes));
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code visit(void *arg, tl_node *node, tl_error *err)
{
    TL_TRY(tl_node_require(node, err));
    const tl_code rc = add_node(arg, node, err);
    return rc && *node->name ? tl_wrap(err, rc, "In %s", tl_tensor_name_show(node->name).text) : rc;
}

/* The deepest folder that holds all the source's files. NULL if it is not made of files. */
static const char *folder_of(tl_arena *arena, tl_member root)
{
    const tl_joined *joined = tl_member_joined(root);
    const tl_container *container = root.group ? root.group->catalog->container : NULL;
    const tl_driver *driver = root.array ? root.array->driver : NULL;
    const bool is_file =
        driver && driver->ops == &tl_chunked_ops && ((const tl_chunked *)driver)->format->load;
    if (!joined && !container && !is_file) return NULL;
    const char *path = (joined      ? joined->parts->store
                        : container ? container->store
                                    : driver->kvstore)
                           ->path;
    size_t length = strlen(path);
    for (size_t i = 0; joined && i < joined->part_count; i++) {
        if (!joined->parts[i].is_container) return NULL;
        while (strncmp(path, joined->parts[i].store->path, length) != 0) length--;
    }
    while (length && path[length - 1] != '/') length--;
    return tl_arena_text(arena, path, length);
}

tl_code tl_refs_add_tree(const tl_refs_document *document, tl_member root, const tl_json *excluded,
                         tl_error *err)
{
    walk w = {.document = document, .root = root, .files.folder = folder_of(document->arena, root)};
    if (!w.files.folder || (root.array && !tl_transform_is_identity(root.array->transform)))
        return tl_invalid(err, "References describe whole arrays that lie within files, and no "
                               "views or folders of chunks");
    const tl_code rc = tl_tree_walk(
        root, &(tl_tree_visitor){.visit = visit, .arg = &w, .excluded = excluded}, err);
    tl_table_clear(&w.files.addresses, NULL);
    return rc;
}
