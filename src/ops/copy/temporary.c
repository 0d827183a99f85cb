/* The arrays that lie between the passes of a copy. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "dtype/scalar.h"
#include "ops/copy/copy.h"

#define MARK "whole"

const char *tl_usual_temporary_folder(void)
{
    return getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp";
}

tl_code tl_copy_identify(tl_copy *c, const char *id, tl_error *err)
{
    tl_arena *arena = &c->base.arena;
    const char *folder = c->wanted.temporary;
    const tl_json *json;
    tl_json *normal;
    c->id = id ? id : tl_output_new_id(arena);
    if (!folder && c->place.is_atomic) folder = tl_usual_temporary_folder();
    c->temporary_folder =
        tl_arena_printf(arena, "%s-%s/", folder ? "tensorlith" : TL_WORK_FOLDER "temporary", c->id);
    c->temporary_store = c->place.home;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (!folder) return TL_OK;
    TL_TRY(tl_spec_text(arena, folder, &json, err));
    TL_TRY(tl_kv_spec_normalize(arena, json, NULL, true, &normal, err));
    tl_kvstore *store;
    TL_TRY(tl_kv_spec_open(arena, normal, c->place.context, &store, err));
    c->temporary_store = store;
    return TL_OK;
}

typedef struct name {
    char text[128];
} name;

static name key_of(const tl_copy *c, const tl_copy_pass *pass, const char *rest)
{
    name key;
    snprintf(key.text, sizeof key.text, "%s%" PRId64 "/%s", c->temporary_folder, pass->first, rest);
    return key;
}

tl_code tl_temporary_mark(tl_copy *c, const tl_copy_pass *pass, tl_error *err)
{
    return tl_kv_put(c->temporary_store, key_of(c, pass, MARK).text, "", 0, NULL,
                     &(tl_generation){0}, err);
}

tl_code tl_temporary_is_marked(const tl_copy *c, const tl_copy_pass *pass, bool *out, tl_error *err)
{
    return tl_kv_exists(c->temporary_store, key_of(c, pass, MARK).text, out, err);
}

/* Where all chunks are written, one that is lost cannot pass for the fill value. */
static const char dense_spec[] =
    "{\"fill_missing_data_reads\":false,\"store_data_equal_to_fill_value\":true}";

tl_code tl_temporary_open(tl_copy *c, tl_copy_pass *pass, tl_error *err)
{
    tl_arena *arena = &pass->item->arena;
    const tl_codec *like = pass->item->target.description->codec;
    const char *text = tl_jobs_of_format(tl_default_format)->temporary_spec;
    tl_json *json = tl_json_edit(arena, tl_json_literal(arena, text));
    tl_spec *spec;
    const tl_kvstore *store;
    tl_array *array;
    if (!pass->item->is_sparse)
        tl_json_set_defaults(arena, json, tl_json_literal(arena, dense_spec));
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_spec_parse(arena, json, &spec, err));
    tl_schema schema = tl_schema_empty();
    TL_TRY(tl_schema_of_options(arena,
                                &(tl_open_options){.dtype = like->dtype,
                                                   .shape = pass->item->values->shape,
                                                   .rank = like->rank},
                                &schema, err));
    schema.fill = tl_scalar_spell(arena, like->dtype, like->fill, TL_SPELL_PLAIN);
    schema.layout.rank = like->rank;
    schema.layout.chunks[TL_READ_CHUNK].shape = schema.layout.chunks[TL_WRITE_CHUNK].shape =
        tl_constraints_hard(like->rank, pass->chunk);
    TL_TRY(tl_subfolder(arena, c->temporary_store, key_of(c, pass, "").text, &store, err));
    const tl_chunked_request request = {.format = spec->format,
                                        .formats = tl_folder_formats,
                                        .spec = spec->members,
                                        .schema = &schema,
                                        .kvstore = store,
                                        .context = c->place.context,
                                        .flags = TL_READ | TL_WRITE | TL_ASSUME_METADATA};
    TL_TRY(tl_array_keep(arena, tl_chunked_open(&request, &array, err), &array, err));
    pass->to = pass[1].from = array;
    return tl_arena_check(arena, TL_OK, err);
}

static bool is_mark(void *arg, const char *key)
{
    return tl_ends_with(key, "/" MARK);
}

tl_code tl_temporary_erase(tl_copy *c, const tl_copy_pass *pass, tl_error *err)
{
    const name key = pass ? key_of(c, pass, "") : (name){""};
    const char *prefix = pass ? key.text : c->temporary_folder;
    TL_TRY(tl_kv_erase_if(c->temporary_store, prefix, is_mark, NULL, true, err));
    return tl_erase_all(c->temporary_store, prefix, err);
}

bool tl_pass_is_needed(tl_copy *c, const tl_copy_pass *pass)
{
    for (const tl_copy_pass *later = pass + !tl_pass_is_last(pass);; later++) {
        if (tl_copy_is_done(c, later->first, later->count)) return false;
        if (tl_pass_is_last(later)) return true;
    }
}
