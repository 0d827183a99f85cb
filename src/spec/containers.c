/* Opens containers of any format, and the arrays in them. */
#include "spec/containers.h"

#include <errno.h>
#include <stdlib.h>

#include "kv/safe.h"
#include "spec/safe.h"

enum { MOST_NAMED = 6 };

void tl_container_release(void *arg)
{
    tl_container *container = arg;
    if (!container || !tl_unref(&container->refs)) return;
    tl_arena_free(&container->arena);
    free(container);
}

/* Names mislead, and netCDF's two formats share one. NULL if the file is no container. */
static const tl_format *format_by_content(const tl_container *container, tl_bytes head)
{
    if (container->format->recognizes(head)) return container->format;
    if (container->format != tl_container_named_like(container->store->path)) return NULL;
    for (tl_formats f = tl_file_formats; *f; f++)
        if ((*f)->container && (*f)->container->parse && (*f)->recognizes(head) &&
            ((*f)->is_safe || !container->store->kv->safe))
            return *f;
    return NULL;
}

/* A file that is not `required` to be of the format is left alone if it does not start so. */
static tl_code parse_file(tl_container *container, bool required, tl_error *err)
{
    const tl_format *format = container->format;
    const tl_kvstore *store = container->store;
    char head[TL_HEAD_BYTES];
    const tl_access access = {.size = tl_max(format->container->head_bytes, sizeof head)};
    tl_object *file = NULL;
    tl_code rc = *store->path && !tl_ends_with(store->path, "/")
                     ? tl_kv_open(store, "", access, &file, err)
                     : TL_OK;
    const int64_t size = file && !required ? tl_min(file->size, sizeof head) : 0;
    container->generation = *tl_generation_in(file);
    if (size) rc = tl_object_read(file, 0, size, head, err);
    if (!required)
        format = size && !rc ? format_by_content(container, (tl_bytes){head, size}) : NULL;
    /* A file that has the format's name may start with anything, as HDF5's user block does. */
    const bool is_guess = !format && !rc && size == sizeof head &&
                          container->format == tl_container_named_like(store->path);
    if (format) container->format = format;
    if (file && (format || is_guess))
        rc = container->format->container->parse(container, file, err);
    if (is_guess && rc == TL_FAILED_PRECONDITION) rc = TL_OK;
    tl_object_release(file);
    return tl_kv_wrap(store, "", "reading", rc, err);
}

tl_code tl_container_open(tl_arena *arena, const tl_format *format, const tl_kvstore *store,
                          bool required, tl_container **out, tl_error *err)
{
    const tl_container_ops *ops = format->container;
    *out = NULL;
    if (store->kv->safe && !format->is_safe)
        return required ? tl_unsafe(err, "a %s is not among the files that are allowed", ops->noun)
                        : TL_OK;
    tl_container *container = malloc(sizeof *container);
    if (!container) return tl_no_memory(err);
    *container =
        (tl_container){.refs = 1, .format = format, .store = store, .is_required = required};
    TL_TRY(tl_arena_adopt(arena, container, tl_container_release, err));
    TL_TRY(tl_kvstore_keep(&container->arena, store, err));
    const tl_code rc =
        ops->search ? ops->search(container, err) : parse_file(container, required, err);
    const tl_kvstore *file = container->store;
    if (!rc && container->state)
        container->location = file->kv->ops->identify(file->kv, file->path, &container->arena);
    TL_TRY(tl_arena_check(&container->arena, rc, err));
    if (container->state) *out = container;
    if (container->state || !required) return TL_OK;
    tl_error_set(err, TL_NOT_FOUND, "There is no %s at %s", ops->noun, tl_kv_show(store, "").text);
    if (err) err->os_error = ENOENT;
    return TL_NOT_FOUND;
}

const tl_format *tl_container_named_like(const char *path)
{
    for (tl_formats f = tl_file_formats; path && *f; f++)
        if ((*f)->container && !(*f)->container->is_array &&
            tl_format_is_named(*f, path, strlen(path)))
            return *f;
    return NULL;
}

tl_code tl_container_normalize(tl_arena *arena, const tl_format *format, tl_json *spec,
                               tl_error *err)
{
    if (format->normalize) return format->normalize(arena, spec, err);
    return tl_container_normalize_name(arena, format->url_member, spec, err);
}

/* `request` needs no format and no store. */
static tl_code open_member(tl_arena *arena, const tl_container *container, const char *path,
                           tl_chunked_request request, tl_node_kind *kind, tl_array **out,
                           tl_error *err)
{
    const tl_format *format = container->format;
    tl_container_member member = {.file = container->store};
    *out = NULL;
    TL_TRY(tl_description_blank(arena, format, request.spec, &member.description, err));
    member.description->generation = container->generation;
    const tl_code rc = tl_container_describe(container, path, &member, err);
    /* Once `find` has said that it is an array, a failure is in the array's own header. */
    if (rc && member.kind == TL_ARRAY_NODE)
        return tl_kv_wrap(
            member.file, "", "reading",
            tl_wrap(err, rc, "In %s %s", format->url_member, tl_tensor_name_show(path).text), err);
    *kind = member.kind;
    if (rc || member.kind != TL_ARRAY_NODE) return rc;
    if (format->container->open_array)
        return format->container->open_array(container, arena, path, request.schema, out, err);
    tl_json *spec = tl_json_edit(arena, request.spec);
    if (member.path) {
        tl_json_set_str(arena, spec, format->url_member, member.path);
        member.description->spec = tl_json_copy(&member.description->arena, spec, false);
    }
    if (format->normalize) TL_TRY(format->normalize(arena, spec, err));
    request.spec = spec;
    request.format = format;
    request.formats = tl_folder_formats;
    request.kvstore = member.file;
    if (member.file->kv == container->store->kv &&
        tl_streq(member.file->path, container->store->path))
        request.location = container->location;
    request.loaded = member.description;
    return tl_arena_check(arena, tl_open_chunked(arena, &request, out, err), err);
}

tl_code tl_container_find(tl_arena *arena, const tl_container *container, const char *path,
                          const tl_json *members, tl_context *context, tl_node_kind *kind,
                          tl_array **out, tl_error *err)
{
    tl_json *spec = tl_json_edit(arena, members);
    tl_json_set(arena, spec, container->format->url_member, tl_tensor_name_to_json(arena, path));
    const tl_chunked_request request = {
        .spec = spec, .schema = &tl_any_schema, .context = context, .flags = TL_READ | TL_OPEN};
    return open_member(arena, container, path, request, kind, out, err);
}

static tl_code fail_group(tl_arena *arena, const tl_container *container, const char *folder,
                          tl_error *err)
{
    const char *noun = container->format->url_member;
    tl_key_list list;
    tl_builder names = {0};
    TL_TRY(container->format->container->list(container, arena, folder, &list, err));
    tl_builder_printf(&names,
                      list.count ? "Open it as a group, or name one of its %ss: " : "It has no %ss",
                      noun);
    for (size_t i = 0; i < list.count && i < MOST_NAMED; i++)
        tl_builder_printf(
            &names, "%s%s", i ? ", " : "",
            tl_tensor_name_show(tl_arena_printf(arena, "%s%s", folder, list.keys[i])).text);
    if (list.count > MOST_NAMED)
        tl_builder_printf(&names, " and %zu more", list.count - MOST_NAMED);
    return tl_fail(err, TL_FAILED_PRECONDITION, "%s%s%s is a group, not an array. %s",
                   *folder ? tl_tensor_name_show(folder).text : "", *folder ? " in " : "",
                   tl_kv_show(container->store, "").text, tl_builder_keep(&names, arena));
}

static tl_code fail_absent(tl_arena *arena, const tl_container *container, const char *path,
                           tl_error *err)
{
    tl_guess guess = {.typed = path};
    tl_key_list list;
    TL_TRY(container->format->container->list(container, arena, "", &list, err));
    for (size_t i = 0; i < list.count; i++) tl_guess_offer(&guess, list.keys[i]);
    return tl_fail(err, TL_NOT_FOUND, "There is no %s %s in %s%s%s%s",
                   container->format->url_member, tl_tensor_name_show(path).text,
                   tl_kv_show(container->store, "").text, guess.best ? ". Did you mean " : "",
                   guess.best ? tl_tensor_name_show(guess.best).text : "", guess.best ? "?" : "");
}

tl_code tl_open_contained(tl_arena *arena, const tl_chunked_request *request, tl_array **out,
                          tl_error *err)
{
    const tl_format *format = request->format;
    const tl_json *given = tl_json_get(request->spec, format->url_member);
    tl_container *container;
    tl_node_kind kind = TL_NO_NODE;
    if (format->container->is_array) return tl_open_chunked(arena, request, out, err);
    if (request->flags & (TL_WRITE | TL_CREATE))
        return tl_invalid(err, "The \"%s\" driver only reads", format->name);
    TL_TRY(tl_container_open(arena, format, request->kvstore, true, &container, err));
    if (!given) return fail_group(arena, container, "", err);
    const char *path = tl_tensor_name_from_json(arena, given);
    TL_TRY(open_member(arena, container, path, *request, &kind, out, err));
    if (kind == TL_GROUP_NODE)
        return fail_group(arena, container, tl_arena_printf(arena, "%s/", path), err);
    return kind ? TL_OK : fail_absent(arena, container, path, err);
}
