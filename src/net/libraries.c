/* Loads libcurl and libcrypto, and keeps fork() out of them. */
#include "net/libraries.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define QUOTED(text) #text
#define CRYPTO_LIBRARY(version) "libcrypto.so." QUOTED(version)

struct tl_curl tl_curl;
struct tl_crypto tl_crypto;

static tl_error failure;
static pthread_rwlock_t in_use;

static void reset_lock(void)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
#ifdef __GLIBC__
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    pthread_rwlock_init(&in_use, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

static void before_fork(void)
{
    pthread_rwlock_wrlock(&in_use);
}

void tl_libraries_enter(void)
{
    pthread_rwlock_rdlock(&in_use);
}

void tl_libraries_leave(void)
{
    pthread_rwlock_unlock(&in_use);
}

static void find(void *library, const char *name, void *slot)
{
    void *address = dlsym(library, name);
    memcpy(slot, &address, sizeof address);
    if (!address) tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s is missing", name);
}

static void find_all(const char *curl_name, const char *crypto_name)
{
    void *crypto = dlopen(crypto_name, RTLD_LAZY | RTLD_LOCAL);
    void *curl = crypto ? dlopen(curl_name, RTLD_LAZY | RTLD_LOCAL) : NULL;
    if (!curl) {
        tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s", dlerror());
        return;
    }
    failure.code = TL_OK;
#define FIND_CURL(name) find(curl, "curl_" #name, &tl_curl.name);
#define FIND_CRYPTO(name) find(crypto, #name, &tl_crypto.name);
    TL_CURL_FUNCTIONS(FIND_CURL)
    TL_CRYPTO_FUNCTIONS(FIND_CRYPTO)
}

static void load(void)
{
    /* The system's own come first: they get its updates, and know where its certificates are. */
    find_all("libcurl.so.4", CRYPTO_LIBRARY(OPENSSL_SHLIB_VERSION));
#ifdef TL_BUNDLED_NETWORK
    if (failure.code) find_all(TL_BUNDLED_NETWORK, TL_BUNDLED_NETWORK);
#endif
    if (failure.code) return;
    /* Our threads may still be inside OpenSSL when the process exits. */
    tl_crypto.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    const CURLcode code = tl_curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code) tl_error_set(&failure, TL_FAILED_PRECONDITION, "%s", tl_curl.easy_strerror(code));
}

static void prepare_for_forks(void)
{
    reset_lock();
    pthread_atfork(before_fork, tl_libraries_leave, reset_lock);
}

tl_code tl_libraries_load(tl_error *err)
{
    static pthread_once_t prepared = PTHREAD_ONCE_INIT, loaded = PTHREAD_ONCE_INIT;
    pthread_once(&prepared, prepare_for_forks);
    tl_libraries_enter();
    pthread_once(&loaded, load);
    tl_libraries_leave();
    if (!failure.code) return TL_OK;
    return tl_fail(err, failure.code, "Remote stores need libcurl and OpenSSL's libcrypto: %s",
                   failure.message);
}
