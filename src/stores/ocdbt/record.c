/* What all of OCDBT's records are made of: numbers, a table of paths, and the wrapping around them.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "kv/kv.h"
#include "platform/bytes.h"
#include "stores/ocdbt/format.h"

enum { MAGIC_SIZE = 4, HEADER_SIZE = 14, CHECKSUM_SIZE = 4 };

int tl_ocdbt_compare(tl_bytes a, tl_bytes b)
{
    const int order = memcmp(a.data, b.data, (size_t)tl_min(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

int64_t tl_ocdbt_common_length(tl_bytes a, tl_bytes b)
{
    int64_t length = 0;
    while (length < a.size && length < b.size && a.data[length] == b.data[length]) length++;
    return length;
}

uint64_t tl_ocdbt_take(tl_ocdbt_cursor *in, int width)
{
    uint64_t value = 0;
    if (width && !in->failed && in->end - in->at >= width) {
        memcpy(&value, in->at, (size_t)width);
        in->at += width;
        return value;
    }
    for (int shift = 0; !width && !in->failed && in->at < in->end; shift += 7) {
        const uint64_t byte = (unsigned char)*in->at++;
        if (shift == 63 && byte > 1) break;
        value |= (byte & 127) << shift;
        if (byte < 128) return value;
    }
    in->failed = true;
    return 0;
}

void tl_ocdbt_put(tl_builder *out, uint64_t value, int width)
{
    unsigned char bytes[10];
    size_t size = 0;
    if (width) {
        tl_builder_add(out, &value, (size_t)width);
        return;
    }
    for (; value > 127; value >>= 7) bytes[size++] = (unsigned char)(value | 128);
    bytes[size++] = (unsigned char)value;
    tl_builder_add(out, bytes, size);
}

tl_ocdbt_cursor tl_ocdbt_column(tl_ocdbt_cursor *in, uint64_t count, int width)
{
    const tl_ocdbt_cursor start = *in;
    for (; count && !in->failed; count--) tl_ocdbt_take(in, width);
    return start;
}

const char *tl_ocdbt_take_texts(tl_ocdbt_cursor *in, tl_ocdbt_cursor lengths, uint64_t count)
{
    const char *start = in->at;
    for (; count && !in->failed; count--) {
        const uint64_t length = tl_ocdbt_take(&lengths, TL_VARINT);
        in->failed = length > (uint64_t)(in->end - in->at);
        if (!in->failed) in->at += length;
    }
    return start;
}

static tl_code malformed(tl_error *err)
{
    return tl_ocdbt_damaged(err, "It ends too soon, or holds a malformed number");
}

tl_code tl_ocdbt_expect_end(const tl_ocdbt_cursor *in, tl_error *err)
{
    if (in->failed) return malformed(err);
    return in->at == in->end ? TL_OK : tl_ocdbt_damaged(err, "It has bytes past its end");
}

tl_code tl_ocdbt_unwrap(tl_bytes stored, const char magic[static 4], tl_scratch *space,
                        tl_ocdbt_cursor *body, tl_error *err)
{
    if (stored.size < HEADER_SIZE + CHECKSUM_SIZE)
        return tl_ocdbt_damaged(err, "It holds only %" PRId64 " bytes", stored.size);
    *body = (tl_ocdbt_cursor){.at = stored.data + MAGIC_SIZE,
                              .end = stored.data + stored.size - CHECKSUM_SIZE};
    if (memcmp(stored.data, magic, MAGIC_SIZE) != 0)
        return tl_ocdbt_damaged(err, "It does not start with the right magic number");
    const uint64_t length = tl_ocdbt_take(body, 8);
    if (length != (uint64_t)stored.size)
        return tl_ocdbt_damaged(err, "It holds %" PRId64 " bytes, but its header says %" PRIu64,
                                stored.size, length);
    const uint32_t expected = tl_load_le32(body->end),
                   actual = tl_crc32c.checksum((tl_bytes){stored.data, body->end - stored.data});
    if (actual != expected)
        return tl_ocdbt_damaged(err, "Its CRC-32C checksum is %08x, but should be %08x", actual,
                                expected);
    const uint64_t version = tl_ocdbt_take(body, TL_VARINT),
                   method = tl_ocdbt_take(body, TL_VARINT);
    if (body->failed) return malformed(err);
    if (version || method > 1)
        return tl_fail(err, TL_UNIMPLEMENTED, "Its %s is %" PRIu64 ", which is too new to be read",
                       version ? "format version" : "compression format",
                       version ? version : method);
    if (!method) return TL_OK;
    tl_bytes plain;
    const tl_code rc = tl_decode_any(&tl_zstd, (tl_bytes){body->at, body->end - body->at},
                                     INT64_MAX, TL_LIMIT_METADATA_BYTES, space, &plain, err);
    if (rc == TL_FAILED_PRECONDITION) return tl_wrap(err, TL_DATA_LOSS, "Cannot decompress it");
    if (!rc) *body = (tl_ocdbt_cursor){.at = plain.data, .end = plain.data + plain.size};
    return rc;
}

tl_code tl_ocdbt_wrap(const tl_ocdbt_config *config, const char magic[static 4], tl_builder *body,
                      tl_builder *out, tl_error *err)
{
    const tl_bytes plain = {body->data, (int64_t)body->length};
    tl_room content = {body->data, plain.size};
    tl_scratch space = {0};
    tl_code rc = body->failed ? tl_no_memory(err) : TL_OK;
    if (!rc && config->compressed) {
        const int64_t bound = tl_zstd.bound(plain.size);
        rc = tl_scratch_reserve(&space, bound, 0, err);
        content = (tl_room){space.data, bound};
        if (!rc)
            rc =
                tl_zstd.encode(&(tl_compressor){.level = (int)config->level}, plain, &content, err);
    }
    if (!rc) {
        tl_builder_add(out, magic, MAGIC_SIZE);
        tl_ocdbt_put(out, (uint64_t)(HEADER_SIZE + content.size + CHECKSUM_SIZE), 8);
        tl_ocdbt_put(out, 0, TL_VARINT);
        tl_ocdbt_put(out, config->compressed, TL_VARINT);
        tl_builder_add(out, content.data, (size_t)content.size);
        tl_ocdbt_put(out, tl_crc32c.checksum((tl_bytes){out->data, (int64_t)out->length}), 4);
    }
    tl_scratch_release(&space);
    free(body->data);
    return !rc && out->failed ? tl_no_memory(err) : rc;
}

tl_code tl_ocdbt_charge(int64_t *memory, uint64_t count, int64_t size, tl_error *err)
{
    if (count > (uint64_t)((TL_GIB - *memory) / size))
        return tl_ocdbt_damaged(err, "It would take more than 1 GiB of memory");
    *memory += (int64_t)count * size;
    return TL_OK;
}

tl_code tl_ocdbt_take_paths(tl_arena *arena, tl_ocdbt_cursor *in, const tl_ocdbt_location *from,
                            tl_ocdbt_paths *out, int64_t *memory, tl_error *err)
{
    const uint64_t count = tl_ocdbt_take(in, TL_VARINT), inherited = (uint64_t)from->base_length;
    tl_ocdbt_cursor shared_lengths = tl_ocdbt_column(in, count ? count - 1 : 0, TL_VARINT);
    tl_ocdbt_cursor own_lengths = tl_ocdbt_column(in, count, TL_VARINT);
    tl_ocdbt_cursor base_lengths = tl_ocdbt_column(in, count, TL_VARINT);
    const char *text = tl_ocdbt_take_texts(in, own_lengths, count), *previous = from->path;
    if (in->failed) return malformed(err);
    TL_TRY(tl_ocdbt_charge(memory, count, sizeof *out->items + 16, err));
    *out = (tl_ocdbt_paths){count, tl_arena_array(arena, count, sizeof *out->items)};
    if (!out->items) return tl_no_memory(err);
    for (uint64_t i = 0, length = 0; i < count; i++) {
        const uint64_t shared = i ? tl_ocdbt_take(&shared_lengths, TL_VARINT) : 0,
                       own = tl_ocdbt_take(&own_lengths, TL_VARINT),
                       base = tl_ocdbt_take(&base_lengths, TL_VARINT);
        if (shared > length || base > shared + own || inherited + shared + own >= TL_MAX_KEY ||
            memchr(text, 0, own))
            return tl_ocdbt_damaged(err, "The path of a data file is malformed or too long");
        length = shared + own;
        TL_TRY(tl_ocdbt_charge(memory, inherited + length, 1, err));
        char *path = tl_arena_zeroed(arena, inherited + length + 1);
        if (!path) return tl_no_memory(err);
        memcpy(tl_put_bytes(path, previous, inherited + shared), text, own);
        out->items[i] =
            (tl_ocdbt_location){.path = path, .base_length = (int64_t)(inherited + base)};
        previous = path;
        text += own;
    }
    return TL_OK;
}

tl_code tl_ocdbt_make_location(const tl_ocdbt_paths *paths, uint64_t id, uint64_t offset,
                               uint64_t size, tl_ocdbt_location *out, tl_error *err)
{
    if (id >= paths->count)
        return tl_ocdbt_damaged(err, "It refers to a data file that is not in its table");
    if (offset > INT64_MAX || size > INT64_MAX - offset)
        return tl_ocdbt_damaged(err, "It refers to an impossible range of a data file");
    *out = paths->items[id];
    out->offset = (int64_t)offset;
    out->size = (int64_t)size;
    return TL_OK;
}

/* By the base, then by the rest. Nowhere is the empty path. */
static int by_path(const void *first, const void *second)
{
    const tl_ocdbt_location *a = first, *b = second;
    const char *x = a->path ? a->path : "", *y = b->path ? b->path : "";
    const int order =
        tl_ocdbt_compare((tl_bytes){x, a->base_length}, (tl_bytes){y, b->base_length});
    return order || x == y ? order : strcmp(x, y);
}

static tl_bytes text_of(const tl_ocdbt_location *location)
{
    return location->path ? (tl_bytes){location->path, (int64_t)strlen(location->path)}
                          : (tl_bytes){"", 0};
}

/* What is shared may reach past a base only if the two have the same. */
static int64_t shared_length(const tl_ocdbt_paths *paths, size_t index)
{
    if (!index) return 0;
    const tl_ocdbt_location *a = &paths->items[index - 1], *b = a + 1;
    const int64_t common = tl_ocdbt_common_length(text_of(a), text_of(b));
    return a->base_length == b->base_length
               ? common
               : tl_min(common, tl_min(a->base_length, b->base_length));
}

void tl_ocdbt_put_paths(tl_builder *out, tl_ocdbt_paths *paths)
{
    tl_ocdbt_location *items = paths->items;
    size_t count = 0;
    qsort(items, paths->count, sizeof *items, by_path);
    for (size_t i = 0; i < paths->count; i++)
        if (!count || by_path(&items[count - 1], &items[i])) items[count++] = items[i];
    paths->count = count;
    tl_ocdbt_put(out, count, TL_VARINT);
    for (size_t i = 1; i < count; i++)
        tl_ocdbt_put(out, (uint64_t)shared_length(paths, i), TL_VARINT);
    for (size_t i = 0; i < count; i++)
        tl_ocdbt_put(out, (uint64_t)(text_of(&items[i]).size - shared_length(paths, i)), TL_VARINT);
    for (size_t i = 0; i < count; i++) tl_ocdbt_put(out, (uint64_t)items[i].base_length, TL_VARINT);
    for (size_t i = 0; i < count; i++)
        tl_builder_put(out, text_of(&items[i]).data + shared_length(paths, i));
}

uint64_t tl_ocdbt_path_id(const tl_ocdbt_paths *paths, const tl_ocdbt_location *location)
{
    const tl_ocdbt_location *found =
        bsearch(location, paths->items, paths->count, sizeof *location, by_path);
    return (uint64_t)(found - paths->items);
}
