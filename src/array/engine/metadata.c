/* Reads and writes stored metadata. */
#include "array/engine/metadata.h"

#include "array/engine/consolidated.h"

static _Atomic uint64_t cuts;

uint64_t tl_metadata_cuts(void)
{
    return cuts;
}

void tl_metadata_note_cut(void)
{
    cuts++;
}

tl_code tl_description_load(tl_arena *arena, const tl_kvstore *store, const tl_format *format,
                            const tl_json *spec, tl_description **out, tl_error *err)
{
    tl_object *file;
    *out = NULL;
    tl_code rc = tl_kv_open(store, "", (tl_access){.size = TL_HEAD_BYTES}, &file, err);
    if (file) rc = tl_description_blank(arena, format, spec, out, err);
    if (file && !rc) {
        (*out)->generation = file->generation;
        (*out)->file = store;
        rc = tl_arena_check(&(*out)->arena, format->load(*out, file, err), err);
        if (rc == TL_INVALID_ARGUMENT) rc = TL_FAILED_PRECONDITION;
    }
    tl_object_release(file);
    return tl_kv_wrap(store, "", "reading", rc, err);
}

/* The change has happened, so the copies follow even if the work is cancelled now. */
static tl_code follow_change(const tl_kvstore *store, const tl_format *format, tl_error *err)
{
    tl_work *own = tl_work_current(), steady = {.limits = own ? own->limits : (tl_limits){0}};
    tl_work_enter(&steady);
    const tl_code rc = tl_consolidated_refresh(&store, 1, format, err);
    tl_work_enter(own);
    return rc;
}

tl_code tl_metadata_put(const tl_kvstore *store, const tl_format *format, const char *key,
                        const tl_json *value, const tl_generation *if_equal, tl_generation *result,
                        tl_error *err)
{
    TL_TRY(value ? tl_kv_put_json(store, key, value, if_equal, result, err)
                 : tl_kv_put(store, key, NULL, 0, if_equal, result, err));
    if (!result->length) return TL_OK;
    if (!value) cuts++;
    return follow_change(store, format, err);
}

tl_code tl_metadata_commit(tl_update *update, const tl_format *format, const tl_json *value,
                           const tl_generation *if_equal, tl_error *err)
{
    TL_TRY(tl_update_put_json(update, value, if_equal, err));
    return update->result.length ? follow_change(update->store, format, err) : TL_OK;
}
