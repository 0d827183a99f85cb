/* The pyramid job's state. Its source is one image with its labels, or a plate of many. */
#ifndef TL_OPS_PYRAMID_JOB_H
#define TL_OPS_PYRAMID_JOB_H

#include "ops/image/labels.h"
#include "ops/pyramid/pyramid.h"
#include "ops/source.h"

/* What a label image takes from its image: that as it was opened, before any selection. */
typedef struct tl_pyramid_model {
    /* Only the axes, and the number of levels that the new one has. One that is stored already has
     * those levels too. */
    tl_image image;
    int64_t shape[TL_MAX_AXES];
} tl_pyramid_model;

/* A group of the target. */
typedef struct tl_pyramid_group {
    struct tl_pyramid_group *next;
    const char *name, *folder; /* In the source, and in the target. */
    tl_json *attributes;       /* For an image, those that it takes over as they are. */
    bool is_image;
    const tl_pyramid_model *owner; /* Of a label image. */
    tl_pyramid_model model;
    const tl_json *arrays; /* Once it is full: the "folder", "metadata" and "attributes" of each. */
} tl_pyramid_group;

typedef struct tl_pyramid_job {
    tl_job base;
    const char *target, *text;
    const char *name; /* For an image that has none. */
    tl_json *options; /* Without those that are null. */
    tl_wanted wanted;
    const tl_json *selection;
    int64_t most_levels; /* 0 to stop at the size of a chunk. */
    tl_job_source input;
    tl_member root;
    bool is_series; /* As tl_is_series says of it. */
    tl_destination place;
    tl_destination archive;      /* The real target, if `place` is a temporary folder. */
    const char *folder_spec;     /* Of that folder, or NULL. */
    const tl_kvstore *temporary; /* Where it lies, */
    const char *folder_name;     /* and as what. */
    bool is_prepared;            /* Its spec has the defaults for images. */
    tl_labels_owner owner;
    tl_pyramid_group *groups, **last; /* A group comes before its members. */
    /* Only the root's image stays open from its design on, since a plate has thousands. */
    tl_pyramid first;
    tl_json *warnings;
    tl_blank_pyramid blank; /* Zero for one that is filled. */
} tl_pyramid_job;

/* ---- archive.c ---- */

/* Replaces a place that is an archive with a temporary folder. */
tl_code tl_pyramid_divert(tl_pyramid_job *job, tl_error *err);

/* Once all is designed: fails if the archive may not be written. */
tl_code tl_pyramid_check_archive(tl_pyramid_job *job, tl_error *err);

/* Copies the folder to the archive if `code` is TL_OK, and deletes it in any case. */
tl_code tl_pyramid_pack(tl_pyramid_job *job, tl_code code, tl_error *err);

/* ---- images.c ---- */

/* Lists the groups. */
tl_code tl_pyramid_gather(tl_pyramid_job *job, tl_error *err);

/* Opens a group's image, and designs its pyramid, which the arena holds. */
tl_code tl_pyramid_open(tl_pyramid_job *job, tl_pyramid_group *group, tl_arena *arena,
                        tl_pyramid *out, tl_error *err);

#endif
