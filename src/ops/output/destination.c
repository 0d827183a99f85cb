/* Checks and claims the place where a job makes something. */
#include "ops/output/destination.h"

#include "array/engine/chunked.h"
#include "kv/archive.h"
#include "ops/history/history.h"
#include "spec/spec.h"

/* Whether the first `end` bytes of the path end in the suffix. */
static bool ends_in(const char *suffix, const char *path, size_t end)
{
    const size_t size = strlen(suffix);
    return end >= size && memcmp(path + end - size, suffix, size) == 0;
}

bool tl_names_format_only_read(const char *path)
{
    for (tl_formats f = tl_file_formats; *f; f++)
        if (!(*f)->short_name && tl_format_is_named(*f, path, strlen(path))) return true;
    return false;
}

/* The last part of the path may name any format. Failing that, the nearest folder that names a
 * format with groups decides. */
static tl_code format_for(const char *path, const tl_format *usual, const char **driver,
                          tl_error *err)
{
    const size_t length = strlen(path), last = length - tl_ends_with(path, "/");
    if (tl_names_format_only_read(path))
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "The target \"%s\" has the name of a kind of file that is only read. Use "
                       "\"format\", or another name",
                       path);
    for (size_t end = last; end; end--) {
        if (end < last && path[end] != '/') continue;
        size_t stem = end;
        tl_archive_of_path(path, &stem);
        for (const tl_left_out *out = tl_left_out_suffixes; out->suffix; out++)
            if ((out->has_groups || end == last) && ends_in(out->suffix, path, stem))
                return tl_fail(err, TL_UNIMPLEMENTED,
                               "The target's name has \"%s\", but this build lacks the %s format. "
                               "Choose another name, or use \"format\"",
                               out->suffix, out->part);
        const tl_format *format, *named = NULL;
        for (size_t i = 0; (format = tl_written_format(i)); i++)
            if ((format->group_key || stem == (format->create ? last : length)) &&
                (tl_format_is_named(format, path, stem) || tl_format_is_named(format, path, end)) &&
                (!named || format == usual))
                named = format;
        if (!named) continue;
        *driver = named->name;
        return TL_OK;
    }
    *driver = (usual && usual->create ? usual : tl_default_format)->name;
    return TL_OK;
}

/* Names the format, and the archive around it, where only the path implies them. */
static tl_code name_format(tl_arena *arena, const tl_wanted *wanted, const tl_format *usual,
                           tl_context *context, tl_spec **spec, tl_error *err)
{
    tl_json *json = tl_spec_print(arena, *spec), *archive = tl_json_object(arena);
    const tl_json *kvstore = tl_json_get(json, "kvstore");
    const tl_kv_ops *kind;
    TL_TRY(tl_context_of_spec(arena, (*spec)->members, context, &context, err));
    if (kvstore) TL_TRY(tl_detect_target(arena, kvstore, context, &kvstore, err));
    tl_json_set(arena, json, "kvstore", kvstore);
    const char *store = tl_json_get_str(kvstore, "driver");
    if (store && !tl_find_store(store, &kind, NULL) && tl_jobs_of_kind(kind)->only_format)
        usual = tl_jobs_of_kind(kind)->only_format;
    const char *path = tl_json_get_str(kvstore, "path"), *driver = wanted->driver;
    if (!path) path = "";
    if (!driver) driver = tl_json_get_str((*spec)->schema.codec, "driver");
    if (!driver) driver = tl_json_get_str(wanted->codec, "driver");
    if (!driver) TL_TRY(format_for(path, usual, &driver, err));
    tl_json_set_str(arena, json, "driver", driver);
    const tl_kv_ops *implied = tl_archive_of_path(path, &(size_t){strlen(path)});
    if (implied) {
        tl_json_set_str(arena, archive, "driver", implied->name);
        tl_json_set(arena, archive, "base", kvstore);
        tl_json_set(arena, json, "kvstore", archive);
    }
    return tl_spec_parse(arena, json, spec, err);
}

/* A target that names one scale never stands for others, even with "overwrite". */
static tl_code examine_volume(tl_destination *p, tl_error *err)
{
    const tl_volume_jobs *volume = p->jobs->volume;
    const tl_json *info, *scale = volume ? volume->named_scale(p->spec) : NULL;
    if (p->is_atomic || !scale) return TL_OK;
    TL_TRY(tl_kv_get_json(p->arena, p->store, p->format->metadata_key, &info, NULL, err));
    const bool is_all = tl_json_count(tl_json_get(info, volume->scales_member)) == 1 &&
                        volume->has_scale(info, scale);
    p->adds_scale = info && !(p->overwrite && is_all);
    return TL_OK;
}

/* Work that was begun among the target's keys goes on there. */
static tl_code choose_draft(tl_destination *p, tl_error *err)
{
    const tl_history_ops *history = tl_history_of(p->store);
    const bool takes_any_key = !tl_jobs_of_store(p->store)->only_format;
    bool is_among_keys = false;
    if (!history) return TL_OK;
    TL_TRY(tl_kv_wrap(p->store, "", "writing", history->check_writable(p->store->kv, err), err));
    if (takes_any_key) TL_TRY(tl_kv_exists(p->store, TL_CLAIM_KEY, &is_among_keys, err));
    return is_among_keys ? TL_OK : tl_output_use_draft(&p->output, err);
}

static tl_code open_place(tl_destination *p, const char *text, const tl_wanted *wanted,
                          const tl_format *usual, tl_error *err)
{
    const tl_json *json;
    tl_spec *spec;
    if (!*text) return tl_invalid(err, "The target is empty");
    TL_TRY(tl_spec_text(p->arena, text, &json, err));
    TL_TRY(tl_spec_parse(p->arena, json, &spec, err));
    p->may_be_in_database = spec->kind == &tl_auto_kind;
    if (p->may_be_in_database) TL_TRY(name_format(p->arena, wanted, usual, p->context, &spec, err));
    const tl_format *format = p->format = spec->format;
    if (!format || (spec->transform && !tl_transform_is_identity(spec->transform)) ||
        tl_json_get(spec->members, "metadata_key"))
        return tl_invalid(err, "The target must be a whole stored array, under its usual keys");
    if (wanted->driver && !tl_streq(wanted->driver, format->name))
        return tl_invalid(err, "The target names the \"%s\" driver, but the format is \"%s\"",
                          format->name, wanted->driver);
    if (!format->short_name) return tl_invalid(err, "The \"%s\" driver only reads", format->name);
    p->jobs = tl_jobs_of_format(format);
    tl_mode_to_json(p->arena, 0, spec->members);
    TL_TRY(tl_context_of_spec(p->arena, spec->members, p->context, &p->context, err));
    TL_TRY(tl_open_kvstore_member(p->arena, spec, p->context, &p->store, err));
    const tl_format *only = tl_jobs_of_store(p->store)->only_format;
    if (only && format != only)
        return tl_invalid(err, "The \"%s\" store holds only %s, not %s", p->store->kv->ops->name,
                          only->short_name, format->short_name);
    p->spec = tl_spec_print(p->arena, spec);
    p->is_atomic = !format->create || p->store->kv->ops->archive;
    if (!p->is_atomic) TL_TRY(tl_output_open(p->arena, p->store, &p->output, err));
    if (!p->is_atomic) TL_TRY(choose_draft(p, err));
    p->home = p->is_atomic ? p->store : p->output.home;
    p->output.message = wanted->message;
    p->stage = p->is_atomic ? p->store : p->output.store;
    p->output.new_nodes = p->new_nodes;
    return examine_volume(p, err);
}

tl_code tl_destination_open(tl_arena *arena, const char *text, const tl_wanted *wanted,
                            const tl_format *usual, tl_context *context, tl_destination *out,
                            tl_error *err)
{
    *out = (tl_destination){.arena = arena,
                            .context = context,
                            .overwrite = wanted->overwrite,
                            .new_nodes = tl_json_array(arena)};
    return tl_arena_check(arena, open_place(out, text, wanted, usual, err), err);
}

/* Only the last name of the source's path is told, since the log goes wherever the store does. */
void tl_destination_name_version(tl_destination *p, const char *noun, const tl_kvstore *source)
{
    while (source && !*source->path) source = tl_kvstore_base(source);
    const char *path = source ? source->path : "";
    size_t end = strlen(path) - tl_ends_with(path, "/"), start = end;
    while (start && path[start - 1] != '/') start--;
    for (size_t at = start, length; at < end; at += length)
        if (!(length = tl_utf8_length(path + at, end - at))) end = start;
    if (p->output.message) return;
    p->output.message = start < end ? tl_arena_printf(p->arena, "%s of %.*s", noun,
                                                      (int)(end - start), path + start)
                                    : noun;
}

bool tl_destination_is_image(const tl_destination *p)
{
    const char *const *end = p->jobs->images ? p->jobs->images->suffixes : NULL;
    for (; end && *end; end++)
        if (tl_ends_with((p->is_atomic ? tl_kvstore_base(p->store) : p->store)->path, *end))
            return true;
    return false;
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
        *entry = (tl_avoided){.store = source, .next = p->sources};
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
    const tl_volume_jobs *volume = p->jobs->volume;
    const tl_json *all = tl_json_get(info, volume->scales_member),
                  *scale = tl_json_at(all, tl_json_count(all) - 1);
    tl_json *scales = tl_json_array(p->arena), *alone = tl_json_object(p->arena);
    tl_json_push(p->arena, scales, scale);
    tl_json_set(p->arena, alone, volume->scales_member, scales);
    tl_json *entry = tl_json_edit(p->arena, tl_node_entry(p->arena, "", p->format, alone));
    tl_json_set(p->arena, entry, "scale", tl_json_get(scale, volume->name_member));
    return entry;
}

void tl_destination_expect(tl_destination *p, const char *folder, const tl_json *metadata)
{
    tl_json_push(p->arena, p->new_nodes,
                 p->adds_scale ? scale_entry(p, metadata)
                               : tl_node_entry(p->arena, folder, p->format, metadata));
}

static tl_code look_for_file(void *arg, tl_error *err)
{
    tl_destination *p = arg;
    const char *path = p->store->path;
    tl_arena arena = {0};
    const tl_kvstore *file;
    p->is_file = false;
    if (!tl_ends_with(path, "/") || !path[1]) return TL_OK;
    tl_code rc =
        tl_kvstore_at(&arena, p->store, tl_arena_text(&arena, path, strlen(path) - 1), &file, err);
    if (!rc) rc = tl_kv_exists(file, "", &p->is_file, err);
    /* A name such as ".." is a fine folder, but no key. */
    if (rc == TL_INVALID_ARGUMENT || rc == TL_PERMISSION_DENIED) rc = TL_OK;
    return tl_arena_finish(&arena, rc, err);
}

static tl_code inspect_claim(void *arg, tl_error *err)
{
    tl_destination *p = arg;
    TL_TRY(tl_output_inspect(&p->output, err));
    return p->output.is_live && !p->overwrite
               ? tl_output_fail_live(&p->output, "Use \"overwrite\" to take its place", err)
               : TL_OK;
}

/* The first format takes precedence, and is often what an overwrite finds. */
static tl_code probe_first_format(void *arg, tl_error *err)
{
    tl_destination *p = arg;
    p->found = (tl_probe){0};
    return p->overwrite && p->format == tl_folder_formats[0] && tl_kv_is_service(p->store)
               ? tl_probe_path(p->store, (const tl_format *const[]){p->format, NULL}, &p->found,
                               err)
               : TL_OK;
}

static tl_code look_for_database(void *arg, tl_error *err)
{
    tl_destination *p = arg;
    if (p->may_be_in_database) TL_TRY(tl_check_outside_databases(p->store, err));
    p->may_be_in_database = false;
    return TL_OK;
}

tl_code tl_destination_inspect(tl_destination *p, tl_error *err)
{
    return tl_output_run_together(&p->output,
                                  (const tl_step[]){look_for_database, inspect_claim, look_for_file,
                                                    probe_first_format, NULL},
                                  p, err);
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

static tl_code refuse_folder(const tl_kvstore *store, tl_error *err)
{
    for (const tl_kv_ops *const *ops = tl_adapter_stores; *ops && !tl_kvstore_base(store); ops++) {
        for (const char *const *key = (*ops)->markers; key && *key; key++) {
            bool exists;
            const tl_code rc = tl_kv_exists(store, *key, &exists, err);
            if (rc == TL_RESOURCE_EXHAUSTED) return rc;
            if (!exists) continue;
            return tl_fail(err, TL_ALREADY_EXISTS,
                           "%s already exists and has the \"%s\" of the %s store, so it is never "
                           "overwritten. To write into that store, add \"|%s:\" to the target",
                           tl_kv_show(store, "").text, *key, (*ops)->name, (*ops)->name);
        }
    }
    return refuse_foreign(store, "holds files that are no array or group", err);
}

static tl_code holds_only_nodes(tl_destination *p, bool *out, tl_error *err)
{
    tl_kvstore *top;
    int64_t all = 0, owned;
    tl_json *nodes = tl_json_array(p->arena);
    tl_probe root;
    TL_TRY(tl_probe_path(p->store, tl_folder_formats, &root, err));
    TL_TRY(tl_nodes_find(p->arena, p->store, root, nodes, err));
    TL_TRY(tl_nodes_count(p->store, nodes, &owned, err));
    TL_TRY(tl_kvstore_with_path(p->store, "", &top, err));
    const tl_code rc = tl_kv_list(top, "", &(tl_lister){.found = count_key, .arg = &all}, err);
    tl_kvstore_release(top);
    *out = owned && owned == all;
    return rc;
}

static tl_code is_of_format(tl_destination *p, tl_object *file, bool *out, tl_error *err)
{
    char head[TL_HEAD_BYTES];
    const int64_t size = tl_min(file->size, sizeof head);
    if (size) TL_TRY(tl_object_read(file, 0, size, head, err));
    *out = !size || p->format->recognizes((tl_bytes){.data = head, .size = size});
    return TL_OK;
}

static const tl_kvstore *file_of(const tl_destination *p)
{
    return p->store->kv->ops->archive ? tl_kvstore_base(p->store) : p->store;
}

static tl_code examine_file(tl_destination *p, tl_error *err)
{
    const tl_kvstore *store = file_of(p);
    const bool archive = store != p->store;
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
    p->root = *tl_generation_in(file);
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
    const tl_kvstore *file;
    TL_TRY(tl_kvstore_at(p->arena, p->store, tl_arena_text(p->arena, path, strlen(path) - 1), &file,
                         err));
    return refuse_foreign(file, "is a file", err);
}

/* Only an unfinished scale can be replaced, and a new one needs a folder to itself. */
static tl_code examine_scale(tl_destination *p, tl_json *old, tl_error *err)
{
    const tl_json *info, *nodes = p->output.claim.nodes;
    const char *folder, *key = tl_json_get_str(tl_json_at(p->new_nodes, 0), "scale");
    const tl_volume_jobs *volume = p->jobs->volume;
    bool is_claimed = false, is_used = false;
    const tl_kvstore *store;
    TL_TRY(tl_arena_check(p->arena, TL_OK, err));
    TL_TRY(tl_kv_get_json(p->arena, p->store, p->format->metadata_key, &info, NULL, err));
    for (size_t i = 0; i < tl_json_count(nodes); i++) {
        const tl_json *node = tl_json_at(nodes, i),
                      *scale = tl_json_at(
                          tl_json_get(tl_json_get(node, "metadata"), volume->scales_member), 0);
        if (!tl_json_get(node, "scale") || volume->has_scale(info, scale)) continue;
        tl_json_push(p->arena, old, node);
        is_claimed |= tl_streq(tl_json_get_str(node, "scale"), key);
    }
    TL_TRY(volume->folder_of(p->arena, key, &folder, err));
    TL_TRY(tl_subfolder(p->arena, p->store, folder, &store, err));
    if (!is_claimed) TL_TRY(tl_has_keys(store, "", &is_used, err));
    return is_used ? refuse_foreign(store, "is no scale of the volume", err)
                   : tl_arena_check(p->arena, TL_OK, err);
}

/* A search for the nodes below what the root was before the claim, while that is probed again. */
typedef struct guess {
    tl_destination *place;
    tl_probe root;
    tl_json *nodes;
    bool is_complete;
} guess;

static tl_code probe_again(void *arg, tl_error *err)
{
    tl_destination *p = ((guess *)arg)->place;
    TL_TRY(probe_first_format(p, err));
    return p->found.format ? TL_OK : tl_probe_path(p->store, tl_folder_formats, &p->found, err);
}

/* A search that fails is repeated once the root is known. */
static tl_code search_on_guess(void *arg, tl_error *err)
{
    guess *g = arg;
    g->is_complete = g->root.format && !tl_nodes_find(g->place->arena, g->place->store, g->root,
                                                      g->nodes, &(tl_error){0});
    return TL_OK;
}

static tl_code examine_nodes(tl_destination *p, tl_json *old, tl_error *err)
{
    guess g = {.place = p, .nodes = tl_json_array(p->arena)};
    if (p->overwrite && tl_kv_is_service(p->store)) g.root = p->found;
    if (p->output.role)
        TL_TRY(tl_output_run_together(
            &p->output, (const tl_step[]){probe_again, search_on_guess, NULL}, &g, err));
    else if (!p->found.format)
        TL_TRY(tl_probe_path(p->store, tl_folder_formats, &p->found, err));
    const tl_probe found = p->found;
    p->replaces = found.format;
    if (found.format && !p->overwrite)
        return tl_fail(err, TL_ALREADY_EXISTS, "%s at %s. Use \"overwrite\" to replace it",
                       found.format->collection ? "A volume already exists"
                       : found.is_group         ? "There is already a group"
                                                : "There is already an array",
                       tl_kv_show(p->store, "").text);
    /* A service has no links to check before the claim, after which it is examined again. */
    if (found.format && tl_kv_is_service(p->store) && !p->output.role) {
        tl_json_push(p->arena, old,
                     tl_node_entry(p->arena, "", found.format,
                                   found.is_group ? NULL : tl_json_object(p->arena)));
        return TL_OK;
    }
    if (!g.is_complete || g.root.format != found.format || g.root.is_group != found.is_group)
        return tl_nodes_find(p->arena, p->store, found, old, err);
    for (size_t i = 0; i < tl_json_count(g.nodes); i++)
        tl_json_push(p->arena, old, tl_json_at(g.nodes, i));
    return TL_OK;
}

/* Sets `old_nodes`. The new nodes are among them if they may meet chunks that have lost their
 * metadata. */
static tl_code find_old_nodes(tl_destination *p, const tl_json *leftovers, tl_error *err)
{
    tl_output *o = &p->output;
    tl_json *found = tl_json_array(p->arena);
    TL_TRY(p->adds_scale ? examine_scale(p, found, err) : examine_nodes(p, found, err));
    o->old_nodes = tl_nodes_join(p->arena, found, p->adds_scale ? NULL : leftovers);
    if (tl_json_count(o->old_nodes))
        o->old_nodes = tl_nodes_join(p->arena, o->old_nodes, p->new_nodes);
    return tl_arena_check(p->arena, TL_OK, err);
}

bool tl_destination_may_discard(const tl_destination *p)
{
    return p->overwrite || tl_json_get(p->output.claim.work, "outdated");
}

tl_code tl_destination_examine(tl_destination *p, tl_error *err)
{
    if (p->is_atomic) return examine_file(p, err);
    TL_TRY(tl_destination_inspect(p, err));
    return tl_destination_examine_inspected(p, err);
}

tl_code tl_destination_examine_inspected(tl_destination *p, tl_error *err)
{
    const tl_claim *claim = &p->output.claim;
    bool foreign = false;
    if (p->is_file) return refuse_file(p, err);
    TL_TRY(find_old_nodes(p, claim->nodes, err));
    if (claim->work && !tl_destination_may_discard(p))
        return tl_fail(err, TL_ALREADY_EXISTS, "%s %s. Use \"overwrite\" to replace it",
                       tl_kv_show(p->store, "").text,
                       p->adds_scale ? "has an unfinished scale"
                                     : "holds an unfinished copy or save");
    if (!p->adds_scale && !p->replaces && (!claim->json || tl_output_is_draft(&p->output)))
        TL_TRY(tl_has_keys(p->store, "", &foreign, err));
    return foreign ? refuse_folder(p->store, err) : TL_OK;
}

static tl_code check_deletion(const tl_destination *p, tl_error *err)
{
    if (!tl_json_count(p->output.old_nodes)) return TL_OK;
    for (const tl_avoided *source = p->sources; source; source = source->next)
        TL_TRY(tl_check_no_links_into(source->store, p->store, err));
    return tl_nodes_check_inside(p->store, p->output.old_nodes, err);
}

static tl_code clear_in_place(tl_destination *p, const tl_json *leftovers, const tl_json *work,
                              tl_error *err)
{
    tl_output *o = &p->output;
    const bool seemed_empty = !tl_json_count(o->old_nodes);
    tl_code rc = seemed_empty ? TL_OK : tl_check_target_aliases(p, err);
    bool is_source = rc;
    if (!rc && !p->adds_scale) rc = find_old_nodes(p, leftovers, err);
    if (!rc) {
        rc = tl_check_member_aliases(p, err);
        if (!rc && p->check_old_nodes) rc = p->check_old_nodes(p, err);
        is_source = rc;
    }
    if (is_source ? !tl_json_count(leftovers) : rc && seemed_empty)
        tl_claim_delete(o, &(tl_error){0});
    if (rc || tl_json_count(o->old_nodes)) return rc ? rc : tl_output_clear(o, work, err);
    return seemed_empty ? TL_OK : tl_claim_write(o, TL_WRITING, p->new_nodes, work, err);
}

/* Between examining and claiming a whole job may have come and gone. */
tl_code tl_destination_claim(tl_destination *p, const tl_json *work, tl_error *err)
{
    tl_output *o = &p->output;
    if (p->is_atomic) {
        tl_sweep_beside_file(file_of(p));
        const tl_archive_ops *archive = p->store->kv->ops->archive;
        if (archive) TL_TRY(archive->begin(p->store, p->replaces, err));
        p->is_begun = archive;
        return TL_OK;
    }
    const tl_json *leftovers = o->claim.nodes;
    TL_TRY(check_deletion(p, err));
    TL_TRY(tl_output_claim(o, NULL, work, err));
    if (tl_output_is_in_place(o)) return clear_in_place(p, leftovers, work, err);
    const tl_code rc = p->overwrite ? TL_OK : find_old_nodes(p, leftovers, err);
    if (rc) tl_output_update(o, NULL, &(tl_error){0});
    return rc;
}

/* The stage replaces the target as it is now. A new scale is added to a copy of the metadata. */
tl_code tl_destination_seal(tl_destination *p, const tl_json *work, tl_error *err)
{
    tl_output *o = &p->output;
    const tl_json *root = NULL;
    if (p->is_atomic) return TL_OK;
    TL_TRY(tl_output_seal(o, work, err));
    if (tl_output_is_in_place(o)) return TL_OK;
    o->root = p->format->metadata_key;
    for (size_t i = 0; i < p->new_nodes->length; i++) {
        const tl_json *node = tl_json_at(p->new_nodes, i);
        if (!*tl_json_get_str(node, "folder") && tl_json_get(node, "group"))
            o->root = p->format->group_key;
    }
    o->if_equal = &p->root;
    const tl_code rc = tl_read_json(p->arena, p->store, o->root, &root, &p->root, err);
    if (rc && (rc != TL_DATA_LOSS || p->adds_scale)) return rc;
    TL_TRY(find_old_nodes(p, o->claim.nodes, err));
    TL_TRY(tl_nodes_check_inside(p->store, o->old_nodes, err));
    return p->adds_scale && root
               ? tl_kv_put_json(p->stage, o->root, root, NULL, &(tl_generation){0}, err)
               : TL_OK;
}

tl_code tl_destination_finish(tl_destination *p, tl_code code, tl_error *err)
{
    if (p->is_atomic)
        return p->is_begun ? p->store->kv->ops->archive->finish(p->store, code, err) : code;
    return tl_output_end(&p->output, code ? code : tl_output_publish(&p->output, err), err);
}
