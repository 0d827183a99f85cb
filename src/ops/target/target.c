/* Decides the dimensions, layout and metadata of a new array. */
#include "ops/target/target.h"

#include <inttypes.h>

#include "array/engine/attributes.h"

#define LARGEST_INHERITED (16 * TL_MIB)

typedef struct designing {
    tl_arena *arena;
    const tl_format *format;
    const tl_format_jobs *jobs;
    const tl_wanted *wanted;
    tl_target *target;
    tl_spec *spec;
    tl_schema given, schema;
    int64_t chunks[TL_MAX_RANK], shards[TL_MAX_RANK]; /* From the options; 0 for none. */
    bool has_chunks, has_shards, has_origin, keeps_codec;
} designing;

static bool names_dimension(const char *label, const char *name)
{
    return tl_streq(label, name) || (tl_streq(label, "c") && tl_streq(name, "channel"));
}

static void permute(int64_t *extents, int rank, const tl_map *maps)
{
    int64_t moved[TL_MAX_RANK] = {0};
    for (int s = 0; s < rank; s++)
        if (maps[s].kind == TL_MAP_STRIDED) moved[maps[s].input_dim] = extents[s];
    memcpy(extents, moved, sizeof moved);
}

/* Dimensions go where their labels say, and the others fill the gaps in order. One of extent 1 goes
 * nowhere if there is no room for it. */
static tl_code conform(designing *g, const tl_schema *fixed, tl_error *err)
{
    const tl_transform *from = g->target->source.array->transform;
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    uint32_t placed = 0, taken = 0;
    for (int d = 0; d < fixed->rank; d++) dims[d] = tl_dim_explicit(0, 1);
    for (int round = 0; round < 3; round++)
        for (int s = 0; s < from->input_rank; s++) {
            const tl_dim dim = from->dims[s];
            const bool spare =
                tl_dim_size(dim) == 1 && (*dim.label || from->input_rank > fixed->rank);
            for (int d = 0; d < fixed->rank && !(placed & tl_bit(s)); d++) {
                if ((taken & tl_bit(d)) || (round == 1 && spare) ||
                    (round == 0 && !names_dimension(dim.label, fixed->domain[d].label)))
                    continue;
                if (round && *dim.label && !spare)
                    tl_warn(g->arena, g->target->warnings, "The dimension \"%s\" is now \"%s\"",
                            dim.label, fixed->domain[d].label);
                dims[d] = tl_dim_explicit(dim.lower, dim.upper);
                maps[s] = tl_map_strided(d, 0, 1);
                placed |= tl_bit(s);
                taken |= tl_bit(d);
            }
        }
    for (int s = 0; s < from->input_rank; s++) {
        if (placed & tl_bit(s)) continue;
        if (tl_dim_size(from->dims[s]) != 1)
            return tl_invalid(err,
                              "The source has %d dimensions, but the target's format has only %d. "
                              "Use \"select\" to choose one position of the rest",
                              from->input_rank, fixed->rank);
        maps[s] = tl_map_constant(from->dims[s].lower);
    }
    for (int d = 0; d < fixed->rank; d++) dims[d].label = fixed->domain[d].label;
    permute(g->chunks, from->input_rank, maps);
    permute(g->shards, from->input_rank, maps);
    return tl_original_transform(g->arena, &g->target->source, fixed->rank, dims, maps, err);
}

/* Options speak of the original's dimensions, or failing that of the target's. */
static tl_code arrange(designing *g, tl_error *err)
{
    tl_schema fixed = tl_schema_empty();
    TL_TRY(tl_chunked_schema(g->arena, g->format, NULL, &fixed, err));
    g->has_origin = fixed.has_domain;
    for (int round = 0; round <= g->has_origin; round++) {
        if (round) TL_TRY(conform(g, &fixed, err));
        const tl_transform *t = g->target->source.array->transform;
        if (!g->has_chunks)
            g->has_chunks = tl_extents_apply(g->wanted->chunks, t->input_rank, t->dims, g->chunks);
        if (!g->has_shards)
            g->has_shards = tl_extents_apply(g->wanted->shards, t->input_rank, t->dims, g->shards);
    }
    return TL_OK;
}

static bool says_chunks(const designing *g)
{
    /* A volume's channels are never divided, so that says nothing. */
    const uint32_t set = g->given.layout.chunks[TL_WRITE_CHUNK].shape.set |
                         g->given.layout.chunks[TL_READ_CHUNK].shape.set;
    return g->has_origin ? set & ~tl_bit(g->given.rank - 1) : set;
}

static bool says_codec(const designing *g)
{
    for (const char *const *key = g->jobs->codec_members; *key; key++)
        if (tl_json_get(g->given.codec, *key)) return true;
    return false;
}

/* Makes the original's chunk shapes soft constraints of the new array. */
static void inherit_layout(designing *g)
{
    const tl_original *source = &g->target->source;
    const tl_format *from = source->stored ? source->stored->format : NULL;
    tl_layout *layout = &g->schema.layout;
    tl_chunking *read = &layout->chunks[TL_READ_CHUNK], *write = &layout->chunks[TL_WRITE_CHUNK];
    layout->origin = layout->order = (tl_constraints){0};
    layout->rank = g->schema.rank;
    /* Chunks that a hash spreads over shards have the whole array as their write chunk. */
    bool hashed = from && from->spread;
    for (int d = 0; d < layout->rank; d++)
        hashed &= write->shape.integers[d] >= source->array->shape[d];
    for (int d = 0; d < layout->rank && source->is_selected; d++) {
        const int64_t whole = tl_max(source->array->shape[d], 1),
                      chunk = read->shape.integers[d] = tl_clamp(read->shape.integers[d], 1, whole);
        write->shape.integers[d] =
            tl_ceil_div(tl_min(write->shape.integers[d], whole), chunk) * chunk;
    }
    if (hashed || g->has_chunks || g->has_shards || g->wanted->unsharded ||
        (from && !from->spread && !source->stored->codec->inner) || !g->jobs->has_shards)
        *write = *read;
    const bool one_piece =
        from && !from->create &&
        (source->stored->codec->addressable || source->stored->codec->bytes > LARGEST_INHERITED);
    for (int role = 0; role < TL_CHUNK_ROLES; role++) {
        layout->chunks[role].shape.hard = 0;
        if (says_chunks(g) || one_piece) layout->chunks[role] = (tl_chunking){0};
    }
}

/* One number for all dimensions is cut down to each one's extent, unless it must divide the
 * extent that is given for a shard. */
static tl_code apply_extents(designing *g, tl_error *err)
{
    tl_constraints *read = &g->schema.layout.chunks[TL_READ_CHUNK].shape,
                   *write = &g->schema.layout.chunks[TL_WRITE_CHUNK].shape;
    if (g->has_shards && !g->jobs->has_shards)
        return tl_invalid(err, "The \"%s\" driver has no shards", g->format->name);
    for (int d = 0; d < g->schema.rank - g->has_origin; d++) {
        const int64_t whole = tl_max(g->target->source.array->shape[d], 1);
        int64_t chunk = g->chunks[d], shard = g->shards[d];
        if (chunk < 0 ||
            (chunk > whole && tl_json_is(g->wanted->chunks, TL_JSON_NUMBER) &&
             (shard <= 0 || tl_json_is(g->wanted->shards, TL_JSON_NUMBER) || shard % whole == 0)))
            chunk = whole;
        if (chunk) tl_constraints_demand(read, d, chunk);
        if (chunk && !g->has_shards) tl_constraints_demand(write, d, chunk);
        const int64_t unit = read->set & tl_bit(d) ? tl_max(read->integers[d], 1) : 1,
                      enough = tl_ceil_div(whole, unit) * unit;
        if (shard < 0 || (shard > whole && tl_json_is(g->wanted->shards, TL_JSON_NUMBER)))
            shard = enough;
        if (shard && chunk && shard % chunk)
            return tl_invalid(err,
                              "A shard's extent must be a multiple of a chunk's, but dimension %d "
                              "has %" PRId64 " and %" PRId64,
                              d, shard, chunk);
        if (shard || (chunk && g->has_shards))
            tl_constraints_demand(write, d, shard ? shard : chunk);
    }
    return TL_OK;
}

static tl_code choose_codec(designing *g, tl_error *err)
{
    const tl_wanted *wanted = g->wanted;
    const tl_original *source = &g->target->source;
    const tl_constraints *read = &g->schema.layout.chunks[TL_READ_CHUNK].shape,
                         *write = &g->schema.layout.chunks[TL_WRITE_CHUNK].shape;
    tl_new_chunks chunks = {.dtype = g->schema.dtype, .elements = 1, .are_sharded = g->has_shards};
    for (int d = 0; d < g->schema.rank; d++) {
        if (!(read->set & tl_bit(d))) continue;
        chunks.elements = tl_mul_saturated(chunks.elements, tl_max(read->integers[d], 1));
        chunks.are_sharded |= write->set & tl_bit(d) && read->integers[d] != write->integers[d];
    }
    chunks.are_the_same = source->is_whole && !says_chunks(g) && !g->has_chunks && !g->has_shards &&
                          !wanted->unsharded && g->schema.dtype == source->array->driver->dtype &&
                          !(g->jobs->says_shards && g->jobs->says_shards(g->spec->members));
    g->schema.codec = NULL;
    if (says_codec(g) && !wanted->codec && !wanted->compression.name) return TL_OK;
    return tl_target_codec(g->arena, g->jobs, source, wanted, chunks, &g->schema.codec,
                           &g->keeps_codec, err);
}

static void choose_domain(designing *g)
{
    const tl_original *source = &g->target->source;
    bool shifted = false;
    for (int d = 0; d < g->schema.rank; d++) {
        const tl_dim old = source->array->transform->dims[d];
        int64_t lower = 0;
        if (g->has_origin && d < g->schema.rank - 1)
            lower = tl_is_finite(g->given.domain[d].lower) ? g->given.domain[d].lower : old.lower;
        shifted |= old.lower && !g->has_origin;
        g->schema.domain[d] = (tl_dim){.lower = lower,
                                       .upper = tl_add_saturated(lower, tl_dim_size(old)),
                                       .implicit_upper = !g->has_origin,
                                       .label = old.label};
    }
    if (shifted && source->is_whole)
        tl_warn(g->arena, g->target->warnings, "The origin is lost: the copy starts at 0");
}

void tl_design_inherit(const tl_design *g, const char *member, const tl_json *from,
                       const char *const *keys)
{
    tl_json *object = tl_json_edit(g->arena, tl_json_get(g->members, member));
    for (; *keys; keys++)
        if (!tl_json_get(object, *keys))
            tl_json_set(g->arena, object, *keys, tl_json_get(from, *keys));
    if (tl_json_count(object)) tl_json_set(g->arena, g->members, member, object);
}

const tl_json *tl_design_labels(const tl_design *g)
{
    tl_json *labels = tl_json_array(g->arena);
    for (const tl_dim *dim = g->schema->domain; dim < g->schema->domain + g->schema->rank; dim++)
        if (*dim->label) tl_json_push(g->arena, labels, tl_json_string(g->arena, dim->label));
    return labels;
}

/* Carries over the fill value, units, names and attributes. */
static tl_code carry_over(designing *g, tl_error *err)
{
    tl_target *t = g->target;
    const tl_description *stored = t->source.stored;
    const tl_design design = {.arena = g->arena,
                              .target = t,
                              .members = g->spec->members,
                              .schema = &g->schema,
                              .given = &g->given,
                              .model =
                                  stored && stored->format == g->format ? stored->metadata : NULL,
                              .keeps_codec = g->keeps_codec};
    t->attributes = tl_json_edit(g->arena, t->source.attributes);
    TL_TRY(tl_target_carry_fill(&design, g->jobs, g->wanted->lossy, err));
    tl_target_carry_units(&design, g->format);
    if (g->jobs->complete) g->jobs->complete(&design);
    tl_warn_of_attributes(g->arena, g->format, t->attributes, t->warnings);
    return TL_OK;
}

static tl_code complete_spec(designing *g, tl_error *err)
{
    tl_schema *schema = &g->schema;
    TL_TRY(arrange(g, err));
    TL_TRY(tl_spec_get_schema(g->arena, g->spec, &g->given, err));
    TL_TRY(tl_array_get_schema(g->target->source.array, g->arena, schema, err));
    if (g->wanted->dtype || g->given.dtype)
        schema->dtype = g->wanted->dtype ? g->wanted->dtype : g->given.dtype;
    choose_domain(g);
    inherit_layout(g);
    TL_TRY(apply_extents(g, err));
    TL_TRY(choose_codec(g, err));
    TL_TRY(carry_over(g, err));
    if (g->given.fill) schema->fill = NULL;
    if (g->given.has_units) {
        schema->has_units = false;
        memset(schema->units, 0, sizeof schema->units);
    }
    TL_TRY(tl_arena_check(g->arena, TL_OK, err));
    return tl_spec_apply(g->arena, g->spec, NULL, schema, err);
}

/* Moves the original to the target's positions. */
static tl_code align(tl_arena *arena, tl_target *t, tl_error *err)
{
    const tl_transform *from = t->source.array->transform;
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    for (int d = 0; d < from->input_rank; d++) {
        dims[d] = t->array->transform->dims[d];
        dims[d].implicit_lower = dims[d].implicit_upper = false;
        if (tl_dim_size(dims[d]) != tl_dim_size(from->dims[d]))
            return tl_invalid(err, "The target's shape is not the source's");
        maps[d] = tl_map_strided(d, from->dims[d].lower - dims[d].lower, 1);
    }
    return tl_original_transform(arena, &t->source, from->input_rank, dims, maps, err);
}

static tl_code check_loss(const designing *g, tl_error *err)
{
    tl_arena *arena = g->arena;
    const tl_original *source = &g->target->source;
    const char *lossy = tl_summarize_codec(arena, g->target->description).lossy;
    if (!lossy) return TL_OK;
    if (!g->wanted->lossy)
        return tl_invalid(err, "The codec \"%s\" may change values. Use \"lossy\" to allow that",
                          lossy);
    /* Markers are lost anyway in a format without attributes. */
    if (tl_attributes_key(g->format) &&
        !tl_streq(lossy, tl_summarize_codec(arena, source->stored).lossy) &&
        (tl_original_has_markers(arena, source) || tl_original_marks_by_fill(arena, source)))
        return tl_invalid(err, "The codec \"%s\" may change the number that marks missing values",
                          lossy);
    tl_warn(arena, g->target->warnings, "The codec \"%s\" may have changed values", lossy);
    return TL_OK;
}

static tl_code design_array(tl_arena *arena, const tl_destination *place, const char *folder,
                            const tl_original *original, const tl_wanted *wanted, tl_target *out,
                            tl_error *err)
{
    designing g = {.arena = arena,
                   .format = place->format,
                   .jobs = place->jobs,
                   .wanted = wanted,
                   .target = out};
    const tl_kvstore *store;
    *out = (tl_target){.source = *original, .warnings = tl_json_array(arena)};
    out->source.attributes = tl_json_edit(arena, original->attributes);
    TL_TRY(tl_spec_parse(arena, place->spec, &g.spec, err));
    TL_TRY(tl_arena_check(arena, complete_spec(&g, err), err));
    TL_TRY(tl_subfolder(arena, place->stage, folder, &store, err));
    const unsigned mode = place->adds_scale ? TL_CREATE | TL_DEFER_METADATA : TL_ASSUME_METADATA,
                   defaults = g.jobs->spell_usual_codec && !wanted->has_first_defaults
                                  ? TL_OWN_DEFAULTS
                                  : 0;
    const tl_chunked_request request = {.format = place->format,
                                        .formats = tl_folder_formats,
                                        .spec = g.spec->members,
                                        .schema = &g.spec->schema,
                                        .kvstore = store,
                                        .context = place->context,
                                        .flags = TL_READ | TL_WRITE | mode | defaults};
    TL_TRY(tl_array_keep(arena, tl_chunked_open(&request, &out->array, err), &out->array, err));
    out->description = tl_chunked_current((tl_chunked *)out->array->driver);
    TL_TRY(tl_arena_adopt(arena, out->description, tl_description_release, err));
    out->metadata = g.jobs->spell_like
                        ? g.jobs->spell_like(arena, out->description, original->stored)
                        : out->description->stored;
    if (tl_array_rank(out->array) != tl_array_rank(out->source.array))
        return tl_invalid(err, "The target's rank is not the source's");
    TL_TRY(align(arena, out, err));
    out->can_move =
        out->source.is_whole && tl_same_encoding(arena, out->source.stored, out->description);
    return tl_arena_check(arena, out->can_move ? TL_OK : check_loss(&g, err), err);
}

/* Doubles a chunk along each dimension of space in turn. False if shards would gain little. */
static bool choose_shards(const tl_array *array, int64_t *chunk, int64_t *shard)
{
    enum { FEWEST_CHUNKS = 64, MOST_DOUBLINGS = 8 };
    const int rank = tl_array_rank(array);
    const tl_driver *driver = array->driver;
    int64_t count = 1, doublings = 0;
    for (int d = 0; d < rank; d++) {
        shard[d] = chunk[d] = driver->read_grid.dims[d].extent;
        if (!chunk[d] || driver->write_grid.dims[d].extent != chunk[d]) return false;
        count = tl_mul_saturated(count, tl_ceil_div(array->shape[d], chunk[d]));
    }
    for (int round = 0; round < MOST_DOUBLINGS * rank && doublings < MOST_DOUBLINGS; round++) {
        const int d = rank - 1 - round % rank;
        if (tl_axis_named(array->transform->dims[d].label) < 'x' || shard[d] >= array->shape[d] ||
            tl_product(rank, shard, driver->dtype->size) > LARGEST_INHERITED)
            continue;
        shard[d] *= 2;
        doublings++;
    }
    return count >= FEWEST_CHUNKS && doublings;
}

tl_code tl_target_design(tl_arena *arena, const tl_destination *place, const char *folder,
                         const tl_original *original, const tl_wanted *wanted, tl_target *out,
                         tl_error *err)
{
    int64_t chunk[TL_MAX_RANK], shard[TL_MAX_RANK];
    TL_TRY(design_array(arena, place, folder, original, wanted, out, err));
    if (!wanted->gathers_chunks || wanted->shards || wanted->unsharded ||
        !place->jobs->has_shards || tl_json_count(tl_json_get(place->spec, "metadata")) ||
        !choose_shards(out->array, chunk, shard))
        return TL_OK;
    tl_wanted sharded = *wanted;
    sharded.chunks = tl_json_ints(arena, tl_array_rank(out->array), chunk);
    sharded.shards = tl_json_ints(arena, tl_array_rank(out->array), shard);
    return design_array(arena, place, folder, original, &sharded, out, err);
}

static bool has_name(const tl_original *o, const char *name, tl_guess *guess)
{
    for (int d = 0; d < tl_array_rank(o->array); d++) {
        const char *label =
            o->names ? tl_json_at(o->names, (size_t)d)->text : o->array->transform->dims[d].label;
        if (*label) tl_guess_offer(guess, label);
        if (tl_streq(label, name)) return true;
    }
    return false;
}

tl_code tl_target_check_extents(const char *name, const tl_json *value,
                                const tl_original *const *originals, size_t count,
                                const tl_format *format, tl_error *err)
{
    const bool selects = tl_streq(name, "select"), is_volume = format->collection && !selects;
    if (tl_json_is(value, TL_JSON_ARRAY) && count) {
        size_t rank = 0;
        for (size_t i = 0; i < count; i++) {
            rank = (size_t)tl_array_rank(originals[i]->array);
            if (value->length == rank || (selects && value->length < rank)) return TL_OK;
        }
        if (is_volume && value->length == 4) return TL_OK;
        return tl_invalid(err, "The option \"%s\" has %zu dimensions, but the source has %zu", name,
                          value->length, rank);
    }
    for (size_t k = 0; tl_json_is(value, TL_JSON_OBJECT) && k < value->length; k++) {
        tl_guess guess = {.typed = tl_json_key(value, k)};
        bool found = false;
        for (size_t i = 0; i < count && !found; i++)
            found = has_name(originals[i], guess.typed, &guess);
        if (!found)
            return tl_invalid(err, "The option \"%s\" names \"%s\", which is no dimension%s", name,
                              guess.typed, tl_guess_hint(&guess).text);
    }
    return TL_OK;
}

tl_code tl_target_join(tl_arena *arena, const tl_target *scale, const tl_json **info, tl_error *err)
{
    const tl_json *before = *info;
    tl_json *spec = tl_json_edit(arena, scale->description->spec);
    const tl_collection_ops *collection = scale->description->format->collection;
    tl_json_set(arena, spec, collection->index_member, NULL);
    *info = scale->metadata;
    return tl_arena_check(arena, collection->append(arena, before, spec, info, err), err);
}

static tl_code publish(tl_arena *arena, const tl_destination *place, const char *folder,
                       const tl_json *metadata, const tl_json *attributes, tl_error *err)
{
    const tl_format *format = place->format;
    const char *key = metadata ? format->metadata_key : format->group_key;
    tl_json *value =
        tl_json_edit(arena, metadata ? metadata : tl_json_literal(arena, format->group_metadata));
    const tl_kvstore *store;
    tl_generation result;
    TL_TRY(tl_subfolder(arena, place->stage, folder, &store, err));
    if (tl_json_count(attributes) && format->attributes_key) {
        TL_TRY(tl_kv_put_json(store, format->attributes_key, attributes, NULL, &result, err));
    } else if (tl_json_count(attributes) && format->attributes_member) {
        tl_json *all = tl_json_edit(arena, tl_json_get(value, format->attributes_member));
        tl_json_set_defaults(arena, all, attributes);
        tl_json_set(arena, value, format->attributes_member, all);
    } else if (format->reserved) {
        TL_TRY(tl_attributes_in(arena, format, attributes, &attributes, err));
        tl_json_set_defaults(arena, value, attributes);
    }
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    return tl_kv_put_json(store, key, value, NULL, &result, err);
}

tl_code tl_node_publish(const tl_destination *place, const char *folder, const tl_json *metadata,
                        const tl_json *attributes, tl_error *err)
{
    tl_arena arena = {0};
    return tl_arena_finish(&arena, publish(&arena, place, folder, metadata, attributes, err), err);
}

tl_code tl_target_publish(const tl_destination *place, const char *folder, const tl_target *target,
                          tl_error *err)
{
    return place->adds_scale
               ? tl_chunked_publish((tl_chunked *)target->array->driver, err)
               : tl_node_publish(place, folder, target->metadata, target->attributes, err);
}
