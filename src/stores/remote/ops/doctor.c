/* What `doctor` asks of a server, past the safeguards that hide its limits from other callers. */
#include "stores/remote/ops/doctor.h"

#include <inttypes.h>

#include "stores/remote/remote.h"
#include "json/secret.h"

void tl_remote_prepare_for_checks(tl_kv *kv)
{
    static const tl_retry_policy few = {.max_retries = 4, .initial_delay = 0.25, .max_delay = 1};
    tl_remote *remote = (tl_remote *)kv;
    const tl_retry_policy *given = remote->client.retries;
    if (given->max_retries > few.max_retries && given->max_delay > few.max_delay)
        remote->client.retries = &few;
    remote->cache = NULL;
    kv->has_disk_cache = false;
}

static tl_code check_credentials(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    tl_remote *remote = (tl_remote *)exam->store->kv;
    const char *origin, *hidden = tl_json_spell(arena, remote->kv.spec), *revealed;
    const tl_code rc = tl_remote_credentials_origin(remote, arena, &origin, err);
    if (tl_is_outage(rc)) return rc;
    if (!rc && !origin && !tl_secret_reveal(arena, hidden, &revealed, NULL) &&
        !tl_streq(hidden, revealed))
        origin = "the URL or the spec";
    if (rc || !origin)
        tl_exam_note(exam, TL_FACT_CREDENTIALS, TL_ANSWER_NO, "%s",
                     rc ? err->message : "Access is anonymous");
    else
        tl_exam_note(exam, TL_FACT_CREDENTIALS, TL_ANSWER_YES, "From %s", origin);
    return TL_OK;
}

tl_code tl_remote_describe(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    tl_remote *remote = (tl_remote *)exam->store->kv;
    const char *url = remote->client.base ? remote->client.base : remote->server;
    const size_t origin = url ? tl_origin_length(url) : 0;
    tl_remote_prepare_for_checks(&remote->kv);
    if (origin) exam->server = tl_arena_text(&remote->kv.arena, url, origin);
    exam->findings[TL_FACT_CREDENTIALS].answer = exam->findings[TL_FACT_RANGES].answer =
        exam->findings[TL_FACT_SUFFIX_RANGES].answer = TL_ANSWER_UNTRIED;
    if (remote->service->lacks_suffix_ranges)
        tl_exam_note(exam, TL_FACT_SUFFIX_RANGES, TL_ANSWER_NO, "The service has none");
    if (!remote->service->put) {
        exam->read_only = TL_UNIMPLEMENTED;
        tl_exam_note(exam, TL_FACT_WRITING, TL_ANSWER_NO, "The \"%s\" store is read-only",
                     remote->kv.ops->name);
    }
    return check_credentials(exam, arena, err);
}

tl_code tl_remote_get_range(const tl_kvstore *file, int64_t offset, int64_t size,
                            tl_range_reply *out, tl_error *err)
{
    tl_remote *remote = (tl_remote *)file->kv;
    tl_arena arena = {0};
    tl_request request;
    tl_remote_begin_get(
        remote, file->path,
        offset < 0 ? tl_arena_printf(&arena, "%" PRId64, offset)
                   : tl_arena_printf(&arena, "%" PRId64 "-%" PRId64, offset, offset + size - 1),
        &request);
    /* The part's offset stays 0, so a large reply that ignores the range is cut off at once. */
    request.part_size = size;
    tl_code rc = tl_arena_finish(&arena, TL_OK, err);
    if (!rc) rc = tl_http_send(&remote->client, &request, 1, err);
    if (!rc && !tl_succeeded(&request)) rc = tl_request_fail(&request, err);
    const tl_reply *reply = &request.reply;
    *out = (tl_range_reply){.received = reply->size,
                            .is_exact = reply->status == 206 && reply->size == size &&
                                        reply->offset == offset + (offset < 0 ? reply->total : 0)};
    tl_request_release(&request);
    return rc;
}

tl_code tl_remote_put_unchecked(const tl_kvstore *file, tl_trial_change trial,
                                tl_generation *result, tl_error *err)
{
    tl_remote *remote = (tl_remote *)file->kv;
    const tl_lineage lineage = tl_lineage_extend(NULL, tl_os_random());
    tl_remote_change change = {.key = file->path,
                               .id = lineage.ids[0],
                               .value = tl_text_segment(trial.text ? trial.text : ""),
                               .if_equal = trial.if_equal};
    change.lineage = tl_lineage_text(&change.arena, &lineage);
    tl_code rc = (trial.text ? remote->service->put : remote->service->erase)(remote, &change, err);
    if (!rc && change.outcome && change.repeated && trial.holds)
        rc = tl_fail(err, TL_ABORTED, "A reply was lost, so the refusal may be that of a repeat");
    *result = change.outcome ? (tl_generation){0} : change.result;
    return tl_arena_finish(&change.arena, rc, err);
}

const tl_store_checks tl_remote_checks = {.describe = tl_remote_describe,
                                          .get_range = tl_remote_get_range,
                                          .put_unchecked = tl_remote_put_unchecked};
