/* Specs inside the library: parsed, updated, printed and opened. All of it lives in an arena. */
#ifndef TL_SPEC_SPEC_H
#define TL_SPEC_SPEC_H

#include "array/driver.h"
#include "array/engine/format.h"
#include "tensorlith/spec.h"

/* What a job keeps in a folder until the array or group there is complete. */
#define TL_WORK_FOLDER ".tensorlith-unfinished/"
#define TL_CLAIM_KEY TL_WORK_FOLDER "claim.json"

typedef struct tl_spec {
    const struct tl_kind *kind;
    const tl_format *format; /* For a stored array whose format is known. */
    tl_json *members;        /* The driver's own, "context" and resources; none at its default. */
    tl_schema schema;        /* Demanded of the driver's own space, before the transform. */
    tl_transform *transform; /* NULL while the domain is unknown. */
    bool has_own_transform;  /* It was given, rather than made from the domain. */
    struct tl_spec *base;    /* The member "base", parsed. */
    const struct tl_stack_layer *layers; /* The member "layers", parsed, but without a context. */
} tl_spec;

/* How the specs of one driver work. */
typedef struct tl_kind {
    const char *name;
    const char *const *members; /* Those without a default. */
    const char *defaults;       /* JSON: the others. */
    tl_resource_types resources;
    const char *url_member; /* Takes the argument of its step in a URL. NULL if it has no step. */
    bool wraps_array;       /* That step follows an array's, not a store's. */

    /* Checks the members, and gives them one spelling. */
    tl_code (*normalize)(tl_arena *arena, tl_spec *spec, tl_error *err);
    /* Takes the options of tl_spec_update, and a schema for the driver's own space. */
    tl_code (*update)(tl_arena *arena, tl_spec *spec, const tl_json *options,
                      const tl_schema *schema, tl_error *err);
    /* Adds what the members imply to `schema`, which starts as the spec's. */
    tl_code (*constrain)(tl_arena *arena, const tl_spec *spec, tl_schema *schema, tl_error *err);
    /* Opens the driver's whole domain. `flags` has TL_READ, TL_WRITE or neither. */
    tl_code (*open)(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                    tl_array **out, tl_error *err);
    /* Optional. */
    tl_code (*url)(tl_arena *arena, const tl_spec *spec, tl_builder *url, tl_error *err);
} tl_kind;

/* ---- The tables. Each ends with NULL. ---- */

extern const tl_format *const tl_folder_formats[], *const tl_file_formats[];
/* What jobs write unless something names another format, also for checkpoints and temporary arrays.
 */
extern const tl_format *const tl_default_format;
extern const tl_kv_ops *const tl_root_stores[], *const tl_adapter_stores[];
extern const tl_resource_type *const tl_all_resources[];

/* The built-in stores in turn, then those that the program has registered, then NULL. */
const tl_kv_ops *tl_store_at(size_t index, bool with_adapters);
bool tl_store_is_registered(const char *driver);

/* If the first `*length` bytes of the path end in the extension of an archive, takes that off
 * `*length` and returns the archive's store. Otherwise NULL. */
const tl_kv_ops *tl_archive_of_path(const char *path, size_t *length);

/* `*format` is NULL unless the driver is a storage format. */
tl_code tl_find_kind(const char *driver, const tl_kind **kind, const tl_format **format,
                     tl_error *err);
tl_code tl_find_store(const char *driver, const tl_kv_ops **out, tl_error *err);
tl_code tl_find_store_of_scheme(const char *scheme, const tl_kv_ops **out, tl_error *err);

/* The adapter whose step in a URL has this name, or NULL. */
const tl_kv_ops *tl_find_adapter_of_scheme(const char *scheme);

/* Whether the path ends as that of a picture does, other than a PNG. */
bool tl_is_other_picture_name(const char *path);

/* ---- stored.c ---- */

extern const tl_kind tl_stored_kind, tl_auto_kind;

/* TL_OPEN, TL_CREATE and their like, as members that are true. */
unsigned tl_mode_from_json(const tl_json *object);
void tl_mode_to_json(tl_arena *arena, unsigned flags, tl_json *object);

/* Checks "kvstore", and joins the old member "path" to it. */
tl_code tl_normalize_kvstore_member(tl_arena *arena, tl_spec *spec, bool as_folder, tl_error *err);
tl_code tl_open_kvstore_member(tl_arena *arena, const tl_spec *spec, tl_context *context,
                               tl_kvstore **out, tl_error *err);

/* Sets the options that the spec's driver has a member for. */
tl_code tl_update_members(tl_arena *arena, tl_spec *spec, const tl_json *options,
                          const tl_schema *schema, tl_error *err);

/* The mode in which the spec is opened, given the caller's flags. */
unsigned tl_open_flags(const tl_spec *spec, unsigned flags);

/* ---- detect.c, databases.c ---- */

/* The `open` of the `auto` driver. */
tl_code tl_open_detected(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                         tl_array **out, tl_error *err);

/* The store of the folder that a path stands for: the path itself, even if nothing
 * is there, or a folder inside it if it is an archive or leads through one. Where there is a
 * container and no other format, it is the container's, unless `creating`, and `*container` is its
 * format. `*member` is what the path names within that, or NULL. The arena holds the store.
 * `context` may be NULL. */
tl_code tl_detect_group(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                        bool creating, tl_kvstore **out, const tl_format **container,
                        const char **member, tl_error *err);

/* The spec of the store in which to make something: the database that the path leads into, or else
 * the given one. A store that `owns_folder` is found under any name unless it is remote, and a new
 * folder that is named after it, as in "a.icechunk", becomes one. */
tl_code tl_detect_target(tl_arena *arena, const tl_json *normal_kvstore_spec, tl_context *context,
                         const tl_json **out, tl_error *err);

/* Fails with TL_FAILED_PRECONDITION if a folder above the store's is a database, and neither holds
 * a plain array or group. Opening by a path does the same before it creates. Unless there is a
 * database, it takes one round trip, and folders that may not be read count as none. */
tl_code tl_check_outside_databases(const tl_kvstore *store, tl_error *err);

/* The reference store that a remote path in this store is named like a base of, or NULL. Such a
 * base is read whole, so trying it before anything else takes one request. */
const tl_kv_ops *tl_references_named_like(const tl_kvstore *store, const char *path);

/* ---- views.c, layers.c ---- */

extern const tl_kind tl_array_kind, tl_cast_kind, tl_document_kind, tl_downsample_kind,
    tl_stack_kind;

/* group/concat/spec.c defines it, since its arrays are made of groups. */
extern const tl_kind tl_concat_kind;

/* group/slices/ defines these, since it builds on the patterns of that. The second gives the paths
 * of the pictures in a folder that has several, or of those that match a pattern, in natural order.
 */
extern const tl_kind tl_slices_kind;
tl_code tl_find_slices(tl_arena *arena, const tl_kvstore *store, tl_key_list *out, tl_error *err);

/* The resources of every virtual driver. */
extern const tl_resource_type *const tl_view_resources[];

/* ---- spec.c ---- */

/* Text that starts with a brace or a quote is JSON. Other text is a path or a URL. */
tl_code tl_spec_text(tl_arena *arena, const char *text, const tl_json **out, tl_error *err);

tl_code tl_spec_parse(tl_arena *arena, const tl_json *json, tl_spec **out, tl_error *err);
tl_json *tl_spec_print(tl_arena *arena, const tl_spec *spec);

/* The options of tl_spec_update, with "schema" already parsed. Either may be NULL. */
tl_code tl_spec_apply(tl_arena *arena, tl_spec *spec, const tl_json *options,
                      const tl_schema *schema, tl_error *err);

/* The schema of the view that the spec opens. */
tl_code tl_spec_get_schema(tl_arena *arena, const tl_spec *spec, tl_schema *out, tl_error *err);
tl_code tl_spec_get_url(tl_arena *arena, const tl_spec *spec, tl_builder *url, tl_error *err);

/* Merges a schema's JSON, with its codec spec normalised by the format that it names. */
tl_code tl_parse_schema(tl_arena *arena, tl_schema *into, const tl_json *json, tl_error *err);
tl_code tl_normalize_codec_spec(tl_arena *arena, const tl_json *codec, const tl_json **out,
                                tl_error *err);

/* Checks a driver's or a store's members against `names`, `defaults` and `resources`, drops those
 * at their default, and normalises "context" and the resources. */
tl_code tl_normalize_members(tl_arena *arena, tl_json *members, const char *const *names,
                             const tl_json *defaults, tl_resource_types resources, tl_error *err);

/* All of a driver's members that have a default. */
const tl_json *tl_kind_defaults(tl_arena *arena, const tl_kind *kind, const tl_format *format);

/* ---- spec_text.c ---- */

tl_code tl_spec_normal_form(tl_arena *arena, const char *text, bool of_kvstore, tl_json **out,
                            tl_error *err);

/* ---- kv_spec.c ---- */

/* Appends `subpath` after a slash unless it is NULL. With `as_folder` the path ends in a slash. */
tl_code tl_kv_spec_normalize(tl_arena *arena, const tl_json *json, const char *subpath,
                             bool as_folder, tl_json **out, tl_error *err);

/* The arena holds the store. */
tl_code tl_kv_spec_open(tl_arena *arena, const tl_json *normal, tl_context *context,
                        tl_kvstore **out, tl_error *err);
tl_code tl_kv_spec_url(const tl_json *normal, tl_builder *url, tl_error *err);

/* ---- url.c ---- */

/* The JSON spec of a store, or of an array, that a path or URL stands for. */
tl_code tl_url_to_kvstore(tl_arena *arena, const char *url, const tl_json **out, tl_error *err);
tl_code tl_url_to_spec(tl_arena *arena, const char *url, const tl_json **out, tl_error *err);

/* ---- resources.c ---- */

/* The context under which an object is read: `parent`, which may be NULL, and its own "context".
 * The arena holds it. */
tl_code tl_context_of_spec(tl_arena *arena, const tl_json *spec, tl_context *parent,
                           tl_context **out, tl_error *err);

/* Gathers the resources of a store's spec and of those nested in it, which may each have a
 * "context", in one context. The arena holds it. */
tl_code tl_kv_spec_gather(tl_arena *arena, const tl_json *normal, tl_context *context,
                          const tl_json **out, tl_context **bound, tl_error *err);

/* tl_array_spec for anything else that has a spec, which `make` makes. */
typedef tl_code (*tl_spec_maker)(const void *arg, tl_spec_writer *writer, tl_json **out,
                                 tl_error *err);
tl_code tl_spec_write(tl_spec_maker make, const void *arg, unsigned flags, char **out,
                      tl_context **bound, tl_error *err);

/* Spells out every default of a normalised spec, at every level. */
tl_code tl_spec_add_defaults(tl_arena *arena, const tl_json *normal, bool of_kvstore,
                             const tl_json **out, tl_error *err);

/* The suffixes that would name a target's format, had the build not left it out. The registry
 * defines them. The last has no `suffix`. */
typedef struct tl_left_out {
    const char *suffix, *part;
    bool has_groups; /* So the suffix also counts on a folder above the target. */
} tl_left_out;
extern const tl_left_out tl_left_out_suffixes[];

/* ---- open.c ---- */

/* tl_array_open as part of the current operation, and in its scopes. */
tl_code tl_array_open_here(const char *spec, const tl_open_options *options, tl_array **out,
                           tl_error *err);

/* The arena holds the array. */
tl_code tl_spec_open(tl_arena *arena, const tl_spec *spec, tl_context *context, unsigned flags,
                     tl_array **out, tl_error *err);

/* Adds the data type, shape, fill value and schema of the options to `schema`. */
tl_code tl_schema_of_options(tl_arena *arena, const tl_open_options *options, tl_schema *schema,
                             tl_error *err);

#endif
