/* Opens, creates and replaces stored arrays. */
#include <inttypes.h>
#include <math.h>

#include "array/engine/cache.h"
#include "platform/os.h"

typedef struct opening {
    const tl_chunked_request *request;
    tl_arena arena;
    const char *key;
    tl_json *spec; /* The request's, and in a collection, which array that turned out to mean. */
    /* The metadata as it was last read. */
    const tl_json *stored;
    tl_generation generation;
    bool existed;
    tl_chunked *driver;
    const tl_json *recalled;
    double time; /* At which the description was current. */
} opening;

tl_code tl_chunked_schema(tl_arena *arena, const tl_format *format, const tl_json *spec,
                          tl_schema *schema, tl_error *err)
{
    const char *driver = tl_json_get_str(schema->codec, "driver");
    if (schema->codec && !tl_streq(driver, format->name))
        return tl_invalid(err, "The codec spec is for the \"%s\" driver, not \"%s\"",
                          driver ? driver : "", format->name);
    return format->constrain(arena, spec, schema, err);
}

static tl_code describe(opening *o, const tl_json *stored, tl_description **out, tl_error *err)
{
    TL_TRY(tl_arena_check(&o->arena, TL_OK, err));
    TL_TRY(tl_description_create(o->request->format, stored, o->spec, out, err));
    return tl_arena_adopt(&o->arena, *out, tl_description_release, err);
}

/* A format that stores no fill value can still be asked for the zero that it has. */
static tl_code drop_zero_fill(const tl_format *format, const tl_dtype *dtype, tl_schema *schema,
                              tl_error *err)
{
    if (!format->fills_with_zero || !schema->fill || !dtype || dtype->kind > TL_KIND_COMPLEX)
        return TL_OK;
    char fill[TL_MAX_SCALAR];
    TL_TRY(tl_schema_fill_element(schema->fill, dtype, fill, err));
    if (!tl_all_equal(fill, dtype->size, "", 1))
        return tl_invalid(err, "fill_value not supported by the \"%s\" driver, other than 0",
                          format->name);
    schema->fill = NULL;
    return TL_OK;
}

static tl_code match_schema(opening *o, const tl_schema *stored, tl_error *err)
{
    tl_schema merged = *stored, wanted = *o->request->schema;
    TL_TRY(drop_zero_fill(o->request->format, stored->dtype, &wanted, err));
    wanted.codec = NULL;
    wanted.layout.chunks[TL_CODEC_CHUNK] = (tl_chunking){0};
    TL_TRY(tl_schema_merge(&o->arena, &merged, &wanted, err));
    if (wanted.fill && !stored->fill)
        return tl_invalid(err, "A fill_value is required, but the array has none");
    for (int d = 0; d < stored->rank; d++)
        if (wanted.units[d].base && !stored->units[d].base)
            return tl_invalid(err, "A unit is required for dimension %d, but the array has none",
                              d);
    return TL_OK;
}

static tl_code design(opening *o, tl_description **out, tl_error *err)
{
    const tl_format *format = o->request->format;
    tl_schema schema = *o->request->schema;
    const tl_json *stored;
    const tl_collection_ops *collection = format->collection;
    if (collection && o->stored) TL_TRY(collection->inherit(&o->arena, o->stored, o->spec, err));
    TL_TRY(tl_chunked_schema(&o->arena, format, o->spec, &schema, err));
    if (!schema.has_domain) return tl_invalid(err, "domain must be specified: give a shape");
    for (int d = 0; d < schema.rank; d++)
        if (!tl_dim_is_finite(schema.domain[d]))
            return tl_invalid(err, "domain must be specified: dimension %d is unbounded", d);
    TL_TRY(drop_zero_fill(format, schema.dtype, &schema, err));
    tl_schema_set_defaults(&schema, o->request->flags & TL_OWN_DEFAULTS);
    TL_TRY(format->create(&o->arena, o->spec, &schema, &stored, err));
    TL_TRY(tl_arena_check(&o->arena, TL_OK, err));
    if (collection) TL_TRY(collection->append(&o->arena, o->stored, o->spec, &stored, err));
    TL_TRY(describe(o, stored, out, err));
    schema = (*out)->schema;
    return tl_schema_set_layout(&schema, &o->request->schema->layout, err);
}

static tl_code design_new(opening *o, tl_description **out, tl_error *err)
{
    tl_code rc = design(o, out, err);
    return rc ? tl_wrap(err, rc, "Cannot create using specified \"metadata\" and schema") : TL_OK;
}

static tl_code explain_absence(opening *o, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    tl_probe found;
    TL_TRY(tl_probe_path(r->kvstore, r->formats, &found, err));
    if (found.is_group) return tl_fail_group(r->kvstore, r->formats, TL_NOT_FOUND, err);
    const bool other = found.format && found.format != r->format;
    return tl_fail(
        err, TL_NOT_FOUND, "Metadata at %s does not exist%s", tl_kv_show(r->kvstore, o->key).text,
        other ? tl_arena_printf(&o->arena, ", but there is an array for the \"%s\" driver",
                                found.format->name)
              : "");
}

/* Takes the metadata from the pool, if it was checked at `bound` or later. */
static tl_code recall(opening *o, double bound, tl_error *err)
{
    double time;
    tl_description *cached = tl_txn_op_current() ? NULL : tl_cache_metadata(o->driver, &time);
    if (!cached) return TL_OK;
    TL_TRY(tl_arena_adopt(&o->arena, cached, tl_description_release, err));
    if (time < bound) return TL_OK;
    o->recalled = cached->stored;
    o->time = time;
    return TL_OK;
}

static tl_code read_stored(opening *o, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    o->spec = tl_json_edit(&o->arena, r->spec);
    o->stored = r->stored ? r->stored : o->recalled;
    if (o->stored) return TL_OK;
    return tl_kv_get_json(&o->arena, r->kvstore, o->key, &o->stored, &o->generation, err);
}

/* Leaves `*out` NULL if there is no metadata, or if the array is yet to be added to it. */
static tl_code describe_stored(opening *o, tl_description **out, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    const tl_collection_ops *collection = r->format->collection;
    *out = NULL;
    TL_TRY(read_stored(o, err));
    if (!o->stored) return TL_OK;
    if (tl_streq(o->key, r->format->group_key) && r->format->is_group(o->stored))
        return tl_fail_group(r->kvstore, r->formats, TL_FAILED_PRECONDITION, err);
    bool absent = false;
    tl_code rc = collection
                     ? collection->choose(&o->arena, o->stored, r->schema, o->spec, &absent, err)
                     : TL_OK;
    if (absent && (r->flags & TL_CREATE)) return TL_OK;
    if (!rc) rc = describe(o, o->stored, out, err);
    if (rc == TL_INVALID_ARGUMENT) rc = TL_FAILED_PRECONDITION;
    return tl_kv_wrap(r->kvstore, o->key, "reading", rc, err);
}

static tl_code open_existing(opening *o, tl_description **out, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    *out = r->loaded;
    if (!*out)
        TL_TRY(r->format->load
                   ? tl_description_load(&o->arena, r->kvstore, r->format, r->spec, out, err)
                   : describe_stored(o, out, err));
    if (!*out) return TL_OK;
    o->existed = true;
    tl_code rc = r->schema == &tl_any_schema ? TL_OK : match_schema(o, &(*out)->schema, err);
    if (!rc && r->format->match)
        rc = r->format->match(&o->arena, *out, o->request->spec, r->schema->codec, err);
    if (rc != TL_INVALID_ARGUMENT) return rc;
    return tl_wrap(err, TL_FAILED_PRECONDITION, "The array at %s does not match the spec",
                   tl_kv_show(r->kvstore, "").text);
}

/* Leaves `*out` NULL if there is metadata already, or for a collection, other metadata than the
 * array was added to. */
static tl_code create_new(opening *o, tl_update *update, tl_description **out, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    bool exists = false;
    if (r->format->collection && !(r->flags & (TL_OPEN | TL_DELETE_EXISTING)))
        TL_TRY(read_stored(o, err));
    TL_TRY(design_new(o, out, err));
    TL_TRY(tl_chunked_make_room(r, o->key, *out, &o->arena, err));
    if (!r->format->collection) TL_TRY(tl_kv_exists(r->kvstore, o->key, &exists, err));
    if (!exists && (r->flags & TL_DEFER_METADATA)) return TL_OK;
    const tl_generation *expected = o->stored ? &o->generation : &tl_no_value;
    if (exists)
        tl_update_lost(update, expected);
    else
        TL_TRY(tl_metadata_commit(update, r->format, (*out)->stored, expected, err));
    if (!update->result.length) *out = NULL;
    const bool exclusive = *out && !(r->flags & TL_OPEN) && !r->format->collection;
    return exclusive ? tl_kv_require_unchanged(r->kvstore, o->key, TL_ALREADY_EXISTS, err) : TL_OK;
}

static tl_code already_exists(const tl_kvstore *store, const char *key, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "There is already an array at %s",
                   tl_kv_show(store, key).text);
}

/* Others may have added arrays since this one was designed, which changes its index. */
static tl_code publish_in_collection(void *arg, tl_update *update, tl_error *err)
{
    tl_chunked *driver = arg;
    const tl_format *format = driver->format;
    tl_arena *arena = &update->arena;
    tl_description *designed = tl_chunked_current(driver), *published;
    TL_TRY(tl_arena_adopt(arena, designed, tl_description_release, err));
    tl_json *spec = tl_json_edit(arena, driver->spec);
    const tl_json *stored, *made = designed->stored;
    tl_generation generation;
    tl_json_set(arena, spec, format->collection->index_member, NULL);
    TL_TRY(tl_kv_get_json(arena, update->store, update->key, &stored, &generation, err));
    TL_TRY(format->collection->append(arena, stored, spec, &made, err));
    TL_TRY(tl_metadata_commit(update, format, made, &generation, err));
    if (!update->result.length) return TL_OK;
    TL_TRY(tl_description_create(format, made, spec, &published, err));
    tl_chunked_update(driver, published, tl_os_monotonic());
    tl_description_release(published);
    driver->spec = tl_json_copy(&driver->base.arena, spec, false);
    return tl_arena_check(&driver->base.arena, TL_OK, err);
}

tl_code tl_chunked_publish(tl_chunked *driver, tl_error *err)
{
    if (driver->format->collection) {
        tl_update update = {.store = driver->base.kvstore, .key = driver->metadata_key};
        return tl_kv_update(&update, publish_in_collection, driver, err);
    }
    tl_description *description = tl_chunked_current(driver);
    const tl_kvstore *store = driver->base.kvstore;
    tl_generation result;
    tl_code rc = tl_metadata_put(store, driver->format, driver->metadata_key, description->stored,
                                 &tl_no_value, &result, err);
    tl_description_release(description);
    return rc || result.length ? rc : already_exists(store, driver->metadata_key, err);
}

static tl_code check_mode(unsigned flags, tl_error *err)
{
    if ((flags & TL_CREATE) && !(flags & TL_WRITE))
        return tl_invalid(err, "Cannot specify an open mode of `create` without `write`");
    if (!(flags & TL_DELETE_EXISTING)) return TL_OK;
    if (!(flags & TL_CREATE))
        return tl_invalid(err, "Cannot specify an open mode of `delete_existing` without `create`");
    if (flags & (TL_OPEN | TL_ASSUME_METADATA | TL_ASSUME_CACHED_METADATA))
        return tl_invalid(err, "Cannot specify an open mode of `delete_existing` with `%s`",
                          flags & TL_OPEN ? "open" : "assume_metadata");
    return TL_OK;
}

/* In a collection the array is described as if it were the only one, whatever its index. */
static tl_code assume(opening *o, tl_description **out, tl_error *err)
{
    const tl_collection_ops *collection = o->request->format->collection;
    if (collection) tl_json_set(&o->arena, o->spec, collection->index_member, NULL);
    TL_TRY(design_new(o, out, err));
    o->spec = tl_json_edit(&o->arena, o->request->spec);
    return tl_arena_check(&o->arena, TL_OK, err);
}

/* A bound on the monotonic clock. */
static double staleness_of(const tl_json *value, double if_open)
{
    double time;
    if (tl_json_is(value, TL_JSON_BOOL)) return tl_json_is_true(value) ? INFINITY : -INFINITY;
    return tl_json_to_double(value, &time) ? time - tl_os_time() + tl_os_monotonic() : if_open;
}

typedef struct finding {
    opening *opening;
    tl_description **out;
} finding;

static tl_code open_or_create(void *arg, tl_update *update, tl_error *err)
{
    opening *o = ((finding *)arg)->opening;
    tl_description **out = ((finding *)arg)->out;
    const unsigned flags = o->request->flags;
    if ((flags & TL_OPEN) || o->recalled) TL_TRY(open_existing(o, out, err));
    if (*out) return TL_OK;
    if (!(flags & TL_CREATE)) return tl_failure(explain_absence(o, err));
    TL_TRY(create_new(o, update, out, err));
    const bool may_retry =
        (flags & TL_OPEN) || (o->request->format->collection && !(flags & TL_DELETE_EXISTING));
    return *out || may_retry ? TL_OK : already_exists(update->store, update->key, err);
}

static tl_code find_description(opening *o, tl_description **out, tl_error *err)
{
    const unsigned flags = o->request->flags;
    TL_TRY(check_mode(flags, err));
    if (!o->request->format->create &&
        (flags & ~(unsigned)(TL_READ | TL_OPEN | TL_BOUND_CONTEXT | TL_OWN_DEFAULTS)))
        return tl_invalid(err, "The \"%s\" driver only reads", o->request->format->name);
    const bool assumes = flags & (TL_ASSUME_METADATA | TL_ASSUME_CACHED_METADATA);
    const double bound = staleness_of(tl_json_get(o->spec, "recheck_cached_metadata"), INFINITY);
    if (!(flags & (TL_CREATE | TL_ASSUME_METADATA)))
        TL_TRY(recall(o, assumes ? -INFINITY : bound, err));
    o->driver->is_unconfirmed = (assumes && !o->recalled) || (flags & TL_DEFER_METADATA);
    if (assumes && !o->recalled) return assume(o, out, err);
    *out = NULL;
    /* Making room for a new array may delete the metadata, so that cannot be locked meanwhile. */
    tl_update update = {.store = o->request->kvstore, .key = o->key, .writes_itself = true};
    return tl_kv_update(&update, open_or_create, &(finding){.opening = o, .out = out}, err);
}

static tl_code configure(tl_chunked *driver, const opening *o, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    tl_driver *base = &driver->base;
    tl_arena *arena = &base->arena;
    tl_json *spec = tl_json_edit(arena, r->spec);
    for (const char *const *key =
             TL_NAMES("kvstore", "context", "metadata", "open", "create", "delete_existing");
         *key; key++)
        tl_json_set(arena, spec, *key, NULL);
    driver->spec = tl_json_copy(arena, spec, false);
    driver->format = r->format;
    driver->context = r->context;
    driver->metadata_key = tl_arena_copy(arena, o->key);
    driver->assume_metadata = r->flags & TL_ASSUME_METADATA;
    driver->keep_fill = tl_json_is_true(tl_json_get(spec, "store_data_equal_to_fill_value"));
    driver->replaces_edges = tl_json_is_true(tl_json_get(spec, "replace_edge_chunks"));
    driver->fill_missing = !tl_json_is_false(tl_json_get(spec, "fill_missing_data_reads"));
    driver->metadata_staleness = staleness_of(
        driver->assume_metadata ? NULL : tl_json_get(spec, "recheck_cached_metadata"), -INFINITY);
    const tl_json *recheck = tl_json_get(spec, "recheck_cached_data");
    driver->cache.staleness = recheck ? staleness_of(recheck, o->time) : INFINITY;
    driver->index_cache = tl_index_cache();
    base->kvstore = r->kvstore;
    base->takes_fetch = base->merges_writes = true;
    TL_TRY(tl_context_keep(arena, r->context, err));
    TL_TRY(tl_kvstore_keep(arena, r->kvstore, err));
    TL_TRY(tl_context_limits(arena, r->context, spec, &base->limits, err));
    base->limits.is_remote = tl_kv_reaches_remote(r->kvstore->kv);
    TL_TRY(tl_cache_attach(driver, err));
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code open_driver(tl_chunked *driver, opening *o, tl_array **out, tl_error *err)
{
    const tl_chunked_request *r = o->request;
    tl_description *description;
    o->driver = driver;
    o->time = tl_os_monotonic();
    o->spec = tl_json_edit(&o->arena, r->spec);
    TL_TRY(configure(driver, o, err));
    TL_TRY(find_description(o, &description, err));
    TL_TRY(tl_chunked_adopt(driver, description, o->time, err));
    /* The chunks of a single file are checked against its generation instead. */
    tl_recheck_init(driver,
                    !driver->is_unconfirmed && !r->format->load &&
                        (!r->stored || r->stored_at > 0) &&
                        !tl_json_is_false(tl_json_get(r->spec, "recheck_cached_metadata")),
                    r->stored ? r->stored_at : o->time);
    if (!o->existed && !driver->is_unconfirmed) tl_cache_forget(driver);
    driver->needs_check = o->existed && r->format->check_store;
    const tl_codec *codec = description->codec;
    tl_driver *base = &driver->base;

    tl_kv *kv = r->kvstore->kv;
    base->location = r->location ? tl_arena_copy(&base->arena, r->location)
                                 : kv->ops->identify(kv, r->kvstore->path, &base->arena);
    if (!base->location && tl_txn_op_current()) {
        tl_site site;
        TL_TRY(tl_kv_locate(r->kvstore, &base->arena, &site, err));
        base->location = tl_arena_printf(&base->arena, "%s %s", site.domain, site.path);
    }
    if (r->format->collection) {
        const char *member = r->format->collection->index_member;
        tl_json *spec = tl_json_edit(&base->arena, driver->spec);
        tl_json_set(&base->arena, spec, member,
                    tl_json_copy(&base->arena, tl_json_get(o->spec, member), false));
        driver->spec = spec;
        /* The arrays of a collection share no elements. */
        if (base->location)
            base->location =
                tl_arena_printf(&base->arena, "%s|%s", base->location, description->prefix);
    }
    TL_TRY(tl_arena_check(&base->arena, tl_cache_identify(driver, description, err), err));
    base->dtype = codec->dtype;
    base->rank = codec->rank;
    base->write_grid.rank = base->read_grid.rank = base->rank;
    /* An irregular grid belongs to one description, so its largest chunk stands in for it. */
    for (int d = 0; d < base->rank; d++) {
        const int64_t origin = description->grid.dims[d].origin;
        base->write_grid.dims[d] = (tl_grid_dim){.origin = origin, .extent = codec->shape[d]};
        base->read_grid.dims[d] = (tl_grid_dim){.origin = origin, .extent = codec->leaf->shape[d]};
    }
    base->working_set = tl_min(codec->working_set, TL_MAX_SCRATCH);
    driver->decoded_per_chunk = codec->addressable ? 0 : tl_min(codec->leaf->bytes, TL_MAX_SCRATCH);

    /* A caller's labels count where the format has none. */
    tl_dim domain[TL_MAX_RANK];
    for (int d = 0; d < base->rank; d++) {
        domain[d] = description->schema.domain[d];
        if (r->schema->has_domain && !*domain[d].label)
            domain[d].label = r->schema->domain[d].label;
    }
    return tl_array_of_driver(base, domain, r->flags & (TL_READ | TL_WRITE), out, err);
}

tl_code tl_chunked_open(const tl_chunked_request *request, tl_array **out, tl_error *err)
{
    *out = NULL;
    const char *key = tl_json_get_str(request->spec, "metadata_key");
    opening o = {.request = request, .key = key ? key : request->format->metadata_key};
    tl_chunked *driver = tl_driver_create(&tl_chunked_ops, request->format->name, sizeof *driver);
    if (!driver) return tl_no_memory(err);
    tl_code rc = open_driver(driver, &o, out, err);
    tl_driver_release(&driver->base);
    if (rc) rc = tl_arena_check(&o.arena, rc, err);
    tl_arena_free(&o.arena);
    return rc;
}
