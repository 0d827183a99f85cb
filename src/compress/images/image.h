/* Whole pictures in memory. The codecs exist only where TL_WITH_IMAGES is defined. */
#ifndef TL_COMPRESS_IMAGES_IMAGE_H
#define TL_COMPRESS_IMAGES_IMAGE_H

#include "compress/compress.h"
#include "memory/scratch.h"

/* Pixels lie row by row, without gaps, with their channels together and in the machine's byte
 * order. */
typedef struct tl_picture {
    int64_t height, width;
    int channels;
    int sample_size; /* 1 or 2 bytes. */
    bool is_bilevel; /* Reported by `inspect` where each sample is 0 or 1. Otherwise unused. */
} tl_picture;

typedef struct tl_picture_ops {
    const char *name;
    /* Reads the header alone. */
    tl_code (*inspect)(tl_bytes in, tl_picture *out, tl_error *err);
    /* Fails unless the picture is `expected`. Damaged or truncated data is an error. */
    tl_code (*decode)(tl_bytes in, const tl_picture *expected, char *pixels, tl_error *err);
    /* `level` is JPEG's quality, or PNG's level of compression (-1 for the usual one). */
    tl_code (*encode)(const tl_picture *picture, const char *pixels, int level, tl_scratch *out,
                      int64_t *size, tl_error *err);
} tl_picture_ops;

extern const tl_picture_ops tl_png_pictures, tl_jpeg_pictures;

/* These have no `encode`. */
extern const tl_picture_ops tl_bmp_pictures, tl_webp_pictures;

/* Fails if no compression could have made `stored` bytes of `decoded` ones. */
tl_code tl_picture_check_claim(int64_t decoded, int64_t stored, tl_error *err);

/* For the implementations: fails unless the two are alike. */
tl_code tl_picture_expect(const char *kind, const tl_picture *found, const tl_picture *expected,
                          tl_error *err);

#endif
