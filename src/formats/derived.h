/* Arrays that lie flat in bytes which are derived from a range of a file: in an entry of an
 * archive, say, or in the values that quantized blocks stand for. */
#ifndef TL_FORMATS_DERIVED_H
#define TL_FORMATS_DERIVED_H

#include "formats/file.h"

/* Each kind extends it. */
typedef struct tl_derivation {
    /* Opens the derived bytes for one read. That is sure to need at least `needed` of them. */
    tl_code (*open)(const struct tl_derivation *self, tl_stored stored, int64_t needed,
                    tl_object **out, tl_error *err);
    bool has_checksum;
} tl_derivation;

/* Call it after tl_plain_describe_flat, which has taken the derived bytes for the file. They come
 * from `range` of the real one. The description's arena must hold the derivation. */
tl_code tl_plain_derive(tl_description *description, const tl_derivation *derivation,
                        tl_range range, int64_t file_size, tl_error *err);

/* For a codec that reads through others, and plans its own requests. It takes after `flat`. */
tl_codec tl_codec_like_flat(const tl_codec *flat, const tl_codec_ops *ops);
bool tl_codec_never_scattered(const tl_codec *codec, const tl_selection *selection);

#endif
