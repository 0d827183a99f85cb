/* Finds AWS credentials, in the order of AWS's own tools. */
#include <strings.h>

#include "net/auth/auth.h"
#include "platform/os.h"
#include "util/log.h"

enum { MAX_ROLES = 8 };
static const char NO_BODY_HASH[] =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

typedef struct search {
    tl_arena *arena;
    const tl_json *settings;
    tl_credentials *out;
} search;

static const char *setting(const search *s, const char *name)
{
    const char *value = tl_json_get_str(s->settings, name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

/* `names` are those of the id, the secret and the token. */
static tl_code take_keys(const search *s, const char *source, const tl_json *from,
                         const char *const *names, tl_error *err)
{
    *s->out = (tl_credentials){tl_json_get_str(from, names[0]), tl_json_get_str(from, names[1]),
                               tl_json_get_str(from, names[2]),
                               tl_parse_iso_date(tl_json_get_str(from, "Expiration"))};
    if (s->out->token && !*s->out->token) s->out->token = NULL;
    if (!s->out->id || !s->out->secret)
        return tl_fail(err, TL_PERMISSION_DENIED, "%s is missing", names[s->out->id != NULL]);
    tl_log_info("AWS credentials come from %s", source);
    return TL_OK;
}

static tl_code from_environment(const search *s, tl_error *err)
{
    return take_keys(s, "the environment", s->settings,
                     TL_NAMES("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
                     err);
}

static tl_code from_service(const search *s, const char *source, tl_client *client,
                            const tl_request *request, tl_error *err)
{
    tl_request *sent;
    const tl_json *reply;
    TL_TRY(tl_credentials_request(s->arena, client, request, &sent, err));
    TL_TRY(tl_request_json(sent, &reply, err));
    return take_keys(s, source, reply, TL_NAMES("AccessKeyId", "SecretAccessKey", "Token"), err);
}

/* A token must not cross a network in the clear. */
static bool is_safe_for_container(const char *url)
{
    if (!tl_origin_length(url)) return false;
    const char *host = strchr(url, '/') + 2, *end = host + strspn(host, "0123456789.");
    if (memchr(url, '@', tl_origin_length(url))) return false;
    if (tl_starts_with(host, "127.") || tl_starts_with(host, "169.254.170."))
        return strchr(":/", *end);
    for (const char *const *name = TL_NAMES("localhost", "[::1]", "[fd00:ec2::23]"); *name; name++)
        if (tl_starts_with(host, *name) && strchr(":/", host[strlen(*name)])) return true;
    return tl_starts_with(url, "https:");
}

static const char *container_url(const search *s)
{
    const char *path = setting(s, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    return either(setting(s, "endpoint"),
                  path ? tl_arena_printf(s->arena, "http://169.254.170.2%s", path)
                       : setting(s, "AWS_CONTAINER_CREDENTIALS_FULL_URI"));
}

static tl_code from_container(const search *s, tl_error *err)
{
    tl_request request = {.target = container_url(s)};
    if (!request.target || !(setting(s, "endpoint") || is_safe_for_container(request.target)))
        return tl_fail(err, TL_PERMISSION_DENIED,
                       "AWS_CONTAINER_CREDENTIALS_FULL_URI must be an https:// or loopback URL");
    const char *token = setting(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
               *file = either(setting(s, "auth_token_file"),
                              setting(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"));
    if ((token || file) && setting(s, "untrusted_endpoint"))
        return tl_fail(err, TL_PERMISSION_DENIED, "%s",
                       tl_untrusted_note(s->arena, request.target, "The container's token"));
    if (file) TL_TRY(tl_read_text_file(s->arena, file, false, &token, err));
    tl_headers_add(&request.headers, "Authorization", token);
    return from_service(s, "the container's service",
                        &(tl_client){.is_local = true, .reached = true}, &request, err);
}

static const char *body_text(tl_arena *arena, const tl_reply *reply)
{
    return tl_arena_text(arena, reply->size ? reply->data : "", (size_t)reply->size);
}

/* Finds nothing, without an error, on a machine that is no EC2 instance or has no role. */
static tl_code from_instance(const search *s, tl_error *err)
{
    static const char roles[] = "/latest/meta-data/iam/security-credentials/";
    const char *disabled = setting(s, "AWS_EC2_METADATA_DISABLED");
    if (disabled && strcasecmp(disabled, "true") == 0) return TL_OK;
    tl_client client = {.is_local = true};
    TL_TRY(tl_endpoint_parse(
        s->arena, either(setting(s, "AWS_EC2_METADATA_SERVICE_ENDPOINT"), "http://169.254.169.254"),
        &client.base, err));
    tl_request first = {"PUT", "/latest/api/token"}, request = {.target = roles}, *sent;
    tl_headers_add(&first.headers, "x-aws-ec2-metadata-token-ttl-seconds", "300");
    tl_code rc = tl_credentials_request(s->arena, &client, &first, &sent, err);
    if (!rc && tl_succeeded(sent))
        tl_headers_add(&request.headers, "x-aws-ec2-metadata-token",
                       body_text(s->arena, &sent->reply));
    if (!rc) rc = tl_credentials_request(s->arena, &client, &request, &sent, err);
    if (rc) return client.reached ? rc : tl_work_check(err);
    const char *role = body_text(s->arena, &sent->reply);
    role = tl_arena_text(s->arena, role, strcspn(role, "\r\n"));
    if (!tl_succeeded(sent) || !tl_is_name(role, "+=,.@_-")) return TL_OK;
    request.target = tl_arena_printf(s->arena, "%s%s", roles, role);
    return from_service(s, "the instance metadata service", &client, &request, err);
}

typedef struct sts_client {
    tl_client client;
    tl_credentials caller;
    const char *region;
} sts_client;

static tl_code sign_for_sts(tl_client *client, tl_request *request, tl_headers *headers,
                            tl_error *err)
{
    const sts_client *self = (sts_client *)client;
    return tl_aws_sign(&self->caller,
                       (tl_aws_scope){self->region, "sts", NO_BODY_HASH, tl_os_time()}, request,
                       headers, err);
}

/* Assumes a role with a web identity, or without a token file as whoever has been found so far. */
static tl_code from_role(const search *s, const char *role, const char *session,
                         const char *token_file, const tl_json *profile, tl_error *err)
{
    tl_arena *arena = s->arena;
    const char *region = either(either(setting(s, "AWS_REGION"), setting(s, "AWS_DEFAULT_REGION")),
                                either(tl_json_get_str(profile, "region"), "us-east-1"));
    if (!tl_is_name(region, "-")) return tl_invalid(err, "Invalid AWS region \"%s\"", region);
    sts_client sts = {{.ca_bundle = setting(s, "AWS_CA_BUNDLE")}, *s->out, region};
    TL_TRY(tl_endpoint_parse(
        arena,
        either(either(setting(s, "AWS_ENDPOINT_URL_STS"), setting(s, "AWS_ENDPOINT_URL")),
               tl_arena_printf(arena, "https://sts.%s.%s", region, tl_aws_domain(region))),
        &sts.client.base, err));
    const char *action = token_file ? "AssumeRoleWithWebIdentity" : "AssumeRole", *token,
               *external = tl_json_get_str(profile, "external_id");
    const char *form = tl_arena_printf(
        arena, "Action=%s&Version=2011-06-15&RoleArn=%s&RoleSessionName=%s", action,
        tl_escape(arena, role, ""), tl_escape(arena, either(session, "tensorlith"), ""));
    tl_request request = {"POST", "/"}, *sent;
    if (token_file) {
        TL_TRY(tl_read_text_file(arena, token_file, false, &token, err));
        request.body[0] = tl_text_segment(
            tl_arena_printf(arena, "%s&WebIdentityToken=%s", form, tl_escape(arena, token, "")));
        tl_headers_add(&request.headers, "Content-Type", "application/x-www-form-urlencoded");
    } else {
        if (!sts.caller.id)
            return tl_fail(err, TL_PERMISSION_DENIED, "There are no credentials to assume %s with",
                           role);
        request = (tl_request){
            .target = tl_arena_printf(arena, "/?%s%s%s", form, external ? "&ExternalId=" : "",
                                      tl_escape(arena, either(external, ""), ""))};
        sts.client.ops.authorize = sign_for_sts;
    }
    const tl_json *reply;
    TL_TRY(tl_credentials_request(arena, &sts.client, &request, &sent, err));
    TL_TRY(tl_request_xml(sent, tl_arena_printf(arena, "%sResponse", action), &reply, err));
    reply =
        tl_json_get(tl_json_get(reply, tl_arena_printf(arena, "%sResult", action)), "Credentials");
    return take_keys(s, "an assumed role", reply,
                     TL_NAMES("AccessKeyId", "SecretAccessKey", "SessionToken"), err);
}

static tl_code from_process(const search *s, const char *command, tl_error *err)
{
    const char *text;
    const tl_json *reply;
    tl_code rc = tl_run_command(s->arena, command, &text, err);
    if (!rc && tl_json_parse(s->arena, text, strlen(text), &reply, NULL))
        rc = tl_fail(err, TL_PERMISSION_DENIED, "Its output is not JSON");
    if (!rc)
        rc = take_keys(s, "credential_process", reply,
                       TL_NAMES("AccessKeyId", "SecretAccessKey", "SessionToken"), err);
    return rc ? tl_wrap(err, rc, "credential_process") : TL_OK;
}

/* Finds nothing if the profile has no credentials. */
static tl_code from_profile(const search *s, const char *name, int depth, tl_error *err)
{
    const tl_json *profile;
    TL_TRY(tl_aws_profile(s->arena, s->settings, name, &profile, err));
    const char *role = tl_json_get_str(profile, "role_arn"),
               *parent = tl_json_get_str(profile, "source_profile"),
               *token_file = tl_json_get_str(profile, "web_identity_token_file"),
               *source = tl_json_get_str(profile, "credential_source");
    const bool has_keys = tl_json_get(profile, "aws_access_key_id");
    if (role && !(depth && has_keys)) {
        if (depth == MAX_ROLES)
            return tl_invalid(err, "The profiles' source_profile entries form a cycle");
        if (parent) TL_TRY(from_profile(s, parent, depth + 1, err));
        if (source && tl_name_index(TL_NAMES("Environment", "EcsContainer", "Ec2InstanceMetadata"),
                                    source) < 0)
            return tl_invalid(err, "Unknown credential_source \"%s\"", source);
        if (source)
            TL_TRY((tl_streq(source, "Environment")    ? from_environment
                    : tl_streq(source, "EcsContainer") ? from_container
                                                       : from_instance)(s, err));
        return from_role(s, role, tl_json_get_str(profile, "role_session_name"), token_file,
                         profile, err);
    }
    if (has_keys)
        return take_keys(
            s, "a profile", profile,
            TL_NAMES("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), err);
    if (tl_json_get_str(profile, "credential_process"))
        return from_process(s, tl_json_get_str(profile, "credential_process"), err);
    if (!tl_json_get(profile, "sso_account_id") && !tl_json_get(profile, "login_session"))
        return TL_OK;
    return tl_fail(
        err, TL_PERMISSION_DENIED,
        "The profile signs in through a browser. Use one with \"credential_process = aws configure "
        "export-credentials --profile NAME\", or for a public bucket the \"anonymous\" type");
}

static tl_code from_anywhere(const search *s, tl_error *err)
{
    const char *token_file = setting(s, "AWS_WEB_IDENTITY_TOKEN_FILE"),
               *role = setting(s, "AWS_ROLE_ARN");
    if (!setting(s, "profile") && setting(s, "AWS_ACCESS_KEY_ID")) return from_environment(s, err);
    if (!setting(s, "profile") && token_file && role)
        return from_role(s, role, setting(s, "AWS_ROLE_SESSION_NAME"), token_file, NULL, err);
    TL_TRY(from_profile(s, NULL, 0, err));
    if (s->out->id) return TL_OK;
    return container_url(s) ? from_container(s, err) : from_instance(s, err);
}

static tl_code find(tl_arena *arena, const tl_json *settings, tl_credentials *out, tl_error *err)
{
    const search s = {arena, settings, out};
    const char *type = either(setting(&s, "type"), "default");
    if (tl_streq(type, "anonymous")) {
        tl_log_info("Access to S3 is anonymous, as the context asks");
        return TL_OK;
    }
    tl_code rc = tl_streq(type, "environment") ? from_environment(&s, err)
                 : tl_streq(type, "profile")   ? from_profile(&s, NULL, 0, err)
                 : tl_streq(type, "ecs")       ? from_container(&s, err)
                 : tl_streq(type, "imds")      ? from_instance(&s, err)
                                               : from_anywhere(&s, err);
    if (!rc && !out->id && !tl_streq(type, "default"))
        rc = tl_fail(err, TL_PERMISSION_DENIED, "There are none of the type \"%s\"", type);
    if (!rc && !out->id) tl_log_info("No AWS credentials were found, so access is anonymous");
    if (!rc || rc == TL_CANCELLED) return rc;
    if (err) err->os_error = 0;
    return tl_wrap(err, rc == TL_UNAVAILABLE ? rc : TL_PERMISSION_DENIED,
                   "Cannot get AWS credentials");
}

tl_code tl_aws_source(tl_arena *arena, const tl_json *options, tl_credentials_source *out,
                      tl_error *err)
{
    *out = (tl_credentials_source){tl_json_edit(arena, options), find};
    tl_settings_from_environment(
        arena, out->settings,
        TL_NAMES("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE",
                 "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN",
                 "AWS_ROLE_SESSION_NAME", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ENDPOINT_URL",
                 "AWS_ENDPOINT_URL_STS", "AWS_CA_BUNDLE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                 "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN",
                 "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_EC2_METADATA_DISABLED",
                 "AWS_EC2_METADATA_SERVICE_ENDPOINT"));
    const char *endpoint = tl_json_get_str(options, "endpoint");
    if (endpoint && !tl_is_aws_container_service(endpoint) &&
        !tl_is_trusted_endpoint(arena, endpoint,
                                tl_environment(TL_NAMES("AWS_CONTAINER_CREDENTIALS_FULL_URI"))))
        tl_json_set_str(arena, out->settings, "untrusted_endpoint", endpoint);
    tl_settings_add_file(arena, out->settings, "config_file",
                         either(tl_environment(TL_NAMES("AWS_CONFIG_FILE")), "~/.aws/config"));
    tl_settings_add_file(
        arena, out->settings, "credentials_file",
        either(tl_environment(TL_NAMES("AWS_SHARED_CREDENTIALS_FILE")), "~/.aws/credentials"));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_credentials_prepare(out, err);
}
