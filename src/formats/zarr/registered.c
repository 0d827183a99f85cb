/* Gives the codecs that a program registers their names in both versions of Zarr. */
#include "compress/plugin.h"
#include "formats/zarr/zarr.h"

typedef struct registered {
    tl_plugin_codec codec;
    tl_zarr_compressor row;
} registered;

static tl_plugin_list codecs;

const tl_zarr_compressor *tl_zarr_registered_codec(const char *name)
{
    const registered *found = (const registered *)tl_plugin_find(&codecs, name);
    return found ? &found->row : NULL;
}

/* Safe mode and copies know the encodings of all formats by name, so those are taken too. */
static bool is_built_in(const char *name)
{
    const char *const *others =
        TL_NAMES("bytes", "endian", "transpose", "sharding_indexed", "raw", "none", "keep", "bzip2",
                 "xz", "jpeg", "png", "compressed_segmentation");
    return tl_zarr3_compressor(name) || tl_zarr_find_codec(tl_numcodecs, name) ||
           tl_zarr_vlen_type(name) || tl_starts_with(name, "numcodecs.") ||
           tl_name_index(others, name) >= 0;
}

tl_code tl_register_codec(const tl_codec_plugin *plugin, tl_error *err)
{
    tl_plugin *made;
    TL_TRY(tl_plugin_codec_create(plugin, sizeof(registered), &made, err));
    registered *self = (registered *)made;
    self->row = (tl_zarr_compressor){.name = made->name, .ops = &self->codec.ops, .defaults = "{}"};
    return tl_plugin_add(&codecs, made, is_built_in(made->name), err);
}
