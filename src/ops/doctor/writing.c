/* The checks that write, and the deletion of their trial keys. */
#include <stdio.h>

#include "ops/doctor/doctor.h"

/* Each trial has a key of its own, since a service may limit how often one changes. */
enum { PLAIN, CREATED, REPLACED, DELETED, TIMED, KEY_COUNT = TIMED + TL_TRANSFER_SIZES };

static tl_code open_key(const tl_exam *exam, tl_arena *arena, int key, const tl_kvstore **out,
                        tl_error *err)
{
    return tl_kvstore_at(arena, exam->store,
                         tl_arena_printf(arena, "%s%s-%c", exam->folder, exam->stem, 'a' + key),
                         out, err);
}

/* NULL `text` deletes. */
static tl_code put_text(const tl_kvstore *file, const char *text, const tl_generation *if_equal,
                        tl_generation *result, tl_error *err)
{
    return tl_kv_put(file, "", text, text ? strlen(text) : 0, if_equal, result, err);
}

/* Deletes a key before it exists, so as never to make one that cannot be removed. */
tl_code tl_check_deleting(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    const tl_kvstore *file;
    if (exam->read_only)
        return tl_fail(err, exam->read_only, "%s", exam->findings[TL_FACT_WRITING].detail);
    TL_TRY(open_key(exam, arena, PLAIN, &file, err));
    tl_code rc =
        exam->checks->before_writing ? exam->checks->before_writing(exam, arena, err) : TL_OK;
    if (!rc) rc = put_text(file, NULL, NULL, &(tl_generation){0}, err);
    return rc ? tl_wrap(err, rc, "Nothing was written, because it could not be deleted again")
              : TL_OK;
}

static tl_code read_back(tl_exam *exam, const tl_kvstore *file, const char *text, tl_error *err)
{
    char data[sizeof exam->stem] = "";
    const int64_t size = (int64_t)strlen(text);
    tl_object *object;
    tl_code rc = tl_kv_open(file, "", TL_ACCESS_WHOLE, &object, err);
    if (object && object->size == size) rc = tl_object_read(object, 0, size, data, err);
    tl_object_release(object);
    if (!rc && !tl_streq(data, text))
        rc = tl_fail(err, TL_DATA_LOSS, "It does not hold what has just been written");
    return tl_kv_wrap(file, "", "reading", rc, err);
}

tl_code tl_check_writing(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    const tl_kvstore *file;
    if (exam->checks->try_abilities) TL_TRY(exam->checks->try_abilities(exam, arena, err));
    TL_TRY(open_key(exam, arena, PLAIN, &file, err));
    TL_TRY(put_text(file, exam->stem, NULL, &(tl_generation){0}, err));
    const tl_code rc = read_back(exam, file, exam->stem, err);
    if (rc && rc != TL_PERMISSION_DENIED) return rc;
    if (exam->findings[TL_FACT_READING].answer == TL_ANSWER_UNKNOWN)
        tl_exam_note(exam, TL_FACT_READING, rc ? TL_ANSWER_NO : TL_ANSWER_YES, "%s",
                     rc ? err->message : "Tried on what was written");
    tl_exam_note(exam, TL_FACT_WRITING, TL_ANSWER_YES, "%s", "");
    return TL_OK;
}

/* ---- Conditions ---- */

typedef struct trial {
    tl_exam *exam;
    const tl_kvstore *file;
    tl_fact fact;
} trial;

/* Makes a change whose condition `holds` or not. If the store does the wrong thing, that settles
 * the fact, and later changes are left out. */
static tl_code try_change(const trial *t, const char *text, const tl_generation *if_equal,
                          bool holds, tl_generation *result, tl_error *err)
{
    tl_exam *exam = t->exam;
    if (exam->findings[t->fact].answer == TL_ANSWER_NO) return TL_OK;
    const tl_trial_change change = {.text = text, .if_equal = if_equal, .holds = holds};
    const tl_code rc = exam->checks->put_unchecked
                           ? exam->checks->put_unchecked(t->file, change, result, err)
                           : put_text(t->file, text, if_equal, result, err);
    if (tl_is_rejection(rc))
        tl_exam_note(exam, t->fact, TL_ANSWER_NO, "The condition is refused: %s", err->message);
    else if (rc)
        return rc;
    else if (holds != (result->length > 0))
        tl_exam_note(exam, t->fact, TL_ANSWER_NO, "%s",
                     holds ? "A condition that held was refused" : "The condition is ignored");
    return TL_OK;
}

static tl_code end_trial(const trial *t)
{
    if (t->exam->findings[t->fact].answer != TL_ANSWER_NO)
        tl_exam_note(t->exam, t->fact, TL_ANSWER_YES, "%s", "");
    return TL_OK;
}

tl_code tl_check_conditional_create(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    trial t = {.exam = exam, .fact = TL_FACT_CONDITIONAL_CREATE};
    tl_generation result;
    TL_TRY(open_key(exam, arena, CREATED, &t.file, err));
    TL_TRY(try_change(&t, "first", &tl_no_value, true, &result, err));
    TL_TRY(try_change(&t, "second", &tl_no_value, false, &result, err));
    return end_trial(&t);
}

tl_code tl_check_conditional_replace(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    trial t = {.exam = exam, .fact = TL_FACT_CONDITIONAL_REPLACE};
    tl_generation first, result;
    TL_TRY(open_key(exam, arena, REPLACED, &t.file, err));
    TL_TRY(put_text(t.file, "first", NULL, &first, err));
    TL_TRY(try_change(&t, "second", &first, true, &result, err));
    TL_TRY(try_change(&t, "third", &first, false, &result, err));
    return end_trial(&t);
}

tl_code tl_check_conditional_delete(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    trial t = {.exam = exam, .fact = TL_FACT_CONDITIONAL_DELETE};
    tl_generation first, second, result;
    TL_TRY(open_key(exam, arena, DELETED, &t.file, err));
    TL_TRY(put_text(t.file, "first", NULL, &first, err));
    TL_TRY(put_text(t.file, "second", NULL, &second, err));
    TL_TRY(try_change(&t, NULL, &first, false, &result, err));
    TL_TRY(try_change(&t, NULL, &second, true, &result, err));
    return end_trial(&t);
}

/* ---- Speed ---- */

/* The bytes are random, so that nothing on the way can compress them. The value is kept out of the
 * system's cache, and then serves as the sample. */
static tl_code write_random(tl_exam *exam, tl_arena *arena, int64_t *size, tl_error *err)
{
    const tl_kvstore *file;
    const size_t count = (size_t)*size / sizeof(uint64_t);
    uint64_t *words = tl_arena_array(arena, count, sizeof *words), state = tl_os_random();
    if (!words) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) words[i] = state = state * UINT64_C(0x9e3779b97f4a7c15) + 1;
    int key = TIMED;
    for (int64_t less = *size; less > TL_SMALLEST_TRANSFER; less /= 4) key++;
    TL_TRY(open_key(exam, arena, key, &file, err));
    tl_scope bulk;
    tl_scope_enter(&bulk, &tl_writing_in_bulk, exam);
    const tl_code rc =
        tl_kv_put(file, "", (const char *)words, (size_t)*size, NULL, &(tl_generation){0}, err);
    tl_scope_leave(&bulk);
    if (rc || exam->findings[TL_FACT_READING].answer != TL_ANSWER_YES) return rc;
    snprintf(exam->sample, sizeof exam->sample, "%s", file->path);
    exam->sample_size = *size;
    exam->has_sample = true;
    return TL_OK;
}

tl_code tl_check_write_throughput(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    return tl_exam_measure(exam, arena, TL_FACT_WRITE_THROUGHPUT, INT64_MAX, write_random, err);
}

/* ---- Clearing up ---- */

typedef struct deletion {
    const tl_kvstore *file;
    tl_error failure; /* Its code is 0 if there is none. */
} deletion;

/* A failure must not end the loop, which would leave the other keys. */
static tl_code delete_key(void *arg, int64_t index, tl_error *err)
{
    deletion *d = (deletion *)arg + index;
    bool exists;
    if (put_text(d->file, NULL, NULL, &(tl_generation){0}, err))
        d->failure = *err;
    else if (!tl_kv_exists(d->file, "", &exists, err) && exists)
        tl_error_set(&d->failure, TL_FAILED_PRECONDITION,
                     "A key is still there after its deletion");
    return TL_OK;
}

tl_code tl_delete_trial_keys(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    deletion all[KEY_COUNT] = {0};
    for (int key = 0; key < KEY_COUNT; key++)
        TL_TRY(open_key(exam, arena, key, &all[key].file, err));
    TL_TRY(tl_parallel_for(KEY_COUNT, 0, delete_key, all, err));
    for (int key = 0; key < KEY_COUNT; key++)
        if (all[key].failure.code) return (*err = all[key].failure).code;
    return TL_OK;
}
