/* One search for credentials, and what the clouds' searches share. */
#ifndef TL_NET_AUTH_SEARCH_H
#define TL_NET_AUTH_SEARCH_H

#include <strings.h>

#include "net/auth/auth.h"

typedef struct tl_search {
    tl_arena *arena;
    const tl_json *settings;
    /* Credentials are known to be needed, so a metadata service is given time. Otherwise it is only
     * glanced at, since most machines have none. */
    bool is_patient;
    tl_json *secrets; /* Those that were sent, in case a server's complaint repeats one. */

    tl_credentials found;
    const char *origin; /* Follows "credentials come from". */
    bool is_from_callback;
} tl_search;

typedef struct tl_cloud {
    const char *name, *resource;
    bool uses_keys; /* Otherwise a token is all that it takes. */
    /* Finding none is no failure. */
    tl_code (*find)(tl_search *search, tl_error *err);
} tl_cloud;

#define tl_denied(err, ...) tl_fail(err, TL_PERMISSION_DENIED, __VA_ARGS__)

static inline const char *tl_either(const char *first, const char *second)
{
    return first ? first : second;
}

/* A member's text, or NULL if it is missing or empty. */
static inline const char *tl_entry_text(const tl_json *object, const char *name)
{
    const char *text = tl_json_get_str(object, name);
    return text && *text ? text : NULL;
}

static inline const char *tl_setting(const tl_search *search, const char *name)
{
    return tl_entry_text(search->settings, name);
}

static inline bool tl_is_true_text(const char *text)
{
    return text && strcasecmp(text, "true") == 0;
}

/* The same as tl_entry_text, but it fails instead of giving NULL, and never quotes a value. */
static inline tl_code tl_need_entry(const tl_json *object, const char *name, const char **out,
                                    tl_error *err)
{
    *out = tl_entry_text(object, name);
    return *out ? TL_OK : tl_denied(err, "%s is missing", name);
}

/* ---- Searching, and asking services (search.c) ---- */

/* Asks the application's callback, and then the cloud's own sources. */
tl_code tl_search_run(tl_search *search, const tl_credentials_source *source, tl_error *err);

/* Keeps `text`, which may be NULL, out of the search's error. Returns it. */
const char *tl_search_secret(tl_search *search, const char *text);

/* Sends a request, and follows no redirect. `*sent` has the reply, and lasts as long as the arena.
 */
tl_code tl_search_send(tl_search *search, tl_client *client, const tl_request *request,
                       tl_request **sent, tl_error *err);

/* The same, where the reply must be a success. They give its body. */
tl_code tl_search_json(tl_search *search, tl_client *client, const tl_request *request,
                       const tl_json **out, tl_error *err);
tl_code tl_search_text(tl_search *search, tl_client *client, const tl_request *request,
                       const char **out, tl_error *err);

const char *tl_reply_text(tl_arena *arena, const tl_reply *reply);

/* A member that is a positive number, or a string that spells one. Otherwise 0. */
double tl_entry_number(const tl_json *object, const char *name);

tl_request tl_post(const char *target, const char *type, const char *body);
#define TL_FORM_TYPE "application/x-www-form-urlencoded"

/* A form or a query, from pairs such as {"name", value}. A NULL value is left out. */
#define TL_FORM(search, ...) tl_form((search)->arena, (const char *const[][2]){__VA_ARGS__, {NULL}})
const char *tl_form(tl_arena *arena, const char *const (*fields)[2]);

/* Takes the access token in the reply of an OAuth 2.0 token endpoint. */
tl_code tl_oauth_take_token(tl_search *search, tl_request *sent, tl_error *err);

/* Posts a form to such an endpoint first. `authorization` may be NULL. */
tl_code tl_oauth_exchange(tl_search *search, const char *url, const char *form,
                          const char *authorization, tl_error *err);

/* ---- This machine (settings.c) ---- */

/* Copies those of the variables that are set. */
void tl_settings_from_environment(tl_arena *arena, tl_json *settings, const char *const *names);

/* Sets `name` to a path unless it is set, and notes the file's state, so that a change counts. */
void tl_settings_add_file(tl_arena *arena, tl_json *settings, const char *name, const char *path);

const char *tl_expand_home(tl_arena *arena, const char *path);

/* NULL unless `text` is JSON. A parser's error could quote a secret. */
const tl_json *tl_json_or_nothing(tl_arena *arena, const char *text);

/* `text`, quoted for the shell. */
const char *tl_shell_word(tl_arena *arena, const char *text);

/* The output of a shell command, which must succeed within `seconds` and print JSON. */
tl_code tl_run_command(tl_arena *arena, const char *command, double seconds, const tl_json **out,
                       tl_error *err);

/* ---- AWS (aws_*.c). `profile` is the one that the settings choose, and may be NULL. ---- */

#define TL_AWS_NO_BODY_HASH "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* Members that tl_aws_profile adds: the profile's section in each file, and the sections that it
 * names under "services" and "sso_session". No entry of a file has a name in capitals. */
#define TL_AWS_IN_CONFIG "CONFIG"
#define TL_AWS_IN_CREDENTIALS "CREDENTIALS"
#define TL_AWS_SERVICES "SERVICES"
#define TL_AWS_SSO_SESSION "SESSION"

/* A variable, or else the profile's entry. */
const char *tl_aws_option(const tl_json *settings, const char *variable, const tl_json *profile,
                          const char *entry);

/* Sets up a client for a service, whose usual host is `prefix`, the region and AWS's domain. */
tl_code tl_aws_client(tl_search *search, const tl_json *profile, const char *service,
                      const char *prefix, const char *region, tl_client *out, tl_error *err);

/* `names` are those of the id, the secret and the token in `from`. */
tl_code tl_aws_take_keys(tl_search *search, const char *origin, const tl_json *from,
                         const char *const *names, tl_error *err);

tl_code tl_aws_from_environment(tl_search *search, tl_error *err);

/* NULL outside a container that has a service for credentials. */
const char *tl_aws_container_url(const tl_search *search);
tl_code tl_aws_from_container(tl_search *search, tl_error *err);

/* Finds nothing, without an error, on a machine that is no EC2 instance or has no role. */
tl_code tl_aws_from_instance(tl_search *search, const tl_json *profile, tl_error *err);

/* Takes the keys of the first role that `roles`, a request to instance metadata, has brought. */
tl_code tl_aws_from_instance_role(tl_search *search, tl_client *client, tl_request *roles,
                                  tl_error *err);

/* `entries` are those of the profile that signs on. */
tl_code tl_aws_from_sso(tl_search *search, const tl_json *profile, const tl_json *entries,
                        tl_error *err);

/* ---- Google (google_external.c) ---- */

#define TL_GOOGLE_SCOPE "https://www.googleapis.com/auth/cloud-platform"

tl_code tl_google_from_external_account(tl_search *search, const tl_json *file, tl_error *err);
tl_code tl_google_from_external_user(tl_search *search, const tl_json *file, tl_error *err);

#endif
