/* libcurl and libcrypto, loaded on first use. Linking them would load some thirty libraries at the
 * start of every process, most of which never touch a network. */
#ifndef TL_NET_LIBRARIES_H
#define TL_NET_LIBRARIES_H

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "util/error.h"

/* clang-format off */
#define TL_CURL_FUNCTIONS(X) \
    X(global_init) X(getdate) X(share_init) X(share_setopt) X(share_cleanup) \
    X(easy_init) X(easy_reset) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_strerror) \
    X(multi_init) X(multi_cleanup) X(multi_setopt) X(multi_add_handle) X(multi_remove_handle) \
    X(multi_socket_action) X(multi_info_read)

#define TL_CRYPTO_FUNCTIONS(X) \
    X(OPENSSL_init_crypto) X(EVP_sha256) X(BIO_new_mem_buf) X(BIO_free) \
    X(PEM_read_bio_PrivateKey) X(EVP_PKEY_free) X(EVP_MD_CTX_new) X(EVP_MD_CTX_free) \
    X(EVP_DigestSignInit) X(EVP_DigestSign) X(EVP_MD_fetch) X(EVP_MD_free) X(EVP_DigestInit_ex) \
    X(EVP_DigestUpdate) X(EVP_DigestFinal_ex)
/* clang-format on */

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name. */
#define TL_CURL_MEMBER(name) __typeof__(curl_##name) *name;
#define TL_CRYPTO_MEMBER(name) __typeof__(name) *name;
/* NOLINTEND(bugprone-macro-parentheses) */

extern struct tl_curl {
    TL_CURL_FUNCTIONS(TL_CURL_MEMBER)
} tl_curl;

extern struct tl_crypto {
    TL_CRYPTO_FUNCTIONS(TL_CRYPTO_MEMBER)
} tl_crypto;

extern const EVP_MD *tl_sha256_method;

/* NULL if libcurl was built for this host. Otherwise the host's file of certificates, or "". */
extern const char *tl_host_certificates;

/* Fills in all of those. */
tl_code tl_libraries_load(tl_error *err);

/* Bracket calls into them. fork() waits for the bracket's end, so that no child inherits one of
 * their locks held. Brackets do not nest, and must not be entered under tl_lock. */
void tl_libraries_enter(void);
void tl_libraries_leave(void);

#endif
