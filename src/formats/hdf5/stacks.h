/* Images that an HDF5 file holds as one z, y, x dataset for each level, time and channel.
 *
 * Such a file is a container that looks like OME-Zarr 0.5: an image is a group of the t, c, z, y, x
 * arrays "0", "1", ... Several images are the groups "0", "1", ...
 */
#ifndef TL_FORMATS_HDF5_STACKS_H
#define TL_FORMATS_HDF5_STACKS_H

#include "array/image/image.h"
#include "formats/hdf5/dataset.h"

enum { TL_STACK_T, TL_STACK_C, TL_STACK_Z, TL_STACK_SPACE = 3 };

typedef struct tl_hdf5_stack {
    tl_image image; /* With all five axes, its channels and its levels. */
    int64_t time_count;
    const int64_t *times, *channels; /* The numbers in the datasets' paths. NULL for 0, 1, ... */
    /* Of each level, if its datasets may be padded; or NULL. */
    const int64_t (*shapes)[TL_STACK_SPACE];
    bool is_unsigned;          /* Datasets of int16 hold the bits of uint16. */
    const tl_json *attributes; /* Further ones for its group. May be NULL. */
} tl_hdf5_stack;

/* The container's state. Its arrays share it. */
typedef struct tl_hdf5_stacks {
    tl_refs refs;
    tl_arena arena;
    tl_hdf5_file *file;
    size_t count;
    tl_hdf5_stack *images;
    const char *(*path_of)(tl_arena *arena, int level, int64_t time, int64_t channel);
    tl_table absent; /* The time and the channel, as two int64, of datasets that need not exist. */
} tl_hdf5_stacks;

/* Fills in `stacks` from the container's file. The reader's arena lasts only for the call. */
typedef tl_code (*tl_hdf5_stacks_reader)(tl_hdf5_reader *r, const tl_kvstore *store,
                                         tl_object *file, tl_hdf5_stacks *stacks);

/* The `parse` of such a container. */
tl_code tl_hdf5_stacks_parse(tl_container *container, tl_object *file, tl_hdf5_stacks_reader fill,
                             tl_error *err);

/* Moves the reader to the object at `path` in this file. Leaves `*node` NULL if there is none. */
tl_code tl_hdf5_stacks_reach(tl_hdf5_reader *r, const tl_hdf5_stacks *stacks, const char *path,
                             const tl_hdf5_node **node, tl_hdf5_object *object);

/* Gives an image `count` levels with their paths, and factors of 1. */
tl_code tl_hdf5_stack_levels(tl_arena *arena, tl_image *image, int count, tl_image_level **out,
                             tl_error *err);

/* Reads up to `most` numbers from text, with blanks between them, and returns how many it has. */
int tl_hdf5_numbers_in(const char *text, int most, double *out);

/* These fit the members of tl_container_ops and tl_format. */
tl_code tl_hdf5_stacks_list(const tl_container *container, tl_arena *arena, const char *folder,
                            tl_key_list *out, tl_error *err);
tl_code tl_hdf5_stacks_find(const tl_container *container, const char *path,
                            tl_container_member *out, tl_error *err);
tl_code tl_hdf5_stacks_attributes(const tl_container *container, tl_arena *arena, const char *path,
                                  const tl_json **out, tl_error *err);
tl_code tl_hdf5_stacks_locate(const tl_description *description, const int64_t *cell,
                              tl_location *out, tl_error *err);

#define TL_HDF5_STACKS_OPS                                                                         \
    .has_groups = true, .list = tl_hdf5_stacks_list, .find = tl_hdf5_stacks_find,                  \
    .attributes = tl_hdf5_stacks_attributes

#define TL_HDF5_STACKS_FORMAT(driver, ops)                                                         \
    TL_FILE_FORMAT(driver), .url_member = "level", .members = TL_NAMES("level"), .defaults = "{}", \
        .container = (ops), .constrain = tl_hdf5_constrain, .load = tl_container_load,             \
        .locate = tl_hdf5_stacks_locate

#endif
