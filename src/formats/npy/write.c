/* Streams a view into a new .npy file. */
#include "array/transfer/copy.h"
#include "formats/npy/npy.h"

typedef struct writing {
    const tl_array *source;
    const tl_kvstore *target;
    bool replace;
    tl_step check;
    void *arg;
    tl_arena arena;
    tl_transform *transform;
    tl_box domain;
    tl_writer *writer;
} writing;

static tl_code append(void *arg, tl_bytes run, tl_error *err)
{
    const writing *w = arg;
    return tl_kv_wrap(w->target, "", "writing",
                      w->writer->ops->append(w->writer, run.data, run.size, err), err);
}

static tl_code already_exists(const tl_kvstore *target, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "%s already exists", tl_kv_show(target, "").text);
}

static tl_code write_file(writing *w, tl_flush *flush, tl_error *err)
{
    const tl_kvstore *target = w->target;
    tl_bytes header;
    tl_object *old;
    if (!*target->path || tl_ends_with(target->path, "/"))
        return tl_invalid(err, "%s names a folder, not a .npy file", tl_kv_show(target, "").text);
    TL_TRY(tl_array_require(w->source, TL_READ, err));
    TL_TRY(tl_array_resolve_for_io(w->source, &w->arena, &w->transform, err));
    tl_box_of_domain(w->transform, &w->domain);
    TL_TRY(tl_npy_make_header(&w->arena, w->source->driver->dtype, &w->domain, &header, err));
    TL_TRY(tl_kv_wrap(target, "", "reading", tl_kv_open(target, "", TL_ACCESS_NOTHING, &old, err),
                      err));
    if (old) TL_TRY(tl_arena_adopt(&w->arena, old, tl_object_drop, err));
    if (old && !w->replace) return already_exists(target, err);

    tl_code rc = tl_kv_begin_write(target, "", (tl_write_options){.flush = flush}, &w->writer, err);
    TL_TRY(tl_kv_wrap(target, "", "writing", rc, err));
    TL_TRY(append(w, header, err));
    TL_TRY(tl_array_stream(w->source, append, w, err));
    TL_TRY(w->check(w->arg, err));
    tl_generation result;
    rc = w->writer->ops->commit(w->writer, false, tl_generation_in(old), &result, err);
    TL_TRY(tl_kv_wrap(target, "", "writing", rc, err));
    if (result.length) return TL_OK;
    return old ? tl_fail(err, TL_ABORTED, "Another writer has replaced %s meanwhile",
                         tl_kv_show(target, "").text)
               : already_exists(target, err);
}

tl_code tl_npy_write(const tl_array *source, const tl_kvstore *target, bool replace, tl_step check,
                     void *arg, tl_error *err)
{
    writing w = {
        .source = source, .target = target, .replace = replace, .check = check, .arg = arg};
    tl_flush flush = {0};
    const tl_code rc = write_file(&w, &flush, err);
    if (w.writer) w.writer->ops->destroy(w.writer);

    tl_arena_free(&w.arena);
    return tl_kv_flush(target, &flush, rc, err);
}
