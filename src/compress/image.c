/* What the codecs of pictures share. */
#include "compress/image.h"

#include <inttypes.h>

#define SHOWN "%" PRId64 " x %" PRId64 " pixels of %d x %d bits"

tl_code tl_picture_expect(const char *kind, const tl_picture *found, const tl_picture *expected,
                          tl_error *err)
{
    if (found->height == expected->height && found->width == expected->width &&
        found->channels == expected->channels && found->sample_size == expected->sample_size)
        return TL_OK;
    return tl_undecodable(err, "The %s has " SHOWN ", but " SHOWN " are expected", kind,
                          found->width, found->height, found->channels, 8 * found->sample_size,
                          expected->width, expected->height, expected->channels,
                          8 * expected->sample_size);
}
