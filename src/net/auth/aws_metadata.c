/* Asks the services that AWS runs beside a container or an EC2 instance for credentials. */
#include "net/auth/search.h"

static tl_code from_service(tl_search *s, const char *origin, tl_client *client,
                            const tl_request *request, tl_error *err)
{
    const tl_json *reply;
    TL_TRY(tl_search_json(s, client, request, &reply, err));
    return tl_aws_take_keys(s, origin, reply, TL_NAMES("AccessKeyId", "SecretAccessKey", "Token"),
                            err);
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

const char *tl_aws_container_url(const tl_search *s)
{
    const char *path = tl_setting(s, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    return tl_either(tl_setting(s, "endpoint"),
                     path ? TL_JOIN(s->arena, "http://169.254.170.2", path)
                          : tl_setting(s, "AWS_CONTAINER_CREDENTIALS_FULL_URI"));
}

tl_code tl_aws_from_container(tl_search *s, tl_error *err)
{
    tl_request request = {.target = tl_aws_container_url(s)};
    if (!request.target || !(tl_setting(s, "endpoint") || is_safe_for_container(request.target)))
        return tl_denied(err,
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI must be an https:// or loopback URL");
    const char *token = tl_setting(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
               *file = tl_either(tl_setting(s, "auth_token_file"),
                                 tl_setting(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"));
    if ((token || file) && tl_setting(s, "untrusted_endpoint"))
        return tl_denied(err, "%s",
                         tl_untrusted_note(s->arena, request.target, "The container's token"));
    if (file) TL_TRY(tl_read_text_file(s->arena, file, false, &token, err));
    tl_headers_add(&request.headers, "Authorization", tl_search_secret(s, token));
    return from_service(s, "the container's service",
                        &(tl_client){.is_local = true, .reached = true}, &request, err);
}

tl_code tl_aws_from_instance_role(tl_search *s, tl_client *client, tl_request *roles, tl_error *err)
{
    const char *role = tl_reply_text(s->arena, &roles->reply);
    role = tl_arena_text(s->arena, role, strcspn(role, "\r\n"));
    if (!tl_succeeded(roles) || !tl_is_name(role, "+=,.@_-")) return TL_OK;
    const char *slash = tl_ends_with(roles->target, "/") ? "" : "/";
    const tl_request request = {.target = TL_JOIN(s->arena, roles->target, slash, role),
                                .headers = roles->headers};
    return from_service(s, "the instance metadata service", client, &request, err);
}

typedef struct instance {
    const char *base;
    const char *token; /* Of a session with version 2 of the service, or NULL. */
    bool is_there;     /* Something has accepted a connection. */
} instance;

/* An answer that is no token, or no answer at all, is not a failure. */
static tl_code open_session(tl_search *s, instance *service, bool is_patient, tl_error *err)
{
    tl_client client = {.base = service->base, .is_local = true, .is_patient = is_patient};
    tl_request request = {.method = "PUT", .target = "/latest/api/token"}, *sent;
    tl_headers_add(&request.headers, "x-aws-ec2-metadata-token-ttl-seconds", "300");
    const tl_code rc = tl_search_send(s, &client, &request, &sent, err);
    if (rc && (client.reached || !sent)) return rc;
    service->is_there = !rc || sent->repeated;
    if (!rc && tl_succeeded(sent)) service->token = tl_reply_text(s->arena, &sent->reply);
    return tl_work_check(err);
}

/* `*sent` is NULL if nothing answers. */
static tl_code list_roles(tl_search *s, const instance *service, tl_client *client,
                          tl_request **sent, tl_error *err)
{
    tl_request request = {.target = "/latest/meta-data/iam/security-credentials/"};
    tl_headers_add(&request.headers, "x-aws-ec2-metadata-token", service->token);
    if (service->token) client->reached = true;
    const tl_code rc = tl_search_send(s, client, &request, sent, err);
    if (!rc || client->reached) return rc;
    *sent = NULL;
    return tl_work_check(err);
}

/* In a container the answer to the PUT may be dropped on its way, by design. So the PUT is waited
 * for patiently only once version 1, which needs none, turns out to be off. */
tl_code tl_aws_from_instance(tl_search *s, const tl_json *profile, tl_error *err)
{
    if (tl_is_true_text(tl_setting(s, "AWS_EC2_METADATA_DISABLED"))) return TL_OK;
    const tl_json *settings = s->settings;
    const char *url = tl_aws_option(settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT", profile,
                                    "ec2_metadata_service_endpoint"),
               *mode = tl_aws_option(settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", profile,
                                     "ec2_metadata_service_endpoint_mode");
    if (!url)
        url =
            mode && !strcasecmp(mode, "ipv6") ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    const bool allows_v1 = !tl_is_true_text(tl_aws_option(settings, "AWS_EC2_METADATA_V1_DISABLED",
                                                          profile, "ec2_metadata_v1_disabled"));
    instance service = {0};
    TL_TRY(tl_endpoint_parse(s->arena, url, &service.base, err));
    TL_TRY(open_session(s, &service, s->is_patient && !allows_v1, err));
    if (!service.token && !(allows_v1 && (service.is_there || s->is_patient))) return TL_OK;

    tl_client client = {.base = service.base, .is_local = true, .is_patient = s->is_patient};
    tl_request *roles;
    TL_TRY(list_roles(s, &service, &client, &roles, err));
    if (roles && roles->reply.status == 401 && !service.token && s->is_patient) {
        TL_TRY(open_session(s, &service, true, err));
        if (service.token) TL_TRY(list_roles(s, &service, &client, &roles, err));
    }
    return roles ? tl_aws_from_instance_role(s, &client, roles, err) : TL_OK;
}
