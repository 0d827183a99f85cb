/* The checks that only read: what is there, which ranges are served, and how fast. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/doctor/doctor.h"

enum { MOST_LISTED = 200, DEEPEST = 8, LOOKUPS = 5, TRIAL_RANGE = 2 };
#define LARGEST_TRANSFER (TL_SMALLEST_TRANSFER << 2 * (TL_TRANSFER_SIZES - 1))
/* Once a check has taken this long, it starts nothing that only refines its finding. */
static const double ENOUGH_SECONDS = 0.5;

/* ---- What is there ---- */

static void offer_sample(tl_exam *exam, const char *path, const char *key, int64_t size)
{
    if (exam->has_sample && size <= exam->sample_size) return;
    snprintf(exam->sample, sizeof exam->sample, "%s%s", path, key);
    exam->sample_size = size;
    exam->has_sample = true;
}

/* Sets `*size` to -1 if the key has no value. */
static tl_code look_up(const tl_kvstore *store, const char *key, int64_t *size, tl_error *err)
{
    tl_object *object;
    tl_code rc = tl_kv_open(store, key, TL_ACCESS_NOTHING, &object, err);
    /* That asks for one byte, and the server may refuse every range. */
    if (tl_is_rejection(rc)) rc = tl_kv_open(store, key, TL_ACCESS_WHOLE, &object, err);
    *size = object ? object->size : -1;
    tl_object_release(object);
    return tl_kv_wrap(store, key, "reading", rc, err);
}

typedef struct search {
    tl_exam *exam;
    tl_arena *arena;
    const tl_kvstore *folder;
    double started;
    /* Of the latest listing. */
    const char *subfolder;
    int64_t size, count;
    bool has_enough;
    int64_t catch_all_size; /* Of what the server sends for a key that cannot exist, or -1. */
    tl_error failure;       /* Of the latest look-up that failed. */
} search;

static tl_code take_entry(void *arg, const char *key, tl_error *err)
{
    search *s = arg;
    if (!tl_ends_with(key, "/") && *key)
        offer_sample(s->exam, s->folder->path, key, s->size);
    else if (!s->subfolder && *key)
        s->subfolder = tl_arena_copy(s->arena, key);
    s->size = -1;
    s->has_enough = ++s->count == MOST_LISTED ||
                    (s->count > 1 && tl_os_monotonic() - s->started > 2 * ENOUGH_SECONDS);
    return s->has_enough ? tl_fail(err, TL_ABORTED, "Enough was listed") : TL_OK;
}

/* Lists the start of one folder. */
static tl_code list_start(search *s, const char *prefix, tl_error *err)
{
    s->subfolder = NULL;
    s->size = -1;
    s->count = 0;
    s->has_enough = false;
    const tl_lister lister = {.found = take_entry, .arg = s, .shallow = true, .size = &s->size};
    const tl_code rc = tl_kv_list(s->folder, prefix, &lister, err);
    return s->has_enough ? TL_OK : rc;
}

/* Chunks lie in the deepest folders. */
static void descend(search *s)
{
    for (int depth = 0; depth < DEEPEST && s->subfolder; depth++)
        if (s->exam->sample_size >= LARGEST_TRANSFER ||
            tl_os_monotonic() - s->started > 4 * ENOUGH_SECONDS ||
            list_start(s, s->subfolder, &(tl_error){0}))
            return;
}

/* Whether a value of this size may be a page that the server sends in place of any absent key. */
static bool is_catch_all(search *s, int64_t size)
{
    if (s->catch_all_size < 0) look_up(s->folder, s->exam->stem, &s->catch_all_size, NULL);
    return size == s->catch_all_size;
}

/* True if that ends the search. */
static bool try_key(search *s, const tl_kvstore *store, const char *key)
{
    int64_t size;
    if (look_up(store, key, &size, &s->failure)) return tl_is_outage(s->failure.code);
    const bool exists = size >= 0 && !is_catch_all(s, size);
    if (exists) offer_sample(s->exam, store->path, key, size);
    return exists;
}

static bool try_metadata(const char *name, const void *arg)
{
    search *s = (search *)arg;
    return try_key(s, s->folder, name);
}

/* Where a listing has shown nothing, the place may still be an array, or a single file. */
static tl_code guess_keys(search *s, bool was_listed, tl_error *err)
{
    tl_exam *exam = s->exam;
    const char *path = exam->store->path, *slash = strrchr(path, '/');
    const bool has_ended = !was_listed && tl_any_metadata_name(try_metadata, s);
    if (!has_ended && *path && !tl_ends_with(path, "/") && try_key(s, exam->store, "") &&
        exam->has_sample)
        snprintf(exam->folder, sizeof exam->folder, "%.*s", slash ? (int)(slash + 1 - path) : 0,
                 path);
    if (exam->has_sample || !s->failure.code) return TL_OK;
    *err = s->failure;
    return err->code;
}

static tl_code read_sample(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    const tl_kvstore *file;
    exam->has_sample = false;
    TL_TRY(tl_kvstore_at(arena, exam->store, exam->sample, &file, err));
    TL_TRY(look_up(file, "", &exam->sample_size, err));
    exam->has_sample = exam->sample_size >= 0;
    if (exam->has_sample)
        tl_exam_note(exam, TL_FACT_READING, TL_ANSWER_YES, "Tried on %s",
                     tl_kv_show(file, "").text);
    return TL_OK;
}

tl_code tl_check_contents(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    search s = {.exam = exam, .arena = arena, .started = tl_os_monotonic(), .catch_all_size = -1};
    const char *path = exam->store->path;
    if (*path && !tl_ends_with(path, "/")) path = tl_arena_printf(arena, "%s/", path);
    TL_TRY(tl_kvstore_at(arena, exam->store, path, &s.folder, err));
    tl_error listing;
    const tl_code listed = list_start(&s, "", &listing);
    if (tl_is_outage(listed)) return (*err = listing).code;
    tl_exam_note(exam, TL_FACT_LISTING, listed ? TL_ANSWER_NO : TL_ANSWER_YES, "%s",
                 listed ? listing.message : "");
    const bool has_entries = s.count > 0;
    if (has_entries) descend(&s);
    const tl_code guessed = has_entries ? TL_OK : guess_keys(&s, !listed, err);
    /* Not to be listed is no fault. Any other failure, such as a missing bucket, is the place's. */
    if (!exam->has_sample && listed && listed != TL_PERMISSION_DENIED && !tl_is_rejection(listed))
        return (*err = listing).code;
    TL_TRY(guessed);

    if (s.catch_all_size >= 0)
        tl_exam_note(exam, TL_FACT_EXISTS, exam->has_sample ? TL_ANSWER_YES : TL_ANSWER_UNKNOWN,
                     "The server answers for any name, so an absent chunk reads as a damaged one. "
                     "Have it send 404 instead");
    else if (has_entries || exam->has_sample)
        tl_exam_note(exam, TL_FACT_EXISTS, TL_ANSWER_YES, "%s", "");
    else if (exam->findings[TL_FACT_EXISTS].answer == TL_ANSWER_UNTRIED)
        tl_exam_note(exam, TL_FACT_EXISTS, listed ? TL_ANSWER_UNKNOWN : TL_ANSWER_NO, "%s",
                     listed ? "No file, array or group is there, and other keys cannot be listed"
                            : "Nothing is there yet");
    tl_exam_note(exam, TL_FACT_READING, TL_ANSWER_UNKNOWN, "No value was found to try it on");
    return exam->has_sample ? read_sample(exam, arena, err) : TL_OK;
}

/* ---- Ranges ---- */

static tl_code check_range(tl_exam *exam, tl_arena *arena, tl_fact fact, int64_t offset,
                           tl_error *err)
{
    if (exam->findings[fact].answer != TL_ANSWER_UNTRIED) return TL_OK;
    if (!exam->has_sample || exam->sample_size <= TRIAL_RANGE) {
        tl_exam_note(exam, fact, TL_ANSWER_UNKNOWN, "No value was found to try it on");
        return TL_OK;
    }
    const tl_kvstore *file;
    tl_range_reply reply;
    TL_TRY(tl_kvstore_at(arena, exam->store, exam->sample, &file, err));
    const tl_code rc = exam->checks->get_range(file, offset, TRIAL_RANGE, &reply, err);
    if (tl_is_rejection(rc) || rc == TL_OUT_OF_RANGE)
        tl_exam_note(exam, fact, TL_ANSWER_NO, "The server refuses them: %s", err->message);
    else if (rc)
        return rc;
    else
        tl_exam_note(exam, fact, reply.is_exact ? TL_ANSWER_YES : TL_ANSWER_NO, "%s",
                     reply.is_exact ? "" : "The server ignores them");
    return TL_OK;
}

tl_code tl_check_ranges(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    return check_range(exam, arena, TL_FACT_RANGES, 1, err);
}

tl_code tl_check_suffix_ranges(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    return check_range(exam, arena, TL_FACT_SUFFIX_RANGES, -TRIAL_RANGE, err);
}

/* ---- Speed ---- */

/* Each key has a name of its own, so no cache knows that it is absent. A refusal is an answer too.
 */
tl_code tl_check_latency(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    if (exam->findings[TL_FACT_LATENCY].answer != TL_ANSWER_UNTRIED) return TL_OK;
    const tl_kvstore *folder;
    TL_TRY(tl_kvstore_at(arena, exam->store, exam->folder, &folder, err));
    double sorted[LOOKUPS] = {0}, total = 0;
    int count = 0;
    for (; count < LOOKUPS && total < 2 * ENOUGH_SECONDS; count++) {
        bool exists;
        const char *key = tl_arena_printf(arena, "%s-%d", exam->stem, count);
        const double started = tl_os_monotonic();
        const tl_code rc = tl_kv_exists(folder, key, &exists, err);
        const double seconds = tl_os_monotonic() - started;
        /* Without credentials to send, no request is made at all. */
        if (tl_is_outage(rc) || (rc && !exam->has_sample)) return rc;
        int at = count;
        for (; at && sorted[at - 1] > seconds; at--) sorted[at] = sorted[at - 1];
        sorted[at] = seconds;
        total += seconds;
    }
    tl_exam_note(exam, TL_FACT_LATENCY, TL_ANSWER_YES, "To look up an absent key; the median of %d",
                 count);
    exam->findings[TL_FACT_LATENCY].figure = sorted[count / 2];
    return TL_OK;
}

tl_code tl_exam_measure(tl_exam *exam, tl_arena *arena, tl_fact fact, int64_t most,
                        tl_timed_transfer transfer, tl_error *err)
{
    most = tl_min(most, LARGEST_TRANSFER);
    for (int64_t wanted = TL_SMALLEST_TRANSFER;; wanted *= 4) {
        int64_t size = tl_min(wanted, most);
        const double started = tl_os_monotonic();
        TL_TRY(transfer(exam, arena, &size, err));
        const double seconds = tl_os_monotonic() - started + 1e-9;
        if (wanted < most && size < most && seconds < ENOUGH_SECONDS) continue;
        tl_exam_note(exam, fact, TL_ANSWER_YES, "%" PRId64 " KiB in one transfer", size >> 10);
        exam->findings[fact].figure = (double)size / seconds;
        return TL_OK;
    }
}

static tl_code read_start(tl_exam *exam, tl_arena *arena, int64_t *size, tl_error *err)
{
    const tl_kvstore *file;
    TL_TRY(tl_kvstore_at(arena, exam->store, exam->sample, &file, err));
    if (exam->checks->get_range) {
        tl_range_reply reply;
        TL_TRY(exam->checks->get_range(file, 0, *size, &reply, err));
        *size = reply.received;
        return TL_OK;
    }
    tl_object *object;
    char *data = tl_arena_array(arena, (size_t)*size, 1);
    if (!data) return tl_no_memory(err);
    tl_code rc = tl_kv_open(file, "", (tl_access){.size = *size}, &object, err);
    if (!rc)
        rc = object && object->size >= *size ? tl_object_read(object, 0, *size, data, err)
                                             : tl_fail(err, TL_ABORTED, "It has changed");
    tl_object_release(object);
    return tl_kv_wrap(file, "", "reading", rc, err);
}

tl_code tl_check_read_throughput(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    if (exam->findings[TL_FACT_READ_THROUGHPUT].answer != TL_ANSWER_UNTRIED) return TL_OK;
    if (exam->has_sample && exam->sample_size >= TL_SMALLEST_TRANSFER)
        return tl_exam_measure(exam, arena, TL_FACT_READ_THROUGHPUT, exam->sample_size, read_start,
                               err);
    tl_exam_note(exam, TL_FACT_READ_THROUGHPUT, TL_ANSWER_UNKNOWN,
                 "No value of 256 KiB or more was found; name one");
    return TL_OK;
}
