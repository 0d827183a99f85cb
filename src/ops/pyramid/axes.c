/* Works out what the dimensions of an image are, and how large its voxels. */
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "dtype/scalar.h"
#include "ops/pyramid/pyramid.h"

const char *tl_axis_unit(const tl_image_axis *axis)
{
    if (tl_is_space(axis)) return tl_length_name(axis->unit.base);
    const char *const *const times[] = {
        TL_NAMES("nanosecond", "ns"),  TL_NAMES("microsecond", "us", "\xc2\xb5s", "\xce\xbcs"),
        TL_NAMES("millisecond", "ms"), TL_NAMES("second", "s", "sec"),
        TL_NAMES("minute", "min"),     TL_NAMES("hour", "h"),
        TL_NAMES("day", "d")};
    for (size_t i = 0; axis->name == 't' && i < TL_COUNT(times); i++)
        if (tl_name_index(times[i], axis->unit.base) >= 0) return times[i][0];
    return NULL;
}

/* 0 for a name that is none of an image's axes. */
static char letter_of(const char *name)
{
    static const char *const names[] = {"t", "time", "c", "channel", "z", "y", "x"};
    for (size_t i = 0; name && i < TL_COUNT(names); i++)
        if (!strcasecmp(name, names[i])) return *names[i];
    return 0;
}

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
static bool is_picture(const tl_pyramid *p)
{
    const tl_transform *t = p->source.array->transform;
    bool as_stored =
        p->source.stored && p->source.stored->format->is_picture && t->output_rank == t->input_rank;
    for (int d = 0; as_stored && d < t->input_rank; d++) as_stored = tl_sole_input(t, d) == d;
    return as_stored;
}

/* The one sample of a gray picture needs no name, which leaves "c" free for its pages. */
static tl_code drop_sample(tl_pyramid *p, tl_error *err)
{
    const tl_transform *t = p->source.array->transform;
    tl_map maps[TL_MAX_AXES];
    p->rank--;
    for (int d = 0; d < p->rank; d++) maps[d] = tl_map_strided(d, 0, 1);
    maps[p->rank] = tl_map_constant(t->dims[p->rank].lower);
    return tl_original_transform(p->arena, &p->source, p->rank, t->dims, maps, err);
}

/* The pages of a hyperstack are no axis of space. Where all of them are said to be channels, that
 * is often just the writer's default. A view that leaves pages out is taken as it is. */
static tl_code check_pages(const tl_pyramid *p, tl_error *err)
{
    const tl_json *header = p->source.stored->stored;
    int64_t pages = 0;
    tl_json_to_int(tl_json_get(header, "pages"), &pages);
    if (pages != p->source.array->shape[0]) return TL_OK;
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
static tl_code check_picture_names(const tl_pyramid *p, const tl_json *names, tl_error *err)
{
    const char first = letter_of(tl_json_str(tl_json_at(names, 0))),
               sample = letter_of(tl_json_str(tl_json_at(names, (size_t)p->rank - 1)));
    if (sample == 'x' || sample == 'y' || names->length > (size_t)p->rank)
        return tl_invalid(err,
                          "The source has the shape %s: %sy, x and the samples, as in \"%syxc\"",
                          tl_show_shape(p->rank, p->source.array->shape).text,
                          p->rank == 4 ? "the pages, " : "", p->rank == 4 ? "z" : "");
    return p->rank == 4 && (first == 'z' || first == 'y' || first == 'x') ? check_pages(p, err)
                                                                          : TL_OK;
}

static tl_code name_by_option(tl_pyramid *p, const tl_json *option, tl_error *err)
{
    const tl_json *names;
    TL_TRY(read_list(p->arena, option, true, &names, err));
    if (is_picture(p)) TL_TRY(check_picture_names(p, names, err));
    if (is_picture(p) && names->length + 1 == (size_t)p->rank &&
        p->source.array->shape[p->rank - 1] == 1)
        TL_TRY(drop_sample(p, err));
    if (names->length != (size_t)p->rank)
        return tl_invalid(err, "It names %zu dimensions, but the source has %d", names->length,
                          p->rank);
    for (int d = 0; d < p->rank; d++)
        if (!(p->axes[d].name = letter_of(tl_json_str(tl_json_at(names, (size_t)d)))))
            return tl_json_expected(tl_json_at(names, (size_t)d), "t, c, z, y or x", err);
    return TL_OK;
}

/* Pictures have their samples last. Nothing says what a TIFF's pages are, and a
 * short dimension is as likely to be channels as space. */
static tl_code guess_names(tl_pyramid *p, tl_error *err)
{
    enum { MOST_CHANNELS = 4 };
    const tl_format *format = p->source.stored ? p->source.stored->format : NULL;
    const int64_t *shape = p->source.array->shape;
    const bool is_plane = p->rank == 3 && is_picture(p);
    const char *usual = tl_jobs_of_format(format)->usual_axes;
    const char *names = usual ? usual
                        : is_plane || (p->rank == 3 && shape[2] <= MOST_CHANNELS)
                            ? "yxc"
                            : &"tczyx"[5 - p->rank];
    bool is_doubtful = format && format->is_picture;
    for (int d = 0; d < p->rank; d++) {
        p->axes[d].name = names[d];
        is_doubtful |= tl_is_space(&p->axes[d]) && shape[d] <= MOST_CHANNELS &&
                       (shape[d] > 1 || names[d] != 'z');
    }
    if (p->rank == 2 || is_plane) return TL_OK;
    if (is_doubtful)
        return tl_invalid(err,
                          "The source has the shape %s and no labels, so its channels and times "
                          "cannot be told from space. Use \"axes\" to name its dimensions%s",
                          tl_show_shape(p->rank, shape).text,
                          is_picture(p) ? ": the pages, y, x and the samples, as in \"zyxc\"" : "");
    tl_warn(p->arena, p->warnings,
            "The source's dimensions have no labels, so they are taken as \"%.*s\". Use "
            "\"axes\" to name them",
            p->rank, names);
    return TL_OK;
}

static tl_code name_by_source(tl_pyramid *p, const tl_json *image_axes, tl_error *err)
{
    const char *unknown = NULL;
    bool any = false;
    for (int d = 0; d < p->rank; d++) {
        const tl_json *axis = tl_json_at(image_axes, (size_t)d);
        const char *label = tl_json_str(axis) ? axis->text : tl_json_get_str(axis, "name");
        if (!label) label = p->source.array->transform->dims[d].label;
        p->axes[d].name = letter_of(tl_json_get_str(axis, "type"));
        if (!p->axes[d].name) p->axes[d].name = letter_of(label);
        if (!p->axes[d].name && (!unknown || !*unknown)) unknown = label;
        any |= *label != '\0';
    }
    if (!any) return guess_names(p, err);
    if (!unknown) return TL_OK;
    return tl_invalid(err,
                      "The source's dimension \"%s\" is none of t, c, z, y and x. Use \"axes\" to "
                      "say what each is",
                      unknown);
}

static tl_code count_space(const tl_pyramid *p, int *out, tl_error *err)
{
    *out = 0;
    for (int d = 0; d < p->rank; d++) {
        *out += tl_is_space(&p->axes[d]);
        for (int other = 0; other < d; other++)
            if (p->axes[other].name == p->axes[d].name)
                return tl_invalid(err, "Two dimensions are both the axis %c", p->axes[d].name);
    }
    return *out >= 2 ? TL_OK : tl_invalid(err, "A pyramid needs at least two of x, y and z");
}

static tl_code size_by_option(tl_pyramid *p, const tl_json *option, int spaces, tl_error *err)
{
    const tl_json *sizes;
    TL_TRY(read_list(p->arena, option, false, &sizes, err));
    const bool for_all = sizes->length == (size_t)p->rank;
    if (!for_all && sizes->length != 1 && sizes->length != (size_t)spaces)
        return tl_invalid(err, "It has %zu sizes, but the source has %d axes of space",
                          sizes->length, spaces);
    size_t next = 0;
    for (tl_image_axis *axis = p->axes; axis < p->axes + p->rank; axis++) {
        if (!for_all && !tl_is_space(axis)) continue;
        const tl_json *size = tl_json_at(sizes, next++ % sizes->length);
        if (!tl_json_given(size)) continue;
        TL_TRY(tl_unit_from_json(p->arena, size, &axis->unit, err));
        if (*axis->unit.base && !tl_axis_unit(axis))
            return tl_invalid(err, "\"%s\" is no unit for the axis %c", axis->unit.base,
                              axis->name);
    }
    return TL_OK;
}

static tl_code check_sizes(tl_pyramid *p, tl_error *err)
{
    for (tl_image_axis *axis = p->axes; axis < p->axes + p->rank; axis++) {
        const double size = axis->unit.multiplier;
        if (!(size >= 1e-100 && size <= 1e100 && fabs(axis->origin) < 0x1p60))
            return tl_invalid(err,
                              "The axis %c has a step of %g and starts at %g, which no image can",
                              axis->name, size, axis->origin);
        if (axis->unit.base && *axis->unit.base && !tl_axis_unit(axis))
            tl_warn(p->arena, p->warnings, "The unit \"%s\" of the axis %c is lost",
                    axis->unit.base, axis->name);
        if (!tl_axis_unit(axis)) axis->unit.base = NULL;
    }
    return TL_OK;
}

static tl_code in_option(const char *name, tl_code code, tl_error *err)
{
    return code ? tl_wrap(err, code, "In the option \"%s\"", name) : TL_OK;
}

/* A level is neither a variable nor part of a dataset, so its own attributes must say it all. */
static void detach_attributes(tl_pyramid *p)
{
    tl_original *o = &p->source;
    for (const tl_convention *const *k = tl_conventions; *k; k++)
        if ((*k)->detach) (*k)->detach(p->arena, o->attributes);
    if (tl_original_marks_by_fill(p->arena, o) && !tl_json_get(o->attributes, "_FillValue"))
        tl_json_set(p->arena, o->attributes, "_FillValue",
                    tl_scalar_spell(p->arena, o->stored->codec->dtype, o->stored->codec->fill,
                                    TL_SPELL_PLAIN));
}

tl_code tl_pyramid_read_source(tl_pyramid *p, tl_member root, const tl_json *options, tl_error *err)
{
    const tl_json *image_axes = NULL, *names = tl_json_get(options, "axes"),
                  *sizes = tl_json_get(options, "voxel_size");
    const bool is_image = root.group;
    int spaces;
    if (is_image) TL_TRY(tl_multiscales->open(p, &root, &image_axes, err));
    TL_TRY(tl_original_of(p->arena, root.array, &p->source, err));
    if (!is_image) detach_attributes(p);
    const tl_transform *t = p->source.array->transform;
    p->rank = t->input_rank;
    if (p->rank < 2 || p->rank > TL_MAX_AXES)
        return tl_invalid(err, "An image has 2 to %d dimensions, but the source has %d",
                          TL_MAX_AXES, p->rank);
    if (tl_transform_is_empty(t)) return tl_invalid(err, "The source has no elements");
    if (tl_array_dtype(root.array)->kind > TL_KIND_COMPLEX)
        return tl_invalid(err, "An image has numbers, but the source has the type %s",
                          tl_array_dtype(root.array)->name);
    for (int d = 0; !is_image && d < p->rank; d++) {
        p->axes[d].unit = p->source.units[d].base ? p->source.units[d] : (tl_unit){.multiplier = 1};
        p->axes[d].origin = (double)t->dims[d].lower;
    }
    p->has_labels |= p->source.stored && tl_has_labels(p->source.stored);
    TL_TRY(tl_json_given(names) ? in_option("axes", name_by_option(p, names, err), err)
                                : name_by_source(p, image_axes, err));
    TL_TRY(count_space(p, &spaces, err));
    if (tl_json_given(sizes))
        TL_TRY(in_option("voxel_size", size_by_option(p, sizes, spaces, err), err));
    return check_sizes(p, err);
}

/* A volume has whole offsets, and lengths in nanometres. */
static void fit_to_volume(tl_pyramid *p, tl_image_axis *axis)
{
    const double whole = tl_is_space(axis) ? round(axis->origin) : 0;
    if (tl_is_space(axis) && fabs(whole - axis->origin) > 1e-6)
        tl_warn(p->arena, p->warnings, "The origin along %c is rounded to a whole voxel",
                axis->name);
    axis->origin = whole;
    if (!tl_is_space(axis)) return;
    const double factor = axis->unit.base ? tl_nanometres(axis->unit.base) : 1;
    axis->unit = (tl_unit){.multiplier = axis->unit.multiplier * factor, .base = "nm"};
}

tl_code tl_pyramid_arrange(tl_pyramid *p, const char *order, bool with_all, tl_error *err)
{
    const tl_transform *t = p->source.array->transform;
    tl_image_axis axes[TL_MAX_AXES];
    tl_dim dims[TL_MAX_AXES];
    tl_map maps[TL_MAX_AXES];
    int rank = 0;
    bool unsized = false;
    for (int s = 0; s < p->rank; s++) {
        maps[s] = tl_map_constant(t->dims[s].lower);
        unsized |= tl_is_space(&p->axes[s]) && !p->axes[s].unit.base;
        if (!strchr(order, p->axes[s].name) && tl_dim_size(t->dims[s]) > 1)
            return tl_invalid(err, "The target's format has no axis %c", p->axes[s].name);
    }
    if (unsized && with_all)
        tl_warn(p->arena, p->warnings,
                "The size of the voxels has no unit, so it is taken as nanometres. Use "
                "\"voxel_size\" to give it");
    for (; *order; order++) {
        int s = 0;
        while (s < p->rank && p->axes[s].name != *order) s++;
        if (s == p->rank && !with_all) continue;
        axes[rank] =
            s < p->rank ? p->axes[s] : (tl_image_axis){.name = *order, .unit.multiplier = 1};
        if (with_all) fit_to_volume(p, &axes[rank]);
        const int64_t lower = with_all ? (int64_t)axes[rank].origin : 0;
        dims[rank] = tl_dim_explicit(lower, lower + (s < p->rank ? tl_dim_size(t->dims[s]) : 1));
        dims[rank].label =
            with_all && *order == 'c' ? "channel" : tl_arena_text(p->arena, order, 1);
        if (s < p->rank) maps[s] = tl_map_strided(rank, t->dims[s].lower - lower, 1);
        rank++;
    }
    p->source.names = NULL;
    p->source.is_variable = false;
    TL_TRY(tl_arena_check(p->arena, TL_OK, err));
    TL_TRY(tl_original_transform(p->arena, &p->source, rank, dims, maps, err));
    /* The pyramid describes its axes itself, perhaps in another order. */
    tl_original_forget(p->arena, &p->source,
                       TL_NAMES("dimension_units", "axes", "resolution", "units"), p->rank);
    p->rank = rank;
    for (int d = 0; d < rank; d++) {
        p->axes[d] = axes[d];
        p->source.units[d] = axes[d].unit.base ? axes[d].unit : (tl_unit){0};
    }
    return TL_OK;
}

const tl_json *tl_level_scale(const tl_pyramid *p, const tl_level *level)
{
    tl_json *list = tl_json_array(p->arena);
    for (int d = 0; d < p->rank; d++)
        tl_json_push(
            p->arena, list,
            tl_json_double(p->arena, p->axes[d].unit.multiplier * (double)level->factors[d]));
    return list;
}

/* Windows start at the first level's origin, or if they are `aligned`, at position 0. */
const tl_json *tl_level_translation(const tl_pyramid *p, const tl_level *level, bool aligned)
{
    tl_json *list = tl_json_array(p->arena);
    for (int d = 0; d < p->rank; d++) {
        const double factor = (double)level->factors[d],
                     start = aligned ? (double)level->box.origin[d] * factor : p->axes[d].origin,
                     centre = tl_streq(p->method, "stride") ? 0 : (factor - 1) / 2;
        tl_json_push(p->arena, list,
                     tl_json_double(p->arena, (start + centre) * p->axes[d].unit.multiplier));
    }
    return list;
}
