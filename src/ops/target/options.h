/* The options of jobs that make arrays, which may be the text that a user types. */
#ifndef TL_OPS_TARGET_OPTIONS_H
#define TL_OPS_TARGET_OPTIONS_H

#include "array/engine/format.h"

/* A compressor or an encoding, whatever a format calls it. */
typedef struct tl_compression {
    const char *name;       /* As in the option "codec". NULL for one that it has no name for. */
    const char *inner;      /* Blosc's, or NULL. */
    const tl_json *level;   /* NULL for the usual one. */
    const tl_json *shuffle; /* Blosc's, as a number, or NULL. */
    bool checksum;          /* Of zstd. */
} tl_compression;

/* See tensorlith/copy.h. What is not given is zero. */
typedef struct tl_wanted {
    const char *driver;
    /* One number for all dimensions, a list, or an object from labels to numbers. */
    const tl_json *chunks, *shards;
    bool unsharded;
    tl_compression compression; /* Its name may be "keep". */
    const tl_json *codec;       /* Or a codec spec. */
    const tl_dtype *dtype;
    const char *select, *temporary, *message;
    int64_t memory;
    bool overwrite, lossy;
    /* The job sets it for work that began with version 1 of the defaults: zstd with its checksum,
     * and TensorStore's choice of chunks. */
    bool has_first_defaults;
    bool gathers_chunks; /* The job sets it: an array of many chunks gets shards by default. */
} tl_wanted;

/* Reads those of the options above that the object has, and passes over other members. */
tl_code tl_wanted_parse(tl_arena *arena, const tl_json *options, tl_wanted *out, tl_error *err);

/* Takes the text up to the next separator, without the blanks around it. `*rest` is NULL after the
 * last piece. */
const char *tl_next_piece(tl_arena *arena, const char **rest, const char *separator);

enum { TL_MOST_CHOICES = 32 }; /* Of an option whose values the registry gives. */

/* "512M", "1.5GiB", "64 kB". Units are powers of 1024. */
tl_code tl_size_parse(const tl_json *value, int64_t *out, tl_error *err);

/* The formats that jobs write, in the registry's order. NULL after the last. */
const tl_format *tl_written_format(size_t index);

/* Such as "a, b or c". `last` precedes the last name. */
const char *tl_list_names(tl_arena *arena, const char *const *names, const char *last);

/* Gives each dimension its extent, or 0. False if they say nothing about such an array. */
bool tl_extents_apply(const tl_json *extents, int rank, const tl_dim *dims, int64_t *out);

/* Reads a selection such as "z=100:200,c=0" or "5,::2" as an object from labels, or a list, of
 * positions and [start, stop, step] lists. */
tl_code tl_select_parse(tl_arena *arena, const char *text, const tl_json **out, tl_error *err);

#endif
