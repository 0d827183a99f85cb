/* Gets a token for Azure Storage from Entra ID, in the order of the SDKs' DefaultAzureCredential.
 * Each source finds nothing, without an error, if it is not set up. */
#include "net/auth/search.h"
#include "platform/os.h"

#define RESOURCE "https://storage.azure.com"
static const double CLI_SECONDS = 60;
static const double CLI_TOKEN_SECONDS = 300; /* The least that one has left. */

/* Signs in as the application that the variables name. `proof` is the rest of the form. */
static tl_code sign_in(tl_search *s, const char *proof, tl_error *err)
{
    const char *tenant, *client;
    TL_TRY(tl_need_entry(s->settings, "AZURE_TENANT_ID", &tenant, err));
    TL_TRY(tl_need_entry(s->settings, "AZURE_CLIENT_ID", &client, err));
    if (!tl_is_name(tenant, "-.")) return tl_invalid(err, "AZURE_TENANT_ID is invalid");
    const char *host =
        tl_either(tl_setting(s, "AZURE_AUTHORITY_HOST"), "login.microsoftonline.com");
    if (!strstr(host, "://")) host = TL_JOIN(s->arena, "https://", host);
    TL_TRY(tl_endpoint_parse(s->arena, host, &host, err));
    if (!tl_starts_with(host, "https://"))
        return tl_invalid(err, "AZURE_AUTHORITY_HOST must be an https:// URL");
    const char *form = TL_FORM(s, {"grant_type", "client_credentials"}, {"client_id", client},
                               {"scope", RESOURCE "/.default"});
    return tl_oauth_exchange(s, TL_JOIN(s->arena, host, "/", tenant, "/oauth2/v2.0/token"),
                             TL_JOIN(s->arena, form, "&", proof), NULL, err);
}

static tl_code from_client_secret(tl_search *s, tl_error *err)
{
    const char *secret = tl_search_secret(s, tl_setting(s, "AZURE_CLIENT_SECRET"));
    if (secret) return sign_in(s, TL_FORM(s, {"client_secret", secret}), err);
    if (!tl_setting(s, "AZURE_CLIENT_CERTIFICATE_PATH")) return TL_OK;
    return tl_denied(err, "AZURE_CLIENT_CERTIFICATE_PATH is not supported. A callback can supply "
                          "the token");
}

static tl_code from_workload_identity(tl_search *s, tl_error *err)
{
    const char *path = tl_setting(s, "AZURE_FEDERATED_TOKEN_FILE"), *token;
    if (!path) return TL_OK;
    TL_TRY(tl_read_text_file(s->arena, path, false, &token, err));
    return sign_in(s,
                   TL_FORM(s, {"client_assertion", tl_search_secret(s, token)},
                           {"client_assertion_type",
                            "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"}),
                   err);
}

/* A virtual machine's service answers 410 while it is being updated. */
static tl_verdict judge_instance(tl_client *client, tl_request *request)
{
    return request->reply.status == 410 ? TL_TRY_LATER : TL_BY_STATUS;
}

static tl_code from_instance(tl_search *s, tl_error *err)
{
    const char *host =
        tl_either(tl_setting(s, "AZURE_POD_IDENTITY_AUTHORITY_HOST"), "http://169.254.169.254");
    tl_client client = {.ops.judge = judge_instance, .is_local = true, .is_patient = s->is_patient};
    TL_TRY(tl_endpoint_parse(s->arena, host, &client.base, err));
    const char *query = TL_FORM(s, {"api-version", "2018-02-01"}, {"resource", RESOURCE},
                                {"client_id", tl_setting(s, "AZURE_CLIENT_ID")});
    tl_request request = {.target = TL_JOIN(s->arena, "/metadata/identity/oauth2/token?", query)},
               *sent;
    tl_headers_add(&request.headers, "Metadata", "true");
    const tl_code rc = tl_search_send(s, &client, &request, &sent, err);
    if (rc) return client.reached && s->is_patient ? rc : tl_work_check(err);
    /* A machine without an identity answers 400, and one in another cloud anything. */
    return tl_succeeded(sent) ? tl_oauth_take_token(s, sent, err) : TL_OK;
}

static tl_code from_managed_identity(tl_search *s, tl_error *err)
{
    const char *id = tl_setting(s, "AZURE_CLIENT_ID"), *url = tl_setting(s, "IDENTITY_ENDPOINT"),
               *secret = tl_setting(s, "IDENTITY_HEADER"),
               *older_url = tl_setting(s, "MSI_ENDPOINT");
    tl_request request = {0}, *sent;
    if (url && secret) { /* App Service, Functions and Container Apps. */
        request.target = TL_JOIN(
            s->arena, url, "?",
            TL_FORM(s, {"api-version", "2019-08-01"}, {"resource", RESOURCE}, {"client_id", id}));
        tl_headers_add(&request.headers, "X-IDENTITY-HEADER", tl_search_secret(s, secret));
    } else if (older_url && (secret = tl_setting(s, "MSI_SECRET"))) { /* Machine Learning. */
        id = tl_either(id, tl_setting(s, "DEFAULT_IDENTITY_CLIENT_ID"));
        request.target = TL_JOIN(
            s->arena, older_url, "?",
            TL_FORM(s, {"api-version", "2017-09-01"}, {"resource", RESOURCE}, {"clientid", id}));
        tl_headers_add(&request.headers, "secret", tl_search_secret(s, secret));
    } else if (older_url) { /* Cloud Shell. */
        request = tl_post(older_url, TL_FORM_TYPE, TL_FORM(s, {"resource", RESOURCE}));
        tl_headers_add(&request.headers, "Metadata", "true");
    } else {
        return from_instance(s, err);
    }
    TL_TRY(
        tl_search_send(s, &(tl_client){.is_local = true, .reached = true}, &request, &sent, err));
    return tl_oauth_take_token(s, sent, err);
}

/* The command takes seconds to start, so it is run only for someone who has used it. */
static tl_code from_cli(tl_search *s, tl_error *err)
{
    if (!tl_json_get(s->settings, "state of az profile")) return TL_OK;
    const tl_json *output;
    const tl_code rc =
        tl_run_command(s->arena,
                       "exec az account get-access-token --output json --resource " RESOURCE
                       " </dev/null 2>/dev/null",
                       CLI_SECONDS, &output, err);
    if (rc) return tl_wrap(err, rc, "It may need \"az login\" again");
    /* Older versions give only a local time, which is ambiguous. */
    const double expires = tl_entry_number(output, "expires_on");
    s->found.expires = expires > 0 ? expires : tl_os_time() + CLI_TOKEN_SECONDS;
    return tl_need_entry(output, "accessToken", &s->found.token, err);
}

static const struct source {
    const char *type, *origin;
    /* The values of AZURE_TOKEN_CREDENTIALS that select it. */
    const char *sdk_name, *sdk_group;
    tl_code (*find)(tl_search *search, tl_error *err);
} sources[] = {
    {"environment", "a client secret", "EnvironmentCredential", "prod", from_client_secret},
    {"workload_identity", "a workload identity", "WorkloadIdentityCredential", "prod",
     from_workload_identity},
    {"managed_identity", "a managed identity", "ManagedIdentityCredential", "prod",
     from_managed_identity},
    {"cli", "the az command", "AzureCliCredential", "dev", from_cli},
};

static bool is_selected(const tl_search *s, const struct source *source)
{
    const char *type = tl_setting(s, "type"), *name = tl_setting(s, "AZURE_TOKEN_CREDENTIALS");
    if (type && !tl_streq(type, "default")) return tl_streq(type, source->type);
    return !name || !strcasecmp(name, source->sdk_name) || !strcasecmp(name, source->sdk_group);
}

static tl_code find(tl_search *s, tl_error *err)
{
    for (size_t i = 0; i < TL_COUNT(sources) && !s->found.token; i++) {
        s->origin = sources[i].origin;
        const tl_code rc = is_selected(s, &sources[i]) ? sources[i].find(s, err) : TL_OK;
        if (rc) return tl_wrap(err, rc, "From %s", s->origin);
    }
    return TL_OK;
}

tl_code tl_azure_check_options(void *state, const tl_json *options, tl_error *err)
{
    TL_TRY(tl_json_check_members(options, TL_NAMES("type"), err));
    return tl_json_member_choice(options, "type",
                                 TL_NAMES("default", "anonymous", "environment",
                                          "workload_identity", "managed_identity", "cli"),
                                 &(int){0}, err);
}

tl_credentials_source tl_azure_source(tl_arena *arena, const tl_json *options)
{
    static const tl_cloud azure = {.name = "Azure", .resource = "azure_credentials", .find = find};
    tl_json *settings = tl_json_edit(arena, options);
    tl_settings_from_environment(
        arena, settings,
        TL_NAMES("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET",
                 "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE",
                 "AZURE_AUTHORITY_HOST", "AZURE_POD_IDENTITY_AUTHORITY_HOST",
                 "AZURE_TOKEN_CREDENTIALS", "IDENTITY_ENDPOINT", "IDENTITY_HEADER", "MSI_ENDPOINT",
                 "MSI_SECRET", "DEFAULT_IDENTITY_CLIENT_ID"));
    const char *folder = tl_either(tl_environment(TL_NAMES("AZURE_CONFIG_DIR")), "~/.azure"),
               *type = tl_json_get_str(options, "type");
    tl_settings_add_file(arena, settings, "az profile",
                         TL_JOIN(arena, folder, "/azureProfile.json"));
    return (tl_credentials_source){.cloud = &azure,
                                   .settings = settings,
                                   .may_read_anonymously = !type || tl_streq(type, "default")};
}
