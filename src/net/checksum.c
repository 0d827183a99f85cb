/* Checksums of what is uploaded, spelled as object stores take them. */
#include <isa-l/crc.h>
#include <libdeflate.h>

#include "memory/scratch.h"
#include "memory/spill.h"
#include "net/http.h"
#include "net/libraries.h"

/* A piece that is read from a file stays in the processor's cache, and fork() waits for one. */
#define PIECE_BYTES (256 * TL_KIB)
enum { MD5_BYTES = 16 };

typedef struct hasher {
    tl_checksum kind;
    uint32_t crc;
    EVP_MD_CTX *md5;
    bool failed;
} hasher;

static void begin_md5(hasher *h)
{
    tl_libraries_enter();
    /* MD5 only detects damage here, so it is allowed where libcrypto is in FIPS mode. */
    EVP_MD *method = tl_crypto.EVP_MD_fetch(NULL, "MD5", "-fips");
    h->md5 = tl_crypto.EVP_MD_CTX_new();
    h->failed = !method || !h->md5 || !tl_crypto.EVP_DigestInit_ex(h->md5, method, NULL);
    tl_crypto.EVP_MD_free(method);
    tl_libraries_leave();
}

static void end_md5(hasher *h, unsigned char digest[static MD5_BYTES])
{
    tl_libraries_enter();
    h->failed = h->failed || !tl_crypto.EVP_DigestFinal_ex(h->md5, digest, NULL);
    tl_crypto.EVP_MD_CTX_free(h->md5);
    tl_libraries_leave();
}

static void add_piece(hasher *h, const char *data, size_t size)
{
    if (h->kind == TL_CRC32) {
        h->crc = libdeflate_crc32(h->crc, data, size);
    } else if (h->kind == TL_CRC32C) {
        h->crc = ~crc32_iscsi((unsigned char *)data, (int)size, ~h->crc);
    } else {
        tl_libraries_enter();
        h->failed = h->failed || !tl_crypto.EVP_DigestUpdate(h->md5, data, size);
        tl_libraries_leave();
    }
}

static tl_code add_segment(hasher *h, const tl_segment *s, tl_error *err)
{
    tl_scratch space = {0};
    tl_code rc = s->data || !s->size ? TL_OK : tl_scratch_reserve(&space, PIECE_BYTES, 0, err);
    for (int64_t done = 0, step; done < s->size && !rc; done += step) {
        step = tl_min(s->size - done, PIECE_BYTES);
        rc = tl_work_check(err);
        if (!rc && !s->data) rc = tl_spill_read(s->fd, s->offset + done, space.data, step, err);
        if (!rc) add_piece(h, s->data ? s->data + s->offset + done : space.data, (size_t)step);
    }
    tl_scratch_release(&space);
    return rc;
}

tl_code tl_checksum_of(tl_arena *arena, tl_checksum kind, const tl_segment *segments, int count,
                       const char **out, tl_error *err)
{
    TL_TRY(tl_libraries_load(err));
    hasher h = {.kind = kind};
    if (kind == TL_MD5) begin_md5(&h);
    tl_code rc = TL_OK;
    for (int i = 0; i < count && !rc; i++) rc = add_segment(&h, &segments[i], err);
    unsigned char digest[MD5_BYTES];
    for (int i = 0; i < 4; i++) digest[i] = (unsigned char)(h.crc >> (24 - 8 * i));
    if (kind == TL_MD5) end_md5(&h, digest);
    if (rc) return rc;
    if (h.failed) return tl_fail(err, TL_INTERNAL, "libcrypto cannot compute MD5");
    tl_builder text = {0};
    tl_base64_encode(&text, digest, kind == TL_MD5 ? MD5_BYTES : sizeof h.crc);
    *out = tl_builder_keep(&text, arena);
    return tl_arena_check(arena, TL_OK, err);
}
