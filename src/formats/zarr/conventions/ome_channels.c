/* Keeps the "omero" channels of an OME-Zarr image as many as its first level has. */
#include "array/engine/attributes.h"
#include "formats/zarr/conventions/ome.h"
#include "formats/zarr/zarr.h"

/* Each takes a hundred bytes of metadata that every reader loads. */
enum { MOST_CHANNELS = 1 << 16 };

/* The position of the channels in the array called `name`, if that is the first level; or -1. */
static int channel_axis(const tl_json *image, const char *name)
{
    const tl_json *axes = tl_json_get(image, "axes");
    if (!tl_streq(tl_json_get_str(tl_json_at(tl_json_get(image, "datasets"), 0), "path"), name))
        return -1;
    for (size_t d = 0; d < tl_json_count(axes) && d < TL_MAX_RANK; d++)
        if (tl_ome_is_channel(tl_json_at(axes, d))) return (int)d;
    return -1;
}

/* A new channel is white, has no label, and is otherwise shown as the last one is. */
static const tl_json *with_channels(tl_arena *arena, const tl_json *omero, int64_t count)
{
    const tl_json *old = tl_json_get(omero, "channels");
    tl_json *result = tl_json_edit(arena, omero), *list = tl_json_array(arena),
            *added = tl_json_edit(arena, tl_json_at(old, old->length - 1));
    tl_json_set(arena, added, "label", NULL);
    tl_json_set_str(arena, added, "color", "FFFFFF");
    for (size_t i = 0; i < (size_t)count; i++)
        tl_json_push(arena, list, i < old->length ? tl_json_at(old, i) : added);
    tl_json_set(arena, result, "channels", list);
    return result;
}

static tl_code follow(tl_arena *arena, const tl_kvstore *group, const char *name,
                      const tl_format *format, const tl_dim *old, int rank, const int64_t *shape,
                      tl_error *err)
{
    const tl_json *value, *attributes;
    const tl_code rc = tl_kv_get_json(arena, group, tl_attributes_key(format), &value, NULL, err);
    if (rc) return rc == TL_PERMISSION_DENIED || rc == TL_DATA_LOSS ? TL_OK : rc;
    attributes = format->attributes_member ? tl_json_get(value, format->attributes_member) : value;
    const tl_json *nested = tl_json_get(attributes, "ome"),
                  *omero = tl_json_get(tl_ome_of(attributes), "omero"),
                  *channels = tl_json_get(omero, "channels");
    const int d = channel_axis(tl_ome_image(attributes), name);
    if (d < 0 || d >= rank || shape[d] == old[d].upper || shape[d] > MOST_CHANNELS ||
        !tl_json_is(channels, TL_JSON_ARRAY) ||
        !tl_json_is(tl_json_at(channels, channels->length - 1), TL_JSON_OBJECT))
        return TL_OK;
    tl_json *edited = tl_json_edit(arena, nested), *outer = tl_json_object(arena);
    tl_json_set(arena, edited, "omero", with_channels(arena, omero, shape[d]));
    tl_json_set(arena, outer, "ome", edited);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_attributes_update(arena, group, format,
                                (tl_attribute_change){.set = nested ? outer : edited}, &attributes,
                                err);
}

/* Spares other arrays the request. The channels come first or after the time, before two or three
 * axes of space. In Zarr v3 they have a name, and in v2 the chunks of an image are nested. */
static bool may_change_channels(const tl_description *old, const int64_t *shape)
{
    const int rank = old->schema.rank;
    for (int d = 0; rank <= 5 && d < 2 && d + 2 < rank; d++) {
        const tl_dim *dim = &old->schema.domain[d];
        if (shape[d] != dim->upper &&
            (old->format == &tl_zarr2 ? old->separator == '/' : (*dim->label | ' ') == 'c'))
            return true;
    }
    return false;
}

tl_code tl_ome_follow_resize(const tl_kvstore *store, const tl_description *old,
                             const int64_t *shape, tl_error *err)
{
    const char *path = store->path;
    const size_t end = strlen(path);
    if (end < 2 || path[end - 1] != '/' || !may_change_channels(old, shape)) return TL_OK;
    size_t start = end - 1;
    while (start && path[start - 1] != '/') start--;
    tl_arena arena = {0};
    tl_kvstore *group = NULL;
    const char *name = tl_arena_text(&arena, path + start, end - 1 - start),
               *above = tl_arena_text(&arena, path, start);
    tl_code rc = tl_arena_check(&arena, TL_OK, err);
    if (!rc) rc = tl_kvstore_with_path(store, above, &group, err);
    if (!rc)
        rc = follow(&arena, group, name, old->format, old->schema.domain, old->schema.rank, shape,
                    err);
    tl_kvstore_release(group);
    if (rc) tl_wrap(err, rc, "The array has its new shape, but the image's channels do not follow");
    return tl_arena_finish(&arena, rc, err);
}
