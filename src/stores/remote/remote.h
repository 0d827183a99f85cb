/* What the remote stores share. Each describes its service, and gets its objects and its writer. */
#ifndef TL_STORES_REMOTE_REMOTE_H
#define TL_STORES_REMOTE_REMOTE_H

#include "kv/adapter.h"
#include <stdlib.h>

#include "net/http.h"
#include "stores/remote/lineage.h"
#include "stores/remote/stores.h"

typedef struct tl_remote tl_remote;

/* What is stored now. */
typedef struct tl_remote_state {
    tl_generation generation;
    tl_lineage lineage;
} tl_remote_state;

typedef enum tl_change_outcome {
    TL_CHANGED,
    TL_CONDITION_FAILED,
    TL_START_OVER /* The server dropped the parts of an upload. */
} tl_change_outcome;

/* A write or a deletion. */
typedef struct tl_remote_change {
    const char *key;
    uint64_t id;         /* Random. */
    const char *lineage; /* The text for the object's metadata. */
    tl_segment value;
    const tl_generation *if_equal; /* NULL, tl_no_value, or one of this store's. */
    bool was_checked;              /* A request has just shown that the condition holds. */
    tl_arena arena;

    tl_change_outcome outcome;
    tl_generation result;
    bool was_sent; /* Then it may have arrived twice, since a gateway may repeat a request. */
    bool repeated; /* A reply to the request that makes the change is known to be lost. */
} tl_remote_change;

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
    /* Optional. The text of an object's version, if that is not its ETag. */
    const char *(*version)(tl_remote *remote, const tl_reply *reply);
    const char *unless_parameter; /* The query parameter that is If-None-Match for that text. */
    /* Optional. Whether a 404 is about the key, and not about the bucket. */
    bool (*is_about_key)(const tl_reply *reply);
    /* Optional. Advice that goes before the error of a failed GET. */
    const char *(*advise)(const tl_request *request);

    /* The rest are for stores that can be written. */
    const char *lineage_header;
    /* Optional, where that header is lacking. */
    tl_code (*get_state)(tl_remote *remote, const char *key, tl_remote_state *out, tl_error *err);
    tl_code (*put)(tl_remote *remote, tl_remote_change *change, tl_error *err);
    tl_code (*erase)(tl_remote *remote, tl_remote_change *change, tl_error *err);
} tl_service;

/* Each remote store extends this. */
struct tl_remote {
    tl_kv kv;
    const tl_service *service;
    tl_client client;
    const char *identity; /* Tells its keys from those of any other remote store. */
    atomic_bool lacks_ranges, lacks_multiple_ranges; /* Learnt from replies. */
};

static inline void *tl_remote_of(tl_client *client)
{
    return (char *)client - offsetof(tl_remote, client);
}

/* ---- Setting up (remote.c) ---- */

tl_code tl_remote_init(tl_remote *remote, const tl_service *service, tl_error *err);
const char *tl_remote_identify(tl_kv *kv, const char *path, tl_arena *arena);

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

/* One page of a listing. */
typedef struct tl_page {
    const char *prefix;
    const tl_lister *lister;
    const char *token; /* NULL for the first page. */
    const char *next;  /* Set to the token of the next page, if there is one. */
    tl_request request;
} tl_page;

tl_code tl_remote_list(tl_remote *remote, const char *prefix, const tl_lister *lister,
                       tl_code (*read_page)(tl_remote *, tl_page *, tl_error *), tl_error *err);

/* Gives the version's text, or NULL, for the key that is reported next. */
static inline void tl_page_set_version(const tl_page *page, const char *text)
{
    if (page->lister->generation)
        *page->lister->generation = tl_generation_of_text(text ? text : "");
}

/* Likewise its size: a JSON number or string. Anything but a plain count leaves it unknown. */
static inline void tl_page_set_size(const tl_page *page, const tl_json *size)
{
    if (!page->lister->size) return;
    const char *text = tl_json_is(size, TL_JSON_NUMBER) ? size->text : tl_json_str(size);
    const size_t digits = text ? strspn(text, "0123456789") : 0;
    *page->lister->size = digits && digits <= 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

/* Reports a key, or a folder that ends with a slash. */
tl_code tl_page_found(const tl_page *page, const char *name, bool is_folder, tl_error *err);

/* ---- Objects (open.c, read.c) ---- */

typedef struct tl_remote_object {
    tl_object base;
    tl_kvstore *store; /* Keeps `remote` alive. */
    tl_remote *remote;
    char *held; /* What the request that opened it brought. */
    int64_t held_offset, held_size;
    char key[];
} tl_remote_object;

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

/* Succeeds if the reply has content or says that the key has no value. */
tl_code tl_remote_check_get(tl_remote *remote, const tl_request *request, bool *missing,
                            tl_error *err);

/* Length 0 if the server names no version. */
tl_generation tl_remote_generation(tl_remote *remote, const tl_reply *reply);

/* ---- Writing (write.c) ---- */

/* Values up to this size go in one request. */
#define TL_SINGLE_UPLOAD (16 * TL_MIB)

tl_code tl_remote_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                              tl_writer **out, tl_error *err);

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

/* Uploads the value in at most 10,000 parts, several at a time. `begin` sets the target of a part's
 * PUT, and `end` sees its successful reply, in order. Parts count from 1. */
typedef struct tl_parts {
    void (*begin)(struct tl_parts *parts, int number, tl_request *request);
    void (*end)(struct tl_parts *parts, int number, const tl_reply *reply);
    const char *target;
    const tl_remote_change *change;
    tl_builder manifest;
} tl_parts;
tl_code tl_change_put_parts(tl_remote *remote, tl_remote_change *change, tl_parts *parts,
                            tl_error *err);

/* The members of tl_kv_ops that are the same for all. */
#define TL_REMOTE_OPS                                                                              \
    .check_key = tl_kv_refuse_dots, .identify = tl_remote_identify, .open = tl_remote_open,        \
    .revalidate = tl_remote_revalidate, .assume = tl_remote_assume,                                \
    .last_write = tl_remote_last_write, .begin_write = tl_remote_begin_write

#endif
