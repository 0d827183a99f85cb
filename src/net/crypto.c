/* Digests and signatures, through libcrypto. */
#include "net/auth/auth.h"
#include "net/libraries.h"

enum { SHA256_BLOCK = 64 };

/* SHA-256 of a block, if there is one, and then of the bytes. The result may replace those. */
static bool hash(EVP_MD_CTX *context, const char *block, tl_bytes bytes, tl_digest *out)
{
    return tl_crypto.EVP_DigestInit_ex(context, tl_sha256_method, NULL) &&
           (!block || tl_crypto.EVP_DigestUpdate(context, block, SHA256_BLOCK)) &&
           tl_crypto.EVP_DigestUpdate(context, bytes.data, (size_t)bytes.size) &&
           tl_crypto.EVP_DigestFinal_ex(context, (unsigned char *)out->bytes, NULL);
}

/* RFC 2104. OpenSSL's HMAC() looks its algorithms up each time, under locks that all threads share,
 * which takes several times as long as the hashing. */
static bool hash_with_key(EVP_MD_CTX *context, tl_bytes key, tl_bytes text, tl_digest *out)
{
    tl_digest shortened;
    if (key.size > SHA256_BLOCK) {
        if (!hash(context, NULL, key, &shortened)) return false;
        key = (tl_bytes){shortened.bytes, sizeof shortened.bytes};
    }
    char inner[SHA256_BLOCK], outer[SHA256_BLOCK];
    for (int i = 0; i < SHA256_BLOCK; i++) {
        inner[i] = (char)((i < key.size ? key.data[i] : 0) ^ 0x36);
        outer[i] = (char)((i < key.size ? key.data[i] : 0) ^ 0x5c);
    }
    return hash(context, inner, text, out) &&
           hash(context, outer, (tl_bytes){out->bytes, sizeof out->bytes}, out);
}

tl_code tl_sha256(const tl_bytes *key, const char *text, tl_digest *out, tl_error *err)
{
    TL_TRY(tl_libraries_load(err));
    const tl_bytes bytes = {text, (int64_t)strlen(text)};
    tl_libraries_enter();
    EVP_MD_CTX *context = tl_crypto.EVP_MD_CTX_new();
    const bool done = context && (key ? hash_with_key(context, *key, bytes, out)
                                      : hash(context, NULL, bytes, out));
    tl_crypto.EVP_MD_CTX_free(context);
    tl_libraries_leave();
    return done ? TL_OK : tl_fail(err, TL_INTERNAL, "libcrypto cannot compute SHA-256");
}

tl_code tl_sha1_name(tl_arena *arena, const char *text, const char **out, tl_error *err)
{
    TL_TRY(tl_libraries_load(err));
    unsigned char digest[20];
    tl_libraries_enter();
    EVP_MD *method = tl_crypto.EVP_MD_fetch(NULL, "SHA1", NULL);
    EVP_MD_CTX *context = tl_crypto.EVP_MD_CTX_new();
    const bool done = method && context && tl_crypto.EVP_DigestInit_ex(context, method, NULL) &&
                      tl_crypto.EVP_DigestUpdate(context, text, strlen(text)) &&
                      tl_crypto.EVP_DigestFinal_ex(context, digest, NULL);
    tl_crypto.EVP_MD_CTX_free(context);
    tl_crypto.EVP_MD_free(method);
    tl_libraries_leave();
    if (!done) return tl_fail(err, TL_INTERNAL, "libcrypto cannot compute SHA-1");
    tl_builder name = {0};
    for (size_t i = 0; i < sizeof digest; i++) tl_builder_printf(&name, "%02x", digest[i]);
    *out = tl_builder_keep(&name, arena);
    return TL_OK;
}

tl_code tl_rsa_sign(const char *pem, const char *text, tl_builder *out, tl_error *err)
{
    TL_TRY(tl_libraries_load(err));
    unsigned char signature[2048];
    size_t size = sizeof signature;
    char no_password[] = ""; /* Or OpenSSL would ask for one on the terminal. */
    tl_libraries_enter();
    BIO *input = tl_crypto.BIO_new_mem_buf(pem, -1);
    EVP_PKEY *key =
        input ? tl_crypto.PEM_read_bio_PrivateKey(input, NULL, NULL, no_password) : NULL;
    EVP_MD_CTX *context = tl_crypto.EVP_MD_CTX_new();
    const bool done =
        key && context &&
        tl_crypto.EVP_DigestSignInit(context, NULL, tl_crypto.EVP_sha256(), NULL, key) == 1 &&
        tl_crypto.EVP_DigestSign(context, signature, &size, (const unsigned char *)text,
                                 strlen(text)) == 1;
    tl_crypto.EVP_MD_CTX_free(context);
    tl_crypto.EVP_PKEY_free(key);
    tl_crypto.BIO_free(input);
    tl_libraries_leave();
    if (!done) return tl_invalid(err, "The private key is not an RSA key in PEM form");
    tl_builder_add(out, signature, size);
    return TL_OK;
}
