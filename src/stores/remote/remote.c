/* The parts of specs, keys and listings that all remote stores handle alike. */
#include "stores/remote/remote.h"

tl_code tl_remote_init(tl_remote *remote, const tl_service *service, tl_error *err)
{
    tl_kv *kv = &remote->kv;
    void *concurrency, *retries, *pace = NULL;
    TL_TRY(tl_context_state(&kv->arena, kv->context, service->concurrency, kv->spec, &concurrency,
                            err));
    TL_TRY(tl_context_state(&kv->arena, kv->context, service->retries, kv->spec, &retries, err));
    if (service->pace)
        TL_TRY(tl_context_state(&kv->arena, kv->context, service->pace, kv->spec, &pace, err));
    remote->service = service;
    remote->client.ops = service->client;
    remote->client.concurrency = concurrency;
    remote->client.retries = retries;
    remote->client.pace = pace;
    remote->lacks_suffix_ranges = service->lacks_suffix_ranges;
    remote->lacks_multiple_ranges = !service->is_web_server;
    return tl_disk_cache_attach(remote, err);
}

const char *tl_remote_identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    return tl_arena_printf(arena, "%s %s %s", kv->ops->name, ((tl_remote *)kv)->identity, path);
}

tl_code tl_remote_credentials_origin(tl_remote *remote, tl_arena *arena, const char **out,
                                     tl_error *err)
{
    *out = remote->credentials_origin;
    return remote->credentials.cloud ? tl_credentials_origin(&remote->credentials, arena, out, err)
                                     : TL_OK;
}

tl_code tl_remote_from_url(tl_arena *arena, const char *url, const char *member, tl_json *spec,
                           tl_error *err)
{
    const char *name = strstr(url, "://") + 3, *path;
    const size_t length = strcspn(name, "/");
    /* tl_url_decode would quote the URL, and so a token in its query. */
    if (strpbrk(name, "?#"))
        return tl_invalid(
            err, "A query or fragment is not supported in \"%.*s\"; write ? as %%3F and # as %%23",
            (int)(name - url) + (int)strcspn(name, ":@?#"), url);
    TL_TRY(tl_url_decode(arena, name + length + (name[length] == '/'), &path, err));
    tl_json_set_str(arena, spec, member, tl_arena_text(arena, name, length));
    tl_json_set_str(arena, spec, "path", path);
    return TL_OK;
}

tl_code tl_remote_to_url(const tl_json *spec, const char *scheme, const char *member,
                         tl_builder *url, tl_error *err)
{
    const char *path = tl_json_get_str(spec, "path");
    if (tl_json_get(spec, "endpoint"))
        return tl_invalid(err, "A %s:// URL cannot name the store's \"endpoint\"", scheme);
    tl_builder_printf(url, "%s://%s/", scheme, tl_json_get_str(spec, member));
    tl_url_append(url, path ? path : "");
    return TL_OK;
}

tl_code tl_remote_check_name(const tl_json *spec, const char *member, const char *others,
                             tl_error *err)
{
    const char *name = "";
    TL_TRY(tl_json_require(spec, TL_NAMES(member), err));
    TL_TRY(tl_json_member_str(spec, member, &name, err));
    if (strchr(name, '@'))
        return tl_invalid(err, "Invalid %s name: it cannot hold credentials", member);
    if (tl_is_name(name, others) && strlen(name) <= 255 && *name != '.' && !strstr(name, ".."))
        return TL_OK;
    return tl_invalid(err, "Invalid %s name: \"%s\"", member, name);
}

tl_code tl_remote_check_endpoint(tl_arena *arena, const tl_json *spec, tl_error *err)
{
    const char *endpoint = NULL;
    TL_TRY(tl_json_member_str(spec, "endpoint", &endpoint, err));
    return endpoint
               ? tl_json_in("endpoint", tl_endpoint_parse(arena, endpoint, &endpoint, err), err)
               : TL_OK;
}

tl_generation tl_generation_of_text(const char *text)
{
    tl_generation generation = {0};
    const size_t length = strlen(text), room = sizeof generation.bytes - 1;
    if (!length) return generation;
    generation.length = (uint8_t)(1 + (length < room ? length : room));
    memcpy(generation.bytes + 1, text, generation.length - 1u);
    if (length <= room) return generation;
    /* Too long to keep, but it can still be compared. */
    tl_store_le32(generation.bytes + 1, tl_crc32c.checksum((tl_bytes){text, (int64_t)length}));
    generation.bytes[0] = 1;
    return generation;
}

const char *tl_generation_text(tl_arena *arena, const tl_generation *generation)
{
    if (generation->length < 2 || generation->bytes[0]) return NULL;
    for (int i = 1; i < generation->length; i++)
        if (generation->bytes[i] < ' ' || generation->bytes[i] > '~') return NULL;
    return tl_arena_text(arena, generation->bytes + 1, generation->length - 1u);
}
