/* The application's callback for credentials. It can be set in a build without remote stores too.
 */
#ifndef TL_RUNTIME_CREDENTIALS_CALLBACK_H
#define TL_RUNTIME_CREDENTIALS_CALLBACK_H

#include "tensorlith/credentials.h"
#include "util/arena.h"

typedef struct tl_credentials_supplier {
    tl_credentials_callback callback; /* NULL if there is none. */
    void *user;
    int64_t serial; /* Differs each time that a callback is set. */
} tl_credentials_supplier;

tl_credentials_supplier tl_credentials_current_supplier(void);

/* Calls it and waits. The answer lies in the arena, and is all zeros if the callback gave none. */
tl_code tl_credentials_ask(const tl_credentials_supplier *supplier, tl_credentials_call call,
                           tl_arena *arena, tl_cloud_credentials *out, tl_error *err);

#endif
