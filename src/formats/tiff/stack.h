/* TIFFs whose metadata says what their pages are: OME-TIFF, ImageJ's and MetaMorph's stacks.
 *
 * Each of these *dialects* is a format, and a container of its series. A dialect reads its metadata
 * into a tl_tiff_stack, from which stack.c makes an array with labels, units and an image.
 */
#ifndef TL_FORMATS_TIFF_STACK_H
#define TL_FORMATS_TIFF_STACK_H

#include "array/image/image.h"
#include "formats/tiff/tiff.h"

typedef struct tl_tiff_axis {
    const char *label;
    int64_t extent;
    tl_unit unit;    /* It counts if its multiplier is positive. Its base may be NULL. */
    double position; /* Of the centre of index 0, in the unit's base. */
    double counted;  /* This and the next are as in tl_image_axis. */
    tl_unit unplaced;
} tl_tiff_axis;

/* One level of one series. The description's arena holds its text and lists. */
typedef struct tl_tiff_stack {
    tl_tiff_array *array; /* The dialect lists the pages, and sets their `count`. */
    const char *name;
    int axis_count;
    tl_tiff_axis axes[TL_TIFF_MAX_RANK - 3]; /* Those that number the pages, the slowest first. */
    tl_tiff_axis y, x;                       /* Of the first level, whose extents may be left 0. */
    size_t channel_count;
    tl_image_channel *channels;
    int level_count;
    int64_t level_shapes[TL_MAX_LEVELS][2];
} tl_tiff_stack;

/* A file that is being opened. */
typedef struct tl_tiff_source {
    tl_description *description;
    const tl_kvstore *store;
    tl_object *file;
    const void *index; /* What the dialect's `index` has made. */
    int64_t series, level;
} tl_tiff_source;

typedef struct tl_tiff_dialect {
    tl_container_ops ops;
    /* Whether a TIFF is one of these. */
    tl_code (*matches)(tl_tiff_loader *loader, bool *out, tl_error *err);
    /* Optional, for files that may have several series: reads what those share. If `is_shared`,
     * threads will open any number of series with it. */
    tl_code (*index)(tl_arena *arena, const tl_kvstore *store, tl_object *file, bool is_shared,
                     const void **out, int64_t *series_count, tl_error *err);
    tl_code (*read)(const tl_tiff_source *source, tl_tiff_stack *stack, tl_error *err);
} tl_tiff_dialect;

extern const tl_format tl_ome_tiff_format, tl_imagej_format, tl_stk_format;

#define TL_TIFF_PAGES_ADVICE "the \"tiff\" driver gives the pages as they are"

/* ---- series.c ---- */

tl_code tl_tiff_series_parse(tl_container *container, tl_object *file, tl_error *err);
tl_code tl_tiff_series_list(const tl_container *container, tl_arena *arena, const char *folder,
                            tl_key_list *out, tl_error *err);
tl_code tl_tiff_series_find(const tl_container *container, const char *path,
                            tl_container_member *out, tl_error *err);
tl_code tl_tiff_series_load(tl_description *description, tl_object *file, tl_error *err);
tl_code tl_tiff_series_normalize(tl_arena *arena, tl_json *spec, tl_error *err);

/* The `recognizes` of a dialect that the start of a file cannot show. */
bool tl_tiff_needs_directory(tl_bytes head);

/* The `ops` of a dialect, and the members of its format. */
#define TL_TIFF_DIALECT(name)                                                                      \
    .ops = {.noun = (name),                                                                        \
            .is_array = true,                                                                      \
            .parse = tl_tiff_series_parse,                                                         \
            .list = tl_tiff_series_list,                                                           \
            .find = tl_tiff_series_find,                                                           \
            .list_chunks = tl_tiff_list_pieces}

#define TL_TIFF_DIALECT_FORMAT(driver, dialect)                                                    \
    TL_FILE_FORMAT(driver), .url_member = "series", .members = TL_NAMES("series", "level"),        \
        .defaults = "{}", .constrain = tl_plain_constrain, .container = &(dialect).ops,            \
        .load = tl_tiff_series_load, .normalize = tl_tiff_series_normalize,                        \
        .locate = tl_tiff_locate

/* The `refine` of plain TIFF. */
tl_code tl_tiff_find_dialect(tl_object *file, const tl_format **format, tl_error *err);

/* ---- members.c: containers whose members are numbered ---- */

/* The number that a member's name stands for, or -1. */
int64_t tl_tiff_member_number(const char *name);
tl_code tl_tiff_list_numbers(tl_arena *arena, int64_t count, tl_key_list *out, tl_error *err);

/* Checks a member of a spec that is such a number, or its name. */
tl_code tl_tiff_normalize_number(tl_arena *arena, tl_json *spec, const char *key, tl_error *err);

/* Opens the container's file again, which had this size. It may be TL_WOULD_BLOCK. */
tl_code tl_tiff_reopen(const tl_container *container, int64_t size, tl_object **out, tl_error *err);

/* ---- stack.c ---- */

tl_code tl_tiff_describe_stack(tl_description *description, const tl_tiff_stack *stack,
                               int64_t level, tl_error *err);

/* A step with its unit in a usual spelling, which the arena holds. `base` may be NULL. */
tl_unit tl_tiff_unit(tl_arena *arena, double step, const char *base);

/* ---- imagej.c ---- */

/* The value of a line of ImageJ's description, which may be NULL or another program's. */
double tl_imagej_number(const char *description, const char *key, double otherwise);

/* ---- stk.c ---- */

/* The number of planes that MetaMorph's tags give, or 0. */
int64_t tl_stk_planes(tl_tiff_loader *loader);

/* How many of those the file has room for. */
tl_code tl_stk_measure(tl_tiff_loader *loader, const tl_tiff_page *first, int64_t *out,
                       tl_error *err);

#endif
