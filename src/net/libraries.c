/* Loads libcurl and libcrypto, and keeps fork() out of them. */
#include "net/libraries.h"

#include <stdatomic.h>

#include "platform/checked.h"
#include "platform/file.h"
#include "platform/library.h"
#include "platform/thread.h"

#define QUOTED(text) #text
#define CRYPTO_LIBRARY(version) TL_OS_LIBRARY_NAME(TL_BUNDLED "crypto", QUOTED(version))

struct tl_curl tl_curl;
struct tl_crypto tl_crypto;
const EVP_MD *tl_sha256_method;
const char *tl_host_certificates;

static tl_error failure;
static atomic_bool is_loaded;

void tl_libraries_enter(void)
{
    tl_os_fork_barrier_enter();
}

void tl_libraries_leave(void)
{
    tl_os_fork_barrier_leave();
}

static void find_all(void)
{
#define CURL_SYMBOL(name) {TL_BUNDLED "curl_" #name, &tl_curl.name},
#define CRYPTO_SYMBOL(name) {TL_BUNDLED #name, &tl_crypto.name},
    static const tl_os_symbol curl[] = {TL_CURL_FUNCTIONS(CURL_SYMBOL)},
                              crypto[] = {TL_CRYPTO_FUNCTIONS(CRYPTO_SYMBOL)};
    const char *reason =
        tl_os_library_load(CRYPTO_LIBRARY(OPENSSL_SHLIB_VERSION), crypto, TL_COUNT(crypto));
    if (!reason)
        reason =
            tl_os_library_load(TL_OS_LIBRARY_NAME(TL_BUNDLED "curl", "4"), curl, TL_COUNT(curl));
    if (reason) tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s", reason);
}

static const char *find_certificates(void)
{
    static const char *const files[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* RHEL, Fedora */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* Their older name for it */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",                                 /* Alpine */
    };
    for (size_t i = 0; i < TL_COUNT(files); i++)
        if (!tl_os_check_exists(files[i])) return files[i];
    return "";
}

static void load(void)
{
    if (*TL_BUNDLED) tl_host_certificates = find_certificates();
    find_all();
    if (failure.code) return;
    /* Our threads may still be inside OpenSSL when the process exits. */
    tl_crypto.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    const CURLcode code = tl_curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code) tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s", tl_curl.easy_strerror(code));
    tl_sha256_method = tl_crypto.EVP_MD_fetch(NULL, "SHA256", NULL);
}

tl_code tl_libraries_load(tl_error *err)
{
    static tl_os_once loaded = TL_OS_ONCE_INIT;
    if (is_loaded) return TL_OK;
    tl_libraries_enter();
    tl_os_call_once(&loaded, load);
    tl_libraries_leave();
    is_loaded = !failure.code;
    if (is_loaded) return TL_OK;
    return tl_fail(err, failure.code, "Remote stores need libcurl and OpenSSL's libcrypto: %s",
                   failure.message);
}
