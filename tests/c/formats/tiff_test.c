/* The dialects of TIFF and folders of slices: whole, damaged, and without memory. */
#include "array/driver.h"
#include "faults.h"
#include "support.h"

#ifdef TL_WITH_TIFF

enum { HEIGHT = 6, WIDTH = 4, PLANE = HEIGHT * WIDTH, PLANES = 4, ROOM = 4096 };
enum { BYTE = 1, ASCII = 2, SHORT = 3, LONG = 4, RATIONAL = 5, DOUBLE = 12 };

typedef struct tag {
    uint16_t id, type;
    uint32_t count, value;
} tag;

typedef struct file {
    char data[ROOM];
    uint32_t size, link;
} file;

static uint32_t put(file *f, const void *data, size_t size)
{
    memcpy(f->data + f->size, data, size);
    return (f->size += (uint32_t)size) - (uint32_t)size;
}

#define PUT(f, type, ...) put(f, (type[]){__VA_ARGS__}, sizeof(type[]){__VA_ARGS__})

static file *begin(void)
{
    file *f = zeroed(sizeof *f);
    f->link = put(f, "II*\0\0\0\0", 8) + 4;
    return f;
}

static tag description(file *f, const char *content)
{
    return (tag){270, ASCII, (uint32_t)strlen(content) + 1, put(f, content, strlen(content) + 1)};
}

/* Adds `planes` from `first` on behind one directory. With `is_packed` they are rows in PackBits.
 * `more` ends with a tag that is all zeros. */
static void add_page(file *f, int first, int planes, bool is_packed, const tag *more)
{
    uint32_t offsets[HEIGHT], sizes[HEIGHT];
    const uint32_t start = f->size;
    for (int row = 0; row < planes * HEIGHT; row++) {
        if (is_packed) PUT(f, char, WIDTH - 1);
        for (int x = 0; x < WIDTH; x++) PUT(f, char, (char)(first * PLANE + row * WIDTH + x));
    }
    for (uint32_t y = 0; y < HEIGHT; y++) offsets[y] = start + y * (sizes[y] = WIDTH + is_packed);
    const tag own[] = {{256, LONG, 1, WIDTH}, {257, LONG, 1, HEIGHT},
                       {258, SHORT, 1, 8},    {259, SHORT, 1, is_packed ? 32773 : 1},
                       {262, SHORT, 1, 1},    {273, LONG, HEIGHT, put(f, offsets, sizeof offsets)},
                       {278, LONG, 1, 1},     {279, LONG, HEIGHT, put(f, sizes, sizeof sizes)}};
    size_t count = 0;
    while (more && more[count].id) count++;
    tl_store_le32(f->data + f->link, PUT(f, uint16_t, (uint16_t)(TL_COUNT(own) + count)));
    put(f, own, sizeof own);
    if (count) put(f, more, count * sizeof *more);
    f->link = PUT(f, uint32_t, 0);
}

static tl_context *context;

static void store(const char *name, const char *data, size_t size)
{
    tl_kvstore *kv;
    OK(tl_kvstore_open(text("memory://%s/%s", test_variant, name), context, &kv, ERR));
    OK(tl_kv_put(kv, "", data, size, NULL, &(tl_generation){0}, ERR));
    tl_kvstore_release(kv);
}

static file *ome(void)
{
    file *f = begin(), *other = begin();
    const char *xml =
        "<OME xmlns='http://www.openmicroscopy.org/Schemas/OME/2016-06'><Image Name='a'><Pixels "
        "DimensionOrder='XYZCT' Type='uint8' SizeX='4' SizeY='6' SizeZ='2' SizeC='2' SizeT='1' "
        "PhysicalSizeX='2'><Channel Name='a' Color='255'/><Channel/><TiffData IFD='0' "
        "PlaneCount='2'/><TiffData FirstC='1'><UUID "
        "FileName='b'/></TiffData></Pixels></Image></OME>";
    for (int i = 0; i < PLANES; i++)
        add_page(i < 2 ? f : other, i, 1, i % 2, i ? NULL : (tag[]){description(f, xml), {0}});
    store("b", other->data, other->size);
    return f;
}

static file *imagej(void)
{
    file *f = begin();
    const tag more[] = {
        description(f, "ImageJ=1\nimages=4\nchannels=2\nframes=2\nunit=micron\nfinterval=2\n"),
        {282, RATIONAL, 1, PUT(f, uint32_t, 1, 2)},
        {50838, LONG, 3, PUT(f, uint32_t, 12, 4, 4)},
        {50839, BYTE, 20, put(f, "JIJIlbal\2\0\0\0a\0b\0\x3d\xd8\x2c\xdd", 20)},
        {0}};
    for (int i = 0; i < PLANES; i++) add_page(f, i, 1, false, i ? NULL : more);
    return f;
}

static file *stk(void)
{
    file *f = begin();
    const uint32_t step = PUT(f, uint32_t, 2, 1), unit = put(f, "\2\0\0\0um", 6);
    const uint32_t settings = PUT(f, uint32_t, 3, 1, 4, step, 6, unit), records = f->size;
    for (uint32_t i = 0; i < PLANES; i++) PUT(f, uint32_t, 3, 2, 0, i, 0, 0);
    add_page(f, 0, PLANES, false,
             (tag[]){{33628, LONG, 3, settings}, {33629, RATIONAL, PLANES, records}, {0}});
    return f;
}

static file *geotiff(void)
{
    static const char bands[] = "<G><Item sample='0' role='scale'>2</Item>"
                                "<Item sample='9' role='offset'>1</Item></G>";
    file *f = begin();
    const tag more[] = {{33550, DOUBLE, 3, PUT(f, double, 2, 2, 0)},
                        {33922, DOUBLE, 6, PUT(f, double, 0, 0, 0, 50, 60, 0)},
                        {34735, SHORT, 20,
                         PUT(f, uint16_t, 1, 1, 0, 4, 1026, 34737, 2, 0, 2048, 0, 1, 4326, 3075, 0,
                             1, 1, 3080, 34736, 1, 0)},
                        {34736, DOUBLE, 1, PUT(f, double, 9)},
                        {34737, ASCII, 3, 'a' | '|' << 8},
                        {42112, ASCII, sizeof bands, put(f, bands, sizeof bands)},
                        {0}};
    for (int i = 0; i < PLANES; i++) add_page(f, i, 1, true, i ? NULL : more);
    return f;
}

static file *slices(void)
{
    file *f = NULL;
    for (int i = PLANES; i-- > 0;) {
        add_page(f = begin(), i, 1, i % 2, NULL);
        store(text("%d.tif", 8 + i), f->data, f->size);
    }
    return f;
}

/* Reads nothing of an array of another size. */
static tl_code read_all(const char *url, char *labels, char *values)
{
    tl_array *array;
    TL_TRY(tl_array_open(url, &(tl_open_options){.context = context}, &array, ERR));
    tl_buffer buffer = {
        .data = values, .dtype = tl_array_dtype(array), .rank = tl_array_rank(array)};
    int64_t size = buffer.dtype->size;
    labels[buffer.rank] = '\0';
    for (int d = buffer.rank; d-- > 0; size = tl_mul_saturated(size, buffer.shape[d])) {
        labels[d] = *array->transform->dims[d].label;
        buffer.shape[d] = array->shape[d];
        buffer.strides[d] = size;
    }
    const tl_code rc = size == (int64_t)PLANES * PLANE ? tl_array_read(array, &buffer, ERR) : TL_OK;
    tl_array_release(array);
    return rc;
}

static void check(file *(*make)(void), const char *name, const char *expected)
{
    char labels[TL_MAX_RANK + 1], values[PLANES * PLANE] = {0};
    test_variant = expected;
    OK(tl_context_create(NULL, NULL, &context, ERR));
    file *f = make();
    const char *url = text("memory://%s/%s", expected, make == slices ? "" : name);
    store(name, f->data, f->size);
    for (int round = 0, fired = true; fired; round++) {
        fault_arm((fault){.sites = AT_ALLOCATION, .after = round, .for_good = round % 2});
        const tl_code rc = read_all(url, labels, values);
        fired = fault_disarm();
        if (rc) EXPECT(fired ? TL_RESOURCE_EXHAUSTED : TL_OK, rc);
        if (!rc) assert_string_equal(labels, expected);
        for (int i = 0; !rc && i < PLANES * PLANE; i++) assert_int_equal(values[i], i);
    }
    for (uint32_t at = 0; at < f->size; at += (uint32_t)random_in(1, 5)) {
        const char kept = f->data[at];
        for (int is_cut = 0; is_cut < 2; is_cut++) {
            f->data[at] = (char)(random_in(0, 1) ? random_in(0, 255) : random_in(-1, 8));
            store(name, f->data, is_cut ? at : f->size);
            const tl_code rc = read_all(url, labels, values);
            if (rc && rc != TL_PERMISSION_DENIED && rc != TL_RESOURCE_EXHAUSTED)
                EXPECT(TL_FAILED_PRECONDITION, rc);
        }
        f->data[at] = kept;
    }
    tl_context_release(context);
}

static void ome_tiff_in_two_files(void)
{
    check(ome, "a", "czyx");
}

static void a_hyperstack_of_imagej(void)
{
    check(imagej, "a", "tcyx");
}

static void a_stack_of_metamorph(void)
{
    check(stk, "a", "zyx");
}

static void a_geotiff(void)
{
    check(geotiff, "a", "pyxb");
}

static void a_folder_of_slices(void)
{
    check(slices, "8.tif", "zyx");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(ome_tiff_in_two_files), TEST(a_hyperstack_of_imagej),
                                       TEST(a_stack_of_metamorph), TEST(a_geotiff),
                                       TEST(a_folder_of_slices)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
    return 0;
}

#endif
