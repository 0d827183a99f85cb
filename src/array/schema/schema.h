/* Schemas: what is known or demanded about an array, whatever its format. */
#ifndef TL_ARRAY_SCHEMA_SCHEMA_H
#define TL_ARRAY_SCHEMA_SCHEMA_H

#include "array/schema/layout.h"
#include "dtype/dtype.h"

/* A physical unit such as 4 nm. `base` is NULL where none is given. */
typedef struct tl_unit {
    double multiplier;
    const char *base;
} tl_unit;

/* Borrows its text and JSON. Start from tl_schema_empty(). */
typedef struct tl_schema {
    int rank; /* -1 if unknown. */
    const tl_dtype *dtype;
    bool has_domain, has_units;
    tl_dim domain[TL_MAX_RANK];
    tl_layout layout;
    const tl_json *codec; /* An object with "driver". */
    const tl_json *fill;  /* A scalar, or nested arrays that broadcast to the domain. */
    tl_unit units[TL_MAX_RANK];
    bool wants_checksums; /* For a new array without a codec: compress and checksum, if possible. */
} tl_schema;

static inline tl_schema tl_schema_empty(void)
{
    return (tl_schema){.rank = -1, .layout.rank = -1};
}

/* An empty one to point to. Opening an array with it compares nothing. */
extern const tl_schema tl_any_schema;

/* These add to the schema, and fail with TL_INVALID_ARGUMENT on a conflict. */
tl_code tl_schema_set_rank(tl_schema *schema, int rank, tl_error *err);
tl_code tl_schema_set_dtype(tl_schema *schema, const tl_dtype *dtype, tl_error *err);
tl_code tl_schema_set_domain(tl_schema *schema, int rank, const tl_dim *dims, tl_error *err);
tl_code tl_schema_set_layout(tl_schema *schema, const tl_layout *layout, tl_error *err);
tl_code tl_schema_set_codec(tl_arena *arena, tl_schema *schema, const tl_json *codec,
                            tl_error *err);
tl_code tl_schema_set_fill(tl_schema *schema, const tl_json *fill, tl_error *err);
tl_code tl_schema_set_units(tl_schema *schema, int rank, const tl_unit *units, tl_error *err);
tl_code tl_schema_merge(tl_arena *arena, tl_schema *into, const tl_schema *other, tl_error *err);

/* Sets what a new array gets where the schema is silent: tensorlith's `own` defaults, or else
 * TensorStore's. See layout_choose.c. */
void tl_schema_set_defaults(tl_schema *schema, bool own);

/* Combines two partial descriptions: objects member by member, arrays entry by entry. */
tl_code tl_json_unify(tl_arena *arena, const tl_json *a, const tl_json *b, const tl_json **out,
                      tl_error *err);

/* The fill value as one number, with any nesting of size 1 taken off. Other types are refused. */
tl_code tl_schema_fill_element(const tl_json *fill, const tl_dtype *dtype, void *element,
                               tl_error *err);

/* The same for any type, as tl_scalar_create makes it. */
tl_code tl_schema_fill_create(tl_arena *arena, const tl_json *fill, const tl_dtype *dtype,
                              char **out, tl_error *err);

/* The schema of a view, given that of its base; and what a view's schema asks of its base. */
tl_code tl_schema_of_view(tl_arena *arena, const tl_schema *base, const tl_transform *t,
                          tl_schema *out, tl_error *err);
tl_code tl_schema_of_base(const tl_schema *view, const tl_transform *t, tl_schema *out,
                          tl_error *err);

/* ---- schema_json.c ---- */

/* Merges what the JSON says. */
tl_code tl_schema_from_json(tl_arena *arena, tl_schema *into, const tl_json *json, tl_error *err);
tl_json *tl_schema_to_json(tl_arena *arena, const tl_schema *schema);

/* Takes "4nm", 4 or [4, "nm"]. */
tl_code tl_unit_from_json(tl_arena *arena, const tl_json *json, tl_unit *out, tl_error *err);

/* [4.0, "nm"]. */
const tl_json *tl_unit_to_json(tl_arena *arena, tl_unit unit);

/* "4 nm". */
const char *tl_unit_text(tl_arena *arena, tl_unit unit);

/* A list with a unit or null for each dimension. */
tl_code tl_schema_units_from_json(tl_arena *arena, tl_schema *into, const tl_json *json,
                                  tl_error *err);

#endif
