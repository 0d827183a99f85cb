/* Sets up libcurl for one attempt, feeds it the request and collects the reply. */
#include <stdio.h>
#include <stdlib.h>

#include "net/transport.h"
#include "platform/file.h"

#define MAX_HEADER_BYTES (256 * TL_KIB)
#define USUAL_HEADER_BYTES 1000
#define MAX_COMPLAINT (64 * TL_KIB)
#define MAX_MESSAGE (64 * TL_MIB)

/* A body up to this size goes out with the headers, in one system call. */
#define SMALL_UPLOAD (32 * TL_KIB)
/* libcurl's buffers. The large one takes few system calls, and stays in the processor's cache. */
#define SMALL_BUFFER (32 * TL_KIB)
#define LARGE_BUFFER (256 * TL_KIB)

void tl_transfer_fail(tl_transfer *t, tl_outcome outcome, const char *cause)
{
    t->outcome = outcome;
    snprintf(t->cause, sizeof t->cause, "%s", cause);
}

static size_t give_up(tl_transfer *t, const char *cause)
{
    tl_transfer_fail(t, TL_HOPELESS, cause);
    return 0;
}

/* MinIO hangs up unannounced after it has refused a write's condition. Another change that was sent
 * on that connection would look as if its reply had been lost. */
static void retire_after_refusal(const tl_transfer *t)
{
    long status = 0;
    tl_curl.easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status == 412) tl_curl.easy_setopt(t->easy, CURLOPT_FORBID_REUSE, 1L);
}

static size_t on_header(char *line, size_t one, size_t length, void *arg)
{
    tl_transfer *t = arg;
    tl_builder *headers = &t->request->reply.headers;
    t->has_progressed = true;
    if (t->in_body) return length; /* Trailers. */
    if (length > 5 && memcmp(line, "HTTP/", 5) == 0) {
        headers->length = 0; /* After a 100. */
        t->is_http1 = line[5] == '1';
    }
    t->has_all_headers = length && length <= 2 && line[length - 1] == '\n' && strchr("\r\n", *line);
    if (t->has_all_headers && t->is_http1 && t->request->method) retire_after_refusal(t);
    if (!headers->data && (headers->data = malloc(USUAL_HEADER_BYTES)))
        headers->capacity = USUAL_HEADER_BYTES;
    const char *colon = memchr(line, ':', length), *end = line + length;
    if (!colon || memchr(line, 0, length)) return length;
    const char *value = colon + 1;
    while (value < end && (unsigned char)*value <= ' ') value++;
    while (value < end && (unsigned char)end[-1] <= ' ') end--;
    tl_builder_add(headers, line, (size_t)(colon - line));
    tl_builder_add(headers, "", 1);
    tl_builder_add(headers, value, (size_t)(end - value));
    tl_builder_add(headers, "", 1);
    if (headers->failed || headers->length > MAX_HEADER_BYTES)
        return give_up(t, "The reply's headers are too long");
    return length;
}

/* A large resource that comes whole is cut down to the part wanted, so that memory stays bounded
 * even where Range is ignored. A request that named no range may be cut only if the rest can be
 * had. */
static void keep_only_the_part(tl_transfer *t)
{
    const tl_request *request = t->request;
    tl_reply *reply = &t->request->reply;
    if (tl_reply_encoding(reply)) return;
    if (request->most_whole && reply->total > request->most_whole) {
        t->limit = t->expected = 0;
        t->cut_at_limit = true;
        return;
    }
    if (reply->total <= TL_LARGE_BODY) return;
    if (!tl_headers_get(&request->headers, "range") &&
        !tl_streq(tl_reply_header(reply, "accept-ranges"), "bytes") &&
        !tl_reply_header(reply, "x-goog-generation"))
        return;
    const int64_t offset = request->part_offset + (request->part_offset < 0 ? reply->total : 0);
    t->skip = reply->offset = tl_clamp(offset, 0, reply->total);
    t->limit = t->expected = tl_min(request->part_size, reply->total - reply->offset);
    t->cut_at_limit = true;
    if (!t->limit) t->skip = 0;
}

/* A server that ignores Range sends more than was asked for, and perhaps without end. */
static int64_t most_for_part(const tl_request *request)
{
    return tl_max(tl_limit_value(TL_LIMIT_CHUNK_BYTES), tl_max(request->part_size, TL_LARGE_BODY));
}

/* `rclone serve s3` sends a range with the status 200, so only Content-Range says that it is a
 * part. */
static bool is_part(const tl_reply *reply, int64_t length)
{
    int64_t offset, size, total;
    return tl_parse_content_range(tl_reply_header(reply, "content-range"), &offset, &size,
                                  &total) &&
           size != total && (length < 0 || length != total);
}

static void begin_body(tl_transfer *t)
{
    const tl_request *request = t->request;
    tl_reply *reply = &t->request->reply;
    long status = 0;
    curl_off_t length = -1;
    tl_curl.easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &status);
    tl_curl.easy_getinfo(t->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (status == 200 && request->wants_part && is_part(reply, length)) status = 206;
    t->in_body = true;
    reply->status = (int)status;
    reply->total = length;
    const char *coding = tl_reply_header(reply, "transfer-encoding");
    t->is_unframed = t->is_http1 && length < 0 && status != 204 && status != 206 && status != 304 &&
                     !(coding && strcasestr(coding, "chunked"));
    t->expected = -1;
    t->cut_at_limit = !tl_succeeded(request);
    t->limit = t->cut_at_limit       ? MAX_COMPLAINT
               : request->wants_part ? most_for_part(request)
                                     : MAX_MESSAGE;
    if (status == 200) {
        t->expected = length;
        if (request->wants_part) keep_only_the_part(t);
    } else if (status == 206) {
        reply->offset = reply->total = -1;
        const bool single = tl_parse_content_range(tl_reply_header(reply, "content-range"),
                                                   &reply->offset, &t->expected, &reply->total);
        t->limit = single ? tl_min(t->expected, t->limit) : MAX_MESSAGE;
    }
    if (request->into && reply->offset == request->part_offset && t->expected >= 0 &&
        t->expected <= request->part_size) {
        reply->data = request->into;
        t->limit = t->expected;
    }
}

/* The length that the server claims is trusted only so far. */
static bool make_room(tl_transfer *t, int64_t size)
{
    tl_reply *reply = &t->request->reply;
    if (size <= reply->capacity || (reply->data && !reply->capacity)) return true;
    const int64_t capacity =
        tl_clamp(tl_max(2 * reply->capacity, tl_min(t->expected, TL_LARGE_BODY)), size, t->limit);
    char *data = realloc(reply->data, (size_t)capacity);
    if (!data) return false;
    reply->data = data;
    reply->capacity = capacity;
    return true;
}

static size_t on_body(char *data, size_t one, size_t length, void *arg)
{
    tl_transfer *t = arg;
    tl_reply *reply = &t->request->reply;
    t->has_progressed = true;
    if (!t->in_body) begin_body(t);
    const int64_t skipped = tl_min(t->skip, (int64_t)length), offered = (int64_t)length - skipped;
    const int64_t kept = tl_min(offered, t->limit - reply->size);
    t->skip -= skipped;
    if (!t->cut_at_limit && (kept < offered || t->expected > t->limit)) {
        give_up(t, "The reply is longer than it says, or than any of its kind");
        if (t->limit == most_for_part(t->request)) t->outcome = TL_TOO_LONG;
        return 0;
    }
    if (!make_room(t, reply->size + kept)) return give_up(t, "Out of memory");
    if (kept) memcpy(reply->data + reply->size, data + skipped, (size_t)kept);
    reply->size += kept;
    t->cut_short = kept < offered;
    return t->cut_short ? 0 : length;
}

static size_t on_upload(char *to, size_t one, size_t room, void *arg)
{
    tl_transfer *t = arg;
    t->has_progressed = true;
    int64_t at = t->uploaded;
    for (const tl_segment *s = t->request->body; s < t->request->body + TL_MAX_SEGMENTS; s++) {
        if (at >= s->size) {
            at -= s->size;
            continue;
        }
        int64_t size = tl_min((int64_t)room, s->size - at);
        if (s->data)
            memcpy(to, s->data + s->offset + at, (size_t)size);
        else if (tl_os_read(s->fd, to, size, s->offset + at, &size) || !size)
            return give_up(t, "The upload's temporary file cannot be read") + CURL_READFUNC_ABORT;
        t->uploaded += size;
        return (size_t)size;
    }
    return 0;
}

static int on_rewind(void *arg, curl_off_t offset, int whence)
{
    ((tl_transfer *)arg)->uploaded = offset;
    return whence == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

#if LIBCURL_VERSION_NUM >= 0x075000
static int on_sending(void *arg, char *remote, char *local, int remote_port, int local_port)
{
    tl_transfer *t = arg;
    t->times_sent++;
    t->has_progressed = true;
    return CURL_PREREQFUNC_OK;
}
#endif

/* Before 7.80 libcurl does not call `on_sending`, but times its own repeat as a redirect. */
void tl_transfer_count_sendings(tl_transfer *t)
{
    if (t->announces_sendings) return;
    long sent = 0;
    curl_off_t until_repeat = 0;
    tl_curl.easy_getinfo(t->easy, CURLINFO_REQUEST_SIZE, &sent);
    tl_curl.easy_getinfo(t->easy, CURLINFO_REDIRECT_TIME_T, &until_repeat);
    t->times_sent = (sent > 0) + (until_repeat > 0);
}

#define SET(option, value) tl_curl.easy_setopt(t->easy, CURLOPT_##option, value)

/* libcurl keeps parsed certificates between connections only if it has no folder of them. */
static void trust(tl_transfer *t)
{
    const char *bundle = t->exchange->client->ca_bundle,
               *folder = tl_environment(TL_NAMES("TENSORSTORE_CA_PATH"));
    if (!bundle)
        bundle = tl_environment(
            TL_NAMES("TENSORSTORE_CA_BUNDLE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"));
    if (!bundle && !folder) folder = tl_environment(TL_NAMES("SSL_CERT_DIR"));
    if (!bundle) bundle = tl_environment(TL_NAMES("SSL_CERT_FILE"));
    char *built_in = NULL;
    if (bundle) SET(CAINFO, bundle);
#if LIBCURL_VERSION_NUM >= 0x075400
    tl_curl.easy_getinfo(t->easy, CURLINFO_CAINFO, &built_in);
#endif
    if (bundle || folder || built_in) SET(CAPATH, folder);
}

static void set_body(tl_transfer *t)
{
    const tl_segment *first = t->request->body;
    const int64_t size = tl_request_body_size(t->request);
    if (first->data && first->size == size && size <= SMALL_UPLOAD) {
        SET(POSTFIELDSIZE_LARGE, (curl_off_t)size);
        SET(POSTFIELDS, first->data + first->offset);
        t->uploaded = size;
        return;
    }
    SET(UPLOAD, 1L);
    SET(INFILESIZE_LARGE, (curl_off_t)size);
    SET(UPLOAD_BUFFERSIZE, (long)(size > LARGE_BUFFER ? LARGE_BUFFER : 2 * SMALL_BUFFER));
    SET(READFUNCTION, on_upload);
    SET(READDATA, t);
    SET(SEEKFUNCTION, on_rewind);
    SET(SEEKDATA, t);
}

bool tl_transfer_configure(tl_transfer *t)
{
    const tl_request *request = t->request;
    const bool is_large = !request->method && t->expected_bytes > LARGE_BUFFER;
    SET(PRIVATE, t);
    SET(ERRORBUFFER, t->cause);
    SET(NOSIGNAL, 1L);
    SET(PATH_AS_IS, 1L);
    SET(SUPPRESS_CONNECT_HEADERS, 1L);
    SET(BUFFERSIZE, (long)(is_large ? LARGE_BUFFER : SMALL_BUFFER));
    SET(CONNECTTIMEOUT_MS, (long)(1000 * t->connect_seconds));
    SET(HTTPHEADER, t->headers);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, t);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, t);
#if LIBCURL_VERSION_NUM >= 0x075000
    SET(PREREQDATA, t);
    t->announces_sendings = !SET(PREREQFUNCTION, on_sending);
#endif
#if LIBCURL_VERSION_NUM >= 0x075700
    SET(QUICK_EXIT, 1L); /* Or dropping a transfer would wait for its look-up of the host. */
#endif
    if (t->exchange->client->is_local) SET(PROXY, "");
    if (tl_host_certificates) {
        const char *file = *tl_host_certificates ? tl_host_certificates : NULL;
        SET(CAINFO, file);
        SET(PROXY_CAINFO, file);
    }
    if ((request->url[4] | 32) == 's') {
        SET(PIPEWAIT, 1L); /* Learn whether a connection multiplexes before opening more. */
        trust(t);
    }
    if (request->method && !tl_streq(request->method, "DELETE")) set_body(t);
    return !SET(CUSTOMREQUEST, request->method) && !SET(URL, request->url);
}

static tl_outcome outcome_of(const tl_transfer *t, CURLcode code)
{
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR: return TL_UNREACHABLE;
    case CURLE_OPERATION_TIMEDOUT: return TL_NO_CONNECTION;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_OUT_OF_MEMORY:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return TL_HOPELESS;
    default: return t->times_sent ? TL_BROKEN : TL_UNREACHABLE;
    }
}

void tl_transfer_conclude(tl_transfer *t, CURLcode code)
{
    tl_request *request = t->request;
    if (t->outcome) return;
    if (code && !t->cut_short) {
        tl_transfer_count_sendings(t);
        t->outcome = outcome_of(t, code);
        if (!*t->cause) snprintf(t->cause, sizeof t->cause, "%s", tl_curl.easy_strerror(code));
        return;
    }
    if (!t->in_body) begin_body(t);
    t->is_unframed &= !t->cut_short;
    /* libcurl reports success for a connection that closes inside the headers, or after a 100. */
    if (!t->has_all_headers || request->reply.status < 200 || request->reply.size < t->expected)
        tl_transfer_fail(t, TL_BROKEN, "The reply was cut short");
    if (request->reply.status == 200 && request->reply.total < 0)
        request->reply.total = request->reply.size;
    char *location = NULL;
    tl_curl.easy_getinfo(t->easy, CURLINFO_REDIRECT_URL, &location);
    if (location) request->location = tl_arena_copy(&request->arena, location);
}
