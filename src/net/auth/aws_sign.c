/* AWS Signature Version 4. libcurl has one too, but in common versions it does not canonicalise. */
#include <time.h>

#include "net/auth/auth.h"

static const char *in_hex(tl_arena *arena, const tl_digest *digest)
{
    char text[2 * sizeof digest->bytes];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = "0123456789abcdef"[(unsigned char)digest->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return tl_arena_text(arena, text, sizeof text);
}

static void put_all(tl_builder *to, const char *const *texts)
{
    while (*texts) tl_builder_put(to, *texts++);
}

/* Also gives the names of the headers that it covers. */
static const char *canonical_request(tl_request *request, const tl_headers *headers,
                                     tl_aws_scope scope, const char **names)
{
    tl_arena *arena = &request->arena;
    tl_headers sorted;
    tl_builder text = {0}, covered = {0};
    put_all(&text, TL_NAMES(request->method ? request->method : "GET", "\n",
                            tl_canonical_query(arena, request->url, &sorted), "\n"));
    for (int i = 0; i < sorted.count; i++)
        put_all(&text, TL_NAMES(i ? "&" : "", sorted.items[i].name, "=", sorted.items[i].value));
    tl_builder_put(&text, "\n");
    tl_canonical_headers(arena, headers, "", &sorted);
    for (const struct tl_header *h = sorted.items; h < sorted.items + sorted.count; h++) {
        if (scope.unsigned_headers && tl_name_index(scope.unsigned_headers, h->name) >= 0) continue;
        put_all(&text, TL_NAMES(h->name, ":", h->value, "\n"));
        put_all(&covered, TL_NAMES(covered.length ? ";" : "", h->name));
    }
    *names = tl_builder_keep(&covered, arena);
    put_all(&text, TL_NAMES("\n", *names, "\n", scope.payload_hash));
    return tl_builder_keep(&text, arena);
}

/* The key is the same for a day, and takes four HMACs to derive, so each thread keeps its last. */
static tl_code derive_key(tl_arena *arena, const char *secret, const char *day, tl_aws_scope scope,
                          tl_digest *out, tl_error *err)
{
    static _Thread_local struct {
        char inputs[192];
        tl_digest key;
    } last;
    const char *inputs = TL_JOIN(arena, day, "/", scope.region, "/", scope.service, "/", secret);
    *out = last.key;
    if (*inputs && tl_streq(inputs, last.inputs)) return TL_OK;
    secret = TL_JOIN(arena, "AWS4", secret);
    tl_bytes key = {secret, (int64_t)strlen(secret)};
    for (const char *const *step = TL_NAMES(day, scope.region, scope.service, "aws4_request");
         *step; step++) {
        TL_TRY(tl_sha256(&key, *step, out, err));
        key = (tl_bytes){out->bytes, sizeof out->bytes};
    }
    if (arena->failed || strlen(inputs) >= sizeof last.inputs) return TL_OK;
    memcpy(last.inputs, inputs, strlen(inputs) + 1);
    last.key = *out;
    return TL_OK;
}

tl_code tl_aws_sign(const tl_credentials *credentials, tl_aws_scope scope, tl_request *request,
                    tl_headers *headers, tl_error *err)
{
    tl_arena *arena = &request->arena;
    struct tm parts;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){(time_t)scope.time}, &parts));
    const char *day = tl_arena_text(arena, stamp, 8), *host = strchr(request->url, '/') + 2, *names;
    if (!tl_headers_get(headers, "host"))
        tl_headers_add(headers, "Host", tl_arena_text(arena, host, strcspn(host, "/?")));
    tl_headers_add(headers, "x-amz-date", tl_arena_copy(arena, stamp));
    tl_headers_add(headers, "x-amz-security-token", credentials->token);

    tl_digest digest;
    TL_TRY(tl_sha256(NULL, canonical_request(request, headers, scope, &names), &digest, err));
    const char *place = TL_JOIN(arena, day, "/", scope.region, "/", scope.service, "/aws4_request");
    const char *message =
        TL_JOIN(arena, "AWS4-HMAC-SHA256\n", stamp, "\n", place, "\n", in_hex(arena, &digest));
    tl_digest key;
    TL_TRY(derive_key(arena, credentials->secret, day, scope, &key, err));
    TL_TRY(tl_sha256(&(tl_bytes){key.bytes, sizeof key.bytes}, message, &digest, err));
    tl_headers_add(headers, "Authorization",
                   TL_JOIN(arena, "AWS4-HMAC-SHA256 Credential=", credentials->id, "/", place,
                           ", SignedHeaders=", names, ", Signature=", in_hex(arena, &digest)));
    return tl_arena_check(arena, TL_OK, err);
}

const char *tl_aws_domain(const char *region)
{
    return tl_starts_with(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}
