/* Finding credentials, and signing requests with them. */
#ifndef TL_NET_AUTH_AUTH_H
#define TL_NET_AUTH_AUTH_H

#include "net/http.h"

/* ---- Cryptography (net/crypto.c) ---- */

typedef struct tl_digest {
    char bytes[32];
} tl_digest;

/* SHA-256, or with a key its HMAC. */
tl_code tl_sha256(const tl_bytes *key, const char *text, tl_digest *out, tl_error *err);

/* Appends the RS256 signature of `text`. */
tl_code tl_rsa_sign(const char *pem, const char *text, tl_builder *out, tl_error *err);

/* ---- Credentials (credentials.c) ---- */

/* Members that do not apply are NULL; all of them for anonymous access. */
typedef struct tl_credentials {
    const char *id, *secret, *token;
    double expires; /* Seconds since 1970, or 0. */
} tl_credentials;

typedef tl_code (*tl_credentials_finder)(tl_arena *arena, const tl_json *settings,
                                         tl_credentials *out, tl_error *err);

/* Sources with equal settings share what is found, so opening another array costs no request. */
typedef struct tl_credentials_source {
    tl_json *settings; /* Options and environment variables, as they were when the store opened. */
    tl_credentials_finder find;
    struct tl_cached_credentials *cached;
} tl_credentials_source;

/* Copies those of the variables that are set. */
void tl_settings_from_environment(tl_arena *arena, tl_json *settings, const char *const *names);

/* Sets `name` to a path unless it is set, and notes the file's state, so that a change counts. */
void tl_settings_add_file(tl_arena *arena, tl_json *settings, const char *name, const char *path);

/* Call once `settings` and `find` are set. */
tl_code tl_credentials_prepare(tl_credentials_source *source, tl_error *err);

/* Current credentials, in the request's arena. One thread finds or renews them for all. */
tl_code tl_credentials_get(const tl_credentials_source *source, tl_request *request,
                           tl_credentials *out, tl_error *err);

/* Says that the server refused the request's credentials as expired. */
tl_verdict tl_credentials_refused(const tl_credentials_source *source, const tl_request *request);

/* The content of a small file, without white space at its end. `~/` is the home folder. With
 * `optional` a file that is missing gives NULL. */
tl_code tl_read_text_file(tl_arena *arena, const char *path, bool optional, const char **out,
                          tl_error *err);

/* The output of a shell command, which must succeed. */
tl_code tl_run_command(tl_arena *arena, const char *command, const char **out, tl_error *err);

/* Sends a request to a service that hands out credentials. `*sent` has the reply, and lasts
 * as long as the arena. */
tl_code tl_credentials_request(tl_arena *arena, tl_client *client, const tl_request *request,
                               tl_request **sent, tl_error *err);

/* ---- Where the environment's secrets may go (trust.c) ---- */

/* Whether the user's environment vouches for a server that a spec names: it has the origin of
 * `configured`, which may be NULL, or of an entry in TENSORLITH_TRUSTED_ENDPOINTS. */
bool tl_is_trusted_endpoint(tl_arena *arena, const char *url, const char *configured);

/* Says that `secret` was kept from the server, and how to allow it. */
const char *tl_untrusted_note(tl_arena *arena, const char *url, const char *secret);

/* Whether the URL leads to the cloud's own service. */
bool tl_is_aws_s3(const char *url);
bool tl_is_aws_container_service(const char *url);
bool tl_is_azure_storage(const char *url);

/* ---- AWS (aws_*.c) ---- */

tl_code tl_aws_check_options(void *state, const tl_json *options, tl_error *err);

/* `options` is the value of the resource "aws_credentials". */
tl_code tl_aws_source(tl_arena *arena, const tl_json *options, tl_credentials_source *out,
                      tl_error *err);

/* A profile's entries from both files, or NULL. A NULL name is the one that the settings choose. */
tl_code tl_aws_profile(tl_arena *arena, const tl_json *settings, const char *name,
                       const tl_json **out, tl_error *err);

/* Adds the entries of one section of such a file to `entries`. One that is indented under
 * another is named "outer.inner". False if there is no such section. */
bool tl_ini_section(tl_arena *arena, const char *text, const char *section, tl_json *entries);

typedef struct tl_aws_scope {
    const char *region, *service, *payload_hash;
    double time;
} tl_aws_scope;

/* Signature Version 4. The URL's path and query must be escaped as tl_escape does it. */
tl_code tl_aws_sign(const tl_credentials *credentials, tl_aws_scope scope, tl_request *request,
                    tl_headers *headers, tl_error *err);

const char *tl_aws_domain(const char *region);

/* ---- Google (google.c) ---- */

tl_code tl_google_source(tl_arena *arena, tl_credentials_source *out, tl_error *err);

/* ---- Azure (azure_sign.c) ---- */

/* Shared Key. */
tl_code tl_azure_sign(const char *account, tl_bytes key, tl_request *request, tl_headers *headers,
                      tl_error *err);

/* ---- For both signatures (canonical.c) ---- */

/* The headers whose names start with `prefix`, sorted, with names in lower case. */
void tl_canonical_headers(tl_arena *arena, const tl_headers *headers, const char *prefix,
                          tl_headers *out);

/* The URL's parameters, sorted and still escaped. Returns its path. */
const char *tl_canonical_query(tl_arena *arena, const char *url, tl_headers *out);

#endif
