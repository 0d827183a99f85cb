/* JPEG, through libjpeg-turbo. */
#include "compress/images/image.h"

#ifdef TL_WITH_IMAGES

#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Each scan of a progressive picture costs a pass over all of it, and may take only a few bytes. */
enum { MOST_SCANS = 500 };

/* All that changes between setjmp and longjmp lives here, in the frame of the caller. */
typedef struct session {
    union {
        struct jpeg_common_struct common;
        struct jpeg_decompress_struct reader;
        struct jpeg_compress_struct writer;
    };
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    struct jpeg_destination_mgr destination;
    jmp_buf escape;
    bool in_pixels;
    tl_scratch *out;
    tl_code code;
    tl_error *err;
} session;

static _Noreturn void leave(session *s, tl_code code)
{
    s->code = code;
    longjmp(s->escape, 1);
}

static void on_error(j_common_ptr common)
{
    session *s = (session *)common;
    char message[JMSG_LENGTH_MAX];
    s->errors.format_message(common, message);
    if (s->errors.msg_code == JERR_OUT_OF_MEMORY) leave(s, tl_no_memory(s->err));
    leave(s, s->out ? tl_invalid(s->err, "Cannot encode a JPEG: %s", message)
                    : tl_undecodable(s->err, "The JPEG data cannot be decoded: %s", message));
}

/* After most warnings libjpeg makes pixels up. Those let through here are quirks of cameras. */
static void on_message(j_common_ptr common, int level)
{
    const session *s = (session *)common;
    const int what = s->errors.msg_code;
    if (level >= 0 || what == JWRN_JFIF_MAJOR || what == JWRN_NOT_SEQUENTIAL) return;
    if (what != JWRN_EXTRANEOUS_DATA || s->in_pixels) on_error(common);
}

static void on_progress(j_common_ptr common)
{
    session *s = (session *)common;
    if (s->reader.input_scan_number > MOST_SCANS)
        leave(s, tl_undecodable(s->err, "The JPEG data has more than %d scans", MOST_SCANS));
}

static void begin(session *s)
{
    s->common.err = jpeg_std_error(&s->errors);
    s->errors.error_exit = on_error;
    s->errors.emit_message = on_message;
}

static void read_rows(session *s, const tl_picture *picture, char *pixels)
{
    s->in_pixels = true;
    s->progress.progress_monitor = on_progress;
    s->reader.progress = &s->progress;
    jpeg_start_decompress(&s->reader);
    while (s->reader.output_scanline < s->reader.output_height) {
        JSAMPROW row =
            (JSAMPROW)pixels + s->reader.output_scanline * picture->width * picture->channels;
        jpeg_read_scanlines(&s->reader, &row, 1);
    }
    jpeg_finish_decompress(&s->reader);
}

static tl_code read_guarded(session *s, tl_bytes in, tl_picture *found, const tl_picture *expected,
                            char *pixels)
{
    if (setjmp(s->escape)) return tl_failure(s->code);
    jpeg_create_decompress(&s->reader);
    jpeg_mem_src(&s->reader, (const unsigned char *)in.data, (unsigned long)in.size);
    jpeg_read_header(&s->reader, TRUE);
    *found = (tl_picture){.height = s->reader.image_height,
                          .width = s->reader.image_width,
                          .channels = s->reader.num_components,
                          .sample_size = 1};
    if (!expected) return TL_OK;
    TL_TRY(tl_picture_expect("JPEG", found, expected, s->err));
    read_rows(s, found, pixels);
    return TL_OK;
}

static tl_code read_jpeg(tl_bytes in, tl_picture *found, const tl_picture *expected, char *pixels,
                         tl_error *err)
{
    session s = {.reader = {0}, .err = err};
    begin(&s);
    const tl_code rc = read_guarded(&s, in, found, expected, pixels);
    jpeg_destroy(&s.common);
    return rc;
}

static tl_code inspect(tl_bytes in, tl_picture *out, tl_error *err)
{
    return read_jpeg(in, out, NULL, NULL, err);
}

static tl_code decode(tl_bytes in, const tl_picture *expected, char *pixels, tl_error *err)
{
    return read_jpeg(in, &(tl_picture){0}, expected, pixels, err);
}

static void offer_room(session *s, int64_t used)
{
    const tl_code rc = tl_scratch_reserve(s->out, used + 64 * TL_KIB, used, s->err);
    if (rc) leave(s, rc);
    s->destination.next_output_byte = (JOCTET *)s->out->data + used;
    s->destination.free_in_buffer = (size_t)(s->out->capacity - used);
}

static void on_start(j_compress_ptr writer)
{
    offer_room((session *)writer, 0);
}

static boolean on_full(j_compress_ptr writer)
{
    session *s = (session *)writer;
    offer_room(s, s->out->capacity);
    return TRUE;
}

static void on_end(j_compress_ptr writer)
{
}

static tl_code write_guarded(session *s, const tl_picture *picture, const char *pixels, int quality)
{
    if (setjmp(s->escape)) return tl_failure(s->code);
    jpeg_create_compress(&s->writer);
    s->destination = (struct jpeg_destination_mgr){NULL, 0, on_start, on_full, on_end};
    s->writer.dest = &s->destination;
    s->writer.image_height = (JDIMENSION)picture->height;
    s->writer.image_width = (JDIMENSION)picture->width;
    s->writer.input_components = picture->channels;
    s->writer.in_color_space = picture->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&s->writer);
    jpeg_set_quality(&s->writer, quality, TRUE);
    jpeg_start_compress(&s->writer, TRUE);
    while (s->writer.next_scanline < s->writer.image_height) {
        JSAMPROW row =
            (JSAMPROW)pixels + s->writer.next_scanline * picture->width * picture->channels;
        jpeg_write_scanlines(&s->writer, &row, 1);
    }
    jpeg_finish_compress(&s->writer);
    return TL_OK;
}

static tl_code encode(const tl_picture *picture, const char *pixels, int level, tl_scratch *out,
                      int64_t *size, tl_error *err)
{
    if ((picture->channels != 1 && picture->channels != 3) || picture->sample_size != 1)
        return tl_invalid(err, "A JPEG has 1 or 3 channels of 8 bits, not %d of %d",
                          picture->channels, 8 * picture->sample_size);
    if (tl_max(picture->height, picture->width) > JPEG_MAX_DIMENSION)
        return tl_invalid(err, "A JPEG has at most %ld pixels a side, not %" PRId64 " x %" PRId64,
                          JPEG_MAX_DIMENSION, picture->width, picture->height);
    session s = {.reader = {0}, .out = out, .err = err};
    begin(&s);
    const tl_code rc = write_guarded(&s, picture, pixels, level);
    *size = rc ? 0 : (char *)s.destination.next_output_byte - out->data;
    jpeg_destroy(&s.common);
    return rc;
}

const tl_picture_ops tl_jpeg_pictures = {
    .name = "jpeg", .inspect = inspect, .decode = decode, .encode = encode};

#endif
