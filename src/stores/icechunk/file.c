/* The ids of a repository's files, and the header and compression around their FlatBuffers. */
#include <stdio.h>
#include <stdlib.h>
#include <zstd.h>

#include "kv/staleness.h"
#include "stores/icechunk/parts.h"

#define MAGIC                                                                                      \
    "ICE\xF0\x9F\xA7\x8A"                                                                          \
    "CHUNK"
enum { MAGIC_BYTES = 12, VERSION_AT = 36, KIND_AT, COMPRESSION_AT, HEADER_BYTES };
enum { FORMAT_VERSION = 2, UNCOMPRESSED = 0, ZSTANDARD = 1 };

static const char digits[] = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"; /* Crockford's base 32. */

const tl_icechunk_id tl_icechunk_first_snapshot = {
    {0x0b, 0x1c, 0xc8, 0xd6, 0x78, 0x75, 0x80, 0xf0, 0xe3, 0x3a, 0x65, 0x34}};

tl_icechunk_id tl_icechunk_new_id(void)
{
    tl_icechunk_id id;
    memcpy(&id, (uint64_t[]){tl_os_random(), tl_os_random()}, sizeof id);
    return id;
}

int tl_icechunk_by_id(const void *a, const void *b)
{
    return tl_icechunk_id_compare(a, b);
}

tl_icechunk_id_text tl_icechunk_id_show(const tl_icechunk_id *id)
{
    tl_icechunk_id_text shown = {{0}};
    for (size_t i = 0; i < sizeof shown.text - 1; i++) {
        const size_t byte = 5 * i / 8;
        const int pair = id->bytes[byte] << 8 | (byte + 1 < sizeof *id ? id->bytes[byte + 1] : 0);
        shown.text[i] = digits[pair >> (11 - 5 * i % 8) & 31];
    }
    return shown;
}

bool tl_icechunk_id_parse(const char *text, tl_icechunk_id *out)
{
    *out = (tl_icechunk_id){{0}};
    if (strlen(text) != sizeof(tl_icechunk_id_text) - 1 || text[strspn(text, digits)]) return false;
    for (size_t bit = 0; bit < 8 * sizeof *out; bit++)
        if ((strchr(digits, text[bit / 5]) - digits) >> (4 - bit % 5) & 1)
            out->bytes[bit / 8] |= (unsigned char)(128 >> bit % 8);
    return tl_streq(text, tl_icechunk_id_show(out).text);
}

tl_icechunk_path tl_icechunk_path_of(tl_icechunk_file_kind kind, const tl_icechunk_id *id)
{
    static const char *const folders[] = {[TL_ICECHUNK_CHUNK_FILE] = "chunks",
                                          [TL_ICECHUNK_SNAPSHOT_FILE] = "snapshots",
                                          [TL_ICECHUNK_MANIFEST_FILE] = "manifests",
                                          [TL_ICECHUNK_LOG_FILE] = "transactions"};
    tl_icechunk_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folders[kind], tl_icechunk_id_show(id).text);
    return path;
}

tl_code tl_icechunk_open_file(const tl_icechunk *db, const char *path, tl_access access,
                              tl_object **out, tl_error *err)
{
    const tl_staleness *staleness = tl_staleness_current();
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_scope immutable;
    tl_staleness_enter_immutable(&immutable, staleness);
    const tl_code rc = tl_kv_open(db->base, path, access, out, err);
    tl_scope_leave(&immutable);
    tl_scope_switch(scope);
    return rc || *out ? rc : tl_icechunk_damaged(err, "The repository lacks this file");
}

static void release_scratch(void *scratch)
{
    tl_scratch_release(scratch);
}

static tl_code hold_scratch(tl_arena *arena, tl_scratch **out, tl_error *err)
{
    *out = tl_arena_zeroed(arena, sizeof **out);
    return *out ? tl_arena_adopt(arena, *out, release_scratch, err) : tl_no_memory(err);
}

/* Older writers leave the size out of the frame, and it is that of the first alone. */
static tl_code decompress(tl_bytes stored, tl_scratch *space, tl_bytes *out, tl_error *err)
{
    const int64_t plausible = tl_mul_saturated(stored.size, tl_zstd.best_ratio);
    const uint64_t size = ZSTD_getFrameContentSize(stored.data, (size_t)stored.size);
    if (size <= (uint64_t)plausible) {
        TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, (int64_t)size, "Its decoded size", err));
        TL_TRY(tl_scratch_reserve(space, (int64_t)size + 1, 0, err));
        tl_room room = {space->data, (int64_t)size};
        const tl_code rc = tl_zstd.decode(stored, &room, err);
        *out = (tl_bytes){room.data, room.size};
        if (room.size >= 0) return rc;
    }
    return tl_decode_any(&tl_zstd, stored, plausible, TL_LIMIT_METADATA_BYTES, space, out, err);
}

tl_code tl_icechunk_unwrap(tl_arena *arena, tl_icechunk_file_kind kind, tl_bytes file, tl_fb *out,
                           tl_error *err)
{
    const unsigned char *header = (const unsigned char *)file.data;
    if (file.size < HEADER_BYTES || memcmp(header, MAGIC, MAGIC_BYTES) != 0)
        return tl_icechunk_damaged(err, "It is no Icechunk file");
    if (!header[VERSION_AT] || header[VERSION_AT] > FORMAT_VERSION)
        return tl_fail(err, TL_UNIMPLEMENTED, "Version %d of Icechunk's format is not supported",
                       header[VERSION_AT]);
    if (header[KIND_AT] != kind || header[COMPRESSION_AT] > ZSTANDARD)
        return tl_icechunk_damaged(err,
                                   "Its header gives the wrong type or an unknown compression");
    tl_bytes payload = {file.data + HEADER_BYTES, file.size - HEADER_BYTES};
    tl_scratch *space;
    TL_TRY(hold_scratch(arena, &space, err));
    if (header[COMPRESSION_AT] == UNCOMPRESSED) {
        TL_TRY(tl_scratch_reserve(space, payload.size + 1, 0, err));
        payload.data = memcpy(space->data, payload.data, (size_t)payload.size);
    } else {
        const tl_code rc = decompress(payload, space, &payload, err);
        if (rc == TL_FAILED_PRECONDITION) return tl_wrap(err, TL_DATA_LOSS, "It is damaged");
        TL_TRY(rc);
    }
    *out = (tl_fb){.data = payload.data, .size = payload.size};
    return TL_OK;
}

tl_code tl_icechunk_read_object(tl_arena *arena, tl_object *object, tl_bytes *out, tl_error *err)
{
    tl_scratch *space;
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, object->size, "Its size", err));
    TL_TRY(hold_scratch(arena, &space, err));
    TL_TRY(tl_scratch_reserve(space, object->size + 1, 0, err));
    *out = (tl_bytes){space->data, object->size};
    return tl_object_read(object, 0, object->size, space->data, err);
}

tl_code tl_icechunk_read_file(const tl_icechunk *db, tl_arena *arena, tl_icechunk_file_kind kind,
                              const char *path, tl_fb *out, tl_error *err)
{
    tl_object *object;
    tl_arena stored = {0};
    tl_bytes file;
    TL_TRY(tl_icechunk_open_file(db, path, TL_ACCESS_WHOLE, &object, err));
    tl_code rc = tl_icechunk_read_object(&stored, object, &file, err);
    if (!rc) rc = tl_icechunk_unwrap(arena, kind, file, out, err);
    tl_object_release(object);
    tl_arena_free(&stored);
    return rc;
}

static tl_code compress(tl_bytes payload, tl_icechunk_file_kind kind, tl_room *out, tl_error *err)
{
    const int64_t bound = tl_zstd.bound(payload.size);
    char *file = malloc((size_t)(HEADER_BYTES + bound));
    if (!file) return tl_no_memory(err);
    snprintf(file, HEADER_BYTES, MAGIC "tensorlith-%-13.13s", tl_version());
    file[VERSION_AT] = FORMAT_VERSION;
    file[KIND_AT] = (char)kind;
    file[COMPRESSION_AT] = ZSTANDARD;
    tl_room room = {file + HEADER_BYTES, bound};
    const tl_compressor checked = {.ops = &tl_zstd, .level = 3, .with_checksum = true};
    const tl_code rc = tl_zstd.encode(&checked, payload, &room, err);
    if (rc)
        free(file);
    else
        *out = (tl_room){file, HEADER_BYTES + room.size};
    return rc;
}

tl_code tl_icechunk_wrap(tl_fb_builder *builder, tl_fb_ref root, tl_icechunk_file_kind kind,
                         tl_room *out, tl_error *err)
{
    tl_bytes payload;
    *out = (tl_room){0};
    tl_code rc = tl_fb_finish(builder, root, "Ichk", &payload, err);
    if (!rc) rc = compress(payload, kind, out, err);
    free(builder->data);
    *builder = (tl_fb_builder){0};
    return rc;
}

tl_code tl_icechunk_check_text(const char *text, const char *what, tl_error *err)
{
    for (size_t left = strlen(text), length; left; left -= length, text += length)
        if (!(length = tl_utf8_length(text, left)))
            return tl_invalid(err, "In an Icechunk repository, %s must be valid UTF-8", what);
    return TL_OK;
}
