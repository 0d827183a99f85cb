/* Decodes the stored chunks of one array, and keeps the list of damage. */
#include <errno.h>
#include <stdlib.h>

#include "ops/verify/verify.h"
#include "platform/lock.h"

bool tl_is_damage(const tl_error *err)
{
    if (err->os_error) return err->os_error == EIO || err->os_error == EBADMSG;
    return err->code == TL_DATA_LOSS || err->code == TL_FAILED_PRECONDITION ||
           err->code == TL_INVALID_ARGUMENT || err->code == TL_OUT_OF_RANGE;
}

const char *tl_reported_name(const tl_verification *job, const char *member)
{
    const tl_json *names = tl_excerpt_names(job->input.checkpoint, member);
    return names ? tl_json_at(names, 0)->text : member;
}

tl_code tl_note_damage(tl_verification *job, const char *array, const char *folder, const char *key,
                       const tl_box *box, tl_error *err)
{
    if (!tl_is_damage(err)) return err->code;
    tl_arena *arena = &job->findings;
    tl_lock(job);
    tl_json *finding = tl_json_object(arena), *region = tl_json_array(arena);
    for (int d = 0; box && d < box->rank; d++) {
        const int64_t bounds[] = {box->origin[d], box->origin[d] + box->shape[d]};
        tl_json_push(arena, region, tl_json_ints(arena, 2, bounds));
    }
    tl_json_set_str(arena, finding, "array", tl_reported_name(job, array));
    tl_json_set_str(arena, finding, "key", tl_arena_printf(arena, "%s%s", folder, key));
    tl_json_set(arena, finding, "region", box ? region : &tl_json_null);
    tl_json_set_str(arena, finding, "cause", err->message);
    tl_json_push(arena, job->damaged, finding);
    const bool failed = arena->failed;
    tl_unlock(job);
    return failed ? tl_no_memory(err) : TL_OK;
}

static int compare_findings(const void *a, const void *b)
{
    const tl_json *x = ((const tl_json_item *)a)->value, *y = ((const tl_json_item *)b)->value;
    int order = strcmp(tl_json_get_str(x, "key"), tl_json_get_str(y, "key"));
    x = tl_json_get(x, "region");
    y = tl_json_get(y, "region");
    for (size_t d = 0; !order && d < TL_MAX_RANK; d++) {
        int64_t s = INT64_MIN, t = INT64_MIN;
        tl_json_to_int(tl_json_at(tl_json_at(x, d), 0), &s);
        tl_json_to_int(tl_json_at(tl_json_at(y, d), 0), &t);
        order = (s > t) - (s < t);
    }
    return order;
}

void tl_sort_damage(tl_verification *job)
{
    if (tl_json_count(job->damaged))
        qsort(job->damaged->items, job->damaged->length, sizeof(tl_json_item), compare_findings);
}

/* Progress counts decoded bytes, which are known without asking for any size. */
void tl_subject_expect(tl_subject *subject)
{
    const tl_description *description = subject->description;
    int64_t bytes = description->codec->dtype->size;
    for (int d = 0; d < description->schema.rank; d++)
        bytes = tl_mul_saturated(bytes, tl_dim_size(description->schema.domain[d]));
    if (subject->keys.keys && description->format->cell_of)
        bytes = tl_min(bytes,
                       tl_mul_saturated((int64_t)subject->keys.count, description->codec->bytes));
    subject->bytes_left = tl_min(bytes, TL_GIB * TL_MIB);
    tl_work_expect(subject->bytes_left);
}

static void advance(tl_subject *subject, int64_t bytes)
{
    tl_work_advance(tl_clamp(atomic_fetch_sub(&subject->bytes_left, bytes), 0, bytes));
}

static tl_code check_chunk(void *arg, const tl_scanned *chunk, tl_error *err)
{
    tl_subject *subject = arg;
    const tl_box box = chunk->box;
    subject->job->chunks++;
    if (subject->description->format->load) subject->job->bytes += chunk->stored.size;
    if (!chunk->codec->has_checksum && !tl_alternative_has_checksum(chunk->alternative))
        subject->lacks_checksum = true;
    const tl_code rc = tl_scanned_decode(chunk, err);
    advance(subject, tl_min(tl_product(box.rank, box.shape, chunk->codec->dtype->size), TL_GIB));
    return rc;
}

static tl_code check_object(void *arg, const tl_scanned *found, tl_error *err)
{
    const tl_subject *subject = arg;
    tl_verification *job = subject->job;
    /* The file of a single-file format may hold several arrays, and is hashed once. */
    if (subject->description->format->load) return TL_OK;
    job->bytes += found->stored.size;
    char full[TL_MAX_KEY + TL_MAX_CHUNK_KEY + 4];
    stpcpy(stpcpy(full, subject->path), found->options.key);
    if (!job->record && !tl_records_cover(&job->records, full)) return TL_OK;
    tl_digest digest;
    TL_TRY(tl_digest_of(found->stored, &digest, err));
    return tl_manifest_add(&job->records.now, full, digest, err);
}

static tl_code note_absent(void *arg, const tl_scanned *found, tl_error *err)
{
    return found->is_spread ? TL_OK
                            : tl_fail(err, TL_DATA_LOSS,
                                      "The chunk is missing, and this array stores every chunk");
}

static tl_code note_failure(void *arg, const tl_scanned *found, tl_error *err)
{
    const tl_subject *subject = arg;
    return tl_note_damage(subject->job, subject->name, subject->path, found->options.key,
                          &found->box, err);
}

tl_code tl_subject_check(tl_subject *subject, tl_error *err)
{
    const tl_description *description = subject->description;
    if (description->format->check_store)
        TL_TRY(description->format->check_store(description, subject->driver->base.kvstore, err));
    const tl_scan scan = {.driver = subject->driver,
                          .description = description,
                          .depth = TL_SCAN_BYTES,
                          .chunk = check_chunk,
                          .object = check_object,
                          .absent = subject->driver->fill_missing ? NULL : note_absent,
                          .failed = note_failure,
                          .arg = subject};
    TL_TRY(subject->keys.keys && description->format->cell_of && !scan.absent
               ? tl_scan_keys(&scan, subject->keys, strlen(subject->path), err)
               : tl_scan_cells(&scan, NULL, err));
    advance(subject, tl_max(subject->bytes_left, 0));
    return TL_OK;
}
