/* What a store implements, and the blocking calls through which the rest of the library uses one.
 */
#ifndef TL_KV_KV_H
#define TL_KV_KV_H

#include "platform/checked.h"
#include "platform/os.h"
#include "runtime/context.h"
#include "tensorlith/kvstore.h"
#include "util/key_index.h"

enum { TL_MAX_KEY = 4096 }; /* With the store's path and the terminator. */

/* Ends the name of everything private that lies among keys. TensorStore hides the same names. */
#define TL_PRIVATE_SUFFIX ".__lock"

/* Whether `test` holds for any of the names that make their folder an array or a group. The
 * registry defines this, since it knows the formats. */
bool tl_any_metadata_name(bool (*test)(const char *name, const void *arg), const void *arg);
bool tl_is_metadata_name(const char *name);

extern const tl_generation tl_no_value;

static inline bool tl_generation_equal(const tl_generation *a, const tl_generation *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

/* A generation made of numbers. */
tl_generation tl_generation_of(const uint64_t *numbers, int count);

/* The first byte of a generation that a later value may show too. That it is equal proves nothing,
 * except to one who has held the key's lock meanwhile. */
#define TL_MAY_RECUR 3

static inline bool tl_generation_may_recur(const tl_generation *generation)
{
    return generation->length && generation->bytes[0] == TL_MAY_RECUR;
}

/* For a condition that a user has made. It fails if the generation may recur. */
tl_code tl_generation_check_condition(const tl_generation *generation, tl_error *err);

/* Totals for all stores of one kind. */
typedef enum tl_metric {
    TL_READS,
    TL_RANGES_READ,
    TL_BYTES_READ,
    TL_WRITES,
    TL_BYTES_WRITTEN,
    TL_LISTS,
    TL_RANGE_DELETIONS,
    TL_METRIC_COUNT
} tl_metric;
/* Each core adds to a share of its own, and the padding keeps those on separate cache lines. */
typedef struct tl_kv_metrics {
    _Atomic int64_t shares[32][TL_METRIC_COUNT + 9];
} tl_kv_metrics;

static inline void tl_count(tl_kv_metrics *metrics, tl_metric metric, int64_t amount)
{
    _Atomic int64_t *share =
        metrics->shares[(size_t)tl_os_current_core() % TL_COUNT(metrics->shares)];
    atomic_fetch_add_explicit(&share[metric], amount, memory_order_relaxed);
}

static inline int64_t tl_metric_total(const tl_kv_metrics *metrics, int metric)
{
    int64_t total = 0;
    for (size_t i = 0; i < TL_COUNT(metrics->shares); i++) total += metrics->shares[i][metric];
    return total;
}

static inline void tl_count_range(tl_kv_metrics *metrics, int64_t size)
{
    tl_count(metrics, TL_RANGES_READ, 1);
    tl_count(metrics, TL_BYTES_READ, size);
}

/* ---- Reading ---- */

typedef struct tl_range {
    int64_t offset, size;
    char *to;
} tl_range;

/* One generation of one value, held until it is released. Threads may read it at once. */
typedef struct tl_object {
    tl_refs refs;
    const struct tl_object_ops *ops;
    int64_t size;
    tl_generation generation;
    /* With the generation and the size, tells this content from any that follows it. 0 if nothing
     * can yet, and then nothing read from the object may be cached. */
    int64_t revision;
    bool is_remote;       /* A read costs a round trip, so few large ones beat many small ones. */
    bool takes_one_range; /* A remote one that needs a request for each range. See ranges.h. */
    double modified;      /* Seconds since 1970, or 0 if the store does not say. */
    double age;       /* From a web server: it had been unchanged at least so many seconds, or 0. */
    const char *data; /* Optional. The whole value, in memory that lasts as long as the object. */
} tl_object;

/* Kept with anything that is cached, to check that the key's content is still the one it came from.
 */
typedef struct tl_validator {
    int64_t revision, size;
    tl_generation generation;
} tl_validator;

static inline tl_validator tl_validator_of(const tl_object *object)
{
    return (tl_validator){
        .revision = object->revision, .size = object->size, .generation = object->generation};
}

static inline bool tl_validator_matches(const tl_object *object, const tl_validator *validator)
{
    return object->revision == validator->revision && object->size == validator->size &&
           tl_generation_equal(&object->generation, &validator->generation);
}

/* Works on bytes where they lie. It may be cut short, so it must own nothing and hold no lock. */
typedef void (*tl_visitor)(void *arg, const char *data);

typedef struct tl_object_ops {
    /* The ranges lie within the object. */
    tl_code (*read)(tl_object *object, const tl_range *ranges, int count, tl_error *err);
    /* For objects that are in memory; NULL for the rest. */
    tl_code (*visit)(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor, void *arg,
                     tl_error *err);
    void (*destroy)(tl_object *object);
    /* For objects that are the whole of an open local file; NULL for the rest. */
    int (*descriptor)(const tl_object *object);
    /* Optional, for the rest. It sets `*done` and visits if that costs less than reading. */
    tl_code (*try_visit)(tl_object *object, int64_t offset, int64_t size, tl_visitor visitor,
                         void *arg, bool *done, tl_error *err);
} tl_object_ops;

static inline int tl_object_descriptor(const tl_object *object)
{
    return object->ops->descriptor ? object->ops->descriptor(object) : -1;
}

void tl_object_release(tl_object *object);
void tl_object_drop(void *object); /* The same, for tables, caches and arenas. */

/* Both take NULL, for a key that has no value. */
static inline tl_object *tl_object_retain(tl_object *object)
{
    if (object) tl_ref(&object->refs);
    return object;
}

static inline const tl_generation *tl_generation_in(const tl_object *object)
{
    return object ? &object->generation : &tl_no_value;
}

static inline tl_code tl_object_read(tl_object *object, int64_t offset, int64_t size, char *to,
                                     tl_error *err)
{
    return object->ops->read(object, &(tl_range){.offset = offset, .size = size, .to = to}, 1, err);
}

static inline tl_code tl_object_try_visit(tl_object *object, int64_t offset, int64_t size,
                                          tl_visitor visitor, void *arg, bool *done, tl_error *err)
{
    *done = false;
    return object->ops->try_visit
               ? object->ops->try_visit(object, offset, size, visitor, arg, done, err)
               : TL_OK;
}

/* `read` for an object that has `visit`. */
tl_code tl_object_read_by_visiting(tl_object *object, const tl_range *ranges, int count,
                                   tl_error *err);

/* The range that the caller will read first, so that a remote store can fetch it in the request
 * that opens the object. It is only a hint, and may reach past the end. */
typedef struct tl_access {
    int64_t offset; /* Negative counts from the end. */
    int64_t size;
    bool scattered; /* Many small ranges follow, best served in place. */
    /* Optional. Where the range will be read to, if it has at most `room` bytes. A remote store may
     * receive it there, so the object must be released before that memory is used otherwise. */
    char *into;
    int64_t room;
} tl_access;

#define TL_ACCESS_WHOLE ((tl_access){.offset = 0, .size = INT64_MAX, .scattered = false})
#define TL_ACCESS_NOTHING ((tl_access){.offset = 0, .size = 0, .scattered = false})

/* ---- Writing ---- */

typedef struct tl_commit tl_commit; /* See commit.h. */

/* What a group of writes has left to make durable, so that they can share the cost. Zero it, and
 * end with tl_kv_flush. Until then a write without a condition need not show: a store that
 * `prefers_commits` stages it in a commit, which it adds here for tl_kv_flush to publish. */
typedef struct tl_flush {
    tl_table pending; /* Under the lock, as is `commits`. */
    tl_commit *commits;
    /* Lets such a store stage conditional writes too. It then sets `has_assumed_conditions`. If one
     * does not hold, the flush fails with TL_ABORTED, and any of the writes may be missing. */
    bool is_optimistic;
    atomic_bool has_assumed_conditions;
} tl_flush;

/* The key of a scope whose writes will not be read soon, and so need not stay in any cache. */
extern const char tl_writing_in_bulk;

typedef struct tl_write_options {
    tl_flush *flush;
    /* Keep other writers out from now until the commit, where the store can. A writer that has lost
     * a race asks for this before it reads again, so that it cannot lose for ever. */
    bool exclusive;
    bool is_retried;    /* After a lost race it will ask for that. */
    bool tidy;          /* After a deletion, also remove the folders that it leaves empty. */
    bool may_be_gone;   /* A deletion on a condition may also succeed if the key has no value. */
    size_t root_length; /* Set by tl_kv_begin_write: how much of the key is the store's path. */
    /* 0, or the id that a remote store records for the write. No other write may have it. The store
     * may change the lowest bit. */
    uint64_t write_id;

    /* Promises that spare a remote store copies. */
    /* Only bytes that are held will be patched. The value may be sent before the commit, which then
     * fails with TL_ABORTED if the server has dropped it. */
    bool may_stream;
    bool is_unconditional; /* The commit will have no condition. */
    /* Optional. From the first append on it is the commit's condition, unless its length is 0. */
    const tl_generation *condition;
    const char *lent; /* Bytes that are appended from this address outlast the writer. */
} tl_write_options;

/* A new value on its way to a key. Nothing shows until it is committed. */
typedef struct tl_writer {
    const struct tl_writer_ops *ops;
} tl_writer;

typedef struct tl_writer_ops {
    tl_code (*append)(tl_writer *writer, const char *data, int64_t size, tl_error *err);
    /* Appends part of any object. One of the same store may be shared rather than copied. */
    tl_code (*append_stored)(tl_writer *writer, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err);
    /* Replaces the first bytes of what was appended. */
    tl_code (*patch_start)(tl_writer *writer, const char *data, int64_t size, tl_error *err);
    /* Publishes the value, or with `erase` deletes the key. `if_equal` may be NULL. A failed
     * condition is no error: it leaves `result` with length 0. A value that was published, but has
     * been replaced already, may get a generation that matches nothing. TL_ABORTED means that
     * another writer came between, and that it is unknown whether this value was published before
     * theirs. */
    tl_code (*commit)(tl_writer *writer, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err);
    void (*destroy)(tl_writer *writer);
    /* For a writer that may send bytes early, or that passes them to one. The next `size` bytes are
     * *held*: they can be patched until the next call. */
    void (*hold)(tl_writer *writer, int64_t size);
    /* Optional, with `hold`. Replaces bytes that are held, wherever they lie. */
    tl_code (*patch)(tl_writer *writer, int64_t offset, const char *data, int64_t size,
                     tl_error *err);
} tl_writer_ops;

static inline void tl_writer_hold(tl_writer *writer, int64_t size)
{
    if (writer && writer->ops->hold) writer->ops->hold(writer, size);
}

/* ---- Stores ---- */

typedef struct tl_lister {
    /* Gets each key once, in no order. */
    tl_code (*found)(void *arg, const char *key, tl_error *err);
    void *arg;
    /* Report the part of each deeper key up to its next slash instead, as in "folder/". */
    bool shallow;
    /* Optional. A store that `lists_generations` sets it before it reports each key. Another may
     * set it for some keys, if it sets `size` too. */
    tl_generation *generation;
    bool with_reserved; /* Also report reserved folders, or unless `shallow`, folder markers. */
    bool is_search;     /* Only certain names matter, so a dangling link may pass for a key. */
    int64_t *size;      /* Optional. tl_lister_report sets it. */
} tl_lister;

/* For a store whose listing has sizes: reports a key with that of its value, or with -1. */
static inline tl_code tl_lister_report(const tl_lister *lister, const char *key, int64_t size,
                                       tl_error *err)
{
    if (lister->size) *lister->size = size;
    return lister->found(lister->arg, key, err);
}

/* Where a path lies, spelled alike by every handle that leads there, whether or not it has keys
 * yet. One atomic commit can span the keys of one domain. */
typedef struct tl_site {
    const char *domain, *path;
} tl_site;

typedef tl_code (*tl_step)(void *arg, tl_error *err);

/* One change of a prepared commit. See commit.h. */
typedef struct tl_prepared_change {
    const char *key;         /* With the store's path. */
    bool is_written;         /* If not, only the condition counts. */
    tl_object *value;        /* NULL for a deletion. */
    tl_generation condition; /* Of length 0 if there is none. */
} tl_prepared_change;
typedef tl_code (*tl_prepared_taker)(void *arg, const tl_prepared_change *change, tl_error *err);

/* An open store. Each implementation extends it, and lives in its arena. */
typedef struct tl_kv {
    tl_refs refs;
    const struct tl_kv_ops *ops;
    tl_arena arena;
    const tl_json *spec;   /* Without "path" and "context". */
    const char *opened_at; /* That path. It lasts only as long as `init`. */
    tl_context *context;
    const char
        *shown; /* `init` may set what goes before a key in messages, such as a URL's start. */
    /* The stores that an adapter is made of, open before `init`: its member "base" and then any
     * "manifest", or that of each of its "layers". They share its context, and the specs nested in
     * `spec` have no "context". */
    const tl_kvstore *const *bases;
    size_t base_count;
    bool safe;           /* See safe.h. */
    bool has_disk_cache; /* It or one of its bases. See staleness.h. */
    const struct tl_fence *fence;
    struct tl_read_set *read_set; /* See read_set.h. May be NULL. */
} tl_kv;

/* Keys here include the path. */
typedef struct tl_kv_ops { // NOLINT(*.Padding): there is one for each kind of store.
    const char *name;      /* Of the driver, and of its URL scheme. */
    const char *noun;      /* Goes before a key in messages, as in `local file "x"`. */
    size_t size;           /* Of the implementation's struct. */
    tl_resource_types resources;
    const char *defaults;       /* JSON: its own members of a spec, with their default values. */
    const char *const *members; /* Optional. Those that have no default. */

    /* Optional. Checks those members, and gives them one spelling. */
    tl_code (*normalize)(tl_arena *arena, tl_json *spec, tl_error *err);
    /* These three are for a store whose URL is more than its name and its path. `from_url` gets a
     * whole URL with one of the schemes, and sets "path" and its own members. */
    const char *const *schemes;
    tl_code (*from_url)(tl_arena *arena, const char *url, tl_json *spec, tl_error *err);
    tl_code (*to_url)(const tl_json *spec, tl_builder *url, tl_error *err);

    tl_kv_metrics *metrics; /* Calls are counted for it. It counts ranges and bytes itself. */

    tl_code (*init)(tl_kv *kv, tl_error *err);
    void (*destroy)(tl_kv *kv); /* Optional. */
    /* Optional. Adds to a copy of the spec what the store has learnt since it was opened. */
    void (*describe)(tl_kv *kv, tl_arena *arena, tl_json *spec);

    /* Optional. Checks the part of a key that follows the path. */
    tl_code (*check_key)(const char *key, tl_error *err);
    /* Optional. What goes before a path to make it mean the same from anywhere. */
    const char *(*base_of)(const tl_kv *kv, const char **path);

    /* Text that is the same for all paths, in any store, that hold the same keys. NULL if there is
     * nothing there yet. */
    const char *(*identify)(tl_kv *kv, const char *path, tl_arena *arena);

    /* Sets `*out` to NULL if the key has no value. */
    tl_code (*open)(tl_kv *kv, const char *key, tl_access access, tl_object **out, tl_error *err);
    /* Optional. The same, but if the generation is still `known` the object may be one that cannot
     * be read, which spares the transfer. */
    tl_code (*revalidate)(tl_kv *kv, const char *key, tl_access access, const tl_generation *known,
                          tl_object **out, tl_error *err);
    /* Optional. Makes an object like one opened earlier, at no cost. Reading it fails with
     * TL_ABORTED if the key has changed since. */
    tl_code (*assume)(tl_kv *kv, const char *key, const tl_generation *generation, int64_t size,
                      int64_t revision, tl_object **out, tl_error *err);
    /* Optional. The id of the write that stored the value, or 0 if there is no value. What another
     * program wrote has an arbitrary one. */
    tl_code (*last_write)(tl_kv *kv, const char *key, uint64_t *id, tl_generation *generation,
                          tl_error *err);
    /* Optional. True if deleting the key is not safe beside conditional writers. It may wait. */
    bool (*erase_may_race)(tl_kv *kv, const char *key);
    /* Optional. Fails with TL_FAILED_PRECONDITION if a condition on the key would not keep other
     * processes out. Called before an update that must not be lost. It may wait. */
    tl_code (*check_conditions)(tl_kv *kv, const char *key, tl_error *err);
    tl_code (*list)(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);
    tl_code (*begin_write)(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err);
    /* Optional. Deletes up to `erase_batch_size` keys at once, on no condition. Unless it sets
     * `*done`, any may remain, and deleting them one by one tells why. */
    tl_code (*erase_batch)(tl_kv *kv, const char *const *keys, int count, bool *done,
                           tl_error *err);
    int erase_batch_size;
    /* Optional. Is told of each key that was given to `erase_batch`. */
    void (*forget)(tl_kv *kv, const char *key);
    /* Optional, for a service that may have real folders. Removes one if it is empty. */
    bool (*remove_folder)(tl_kv *kv, const char *name);
    /* Optional. Whether a writer that is given a whole object of `source` need not read it. */
    bool (*copies_from)(const tl_kv *kv, const tl_kv *source);
    /* Optional. */
    tl_code (*flush)(tl_kv *kv, tl_flush *flush, tl_error *err);
    /* Optional. Fills in text from the arena. Without it, see tl_kv_locate. */
    tl_code (*locate)(tl_kv *kv, const char *path, tl_arena *arena, tl_site *out, tl_error *err);

    /* These two are for a store with atomic commits. The stores, which outlive the commit, are of
     * its kind and in one domain. The path of each is that of an array, of a group, or any that a
     * user chose. `open` and `list` never show half a commit, not even one whose process died. */
    tl_code (*begin_commit)(const tl_kvstore *const *stores, size_t count, tl_commit **out,
                            tl_error *err);
    /* Optional, for one that `shares_values`. Gives the changes of prepared commits, whose bytes
     * have been joined. */
    tl_code (*read_prepared)(tl_kv *kv, const char *data, size_t size, tl_prepared_taker take,
                             void *arg, tl_error *err);
    /* Calls `reads`, perhaps several times, until all that it read of the array under `path` was
     * from between the same two commits, and returns that outcome. `*seen` starts as 0, and is for
     * the store to keep something in from one call for that array to the next. If a call that may
     * not wait leaves it the same and not 0, no key directly under `path` has changed since it was
     * set. An adapter does not inherit this from its bases. */
    tl_code (*isolate)(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads, void *arg,
                       tl_error *err);
    /* Optional. The listing or the isolated reads that the caller is in stop holding commits up. */
    void (*yield)(void);
    /* Optional. Whether every read through the store is of one version of all its keys. */
    bool (*is_pinned)(const tl_kv *kv);
    /* Optional. Clears the parts of a generation that may differ later, though the key has not
     * changed. */
    void (*stabilize)(const tl_kv *kv, const char *key, tl_generation *generation);
    /* Optional. Cuts from a generation what may differ once the machine has restarted. */
    void (*make_lasting)(tl_generation *generation);
    bool lists_generations; /* A listing gives each key's, which also stands for its size. */
    bool lacks_listing;     /* `list` always fails, as for a web server. */
    bool is_volatile;       /* Its keys are this process's own, and end with it. */
    const struct tl_archive_ops *archive; /* Optional. See archive.h. */
    bool prefers_commits; /* One commit costs less than writing its keys one by one. */
    /* An open object holds no descriptor and no large value, and stays readable. A writer that is
     * given the whole of one from the same kind of store may refer to it rather than copy it. */
    bool shares_values;

    /* An adapter is a store that has "base" or "layers" among its `members`. spec/ normalises and
     * opens those, and adapter.h has more for it. With `schemes` it is a step in URLs, as in
     * `file:///a.zip|zip:path`; `from_url` and `to_url` are then optional, and deal with the step
     * alone.
     *
     * Optional, for an adapter: whether it opens a file that starts with these bytes. */
    bool (*recognizes)(const char *head, size_t size);
    const char *const *markers; /* Or it opens a folder that has any of these keys. */
    bool owns_folder; /* With `markers`: its folder is for nothing else. See tl_detect_target. */
    bool is_safe;     /* In safe mode it inflates nothing, and names no other place. */

    /* Keys are any bytes, zeros included. Everywhere in C, the path and the keys of such a store
     * are spelled as two lower-case hexadecimal digits a byte, which keeps their order and their
     * prefixes. Python and the "path" of a spec have the bytes themselves. See tl_key_of_bytes. */
    bool binary_keys;
} tl_kv_ops;

struct tl_kvstore {
    tl_refs refs;
    tl_kv *kv;
    tl_transaction *transaction; /* For the public calls. Inside, the one in scope counts. */
    char path[];
};

/* `spec` has been checked against `ops`. */
tl_code tl_kvstore_create(const tl_kv_ops *ops, const tl_json *spec, tl_context *context,
                          tl_kvstore **out, tl_error *err);

/* The same for an adapter. It takes its own references to the bases. */
tl_code tl_kvstore_create_over(const tl_kv_ops *ops, const tl_json *spec, tl_context *context,
                               const tl_kvstore *const *bases, size_t base_count, tl_kvstore **out,
                               tl_error *err);

/* Has the arena hold a reference to the store. */
tl_code tl_kvstore_keep(tl_arena *arena, const tl_kvstore *store, tl_error *err);

/* A new handle, in no transaction. Objects and writers that may outlive their caller's handle hold
 * one. */
tl_code tl_kv_handle(tl_kv *kv, const char *path, tl_kvstore **out, tl_error *err);

/* The same store at another path, held by the arena. */
tl_code tl_kvstore_at(tl_arena *arena, const tl_kvstore *store, const char *path,
                      const tl_kvstore **out, tl_error *err);

/* The store's spec, with its path, to be read under `store->kv->context`. */
tl_json *tl_kvstore_to_json(tl_arena *arena, const tl_kvstore *store);

/* Undoes percent escapes. A query or a fragment is an error. */
tl_code tl_url_decode(tl_arena *arena, const char *text, const char **out, tl_error *err);

/* Appends text to a URL, escaping what would be read as anything else. */
void tl_url_append(tl_builder *url, const char *text);

/* Appends an adapter's step to the URL of its base. */
tl_code tl_url_append_step(const tl_kv_ops *ops, const tl_json *spec, tl_builder *url,
                           tl_error *err);

/* Whether the store itself is a service: each call is a round trip, and it has `assume`. For what
 * a read costs, ask tl_kv_reaches_remote. */
static inline bool tl_kv_is_service(const tl_kvstore *store)
{
    return store->kv->ops->assume;
}

/* Whether a look at the store that ended with `code` may have met nothing but an absent key. A
 * service that may not be listed denies those, so a search goes on, and the denial counts only if
 * it finds nothing. */
static inline bool tl_kv_may_hide_absence(const tl_kvstore *store, tl_code code)
{
    return code == TL_PERMISSION_DENIED && tl_kv_is_service(store);
}

/* Whether it is one, or an adapter over one, such as an archive on S3: reading a range then costs a
 * round trip, and a request can be duplicated or arrive late. */
bool tl_kv_reaches_remote(const tl_kv *kv);

/* The store under all of its adapters, which may be itself. */
const tl_kvstore *tl_kvstore_innermost(const tl_kvstore *store);

/* Whether `object`, which may be NULL, is the value that the key had at the generation `then`. A
 * store may have given it a new generation since. */
bool tl_kv_is_unchanged(const tl_kvstore *store, const char *key, const tl_object *object,
                        const tl_generation *then);

/* Bytes by which another process can tell, even after a restart, that a value is the same. They are
 * no condition for a write. */
tl_generation tl_kv_lasting_generation(const tl_kvstore *store, const tl_generation *generation);

/* How often a read starts again because its object was replaced meanwhile. */
enum { TL_MAX_RESTARTS = 100 };

/* From here on keys follow the store's path. Errors do not name the key: the caller, who knows what
 * it was doing, adds that with tl_kv_wrap. */

/* `local file "/data/a/c/0"`, or `"c/0" in local file "/data/a.zip"`. */
typedef struct tl_key_text {
    char text[704];
} tl_key_text;
tl_key_text tl_kv_show(const tl_kvstore *store, const char *key);

/* If `code` is a failure, puts `Error <doing> <key>` before the error. Returns `code`. */
tl_code tl_kv_wrap(const tl_kvstore *store, const char *key, const char *doing, tl_code code,
                   tl_error *err);

tl_code tl_kv_check_key(const tl_kvstore *store, const char *key, tl_error *err);
tl_code tl_kv_open(const tl_kvstore *store, const char *key, tl_access access, tl_object **out,
                   tl_error *err);
tl_code tl_kv_revalidate(const tl_kvstore *store, const char *key, tl_access access,
                         const tl_generation *known, tl_object **out, tl_error *err);
/* For a remote store: an object with the generation, size and revision of `like`. */
tl_code tl_kv_assume(const tl_kvstore *store, const char *key, const tl_object *like,
                     tl_object **out, tl_error *err);
bool tl_kv_erase_may_race(const tl_kvstore *store, const char *key);
tl_code tl_kv_check_conditions(const tl_kvstore *store, const char *key, tl_error *err);
tl_code tl_kv_list(const tl_kvstore *store, const char *prefix, const tl_lister *lister,
                   tl_error *err);
tl_code tl_kv_begin_write(const tl_kvstore *store, const char *key, tl_write_options options,
                          tl_writer **out, tl_error *err);
/* For a store that has `erase_batch`. */
tl_code tl_kv_erase_batch(const tl_kvstore *store, const char *const *keys, int count, bool *done,
                          tl_error *err);
tl_code tl_kv_isolate(const tl_kvstore *store, _Atomic int64_t *seen, tl_step reads, void *arg,
                      tl_error *err);

/* Without `locate`, an adapter's domain is made of its base's site, and any other store's is what
 * `identify` says of the empty path. */
tl_code tl_kv_locate(const tl_kvstore *store, tl_arena *arena, tl_site *out, tl_error *err);

/* Finishes a group of writes whose outcome so far is `code`, and returns the final outcome. */
tl_code tl_kv_flush(const tl_kvstore *store, tl_flush *flush, tl_code code, tl_error *err);

/* For the keys with `first <= key < end`, where an empty `end` is no limit. */
static inline bool tl_key_in_range(const char *key, const char *first, const char *end)
{
    return strcmp(key, first) >= 0 && (!*end || strcmp(key, end) < 0);
}

/* How much of `first` they all start with. ["a/", "a0") is all that starts with "a/". */
size_t tl_range_prefix(const char *first, const char *end);

/* ---- Listings from which absence is inferred (listing.c) ---- */

/* Fails with TL_UNIMPLEMENTED, as for a store that cannot be listed, if the key `witness` exists
 * and the store does not list it. */
tl_code tl_kv_check_listing(const tl_kvstore *store, const char *witness, tl_error *err);

/* tl_kv_list with that check. It is free if the listing covers `witness`, but then comes last. */
tl_code tl_kv_list_checked(const tl_kvstore *store, const char *prefix, const char *witness,
                           const tl_lister *lister, tl_error *err);

/* ---- Whole values, with errors that name the key (values.c) ---- */

tl_code tl_kv_exists(const tl_kvstore *store, const char *key, bool *exists, tl_error *err);

/* Text that is not JSON is TL_DATA_LOSS. The error does not name the key. */
tl_code tl_object_parse_json(tl_arena *arena, tl_object *object, const tl_json **out,
                             tl_error *err);

/* Reads and parses a value, or sets `*out` to NULL. The arena holds the object, which keeps its
 * generation from being given out again. */
tl_code tl_kv_get_json(tl_arena *arena, const tl_kvstore *store, const char *key,
                       const tl_json **out, tl_generation *generation, tl_error *err);

/* Durable on return. NULL `data` deletes. `if_equal` and `result` are as for `commit`. */
tl_code tl_kv_put(const tl_kvstore *store, const char *key, const char *data, size_t size,
                  const tl_generation *if_equal, tl_generation *result, tl_error *err);
tl_code tl_kv_put_json(const tl_kvstore *store, const char *key, const tl_json *value,
                       const tl_generation *if_equal, tl_generation *result, tl_error *err);

/* A deletion with options, which is durable after their flush. */
tl_code tl_kv_erase(const tl_kvstore *store, const char *key, tl_write_options options,
                    const tl_generation *if_equal, tl_generation *result, tl_error *err);

/* `open` and `list` for a table from keys to objects, which the lock of `owner` guards. */
tl_object *tl_values_get(const void *owner, const tl_table *values, const char *key);
tl_code tl_values_list(const void *owner, const tl_table *values, tl_key_index *index,
                       const char *prefix, const tl_lister *lister, tl_error *err);

/* Deletes each key that starts with `prefix` and that `chosen` accepts. */
tl_code tl_kv_erase_if(const tl_kvstore *store, const char *prefix,
                       bool (*chosen)(void *arg, const char *key), void *arg, bool tidy,
                       tl_error *err);

#endif
