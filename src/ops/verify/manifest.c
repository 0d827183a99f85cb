/* Reads and writes one manifest. It is text:
 *
 *     tensorlith manifest 1
 *     HASH SIZE KEY            for each key, escaped as in a URL
 *     HASH                     of all the lines before
 *
 * A hash is the CRC-64 that xz uses, in 16 hexadecimal digits.
 */
#include "ops/verify/manifest.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdlib.h>

#include "platform/lock.h"

#define TITLE "tensorlith manifest "
#define PIECE_BYTES (8 * TL_MIB)
enum { VERSION = 1, HASH_DIGITS = 16 };

static uint64_t extend_hash(uint64_t hash, const char *data, size_t size)
{
    return crc64_ecma_refl(hash, (const unsigned char *)data, size);
}

tl_code tl_digest_of(tl_stored stored, tl_digest *out, tl_error *err)
{
    tl_scratch space = {0};
    tl_code rc = TL_OK;
    *out = (tl_digest){stored.size, 0};
    for (int64_t at = 0; !rc && at < stored.size; at += PIECE_BYTES) {
        const int64_t size = tl_min(PIECE_BYTES, stored.size - at);
        const char *data;
        rc = tl_stored_get(stored, at, size, &space, &data, err);
        if (!rc) out->hash = extend_hash(out->hash, data, (size_t)size);
        if (!rc) rc = tl_work_check(err);
    }
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_manifest_add(tl_table *manifest, const char *key, tl_digest digest, tl_error *err)
{
    tl_digest *copy = malloc(sizeof *copy);
    if (!copy) return tl_no_memory(err);
    *copy = digest;
    tl_lock(manifest);
    tl_entry *entry = tl_table_insert(manifest, key, strlen(key));
    void *unused = entry ? entry->value : copy;
    if (entry) entry->value = copy;
    tl_unlock(manifest);
    free(unused);
    return entry ? TL_OK : tl_no_memory(err);
}

bool tl_manifest_find(const tl_table *manifest, const char *key, tl_digest *out)
{
    tl_lock(manifest);
    const tl_entry *entry = tl_table_find(manifest, key, strlen(key));
    if (entry && out) *out = *(const tl_digest *)entry->value;
    tl_unlock(manifest);
    return entry;
}

static tl_code damaged(const char *cause, tl_error *err)
{
    return tl_fail(err, TL_DATA_LOSS,
                   "The manifest is damaged: %s. Restore it, or delete it and record again", cause);
}

/* Reads digits and the character `after` them, and moves on. */
static bool take_number(char **at, unsigned base, char after, uint64_t *out)
{
    const char *start = *at;
    *out = 0;
    for (int digit; (digit = tl_hex_digit(**at)) >= 0 && (unsigned)digit < base; ++*at) {
        if (*out > (UINT64_MAX - (unsigned)digit) / base) return false;
        *out = *out * base + (unsigned)digit;
    }
    return *at > start && *(*at)++ == after;
}

static tl_code parse_line(char *line, tl_table *manifest, tl_error *err)
{
    uint64_t hash, size;
    const char *key;
    if (!take_number(&line, 16, ' ', &hash) || !take_number(&line, 10, ' ', &size) ||
        size > INT64_MAX)
        return damaged("a line lacks its hash or size", err);
    tl_arena arena = {0};
    tl_code rc = tl_url_decode(&arena, line, &key, err);
    if (rc == TL_INVALID_ARGUMENT) rc = damaged("a key is badly escaped", err);
    if (!rc) rc = tl_manifest_add(manifest, key, (tl_digest){(int64_t)size, hash}, err);
    return tl_arena_finish(&arena, rc, err);
}

/* Git and editors add a byte-order mark and carriage returns, and change how a file ends. Keys have
 * theirs escaped. The text may grow by one byte. Returns its new size. */
static size_t undo_editors(char *text, size_t size)
{
    size_t kept = 0;
    for (size_t i = tl_starts_with(text, "\xef\xbb\xbf") ? 3 : 0; i < size; i++)
        if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
    while (kept && (text[kept - 1] == '\n' || text[kept - 1] == ' ')) kept--;
    text[kept++] = '\n';
    text[kept] = '\0';
    return kept;
}

/* The text is terminated, and is cut into lines where it lies. */
static tl_code parse(char *text, size_t size, tl_table *manifest, tl_error *err)
{
    uint64_t version, hash;
    char *at = tl_starts_with(text, TITLE) ? text + strlen(TITLE) : NULL;
    /* The file may be any other of the caller's, so they are not told to delete it. */
    if (!at || !take_number(&at, 10, '\n', &version) || !version)
        return tl_fail(err, TL_DATA_LOSS, "It is not a manifest, or its first line is damaged");
    if (version > VERSION)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The manifest has version %" PRIu64 ", but this tensorlith reads only %d",
                       version, VERSION);
    if (text + size - at <= HASH_DIGITS) return damaged("it is cut short", err);
    char *end = text + size - HASH_DIGITS - 1, *last = end;
    if (end[-1] != '\n' || !take_number(&last, 16, '\n', &hash) || last != text + size ||
        hash != extend_hash(0, text, (size_t)(end - text)))
        return damaged("it does not match its own hash", err);
    while (at < end) {
        char *newline = memchr(at, '\n', (size_t)(end - at));
        *newline = '\0';
        TL_TRY(parse_line(at, manifest, err));
        at = newline + 1;
    }
    return TL_OK;
}

tl_code tl_manifest_load(const tl_kvstore *store, const char *key, tl_table *manifest, bool *found,
                         tl_error *err)
{
    tl_object *object;
    tl_scratch text = {0};
    tl_code rc = tl_kv_open(store, key, TL_ACCESS_WHOLE, &object, err);
    *found = object;
    if (object) {
        rc = tl_scratch_reserve(&text, tl_add_saturated(object->size, 2), 0, err);
        if (!rc && object->size) rc = tl_object_read(object, 0, object->size, text.data, err);
        if (!rc) text.data[object->size] = '\0';
        if (!rc)
            rc = parse(text.data, undo_editors(text.data, (size_t)object->size), manifest, err);
    }
    tl_scratch_release(&text);
    tl_object_release(object);
    return tl_kv_wrap(store, key, "reading", rc, err);
}

tl_code tl_manifest_store(const tl_kvstore *store, const char *key, const tl_table *manifest,
                          tl_key_list keys, size_t skipped, tl_error *err)
{
    tl_builder text = {0};
    tl_generation written;
    tl_builder_printf(&text, TITLE "%d\n", VERSION);
    for (size_t i = 0; i < keys.count; i++) {
        tl_digest digest;
        if (!tl_manifest_find(manifest, keys.keys[i], &digest)) continue;
        tl_builder_printf(&text, "%016" PRIx64 " %" PRId64 " ", digest.hash, digest.size);
        tl_url_append(&text, keys.keys[i] + skipped);
        tl_builder_put(&text, "\n");
    }
    if (!text.failed)
        tl_builder_printf(&text, "%016" PRIx64 "\n", extend_hash(0, text.data, text.length));
    const tl_code rc = text.failed
                           ? tl_no_memory(err)
                           : tl_kv_put(store, key, text.data, text.length, NULL, &written, err);
    free(text.data);
    return rc;
}
