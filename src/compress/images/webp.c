/* WebP, through libwebp. */
#include "compress/images/image.h"

#ifdef TL_WITH_IMAGES

#include <webp/decode.h>

static tl_code check(VP8StatusCode status, tl_error *err)
{
    if (status == VP8_STATUS_OK) return TL_OK;
    if (status == VP8_STATUS_OUT_OF_MEMORY) return tl_no_memory(err);
    return tl_undecodable(err, "The WebP data is %s",
                          status == VP8_STATUS_NOT_ENOUGH_DATA ? "cut short" : "damaged");
}

static tl_code inspect(tl_bytes in, tl_picture *out, tl_error *err)
{
    WebPBitstreamFeatures features;
    TL_TRY(check(WebPGetFeatures((const uint8_t *)in.data, (size_t)in.size, &features), err));
    if (features.has_animation) return tl_undecodable(err, "An animated WebP is not supported");
    *out = (tl_picture){.height = features.height,
                        .width = features.width,
                        .channels = features.has_alpha ? 4 : 3,
                        .sample_size = 1};
    return TL_OK;
}

static tl_code decode(tl_bytes in, const tl_picture *expected, char *pixels, tl_error *err)
{
    tl_picture found;
    WebPDecoderConfig config;
    TL_TRY(inspect(in, &found, err));
    /* What the first bytes say about transparency may be overruled later. Either way decodes. */
    if (expected->channels == 3 || expected->channels == 4) found.channels = expected->channels;
    TL_TRY(tl_picture_expect("WebP", &found, expected, err));
    if (!WebPInitDecoderConfig(&config))
        return tl_fail(err, TL_INTERNAL, "libwebp has another version than its headers");
    const int64_t row = found.width * found.channels;
    config.output.colorspace = found.channels == 4 ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA =
        (WebPRGBABuffer){(uint8_t *)pixels, (int)row, (size_t)(row * found.height)};
    return check(WebPDecode((const uint8_t *)in.data, (size_t)in.size, &config), err);
}

const tl_picture_ops tl_webp_pictures = {
    .name = "webp", .inspect = inspect, .decode = decode, .encode = NULL};

#endif
