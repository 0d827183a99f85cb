/* The two library-wide calls of tensorlith/common.h. */
#include <stdlib.h>

#include "tensorlith/common.h"

const char *tl_version(void)
{
    return TL_VERSION;
}

void tl_free(char *text)
{
    free(text);
}
