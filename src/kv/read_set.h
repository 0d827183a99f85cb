/* The generations that an operation has read, so that it can check at its end that they are all
 * still current. If they are, the stores held exactly those values at one moment. */
#ifndef TL_KV_READ_SET_H
#define TL_KV_READ_SET_H

#include "kv/kv.h"

typedef struct tl_read_set tl_read_set;

/* The arena holds it. No store may record in it after that is freed. */
tl_code tl_read_set_create(tl_arena *arena, tl_read_set **out, tl_error *err);

/* Records all reads through the store, which is not shared yet. NULL records none. */
void tl_read_set_attach(tl_read_set *set, const tl_kvstore *store);

/* Records the reads of this scope through any store. With NULL it records none, not even those
 * through a store that is attached. */
void tl_read_set_enter(tl_scope *scope, tl_read_set *set);

/* The set that records a read through this store now, or NULL. */
tl_read_set *tl_read_set_of(const tl_kv *kv);

/* Records that opening `key`, which includes the path, gave `object`, which may be NULL. Fails if
 * that or any other key has been seen to change. */
tl_code tl_read_set_add(tl_read_set *set, tl_kv *kv, const char *key, tl_access access,
                        tl_object *object, tl_error *err);

/* Lets reads share the object that was opened last, unless its store is a service. That suits many
 * small reads of one file. A change then shows only when the set is validated. */
void tl_read_set_share_objects(tl_read_set *set);

/* A reference to that object if it is the one for this key and access, or else NULL. */
tl_object *tl_read_set_shared(tl_read_set *set, const tl_kv *kv, const char *key, tl_access access);

/* As tl_read_set_add, for a key, after the store's path, that a listing has shown but that was not
 * opened. It does nothing unless a set records the store's reads. */
tl_code tl_read_set_add_listed(const tl_kvstore *store, const char *key,
                               const tl_generation *generation, int64_t size, tl_error *err);

/* Call it once, while nothing reads. A remote key that is read again after this was current at this
 * moment, so that its validation costs nothing. The same goes for a key that is first read later
 * if its age shows it. Any other, an absent one too, makes all keys need one. */
void tl_read_set_mark(tl_read_set *set);

/* The keys of a listing that an operation depends on. It takes the others for absent. */
typedef struct tl_key_filter {
    bool (*accepts)(const void *arg, const char *key);
    void *arg;
    void (*release)(void *arg); /* Optional. Called once, even if the listing fails. */
} tl_key_filter;

/* tl_kv_list_checked. If a set records the store's reads, it also checks that no key comes or goes
 * which the filter accepts. */
tl_code tl_read_set_list(const tl_kvstore *store, const char *prefix, const char *witness,
                         tl_key_filter filter, const tl_lister *lister, tl_error *err);

/* For a store that keeps old versions: the one that the set reads in `domain`, or NULL. */
void *tl_read_set_pinned(tl_read_set *set, const char *domain);

/* Takes over `version`, and makes it that one unless there is one already. */
tl_code tl_read_set_pin(tl_read_set *set, const char *domain, void *version,
                        void (*release)(void *), tl_error *err);

/* Ends the reads, whose outcome is `code`. The result is TL_ABORTED if a key has changed, since
 * that may also be the cause of a failure. Only the first call asks the stores. */
tl_code tl_read_set_validate(tl_read_set *set, tl_code code, tl_error *err);

/* After that: whether a key has changed. */
bool tl_read_set_has_changed(const tl_read_set *set);

#endif
