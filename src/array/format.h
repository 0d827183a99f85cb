/* What a storage format implements. It turns metadata into a description, and does no I/O. */
#ifndef TL_ARRAY_FORMAT_H
#define TL_ARRAY_FORMAT_H

#include "array/schema.h"
#include "codec/codec.h"

typedef struct tl_format tl_format;

/* All that the chunk engine needs to know about one version of an array's metadata. */
typedef struct tl_description {
    tl_refs refs;
    tl_arena arena;
    const tl_format *format;
    const tl_json *stored; /* As it is in the store. */
    /* Filled in by `describe`. */
    const tl_json *metadata; /* With every default, in the form that `normalize` gives. */
    tl_schema schema;        /* Complete. */
    tl_grid grid;            /* Of the stored objects. */
    const tl_codec *codec;
    bool keep_fill;     /* The format has no fill value here, so every chunk is stored. */
    const char *prefix; /* With which every chunk's key starts. */
    char separator;
} tl_description;

enum { TL_MAX_CHUNK_KEY = 21 * TL_MAX_RANK + 64 };

/* Where the chunk of one grid cell is. */
typedef struct tl_place {
    char key[TL_MAX_CHUNK_KEY];
    const tl_codec *codec;
} tl_place;

/* "Metadata" below is what a caller's spec has: any part of the stored form. */
struct tl_format {
    const char *name;   /* Of the driver. */
    const char *scheme; /* In URLs, and another name for the driver. */
    const char *metadata_key;
    const char *group_key;      /* Marks a group. It may be `metadata_key`. */
    const char *attributes_key; /* NULL if attributes are part of the metadata. */
    const char *defaults;       /* JSON: the format's own members of a spec, with their defaults. */

    /* Checks a caller's metadata, or a codec spec, and gives it one spelling. */
    tl_code (*normalize)(tl_arena *arena, const tl_json *metadata, const tl_json **out,
                         tl_error *err);
    tl_code (*normalize_codec)(tl_arena *arena, const tl_json *codec, const tl_json **out,
                               tl_error *err);
    /* Adds what the metadata implies to a schema. */
    tl_code (*constrain)(tl_arena *arena, const tl_json *metadata, tl_schema *schema,
                         tl_error *err);
    /* Makes the stored form, given a constrained schema that has a data type and a finite domain.
     */
    tl_code (*create)(tl_arena *arena, const tl_json *metadata, const tl_schema *schema,
                      const tl_json **out, tl_error *err);
    tl_code (*describe)(tl_description *description, tl_error *err);
    /* Checks a stored array against a caller's metadata and codec spec, which may be NULL. */
    tl_code (*match)(tl_arena *arena, const tl_description *description, const tl_json *metadata,
                     const tl_json *codec, tl_error *err);
    /* The stored form with another shape, and all else as it was. */
    const tl_json *(*resize)(tl_arena *arena, const tl_json *stored, int rank,
                             const int64_t *shape);
    /* Whether the value of `group_key` says that this is a group. */
    bool (*is_group)(const tl_json *value);

    void (*place)(const tl_description *description, const int64_t *cell, tl_place *out);
    /* The reverse. False for a key that is no chunk's. */
    bool (*cell_of)(const tl_description *description, const char *key, int64_t *cell);
    /* Whether any array of this format could have a chunk with this key. */
    bool (*is_chunk_key)(const char *key);
};

/* A list that ends with NULL, in the order of detection. */
typedef const tl_format *const *tl_formats;

/* Copies `stored`. */
tl_code tl_description_create(const tl_format *format, const tl_json *stored, tl_description **out,
                              tl_error *err);
void tl_description_release(void *description);

#endif
