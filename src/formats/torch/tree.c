/* Turns the value of a pickle into the tree of a checkpoint. */
#include "formats/torch/torch.h"
#include "formats/tree_nodes.h"

enum { MOST_UNFOLDED = 256, NODE_BYTES = 64, LONGEST_INTEGER = 256 };

typedef struct unfolding {
    tl_arena *arena;
    tl_builder *tensors;
    int64_t bytes_left;
} unfolding;

int64_t tl_torch_unfolded_limit(int64_t size)
{
    return TL_MIB + MOST_UNFOLDED * size;
}

static tl_code spend(unfolding *u, size_t bytes, tl_error *err)
{
    u->bytes_left -= (int64_t)bytes;
    return u->bytes_left >= 0
               ? tl_arena_check(u->arena, TL_OK, err)
               : tl_undecodable(err,
                                "The pickle repeats its values so often that they would take "
                                "over %d times its size",
                                MOST_UNFOLDED);
}

static const tl_json *big_integer(tl_arena *arena, const tl_pickled *value)
{
    unsigned char bytes[LONGEST_INTEGER];
    char text[3 * LONGEST_INTEGER], *digit = text + sizeof text;
    const bool is_negative = value->text[value->count - 1] & 0x80;
    unsigned carry = is_negative;
    for (size_t i = 0; i < value->count; i++, carry >>= 8) {
        carry += (unsigned char)(is_negative ? ~value->text[i] : value->text[i]);
        bytes[i] = (unsigned char)carry;
    }
    for (size_t count = value->count; count;) {
        unsigned rest = 0;
        for (size_t i = count; i-- > 0; rest %= 10) {
            rest = rest << 8 | bytes[i];
            bytes[i] = (unsigned char)(rest / 10);
        }
        *--digit = (char)('0' + rest);
        while (count && !bytes[count - 1]) count--;
    }
    if (is_negative) *--digit = '-';
    return tl_json_scalar(arena, TL_JSON_NUMBER, digit, (size_t)(text + sizeof text - digit));
}

/* NULL for what JSON has no scalar for, and for floats. */
static const tl_json *scalar_of(unfolding *u, const tl_pickled *value)
{
    switch (value->kind) {
    case TL_PICKLED_NONE: return &tl_json_null;
    case TL_PICKLED_BOOL: return tl_json_bool(value->integer);
    case TL_PICKLED_INT: return tl_json_int(u->arena, value->integer);
    case TL_PICKLED_BIG_INT:
        u->bytes_left -= NODE_BYTES * tl_min((int64_t)value->count, LONGEST_INTEGER);
        return value->count <= LONGEST_INTEGER ? big_integer(u->arena, value) : NULL;
    case TL_PICKLED_STRING:
        u->bytes_left -= (int64_t)value->count;
        return tl_is_utf8(value->text, value->count)
                   ? tl_json_scalar(u->arena, TL_JSON_STRING, value->text, value->count)
                   : NULL;
    default: return NULL;
    }
}

static tl_code unfold(unfolding *u, const tl_pickled *value, const char *name, int depth,
                      const tl_json **out, tl_error *err);

/* The dicts of `collections` are calls. Python 2 gives an OrderedDict its pairs as the argument,
 * as Counter does a dict. Otherwise the items are added afterwards. */
static const tl_pickled *entries_of_dict(const tl_pickled *value)
{
    const char *maker = tl_pickled_maker(value);
    const tl_pickled *given = tl_pickled_arg(value, 0);
    if (value->kind == TL_PICKLED_DICT || tl_streq(maker, "collections.defaultdict")) return value;
    if (!tl_streq(maker, "collections.OrderedDict") && !tl_streq(maker, "collections.Counter"))
        return NULL;
    if (!given) return value;
    return !value->count && (given->kind == TL_PICKLED_DICT || given->kind == TL_PICKLED_LIST)
               ? given
               : NULL;
}

/* Side 0 is the key, and 1 the value. */
static const tl_pickled *half_of_entry(const tl_pickled *entries, size_t index, size_t side)
{
    return entries->kind == TL_PICKLED_LIST ? tl_pickled_at(entries->items[index], side)
                                            : entries->items[2 * index + side];
}

static tl_code unfold_dict(unfolding *u, const tl_pickled *entries, const char *name, int depth,
                           const tl_json **out, tl_error *err)
{
    const size_t count = entries->count / (entries->kind == TL_PICKLED_LIST ? 1 : 2);
    tl_json *keys = tl_json_array(u->arena), *pairs = tl_json_array(u->arena);
    for (size_t i = 0; i < count; i++) {
        const tl_pickled *key = half_of_entry(entries, i, 0);
        const bool is_usable = half_of_entry(entries, i, 1) &&
                               (key->kind == TL_PICKLED_STRING || key->kind == TL_PICKLED_INT);
        const tl_json *json = is_usable ? scalar_of(u, key) : NULL;
        TL_TRY(spend(u, NODE_BYTES, err));
        if (!json) {
            *out = tl_tree_object(u->arena, "a dict with a key that is no string or integer");
            return TL_OK;
        }
        tl_json_push(u->arena, keys, json);
    }
    for (size_t i = 0; i < count; i++) {
        const tl_json *key = tl_json_at(keys, i), *node;
        TL_TRY(unfold(u, half_of_entry(entries, i, 1), tl_tree_name(u->arena, name, key), depth + 1,
                      &node, err));
        tl_json_push(u->arena, pairs, tl_tree_pair(u->arena, key, node));
    }
    *out = tl_tree_node(u->arena, "dict", pairs);
    return TL_OK;
}

static tl_code unfold_sequence(unfolding *u, const tl_pickled *value, const char *name, int depth,
                               const tl_json **out, tl_error *err)
{
    tl_json *nodes = tl_json_array(u->arena);
    for (size_t i = 0; i < value->count; i++) {
        const tl_json *node;
        TL_TRY(unfold(u, value->items[i], tl_tree_name(u->arena, name, tl_json_uint(u->arena, i)),
                      depth + 1, &node, err));
        tl_json_push(u->arena, nodes, node);
    }
    *out = tl_tree_node(u->arena, value->kind == TL_PICKLED_LIST ? "list" : "tuple", nodes);
    return TL_OK;
}

static tl_code unfold_leaf(unfolding *u, const tl_pickled *value, const char *name,
                           const tl_json **out, tl_error *err)
{
    const tl_json *scalar = scalar_of(u, value);
    const char *what;
    tl_torch_tensor tensor;
    if (scalar || value->kind == TL_PICKLED_FLOAT) {
        *out =
            scalar ? tl_tree_node(u->arena, "value", scalar) : tl_tree_float(u->arena, value->real);
        return TL_OK;
    }
    const tl_code rc = tl_torch_tensor_of(u->arena, value, &tensor, &what, err);
    if (rc) return tl_wrap(err, rc, "In tensor %s", tl_tensor_name_show(name).text);
    if (value->kind == TL_PICKLED_STRING) what = "text that is not UTF-8";
    if (value->kind == TL_PICKLED_BIG_INT) what = "an integer of over 2,048 bits";
    tensor.name = name;
    if (tensor.dtype) tl_builder_add(u->tensors, &tensor, sizeof tensor);
    *out = tensor.dtype ? tl_tree_tensor(u->arena) : tl_tree_object(u->arena, what);
    return u->tensors->failed ? tl_no_memory(err)
                              : spend(u, strlen(what) + (size_t)tensor.data.size, err);
}

static tl_code unfold(unfolding *u, const tl_pickled *value, const char *name, int depth,
                      const tl_json **out, tl_error *err)
{
    TL_TRY(spend(u, NODE_BYTES + (name ? strlen(name) : 0), err));
    if (depth > TL_DEEPEST_TREE)
        return tl_undecodable(err, "The tree is deeper than the limit of %d, or contains itself",
                              TL_DEEPEST_TREE);
    const tl_pickled *entries = entries_of_dict(value), *first = tl_pickled_arg(value, 0);
    if (entries) return unfold_dict(u, entries, name, depth, out, err);
    if (first && tl_streq(tl_pickled_maker(value), "torch.Size")) value = first;
    if (value->kind == TL_PICKLED_LIST || value->kind == TL_PICKLED_TUPLE)
        return unfold_sequence(u, value, name, depth, out, err);
    if (name) return unfold_leaf(u, value, name, out, err);
    /* A checkpoint is a dict or a list, so anything else becomes the one entry of a dict. */
    const tl_json *key = tl_json_string(u->arena, "data"), *node;
    tl_json *pairs = tl_json_array(u->arena);
    TL_TRY(unfold_leaf(u, value, "data", &node, err));
    tl_json_push(u->arena, pairs, tl_tree_pair(u->arena, key, node));
    *out = tl_json_get(node, "object") ? node : tl_tree_node(u->arena, "dict", pairs);
    return TL_OK;
}

tl_code tl_torch_tree(tl_arena *arena, const tl_torch_file *file, const char *name,
                      tl_builder *tensors, const tl_json **out, tl_error *err)
{
    int64_t size;
    const tl_pickled *value = tl_torch_file_value(file, &size);
    unfolding u = {.arena = arena, .tensors = tensors, .bytes_left = tl_torch_unfolded_limit(size)};
    return tl_arena_check(arena, unfold(&u, value, name, 0, out, err), err);
}
