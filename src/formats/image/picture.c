/* Files that hold one picture, which is decoded whole: PNG, JPEG, WebP and BMP. */
#include <stdlib.h>

#include "compress/images/image.h"
#include "formats/file.h"

/* The pixels, kept from the first read of a part of them for as long as the array is open. */
typedef _Atomic(char *) kept_pixels;

typedef struct picture_codec {
    tl_codec base;
    int64_t strides[3];
    const tl_picture_ops *decoder;
    tl_picture picture;
    int64_t file_size;
    kept_pixels *kept;
} picture_codec;

static tl_code decode(const picture_codec *codec, tl_stored stored, char *pixels, tl_error *err)
{
    tl_scratch space = {0};
    tl_bytes file = {.size = stored.size};
    tl_code rc = tl_stored_get(stored, 0, stored.size, &space, &file.data, err);
    if (!rc) rc = codec->decoder->decode(file, &codec->picture, pixels, err);
    tl_scratch_release(&space);
    return rc;
}

/* Threads that come at once each decode it, and the first to finish has its pixels kept. */
static tl_code decode_and_keep(const picture_codec *codec, tl_stored stored, tl_error *err)
{
    TL_TRY(tl_chunk_check(codec->base.bytes, err));
    char *pixels = malloc((size_t)codec->base.bytes), *none = NULL;
    const tl_code rc = pixels ? decode(codec, stored, pixels, err) : tl_no_memory(err);
    if (rc || !atomic_compare_exchange_strong(codec->kept, &none, pixels)) free(pixels);
    return rc;
}

static tl_code read_picture(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                            const tl_selection *selection, char *buffer, tl_error *err)
{
    const picture_codec *codec = (const picture_codec *)base;
    if (!*codec->kept) {
        char *whole = tl_plain_verbatim(base, codec->strides, selection, buffer);
        if (whole) return decode(codec, stored, whole, err);
        TL_TRY(decode_and_keep(codec, stored, err));
    }
    const tl_element_op copy = tl_op_copy(base->dtype);
    tl_selection_load(selection, buffer,
                      (tl_block){.data = *codec->kept, .offset = 0, .strides = codec->strides},
                      &copy);
    return TL_OK;
}

static void free_kept(void *kept)
{
    free(*(kept_pixels *)kept);
}

/* Thumbnails and colour profiles may come first, so ever more of the file is tried. */
static tl_code inspect(const tl_picture_ops *decoder, tl_object *file, tl_picture *out,
                       tl_error *err)
{
    tl_scratch head = {0};
    tl_code rc;
    for (int64_t have = 0, wanted = TL_HEAD_BYTES;; have = wanted, wanted *= 8) {
        wanted = tl_min(wanted, file->size);
        rc = tl_scratch_reserve(&head, wanted, have, err);
        if (!rc) rc = tl_object_read(file, have, wanted - have, head.data + have, err);
        if (rc) break;
        const tl_bytes bytes = {head.data, wanted};
        rc = decoder->inspect(bytes, out, err);
        if (rc != TL_FAILED_PRECONDITION || wanted == file->size || wanted >= 64 * TL_MIB) break;
    }
    tl_scratch_release(&head);
    return rc;
}

static tl_code load(const tl_picture_ops *decoder, tl_description *description, tl_object *file,
                    tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_picture};
    tl_arena *arena = &description->arena;
    tl_picture p;
    TL_TRY(inspect(decoder, file, &p, err));
    const int64_t shape[] = {p.height, p.width, p.channels};
    TL_TRY(tl_picture_check_claim(tl_product(3, shape, p.sample_size), file->size, err));
    if (!tl_product(3, shape, 1)) return tl_undecodable(err, "The picture has no pixels");
    const char *dtype = p.is_bilevel ? "bool" : p.sample_size == 1 ? "uint8" : "uint16";

    picture_codec *codec = tl_arena_array(arena, 1, sizeof *codec);
    kept_pixels *kept = tl_arena_zeroed(arena, sizeof *kept);
    if (!codec || !kept) return tl_no_memory(err);
    TL_TRY(tl_arena_adopt(arena, (void *)kept, free_kept, err));
    *codec = (picture_codec){.base = tl_plain_chunk(tl_dtype_find(dtype), 3),
                             .decoder = decoder,
                             .picture = {p.height, p.width, p.channels, p.sample_size},
                             .file_size = file->size,
                             .kept = kept};
    memcpy(codec->base.shape, shape, sizeof shape);
    tl_plain_codec(&codec->base, &ops, codec->strides);
    description->codec = &codec->base;

    tl_json *header = tl_json_object(arena);
    tl_json_set(arena, header, "shape", tl_json_ints(arena, 3, shape));
    tl_json_set_str(arena, header, "dtype", dtype);
    tl_plain_set_int(arena, header, "file_size", file->size);
    return tl_plain_describe(description, header, &codec->base, shape, err);
}

static tl_code locate(const tl_description *description, const int64_t *cell, tl_location *out,
                      tl_error *err)
{
    out->codec = description->codec;
    out->is_range = true;
    out->offset = 0;
    out->size = ((const picture_codec *)description->codec)->file_size;
    return TL_OK;
}

/* TensorStore takes these options of its encoders, and has no use for them either. */
static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    for (const char *const *key = TL_NAMES("compression_level", "quality"); *key; key++)
        TL_TRY(tl_json_member_int(spec, *key, INT32_MIN, INT32_MAX, &(int64_t){0}, err));
    return TL_OK;
}

static tl_code constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    const tl_dim from_zero = {.lower = 0,
                              .upper = TL_NO_UPPER,
                              .implicit_lower = false,
                              .implicit_upper = true,
                              .label = ""};
    TL_TRY(tl_schema_set_domain(schema, 3, (tl_dim[]){from_zero, from_zero, from_zero}, err));
    return tl_plain_constrain(arena, spec, schema, err);
}

static bool is_png(tl_bytes head)
{
    return tl_bytes_have(head, 0, "\x89PNG\r\n\x1a\n", 8);
}

static bool is_jpeg(tl_bytes head)
{
    return tl_bytes_have(head, 0, "\xff\xd8\xff", 3);
}

static bool is_webp(tl_bytes head)
{
    return tl_bytes_have(head, 0, "RIFF", 4) && tl_bytes_have(head, 8, "WEBP", 4);
}

/* Two letters alone would also match text. The length of the header fits in one byte of four. */
static bool is_bmp(tl_bytes head)
{
    return tl_bytes_have(head, 0, "BM", 2) && tl_bytes_have(head, 15, "\0\0\0", 3);
}

#define PICTURE_FORMAT(kind, member, default_members, ...)                                         \
    static tl_code load_##kind(tl_description *description, tl_object *file, tl_error *err)        \
    {                                                                                              \
        return load(&tl_##kind##_pictures, description, file, err);                                \
    }                                                                                              \
    const tl_format tl_##kind##_format = {                                                         \
        TL_FILE_FORMAT(#kind),                                                                     \
        .members = TL_NAMES(member),                                                               \
        .defaults = (default_members),                                                             \
        .is_picture = true,                                                                        \
        .recognizes = is_##kind,                                                                   \
        .load = load_##kind,                                                                       \
        .normalize = normalize,                                                                    \
        .constrain = constrain,                                                                    \
        .locate = locate,                                                                          \
        .suffixes = TL_NAMES(__VA_ARGS__),                                                         \
    }

PICTURE_FORMAT(png, "compression_level", "{}", ".png");
PICTURE_FORMAT(jpeg, "quality", "{}", ".jpg", ".jpeg");
PICTURE_FORMAT(webp, "quality", "{\"lossless\":true}", ".webp");
PICTURE_FORMAT(bmp, NULL, "{}", ".bmp");
