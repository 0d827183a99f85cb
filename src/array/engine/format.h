/* What a storage format implements. It turns metadata into a description, and reads no chunks. */
#ifndef TL_ARRAY_ENGINE_FORMAT_H
#define TL_ARRAY_ENGINE_FORMAT_H

#include "array/schema/schema.h"
#include "codec/codec.h"
#include "stores/refs/refs.h"

typedef struct tl_format tl_format;

enum { TL_HEAD_BYTES = 4096 };

/* All that the chunk engine needs to know about one version of an array's metadata. */
typedef struct tl_description {
    tl_refs refs;
    tl_arena arena;
    const tl_format *format;
    const tl_json *stored; /* As it is in the store, or what `load` says of a file's header. */
    const tl_json *spec;   /* The members that choose a part of it, such as a field. May be NULL. */
    tl_generation generation; /* Of the file that a format with `load` described. */
    uint64_t other_files;     /* A digest of the generations of any others that hold its chunks. */
    const tl_kvstore *file;   /* While `load` runs: the store whose path is that file's. */
    /* Filled in by `describe`. */
    const tl_json *metadata; /* With every default, in the form that `normalize` gives. */
    tl_schema schema;        /* Complete. */
    tl_grid grid;            /* Of the stored objects. */
    const tl_codec *codec;   /* Where chunks differ in shape, that of the largest. */
    const void *detail;      /* The format's own. */
    const tl_json *sharding; /* Optional. The encodings of shards that the schema's codec omits. */
    bool keep_fill;          /* The format has no fill value here, so every chunk is stored. */
    bool fill_is_marker;     /* The fill value is a raster's "no data". */
    bool has_netcdf_fill;    /* Without a "_FillValue", unwritten elements have netCDF's default. */
    const char *prefix;      /* With which every chunk's key starts. */
    char separator;
    const tl_json *attributes;            /* Optional. Those of an array in a container. */
    struct tl_alternatives *alternatives; /* Optional. See alternatives.h. */
    const struct tl_image
        *image; /* Optional. What the file says of it as an image: image/image.h. */
} tl_description;

enum { TL_MAX_CHUNK_KEY = 1024 };

/* Where the chunk of one grid cell is. */
typedef struct tl_location {
    char key[TL_MAX_CHUNK_KEY];
    const tl_codec *codec;
    /* Optional, for chunks that are only read: a range of the object, which must still have the
     * description's generation. With a `size` of 0 the chunk is absent. */
    bool is_range;
    int64_t offset, size;
    /* Optional, with a range: another file than the array's own, and the generation that it had. */
    const tl_referenced_file *file;
    int64_t object_size; /* If not 0, a remote store need not be asked for the size. */
    tl_arena arena;      /* For a codec that was made for this cell. */
    struct tl_alternatives *alternatives; /* Optional. Those of the description. */
    int64_t head_size; /* If not 0, a read starts with these bytes and needs few of the rest. */
} tl_location;

/* The objects that hold a selection of one grid cell. The codec of each is given the whole of that
 * selection and handles its own share, so it is also asked to read an object that is absent. */
typedef struct tl_spread {
    int64_t count;
    tl_code (*locate)(const struct tl_spread *spread, int64_t index, tl_location *out,
                      tl_error *err);
} tl_spread;

/* For a format whose stored form describes several arrays, of which a spec chooses one. Specs do
 * not have "metadata": the members of a description's metadata are the spec's own. */
typedef struct tl_collection_ops {
    const char *index_member; /* Of a spec. `choose` and `append` set it, for `describe`. */
    /* False for an unrelated file that happens to have the metadata's name. */
    bool (*recognizes)(const tl_json *stored);
    /* Sets `*absent` if it fails only because there is no such array. */
    tl_code (*choose)(tl_arena *arena, const tl_json *stored, const tl_schema *schema,
                      tl_json *spec, bool *absent, tl_error *err);
    /* Adds to the spec of a new array what it must share with those that are stored. */
    tl_code (*inherit)(tl_arena *arena, const tl_json *stored, tl_json *spec, tl_error *err);
    /* Replaces `*made` with `stored`, which may be NULL, plus the last array of `*made`. */
    tl_code (*append)(tl_arena *arena, const tl_json *stored, tl_json *spec, const tl_json **made,
                      tl_error *err);
    /* Whether a key holds chunks of any of the arrays. */
    bool (*owns_key)(const tl_json *stored, const char *key);
} tl_collection_ops;

/* `spec` below has the driver's members. "Metadata" is any part of the stored form. */
struct tl_format {
    const char *name;           /* The "driver" of specs. */
    const char *scheme;         /* In URLs, and another name for the driver. */
    const char *url_member;     /* Takes the argument of its step in a URL, if "path" does not. */
    const char *metadata_key;   /* "" for a format whose arrays are single files. */
    const char *const *members; /* The format's own members of a spec that have no default. */
    const char *defaults;       /* JSON: the others. */
    /* The members of the metadata that may change under an open handle. */
    const char *const *changing;
    const char *short_name; /* Set for a format that jobs write: its name in their "format". */
    /* How the paths that imply it end. A star stands for any part of a name. Optional if jobs only
     * read it. A container that has such a path is tried before the format is detected. */
    const char *const *suffixes;
    /* Safe mode may open it: it names no other location, and its description shows all that
     * decompresses. */
    bool is_safe;
    bool fills_with_zero;  /* The format stores no fill value: absent chunks are zeros. */
    const char *only_unit; /* Set if the format stores only lengths, in this unit. */
    bool is_picture;       /* Dimensions are pages (optional), y, x and samples. */
    const tl_collection_ops *collection;
    const struct tl_container_ops *container; /* For files of many arrays: formats/container.h. */

    /* For a format that has groups and attributes. Attributes are the value of `attributes_key`, or
     * the metadata's `attributes_member`, or else those of its members that are not `reserved`. */
    const char *group_key;      /* Marks a group. It may be `metadata_key`. */
    const char *group_metadata; /* JSON: its value for a new group. */
    const char *attributes_key, *attributes_member;
    const char *const *reserved;
    /* Optional. The attribute that names the dimensions, where the metadata cannot. */
    const char *labels_attribute;
    bool implicit_groups;         /* Any folder is a group, even without `group_key`. */
    const char *consolidated_key; /* Optional. Where a group may copy its members' metadata. */
    const struct tl_consolidation_ops *consolidation; /* With that key; see consolidated.h. */
    /* Whether the value of `group_key` says that this is a group. */
    bool (*is_group)(const tl_json *value);
    /* Optional, for conventions that repeat what other metadata says. The first two do I/O: after
     * any change to the metadata of the member in `folder`, and after an array has got a new shape.
     * The third gives the attributes to store, once those in `changed` have been set. */
    tl_code (*track_member)(const tl_kvstore *group, const char *folder, tl_error *err);
    tl_code (*follow_resize)(const tl_kvstore *array, const tl_description *old,
                             const int64_t *shape, tl_error *err);
    const tl_json *(*settle_attributes)(tl_arena *arena, const tl_json *attributes,
                                        const tl_json *changed);

    /* For single files: whether these first bytes, up to TL_HEAD_BYTES, start one; and in place of
     * `describe`, a function that reads the header and fills in the description, `stored` too. */
    bool (*recognizes)(tl_bytes head);
    tl_code (*load)(tl_description *description, tl_object *file, tl_error *err);
    /* Optional, for detection: may replace the format with one that knows more of this file. */
    tl_code (*refine)(tl_object *file, const tl_format **format, tl_error *err);

    /* Checks the format's members of a spec, or a codec spec, and gives them one spelling. A data
     * type that they name may be moved to the member "dtype". */
    tl_code (*normalize)(tl_arena *arena, tl_json *spec, tl_error *err);
    tl_code (*normalize_codec)(tl_arena *arena, const tl_json *codec, const tl_json **out,
                               tl_error *err);
    /* Adds what the spec implies to a schema. */
    tl_code (*constrain)(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err);
    /* Makes the stored form, given a constrained schema that has a finite domain. NULL for a format
     * that is only read, as are `resize` and `is_chunk_key`. */
    tl_code (*create)(tl_arena *arena, const tl_json *spec, const tl_schema *schema,
                      const tl_json **out, tl_error *err);
    tl_code (*describe)(tl_description *description, tl_error *err);
    /* Checks a stored array against a caller's spec, and codec spec, which may be NULL. */
    tl_code (*match)(tl_arena *arena, const tl_description *description, const tl_json *spec,
                     const tl_json *codec, tl_error *err);
    /* Optional. Fails if the store has chunks under keys that `locate` does not give. It is called
     * once, when a chunk is first found absent or is first written, so opening costs no request for
     * it. */
    tl_code (*check_store)(const tl_description *description, const tl_kvstore *store,
                           tl_error *err);
    /* The stored form with another shape, and all else as it was. */
    const tl_json *(*resize)(tl_arena *arena, const tl_json *stored, int rank,
                             const int64_t *shape);

    /* Sets the key and the codec, and perhaps the range. */
    tl_code (*locate)(const tl_description *description, const int64_t *cell, tl_location *out,
                      tl_error *err);
    /* Optional. Leaves `*out` NULL unless the cell's chunks are spread over objects, which `locate`
     * then cannot give. The arena holds the result. */
    tl_code (*spread)(const tl_description *description, const int64_t *cell,
                      const tl_selection *selection, tl_arena *arena, const tl_spread **out,
                      tl_error *err);
    /* The reverse of both. False for a key that is no chunk's. */
    bool (*cell_of)(const tl_description *description, const char *key, int64_t *cell);
    /* Whether any array of this format could have a chunk with this key. */
    bool (*is_chunk_key)(const char *key);
};

/* A list that ends with NULL, in the order of detection. */
typedef const tl_format *const *tl_formats;

/* Whether the first `end` bytes of the path end in one of the format's suffixes. For a format that
 * is only read, capitals count as small letters. */
bool tl_format_is_named(const tl_format *format, const char *path, size_t end);

/* Copies `stored` and `spec`. */
tl_code tl_description_create(const tl_format *format, const tl_json *stored, const tl_json *spec,
                              tl_description **out, tl_error *err);
void tl_description_release(void *description);

/* One that is yet to be filled in. The arena holds it. */
tl_code tl_description_blank(tl_arena *arena, const tl_format *format, const tl_json *spec,
                             tl_description **out, tl_error *err);

static inline tl_location *tl_location_clear(tl_location *location)
{
    location->key[0] = '\0';
    location->is_range = false;
    location->file = NULL;
    location->arena = (tl_arena){0};
    location->alternatives = NULL;
    location->head_size = location->object_size = 0;
    return location;
}

/* The store that has a location's key, given the array's own. */
static inline const tl_kvstore *tl_location_store(const tl_location *location,
                                                  const tl_kvstore *own)
{
    return location->file ? location->file->store : own;
}

/* The generation that the object of a range must have. */
static inline const tl_generation *tl_location_generation(const tl_location *location,
                                                          const tl_description *description)
{
    return location->file ? &location->file->generation : &description->generation;
}

/* Calls `locate`. Whatever the outcome, free the arena of `out` afterwards. */
static inline tl_code tl_location_of(const tl_description *description, const int64_t *cell,
                                     tl_location *out, tl_error *err)
{
    return description->format->locate(description, cell, tl_location_clear(out), err);
}

#endif
