/* What `doctor` does in a way of its own on S3: conditions, and buckets that keep versions. */
#include "stores/remote/ops/doctor.h"

#include "stores/remote/s3/s3.h"

static tl_code describe(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    const tl_s3 *self = (tl_s3 *)exam->store->kv;
    if (self->trust == TL_S3_UNCONDITIONAL)
        exam->unsafe_setting = "The spec's \"use_conditional_write\": false sends no conditions. "
                               "Leave it out where the server enforces them";
    if (self->trust == TL_S3_DOUBTFUL)
        exam->fallback =
            "Whole chunks can be written, but parts of a chunk or shard are refused. "
            "If only one process writes at a time, set \"sole_writer\": true in the "
            "store's spec, or " TL_S3_SOLE_WRITER_VARIABLE
            "=1; where conditions that hold are refused, \"use_conditional_write\": false";
    return tl_remote_describe(exam, arena, err);
}

/* A store that trusts its server sends each condition, and checks none itself. */
static tl_code put_unchecked(const tl_kvstore *file, tl_trial_change trial, tl_generation *result,
                             tl_error *err)
{
    tl_arena arena = {0};
    tl_kvstore *trusting = NULL;
    tl_json *spec = tl_kvstore_to_json(&arena, file);
    tl_json_set(&arena, spec, "use_conditional_write", tl_json_bool(true));
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc) rc = tl_kvstore_create(file->kv->ops, spec, file->kv->context, &trusting, err);
    if (!rc) tl_remote_prepare_for_checks(trusting->kv);
    if (!rc) rc = tl_remote_put_unchecked(trusting, trial, result, err);
    /* The server may want the ETag in another spelling, which an ordinary write finds out. */
    if (!rc && !result->length && trial.text && trial.holds) {
        rc = tl_kv_put(trusting, "", trial.text, strlen(trial.text), trial.if_equal, result, err);
        if (rc == TL_FAILED_PRECONDITION) rc = TL_OK;
    }
    tl_kvstore_release(trusting);
    return tl_arena_finish(&arena, rc, err);
}

static tl_code get_document(const tl_exam *exam, tl_arena *arena, const char *target,
                            const char *root, const tl_json **out, tl_error *err)
{
    tl_request request = {.target = target};
    tl_code rc = tl_http_send(&((tl_remote *)exam->store->kv)->client, &request, 1, err);
    if (!rc) rc = tl_request_xml(&request, root, out, err);
    *out = rc ? NULL : tl_json_copy(arena, *out, false);
    tl_request_release(&request);
    return tl_arena_check(arena, rc, err);
}

static tl_code list_versions(const tl_exam *exam, tl_arena *arena, const tl_json **out,
                             tl_error *err)
{
    const char *prefix = tl_escape(arena, TL_JOIN(arena, exam->folder, exam->stem), "");
    return get_document(exam, arena, TL_JOIN(arena, "/?prefix=", prefix, "&versions="),
                        "ListVersionsResult", out, err);
}

/* Many who may write may not ask about the bucket, and many servers know no versions. */
static tl_code before_writing(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    const tl_json *about;
    get_document(exam, arena, "/?versioning=", "VersioningConfiguration", &about, err);
    if (!tl_json_get(about, "Status")) return tl_arena_check(arena, tl_work_check(err), err);
    get_document(exam, arena, "/?object-lock=", "ObjectLockConfiguration", &about, err);
    if (tl_json_get(about, "Rule"))
        return tl_fail(err, TL_FAILED_PRECONDITION, "The bucket's Object Lock retains all values");
    const tl_code rc = list_versions(exam, arena, &about, err);
    exam->keeps_versions = !rc;
    return rc ? tl_wrap(err, rc, "The bucket keeps versions") : TL_OK;
}

static tl_code delete_version(const tl_exam *exam, const char *key, const char *id, tl_error *err)
{
    tl_request request = {.method = "DELETE"};
    tl_arena *arena = &request.arena;
    request.target =
        TL_JOIN(arena, tl_s3_target(arena, key), "?versionId=", tl_escape(arena, id, ""));
    tl_code rc = tl_http_send(&((tl_remote *)exam->store->kv)->client, &request, 1, err);
    if (!rc && !tl_succeeded(&request)) rc = tl_request_fail(&request, err);
    tl_request_release(&request);
    return rc;
}

/* The trials make a few dozen versions at most, so a server's pages are asked for only so often. */
static tl_code purge(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    enum { MOST_PAGES = 32 };
    const char *prefix = TL_JOIN(arena, exam->folder, exam->stem);
    for (int page = 0; page < MOST_PAGES; page++) {
        const tl_json *versions;
        bool has_any = false;
        TL_TRY(list_versions(exam, arena, &versions, err));
        for (size_t i = 0; i < tl_json_count(versions); i++) {
            const char *key = tl_json_get_str(tl_json_at(versions, i), "Key"),
                       *id = tl_json_get_str(tl_json_at(versions, i), "VersionId");
            if (!key || !id || !tl_starts_with(key, prefix)) continue;
            TL_TRY(delete_version(exam, key, id, err));
            has_any = true;
        }
        if (!has_any) return TL_OK;
    }
    return tl_fail(err, TL_FAILED_PRECONDITION, "The bucket still lists versions of them");
}

const tl_store_checks tl_s3_checks = {.describe = describe,
                                      .get_range = tl_remote_get_range,
                                      .put_unchecked = put_unchecked,
                                      .before_writing = before_writing,
                                      .purge = purge};
