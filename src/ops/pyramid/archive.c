/* A pyramid reads its own levels back, which an unfinished archive does not allow. So it is made in
 * a temporary folder, and its chunks are moved from there. */
#include "ops/copy/copy.h"
#include "ops/pyramid/job.h"
#include "ops/stores.h"
#include "tensorlith/copy.h"

static const char *spec_of(tl_arena *arena, const tl_format *format, const char *folder)
{
    tl_json *spec = tl_json_object(arena), *store = tl_json_object(arena);
    tl_json_set_str(arena, store, "driver", "file");
    tl_json_set_str(arena, store, "path", folder);
    tl_json_set_str(arena, spec, "driver", format->name);
    tl_json_set(arena, spec, "kvstore", store);
    return tl_json_spell(arena, spec);
}

tl_code tl_pyramid_divert(tl_pyramid_job *j, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    j->archive = j->place;
    TL_TRY(tl_destination_avoid(
        &j->archive, "",
        j->root.group ? tl_group_kvstore(j->root.group) : tl_array_kvstore(j->root.array), err));
    j->folder_name = tl_arena_printf(arena, "tensorlith-%s/", tl_output_new_id(arena));
    j->folder_spec =
        spec_of(arena, j->archive.format,
                tl_arena_printf(arena, "%s/%s", tl_usual_temporary_folder(), j->folder_name));
    j->wanted.gathers_chunks = tl_destination_is_image(&j->archive);
    TL_TRY(tl_destination_open(arena, j->folder_spec, &j->wanted, NULL, j->base.context, &j->place,
                               err));
    const char *path = j->place.store->path;
    return tl_kvstore_at(arena, j->place.store,
                         tl_arena_text(arena, path, strlen(path) - strlen(j->folder_name)),
                         &j->temporary, err);
}

tl_code tl_pyramid_check_archive(tl_pyramid_job *j, tl_error *err)
{
    j->archive.new_nodes = j->place.new_nodes;
    TL_TRY(tl_destination_examine(&j->archive, err));
    return tl_labels_protect(&j->archive, err);
}

tl_code tl_pyramid_pack(tl_pyramid_job *j, tl_code code, tl_error *err)
{
    tl_arena *arena = &j->base.arena;
    tl_json *options = tl_json_object(arena);
    tl_json_set_str(arena, options, "format", j->archive.format->short_name);
    tl_json_set(arena, options, "overwrite", tl_json_bool(j->wanted.overwrite));
    tl_json_set(arena, options, "memory", tl_json_get(j->options, "memory"));
    tl_json_set(arena, options, "shards",
                j->wanted.unsharded ? tl_json_get(j->options, "shards") : NULL);
    const char *text = tl_json_spell(arena, options);
    code = tl_arena_check(arena, code, err);
    if (!code)
        code = tl_future_join(tl_copy_async(j->folder_spec, j->target, text, j->base.context), err);
    tl_work steady = {.limits = tl_work_current()->limits}, *own = tl_work_enter(&steady);
    const tl_code erased = tl_erase_all(j->temporary, j->folder_name, code ? &(tl_error){0} : err);
    tl_work_enter(own);
    return code ? code : erased;
}
