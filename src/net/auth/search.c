/* Runs a search for credentials, and sends its requests. */
#include "net/auth/search.h"

#include <stdlib.h>

#include "platform/os.h"
#include "util/log.h"

/* A shorter text is more likely a word of a message than a secret. */
enum { SHORTEST_SECRET = 6, RECOGNIZED_BYTES = 16 };
static const double USUAL_TOKEN_SECONDS = 3600;

const char *tl_search_secret(tl_search *search, const char *text)
{
    if (text && strlen(text) >= SHORTEST_SECRET)
        tl_json_push(search->arena, search->secrets, tl_json_string(search->arena, text));
    return text;
}

/* A message may end in the middle of a secret, so a secret's start is enough to recognize it. */
static void blank_out(char *message, const char *secret)
{
    const size_t start = strnlen(secret, RECOGNIZED_BYTES);
    for (char *at = message; start && (at = memmem(at, strlen(at), secret, start));)
        for (const char *next = secret; *next && *at == *next; next++) *at++ = '*';
}

static tl_code from_callback(tl_search *search, const tl_credentials_source *source, tl_error *err)
{
    tl_cloud_credentials answer;
    search->is_from_callback = true;
    search->origin = "the application's callback";
    TL_TRY(tl_credentials_ask(&source->supplier, source->place, search->arena, &answer, err));
    search->is_from_callback = answer.id || answer.secret || answer.token;
    if (!search->is_from_callback) return TL_OK;
    if (source->cloud->uses_keys && !(answer.id && answer.secret))
        return tl_denied(err, "The callback must give a key's id and its secret");
    if (!source->cloud->uses_keys && !answer.token)
        return tl_denied(err, "The callback must give a token");
    search->found = (tl_credentials){
        .id = answer.id, .secret = answer.secret, .token = answer.token, .expires = answer.expires};
    return TL_OK;
}

static tl_code explain(const tl_search *search, const tl_credentials_source *source, tl_code code,
                       tl_error *err)
{
    /* A callback may fail as cancelled though the work goes on. */
    if ((code == TL_CANCELLED && tl_work_check(NULL)) || code == TL_RESOURCE_EXHAUSTED) return code;
    for (size_t i = 0; i < tl_json_count(search->secrets); i++)
        blank_out(err->message, tl_json_at(search->secrets, i)->text);
    err->os_error = 0; /* Or a missing file would pass for a missing array. */
    if (code != TL_UNAVAILABLE) code = TL_PERMISSION_DENIED;
    if (source->may_read_anonymously || search->is_from_callback)
        return tl_wrap(err, code, "Cannot get %s credentials", source->cloud->name);
    return tl_wrap(err, code,
                   "Cannot get %s credentials (for public data, set \"%s\" to {\"type\": "
                   "\"anonymous\"})",
                   source->cloud->name, source->cloud->resource);
}

tl_code tl_search_run(tl_search *search, const tl_credentials_source *source, tl_error *err)
{
    const char *cloud = source->cloud->name, *type = tl_setting(search, "type");
    if (tl_streq(type, "anonymous")) {
        tl_log_info("Access to %s is anonymous, as the context asks", cloud);
        return TL_OK;
    }
    const bool is_chosen = type && !tl_streq(type, "default");
    search->is_patient |= is_chosen;
    search->secrets = tl_json_array(search->arena);
    tl_code rc = source->supplier.callback ? from_callback(search, source, err) : TL_OK;
    if (!rc && !search->is_from_callback) rc = source->cloud->find(search, err);
    const bool has_found = search->found.id || search->found.token;
    if (!rc && !has_found && is_chosen)
        rc = tl_denied(err, "There are none of the type \"%s\"", type);
    if (rc) return explain(search, source, rc, err);
    if (has_found)
        tl_log_info("%s credentials come from %s", cloud, search->origin);
    else
        tl_log_info("No %s credentials were found, so access is anonymous", cloud);
    return TL_OK;
}

static void release_request(void *request)
{
    tl_request_release(request);
    free(request);
}

tl_code tl_search_send(tl_search *search, tl_client *client, const tl_request *request,
                       tl_request **sent, tl_error *err)
{
    tl_arena *arena = search->arena;
    *sent = NULL;
    if (!client->base && !tl_origin_length(request->target))
        return tl_invalid(err, "The address of its service is no http:// or https:// URL");
    tl_request *copy = malloc(sizeof *copy);
    if (!copy) return tl_no_memory(err);
    *copy = *request;
    TL_TRY(tl_arena_check(arena, tl_arena_adopt(arena, copy, release_request, err), err));
    copy->brief = copy->is_confidential = copy->stays_put = true;
    *sent = copy;
    return tl_http_send(client, copy, 1, err);
}

tl_code tl_search_json(tl_search *search, tl_client *client, const tl_request *request,
                       const tl_json **out, tl_error *err)
{
    tl_request *sent;
    TL_TRY(tl_search_send(search, client, request, &sent, err));
    return tl_request_json(sent, out, err);
}

tl_code tl_search_text(tl_search *search, tl_client *client, const tl_request *request,
                       const char **out, tl_error *err)
{
    tl_request *sent;
    TL_TRY(tl_search_send(search, client, request, &sent, err));
    if (!tl_succeeded(sent)) return tl_request_fail(sent, err);
    *out = tl_reply_text(search->arena, &sent->reply);
    return TL_OK;
}

const char *tl_reply_text(tl_arena *arena, const tl_reply *reply)
{
    return tl_arena_text(arena, reply->size ? reply->data : "", (size_t)reply->size);
}

tl_request tl_post(const char *target, const char *type, const char *body)
{
    tl_request request = {.method = "POST", .target = target, .body = {tl_text_segment(body)}};
    tl_headers_add(&request.headers, "Content-Type", type);
    return request;
}

const char *tl_form(tl_arena *arena, const char *const (*fields)[2])
{
    tl_builder form = {0};
    for (; (*fields)[0]; fields++)
        if ((*fields)[1])
            tl_builder_printf(&form, "%s%s=%s", form.length ? "&" : "", (*fields)[0],
                              tl_escape(arena, (*fields)[1], ""));
    return tl_builder_keep(&form, arena);
}

/* Azure's managed identities write their numbers as strings. */
double tl_entry_number(const tl_json *object, const char *name)
{
    const tl_json *value = tl_json_get(object, name);
    const char *text = tl_json_is(value, TL_JSON_NUMBER) ? value->text : tl_json_str(value);
    if (!text) return 0;
    char *end;
    const double number = tl_parse_double(text, &end);
    return number > 0 && number < 1e15 && !*end ? number : 0;
}

tl_code tl_oauth_take_token(tl_search *search, tl_request *sent, tl_error *err)
{
    const tl_json *reply;
    TL_TRY(tl_request_json(sent, &reply, err));
    const double seconds = tl_entry_number(reply, "expires_in"),
                 time = tl_entry_number(reply, "expires_on");
    search->found = (tl_credentials){
        .token = tl_entry_text(reply, "access_token"),
        .expires = time > 0 ? time : tl_os_time() + (seconds > 0 ? seconds : USUAL_TOKEN_SECONDS)};
    return search->found.token ? TL_OK : tl_denied(err, "The reply has no access token");
}

tl_code tl_oauth_exchange(tl_search *search, const char *url, const char *form,
                          const char *authorization, tl_error *err)
{
    tl_request request = tl_post(url, TL_FORM_TYPE, form), *sent;
    tl_headers_add(&request.headers, "Authorization", authorization);
    TL_TRY(tl_search_send(search, &(tl_client){0}, &request, &sent, err));
    return tl_oauth_take_token(search, sent, err);
}
