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

/* Also gives the names of the headers that it covers. */
static const char *canonical_request(tl_request *request, const tl_headers *headers,
                                     const char *payload_hash, const char **names)
{
    tl_arena *arena = &request->arena;
    tl_headers sorted;
    tl_builder text = {0}, covered = {0};
    tl_builder_printf(&text, "%s\n%s\n", request->method ? request->method : "GET",
                      tl_canonical_query(arena, request->url, &sorted));
    for (int i = 0; i < sorted.count; i++)
        tl_builder_printf(&text, "%s%s=%s", i ? "&" : "", sorted.items[i].name,
                          sorted.items[i].value);
    const char *md5 = tl_headers_get(headers, "content-md5");
    if (md5) tl_builder_printf(&text, "\ncontent-md5:%s", md5);
    tl_builder_printf(&text, "\nhost:%s\n", tl_headers_get(headers, "host"));
    tl_builder_put(&covered, md5 ? "content-md5;host" : "host");
    /* Proxies may rewrite the others. */
    tl_canonical_headers(arena, headers, "x-amz-", &sorted);
    for (int i = 0; i < sorted.count; i++) {
        tl_builder_printf(&text, "%s:%s\n", sorted.items[i].name, sorted.items[i].value);
        tl_builder_printf(&covered, ";%s", sorted.items[i].name);
    }
    *names = tl_builder_keep(&covered, arena);
    tl_builder_printf(&text, "\n%s\n%s", *names, payload_hash);
    return tl_builder_keep(&text, arena);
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
    TL_TRY(tl_sha256(NULL, canonical_request(request, headers, scope.payload_hash, &names), &digest,
                     err));
    const char *place =
        tl_arena_printf(arena, "%s/%s/%s/aws4_request", day, scope.region, scope.service);
    const char *message = tl_arena_printf(arena, "AWS4-HMAC-SHA256\n%s\n%s\n%s", stamp, place,
                                          in_hex(arena, &digest));
    const char *secret = tl_arena_printf(arena, "AWS4%s", credentials->secret);
    tl_bytes key = {secret, (int64_t)strlen(secret)};
    for (const char *const *step =
             TL_NAMES(day, scope.region, scope.service, "aws4_request", message);
         *step; step++) {
        TL_TRY(tl_sha256(&key, *step, &digest, err));
        key = (tl_bytes){digest.bytes, sizeof digest.bytes};
    }
    tl_headers_add(
        headers, "Authorization",
        tl_arena_printf(arena, "AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                        credentials->id, place, names, in_hex(arena, &digest)));
    return tl_arena_check(arena, TL_OK, err);
}

const char *tl_aws_domain(const char *region)
{
    return tl_starts_with(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}
