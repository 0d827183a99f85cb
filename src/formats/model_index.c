/* Parses and checks the index of a sharded model. */
#include <stdlib.h>

#include "formats/model.h"

bool tl_path_stays_inside(const char *path)
{
    for (;; path++) {
        const size_t length = strcspn(path, "/\\");
        if (length <= 2 && strspn(path, ".") >= length) return false;
        path += length;
        if (!*path) return true;
    }
}

static tl_code parse_index(tl_arena *arena, const tl_json *json, tl_tensor_index *out,
                           tl_error *err)
{
    TL_TRY(tl_json_require(json, TL_NAMES("weight_map"), err));
    TL_TRY(tl_json_reject_duplicates(json, NULL, err));
    const tl_json *map = tl_json_get(json, "weight_map"), *metadata = tl_json_get(json, "metadata");
    if (map->kind != TL_JSON_OBJECT)
        return tl_json_in("weight_map", tl_json_expected(map, "object", err), err);
    const size_t count = map->length;
    tl_weight *weights = tl_arena_array(arena, count + 1, sizeof *weights);
    const char **files = tl_arena_array(arena, count + 1, sizeof *files);
    if (!weights || !files) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        TL_TRY(tl_check_utf8(map->items[i].key, err));
        files[i] = tl_json_str(tl_json_at(map, i));
        if (!files[i] || !tl_path_stays_inside(files[i]))
            return tl_invalid(
                err, "The file of tensor %s is %s, which is no name inside the folder",
                tl_json_show(map->items[i].key).text, tl_json_show(tl_json_at(map, i)).text);
    }
    qsort(files, count, sizeof *files, tl_compare_names);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (!distinct || !tl_streq(files[distinct - 1], files[i])) files[distinct++] = files[i];
    for (size_t i = 0; i < count; i++) {
        const char **file =
            bsearch(&tl_json_at(map, i)->text, files, distinct, sizeof *files, tl_compare_names);
        weights[i] =
            (tl_weight){tl_tensor_name_from_json(arena, map->items[i].key), (size_t)(file - files)};
    }
    qsort(weights, count, sizeof *weights, tl_compare_names);
    *out = (tl_tensor_index){.count = count,
                             .file_count = distinct,
                             .weights = weights,
                             .files = files,
                             .metadata = tl_json_is(metadata, TL_JSON_OBJECT) ? metadata : NULL};
    return TL_OK;
}

tl_code tl_tensor_index_parse(tl_arena *arena, const tl_json *json, tl_tensor_index *out,
                              tl_error *err)
{
    return tl_as_damage(tl_arena_check(arena, parse_index(arena, json, out, err), err),
                        "It is no index of a sharded model", err);
}

const tl_weight *tl_weight_find(const tl_tensor_index *index, const char *name)
{
    return bsearch(&name, index->weights, index->count, sizeof(tl_weight), tl_compare_names);
}
