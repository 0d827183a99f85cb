/* Finds Google's application default credentials, and exchanges them for an access token. */
#include <stdlib.h>

#include "net/auth/search.h"
#include "platform/os.h"

static const char TOKEN_URL[] = "https://oauth2.googleapis.com/token";
static const char NAMED_FILE[] = "GOOGLE_APPLICATION_CREDENTIALS";
enum { ASSERTION_SECONDS = 3600 };

/* Moves `bytes` to the end of `to`, in the URL-safe spelling of base64. */
static void move_encoded(tl_builder *to, tl_builder *bytes)
{
    const size_t start = to->length;
    tl_base64_encode(to, bytes->data, bytes->length);
    to->failed |= bytes->failed;
    free(bytes->data);
    *bytes = (tl_builder){0};
    while (to->length > start && to->data[to->length - 1] == '=') to->data[--to->length] = 0;
    for (size_t i = start; i < to->length; i++)
        if (to->data[i] == '+' || to->data[i] == '/') to->data[i] = to->data[i] == '+' ? '-' : '_';
}

static tl_code sign_assertion(tl_arena *arena, const tl_json *file, const char *audience,
                              const char **out, tl_error *err)
{
    const char *key = tl_json_get_str(file, "private_key"),
               *email = tl_json_get_str(file, "client_email");
    if (!key || !email) return tl_invalid(err, "It lacks \"private_key\" or \"client_email\"");
    tl_json *header =
                tl_json_edit(arena, tl_json_literal(arena, "{\"alg\":\"RS256\",\"typ\":\"JWT\"}")),
            *claims = tl_json_object(arena);
    const int64_t now = (int64_t)tl_os_time();
    tl_json_set(arena, header, "kid", tl_json_get(file, "private_key_id"));
    tl_json_set_str(arena, claims, "iss", email);
    tl_json_set_str(arena, claims, "scope", TL_GOOGLE_SCOPE);
    tl_json_set_str(arena, claims, "aud", audience);
    tl_json_set(arena, claims, "iat", tl_json_int(arena, now));
    tl_json_set(arena, claims, "exp", tl_json_int(arena, now + ASSERTION_SECONDS));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    tl_builder token = {0}, piece = {0};
    tl_json_print(&piece, header);
    move_encoded(&token, &piece);
    tl_builder_put(&token, ".");
    tl_json_print(&piece, claims);
    move_encoded(&token, &piece);
    const tl_code rc = tl_rsa_sign(key, token.failed ? "" : token.data, &piece, err);
    tl_builder_put(&token, ".");
    move_encoded(&token, &piece);
    *out = tl_builder_keep(&token, arena);
    return rc;
}

static tl_code from_service_account(tl_search *s, const tl_json *file, tl_error *err)
{
    const char *url = tl_either(tl_json_get_str(file, "token_uri"), TOKEN_URL), *assertion;
    TL_TRY(sign_assertion(s->arena, file, url, &assertion, err));
    const char *form = TL_FORM(s, {"grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"},
                               {"assertion", tl_search_secret(s, assertion)});
    return tl_oauth_exchange(s, url, form, NULL, err);
}

static tl_code from_user(tl_search *s, const tl_json *file, tl_error *err)
{
    const char *id, *secret, *token;
    TL_TRY(tl_need_entry(file, "client_id", &id, err));
    TL_TRY(tl_need_entry(file, "client_secret", &secret, err));
    TL_TRY(tl_need_entry(file, "refresh_token", &token, err));
    const char *form = TL_FORM(s, {"grant_type", "refresh_token"}, {"client_id", id},
                               {"client_secret", tl_search_secret(s, secret)},
                               {"refresh_token", tl_search_secret(s, token)});
    const tl_code rc = tl_oauth_exchange(
        s, tl_either(tl_json_get_str(file, "token_uri"), TOKEN_URL), form, NULL, err);
    if (rc != TL_INVALID_ARGUMENT && rc != TL_PERMISSION_DENIED) return rc;
    return tl_wrap(err, rc, "The login may need \"gcloud auth application-default login\" again");
}

/* Exchanges the token that has been found for one of a service account. */
static tl_code impersonate(tl_search *s, const tl_json *file, const char *url, tl_error *err)
{
    tl_arena *arena = s->arena;
    int64_t seconds = ASSERTION_SECONDS;
    TL_TRY(tl_json_member_int(tl_json_get(file, "service_account_impersonation"),
                              "token_lifetime_seconds", 1, INT32_MAX, &seconds, err));
    tl_json *body = tl_json_object(arena);
    tl_json_set(arena, body, "delegates", tl_json_get(file, "delegates"));
    tl_json_set(arena, body, "scope", tl_json_literal(arena, "[\"" TL_GOOGLE_SCOPE "\"]"));
    tl_json_set_str(arena, body, "lifetime", tl_arena_printf(arena, "%ds", (int)seconds));
    tl_request request = tl_post(url, "application/json", tl_json_spell(arena, body));
    tl_headers_add(&request.headers, "Authorization",
                   TL_JOIN(arena, "Bearer ", tl_search_secret(s, s->found.token)));
    tl_headers_add(&request.headers, "x-goog-user-project", s->found.quota_project);
    const tl_json *reply;
    TL_TRY(tl_search_json(s, &(tl_client){0}, &request, &reply, err));
    s->found.expires = tl_parse_iso_date(tl_json_get_str(reply, "expireTime"));
    return tl_need_entry(reply, "accessToken", &s->found.token, err);
}

static tl_code from_file(tl_search *s, const tl_json *file, tl_error *err)
{
    if (!tl_json_is(file, TL_JSON_OBJECT)) return tl_invalid(err, "It is not a JSON object");
    const char *type = tl_json_get_str(file, "type"),
               *universe = tl_json_get_str(file, "universe_domain"),
               *account_url = tl_json_get_str(file, "service_account_impersonation_url");
    if (universe && !tl_streq(universe, "googleapis.com"))
        return tl_invalid(err, "It is for the universe \"%s\", which is not supported", universe);
    if (!type) type = tl_json_get(file, "refresh_token") ? "authorized_user" : "service_account";
    if (tl_streq(type, "authorized_user")) {
        TL_TRY(from_user(s, file, err));
    } else if (tl_streq(type, "service_account")) {
        TL_TRY(from_service_account(s, file, err));
    } else if (tl_streq(type, "external_account")) {
        TL_TRY(tl_google_from_external_account(s, file, err));
    } else if (tl_streq(type, "external_account_authorized_user")) {
        TL_TRY(tl_google_from_external_user(s, file, err));
    } else if (tl_streq(type, "impersonated_service_account")) {
        TL_TRY(tl_need_entry(file, "service_account_impersonation_url", &account_url, err));
        if (!tl_json_get(file, "source_credentials"))
            return tl_denied(err, "source_credentials is missing");
        TL_TRY(from_file(s, tl_json_get(file, "source_credentials"), err));
    } else {
        return tl_invalid(err, "Its type \"%s\" is not supported", type);
    }
    if (account_url) TL_TRY(impersonate(s, file, account_url, err));
    s->found.quota_project = tl_entry_text(file, "quota_project_id");
    return TL_OK;
}

/* Finds nothing, without an error, outside Google's cloud or without a service account. */
static tl_code from_metadata(tl_search *s, tl_error *err)
{
    if (tl_is_true_text(tl_setting(s, "NO_GCE_CHECK"))) return TL_OK;
    const char *host =
        tl_either(tl_setting(s, "GCE_METADATA_HOST"), tl_setting(s, "GCE_METADATA_ROOT"));
    /* By number, because looking up its name elsewhere can take seconds. */
    const char *address = tl_either(tl_setting(s, "GCE_METADATA_IP"), "169.254.169.254");
    tl_client client = {.base = TL_JOIN(s->arena, "http://", tl_either(host, address)),
                        .is_local = true,
                        .is_patient = s->is_patient};
    tl_request request = {.target = "/"}, *sent;
    tl_headers_add(&request.headers, "Metadata-Flavor", "Google");
    if (tl_search_send(s, &client, &request, &sent, err) ||
        !(host || tl_streq(tl_reply_header(&sent->reply, "metadata-flavor"), "Google")))
        return tl_work_check(err);
    request.target = "/computeMetadata/v1/instance/service-accounts/default/token";
    TL_TRY(tl_search_send(s, &client, &request, &sent, err));
    s->origin = "the metadata service";
    return sent->reply.status == 404 ? TL_OK : tl_oauth_take_token(s, sent, err);
}

static tl_code find(tl_search *s, tl_error *err)
{
    const char *path = tl_setting(s, "file"), *text;
    TL_TRY(tl_read_text_file(s->arena, path, !tl_setting(s, NAMED_FILE), &text, err));
    const tl_code rc =
        text ? from_file(s, tl_json_or_nothing(s->arena, text), err) : from_metadata(s, err);
    if (rc) return text ? tl_wrap(err, rc, "%s", path) : rc;
    if (text) s->origin = path;
    s->found.quota_project =
        tl_either(tl_setting(s, "GOOGLE_CLOUD_QUOTA_PROJECT"), s->found.quota_project);
    return TL_OK;
}

tl_code tl_google_check_options(void *state, const tl_json *options, tl_error *err)
{
    TL_TRY(tl_json_check_members(options, TL_NAMES("type"), err));
    return tl_json_member_choice(options, "type", TL_NAMES("default", "anonymous"), &(int){0}, err);
}

tl_credentials_source tl_google_source(tl_arena *arena, const tl_json *options)
{
    static const tl_cloud google = {.name = "Google", .resource = "gcs_credentials", .find = find};
    tl_json *settings = tl_json_edit(arena, options);
    tl_settings_from_environment(
        arena, settings,
        TL_NAMES(NAMED_FILE, "GOOGLE_CLOUD_QUOTA_PROJECT", "GCE_METADATA_HOST", "GCE_METADATA_ROOT",
                 "GCE_METADATA_IP", "NO_GCE_CHECK", "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES",
                 "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION",
                 "AWS_DEFAULT_REGION"));
    const char *named = tl_json_get_str(settings, NAMED_FILE),
               *folder = tl_either(tl_environment(TL_NAMES("CLOUDSDK_CONFIG")), "~/.config/gcloud");
    tl_settings_add_file(
        arena, settings, "file",
        tl_either(named, TL_JOIN(arena, folder, "/application_default_credentials.json")));
    /* A login goes stale by itself, whereas a file that a variable names is meant to be used. */
    return (tl_credentials_source){
        .cloud = &google, .settings = settings, .may_read_anonymously = !named};
}
