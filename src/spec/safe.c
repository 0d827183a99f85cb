/* Decides what safe mode may open. */
#include "spec/safe.h"

#include "array/engine/chunked.h"
#include "kv/read_set.h"
#include "kv/safe.h"

static char scope_key;

#define CHANGING_FLAGS (TL_WRITE | TL_CREATE | TL_DELETE_EXISTING)

tl_code tl_safe_restrict(unsigned *flags, tl_error *err)
{
    if (!(*flags & TL_SAFE)) return TL_OK;
    *flags |= TL_READ;
    return *flags & CHANGING_FLAGS ? tl_invalid(err, "Safe mode only reads") : TL_OK;
}

void tl_safe_enter(tl_scope *scope, unsigned flags)
{
    tl_scope_enter(scope, &scope_key, flags & TL_SAFE ? &scope_key : NULL);
}

tl_code tl_safe_check_kind(const tl_kind *kind, tl_error *err)
{
    const char *const *allowed =
        TL_NAMES("stored", "auto", "array", "cast", "downsample", "concat");
    if (!tl_scope_get(&scope_key) || tl_name_index(allowed, kind->name) >= 0) return TL_OK;
    return tl_unsafe(err, "the \"%s\" driver is not among those that are allowed", kind->name);
}

/* Adapters that are not safe decompress their own structures, or name further locations. */
static tl_code check_stores(const tl_json *spec, tl_error *err)
{
    for (; tl_json_get(spec, "base") || tl_json_get(spec, "layers");
         spec = tl_json_get(spec, "base")) {
        const char *name = tl_json_get_str(spec, "driver");
        const tl_kv_ops *adapter;
        TL_TRY(tl_find_store(name, &adapter, err));
        if (!adapter->is_safe)
            return tl_unsafe(err, "the \"%s\" store can be compressed, or refer to other locations",
                             name);
    }
    const char *root = tl_json_get_str(spec, "driver");
    return tl_store_is_registered(root)
               ? tl_unsafe(err, "the \"%s\" store is a plug-in, whose keys may lead anywhere", root)
               : TL_OK;
}

tl_code tl_open_store(tl_arena *arena, const tl_json *normal, tl_context *context, tl_kvstore **out,
                      tl_error *err)
{
    const bool safe = tl_scope_get(&scope_key);
    if (safe) TL_TRY(check_stores(normal, err));
    TL_TRY(tl_kv_spec_open(arena, normal, context, out, err));
    tl_read_set_attach(tl_context_read_set(context), *out);
    return safe ? tl_kv_make_safe(*out, err) : TL_OK;
}

/* `name` is absent where a format's default is to store plainly. */
static tl_code check_encoding(const tl_json *name, tl_error *err)
{
    const char *const *plain =
        TL_NAMES("raw", "bytes", "transpose", "sharding_indexed", "shuffle", "vlen-utf8",
                 "vlen-bytes", "crc32c", "crc32", "adler32", "fletcher32");
    static const char library[] = "numcodecs.";
    const char *text = tl_json_str(name);
    if (text && tl_starts_with(text, library)) text += strlen(library);
    if (!tl_json_given(name) || tl_name_index(plain, text) >= 0) return TL_OK;
    return tl_unsafe(err, "its chunks are compressed or transformed, by %s",
                     tl_json_show(name).text);
}

/* Takes the normal form of any format's metadata, or a codec or a list of them in it. */
static tl_code check_codecs(const tl_json *json, tl_error *err)
{
    const char *const *names =
        TL_NAMES("name", "id", "type", "encoding", "data_encoding", "minishard_index_encoding");
    const char *const *parts = TL_NAMES("codecs", "index_codecs", "configuration", "compressor",
                                        "filters", "compression", "sharding");
    if (!tl_json_count(json))
        return json && json->kind == TL_JSON_STRING ? check_encoding(json, err) : TL_OK;
    for (size_t i = 0; i < json->length; i++) {
        const char *key = json->kind == TL_JSON_OBJECT ? tl_json_key(json, i) : NULL;
        if (!key || tl_name_index(names, key) >= 0 || tl_name_index(parts, key) >= 0)
            TL_TRY(check_codecs(tl_json_at(json, i), err));
    }
    return TL_OK;
}

tl_code tl_open_chunked(tl_arena *arena, const tl_chunked_request *request, tl_array **out,
                        tl_error *err)
{
    const tl_kvstore *store = request->kvstore;
    const bool safe = store->kv->safe;
    if (safe) TL_TRY(tl_safe_restrict(&(unsigned){request->flags | TL_SAFE}, err));
    if (safe && !request->format->is_safe)
        return tl_unsafe(err, "%s is in the format \"%s\", which can be compressed",
                         tl_kv_show(store, "").text, request->format->name);
    TL_TRY(tl_array_keep(arena, tl_chunked_open(request, out, err), out, err));
    if (!safe) return TL_OK;
    tl_description *description = tl_chunked_current((tl_chunked *)(*out)->driver);
    tl_code rc = check_codecs(description->schema.codec, err);
    if (!rc) rc = check_codecs(description->sharding, err);
    if (!rc && request->format->container)
        rc = check_codecs(tl_json_get(description->metadata, "filters"), err);
    tl_description_release(description);
    return tl_kv_wrap(store, "", "opening", rc, err);
}
