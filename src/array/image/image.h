/* The model of an image: what an array's dimensions are, where its voxels lie, its channels, its
 * smaller levels and its labels. Formats read it from their metadata, and write theirs from it.
 *
 * It borrows its text, JSON and lists, usually from one arena. Zeros mean that nothing is known.
 *
 *   An array's format sets tl_description.image in `load` or `describe` (array/engine/format.h).
 *   A container's group is an image if its attributes are those of tl_ome_attributes (ome.h).
 *   A job gets the image of any array, view or group from tl_image_open (ops/image/source.h).
 */
#ifndef TL_ARRAY_IMAGE_IMAGE_H
#define TL_ARRAY_IMAGE_IMAGE_H

#include "array/schema/schema.h"
#include "index/selection.h"

enum { TL_MAX_AXES = 5, TL_MAX_LEVELS = 64 };

/* One dimension of the full-size array. */
typedef struct tl_image_axis {
    char name;         /* 't', 'c', 'z', 'y' or 'x'; or 0 if it is none of them. */
    const char *label; /* What the metadata calls an axis without a name. */
    /* The step from one voxel to the next, in any spelling. Without a base it is a mere number. */
    tl_unit unit;
    tl_unit replaced; /* The step that the option "voxel_size" has replaced, or zero. */
    double position;  /* Of the centre of the voxel at index 0, in the unit's base. */
    double counted; /* The part of `position` that is a number of voxels, as a crop's offset is. */
    double replaced_position; /* With `replaced`: what `position` was. */
    /* A stage's position that is no part of `position`, since it or the step is not a length. Its
     * multiplier is 0 if there is none. */
    tl_unit unplaced;
    int64_t origin; /* The first voxel's index, from which channels and the display count. */
} tl_image_axis;

typedef struct tl_image_channel {
    const char *name;
    const char *color; /* "RRGGBB". */
    bool has_window;
    double start, end;   /* With `has_window`: the values that are shown as black and as `color`. */
    const tl_json *rest; /* What else an entry of OME's "channels" said. */
} tl_image_channel;

typedef struct tl_image_level {
    /* Where it is stored: in a group's member, or in the array that the full-size one's spec opens
     * with these members in place of its own, such as {"level": 1}. */
    const char *path;
    const tl_json *spec;
    double factors[TL_MAX_AXES]; /* The size of its voxels, in those of the first level. */
    double shifts[TL_MAX_AXES];  /* The centre of its voxel 0, as an index of the first level. */
    /* Only tl_image_plan_levels sets these. */
    int64_t origin[TL_MAX_AXES], shape[TL_MAX_AXES];
    int64_t steps[TL_MAX_AXES]; /* By which the level before is divided: 1 or 2. */
} tl_image_level;

typedef struct tl_image {
    const char *name;
    const tl_dtype *dtype; /* Channels without a window show its whole range. */
    int rank;
    tl_image_axis axes[TL_MAX_AXES];
    size_t channel_count; /* 0, or the extent of the axis c, or without that axis 1. */
    const tl_image_channel *channels;
    const tl_json *display; /* The members of OME's "omero" other than "channels". */
    int level_count;        /* The full size included. 0 for an array that stands alone. */
    const tl_image_level *levels;
    const char *method;          /* By which the levels were made, as in "mean". */
    bool is_segmentation;        /* Its values are labels. */
    const tl_json *segmentation; /* OME's "image-label": colours, properties and the source. */
    const tl_json *labels;       /* The names of its label images, which lie in labels/NAME. */
} tl_image;

/* ---- image.c ---- */

/* An image with an axis for each of at most TL_MAX_AXES letters, and steps of 1. */
tl_image tl_image_of_axes(const char *names, const tl_dtype *dtype);

/* The axis that a label or an OME type such as "Z" or "channel" means, or 0. */
char tl_axis_named(const char *label);

static inline bool tl_is_space(const tl_image_axis *axis)
{
    return axis->name >= 'x';
}

/* Moves the position by a number of voxels. */
static inline void tl_axis_shift(tl_image_axis *axis, double voxels)
{
    axis->position += voxels * axis->unit.multiplier;
    axis->counted += voxels * axis->unit.multiplier;
}

/* The dimension that is this axis, or -1. */
int tl_image_find_axis(const tl_image *image, char name);

/* The standard name of the axis's unit, such as "micrometer", or NULL. */
const char *tl_axis_unit(const tl_image_axis *axis);

/* Its symbol, such as "um", or "". */
const char *tl_axis_symbol(const tl_image_axis *axis);

/* A unit of length in nanometres. 0 for any other unit. */
double tl_nanometres(const char *base);

/* How many steps of `b` make one of `a`. Only lengths are converted. */
double tl_step_ratio(tl_unit a, tl_unit b);

/* The size of a level's voxels along each axis, and the centre of the one at its origin. */
const tl_json *tl_level_scale(tl_arena *arena, const tl_image *image, const tl_image_level *level);
const tl_json *tl_level_translation(tl_arena *arena, const tl_image *image,
                                    const tl_image_level *level);

/* Sets a level's factor and shift along dimension `d`, from that axis as the level has it. */
void tl_level_place(const tl_image *image, int d, tl_image_axis axis, tl_image_level *level);

/* The reverse: the image that one of the levels is alone. */
tl_image tl_image_of_level(const tl_image *image, const tl_image_level *level);

/* Those of an array in a file: "channel_names", if any channel has a name. */
const tl_json *tl_channel_attributes(tl_arena *arena, const tl_image *image);

/* ---- view.c ---- */

/* The image of a view, whose resolved transform `t` leads to the positions of `base`, and has at
 * most TL_MAX_AXES dimensions. Crops, strides, transpositions and choices of channels are followed.
 * It has no levels. `out` may be `base`. */
tl_code tl_image_of_view(tl_arena *arena, const tl_image *base, const tl_transform *t,
                         tl_image *out, tl_error *err);

/* ---- levels.c ---- */

/* Gives the image the levels "0", "1", ... for a full-size array with this domain, and `method`.
 *
 * A level halves the axes of space, except those whose voxels are at least sqrt(2) times as long as
 * the shortest. There are `most` levels if the array is large enough, or with 0, as many as it
 * takes for the last to have no more voxels in space than a chunk, whose extents are `chunk`. Each
 * is what tl_array_downsample makes of the one before, by its `steps`. */
tl_code tl_image_plan_levels(tl_arena *arena, tl_image *image, const tl_box *domain,
                             const int64_t *chunk, int most, const char *method, tl_error *err);

#endif
