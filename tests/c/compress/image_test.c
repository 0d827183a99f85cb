/* PNG and JPEG in memory. */
#include "compress/images/image.h"

#include "support.h"

#ifdef TL_WITH_IMAGES

static int64_t bytes_of(const tl_picture *p)
{
    return p->height * p->width * p->channels * p->sample_size;
}

/* Noise, which makes the output outgrow its first buffer, or a slope, which JPEG keeps well. */
static char *paint(const tl_picture *p, bool noise)
{
    char *pixels = zeroed(bytes_of(p));
    const int64_t row = bytes_of(p) / p->height;
    for (int64_t i = 0; i < bytes_of(p); i++)
        pixels[i] = (char)(noise ? (uint64_t)(i * i) * 0x9e3779b97f4a7c15 >> 56
                                 : (uint64_t)(i / row + i % row / p->channels) / 4);
    return pixels;
}

static void round_trip(const tl_picture_ops *ops, tl_picture p, bool noise, int level, int slack)
{
    tl_scratch out = {0};
    tl_picture found;
    int64_t size;
    char *pixels = paint(&p, noise), *back = zeroed(bytes_of(&p));
    OK(ops->encode(&p, pixels, level, &out, &size, ERR));
    OK(ops->inspect((tl_bytes){out.data, size}, &found, ERR));
    OK(tl_picture_expect(ops->name, &found, &p, ERR));
    OK(ops->decode((tl_bytes){out.data, size}, &p, back, ERR));
    for (int64_t i = 0; i < bytes_of(&p); i++)
        assert_true(abs((unsigned char)pixels[i] - (unsigned char)back[i]) <= slack);
    p.height--;
    EXPECT(TL_FAILED_PRECONDITION, ops->decode((tl_bytes){out.data, size}, &p, back, ERR));
    tl_scratch_release(&out);
}

static void pictures_come_back(void)
{
    for (int channels = 1; channels <= 4; channels++)
        for (int size = 1; size <= 2; size++)
            round_trip(&tl_png_pictures, (tl_picture){37, 53, channels, size}, true, size - 2, 0);
    round_trip(&tl_png_pictures, (tl_picture){1100000, 1, 1, 1}, false, 1, 0);
    round_trip(&tl_jpeg_pictures, (tl_picture){400, 400, 1, 1}, true, 100, 2);
    round_trip(&tl_jpeg_pictures, (tl_picture){37, 53, 3, 1}, false, 90, 3);
}

static void damage_is_an_error(void)
{
    const tl_picture p = {20, 30, 3, 1};
    char *pixels = paint(&p, true), *back = zeroed(bytes_of(&p));
    for (int kind = 0; kind < 2; kind++) {
        const tl_picture_ops *ops = kind ? &tl_jpeg_pictures : &tl_png_pictures;
        tl_scratch out = {0};
        int64_t size;
        OK(ops->encode(&p, pixels, 9, &out, &size, ERR));
        for (int64_t i = 0; i < size; i++) {
            EXPECT(TL_FAILED_PRECONDITION, ops->decode((tl_bytes){out.data, i}, &p, back, ERR));
            out.data[i] ^= 0x55;
            const tl_code rc = ops->decode((tl_bytes){out.data, size}, &p, back, ERR);
            /* JPEG has no checksum, and a current libpng forgives that of the empty last chunk. */
            const bool is_harmless = i >= size - 4 && !memcmp(pixels, back, (size_t)bytes_of(&p));
            assert_true(rc == TL_FAILED_PRECONDITION || ((kind || is_harmless) && rc == TL_OK));
            out.data[i] ^= 0x55;
        }
        const tl_picture unfit[] = {{1, 1, 5, 1}, {0, 1, 1, 1}, {1, (int64_t)1 << 32, 1, 1}};
        for (size_t i = 0; i < TL_COUNT(unfit); i++)
            EXPECT(TL_INVALID_ARGUMENT, ops->encode(&unfit[i], pixels, 9, &out, &size, ERR));
        tl_scratch_release(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(pictures_come_back), TEST(damage_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
}

#endif
