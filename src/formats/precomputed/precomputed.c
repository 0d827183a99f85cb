/* Neuroglancer's precomputed volumes: where the chunks of one scale are. */
#include "formats/precomputed/precomputed.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct detail {
    tl_scale scale;
    tl_volume volume;
    tl_region region; /* Only for a sharded scale. */
    bool shards_are_boxes;
    tl_alternatives alternatives; /* Only for a scale that is not sharded. */
    char folder[TL_MAX_SCALE_FOLDER];
} detail;

static tl_code constrain(tl_arena *arena, const tl_json *spec, tl_schema *schema, tl_error *err)
{
    tl_scale s;
    TL_TRY(tl_scale_of_spec(arena, spec, &s, err));
    return tl_scale_constrain(arena, &s, schema, err);
}

static tl_code describe_chunks(tl_description *d, detail *x, tl_error *err)
{
    static const char zero[TL_MAX_SCALAR];
    const tl_scale *s = &x->scale;
    const tl_codec like = {.dtype = s->dtype,
                           .fill = zero,
                           .rank = TL_VOXEL_RANK,
                           .shape = {s->chunk[0], s->chunk[1], s->chunk[2], s->channels},
                           .order = {3, 2, 1, 0}};
    x->volume.sharding = s->sharding;
    x->volume.sharding.cells = x->volume.cells;
    tl_encoding encoding = s->encoding;
    encoding.is_gzipped = s->sharded && s->sharding.gzip_data;
    TL_TRY(tl_volume_init(&x->volume, &d->arena, s->size, &like, &encoding, err));
    d->codec = x->volume.codecs[0];
    if (s->sharded) {
        if (tl_morton_bits(x->volume.cells) > 64)
            return tl_invalid(err, "A grid of %s chunks is too large for the sharded format",
                              tl_show_shape(TL_SPACE, x->volume.cells).text);
        int64_t shape[TL_SPACE];
        x->shards_are_boxes = tl_scale_region(s, shape);
        tl_region_init(&x->region, &x->volume, shape);
        d->codec = &x->region.base;
    } else {
        x->alternatives = (tl_alternatives){
            .list = tl_cloudvolume_suffixes, .description = d, .limit = x->volume.limit};
        d->alternatives = &x->alternatives;
    }
    tl_grid_regular(&d->grid, TL_VOXEL_RANK, d->codec->shape);
    for (int i = 0; i < TL_SPACE; i++) d->grid.dims[i].origin = s->offset[i];
    return TL_OK;
}

static tl_code describe(tl_description *d, tl_error *err)
{
    tl_arena *arena = &d->arena;
    detail *x = tl_arena_zeroed(arena, sizeof *x);
    if (!x) return tl_no_memory(err);
    tl_scale *s = &x->scale;
    int64_t index = 0;
    tl_json_to_int(tl_json_get(d->spec, "scale_index"), &index);
    const tl_json *chunk_size = tl_json_get(tl_json_get(d->spec, "scale_metadata"), "chunk_size");
    TL_TRY(
        tl_arena_check(arena, tl_scale_of_info(arena, d->stored, index, chunk_size, s, err), err));
    TL_TRY(tl_scale_folder(tl_json_get_str(s->scale, "key"), x->folder, err));
    TL_TRY(describe_chunks(d, x, err));
    tl_json *members = tl_json_object(arena);
    tl_json_set(arena, members, "multiscale_metadata", s->multiscale);
    tl_json_set(arena, members, "scale_metadata", s->scale);
    d->metadata = members;
    d->detail = x;
    d->sharding = tl_json_get(s->scale, "sharding");
    d->prefix = x->folder;
    return tl_scale_constrain(arena, s, &d->schema, err);
}

static tl_code match_members(const tl_json *have, const tl_json *wanted, tl_error *err)
{
    for (size_t i = 0; i < tl_json_count(wanted); i++) {
        const tl_json *found = tl_json_get(have, tl_json_key(wanted, i));
        if (!tl_json_equal(found, tl_json_at(wanted, i)))
            return tl_invalid(err, "Expected \"%s\" of %s but received: %s", tl_json_key(wanted, i),
                              tl_json_show(tl_json_at(wanted, i)).text,
                              tl_json_show(found ? found : &tl_json_null).text);
    }
    return TL_OK;
}

static tl_code match(tl_arena *arena, const tl_description *description, const tl_json *spec,
                     const tl_json *codec, tl_error *err)
{
    const tl_scale *have = &((const detail *)description->detail)->scale;
    tl_scale wanted;
    TL_TRY(tl_scale_of_spec(arena, spec, &wanted, err));
    TL_TRY(match_members(have->multiscale, wanted.multiscale, err));
    TL_TRY(match_members(have->scale, wanted.scale, err));
    return match_members(description->schema.codec, codec, err);
}

/* "0-64_0-64_128-150". */
static void spell_key(const detail *x, const int64_t *cell, char *key)
{
    const tl_scale *s = &x->scale;
    char *at = stpcpy(key, x->folder);
    for (int d = 0; d < TL_SPACE; d++) {
        const int64_t start = cell[d] * s->chunk[d];
        at += snprintf(at, 48, "%s%" PRId64 "-%" PRId64, d ? "_" : "", s->offset[d] + start,
                       s->offset[d] + tl_min(start + s->chunk[d], s->size[d]));
    }
}

static tl_code locate(const tl_description *description, const int64_t *cell, tl_location *out,
                      tl_error *err)
{
    const detail *x = description->detail;
    if (x->scale.sharded) return tl_fail(err, TL_INTERNAL, "A sharded scale has only spread cells");
    spell_key(x, cell, out->key);
    out->codec = tl_volume_codec(&x->volume, cell);
    out->alternatives = description->alternatives;
    return TL_OK;
}

typedef struct shards {
    tl_spread base;
    const detail *detail;
    tl_shard_plan plan;
} shards;

static tl_code locate_shard(const tl_spread *base, int64_t index, tl_location *out, tl_error *err)
{
    const shards *self = (const shards *)base;
    const tl_sharding *sharding = &self->detail->volume.sharding;
    uint64_t shard;
    TL_TRY(tl_shard_plan_part(&self->plan, index, &out->arena, &shard, &out->codec, err));
    stpcpy(stpcpy(out->key, self->detail->folder), tl_shard_name_of(sharding, shard).text);
    out->head_size = tl_shard_head_size(sharding);
    return TL_OK;
}

static tl_code spread(const tl_description *description, const int64_t *cell,
                      const tl_selection *selection, tl_arena *arena, const tl_spread **out,
                      tl_error *err)
{
    const detail *x = description->detail;
    if (!x->scale.sharded) return TL_OK;
    shards *self = tl_arena_array(arena, 1, sizeof *self);
    if (!self) return tl_no_memory(err);
    TL_TRY(tl_shard_plan_init(&self->plan, arena, &x->region, cell, selection, err));
    self->base = (tl_spread){self->plan.shard_count, locate_shard};
    self->detail = x;
    *out = &self->base;
    return TL_OK;
}

static bool cell_of_shard(const detail *x, const char *name, int64_t *cell)
{
    const tl_sharding *sharding = &x->volume.sharding;
    const int within = sharding->preshift_bits + sharding->minishard_bits;
    uint64_t shard;
    if (!tl_shard_named(sharding, name, &shard)) return false;
    if (!x->shards_are_boxes || within >= 64) return true;
    tl_morton_cell(x->volume.cells, shard << within, cell);
    for (int d = 0; d < TL_SPACE; d++) {
        if (cell[d] >= x->volume.cells[d]) return false;
        cell[d] /= x->region.cells[d];
    }
    return true;
}

static bool cell_of(const tl_description *description, const char *key, int64_t *cell)
{
    const detail *x = description->detail;
    const tl_scale *s = &x->scale;
    memset(cell, 0, TL_VOXEL_RANK * sizeof *cell);
    if (!tl_starts_with(key, x->folder)) return false;
    const char *at = key + strlen(x->folder);
    if (s->sharded) return cell_of_shard(x, at, cell);
    for (int d = 0; d < TL_SPACE; d++) {
        const int64_t start = strtoll(at, NULL, 10);
        if (start < s->offset[d] || start >= s->offset[d] + s->size[d]) return false;
        cell[d] = (start - s->offset[d]) / s->chunk[d];
        at += strcspn(at, "_");
        at += *at == '_';
    }
    char spelled[TL_MAX_CHUNK_KEY];
    spell_key(x, cell, spelled);
    return tl_starts_with(key, spelled) && tl_is_chunk_suffix(key + strlen(spelled));
}

static bool is_chunk_key(const char *key)
{
    const char *slash = strchr(key, '/');
    return slash && tl_is_scale_file(slash + 1);
}

const tl_format tl_precomputed = {
    .name = "neuroglancer_precomputed",
    .scheme = "neuroglancer-precomputed",
    .short_name = "precomputed",
    .suffixes = TL_NAMES(".precomputed"),
    .is_safe = true,
    .metadata_key = "info",
    .members = TL_NAMES("scale_index", "multiscale_metadata", "scale_metadata"),
    .defaults = "{}",
    .changing = TL_NAMES("multiscale_metadata"),
    .fills_with_zero = true,
    .only_unit = "nm",
    .collection = &tl_scales,
    .normalize = tl_precomputed_normalize,
    .normalize_codec = tl_precomputed_normalize_codec,
    .constrain = constrain,
    .create = tl_precomputed_create,
    .describe = describe,
    .match = match,
    .locate = locate,
    .spread = spread,
    .cell_of = cell_of,
    .is_chunk_key = is_chunk_key,
};
