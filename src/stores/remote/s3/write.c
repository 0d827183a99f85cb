/* The requests that change S3 objects. */
#include "stores/remote/s3/s3.h"

static void add_condition(const tl_s3 *self, tl_remote_change *change, tl_request *request)
{
    if (self->trust != TL_S3_UNCONDITIONAL) tl_change_add_condition(change, request);
}

static void describe_value(const tl_s3 *self, const tl_remote_change *change, tl_request *request)
{
    tl_headers_add(&request->headers, "Content-Type", "application/octet-stream");
    tl_headers_add(&request->headers, self->remote.service->lineage_header, change->lineage);
}

static const tl_checksum_header crc32_header = {.name = "x-amz-checksum-crc32", .kind = TL_CRC32};

/* The first uploads carry both checksums. A server that has checked the CRC repeats it. */
static tl_code put_once(tl_s3 *self, tl_remote_change *change, tl_s3_checksum checksum,
                        tl_request *request, tl_error *err)
{
    *request = (tl_request){.method = "PUT",
                            .target = tl_s3_target(&change->arena, change->key),
                            .body = {change->value},
                            .checksum = checksum == TL_S3_CRC32 ? crc32_header : TL_CONTENT_MD5};
    const char *crc = NULL;
    if (checksum == TL_S3_BOTH_CHECKSUMS)
        TL_TRY(tl_checksum_of(&request->arena, TL_CRC32, &change->value, 1, &crc, err));
    tl_headers_add(&request->headers, crc32_header.name, crc);
    describe_value(self, change, request);
    add_condition(self, change, request);
    TL_TRY(tl_change_send(&self->remote, change, request, err));
    if (self->server->checksum == TL_S3_BOTH_CHECKSUMS && tl_succeeded(request))
        self->server->checksum =
            crc && tl_streq(tl_reply_header(&request->reply, crc32_header.name), crc) ? TL_S3_CRC32
                                                                                      : TL_S3_MD5;
    return TL_OK;
}

static tl_code put_whole(tl_s3 *self, tl_remote_change *change, tl_error *err)
{
    const tl_s3_checksum checksum = self->server->checksum;
    tl_request request;
    tl_code rc = put_once(self, change, checksum, &request, err);
    const int status = request.reply.status;
    if (!rc && checksum == TL_S3_BOTH_CHECKSUMS && (status == 400 || status == 501)) {
        tl_request_release(&request);
        rc = put_once(self, change, TL_S3_MD5, &request, err);
    }
    if (!rc) rc = tl_change_accept(change, &request, tl_reply_header(&request.reply, "etag"), err);
    tl_request_release(&request);
    return rc;
}

typedef struct upload {
    tl_parts parts;
    bool uses_crc32;
} upload;

static void begin_part(tl_parts *parts, int number, tl_request *request)
{
    request->target = tl_arena_printf(&request->arena, "%s&partNumber=%d", parts->target, number);
    request->checksum = ((upload *)parts)->uses_crc32 ? crc32_header : TL_CONTENT_MD5;
}

static void add_element(tl_builder *xml, const char *name, const char *text)
{
    if (!text) return;
    tl_builder_printf(xml, "<%s>", name);
    tl_xml_append(xml, text);
    tl_builder_printf(xml, "</%s>", name);
}

static void end_part(tl_parts *parts, int number, const tl_reply *reply)
{
    tl_builder_printf(&parts->manifest, "<Part><PartNumber>%d</PartNumber>", number);
    add_element(&parts->manifest, "ETag", tl_reply_header(reply, "etag"));
    if (((upload *)parts)->uses_crc32)
        add_element(&parts->manifest, "ChecksumCRC32", tl_reply_header(reply, crc32_header.name));
    tl_builder_put(&parts->manifest, "</Part>");
}

static tl_code complete(tl_s3 *self, tl_remote_change *change, const char *target,
                        const char *manifest, tl_error *err)
{
    tl_request request = {"POST", target,
                          .body = {tl_text_segment("<CompleteMultipartUpload>"),
                                   tl_text_segment(manifest),
                                   tl_text_segment("</CompleteMultipartUpload>")}};
    tl_headers_add(&request.headers, "Content-Type", "application/xml");
    add_condition(self, change, &request);
    const tl_json *result = NULL;
    tl_code rc = tl_change_send(&self->remote, change, &request, err);
    const tl_complaint complaint = tl_reply_complaint(&request.reply);
    if (tl_streq(complaint.code, "PreconditionFailed")) change->outcome = TL_CONDITION_FAILED;
    if (request.reply.status == 409 ||
        tl_name_index(TL_NAMES("NoSuchUpload", "ConditionalRequestConflict"), complaint.code) >= 0)
        change->outcome = TL_START_OVER;
    if (!rc && !change->outcome)
        rc = tl_request_xml(&request, "CompleteMultipartUploadResult", &result, err);
    if (!rc) rc = tl_change_accept(change, &request, tl_json_get_str(result, "ETag"), err);
    tl_request_release(&request);
    return rc;
}

void tl_s3_discard(tl_s3 *self, const char *target)
{
    tl_work uncancelled = {0}, *previous = tl_work_enter(&uncancelled);
    tl_request request = {"DELETE", target, .brief = true};
    tl_http_send(&self->remote.client, &request, 1, NULL);
    tl_request_release(&request);
    tl_work_enter(previous);
}

static tl_code put_in_parts(tl_s3 *self, tl_remote_change *change, tl_error *err)
{
    tl_arena *arena = &change->arena;
    const char *object = tl_s3_target(arena, change->key);
    tl_request request = {"POST", tl_arena_printf(arena, "%s?uploads=", object)};
    const bool uses_crc32 = self->server->checksum == TL_S3_CRC32;
    tl_headers_add(&request.headers, "x-amz-checksum-algorithm", uses_crc32 ? "CRC32" : NULL);
    describe_value(self, change, &request);
    const tl_json *result = NULL;
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    if (!rc) rc = tl_http_send(&self->remote.client, &request, 1, err);
    if (!rc) rc = tl_request_xml(&request, "InitiateMultipartUploadResult", &result, err);
    const char *id = tl_json_get_str(result, "UploadId");
    const char *target =
        tl_arena_printf(arena, "%s?uploadId=%s", object, tl_escape(arena, id ? id : "", ""));
    upload u = {.parts = {.begin = begin_part, .end = end_part, .target = target},
                .uses_crc32 = uses_crc32};
    if (!rc && (!id || !*id))
        rc = tl_fail(err, TL_UNAVAILABLE, "The server did not begin the upload");
    tl_request_release(&request);
    TL_TRY(tl_arena_check(arena, rc, err));

    rc = tl_change_put_parts(&self->remote, change, &u.parts, err);
    const char *manifest = tl_builder_keep(&u.parts.manifest, arena);
    if (!rc) rc = complete(self, change, target, manifest, err);
    if (rc || change->outcome) tl_s3_discard(self, target); /* Parts that stay are billed. */
    return rc;
}

tl_code tl_s3_send(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change, tl_error *err)
{
    if (operation == TL_S3_PUT) return put_whole(self, change, err);
    if (operation == TL_S3_PARTS) return put_in_parts(self, change, err);
    tl_request request = {.target = tl_s3_target(&change->arena, change->key)};
    add_condition(self, change, &request);
    return tl_change_erase(&self->remote, change, &request, err);
}
