/* What an open group does: finding, listing and creating members, and its attributes. */
#include <stdlib.h>

#include "array/engine/attributes.h"
#include "array/engine/chunked.h"
#include "group/concat/concat.h"
#include "kv/pages.h"
#include "spec/containers.h"
#include "spec/safe.h"

typedef struct request {
    tl_arena arena;
    tl_group *group;
    const tl_format *format;
    const char *name;
    const char *folder; /* Of that member, in the catalog. */
    tl_spec *spec;      /* Of an array. */
    tl_attribute_change change;
    tl_operation operation;
} request;

static void free_request(void *arg)
{
    request *r = arg;
    tl_group_release(r->group);
    tl_arena_free(&r->arena);
    free(r);
}

static request *new_request(const tl_group *group, const char *name)
{
    request *r = calloc(1, sizeof *r);
    if (!r) return NULL;
    r->group = tl_group_retain(group);
    r->format = group->catalog->format;
    r->name = tl_arena_copy(&r->arena, name ? name : "");
    r->folder = tl_arena_join(&r->arena, group->folder, r->name, *r->name ? "/" : "");
    return r;
}

static tl_code run(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    return tl_arena_check(&r->arena, r->operation(r, future, err), err);
}

/* Takes over `r`, whose preparation had the outcome `code`. */
static tl_future *start(request *r, tl_operation operation, tl_code code, tl_error *err)
{
    if (!r) return tl_future_no_memory();
    r->operation = operation;
    /* A container has its headers in memory, so a hand-off would cost more than the work. */
    const bool quick = r->group->catalog->container || r->group->catalog->joined;
    tl_transaction *transaction = r->group->transaction;
    if (!tl_arena_check(&r->arena, code, err))
        return (quick ? tl_future_start_here : tl_future_start)(
            tl_transaction_bind(transaction, tl_future_create_light(run, free_request, r)));
    free_request(r);
    return tl_future_failed(err);
}

static tl_future *start_plain(const tl_group *group, const char *name, tl_operation operation)
{
    tl_error err;
    return start(new_request(group, name), operation, TL_OK, &err);
}

static tl_code require_writable(const request *r, tl_error *err)
{
    return r->group->flags & TL_WRITE ? TL_OK
                                      : tl_invalid(err, "The group at %s was opened read-only",
                                                   tl_kv_show(r->group->store, "").text);
}

static tl_code check_name(const request *r, tl_error *err)
{
    return tl_is_member_name(r->format, r->name)
               ? TL_OK
               : tl_invalid(err, "\"%s\" cannot be the name of a group's member", r->name);
}

/* The store of the member whose name is the first `length` bytes of the request's. */
static tl_code store_of(request *r, size_t length, tl_kvstore **out, tl_error *err)
{
    const char *path =
        tl_arena_printf(&r->arena, "%s%.*s/", r->group->store->path, (int)length, r->name);
    TL_TRY(tl_arena_check(&r->arena, TL_OK, err));
    TL_TRY(tl_kvstore_with_path(r->group->store, path, out, err));
    tl_code rc = tl_kvstore_keep(&r->arena, *out, err);
    tl_kvstore_release(*out);
    return rc;
}

static void release_member(void *arg)
{
    tl_member *member = arg;
    tl_array_release(member->array);
    tl_group_release(member->group);
    free(member);
}

static tl_code deliver(const request *r, tl_future *future, tl_node_kind kind,
                       const tl_array *array, tl_error *err)
{
    tl_member *member = calloc(1, sizeof *member);
    if (!member) return tl_no_memory(err);
    tl_future_set_value(future, TL_RESULT_MEMBER, member, release_member);
    if (kind == TL_ARRAY_NODE && r->group->transaction != array->transaction)
        return tl_array_with_transaction(array, r->group->transaction, &member->array, err);
    if (kind == TL_ARRAY_NODE) member->array = tl_array_retain(array);
    return kind == TL_GROUP_NODE ? tl_group_at(r->group, r->folder, &member->group, err) : TL_OK;
}

/* ---- Arrays ---- */

static tl_code parse_array_spec(request *r, const tl_json *given, tl_error *err)
{
    tl_arena *arena = &r->arena;
    if (given && given->kind != TL_JSON_OBJECT) return tl_json_expected(given, "object", err);
    tl_json *json = tl_json_edit(arena, given);
    if (!tl_json_get(json, "driver")) tl_json_set_str(arena, json, "driver", r->format->name);
    tl_json_set_defaults(arena, json, r->group->members);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_spec_parse(arena, json, &r->spec, err));
    if (r->spec->format == r->format && !tl_json_get(json, "kvstore") &&
        !tl_json_get(json, "metadata_key") &&
        (!r->spec->transform || tl_transform_is_identity(r->spec->transform)))
        return TL_OK;
    return tl_invalid(err,
                      "An array in this group has the \"%s\" driver, and no \"kvstore\", "
                      "\"metadata_key\" or \"transform\" of its own",
                      r->format->name);
}

static tl_code open_array(request *r, unsigned flags, const tl_json *stored, tl_array **out,
                          tl_error *err)
{
    tl_chunked_request opening = {.format = r->format,
                                  .formats = tl_folder_formats,
                                  .spec = r->spec->members,
                                  .schema = &r->spec->schema,
                                  .flags = flags | TL_OWN_DEFAULTS,
                                  .stored = stored,
                                  .stored_at = tl_catalog_time(r->group->catalog)};
    tl_kvstore *store;
    TL_TRY(store_of(r, strlen(r->name), &store, err));
    TL_TRY(
        tl_context_of_spec(&r->arena, r->spec->members, r->group->context, &opening.context, err));
    opening.kvstore = store;
    return tl_open_chunked(&r->arena, &opening, out, err);
}

/* Names that cannot be labels, such as repeated ones, are passed over. */
static tl_code take_labels(request *r, const tl_json *attributes, tl_array **array, tl_error *err)
{
    tl_transform *t = (*array)->transform;
    const tl_json *names = tl_json_get(attributes, r->format->labels_attribute);
    if (!tl_json_is(names, TL_JSON_ARRAY) || names->length != (size_t)t->input_rank) return TL_OK;
    tl_dim dims[TL_MAX_RANK];
    for (int d = 0; d < t->input_rank; d++) {
        dims[d] = t->dims[d];
        dims[d].label = tl_json_str(tl_json_at(names, (size_t)d));
        if (!dims[d].label) return TL_OK;
    }
    if (tl_check_labels(t->input_rank, dims, NULL)) return TL_OK;
    TL_TRY(tl_transform_keep(&r->arena, tl_transform_with_dims(t, dims, &t, err), &t, err));
    return tl_array_keep(&r->arena, tl_array_with_transform(*array, t, array, err), array, err);
}

static tl_code store_labels(request *r, const tl_array *array, tl_error *err)
{
    const tl_transform *t = array->transform;
    tl_json *names = tl_json_array(&r->arena), *set = tl_json_object(&r->arena);
    for (int d = 0; d < t->input_rank; d++) {
        if (!*t->dims[d].label) return TL_OK;
        tl_json_push(&r->arena, names, tl_json_string(&r->arena, t->dims[d].label));
    }
    tl_json_set(&r->arena, set, r->format->labels_attribute, names);
    const tl_json *all;
    TL_TRY(tl_arena_check(&r->arena, TL_OK, err));
    return tl_attributes_update(&r->arena, array->driver->kvstore, r->format,
                                (tl_attribute_change){set, NULL}, &all, err);
}

/* ---- The operations ---- */

/* The path of the request's member, or without a name, of its group. */
static const char *path_in_container(request *r)
{
    return tl_arena_text(&r->arena, r->folder, strlen(r->folder) - (*r->folder != '\0'));
}

static const tl_joined_node *joined_node(request *r)
{
    return tl_joined_find(r->group->catalog->joined, path_in_container(r));
}

/* The request's arena holds an array. */
static tl_code find(request *r, tl_node_kind *kind, tl_array **array, tl_error *err)
{
    tl_catalog *catalog = r->group->catalog;
    const tl_json *stored = NULL, *attributes;
    *kind = TL_NO_NODE;
    *array = NULL;
    if (catalog->container)
        return tl_container_find(&r->arena, catalog->container,
                                 tl_arena_join(&r->arena, r->group->folder, r->name, ""),
                                 r->group->members, r->group->context, kind, array, err);
    if (catalog->joined) {
        const tl_joined_node *node = *r->name ? joined_node(r) : NULL;
        if (node) *kind = node->is_group ? TL_GROUP_NODE : TL_ARRAY_NODE;
        return *kind == TL_ARRAY_NODE
                   ? tl_joined_array(&r->arena, catalog->joined, node, array, err)
                   : TL_OK;
    }
    if (tl_is_member_name(r->format, r->name))
        TL_TRY(tl_catalog_find(catalog, &r->arena, r->folder, kind, &stored, err));
    if (*kind != TL_ARRAY_NODE) return TL_OK;
    TL_TRY(parse_array_spec(r, NULL, err));
    TL_TRY(open_array(r, (r->group->flags & (TL_READ | TL_WRITE)) | TL_OPEN, stored, array, err));
    if (!r->format->labels_attribute) return TL_OK;
    TL_TRY(
        tl_catalog_get(catalog, &r->arena, r->folder, r->format->attributes_key, &attributes, err));
    return take_labels(r, attributes, array, err);
}

static tl_code run_find(void *arg, tl_future *future, tl_error *err)
{
    tl_node_kind kind;
    tl_array *array;
    TL_TRY(find(arg, &kind, &array, err));
    return deliver(arg, future, kind, array, err);
}

/* The arena holds it. */
static tl_code request_in(tl_arena *arena, const tl_group *group, const char *name, request **out,
                          tl_error *err)
{
    if (!(*out = new_request(group, name))) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, *out, free_request, err));
    return tl_arena_check(&(*out)->arena, TL_OK, err);
}

tl_code tl_group_find_here(tl_arena *arena, const tl_group *group, const char *name, tl_member *out,
                           tl_error *err)
{
    request *r;
    tl_node_kind kind;
    *out = (tl_member){0};
    TL_TRY(request_in(arena, group, name, &r, err));
    TL_TRY(tl_arena_check(&r->arena, find(r, &kind, &out->array, err), err));
    if (kind != TL_GROUP_NODE) return TL_OK;
    TL_TRY(tl_group_at(group, r->folder, &out->group, err));
    return tl_arena_adopt(arena, out->group, tl_group_drop, err);
}

tl_future *tl_group_find_async(const tl_group *group, const char *name)
{
    return start_plain(group, name, run_find);
}

static tl_code make_parents(request *r, tl_error *err)
{
    for (const char *slash = strchr(r->name, '/'); slash; slash = strchr(slash + 1, '/')) {
        tl_kvstore *store;
        TL_TRY(store_of(r, (size_t)(slash - r->name), &store, err));
        TL_TRY(tl_group_mark(store, r->format, &(bool){false}, err));
    }
    return TL_OK;
}

static tl_code run_create_group(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    tl_kvstore *store;
    bool created;
    TL_TRY(require_writable(r, err));
    TL_TRY(check_name(r, err));
    TL_TRY(make_parents(r, err));
    TL_TRY(store_of(r, strlen(r->name), &store, err));
    TL_TRY(tl_group_mark(store, r->format, &created, err));
    if (!created)
        return tl_fail(err, TL_ALREADY_EXISTS, "There is already a group at %s",
                       tl_kv_show(store, "").text);
    return deliver(r, future, TL_GROUP_NODE, NULL, err);
}

tl_future *tl_group_create_group_async(const tl_group *group, const char *name)
{
    return start_plain(group, name, run_create_group);
}

static tl_code run_create_array(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    const unsigned flags =
        (r->group->flags & (TL_READ | TL_WRITE)) | TL_CREATE | tl_mode_from_json(r->spec->members);
    tl_array *array;
    /* A trial that touches nothing, so that a mistake in the spec leaves no subgroups behind. */
    if (strchr(r->name, '/') && !(flags & TL_OPEN))
        TL_TRY(open_array(r, TL_READ | TL_OPEN | TL_ASSUME_METADATA, NULL, &array, err));
    TL_TRY(make_parents(r, err));
    TL_TRY(open_array(r, flags, NULL, &array, err));
    if (r->format->labels_attribute) {
        /* The catalog would read all the consolidated metadata again. */
        const tl_json *attributes;
        TL_TRY(store_labels(r, array, err));
        TL_TRY(tl_kv_get_json(&r->arena, array->driver->kvstore, r->format->attributes_key,
                              &attributes, NULL, err));
        TL_TRY(take_labels(r, attributes, &array, err));
    }
    return deliver(r, future, TL_ARRAY_NODE, array, err);
}

static tl_code prepare_array(request *r, const char *spec, const tl_open_options *options,
                             tl_error *err)
{
    tl_schema schema = tl_schema_empty();
    tl_json *mode = tl_json_object(&r->arena);
    const tl_json *given;
    TL_TRY(require_writable(r, err));
    TL_TRY(check_name(r, err));
    TL_TRY(tl_json_parse_strict(&r->arena, spec, &given, err));
    TL_TRY(parse_array_spec(r, given, err));
    TL_TRY(tl_schema_of_options(&r->arena, options, &schema, err));
    tl_mode_to_json(&r->arena, options->flags | tl_mode_from_json(given) | TL_CREATE, mode);
    return tl_spec_apply(&r->arena, r->spec, mode, &schema, err);
}

tl_future *tl_group_create_array_async(const tl_group *group, const char *name, const char *spec,
                                       const tl_open_options *options)
{
    request *r = new_request(group, name);
    tl_error err;
    static const tl_open_options none;
    if (!options) options = &none;
    return start(r, run_create_array, r ? prepare_array(r, spec, options, &err) : TL_OK, &err);
}

static tl_code run_list(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    tl_owned_key_list *names = tl_key_list_deliver(future);
    if (!names) return tl_no_memory(err);
    return tl_catalog_list(r->group->catalog, &names->arena, r->folder, &names->list, err);
}

tl_future *tl_group_list_async(const tl_group *group)
{
    return start_plain(group, "", run_list);
}

static tl_code read_attributes(request *r, const tl_json **out, tl_error *err)
{
    tl_catalog *catalog = r->group->catalog;
    if (catalog->container)
        return tl_container_attributes(catalog->container, &r->arena, path_in_container(r), out,
                                       err);
    if (catalog->joined) {
        const tl_joined_node *node = joined_node(r);
        *out = node ? node->attributes : tl_json_object(&r->arena);
        return tl_arena_check(&r->arena, TL_OK, err);
    }
    if (*r->name) TL_TRY(check_name(r, err));
    TL_TRY(tl_catalog_get(catalog, &r->arena, r->folder, tl_attributes_key(r->format), out, err));
    return tl_kv_wrap(catalog->root, r->folder, "reading",
                      tl_attributes_in(&r->arena, r->format, *out, out, err), err);
}

static tl_code run_attributes(void *arg, tl_future *future, tl_error *err)
{
    const tl_json *value;
    TL_TRY(read_attributes(arg, &value, err));
    return tl_attributes_deliver(future, value, err);
}

tl_future *tl_group_attributes_async(const tl_group *group, const char *name)
{
    return start_plain(group, name, run_attributes);
}

static tl_code read_details(request *r, const tl_json **out, tl_error *err)
{
    const tl_container *container = r->group->catalog->container;
    const tl_container_ops *ops = container ? container->format->container : NULL;
    const tl_joined_node *node = r->group->catalog->joined ? joined_node(r) : NULL;
    tl_json *details = tl_json_edit(&r->arena, node ? node->details : NULL);
    const tl_code rc = ops && ops->details
                           ? ops->details(container, &r->arena, path_in_container(r), details, err)
                           : TL_OK;
    *out = details;
    return tl_arena_check(&r->arena, rc, err);
}

static tl_code run_details(void *arg, tl_future *future, tl_error *err)
{
    const tl_json *details;
    TL_TRY(read_details(arg, &details, err));
    return tl_attributes_deliver(future, details, err);
}

tl_code tl_group_describe_here(tl_arena *arena, const tl_group *group, const char *name,
                               const tl_array *array, const tl_json **attributes,
                               const tl_json **details, tl_error *err)
{
    request *r;
    TL_TRY(request_in(arena, group, name, &r, err));
    TL_TRY(read_details(r, details, err));
    if (!array || r->format->attributes_key)
        return tl_arena_check(&r->arena, read_attributes(r, attributes, err), err);
    tl_description *stored = tl_chunked_current((tl_chunked *)array->driver);
    TL_TRY(tl_arena_adopt(arena, stored, tl_description_release, err));
    *attributes = stored->attributes;
    return group->catalog->container
               ? TL_OK
               : tl_attributes_in(arena, r->format, stored->stored, attributes, err);
}

tl_future *tl_group_details_async(const tl_group *group, const char *name)
{
    return start_plain(group, name, run_details);
}

static tl_code run_update(void *arg, tl_future *future, tl_error *err)
{
    request *r = arg;
    const tl_json *all;
    TL_TRY(require_writable(r, err));
    TL_TRY(tl_attributes_update(&r->arena, r->group->store, r->format, r->change, &all, err));
    return tl_attributes_deliver(future, all, err);
}

tl_future *tl_group_update_attributes_async(const tl_group *group, const char *set,
                                            const char *remove)
{
    request *r = new_request(group, "");
    tl_error err;
    return start(r, run_update,
                 r ? tl_attribute_change_parse(&r->arena, set, remove, &r->change, &err) : TL_OK,
                 &err);
}

static tl_code run_consolidate(void *arg, tl_future *future, tl_error *err)
{
    const request *r = arg;
    TL_TRY(require_writable(r, err));
    return tl_consolidate(r->group->store, r->format, err);
}

tl_future *tl_group_consolidate_async(const tl_group *group)
{
    return start_plain(group, "", run_consolidate);
}
