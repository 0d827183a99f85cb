/* The specs and URLs of the `ocdbt` store, and the configuration of a database as JSON. */
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "stores/ocdbt/parts.h"

#define SECOND ((uint64_t)1000000000)
#define USUAL_FILE_SIZE (64 * TL_MIB)

static tl_code configure_coordinator(void *state, const tl_json *value, tl_error *err)
{
    const char *address = NULL;
    TL_TRY(tl_json_check_members(value, TL_NAMES("address", "lease_duration", "security"), err));
    TL_TRY(tl_json_member_str(value, "address", &address, err));
    *(bool *)state = address;
    return tl_json_member_duration(value, "lease_duration", &(double){0}, err);
}

const tl_resource_type tl_ocdbt_coordinator = {.name = "ocdbt_coordinator",
                                               .defaults = "{}",
                                               .state_size = sizeof(bool),
                                               .configure = configure_coordinator,
                                               .member = "coordinator"};

/* ---- Times and versions ---- */

static bool parse_time(const char *text, uint64_t *out)
{
    struct tm given = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &given);
    const int day = given.tm_mday;
    const time_t seconds = rest ? timegm(&given) : -1;
    if (seconds < 0 || given.tm_mday != day || (uint64_t)seconds >= UINT64_MAX / SECOND)
        return false;
    *out = (uint64_t)seconds * SECOND;
    if (*rest == '.')
        for (uint64_t unit = SECOND / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            *out += unit * (uint64_t)(*rest - '0');
    return tl_streq(rest, "Z");
}

static tl_code parse_version(const tl_json *json, tl_ocdbt_limit *out, tl_error *err)
{
    *out = TL_OCDBT_LATEST;
    if (!json) return TL_OK;
    if (!tl_json_str(json))
        return tl_json_to_uint(json, &out->number) && out->number
                   ? TL_OK
                   : tl_json_expected(json, "integer in the range [1, 18446744073709551615]", err);
    if (parse_time(json->text, &out->time)) return TL_OK;
    return tl_invalid(err, "Invalid OCDBT commit time %s: write it as 2025-01-01T01:23:45.678Z",
                      tl_json_show(json).text);
}

/* ---- The config ---- */

static tl_code parse_uuid(const tl_json *json, unsigned char uuid[static 16], tl_error *err)
{
    if (!json) {
        memcpy(uuid, (uint64_t[]){tl_os_random(), tl_os_random()}, 16);
        return TL_OK;
    }
    const char *text = tl_json_str(json);
    if (!text || json->length != 32 || text[strspn(text, "0123456789abcdefABCDEF")])
        return tl_json_expected(json, "string with 32 hex digits", err);
    for (int i = 0; i < 16; i++, text += 2)
        uuid[i] = (unsigned char)(tl_hex_digit(text[0]) * 16 + tl_hex_digit(text[1]));
    return TL_OK;
}

static tl_code parse_compression(const tl_json *json, tl_ocdbt_config *out, tl_error *err)
{
    tl_compressor zstd = {.ops = &tl_zstd};
    out->compressed = !tl_json_is(json, TL_JSON_NULL);
    if (!tl_json_given(json)) return TL_OK;
    TL_TRY(tl_json_check_members(json, TL_NAMES("id", "level"), err));
    TL_TRY(tl_json_require(json, TL_NAMES("id"), err));
    TL_TRY(tl_json_member_choice(json, "id", TL_NAMES("zstd"), &(int){0}, err));
    TL_TRY(tl_zstd.configure(&zstd, json, err));
    out->level = zstd.level;
    return TL_OK;
}

tl_code tl_ocdbt_config_from_json(const tl_json *json, tl_ocdbt_config *out, tl_error *err)
{
    int kind = 0;
    *out = (tl_ocdbt_config){.max_inline = 100, .max_node = 8 * TL_MIB, .arity = 4};
    if (json)
        TL_TRY(tl_json_check_members(json,
                                     TL_NAMES("uuid", "manifest_kind", "max_inline_value_bytes",
                                              "max_decoded_node_bytes", "version_tree_arity_log2",
                                              "compression"),
                                     err));
    TL_TRY(tl_json_in("uuid", parse_uuid(tl_json_get(json, "uuid"), out->uuid, err), err));
    TL_TRY(
        tl_json_member_choice(json, "manifest_kind", TL_NAMES("single", "numbered"), &kind, err));
    out->numbered = kind;
    TL_TRY(tl_json_member_int(json, "max_inline_value_bytes", 0, TL_OCDBT_MAX_INLINE,
                              &out->max_inline, err));
    TL_TRY(tl_json_member_int(json, "max_decoded_node_bytes", 0, TL_OCDBT_MAX_NODE, &out->max_node,
                              err));
    TL_TRY(tl_json_member_int(json, "version_tree_arity_log2", 1, 16, &out->arity, err));
    return tl_json_in("compression", parse_compression(tl_json_get(json, "compression"), out, err),
                      err);
}

tl_json *tl_ocdbt_config_to_json(tl_arena *arena, const tl_ocdbt_config *config)
{
    char uuid[2 * sizeof config->uuid + 1];
    tl_json *json = tl_json_object(arena), *zstd = tl_json_object(arena);
    tl_key_of_bytes(config->uuid, sizeof config->uuid, uuid);
    tl_json_set_str(arena, zstd, "id", "zstd");
    if (config->level) tl_json_set(arena, zstd, "level", tl_json_int(arena, config->level));
    tl_json_set(arena, json, "compression", config->compressed ? zstd : &tl_json_null);
    tl_json_set(arena, json, "max_decoded_node_bytes", tl_json_int(arena, config->max_node));
    tl_json_set(arena, json, "max_inline_value_bytes", tl_json_int(arena, config->max_inline));
    tl_json_set_str(arena, json, "uuid", uuid);
    tl_json_set(arena, json, "version_tree_arity_log2", tl_json_int(arena, config->arity));
    return json;
}

static tl_json *whole_config(tl_arena *arena, const tl_ocdbt_config *config)
{
    tl_json *json = tl_ocdbt_config_to_json(arena, config);
    tl_json_set_str(arena, json, "manifest_kind", config->numbered ? "numbered" : "single");
    return json;
}

static tl_code check_config(tl_arena *arena, const tl_ocdbt *db, const tl_ocdbt_config *stored,
                            tl_error *err)
{
    const tl_json *given = tl_json_get(db->kv.spec, "config"),
                  *wanted = whole_config(arena, &db->if_new), *found = whole_config(arena, stored);
    for (size_t i = 0; i < tl_json_count(wanted); i++) {
        const char *key = tl_json_key(wanted, i);
        const bool is_given = tl_json_get(given, key),
                   is_assumed = db->assumes_config && !tl_streq(key, "uuid");
        if ((is_given || is_assumed) && !tl_json_equal(tl_json_at(wanted, i), tl_json_at(found, i)))
            return tl_fail(err, TL_FAILED_PRECONDITION,
                           "%sConfiguration mismatch on %s: expected %s but received %s",
                           is_given ? "" : "Observed config does not match assumed config: ", key,
                           tl_json_show(tl_json_at(wanted, i)).text,
                           tl_json_show(tl_json_at(found, i)).text);
    }
    return TL_OK;
}

tl_code tl_ocdbt_accept_config(tl_ocdbt *db, const tl_ocdbt_config *stored, tl_error *err)
{
    tl_arena arena = {0};
    tl_lock(db);
    const bool known =
        db->knows_config && memcmp(db->config.uuid, stored->uuid, sizeof stored->uuid) == 0;
    tl_unlock(db);
    if (known) return TL_OK;
    TL_TRY(tl_arena_finish(&arena, check_config(&arena, db, stored, err), err));
    tl_lock(db);
    db->config = *stored;
    db->knows_config = true;
    tl_unlock(db);
    return TL_OK;
}

/* ---- Specs ---- */

static tl_code normalize_config(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const tl_json *given = tl_json_get(spec, "config");
    tl_ocdbt_config config;
    TL_TRY(tl_ocdbt_config_from_json(given, &config, err));
    const tl_json *whole = whole_config(arena, &config);
    tl_json *normal = tl_json_object(arena);
    for (size_t i = 0; i < tl_json_count(given); i++)
        tl_json_set(arena, normal, tl_json_key(given, i),
                    tl_json_get(whole, tl_json_key(given, i)));
    tl_json_set(arena, spec, "config", tl_json_count(normal) ? normal : NULL);
    return TL_OK;
}

/* Reads are merged by the stores and by batches, so the options for that are only checked. */
tl_code tl_ocdbt_normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    tl_ocdbt_limit version;
    for (const char *const *key =
             TL_NAMES("target_data_file_size", "experimental_read_coalescing_threshold_bytes",
                      "experimental_read_coalescing_merged_bytes");
         *key; key++)
        TL_TRY(tl_json_member_int(spec, *key, 0, INT64_MAX, &(int64_t){0}, err));
    TL_TRY(
        tl_json_member_duration(spec, "experimental_read_coalescing_interval", &(double){0}, err));
    TL_TRY(tl_json_in("version", parse_version(tl_json_get(spec, "version"), &version, err), err));
    if (version.time != UINT64_MAX)
        tl_json_set_str(arena, spec, "version", tl_show_time(arena, version.time));
    else if (tl_json_get(spec, "version"))
        tl_json_set(arena, spec, "version", tl_json_uint(arena, version.number));
    return tl_json_in("config", normalize_config(arena, spec, err), err);
}

tl_code tl_ocdbt_configure(tl_ocdbt *db, tl_error *err)
{
    static const char *const prefixes[TL_OCDBT_CONTENTS] = {
        "value_data_prefix", "btree_node_data_prefix", "version_tree_node_data_prefix"};
    const tl_json *spec = db->kv.spec;
    void *is_coordinated;
    for (int i = 0; i < TL_OCDBT_CONTENTS; i++) {
        db->prefixes[i] = "d/";
        TL_TRY(tl_json_member_str(spec, prefixes[i], &db->prefixes[i], err));
        if (tl_ocdbt_leaves_folder(db->prefixes[i]))
            return tl_invalid(err, "\"%s\" leads out of the database's folder", prefixes[i]);
    }
    db->file_size = USUAL_FILE_SIZE;
    TL_TRY(tl_json_member_int(spec, "target_data_file_size", 0, INT64_MAX, &db->file_size, err));
    if (!db->file_size) db->file_size = INT64_MAX;
    TL_TRY(tl_context_state(&db->kv.arena, db->kv.context, &tl_ocdbt_coordinator, spec,
                            &is_coordinated, err));
    db->is_coordinated = *(bool *)is_coordinated;
    db->assumes_config = tl_json_is_true(tl_json_get(spec, "assume_config"));
    db->is_old = tl_json_get(spec, "version");
    TL_TRY(parse_version(tl_json_get(spec, "version"), &db->version, err));
    return tl_ocdbt_config_from_json(tl_json_get(spec, "config"), &db->if_new, err);
}

/* ---- URLs ---- */

static tl_code version_from_url(tl_arena *arena, const char *text, tl_json *spec, tl_error *err)
{
    const size_t digits = *text == 'v' ? strspn(text + 1, "0123456789") : 0;
    const tl_json *version = digits && !text[digits + 1]
                                 ? tl_json_scalar(arena, TL_JSON_NUMBER, text + 1, digits)
                                 : tl_json_string(arena, text);
    tl_json_set(arena, spec, "version", version);
    if (!parse_version(version, &(tl_ocdbt_limit){0}, NULL)) return TL_OK;
    return tl_invalid(err, "Invalid OCDBT version \"%s\": write @v3, or @2025-01-01T01:23:45Z",
                      text);
}

tl_code tl_ocdbt_from_url(tl_arena *arena, const char *step, tl_json *spec, tl_error *err)
{
    const char *version;
    TL_TRY(tl_versioned_from_url(arena, step, spec, &version, err));
    return version ? version_from_url(arena, version, spec, err) : TL_OK;
}

tl_code tl_ocdbt_to_url(const tl_json *spec, tl_builder *url, tl_error *err)
{
    const tl_json *version = tl_json_get(spec, "version");
    const char *path = tl_json_get_str(spec, "path");
    if (tl_json_get(spec, "manifest"))
        return tl_invalid(err, "OCDBT URL syntax not supported with separate manifest kvstore");
    tl_builder_put(url, "ocdbt:");
    if (version) tl_builder_printf(url, "@%s%s/", tl_json_str(version) ? "" : "v", version->text);
    tl_url_append(url, path ? path : "");
    return TL_OK;
}
