/* Stands in for libpsl, which would bring 35 MB of ICU. libcurl asks it only whether a server may
 * set a cookie, and tensorlith keeps none. Without a list libcurl refuses every cookie. */
#include <stddef.h>

const void *psl_builtin(void)
{
    return NULL;
}

const void *psl_latest(const char *file)
{
    return NULL;
}

void psl_free(void *list)
{
}

int psl_is_public_suffix(const void *list, const char *domain)
{
    return 1;
}

int psl_is_cookie_domain_acceptable(const void *list, const char *host, const char *domain)
{
    return 0;
}

int psl_check_version_number(int version)
{
    return 0;
}
