/* Azure Storage's Shared Key signature. */
#include <inttypes.h>

#include "net/auth/auth.h"

tl_code tl_azure_sign(const char *account, tl_bytes key, tl_request *request, tl_headers *headers,
                      tl_error *err)
{
    tl_arena *arena = &request->arena;
    tl_builder text = {0};
    const int64_t size = tl_request_body_size(request);
    tl_builder_printf(&text, "%s\n", request->method ? request->method : "GET");
    for (const char *const *name =
             TL_NAMES("content-encoding", "content-language", "content-length", "content-md5",
                      "content-type", "date", "if-modified-since", "if-match", "if-none-match",
                      "if-unmodified-since", "range");
         *name; name++) {
        const char *value = tl_headers_get(headers, *name);
        if (size && tl_streq(*name, "content-length")) tl_builder_printf(&text, "%" PRId64, size);
        tl_builder_printf(&text, "%s\n", value ? value : "");
    }
    tl_headers sorted;
    tl_canonical_headers(arena, headers, "x-ms-", &sorted);
    for (int i = 0; i < sorted.count; i++)
        tl_builder_printf(&text, "%s:%s\n", sorted.items[i].name, sorted.items[i].value);
    tl_builder_printf(&text, "/%s%s", account, tl_canonical_query(arena, request->url, &sorted));
    for (const struct tl_header *p = sorted.items; p < sorted.items + sorted.count; p++)
        tl_builder_printf(&text, "\n%s:%s", p->name,
                          tl_unescape(arena, p->value, strlen(p->value), false));

    tl_digest digest;
    TL_TRY(tl_sha256(&key, tl_builder_keep(&text, arena), &digest, err));
    tl_builder value = {0};
    tl_builder_printf(&value, "SharedKey %s:", account);
    tl_base64_encode(&value, digest.bytes, sizeof digest.bytes);
    tl_headers_add(headers, "Authorization", tl_builder_keep(&value, arena));
    return tl_arena_check(arena, TL_OK, err);
}
