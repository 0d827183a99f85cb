/* Decides which replies of an S3 server call for another attempt. */
#include "platform/lock.h"
#include "stores/remote/s3/s3.h"

/* The text lasts for ever, so threads can read it while another learns better. */
static void set_region(tl_s3 *self, const char *region)
{
    static tl_table names;
    tl_lock(&names);
    const tl_entry *name = tl_table_insert(&names, region, strlen(region));
    tl_unlock(&names);
    if (name) self->region = self->server->region = name->key;
}

/* True if the reply names another region than the request was made for. */
static bool learn_region(tl_s3 *self, tl_request *request)
{
    const tl_reply *reply = &request->reply;
    const char *region = tl_reply_header(reply, "x-amz-bucket-region");
    const tl_json *body;
    if (!region &&
        !tl_xml_parse(&request->arena, (tl_bytes){reply->data, reply->size}, &body, NULL))
        region = tl_json_get_str(tl_json_get(body, "Error"), "Region");
    if (!region || !tl_is_name(region, "-_") || strlen(region) > 40) return false;
    const bool news = !tl_streq(region, self->region);
    set_region(self, region);
    /* Another request may have learnt it while this one was under way. */
    return news || reply->status == 301 ||
           tl_streq(tl_reply_complaint(reply).code, "AuthorizationHeaderMalformed");
}

static bool has_near_end(const tl_reply *reply, const char *text)
{
    const int64_t size = tl_min(reply->size, 64);
    return memmem(reply->data + reply->size - size, (size_t)size, text, strlen(text));
}

/* The server sends the status 200 before it does slow work. If that fails, the body is an error, or
 * breaks off. */
static bool hides_failure(tl_request *request)
{
    const tl_reply *reply = &request->reply;
    if (request->wants_part || tl_reply_encoding(reply)) return false;
    const bool owes_result =
        !tl_reply_header(reply, "etag") &&
        (tl_headers_get(&request->headers, "x-amz-copy-source") ||
         (tl_streq(request->method, "POST") && strstr(request->target, "?upload")));
    if (!reply->size) return owes_result;
    if (has_near_end(reply, "</ListBucketResult>")) return false;
    const tl_json *body;
    if (tl_xml_parse(&request->arena, (tl_bytes){reply->data, reply->size}, &body, NULL))
        return owes_result || memmem(reply->data, (size_t)tl_min(reply->size, 64), "<?xml", 5);
    /* These are answers about the change, which its writer acts on. */
    return tl_json_get(body, "Error") &&
           tl_name_index(
               TL_NAMES("PreconditionFailed", "NoSuchUpload", "ConditionalRequestConflict"),
               tl_json_get_str(tl_json_get(body, "Error"), "Code")) < 0;
}

/* Whether the signature may have failed for headers that a cache on the way has changed. */
static bool blames_cache(tl_s3 *self, const tl_request *request)
{
    if (request->method || !(tl_headers_get(&request->headers, "range") ||
                             tl_headers_get(&request->headers, "if-none-match")))
        return false;
    self->server->is_behind_cache = true;
    return true;
}

tl_verdict tl_s3_judge(tl_client *client, tl_request *request)
{
    tl_s3 *self = tl_remote_of(client);
    const int status = request->reply.status;
    if (status == 200 && hides_failure(request)) return TL_TRY_LATER;
    if (status == 304 || status == 404 || status < 300) return TL_BY_STATUS;
    if (status <= 400 && learn_region(self, request)) return TL_TRY_NOW;
    const tl_complaint complaint = tl_reply_complaint(&request->reply);
    if (tl_name_index(TL_NAMES("ExpiredToken", "InvalidToken", "TokenRefreshRequired",
                               "InvalidAccessKeyId", "RequestTimeTooSkewed"),
                      complaint.code) >= 0)
        return request->credentials ? tl_credentials_refused(&self->remote.credentials, request)
                                    : TL_BY_STATUS;
    if (status == 403 && !request->credentials && !request->withheld)
        return tl_credentials_refused(&self->remote.credentials, request);
    /* Servers differ in their words for a signed header that is missing. */
    const bool is_about_signature =
        tl_streq(complaint.code, "SignatureDoesNotMatch") || strstr(complaint.message, "signed");
    if (is_about_signature && blames_cache(self, request)) return TL_TRY_NOW;
    const bool collided = status == 409 && !tl_streq(request->method, "POST");
    return collided || tl_name_index(TL_NAMES("RequestTimeout", "SlowDown", "InternalError"),
                                     complaint.code) >= 0
               ? TL_TRY_LATER
               : TL_BY_STATUS;
}
