/* The "hf" store: one commit of a repository on the Hugging Face Hub, read-only. */
#include "stores/remote/hf/hf.h"

#include "platform/bytes.h"
#include "platform/lock.h"
#include "util/log.h"
#include "json/secret.h"

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    int type;
    TL_TRY(tl_secret_hide_members(arena, spec, TL_NAMES("token"), err));
    TL_TRY(tl_remote_check_name(spec, "repo", "-._/", err));
    TL_TRY(tl_json_member_choice(spec, "repo_type", TL_NAMES("model", "dataset", "space"), &type,
                                 err));
    const char *revision = tl_json_get_str(spec, "revision");
    if (revision && (!*revision || *revision == '.'))
        return tl_invalid(err, "Invalid revision \"%s\"", revision);
    return tl_remote_check_endpoint(arena, spec, err);
}

static tl_code from_url(tl_arena *arena, const char *url, tl_json *spec, tl_error *err)
{
    TL_TRY(tl_remote_from_url(arena, url, "repo", spec, err)); /* For its checks. */
    const char *owner = url + strlen("hf://"), *text;
    for (const char *const *type = TL_NAMES("model", "dataset", "space"); *type; type++) {
        if (!tl_starts_with(owner, tl_arena_printf(arena, "%ss/", *type))) continue;
        tl_json_set_str(arena, spec, "repo_type", *type);
        owner += strlen(*type) + 2;
        break;
    }
    const char *name = owner + strcspn(owner, "/@");
    if (*name != '/' || !strcspn(name + 1, "/@"))
        return tl_invalid(err, "Expected hf://[datasets/]OWNER/REPOSITORY[@REVISION]/PATH");
    const char *at = name + 1 + strcspn(name + 1, "/@"), *end = at + strcspn(at, "/");
    tl_json_set_str(arena, spec, "repo", tl_arena_text(arena, owner, (size_t)(at - owner)));
    /* The Hub's own refs hold slashes, as in refs/pr/3 and refs/convert/parquet. */
    for (int i = 0;
         i < 2 && *end && (tl_starts_with(at, "@refs/pr/") || tl_starts_with(at, "@refs/convert/"));
         i++)
        end += 1 + strcspn(end + 1, "/");
    if (at < end)
        tl_json_set_str(arena, spec, "revision",
                        tl_unescape(arena, at + 1, (size_t)(end - at - 1), false));
    TL_TRY(tl_url_decode(arena, end + (*end == '/'), &text, err));
    tl_json_set_str(arena, spec, "path", text);
    return TL_OK;
}

static tl_code to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    const char *type = tl_json_get_str(spec, "repo_type"),
               *revision = tl_json_get_str(spec, "revision");
    tl_arena arena = {0};
    tl_json *named = tl_json_edit(&arena, spec);
    tl_json_set_str(&arena, named, "repo",
                    tl_arena_printf(&arena, "%s%s%s%s%s", type ? type : "", type ? "s/" : "",
                                    tl_json_get_str(spec, "repo"), revision ? "@" : "",
                                    tl_escape(&arena, revision ? revision : "", "")));
    return tl_arena_finish(
        &arena, arena.failed ? TL_OK : tl_remote_to_url(named, "hf", "repo", url, err), err);
}

static const char *revision_of(const tl_hf *self)
{
    return self->pinned ? self->commit : self->revision;
}

/* False if the store is pinned to another. */
static bool pin(tl_hf *self, const char *commit)
{
    if (!tl_hf_is_hash(commit, TL_COMMIT_DIGITS)) return true;
    tl_lock(self);
    if (!self->pinned) memcpy(self->commit, commit, TL_COMMIT_DIGITS);
    self->pinned = true;
    tl_unlock(self);
    return tl_streq(self->commit, commit);
}

/* The target of a file is its escaped key, after a slash. That of any other request is a URL. */
static void locate(tl_remote *remote, const char *key, tl_request *request)
{
    request->target = tl_arena_printf(&request->arena, "/%s", tl_escape(&request->arena, key, "/"));
    request->is_immutable = ((tl_hf *)remote)->pinned;
}

static const char *address(tl_client *client, tl_request *request)
{
    tl_hf *self = tl_remote_of(client);
    if (*request->target != '/') return request->target;
    const bool is_model = tl_streq(self->type, "model");
    return tl_arena_printf(&request->arena, "%s/%s%s%s/resolve/%s%s", client->base,
                           is_model ? "" : self->type, is_model ? "" : "s/", self->repo,
                           revision_of(self), request->target);
}

static tl_code authorize(tl_client *client, tl_request *request, tl_headers *headers, tl_error *err)
{
    const tl_hf *self = tl_remote_of(client);
    tl_headers_add(headers, "Authorization", self->authorization);
    request->withheld = self->withheld;
    return TL_OK;
}

static tl_verdict judge(tl_client *client, tl_request *request)
{
    tl_hf *self = tl_remote_of(client);
    if (*request->target != '/' || !tl_same_origin(request->url, client->base)) return TL_BY_STATUS;
    /* The branch moved between two of the first requests. */
    const char *commit = tl_reply_header(&request->reply, "x-repo-commit");
    if (!pin(self, commit)) return TL_TRY_NOW;
    if (tl_hf_is_hash(commit, TL_COMMIT_DIGITS)) self->names_commits = true;
    return TL_BY_STATUS;
}

static const char *version(tl_remote *remote, const tl_reply *reply)
{
    const tl_hf *self = (tl_hf *)remote;
    return self->names_commits ? self->commit : NULL;
}

static bool is_about_key(const tl_reply *reply)
{
    const char *code = tl_reply_header(reply, "x-error-code"); /* Mirrors leave it out. */
    return !code || tl_streq(code, "EntryNotFound");
}

static const char *advise(const tl_request *request)
{
    const int status = request->reply.status;
    return status == 401 || status == 403
               ? "The repository is missing, private or gated; check its name and HF_TOKEN"
               : NULL;
}

static tl_code find_token(tl_arena *arena, const char **token, tl_error *err)
{
    *token = tl_environment(TL_NAMES("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"));
    if (*token) return TL_OK;
    const char *path = tl_environment(TL_NAMES("HF_TOKEN_PATH"));
    return tl_read_text_file(arena, path ? path : TL_JOIN(arena, tl_hf_home(arena), "/token"), true,
                             token, err);
}

static void destroy(tl_kv *kv)
{
    tl_lru_drop(&((tl_hf *)kv)->files, NULL, NULL);
    tl_key_index_clear(&((tl_hf *)kv)->cache.index);
    tl_table_clear(&((tl_hf *)kv)->cache.tree, free);
}

static const char *api_url(const tl_hf *self, tl_arena *arena, const char *verb, const char *rest)
{
    return tl_arena_printf(arena, "%s/api/%ss/%s/%s/%s%s", self->remote.client.base, self->type,
                           self->repo, verb, revision_of(self), rest);
}

static const char *next_link(tl_arena *arena, const char *links)
{
    const char *mark = links ? strstr(links, "rel=\"next\"") : NULL;
    const char *start = mark ? tl_find_last(links, '<', (size_t)(mark - links)) : NULL;
    return start ? tl_arena_text(arena, start + 1, strcspn(start + 1, ">")) : NULL;
}

static void ask_for_page(tl_remote *remote, tl_page *page)
{
    tl_request *request = &page->request;
    tl_arena *arena = &request->arena;
    const char *slash = strrchr(page->prefix, '/');
    const char *folder =
        tl_arena_text(arena, page->prefix, slash ? (size_t)(slash - page->prefix) : 0);
    request->target = page->token
                          ? page->token
                          : api_url((tl_hf *)remote, arena, "tree",
                                    tl_arena_printf(arena, "%s%s?recursive=%s", slash ? "/" : "",
                                                    tl_escape(arena, folder, ""),
                                                    page->lister->shallow ? "false" : "true"));
}

static tl_code read_page(tl_remote *remote, tl_page *page, tl_error *err)
{
    tl_request *request = &page->request;
    tl_arena *arena = &request->arena;
    const tl_json *entries;
    const char *code = tl_reply_header(&request->reply, "x-error-code");
    if (request->reply.status == 404 && !page->token) {
        if (tl_streq(code, "EntryNotFound")) return TL_OK;
        /* A mirror that cannot list answers like one that has no such folder. */
        if (!code) {
            tl_request_fail(request, err);
            return tl_wrap(err, TL_UNIMPLEMENTED, "The server gives no listing");
        }
    }
    TL_TRY(tl_request_json(request, &entries, err));
    if (!tl_json_is(entries, TL_JSON_ARRAY)) return tl_request_unreadable(request, err);
    for (size_t i = 0; i < tl_json_count(entries); i++) {
        const char *path = tl_json_get_str(tl_json_at(entries, i), "path");
        const bool is_folder =
            path && tl_streq(tl_json_get_str(tl_json_at(entries, i), "type"), "directory");
        tl_page_set_version(page, version(remote, NULL));
        tl_page_set_size(page, tl_json_get(tl_json_at(entries, i), "size"));
        TL_TRY(tl_page_found(page, is_folder ? tl_arena_printf(arena, "%s/", path) : path,
                             is_folder, err));
    }
    page->next = next_link(arena, tl_reply_header(&request->reply, "link"));
    return TL_OK;
}

static const tl_service service = {.client = {address, authorize, judge},
                                   .concurrency = &tl_http_request_concurrency,
                                   .retries = &tl_http_request_retries,
                                   .is_web_server = true,
                                   .redirects_to_own_storage = true,
                                   .locate = locate,
                                   .route = tl_hf_route,
                                   .read_local = tl_hf_read_local,
                                   .ask_for_page = ask_for_page,
                                   .read_page = read_page,
                                   .version = version,
                                   .is_about_key = is_about_key,
                                   .advise = advise};

static tl_code init(tl_kv *kv, tl_error *err)
{
    tl_hf *self = (tl_hf *)kv;
    tl_arena *arena = &kv->arena;
    const char *type = tl_json_get_str(kv->spec, "repo_type"),
               *revision = tl_json_get_str(kv->spec, "revision"),
               *own = tl_json_get_str(kv->spec, "endpoint"),
               *usual = tl_environment(TL_NAMES("HF_ENDPOINT")), *token;
    tl_hf_init_files(self);
    self->type = type ? type : "model";
    self->repo = tl_json_get_str(kv->spec, "repo");
    self->revision = tl_escape(arena, revision ? revision : "main", "");
    if (!usual) usual = "https://huggingface.co";
    TL_TRY(tl_endpoint_parse(arena, own ? own : usual, &self->remote.client.base, err));
    TL_TRY(tl_secret_reveal(arena, tl_json_get_str(kv->spec, "token"), &token, err));
    const bool is_named = token;
    const bool is_usual = !own || tl_is_trusted_endpoint(arena, own, usual);
    if (!is_named && !tl_hf_flag(TL_NAMES("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        TL_TRY(find_token(arena, &token, err));
    if (token && *token && (is_named || is_usual))
        self->authorization = tl_arena_printf(arena, "Bearer %s", token);
    else if (token && *token)
        self->withheld = tl_untrusted_note(arena, own, "The Hub token");
    kv->shown = tl_arena_printf(arena, "hf://%s%s%s%s%s/", type ? type : "", type ? "s/" : "",
                                self->repo, revision ? "@" : "", revision ? self->revision : "");
    const char *origin = is_named ? "the spec" : "the environment or the token file";
    self->remote.credentials_origin = self->authorization ? origin : NULL;
    if (self->authorization)
        tl_log_info("The token for %s comes from %s", kv->shown, origin);
    else
        tl_log_info("Access to %s is anonymous", kv->shown);
    self->remote.identity = tl_arena_printf(arena, "%s %s", self->remote.client.base, kv->shown);
    TL_TRY(tl_remote_init(&self->remote, &service, err));
    self->remote.lacks_multiple_ranges = true;
    return tl_hf_cache_attach(self, revision ? revision : "main", is_usual, err);
}

/* A listing does not name its commit, so that is asked for first. */
static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_hf *self = (tl_hf *)kv;
    if (!self->pinned) {
        tl_request request = {0};
        const tl_json *about;
        request.target = api_url(self, &request.arena, "revision", "");
        tl_code rc = tl_http_send(&self->remote.client, &request, 1, err);
        if (!rc) rc = tl_request_json(&request, &about, err);
        if (!rc) pin(self, tl_json_get_str(about, "sha"));
        tl_request_release(&request);
        if (rc) return rc;
    }
    bool is_done;
    TL_TRY(tl_hf_cache_list(self, prefix, lister, &is_done, err));
    return is_done ? TL_OK : tl_remote_list(kv, prefix, lister, err);
}

static bool is_pinned(const tl_kv *kv)
{
    return tl_hf_is_pinned((const tl_hf *)kv);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_hf_store = {
    .name = "hf",
    .noun = "",
    .size = sizeof(tl_hf),
    .resources = (const tl_resource_type *const[]){&tl_http_request_concurrency,
                                                   &tl_http_request_retries, &tl_disk_cache, NULL},
    .defaults = "{\"repo_type\":\"model\",\"revision\":\"main\"}",
    .members = TL_NAMES("repo", "endpoint", "token"),
    .normalize = normalize,
    .from_url = from_url,
    .to_url = to_url,
    .metrics = &metrics,
    .init = init,
    .destroy = destroy,
    .list = list,
    .is_pinned = is_pinned,
    TL_REMOTE_OPS};
