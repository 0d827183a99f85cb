/* Turns the token that `aws sso login` has cached into credentials, and refreshes that token. */
#include <inttypes.h>
#include <time.h>

#include "net/auth/search.h"
#include "platform/file.h"
#include "platform/os.h"
#include "runtime/wait.h"

static const double REFRESH_EARLY = 900;

static double seconds_left(const tl_json *token, const char *member)
{
    return tl_parse_iso_date(tl_json_get_str(token, member)) - tl_os_time();
}

/* A refresh may use up the old refresh token, so AWS's tools must get the new one. If the file
 * cannot be replaced, the token still serves this search. */
static void save_token(tl_arena *arena, const char *path, const tl_json *token)
{
    const char *text = tl_json_spell(arena, token),
               *temporary = tl_arena_printf(arena, "%s.%016" PRIx64 ".tmp", path, tl_os_random());
    int fd;
    if (arena->failed || tl_os_open(temporary, TL_OS_CREATE | TL_OS_OWNER_ONLY, &fd)) return;
    tl_blocking_begin();
    const bool is_written = !tl_os_write_all(fd, text, (int64_t)strlen(text), 0) && !tl_os_sync(fd);
    if (tl_os_close(fd) || !is_written || tl_os_rename(temporary, path)) tl_os_unlink(temporary);
    tl_blocking_end();
}

static tl_code refresh_token(tl_search *s, const tl_json *profile, const char *region,
                             const char *path, const tl_json **token, tl_error *err)
{
    tl_arena *arena = s->arena;
    tl_json *body = tl_json_object(arena);
    tl_json_set_str(arena, body, "grantType", "refresh_token");
    for (const char *const *name = TL_NAMES("clientId", "clientSecret", "refreshToken"); *name;
         name++)
        tl_json_set_str(arena, body, *name, tl_search_secret(s, tl_json_get_str(*token, *name)));
    tl_client client = {0};
    TL_TRY(tl_aws_client(s, profile, "sso_oidc", "oidc", region, &client, err));
    const tl_request request = tl_post("/token", "application/json", tl_json_spell(arena, body));
    const tl_json *reply;
    const char *access;
    TL_TRY(tl_search_json(s, &client, &request, &reply, err));
    TL_TRY(tl_need_entry(reply, "accessToken", &access, err));

    const time_t expires = (time_t)(tl_os_time() + tl_entry_number(reply, "expiresIn"));
    struct tm parts;
    char date[40] = "";
    if (gmtime_r(&expires, &parts)) strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &parts);
    tl_json *fresh = tl_json_edit(arena, *token);
    tl_json_set_str(arena, fresh, "accessToken", access);
    tl_json_set_str(arena, fresh, "expiresAt", date);
    if (tl_entry_text(reply, "refreshToken"))
        tl_json_set(arena, fresh, "refreshToken", tl_json_get(reply, "refreshToken"));
    save_token(arena, path, fresh);
    *token = fresh;
    return TL_OK;
}

/* `key` is the name of the session, or in an older profile that has none, the start URL. */
static tl_code load_token(tl_search *s, const tl_json *profile, const char *region, const char *key,
                          const char **out, tl_error *err)
{
    const char *name, *text;
    TL_TRY(tl_sha1_name(s->arena, key, &name, err));
    const char *path =
        tl_expand_home(s->arena, TL_JOIN(s->arena, "~/.aws/sso/cache/", name, ".json"));
    TL_TRY(tl_read_text_file(s->arena, path, true, &text, err));
    const tl_json *token = tl_json_or_nothing(s->arena, text);
    if (!tl_entry_text(token, "accessToken")) return tl_denied(err, "No token is cached");
    tl_code rc = TL_OK;
    if (seconds_left(token, "expiresAt") < REFRESH_EARLY && tl_entry_text(token, "refreshToken") &&
        seconds_left(token, "registrationExpiresAt") > 0)
        rc = refresh_token(s, profile, region, path, &token, err);
    *out = tl_search_secret(s, tl_entry_text(token, "accessToken"));
    if (seconds_left(token, "expiresAt") > 0) return tl_work_check(err);
    return rc ? rc : tl_denied(err, "The token has expired");
}

tl_code tl_aws_from_sso(tl_search *s, const tl_json *profile, const tl_json *entries, tl_error *err)
{
    const char *session_name = tl_json_get_str(entries, "sso_session"), *account, *role, *region,
               *start, *token;
    const tl_json *session = tl_json_get(entries, TL_AWS_SSO_SESSION);
    if (session_name && !session)
        return tl_invalid(err, "The AWS config file has no section [sso-session %s]", session_name);
    tl_json *all = tl_json_edit(s->arena, session);
    tl_json_set_defaults(s->arena, all, entries);
    TL_TRY(tl_need_entry(all, "sso_account_id", &account, err));
    TL_TRY(tl_need_entry(all, "sso_role_name", &role, err));
    TL_TRY(tl_need_entry(all, "sso_region", &region, err));
    TL_TRY(tl_need_entry(all, "sso_start_url", &start, err));
    tl_client client = {0};
    TL_TRY(tl_aws_client(s, profile, "sso", "portal.sso", region, &client, err));

    tl_request request = {.target =
                              TL_JOIN(s->arena, "/federation/credentials?",
                                      TL_FORM(s, {"role_name", role}, {"account_id", account}))};
    const tl_json *reply;
    tl_code rc = load_token(s, profile, region, tl_either(session_name, start), &token, err);
    if (!rc) tl_headers_add(&request.headers, "x-amz-sso_bearer_token", token);
    if (!rc) rc = tl_search_json(s, &client, &request, &reply, err);
    if (rc) return tl_wrap(err, rc, "Single sign-on failed, and may need \"aws sso login\"");
    reply = tl_json_get(reply, "roleCredentials");
    TL_TRY(tl_aws_take_keys(s, "single sign-on", reply,
                            TL_NAMES("accessKeyId", "secretAccessKey", "sessionToken"), err));
    s->found.expires = tl_entry_number(reply, "expiration") / 1000;
    return TL_OK;
}
