/* Digests and signatures, through libcrypto. */
#include "net/auth/auth.h"
#include "net/libraries.h"

tl_code tl_sha256(const tl_bytes *key, const char *text, tl_digest *out, tl_error *err)
{
    TL_TRY(tl_libraries_load(err));
    unsigned char digest[sizeof out->bytes];
    tl_libraries_enter();
    const bool done =
        key ? tl_crypto.HMAC(tl_crypto.EVP_sha256(), key->data, (int)key->size,
                             (const unsigned char *)text, strlen(text), digest, NULL) != NULL
            : tl_crypto.EVP_Digest(text, strlen(text), digest, NULL, tl_crypto.EVP_sha256(), NULL);
    tl_libraries_leave();
    if (!done) return tl_fail(err, TL_INTERNAL, "libcrypto cannot compute SHA-256");
    memcpy(out->bytes, digest, sizeof digest);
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
