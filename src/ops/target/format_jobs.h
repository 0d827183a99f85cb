/* What jobs need to know of a format whose arrays they make, and of conventions for attributes.
 *
 * A format's subfolder ops/ fills in these tables, and ops/registry.c has a row for each.
 */
#ifndef TL_OPS_TARGET_FORMAT_JOBS_H
#define TL_OPS_TARGET_FORMAT_JOBS_H

#include "array/image/ome.h"
#include "ops/target/options.h"
#include "ops/tree.h"

struct tl_copy;
struct tl_destination;
struct tl_target;
struct tl_virtual_format;

/* One compressor or encoding: its name in the option "codec", the format's name for it, and the
 * member of its options that is the level, or NULL. */
typedef struct tl_codec_name {
    const char *name, *id, *level;
} tl_codec_name;

/* How the chunks of a stored array are encoded. */
typedef struct tl_codec_summary {
    const char *id;         /* The format's name for the compressor. NULL if there is none. */
    const tl_json *options; /* The compressor's. Blosc's "shuffle" is a number. */
    bool is_plain;          /* The compressor gets just the elements: in C order, little-endian. */
    bool has_checksum;      /* One follows the compressor. */
    const char *lossy;      /* The name of a codec that may change values, or NULL. */
} tl_codec_summary;

/* The chunks of a new array, as far as they are known before its codec is. */
typedef struct tl_new_chunks {
    const tl_dtype *dtype;
    int64_t elements;
    bool are_sharded;
    bool are_the_same; /* As the original's. */
} tl_new_chunks;

/* Where xarray looks for the value that marks missing ones. */
typedef enum tl_marking {
    TL_MARKED_BY_ATTRIBUTE, /* In "_FillValue". */
    TL_MARKED_IN_BASE64,    /* There too, but a float is the base64 of a double. */
    TL_MARKED_BY_FILL       /* In the array's fill value. */
} tl_marking;

/* A new array just before its metadata is made. */
typedef struct tl_design {
    tl_arena *arena;
    struct tl_target *target;
    tl_json *members;       /* Of its spec. */
    tl_schema *schema;      /* What it takes from the original and the options. */
    const tl_schema *given; /* What the caller's spec says. */
    const tl_json *model;   /* The original's metadata if that has the same format, or NULL. */
    bool keeps_codec;
} tl_design;

/* Gives the spec's object `member` those of `keys` that it lacks, and that `from` has. */
void tl_design_inherit(const tl_design *design, const char *member, const tl_json *from,
                       const char *const *keys);

/* A list of the labels that are not empty. */
const tl_json *tl_design_labels(const tl_design *design);

/* For a format with `collection`, whose arrays are the scales of one volume. */
typedef struct tl_volume_jobs {
    const char *scales_member; /* Of the stored form: a list with an object for each scale. */
    const char *name_member;   /* Of such an object. */
    const char *const *extras; /* Members of the stored form that name data other than voxels. */
    bool (*has_labels)(const tl_json *stored);
    /* Whether the volume has the scale that such an object, or a part of one, stands for. */
    bool (*has_scale)(const tl_json *stored, const tl_json *scale);
    tl_code (*folder_of)(tl_arena *arena, const char *name, const char **out, tl_error *err);

    /* Whether a source's spec opens one particular scale. */
    bool (*chooses_scale)(const tl_json *spec);
    /* The object with which a target's spec names one scale, or NULL. */
    const tl_json *(*named_scale)(const tl_json *spec);
    /* The option "codec" that suits labels of this type, or NULL to leave it to the spec. */
    const char *(*codec_for_labels)(const tl_json *spec, const tl_dtype *dtype);
} tl_volume_jobs;

static inline const char *tl_scale_name(const tl_volume_jobs *volume, const tl_json *stored,
                                        size_t index)
{
    return tl_json_get_str(tl_json_at(tl_json_get(stored, volume->scales_member), index),
                           volume->name_member);
}

/* How a format holds multiscale images. All from `level_prefix` on is optional. */
typedef struct tl_image_jobs {
    const char *name; /* In a pyramid's option "format". */
    const char *axes; /* In the order in which they are stored. */
    bool is_ome; /* Its groups have the attributes of `version`, and may be plates or labels. */
    tl_ome_version version;
    const char *level_prefix;    /* Comes before the number in a level's path. */
    const char *const *suffixes; /* Of a copy's target that is to be an image. */
    const char *const
        *level_attributes; /* Those that place a level, and are true of no other array. */
    /* The comment of an archive that holds an image, which then has its metadata first. */
    const char *archive_comment;
    /* Gives the destination's spec the defaults that viewers need. */
    void (*prepare)(struct tl_destination *place, bool is_segmentation);
    /* For other conventions than OME's. The attributes of the group, or with `level` of that. */
    const tl_json *(*attributes)(tl_arena *arena, const tl_image *image,
                                 const tl_image_level *level);
    /* Leaves `out`, which is zeros, alone unless the group is an image. */
    tl_code (*read_group)(tl_arena *arena, const tl_group *group, const tl_json *attributes,
                          tl_image *out, tl_error *err);
    /* The same for an array that is, or is a level of, an image. */
    tl_code (*read_array)(tl_arena *arena, const tl_description *description, tl_image *out,
                          tl_error *err);
} tl_image_jobs;

/* All from `other_version` on is optional. */
typedef struct tl_format_jobs {
    const tl_format *format;
    const char *title; /* In sentences. */
    bool has_shards;
    tl_marking marking;

    const tl_codec_name *codec_names; /* It ends with a row that has no name. */
    const char *const *codec_members; /* Those of a codec spec that choose a compressor. */
    tl_codec_summary (*summarize)(tl_arena *arena, const tl_description *description);
    /* Adds a compressor, or with a NULL `id` none, to a codec spec. It may change `options`. */
    tl_code (*spell_codec)(tl_arena *arena, const char *id, tl_json *options, bool sharded,
                           tl_json *codec, tl_error *err);

    const tl_format *other_version; /* Its groups do not see members of this format. */
    /* As `spell_codec`, with what an array with these attributes gets unless the caller chooses.
     * The format then has our own default chunks too. Without it, a new array gets the codec of an
     * original of the same format if `passes_on` agrees, and else what `create` chooses. */
    void (*spell_usual_codec)(tl_arena *arena, const tl_new_chunks *chunks,
                              const tl_json *attributes, tl_json *codec);
    bool (*passes_on)(const char *name, bool has_new_type);
    /* Whether a spec says itself how its chunks are sharded. */
    bool (*says_shards)(const tl_json *spec);
    /* Whether two arrays with equal chunk shapes and codec specs encode their chunks alike. */
    bool (*same_encoding)(const tl_description *a, const tl_description *b);

    const char *names_member; /* Of the metadata: names of dimensions, which need not be labels. */
    /* The attributes that `describe` has read as labels, and as units. */
    const char *const *label_attributes, *const *unit_attributes;

    /* Carries over what no schema holds, and warns of what the format cannot. */
    void (*complete)(const tl_design *design);
    /* The metadata to store, if that may follow the original's spelling. `model` may be NULL. */
    const tl_json *(*spell_like)(tl_arena *arena, const tl_description *made,
                                 const tl_description *model);
    /* JSON: a spec for arrays that hold data between two passes. The default format has one. */
    const char *temporary_spec;

    const struct tl_virtual_format *virtual_format; /* For a copy with "virtual". */

    const tl_image_jobs *images;
    const tl_volume_jobs *volume;
} tl_format_jobs;

/* Attributes that say something of arrays, and so must follow what jobs do to those. All of this is
 * optional, and leaves attributes of other conventions alone. */
typedef struct tl_convention {
    /* The names of an array's dimensions, or NULL. */
    const tl_json *(*names)(tl_arena *arena, const tl_json *stored, const tl_json *attributes);
    /* Every `step`th position of a dimension is taken from `start` on, `count` in all. A `step` of
     * 0 drops the dimension, or with a `count` of 0 takes positions that follow no such rule. */
    void (*select)(tl_arena *arena, tl_json *attributes, const char *dimension, int64_t start,
                   int64_t step, int64_t count);
    /* An attribute has got a value of this type, or with NULL has gone. */
    void (*retype)(tl_arena *arena, tl_json *attributes, const char *name, const tl_dtype *dtype);
    /* An array leaves its group. */
    void (*detach)(tl_arena *arena, tl_json *attributes);
    /* For a copy: the first is called before a group's arrays are narrowed by "select", and the
     * second after that, also for one array alone. */
    tl_code (*begin_copy)(struct tl_copy *copy, tl_error *err);
    tl_code (*follow_copy)(struct tl_copy *copy, tl_error *err);
} tl_convention;

/* ---- ops/registry.c ---- */

/* Both end with NULL. */
extern const tl_format_jobs *const tl_all_format_jobs[];
extern const tl_convention *const tl_conventions[];

/* It is all zeros for a format without a row, and for NULL. */
const tl_format_jobs *tl_jobs_of_format(const tl_format *format);

#endif
