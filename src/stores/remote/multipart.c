/* The requests of a multipart upload, as S3 and the XML API of GCS take them. */
#include "stores/remote/upload.h"

tl_code tl_multipart_begin(tl_upload *upload, const char *object, tl_request *request,
                           tl_error *err)
{
    tl_arena *arena = &upload->arena;
    request->method = "POST";
    request->target = TL_JOIN(arena, object, "uploads=");
    const tl_json *result = NULL;
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    if (!rc) rc = tl_http_send(&upload->remote->client, request, 1, err);
    /* rclone's server gives the root the shorter name. */
    if (!rc && tl_request_xml(request, "InitiateMultipartUpload", &result, NULL))
        rc = tl_request_xml(request, "InitiateMultipartUploadResult", &result, err);
    const char *id = tl_json_get_str(result, "UploadId");
    if (!rc && id && *id)
        upload->target = TL_JOIN(arena, object, "uploadId=", tl_escape(arena, id, ""));
    else if (!rc)
        rc = tl_fail(err, TL_UNAVAILABLE, "The server did not begin the upload");
    tl_request_release(request);
    return rc;
}

const char *tl_multipart_address(const tl_upload *upload, int number, tl_arena *arena)
{
    return tl_arena_printf(arena, "%s&partNumber=%d", upload->target, number);
}

const char *tl_multipart_describe(int number, const tl_reply *reply, const char *more,
                                  tl_arena *arena)
{
    return tl_arena_printf(arena, "<Part><PartNumber>%d</PartNumber>%s%s</Part>", number,
                           tl_xml_element(arena, "ETag", tl_reply_header(reply, "etag")), more);
}

tl_code tl_multipart_complete(const tl_upload *upload, tl_remote_change *change,
                              const char *manifest, tl_request *request, const tl_json **result,
                              tl_error *err)
{
    *result = NULL;
    request->method = "POST";
    request->target = upload->target;
    request->body[0] = tl_text_segment("<CompleteMultipartUpload>");
    request->body[1] = tl_text_segment(manifest);
    request->body[2] = tl_text_segment("</CompleteMultipartUpload>");
    tl_headers_add(&request->headers, "Content-Type", "application/xml");
    TL_TRY(tl_change_send(upload->remote, change, request, err));
    const tl_complaint complaint = tl_reply_complaint(&request->reply);
    if (tl_streq(complaint.code, "PreconditionFailed")) change->outcome = TL_CONDITION_FAILED;
    if (request->reply.status == 409 ||
        tl_name_index(TL_NAMES("NoSuchUpload", "ConditionalRequestConflict"), complaint.code) >= 0)
        change->outcome = TL_START_OVER;
    return change->outcome ? TL_OK
                           : tl_request_xml(request, "CompleteMultipartUploadResult", result, err);
}
