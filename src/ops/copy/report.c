/* Says what a copy has done. */
#include <inttypes.h>

#include "ops/copy/copy.h"

static tl_code spec_of(tl_copy *c, const tl_item *item, bool finished, const tl_json **out,
                       tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    char *text;
    if (!item->target.array) {
        tl_json *spec = tl_json_edit(arena, c->place.spec);
        if (c->place.format->url_member)
            tl_json_set(arena, spec, c->place.format->url_member, tl_copy_member_name(c, item));
        *out = spec;
        return TL_OK;
    }
    *out = &tl_json_null;
    if (!finished && tl_output_is_draft(&c->place.output)) return TL_OK;
    TL_TRY(tl_array_spec(item->target.array, 0, &text, NULL, err));
    const tl_code rc = tl_json_parse(arena, text, strlen(text), out, err);
    tl_free(text);
    if (rc) return rc;
    tl_json *spec = tl_json_edit(arena, *out);
    tl_json_set(arena, spec, "assume_metadata", finished ? NULL : tl_json_bool(true));
    tl_json_set(arena, spec, "scale_index", NULL);
    if (item->virtual_metadata) tl_json_set(arena, spec, "metadata", NULL);
    if (!finished && !c->place.is_atomic) {
        tl_json *kvstore = tl_json_edit(arena, tl_json_get(spec, "kvstore"));
        tl_json_set_str(arena, kvstore, "path",
                        tl_arena_printf(arena, "%s%s%s", c->place.store->path,
                                        c->place.output.stage, item->folder));
        tl_json_set(arena, spec, "kvstore", kvstore);
    }
    *out = spec;
    return TL_OK;
}

static tl_code add_array(tl_copy *c, const tl_item *item, bool finished, tl_json *arrays,
                         tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const tl_codec *codec = item->target.array ? item->target.description->codec : NULL;
    const int rank = tl_array_rank(item->values);
    const tl_json *spec;
    tl_json *entry = tl_json_object(arena);
    TL_TRY(spec_of(c, item, finished, &spec, err));
    tl_json_set_str(arena, entry, "name", item->name);
    tl_json_set_str(arena, entry, "dtype", item->values->driver->dtype->name);
    tl_json_set(arena, entry, "shape", tl_json_ints(arena, rank, item->values->shape));
    tl_json_set(arena, entry, "chunks",
                item->virtual_chunks
                    ? item->virtual_chunks
                    : tl_json_ints(arena, rank, codec ? codec->leaf->shape : item->values->shape));
    tl_json_set(arena, entry, "shards",
                codec && codec->leaf != codec && !item->virtual_chunks
                    ? tl_json_ints(arena, rank, codec->shape)
                    : &tl_json_null);
    tl_json_set(arena, entry, "spec", spec);
    tl_json_push(arena, arrays, entry);
    if (item->changed)
        tl_copy_warn(c, item,
                     tl_arena_printf(arena, "%" PRId64 " of the values changed to fit %s",
                                     (int64_t)item->changed, item->values->driver->dtype->name));
    return TL_OK;
}

/* An array that an earlier run has sent through temporary files is left to the last step. */
static void add_parts(tl_copy *c, const tl_item *item, tl_json *parts)
{
    tl_arena *arena = &c->base.arena;
    const tl_copy_pass *pass = item->passes;
    for (int64_t i = 0; item->pass_count == 1 && i < pass->count && !arena->failed; i++) {
        tl_box box;
        if (tl_copy_is_done(c, pass->first + i, 1)) continue;
        tl_pass_box(pass, i, &box);
        for (int d = 0; d < box.rank; d++) box.origin[d] += item->values->transform->dims[d].lower;
        tl_json *part = tl_json_object(arena);
        tl_json_set_str(arena, part, "array", item->name);
        tl_json_set(arena, part, "index", tl_json_int(arena, pass->first + i));
        tl_json_set(arena, part, "origin", tl_json_ints(arena, box.rank, box.origin));
        tl_json_set(arena, part, "shape", tl_json_ints(arena, box.rank, box.shape));
        tl_json_push(arena, parts, part);
    }
}

static int64_t absent_bytes(const tl_item *item)
{
    const tl_copy_pass *last = item->passes ? &item->passes[item->pass_count - 1] : NULL;
    int64_t bytes = last && last->hulls ? tl_item_bytes(item, NULL) : 0;
    for (int64_t i = 0; bytes && i < last->count; i++) {
        tl_box box;
        tl_pass_box(last, i, &box);
        bytes = tl_max(bytes - tl_item_bytes(item, &box), 0);
    }
    return bytes;
}

tl_code tl_copy_report(tl_copy *c, bool finished, tl_future *future, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    tl_json *report = tl_json_object(arena), *arrays = tl_json_array(arena),
            *parts = tl_json_array(arena);
    int64_t bytes = 0, absent = 0;
    for (size_t i = 0; i < c->count; i++) {
        tl_item *item = c->items[i];
        if (item->attributes) continue;
        TL_TRY(tl_item_open(c, item, err));
        TL_TRY(tl_item_close(item, add_array(c, item, finished, arrays, err)));
        if (c->step == TL_BEGIN) add_parts(c, item, parts);
        bytes = tl_add_saturated(bytes, tl_item_bytes(item, NULL));
        absent = tl_add_saturated(absent, absent_bytes(item));
    }
    tl_json_set(arena, report, "source", tl_json_or_null(tl_url_to_json(arena, c->source_store)));
    tl_json_set(arena, report, "target", tl_json_or_null(tl_url_to_json(arena, c->place.store)));
    tl_json_set_str(arena, report, "format", c->place.format->short_name);
    tl_json_set(arena, report, "finished", tl_json_bool(finished));
    tl_json_set(arena, report, "resumed", tl_json_bool(c->resumed));
    tl_json_set(arena, report, "bytes", tl_json_int(arena, bytes));
    tl_json_set(arena, report, "bytes_converted", tl_json_int(arena, c->bytes_converted));
    tl_json_set(arena, report, "bytes_moved", tl_json_int(arena, c->bytes_moved));
    if (c->is_virtual)
        tl_json_set(arena, report, "bytes_referenced", tl_json_int(arena, c->bytes_referenced));
    tl_json_set(arena, report, "bytes_absent", tl_json_int(arena, absent));
    tl_json_set(arena, report, "bytes_resumed", tl_json_int(arena, c->bytes_resumed));
    tl_json_set(arena, report, "arrays", arrays);
    if (c->step == TL_BEGIN) tl_json_set(arena, report, "parts", parts);
    if (c->step == TL_BEGIN)
        tl_json_set(arena, report, "claim",
                    c->place.is_atomic ? &tl_json_null
                                       : tl_json_string(arena, c->place.output.owner));
    tl_json_set(arena, report, "warnings", c->warnings);
    return tl_job_report(&c->base, future, report, err);
}
