/* What the formats of single files share. */
#ifndef TL_FORMATS_FILE_H
#define TL_FORMATS_FILE_H

#include "array/engine/format.h"
#include "codec/flat.h"

/* The members of a tl_format that all of them have. */
#define TL_FILE_FORMAT(driver)                                                                     \
    .name = (driver), .scheme = (driver), .metadata_key = "",                                      \
    .changing = TL_NAMES("offset", "file_size"), .normalize_codec = tl_plain_no_codec

/* `normalize_codec` and `constrain` for a format that has neither codecs nor a fill value. */
tl_code tl_plain_no_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                          tl_error *err);
tl_code tl_plain_constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err);

/* Fills in a description, but for its codec. `like` has the type, and the shape of a chunk.
 * `header` is the "metadata" in the report of `info`, and must not change under an open handle. */
tl_code tl_plain_describe(tl_description *description, const tl_json *header, const tl_codec *like,
                          const int64_t *shape, tl_error *err);

/* An array whose elements lie uncompressed in one range of a file. */
typedef struct tl_flat_array {
    const tl_dtype *dtype;
    int rank;
    const int64_t *shape;
    int64_t offset, file_size;
    /* The rest may be left out, for little-endian elements in C order. */
    tl_byte_order byte_order;
    bool is_fortran;
    int packed_bits;     /* Of an element that takes less than a byte. */
    int64_t record_size; /* Where slices of the first dimension have gaps: the step between two. */
    const int64_t *strides; /* In place of those three: any that are not negative, in bytes. */
    const tl_json *header;  /* Held by the description's arena. By default, the type and shape. */
} tl_flat_array;

/* Fills in the whole description, or fails if the array does not lie within the file. The format's
 * `locate` is then the second of these. */
tl_code tl_plain_describe_flat(tl_description *description, const tl_flat_array *array,
                               tl_error *err);
tl_code tl_plain_locate_flat(const tl_description *description, const int64_t *cell,
                             tl_location *out, tl_error *err);

/* For a description that tl_plain_describe_flat has filled in: the range of a file of `file_size`
 * bytes that is given to its codec. */
tl_range tl_plain_flat_range(const tl_description *description);
void tl_plain_set_flat_range(tl_description *description, tl_range range, int64_t file_size);

/* An extent for chunks that cut `number` evenly, which is positive. */
int64_t tl_divisor_near(int64_t number, int64_t wanted);

/* A copy that the arena holds, or NULL. */
const int64_t *tl_keep_extents(tl_arena *arena, int rank, const int64_t *numbers);

/* A chunk in C order, to be given its `shape`. */
tl_codec tl_plain_chunk(const tl_dtype *dtype, int rank);

/* Makes `codec` one whose chunks are decoded whole by `ops`, and sets their strides. */
void tl_plain_codec(tl_codec *codec, const tl_codec_ops *ops, int64_t *strides);

/* Where the buffer wants exactly such a chunk, or NULL if it does not. */
char *tl_plain_verbatim(const tl_codec *codec, const int64_t *strides,
                        const tl_selection *selection, char *buffer);

static inline void tl_plain_set_int(tl_arena *arena, tl_json *header, const char *key,
                                    int64_t value)
{
    tl_json_set(arena, header, key, tl_json_int(arena, value));
}

/* What a file that starts with these bytes is instead, as a sentence: a Git LFS pointer, a pickle
 * and the like. NULL if that is not known. The registry defines it. */
const char *tl_impostor(tl_bytes head);

/* The same for the file at the store's path. */
const char *tl_sniff_impostor(const tl_kvstore *store);

/* What is wrong with stored JSON is not the caller's argument. Gives such a failure the code of a
 * damaged file, and says `where` it is. */
tl_code tl_as_damage(tl_code code, const char *where, tl_error *err);

/* Fails unless the value is a string of valid UTF-8. */
tl_code tl_check_utf8(const tl_json *string, tl_error *err);

static inline bool tl_bytes_have(tl_bytes bytes, int64_t offset, const char *text, int64_t size)
{
    return bytes.size >= offset + size && memcmp(bytes.data + offset, text, (size_t)size) == 0;
}

#endif
