/* What the two halves of the "s3" store share. */
#ifndef TL_KV_REMOTE_S3_H
#define TL_KV_REMOTE_S3_H

#include "kv/remote.h"
#include "net/auth.h"

/* What is known about a server's handling of If-Match and If-None-Match on changes. */
typedef enum tl_s3_trust {
    TL_S3_DOUBTFUL, /* Conditions are sent, and checked beforehand as well. */
    TL_S3_ENFORCES,
    TL_S3_REFUSES /* Conditions are only checked beforehand. */
} tl_s3_trust;

/* MD5 is what every server checks. CRC32 is many times as fast, but some refuse or ignore it. */
typedef enum tl_s3_checksum { TL_S3_BOTH_CHECKSUMS, TL_S3_MD5, TL_S3_CRC32 } tl_s3_checksum;

/* What the process has learnt about a bucket and its server. It lasts for ever. */
typedef struct tl_s3_server {
    const char *_Atomic region; /* NULL until a reply names it. The text lasts for ever too. */
    _Atomic tl_s3_checksum checksum;
} tl_s3_server;

typedef struct tl_s3 {
    tl_remote remote;
    const char *bucket;
    const char *endpoint; /* The URL of the bucket, or NULL on AWS. */
    const char *host_header;
    /* Set for an endpoint that only the spec names: why it gets no session token, or if
     * `withholds_all`, no signature either. */
    const char *withheld;
    bool withholds_all;
    bool is_aws, requester_pays;
    tl_s3_server *server;
    const char *_Atomic region;
    tl_s3_trust trust;
    atomic_bool deletions_tested, deletions_race;
    _Atomic uint32_t tester; /* One more than the epoch of the process that is testing, or 0. */
    tl_credentials_source credentials;
} tl_s3;

static inline const char *tl_s3_target(tl_arena *arena, const char *key)
{
    return tl_arena_printf(arena, "/%s", tl_escape(arena, key, "/"));
}

tl_code tl_s3_put(tl_remote *remote, tl_change *change, tl_error *err);
tl_code tl_s3_erase(tl_remote *remote, tl_change *change, tl_error *err);

/* Whether deleting a key could undo another writer's conditional update, or be undone by one. A
 * server other than AWS is tested once, with a private key next to this one. */
bool tl_s3_erase_may_race(tl_kv *kv, const char *key);

#endif
