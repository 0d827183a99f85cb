/* Several deletions in one multipart/mixed request, as GCS and Azure take them. */
#include <inttypes.h>

#include "platform/os.h"
#include "stores/remote/remote.h"

/* Each reply inside starts with a status line, which no other line looks like. */
static int count_deleted(const tl_reply *reply)
{
    static const char start[] = "\nHTTP/1.1 ";
    const size_t skipped = sizeof start - 1;
    int count = 0;
    for (size_t at = 0; at < (size_t)reply->size; at += skipped) {
        const char *line = memmem(reply->data + at, (size_t)reply->size - at, start, skipped);
        if (!line) break;
        at = (size_t)(line - reply->data);
        if (at + skipped + 3 > (size_t)reply->size) break;
        if (line[skipped] != '2' && memcmp(line + skipped, "404", 3) != 0) return -1;
        count++;
    }
    return count;
}

tl_code tl_remote_send_batch(tl_remote *remote, tl_request *request, const char *const *deletions,
                             int count, bool *done, tl_error *err)
{
    tl_arena *arena = &request->arena;
    const char *boundary = tl_arena_printf(arena, "batch_%016" PRIx64, tl_os_random());
    tl_builder body = {0};
    for (int i = 0; i < count; i++)
        tl_builder_printf(&body,
                          "--%s\r\nContent-Type: application/http\r\n"
                          "Content-Transfer-Encoding: binary\r\nContent-ID: %d\r\n\r\n%s\r\n",
                          boundary, i, deletions[i]);
    tl_builder_printf(&body, "--%s--\r\n", boundary);
    request->method = "POST";
    request->brief = true;
    request->body[0] = tl_text_segment(tl_builder_keep(&body, arena));
    tl_headers_add(&request->headers, "Content-Type",
                   TL_JOIN(arena, "multipart/mixed; boundary=", boundary));
    *done = !tl_http_send(&remote->client, request, 1, NULL) && tl_succeeded(request) &&
            count_deleted(&request->reply) == count;
    return tl_work_check(err);
}
