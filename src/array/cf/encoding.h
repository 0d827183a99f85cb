/* How a variable's elements stand for its values, and conversions between two such encodings.
 *
 * Values are those that xarray decodes, bit for bit. So a valid range masks nothing here.
 */
#ifndef TL_ARRAY_CF_ENCODING_H
#define TL_ARRAY_CF_ENCODING_H

#include "array/cf/calendar.h"
#include "array/cf/packing.h"

typedef struct tl_cf_encoding {
    tl_cf_time time; /* With `is_time`. */
    const tl_dtype *dtype;
    tl_cf_packing packing; /* For a type that is no integer or float, it is plain. */
    bool is_single;        /* Values are unpacked in float32. */
    bool is_time;
} tl_cf_encoding;

/* `types` has the names of the attributes' data types, and may be NULL. The units and the calendar
 * are those in `time_attributes`. The result borrows from them and from the arena. */
tl_code tl_cf_encoding_read(tl_arena *arena, const tl_dtype *dtype, const tl_json *attributes,
                            const tl_json *types, const tl_json *time_attributes,
                            tl_cf_encoding *out, tl_error *err);

/* Each element is its value. */
tl_cf_encoding tl_cf_plain_encoding(const tl_dtype *dtype);

/* A copy that borrows nothing, or NULL. */
const tl_cf_encoding *tl_cf_encoding_keep(tl_arena *arena, const tl_cf_encoding *encoding);

bool tl_cf_same_encoding(const tl_cf_encoding *a, const tl_cf_encoding *b);

/* The type of its values, once they are unpacked and NaN where missing. */
const tl_dtype *tl_cf_value_type(const tl_cf_encoding *encoding);

/* The type to which NumPy would promote the two, or NULL. */
const tl_dtype *tl_cf_common_type(const tl_dtype *a, const tl_dtype *b);

/* Converts adjacent elements to a plain encoding of a common type, or to times in int64, where
 * TL_NOT_A_TIME is missing. A value that would change is TL_OUT_OF_RANGE. */
tl_code tl_cf_recode(const tl_cf_encoding *to, char *converted, const tl_cf_encoding *from,
                     const char *elements, int64_t count, tl_error *err);

/* A number, or an instant: the nearest double and what is left. Equal in any encoding. */
typedef struct tl_cf_value {
    double nearest;
    int64_t rest;
} tl_cf_value;

int tl_cf_compare(tl_cf_value a, tl_cf_value b);

/* What is known of a sequence of values. Start from zeros. */
typedef struct tl_cf_summary {
    tl_instant step; /* Of times: it divides the distance of each from its epoch. */
    uint64_t digest;
    /* The rest is for numbers and times. `count` leaves out those that are missing. */
    int64_t count, missing;
    tl_cf_value first, last, least, greatest;
} tl_cf_summary;

tl_code tl_cf_summarize(const tl_cf_encoding *encoding, const char *elements, int64_t count,
                        tl_cf_summary *summary, tl_error *err);

#endif
