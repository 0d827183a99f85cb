/* Credentials for S3, Google Cloud Storage and Azure that the application supplies. */
#ifndef TENSORLITH_CREDENTIALS_H
#define TENSORLITH_CREDENTIALS_H

#include "tensorlith/future.h"

/* S3 takes an access key's `id` and `secret`, and perhaps a session `token`. Google Cloud Storage
 * and Azure take an OAuth access `token` alone. What does not apply is NULL. */
typedef struct tl_cloud_credentials {
    const char *id, *secret, *token;
    double expires; /* Seconds since 1970, or 0 if unknown. */
} tl_cloud_credentials;

/* What credentials are wanted for. Later versions may add members at the end. */
typedef struct tl_credentials_call {
    const char *url;      /* Of the bucket or container, such as "s3://bucket/". */
    const char *endpoint; /* The server's URL. NULL for S3 on AWS's usual hosts. */
} tl_credentials_call;

/* Returns NULL if it is done, or else a future, which the library releases. The call is valid until
 * then. Unless it answers or fails, the library looks for credentials as it usually does.
 *
 * It runs on the library's threads, and must not use the store that it is asked about. An answer
 * serves all stores on that bucket. It is asked again before the answer expires, after five minutes
 * if that time is unknown, and when the server refuses the answer as expired. */
typedef tl_future *(*tl_credentials_callback)(void *user, tl_credentials_call *call);

/* Sets the callback of the stores that are opened from now on. NULL is none. `user` must outlast
 * those stores. A store whose spec or context holds or chooses credentials does not call it, and
 * nor does one on Azure for which the environment has a key or a SAS. */
TL_API void tl_credentials_set_callback(tl_credentials_callback callback, void *user);

/* Copies the credentials as the call's answer. If memory runs out, the store's request fails. */
TL_API void tl_credentials_answer(tl_credentials_call *call, const tl_cloud_credentials *answer);

#endif
