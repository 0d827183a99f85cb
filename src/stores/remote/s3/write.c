/* The requests that change S3 objects. */
#include "stores/remote/s3/s3.h"
#include "util/log.h"

static void add_condition(const tl_s3 *self, tl_remote_change *change, tl_request *request)
{
    const char *etag =
        change->if_equal ? tl_generation_text(&request->arena, change->if_equal) : NULL;
    if (etag && self->server->wants_bare_etags && *etag == '"' && strlen(etag) > 2)
        tl_headers_add(&request->headers, "If-Match",
                       tl_arena_text(&request->arena, etag + 1, strlen(etag) - 2));
    else
        tl_change_add_condition(change, request);
}

static void describe_value(const tl_remote *remote, const char *lineage, tl_request *request)
{
    tl_headers_add(&request->headers, "Content-Type", "application/octet-stream");
    tl_headers_add(&request->headers, remote->service->lineage_header, lineage);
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
    describe_value(&self->remote, change->lineage, request);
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

static bool has_crc_in_parts(const tl_s3_server *server)
{
    return server->checksum == TL_S3_CRC32 && !server->refuses_crc_in_parts;
}

static tl_code begin_upload(tl_upload *upload, tl_error *err)
{
    const bool uses_crc32 = has_crc_in_parts(((tl_s3 *)upload->remote)->server);
    upload->checksum = uses_crc32 ? crc32_header : TL_CONTENT_MD5;
    tl_request request = {0};
    tl_headers_add(&request.headers, "x-amz-checksum-algorithm", uses_crc32 ? "CRC32" : NULL);
    describe_value(upload->remote, upload->lineage, &request);
    const char *object = TL_JOIN(&upload->arena, tl_s3_target(&upload->arena, upload->key), "?");
    return tl_multipart_begin(upload, object, &request, err);
}

static const char *describe_part(const tl_upload *upload, int number, const tl_reply *reply,
                                 tl_arena *arena)
{
    const char *crc =
        upload->checksum.kind == TL_CRC32 ? tl_reply_header(reply, crc32_header.name) : NULL;
    return tl_multipart_describe(number, reply, tl_xml_element(arena, "ChecksumCRC32", crc), arena);
}

/* Some servers leave out the quotes that the same ETag has in a header. */
static tl_code accept_result(tl_remote_change *change, tl_request *request, const tl_json *result,
                             tl_error *err)
{
    const char *etag = tl_json_get_str(result, "ETag");
    if (etag && *etag && *etag != '"') etag = TL_JOIN(&request->arena, "\"", etag, "\"");
    return tl_change_accept(change, request, etag, err);
}

static tl_code complete(tl_upload *upload, tl_remote_change *change, const char *manifest,
                        tl_error *err)
{
    tl_request request = {0};
    const tl_json *result;
    add_condition((tl_s3 *)upload->remote, change, &request);
    tl_code rc = tl_multipart_complete(upload, change, manifest, &request, &result, err);
    if (!rc) rc = accept_result(change, &request, result, err);
    tl_request_release(&request);
    return rc;
}

const tl_upload_ops tl_s3_uploads = {.may_stream = tl_s3_may_stream,
                                     .begin = begin_upload,
                                     .address = tl_multipart_address,
                                     .describe = describe_part,
                                     .complete = complete,
                                     .keeps_parts = true};

/* A server that takes a CRC for a whole value may take none for parts, or no parts at all. */
static tl_code put_parts(tl_s3 *self, tl_remote_change *change, tl_error *err)
{
    tl_s3_server *server = self->server;
    const bool may_go_whole = !change->upload && change->value.size <= TL_S3_LARGEST_PUT;
    if (may_go_whole && server->lacks_parts) return put_whole(self, change, err);
    const bool had_crc = has_crc_in_parts(server);
    tl_code rc = tl_change_put_parts(&self->remote, change, err);
    if (self->is_aws || change->upload || change->is_unimplemented) return rc;
    if (had_crc && (rc == TL_INVALID_ARGUMENT || rc == TL_UNIMPLEMENTED)) {
        server->refuses_crc_in_parts = true;
        rc = tl_change_put_parts(&self->remote, change, err);
        if (rc == TL_INVALID_ARGUMENT) server->refuses_crc_in_parts = false;
    }
    if (rc != TL_UNIMPLEMENTED || change->is_unimplemented || !may_go_whole) return rc;
    if (!atomic_exchange(&server->lacks_parts, true))
        tl_log_info("The server of %s takes no uploads in parts", self->remote.kv.shown);
    return put_whole(self, change, err);
}

static tl_code copy(tl_s3 *self, tl_remote_change *change, tl_error *err)
{
    tl_arena *arena = &change->arena;
    const tl_remote_object *source = change->source;
    const char *etag = tl_generation_text(arena, &source->base.generation);
    change->outcome = etag ? TL_CHANGED : TL_NOT_COPIED;
    if (!etag) return TL_OK;
    tl_request request = {.method = "PUT", .target = tl_s3_target(arena, change->key)};
    tl_headers_add(
        &request.headers, "x-amz-copy-source",
        TL_JOIN(arena, "/", ((tl_s3 *)source->remote)->bucket, tl_s3_target(arena, source->key)));
    tl_headers_add(&request.headers, "x-amz-copy-source-if-match", etag);
    tl_headers_add(&request.headers, "x-amz-metadata-directive", "REPLACE");
    describe_value(&self->remote, change->lineage, &request);
    const tl_json *result = NULL;
    tl_code rc = tl_change_send_copy(&self->remote, change, &request, err);
    /* A server that knows no copies has stored an empty value, which the real one will replace. */
    if (!rc && !change->outcome && tl_request_xml(&request, "CopyObjectResult", &result, NULL)) {
        change->outcome = TL_NOT_COPIED;
        self->remote.lacks_copies = true;
    }
    if (!rc) rc = accept_result(change, &request, result, err);
    tl_request_release(&request);
    return rc;
}

tl_code tl_s3_send(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change, tl_error *err)
{
    change->is_unimplemented = false;
    if (change->source) return copy(self, change, err);
    if (operation == TL_S3_PUT) return put_whole(self, change, err);
    if (operation == TL_S3_PARTS) return put_parts(self, change, err);
    tl_request request = {.target = tl_s3_target(&change->arena, change->key)};
    add_condition(self, change, &request);
    return tl_change_erase(&self->remote, change, &request, err);
}

/* A server's parser might change any other into the name of another key. */
static bool survives_xml(const char *key)
{
    for (const char *at = key; *at; at++)
        if ((unsigned char)*at < ' ') return false;
    return *key && *key != ' ' && *key != '/' && !tl_ends_with(key, " ");
}

tl_code tl_s3_delete_objects(tl_s3 *self, const char *const *keys, int count, bool *done,
                             tl_error *err)
{
    for (int i = 0; i < count; i++)
        if (!survives_xml(keys[i])) return TL_OK;
    tl_request request = {
        .method = "POST", .target = "/?delete=", .checksum = TL_CONTENT_MD5, .brief = true};
    tl_arena *arena = &request.arena;
    tl_builder body = {0};
    tl_builder_put(&body, "<Delete><Quiet>true</Quiet>");
    for (int i = 0; i < count; i++)
        tl_builder_printf(&body, "<Object>%s</Object>", tl_xml_element(arena, "Key", keys[i]));
    tl_builder_put(&body, "</Delete>");
    request.body[0] = tl_text_segment(tl_builder_keep(&body, arena));
    tl_headers_add(&request.headers, "Content-Type", "application/xml");
    const tl_json *result;
    *done = !tl_http_send(&self->remote.client, &request, 1, NULL) &&
            !tl_request_xml(&request, "DeleteResult", &result, NULL) &&
            !tl_json_get(result, "Error");
    tl_request_release(&request);
    return tl_work_check(err);
}
