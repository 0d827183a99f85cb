/* Records what an operation reads, in about 50 bytes a key, and validates it. */
#include "kv/read_set.h"

#include <stdlib.h>

#include "kv/read_log.h"
#include "platform/lock.h"

/* Listing a key costs a fraction of a request, but few of those listed may have been read. */
enum { BATCH = 1024, FEW_KEYS = 16, LISTED_PER_KEY = 64 };

typedef struct slot {
    uint64_t hash;         /* Of the key. 0 marks a free slot. */
    uint64_t version : 60; /* A digest, or 0 if the key had no value. */
    uint64_t request : 2, is_listed : 1, is_valid : 1;
} slot;

/* What was read through one store. */
typedef struct store_reads {
    tl_kvstore *root;
    slot *slots;
    size_t count, capacity;
    /* For each key: how much it shares with the one before, in two bytes, and then the rest. */
    tl_builder keys, last_key;
    size_t common; /* The length of the prefix that all keys share. */
} store_reads;

typedef struct listing {
    tl_read_set *set;
    tl_kvstore *store;
    const char *prefix;
    tl_key_filter filter;
    tl_lister lister;
    uint64_t digest;
    tl_generation generation;
} listing;

struct tl_read_set {
    /* Under the lock. */
    tl_arena arena;
    tl_table stores, pins;
    tl_builder store_list, listings; /* Pointers to store_reads, and to listings. */
    tl_key_text changed;
    atomic_bool has_changed;
    bool is_marked, grew_since_mark, is_validated;
    double marked_at; /* Monotonic. */
    tl_read_log log;
    bool shares_objects;
    struct {
        tl_object *object;
        const tl_kv *kv;
        bool is_scattered;
        char key[TL_MAX_KEY];
    } shared;
};

static const char scope_key;
static char paused;

static void free_store(void *arg)
{
    store_reads *reads = arg;
    if (!reads) return;
    tl_kvstore_release(reads->root);
    free(reads->slots);
    free(reads->keys.data);
    free(reads->last_key.data);
    free(reads);
}

static void free_set(void *arg)
{
    tl_read_set *set = arg;
    tl_object_release(set->shared.object);
    tl_arena_free(&set->arena);
    tl_table_clear(&set->stores, free_store);
    tl_table_clear(&set->pins, NULL);
    free(set->store_list.data);
    free(set->listings.data);
    free(set->log.entries.data);
    free(set);
}

tl_code tl_read_set_create(tl_arena *arena, tl_read_set **out, tl_error *err)
{
    *out = calloc(1, sizeof **out);
    const tl_code rc = *out ? tl_arena_adopt(arena, *out, free_set, err) : tl_no_memory(err);
    if (rc) *out = NULL;
    return rc;
}

static bool is_pinned(const tl_kv *kv)
{
    return kv->ops->is_pinned && kv->ops->is_pinned(kv);
}

void tl_read_set_attach(tl_read_set *set, const tl_kvstore *store)
{
    tl_kv *kv = store->kv;
    kv->read_set = set;
    for (size_t i = 0; i < kv->base_count && !is_pinned(kv); i++)
        tl_read_set_attach(set, kv->bases[i]);
}

void tl_read_set_enter(tl_scope *scope, tl_read_set *set)
{
    tl_scope_enter(scope, &scope_key, set ? (void *)set : &paused);
}

static tl_read_set *current_set(const tl_kv *kv)
{
    void *set = tl_scope_get(&scope_key);
    if (!set) set = kv->read_set;
    return !set || set == &paused || is_pinned(kv) ? NULL : set;
}

/* An adapter reads its bases, so it is enough to record those. */
tl_read_set *tl_read_set_of(const tl_kv *kv)
{
    return kv->base_count ? NULL : current_set(kv);
}

static tl_code fail_changed(const tl_read_set *set, tl_code code, tl_error *err)
{
    return tl_fail(err, code,
                   "The source changed while it was being read, at %s. Try again when nothing "
                   "writes to it",
                   set->changed.text);
}

/* Readers and writers try again after TL_ABORTED, so that code is kept for the end. */
static tl_code note_change(tl_read_set *set, const tl_kvstore *store, const char *key,
                           tl_error *err)
{
    const tl_key_text shown = tl_kv_show(store, key);
    tl_lock(set);
    if (!set->has_changed) set->changed = shown;
    set->has_changed = true;
    tl_unlock(set);
    return fail_changed(set, TL_FAILED_PRECONDITION, err);
}

/* ---- Keys ---- */

static uint64_t hash_of(const char *key)
{
    return tl_table_hash(key, strlen(key)) | (uint64_t)1 << 63;
}

static uint64_t version_of(const tl_kv *kv, const tl_generation *generation, int64_t size)
{
    const uint64_t numbers[] = {tl_table_hash(generation->bytes, generation->length),
                                kv->ops->lists_generations ? 0 : (uint64_t)size};
    return tl_table_hash(numbers, sizeof numbers) >> 4 | 1;
}

static uint64_t version_in(const tl_kv *kv, const char *key, const tl_object *object)
{
    if (!object) return 0;
    tl_generation generation = object->generation;
    if (kv->ops->stabilize) kv->ops->stabilize(kv, key, &generation);
    return version_of(kv, &generation, object->size);
}

/* The slot that has the hash, or else the free one where it belongs. */
static slot *find_slot(const store_reads *reads, uint64_t hash)
{
    size_t at = hash & (reads->capacity - 1);
    while (reads->slots[at].hash && reads->slots[at].hash != hash)
        at = (at + 1) & (reads->capacity - 1);
    return &reads->slots[at];
}

static bool make_room(store_reads *reads)
{
    if (reads->count < reads->capacity / 8 * 7) return true;
    store_reads larger = {.capacity = reads->capacity ? 2 * reads->capacity : 16};
    if (!(larger.slots = calloc(larger.capacity, sizeof(slot)))) return false;
    for (size_t i = 0; i < reads->capacity; i++)
        if (reads->slots[i].hash) *find_slot(&larger, reads->slots[i].hash) = reads->slots[i];
    free(reads->slots);
    reads->slots = larger.slots;
    reads->capacity = larger.capacity;
    return true;
}

static store_reads *find_store(const tl_read_set *set, const tl_kv *kv)
{
    const tl_entry *entry = tl_table_find(&set->stores, (const void *)&kv, sizeof(tl_kv *));
    return entry ? entry->value : NULL;
}

static store_reads *add_store(tl_read_set *set, tl_kv *kv)
{
    tl_entry *entry = tl_table_insert(&set->stores, (const void *)&kv, sizeof(tl_kv *));
    store_reads *reads = entry ? calloc(1, sizeof *reads) : NULL;
    if (!reads || !make_room(reads) || tl_kv_handle(kv, "", &reads->root, NULL)) {
        free_store(reads);
        return NULL;
    }
    tl_builder_add(&set->store_list, (const void *)&reads, sizeof(store_reads *));
    return entry->value = reads;
}

static bool append_key(store_reads *reads, const char *key)
{
    uint16_t shared = 0;
    while (shared < reads->last_key.length && reads->last_key.data[shared] == key[shared]) shared++;
    if (!reads->count) reads->common = strlen(key);
    if (reads->count && shared < reads->common) reads->common = shared;
    tl_builder_add(&reads->keys, &shared, sizeof shared);
    tl_builder_add(&reads->keys, key + shared, strlen(key + shared) + 1);
    reads->last_key.length = 0;
    tl_builder_put(&reads->last_key, key);
    return !reads->keys.failed && !reads->last_key.failed;
}

/* Sets `*first` to the key's first record. NULL if memory has run out. */
static store_reads *record(tl_read_set *set, tl_kv *kv, const char *key, slot *first)
{
    store_reads *reads = find_store(set, kv);
    if (!reads) reads = add_store(set, kv);
    if (!reads || !make_room(reads)) return NULL;
    slot *found = find_slot(reads, first->hash);
    if (!found->hash) {
        const tl_read read = {.version = (int64_t)first->version, .request = first->request};
        if (!tl_read_log_add(&set->log, kv, key, read) || !append_key(reads, key)) return NULL;
        *found = *first;
        reads->count++;
        set->grew_since_mark |= set->is_marked && !first->is_valid;
    } else if (set->is_marked && kv->ops->assume) {
        /* Not so for a file, which may yet be changed in place while it is open. */
        found->is_valid = true;
    }
    *first = *found;
    return reads;
}

typedef struct search {
    const char *key;
    tl_generation listed, found;
} search;

static tl_code stop_at_key(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    if (tl_streq(key, s->key)) s->found = s->listed;
    return s->found.length ? TL_ABORTED : TL_OK;
}

static tl_code is_still_listed(const tl_kvstore *root, const char *key, slot then, bool *out,
                               tl_error *err)
{
    search s = {.key = key};
    const tl_lister lister = {
        .found = stop_at_key, .arg = &s, .shallow = true, .generation = &s.listed};
    const tl_code rc = tl_kv_list(root, key, &lister, err);
    *out = version_of(root->kv, &s.found, 0) == then.version;
    return s.found.length ? TL_OK : rc;
}

static tl_code is_current(const tl_kvstore *root, const char *key, slot then, unsigned request,
                          bool *out, tl_error *err)
{
    if (request == TL_BY_LISTING) return is_still_listed(root, key, then, out, err);
    const tl_access access =
        request == TL_BY_WHOLE ? TL_ACCESS_WHOLE : (tl_access){.size = request};
    tl_kvstore *file; /* A path may have parts that a key may not, such as "..". */
    tl_object *object;
    tl_scope scope;
    TL_TRY(tl_kvstore_with_path(root, key, &file, err));
    tl_read_set_enter(&scope, NULL);
    const tl_code rc = tl_kv_open(file, "", access, &object, err);
    tl_scope_leave(&scope);
    tl_kvstore_release(file);
    *out = version_in(root->kv, key, object) == then.version;
    tl_object_release(object);
    return rc;
}

/* A probe is cheapest, but may get another answer than the request that made the record. */
static tl_code check_key(const tl_kvstore *root, const char *key, slot then, bool *same,
                         tl_error *err)
{
    tl_code rc = is_current(root, key, then, TL_BY_PROBE, same, err);
    if (!rc && !*same && then.request != TL_BY_PROBE)
        rc = is_current(root, key, then, then.request, same, err);
    return tl_kv_wrap(root, key, "reading", rc, err);
}

static slot slot_of(const char *key, uint64_t version, unsigned request)
{
    return (slot){
        .hash = hash_of(key), .version = version & (UINT64_MAX >> 4), .request = request & 3};
}

/* `now` is valid if the key was the same at the mark. */
static tl_code add(tl_read_set *set, tl_kv *kv, const char *key, slot now, tl_error *err)
{
    slot first = now;
    tl_lock(set);
    const store_reads *reads = record(set, kv, key, &first);
    set->arena.failed |= !reads;
    tl_unlock(set);
    if (!reads) return tl_no_memory(err);
    if (set->has_changed) return fail_changed(set, TL_FAILED_PRECONDITION, err);
    if (first.version == now.version) return TL_OK;
    bool same = false;
    if (first.request != now.request)
        TL_TRY(is_current(reads->root, key, first, first.request, &same, err));
    if (!same) return note_change(set, reads->root, key, err);
    if (first.request != TL_BY_LISTING) return TL_OK;
    /* The listing may also be stale, so from here on the version that was read counts. */
    tl_lock(set);
    slot *found = find_slot(reads, now.hash);
    if (found->request == TL_BY_LISTING) *found = now;
    set->grew_since_mark = true;
    tl_unlock(set);
    return add(set, kv, key, now, err);
}

void tl_read_set_share_objects(tl_read_set *set)
{
    set->shares_objects = true;
}

tl_object *tl_read_set_shared(tl_read_set *set, const tl_kv *kv, const char *key, tl_access access)
{
    if (!set->shares_objects) return NULL;
    tl_lock(set);
    const bool is_it = set->shared.kv == kv && set->shared.is_scattered == access.scattered &&
                       tl_streq(set->shared.key, key);
    tl_object *object = is_it ? tl_object_retain(set->shared.object) : NULL;
    tl_unlock(set);
    return object;
}

static void share(tl_read_set *set, const tl_kv *kv, const char *key, tl_access access,
                  tl_object *object)
{
    tl_lock(set);
    tl_object *before = set->shared.object;
    set->shared.object = tl_object_retain(object);
    set->shared.kv = kv;
    set->shared.is_scattered = access.scattered;
    stpcpy(set->shared.key, key);
    tl_unlock(set);
    tl_object_release(before);
}

tl_code tl_read_set_add(tl_read_set *set, tl_kv *kv, const char *key, tl_access access,
                        tl_object *object, tl_error *err)
{
    const bool is_whole = !access.offset && access.size == INT64_MAX;
    const unsigned request = !kv->ops->assume || !access.size ? TL_BY_PROBE
                             : is_whole                       ? TL_BY_WHOLE
                                                              : TL_BY_PART;
    slot now = slot_of(key, version_in(kv, key, object), request);
    now.is_valid = set->is_marked && object && object->age > tl_os_monotonic() - set->marked_at;
    TL_TRY(add(set, kv, key, now, err));
    if (set->shares_objects && object && !object->is_remote && !kv->ops->assume)
        share(set, kv, key, access, object);
    return TL_OK;
}

tl_code tl_read_set_add_listed(const tl_kvstore *store, const char *key,
                               const tl_generation *generation, int64_t size, tl_error *err)
{
    tl_kv *kv = store->kv;
    tl_read_set *set = tl_read_set_of(kv);
    char full[TL_MAX_KEY];
    if (!set) return TL_OK;
    TL_TRY(tl_kv_check_key(store, key, err));
    stpcpy(stpcpy(full, store->path), key);
    const tl_object listed = {.size = size, .generation = *generation};
    const unsigned request = kv->ops->lists_generations ? TL_BY_LISTING : TL_BY_PROBE;
    return add(set, kv, full, slot_of(full, version_in(kv, full, &listed), request), err);
}

void tl_read_set_mark(tl_read_set *set)
{
    set->marked_at = tl_os_monotonic();
    set->is_marked = true;
}

tl_read_log *tl_read_set_log(tl_read_set *set)
{
    return &set->log;
}

tl_code tl_read_set_readmit(tl_read_set *set, const tl_kvstore *root, const char *key, tl_read then,
                            bool *is_same, tl_error *err)
{
    slot s = slot_of(key, (uint64_t)then.version, (unsigned)then.request);
    s.is_valid = true;
    TL_TRY(check_key(root, key, s, is_same, err));
    return *is_same ? add(set, root->kv, key, s, err) : TL_OK;
}

/* ---- Listings ---- */

static tl_code pass_on(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    if (l->set && l->filter.accepts(l->filter.arg, key)) l->digest += hash_of(key);
    return l->lister.found(l->lister.arg, key, err);
}

static void free_listing(void *arg)
{
    listing *l = arg;
    if (l->filter.release) l->filter.release(l->filter.arg);
    tl_kvstore_release(l->store);
    free(l);
}

tl_code tl_read_set_list(const tl_kvstore *store, const char *prefix, const char *witness,
                         tl_key_filter filter, const tl_lister *lister, tl_error *err)
{
    tl_read_set *set = current_set(store->kv);
    listing *l = malloc(sizeof *l + strlen(prefix) + 1);
    if (!l && filter.release) filter.release(filter.arg);
    if (!l) return tl_no_memory(err);
    *l = (listing){.set = set,
                   .store = tl_kvstore_retain(store),
                   .prefix = memcpy(l + 1, prefix, strlen(prefix) + 1),
                   .filter = filter,
                   .lister = *lister};
    tl_lister digesting = *lister;
    digesting.found = pass_on;
    digesting.arg = l;
    tl_code rc = tl_kv_list_checked(store, prefix, witness, &digesting, err);
    if (rc || !set) {
        free_listing(l);
        return rc;
    }
    tl_lock(set);
    rc = tl_arena_adopt(&set->arena, l, free_listing, err);
    if (!rc) tl_builder_add(&set->listings, (const void *)&l, sizeof(listing *));
    tl_unlock(set);
    return rc;
}

/* ---- Pins ---- */

void *tl_read_set_pinned(tl_read_set *set, const char *domain)
{
    tl_lock(set);
    const tl_entry *entry = tl_table_find(&set->pins, domain, strlen(domain));
    void *version = entry ? entry->value : NULL;
    tl_unlock(set);
    return version;
}

tl_code tl_read_set_pin(tl_read_set *set, const char *domain, void *version,
                        void (*release)(void *), tl_error *err)
{
    tl_lock(set);
    const tl_code rc = tl_arena_adopt(&set->arena, version, release, err);
    tl_entry *entry = rc ? NULL : tl_table_insert(&set->pins, domain, strlen(domain));
    if (entry && !entry->value) entry->value = version;
    tl_unlock(set);
    return entry ? TL_OK : tl_no_memory(err);
}

/* ---- Validating ---- */

/* A key that a listing shows with its old generation need not be opened. True if it is one. */
static bool tick_off(tl_read_set *set, const tl_kvstore *store, const char *key,
                     const tl_generation *generation)
{
    char full[2 * TL_MAX_KEY];
    if (!store->kv->ops->lists_generations || strlen(key) >= TL_MAX_KEY) return false;
    stpcpy(stpcpy(full, store->path), key);
    const uint64_t hash = hash_of(full), version = version_of(store->kv, generation, 0);
    tl_lock(set);
    const store_reads *reads = find_store(set, store->kv);
    slot *found = reads ? find_slot(reads, hash) : NULL;
    const bool is_read = found && found->hash, same = is_read && found->version == version;
    if (is_read) found->is_listed = true;
    if (same) found->is_valid = true;
    tl_unlock(set);
    return same;
}

static tl_code relist_key(void *arg, const char *key, tl_error *err)
{
    listing *l = arg;
    if (l->filter.accepts(l->filter.arg, key)) l->digest -= hash_of(key);
    tick_off(l->set, l->store, key, &l->generation);
    return TL_OK;
}

static tl_code validate_listing(void *arg, int64_t index, tl_error *err)
{
    tl_read_set *set = arg;
    listing *l = ((listing **)(void *)set->listings.data)[index];
    tl_lister lister = l->lister;
    lister.found = relist_key;
    lister.arg = l;
    lister.generation = &l->generation;
    lister.size = NULL;
    TL_TRY(tl_kv_wrap(l->store, l->prefix, "listing", tl_kv_list(l->store, l->prefix, &lister, err),
                      err));
    return l->digest ? note_change(set, l->store, l->prefix, err) : TL_OK;
}

typedef struct validation {
    tl_read_set *set;
    store_reads *reads;
    tl_generation generation;
    int64_t may_list;
    bool has_witness;
    tl_arena arena;
    int count;
    const char *keys[BATCH];
} validation;

static tl_code compare_listed(void *arg, const char *key, tl_error *err)
{
    validation *v = arg;
    v->has_witness |= tick_off(v->set, v->reads->root, key, &v->generation);
    return --v->may_list > 0 ? TL_OK : TL_ABORTED;
}

/* What a listing leaves in doubt, or fails to show, is opened afterwards. */
static tl_code validate_by_listing(validation *v, tl_error *err)
{
    store_reads *reads = v->reads;
    int64_t left = 0;
    for (size_t i = 0; i < reads->capacity; i++)
        left += reads->slots[i].hash && !reads->slots[i].is_valid;
    if (left <= FEW_KEYS || !reads->root->kv->ops->lists_generations) return TL_OK;
    v->may_list = left * LISTED_PER_KEY;
    reads->last_key.data[reads->common] = '\0';
    const tl_code rc = tl_kv_list(
        reads->root, reads->last_key.data,
        &(tl_lister){.found = compare_listed, .arg = v, .generation = &v->generation}, err);
    for (size_t i = 0; !rc && v->has_witness && i < reads->capacity; i++)
        if (!reads->slots[i].version && !reads->slots[i].is_listed) reads->slots[i].is_valid = true;
    return rc == TL_RESOURCE_EXHAUSTED || rc == TL_CANCELLED ? rc : TL_OK;
}

static tl_code validate_key(void *arg, int64_t index, tl_error *err)
{
    const validation *v = arg;
    const char *key = v->keys[index];
    const slot then = *find_slot(v->reads, hash_of(key));
    bool same;
    TL_TRY(check_key(v->reads->root, key, then, &same, err));
    return same ? TL_OK : note_change(v->set, v->reads->root, key, err);
}

static tl_code validate_by_opening(validation *v, tl_error *err)
{
    const tl_builder *keys = &v->reads->keys;
    char key[TL_MAX_KEY];
    for (size_t at = 0; at < keys->length;) {
        uint16_t shared;
        memcpy(&shared, keys->data + at, sizeof shared);
        at += sizeof shared;
        at += (size_t)(stpcpy(key + shared, keys->data + at) - key) - shared + 1;
        if (!find_slot(v->reads, hash_of(key))->is_valid)
            v->keys[v->count++] = tl_arena_copy(&v->arena, key);
        if (v->count < BATCH && at < keys->length) continue;
        TL_TRY(tl_arena_check(&v->arena, TL_OK, err));
        TL_TRY(tl_parallel_for(v->count, 0, validate_key, v, err));
        tl_arena_free(&v->arena);
        v->count = 0;
    }
    return TL_OK;
}

static tl_code validate_store(void *arg, int64_t index, tl_error *err)
{
    tl_read_set *set = arg;
    validation v = {.set = set, .reads = ((store_reads **)(void *)set->store_list.data)[index]};
    tl_code rc = validate_by_listing(&v, err);
    if (!rc) rc = validate_by_opening(&v, err);
    return tl_arena_finish(&v.arena, rc, err);
}

static tl_code validate(tl_read_set *set, tl_error *err)
{
    if (set->arena.failed || set->store_list.failed || set->listings.failed)
        return tl_no_memory(err);
    /* A key that was first read later says nothing about the moment of the mark. */
    for (const tl_entry *e = set->stores.oldest; e && set->grew_since_mark; e = e->newer) {
        store_reads *reads = e->value;
        for (size_t i = 0; i < reads->capacity; i++) reads->slots[i].is_valid = false;
    }
    tl_scope scope;
    tl_read_set_enter(&scope, NULL);
    tl_code rc = tl_parallel_for((int64_t)(set->listings.length / sizeof(listing *)), TL_MIB,
                                 validate_listing, set, err);
    if (!rc)
        rc = tl_parallel_for((int64_t)(set->store_list.length / sizeof(store_reads *)), TL_MIB,
                             validate_store, set, err);
    tl_scope_leave(&scope);
    return rc;
}

tl_code tl_read_set_validate(tl_read_set *set, tl_code code, tl_error *err)
{
    const bool may_be_cause = code == TL_DATA_LOSS || code == TL_NOT_FOUND || code == TL_ABORTED ||
                              code == TL_FAILED_PRECONDITION;
    if (code && !may_be_cause) return code;
    tl_error own;
    const tl_code rc =
        set->is_validated || set->has_changed ? TL_OK : validate(set, code ? &own : err);
    set->is_validated = true;
    if (set->has_changed) return fail_changed(set, TL_ABORTED, err);
    return code ? code : rc;
}

bool tl_read_set_has_changed(const tl_read_set *set)
{
    return set->has_changed;
}
