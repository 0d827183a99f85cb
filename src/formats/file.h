/* What the formats of single files share. */
#ifndef TL_FORMATS_FILE_H
#define TL_FORMATS_FILE_H

#include "codec/flat.h"
#include "formats/file_formats.h"

/* `normalize_codec` and `constrain` for a format that has neither codecs nor a fill value. */
tl_code tl_plain_no_codec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                          tl_error *err);
tl_code tl_plain_constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err);

/* Fills in a description, but for its codec. `like` has the type, and the shape of a chunk. */
tl_code tl_plain_describe(tl_description *description, const tl_codec *like, const int64_t *shape,
                          tl_error *err);

/* The same, codec included, for a format whose elements lie uncompressed in one range. `whole` has
 * the array's shape. The stored JSON has the "offset" and the "size" of that range, and the
 * "file_size". `packed_bits` is 0 for elements of whole bytes. */
tl_code tl_plain_describe_flat(tl_description *description, const tl_codec *whole,
                               tl_byte_order byte_order, int packed_bits, tl_error *err);
tl_code tl_plain_locate_flat(const tl_description *description, const int64_t *cell,
                             tl_location *out, tl_error *err);

/* A chunk in C order, to be given its `shape`. */
tl_codec tl_plain_chunk(const tl_dtype *dtype, int rank);

/* Makes `codec` one whose chunks are decoded whole by `ops`, and sets their strides. */
void tl_plain_codec(tl_codec *codec, const tl_codec_ops *ops, int64_t *strides);

/* Where the buffer wants exactly such a chunk, or NULL if it does not. */
char *tl_plain_verbatim(const tl_codec *codec, const int64_t *strides,
                        const tl_selection *selection, char *buffer);

/* A number that `load` put into its JSON. */
int64_t tl_plain_int(const tl_json *header, const char *key);

static inline void tl_plain_set_int(tl_arena *arena, tl_json *header, const char *key,
                                    int64_t value)
{
    tl_json_set(arena, header, key, tl_json_int(arena, value));
}

static inline bool tl_bytes_have(tl_bytes bytes, int64_t offset, const char *text, int64_t size)
{
    return bytes.size >= offset + size && memcmp(bytes.data + offset, text, (size_t)size) == 0;
}

#endif
