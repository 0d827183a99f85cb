/* Adds virtual chunk containers to a repository's configuration. They tell Icechunk how to reach a
 * prefix of locations. We need none ourselves, and put no credentials in one. */
#include <stdlib.h>

#include "stores/icechunk/parts.h"
#include "stores/refs/places.h"

typedef struct declaring {
    const char *location, *prefix;
    const tl_json *container;
} declaring;

/* A store that has a URL names no endpoint. */
static tl_json *describe_bucket(tl_arena *arena, const tl_json *spec)
{
    tl_json *options = tl_json_edit(
        arena,
        tl_json_literal(arena, "{\"allow_http\":false,\"anonymous\":false,\"endpoint_url\":null,"
                               "\"force_path_style\":false,\"requester_pays\":false}"));
    tl_json_set(arena, options, "region", tl_json_or_null(tl_json_get(spec, "aws_region")));
    return options;
}

/* A local container is the file's folder, and any other its bucket or server. */
static tl_code describe(tl_arena *arena, const tl_kvstore *file, declaring *out, tl_error *err)
{
    static const char *const schemes[] = {"file", "s3", "gs", "az", "http", "https", NULL},
                             *const kinds[] = {
                                 "local_file_system", "s3", "gcs", "azure", "http", "http"};
    TL_TRY(tl_icechunk_location_of(arena, file, &out->location, err));
    /* Icechunk undoes the escapes of a location before it looks for a prefix. */
    if (!tl_is_web_url(out->location))
        TL_TRY(tl_url_decode(arena, out->location, &out->location, err));
    const char *url = out->location, *host = strstr(url, "://");
    const int at =
        host ? tl_name_index(schemes, tl_arena_text(arena, url, (size_t)(host - url))) : -1;
    const char *end = at < 0 ? NULL : at ? strchr(host + 3, '/') : strrchr(url, '/');
    if (!end || file->kv->base_count)
        return tl_fail(err, TL_UNIMPLEMENTED, "Icechunk cannot refer to %s",
                       tl_kv_show(file, "").text);
    out->prefix = tl_arena_text(arena, url, (size_t)(end + 1 - url));
    tl_json *container = tl_json_object(arena), *store = tl_json_object(arena),
            *options = tl_streq(kinds[at], "s3") ? describe_bucket(arena, file->kv->spec)
                                                 : tl_json_object(arena);
    if (tl_streq(kinds[at], "azure"))
        tl_json_set(arena, options, "account", tl_json_get(file->kv->spec, "account"));
    const char *folder = out->prefix + (host + 3 - url);
    if (!at) TL_TRY(tl_icechunk_check_text(folder, "the folder of a virtual chunk", err));
    tl_json_set(arena, store, kinds[at], at ? options : tl_json_string(arena, folder));
    tl_json_set(arena, container, "name", &tl_json_null);
    tl_json_set(arena, container, "store", store);
    tl_json_set_str(arena, container, "url_prefix", out->prefix);
    out->container = container;
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code propose(void *arg, tl_icechunk_proposal *p, tl_error *err)
{
    const declaring *d = arg;
    const tl_flex config = tl_icechunk_repo_config(p->repo),
                  containers = tl_flex_get(config, TL_ICECHUNK_CONTAINERS);
    for (int64_t i = 0; i < tl_flex_count(containers); i++) {
        const char *prefix = tl_flex_text(tl_flex_get(tl_flex_at(containers, i), "url_prefix"));
        if (prefix && tl_starts_with(d->location, prefix)) return TL_OK;
    }
    tl_builder extended = {0};
    tl_flex_insert(&extended, config.buffer, TL_ICECHUNK_CONTAINERS, d->prefix, d->container);
    if (extended.data) TL_TRY(tl_arena_adopt(p->arena, extended.data, free, err));
    p->operation = (tl_icechunk_operation){.kind = TL_ICECHUNK_CONFIGURE,
                                           .config = {extended.data, (int64_t)extended.length}};
    p->flags = tl_bit(TL_ICECHUNK_MAY_CONFIGURE);
    return extended.failed ? tl_no_memory(err) : TL_OK;
}

tl_code tl_icechunk_declare_container(tl_kv *kv, const tl_kvstore *file, tl_error *err)
{
    tl_arena arena = {0};
    declaring d;
    tl_code rc = describe(&arena, file, &d, err);
    if (!rc) rc = tl_icechunk_update((tl_icechunk *)kv, propose, &d, &(bool){0}, err);
    tl_arena_free(&arena);
    return rc;
}
