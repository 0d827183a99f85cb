/* Which servers may be sent the secrets of the environment. A spec may come from a stranger, so
 * naming a server in one is not enough. */
#include <regex.h>

#include "net/auth/auth.h"

#define VARIABLE "TENSORLITH_TRUSTED_ENDPOINTS"

bool tl_is_trusted_endpoint(tl_arena *arena, const char *url, const char *configured)
{
    if (configured && tl_same_origin(url, configured)) return true;
    const char *list = tl_environment(TL_NAMES(VARIABLE));
    for (size_t length; list && (length = strcspn(list += strspn(list, ", "), ", "));
         list += length)
        if (tl_same_origin(url, tl_arena_text(arena, list, length))) return true;
    return false;
}

const char *tl_untrusted_note(tl_arena *arena, const char *url, const char *secret)
{
    return tl_arena_printf(arena,
                           "%s was not sent to %.*s, which only the spec names. If you trust that "
                           "server, add it to " VARIABLE,
                           secret, (int)tl_origin_length(url), url);
}

static bool matches(const char *url, const char *pattern)
{
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB)) return false;
    const bool found = !regexec(&compiled, url, 0, NULL, 0);
    regfree(&compiled);
    return found;
}

/* Other names under amazonaws.com lead to the machines of AWS's customers. */
bool tl_is_aws_s3(const char *url)
{
    return matches(url, "^https://([a-z0-9-]+\\.)*s3(-[a-z0-9-]+)?(\\.dualstack)?"
                        "(\\.[a-z]{2}(-[a-z]+)+-[0-9]+(\\.vpce)?)?"
                        "\\.amazonaws\\.com(\\.cn)?(:443)?(/|$)");
}

bool tl_is_azure_storage(const char *url)
{
    return matches(url, "^https://[a-z0-9-]+\\.blob\\.core\\."
                        "(windows\\.net|chinacloudapi\\.cn|usgovcloudapi\\.net)(:443)?(/|$)");
}

bool tl_is_aws_container_service(const char *url)
{
    return matches(url, "^http://(169\\.254\\.170\\.(2|23)|\\[fd00:ec2::23])(:80)?(/|$)");
}
