/* The options, variables and profiles that say where AWS credentials come from. */
#include "net/auth/auth.h"

static const char *trimmed(tl_arena *arena, const char *start, const char *end)
{
    while (start < end && (unsigned char)*start <= ' ') start++;
    while (start < end && (unsigned char)end[-1] <= ' ') end--;
    return tl_arena_text(arena, start, (size_t)(end - start));
}

bool tl_ini_section(tl_arena *arena, const char *text, const char *section, tl_json *entries)
{
    bool found = false, inside = false;
    size_t depth = SIZE_MAX; /* Lines indented beyond an entry belong to it. */
    const char *outer = "";
    for (const char *line = text, *end; line && *line; line = end + (*end != 0)) {
        end = line + strcspn(line, "\n");
        const size_t indent = strspn(line, " \t");
        const char *start = line + indent,
                   *mark = start + strcspn(start, *start == '[' ? "]\n" : "=\n");
        if (mark == end || *start == '#' || *start == ';') continue;
        if (*start == '[') {
            inside = tl_streq(trimmed(arena, start + 1, mark), section);
            found |= inside;
            depth = SIZE_MAX;
        } else if (inside) {
            const char *key = trimmed(arena, start, mark), *value = trimmed(arena, mark + 1, end);
            if (indent > depth) {
                key = tl_arena_printf(arena, "%s.%s", outer, key);
            } else {
                depth = indent;
                outer = key;
            }
            tl_json_set_str(arena, entries, key, *value ? value : NULL);
        }
    }
    return found;
}

/* The endpoint for S3 in the section that a profile names under "services" overrides its own. */
static tl_code add_services(tl_arena *arena, const char *config, tl_json *profile, tl_error *err)
{
    const char *name = tl_json_get_str(profile, "services");
    if (!name) return TL_OK;
    tl_json *services = tl_json_object(arena);
    if (!tl_ini_section(arena, config, tl_arena_printf(arena, "services %s", name), services))
        return tl_invalid(err, "The AWS config file has no section [services %s]", name);
    const char *endpoint = tl_json_get_str(services, "s3.endpoint_url");
    if (endpoint) tl_json_set_str(arena, profile, "endpoint_url", endpoint);
    return TL_OK;
}

tl_code tl_aws_profile(tl_arena *arena, const tl_json *settings, const char *name,
                       const tl_json **out, tl_error *err)
{
    for (const char *const *key = TL_NAMES("profile", "AWS_PROFILE", "AWS_DEFAULT_PROFILE");
         *key && !name; key++)
        name = tl_json_get_str(settings, *key);
    if (!name) name = "default";
    const char *config, *keys;
    TL_TRY(tl_read_text_file(arena, tl_json_get_str(settings, "config_file"), true, &config, err));
    TL_TRY(
        tl_read_text_file(arena, tl_json_get_str(settings, "credentials_file"), true, &keys, err));
    tl_json *entries = tl_json_object(arena);
    bool found = tl_streq(name, "default") && tl_ini_section(arena, config, name, entries);
    found |= tl_ini_section(arena, config, tl_arena_printf(arena, "profile %s", name), entries);
    found |= tl_ini_section(arena, keys, name, entries);
    *out = found ? entries : NULL;
    if (found || tl_streq(name, "default")) return add_services(arena, config, entries, err);
    return tl_fail(
        err, TL_PERMISSION_DENIED, "The AWS profile \"%s\" is in neither \"%s\" nor \"%s\"", name,
        tl_json_get_str(settings, "credentials_file"), tl_json_get_str(settings, "config_file"));
}

tl_code tl_aws_check_options(void *state, const tl_json *options, tl_error *err)
{
    const char *const *const members[] = {
        TL_NAMES("type", "profile"), TL_NAMES("type", "profile", "config_file", "credentials_file"),
        TL_NAMES("type", "endpoint", "auth_token_file"), TL_NAMES("type")};
    int type = 0;
    if (!tl_json_is(options, TL_JSON_OBJECT)) return tl_json_expected(options, "object", err);
    TL_TRY(tl_json_member_choice(
        options, "type", TL_NAMES("default", "profile", "ecs", "anonymous", "environment", "imds"),
        &type, err));
    const char *const *names = members[tl_min(type, 3)], *text;
    TL_TRY(tl_json_check_members(options, names, err));
    for (; *names; names++) TL_TRY(tl_json_member_str(options, *names, &text, err));
    return TL_OK;
}
