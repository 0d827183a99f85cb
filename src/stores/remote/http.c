/* The "http" store: files on any web server, read-only. */
#include <strings.h>

#include "platform/bytes.h"
#include "stores/remote/remote.h"
#include "json/secret.h"

enum { MAX_OWN_HEADERS = TL_MAX_HEADERS - 8 };

#define PLAIN_IN_PATH "/!$&'()*,:=@"

typedef struct http_store {
    tl_remote remote;
    const char *prefix; /* See url_parts. */
    const char *query;  /* With its question mark, or "". */
    tl_headers headers;
} http_store;

const tl_resource_type tl_http_request_concurrency =
    TL_CONCURRENCY_RESOURCE("http_request_concurrency");
const tl_resource_type tl_http_request_retries = TL_RETRIES_RESOURCE("http_request_retries");

typedef struct url_parts {
    const char *scheme, *user, *host, *path, *query; /* The first ends with "://". */
    /* What comes before `path`: all up to the end of the last %2F, which a key cannot tell from a
     * slash. It stays as it was written. */
    const char *prefix;
} url_parts;

static tl_code split_url(tl_arena *arena, const char *url, url_parts *out, tl_error *err)
{
    const size_t origin = tl_origin_length(url);
    if (!origin)
        return tl_invalid(err, "Expected a URL that starts with http:// or https:// and a host");
    if (strchr(url, '#'))
        return tl_invalid(err, "A URL's fragment is not supported; write # as %%23");
    const char *user = strchr(url, '/') + 2, *path = url + origin,
               *query = path + strcspn(path, "?");
    const char *at = tl_find_last(user, '@', (size_t)(path - user)), *host = at ? at + 1 : user;
    const char *rest = path;
    for (const char *c = path; c < query; c++)
        if (strncasecmp(c, "%2F", 3) == 0) rest = c + 3;
    *out = (url_parts){.scheme = tl_arena_text(arena, url, (size_t)(user - url)),
                       .user = tl_arena_text(arena, user, at ? (size_t)(at - user) : 0),
                       .host = tl_arena_text(arena, host, (size_t)(path - host)),
                       .prefix = tl_escape(arena, tl_arena_text(arena, path, (size_t)(rest - path)),
                                           "%+;" PLAIN_IN_PATH),
                       .path = tl_arena_text(arena, rest, (size_t)(query - rest)),
                       .query = query};
    return TL_OK;
}

static bool sounds_secret(const char *name)
{
    const char *const *words =
        TL_NAMES("auth", "code", "cookie", "credential", "hmac", "jwt", "key", "pass", "policy",
                 "secret", "session", "sig", "token");
    while (*words && !strcasestr(name, *words)) words++;
    return *words;
}

static const char *hide_in_query(tl_arena *arena, const char *query)
{
    tl_builder out = {0};
    while (*query) {
        const size_t length = 1 + strcspn(query + 1, "&"), name = 1 + strcspn(query + 1, "&=");
        const bool hide = name < length && sounds_secret(tl_arena_text(arena, query, name));
        tl_builder_add(&out, query, hide ? name + 1 : length);
        if (hide) tl_builder_put(&out, tl_secret_hide(arena, query + name + 1, length - name - 1));
        query += length;
    }
    return tl_builder_keep(&out, arena);
}

static tl_code split_header(tl_arena *arena, const char *line, struct tl_header *out, tl_error *err)
{
    const char *colon = line ? strchr(line, ':') : NULL;
    const char *name = colon ? tl_arena_text(arena, line, (size_t)(colon - line)) : "";
    if (!colon || !tl_is_name(name, "!#$%&'*+-.^_`|~") || strpbrk(colon, "\r\n"))
        return tl_invalid(err, "Invalid HTTP header: expected \"Name: value\" on one line");
    *out = (struct tl_header){name, colon + 1 + strspn(colon + 1, " \t")};
    return TL_OK;
}

static tl_code normalize_headers(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *given = tl_json_get(spec, "headers");
    if (!given) return TL_OK;
    if (given->kind != TL_JSON_ARRAY || given->length > MAX_OWN_HEADERS)
        return tl_invalid(err, "Expected a list of at most %d strings", MAX_OWN_HEADERS);
    tl_json *headers = tl_json_array(arena);
    for (size_t i = 0; i < given->length; i++) {
        const tl_json *line = tl_json_at(given, i);
        struct tl_header h;
        TL_TRY(split_header(arena, tl_json_str(line), &h, err));
        if (sounds_secret(h.name))
            line = tl_json_string(arena,
                                  tl_arena_printf(arena, "%s: %s", h.name,
                                                  tl_secret_hide(arena, h.value, strlen(h.value))));
        tl_json_push(arena, headers, line);
    }
    tl_json_set(arena, spec, "headers", given->length ? headers : NULL);
    return TL_OK;
}

/* Moves the URL's path to "path". */
static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const char *text = "", *path = "", *start;
    url_parts url;
    TL_TRY(tl_json_require(spec, TL_NAMES("base_url"), err));
    TL_TRY(tl_json_member_str(spec, "base_url", &text, err));
    TL_TRY(tl_json_member_str(spec, "path", &path, err));
    TL_TRY(tl_json_in("base_url", split_url(arena, text, &url, err), err));
    TL_TRY(tl_url_decode(arena, url.path, &start, err));
    if (*path == '/' && *start && !tl_streq(start, "/"))
        return tl_invalid(err,
                          "Cannot specify absolute path \"%s\" in conjunction with a base URL "
                          "that already includes the path \"%s\"",
                          path, start);
    if (*path != '/')
        path = tl_arena_printf(
            arena, "%s%s%s", start,
            *path && (*start || !*url.prefix) && !tl_ends_with(start, "/") ? "/" : "", path);
    tl_json_set_str(arena, spec, "path", path);
    tl_json_set_str(arena, spec, "base_url",
                    tl_arena_printf(arena, "%s%s%s%s%s%s", url.scheme,
                                    tl_secret_hide(arena, url.user, strlen(url.user)),
                                    *url.user ? "@" : "", url.host, url.prefix,
                                    hide_in_query(arena, url.query)));
    return tl_json_in("headers", normalize_headers(arena, spec, err), err);
}

static tl_code from_url(tl_arena *arena, const char *url, tl_json *spec, tl_error *err)
{
    tl_json_set_str(arena, spec, "base_url", url);
    return normalize(arena, spec, err);
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    const char *base = tl_json_get_str(spec, "base_url"), *path = tl_json_get_str(spec, "path");
    const size_t length = strcspn(base, "?");
    tl_builder_add(url, base, length);
    if (path && *path != '/' && length == tl_origin_length(base)) tl_builder_put(url, "/");
    tl_url_append(url, path ? path : "");
    tl_builder_put(url, base + length);
    return TL_OK;
}

static void locate(tl_remote *remote, const char *key, tl_request *request)
{
    const http_store *self = (http_store *)remote;
    const char *start = *self->prefix || *key == '/' ? self->prefix : "/";
    request->target = TL_JOIN(&request->arena, start,
                              tl_escape(&request->arena, key, PLAIN_IN_PATH), self->query);
}

/* Any of the caller's headers may be a credential, so none goes to another origin. */
static tl_code authorize(tl_client *client, tl_request *request, tl_headers *headers, tl_error *err)
{
    const tl_headers *own = &((http_store *)tl_remote_of(client))->headers;
    for (int i = 0; i < own->count; i++)
        tl_headers_add(headers, own->items[i].name, own->items[i].value);
    return TL_OK;
}

static const tl_service service = {.client = {.authorize = authorize},
                                   .concurrency = &tl_http_request_concurrency,
                                   .retries = &tl_http_request_retries,
                                   .is_web_server = true,
                                   .locate = locate};

static tl_code init(tl_kv *kv, tl_error *err)
{
    http_store *self = (http_store *)kv;
    tl_arena *arena = &kv->arena;
    const char *text;
    url_parts url;
    self->remote.identity = tl_json_get_str(kv->spec, "base_url");
    TL_TRY(split_url(arena, self->remote.identity, &url, err));
    self->remote.client.base = TL_JOIN(arena, url.scheme, url.host);
    self->prefix = url.prefix;
    kv->shown = TL_JOIN(arena, self->remote.client.base, url.prefix);
    TL_TRY(tl_secret_reveal(arena, url.query, &text, err));
    self->query = tl_escape(arena, text, "%/?!$&'()*+,;:=@[]");
    if (*url.user) {
        TL_TRY(tl_secret_reveal(arena, url.user, &text, err));
        text = tl_arena_printf(arena, "%s%s", tl_unescape(arena, text, strlen(text), false),
                               strchr(text, ':') ? "" : ":");
        tl_builder basic = {0};
        tl_builder_put(&basic, "Basic ");
        tl_base64_encode(&basic, text, strlen(text));
        tl_headers_add(&self->headers, "Authorization", tl_builder_keep(&basic, arena));
    }
    const tl_json *lines = tl_json_get(kv->spec, "headers");
    for (size_t i = 0; i < tl_json_count(lines); i++) {
        struct tl_header h;
        TL_TRY(tl_secret_reveal(arena, tl_json_str(tl_json_at(lines, i)), &text, err));
        TL_TRY(split_header(arena, text, &h, err));
        tl_headers_add(&self->headers, h.name, h.value);
    }
    return tl_remote_init(&self->remote, &service, err);
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "The keys at \"%s%s\" cannot be listed: HTTP has no way to", kv->shown, prefix);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_http_store = {
    .name = "http",
    .noun = "",
    .size = sizeof(http_store),
    .resources =
        (const tl_resource_type *const[]){&tl_http_request_concurrency, &tl_http_request_retries,
                                          &tl_data_copy_concurrency, &tl_disk_cache, NULL},
    .defaults = "{}",
    .members = TL_NAMES("base_url", "headers"),
    .normalize = normalize,
    .schemes = TL_NAMES("http", "https"),
    .from_url = from_url,
    .to_url = to_url,
    .metrics = &metrics,
    .init = init,
    .list = list,
    .lacks_listing = true,
    TL_REMOTE_OPS};
