/* The "azure" store: block blobs in Azure Blob Storage. */
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

#include "net/auth/auth.h"
#include "platform/os.h"
#include "stores/remote/upload.h"
#include "util/log.h"
#include "json/secret.h"

static const char API_VERSION[] = "2021-08-06";
static const double SOURCE_ACCESS_SECONDS = 1800; /* With room for clocks that differ. */

/* A public container refuses a token that gives no access to it, but not an anonymous request. */
typedef enum read_access { READS_UNTRIED, READS_ANONYMOUS, READS_WITH_TOKEN } read_access;

typedef struct azure_store {
    tl_remote remote;
    const char *account, *signature; /* The second is a SAS, or NULL. */
    tl_bytes key;
    const char *withheld; /* Says why the environment's credentials are not sent, or is NULL. */
    _Atomic read_access reads;   /* What replies have shown about a token from Entra ID. */
    atomic_bool is_hierarchical; /* So a listing has shown. */
} azure_store;

const tl_resource_type tl_azure_request_concurrency =
    TL_CONCURRENCY_RESOURCE("azure_request_concurrency");
const tl_resource_type tl_azure_request_retries = TL_RETRIES_RESOURCE("azure_request_retries");
const tl_resource_type tl_azure_credentials = {.name = "azure_credentials",
                                               .defaults = "{}",
                                               .state_size = 1,
                                               .configure = tl_azure_check_options,
                                               .is_setting = true,
                                               .ours = true};

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    TL_TRY(tl_secret_hide_members(arena, spec,
                                  TL_NAMES("account_key", "sas_token", "connection_string"), err));
    TL_TRY(tl_remote_check_name(spec, "container", "-$", err));
    if (tl_json_get(spec, "account")) TL_TRY(tl_remote_check_name(spec, "account", "-", err));
    return tl_remote_check_endpoint(arena, spec, err);
}

/* az://container/path, or az://container@account/path. */
static tl_code from_url(tl_arena *arena, const char *url, tl_json *spec, tl_error *err)
{
    TL_TRY(tl_remote_from_url(arena, url, "container", spec, err));
    const char *name = tl_json_get_str(spec, "container"), *at = name ? strchr(name, '@') : NULL;
    if (!at || strchr(name, ':')) return TL_OK;
    const size_t length =
        tl_ends_with(at, ".blob.core.windows.net") ? strcspn(at + 1, ".") : strlen(at + 1);
    tl_json_set_str(arena, spec, "container", tl_arena_text(arena, name, (size_t)(at - name)));
    tl_json_set_str(arena, spec, "account", tl_arena_text(arena, at + 1, length));
    return TL_OK;
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    const char *account = tl_json_get_str(spec, "account"), *path = tl_json_get_str(spec, "path");
    if (tl_json_get(spec, "connection_string"))
        return tl_invalid(err, "An az:// URL cannot name the store's \"connection_string\"");
    if (!account || tl_json_get(spec, "endpoint"))
        return tl_remote_to_url(spec, "az", "container", url, err);
    tl_builder_printf(url, "az://%s@%s/", tl_json_get_str(spec, "container"), account);
    tl_url_append(url, path ? path : "");
    return TL_OK;
}

static const char *address(tl_client *client, tl_request *request)
{
    const char *signature = ((azure_store *)tl_remote_of(client))->signature;
    return tl_arena_printf(&request->arena, "%s%s%s%s", client->base, request->target,
                           !signature                     ? ""
                           : strchr(request->target, '?') ? "&"
                                                          : "?",
                           signature ? signature : "");
}

/* strftime would use the process's language. */
static const char *http_date(tl_arena *arena)
{
    struct tm t;
    gmtime_r(&(time_t){(time_t)tl_os_time()}, &t);
    return tl_arena_printf(arena, "%.3s, %02d %.3s %d %02d:%02d:%02d GMT",
                           &"SunMonTueWedThuFriSat"[3 * t.tm_wday], t.tm_mday,
                           &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * t.tm_mon], 1900 + t.tm_year,
                           t.tm_hour, t.tm_min, t.tm_sec);
}

/* Adds the store's token from Entra ID, if it has one, as the header `name`. */
static tl_code add_token(const azure_store *self, tl_request *request, tl_headers *headers,
                         const char *name, tl_error *err)
{
    tl_credentials credentials = {0};
    if (self->remote.credentials.cloud)
        TL_TRY(tl_credentials_get(&self->remote.credentials, request, &credentials, err));
    if (credentials.token)
        tl_headers_add(headers, name, TL_JOIN(&request->arena, "Bearer ", credentials.token));
    return TL_OK;
}

static tl_code add_credentials(const azure_store *self, tl_request *request, tl_headers *headers,
                               tl_error *err)
{
    tl_headers_add(headers, "x-ms-date", http_date(&request->arena));
    return self->key.size ? tl_azure_sign(self->account, self->key, request, headers, err)
                          : add_token(self, request, headers, "Authorization", err);
}

static tl_code authorize(tl_client *client, tl_request *request, tl_headers *headers, tl_error *err)
{
    const azure_store *self = tl_remote_of(client);
    tl_headers_add(headers, "x-ms-version", API_VERSION);
    request->withheld = self->withheld;
    request->credentials = 0;
    if (!request->method && self->reads == READS_ANONYMOUS) {
        request->withheld = "The token from Entra ID was refused, and so is an anonymous request";
        return TL_OK;
    }
    const bool has_any = self->key.size || self->remote.credentials.cloud;
    return has_any ? add_credentials(self, request, headers, err) : TL_OK;
}

static const char *blob_target(tl_arena *arena, const char *key)
{
    return tl_arena_printf(arena, "/%s", tl_escape(arena, key, "/"));
}

static void locate(tl_remote *remote, const char *key, tl_request *request)
{
    request->target = blob_target(&request->arena, key);
}

/* A private container answers an anonymous request with another kind of 404. */
static bool is_about_key(const tl_reply *reply)
{
    return tl_streq(tl_reply_complaint(reply).code, "BlobNotFound");
}

static bool is_refused_for_folder(const tl_reply *reply)
{
    return (reply->status == 400 || reply->status == 409) &&
           tl_name_index(TL_NAMES("DirectoryIsNotEmpty", "OperationNotSupportedOnDirectory"),
                         tl_reply_complaint(reply).code) >= 0;
}

static tl_verdict judge(tl_client *client, tl_request *request)
{
    azure_store *self = tl_remote_of(client);
    const tl_credentials_source *source = &self->remote.credentials;
    const int status = request->reply.status;
    if (status < 300 && request->credentials && !request->method && self->reads == READS_UNTRIED)
        self->reads = READS_WITH_TOKEN;
    if (!source->cloud || status < 401) return TL_BY_STATUS;
    if (request->credentials) {
        if (status != 401 && status != 403) return TL_BY_STATUS;
        if (request->method || !source->may_read_anonymously || self->reads == READS_WITH_TOKEN)
            return status == 401 ? tl_credentials_refused(source, request) : TL_BY_STATUS;
        self->reads = READS_ANONYMOUS;
        return TL_TRY_NOW;
    }
    const tl_complaint complaint = tl_reply_complaint(&request->reply);
    if (status != 401 && status != 403 &&
        tl_name_index(TL_NAMES("ResourceNotFound", "PublicAccessNotPermitted"), complaint.code) < 0)
        return TL_BY_STATUS;
    if (request->method || self->reads == READS_UNTRIED)
        return tl_credentials_refused(source, request);
    /* The blobs of a container may be public though its listing is not. */
    if (*request->target == '?' && self->reads == READS_ANONYMOUS) {
        self->reads = READS_UNTRIED;
        return TL_BY_STATUS;
    }
    self->reads = READS_WITH_TOKEN;
    return TL_TRY_NOW;
}

/* Sends the request that replaces the blob, and releases it. */
static tl_code replace_blob(tl_remote *remote, tl_remote_change *change, tl_request *request,
                            tl_error *err)
{
    request->method = "PUT";
    tl_headers_add(&request->headers, remote->service->lineage_header, change->lineage);
    tl_change_add_condition(change, request);
    tl_code rc =
        (change->source ? tl_change_send_copy : tl_change_send)(remote, change, request, err);
    if (!rc && !tl_succeeded(request) && !change->source) {
        const tl_complaint complaint = tl_reply_complaint(&request->reply);
        if (change->if_equal && tl_streq(complaint.code, "BlobAlreadyExists"))
            change->outcome = TL_CONDITION_FAILED;
        /* Another writer's commit discards all blocks that it does not use. */
        if (tl_streq(complaint.code, "InvalidBlockList")) change->outcome = TL_START_OVER;
    }
    if (!rc && is_refused_for_folder(&request->reply))
        rc = tl_fail(err, TL_FAILED_PRECONDITION,
                     "It is a folder, and an account with a hierarchical namespace cannot have a "
                     "blob of the same name; remove the folder or choose another name");
    if (!rc) rc = tl_change_accept(change, request, tl_reply_header(&request->reply, "etag"), err);
    tl_request_release(request);
    return rc;
}

/* Concurrent writers share the blob's blocks, so each names its own. Ids must have one length. */
static const char *block_id(const tl_upload *upload, int number, tl_arena *arena)
{
    char id[49];
    snprintf(id, sizeof id, "%032" PRIx64 "%016x", upload->id, (unsigned)number);
    tl_builder text = {0};
    tl_base64_encode(&text, id, sizeof id - 1);
    return tl_builder_keep(&text, arena);
}

static tl_code begin_blocks(tl_upload *upload, tl_error *err)
{
    upload->target = blob_target(&upload->arena, upload->key);
    upload->checksum = TL_CONTENT_MD5;
    return TL_OK;
}

static const char *address_block(const tl_upload *upload, int number, tl_arena *arena)
{
    return TL_JOIN(arena, upload->target,
                   "?comp=block&blockid=", tl_escape(arena, block_id(upload, number, arena), ""));
}

static const char *describe_block(const tl_upload *upload, int number, const tl_reply *reply,
                                  tl_arena *arena)
{
    return tl_xml_element(arena, "Latest", block_id(upload, number, arena));
}

static tl_code commit_blocks(tl_upload *upload, tl_remote_change *change, const char *manifest,
                             tl_error *err)
{
    tl_request request = {
        .target = TL_JOIN(&change->arena, upload->target, "?comp=blocklist"),
        .body = {tl_text_segment("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>"),
                 tl_text_segment(manifest), tl_text_segment("</BlockList>")},
        .checksum = TL_CONTENT_MD5};
    return replace_blob(upload->remote, change, &request, err);
}

static const tl_upload_ops uploads = {.begin = begin_blocks,
                                      .address = address_block,
                                      .describe = describe_block,
                                      .complete = commit_blocks};

/* A copy that is atomic takes its source by a URL that needs no key. So the key signs a SAS that
 * can only read this blob, for a short time. */
static tl_code url_for_copying(const tl_remote_object *source, tl_arena *arena, const char **out,
                               tl_error *err)
{
    const azure_store *store = (azure_store *)source->remote;
    const char *signature = store->signature;
    if (store->key.size) {
        struct tm parts;
        char expiry[32];
        strftime(expiry, sizeof expiry, "%Y-%m-%dT%H:%M:%SZ",
                 gmtime_r(&(time_t){(time_t)(tl_os_time() + SOURCE_ACCESS_SECONDS)}, &parts));
        const char *terms = TL_JOIN(arena, "r\n\n", expiry, "\n/blob/", store->account, "/",
                                    tl_json_get_str(store->remote.kv.spec, "container"), "/",
                                    source->key, "\n\n\n\n", API_VERSION, "\nb\n\n\n\n\n\n\n");
        tl_digest digest;
        TL_TRY(tl_sha256(&store->key, terms, &digest, err));
        tl_builder text = {0};
        tl_base64_encode(&text, digest.bytes, sizeof digest.bytes);
        signature =
            TL_JOIN(arena, "sp=r&sr=b&sv=", API_VERSION, "&se=", tl_escape(arena, expiry, ""),
                    "&sig=", tl_escape(arena, tl_builder_keep(&text, arena), ""));
    }
    *out = TL_JOIN(arena, store->remote.client.base, blob_target(arena, source->key),
                   signature ? "?" : "", signature ? signature : "");
    return TL_OK;
}

static tl_code put(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    tl_arena *arena = &change->arena;
    if (!change->source && change->value.size > TL_SINGLE_UPLOAD)
        return tl_change_put_parts(remote, change, err);
    tl_request request = {.target = blob_target(arena, change->key)};
    if (change->source) {
        const char *url, *etag = tl_generation_text(arena, &change->source->base.generation);
        TL_TRY(url_for_copying(change->source, arena, &url, err));
        const azure_store *from = (azure_store *)change->source->remote;
        const tl_code rc = from->reads == READS_ANONYMOUS
                               ? TL_OK
                               : add_token(from, &request, &request.headers,
                                           "x-ms-copy-source-authorization", err);
        if (rc) return tl_arena_finish(&request.arena, rc, err);
        tl_headers_add(&request.headers, "x-ms-copy-source", url);
        tl_headers_add(&request.headers, "x-ms-source-if-match", etag);
        tl_headers_add(&request.headers, "x-ms-requires-sync", "true");
    } else {
        request.body[0] = change->value;
        request.checksum = TL_CONTENT_MD5;
        tl_headers_add(&request.headers, "x-ms-blob-type", "BlockBlob");
    }
    return replace_blob(remote, change, &request, err);
}

static tl_code erase(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    tl_request request = {.target = blob_target(&change->arena, change->key)};
    tl_change_add_condition(change, &request);
    return tl_change_erase(remote, change, &request, err);
}

/* The server refuses unless it is empty. The condition spares a blob that has taken its place. */
static bool remove_folder(tl_kv *kv, const char *name)
{
    azure_store *self = (azure_store *)kv;
    if (!self->is_hierarchical) return false;
    tl_request look = {.brief = true}, deletion = {.method = "DELETE", .brief = true};
    deletion.target = blob_target(&look.arena, name);
    look.target = TL_JOIN(&look.arena, deletion.target, "?comp=metadata");
    const bool is_folder = !look.arena.failed &&
                           !tl_http_send(&self->remote.client, &look, 1, NULL) &&
                           tl_streq(tl_reply_header(&look.reply, "x-ms-meta-hdi_isfolder"), "true");
    const char *etag = is_folder ? tl_reply_header(&look.reply, "etag") : NULL;
    tl_headers_add(&deletion.headers, "If-Match", etag);
    const bool is_gone =
        etag && !tl_http_send(&self->remote.client, &deletion, 1, NULL) && tl_succeeded(&deletion);
    tl_request_release(&deletion);
    tl_request_release(&look);
    return is_gone;
}

/* Each deletion in a batch is authorised by itself, and names no version of the API. */
static tl_code describe_deletion(azure_store *self, const char *key, tl_builder *text,
                                 tl_error *err)
{
    tl_request request = {.method = "DELETE"};
    request.target = blob_target(&request.arena, key);
    request.url = address(&self->remote.client, &request);
    tl_headers headers = {0};
    const tl_code rc = add_credentials(self, &request, &headers, err);
    tl_builder_printf(text, "DELETE %s HTTP/1.1\r\n", request.url + tl_origin_length(request.url));
    for (int i = 0; i < headers.count; i++)
        tl_builder_printf(text, "%s: %s\r\n", headers.items[i].name, headers.items[i].value);
    tl_builder_put(text, "Content-Length: 0\r\n\r\n");
    return tl_arena_finish(&request.arena, rc, err);
}

static tl_code erase_batch(tl_kv *kv, const char *const *keys, int count, bool *done, tl_error *err)
{
    tl_request request = {.target = "?restype=container&comp=batch"};
    const char **deletions = tl_arena_array(&request.arena, (size_t)count, sizeof *deletions);
    tl_code rc = deletions ? TL_OK : tl_no_memory(err);
    for (int i = 0; deletions && i < count && !rc; i++) {
        tl_builder text = {0};
        rc = describe_deletion((azure_store *)kv, keys[i], &text, err);
        deletions[i] = tl_builder_keep(&text, &request.arena);
    }
    if (!rc) rc = tl_remote_send_batch((tl_remote *)kv, &request, deletions, count, done, err);
    tl_request_release(&request);
    return rc;
}

static void ask_for_page(tl_remote *remote, tl_page *page)
{
    tl_arena *arena = &page->request.arena;
    page->request.target = tl_arena_printf(
        arena, "?restype=container&comp=list%s%s%s%s%s%s&include=metadata",
        *page->prefix ? "&prefix=" : "", tl_escape(arena, page->prefix, ""),
        page->lister->shallow ? "&delimiter=%2F" : "", page->token ? "&marker=" : "",
        tl_escape(arena, page->token ? page->token : "", ""),
        page->most_entries ? tl_arena_printf(arena, "&maxresults=%d", page->most_entries) : "");
}

/* Accounts with a hierarchical namespace list their folders as blobs. In other accounts, Hadoop and
 * BlobFuse store empty blobs with the same mark. */
static bool stands_for_folder(const tl_json *blob)
{
    const tl_json *properties = tl_json_get(blob, "Properties"),
                  *metadata = tl_json_get(blob, "Metadata");
    for (size_t i = 0; tl_json_is(metadata, TL_JSON_OBJECT) && i < tl_json_count(metadata); i++) {
        const char *value = tl_json_str(tl_json_at(metadata, i));
        if (value && strcasecmp(tl_json_key(metadata, i), "hdi_isfolder") == 0 &&
            strcasecmp(value, "true") == 0 &&
            tl_streq(tl_json_get_str(properties, "Content-Length"), "0"))
            return true;
    }
    return tl_streq(tl_json_get_str(properties, "ResourceType"), "directory");
}

static tl_code read_page(tl_remote *remote, tl_page *page, tl_error *err)
{
    tl_arena *arena = &page->request.arena;
    const tl_json *result;
    TL_TRY(tl_request_xml(&page->request, "EnumerationResults", &result, err));
    const tl_json *blobs = tl_json_get(result, "Blobs");
    if (!blobs) return tl_request_unreadable(&page->request, err);
    page->next = tl_json_get_str(result, "NextMarker");
    page->keeps_folders_together = true;
    for (size_t i = 0; i < tl_json_count(blobs); i++) {
        const tl_json *blob = tl_json_at(blobs, i), *properties = tl_json_get(blob, "Properties");
        const bool is_folder = tl_streq(tl_json_key(blobs, i), "BlobPrefix");
        if (tl_json_get(properties, "ResourceType"))
            ((azure_store *)remote)->is_hierarchical = true;
        if (!is_folder && stands_for_folder(blob)) continue;
        const char *name = tl_json_get_str(blob, "EncodedName");
        name = name ? tl_unescape(arena, name, strlen(name), false) : tl_json_get_str(blob, "Name");
        const char *etag = tl_json_get_str(properties, "Etag");
        tl_page_set_version(page,
                            etag && *etag != '"' ? tl_arena_printf(arena, "\"%s\"", etag) : etag);
        tl_page_set_size(page, tl_json_get(properties, "Content-Length"));
        TL_TRY(tl_page_found(page, name, is_folder, err));
    }
    return TL_OK;
}

static const tl_service service = {.client = {address, authorize, judge},
                                   .concurrency = &tl_azure_request_concurrency,
                                   .retries = &tl_azure_request_retries,
                                   .lacks_suffix_ranges = true,
                                   .locate = locate,
                                   .ask_for_page = ask_for_page,
                                   .read_page = read_page,
                                   .is_about_key = is_about_key,
                                   .is_refused_for_folder = is_refused_for_folder,
                                   .lineage_header = "x-ms-meta-" TL_LINEAGE_NAME,
                                   .put = put,
                                   .erase = erase,
                                   .uploads = &uploads,
                                   .largest_copy = 256 * TL_MIB};

typedef struct access_details {
    const char *account, *key, *signature, *endpoint;
    const char *configured; /* The endpoint that the environment names. */
} access_details;

static const char *field_of(tl_arena *arena, const char *text, const char *name,
                            const char *otherwise)
{
    for (const size_t skipped = strlen(name) + 1; text && *(text += strspn(text, "; "));) {
        const size_t length = strcspn(text, ";");
        if (length > skipped && strncasecmp(text, name, skipped - 1) == 0 &&
            text[skipped - 1] == '=')
            return tl_arena_text(arena, text + skipped, length - skipped);
        text += length;
    }
    return otherwise;
}

/* Fills in what `d` lacks. */
static void read_connection_string(tl_arena *arena, const char *text, access_details *d)
{
    if (!d->account) d->account = field_of(arena, text, "AccountName", NULL);
    if (!d->key && !d->signature) {
        d->key = field_of(arena, text, "AccountKey", NULL);
        d->signature = field_of(arena, text, "SharedAccessSignature", NULL);
    }
    if (!d->endpoint) d->endpoint = field_of(arena, text, "BlobEndpoint", NULL);
    if (!d->endpoint && d->account)
        d->endpoint = tl_arena_printf(
            arena, "%s://%s.blob.%s", field_of(arena, text, "DefaultEndpointsProtocol", "https"),
            d->account, field_of(arena, text, "EndpointSuffix", "core.windows.net"));
}

/* The environment's credentials are used only for the environment's account. */
static const char *read_environment(tl_arena *arena, access_details *d)
{
    const char *text = tl_environment(TL_NAMES("AZURE_STORAGE_CONNECTION_STRING"));
    if (text && (!d->account || tl_streq(d->account, field_of(arena, text, "AccountName", NULL))))
        return text;
    const char *account =
        tl_environment(TL_NAMES("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"));
    if (!d->account) d->account = account;
    if (d->key || d->signature || (account && !tl_streq(account, d->account))) return NULL;
    d->key = tl_environment(TL_NAMES("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"));
    d->signature = tl_environment(TL_NAMES("AZURE_STORAGE_SAS_TOKEN"));
    return NULL;
}

/* A Shared Key signature does not cover the host, so a server that is sent one could replay it. */
static void add_environment(azure_store *self, bool wants_keys, access_details *d)
{
    tl_arena *arena = &self->remote.kv.arena;
    access_details found = *d;
    found.endpoint = NULL;
    read_connection_string(arena, read_environment(arena, &found), &found);
    if (!wants_keys && !d->key && !d->signature) found.key = found.signature = NULL;
    found.configured = found.endpoint;
    const char *named = d->endpoint;
    if (named && !d->key && !d->signature && (found.key || found.signature) &&
        !tl_is_azure_storage(named) && !tl_is_trusted_endpoint(arena, named, found.endpoint)) {
        self->withheld = tl_untrusted_note(arena, named, "The environment's Azure key or SAS");
        return;
    }
    *d = found;
    if (named) d->endpoint = named;
}

static tl_code take_key(azure_store *self, const access_details *d, tl_error *err)
{
    tl_arena *arena = &self->remote.kv.arena;
    const size_t size = strcspn(d->key, "=") * 3 / 4;
    char *key = tl_arena_zeroed(arena, size + 1);
    if (!key) return tl_no_memory(err);
    if (!size || !tl_base64_decode(d->key, key, size))
        return tl_invalid(err, "The Azure account key is not base64");
    if (!d->account) return tl_invalid(err, "An Azure account key needs the \"account\" too");
    self->key = (tl_bytes){key, (int64_t)size};
    self->account = tl_arena_copy(arena, d->account);
    return TL_OK;
}

/* A token is good for every account that its owner can reach, so it travels only over TLS. */
static tl_code use_entra_id(azure_store *self, const tl_json *options, const access_details *d,
                            tl_error *err)
{
    tl_arena *arena = &self->remote.kv.arena;
    const bool is_secure = tl_starts_with(d->endpoint, "https://");
    if (is_secure && (tl_is_azure_storage(d->endpoint) ||
                      tl_is_trusted_endpoint(arena, d->endpoint, d->configured))) {
        self->remote.credentials = tl_azure_source(arena, options);
        const tl_credentials_call place = {.url = self->remote.kv.shown, .endpoint = d->endpoint};
        return tl_credentials_prepare(arena, &self->remote.credentials, place, err);
    }
    if (is_secure && !self->withheld)
        self->withheld = tl_untrusted_note(arena, d->endpoint, "Any token from Entra ID");
    tl_log_info("Access to %s is anonymous", self->remote.kv.shown);
    return TL_OK;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    azure_store *self = (azure_store *)kv;
    tl_arena *arena = &kv->arena;
    const char *container = tl_json_get_str(kv->spec, "container"), *connection;
    access_details d = {.account = tl_json_get_str(kv->spec, "account"),
                        .endpoint = tl_json_get_str(kv->spec, "endpoint")};
    TL_TRY(tl_secret_reveal(arena, tl_json_get_str(kv->spec, "account_key"), &d.key, err));
    TL_TRY(tl_secret_reveal(arena, tl_json_get_str(kv->spec, "sas_token"), &d.signature, err));
    TL_TRY(
        tl_secret_reveal(arena, tl_json_get_str(kv->spec, "connection_string"), &connection, err));
    tl_resource *options;
    TL_TRY(tl_context_resolve(arena, kv->context, &tl_azure_credentials,
                              tl_json_get(kv->spec, "azure_credentials"), &options, err));
    const char *type = tl_json_get_str(options->value, "type");
    const bool is_in_spec = connection || d.key || d.signature;
    if (connection)
        read_connection_string(arena, connection, &d);
    else
        add_environment(self, !type || tl_streq(type, "default"), &d);
    if (!d.endpoint)
        return tl_invalid(err,
                          "No Azure storage account is named. Write az://%s@ACCOUNT/, or set "
                          "AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING",
                          container);
    TL_TRY(tl_endpoint_parse(arena, d.endpoint, &d.endpoint, err));
    if (d.key)
        TL_TRY(take_key(self, &d, err));
    else if (d.signature)
        self->signature = tl_escape(arena, d.signature + (*d.signature == '?'), "%&=/:,");
    self->remote.identity = self->remote.client.base =
        tl_arena_printf(arena, "%s/%s", d.endpoint, container);
    self->remote.server = d.endpoint;
    kv->shown = tl_arena_printf(arena, "az://%s/", container);
    if (d.key || d.signature) {
        self->remote.credentials_origin = is_in_spec ? "the spec" : "the environment";
        tl_log_info("The %s for %s comes from %s", d.key ? "account key" : "SAS", kv->shown,
                    self->remote.credentials_origin);
    } else {
        TL_TRY(use_entra_id(self, options->value, &d, err));
    }
    return tl_remote_init(&self->remote, &service, err);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_azure_store = {
    .name = "azure",
    .noun = "",
    .size = sizeof(azure_store),
    .resources =
        (const tl_resource_type *const[]){&tl_azure_credentials, &tl_azure_request_concurrency,
                                          &tl_azure_request_retries, &tl_disk_cache, NULL},
    .defaults = "{}",
    .members = TL_NAMES("container", "account", "endpoint", "account_key", "sas_token",
                        "connection_string"),
    .normalize = normalize,
    .schemes = TL_NAMES("az", "azure"),
    .from_url = from_url,
    .to_url = to_url,
    .metrics = &metrics,
    .init = init,
    .list = tl_remote_list,
    .erase_batch = erase_batch,
    .erase_batch_size = 256,
    .remove_folder = remove_folder,
    .lists_generations = true,
    TL_REMOTE_OPS};
