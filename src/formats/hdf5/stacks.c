/* Joins the datasets of each level of an image into one array, and opens each when it is read. */
#include "formats/hdf5/stacks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "array/image/ome.h"
#include "dtype/scalar.h"
#include "formats/derived.h"
#include "platform/lock.h"

/* The description's `detail`. */
typedef struct stacked_level {
    tl_hdf5_stacks *stacks;
    const tl_hdf5_stack *stack;
    const tl_kvstore *store; /* The container's. */
    int index;
    const tl_description *model; /* The first of its datasets. The others must be like it. */
    tl_table datasets;           /* Those that are open, by time and channel. Under its lock. */
} stacked_level;

typedef struct dataset {
    tl_arena arena;
    tl_description *description; /* NULL for one that is absent. */
    const tl_referenced_file *file;
} dataset;

static void release_stacks(void *arg)
{
    tl_hdf5_stacks *stacks = arg;
    if (!tl_unref(&stacks->refs)) return;
    tl_table_clear(&stacks->absent, NULL);
    tl_arena_free(&stacks->arena);
    free(stacks);
}

static tl_code create_stacks(tl_container *container, tl_hdf5_stacks **out, tl_error *err)
{
    if (!(*out = malloc(sizeof **out))) return tl_no_memory(err);
    **out = (tl_hdf5_stacks){.refs = 1};
    TL_TRY(tl_arena_adopt(&container->arena, *out, release_stacks, err));
    return tl_kvstore_keep(&(*out)->arena, container->store, err);
}

tl_code tl_hdf5_stacks_parse(tl_container *container, tl_object *file, tl_hdf5_stacks_reader fill,
                             tl_error *err)
{
    tl_hdf5_stacks *stacks;
    TL_TRY(create_stacks(container, &stacks, err));
    tl_arena scratch = {0};
    tl_hdf5_reader r = {.arena = &scratch, .err = err};
    const tl_code rc = tl_hdf5_reader_finish(&r, fill(&r, container->store, file, stacks));
    TL_TRY(tl_arena_finish(&scratch, tl_arena_check(&stacks->arena, rc, err), err));
    container->state = stacks;
    return TL_OK;
}

tl_code tl_hdf5_stacks_reach(tl_hdf5_reader *r, const tl_hdf5_stacks *stacks, const char *path,
                             const tl_hdf5_node **node, tl_hdf5_object *object)
{
    *object = (tl_hdf5_object){0};
    if (r->file != stacks->file) TL_TRY(tl_hdf5_reader_finish(r, TL_OK));
    r->file = stacks->file;
    TL_TRY(tl_arena_check(r->arena, tl_hdf5_resolve(r, path, node), r->err));
    return *node ? tl_hdf5_object_read(r, (*node)->address, object) : TL_OK;
}

tl_code tl_hdf5_stack_levels(tl_arena *arena, tl_image *image, int count, tl_image_level **out,
                             tl_error *err)
{
    image->levels = *out = tl_arena_zeroed(arena, (size_t)count * sizeof **out);
    if (!*out) return tl_no_memory(err);
    image->level_count = count;
    for (int i = 0; i < count; i++) {
        (*out)[i].path = tl_arena_printf(arena, "%d", i);
        for (int d = 0; d < TL_MAX_AXES; d++) (*out)[i].factors[d] = 1;
    }
    return TL_OK;
}

int tl_hdf5_numbers_in(const char *text, int most, double *out)
{
    int count = 0;
    for (char *end; text && count < most; text = end) {
        text += strspn(text, " \t\r\n");
        const double value = tl_parse_double(text, &end);
        if (end == text || !isfinite(value)) break;
        out[count++] = value;
    }
    return count;
}

/* ---- Members ---- */

/* Takes a name from the start of a path. -1 unless it is a number below `count`. */
static int64_t take_number(const char **path, size_t count)
{
    const size_t length = strspn(*path, "0123456789");
    const char *start = *path, *end = start + length;
    if (!length || length > 9 || (*start == '0' && length > 1) || (*end && *end != '/')) return -1;
    *path = end + (*end == '/');
    const int64_t number = strtoll(start, NULL, 10);
    return (size_t)number < count ? number : -1;
}

/* The image in which a path lies, or NULL. It leaves the rest of the path. */
static const tl_hdf5_stack *take_image(const tl_hdf5_stacks *stacks, const char **path)
{
    const int64_t index = stacks->count == 1 ? 0 : take_number(path, stacks->count);
    return index < 0 ? NULL : &stacks->images[index];
}

tl_code tl_hdf5_stacks_list(const tl_container *container, tl_arena *arena, const char *folder,
                            tl_key_list *out, tl_error *err)
{
    const tl_hdf5_stacks *stacks = container->state;
    const tl_hdf5_stack *stack = take_image(stacks, &folder);
    const size_t count = *folder ? 0 : stack ? (size_t)stack->image.level_count : stacks->count;
    const char **names = tl_arena_array(arena, count + 1, sizeof *names);
    if (!names) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++)
        names[i] = tl_arena_printf(arena, "%zu%s", i, stack ? "" : "/");
    qsort((void *)names, count, sizeof *names, tl_compare_names);
    *out = (tl_key_list){.count = count, .keys = names};
    return tl_arena_check(arena, TL_OK, err);
}

/* The window of a channel may depend on the type, which only a dataset tells. */
tl_code tl_hdf5_stacks_attributes(const tl_container *container, tl_arena *arena, const char *path,
                                  const tl_json **out, tl_error *err)
{
    const char *rest = path;
    const tl_hdf5_stack *stack = take_image(container->state, &rest);
    tl_container_member first = {0};
    if (!*rest && !stack) *out = tl_ome_series_attributes(arena, TL_OME_0_5);
    if (*rest && stack) *out = tl_channel_attributes(arena, &stack->image);
    if (*rest || !stack) return TL_OK;
    TL_TRY(tl_description_blank(arena, container->format, NULL, &first.description, err));
    const char *slash = *path && !tl_ends_with(path, "/") ? "/" : "";
    TL_TRY(tl_arena_check(
        arena,
        tl_hdf5_stacks_find(container, tl_arena_printf(arena, "%s%s0", path, slash), &first, err),
        err));
    tl_image image = stack->image;
    image.dtype = first.description->schema.dtype;
    tl_json *all = tl_json_edit(arena, tl_ome_attributes(arena, &image, TL_OME_0_5));
    tl_json_set_defaults(arena, all, stack->attributes);
    *out = all;
    return tl_arena_check(arena, TL_OK, err);
}

/* ---- Datasets ---- */

static void free_dataset(void *arg)
{
    if (!arg) return;
    tl_arena_free(&((dataset *)arg)->arena);
    free(arg);
}

static tl_code check_dataset(const stacked_level *level, const tl_description *d, tl_error *err)
{
    const tl_description *model = level->model ? level->model : d;
    const int64_t *shape = level->stack->shapes ? level->stack->shapes[level->index] : NULL;
    if (d->schema.rank != TL_STACK_SPACE || d->codec->dtype->kind > TL_KIND_FLOAT)
        return tl_undecodable(err, "It is no volume of numbers");
    bool fits = d->codec->dtype == model->codec->dtype;
    for (int i = 0; i < TL_STACK_SPACE; i++) {
        const int64_t extent = d->schema.domain[i].upper;
        fits &= d->codec->shape[i] == model->codec->shape[i] &&
                (shape ? extent >= shape[i] : extent == model->schema.domain[i].upper);
    }
    return fits ? TL_OK
                : tl_undecodable(err, "Its type, shape or chunks are not those of its level");
}

static tl_code describe_dataset(tl_hdf5_reader *r, const stacked_level *level, const int64_t *cell,
                                dataset *out)
{
    const tl_hdf5_stack *stack = level->stack;
    const int64_t id[] = {stack->times ? stack->times[cell[0]] : cell[0],
                          stack->channels ? stack->channels[cell[1]] : cell[1]};
    const char *path = level->stacks->path_of(r->arena, level->index, id[0], id[1]);
    const tl_hdf5_node *node;
    tl_hdf5_object object;
    if (tl_table_find(&level->stacks->absent, id, sizeof id)) return TL_OK;
    tl_code rc = tl_hdf5_stacks_reach(r, level->stacks, path, &node, &object);
    if (!rc && (!node || !tl_hdf5_is_dataset(&object.header)))
        return tl_fail(r->err, TL_DATA_LOSS, "It lacks the dataset \"%s\"", path);
    if (!rc) rc = tl_description_blank(&out->arena, NULL, NULL, &out->description, r->err);
    if (!rc) rc = tl_hdf5_describe(r, node, &object, out->description);
    if (!rc) rc = check_dataset(level, out->description, r->err);
    if (!rc) out->file = &node->file->stored;
    return rc ? tl_wrap(r->err, rc, "In \"%s\"", path) : TL_OK;
}

/* `cell` starts with the positions of the time and the channel. The level holds the result. */
static tl_code open_dataset(stacked_level *level, const int64_t *cell, const dataset **out,
                            tl_error *err)
{
    const size_t key_size = TL_STACK_Z * sizeof *cell;
    tl_lock(level);
    tl_entry *entry = tl_table_find(&level->datasets, cell, key_size);
    *out = entry ? entry->value : NULL;
    tl_unlock(level);
    if (*out) return TL_OK;
    dataset *opened = calloc(1, sizeof *opened);
    if (!opened) return tl_no_memory(err);
    tl_arena scratch = {0};
    tl_hdf5_reader r = {.arena = &scratch, .err = err};
    tl_code rc = describe_dataset(&r, level, cell, opened);
    rc = tl_arena_finish(&scratch, tl_hdf5_reader_finish(&r, rc), err);
    if (!rc && opened->description) rc = tl_arena_check(&opened->description->arena, TL_OK, err);
    tl_lock(level);
    entry = rc ? NULL : tl_table_insert(&level->datasets, cell, key_size);
    if (entry && !entry->value) {
        entry->value = opened;
        opened = NULL;
    }
    if (entry) *out = entry->value;
    tl_unlock(level);
    free_dataset(opened);
    return rc || entry ? rc : tl_no_memory(err);
}

/* ---- Chunks ---- */

/* A dataset's chunk with two more dimensions before its own. */
typedef struct stacked_codec {
    tl_codec base;
    const tl_codec *wrapped;
    tl_reference elsewhere; /* Without a file, the chunk lies in the array's own. */
} stacked_codec;

static tl_code read_stacked(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                            const tl_selection *selection, char *buffer, tl_error *err)
{
    const stacked_codec *self = (const stacked_codec *)base;
    tl_map maps[TL_STACK_SPACE];
    for (int d = 0; d < TL_STACK_SPACE; d++) maps[d] = tl_map_strided(TL_STACK_Z + d, 0, 1);
    const tl_transform to_space = {
        .refs = 1, .input_rank = TL_MAX_AXES, .output_rank = TL_STACK_SPACE, .maps = maps};
    tl_arena arena = {0};
    tl_object *object = NULL;
    tl_selection inner;
    tl_code rc = tl_selection_map(selection, &to_space, &arena, &inner, err);
    if (!rc && self->elsewhere.file) {
        const tl_access all = {.size = self->elsewhere.size};
        rc = tl_reference_open(&self->elsewhere, base->addressable ? TL_ACCESS_NOTHING : all,
                               &object, err);
        stored = (tl_stored){.object = object, .size = all.size};
    }
    if (!rc) rc = tl_codec_read(self->wrapped, options, stored, &inner, buffer, err);
    tl_object_release(object);
    return tl_arena_finish(&arena, rc, err);
}

static stacked_codec *stack_codec(tl_arena *arena, const tl_codec *wrapped, const tl_dtype *dtype)
{
    static const tl_codec_ops ops = {.read = read_stacked,
                                     .is_scattered = tl_codec_never_scattered};
    stacked_codec *self = tl_arena_array(arena, 1, sizeof *self);
    if (!self) return NULL;
    *self = (stacked_codec){.base = *wrapped, .wrapped = wrapped};
    self->base.ops = &ops;
    self->base.dtype = dtype;
    self->base.rank = TL_MAX_AXES;
    self->base.inner = NULL;
    self->base.leaf = &self->base;
    for (int d = 0; d < TL_MAX_AXES; d++) {
        self->base.shape[d] = d < TL_STACK_Z ? 1 : wrapped->shape[d - TL_STACK_Z];
        self->base.order[d] = d;
    }
    return self;
}

tl_code tl_hdf5_stacks_locate(const tl_description *description, const int64_t *cell,
                              tl_location *out, tl_error *err)
{
    stacked_level *level = (stacked_level *)description->detail;
    const dataset *d;
    TL_TRY(open_dataset(level, cell, &d, err));
    out->codec = description->codec;
    out->is_range = true;
    out->offset = out->size = 0;
    if (!d->description) return TL_OK;
    TL_TRY(tl_hdf5_locate(d->description, cell + TL_STACK_Z, out, err));
    stacked_codec *codec = stack_codec(&out->arena, out->codec, description->codec->dtype);
    if (!codec) return tl_no_memory(err);
    out->codec = &codec->base;
    if (d->file->store == level->store) return TL_OK;
    /* One byte of the array's own file stands for the chunk, which shows that it is unchanged. */
    if (out->size)
        codec->elsewhere =
            (tl_reference){.file = d->file, .offset = out->offset, .size = out->size};
    out->size = out->size != 0;
    out->offset = out->object_size = 0;
    return TL_OK;
}

/* ---- Levels ---- */

static void clear_level(void *arg)
{
    stacked_level *level = arg;
    tl_table_clear(&level->datasets, free_dataset);
    release_stacks(level->stacks);
}

static tl_code find_model(stacked_level *level, tl_error *err)
{
    const tl_hdf5_stack *stack = level->stack;
    int64_t cell[TL_STACK_Z];
    for (cell[0] = 0; cell[0] < stack->time_count; cell[0]++)
        for (cell[1] = 0; cell[1] < (int64_t)stack->image.channel_count; cell[1]++) {
            const dataset *d;
            TL_TRY(open_dataset(level, cell, &d, err));
            if ((level->model = d->description)) return TL_OK;
        }
    return tl_undecodable(err, "All views of the image are missing");
}

static tl_code describe_level(stacked_level *level, tl_description *out, tl_error *err)
{
    tl_arena *arena = &out->arena;
    const tl_hdf5_stack *stack = level->stack;
    TL_TRY(find_model(level, err));
    const tl_description *model = level->model;
    const tl_dtype *dtype = model->codec->dtype;
    if (stack->is_unsigned && tl_streq(dtype->name, "int16")) dtype = tl_dtype_find("uint16");
    const stacked_codec *codec = stack_codec(arena, model->codec, dtype);
    tl_image *image = tl_arena_array(arena, 1, sizeof *image);
    if (!codec || !image) return tl_no_memory(err);
    *image = tl_image_of_level(&stack->image, &stack->image.levels[level->index]);
    out->image = image;
    out->attributes = tl_channel_attributes(arena, image);
    out->codec = &codec->base;
    int64_t shape[TL_MAX_AXES] = {stack->time_count, (int64_t)image->channel_count};
    for (int d = 0; d < TL_STACK_SPACE; d++)
        shape[TL_STACK_Z + d] =
            stack->shapes ? stack->shapes[level->index][d] : model->schema.domain[d].upper;
    tl_json *header = tl_json_edit(arena, model->metadata);
    tl_json_set_str(arena, header, "dtype", dtype->name);
    tl_json_set(arena, header, "shape", tl_json_ints(arena, TL_MAX_AXES, shape));
    tl_json_set(arena, header, "chunks", tl_json_ints(arena, TL_MAX_AXES, out->codec->shape));
    TL_TRY(tl_plain_describe(out, header, out->codec, shape, err));
    tl_unit units[TL_MAX_AXES] = {0};
    for (int d = 0; d < TL_MAX_AXES; d++) {
        out->schema.domain[d].label = tl_arena_text(arena, &image->axes[d].name, 1);
        if (image->axes[d].unit.base) units[d] = image->axes[d].unit;
    }
    out->schema.fill = tl_scalar_spell(arena, dtype, out->codec->fill, TL_SPELL_PLAIN);
    tl_layout layout = {.rank = TL_MAX_AXES, .origin = tl_constraints_hard(TL_MAX_AXES, NULL)};
    layout.chunks[TL_WRITE_CHUNK].shape = layout.chunks[TL_READ_CHUNK].shape =
        tl_constraints_hard(TL_MAX_AXES, out->codec->shape);
    TL_TRY(tl_schema_set_layout(&out->schema, &layout, err));
    return tl_schema_set_units(&out->schema, TL_MAX_AXES, units, err);
}

tl_code tl_hdf5_stacks_find(const tl_container *container, const char *path,
                            tl_container_member *out, tl_error *err)
{
    tl_hdf5_stacks *stacks = container->state;
    const tl_hdf5_stack *stack = take_image(stacks, &path);
    if (!*path && (stack || stacks->count > 1)) out->kind = TL_GROUP_NODE;
    const int64_t index = stack ? take_number(&path, (size_t)stack->image.level_count) : -1;
    if (index < 0 || *path) return TL_OK;
    out->kind = TL_ARRAY_NODE;
    stacked_level *level = tl_arena_array(&out->description->arena, 1, sizeof *level);
    if (!level) return tl_no_memory(err);
    *level = (stacked_level){
        .stacks = stacks, .stack = stack, .store = container->store, .index = (int)index};
    tl_ref(&stacks->refs);
    TL_TRY(tl_arena_adopt(&out->description->arena, level, clear_level, err));
    out->description->detail = level;
    return describe_level(level, out->description, err);
}
