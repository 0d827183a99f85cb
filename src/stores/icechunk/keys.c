/* What a repository must know of Zarr v3: which keys there are, and each array's grid. */
#include "kv/adapter.h"
#include "stores/icechunk/parts.h"

bool tl_icechunk_parse_coordinate(const char **text, uint32_t *out)
{
    const char *start = *text;
    uint64_t value = 0;
    for (; **text >= '0' && **text <= '9' && value < UINT32_MAX; ++*text)
        value = 10 * value + (uint64_t)(**text - '0');
    *out = (uint32_t)value;
    return *text > start && value < UINT32_MAX && (*start != '0' || *text == start + 1);
}

/* The last name that is no number tells the kind of key. */
bool tl_icechunk_key_parse(const char *key, tl_icechunk_key *out)
{
    const char *name = key;
    for (const char *slash = key; (slash = strchr(slash, '/'));)
        if (*++slash < '0' || *slash > '9') name = slash;
    out->path_length = name == key ? 0 : (size_t)(name - key - 1);
    out->is_chunk = *name == 'c';
    out->rank = 0;
    if (*key == '/') return false;
    if (!out->is_chunk) return tl_streq(name, TL_ICECHUNK_METADATA);
    for (name++; *name;)
        if (*name++ != '/' || out->rank == TL_MAX_RANK ||
            !tl_icechunk_parse_coordinate(&name, &out->index[out->rank++]))
            return false;
    return true;
}

tl_code tl_icechunk_key_check(const char *key, tl_error *err)
{
    if (!tl_icechunk_key_parse(key, &(tl_icechunk_key){0}) || strstr(key, "//"))
        return tl_invalid(err, "An Icechunk repository holds only Zarr v3 with its default chunk "
                               "keys, as in \"a/" TL_ICECHUNK_METADATA "\" and \"a/c/0/1\"");
    TL_TRY(tl_kv_refuse_dots(key, err));
    return tl_icechunk_check_text(key, "a key", err);
}

/* An axis of a rectilinear grid is one size, or a list of sizes and of pairs of a size and a count.
 */
static tl_code count_chunks(const tl_json *axis, int64_t length, int64_t *out, tl_error *err)
{
    int64_t number;
    *out = 0;
    if (!tl_json_is(axis, TL_JSON_ARRAY)) {
        TL_TRY(tl_json_need_int(axis, length > 0, INT64_MAX, &number, err));
        if (length) *out = tl_ceil_div(length, number);
    }
    for (size_t i = 0; i < tl_json_count(axis); i++) {
        const tl_json *count = tl_json_at(tl_json_at(axis, i), 1);
        number = 1;
        if (count) TL_TRY(tl_json_need_int(count, 0, INT64_MAX, &number, err));
        *out = tl_add_saturated(*out, number);
    }
    if (*out <= UINT32_MAX) return TL_OK;
    return tl_invalid(err, "An array in an Icechunk repository has fewer than 2^32 chunks along "
                           "each dimension");
}

static tl_code describe_array(tl_arena *arena, const tl_json *json, tl_icechunk_node *node,
                              tl_error *err)
{
    const tl_json *grid = tl_json_get(tl_json_get(json, "chunk_grid"), "configuration"),
                  *regular = tl_json_get(grid, "chunk_shape"),
                  *axes = regular ? regular : tl_json_get(grid, "chunk_shapes"),
                  *names = tl_json_get(json, "dimension_names");
    int64_t shape[TL_MAX_RANK], count;
    node->rank = -1;
    TL_TRY(tl_json_require(json, TL_NAMES("shape", "chunk_grid"), err));
    TL_TRY(tl_json_in(
        "shape",
        tl_json_need_ints(tl_json_get(json, "shape"), 0, INT64_MAX, &node->rank, shape, err), err));
    TL_TRY(
        tl_json_in("chunk_grid", tl_json_need_rank(tl_json_or_null(axes), &node->rank, err), err));
    tl_icechunk_dimension *dimensions =
        tl_arena_array(arena, (size_t)node->rank + 1, sizeof *dimensions);
    if (!dimensions) return tl_no_memory(err);
    for (size_t d = 0; d < (size_t)node->rank; d++) {
        const char *name = tl_json_str(tl_json_at(names, d));
        if (name) TL_TRY(tl_icechunk_check_text(name, "the name of a dimension", err));
        TL_TRY(tl_json_in("chunk_grid", count_chunks(tl_json_at(axes, d), shape[d], &count, err),
                          err));
        dimensions[d] = (tl_icechunk_dimension){.length = (uint64_t)shape[d],
                                                .chunk_count = (uint32_t)count,
                                                .name = name ? tl_arena_copy(arena, name) : NULL};
    }
    node->dimensions = dimensions;
    node->has_names = tl_json_is(names, TL_JSON_ARRAY);
    return TL_OK;
}

static tl_code describe(tl_arena *arena, tl_arena *parsed, tl_icechunk_node *node, tl_error *err)
{
    const tl_json *json;
    int kind = 0;
    TL_TRY(tl_json_parse(parsed, node->metadata.data, (size_t)node->metadata.size, &json, err));
    TL_TRY(tl_json_require(json, TL_NAMES("node_type"), err));
    TL_TRY(tl_json_member_choice(json, "node_type", TL_NAMES("group", "array"), &kind, err));
    node->is_array = kind;
    node->rank = 0;
    return node->is_array ? describe_array(arena, json, node, err) : TL_OK;
}

tl_code tl_icechunk_describe_node(tl_arena *arena, tl_icechunk_node *node, tl_error *err)
{
    tl_arena parsed = {0};
    return tl_arena_check(arena, tl_arena_finish(&parsed, describe(arena, &parsed, node, err), err),
                          err);
}
