/* Designs a new array from an original and options, and publishes it once it is full. */
#ifndef TL_OPS_TARGET_TARGET_H
#define TL_OPS_TARGET_TARGET_H

#include "ops/output/destination.h"
#include "ops/target/missing.h"
#include "ops/target/original.h"

/* An arena holds all of it. */
typedef struct tl_target {
    tl_array *array; /* It takes writes, but is no array to others until it is published. */
    tl_description *description;
    /* The original as the target has it: with its dimensions in their order, at its positions. */
    tl_original source;
    const tl_json *metadata; /* For tl_node_publish, as are the attributes. */
    tl_json *attributes;
    bool can_move;             /* The original's stored chunks are fit to be its own. */
    const tl_missing *missing; /* NULL unless a new type could change which values are missing. */
    tl_json *warnings;         /* Sentences on what it lacks of the original. */
} tl_target;

/* Designs the array in a folder of the destination, which is "" or ends in a slash. It writes
 * nothing. What neither `wanted` nor the destination's spec says follows the original. Chunks and
 * shards that do not fit its rank or labels are passed over: see tl_target_check_extents.
 *
 * In a format with fixed dimensions, those of the original go where their labels say. Each scale of
 * a volume is designed alone, in the folder "", and tl_target_join gathers them. */
tl_code tl_target_design(tl_arena *arena, const tl_destination *place, const char *folder,
                         const tl_original *original, const tl_wanted *wanted, tl_target *out,
                         tl_error *err);

/* Fails if the option `name`, extents or a selection, has a label that none of the arrays has, or
 * is a list that fits none of them. `value` may be NULL. */
tl_code tl_target_check_extents(const char *name, const tl_json *value,
                                const tl_original *const *originals, size_t count,
                                const tl_format *format, tl_error *err);

/* Adds a scale to `*info`, which starts as NULL. Publish the result with tl_node_publish. */
tl_code tl_target_join(tl_arena *arena, const tl_target *scale, const tl_json **info,
                       tl_error *err);

/* Stores the metadata of an array, or with NULL `metadata` of a group, and its attributes. */
tl_code tl_node_publish(const tl_destination *place, const char *folder, const tl_json *metadata,
                        const tl_json *attributes, tl_error *err);

/* The same for one array alone, which may be a new scale of a volume. */
tl_code tl_target_publish(const tl_destination *place, const char *folder, const tl_target *target,
                          tl_error *err);

#define tl_warn(arena, warnings, ...)                                                              \
    tl_json_push(arena, warnings, tl_json_string(arena, tl_arena_printf(arena, __VA_ARGS__)))

/* ---- codec.c ---- */

/* The codec spec of a new array, or NULL for what the format's `create` chooses. For the same
 * chunks it may be the original's own, shards and all; then `*is_kept` is set. */
tl_code tl_target_codec(tl_arena *arena, const tl_format_jobs *jobs, const tl_original *original,
                        const tl_wanted *wanted, tl_new_chunks chunks, const tl_json **out,
                        bool *is_kept, tl_error *err);

/* Whether a chunk of one is a chunk of the other, byte for byte. */
bool tl_same_encoding(tl_arena *arena, const tl_description *a, const tl_description *b);

/* Whether two objects agree in these members, which both may lack. */
bool tl_same_members(const tl_json *a, const tl_json *b, const char *const *keys);

/* All zeros for a format that jobs do not encode, and for NULL. */
tl_codec_summary tl_summarize_codec(tl_arena *arena, const tl_description *description);

/* ---- attributes.c ---- */

/* Gives the schema the original's units, as far as the format can hold them. */
void tl_target_carry_units(const tl_design *design, const tl_format *format);

/* Names those of the attributes that the format cannot keep. */
void tl_warn_of_attributes(tl_arena *arena, const tl_format *format, const tl_json *attributes,
                           tl_json *warnings);

/* ---- fill.c ---- */

/* Gives the schema, which has the new type and the original's fill value, its own. Also sets the
 * target's `missing`, and those of its attributes that say which values are missing. */
tl_code tl_target_carry_fill(const tl_design *design, const tl_format_jobs *jobs, bool lossy,
                             tl_error *err);

/* Whether its fill value is a marker other than NaN. A fill value of 0, which arrays have by
 * default, counts only for packed values. */
bool tl_original_marks_by_fill(tl_arena *arena, const tl_original *original);

/* Whether its attributes say that some numbers other than NaN are missing. */
bool tl_original_has_markers(tl_arena *arena, const tl_original *original);

/* Those of the attributes that say what the values mean. */
tl_json *tl_value_attributes(tl_arena *arena, const tl_json *attributes);

/* ---- checked_cast.c ---- */

/* One element as another type. False if it is not the same value then. */
bool tl_convert_exactly(const tl_dtype *to, void *converted, const tl_dtype *from,
                        const void *element);

/* A read-only view as another type, which the arena holds. Reading a value that the type cannot
 * hold is TL_OUT_OF_RANGE, or if `changed` is not NULL, gives the nearest one and is counted.
 * `missing`, which may be NULL, then corrects it. */
tl_code tl_checked_cast(tl_arena *arena, const tl_array *base, const tl_dtype *dtype,
                        const tl_missing *missing, _Atomic int64_t *changed, const tl_array **out,
                        tl_error *err);

#endif
