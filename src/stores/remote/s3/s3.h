/* What the parts of the "s3" store share. */
#ifndef TL_STORES_REMOTE_S3_S3_H
#define TL_STORES_REMOTE_S3_S3_H

#include "net/auth/auth.h"
#include "stores/remote/upload.h"

#define TL_S3_SOLE_WRITER_VARIABLE "TENSORLITH_S3_SOLE_WRITER"
#define TL_S3_WITHOUT_CONDITIONS                                                                   \
    "If no other process writes here, set \"use_conditional_write\": false in the store's spec"
#define TL_S3_LARGEST_PUT (5 * TL_GIB)

/* How a store treats If-Match and If-None-Match on changes. */
typedef enum tl_s3_trust {
    TL_S3_DOUBTFUL, /* The server is tested. */
    TL_S3_ENFORCES,
    TL_S3_SOLE_WRITER,  /* Conditions need hold only among this process's writers. */
    TL_S3_UNCONDITIONAL /* The same, and they are not sent. */
} tl_s3_trust;

typedef enum tl_s3_operation {
    TL_S3_PUT,
    TL_S3_PARTS,
    TL_S3_DELETE,
    TL_S3_OPERATION_COUNT
} tl_s3_operation;

/* What a server does with the conditions of one operation. */
typedef enum tl_s3_finding {
    TL_S3_UNTESTED,
    TL_S3_UNTESTABLE, /* A temporary key could not be made, or not be removed. */
    TL_S3_IGNORED,    /* Or it does not implement them, and says so. */
    TL_S3_ENFORCED
} tl_s3_finding;

/* MD5 is what every server checks. CRC32 is many times as fast, but some refuse or ignore it. */
typedef enum tl_s3_checksum { TL_S3_BOTH_CHECKSUMS, TL_S3_MD5, TL_S3_CRC32 } tl_s3_checksum;

/* What the process has learnt about a bucket and its server. It lasts for ever. */
typedef struct tl_s3_server {
    const char *_Atomic region; /* NULL until a reply names it. The text lasts for ever too. */
    _Atomic tl_s3_checksum checksum;
    atomic_bool refuses_crc_in_parts, lacks_parts;
    atomic_bool is_behind_cache;  /* That changes the ranges and conditions of reads. */
    atomic_bool wants_bare_etags; /* In If-Match, without their quotes. */
    _Atomic tl_s3_finding findings[TL_S3_OPERATION_COUNT];
    /* It answers "not implemented" to If-Match, and to If-None-Match. */
    atomic_bool rejects[TL_S3_OPERATION_COUNT][2];
    /* An update has relied on conditions, so a write that creates a key may be one. */
    atomic_bool has_admitted_updates;
    /* Keys are spread over these. Each is under its own lock, and of the process with its epoch. */
    struct tl_s3_keys {
        unsigned epoch;
        tl_table locks; /* By key. The cost of an entry counts those who share it. */
        /* The ids of values that it stored on a condition that may be ignored. */
        tl_table own_writes;
    } keys[64];
} tl_s3_server;

typedef struct tl_s3 {
    tl_remote remote;
    const char *bucket;   /* NULL if only the endpoint names it. */
    const char *endpoint; /* The URL of the bucket, or NULL on AWS. */
    const char *host_header;
    /* Set for an endpoint that only the spec names: why it gets no session token, or if
     * `withholds_all`, no signature either. */
    const char *withheld;
    bool withholds_all;
    bool is_aws, requester_pays;
    bool is_virtual_hosted; /* The bucket's name goes in the host's, and not in the path. */
    tl_s3_server *server;
    const char *_Atomic region;
    tl_s3_trust trust;
} tl_s3;

static inline const char *tl_s3_target(tl_arena *arena, const char *key)
{
    return TL_JOIN(arena, "/", tl_escape(arena, key, "/"));
}

/* ---- Replies (replies.c) ---- */

tl_verdict tl_s3_judge(tl_client *client, tl_request *request);

/* ---- Requests (write.c) ---- */

/* Makes the change, and leaves its condition to the server. */
tl_code tl_s3_send(tl_s3 *self, tl_s3_operation operation, tl_remote_change *change, tl_error *err);

/* As `erase_batch`, but without regard to this process's conditional writers. */
tl_code tl_s3_delete_objects(tl_s3 *self, const char *const *keys, int count, bool *done,
                             tl_error *err);

extern const tl_upload_ops tl_s3_uploads;

/* ---- Conditions (conditions.c) ---- */

tl_code tl_s3_put(tl_remote *remote, tl_remote_change *change, tl_error *err);
tl_code tl_s3_erase(tl_remote *remote, tl_remote_change *change, tl_error *err);
tl_code tl_s3_erase_batch(tl_kv *kv, const char *const *keys, int count, bool *done, tl_error *err);
bool tl_s3_may_stream(tl_upload *upload);
tl_code tl_s3_check_conditions(tl_kv *kv, const char *key, tl_error *err);

/* Whether deleting a key could undo another writer's conditional update, or be undone by one. */
bool tl_s3_erase_may_race(tl_kv *kv, const char *key);

#endif
