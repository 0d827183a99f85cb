/* Finds values in Neuroglancer's shards. */
#include "formats/precomputed/hashed_shard.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/precomputed/volume.h"

enum { ENTRY_BYTES = 24 };

static const char type_name[] = "neuroglancer_uint64_sharded_v1";
static const char *const hashes[] = {"identity", "murmurhash3_x86_128", NULL};
static const char *const encodings[] = {"raw", "gzip", NULL};

tl_code tl_sharding_from_json(const tl_json *json, bool stored, tl_sharding *out, tl_error *err)
{
    const char *const *members = TL_NAMES("data_encoding", "minishard_index_encoding", "@type",
                                          "hash", "preshift_bits", "minishard_bits", "shard_bits");
    if (!stored) TL_TRY(tl_json_check_members(json, members, err));
    TL_TRY(tl_json_require(json, members + 2, err));
    int type, hash = 0, index = 0, data = 0;
    int64_t preshift = 0, minishard = 0, shard = 0;
    TL_TRY(tl_json_member_choice(json, "@type", TL_NAMES(type_name), &type, err));
    TL_TRY(tl_json_member_choice(json, "hash", hashes, &hash, err));
    TL_TRY(tl_json_member_choice(json, "minishard_index_encoding", encodings, &index, err));
    TL_TRY(tl_json_member_choice(json, "data_encoding", encodings, &data, err));
    TL_TRY(tl_json_member_int(json, "preshift_bits", 0, 64, &preshift, err));
    TL_TRY(tl_json_member_int(json, "minishard_bits", 0, 32, &minishard, err));
    TL_TRY(tl_json_member_int(json, "shard_bits", 0, 64 - minishard, &shard, err));
    *out = (tl_sharding){.preshift_bits = (int)preshift,
                         .minishard_bits = (int)minishard,
                         .shard_bits = (int)shard,
                         .murmur = hash,
                         .gzip_index = index,
                         .gzip_data = data};
    return TL_OK;
}

const tl_json *tl_sharding_to_json(tl_arena *arena, const tl_sharding *s)
{
    tl_json *json = tl_json_object(arena);
    tl_json_set_str(arena, json, "@type", type_name);
    tl_json_set_str(arena, json, "data_encoding", encodings[s->gzip_data]);
    tl_json_set_str(arena, json, "hash", hashes[s->murmur]);
    tl_json_set(arena, json, "minishard_bits", tl_json_int(arena, s->minishard_bits));
    tl_json_set_str(arena, json, "minishard_index_encoding", encodings[s->gzip_index]);
    tl_json_set(arena, json, "preshift_bits", tl_json_int(arena, s->preshift_bits));
    tl_json_set(arena, json, "shard_bits", tl_json_int(arena, s->shard_bits));
    return json;
}

const tl_pipeline *tl_shard_pipeline(bool is_gzipped)
{
    static const tl_pipeline plain = {0},
                             gzipped = {.count = 1, .stages = {{.ops = &tl_gzip, .level = 6}}};
    return is_gzipped ? &gzipped : &plain;
}

static void blend(uint32_t lanes[static 4])
{
    lanes[0] += lanes[1] + lanes[2] + lanes[3];
    for (int i = 1; i < 4; i++) lanes[i] += lanes[0];
}

/* The low half of MurmurHash3_x86_128, for eight bytes and a seed of 0. */
static uint64_t murmur(uint64_t key)
{
    const uint32_t low = (uint32_t)key * 0x239b961bU, high = (uint32_t)(key >> 32) * 0xab0e9789U;
    uint32_t lanes[4] = {(low << 15 | low >> 17) * 0xab0e9789U ^ 8,
                         (high << 16 | high >> 16) * 0x38b34ae5U ^ 8, 8, 8};
    blend(lanes);
    for (int i = 0; i < 4; i++) {
        uint32_t x = (lanes[i] ^ lanes[i] >> 16) * 0x85ebca6bU;
        x = (x ^ x >> 13) * 0xc2b2ae35U;
        lanes[i] = x ^ x >> 16;
    }
    blend(lanes);
    return lanes[0] | (uint64_t)lanes[1] << 32;
}

static uint64_t low_bits(uint64_t value, int count)
{
    return count < 64 ? value & (((uint64_t)1 << count) - 1) : value;
}

uint64_t tl_sharding_bucket(const tl_sharding *s, uint64_t id)
{
    id = s->preshift_bits < 64 ? id >> s->preshift_bits : 0;
    return low_bits(s->murmur ? murmur(id) : id, s->minishard_bits + s->shard_bits);
}

tl_shard_name tl_shard_name_of(const tl_sharding *sharding, uint64_t shard)
{
    tl_shard_name name;
    snprintf(name.text, sizeof name.text, "%0*" PRIx64 ".shard",
             (int)tl_clamp((sharding->shard_bits + 3) / 4, 1, 16), shard);
    return name;
}

bool tl_shard_named(const tl_sharding *sharding, const char *name, uint64_t *shard)
{
    *shard = low_bits(strtoull(name, NULL, 16), sharding->shard_bits);
    return tl_streq(name, tl_shard_name_of(sharding, *shard).text);
}

static tl_code check_table(const tl_shard_file *file, tl_error *err)
{
    const int64_t size = tl_shard_table_size(file->layout);
    if (file->stored.size >= size) return TL_OK;
    return tl_undecodable(err,
                          "The shard is truncated: it holds %" PRId64 " bytes, but its table of "
                          "minishards alone needs %" PRId64,
                          file->stored.size, size);
}

tl_code tl_shard_table_load(const tl_shard_file *file, tl_scratch *space, const uint64_t **out,
                            tl_error *err)
{
    const int64_t size = tl_shard_table_size(file->layout);
    TL_TRY(check_table(file, err));
    TL_TRY(tl_limit_check(TL_LIMIT_SHARD_INDEX_BYTES, size, "The table of minishards", err));
    TL_TRY(tl_scratch_reserve(space, size, 0, err));
    *out = (const uint64_t *)(void *)space->data;
    return tl_object_read(file->stored.object, 0, size, space->data, err);
}

/* Turns a range that counts from the end of the table into one of the file. */
static tl_code locate_range(const tl_shard_file *file, uint64_t start, uint64_t size,
                            tl_inner_chunk *out, tl_error *err)
{
    const int64_t table = tl_shard_table_size(file->layout);
    const uint64_t room = (uint64_t)(file->stored.size - table);
    if (start > room || size > room - start)
        return tl_undecodable(err,
                              "It claims %" PRIu64 " bytes at offset %" PRIu64 " of %" PRIu64
                              ": the shard is damaged or truncated",
                              size, start, room);
    out->offset = table + (int64_t)start;
    out->size = (int64_t)size;
    return TL_OK;
}

static int compare_ids(const void *a, const void *b)
{
    const uint64_t x = ((const tl_inner_chunk *)a)->id, y = ((const tl_inner_chunk *)b)->id;
    return (x > y) - (x < y);
}

/* An index that is not compressed lies at any address within its shard. */
static uint64_t number_at(tl_bytes index, int64_t i)
{
    return tl_load_le32(index.data + 8 * i) | (uint64_t)tl_load_le32(index.data + 8 * i + 4) << 32;
}

/* The index has three rows: steps between ids, gaps between values, and sizes. Steps may wrap. */
static tl_code parse_index(const tl_shard_file *file, tl_bytes index, tl_minishard **out,
                           tl_error *err)
{
    const int64_t count = index.size / ENTRY_BYTES;
    if (index.size % ENTRY_BYTES)
        return tl_undecodable(err, "Its length of %" PRId64 " is no multiple of 24", index.size);
    tl_minishard *m = *out = malloc(sizeof *m + (size_t)count * sizeof *m->values);
    if (!m) return tl_no_memory(err);
    m->base.refs = 1;
    m->count = count;
    uint64_t id = 0, end = 0;
    bool sorted = true;
    for (int64_t i = 0; i < count; i++) {
        m->values[i].id = id += number_at(index, i);
        sorted &= i == 0 || id > m->values[i - 1].id;
        const uint64_t gap = number_at(index, count + i), size = number_at(index, 2 * count + i);
        TL_TRY(locate_range(file, end + gap, size, &m->values[i], err));
        end += gap + size;
    }
    if (!sorted) qsort(m->values, (size_t)count, sizeof *m->values, compare_ids);
    for (int64_t i = 1; !sorted && i < count; i++)
        if (m->values[i].id == m->values[i - 1].id)
            return tl_undecodable(err, "It lists chunk %" PRIu64 " twice", m->values[i].id);
    return TL_OK;
}

static tl_code read_index(const tl_shard_file *file, int64_t minishard, tl_scratch *space,
                          tl_minishard **out, tl_error *err)
{
    uint64_t ends[2];
    tl_inner_chunk range = {0};
    TL_TRY(tl_object_read(file->stored.object, 16 * minishard, sizeof ends, (char *)ends, err));
    if (ends[0] == ends[1]) return TL_OK;
    TL_TRY(locate_range(file, ends[0], ends[1] - ends[0], &range, err));
    TL_TRY(tl_limit_check(TL_LIMIT_SHARD_INDEX_BYTES, range.size, "A minishard's index", err));
    const tl_sharding *sharding = file->layout;
    tl_stored index = tl_inner_stored(file->stored, range);
    TL_TRY(sharding->gzip_index ? tl_stored_decompress(&index, &tl_gzip, INT64_MAX,
                                                       TL_LIMIT_SHARD_INDEX_BYTES, space, err)
                                : tl_stored_get(index, 0, index.size, space, &index.data, err));
    return parse_index(file, (tl_bytes){index.data, index.size}, out, err);
}

tl_code tl_minishard_load(const tl_shard_file *file, int64_t minishard, tl_minishard **out,
                          tl_error *err)
{
    *out = NULL;
    if (!file->stored.object) return TL_OK;
    TL_TRY(check_table(file, err));
    *out = tl_index_cache_get(file, minishard);
    if (*out) return TL_OK;
    tl_scratch space = {0};
    const tl_code rc = read_index(file, minishard, &space, out, err);
    tl_scratch_release(&space);
    if (!rc && *out)
        tl_index_cache_put(file, minishard, &(*out)->base, (*out)->count * ENTRY_BYTES);
    if (!rc) return TL_OK;
    tl_index_release(*out);
    *out = NULL;
    return rc == TL_FAILED_PRECONDITION
               ? tl_wrap(err, rc, "In the index of minishard %" PRId64, minishard)
               : rc;
}

tl_inner_chunk tl_minishard_find(const tl_minishard *minishard, uint64_t id)
{
    const tl_inner_chunk absent = {.id = id, .size = -1};
    const tl_inner_chunk *found =
        minishard ? bsearch(&absent, minishard->values, (size_t)minishard->count, sizeof absent,
                            compare_ids)
                  : NULL;
    return found ? *found : absent;
}

tl_code tl_hashed_find(const tl_shard_file *file, uint64_t id, tl_inner_chunk *out, tl_error *err)
{
    const uint64_t bucket = tl_sharding_bucket(file->layout, id);
    tl_minishard *index;
    TL_TRY(tl_minishard_load(file, tl_minishard_of(file->layout, bucket), &index, err));
    *out = tl_minishard_find(index, id);
    tl_index_release(index);
    return TL_OK;
}

/* A reader looks for a value only where its id says, so any other is lost. */
static bool belongs(const tl_sharding *sharding, uint64_t bucket, uint64_t id)
{
    return tl_sharding_bucket(sharding, id) == bucket &&
           (!sharding->cells || tl_is_morton_code(sharding->cells, id));
}

static tl_code list_bucket(const tl_shard_file *file, uint64_t bucket,
                           const tl_inner_lister *lister, tl_error *err)
{
    const int64_t minishard = tl_minishard_of(file->layout, bucket);
    tl_minishard *index;
    TL_TRY(tl_work_check(err));
    tl_code rc = TL_OK, damage = tl_minishard_load(file, minishard, &index, err);
    for (int64_t i = 0; !rc && index && i < index->count; i++) {
        const tl_inner_chunk value = index->values[i];
        if (belongs(file->layout, bucket, value.id))
            rc = lister->found(lister->arg, value, err);
        else if (lister->checks_ids)
            damage =
                tl_fail(err, TL_DATA_LOSS,
                        "Minishard %" PRId64 " lists chunk %" PRIu64 ", which cannot lie there",
                        minishard, value.id);
    }
    tl_index_release(index);
    if (rc || !damage) return rc;
    err->code = damage;
    return lister->damaged ? lister->damaged(lister->arg, err) : damage;
}

tl_code tl_hashed_list(const tl_shard_file *file, const tl_inner_lister *lister, tl_error *err)
{
    const tl_sharding *sharding = file->layout;
    const char *key = file->options->key, *slash = strrchr(key, '/');
    uint64_t shard;
    tl_shard_named(sharding, slash ? slash + 1 : key, &shard);
    tl_scratch space = {0};
    const uint64_t *table;
    tl_code rc = tl_shard_table_load(file, &space, &table, err);
    for (uint64_t m = 0; !rc && m < (uint64_t)tl_minishard_count(sharding); m++)
        if (table[2 * m] != table[2 * m + 1])
            rc = list_bucket(file, shard << sharding->minishard_bits | m, lister, err);
    tl_scratch_release(&space);
    return rc;
}
