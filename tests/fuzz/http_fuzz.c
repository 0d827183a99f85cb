/* Replies and listings of each remote store. The files of the bundle are the replies in turn, each
 * as it would come over a connection. They stand in for the transport, so no socket is ever made.
 */
#include <stdarg.h>
#include <stdlib.h>

#include "fuzz.h"
#include "net/libraries.h"
#include "net/transport.h"
#include "platform/os.h"

#define ENDPOINT "\"endpoint\":\"http://127.0.0.1:9\""
static const char *const stores[] = {
    "\"http\",\"base_url\":\"http://127.0.0.1:9\"",
    "\"s3\",\"bucket\":\"b\",\"aws_credentials\":{\"type\":\"anonymous\"}," ENDPOINT,
    "\"gcs\",\"bucket\":\"bucket\"",
    "\"azure\",\"account\":\"account\",\"container\":\"box\",\"sas_token\":\"sig=x\"," ENDPOINT,
    "\"hf\",\"repo\":\"a/b\",\"token\":\"x\"," ENDPOINT,
};

static const fuzz_bundle *replies;
static _Atomic int sent;
static _Atomic double time_skipped;

__attribute__((constructor)) static void hide_the_users_credentials(void)
{
    unsetenv("GOOGLE_APPLICATION_CREDENTIALS");
    setenv("CLOUDSDK_CONFIG", "/nonexistent", 1);
    setenv("GCE_METADATA_HOST", "127.0.0.1:9", 1);
    setenv("TENSORSTORE_GCS_HTTP_URL", "http://127.0.0.1:9", 1);
}

/* What libcurl would hold for one transfer. */
typedef struct connection {
    curl_write_callback on_header, on_body;
    long status;
    curl_off_t length;
    const char *location;
} connection;

static CURLcode set_option(CURL *easy, CURLoption option, ...)
{
    connection *c = easy;
    va_list value;
    va_start(value, option);
    if (option == CURLOPT_HEADERFUNCTION) c->on_header = va_arg(value, curl_write_callback);
    if (option == CURLOPT_WRITEFUNCTION) c->on_body = va_arg(value, curl_write_callback);
    va_end(value);
    return CURLE_OK;
}

static CURLcode get_info(CURL *easy, CURLINFO what, ...)
{
    const connection *c = easy;
    va_list out;
    va_start(out, what);
    if (what == CURLINFO_RESPONSE_CODE) *va_arg(out, long *) = c->status;
    if (what == CURLINFO_CONTENT_LENGTH_DOWNLOAD_T) *va_arg(out, curl_off_t *) = c->length;
    if (what == CURLINFO_REDIRECT_URL) *va_arg(out, const char **) = c->location;
    va_end(out);
    return CURLE_OK;
}

static CURLcode deliver(tl_transfer *t, connection *c, const fuzz_file *reply)
{
    char *at = (char *)reply->data, *const end = at + reply->size, *line_end;
    c->status = labs(strtol(at, NULL, 10) % 600);
    c->on_header((char[]){"HTTP/1.1\n"}, 1, 9, t);
    for (; (line_end = memchr(at, '\n', (size_t)(end - at))) && line_end > at; at = line_end + 1) {
        const size_t size = (size_t)(line_end + 1 - at);
        if (c->on_header(at, 1, size, t) != size) return CURLE_WRITE_ERROR;
    }
    if (!line_end) return CURLE_OK;
    c->on_header(at, 1, 1, t);
    const char *length = tl_reply_header(&t->request->reply, "content-length");
    c->length = length ? tl_max(strtoll(length, NULL, 10), 0) : -1;
    if (c->status / 100 == 3) c->location = tl_reply_header(&t->request->reply, "location");

    int64_t left = end - ++at;
    const bool whole = c->length <= left;
    if (length && whole) left = c->length;
    for (size_t size; (size = (size_t)tl_min(left, 100)); at += size, left -= (int64_t)size)
        if (c->on_body(at, 1, size, t) != size) return CURLE_WRITE_ERROR;
    return whole ? CURLE_OK : CURLE_PARTIAL_FILE;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
__typeof__(tl_transport_start) __wrap_tl_transport_start;
__typeof__(tl_os_monotonic) __wrap_tl_os_monotonic, __real_tl_os_monotonic;
__typeof__(tl_work_sleep) __wrap_tl_work_sleep;

/* The last reply is given for ever, so whatever loops must end by itself. */
tl_code __wrap_tl_transport_start(tl_transfer *t, tl_error *err)
{
    connection c = {.length = -1};
    t->easy = &c;
    REQUIRE(tl_transfer_configure(t));
    t->times_sent = 1;
    const bool for_credentials = t->exchange->client->is_local;
    const fuzz_file *reply =
        for_credentials ? NULL : &replies->files[tl_min(sent++, replies->count - 1)];
    tl_transfer_conclude(t, reply ? deliver(t, &c, reply) : CURLE_COULDNT_CONNECT);
    t->has_ended = true;
    t->exchange->ended++;
    return TL_OK;
}

double __wrap_tl_os_monotonic(void)
{
    return __real_tl_os_monotonic() + time_skipped;
}

tl_code __wrap_tl_work_sleep(double seconds, tl_error *err)
{
    time_skipped = time_skipped + 60;
    return TL_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void read_ranges(tl_arena *arena, const tl_kvstore *store)
{
    char bytes[12];
    const tl_range ranges[] = {{1, 4, bytes}, {5000, 4, bytes + 4}, {90000, 4, bytes + 8}};
    tl_object *object;
    if (tl_kv_open(store, "key", (tl_access){-4, 4}, &object, NULL) || !object) return;
    if (object->size > 90004) object->ops->read(object, ranges, 3, NULL);
    tl_object_release(object);
}

/* The head of the bundle is a digit for the store, and a digit or letter for what is asked. */
static void run(tl_arena *arena, const char *data, size_t size)
{
    const fuzz_bundle bundle = fuzz_unbundle(arena, data, size);
    if (bundle.head.size != 2 || !bundle.count) return;
    REQUIRE(tl_libraries_load(NULL) == TL_OK);
    tl_curl.easy_setopt = set_option;
    tl_curl.easy_getinfo = get_info;
    replies = &bundle;
    sent = 0;

    const unsigned char *head = (const unsigned char *)bundle.head.data;
    const char *spec =
        tl_arena_printf(arena, "{\"driver\":%s}", stores[(head[0] & 15u) % TL_COUNT(stores)]);
    const tl_kvstore *store = fuzz_kvstore(arena, spec, NULL);
    REQUIRE(store);
    if (head[1] == 'x') {
        fuzz_await(arena, tl_kvstore_delete_range_async(store, "", ""));
        return;
    }
    if (head[1] == 'c') {
        fuzz_await(arena, tl_kvstore_copy_range_async(store, "", "", store));
        return;
    }
    if (head[1] % 4 == 0) fuzz_read_keys(arena, store);
    if (head[1] % 4 == 1) fuzz_await(arena, tl_kvstore_read_async(store, "key", 0, -1, NULL));
    if (head[1] % 4 == 2) read_ranges(arena, store);
    if (head[1] % 4 != 3) return;
    const tl_value *first =
        fuzz_await(arena, tl_kvstore_write_async(store, "key", "a", 1, &tl_no_value));
    if (first) fuzz_await(arena, tl_kvstore_write_async(store, "key", NULL, 0, &first->generation));
}

const struct fuzzer fuzzer = {run, .uses_network = true};
