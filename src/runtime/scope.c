/* Each thread's chain of scopes. */
#include "runtime/scope.h"

#include <stddef.h>

static _Thread_local const tl_scope *innermost;

void tl_scope_enter(tl_scope *scope, const void *key, void *value)
{
    *scope = (tl_scope){.key = key, .value = value, .outer = innermost};
    innermost = scope;
}

void tl_scope_leave(const tl_scope *scope)
{
    innermost = scope->outer;
}

void *tl_scope_get(const void *key)
{
    const tl_scope *scope = innermost;
    while (scope && scope->key != key) scope = scope->outer;
    return scope ? scope->value : NULL;
}

const tl_scope *tl_scope_current(void)
{
    return innermost;
}

const tl_scope *tl_scope_switch(const tl_scope *scope)
{
    const tl_scope *previous = innermost;
    innermost = scope;
    return previous;
}
