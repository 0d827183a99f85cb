/* The "s3" store: its spec, addresses and listing. */
#include "stores/remote/s3/s3.h"

#include <stdlib.h>
#include <strings.h>

#include "platform/lock.h"
#include "platform/os.h"

const tl_resource_type tl_s3_request_concurrency =
    TL_CONCURRENCY_RESOURCE("s3_request_concurrency");
const tl_resource_type tl_s3_request_retries = TL_RETRIES_RESOURCE("s3_request_retries");
const tl_resource_type tl_s3_rate_limiter = TL_PACE_RESOURCE("experimental_s3_rate_limiter");
const tl_resource_type tl_aws_credentials = {.name = "aws_credentials",
                                             .defaults = "{}",
                                             .state_size = 1,
                                             .configure = tl_aws_check_options};

#define PROFILE_STYLE "s3.addressing_style"
typedef enum addressing { AUTOMATIC, BY_PATH, BY_HOST } addressing;
static const char *const addressing_names[] = {"auto", "path", "virtual", NULL};

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const char *region = tl_json_get_str(spec, "aws_region"), *host = "h";
    bool flag;
    /* As in TensorStore, an endpoint may be that of the bucket itself. */
    const bool has_endpoint = tl_json_get(spec, "endpoint");
    if (has_endpoint && tl_streq(tl_json_get_str(spec, "bucket"), ""))
        tl_json_set(arena, spec, "bucket", NULL);
    if (!has_endpoint || tl_json_get(spec, "bucket"))
        TL_TRY(tl_remote_check_name(spec, "bucket", "-._:", err));
    TL_TRY(tl_json_member_choice(spec, "addressing_style", addressing_names, &(int){0}, err));
    TL_TRY(tl_remote_check_endpoint(arena, spec, err));
    TL_TRY(tl_json_member_bool(spec, "use_conditional_write", &flag, err));
    TL_TRY(tl_json_member_bool(spec, "sole_writer", &flag, err));
    TL_TRY(tl_json_member_str(spec, "host_header", &host, err));
    if (!tl_is_name(host, "-._:[]"))
        return tl_invalid(err, "Invalid \"host_header\": \"%s\"", host);
    return region ? tl_remote_check_name(spec, "aws_region", "-_", err) : TL_OK;
}

static tl_code from_url(tl_arena *arena, const char *url, tl_json *spec, tl_error *err)
{
    return tl_remote_from_url(arena, url, "bucket", spec, err);
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    return tl_remote_to_url(spec, "s3", "bucket", url, err);
}

static tl_s3_server *server_of(const char *identity)
{
    static tl_table servers;
    tl_lock(&servers);
    tl_entry *entry = tl_table_insert(&servers, identity, strlen(identity));
    if (entry && !entry->value) entry->value = calloc(1, sizeof(tl_s3_server));
    tl_s3_server *server = entry ? entry->value : NULL;
    tl_unlock(&servers);
    return server;
}

static const char *address(tl_client *client, tl_request *request)
{
    const tl_s3 *self = tl_remote_of(client);
    const char *region = self->region, *bucket = self->bucket, *target = request->target;
    if (self->endpoint) return TL_JOIN(&request->arena, self->endpoint, target);
    if (!self->is_virtual_hosted)
        return TL_JOIN(&request->arena, "https://s3.", region, ".", tl_aws_domain(region), "/",
                       bucket, target);
    return TL_JOIN(&request->arena, "https://", bucket, ".s3.", region, ".", tl_aws_domain(region),
                   target);
}

static tl_code authorize(tl_client *client, tl_request *request, tl_headers *headers, tl_error *err)
{
    static const char unhashed[] = "UNSIGNED-PAYLOAD"; /* The body has a checksum. */
    const tl_s3 *self = tl_remote_of(client);
    tl_credentials credentials;
    TL_TRY(tl_credentials_get(&self->remote.credentials, request, &credentials, err));
    tl_headers_add(headers, "Host", self->host_header);
    tl_headers_add(headers, "x-amz-request-payer", self->requester_pays ? "requester" : NULL);
    if (!credentials.id) return TL_OK;
    if (self->withheld && (credentials.token || self->withholds_all)) {
        request->withheld = self->withheld;
        request->credentials = 0;
        return TL_OK;
    }
    tl_headers_add(headers, "x-amz-content-sha256", unhashed);
    /* Any proxy may change the first. The transport's own headers are added later. */
    static const char *const plain[] = {"accept-encoding", NULL};
    static const char *const cached[] = {"accept-encoding", "range", "if-match", "if-none-match",
                                         NULL};
    const bool is_cached = !request->method && self->server->is_behind_cache;
    return tl_aws_sign(&credentials,
                       (tl_aws_scope){.region = self->region,
                                      .service = "s3",
                                      .payload_hash = unhashed,
                                      .time = tl_os_time(),
                                      .unsigned_headers = is_cached ? cached : plain},
                       request, headers, err);
}

static void locate(tl_remote *remote, const char *key, tl_request *request)
{
    request->target = tl_s3_target(&request->arena, key);
}

static bool is_about_key(const tl_reply *reply)
{
    const tl_complaint complaint = tl_reply_complaint(reply);
    return !*complaint.code || tl_streq(complaint.code, "NoSuchKey");
}

static const char *advise(const tl_request *request)
{
    const tl_complaint complaint = tl_reply_complaint(&request->reply);
    if (request->reply.status != 403 ||
        (*complaint.code && !tl_streq(complaint.code, "AccessDenied")))
        return NULL;
    return request->credentials
               ? "Reading needs the permission s3:GetObject, and learning that a key is missing "
                 "needs s3:ListBucket"
               : "No AWS credentials were used. Reading needs the permission s3:GetObject, and "
                 "learning that a key is missing needs s3:ListBucket";
}

static void ask_for_page(tl_remote *remote, tl_page *page)
{
    tl_arena *arena = &page->request.arena;
    const char *start =
        page->token   ? TL_JOIN(arena, "&continuation-token=", tl_escape(arena, page->token, ""))
        : page->after ? TL_JOIN(arena, "&start-after=", tl_escape(arena, page->after, ""))
                      : "";
    page->request.target = TL_JOIN(
        arena, "/?list-type=2&encoding-type=url&prefix=", tl_escape(arena, page->prefix, ""),
        page->lister->shallow ? "&delimiter=%2F" : "", start);
}

static tl_code read_page(tl_remote *remote, tl_page *page, tl_error *err)
{
    tl_arena *arena = &page->request.arena;
    const tl_json *result;
    TL_TRY(tl_request_xml(&page->request, "ListBucketResult", &result, err));
    const bool escaped = tl_streq(tl_json_get_str(result, "EncodingType"), "url");
    for (size_t i = 0; i < tl_json_count(result); i++) {
        const bool is_folder = tl_streq(tl_json_key(result, i), "CommonPrefixes");
        if (!is_folder && !tl_streq(tl_json_key(result, i), "Contents")) continue;
        const char *name = tl_json_get_str(tl_json_at(result, i), is_folder ? "Prefix" : "Key");
        if (name && escaped) name = tl_unescape(arena, name, strlen(name), true);
        tl_page_set_version(page, tl_json_get_str(tl_json_at(result, i), "ETag"));
        tl_page_set_size(page, tl_json_get(tl_json_at(result, i), "Size"));
        TL_TRY(tl_page_found(page, name, is_folder, err));
    }
    if (!tl_streq(tl_json_get_str(result, "IsTruncated"), "true")) return TL_OK;
    /* Some other servers list folder by folder, and AWS's directory buckets in no order. */
    const tl_s3 *self = (tl_s3 *)remote;
    page->is_seekable = self->is_aws
                            ? !strstr(remote->identity, "--x-s3")
                            : tl_streq(tl_reply_header(&page->request.reply, "server"), "MinIO");
    page->next = tl_json_get_str(result, "NextContinuationToken");
    if (page->next && *page->next) return TL_OK;
    return tl_fail(err, TL_UNAVAILABLE,
                   "The server cut the listing short, and gave no way to go on");
}

static const tl_service service = {.client = {address, authorize, tl_s3_judge},
                                   .concurrency = &tl_s3_request_concurrency,
                                   .retries = &tl_s3_request_retries,
                                   .pace = &tl_s3_rate_limiter,
                                   .locate = locate,
                                   .ask_for_page = ask_for_page,
                                   .read_page = read_page,
                                   .is_about_key = is_about_key,
                                   .advise = advise,
                                   .lineage_header = "x-amz-meta-" TL_LINEAGE_NAME,
                                   .without_conditions = TL_S3_WITHOUT_CONDITIONS,
                                   .put = tl_s3_put,
                                   .erase = tl_s3_erase,
                                   .uploads = &tl_s3_uploads,
                                   .largest_copy = TL_S3_LARGEST_PUT};

/* The spec's member, else a variable, else the profile's entry. */
static const char *choose(tl_kv *kv, const char *member, const char *const *variables,
                          const tl_json *profile, const char *entry)
{
    const char *value = tl_json_get_str(kv->spec, member);
    if (!value) value = tl_environment(variables);
    if (!value) value = tl_json_get_str(profile, entry);
    return value ? tl_arena_copy(&kv->arena, value) : NULL;
}

/* A signature covers the host and hides the key, so any endpoint may have one, unless "host_header"
 * makes it valid for another server. A session token travels as it is. */
static void guard_credentials(tl_s3 *self, const char *endpoint, const char *configured)
{
    tl_arena *arena = &self->remote.kv.arena;
    const char *url = self->endpoint;
    if (self->is_aws || tl_is_trusted_endpoint(arena, url, configured)) return;
    /* A spec alone cannot make the hosts below a trusted one trusted. */
    if (endpoint && tl_is_trusted_endpoint(arena, endpoint, configured)) return;
    const char *host = strchr(url, '/') + 2;
    self->withholds_all =
        self->host_header &&
        strcasecmp(self->host_header, tl_arena_text(arena, host, strcspn(host, "/"))) != 0;
    self->withheld = tl_untrusted_note(arena, url,
                                       self->withholds_all ? "A signature for the \"host_header\""
                                                           : "The AWS session token");
}

/* As in botocore, a bucket stays in the path if its name cannot be part of the host's. Certificates
 * do not cover a name with dots. */
static bool fits_in_host(const char *bucket, const char *endpoint)
{
    const size_t length = strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (bucket[length] || length > 63) return false;
    const char *host = endpoint ? strchr(endpoint, '/') + 2 : "s3";
    return *host != '[' && strspn(host, "0123456789.") < strcspn(host, ":/");
}

/* Sets the URL of the bucket, and the names by which the process knows it and its server. */
static tl_code place_bucket(tl_s3 *self, const char *endpoint, const tl_json *profile,
                            tl_error *err)
{
    tl_remote *remote = &self->remote;
    tl_arena *arena = &remote->kv.arena;
    const char *bucket = self->bucket;
    if (!bucket) {
        remote->identity = self->endpoint = endpoint;
        remote->kv.shown = TL_JOIN(arena, endpoint, "/");
        return tl_arena_check(arena, TL_OK, err);
    }
    const char *name = choose(&remote->kv, "addressing_style", (const char *const[]){NULL}, profile,
                              PROFILE_STYLE);
    const int style = name ? tl_name_index(addressing_names, name) : AUTOMATIC;
    if (style < 0)
        return tl_invalid(err, "The AWS profile's addressing_style must be auto, path or virtual");
    self->is_virtual_hosted =
        (endpoint ? style == BY_HOST : style != BY_PATH) && fits_in_host(bucket, endpoint);
    remote->kv.shown = tl_arena_printf(arena, "s3://%s/", bucket);
    remote->server = endpoint ? endpoint : "aws";
    remote->identity = endpoint ? TL_JOIN(arena, endpoint, "/", bucket) : remote->kv.shown;
    if (endpoint) {
        const char *host = strchr(endpoint, '/') + 2;
        self->endpoint = self->is_virtual_hosted
                             ? tl_arena_printf(arena, "%.*s%s.%s", (int)(host - endpoint), endpoint,
                                               bucket, host)
                             : remote->identity;
    }
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code choose_trust(tl_s3 *self, tl_error *err)
{
    const tl_json *spec = self->remote.kv.spec,
                  *conditional = tl_json_get(spec, "use_conditional_write"),
                  *sole = tl_json_get(spec, "sole_writer");
    const char *variable = tl_environment(TL_NAMES(TL_S3_SOLE_WRITER_VARIABLE));
    const int choice = variable ? tl_name_index(TL_NAMES("0", "1", "false", "true"), variable) : 0;
    if (choice < 0) return tl_invalid(err, TL_S3_SOLE_WRITER_VARIABLE " must be 0 or 1");
    self->trust = tl_json_is_false(conditional)                 ? TL_S3_UNCONDITIONAL
                  : self->is_aws || conditional                 ? TL_S3_ENFORCES
                  : (sole ? tl_json_is_true(sole) : choice % 2) ? TL_S3_SOLE_WRITER
                                                                : TL_S3_DOUBTFUL;
    return TL_OK;
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    tl_s3 *self = (tl_s3 *)kv;
    tl_arena *arena = &kv->arena;
    tl_resource *options;
    const tl_json *profile = NULL;
    TL_TRY(tl_context_resolve(arena, kv->context, &tl_aws_credentials,
                              tl_json_get(kv->spec, "aws_credentials"), &options, err));
    self->remote.credentials = tl_aws_source(arena, options->value);
    const tl_json *settings = self->remote.credentials.settings;
    tl_aws_profile(arena, settings, NULL, &profile, NULL); /* Reported if it is needed. */
    self->bucket = tl_json_get_str(kv->spec, "bucket");
    self->host_header = tl_json_get_str(kv->spec, "host_header");
    self->requester_pays = tl_json_is_true(tl_json_get(kv->spec, "requester_pays"));
    self->remote.client.ca_bundle = choose(kv, "", TL_NAMES("AWS_CA_BUNDLE"), profile, "ca_bundle");

    const char *endpoint = tl_json_get_str(kv->spec, "endpoint"), *configured;
    bool is_trusted;
    const tl_code rc = tl_aws_endpoint(arena, settings, profile, "s3", &configured, &is_trusted,
                                       endpoint ? NULL : err);
    if (rc && !endpoint) return rc;
    if (!endpoint) endpoint = configured;
    if (endpoint) TL_TRY(tl_endpoint_parse(arena, endpoint, &endpoint, err));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(place_bucket(self, endpoint, profile, err));
    self->server = server_of(self->remote.identity);
    if (!self->server) return tl_no_memory(err);
    self->is_aws = !endpoint || tl_is_aws_s3(endpoint);
    if (self->is_aws) self->server->checksum = TL_S3_CRC32;
    const bool user_wants_hosts = tl_streq(tl_json_get_str(profile, PROFILE_STYLE), "virtual") &&
                                  !tl_json_get(settings, "spec chose a file");
    guard_credentials(self, user_wants_hosts ? endpoint : NULL, is_trusted ? configured : NULL);
    const tl_credentials_call place = {.url = kv->shown, .endpoint = endpoint};
    TL_TRY(tl_credentials_prepare(arena, &self->remote.credentials, place, err));
    TL_TRY(choose_trust(self, err));

    const char *region = self->server->region;
    if (!region)
        region = choose(kv, "aws_region", TL_NAMES("AWS_REGION", "AWS_DEFAULT_REGION"), profile,
                        "region");
    if (region && !tl_is_name(region, "-_"))
        return tl_invalid(err, "Invalid AWS region \"%s\"", region);
    self->region = region ? region : "us-east-1";
    return tl_remote_init(&self->remote, &service, err);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_s3_store = {
    .name = "s3",
    .noun = "",
    .size = sizeof(tl_s3),
    .resources = (const tl_resource_type *const[]){&tl_aws_credentials, &tl_s3_request_concurrency,
                                                   &tl_s3_request_retries, &tl_s3_rate_limiter,
                                                   &tl_data_copy_concurrency, &tl_disk_cache, NULL},
    .defaults = "{\"aws_region\":\"\",\"requester_pays\":false}",
    .members = TL_NAMES("bucket", "endpoint", "addressing_style", "host_header",
                        "use_conditional_write", "sole_writer"),
    .normalize = normalize,
    .from_url = from_url,
    .to_url = to_url,
    .metrics = &metrics,
    .init = init,
    .list = tl_remote_list,
    .lists_generations = true,
    .erase_batch = tl_s3_erase_batch,
    .erase_batch_size = 1000,
    .check_conditions = tl_s3_check_conditions,
    .erase_may_race = tl_s3_erase_may_race,
    TL_REMOTE_OPS};
