/* Keeps the history of each part in its receipt, so that finalizing can tell runs apart.
 *
 * While a part writes, its receipt has the id under "pending". "saved" says when it was written
 * last, by a process of what age, and how many attempts there have been. An attempt that gives the
 * same pieces other values than the one before shows that a new run has reused the staging name:
 * "rerun" then has its "saved", and as "after" the time of the receipt that it replaced. If that
 * was still pending, its writer may be too, and the receipt is "contested".
 */
#include "formats/zarr/ops/checkpoint/layout.h"
#include "platform/os.h"
#include "platform/process.h"

static bool agree(const tl_json *a, const tl_json *b, const char *const *keys)
{
    for (; *keys; keys++)
        if (!tl_json_equal(tl_json_or_null(tl_json_get(a, *keys)),
                           tl_json_or_null(tl_json_get(b, *keys))))
            return false;
    return true;
}

static bool has_same_content(const tl_json *a, const tl_json *b)
{
    return agree(a, b, TL_NAMES("pieces", "tree", "attrs"));
}

/* Other pieces are rather the correction of a mistake, which finalizing has named. */
static bool has_other_values(const tl_json *a, const tl_json *b)
{
    const tl_json *x = tl_json_get(a, "pieces"), *y = tl_json_get(b, "pieces");
    if (agree(a, b, TL_NAMES("pieces"))) return !has_same_content(a, b);
    for (size_t i = 0; i < tl_json_count(x); i++)
        if (agree(tl_json_at(x, i), tl_json_at(y, i), TL_NAMES("of", "origin", "shape")) &&
            !agree(tl_json_at(x, i), tl_json_at(y, i), TL_NAMES("crc32")))
            return true;
    return false;
}

static double number_in(const tl_json *object, const char *key)
{
    double number = 0;
    tl_json_to_double(tl_json_get(object, key), &number);
    return number;
}

static const char *id_in(const tl_json *receipt)
{
    return tl_json_get_str(receipt, tl_json_get(receipt, "id") ? "id" : "pending");
}

/* `earlier` may be NULL. */
static void succeed(tl_arena *arena, tl_json *receipt, const tl_json *earlier)
{
    const tl_json *before = tl_json_get(earlier, "saved");
    tl_json *saved = tl_json_object(arena);
    tl_json_set(arena, saved, "at", tl_json_double(arena, tl_os_time()));
    tl_json_set(arena, saved, "process", tl_json_double(arena, tl_os_process_start_time()));
    tl_json_set(arena, saved, "attempts", tl_json_double(arena, number_in(before, "attempts") + 1));
    tl_json_set(arena, receipt, "saved", saved);
    tl_json_set(arena, receipt, "rerun", tl_json_get(earlier, "rerun"));
    tl_json_set(arena, receipt, "contested", tl_json_get(earlier, "contested"));
    if (tl_json_get(earlier, "pending") && !has_same_content(receipt, earlier))
        tl_json_set(arena, receipt, "contested", tl_json_bool(true));
    if (!earlier || !has_other_values(receipt, earlier)) return;
    tl_json *rerun = tl_json_edit(arena, saved);
    tl_json_set(arena, rerun, "after", tl_json_double(arena, number_in(before, "at")));
    tl_json_set(arena, receipt, "rerun", rerun);
}

/* Leaves `generation` empty if the stored receipt had another, or may have had. */
static tl_code store(tl_arena *arena, tl_receipt *r, const tl_json *json, tl_error *err)
{
    const tl_generation expected = r->generation;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    const tl_code rc = tl_kv_put_json(r->folder, r->key, json, &expected, &r->generation, err);
    if (rc) r->generation.length = 0;
    return rc == TL_ABORTED ? TL_OK : rc;
}

tl_code tl_receipt_begin(tl_arena *arena, tl_receipt *r, tl_error *err)
{
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    while (!r->generation.length) {
        const tl_json *earlier;
        const tl_code rc = tl_read_json(arena, r->folder, r->key, &earlier, &r->generation, err);
        if (rc && rc != TL_DATA_LOSS) return rc;
        succeed(arena, r->json, !rc && tl_streq(id_in(earlier), id_in(r->json)) ? earlier : NULL);
        tl_json *pending = tl_json_edit(arena, r->json);
        tl_json_set(arena, pending, "id", NULL);
        tl_json_set_str(arena, pending, "pending", id_in(r->json));
        TL_TRY(store(arena, r, pending, err));
    }
    return TL_OK;
}

/* Two attempts with the same content may overlap, as when a task is run twice. */
tl_code tl_receipt_finish(tl_arena *arena, tl_receipt *r, tl_error *err)
{
    for (const tl_json *stored = r->json;;) {
        tl_json *done = tl_json_edit(arena, stored),
                *saved = tl_json_edit(arena, tl_json_get(stored, "saved"));
        tl_json_set(arena, saved, "at", tl_json_double(arena, tl_os_time()));
        tl_json_set(arena, done, "saved", saved);
        tl_json_set(arena, done, "pending", NULL);
        tl_json_set_str(arena, done, "id", id_in(r->json));
        TL_TRY(store(arena, r, done, err));
        if (r->generation.length) return TL_OK;
        TL_TRY(tl_read_json(arena, r->folder, r->key, &stored, &r->generation, err));
        if (!tl_streq(id_in(stored), id_in(r->json)) || !has_same_content(stored, r->json))
            return tl_fail(err, TL_ABORTED, "Meanwhile the part has been %s",
                           stored ? "saved with other values" : "finalized or discarded");
        if (!tl_json_get(stored, "pending")) return TL_OK;
    }
}

/* The parts of one run are not saved at the same moment. So one that is older than the rerun still
 * counts if it is newer than what that replaced, and either has been saved as often, or comes from
 * a process that is newer too and that lived beside the rerun's. */
static bool belongs_with(const tl_json *saved, const tl_json *rerun, double after)
{
    const double at = number_in(saved, "at");
    if (at >= number_in(rerun, "at")) return true;
    return at > after &&
           (number_in(saved, "attempts") >= number_in(rerun, "attempts") ||
            (number_in(saved, "process") > after && at > number_in(rerun, "process")));
}

/* The last run shows first in the earliest rerun that follows all the receipts which were replaced.
 * If the hosts' clocks disagree there may be none, and the one that replaced the last stands in. */
tl_code tl_receipts_check_run(const tl_json *receipts, tl_error *err)
{
    const tl_json *first = NULL;
    size_t witness = 0;
    double after = 0;
    for (int round = 0; round < 2; round++)
        for (size_t part = 0; part < receipts->length; part++) {
            const tl_json *rerun = tl_json_get(tl_json_at(receipts, part), "rerun");
            const double at = number_in(rerun, "at");
            if (!rerun || (round ? at <= after || at >= number_in(first, "at")
                                 : number_in(rerun, "after") < after))
                continue;
            if (!round) after = number_in(rerun, "after");
            first = rerun;
            witness = part;
        }
    for (size_t part = 0; first && part < receipts->length; part++)
        if (part != witness &&
            !belongs_with(tl_json_get(tl_json_at(receipts, part), "saved"), first, after))
            return tl_invalid(err,
                              "Part %zu may be left from an earlier run, since part %zu has been "
                              "given other values after it was saved; save it again",
                              part, witness);
    return TL_OK;
}

bool tl_receipts_are_contested(const tl_json *receipts)
{
    for (size_t part = 0; part < receipts->length; part++)
        if (tl_json_get(tl_json_at(receipts, part), "contested")) return true;
    return false;
}
