/* Specs: TensorStore's JSON descriptions of arrays and stores. docs/reference/specs.md lists their
 * members.
 *
 * These calls take text and return text, which you free with tl_free. None does I/O. Wherever a
 * spec is taken, a path or a URL will do too.
 */
#ifndef TENSORLITH_SPEC_H
#define TENSORLITH_SPEC_H

#include "tensorlith/array.h"

enum {
    TL_SPEC_OF_KVSTORE = 1 << 0,    /* The spec is that of a store, not of an array. */
    TL_SPEC_WITH_DEFAULTS = 1 << 1, /* Spell out the members that have their default. */
    TL_SPEC_MINIMAL = 1 << 2,       /* Leave out what opening finds in the store. */
    TL_SPEC_WITH_CONTEXT = 1 << 3 /* Describe the resources in use. Otherwise they are left out. */
};

/* Checks a spec and gives it one spelling. Takes the first two flags. */
TL_API tl_code tl_spec_normalize(const char *spec, unsigned flags, char **out, tl_error *err);

/* Applies a JSON object of options: "open", "create", "delete_existing", "assume_metadata",
 * "assume_cached_metadata", "minimal_spec", "kvstore", "recheck_cached_data",
 * "recheck_cached_metadata", and "schema", which is a schema or a list of them. */
TL_API tl_code tl_spec_update(const char *spec, const char *options, char **out, tl_error *err);

/* All that the spec says about the array, as a schema. */
TL_API tl_code tl_spec_schema(const char *spec, char **out, tl_error *err);

/* The URL that means the same. Takes TL_SPEC_OF_KVSTORE. */
TL_API tl_code tl_spec_url(const char *spec, unsigned flags, char **out, tl_error *err);

/* The next three describe resources if the flags have TL_SPEC_WITH_CONTEXT. If `bound` is not NULL
 * they also make a context that holds the very resources, such as the contents of a `memory` store:
 * open the spec with that context and TL_BOUND_CONTEXT to share them. */

/* Rewrites a spec's resources as they are under `context`, which may be NULL. */
TL_API tl_code tl_spec_bind(const char *spec, unsigned flags, tl_context *context, char **out,
                            tl_context **bound, tl_error *err);

/* The spec that opens this view, or this store, again. */
TL_API tl_code tl_array_spec(const tl_array *array, unsigned flags, char **out, tl_context **bound,
                             tl_error *err);
TL_API tl_code tl_kvstore_spec(const tl_kvstore *store, unsigned flags, char **out,
                               tl_context **bound, tl_error *err);

/* ---- The parts of a spec. Each call checks one and gives it one spelling. ---- */

/* `list` is a JSON array of schemas, or of chunk layouts, which are merged in order. */
TL_API tl_code tl_schema_combine(const char *list, char **out, tl_error *err);
TL_API tl_code tl_layout_combine(const char *list, char **out, tl_error *err);

/* The schema of a view through `transform`. */
TL_API tl_code tl_schema_transform(const char *schema, const tl_transform *transform, char **out,
                                   tl_error *err);

/* A schema's "fill_value" for these elements, which loses no bit. Leading extents of 1 are left
 * out. */
TL_API tl_code tl_fill_value_json(const tl_buffer *values, char **out, tl_error *err);

/* The elements of a "fill_value", in a buffer to free with tl_buffer_destroy. */
TL_API tl_code tl_fill_value_parse(const char *text, const tl_dtype *dtype, tl_buffer **out,
                                   tl_error *err);

/* A codec spec, such as {"driver": "zarr3", "codecs": ["zstd"]}. */
TL_API tl_code tl_codec_normalize(const char *codec, char **out, tl_error *err);

/* Gives [multiplier, "base unit"]. */
TL_API tl_code tl_unit_normalize(const char *unit, char **out, tl_error *err);

/* A context's spec, and the value of one resource in a context. Both take TL_SPEC_WITH_DEFAULTS. */
TL_API tl_code tl_context_normalize_spec(const char *spec, unsigned flags, char **out,
                                         tl_error *err);
TL_API tl_code tl_context_resource(tl_context *context, const char *name, unsigned flags,
                                   char **out, tl_error *err);

/* A number that two names give only if they stand for the very same resource. It is that resource's
 * for as long as `context` lives. */
TL_API tl_code tl_context_resource_id(tl_context *context, const char *name, uintptr_t *out,
                                      tl_error *err);

/* Makes `name` in a context that has not been used yet stand for a resource of another, which must
 * be of the same type. */
TL_API tl_code tl_context_share(tl_context *context, const char *name, tl_context *from,
                                const char *from_name, tl_error *err);

#endif
