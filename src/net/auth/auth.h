/* Finding credentials, and signing requests with them. */
#ifndef TL_NET_AUTH_AUTH_H
#define TL_NET_AUTH_AUTH_H

#include "net/http.h"
#include "runtime/credentials_callback.h"

/* ---- Cryptography (net/crypto.c) ---- */

typedef struct tl_digest {
    char bytes[32];
} tl_digest;

/* SHA-256, or with a key its HMAC. */
tl_code tl_sha256(const tl_bytes *key, const char *text, tl_digest *out, tl_error *err);

/* SHA-1 in hexadecimal, for names. It is no protection. */
tl_code tl_sha1_name(tl_arena *arena, const char *text, const char **out, tl_error *err);

/* Appends the RS256 signature of `text`. */
tl_code tl_rsa_sign(const char *pem, const char *text, tl_builder *out, tl_error *err);

/* ---- Credentials (credentials.c) ---- */

/* Members that do not apply are NULL; all of them for anonymous access. */
typedef struct tl_credentials {
    const char *id, *secret, *token;
    double expires;            /* Seconds since 1970, or 0. */
    const char *quota_project; /* Google's. */
} tl_credentials;

/* Where a store gets its credentials. Sources with equal settings share what is found, so opening
 * another array costs no request. */
typedef struct tl_credentials_source {
    const struct tl_cloud *cloud; /* See search.h. */
    tl_json *settings; /* Options and environment variables, as they were when the store opened. */
    bool may_read_anonymously; /* If the credentials are unusable, since the data may be public. */
    tl_credentials_supplier supplier;
    tl_credentials_call place;
    struct tl_cached_credentials *cached;
} tl_credentials_source;

/* Completes a source from tl_aws_source, tl_google_source or tl_azure_source. Borrows `place`. */
tl_code tl_credentials_prepare(tl_arena *arena, tl_credentials_source *source,
                               tl_credentials_call place, tl_error *err);

/* Current credentials, in the request's arena. One thread finds or renews them for all. */
tl_code tl_credentials_get(const tl_credentials_source *source, tl_request *request,
                           tl_credentials *out, tl_error *err);

/* Says that the server refused the request's credentials as expired, or refused a request that had
 * none. In the second case it may wait for another search. */
tl_verdict tl_credentials_refused(const tl_credentials_source *source, tl_request *request);

/* Where the current credentials came from, such as "single sign-on". NULL if there are none. */
tl_code tl_credentials_origin(const tl_credentials_source *source, tl_arena *arena,
                              const char **out, tl_error *err);

/* The content of a small file, without white space at its end. `~/` is the home folder. With
 * `optional` a file that is missing gives NULL. */
tl_code tl_read_text_file(tl_arena *arena, const char *path, bool optional, const char **out,
                          tl_error *err);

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
tl_credentials_source tl_aws_source(tl_arena *arena, const tl_json *options);

/* A profile's entries from both files, or NULL. A NULL name is the one that the settings choose. */
tl_code tl_aws_profile(tl_arena *arena, const tl_json *settings, const char *name,
                       const tl_json **out, tl_error *err);

/* The endpoint that variables or the profile set for a service such as "sso_oidc", or NULL.
 * `*is_trusted` is false if it stands only in a file that a spec chose. */
tl_code tl_aws_endpoint(tl_arena *arena, const tl_json *settings, const tl_json *profile,
                        const char *service, const char **out, bool *is_trusted, tl_error *err);

/* The entries of the section [kind name] of such a file, or with a NULL kind of [name]. NULL if
 * there is none. An entry that is indented under an empty one is named "outer.inner". */
tl_json *tl_ini_section(tl_arena *arena, const char *text, const char *kind, const char *name);

typedef struct tl_aws_scope {
    const char *region, *service, *payload_hash;
    double time;
    const char *const *unsigned_headers; /* Optional, in lower case. All others are signed. */
} tl_aws_scope;

/* Signature Version 4. The URL's path and query must be escaped as tl_escape does it. */
tl_code tl_aws_sign(const tl_credentials *credentials, tl_aws_scope scope, tl_request *request,
                    tl_headers *headers, tl_error *err);

const char *tl_aws_domain(const char *region);

/* ---- Google (google*.c) ---- */

tl_code tl_google_check_options(void *state, const tl_json *options, tl_error *err);
tl_credentials_source tl_google_source(tl_arena *arena, const tl_json *options);

/* ---- Azure (azure_*.c) ---- */

/* These are about tokens from Entra ID. */
tl_code tl_azure_check_options(void *state, const tl_json *options, tl_error *err);
tl_credentials_source tl_azure_source(tl_arena *arena, const tl_json *options);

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
