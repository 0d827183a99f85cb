/* A volume's chunk as one JPEG or PNG picture, whose rows run through it with x fastest. */
#include <inttypes.h>

#include "compress/images/image.h"
#include "formats/precomputed/voxels.h"

enum { LONGEST_JPEG_SIDE = 65500 };

static bool is_jpeg(const tl_voxel_codec *codec)
{
    return codec->encoding.ops == &tl_jpeg_encoding;
}

static tl_code prepare(const tl_voxel_codec *codec, int64_t *limit, tl_error *err)
{
    const tl_dtype *dtype = codec->base.dtype;
    const int64_t channels = codec->base.shape[TL_CHANNEL];
    const bool jpeg = is_jpeg(codec);
    *limit = 4 * codec->base.bytes + TL_MIB;
    if (dtype->kind != TL_KIND_UINT || dtype->size > (jpeg ? 1 : 2) ||
        (jpeg ? channels != 1 && channels != 3 : channels > 4))
        return tl_invalid(err, "%s, not %" PRId64 " of %s",
                          jpeg ? "\"jpeg\" encoding needs 1 or 3 channels of uint8"
                               : "\"png\" encoding needs 1 to 4 channels of uint8 or uint16",
                          channels, dtype->name);
#ifdef TL_WITH_IMAGES
    return TL_OK;
#else
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "\"%s\" encoding needs a build with the CMake option TENSORLITH_IMAGES",
                   jpeg ? "jpeg" : "png");
#endif
}

#ifdef TL_WITH_IMAGES

static const tl_picture_ops *pictures_of(const tl_voxel_codec *codec)
{
    return is_jpeg(codec) ? &tl_jpeg_pictures : &tl_png_pictures;
}

static void move(const tl_codec *codec, const tl_voxels *box, char *pixels, bool to_pixels)
{
    const int size = codec->dtype->size;
    tl_walk walk = {0};
    for (int d = 0; d < TL_VOXEL_RANK; d++) {
        const int64_t stride =
            d == TL_CHANNEL ? size : tl_product(d, codec->shape, size * codec->shape[TL_CHANNEL]);
        pixels += box->origin[d] * stride;
        tl_walk_add(&walk,
                    to_pixels
                        ? (tl_line){.count = box->shape[d], .to = stride, .from = box->strides[d]}
                        : (tl_line){.count = box->shape[d], .to = box->strides[d], .from = stride});
    }
    tl_walk_simplify(&walk);
    const tl_element_op copy = tl_op_copy(codec->dtype);
    tl_walk_run(&walk, to_pixels ? pixels : box->data, to_pixels ? box->data : pixels, &copy);
}

static tl_code decode(const tl_voxel_codec *codec, tl_bytes in, const tl_voxels *out, tl_error *err)
{
    const tl_codec *base = &codec->base;
    tl_picture picture;
    TL_TRY(pictures_of(codec)->inspect(in, &picture, err));
    if (tl_mul_saturated(picture.height, picture.width) != tl_product(TL_SPACE, base->shape, 1) ||
        picture.channels != base->shape[TL_CHANNEL] || picture.sample_size != base->dtype->size)
        return tl_undecodable(err,
                              "The picture has %" PRId64 " by %" PRId64 " pixels and %d channels "
                              "of %d bits, but the chunk is %s of %s",
                              picture.width, picture.height, picture.channels,
                              8 * picture.sample_size,
                              tl_show_shape(TL_VOXEL_RANK, base->shape).text, base->dtype->name);
    TL_TRY(tl_picture_check_claim(base->bytes, in.size, err));
    tl_scratch pixels = {0};
    tl_code rc = tl_scratch_reserve_chunk(&pixels, base->bytes, err);
    if (!rc) rc = pictures_of(codec)->decode(in, &picture, pixels.data, err);
    if (!rc) move(base, out, pixels.data, false);
    tl_scratch_release(&pixels);
    return rc;
}

static tl_code encode(const tl_voxel_codec *codec, const tl_voxels *in, tl_sink *sink,
                      tl_error *err)
{
    const tl_codec *base = &codec->base;
    tl_picture picture = {.height = base->shape[1] * base->shape[2],
                          .width = base->shape[0],
                          .channels = (int)base->shape[TL_CHANNEL],
                          .sample_size = base->dtype->size};
    while (picture.height > LONGEST_JPEG_SIDE && picture.height % 2 == 0 &&
           picture.width < picture.height / 2) {
        picture.height /= 2;
        picture.width *= 2;
    }
    tl_scratch pixels = {0}, encoded = {0};
    int64_t size = 0;
    tl_code rc = tl_scratch_reserve(&pixels, base->bytes, 0, err);
    if (!rc) move(base, in, pixels.data, true);
    if (!rc)
        rc = pictures_of(codec)->encode(&picture, pixels.data, codec->encoding.level, &encoded,
                                        &size, err);
    if (!rc) rc = tl_sink_append(sink, encoded.data, size, err);
    tl_scratch_release(&pixels);
    tl_scratch_release(&encoded);
    return rc;
}

const tl_encoding_ops tl_jpeg_encoding = {.prepare = prepare, .decode = decode, .encode = encode};
const tl_encoding_ops tl_png_encoding = {.prepare = prepare, .decode = decode, .encode = encode};

#else

const tl_encoding_ops tl_jpeg_encoding = {.prepare = prepare}, tl_png_encoding = {prepare};

#endif
