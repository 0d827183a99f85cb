/* The `kvstack` store: each key belongs to the last layer whose range holds it. */
#include "stores/kvstack/kvstack.h"

#include <stdio.h>

#include "kv/adapter.h"
#include "kv/isolation.h"

typedef struct layer {
    const char *first, *end; /* An empty end is no limit. */
    size_t common;           /* The length of the prefix of `first` that all keys share. */
    size_t strip;            /* Of those, the base does not see so many. */
    bool exact;
} layer;

typedef struct stack_store {
    tl_kv base;
    layer *layers;
} stack_store;

/* TensorStore spells "just after k" as k and a zero byte. Our keys have none, so a one does it. */
static tl_code parse_bound(tl_arena *arena, const tl_json *json, const char *key, const char **out,
                           tl_error *err)
{
    const tl_json *bound = tl_json_get(json, key);
    if (!tl_json_is(bound, TL_JSON_STRING) || tl_json_str(bound))
        return tl_json_member_str(json, key, out, err);
    *out = tl_arena_printf(arena, "%s\x01", bound->text);
    return TL_OK;
}

/* The first key after all that start with `prefix`. */
static const char *after_prefix(tl_arena *arena, const char *prefix)
{
    int length = (int)strlen(prefix);
    while (length && (unsigned char)prefix[length - 1] == 0xff) length--;
    if (!length) return "";
    return tl_arena_printf(arena, "%.*s%c", length - 1, prefix, prefix[length - 1] + 1);
}

static tl_code parse_layer(tl_arena *arena, const tl_json *json, layer *out, tl_error *err)
{
    const char *exact = NULL, *prefix = NULL;
    *out = (layer){.first = "", .end = ""};
    TL_TRY(tl_json_check_members(
        json, TL_NAMES("base", "exact", "prefix", "inclusive_min", "exclusive_max", "strip_prefix"),
        err));
    TL_TRY(tl_json_member_str(json, "exact", &exact, err));
    TL_TRY(tl_json_member_str(json, "prefix", &prefix, err));
    TL_TRY(parse_bound(arena, json, "inclusive_min", &out->first, err));
    TL_TRY(parse_bound(arena, json, "exclusive_max", &out->end, err));
    if ((exact != NULL) + (prefix != NULL) + (*out->first || *out->end) > 1)
        return tl_invalid(err, "At most one of \"exact\", \"prefix\" and a range is allowed");
    if (*out->end && strcmp(out->first, out->end) > 0)
        return tl_invalid(err, "\"inclusive_min\" comes after \"exclusive_max\"");
    if (exact)
        *out =
            (layer){.first = exact, .end = tl_arena_printf(arena, "%s\x01", exact), .exact = true};
    if (prefix) *out = (layer){.first = prefix, .end = after_prefix(arena, prefix)};
    out->common = exact || prefix ? strlen(out->first) : tl_range_prefix(out->first, out->end);
    int64_t strip = (int64_t)out->common;
    TL_TRY(tl_json_member_int(json, "strip_prefix", 0, strip, &strip, err));
    out->strip = (size_t)strip;
    return TL_OK;
}

static tl_code parse_layers(tl_arena *arena, const tl_json *spec, layer **out, tl_error *err)
{
    const tl_json *layers = tl_json_get(spec, "layers");
    *out = tl_arena_array(arena, tl_json_count(layers) + 1, sizeof **out);
    if (!*out) return tl_no_memory(err);
    for (size_t i = 0; i < tl_json_count(layers); i++) {
        const tl_code rc = parse_layer(arena, tl_json_at(layers, i), &(*out)[i], err);
        if (rc)
            return tl_json_in("layers", tl_wrap(err, rc, "Error parsing value at position %zu", i),
                              err);
    }
    return TL_OK;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    layer *layers;
    return parse_layers(arena, spec, &layers, err);
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    stack_store *self = (stack_store *)kv;
    TL_TRY(parse_layers(&kv->arena, kv->spec, &self->layers, err));
    for (size_t i = 0; i < kv->base_count; i++) {
        const layer *l = &self->layers[i];
        if (tl_kvstore_has_binary_keys(kv->bases[i]) && !(l->exact && l->strip == l->common))
            return tl_invalid(
                err, "Layer %zu has binary keys, so it can serve only an \"exact\" key", i);
    }
    return TL_OK;
}

static const layer *layer_of(const tl_kv *kv, const char *key)
{
    const layer *layers = ((const stack_store *)kv)->layers;
    for (size_t i = kv->base_count; i-- > 0;)
        if (tl_key_in_range(key, layers[i].first, layers[i].end)) return &layers[i];
    return NULL;
}

static const tl_kvstore *base_of_layer(const tl_kv *kv, const layer *l)
{
    return kv->bases[l - ((const stack_store *)kv)->layers];
}

/* The store that has the key, or NULL. The key becomes that store's. */
static const tl_kvstore *route(const tl_kv *kv, const char **key)
{
    const layer *l = layer_of(kv, *key);
    if (l) *key += l->strip;
    return l ? base_of_layer(kv, l) : NULL;
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    const tl_kvstore *base = route(kv, &key);
    return base ? tl_kv_open(base, key, access, out, err) : TL_OK;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    const tl_kvstore *base = route(kv, &key);
    return base ? tl_kv_begin_write(base, key, *options, out, err)
                : tl_invalid(err, "Key not found in any layers");
}

static tl_code check_conditions(tl_kv *kv, const char *key, tl_error *err)
{
    const tl_kvstore *base = route(kv, &key);
    return base ? tl_kv_check_conditions(base, key, err) : TL_OK;
}

static bool erase_may_race(tl_kv *kv, const char *key)
{
    const tl_kvstore *base = route(kv, &key);
    return base && tl_kv_erase_may_race(base, key);
}

typedef struct listing {
    const tl_kv *kv;
    const char *prefix;
    const tl_lister *lister;
    const layer *layer;
    tl_table folders; /* Already reported. */
    int64_t size;     /* Of the base's key that is reported next, or -1. */
} listing;

static tl_code found_in_layer(void *arg, const char *inner, tl_error *err)
{
    listing *self = arg;
    const int64_t size = self->size;
    self->size = -1;
    char key[TL_MAX_KEY];
    const int length =
        snprintf(key, sizeof key, "%.*s%s", (int)self->layer->strip, self->layer->first, inner);
    if (length >= TL_MAX_KEY || layer_of(self->kv, key) != self->layer ||
        !tl_starts_with(key, self->prefix))
        return TL_OK;
    char *slash = self->lister->shallow ? strchr(key + strlen(self->prefix), '/') : NULL;
    if (slash) {
        slash[1] = '\0';
        if (tl_table_find(&self->folders, key, strlen(key))) return TL_OK;
        if (!tl_table_insert(&self->folders, key, strlen(key))) return tl_no_memory(err);
    }
    return tl_lister_report(self->lister, key, size, err);
}

/* Only a whole key tells whether a later layer hides it, so bases are never listed shallowly. */
static tl_code list_layer(listing *self, tl_error *err)
{
    const layer *l = self->layer;
    const tl_kvstore *base = base_of_layer(self->kv, l);
    const size_t length = strlen(self->prefix);
    if (strncmp(self->prefix, l->first, length < l->common ? length : l->common) != 0) return TL_OK;
    if (l->exact) {
        bool exists;
        TL_TRY(tl_kv_exists(base, l->first + l->strip, &exists, err));
        return exists ? found_in_layer(self, l->first + l->strip, err) : TL_OK;
    }
    char shared[TL_MAX_KEY];
    snprintf(shared, sizeof shared, "%.*s", (int)(l->common - l->strip), l->first + l->strip);
    return tl_kv_list(base, length > l->common ? self->prefix + l->strip : shared,
                      &(tl_lister){.found = found_in_layer,
                                   .arg = self,
                                   .size = self->lister->size ? &self->size : NULL},
                      err);
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    listing self = {.kv = kv, .prefix = prefix, .lister = lister, .size = -1};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < kv->base_count && !rc; i++) {
        self.layer = &((stack_store *)kv)->layers[i];
        rc = list_layer(&self, err);
    }
    tl_table_clear(&self.folders, NULL);
    return rc;
}

/* An array is taken to be where its folder is, since a false match only makes copies careful. */
static const char *identify(tl_kv *kv, const char *path, tl_arena *arena)
{
    const tl_kvstore *base = route(kv, &path);
    if (!base) return NULL;
    return base->kv->ops->identify(base->kv, tl_arena_printf(arena, "%s%s", base->path, path),
                                   arena);
}

static tl_code isolate(tl_kv *kv, const char *path, _Atomic int64_t *seen, tl_step reads, void *arg,
                       tl_error *err)
{
    return tl_isolate_all(reads, arg, err);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_kvstack_store = {
    .name = "kvstack",
    .noun = "kvstack key ",
    .size = sizeof(stack_store),
    .resources = (const tl_resource_type *const[]){NULL},
    .defaults = "{}",
    .members = TL_NAMES("layers"),
    .normalize = normalize,
    .metrics = &metrics,
    .init = init,
    .identify = identify,
    .open = open_value,
    .list = list,
    .begin_write = begin_write,
    .check_conditions = check_conditions,
    .erase_may_race = erase_may_race,
    .flush = tl_adapter_flush,
    .isolate = isolate,
};
