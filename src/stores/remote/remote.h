/* What the remote stores share. Each describes its service, and gets its objects and its writer. */
#ifndef TL_STORES_REMOTE_REMOTE_H
#define TL_STORES_REMOTE_REMOTE_H

#include <stdlib.h>

#include "kv/adapter.h"
#include "net/auth/auth.h"
#include "stores/remote/cache/cache.h"
#include "stores/remote/lineage.h"
#include "stores/remote/stores.h"

typedef struct tl_remote tl_remote;
typedef struct tl_page tl_page;
typedef struct tl_remote_object tl_remote_object;

/* What is stored now. */
typedef struct tl_remote_state {
    tl_generation generation;
    tl_lineage lineage;
} tl_remote_state;

typedef enum tl_change_outcome {
    TL_CHANGED,
    TL_CONDITION_FAILED,
    TL_START_OVER, /* The server dropped the parts of an upload. */
    TL_NOT_COPIED  /* The server would not copy the source, so its bytes must be sent. */
} tl_change_outcome;

/* A write or a deletion. */
typedef struct tl_remote_change {
    const char *key;
    uint64_t id;         /* Random. */
    const char *lineage; /* The text for the object's metadata. */
    tl_segment value;
    /* With one of these, `value` has only its size. */
    struct tl_upload *upload;       /* It has been given all the parts. */
    const tl_remote_object *source; /* The server is to copy it. There is no condition then. */
    const tl_generation *if_equal;  /* NULL, tl_no_value, or one of this store's. */
    bool was_checked;               /* A request has just shown that the condition holds. */
    tl_arena arena;
    bool may_be_gone; /* As in tl_write_options. */

    tl_change_outcome outcome;
    tl_generation result;
    bool was_sent; /* Then it may have arrived twice, since a gateway may repeat a request. */
    bool repeated; /* A reply to the request that makes the change is known to be lost. */
    bool is_unimplemented; /* So the server has said of that request, when it had a condition. */
    int false_refusals;    /* How often the server has refused a condition that holds. */
} tl_remote_change;

/* Where the GETs of one read of a key go. Set the first two, and free the arena afterwards. */
typedef struct tl_route {
    const char *key;
    bool is_opening;
    tl_arena arena;
    const char *located, *target; /* As `locate` gave it, and as it is now. */
} tl_route;

typedef struct tl_service {
    tl_client_ops client;
    const tl_resource_type *concurrency, *retries, *pace; /* The last is optional. */
    bool lacks_suffix_ranges;
    /* Any server may be at the other end: it may take several ranges in a request, compress as it
     * sends, and make an ETag from a coarse clock. */
    bool is_web_server;
    bool redirects_to_own_storage; /* Its users cannot choose where, so safe mode follows. */

    /* Sets the target of a GET for the key. */
    void (*locate)(tl_remote *remote, const char *key, tl_request *request);
    /* Optional. Sees such a GET before it is sent, and after each of the `sends` that it has had.
     * It gives the request a target and the status 0 to have it sent, or else leaves it with a
     * reply. That may be one without the Range, or for a request that opens the key, a 206 with
     * the size and no bytes. */
    tl_code (*route)(tl_remote *remote, tl_route *route, tl_request *request, int sends,
                     tl_error *err);
    /* Optional. Reads the ranges from a copy on this machine. False if there is none. */
    bool (*read_local)(const tl_remote_object *object, const tl_range *ranges, int count);
    /* Optional. The text of an object's version, if that is not its ETag. */
    const char *(*version)(tl_remote *remote, const tl_reply *reply);
    const char *unless_parameter; /* The query parameter that is If-None-Match for that text. */
    /* Optional. Whether a 404 is about the key, and not about the bucket. */
    bool (*is_about_key)(const tl_reply *reply);
    /* Optional. Whether a change was refused because the key is the name of a folder. */
    bool (*is_refused_for_folder)(const tl_reply *reply);
    /* Optional. Advice that goes before the error of a failed GET. */
    const char *(*advise)(const tl_request *request);

    /* For a store that can be listed: sets the page's request, and reads its reply. */
    void (*ask_for_page)(tl_remote *remote, tl_page *page);
    tl_code (*read_page)(tl_remote *remote, tl_page *page, tl_error *err);

    /* The rest are for stores that can be written. */
    const char *lineage_header;
    const char *without_conditions; /* Optional. Tells how to write where conditions do not work. */
    /* Optional, where that header is lacking. */
    tl_code (*get_state)(tl_remote *remote, const char *key, tl_remote_state *out, tl_error *err);
    tl_code (*put)(tl_remote *remote, tl_remote_change *change, tl_error *err);
    tl_code (*erase)(tl_remote *remote, tl_remote_change *change, tl_error *err);
    const struct tl_upload_ops *uploads; /* See upload.h. */
    int64_t largest_copy;                /* The most that `put` takes as a `source`. */
} tl_service;

/* Each remote store extends this. */
struct tl_remote {
    tl_kv kv;
    const tl_service *service;
    tl_client client;
    const char *identity; /* Tells its keys from those of any other remote store. */
    const char *server;   /* The same for all stores between which the service can copy, or NULL. */
    /* See cache/. NULL if there is none. The identity may hold secrets. */
    struct tl_cache_folder *cache;
    const char *cache_identity;
    /* Its `cloud` is NULL unless the store searches for credentials. Otherwise the text says where
     * those that it was given came from, or is NULL. */
    tl_credentials_source credentials;
    const char *credentials_origin;
    /* Learnt from replies. */
    atomic_bool lacks_ranges, lacks_suffix_ranges, lacks_multiple_ranges, lacks_copies;
};

static inline void *tl_remote_of(tl_client *client)
{
    return (char *)client - offsetof(tl_remote, client);
}

/* ---- Setting up (remote.c) ---- */

tl_code tl_remote_init(tl_remote *remote, const tl_service *service, tl_error *err);
const char *tl_remote_identify(tl_kv *kv, const char *path, tl_arena *arena);

/* Where the store's credentials come from, such as "single sign-on", or NULL if it has none. It
 * searches if no request has yet, and fails if the search does. The text holds no secret. */
tl_code tl_remote_credentials_origin(tl_remote *remote, tl_arena *arena, const char **out,
                                     tl_error *err);

/* For URLs of the form scheme://NAME/path, where NAME is the spec's `member`. */
tl_code tl_remote_from_url(tl_arena *arena, const char *url, const char *member, tl_json *spec,
                           tl_error *err);
tl_code tl_remote_to_url(const tl_json *spec, const char *scheme, const char *member,
                         tl_builder *url, tl_error *err);

/* Requires a member that is a name of letters, digits and `others`. */
tl_code tl_remote_check_name(const tl_json *spec, const char *member, const char *others,
                             tl_error *err);
/* Checks the optional member "endpoint". */
tl_code tl_remote_check_endpoint(tl_arena *arena, const tl_json *spec, tl_error *err);

/* A generation is a zero byte and then the version's text, as the service spells it. */
tl_generation tl_generation_of_text(const char *text);
const char *tl_generation_text(tl_arena *arena, const tl_generation *generation);

/* ---- Listings (listing.c) ---- */

struct tl_page {
    const char *prefix;
    const tl_lister *lister;
    const char *after; /* NULL, or where to start: the keys up to it are not wanted. */
    const char *token; /* NULL for the first page. */
    int most_entries;  /* 0 is as many as the server gives. */
    tl_request request;

    /* Set by `read_page`. */
    const char *next; /* The token of the next page, if there is one. */
    bool is_seekable; /* The server lists keys in the order of their bytes, and heeds `after`. */
    int64_t size;     /* Of the key that is reported next, or -1. */
    /* It lists a folder's keys together, and heeds `most_entries`. Set this and `next` before the
     * first entry is reported. */
    bool keeps_folders_together;
};

tl_code tl_remote_list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err);

/* Gives the version's text, or NULL, for the key that is reported next. */
static inline void tl_page_set_version(const tl_page *page, const char *text)
{
    if (page->lister->generation)
        *page->lister->generation = tl_generation_of_text(text ? text : "");
}

/* Likewise its size: a JSON number or string. Anything but a plain count leaves it unknown. */
static inline void tl_page_set_size(tl_page *page, const tl_json *size)
{
    const char *text = tl_json_is(size, TL_JSON_NUMBER) ? size->text : tl_json_str(size);
    const size_t digits = text ? strspn(text, "0123456789") : 0;
    page->size = digits && digits <= 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

/* Reports a key, or a folder that ends with a slash. */
tl_code tl_page_found(tl_page *page, const char *name, bool is_folder, tl_error *err);

/* ---- Objects (open.c, read.c) ---- */

struct tl_remote_object {
    tl_object base;
    tl_kvstore *store; /* Keeps `remote` alive. */
    tl_remote *remote;
    char *held; /* What the request that opened it brought. */
    int64_t held_offset, held_size;
    bool is_opened; /* It was found to be current, and not just assumed to be. */
    bool is_lent;   /* `held` is the caller's memory. */
    char key[];
};

/* NULL for an object of another kind. */
const tl_remote_object *tl_remote_object_of(const tl_object *object);

tl_code tl_remote_open(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                       tl_error *err);

/* The same, but if the generation is `known` nothing is fetched, and the object must not be read.
 */
tl_code tl_remote_revalidate(tl_kv *kv, const char *key, tl_access access,
                             const tl_generation *known, tl_object **out, tl_error *err);

/* An object with the generation, size and revision of one that was opened earlier, made without a
 * request. Like any other, it fails a read with TL_ABORTED if the key has changed or gone since. */
tl_code tl_remote_assume(tl_kv *kv, const char *key, const tl_generation *generation, int64_t size,
                         int64_t revision, tl_object **out, tl_error *err);

tl_code tl_remote_read(tl_object *object, const tl_range *ranges, int count, tl_error *err);
tl_code tl_remote_get_state(tl_remote *remote, const char *key, tl_remote_state *out,
                            tl_error *err);
tl_code tl_remote_last_write(tl_kv *kv, const char *key, uint64_t *id, tl_generation *generation,
                             tl_error *err);

/* Starts a GET. `range` is what follows "bytes=", or NULL. */
void tl_remote_begin_get(tl_remote *remote, const char *key, const char *range,
                         tl_request *request);

/* What a server may send whole in place of a range, since asking again would cost more. */
#define TL_SMALL_BODY (256 * TL_KIB)

/* Succeeds if the reply has content or says that the key has no value. */
tl_code tl_remote_check_get(tl_remote *remote, const tl_request *request, bool *missing,
                            tl_error *err);

/* Length 0 if the server names no version. */
tl_generation tl_remote_generation(tl_remote *remote, const tl_reply *reply);

/* ---- Writing (writer.c, change.c) ---- */

/* Values up to this size go in one request. Of a streamed one, this much is sent last. */
#define TL_SINGLE_UPLOAD (16 * TL_MIB)

tl_code tl_remote_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                              tl_writer **out, tl_error *err);

bool tl_remote_copies_from(const tl_kv *kv, const tl_kv *source);

/* Makes the change, or with `erase` the deletion, and finds out whether a refused one has landed.
 * `result` is as for a writer's commit. Its length is also 0 if a `source` was not copied. */
tl_code tl_change_commit(tl_remote *remote, tl_remote_change change, bool erase,
                         tl_generation *result, tl_error *err);

/* The lineage for a value that is sent before its commit, which will have this condition. */
tl_code tl_change_foresee_lineage(tl_remote *remote, tl_remote_change change, tl_lineage *out,
                                  tl_error *err);

/* Adds If-Match or If-None-Match. */
void tl_change_add_condition(tl_remote_change *change, tl_request *request);

/* Sends the request that makes the change. Sets the outcome if the condition failed, as it has if
 * the key is missing. Other failures are left in the reply. */
tl_code tl_change_send(tl_remote *remote, tl_remote_change *change, tl_request *request,
                       tl_error *err);

/* Ends a deletion, and releases its request. */
tl_code tl_change_erase(tl_remote *remote, tl_remote_change *change, tl_request *request,
                        tl_error *err);

/* Takes the new generation from `version`, which a successful reply must have given. */
tl_code tl_change_accept(tl_remote_change *change, const tl_request *request, const char *version,
                         tl_error *err);

/* Sends the request for a copy, and sets the outcome if the server refuses it. */
tl_code tl_change_send_copy(tl_remote *remote, tl_remote_change *change, tl_request *request,
                            tl_error *err);

/* Deletes an upload or a temporary key, even after a cancellation, but tries only briefly. */
void tl_remote_discard(tl_remote *remote, const char *target);

/* ---- Deleting (batch.c) ---- */

/* Sends `deletions`, each the text of a whole request, as the body of `request`. `*done` is as for
 * `erase_batch`. */
tl_code tl_remote_send_batch(tl_remote *remote, tl_request *request, const char *const *deletions,
                             int count, bool *done, tl_error *err);

/* The members of tl_kv_ops that are the same for all. */
#define TL_REMOTE_OPS                                                                              \
    .check_key = tl_kv_refuse_dots, .identify = tl_remote_identify, .open = tl_remote_open,        \
    .revalidate = tl_disk_cache_revalidate, .forget = tl_disk_cache_forget,                        \
    .assume = tl_remote_assume, .last_write = tl_remote_last_write,                                \
    .begin_write = tl_remote_begin_write, .copies_from = tl_remote_copies_from

#endif
