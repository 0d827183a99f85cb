/* Keeps a range of each number's bits, and packs those without gaps. */
#include "compress/bit_stream.h"
#include "compress/stages.h"
#include "kernel/bits.h"

enum { NO_PADDING_BYTE, PADDING_FIRST, PADDING_LAST };

typedef struct packing {
    const tl_dtype *part; /* A complex number has two. */
    int64_t count;
    int first, width, padding;
} packing;

static int64_t packed_size(const packing *p)
{
    return tl_ceil_div(p->count * p->width, 8) + (p->padding != NO_PADDING_BYTE);
}

static char padding_bits(const packing *p)
{
    return (char)(-(p->count * p->width) & 7);
}

static int64_t bound(const tl_compressor *self, int64_t size)
{
    return packed_size(self->detail);
}

static bool keeps_narrow_type(const packing *p)
{
    return p->width == p->part->bits && p->width < 8;
}

static void pack_numbers(const packing *p, char *to, const char *from)
{
    for (int64_t i = 0, at = 0; i < p->count; i++, from += p->part->size) {
        uint64_t value = 0;
        memcpy(&value, from, (size_t)p->part->size);
        value = value >> p->first & tl_low_bits(p->width);
        for (int left = p->width; left;) {
            const int step = (int)tl_min(left, 8 - at % 8);
            to[at / 8] = (char)((unsigned char)to[at / 8] | (value << at % 8 & 0xff));
            value >>= step;
            left -= step;
            at += step;
        }
    }
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const packing *p = self->detail;
    if (in.size != p->count * p->part->size)
        return tl_invalid(err, "packbits must get the elements of a whole chunk");
    out->size = packed_size(p);
    memset(out->data, 0, (size_t)out->size);
    if (p->padding) out->data[p->padding == PADDING_LAST ? out->size - 1 : 0] = padding_bits(p);
    char *to = out->data + (p->padding == PADDING_FIRST);
    if (keeps_narrow_type(p))
        tl_pack_bits(p->width, to, in.data, p->count);
    else
        pack_numbers(p, to, in.data);
    return TL_OK;
}

static void unpack_numbers(const packing *p, char *to, tl_bit_stream from)
{
    const uint64_t sign =
        p->part->kind == TL_KIND_INT ? (uint64_t)1 << (p->first + p->width - 1) : 0;
    for (int64_t i = 0; i < p->count; i++, to += p->part->size) {
        uint64_t value = tl_bits_take(&from, p->width) << p->first;
        value = ((value ^ sign) - sign) & tl_low_bits(p->part->bits);
        memcpy(to, &value, (size_t)p->part->size);
    }
}

static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const packing *p = self->detail;
    if (in.size != packed_size(p) ||
        (p->padding && in.data[p->padding == PADDING_LAST ? in.size - 1 : 0] != padding_bits(p)))
        return tl_stage_damaged("packbits", err);
    if (p->count * p->part->size > out->size) return tl_out_of_room("packbits", out, err);
    out->size = p->count * p->part->size;
    const int64_t skipped = p->padding == PADDING_FIRST;
    if (keeps_narrow_type(p))
        tl_unpack_bits(p->width, out->data, in.data + skipped, 0, p->count);
    else
        unpack_numbers(p, out->data, (tl_bit_stream){.bytes = in, .position = 8 * skipped});
    return TL_OK;
}

tl_code tl_make_packed_bits(tl_arena *arena, const tl_chunk_form *form, const tl_json *options,
                            tl_compressor *out, tl_error *err)
{
    static const tl_compressor_ops ops = {.name = "packbits",
                                          .bound_for = bound,
                                          .encode = encode,
                                          .decode_for = decode,
                                          .best_ratio = 64};
    const tl_dtype *dtype = form->type.dtype;
    packing *p = tl_arena_zeroed(arena, sizeof *p);
    if (!p) return tl_no_memory(err);
    /* Narrow complex numbers are structs of two floats. */
    const bool is_pair = dtype->field_count == 2 && dtype->size == 2 * dtype->fields->dtype->size &&
                         dtype->fields[0].dtype == dtype->fields[1].dtype;
    p->part = is_pair ? dtype->fields->dtype : tl_dtype_part(dtype);
    if (p->part->kind > TL_KIND_FLOAT)
        return tl_invalid(err, "packbits does not take the type %s", dtype->name);
    p->count = tl_product(form->rank, form->shape, dtype->size / p->part->size);
    if (p->count > TL_MAX_SCRATCH) return tl_invalid(err, "The chunk is too large to pack");
    int64_t first = 0, last = p->part->bits - 1;
    TL_TRY(tl_json_member_int(options, "first_bit", 0, last, &first, err));
    TL_TRY(tl_json_member_int(options, "last_bit", first, last, &last, err));
    p->first = (int)first;
    p->width = (int)(last - first + 1);
    *out = (tl_compressor){.ops = &ops, .detail = p};
    return tl_json_member_choice(options, "padding_encoding",
                                 TL_NAMES("none", "first_byte", "last_byte"), &p->padding, err);
}
