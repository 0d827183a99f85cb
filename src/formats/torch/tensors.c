/* Recognises the calls with which a pickle would rebuild a tensor or a NumPy array. */
#include <inttypes.h>

#include "formats/torch/torch.h"
#include "formats/zarr/zarr.h"

enum { MOST_WRAPPERS = 4, MOST_EXPANDED = 1024 };
#define ALWAYS_ALLOWED (64 * TL_MIB)

static const tl_dtype *number_type(const char *name)
{
    const tl_dtype *dtype = tl_dtype_find(name);
    /* PyTorch does not say how its narrow integers are stored. */
    if (!dtype || dtype->kind > TL_KIND_COMPLEX) return NULL;
    return dtype->kind == TL_KIND_BOOL || dtype->bits >= 8 ? dtype : NULL;
}

const tl_dtype *tl_torch_dtype(const tl_pickled *global)
{
    const char *name = tl_pickled_global(global);
    return tl_starts_with(name, "torch.") ? number_type(name + strlen("torch.")) : NULL;
}

static const tl_dtype *storage_type(const char *name)
{
    static const char *const types[][2] = {
        {"UntypedStorage", "uint8"},
        {"BoolStorage", "bool"},
        {"ByteStorage", "uint8"},
        {"CharStorage", "int8"},
        {"ShortStorage", "int16"},
        {"IntStorage", "int32"},
        {"LongStorage", "int64"},
        {"HalfStorage", "float16"},
        {"BFloat16Storage", "bfloat16"},
        {"FloatStorage", "float32"},
        {"DoubleStorage", "float64"},
        {"ComplexFloatStorage", "complex64"},
        {"ComplexDoubleStorage", "complex128"},
        {"QInt8Storage", "int8"},
        {"QUInt8Storage", "uint8"},
        {"QInt32Storage", "int32"},
    };
    for (size_t i = 0; i < TL_COUNT(types) && tl_starts_with(name, "torch."); i++)
        if (tl_streq(strrchr(name, '.') + 1, types[i][0])) return tl_dtype_find(types[i][1]);
    return NULL;
}

/* ("storage", class, key, device, elements), and in the legacy layout None or (key, offset, size).
 */
bool tl_torch_storage_of(const tl_pickled *value, tl_torch_storage *out)
{
    const tl_pickled *id = tl_pickled_is(value, TL_PICKLED_PERSISTENT) ? value->args : NULL,
                     *view = tl_pickled_at(id, 5);
    *out = (tl_torch_storage){.key = tl_pickled_string(tl_pickled_at(id, 2)),
                              .dtype = storage_type(tl_pickled_global(tl_pickled_at(id, 1)))};
    return tl_streq(tl_pickled_string(tl_pickled_at(id, 0)), "storage") && out->key && out->dtype &&
           tl_pickled_count(tl_pickled_at(id, 4), &out->count) &&
           (!tl_pickled_length(view) || tl_pickled_count(tl_pickled_at(view, 1), &out->offset));
}

/* Each byte has two numbers of four bits, so the last dimension doubles, as it does in a save. */
static bool unpack_pairs(tl_torch_tensor *t, int64_t *shape, const int64_t *strides)
{
    int64_t stride = 1;
    for (int d = t->rank; d-- > 0; stride = tl_mul_saturated(stride, shape[d]))
        if (shape[d] > 1 && strides[d] != stride) return false;
    if (!t->rank) return false;
    shape[t->rank - 1] *= 2;
    t->dtype = tl_dtype_find("float4_e2m1fn");
    t->packed_bits = 4;
    return true;
}

/* (storage, offset, shape, strides, requires_grad, hooks), then in version 3 the type, and then
 * perhaps flags. */
static tl_code read_tensor(tl_arena *arena, const tl_pickled *call, bool is_typed,
                           tl_torch_tensor *out, const char **what, tl_error *err)
{
    const tl_pickled *type = tl_pickled_arg(call, 6), *flags = tl_pickled_arg(call, 6 + is_typed);
    int64_t shape[TL_MAX_RANK], strides[TL_MAX_RANK], offset;
    tl_torch_storage storage;
    tl_torch_tensor t = {.rank = -1};
    *what = "a tensor whose storage is of an unknown kind";
    if (!tl_torch_storage_of(tl_pickled_arg(call, 0), &storage)) return TL_OK;
    if (!tl_pickled_count(tl_pickled_arg(call, 1), &offset) ||
        !tl_pickled_counts(tl_pickled_arg(call, 2), &t.rank, shape) ||
        !tl_pickled_counts(tl_pickled_arg(call, 3), &t.rank, strides))
        return tl_undecodable(
            err, "Its offset, shape or strides are invalid, or it has over %d dimensions",
            TL_MAX_RANK);
    *what = "a tensor that is yet to be conjugated or negated";
    if (tl_pickled_is(flags, TL_PICKLED_DICT) && flags->count) return TL_OK;
    t.dtype = is_typed ? tl_torch_dtype(type) : storage.dtype;
    const int size = t.dtype ? t.dtype->size : 1;
    if (!t.dtype && !(tl_streq(tl_pickled_global(type), "torch.float4_e2m1fn_x2") &&
                      unpack_pairs(&t, shape, strides))) {
        *what = tl_arena_printf(arena, "a tensor of the type %s", tl_pickled_global(type));
        return TL_OK;
    }
    for (int d = 0; d < t.rank; d++) strides[d] = tl_mul_saturated(strides[d], size);
    t.shape = tl_keep_extents(arena, t.rank, shape);
    t.strides = t.packed_bits ? NULL : tl_keep_extents(arena, t.rank, strides);
    t.storage = storage.key;
    t.offset = tl_mul_saturated(offset + storage.offset, size);
    *out = t;
    return tl_arena_check(arena, TL_OK, err);
}

/* Protocol 2 has no opcode for bytes, so they are the text that has them as its characters. */
static bool bytes_of(tl_arena *arena, const tl_pickled *value, tl_bytes *out)
{
    const char *maker = tl_pickled_maker(value);
    const tl_pickled *text = tl_pickled_arg(value, 0);
    *out = (tl_bytes){"", 0};
    if (tl_pickled_is(value, TL_PICKLED_BYTES) || tl_pickled_is(value, TL_PICKLED_STRING)) {
        *out = (tl_bytes){value->text, (int64_t)value->count};
        return true;
    }
    if (tl_streq(maker, "__builtin__.bytes")) return !text;
    if (!tl_streq(maker, "_codecs.encode") || !tl_pickled_is(text, TL_PICKLED_STRING) ||
        !tl_streq(tl_pickled_string(tl_pickled_arg(value, 1)), "latin1"))
        return false;
    char *bytes = tl_arena_array(arena, text->count + 1, 1);
    const unsigned char *at = (const unsigned char *)text->text, *end = at + text->count;
    for (out->data = bytes; bytes && at < end; at += 1 + (*at >= 0x80)) {
        if (*at >= 0x80 && ((*at & 0xfe) != 0xc2 || (at[1] & 0xc0) != 0x80)) return false;
        bytes[out->size++] = (char)(*at < 0x80 ? *at : *at << 6 | (at[1] & 0x3f));
    }
    return bytes;
}

/* numpy.dtype("f4", ...), whose state has the byte order. */
static bool set_numpy_type(tl_arena *arena, const tl_pickled *type, tl_torch_tensor *t)
{
    if (!tl_streq(tl_pickled_maker(type), "numpy.dtype")) return false;
    const char *code = tl_pickled_string(tl_pickled_arg(type, 0)),
               *order = tl_pickled_string(tl_pickled_at(type->state, 1));
    tl_zarr_type found;
    if (!code || !order || !*code || !strchr("biufc", *code)) return false;
    const tl_json *spelling =
        tl_json_string(arena, tl_arena_printf(arena, "%.1s%.8s", order, code));
    if (!spelling || tl_zarr2_type_from_json(arena, spelling, &found, &(tl_error){0})) return false;
    t->dtype = found.dtype;
    t->byte_order = found.order;
    return true;
}

/* `function` is one of NumPy's own, in whichever module its version has it. */
static tl_code read_numpy(tl_arena *arena, const tl_pickled *call, const char *function,
                          tl_torch_tensor *out, const char **what, tl_error *err)
{
    const tl_pickled *shape = NULL, *type, *data, *state = call->state;
    int64_t extents[TL_MAX_RANK];
    tl_torch_tensor t = {.rank = -1};
    if (tl_streq(function, "scalar")) {
        type = tl_pickled_arg(call, 0);
        data = tl_pickled_arg(call, 1);
        t.rank = 0;
    } else if (tl_streq(function, "_frombuffer") && !tl_pickled_arg(call, 4)) {
        data = tl_pickled_arg(call, 0);
        type = tl_pickled_arg(call, 1);
        shape = tl_pickled_arg(call, 2);
        t.is_fortran = tl_streq(tl_pickled_string(tl_pickled_arg(call, 3)), "F");
    } else if (tl_streq(function, "_reconstruct") && tl_pickled_length(state) == 5) {
        shape = state->items[1];
        type = state->items[2];
        t.is_fortran = state->items[3]->kind <= TL_PICKLED_INT && state->items[3]->integer;
        data = state->items[4];
    } else {
        return TL_OK;
    }
    *what = "a NumPy array of something else than numbers";
    if (!set_numpy_type(arena, type, &t)) return TL_OK;
    if ((shape && !tl_pickled_counts(shape, &t.rank, extents)) || t.rank < 0 ||
        !bytes_of(arena, data, &t.data) ||
        t.data.size != tl_product(t.rank, extents, t.dtype->size))
        return tl_undecodable(err, "Its bytes do not fit its shape");
    t.shape = tl_keep_extents(arena, t.rank, extents);
    *out = t;
    return tl_arena_check(arena, TL_OK, err);
}

static const char *describe_other(tl_arena *arena, const tl_pickled *value)
{
    const char *maker = tl_pickled_maker(value);
    if (tl_streq(maker, "copy_reg._reconstructor") || tl_streq(maker, "copyreg._reconstructor"))
        maker = tl_pickled_global(tl_pickled_arg(value, 0));
    if (value->kind == TL_PICKLED_GLOBAL) return value->text;
    if (value->kind == TL_PICKLED_SET || tl_streq(maker, "__builtin__.set")) return "a set";
    if (value->kind == TL_PICKLED_BYTES || tl_streq(maker, "_codecs.encode"))
        return "a bytes object";
    if (value->kind == TL_PICKLED_PERSISTENT) return "a storage";
    return *maker ? tl_arena_printf(arena, "an object made by %s", maker) : "an object";
}

tl_code tl_torch_tensor_of(tl_arena *arena, const tl_pickled *value, tl_torch_tensor *out,
                           const char **what, tl_error *err)
{
    tl_pickled inner;
    *out = (tl_torch_tensor){0};
    *what = describe_other(arena, value);
    for (int i = 0; i < MOST_WRAPPERS; i++) {
        const char *maker = tl_pickled_maker(value);
        if (tl_starts_with(maker, "numpy.core.") || tl_starts_with(maker, "numpy._core."))
            return read_numpy(arena, value, strrchr(maker, '.') + 1, out, what, err);
        const int version = tl_name_index(TL_NAMES("torch._utils._rebuild_tensor",
                                                   "torch._utils._rebuild_tensor_v2",
                                                   "torch._utils._rebuild_tensor_v3"),
                                          maker);
        if (version >= 0) return read_tensor(arena, value, version == 2, out, what, err);
        if (tl_starts_with(maker, "torch._utils._rebuild_parameter")) {
            value = tl_pickled_arg(value, 0);
            continue;
        }
        /* (function, class, arguments, attributes). A subclass may mean anything by its elements.
         */
        if (!tl_streq(maker, "torch._tensor._rebuild_from_type_v2")) break;
        const char *class_name = tl_pickled_global(tl_pickled_arg(value, 1));
        if (!tl_streq(class_name, "torch.Tensor")) {
            *what = tl_arena_printf(arena, "a tensor of the class %s", class_name);
            break;
        }
        inner = (tl_pickled){.kind = TL_PICKLED_CALL,
                             .callable = tl_pickled_arg(value, 0),
                             .args = tl_pickled_arg(value, 2)};
        value = &inner;
    }
    return TL_OK;
}

tl_code tl_torch_check_expansion(int64_t bytes, int64_t file_size, tl_error *err)
{
    if (bytes <= tl_max(ALWAYS_ALLOWED, tl_mul_saturated(file_size, MOST_EXPANDED))) return TL_OK;
    return tl_undecodable(
        err, "Its tensors claim %" PRId64 " bytes, which is over %d times what is stored", bytes,
        MOST_EXPANDED);
}
