/* Chunk keys, bounds and constraints that both versions of Zarr share. */
#include "formats/zarr/zarr.h"

static char *put_number(char *at, int64_t number)
{
    char digits[20];
    int count = 0;
    do digits[count++] = (char)('0' + number % 10);
    while (number /= 10);
    while (count) *at++ = digits[--count];
    return at;
}

/* The dimensions that a field adds have no place in keys. */
static int stored_rank(const tl_description *description)
{
    return tl_zarr_has_part(description->spec)
               ? (int)tl_json_count(tl_json_get(description->metadata, "shape"))
               : description->grid.rank;
}

static void spell_key(const tl_description *description, const int64_t *cell, char *key)
{
    char *at = stpcpy(key, description->prefix);
    for (int d = 0, rank = stored_rank(description); d < rank; d++) {
        if (at > key) *at++ = description->separator;
        at = put_number(at, cell[d]);
    }
    if (at == key) *at++ = '0';
    *at = '\0';
}

tl_code tl_zarr_locate(const tl_description *description, const int64_t *cell, tl_location *out,
                       tl_error *err)
{
    spell_key(description, cell, out->key);
    out->codec = description->codec;
    return TL_OK;
}

bool tl_zarr_cell_of(const tl_description *description, const char *key, int64_t *cell)
{
    const char *at = key;
    memset(cell, 0, (size_t)description->grid.rank * sizeof *cell);
    for (int d = 0, rank = stored_rank(description); d < rank; d++) {
        const tl_grid_dim *dim = &description->grid.dims[d];
        at += strcspn(at, "0123456789");
        for (; *at >= '0' && *at <= '9'; at++)
            if (!tl_affine(*at - '0', 10, cell[d], &cell[d])) return false;
        if (cell[d] > (dim->edges ? dim->cell_count - 2 : TL_INF / dim->extent)) return false;
    }
    char spelled[TL_MAX_CHUNK_KEY];
    spell_key(description, cell, spelled);
    return tl_streq(spelled, key);
}

bool tl_zarr_is_chunk_key(const char *key)
{
    const char *at = key + (*key == 'c' ? 1 : strspn(key, "0123456789"));
    while (at > key && (*at == '.' || *at == '/') && at[1] >= '0' && at[1] <= '9')
        at += 1 + strspn(at + 1, "0123456789");
    return at > key && !*at;
}

const tl_json *tl_zarr_resize(tl_arena *arena, const tl_json *stored, int rank,
                              const int64_t *shape)
{
    tl_json *resized = tl_json_edit(arena, stored);
    rank = (int)tl_min(rank, (int64_t)tl_json_count(tl_json_get(stored, "shape")));
    tl_json_set(arena, resized, "shape", tl_json_ints(arena, rank, shape));
    return resized;
}

tl_code tl_zarr_extents(const tl_json *object, const char *key, int64_t min, int *rank,
                        int64_t *out, tl_error *err)
{
    const tl_json *list = tl_json_get(object, key);
    return list ? tl_json_in(key, tl_json_need_ints(list, min, TL_INF - 1, rank, out, err), err)
                : TL_OK;
}

tl_code tl_zarr_constrain_domain(tl_schema *schema, const int64_t *shape, const tl_json *labels,
                                 tl_error *err)
{
    const int rank = schema->rank;
    if (rank < 0) return TL_OK;
    TL_TRY(tl_schema_set_layout(
        schema, &(tl_layout){.rank = rank, .origin = tl_constraints_hard(rank, NULL)}, err));
    if (!shape && !labels && !schema->has_domain) return TL_OK;
    tl_dim dims[TL_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        const char *label = tl_json_str(tl_json_at(labels, (size_t)d));
        dims[d] = (tl_dim){.upper = shape ? shape[d] : TL_NO_UPPER,
                           .implicit_upper = true,
                           .label = label ? label : ""};
    }
    /* Zarr allows a name twice, but labels must be unique. Such an array has none. */
    if (tl_check_labels(rank, dims, NULL))
        for (int d = 0; d < rank; d++) dims[d].label = "";
    TL_TRY(tl_schema_set_domain(schema, rank, dims, err));
    for (int d = 0; d < rank; d++) schema->domain[d].implicit_upper = true;
    return TL_OK;
}

tl_code tl_zarr_match_members(tl_arena *arena, const tl_description *description,
                              const tl_json *metadata, const char *const *except, tl_error *err)
{
    tl_json_index stored = {.of = description->metadata};
    tl_code rc = TL_OK;
    for (size_t i = 0; i < tl_json_count(metadata) && !rc; i++) {
        const char *key = tl_json_key(metadata, i);
        const tl_json *have = tl_json_lookup(&stored, metadata->items[i].key),
                      *wanted = tl_json_at(metadata, i), *both;
        if (tl_name_index(except, key) >= 0) continue;
        if (tl_json_unify(arena, have, wanted, &both, NULL) || !tl_json_equal(both, have))
            rc = tl_invalid(err, "Expected \"%s\" of %s but received: %s", key,
                            tl_json_show(wanted).text, tl_json_show(have).text);
    }
    tl_json_index_clear(&stored);
    return rc;
}

const tl_dtype *tl_zarr_vlen_type(const char *codec)
{
    return tl_streq(codec, "vlen-utf8")    ? tl_dtype_find("ustring")
           : tl_streq(codec, "vlen-bytes") ? tl_dtype_find("string")
                                           : NULL;
}

const char *tl_zarr_vlen_codec(const tl_dtype *dtype)
{
    return dtype->kind == TL_KIND_USTRING ? "vlen-utf8" : "vlen-bytes";
}

const tl_json *tl_zarr_units(tl_arena *arena, const tl_schema *schema)
{
    tl_json *units = tl_json_array(arena);
    bool any = false;
    for (int d = 0; d < schema->rank; d++) {
        const tl_unit unit = schema->units[d];
        any |= unit.base != NULL;
        tl_json_push(arena, units,
                     unit.base ? tl_json_string(arena, tl_unit_text(arena, unit)) : &tl_json_null);
    }
    return any ? units : NULL;
}
