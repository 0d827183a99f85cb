/* The "gcs" store: Google Cloud Storage, through its JSON API. Parts go through the XML API. */
#include <inttypes.h>
#include <stdlib.h>

#include "net/auth/auth.h"
#include "platform/os.h"
#include "stores/remote/upload.h"

/* Of a resumable upload. It must be a multiple of 256 KiB. */
#define PIECE_BYTES (16 * TL_MIB)
/* One call of a copy between locations then ends long before it would count as stalled. */
#define COPY_STEP_BYTES (256 * TL_MIB)
enum { MAX_SETBACKS = 8, LONGEST_NAME = 1024 };

typedef struct gcs_store {
    tl_remote remote;
    const char *bucket;
    const char *billing;         /* A query parameter with its ampersand, or "". */
    atomic_bool lacks_multipart; /* As do most emulators, and roles without that permission. */
    atomic_bool can_stage, cannot_stage;
} gcs_store;

static tl_code configure_project(void *state, const tl_json *value, tl_error *err)
{
    const char *id;
    TL_TRY(tl_json_check_members(value, TL_NAMES("project_id"), err));
    return tl_json_member_str(value, "project_id", &id, err);
}

const tl_resource_type tl_gcs_request_concurrency =
    TL_CONCURRENCY_RESOURCE("gcs_request_concurrency");
const tl_resource_type tl_gcs_request_retries = TL_RETRIES_RESOURCE("gcs_request_retries");
const tl_resource_type tl_gcs_rate_limiter = TL_PACE_RESOURCE("experimental_gcs_rate_limiter");
const tl_resource_type tl_gcs_user_project = {.name = "gcs_user_project",
                                              .defaults = "{}",
                                              .state_size = 1,
                                              .configure = configure_project,
                                              .is_setting = true};
const tl_resource_type tl_gcs_credentials = {.name = "gcs_credentials",
                                             .defaults = "{}",
                                             .state_size = 1,
                                             .configure = tl_google_check_options,
                                             .is_setting = true,
                                             .ours = true};

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    return tl_remote_check_name(spec, "bucket", "-._", err);
}

static tl_code from_url(tl_arena *arena, const char *url, tl_json *spec, tl_error *err)
{
    return tl_remote_from_url(arena, url, "bucket", spec, err);
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    return tl_remote_to_url(spec, "gs", "bucket", url, err);
}

static tl_code authorize(tl_client *client, tl_request *request, tl_headers *headers, tl_error *err)
{
    const gcs_store *self = tl_remote_of(client);
    tl_credentials credentials = {0};
    if (self->remote.credentials.cloud)
        TL_TRY(tl_credentials_get(&self->remote.credentials, request, &credentials, err));
    if (!credentials.token) return TL_OK;
    tl_headers_add(headers, "Authorization",
                   TL_JOIN(&request->arena, "Bearer ", credentials.token));
    if (!*self->billing) tl_headers_add(headers, "x-goog-user-project", credentials.quota_project);
    return TL_OK;
}

static tl_verdict judge(tl_client *client, tl_request *request)
{
    const tl_remote *remote = tl_remote_of(client);
    const int status = request->reply.status;
    const bool refused = status == 401 || (status == 403 && !request->credentials);
    return refused && remote->credentials.cloud
               ? tl_credentials_refused(&remote->credentials, request)
               : TL_BY_STATUS;
}

/* Public objects are served from caches unless the URL is new each time. */
static const char *object_target(tl_remote *remote, tl_arena *arena, const char *key,
                                 const char *query)
{
    const gcs_store *self = (gcs_store *)remote;
    return tl_arena_printf(arena, "/storage/v1/b/%s/o/%s?tensorlith=%016" PRIx64 "%s%s",
                           self->bucket, tl_escape(arena, key, ""), tl_os_random(), query,
                           self->billing);
}

static void locate(tl_remote *remote, const char *key, tl_request *request)
{
    request->target = object_target(remote, &request->arena, key, "&alt=media");
}

static const char *version(tl_remote *remote, const tl_reply *reply)
{
    return tl_reply_header(reply, "x-goog-generation");
}

static bool is_about_key(const tl_reply *reply)
{
    static const char words[] = "specified bucket does not exist";
    return !reply->size || !memmem(reply->data, (size_t)reply->size, words, sizeof words - 1);
}

static const char *advise(const tl_request *request)
{
    const bool denied = request->reply.status == 401 || request->reply.status == 403;
    return denied && !request->credentials && !request->withheld
               ? "No Google credentials were found"
               : NULL;
}

static const char *generation_in(const tl_json *resource)
{
    const tl_json *number = tl_json_get(resource, "generation");
    return tl_json_is(number, TL_JSON_NUMBER) ? number->text : tl_json_str(number);
}

static tl_code get_state(tl_remote *remote, const char *key, tl_remote_state *out, tl_error *err)
{
    tl_request request = {0};
    request.target = object_target(remote, &request.arena, key, "");
    const tl_json *resource = NULL;
    tl_code rc = tl_http_send(&remote->client, &request, 1, err);
    if (!rc && !(request.reply.status == 404 && is_about_key(&request.reply))) {
        rc = tl_request_json(&request, &resource, err);
        const char *lineage = tl_json_get_str(tl_json_get(resource, "metadata"), TL_LINEAGE_NAME),
                   *generation = generation_in(resource);
        out->generation = tl_generation_of_text(generation ? generation : "");
        out->lineage = tl_lineage_parse(lineage, &out->generation);
    }
    tl_request_release(&request);
    return rc;
}

static const char *condition_of(tl_remote_change *change)
{
    if (!change->if_equal) return "";
    const char *text = tl_generation_text(&change->arena, change->if_equal);
    return tl_arena_printf(&change->arena, "&ifGenerationMatch=%s",
                           text ? tl_escape(&change->arena, text, "") : "0");
}

static tl_code erase(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    tl_request request = {
        .target = object_target(remote, &change->arena, change->key, condition_of(change))};
    return tl_change_erase(remote, change, &request, err);
}

static tl_code erase_batch(tl_kv *kv, const char *const *keys, int count, bool *done, tl_error *err)
{
    tl_remote *remote = (tl_remote *)kv;
    tl_request request = {.target = "/batch/storage/v1"};
    tl_arena *arena = &request.arena;
    const char **deletions = tl_arena_array(arena, (size_t)count, sizeof *deletions);
    for (int i = 0; deletions && i < count; i++)
        deletions[i] = TL_JOIN(arena, "DELETE ", object_target(remote, arena, keys[i], ""),
                               " HTTP/1.1\r\n\r\n");
    const tl_code rc = deletions
                           ? tl_remote_send_batch(remote, &request, deletions, count, done, err)
                           : tl_no_memory(err);
    tl_request_release(&request);
    return rc;
}

/* Starts the POST of an upload, and gives the object's description. */
static tl_code begin_upload(const gcs_store *self, tl_remote_change *change, const char *type,
                            tl_request *request, const char **description, tl_error *err)
{
    tl_arena *arena = &change->arena;
    const char *crc;
    TL_TRY(tl_checksum_of(arena, TL_CRC32C, &change->value, 1, &crc, err));
    *request = (tl_request){
        .method = "POST",
        .target = tl_arena_printf(arena, "/upload/storage/v1/b/%s/o?uploadType=%s&name=%s%s%s",
                                  self->bucket, type, tl_escape(arena, change->key, ""),
                                  condition_of(change), self->billing)};
    tl_builder text = {0};
    tl_builder_printf(&text,
                      "{\"metadata\":{\"" TL_LINEAGE_NAME "\":\"%s\"},\"name\":", change->lineage);
    tl_json_print(&text, tl_json_string(arena, change->key));
    tl_builder_printf(&text, ",\"crc32c\":\"%s\"}", crc);
    *description = tl_builder_keep(&text, arena);
    return TL_OK;
}

static tl_code accept_resource(tl_remote_change *change, tl_request *request, tl_error *err)
{
    const tl_json *resource = NULL;
    if (!change->outcome) TL_TRY(tl_request_json(request, &resource, err));
    return tl_change_accept(change, request, generation_in(resource), err);
}

/* The write's id is random, so it also serves as the boundary. */
static tl_code put_whole(gcs_store *self, tl_remote_change *change, tl_request *request,
                         tl_error *err)
{
    tl_arena *arena = &change->arena;
    const char *description, *id = tl_arena_printf(arena, "tensorlith%016" PRIx64, change->id);
    TL_TRY(begin_upload(self, change, "multipart", request, &description, err));
    tl_headers_add(&request->headers, "Content-Type",
                   tl_arena_printf(arena, "multipart/related; boundary=%s", id));
    request->body[0] = tl_text_segment(
        tl_arena_printf(arena,
                        "--%s\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n%s\r\n"
                        "--%s\r\nContent-Type: application/octet-stream\r\n\r\n",
                        id, description, id));
    request->body[1] = change->value;
    request->body[2] = tl_text_segment(tl_arena_printf(arena, "\r\n--%s--\r\n", id));
    TL_TRY(tl_change_send(&self->remote, change, request, err));
    return accept_resource(change, request, err);
}

/* The server may keep less than it was sent, and says how much. */
static tl_code send_pieces(gcs_store *self, tl_remote_change *change, const char *session,
                           tl_request *request, tl_error *err)
{
    const tl_segment value = change->value;
    int64_t offset = 0;
    for (int setbacks = 0; setbacks < MAX_SETBACKS;) {
        const int64_t size = tl_min(PIECE_BYTES, value.size - offset);
        tl_request_release(request);
        *request = (tl_request){
            .method = "PUT", .target = session, .body = {{value.data, size, offset, value.fd}}};
        tl_headers_add(&request->headers, "Content-Range",
                       tl_arena_printf(&request->arena, "bytes %" PRId64 "-%" PRId64 "/%" PRId64,
                                       offset, offset + size - 1, value.size));
        const bool repeated = change->repeated;
        const tl_code rc = tl_change_send(&self->remote, change, request, err);
        if (offset + size < value.size)
            change->repeated = repeated; /* Only the last one commits. */
        if (rc) return rc;
        const int status = request->reply.status;
        if (status == 404 || status == 410 || tl_reply_is_checksum_mismatch(&request->reply)) break;
        if (status != 308) return accept_resource(change, request, err);
        const char *range = tl_reply_header(&request->reply, "range");
        const int64_t kept = range && tl_starts_with(range, "bytes=0-")
                                 ? tl_clamp(strtoll(range + 8, NULL, 10), 0, value.size - 2) + 1
                                 : 0;
        setbacks += kept <= offset;
        offset = kept;
    }
    change->outcome = TL_START_OVER;
    return TL_OK;
}

static tl_code put_resumably(gcs_store *self, tl_remote_change *change, tl_request *request,
                             tl_error *err)
{
    const char *description;
    TL_TRY(begin_upload(self, change, "resumable", request, &description, err));
    request->body[0] = tl_text_segment(description);
    tl_headers_add(&request->headers, "Content-Type", "application/json; charset=UTF-8");
    const bool repeated = change->repeated;
    const tl_code rc = tl_change_send(&self->remote, change, request, err);
    change->repeated = repeated;
    if (rc || change->outcome) return rc;
    const char *session = tl_reply_header(&request->reply, "location");
    if (!tl_succeeded(request) || !session) return tl_request_fail(request, err);
    return send_pieces(self, change, tl_arena_copy(&change->arena, session), request, err);
}

/* The source goes with a success, and leaves no soft-deleted or old version. */
static void ask_to_compose(const gcs_store *self, const char *source, const char *key,
                           const char *lineage, const char *condition, tl_request *request)
{
    tl_arena *arena = &request->arena;
    request->method = "POST";
    request->target =
        TL_JOIN(arena, "/storage/v1/b/", self->bucket, "/o/", tl_escape(arena, key, ""),
                "/compose?alt=json", condition, self->billing);
    tl_builder text = {0};
    tl_builder_put(&text, "{\"deleteSourceObjects\":true,\"sourceObjects\":[{\"name\":");
    tl_json_print(&text, tl_json_string(arena, source));
    tl_builder_printf(&text,
                      "}],\"destination\":{\"contentType\":\"application/octet-stream\","
                      "\"metadata\":{\"" TL_LINEAGE_NAME "\":\"%s\"}}}",
                      lineage);
    request->body[0] = tl_text_segment(tl_builder_keep(&text, arena));
    tl_headers_add(&request->headers, "Content-Type", "application/json; charset=UTF-8");
}

/* Only a multipart upload takes parts side by side, but it takes no condition. So a value that may
 * get one is *staged*: uploaded under this name, and then composed into its own. */
static const char *staged_name(const tl_upload *upload, tl_arena *arena)
{
    return tl_arena_printf(arena, "%s.%016" PRIx64 TL_PRIVATE_SUFFIX, upload->key, upload->id);
}

/* Staging needs an object that can be composed and then deleted. Both are tried on one that does
 * not exist. Few roles may read the bucket's settings, so that only a policy which shows counts. */
static void test_staging(gcs_store *self, const char *name)
{
    enum { DELETION, COMPOSITION, BUCKET, COUNT };
    tl_request requests[COUNT] = {[DELETION] = {.method = "DELETE"}};
    tl_arena *arena = &requests[BUCKET].arena;
    requests[DELETION].target = object_target(&self->remote, arena, name, "");
    ask_to_compose(self, name, name, "", "", &requests[COMPOSITION]);
    requests[BUCKET].target =
        TL_JOIN(arena, "/storage/v1/b/", self->bucket,
                "?fields=retentionPolicy,defaultEventBasedHold", self->billing);
    if (!arena->failed && !tl_http_send(&self->remote.client, requests, COUNT, NULL)) {
        const tl_json *bucket = NULL;
        const bool retains = !tl_request_json(&requests[BUCKET], &bucket, NULL) &&
                             (tl_json_get(bucket, "retentionPolicy") ||
                              tl_json_is_true(tl_json_get(bucket, "defaultEventBasedHold")));
        const bool can = !retains && requests[DELETION].reply.status == 404 &&
                         requests[COMPOSITION].reply.status == 404;
        *(can ? &self->can_stage : &self->cannot_stage) = true;
    }
    for (int i = 0; i < COUNT; i++) tl_request_release(&requests[i]);
}

static bool may_stream(tl_upload *upload)
{
    gcs_store *self = (gcs_store *)upload->remote;
    if (self->lacks_multipart || !upload->may_get_condition) return !self->lacks_multipart;
    const char *name = staged_name(upload, &upload->arena);
    if (upload->arena.failed || strlen(name) > LONGEST_NAME) return false;
    if (!self->can_stage && !self->cannot_stage) test_staging(self, name);
    return self->can_stage;
}

static tl_code begin_multipart(tl_upload *upload, tl_error *err)
{
    gcs_store *self = (gcs_store *)upload->remote;
    tl_arena *arena = &upload->arena;
    upload->checksum =
        (tl_checksum_header){.name = "x-goog-hash", .kind = TL_CRC32C, .prefix = "crc32c="};
    tl_request request = {0};
    tl_headers_add(&request.headers, "Content-Type", "application/octet-stream");
    tl_headers_add(&request.headers, "x-goog-meta-" TL_LINEAGE_NAME, upload->lineage);
    const char *name = upload->may_get_condition ? staged_name(upload, arena) : upload->key;
    const char *object = TL_JOIN(arena, "/", self->bucket, "/", tl_escape(arena, name, ""), "?",
                                 *self->billing ? TL_JOIN(arena, self->billing + 1, "&") : "");
    const tl_code rc = tl_multipart_begin(upload, object, &request, err);
    if (rc && rc != TL_CANCELLED && rc != TL_UNAVAILABLE) self->lacks_multipart = true;
    return rc;
}

static const char *describe_part(const tl_upload *upload, int number, const tl_reply *reply,
                                 tl_arena *arena)
{
    return tl_multipart_describe(number, reply, "", arena);
}

/* If the upload has gone, that may be by a request whose reply was lost. Composing tells. */
static tl_code stage(tl_upload *upload, const char *manifest, tl_error *err)
{
    tl_arena *arena = &upload->arena;
    tl_remote_change change = {0};
    tl_request request = {0};
    upload->staged = object_target(upload->remote, arena, staged_name(upload, arena), "");
    tl_code rc = tl_arena_check(arena, TL_OK, err);
    if (rc) upload->staged = NULL;
    if (!rc)
        rc = tl_multipart_complete(upload, &change, manifest, &request, &(const tl_json *){0}, err);
    tl_request_release(&request);
    upload->is_staged = !rc;
    upload->is_open = rc || change.outcome;
    return rc;
}

/* The staged object outlasts a failed condition, so the commit can be tried with another. */
static tl_code compose(tl_upload *upload, tl_remote_change *change, tl_error *err)
{
    tl_request request = {0};
    ask_to_compose((gcs_store *)upload->remote, staged_name(upload, &change->arena), change->key,
                   change->lineage, condition_of(change), &request);
    tl_code rc = tl_change_send(upload->remote, change, &request, err);
    if (!rc && request.reply.status == 404) change->outcome = TL_START_OVER;
    if (!rc) rc = accept_resource(change, &request, err);
    tl_request_release(&request);
    return rc;
}

static tl_code complete(tl_upload *upload, tl_remote_change *change, const char *manifest,
                        tl_error *err)
{
    if (upload->may_get_condition && !upload->is_staged) TL_TRY(stage(upload, manifest, err));
    if (upload->is_staged) return compose(upload, change, err);
    tl_request request = {0};
    tl_code rc =
        tl_multipart_complete(upload, change, manifest, &request, &(const tl_json *){0}, err);
    const char *generation = version(upload->remote, &request.reply);
    /* The object's lineage then tells whether it is ours, and its generation with it. */
    if (!rc && !generation) change->outcome = TL_START_OVER;
    if (!rc) rc = tl_change_accept(change, &request, generation, err);
    tl_request_release(&request);
    return rc;
}

static const tl_upload_ops uploads = {.may_stream = may_stream,
                                      .begin = begin_multipart,
                                      .address = tl_multipart_address,
                                      .describe = describe_part,
                                      .complete = complete,
                                      .keeps_parts = true};

/* The server may take several calls, and gives a token for the next. */
static tl_code copy(gcs_store *self, tl_remote_change *change, tl_request *request, tl_error *err)
{
    tl_arena *arena = &change->arena;
    const tl_remote_object *source = change->source;
    const char *generation = tl_generation_text(arena, &source->base.generation), *token = "";
    const char *target = tl_arena_printf(
        arena,
        "/storage/v1/b/%s/o/%s/rewriteTo/b/%s/o/%s?ifSourceGenerationMatch=%s"
        "&maxBytesRewrittenPerCall=%" PRId64 "%s",
        ((gcs_store *)source->remote)->bucket, tl_escape(arena, source->key, ""), self->bucket,
        tl_escape(arena, change->key, ""), tl_escape(arena, generation ? generation : "0", ""),
        (int64_t)COPY_STEP_BYTES, self->billing);
    const char *about =
        TL_JOIN(arena, "{\"metadata\":{\"" TL_LINEAGE_NAME "\":\"", change->lineage, "\"}}");
    for (int64_t calls = source->base.size / TL_PART_SIZE + MAX_SETBACKS; calls--;) {
        tl_request_release(request);
        *request =
            (tl_request){.method = "POST",
                         .target = TL_JOIN(arena, target, *token ? "&rewriteToken=" : "", token),
                         .body = {tl_text_segment(about)}};
        tl_headers_add(&request->headers, "Content-Type", "application/json; charset=UTF-8");
        TL_TRY(tl_change_send_copy(&self->remote, change, request, err));
        if (change->outcome) return TL_OK;
        const tl_json *progress;
        TL_TRY(tl_request_json(request, &progress, err));
        if (tl_json_is_true(tl_json_get(progress, "done")))
            return tl_change_accept(change, request,
                                    generation_in(tl_json_get(progress, "resource")), err);
        token = tl_json_get_str(progress, "rewriteToken");
        if (!token) break;
        token = tl_escape(arena, token, "");
    }
    change->outcome = TL_NOT_COPIED;
    return TL_OK;
}

static tl_code put(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    gcs_store *self = (gcs_store *)remote;
    const bool is_large = !change->source && change->value.size > TL_SINGLE_UPLOAD;
    if (change->upload || (is_large && !change->if_equal && !self->lacks_multipart)) {
        const tl_code rc = tl_change_put_parts(remote, change, err);
        if (!rc || change->upload || !self->lacks_multipart) return rc;
    }
    tl_request request = {0};
    const tl_code rc = (change->source ? copy
                        : is_large     ? put_resumably
                                       : put_whole)(self, change, &request, err);
    tl_request_release(&request);
    return rc;
}

static void ask_for_page(tl_remote *remote, tl_page *page)
{
    const gcs_store *self = (gcs_store *)remote;
    tl_arena *arena = &page->request.arena;
    page->request.target = tl_arena_printf(
        arena,
        "/storage/v1/b/%s/o?fields=kind,items(name,generation,size),prefixes,nextPageToken"
        "&prefix=%s%s%s%s%s%s%s",
        self->bucket, tl_escape(arena, page->prefix, ""),
        page->lister->shallow ? "&delimiter=%2F" : "", page->token ? "&pageToken=" : "",
        tl_escape(arena, page->token ? page->token : "", ""), page->after ? "&startOffset=" : "",
        tl_escape(arena, page->after ? page->after : "", ""), self->billing);
}

static tl_code read_page(tl_remote *remote, tl_page *page, tl_error *err)
{
    const tl_json *result;
    TL_TRY(tl_request_json(&page->request, &result, err));
    const tl_json *items = tl_json_get(result, "items"), *folders = tl_json_get(result, "prefixes");
    if (!tl_streq(tl_json_get_str(result, "kind"), "storage#objects") &&
        !tl_json_is(items ? items : folders, TL_JSON_ARRAY))
        return tl_request_unreadable(&page->request, err);
    for (size_t i = 0; i < tl_json_count(items); i++) {
        const tl_json *item = tl_json_at(items, i);
        tl_page_set_version(page, generation_in(item));
        tl_page_set_size(page, tl_json_get(item, "size"));
        TL_TRY(tl_page_found(page, tl_json_get_str(item, "name"), false, err));
    }
    tl_page_set_version(page, NULL);
    for (size_t i = 0; i < tl_json_count(folders); i++)
        TL_TRY(tl_page_found(page, tl_json_str(tl_json_at(folders, i)), true, err));
    page->next = tl_json_get_str(result, "nextPageToken");
    page->is_seekable = true;
    return TL_OK;
}

static const tl_service service = {.client = {NULL, authorize, judge},
                                   .concurrency = &tl_gcs_request_concurrency,
                                   .retries = &tl_gcs_request_retries,
                                   .pace = &tl_gcs_rate_limiter,
                                   .locate = locate,
                                   .ask_for_page = ask_for_page,
                                   .read_page = read_page,
                                   .version = version,
                                   .unless_parameter = "ifGenerationNotMatch",
                                   .is_about_key = is_about_key,
                                   .advise = advise,
                                   .get_state = get_state,
                                   .put = put,
                                   .erase = erase,
                                   .uploads = &uploads,
                                   .largest_copy = INT64_MAX};

static tl_code init(tl_kv *kv, tl_error *err)
{
    gcs_store *self = (gcs_store *)kv;
    tl_arena *arena = &kv->arena;
    tl_resource *project, *options;
    TL_TRY(tl_context_resolve(arena, kv->context, &tl_gcs_credentials,
                              tl_json_get(kv->spec, "gcs_credentials"), &options, err));
    TL_TRY(tl_context_resolve(arena, kv->context, &tl_gcs_user_project,
                              tl_json_get(kv->spec, "gcs_user_project"), &project, err));
    const char *id = tl_json_get_str(project->value, "project_id");
    self->billing =
        id && *id ? tl_arena_printf(arena, "&userProject=%s", tl_escape(arena, id, "")) : "";
    self->bucket = tl_json_get_str(kv->spec, "bucket");
    kv->shown = tl_arena_printf(arena, "gs://%s/", self->bucket);

    /* As with Google's own clients, an emulator gets no credentials. */
    const char *base = tl_environment(TL_NAMES("TENSORSTORE_GCS_HTTP_URL"));
    const bool is_emulated = !base && (base = tl_environment(TL_NAMES("STORAGE_EMULATOR_HOST")));
    if (base && !strstr(base, "://")) base = tl_arena_printf(arena, "http://%s", base);
    TL_TRY(tl_endpoint_parse(arena, base ? base : "https://storage.googleapis.com",
                             &self->remote.client.base, err));
    self->remote.identity = tl_arena_printf(arena, "%s/%s", self->remote.client.base, self->bucket);
    self->remote.server = self->remote.client.base;
    if (!is_emulated) {
        self->remote.credentials = tl_google_source(arena, options->value);
        const tl_credentials_call place = {.url = kv->shown, .endpoint = self->remote.server};
        TL_TRY(tl_credentials_prepare(arena, &self->remote.credentials, place, err));
    }
    return tl_remote_init(&self->remote, &service, err);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_gcs_store = {
    .name = "gcs",
    .noun = "",
    .size = sizeof(gcs_store),
    .resources = (const tl_resource_type *const[]){&tl_gcs_request_concurrency,
                                                   &tl_gcs_request_retries, &tl_gcs_user_project,
                                                   &tl_gcs_credentials, &tl_gcs_rate_limiter,
                                                   &tl_data_copy_concurrency, &tl_disk_cache, NULL},
    .defaults = "{}",
    .members = TL_NAMES("bucket"),
    .normalize = normalize,
    .schemes = TL_NAMES("gs", "gcs"),
    .from_url = from_url,
    .to_url = to_url,
    .metrics = &metrics,
    .init = init,
    .list = tl_remote_list,
    .erase_batch = erase_batch,
    .erase_batch_size = 100,
    .lists_generations = true,
    TL_REMOTE_OPS};
