/* Keeps and calls the application's callback for credentials. */
#include "runtime/credentials_callback.h"

#include "platform/lock.h"
#include "runtime/future.h"
#include "runtime/wait.h"

static tl_credentials_supplier current; /* Under the lock. */

void tl_credentials_set_callback(tl_credentials_callback callback, void *user)
{
    tl_lock(&current);
    current =
        (tl_credentials_supplier){.callback = callback, .user = user, .serial = current.serial + 1};
    tl_unlock(&current);
}

tl_credentials_supplier tl_credentials_current_supplier(void)
{
    tl_lock(&current);
    const tl_credentials_supplier supplier = current;
    tl_unlock(&current);
    return supplier;
}

typedef struct open_call {
    tl_credentials_call call;
    tl_arena *arena;
    tl_cloud_credentials answer;
} open_call;

static const char *copy_unless_empty(tl_arena *arena, const char *text)
{
    return text && *text ? tl_arena_copy(arena, text) : NULL;
}

void tl_credentials_answer(tl_credentials_call *call, const tl_cloud_credentials *answer)
{
    open_call *self = (open_call *)call;
    self->answer = (tl_cloud_credentials){.id = copy_unless_empty(self->arena, answer->id),
                                          .secret = copy_unless_empty(self->arena, answer->secret),
                                          .token = copy_unless_empty(self->arena, answer->token),
                                          .expires = answer->expires};
}

tl_code tl_credentials_ask(const tl_credentials_supplier *supplier, tl_credentials_call call,
                           tl_arena *arena, tl_cloud_credentials *out, tl_error *err)
{
    open_call self = {.call = call, .arena = arena};
    tl_blocking_begin();
    tl_future *future = supplier->callback(supplier->user, &self.call);
    tl_blocking_end();
    if (future) TL_TRY(tl_future_join(future, err));
    *out = self.answer;
    return tl_arena_check(arena, TL_OK, err);
}
