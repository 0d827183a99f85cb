/* Element operations between memory and storage. */
#include "kernel/plane.h"
#include "kernel/simd.h"
#include "kernel/walk.h"
#include "platform/checked.h"
#include "platform/lock.h"

TL_INLINE void swap_one(int size, char *to, const char *from)
{
    uint16_t x16;
    uint32_t x32;
    uint64_t x64;
    if (size == 2) {
        memcpy(&x16, from, 2);
        x16 = __builtin_bswap16(x16);
        memcpy(to, &x16, 2);
    } else if (size == 4) {
        memcpy(&x32, from, 4);
        x32 = __builtin_bswap32(x32);
        memcpy(to, &x32, 4);
    } else {
        memcpy(&x64, from, 8);
        x64 = __builtin_bswap64(x64);
        memcpy(to, &x64, 8);
    }
}

/* An element is `parts` numbers of `size` bytes each. */
TL_INLINE void swap_line_of(int size, int64_t parts, char *restrict to, const char *restrict from,
                            tl_line line)
{
    if (line.to == size * parts && line.from == line.to) {
        for (int64_t i = 0; i < line.count * parts; i++)
            swap_one(size, to + i * size, from + i * size);
        return;
    }
    for (int64_t i = 0; i < line.count; i++)
        for (int64_t p = 0; p < parts; p++)
            swap_one(size, to + i * line.to + p * size, from + i * line.from + p * size);
}

TL_INLINE void swap_line_body(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    switch (op->detail) {
    case 2: swap_line_of(2, op->size / 2, to, from, line); break;
    case 4: swap_line_of(4, op->size / 4, to, from, line); break;
    default: swap_line_of(8, op->size / 8, to, from, line);
    }
}
TL_VECTORISED(swap_line, (const tl_element_op *op, char *to, const char *from, tl_line line),
              (op, to, from, line))

TL_INLINE char narrow(char value, int mask)
{
    return (char)(mask == 1 ? value != 0 : value & mask);
}

TL_INLINE void narrow_line_body(const tl_element_op *op, char *restrict to,
                                const char *restrict from, tl_line line)
{
    const int mask = op->detail;
    if (line.to == 1 && line.from == 1)
        for (int64_t i = 0; i < line.count; i++) to[i] = narrow(from[i], mask);
    else
        for (int64_t i = 0; i < line.count; i++)
            to[i * line.to] = narrow(from[i * line.from], mask);
}
TL_VECTORISED(narrow_line, (const tl_element_op *op, char *to, const char *from, tl_line line),
              (op, to, from, line))

/* Takes the lock for the 64 KiB in which `slot` lies, in place of `held` if that is another. */
static const char *lock_region(const char *held, const char *slot)
{
    const char *region = slot - ((uintptr_t)slot & 0xffff);
    if (held && region != held) tl_unlock(held);
    if (region != held) tl_lock(region);
    return region;
}

/* Threads may read and write one in-memory array at once, and a string must not be freed between
 * being found and being retained. */
static void share_strings(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    tl_string *strings[128];
    for (int64_t done = 0, count; done < line.count; done += count) {
        count = tl_min(line.count - done, TL_COUNT(strings));
        const char *held = NULL;
        for (int64_t i = 0; i < count; i++) {
            const char *slot = from + (done + i) * line.from;
            held = lock_region(held, slot);
            strings[i] = *(tl_string *const *)(const void *)slot;
            if (strings[i]) tl_ref(&strings[i]->refs);
        }
        for (int64_t i = 0; i < count; i++) {
            tl_string **slot = (void *)(to + (done + i) * line.to);
            held = lock_region(held, (char *)slot);
            tl_string_release(*slot);
            *slot = strings[i];
        }
        tl_unlock(held);
    }
}

tl_element_op tl_op_copy(const tl_dtype *dtype)
{
    return (tl_element_op){
        .run = tl_dtype_is_text(dtype) ? share_strings : NULL, .size = dtype->size, .detail = 0};
}

static void store_fields(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    for (int i = 0; i < op->dtype->field_count; i++) {
        const tl_field *f = &op->dtype->fields[i];
        const tl_element_op own = tl_op_store_in(
            f->dtype, tl_field_order((tl_byte_order){.big_endian = true, .fields = op->orders}, i));
        const tl_line within = {.count = f->size / own.size, .to = own.size, .from = own.size};
        tl_plane_run(to + f->offset, from + f->offset, f->rank ? line : within,
                     f->rank ? within : line, &own);
    }
}

tl_element_op tl_op_store_in(const tl_dtype *dtype, tl_byte_order order)
{
    if (dtype->bits < 8)
        return (tl_element_op){.run = narrow_line, .size = 1, .detail = (1 << dtype->bits) - 1};
    if (!order.big_endian || dtype->size == 1 || dtype->kind == TL_KIND_BYTE)
        return tl_op_copy(dtype);
    if (dtype->kind == TL_KIND_STRUCT)
        return (tl_element_op){.run = store_fields,
                               .size = dtype->size,
                               .detail = 0,
                               .dtype = dtype,
                               .orders = order.fields};
    return (tl_element_op){.run = swap_line,
                           .size = dtype->size,
                           .detail = dtype->kind == TL_KIND_UTF32 ? 4 : tl_dtype_part(dtype)->size};
}

tl_element_op tl_op_store(const tl_dtype *dtype, bool swap)
{
    return tl_op_store_in(dtype, (tl_byte_order){swap});
}
