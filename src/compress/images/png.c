/* PNG, through libpng. */
#include "compress/images/image.h"

#ifdef TL_WITH_IMAGES

#include <inttypes.h>
#include <png.h>

/* All that changes between setjmp and longjmp lives here, in the frame of the caller. */
typedef struct session {
    png_structp png;
    png_infop info;
    tl_bytes in;
    tl_scratch *out;
    int64_t written;
    tl_code code;
    tl_error *err;
} session;

static void on_error(png_structp png, png_const_charp message)
{
    session *s = png_get_error_ptr(png);
    if (!s->code && strcasestr(message, "memory")) s->code = tl_no_memory(s->err);
    if (!s->code && s->out) s->code = tl_invalid(s->err, "Cannot encode a PNG: %s", message);
    if (!s->code) s->code = tl_undecodable(s->err, "The PNG data is damaged: %s", message);
    png_longjmp(png, 1);
}

/* libpng warns only about what leaves the pixels whole. */
static void on_warning(png_structp png, png_const_charp message)
{
}

static void pull(png_structp png, png_bytep to, size_t size)
{
    session *s = png_get_io_ptr(png);
    if (size > (size_t)s->in.size) png_error(png, "it is cut short");
    memcpy(to, s->in.data, size);
    s->in = (tl_bytes){s->in.data + size, s->in.size - (int64_t)size};
}

static void push(png_structp png, png_bytep from, size_t size)
{
    session *s = png_get_io_ptr(png);
    s->code = tl_scratch_reserve(s->out, s->written + (int64_t)size, s->written, s->err);
    if (s->code) png_longjmp(png, 1);
    memcpy(s->out->data + s->written, from, size);
    s->written += (int64_t)size;
}

static void flush(png_structp png)
{
}

static int64_t row_bytes(const tl_picture *picture)
{
    return picture->width * picture->channels * picture->sample_size;
}

static tl_picture picture_of(const session *s)
{
    const int bits = png_get_bit_depth(s->png, s->info);
    return (tl_picture){.height = png_get_image_height(s->png, s->info),
                        .width = png_get_image_width(s->png, s->info),
                        .channels = png_get_channels(s->png, s->info),
                        .sample_size = bits > 8 ? 2 : 1,
                        .is_bilevel = bits == 1 &&
                                      png_get_color_type(s->png, s->info) == PNG_COLOR_TYPE_GRAY};
}

/* Samples keep their stored values, so a picture with a palette gives its indices. */
static void read_rows(const session *s, const tl_picture *picture, char *pixels)
{
    png_set_packing(s->png);
    png_set_swap(s->png);
    const int passes = png_set_interlace_handling(s->png);
    png_read_update_info(s->png, s->info);
    /* A wrong checksum of the deflated pixels counts as benign otherwise. */
    png_set_benign_errors(s->png, 0);
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < picture->height; y++)
            png_read_row(s->png, (png_bytep)pixels + y * row_bytes(picture), NULL);
    png_set_benign_errors(s->png, 1);
    png_read_end(s->png, NULL);
}

static tl_code read_guarded(session *s, tl_picture *found, const tl_picture *expected, char *pixels)
{
    if (setjmp(png_jmpbuf(s->png))) return tl_failure(s->code);
    png_set_read_fn(s->png, s, pull);
    png_set_user_limits(s->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Text and colour profiles are skipped, not inflated. */
    png_set_keep_unknown_chunks(s->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(s->png, s->info);
    *found = picture_of(s);
    if (!expected) return TL_OK;
    TL_TRY(tl_picture_expect("PNG", found, expected, s->err));
    read_rows(s, found, pixels);
    return TL_OK;
}

static tl_code read_png(tl_bytes in, tl_picture *found, const tl_picture *expected, char *pixels,
                        tl_error *err)
{
    session s = {.in = in, .err = err};
    s.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &s, on_error, on_warning);
    s.info = png_create_info_struct(s.png);
    const tl_code rc = s.info ? read_guarded(&s, found, expected, pixels) : tl_no_memory(err);
    png_destroy_read_struct(&s.png, &s.info, NULL);
    return rc;
}

static tl_code inspect(tl_bytes in, tl_picture *out, tl_error *err)
{
    return read_png(in, out, NULL, NULL, err);
}

static tl_code decode(tl_bytes in, const tl_picture *expected, char *pixels, tl_error *err)
{
    return read_png(in, &(tl_picture){0}, expected, pixels, err);
}

static void write_rows(session *s, const tl_picture *picture, const char *pixels, int level)
{
    static const int color_types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                      PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
    png_set_write_fn(s->png, s, push, flush);
    png_set_user_limits(s->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    if (level >= 0) png_set_compression_level(s->png, level);
    png_set_IHDR(s->png, s->info, (png_uint_32)picture->width, (png_uint_32)picture->height,
                 8 * picture->sample_size, color_types[picture->channels - 1], PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(s->png, s->info);
    png_set_swap(s->png);
    for (int64_t y = 0; y < picture->height; y++)
        png_write_row(s->png, (png_const_bytep)pixels + y * row_bytes(picture));
    png_write_end(s->png, NULL);
}

static tl_code write_guarded(session *s, const tl_picture *picture, const char *pixels, int level)
{
    if (setjmp(png_jmpbuf(s->png))) return tl_failure(s->code);
    write_rows(s, picture, pixels, level);
    return TL_OK;
}

static tl_code encode(const tl_picture *picture, const char *pixels, int level, tl_scratch *out,
                      int64_t *size, tl_error *err)
{
    if (picture->channels < 1 || picture->channels > 4 || picture->sample_size > 2)
        return tl_invalid(err, "A PNG has 1 to 4 channels of 8 or 16 bits, not %d of %d",
                          picture->channels, 8 * picture->sample_size);
    if (tl_max(picture->height, picture->width) > PNG_UINT_31_MAX)
        return tl_invalid(err, "%" PRId64 " x %" PRId64 " pixels are too many for a PNG",
                          picture->width, picture->height);
    session s = {.out = out, .err = err};
    s.png = png_create_write_struct(PNG_LIBPNG_VER_STRING, &s, on_error, on_warning);
    s.info = png_create_info_struct(s.png);
    const tl_code rc = s.info ? write_guarded(&s, picture, pixels, level) : tl_no_memory(err);
    png_destroy_write_struct(&s.png, &s.info);
    *size = s.written;
    return rc;
}

const tl_picture_ops tl_png_pictures = {
    .name = "png", .inspect = inspect, .decode = decode, .encode = encode};

#endif
