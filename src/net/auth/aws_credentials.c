/* Finds AWS credentials, in botocore's order. */
#include <math.h>

#include "net/auth/search.h"
#include "platform/os.h"

enum { MAX_ROLES = 8 };

tl_code tl_aws_take_keys(tl_search *s, const char *origin, const tl_json *from,
                         const char *const *names, tl_error *err)
{
    s->origin = origin;
    s->found = (tl_credentials){.token = tl_search_secret(s, tl_entry_text(from, names[2])),
                                .expires = tl_parse_iso_date(tl_json_get_str(from, "Expiration"))};
    TL_TRY(tl_need_entry(from, names[0], &s->found.id, err));
    return tl_need_entry(from, names[1], &s->found.secret, err);
}

/* The session token has an older name too, which comes first. */
tl_code tl_aws_from_environment(tl_search *s, tl_error *err)
{
    const char *token =
        tl_setting(s, "AWS_SECURITY_TOKEN") ? "AWS_SECURITY_TOKEN" : "AWS_SESSION_TOKEN";
    return tl_aws_take_keys(s, "the environment", s->settings,
                            TL_NAMES("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", token), err);
}

/* Finds nothing if the section has no key. */
static tl_code from_section(tl_search *s, const char *origin, const tl_json *section, tl_error *err)
{
    if (!tl_json_get(section, "aws_access_key_id")) return TL_OK;
    const char *token =
        tl_json_get(section, "aws_security_token") ? "aws_security_token" : "aws_session_token";
    return tl_aws_take_keys(s, origin, section,
                            TL_NAMES("aws_access_key_id", "aws_secret_access_key", token), err);
}

static tl_code from_process(tl_search *s, const char *command, tl_error *err)
{
    const tl_json *reply;
    /* It may be waiting for the user. */
    tl_code rc = tl_run_command(s->arena, command, INFINITY, &reply, err);
    if (!rc && tl_entry_number(reply, "Version") > 1)
        rc = tl_denied(err, "Only Version 1 of its output is supported");
    if (!rc)
        rc = tl_aws_take_keys(s, "credential_process", reply,
                              TL_NAMES("AccessKeyId", "SecretAccessKey", "SessionToken"), err);
    return rc ? tl_wrap(err, rc, "credential_process") : TL_OK;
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
    const tl_aws_scope scope = {.region = self->region,
                                .service = "sts",
                                .payload_hash = TL_AWS_NO_BODY_HASH,
                                .time = tl_os_time()};
    return tl_aws_sign(&self->caller, scope, request, headers, err);
}

typedef struct role_terms {
    const char *arn, *session, *external_id, *seconds;
    const char *web_token; /* Without it, the caller is whoever has been found so far. */
} role_terms;

static tl_code assume(tl_search *s, const tl_json *profile, role_terms role, tl_error *err)
{
    tl_arena *arena = s->arena;
    const char *region =
        tl_either(tl_setting(s, "AWS_REGION"),
                  tl_aws_option(s->settings, "AWS_DEFAULT_REGION", profile, "region"));
    sts_client sts = {.client = {.ops.authorize = role.web_token ? NULL : sign_for_sts},
                      .caller = s->found,
                      .region = tl_either(region, "us-east-1")};
    TL_TRY(tl_aws_client(s, profile, "sts", "sts", sts.region, &sts.client, err));
    const char *action = role.web_token ? "AssumeRoleWithWebIdentity" : "AssumeRole";
    const char *form =
        TL_FORM(s, {"Action", action}, {"Version", "2011-06-15"}, {"RoleArn", role.arn},
                {"RoleSessionName", tl_either(role.session, "tensorlith")},
                {"ExternalId", role.external_id}, {"DurationSeconds", role.seconds},
                {"WebIdentityToken", tl_search_secret(s, role.web_token)});
    const tl_request request = role.web_token ? tl_post("/", TL_FORM_TYPE, form)
                                              : (tl_request){.target = TL_JOIN(arena, "/?", form)};
    tl_request *sent;
    const tl_json *reply;
    tl_code rc = tl_search_send(s, &sts.client, &request, &sent, err);
    if (!rc) rc = tl_request_xml(sent, TL_JOIN(arena, action, "Response"), &reply, err);
    if (rc) return tl_wrap(err, rc, "Assuming %s", role.arn);
    reply = tl_json_get(tl_json_get(reply, TL_JOIN(arena, action, "Result")), "Credentials");
    return tl_aws_take_keys(s, TL_JOIN(arena, "an assumed role, ", role.arn), reply,
                            TL_NAMES("AccessKeyId", "SecretAccessKey", "SessionToken"), err);
}

/* Each of the `variables`, which may be NULL, overrides its entry. */
static tl_code from_web_identity(tl_search *s, const tl_json *profile, const tl_json *entries,
                                 const tl_json *variables, tl_error *err)
{
    const char *file =
        tl_aws_option(variables, "AWS_WEB_IDENTITY_TOKEN_FILE", entries, "web_identity_token_file");
    if (!file) return TL_OK;
    role_terms role = {
        .arn = tl_aws_option(variables, "AWS_ROLE_ARN", entries, "role_arn"),
        .session = tl_aws_option(variables, "AWS_ROLE_SESSION_NAME", entries, "role_session_name")};
    if (!role.arn) return tl_denied(err, "A web identity needs AWS_ROLE_ARN or role_arn");
    TL_TRY(tl_read_text_file(s->arena, file, false, &role.web_token, err));
    return assume(s, profile, role, err);
}

static tl_code needs_the_user(const char *what, tl_error *err)
{
    return tl_denied(err,
                     "The profile %s. Use one with \"credential_process = aws configure "
                     "export-credentials --profile NAME\"",
                     what);
}

/* What a profile's `entries` give without another profile. It may be nothing. */
static tl_code from_entries(tl_search *s, const tl_json *profile, const tl_json *entries,
                            const tl_json *variables, tl_error *err)
{
    TL_TRY(from_web_identity(s, profile, entries, variables, err));
    if (s->found.id) return TL_OK;
    if (tl_json_get(entries, "sso_account_id") || tl_json_get(entries, "sso_role_name"))
        return tl_aws_from_sso(s, profile, entries, err);
    TL_TRY(from_section(s, "a profile", tl_json_get(entries, TL_AWS_IN_CREDENTIALS), err));
    if (s->found.id) return TL_OK;
    if (tl_json_get(entries, "login_session"))
        return needs_the_user("signs in to the console", err);
    const char *command = tl_json_get_str(entries, "credential_process");
    if (command) return from_process(s, command, err);
    return from_section(s, "a profile", tl_json_get(entries, TL_AWS_IN_CONFIG), err);
}

static bool assumes_role(const tl_json *entries)
{
    return tl_json_get(entries, "role_arn") && !tl_json_get(entries, "web_identity_token_file");
}

static tl_code from_named_source(tl_search *s, const tl_json *profile, const char *name,
                                 tl_error *err)
{
    s->is_patient = true;
    if (tl_streq(name, "Environment")) return tl_aws_from_environment(s, err);
    if (tl_streq(name, "EcsContainer")) return tl_aws_from_container(s, err);
    if (tl_streq(name, "Ec2InstanceMetadata")) return tl_aws_from_instance(s, profile, err);
    return tl_invalid(err, "Unknown credential_source \"%s\"", name);
}

static tl_code from_role(tl_search *s, const tl_json *profile, const tl_json *entries, int depth,
                         tl_error *err)
{
    const role_terms role = {.arn = tl_json_get_str(entries, "role_arn"),
                             .session = tl_json_get_str(entries, "role_session_name"),
                             .external_id = tl_json_get_str(entries, "external_id"),
                             .seconds = tl_json_get_str(entries, "duration_seconds")};
    const char *parent_name = tl_json_get_str(entries, "source_profile"),
               *source = tl_json_get_str(entries, "credential_source");
    if (!parent_name == !source)
        return tl_invalid(err, "%s needs either source_profile or credential_source", role.arn);
    if (depth == MAX_ROLES)
        return tl_invalid(err, "The profiles' source_profile entries form a cycle");
    if (tl_json_get(entries, "mfa_serial")) return needs_the_user("asks for an MFA code", err);
    const tl_json *parent = NULL;
    if (parent_name) TL_TRY(tl_aws_profile(s->arena, s->settings, parent_name, &parent, err));
    if (source)
        TL_TRY(from_named_source(s, profile, source, err));
    else if (assumes_role(parent) && !tl_json_get(parent, "aws_access_key_id"))
        TL_TRY(from_role(s, profile, parent, depth + 1, err));
    else
        TL_TRY(from_entries(s, profile, parent, NULL, err));
    if (!s->found.id) return tl_denied(err, "There are no credentials to assume %s with", role.arn);
    return assume(s, profile, role, err);
}

static tl_code from_boto_config(tl_search *s, tl_error *err)
{
    const char *named = tl_setting(s, "BOTO_CONFIG"), *text;
    const char *const *paths = named ? TL_NAMES(named) : TL_NAMES("/etc/boto.cfg", "~/.boto");
    for (; *paths && !s->found.id; paths++) {
        TL_TRY(tl_read_text_file(s->arena, *paths, true, &text, err));
        TL_TRY(from_section(s, *paths, tl_ini_section(s->arena, text, NULL, "Credentials"), err));
    }
    return TL_OK;
}

static tl_code find(tl_search *s, tl_error *err)
{
    const char *type = tl_either(tl_setting(s, "type"), "default");
    /* A profile that the options name comes before all variables. AWS_PROFILE does not. */
    const tl_json *variables =
        tl_streq(type, "default") && !tl_setting(s, "profile") ? s->settings : NULL;
    if (tl_streq(type, "environment") || tl_entry_text(variables, "AWS_ACCESS_KEY_ID"))
        return tl_aws_from_environment(s, err);
    if (tl_streq(type, "ecs")) return tl_aws_from_container(s, err);
    const tl_json *profile;
    TL_TRY(tl_aws_profile(s->arena, s->settings, NULL, &profile, err));
    if (tl_streq(type, "imds")) return tl_aws_from_instance(s, profile, err);
    if (assumes_role(profile)) return from_role(s, profile, profile, 0, err);
    TL_TRY(from_entries(s, profile, profile, variables, err));
    if (s->found.id || tl_streq(type, "profile")) return TL_OK;
    TL_TRY(from_boto_config(s, err));
    if (s->found.id) return TL_OK;
    return tl_aws_container_url(s) ? tl_aws_from_container(s, err)
                                   : tl_aws_from_instance(s, profile, err);
}

tl_credentials_source tl_aws_source(tl_arena *arena, const tl_json *options)
{
    static const tl_cloud aws = {
        .name = "AWS", .resource = "aws_credentials", .uses_keys = true, .find = find};
    tl_json *settings = tl_json_edit(arena, options);
    tl_settings_from_environment(
        arena, settings,
        TL_NAMES("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
                 "AWS_SECURITY_TOKEN", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION",
                 "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME",
                 "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3",
                 "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL_SSO", "AWS_ENDPOINT_URL_SSO_OIDC",
                 "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "AWS_CA_BUNDLE",
                 "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                 "AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
                 "AWS_EC2_METADATA_DISABLED", "AWS_EC2_METADATA_V1_DISABLED",
                 "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                 "BOTO_CONFIG", "HOME"));
    const char *endpoint = tl_json_get_str(options, "endpoint");
    if (endpoint && !tl_is_aws_container_service(endpoint) &&
        !tl_is_trusted_endpoint(arena, endpoint,
                                tl_environment(TL_NAMES("AWS_CONTAINER_CREDENTIALS_FULL_URI"))))
        tl_json_set_str(arena, settings, "untrusted_endpoint", endpoint);
    if (tl_json_get(options, "config_file") || tl_json_get(options, "credentials_file"))
        tl_json_set(arena, settings, "spec chose a file", tl_json_bool(true));
    tl_settings_add_file(arena, settings, "config_file",
                         tl_either(tl_environment(TL_NAMES("AWS_CONFIG_FILE")), "~/.aws/config"));
    tl_settings_add_file(
        arena, settings, "credentials_file",
        tl_either(tl_environment(TL_NAMES("AWS_SHARED_CREDENTIALS_FILE")), "~/.aws/credentials"));
    return (tl_credentials_source){.cloud = &aws, .settings = settings};
}
