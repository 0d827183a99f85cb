/* Values that hold for a stretch of an operation, however deep it calls: the transaction that it is
 * in, or the snapshot that it reads. The threads that help with its loops see them too. A new
 * future starts with none. */
#ifndef TL_RUNTIME_SCOPE_H
#define TL_RUNTIME_SCOPE_H

/* Lives on the stack of the code that enters it. */
typedef struct tl_scope {
    const void *key; /* Any address that its owner has to itself. */
    void *value;
    const struct tl_scope *outer;
} tl_scope;

/* Hides an outer value for the same key. Scopes are left in the reverse order. */
void tl_scope_enter(tl_scope *scope, const void *key, void *value);
void tl_scope_leave(const tl_scope *scope);

/* The innermost value for the key, or NULL. */
void *tl_scope_get(const void *key);

/* The innermost scope of this thread. tl_scope_switch replaces it, and returns the previous one. */
const tl_scope *tl_scope_current(void);
const tl_scope *tl_scope_switch(const tl_scope *scope);

#endif
