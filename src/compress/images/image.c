/* What the codecs of pictures share. */
#include "compress/images/image.h"
#include "platform/checked.h"

#include <inttypes.h>

#define SHOWN "%" PRId64 " x %" PRId64 " pixels of %d x %d bits"

/* Zstandard reaches 32,768 to 1. Some codecs need next to nothing for one colour, so a modest
 * picture is always believed. */
enum { BEST_RATIO = 40000 };
#define MODEST_BYTES (64 * TL_MIB)

tl_code tl_picture_check_claim(int64_t decoded, int64_t stored, tl_error *err)
{
    if (decoded <= MODEST_BYTES || decoded / BEST_RATIO <= stored) return TL_OK;
    return tl_undecodable(err, "It is damaged: %" PRId64 " bytes claim to hold %" PRId64, stored,
                          decoded);
}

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
