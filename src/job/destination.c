/* Checks and claims the place where a job makes something. */
#include "job/destination.h"

#include <inttypes.h>

#include "array/chunked.h"
#include "base/os.h"
#include "format/formats.h"
#include "format/precomputed.h"
#include "kv/zip.h"

enum { CLAIM_VERSION = 1 };

static bool has_suffix(const char *path, size_t end, const char *suffix)
{
    const size_t size = strlen(suffix);
    if (end && path[end - 1] == '/') end--;
    return end >= size && memcmp(path + end - size, suffix, size) == 0;
}

static const char *driver_for(const char *path, const tl_format *usual)
{
    if (tl_ends_with(path, ".npy")) return "npy";
    if (tl_ends_with(path, ".safetensors")) return "safetensors";
    if (has_suffix(path, strlen(path), ".precomputed")) return tl_precomputed.name;
    /* The nearest folder that names a format decides, as in "volume.n5/s0". */
    for (size_t end = strlen(path); end; end--) {
        if (path[end] && path[end] != '/') continue;
        if (has_suffix(path, end, ".n5") || has_suffix(path, end, ".n5.zip")) return tl_n5.name;
        if (has_suffix(path, end, ".zarr") || has_suffix(path, end, ".zarr.zip"))
            return usual == &tl_zarr2 ? usual->name : tl_zarr3.name;
    }
    return usual && usual->create ? usual->name : tl_zarr3.name;
}

/* Names the format, and the archive around it, where only the path implies them. */
static tl_code name_format(tl_arena *arena, const tl_wanted *wanted, const tl_format *usual,
                           tl_spec **spec, tl_error *err)
{
    tl_json *json = tl_spec_print(arena, *spec), *archive = tl_json_object(arena);
    const tl_json *kvstore = tl_json_get(json, "kvstore");
    const char *path = tl_json_get_str(kvstore, "path"), *driver = wanted->driver;
    if (!path) path = "";
    if (!driver) driver = tl_json_get_str((*spec)->schema.codec, "driver");
    if (!driver) driver = tl_json_get_str(wanted->codec, "driver");
    tl_json_set_str(arena, json, "driver", driver ? driver : driver_for(path, usual));
    tl_json_set_str(arena, archive, "driver", tl_zip_store.name);
    tl_json_set(arena, archive, "base", kvstore);
    if (tl_ends_with(path, ".zip")) tl_json_set(arena, json, "kvstore", archive);
    return tl_spec_parse(arena, json, spec, err);
}

/* Whether the volume has a scale that agrees with `wanted` in its key, or lacking one, in its
 * resolution. */
static bool has_scale(const tl_json *info, const tl_json *wanted)
{
    const tl_json *scales = tl_json_get(info, "scales");
    const char *member = tl_json_get(wanted, "key") ? "key" : "resolution";
    for (size_t i = 0; i < tl_json_count(scales); i++)
        if (tl_json_equal(tl_json_get(tl_json_at(scales, i), member), tl_json_get(wanted, member)))
            return true;
    return false;
}

/* A target that names one scale never stands for others, even with "overwrite". */
static tl_code examine_volume(tl_destination *p, const tl_json *scale, tl_error *err)
{
    const tl_json *info;
    if (p->is_atomic || (!tl_json_get(scale, "key") && !tl_json_get(scale, "resolution")))
        return TL_OK;
    TL_TRY(tl_kv_get_json(p->arena, p->store, p->format->metadata_key, &info, NULL, err));
    const bool is_all = tl_json_count(tl_json_get(info, "scales")) == 1 && has_scale(info, scale);
    p->adds_scale = info && !(p->overwrite && is_all);
    return TL_OK;
}

static tl_code open_place(tl_destination *p, const char *text, const tl_wanted *wanted,
                          const tl_format *usual, tl_error *err)
{
    const tl_json *json;
    tl_spec *spec;
    if (!*text) return tl_invalid(err, "The target is empty");
    TL_TRY(tl_spec_text(p->arena, text, &json, err));
    TL_TRY(tl_spec_parse(p->arena, json, &spec, err));
    if (spec->kind == &tl_auto_kind) TL_TRY(name_format(p->arena, wanted, usual, &spec, err));
    const tl_format *format = p->format = spec->format;
    if (!format || (spec->transform && !tl_transform_is_identity(spec->transform)) ||
        tl_json_get(spec->members, "metadata_key"))
        return tl_invalid(err, "The target must be a whole stored array, under its usual keys");
    if (wanted->driver && !tl_streq(wanted->driver, format->name))
        return tl_invalid(err, "The target names the \"%s\" driver, but the format is \"%s\"",
                          format->name, wanted->driver);
    if (!format->create && tl_name_index(TL_NAMES("npy", "safetensors"), format->name) < 0)
        return tl_invalid(err, "The \"%s\" driver only reads", format->name);
    tl_mode_to_json(p->arena, 0, spec->members);
    TL_TRY(tl_context_of_spec(p->arena, spec->members, p->context, &p->context, err));
    TL_TRY(tl_open_kvstore_member(p->arena, spec, p->context, &p->store, err));
    p->spec = tl_spec_print(p->arena, spec);
    p->is_atomic = !format->create || p->store->kv->ops == &tl_zip_store;
    return examine_volume(p, tl_json_get(spec->members, "scale_metadata"), err);
}

tl_code tl_destination_open(tl_arena *arena, const char *text, const tl_wanted *wanted,
                            const tl_format *usual, tl_context *context, tl_destination *out,
                            tl_error *err)
{
    *out = (tl_destination){arena, context, .overwrite = wanted->overwrite,
                            .new_nodes = tl_json_array(arena), .old_nodes = tl_json_array(arena)};
    return tl_arena_check(arena, open_place(out, text, wanted, usual, err), err);
}

void tl_destination_prefer(tl_destination *p, const char *member, const char *key,
                           const char *value)
{
    tl_json *spec = tl_json_edit(p->arena, p->spec),
            *object = tl_json_edit(p->arena, tl_json_get(spec, member));
    if (!tl_json_get(object, key)) tl_json_set_str(p->arena, object, key, value);
    tl_json_set(p->arena, spec, member, object);
    p->spec = spec;
}

tl_code tl_destination_avoid(tl_destination *p, const char *folder, const tl_kvstore *source,
                             tl_error *err)
{
    const tl_kvstore *store = p->store;
    bool overlap = false;
    if (p->format->create) TL_TRY(tl_subfolder(p->arena, store, folder, &store, err));
    if (source && !*folder && !p->adds_scale) {
        tl_avoided *entry = tl_arena_zeroed(p->arena, sizeof *entry);
        if (!entry) return tl_no_memory(err);
        *entry = (tl_avoided){source, p->sources};
        p->sources = entry;
    }
    /* A new scale has a folder of its own. */
    if (source && !p->adds_scale) TL_TRY(tl_stores_overlap(store, source, &overlap, err));
    return overlap ? tl_invalid(err, "The target, %s, overlaps the source, %s",
                                tl_kv_show(store, "").text, tl_kv_show(source, "").text)
                   : TL_OK;
}

/* The new scale is the last of the volume's. */
static const tl_json *scale_entry(const tl_destination *p, const tl_json *info)
{
    const tl_json *all = tl_json_get(info, "scales"),
                  *scale = tl_json_at(all, tl_json_count(all) - 1);
    tl_json *scales = tl_json_array(p->arena), *alone = tl_json_object(p->arena);
    tl_json_push(p->arena, scales, scale);
    tl_json_set(p->arena, alone, "scales", scales);
    tl_json *entry = tl_json_edit(p->arena, tl_node_entry(p->arena, "", p->format, alone));
    tl_json_set(p->arena, entry, "scale", tl_json_get(scale, "key"));
    return entry;
}

void tl_destination_expect(tl_destination *p, const char *folder, const tl_json *metadata)
{
    tl_json_push(p->arena, p->new_nodes,
                 p->adds_scale ? scale_entry(p, metadata)
                               : tl_node_entry(p->arena, folder, p->format, metadata));
}

tl_code tl_destination_read_claim(tl_destination *p, tl_error *err)
{
    int64_t version = 0;
    if (p->is_atomic) return TL_OK;
    TL_TRY(tl_kv_get_json(p->arena, p->store, TL_CLAIM_KEY, &p->claim, &p->generation, err));
    tl_json_to_int(tl_json_get(p->claim, "version"), &version);
    if (!p->claim || version == CLAIM_VERSION) return TL_OK;
    return tl_fail(err, version > CLAIM_VERSION ? TL_FAILED_PRECONDITION : TL_DATA_LOSS, "%s %s",
                   tl_kv_show(p->store, TL_CLAIM_KEY).text,
                   version > CLAIM_VERSION ? "was written by a newer tensorlith" : "is damaged");
}

static tl_code count_key(void *count, const char *key, tl_error *err)
{
    ++*(int64_t *)count;
    return TL_OK;
}

static tl_code refuse_foreign(const tl_kvstore *store, const char *what, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "%s already exists and %s, so it is never overwritten",
                   tl_kv_show(store, "").text, what);
}

static tl_code holds_only_nodes(tl_destination *p, bool *out, tl_error *err)
{
    tl_kvstore *top;
    int64_t all = 0, owned;
    tl_json *nodes = tl_json_array(p->arena);
    TL_TRY(tl_nodes_find(p->arena, p->store, nodes, err));
    TL_TRY(tl_nodes_count(p->store, nodes, &owned, err));
    TL_TRY(tl_kvstore_with_path(p->store, "", &top, err));
    const tl_code rc = tl_kv_list(top, "", &(tl_lister){count_key, &all, false}, err);
    tl_kvstore_release(top);
    *out = owned && owned == all;
    return rc;
}

static tl_code is_of_format(tl_destination *p, tl_object *file, bool *out, tl_error *err)
{
    char head[TL_HEAD_BYTES];
    const int64_t size = tl_min(file->size, sizeof head);
    if (size) TL_TRY(tl_object_read(file, 0, size, head, err));
    *out = !size || p->format->recognizes((tl_bytes){head, size});
    return TL_OK;
}

static tl_code survey_file(tl_destination *p, tl_error *err)
{
    const bool archive = p->store->kv->ops == &tl_zip_store;
    const tl_kvstore *store = archive ? tl_kvstore_base(p->store) : p->store;
    const tl_kvstore *folder;
    tl_object *file;
    bool found, ours = false;
    if (!*store->path || tl_ends_with(store->path, "/"))
        return tl_invalid(err, "%s names a folder, not a file", tl_kv_show(store, "").text);
    TL_TRY(tl_subfolder(p->arena, store, "/", &folder, err));
    TL_TRY(tl_has_keys(folder, "", &found, err));
    if (found) return refuse_foreign(store, "is a folder", err);
    tl_code rc = tl_kv_open(store, "", (tl_access){.size = TL_HEAD_BYTES}, &file, err);
    p->replaces = file;
    if (file && p->overwrite)
        rc = archive ? holds_only_nodes(p, &ours, err) : is_of_format(p, file, &ours, err);
    tl_object_release(file);
    if (rc || !p->replaces || ours) return tl_kv_wrap(store, "", "reading", rc, err);
    if (p->overwrite) return refuse_foreign(store, "holds something else", err);
    return tl_fail(err, TL_ALREADY_EXISTS, "%s already exists. Use \"overwrite\" to replace it",
                   tl_kv_show(store, "").text);
}

static tl_code refuse_file(tl_destination *p, tl_error *err)
{
    const char *path = p->store->path;
    tl_kvstore *file;
    bool exists;
    if (!tl_ends_with(path, "/") || !path[1]) return TL_OK;
    TL_TRY(tl_kvstore_with_path(p->store, tl_arena_text(p->arena, path, strlen(path) - 1), &file,
                                err));
    tl_code rc = tl_kv_exists(file, "", &exists, err);
    /* A name such as ".." is a fine folder, but no key. */
    if (rc == TL_INVALID_ARGUMENT || rc == TL_PERMISSION_DENIED) rc = TL_OK;
    if (exists) rc = refuse_foreign(file, "is a file", err);
    tl_kvstore_release(file);
    return rc;
}

static void push_all(tl_arena *arena, tl_json *list, const tl_json *more)
{
    for (size_t i = 0; i < tl_json_count(more); i++) tl_json_push(arena, list, tl_json_at(more, i));
}

/* Only an unfinished scale can be replaced, and a new one needs a folder to itself. */
static tl_code survey_scale(tl_destination *p, tl_error *err)
{
    const tl_json *info, *nodes = tl_json_get(p->claim, "nodes");
    const char *key = tl_json_get_str(tl_json_at(p->new_nodes, 0), "scale");
    char folder[TL_MAX_SCALE_FOLDER];
    bool is_claimed = false, is_used = false;
    const tl_kvstore *store;
    TL_TRY(tl_arena_check(p->arena, TL_OK, err));
    if (tl_json_get(p->claim, "work") && !p->overwrite)
        return tl_fail(err, TL_ALREADY_EXISTS,
                       "%s has an unfinished scale. Use \"overwrite\" to replace that",
                       tl_kv_show(p->store, "").text);
    TL_TRY(tl_kv_get_json(p->arena, p->store, p->format->metadata_key, &info, NULL, err));
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        const tl_json *node = tl_json_at(nodes, i),
                      *scale = tl_json_at(tl_json_get(tl_json_get(node, "metadata"), "scales"), 0);
        if (!tl_json_get(node, "scale") || has_scale(info, scale)) continue;
        tl_json_push(p->arena, p->old_nodes, node);
        is_claimed |= tl_streq(tl_json_get_str(node, "scale"), key);
    }
    TL_TRY(tl_scale_folder(key, folder, err));
    TL_TRY(tl_subfolder(p->arena, p->store, folder, &store, err));
    if (!is_claimed) TL_TRY(tl_has_keys(store, "", &is_used, err));
    return is_used ? refuse_foreign(store, "is no scale of the volume", err)
                   : tl_arena_check(p->arena, TL_OK, err);
}

tl_code tl_destination_survey(tl_destination *p, tl_error *err)
{
    tl_survey found;
    bool foreign = false;
    if (p->is_atomic) return survey_file(p, err);
    TL_TRY(refuse_file(p, err));
    TL_TRY(tl_destination_read_claim(p, err));
    /* A job may survey more than once. */
    p->old_nodes = tl_json_array(p->arena);
    if (p->adds_scale) return survey_scale(p, err);
    TL_TRY(tl_survey_path(p->store, tl_folder_formats, &found, err));
    p->replaces = found.format;
    if (found.format && !p->overwrite)
        return tl_fail(err, TL_ALREADY_EXISTS, "%s at %s. Use \"overwrite\" to replace it",
                       found.format->collection ? "A volume already exists"
                       : found.is_group         ? "There is already a group"
                                                : "There is already an array",
                       tl_kv_show(p->store, "").text);
    if (tl_json_get(p->claim, "work") && !p->overwrite)
        return tl_fail(err, TL_ALREADY_EXISTS,
                       "%s holds an unfinished copy. Use \"overwrite\" to replace it",
                       tl_kv_show(p->store, "").text);
    if (found.format) TL_TRY(tl_nodes_find(p->arena, p->store, p->old_nodes, err));
    push_all(p->arena, p->old_nodes, tl_json_get(p->claim, "nodes"));
    if (!found.format && !p->claim) TL_TRY(tl_has_keys(p->store, "", &foreign, err));
    return foreign ? refuse_foreign(p->store, "holds files that are no array or group", err)
                   : tl_arena_check(p->arena, TL_OK, err);
}

static tl_code write_claim(tl_destination *p, const tl_json *nodes, const tl_json *work,
                           tl_error *err)
{
    tl_json *claim = tl_json_object(p->arena);
    tl_generation result;
    tl_json_set(p->arena, claim, "version", tl_json_int(p->arena, CLAIM_VERSION));
    /* Object stores give equal values equal generations. */
    tl_json_set(p->arena, claim, "nonce", tl_json_uint(p->arena, tl_os_random()));
    tl_json_set(p->arena, claim, "nodes", nodes);
    tl_json_set(p->arena, claim, "work", work);
    TL_TRY(tl_arena_check(p->arena, TL_OK, err));
    TL_TRY(tl_kv_put_json(p->store, TL_CLAIM_KEY, claim, &p->generation, &result, err));
    if (!result.length)
        return tl_fail(err, TL_ABORTED, "Another job is writing to %s, or has finished it",
                       tl_kv_show(p->store, "").text);
    p->claim = claim;
    p->generation = result;
    return TL_OK;
}

static bool is_not_claim(void *arg, const char *key)
{
    return !tl_streq(key, TL_CLAIM_KEY);
}

/* The claim names the old nodes before they lose their metadata, and the new ones, which may meet
 * chunks that have lost theirs. */
static tl_code clear(tl_destination *p, tl_error *err)
{
    push_all(p->arena, p->old_nodes, p->new_nodes);
    TL_TRY(tl_arena_check(p->arena, TL_OK, err));
    for (const tl_avoided *source = p->sources; source; source = source->next)
        TL_TRY(tl_check_no_links_into(source->store, p->store, err));
    TL_TRY(tl_nodes_check_inside(p->store, p->old_nodes, err));
    TL_TRY(write_claim(p, p->old_nodes, NULL, err));
    TL_TRY(tl_nodes_erase(p->store, p->old_nodes, err));
    return tl_kv_erase_if(p->store, TL_WORK_FOLDER, is_not_claim, NULL, true, err);
}

tl_code tl_destination_claim(tl_destination *p, const tl_json *work, tl_error *err)
{
    if (p->claim) tl_sweep_folder(p->store, "");
    if (p->is_atomic) TL_TRY(tl_zip_begin(p->store, p->replaces, err));
    if (!p->is_atomic && tl_json_count(p->old_nodes)) TL_TRY(clear(p, err));
    if (!p->is_atomic) TL_TRY(write_claim(p, p->new_nodes, work, err));
    p->is_claimed = true;
    return TL_OK;
}

tl_code tl_destination_update(tl_destination *p, const tl_json *work, tl_error *err)
{
    return p->is_atomic ? TL_OK : write_claim(p, p->new_nodes, work, err);
}

tl_code tl_destination_finish(tl_destination *p, tl_code code, tl_error *err)
{
    if (p->is_atomic) return p->is_claimed ? tl_zip_finish(p->store, code, err) : code;
    if (code) return code;
    TL_TRY(tl_kv_erase_if(p->store, TL_WORK_FOLDER, is_not_claim, NULL, true, err));
    return tl_erase_all(p->store, TL_WORK_FOLDER, err);
}
