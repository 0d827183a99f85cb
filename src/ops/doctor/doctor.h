/* What the checks of `doctor` share, and what a store adds to them. */
#ifndef TL_OPS_DOCTOR_DOCTOR_H
#define TL_OPS_DOCTOR_DOCTOR_H

#include "ops/registry.h"

/* In the order of the report. */
typedef enum tl_fact {
    TL_FACT_CREDENTIALS,
    TL_FACT_EXISTS,
    TL_FACT_LISTING,
    TL_FACT_READING,
    TL_FACT_RANGES,
    TL_FACT_SUFFIX_RANGES,
    TL_FACT_WRITING,
    TL_FACT_CONDITIONAL_CREATE,
    TL_FACT_CONDITIONAL_REPLACE,
    TL_FACT_CONDITIONAL_DELETE,
    TL_FACT_LOCKS,
    TL_FACT_SHARED_LOCKS,
    TL_FACT_LINKS,
    TL_FACT_FILE_RENAMES,
    TL_FACT_FOLDER_RENAMES,
    TL_FACT_LATENCY,
    TL_FACT_READ_THROUGHPUT,
    TL_FACT_WRITE_THROUGHPUT,
    TL_FACT_COUNT
} tl_fact;

typedef enum tl_answer {
    TL_ANSWER_OMITTED, /* The fact does not apply to the store. */
    TL_ANSWER_UNTRIED,
    TL_ANSWER_UNKNOWN,
    TL_ANSWER_NO,
    TL_ANSWER_YES
} tl_answer;

typedef struct tl_finding {
    tl_answer answer;
    double figure; /* Of a measurement whose answer is yes. */
    char detail[1200];
} tl_finding;

/* All that is known so far. It owns nothing, and each check works on a copy, so one that hangs can
 * be left behind. Paths are whole ones in the store, and other text lasts as long as the store. */
typedef struct tl_exam {
    const tl_kvstore *store;
    const struct tl_store_checks *checks;
    tl_finding findings[TL_FACT_COUNT];
    char folder[TL_MAX_KEY]; /* For the trial keys. It is "", or ends in a slash. */
    char stem[40];           /* Starts their names. */
    char sample[TL_MAX_KEY]; /* The largest value that was found, if `has_sample`. */
    int64_t sample_size;
    bool has_sample, keeps_versions;
    /* Optional, and set by `describe`. */
    tl_code read_only; /* What every write would fail with. TL_FACT_WRITING has the cause. */
    const char *server;
    const char *unsafe_setting; /* Why writers do not exclude each other, whatever is found. */
    const char *writers_caveat; /* What no trial on one host can show. */
    const char *fallback;       /* What the store does once it finds that conditions fail. */
} tl_exam;

/* The arena lasts for the one check. */
typedef tl_code tl_check(tl_exam *exam, tl_arena *arena, tl_error *err);

/* What came of asking for a range. */
typedef struct tl_range_reply {
    int64_t received;
    bool is_exact; /* Those bytes came, and no others. */
} tl_range_reply;

typedef struct tl_trial_change {
    const char *text; /* NULL deletes. */
    const tl_generation *if_equal;
    bool holds; /* Whether that condition does. */
} tl_trial_change;

/* All are optional. */
typedef struct tl_store_checks {
    /* Comes first, and writes nothing. Notes what is known without a trial, and which facts apply.
     * The store is the job's own, so it may change its settings. */
    tl_check *describe;
    /* Asks for one range, past any cache. A negative offset counts from the end. */
    tl_code (*get_range)(const tl_kvstore *file, int64_t offset, int64_t size, tl_range_reply *out,
                         tl_error *err);
    /* Like tl_kv_put, but the condition is left to the server, whether or not that heeds it. */
    tl_code (*put_unchecked)(const tl_kvstore *file, tl_trial_change trial, tl_generation *result,
                             tl_error *err);
    tl_check *before_writing; /* Fails if a trial key could not be removed. */
    tl_check *try_abilities;  /* Tries what only this kind of store has, and leaves nothing. */
    tl_check *purge;          /* Removes what the deletion of the trial keys has left. */
} tl_store_checks;

/* The failure is of the moment, and teaches nothing about the place. */
static inline bool tl_is_outage(tl_code code)
{
    return code == TL_UNAVAILABLE || code == TL_DEADLINE_EXCEEDED || code == TL_CANCELLED ||
           code == TL_RESOURCE_EXHAUSTED;
}

/* The server does not know the kind of request. */
static inline bool tl_is_rejection(tl_code code)
{
    return code == TL_UNIMPLEMENTED || code == TL_INVALID_ARGUMENT;
}

/* ---- report.c ---- */

void tl_exam_note(tl_exam *exam, tl_fact fact, tl_answer answer, const char *format, ...)
    TL_PRINTF(4);

/* Adds "facts" and "conclusions". `untried` is the detail of the facts that no check came to. */
void tl_exam_report(const tl_exam *exam, bool writes, const char *untried, tl_arena *arena,
                    tl_json *report);

/* ---- reading.c ---- */

tl_check tl_check_contents, tl_check_latency, tl_check_ranges, tl_check_suffix_ranges,
    tl_check_read_throughput;

#define TL_SMALLEST_TRANSFER (256 * TL_KIB)
enum { TL_TRANSFER_SIZES = 4 }; /* Each is four times the one before. */

/* Times `transfer` for growing sizes, up to `most` and for about a second, and notes the rate of
 * the last. It may change `*size` to the bytes that it moved. */
typedef tl_code (*tl_timed_transfer)(tl_exam *exam, tl_arena *arena, int64_t *size, tl_error *err);
tl_code tl_exam_measure(tl_exam *exam, tl_arena *arena, tl_fact fact, int64_t most,
                        tl_timed_transfer transfer, tl_error *err);

/* ---- writing.c ---- */

tl_check tl_check_deleting, tl_check_writing, tl_check_conditional_create,
    tl_check_conditional_replace, tl_check_conditional_delete, tl_check_write_throughput,
    tl_delete_trial_keys;

#endif
