/* Converts a group's attributes between OME-NGFF 0.4 and 0.5. */
#include "array/image/ome.h"

static const char *const ome_keys[] = {"multiscales", "omero", "image-label",           "labels",
                                       "plate",       "well",  "bioformats2raw.layout", "series",
                                       NULL};

bool tl_ome_is_collection(const tl_json *attributes)
{
    for (const char *const *key = TL_NAMES("plate", "well", "bioformats2raw.layout"); *key; key++)
        if (tl_json_get(tl_ome_of(attributes), *key)) return !tl_ome_image(attributes);
    return false;
}

void tl_ome_add_others(tl_arena *arena, tl_json *to, const tl_json *from)
{
    for (size_t i = 0; tl_ome_image(from) && i < from->length; i++) {
        const char *key = tl_json_key(from, i);
        if (!tl_streq(key, "ome") && tl_name_index(ome_keys, key) < 0)
            tl_json_set(arena, to, key, tl_json_at(from, i));
    }
}

/* In version 0.4 each part has the member "version". NULL removes it. */
static const tl_json *with_version(tl_arena *arena, const tl_json *part, const char *version)
{
    if (tl_json_is(part, TL_JSON_OBJECT)) {
        tl_json *changed = tl_json_edit(arena, part);
        tl_json_set_str(arena, changed, "version", version);
        return changed;
    }
    if (!tl_json_is(part, TL_JSON_ARRAY)) return part;
    tl_json *list = tl_json_array(arena);
    for (size_t i = 0; i < part->length; i++)
        tl_json_push(arena, list, with_version(arena, tl_json_at(part, i), version));
    return list;
}

/* Version 0.5 still wants its number in a plate. */
static void upgrade(tl_arena *arena, tl_json *attributes)
{
    tl_json *ome = tl_json_object(arena);
    tl_json_set_str(arena, ome, "version", "0.5");
    for (const char *const *key = ome_keys; *key; key++) {
        tl_json_set(arena, ome, *key,
                    with_version(arena, tl_json_get(attributes, *key),
                                 tl_streq(*key, "plate") ? "0.5" : NULL));
        tl_json_set(arena, attributes, *key, NULL);
    }
    if (tl_json_count(ome) > 1) tl_json_set(arena, attributes, "ome", ome);
}

static void downgrade(tl_arena *arena, tl_json *attributes)
{
    const tl_json *ome = tl_json_get(attributes, "ome");
    tl_json_set(arena, attributes, "ome", NULL);
    for (size_t i = 0; tl_json_is(ome, TL_JSON_OBJECT) && i < ome->length; i++)
        if (!tl_streq(tl_json_key(ome, i), "version"))
            tl_json_set(arena, attributes, tl_json_key(ome, i),
                        with_version(arena, tl_json_at(ome, i), "0.4"));
}

void tl_ome_convert(tl_arena *arena, tl_json *attributes, tl_ome_version version)
{
    const tl_json *ome = tl_json_get(attributes, "ome");
    if (version == TL_OME_0_4)
        downgrade(arena, attributes);
    else if (!ome)
        upgrade(arena, attributes);
    else if (!tl_json_get(ome, "version")) /* ome-zarr-py leaves it out of the group "labels". */
        tl_json_set(arena, attributes, "ome", with_version(arena, ome, "0.5"));
}
