/* Uploads in parts, and the memory in which values wait to be uploaded. */
#ifndef TL_STORES_REMOTE_UPLOAD_H
#define TL_STORES_REMOTE_UPLOAD_H

#include "memory/scratch.h"
#include "stores/remote/remote.h"

/* ---- Buffers (buffers.c) ---- */

/* The buffers of all writers together keep within the memory budget. */

/* Whether half of the budget has room for this much more. The rest is for writers that have less.
 */
bool tl_upload_buffers_have_plenty(int64_t more);

/* Waits for room, for as long as other writers' uploads keep making some. */
tl_code tl_upload_buffers_await(int64_t more, bool *has_room, tl_error *err);

/* A writer is a sender from when it begins to upload until it has given up its buffers. */
void tl_upload_buffers_count_senders(int change);

/* As tl_scratch_reserve and tl_scratch_release, but counted. */
tl_code tl_upload_buffer_reserve(tl_scratch *buffer, int64_t size, int64_t keep, tl_error *err);
void tl_upload_buffer_release(tl_scratch *buffer);

/* ---- Uploads (upload.c) ---- */

#define TL_PART_SIZE (8 * TL_MIB)

/* Set the first group, zero the rest, and end with tl_upload_end. Parts count from 1. */
typedef struct tl_upload {
    tl_remote *remote;
    const char *key, *lineage;
    uint64_t id;
    bool may_get_condition; /* It is begun before its change, which may have one. */

    /* The service's `may_stream` and `begin` set these. */
    bool is_only_creation; /* It is fit to create the key, but not to replace a value. */
    const char *target;
    const char *staged; /* NULL, or the target of a temporary object that the parts become. */
    tl_checksum_header checksum;

    tl_arena arena;
    tl_exchange exchange;
    unsigned epoch;
    tl_list parts; /* Those in flight. */
    int in_flight;
    tl_builder entries; /* For each part, a pointer to its text in the manifest. */
    bool is_open;       /* The server holds parts that no object has taken over. */
    bool is_staged;     /* They have become the temporary object. */
} tl_upload;

typedef struct tl_upload_ops {
    /* Optional. Whether parts can be sent before the whole value is known. It may wait. */
    bool (*may_stream)(tl_upload *upload);
    tl_code (*begin)(tl_upload *upload, tl_error *err);
    /* The target of a part's PUT; and its text in the manifest, given the successful reply. */
    const char *(*address)(const tl_upload *upload, int number, tl_arena *arena);
    const char *(*describe)(const tl_upload *upload, int number, const tl_reply *reply,
                            tl_arena *arena);
    /* Makes the change out of the parts, and sets its outcome. */
    tl_code (*complete)(tl_upload *upload, tl_remote_change *change, const char *manifest,
                        tl_error *err);
    bool keeps_parts; /* Parts that are not used are billed until the target is deleted. */
} tl_upload_ops;

tl_code tl_upload_begin(tl_upload *upload, tl_error *err);

/* Starts to send borrowed bytes, as parts of `part_size` from the number `first` on. It waits only
 * while too many parts are in flight. */
tl_code tl_upload_add(tl_upload *upload, int first, tl_segment bytes, int64_t part_size,
                      tl_error *err);

/* The same for one part, whose buffer it takes over even if it fails. */
tl_code tl_upload_add_buffer(tl_upload *upload, int number, tl_scratch *buffer, int64_t size,
                             tl_error *err);

/* Waits until at most `most` parts are in flight. */
tl_code tl_upload_drain(tl_upload *upload, int most, tl_error *err);

/* Discards it, unless a change has been made out of it. */
void tl_upload_end(tl_upload *upload);

/* Makes the change out of the parts of its `upload`, or else sends its value in parts first. */
tl_code tl_change_put_parts(tl_remote *remote, tl_remote_change *change, tl_error *err);

/* ---- S3's multipart uploads, which GCS has too (multipart.c) ---- */

/* Sends the request, which has the headers that describe the value, and releases it. `object` is
 * the object's target, up to and with the question mark or ampersand before another parameter. */
tl_code tl_multipart_begin(tl_upload *upload, const char *object, tl_request *request,
                           tl_error *err);
const char *tl_multipart_address(const tl_upload *upload, int number, tl_arena *arena);

/* `more` is further XML about the part. */
const char *tl_multipart_describe(int number, const tl_reply *reply, const char *more,
                                  tl_arena *arena);

/* Sends the request, which has any condition. Sets the change's outcome, or else `*result`. */
tl_code tl_multipart_complete(const tl_upload *upload, tl_remote_change *change,
                              const char *manifest, tl_request *request, const tl_json **result,
                              tl_error *err);

#endif
