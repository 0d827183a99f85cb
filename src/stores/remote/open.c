/* Opens a remote object with the request that also fetches what will be read first. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "kv/safe.h"
#include "stores/remote/remote.h"
#include "util/log.h"

/* The most that opening fetches of a large object. The rest comes in ranges, side by side. */
#define FIRST_BYTES (8 * TL_MIB)

/* Two writes within this time may share an ETag that is made from the time and the size. */
static const double COARSE_SECONDS = 2;

void tl_remote_begin_get(tl_remote *remote, const char *key, const char *range, tl_request *request)
{
    *request = (tl_request){.wants_part = true, .part_size = FIRST_BYTES};
    remote->service->locate(remote, key, request);
    request->stays_put = remote->kv.safe && !remote->service->redirects_to_own_storage;
    if (range)
        tl_headers_add(&request->headers, "Range",
                       tl_arena_printf(&request->arena, "bytes=%s", range));
    /* A web server that compresses ignores the range. GCS does so if it has to decompress. */
    tl_headers_add(&request->headers, "Accept-Encoding",
                   remote->kv.safe || (range && remote->service->is_web_server) ? "identity"
                                                                                : "gzip");
}

static tl_code send_opening(tl_remote *remote, const char *key, tl_request *request, tl_error *err)
{
    if (!remote->service->route) return tl_http_send(&remote->client, request, 1, err);
    tl_route route = {.key = key, .is_opening = true};
    tl_code rc = TL_OK;
    for (int sends = 0; !rc; sends++) {
        rc = remote->service->route(remote, &route, request, sends, err);
        if (rc || request->reply.status) break;
        rc = tl_http_send(&remote->client, request, 1, err);
    }
    return tl_arena_finish(&route.arena, rc, err);
}

/* Azure and SeaweedFS serve their folders as empty objects, also to a client that takes them for
 * web servers. SeaweedFS gives a folder no ETag unless a marker has made it. */
static bool is_folder(const tl_reply *reply)
{
    if (reply->status != 200 || reply->total) return false;
    if (tl_streq(tl_reply_header(reply, "etag"), "\"\"") ||
        (tl_reply_header(reply, "seaweed-x-amz-etag") &&
         tl_streq(tl_reply_header(reply, "content-type"), "httpd/unix-directory")))
        return true;
    const char *mark = tl_reply_header(reply, "x-ms-meta-hdi_isfolder");
    return (mark && strcasecmp(mark, "true") == 0) ||
           tl_streq(tl_reply_header(reply, "x-ms-resource-type"), "directory");
}

tl_code tl_remote_check_get(tl_remote *remote, const tl_request *request, bool *missing,
                            tl_error *err)
{
    const tl_service *service = remote->service;
    const tl_reply *reply = &request->reply;
    *missing = (reply->status == 404 || reply->status == 410) &&
               (!service->is_about_key || service->is_about_key(reply));
    *missing |= is_folder(reply);
    if (request->stays_put && request->location)
        return tl_unsafe(err, "the server redirects elsewhere");
    if (remote->kv.safe && tl_succeeded(request) && tl_reply_encoding(reply))
        return tl_unsafe(err, "the server sends it compressed");
    if (*missing || reply->status == 200 || reply->status == 206) return TL_OK;
    const tl_code code = tl_request_fail(request, err);
    const char *advice = service->advise ? service->advise(request) : NULL;
    return advice ? tl_wrap(err, code, "%s", advice) : code;
}

tl_generation tl_remote_generation(tl_remote *remote, const tl_reply *reply)
{
    const char *text = remote->service->version ? remote->service->version(remote, reply) : NULL;
    if (!text) text = tl_reply_header(reply, "etag");
    if (!text) text = tl_reply_header(reply, "last-modified");
    /* A server that compresses marks the same ETag as weak. */
    return tl_generation_of_text(!text ? "" : tl_starts_with(text, "W/") ? text + 2 : text);
}

static void destroy(tl_object *object)
{
    tl_remote_object *self = (tl_remote_object *)object;
    tl_kvstore_release(self->store);
    if (!self->is_lent) free(self->held);
    free(self);
}

static tl_code read_object(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    const tl_remote_object *self = (tl_remote_object *)object;
    const tl_service *service = self->remote->service;
    if (service->read_local && !object->data && service->read_local(self, ranges, count))
        return TL_OK;
    return tl_disk_cache_read(object, ranges, count, err);
}

static const tl_object_ops object_ops = {.read = read_object, .destroy = destroy};

const tl_remote_object *tl_remote_object_of(const tl_object *object)
{
    return object->ops == &object_ops ? (const tl_remote_object *)object : NULL;
}

tl_code tl_remote_assume(tl_kv *kv, const char *key, const tl_generation *generation, int64_t size,
                         int64_t revision, tl_object **out, tl_error *err)
{
    tl_remote_object *self = calloc(1, sizeof *self + strlen(key) + 1);
    if (!self || tl_kv_handle(kv, "", &self->store, NULL)) {
        free(self);
        return tl_no_memory(err);
    }
    self->base = (tl_object){.refs = 1,
                             .ops = &object_ops,
                             .size = size,
                             .generation = *generation,
                             .revision = revision,
                             .is_remote = true,
                             .takes_one_range = ((tl_remote *)kv)->lacks_multiple_ranges};
    self->remote = (tl_remote *)kv;
    memcpy(self->key, key, strlen(key) + 1);
    *out = &self->base;
    return TL_OK;
}

static bool is_whole(tl_access access)
{
    return access.offset == 0 && access.size == INT64_MAX;
}

static tl_code get(tl_remote *remote, const char *key, tl_access access, const tl_generation *known,
                   tl_request *request, tl_error *err)
{
    /* One byte is asked for rather than none: the reply to a HEAD would not say why it failed. */
    if (access.size <= 0 || access.offset > INT64_MAX / 2 || access.offset < -FIRST_BYTES ||
        (access.offset < 0 && remote->lacks_suffix_ranges))
        access = (tl_access){.offset = 0, .size = 1};
    const int64_t size = access.offset < 0 ? -access.offset : tl_min(access.size, FIRST_BYTES);
    tl_arena arena = {0};
    const char *range = is_whole(access) ? NULL
                        : access.offset < 0
                            ? tl_arena_printf(&arena, "%" PRId64, access.offset)
                            : tl_arena_printf(&arena, "%" PRId64 "-%" PRId64, access.offset,
                                              access.offset + size - 1);
    tl_request_release(request);
    tl_remote_begin_get(remote, key, range, request);
    TL_TRY(tl_arena_finish(&arena, TL_OK, err));
    request->part_offset = access.offset;
    request->part_size = size;
    if (access.offset < 0 && !remote->lacks_ranges) request->most_whole = size + TL_SMALL_BODY;
    if (access.into && access.offset >= 0 && (is_whole(access) || access.size <= access.room)) {
        /* An object of up to TL_LARGE_BODY is kept whole. Of a larger one, the start is. */
        if (is_whole(access) && access.room <= TL_LARGE_BODY) request->part_size = access.room;
        request->into = access.into;
    }
    const char *version = known ? tl_generation_text(&request->arena, known) : NULL;
    if (version && *version == '"')
        tl_headers_add(&request->headers, "If-None-Match", version);
    else if (version && remote->service->unless_parameter)
        request->target = tl_arena_printf(&request->arena, "%s&%s=%s", request->target,
                                          remote->service->unless_parameter,
                                          tl_escape(&request->arena, version, ""));
    return send_opening(remote, key, request, err);
}

/* Servers disagree about ranges past the end and about empty objects. */
static bool range_failed(const tl_reply *reply)
{
    return reply->status == 416 || (reply->status == 206 && reply->total < 0);
}

/* Some servers take a range that has a start, but ignore or refuse one that counts from the end. */
static tl_code get_without_suffix(tl_remote *remote, const char *key, const tl_generation *known,
                                  tl_request *request, tl_error *err)
{
    const tl_reply *reply = &request->reply;
    const int64_t size = request->part_size;
    const bool is_ignored = reply->status == 200 && reply->size < reply->total,
               is_refused = remote->service->is_web_server &&
                            (range_failed(reply) || reply->status == 400 || reply->status == 501);
    if (!(is_ignored && request->most_whole) && !is_refused) return TL_OK;
    const tl_access tail = {.offset = is_ignored ? reply->total - size : 0,
                            .size = is_ignored ? size : 1};
    TL_TRY(get(remote, key, tail, known, request, err));
    /* A server may also refuse a suffix for being longer than the file. */
    if (reply->status == 206 && reply->total > size &&
        !atomic_exchange(&remote->lacks_suffix_ranges, true))
        tl_log_info("%s takes no range from the end, so sizes are asked for first",
                    remote->kv.shown);
    return TL_OK;
}

/* With `decodable`, an encoded object is fetched whole, because ranges count its encoded bytes. */
static tl_code fetch(tl_remote *remote, const char *key, tl_access access, bool decodable,
                     const tl_generation *known, tl_request *request, tl_error *err)
{
    const tl_reply *reply = &request->reply;
    TL_TRY(get(remote, key, access, known, request, err));
    if (request->part_offset < 0) TL_TRY(get_without_suffix(remote, key, known, request, err));
    if (range_failed(reply) && request->part_offset > 0)
        TL_TRY(get(remote, key, TL_ACCESS_NOTHING, known, request, err));
    /* A web server may hold a file only compressed, and a range is asked for plain. */
    const bool may_be_hidden = reply->status == 404 && remote->service->is_web_server &&
                               decodable && access.size > 0 &&
                               tl_headers_get(&request->headers, "range") && !remote->kv.safe;
    if (range_failed(reply) || may_be_hidden ||
        (decodable && reply->status == 206 && tl_reply_encoding(reply) &&
         reply->size < reply->total))
        TL_TRY(get(remote, key, TL_ACCESS_WHOLE, known, request, err));
    if (reply->status == 206 &&
        (reply->total < 0 || (decodable && tl_reply_encoding(reply) && reply->size < reply->total)))
        return tl_fail(err, TL_UNAVAILABLE, "The server sends only a part when asked for all");
    return TL_OK;
}

/* By the server's clock, in whole seconds. NaN if it names no time. */
static double age_of(const tl_reply *reply)
{
    const double modified = tl_parse_http_date(tl_reply_header(reply, "last-modified"));
    return modified == 0 ? NAN : tl_parse_http_date(tl_reply_header(reply, "date")) - modified;
}

/* S3 dates such an object by the start of its upload. Its ETag is an MD5, a dash and a count. */
static bool is_multipart(const tl_reply *reply)
{
    const char *etag = tl_reply_header(reply, "etag");
    return etag && strlen(etag) > 35 && etag[33] == '-';
}

static int64_t revision_of(const tl_remote *remote, const tl_reply *reply)
{
    return !remote->service->is_web_server || !(age_of(reply) < COARSE_SECONDS);
}

static tl_lineage lineage_in(const tl_remote *remote, const tl_reply *reply,
                             const tl_generation *generation)
{
    return tl_lineage_parse(tl_reply_header(reply, remote->service->lineage_header), generation);
}

static tl_code adopt(tl_remote *remote, const char *key, tl_access access, tl_request *request,
                     tl_object **out, tl_error *err)
{
    tl_reply *reply = &request->reply;
    tl_count_range(remote->kv.ops->metrics, reply->size);
    if (reply->status == 200 && reply->size < reply->total && !is_whole(access) &&
        !atomic_exchange(&remote->lacks_ranges, true))
        tl_log_info("%s ignores ranges, so values are read from their start", remote->kv.shown);
    TL_TRY(tl_reply_decode(reply, err));
    tl_generation generation = tl_remote_generation(remote, reply);
    const int64_t revision = generation.length ? revision_of(remote, reply) : 0;
    if (!generation.length) {
        /* The server names no version, so the content must tell a change where it is at hand. */
        const uint64_t numbers[] = {(uint64_t)reply->total,
                                    is_whole(access) && reply->size
                                        ? tl_crc32c.checksum((tl_bytes){reply->data, reply->size})
                                        : 0};
        generation = tl_generation_of(numbers, 2);
    }
    if (remote->service->lineage_header) {
        const tl_lineage lineage = lineage_in(remote, reply, &generation);
        tl_lineage_cache(remote->identity, key, &generation, &lineage, false);
    }
    TL_TRY(tl_remote_assume(&remote->kv, key, &generation, reply->total, revision, out, err));
    tl_remote_object *self = (tl_remote_object *)*out;
    self->base.modified = tl_parse_http_date(tl_reply_header(reply, "last-modified"));
    if (!is_multipart(reply)) self->base.age = fmax(age_of(reply) - 1, 0);
    self->is_opened = true;
    self->held = reply->data;
    self->held_offset = reply->offset;
    self->held_size = reply->size;
    self->is_lent = !reply->capacity;
    if (!self->is_lent && reply->size == reply->total) self->base.data = reply->data;
    reply->capacity = 0;
    return TL_OK;
}

tl_code tl_remote_revalidate(tl_kv *kv, const char *key, tl_access access,
                             const tl_generation *known, tl_object **out, tl_error *err)
{
    tl_remote *remote = (tl_remote *)kv;
    *out = NULL;
    /* In an object store that URL would name the bucket itself. */
    if (!*key && !remote->service->is_web_server) return TL_OK;
    tl_request request = {0};
    bool missing;
    tl_code rc = fetch(remote, key, access, true, known, &request, err);
    if (!rc && known && request.reply.status == 304)
        rc = tl_remote_assume(kv, key, known, 0, 0, out, err);
    else if (!rc && !(rc = tl_remote_check_get(remote, &request, &missing, err)) && !missing)
        rc = adopt(remote, key, access, &request, out, err);
    tl_request_release(&request);
    return rc;
}

tl_code tl_remote_open(tl_kv *kv, const char *key, tl_access access, tl_object **out, tl_error *err)
{
    return tl_disk_cache_revalidate(kv, key, access, NULL, out, err);
}

tl_code tl_remote_get_state(tl_remote *remote, const char *key, tl_remote_state *out, tl_error *err)
{
    *out = (tl_remote_state){tl_no_value};
    if (remote->service->get_state) return remote->service->get_state(remote, key, out, err);
    tl_request request = {0};
    bool missing = true;
    tl_code rc = fetch(remote, key, TL_ACCESS_NOTHING, false, NULL, &request, err);
    if (!rc) rc = tl_remote_check_get(remote, &request, &missing, err);
    if (!rc && !missing) {
        out->generation = tl_remote_generation(remote, &request.reply);
        out->lineage = lineage_in(remote, &request.reply, &out->generation);
    }
    tl_request_release(&request);
    return rc;
}

tl_code tl_remote_last_write(tl_kv *kv, const char *key, uint64_t *id, tl_generation *generation,
                             tl_error *err)
{
    tl_remote_state now;
    TL_TRY(tl_remote_get_state((tl_remote *)kv, key, &now, err));
    *id = now.lineage.ids[0];
    *generation = now.generation;
    return TL_OK;
}
