/* Picture files: every compression of libtiff, and damage at every byte. */
#include <stdio.h>

#include "array/driver.h"
#include "support.h"

#ifdef TL_WITH_IMAGES

#include <tiffio.h>
#include <webp/encode.h>

enum { HEIGHT = 20, WIDTH = 24, PIXELS = HEIGHT * WIDTH };

/* Leaves `*out` NULL if the picture is too large to be worth reading. */
static tl_code read_bytes(const char *driver, tl_bytes file, tl_buffer **out)
{
    static tl_context *context;
    tl_kvstore *store;
    tl_array *array = NULL;
    char url[32];
    snprintf(url, sizeof url, "memory://a|%s", driver);
    *out = NULL;
    if (!context) OK(tl_context_create(NULL, NULL, &context, ERR));
    OK(tl_kvstore_open("memory://a", context, &store, ERR));
    OK(tl_kv_put(store, "", file.data, (size_t)file.size, NULL, &(tl_generation){0}, ERR));
    tl_code rc = tl_array_open(url, &(tl_open_options){.context = context}, &array, ERR);
    if (!rc && tl_product(tl_array_rank(array), array->shape, 1) < 100000) {
        OK(tl_buffer_create(tl_array_dtype(array), tl_array_rank(array), array->shape, TL_ORDER_C,
                            out, ERR));
        OK(tl_arena_adopt(&test_arena, *out, tl_buffer_destroy, ERR));
        rc = tl_array_read(array, *out, ERR);
    }
    tl_array_release(array);
    tl_kvstore_release(store);
    return rc;
}

/* A truncated file may be read only if nothing that matters was lost. */
static void damage(const char *driver, char *file, int64_t size, int64_t step)
{
    tl_buffer *whole, *got;
    OK(read_bytes(driver, (tl_bytes){file, size}, &whole));
    for (int64_t i = random_in(0, step - 1); i < size; i += step) {
        tl_code rc = read_bytes(driver, (tl_bytes){file, i}, &got);
        if (rc) EXPECT(TL_FAILED_PRECONDITION, rc);
        if (!rc) assert_true(got && whole && memcmp(got->data, whole->data, PIXELS) == 0);
        const char kept = file[i];
        file[i] = (char)(random_in(0, 1) ? random_in(0, 255) : random_in(-1, 8));
        rc = read_bytes(driver, (tl_bytes){file, size}, &got);
        if (rc) EXPECT(TL_FAILED_PRECONDITION, rc);
        file[i] = kept;
    }
}

static char *write_tiff(int compression, int bits, int samples, bool tiled, const char *pixels,
                        int64_t *size)
{
    const char *path = text("%s/a.tiff", test_folder);
    const int row = WIDTH * samples * bits / 8;
    TIFF *tiff = TIFFOpen(path, tiled ? "w8b" : "w");
    TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, WIDTH);
    TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, HEIGHT);
    TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, bits);
    TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, samples);
    TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC,
                 samples == 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    TIFFSetField(tiff, TIFFTAG_COMPRESSION, compression);
    if (compression == COMPRESSION_JPEG) TIFFSetField(tiff, TIFFTAG_JPEGQUALITY, 100);
    if (compression == COMPRESSION_WEBP) TIFFSetField(tiff, TIFFTAG_WEBP_LOSSLESS, 1);
    if (compression == COMPRESSION_CCITTFAX3)
        TIFFSetField(tiff, TIFFTAG_GROUP3OPTIONS, GROUP3OPT_2DENCODING);
    const int rows = compression == COMPRESSION_JBIG ? HEIGHT : 16, tile_row = row * 32 / WIDTH;
    TIFFSetField(tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, rows);
    if (tiled) TIFFSetField(tiff, TIFFTAG_TILEWIDTH, 32);
    for (int y = 0; y < HEIGHT; y += rows) {
        char *piece = zeroed(rows * tile_row);
        const int64_t count = tl_min(rows, HEIGHT - y);
        for (int i = 0; i < count; i++)
            memcpy(piece + i * (tiled ? tile_row : row), pixels + (y + i) * row, (size_t)row);
        assert_true((tiled ? TIFFWriteEncodedTile
                           : TIFFWriteEncodedStrip)(tiff, (uint32_t)(y / rows), piece,
                                                    tiled ? rows * tile_row : count * row) > 0);
    }
    TIFFClose(tiff);
    char *file = zeroed(64 * TL_KIB);
    FILE *stream = fopen(path, "r");
    *size = (int64_t)fread(file, 1, 64 * TL_KIB, stream);
    fclose(stream);
    return file;
}

static void tiff_in_every_compression(void)
{
    static const struct {
        uint16_t compression;
        int bits, samples, slack;
    } cases[] = {{COMPRESSION_NONE, 8, 3},        {COMPRESSION_NONE, 1, 1},
                 {COMPRESSION_LZW, 8, 1},         {COMPRESSION_ADOBE_DEFLATE, 8, 3},
                 {COMPRESSION_PACKBITS, 8, 1},    {COMPRESSION_LZMA, 8, 1},
                 {COMPRESSION_ZSTD, 8, 1},        {COMPRESSION_WEBP, 8, 3},
                 {COMPRESSION_LERC, 8, 1},        {COMPRESSION_JPEG, 8, 1, 2},
                 {COMPRESSION_PIXARLOG, 8, 3, 1}, {COMPRESSION_CCITTRLE, 1, 1},
                 {COMPRESSION_CCITTFAX3, 1, 1},   {COMPRESSION_CCITTFAX4, 1, 1},
                 {COMPRESSION_JBIG, 1, 1}};
    unsigned char pixels[PIXELS * 3];
    for (int i = 0; i < PIXELS * 3; i++) pixels[i] = (unsigned char)(i / 5);
    for (size_t i = 0; i < TL_COUNT(cases) * 2; i++) {
        const int compression = cases[i / 2].compression, bits = cases[i / 2].bits;
        const int samples = cases[i / 2].samples;
        /* libtiff writes these two in strips only. */
        if (i % 2 && (compression == COMPRESSION_JBIG || compression == COMPRESSION_PIXARLOG))
            continue;
        if (!TIFFIsCODECConfigured((uint16_t)compression)) continue;
        int64_t size;
        char *file = write_tiff(compression, bits, samples, i % 2, (char *)pixels, &size);
        tl_buffer *got;
        OK(read_bytes("tiff", (tl_bytes){file, size}, &got));
        for (int at = 0; at < PIXELS * samples; at++) {
            const int expected = bits == 8 ? pixels[at] : pixels[at / 8] >> (7 - at % 8) & 1;
            const int value = ((unsigned char *)got->data)[at];
            if (abs(value - expected) > cases[i / 2].slack)
                fail_msg("compression %d: %d for %d at %d", compression, value, expected, at);
        }
        damage("tiff", file, size, 3);
    }
}

static void damaged_webp(void)
{
    uint8_t *file;
    const size_t size =
        WebPEncodeRGBA(random_bytes(PIXELS * 4), WIDTH, HEIGHT, WIDTH * 4, 50, &file);
    damage("webp", (char *)file, (int64_t)size, 3);
    WebPFree(file);
}

static void damaged_bmp(void)
{
    static const uint32_t kinds[][2] = {{1, 0}, {4, 2}, {8, 1}, {16, 3}, {24, 0}, {32, 6}};
    for (size_t i = 0; i < TL_COUNT(kinds); i++) {
        const uint32_t header[] = {0, 0, 70, 40, WIDTH, HEIGHT, kinds[i][0] << 16 | 1, kinds[i][1]};
        const bool in_runs = kinds[i][1] == 1 || kinds[i][1] == 2;
        const int64_t size =
            70 + (in_runs ? 200 : tl_ceil_div(WIDTH * kinds[i][0], 32) * 4 * HEIGHT);
        char *file = random_bytes(size);
        memcpy(stpcpy(file, "BM"), header, sizeof header);
        for (int64_t at = 70; in_runs && at < size; at++)
            file[at] = (char)(at > size - 9 || random_in(0, 1) ? 0 : random_in(2, 5));
        if (in_runs) file[size - 1] = 1;
        for (int round = 0; round < 4; round++) damage("bmp", file, size, size > 500 ? 7 : 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(tiff_in_every_compression), TEST(damaged_webp),
                                       TEST(damaged_bmp)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
}

#endif
