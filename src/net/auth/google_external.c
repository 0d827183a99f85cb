/* Google's identity federation: exchanges another provider's token, the subject token, for one of
 * Google's. */
#include "net/auth/search.h"
#include "platform/os.h"

static const char EXCHANGE_URL[] = "https://sts.googleapis.com/v1/token",
                  REFRESH_URL[] = "https://sts.googleapis.com/v1/oauthtoken";

/* The text of a file or a reply is the token, or JSON that holds it. */
static tl_code unwrap(tl_search *s, const tl_json *source, const char *text, const char **out,
                      tl_error *err)
{
    const tl_json *format = tl_json_get(source, "format");
    const char *member;
    *out = text;
    if (!tl_streq(tl_json_get_str(format, "type"), "json")) return TL_OK;
    TL_TRY(tl_need_entry(format, "subject_token_field_name", &member, err));
    return tl_need_entry(tl_json_or_nothing(s->arena, text), member, out, err);
}

static tl_code from_url(tl_search *s, const tl_json *source, const char *url, const char **out,
                        tl_error *err)
{
    const tl_json *headers = tl_json_get(source, "headers");
    tl_request request = {.target = url};
    for (size_t i = 0; tl_json_is(headers, TL_JSON_OBJECT) && i < tl_json_count(headers); i++) {
        if (!tl_is_name(tl_json_key(headers, i), "-_"))
            return tl_invalid(err, "The name of a header is invalid");
        tl_headers_add(&request.headers, tl_json_key(headers, i),
                       tl_search_secret(s, tl_json_str(tl_json_at(headers, i))));
    }
    /* A plain http:// URL is that of a service beside this machine, which no proxy can reach. */
    const bool is_local = tl_starts_with(url, "http://");
    tl_client client = {.is_local = is_local, .reached = is_local};
    return tl_search_text(s, &client, &request, out, err);
}

/* NULL unless an executable's output is a success that has not expired. */
static const char *token_in_output(const tl_json *output)
{
    const double expires = tl_entry_number(output, "expiration_time");
    if (!tl_json_is_true(tl_json_get(output, "success")) ||
        tl_entry_number(output, "version") != 1 || (expires > 0 && expires < tl_os_time()))
        return NULL;
    return tl_either(tl_entry_text(output, "id_token"), tl_entry_text(output, "saml_response"));
}

/* The shell's command that sets a variable for the executable, or "" if the value is NULL. */
static const char *exported(tl_arena *arena, const char *name, const char *value)
{
    return value ? TL_JOIN(arena, "export GOOGLE_EXTERNAL_ACCOUNT_", name, "=",
                           tl_shell_word(arena, value), "; ")
                 : "";
}

static const char *impersonated_email(tl_arena *arena, const tl_json *file)
{
    const char *url = tl_json_get_str(file, "service_account_impersonation_url"),
               *slash = url ? strrchr(url, '/') : NULL;
    return slash ? tl_arena_text(arena, slash + 1, strcspn(slash + 1, ":")) : NULL;
}

static tl_code from_executable(tl_search *s, const tl_json *file, const tl_json *executable,
                               const char **out, tl_error *err)
{
    tl_arena *arena = s->arena;
    if (!tl_streq(tl_setting(s, "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES"), "1"))
        return tl_denied(err, "It runs a program, which needs "
                              "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES=1");
    const char *command, *cache = tl_entry_text(executable, "output_file"), *cached = NULL;
    int64_t milliseconds = 30000;
    TL_TRY(tl_need_entry(executable, "command", &command, err));
    TL_TRY(tl_json_member_int(executable, "timeout_millis", 5000, 120000, &milliseconds, err));
    if (cache) TL_TRY(tl_read_text_file(arena, cache, true, &cached, err));
    const tl_json *output = tl_json_or_nothing(arena, cached);
    *out = tl_entry_number(output, "expiration_time") > 0 ? token_in_output(output) : NULL;
    if (*out) return TL_OK;
    command = TL_JOIN(arena, exported(arena, "AUDIENCE", tl_json_get_str(file, "audience")),
                      exported(arena, "TOKEN_TYPE", tl_json_get_str(file, "subject_token_type")),
                      exported(arena, "IMPERSONATED_EMAIL", impersonated_email(arena, file)),
                      exported(arena, "OUTPUT_FILE", cache), exported(arena, "INTERACTIVE", "0"),
                      "exec </dev/null ", command);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_run_command(arena, command, (double)milliseconds / 1000, &output, err));
    *out = token_in_output(output);
    if (*out) return TL_OK;
    return tl_denied(err, "The command gave no valid token: %s",
                     tl_either(tl_entry_text(output, "message"), "it says no more"));
}

/* Takes AWS keys and their region from variables, or else from the instance's metadata. */
static tl_code find_aws_keys(tl_search *s, const tl_json *source, const char **region,
                             tl_error *err)
{
    const bool has_keys = tl_setting(s, "AWS_ACCESS_KEY_ID");
    const char *session_url = tl_entry_text(source, "imdsv2_session_token_url"), *text;
    *region = tl_either(tl_setting(s, "AWS_REGION"), tl_setting(s, "AWS_DEFAULT_REGION"));
    tl_client client = {.is_local = true, .reached = true};
    tl_request request = {0}, *roles;
    if (session_url && !(has_keys && *region)) {
        tl_request session = {.method = "PUT", .target = session_url};
        tl_headers_add(&session.headers, "x-aws-ec2-metadata-token-ttl-seconds", "300");
        TL_TRY(tl_search_text(s, &client, &session, &text, err));
        tl_headers_add(&request.headers, "x-aws-ec2-metadata-token", text);
    }
    if (!*region) {
        TL_TRY(tl_need_entry(source, "region_url", &request.target, err));
        TL_TRY(tl_search_text(s, &client, &request, &text, err));
        /* It is the availability zone, whose name has one more letter. */
        *region = tl_arena_text(s->arena, text, strlen(text) - (*text != 0));
    }
    if (!tl_is_name(*region, "-")) return tl_invalid(err, "The AWS region is invalid");
    if (has_keys) return tl_aws_from_environment(s, err);
    TL_TRY(tl_need_entry(source, "url", &request.target, err));
    TL_TRY(tl_search_send(s, &client, &request, &roles, err));
    TL_TRY(tl_aws_from_instance_role(s, &client, roles, err));
    return s->found.id ? TL_OK : tl_denied(err, "The AWS instance has no role");
}

static void add_header(tl_arena *arena, tl_json *list, const char *name, const char *value)
{
    tl_json *header = tl_json_object(arena);
    tl_json_set_str(arena, header, "key", name);
    tl_json_set_str(arena, header, "value", value);
    tl_json_push(arena, list, header);
}

/* The token describes a signed request for AWS's GetCallerIdentity, which Google then sends. */
static tl_code from_aws(tl_search *s, const tl_json *file, const tl_json *source, const char **out,
                        tl_error *err)
{
    static const char gap[] = "{region}";
    tl_arena *arena = s->arena;
    const char *region, *url;
    TL_TRY(tl_need_entry(source, "regional_cred_verification_url", &url, err));
    TL_TRY(find_aws_keys(s, source, &region, err));
    const char *at = strstr(url, gap);
    if (at)
        url = tl_arena_printf(arena, "%.*s%s%s", (int)(at - url), url, region, at + strlen(gap));
    const int origin = (int)tl_origin_length(url);
    if (!origin) return tl_invalid(err, "regional_cred_verification_url is no URL");

    tl_request request = {.method = "POST",
                          .url = tl_arena_printf(arena, "%.*s%s%s", origin, url,
                                                 url[origin] == '/' ? "" : "/", url + origin)};
    const tl_aws_scope scope = {.region = region,
                                .service = "sts",
                                .payload_hash = TL_AWS_NO_BODY_HASH,
                                .time = tl_os_time()};
    tl_headers headers = {0};
    const tl_code rc = tl_aws_sign(&s->found, scope, &request, &headers, err);
    tl_json *token = tl_json_object(arena), *list = tl_json_array(arena);
    for (const struct tl_header *h = headers.items; h < headers.items + headers.count; h++)
        add_header(arena, list, tl_streq(h->name, "Host") ? "host" : h->name, h->value);
    add_header(arena, list, "x-goog-cloud-target-resource", tl_json_get_str(file, "audience"));
    tl_json_set(arena, token, "headers", list);
    tl_json_set_str(arena, token, "method", request.method);
    tl_json_set_str(arena, token, "url", url);
    *out = tl_escape(arena, tl_json_spell(arena, token), "");
    return tl_arena_finish(&request.arena, rc, err);
}

static tl_code find_subject_token(tl_search *s, const tl_json *file, const char **out,
                                  tl_error *err)
{
    const tl_json *source = tl_json_get(file, "credential_source"),
                  *executable = tl_json_get(source, "executable");
    const char *path = tl_entry_text(source, "file"), *url = tl_entry_text(source, "url"),
               *environment = tl_entry_text(source, "environment_id"), *text;
    if (tl_streq(environment, "aws1")) return from_aws(s, file, source, out, err);
    if (executable) return from_executable(s, file, executable, out, err);
    if (environment || !(path || url))
        return tl_invalid(err, "Only a file, a URL, an executable and \"aws1\" are supported");
    if (path)
        TL_TRY(tl_read_text_file(s->arena, path, false, &text, err));
    else
        TL_TRY(from_url(s, source, url, &text, err));
    return unwrap(s, source, text, out, err);
}

/* The header with which the file's OAuth client identifies itself, or NULL if it has none. */
static const char *client_authorization(tl_search *s, const tl_json *file)
{
    const char *id = tl_entry_text(file, "client_id"),
               *secret = tl_search_secret(s, tl_entry_text(file, "client_secret"));
    if (!id) return NULL;
    const char *pair = TL_JOIN(s->arena, id, ":", tl_either(secret, ""));
    tl_builder header = {0};
    tl_builder_put(&header, "Basic ");
    tl_base64_encode(&header, pair, strlen(pair));
    return tl_builder_keep(&header, s->arena);
}

tl_code tl_google_from_external_account(tl_search *s, const tl_json *file, tl_error *err)
{
    const char *audience, *type, *subject = NULL, *client = client_authorization(s, file);
    TL_TRY(tl_need_entry(file, "audience", &audience, err));
    TL_TRY(tl_need_entry(file, "subject_token_type", &type, err));
    const tl_code rc = find_subject_token(s, file, &subject, err);
    if (rc) return tl_wrap(err, rc, "credential_source");
    tl_json *options = tl_json_object(s->arena);
    if (!client)
        tl_json_set_str(s->arena, options, "userProject",
                        tl_entry_text(file, "workforce_pool_user_project"));
    const char *form =
        TL_FORM(s, {"grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"},
                {"audience", audience}, {"scope", TL_GOOGLE_SCOPE},
                {"requested_token_type", "urn:ietf:params:oauth:token-type:access_token"},
                {"subject_token", tl_search_secret(s, subject)}, {"subject_token_type", type},
                {"options", tl_json_count(options) ? tl_json_spell(s->arena, options) : NULL});
    return tl_oauth_exchange(s, tl_either(tl_entry_text(file, "token_url"), EXCHANGE_URL), form,
                             client, err);
}

tl_code tl_google_from_external_user(tl_search *s, const tl_json *file, tl_error *err)
{
    const char *token;
    TL_TRY(tl_need_entry(file, "refresh_token", &token, err));
    const char *form =
        TL_FORM(s, {"grant_type", "refresh_token"}, {"refresh_token", tl_search_secret(s, token)});
    return tl_oauth_exchange(s, tl_either(tl_entry_text(file, "token_url"), REFRESH_URL), form,
                             client_authorization(s, file), err);
}
