/* Finds Google's application default credentials, and exchanges them for an access token. */
#include <stdlib.h>
#include <strings.h>

#include "net/auth/auth.h"
#include "platform/os.h"
#include "util/log.h"

static const char TOKEN_URL[] = "https://oauth2.googleapis.com/token";
static const char NAMED_FILE[] = "GOOGLE_APPLICATION_CREDENTIALS";
enum { ASSERTION_SECONDS = 3600 };

static tl_code take_token(tl_request *sent, tl_credentials *out, tl_error *err)
{
    const tl_json *reply;
    double seconds = ASSERTION_SECONDS;
    TL_TRY(tl_request_json(sent, &reply, err));
    if (tl_json_get(reply, "expires_in"))
        tl_json_to_double(tl_json_get(reply, "expires_in"), &seconds);
    *out = (tl_credentials){.token = tl_json_get_str(reply, "access_token"),
                            .expires = tl_os_time() + seconds};
    return out->token ? TL_OK : tl_fail(err, TL_PERMISSION_DENIED, "The reply has no access token");
}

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

static tl_code assertion_form(tl_arena *arena, const tl_json *file, const char *audience,
                              const char **form, tl_error *err)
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
    tl_json_set_str(arena, claims, "scope", "https://www.googleapis.com/auth/cloud-platform");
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
    *form = tl_arena_printf(arena, "grant_type=%s&assertion=%s",
                            tl_escape(arena, "urn:ietf:params:oauth:grant-type:jwt-bearer", ""),
                            tl_builder_keep(&token, arena));
    return rc;
}

static tl_code refresh_form(tl_arena *arena, const tl_json *file, const char **form, tl_error *err)
{
    *form = "grant_type=refresh_token";
    for (const char *const *name = TL_NAMES("client_id", "client_secret", "refresh_token"); *name;
         name++) {
        const char *value = tl_json_get_str(file, *name);
        if (!value) return tl_invalid(err, "It lacks \"%s\"", *name);
        *form = tl_arena_printf(arena, "%s&%s=%s", *form, *name, tl_escape(arena, value, ""));
    }
    return TL_OK;
}

static tl_code from_file(tl_arena *arena, const char *text, tl_credentials *out, tl_error *err)
{
    const tl_json *file;
    if (tl_json_parse(arena, text, strlen(text), &file, NULL))
        return tl_invalid(err, "It is not JSON");
    const char *type = tl_json_get_str(file, "type"), *url = tl_json_get_str(file, "token_uri"),
               *form;
    tl_request request = {"POST", url ? url : TOKEN_URL}, *sent;
    if (!tl_origin_length(request.target)) return tl_invalid(err, "Its \"token_uri\" is not a URL");
    if (tl_streq(type, "authorized_user") || (!type && tl_json_get(file, "refresh_token")))
        TL_TRY(refresh_form(arena, file, &form, err));
    else if (!type || tl_streq(type, "service_account"))
        TL_TRY(assertion_form(arena, file, request.target, &form, err));
    else
        return tl_invalid(err,
                          "Its type is \"%s\", but only \"service_account\" and "
                          "\"authorized_user\" are supported",
                          type);
    request.body[0] = tl_text_segment(form);
    tl_headers_add(&request.headers, "Content-Type", "application/x-www-form-urlencoded");
    TL_TRY(tl_credentials_request(arena, &(tl_client){0}, &request, &sent, err));
    return take_token(sent, out, err);
}

/* Finds nothing, without an error, outside Google's cloud or without a service account. */
static tl_code from_metadata(tl_arena *arena, const tl_json *settings, tl_credentials *out,
                             tl_error *err)
{
    const char *host = tl_json_get_str(settings, "GCE_METADATA_HOST"),
               *skip = tl_json_get_str(settings, "NO_GCE_CHECK");
    if (skip && strcasecmp(skip, "true") == 0) return TL_OK;
    if (!host) host = tl_json_get_str(settings, "GCE_METADATA_ROOT");
    /* By number, because looking up its name elsewhere can take seconds. */
    tl_client client = {.base =
                            tl_arena_printf(arena, "http://%s", host ? host : "169.254.169.254"),
                        .is_local = true};
    tl_request request = {.target = "/"}, *sent;
    tl_headers_add(&request.headers, "Metadata-Flavor", "Google");
    if (tl_credentials_request(arena, &client, &request, &sent, err) ||
        !(host || tl_streq(tl_reply_header(&sent->reply, "metadata-flavor"), "Google")))
        return tl_work_check(err);
    request.target = "/computeMetadata/v1/instance/service-accounts/default/token";
    TL_TRY(tl_credentials_request(arena, &client, &request, &sent, err));
    return sent->reply.status == 404 ? TL_OK : take_token(sent, out, err);
}

static tl_code find(tl_arena *arena, const tl_json *settings, tl_credentials *out, tl_error *err)
{
    const char *path = tl_json_get_str(settings, "file"), *text;
    tl_code rc = tl_read_text_file(arena, path, !tl_json_get(settings, NAMED_FILE), &text, err);
    if (!rc)
        rc = text ? from_file(arena, text, out, err) : from_metadata(arena, settings, out, err);
    if (!rc && out->token)
        tl_log_info("Google credentials come from %s", text ? path : "the metadata service");
    else if (!rc)
        tl_log_info("No Google credentials were found, so access is anonymous");
    if (!rc || rc == TL_CANCELLED) return rc;
    if (err) err->os_error = 0;
    return tl_wrap(err, rc == TL_UNAVAILABLE ? rc : TL_PERMISSION_DENIED,
                   "Cannot get Google credentials%s%s", text ? " with " : "", text ? path : "");
}

tl_code tl_google_source(tl_arena *arena, tl_credentials_source *out, tl_error *err)
{
    *out = (tl_credentials_source){tl_json_object(arena), find};
    tl_settings_from_environment(
        arena, out->settings,
        TL_NAMES(NAMED_FILE, "GCE_METADATA_HOST", "GCE_METADATA_ROOT", "NO_GCE_CHECK"));
    const char *folder = tl_environment(TL_NAMES("CLOUDSDK_CONFIG"));
    tl_json_set(arena, out->settings, "file", tl_json_get(out->settings, NAMED_FILE));
    tl_settings_add_file(arena, out->settings, "file",
                         tl_arena_printf(arena, "%s/application_default_credentials.json",
                                         folder ? folder : "~/.config/gcloud"));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_credentials_prepare(out, err);
}
