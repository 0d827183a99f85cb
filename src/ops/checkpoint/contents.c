/* Finds the tree of a container. */
#include "ops/checkpoint/contents.h"

#include <stdlib.h>

/* Adds the paths of the arrays in and below a folder of the container to a list of pointers. */
static tl_code list_arrays(tl_arena *arena, const tl_container *container, const char *folder,
                           tl_builder *paths, tl_error *err)
{
    const tl_container_ops *ops = container->format->container;
    tl_key_list list;
    TL_TRY(ops->list(container, arena, folder, &list, err));
    for (size_t i = 0; i < list.count; i++) {
        const char *path =
            *folder ? tl_arena_printf(arena, "%s%s", folder, list.keys[i]) : list.keys[i];
        if (ops->has_groups && tl_ends_with(path, "/"))
            TL_TRY(list_arrays(arena, container, path, paths, err));
        else
            tl_builder_add(paths, (const void *)&path, sizeof path);
    }
    return paths->failed ? tl_no_memory(err) : TL_OK;
}

/* Another program may have changed the tensors and kept the metadata. The tree then no longer
 * applies, and stays among the attributes. */
static tl_code use_manifest(tl_arena *arena, tl_json *attributes, tl_key_list tensors,
                            const tl_json **out, tl_error *err)
{
    const char *text = tl_json_get_str(attributes, TL_MANIFEST);
    const tl_json *manifest;
    tl_outline *outline;
    if (!text) return TL_OK;
    TL_TRY(tl_json_in(TL_MANIFEST, tl_json_parse_strict(arena, text, &manifest, err), err));
    TL_TRY(tl_manifest_check(manifest, err));
    const tl_json *tree = tl_json_get(manifest, "tree");
    if (tree) {
        TL_TRY(tl_outline_create(arena, tree, NULL, &outline, err));
        if (outline->tensors.count != tensors.count) return TL_OK;
        for (size_t i = 0; i < tensors.count; i++)
            if (!tl_table_find(&outline->tensors, tensors.keys[i], strlen(tensors.keys[i])))
                return TL_OK;
    }
    *out = tree;
    tl_json_set(arena, attributes, TL_MANIFEST, NULL);
    return TL_OK;
}

tl_code tl_container_tree(tl_arena *arena, const tl_container *container, tl_json *attributes,
                          const tl_json **out, tl_error *err)
{
    const tl_container_ops *ops = container->format->container;
    tl_builder paths = {0};
    *out = NULL;
    tl_code rc = list_arrays(arena, container, "", &paths, err);
    const tl_key_list tensors = {.count = paths.length / sizeof(char *),
                                 .keys = (const char *const *)paths.data};
    if (!rc && ops->tree) rc = ops->tree(container, arena, out, err);
    if (!rc && !*out) rc = use_manifest(arena, attributes, tensors, out, err);
    tl_json *flat = NULL;
    for (size_t i = 0; !rc && !*out && i < tensors.count; i++)
        tl_tree_add_tensor(arena, &flat, tensors.keys[i]);
    if (!*out) *out = flat ? flat : tl_tree_empty(arena);
    free(paths.data);
    return tl_arena_check(arena, rc, err);
}
