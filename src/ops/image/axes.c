/* Works out what the dimensions of an image are, and how large its voxels. */
#include <inttypes.h>
#include <math.h>

#include "ops/image/source.h"
#include "ops/target/target.h"

/* A JSON list, or text with commas between its entries, or without them, of single letters. */
static tl_code read_list(tl_arena *arena, const tl_json *value, bool of_letters,
                         const tl_json **out, tl_error *err)
{
    const char *at = tl_json_str(value);
    *out = value;
    if (tl_json_is(value, TL_JSON_ARRAY)) return TL_OK;
    if (!at && !tl_json_is(value, TL_JSON_NUMBER)) return tl_json_expected(value, "a list", err);
    tl_json *list = tl_json_array(arena);
    *out = list;
    if (!at) tl_json_push(arena, list, value);
    of_letters &= at && !strchr(at, ',');
    while (at && *(at += strspn(at, " "))) {
        const size_t length = of_letters ? 1 : strcspn(at, ",");
        tl_json_push(arena, list, tl_json_scalar(arena, TL_JSON_STRING, at, length));
        at += length + (at[length] == ',');
    }
    return tl_arena_check(arena, TL_OK, err);
}

/* Whether the source is a picture or a TIFF, with the dimensions that it is stored with. */
static bool is_picture(const tl_image_source *p)
{
    const tl_transform *t = p->original.array->transform;
    bool as_stored = p->original.stored && p->original.stored->format->is_picture &&
                     !p->original.stored->image && t->output_rank == t->input_rank;
    for (int d = 0; as_stored && d < t->input_rank; d++) as_stored = tl_sole_input(t, d) == d;
    return as_stored;
}

/* The one sample of a gray picture needs no name, which leaves "c" free for its pages. */
static tl_code drop_sample(tl_image_source *p, tl_error *err)
{
    const tl_transform *t = p->original.array->transform;
    tl_map maps[TL_MAX_AXES];
    const int rank = p->image.rank - 1;
    for (int d = 0; d < rank; d++) maps[d] = tl_map_strided(d, 0, 1);
    maps[rank] = tl_map_constant(t->dims[rank].lower);
    return tl_image_transform(p, rank, t->dims, maps, err);
}

/* The pages of a hyperstack are no axis of space. Where all of them are said to be channels, that
 * is often just the writer's default. A view that leaves pages out is taken as it is. */
static tl_code check_pages(const tl_image_source *p, tl_error *err)
{
    const tl_json *header = p->original.stored->stored;
    int64_t pages = 0;
    tl_json_to_int(tl_json_get(header, "pages"), &pages);
    if (pages != p->original.array->shape[0]) return TL_OK;
    for (const char *const *kind = TL_NAMES("channels", "frames"); *kind; kind++) {
        int64_t count = pages;
        tl_json_to_int(tl_json_get(header, *kind), &count);
        if (count < pages)
            return tl_invalid(err,
                              "The %" PRId64 " pages are a hyperstack with %" PRId64
                              " %s, which one axis of space would mix. First copy the pages of "
                              "each with \"select\"",
                              pages, count, *kind);
    }
    return TL_OK;
}

/* Other programs hide the samples of a gray picture, so names meant for them may be off by one. */
static tl_code check_picture_names(const tl_image_source *p, const tl_json *names, tl_error *err)
{
    const char first = tl_axis_named(tl_json_str(tl_json_at(names, 0))),
               sample = tl_axis_named(tl_json_str(tl_json_at(names, (size_t)p->image.rank - 1)));
    if (sample == 'x' || sample == 'y' || names->length > (size_t)p->image.rank)
        return tl_invalid(err,
                          "The source has the shape %s: %sy, x and the samples, as in \"%syxc\"",
                          tl_show_shape(p->image.rank, p->original.array->shape).text,
                          p->image.rank == 4 ? "the pages, " : "", p->image.rank == 4 ? "z" : "");
    return p->image.rank == 4 && (first == 'z' || first == 'y' || first == 'x')
               ? check_pages(p, err)
               : TL_OK;
}

static tl_code name_by_option(tl_image_source *p, const tl_json *option, tl_error *err)
{
    const tl_json *names;
    TL_TRY(read_list(p->arena, option, true, &names, err));
    if (is_picture(p)) TL_TRY(check_picture_names(p, names, err));
    if (is_picture(p) && names->length + 1 == (size_t)p->image.rank &&
        p->original.array->shape[p->image.rank - 1] == 1)
        TL_TRY(drop_sample(p, err));
    if (names->length != (size_t)p->image.rank)
        return tl_invalid(err, "It names %zu dimensions, but the source has %d", names->length,
                          p->image.rank);
    for (int d = 0; d < p->image.rank; d++)
        if (!(p->image.axes[d].name = tl_axis_named(tl_json_str(tl_json_at(names, (size_t)d)))))
            return tl_json_expected(tl_json_at(names, (size_t)d), "t, c, z, y or x", err);
    return TL_OK;
}

/* Pictures have their samples last. Nothing says what a TIFF's pages are, and a
 * short dimension is as likely to be channels as space. */
static tl_code guess_names(tl_image_source *p, tl_error *err)
{
    enum { MOST_CHANNELS = 4 };
    const tl_format *format = p->original.stored ? p->original.stored->format : NULL;
    const int64_t *shape = p->original.array->shape;
    const bool is_plane = p->image.rank == 3 && is_picture(p);
    const tl_image_jobs *jobs = tl_jobs_of_format(format)->images;
    const char *names = jobs && !jobs->is_ome ? jobs->axes
                        : is_plane || (p->image.rank == 3 && shape[2] <= MOST_CHANNELS)
                            ? "yxc"
                            : &"tczyx"[5 - p->image.rank];
    bool is_doubtful = format && format->is_picture;
    for (int d = 0; d < p->image.rank; d++) {
        p->image.axes[d].name = names[d];
        is_doubtful |= tl_is_space(&p->image.axes[d]) && shape[d] <= MOST_CHANNELS &&
                       (shape[d] > 1 || names[d] != 'z');
    }
    if (p->image.rank == 2 || is_plane) return TL_OK;
    if (is_doubtful)
        return tl_invalid(err,
                          "The source has the shape %s and no labels, so its channels and times "
                          "cannot be told from space. Use \"axes\" to name its dimensions%s",
                          tl_show_shape(p->image.rank, shape).text,
                          is_picture(p) ? ": the pages, y, x and the samples, as in \"zyxc\"" : "");
    tl_warn(p->arena, p->warnings,
            "The source's dimensions have no labels, so they are taken as \"%.*s\". Use "
            "\"axes\" to name them",
            p->image.rank, names);
    return TL_OK;
}

static tl_code name_by_source(tl_image_source *p, tl_error *err)
{
    const char *unknown = NULL;
    bool any = false;
    for (int d = 0; d < p->image.rank; d++) {
        tl_image_axis *axis = &p->image.axes[d];
        const char *label = p->original.array->transform->dims[d].label;
        if (tl_axis_named(label) && !((p->root.group || *p->opened_axes) && axis->name))
            axis->name = tl_axis_named(label);
        if (axis->label) label = axis->label;
        if (!axis->name && (!unknown || !*unknown)) unknown = label;
        any |= axis->name || *label;
    }
    if (!any) return guess_names(p, err);
    if (!unknown) return TL_OK;
    return tl_invalid(err,
                      "The source's dimension \"%s\" is none of t, c, z, y and x. Use \"axes\" to "
                      "say what each is",
                      unknown);
}

static tl_code count_space(const tl_image_source *p, int *out, tl_error *err)
{
    *out = 0;
    for (int d = 0; d < p->image.rank; d++) {
        *out += tl_is_space(&p->image.axes[d]);
        for (int other = 0; other < d; other++)
            if (p->image.axes[other].name == p->image.axes[d].name)
                return tl_invalid(err, "Two dimensions are both the axis %c",
                                  p->image.axes[d].name);
    }
    return *out >= 2 ? TL_OK : tl_invalid(err, "An image needs at least two of x, y and z");
}

/* A position that is a length, as a stage's is, stays. One that counts voxels follows their size.
 */
static void follow_size(tl_image_axis *axis)
{
    const tl_image_axis old = {.name = axis->name, .unit = axis->replaced};
    const double from = tl_nanometres(old.unit.base), to = tl_nanometres(axis->unit.base);
    const bool has_same_unit = tl_axis_unit(&old) && tl_axis_unit(&old) == tl_axis_unit(axis);
    const double factor = from > 0 && to > 0 ? from / to : has_same_unit,
                 counted = factor > 0 ? axis->counted : axis->position;
    axis->position = (axis->position - counted) * factor;
    axis->counted = 0;
    if (old.unit.multiplier > 0) tl_axis_shift(axis, counted / old.unit.multiplier);
    const double stage = tl_nanometres(axis->unplaced.base);
    if (!(stage > 0 && to > 0)) return;
    axis->position += axis->unplaced.multiplier * (stage / to);
    axis->unplaced = (tl_unit){0};
}

static tl_code size_by_option(tl_image_source *p, const tl_json *option, int spaces, tl_error *err)
{
    const tl_json *sizes;
    TL_TRY(read_list(p->arena, option, false, &sizes, err));
    const bool for_all = sizes->length == (size_t)p->image.rank;
    if (!for_all && sizes->length != 1 && sizes->length != (size_t)spaces)
        return tl_invalid(err, "It has %zu sizes, but the source has %d axes of space",
                          sizes->length, spaces);
    size_t next = 0;
    for (tl_image_axis *axis = p->image.axes; axis < p->image.axes + p->image.rank; axis++) {
        if (!for_all && !tl_is_space(axis)) continue;
        const tl_json *size = tl_json_at(sizes, next++ % sizes->length);
        if (!tl_json_given(size)) continue;
        axis->replaced = axis->unit;
        axis->replaced_position = axis->position;
        TL_TRY(tl_unit_from_json(p->arena, size, &axis->unit, err));
        follow_size(axis);
        if (*axis->unit.base && !tl_axis_unit(axis))
            return tl_invalid(err, "\"%s\" is no unit for the axis %c", axis->unit.base,
                              axis->name);
    }
    return TL_OK;
}

static tl_code check_sizes(tl_image_source *p, tl_error *err)
{
    for (tl_image_axis *axis = p->image.axes; axis < p->image.axes + p->image.rank; axis++) {
        const double size = axis->unit.multiplier;
        if (!(size >= 1e-100 && size <= 1e100 && fabs(axis->position / size) < 0x1p60))
            return tl_invalid(err,
                              "The axis %c has a step of %g and starts at %g, which no image can",
                              axis->name, size, axis->position);
        if (axis->unit.base && *axis->unit.base && !tl_axis_unit(axis))
            tl_warn(p->arena, p->warnings, "The unit \"%s\" of the axis %c is lost",
                    axis->unit.base, axis->name);
        if (!tl_axis_unit(axis)) axis->unit.base = NULL;
        if (axis->unplaced.multiplier != 0)
            tl_warn(p->arena, p->warnings, "The stage's position along %c is lost, because %s",
                    axis->name,
                    tl_nanometres(axis->unplaced.base) > 0
                        ? "the voxels have no size. A pyramid with \"voxel_size\" keeps it"
                        : "its unit is not a length");
        axis->unplaced = (tl_unit){0};
    }
    return TL_OK;
}

static tl_code in_option(const char *name, tl_code code, tl_error *err)
{
    return code ? tl_wrap(err, code, "In the option \"%s\"", name) : TL_OK;
}

tl_code tl_image_name_axes(tl_image_source *p, const tl_json *options, tl_error *err)
{
    const tl_json *names = tl_json_get(options, "axes"),
                  *sizes = tl_json_get(options, "voxel_size");
    int spaces;
    TL_TRY(tl_json_given(names) ? in_option("axes", name_by_option(p, names, err), err)
                                : name_by_source(p, err));
    TL_TRY(count_space(p, &spaces, err));
    if (tl_json_given(sizes))
        TL_TRY(in_option("voxel_size", size_by_option(p, sizes, spaces, err), err));
    const int c = tl_image_find_axis(&p->image, 'c');
    const size_t channels = c < 0 ? 1 : (size_t)p->original.array->shape[c];
    if (p->image.channel_count && p->image.channel_count != channels) {
        tl_warn(p->arena, p->warnings,
                "The source describes %zu channels but has %zu, so that is left out",
                p->image.channel_count, channels);
        p->image.channel_count = 0;
    }
    return check_sizes(p, err);
}
