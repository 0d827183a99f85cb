/* The options, variables and files that configure AWS's tools. The files have the syntax of
 * Python's configparser, except that a line which fits no rule is skipped. */
#include "net/auth/search.h"

#include "platform/bytes.h"

static char *trimmed(tl_arena *arena, const char *start, const char *end)
{
    while (start < end && (unsigned char)*start <= ' ') start++;
    while (start < end && (unsigned char)end[-1] <= ' ') end--;
    return (char *)tl_arena_text(arena, start, (size_t)(end - start));
}

/* Changes the letters whose alphabet starts at `from`. tolower() would depend on the locale. */
static const char *change_case(char *text, char from, char to)
{
    for (char *at = text; *at; at++)
        if (*at >= from && *at < from + 26) *at = (char)(*at - from + to);
    return text;
}

/* After the kind comes one word, which may be in quotes. The default profile needs no kind. */
static bool is_header_of(tl_arena *arena, const char *header, const char *kind, const char *name)
{
    if (tl_streq(header, name) &&
        (!kind || (tl_streq(kind, "profile") && tl_streq(name, "default"))))
        return true;
    if (!kind || !tl_starts_with(header, kind) || !strspn(header + strlen(kind), " \t"))
        return false;
    const char *word = trimmed(arena, header + strlen(kind), header + strlen(header));
    const size_t length = strlen(word);
    if (length > 1 && (*word == '"' || *word == '\'') && word[length - 1] == *word)
        word = tl_arena_text(arena, word + 1, length - 2);
    return tl_streq(word, name);
}

/* A line that is indented beyond the entry `outer` continues its value, unless that is empty. */
static void add_indented(tl_arena *arena, tl_json *entries, const char *outer, const char *start,
                         const char *end)
{
    const char *value = tl_json_get_str(entries, outer),
               *mark = memchr(start, '=', (size_t)(end - start));
    if (value)
        tl_json_set_str(arena, entries, outer,
                        TL_JOIN(arena, value, " ", trimmed(arena, start, end)));
    else if (mark)
        tl_json_set_str(arena, entries, TL_JOIN(arena, outer, ".", trimmed(arena, start, mark)),
                        trimmed(arena, mark + 1, end));
}

tl_json *tl_ini_section(tl_arena *arena, const char *text, const char *kind, const char *name)
{
    tl_json *found = NULL, *defaults = tl_json_object(arena);
    tl_json *current = NULL; /* Where entries go, or NULL in a section of no interest. */
    size_t depth = SIZE_MAX; /* The indentation of the latest entry. */
    const char *outer = "";
    for (const char *line = text, *end; line && *line && !arena->failed; line = end + (*end != 0)) {
        end = line + strcspn(line, "\r\n");
        const size_t indent = strspn(line, " \t");
        const char *start = line + indent, *mark = start + strcspn(start, "=:\r\n"),
                   *bracket =
                       *start == '[' ? tl_find_last(start, ']', (size_t)(end - start)) : NULL;
        if (start == end || *start == '#' || *start == ';') continue;
        if (indent > depth) {
            if (current) add_indented(arena, current, outer, start, end);
        } else if (bracket) {
            const char *header = trimmed(arena, start + 1, bracket);
            current = tl_streq(header, "DEFAULT") ? defaults : NULL;
            if (is_header_of(arena, header, kind, name)) current = found = tl_json_object(arena);
            depth = SIZE_MAX;
        } else if (mark < end) {
            depth = indent;
            if (!current) continue;
            const char *value = trimmed(arena, mark + 1, end);
            outer = change_case(trimmed(arena, start, mark), 'A', 'a');
            tl_json_set_str(arena, current, outer, *value ? value : NULL);
        }
    }
    if (found) tl_json_set_defaults(arena, found, defaults);
    return found;
}

tl_code tl_aws_profile(tl_arena *arena, const tl_json *settings, const char *name,
                       const tl_json **out, tl_error *err)
{
    for (const char *const *key = TL_NAMES("profile", "AWS_DEFAULT_PROFILE", "AWS_PROFILE");
         *key && !name; key++)
        name = tl_entry_text(settings, *key);
    if (!name) name = "default";
    const char *config_path = tl_json_get_str(settings, "config_file"),
               *keys_path = tl_json_get_str(settings, "credentials_file"), *config, *keys;
    *out = NULL;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    TL_TRY(tl_read_text_file(arena, config_path, true, &config, err));
    TL_TRY(tl_read_text_file(arena, keys_path, true, &keys, err));
    const tl_json *in_config = tl_ini_section(arena, config, "profile", name),
                  *in_keys = tl_ini_section(arena, keys, NULL, name);
    if (!in_config && !in_keys && tl_streq(name, "default")) return TL_OK;
    if (!in_config && !in_keys)
        return tl_denied(err, "The AWS profile \"%s\" is in neither \"%s\" nor \"%s\"", name,
                         keys_path, config_path);
    tl_json *entries = tl_json_edit(arena, in_keys);
    tl_json_set_defaults(arena, entries, in_config);
    tl_json_set(arena, entries, TL_AWS_IN_CONFIG, in_config);
    tl_json_set(arena, entries, TL_AWS_IN_CREDENTIALS, in_keys);
    const char *services = tl_json_get_str(entries, "services"),
               *session = tl_json_get_str(entries, "sso_session");
    if (services)
        tl_json_set(arena, entries, TL_AWS_SERVICES,
                    tl_ini_section(arena, config, "services", services));
    if (session)
        tl_json_set(arena, entries, TL_AWS_SSO_SESSION,
                    tl_ini_section(arena, config, "sso-session", session));
    *out = entries;
    return tl_arena_check(arena, TL_OK, err);
}

const char *tl_aws_option(const tl_json *settings, const char *variable, const tl_json *profile,
                          const char *entry)
{
    return tl_either(tl_entry_text(settings, variable), tl_entry_text(profile, entry));
}

tl_code tl_aws_endpoint(tl_arena *arena, const tl_json *settings, const tl_json *profile,
                        const char *service, const char **out, bool *is_trusted, tl_error *err)
{
    *out = NULL;
    *is_trusted = true;
    if (tl_is_true_text(tl_aws_option(settings, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", profile,
                                      "ignore_configured_endpoint_urls")))
        return TL_OK;
    const char *variable =
        change_case((char *)TL_JOIN(arena, "AWS_ENDPOINT_URL_", service), 'a', 'A');
    *out =
        tl_either(tl_entry_text(settings, variable), tl_entry_text(settings, "AWS_ENDPOINT_URL"));
    if (*out) return TL_OK;
    const tl_json *services = tl_json_get(profile, TL_AWS_SERVICES);
    if (!services && tl_json_get(profile, "services"))
        return tl_invalid(err, "The AWS config file has no section [services %s]",
                          tl_json_get_str(profile, "services"));
    *out = tl_either(tl_entry_text(services, TL_JOIN(arena, service, ".endpoint_url")),
                     tl_entry_text(profile, "endpoint_url"));
    *is_trusted = !*out || !tl_json_get(settings, "spec chose a file") ||
                  tl_is_trusted_endpoint(arena, *out, NULL);
    return TL_OK;
}

tl_code tl_aws_client(tl_search *s, const tl_json *profile, const char *service, const char *prefix,
                      const char *region, tl_client *out, tl_error *err)
{
    if (!tl_is_name(region, "-_")) return tl_invalid(err, "Invalid AWS region \"%s\"", region);
    const char *url;
    bool is_trusted;
    TL_TRY(tl_aws_endpoint(s->arena, s->settings, profile, service, &url, &is_trusted, err));
    if (!url) url = TL_JOIN(s->arena, "https://", prefix, ".", region, ".", tl_aws_domain(region));
    out->ca_bundle = tl_aws_option(s->settings, "AWS_CA_BUNDLE", profile, "ca_bundle");
    TL_TRY(tl_endpoint_parse(s->arena, url, &out->base, err));
    if (is_trusted) return TL_OK;
    return tl_denied(err, "%s", tl_untrusted_note(s->arena, url, "Your identity"));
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
