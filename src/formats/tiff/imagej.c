/* ImageJ's stacks and hyperstacks. Their description is lines of keys and values. */
#include <math.h>

#include "formats/tiff/stack.h"

/* The second tag has a header and then blocks, and the first the size of each. The header has a
 * mark, and then the kind and the count of each run of blocks. */
enum { BLOCK_SIZES_TAG = 50838, BLOCKS_TAG = 50839 };
enum { MARK = 0x494a494a, LABELS = 0x6c61626c, RANGES = 0x72616e67, COLOR_TABLES = 0x6c757473 };
enum { COLOR_TABLE_BYTES = 768, LONGEST_LABEL = 256, MOST_NAMED_CHANNELS = 4096 };

static const char *value_of(const char *description, const char *key)
{
    if (!description || !tl_starts_with(description, "ImageJ=")) return NULL;
    const size_t length = strlen(key);
    for (const char *line = description; (line = strchr(line, '\n')); line++)
        if (strncmp(line + 1, key, length) == 0 && line[1 + length] == '=')
            return line + length + 2;
    return NULL;
}

double tl_imagej_number(const char *description, const char *key, double otherwise)
{
    const char *value = value_of(description, key);
    const double number = value ? tl_parse_double(value, NULL) : otherwise;
    return isfinite(number) ? number : otherwise;
}

static const char *text_of(tl_arena *arena, const char *description, const char *key,
                           const char *otherwise)
{
    const char *value = value_of(description, key);
    return value ? tl_arena_text(arena, value, strcspn(value, "\r\n")) : otherwise;
}

/* What the description says of the pages. */
typedef struct layout {
    const char *text;
    tl_tiff_page first;
    int64_t count, channels, slices, frames; /* The count is 0 if the others make no sense. */
    bool has_run;
} layout;

static int64_t count_of(const char *text, const char *key)
{
    const double count = tl_imagej_number(text, key, 1);
    return count >= 1 && count <= INT32_MAX ? (int64_t)count : 0;
}

static tl_code read_layout(tl_tiff_loader *l, layout *out, tl_error *err)
{
    *out = (layout){0};
    TL_TRY(tl_tiff_text(l->arena, &l->tiff, l->first, TIFFTAG_IMAGEDESCRIPTION, &out->text, err));
    if (!out->text || !tl_starts_with(out->text, "ImageJ=")) return TL_OK;
    TL_TRY(tl_tiff_load_page(l, l->first, &out->first, err));
    const tl_tiff_geometry *g = &out->first.coding->geometry;
    const int64_t images = count_of(out->text, "images");
    out->channels = count_of(out->text, "channels");
    out->slices = count_of(out->text, "slices");
    out->frames = count_of(out->text, "frames");
    /* Bio-Formats counts samples as channels. */
    if (out->channels == g->samples &&
        (g->piece_samples == 1 || images == out->slices * out->frames))
        out->channels = 1;
    if (out->channels == 1 && out->slices == 1 && out->frames == 1) out->slices = images;
    out->count = tl_mul_saturated(out->channels, out->slices * out->frames);
    if (out->count > INT32_MAX) out->count = 0;
    return tl_tiff_has_run(l, &out->first, out->count, &out->has_run, err);
}

/* Other programs keep the description when they add pages or take some out. */
static tl_code fits_file(tl_tiff_loader *l, const layout *s, bool *out, tl_error *err)
{
    *out = s->has_run;
    if (!s->count || s->has_run) return TL_OK;
    TL_TRY(tl_tiff_directory(l, s->count, &(int64_t){0}, err));
    *out = l->chain->broken_link ? l->chain->count <= s->count && s->count > 1
                                 : l->chain->count == s->count;
    return TL_OK;
}

static tl_code matches(tl_tiff_loader *l, bool *out, tl_error *err)
{
    layout s;
    TL_TRY(read_layout(l, &s, err));
    return fits_file(l, &s, out, err);
}

/* An origin is in pixels: the position of a pixel is its distance from there. */
static void calibrate(tl_arena *arena, const char *text, char name, double step, tl_tiff_axis *axis)
{
    const char *unit = text_of(arena, text, tl_arena_printf(arena, "%cunit", name),
                               text_of(arena, text, "unit", NULL));
    axis->unit = tl_tiff_unit(arena, step, unit);
    const double origin = tl_imagej_number(text, tl_arena_printf(arena, "%corigin", name), 0);
    const double size = axis->unit.multiplier > 0 ? axis->unit.multiplier : 1;
    if (origin != 0) axis->position = axis->counted = -origin * size;
}

static double step_of(tl_tiff_loader *l, int resolution_tag)
{
    const double resolution =
        tl_tiff_value(&l->tiff, tl_tiff_find_tag(&l->tiff, l->first, resolution_tag), 0);
    return resolution > 0 ? 1 / resolution : 0;
}

static void read_axes(tl_tiff_loader *l, const layout *s, tl_tiff_stack *stack)
{
    tl_arena *arena = l->arena;
    tl_tiff_axis z = {.label = "z", .extent = s->slices};
    calibrate(arena, s->text, 'x', step_of(l, TIFFTAG_XRESOLUTION), &stack->x);
    calibrate(arena, s->text, 'y', step_of(l, TIFFTAG_YRESOLUTION), &stack->y);
    /* ImageJ leaves out a spacing of 1. */
    calibrate(arena, s->text, 'z', fabs(tl_imagej_number(s->text, "spacing", 1)), &z);
    const tl_tiff_axis c = {.label = "c", .extent = s->channels},
                       t = {.label = "t",
                            .extent = s->frames,
                            .unit = tl_tiff_unit(arena, tl_imagej_number(s->text, "finterval", 0),
                                                 text_of(arena, s->text, "tunit", "s"))};
    const char *order = text_of(arena, s->text, "order", "czt");
    if (tl_name_index(TL_NAMES("ctz", "zct", "ztc", "tcz", "tzc"), order) < 0) order = "czt";
    for (int i = 3; i-- > 0;)
        stack->axes[stack->axis_count++] = order[i] == 'c' ? c : order[i] == 'z' ? z : t;
}

/* The first line of a label, which is UTF-16. */
static const char *label_at(tl_tiff_loader *l, int64_t offset, int64_t size)
{
    char text[4 * LONGEST_LABEL];
    size_t length = 0;
    for (int64_t i = 0; i < tl_min(size / 2, LONGEST_LABEL); i++) {
        uint32_t point = (uint32_t)tl_tiff_number(&l->tiff, offset + 2 * i, 2);
        if (!point || point == '\n') break;
        if (point >> 10 == 0xd800 >> 10)
            point = 0x10000 + ((point & 0x3ff) << 10) +
                    (tl_tiff_number(&l->tiff, offset + 2 * ++i, 2) & 0x3ff);
        length += tl_utf8_put(text + length, point >> 11 == 0xd800 >> 11 ? 0xfffd : point);
    }
    return length ? tl_arena_text(l->arena, text, length) : NULL;
}

typedef struct block {
    int64_t kind, index, offset, size;
} block;

/* Each page has a label. It names the channel if the channel's second page has the same. `stride`
 * is the number of pages from one channel to the next. */
static void read_label(tl_tiff_loader *l, block b, int64_t stride, tl_tiff_stack *stack)
{
    const int64_t count = (int64_t)stack->channel_count;
    const int64_t rest = b.index % stride + b.index / stride / count * stride;
    if (rest > 1) return;
    const char **name = &stack->channels[b.index / stride % count].name;
    const char *label = label_at(l, b.offset, b.size);
    *name = !rest || tl_streq(*name, label) ? label : NULL;
}

static void read_block(tl_tiff_loader *l, block b, int64_t stride, tl_tiff_stack *stack)
{
    const int64_t count = (int64_t)stack->channel_count;
    if (b.kind == LABELS && count > 1) read_label(l, b, stride, stack);
    const tl_tiff_tag ends = {.type = TIFF_DOUBLE, .count = b.size / 8, .offset = b.offset};
    for (int64_t c = 0; b.kind == RANGES && !b.index && c < count; c++) {
        tl_image_channel *channel = &stack->channels[c];
        channel->start = tl_tiff_value(&l->tiff, ends, 2 * c);
        channel->end = tl_tiff_value(&l->tiff, ends, 2 * c + 1);
        channel->has_window = isfinite(channel->end - channel->start);
    }
    if (b.kind != COLOR_TABLES || b.index >= count || b.size != COLOR_TABLE_BYTES) return;
    unsigned color = 0;
    for (int64_t last = 255; last < COLOR_TABLE_BYTES; last += 256)
        color = color << 8 | (unsigned)tl_tiff_number(&l->tiff, b.offset + last, 1);
    stack->channels[b.index].color = tl_arena_printf(l->arena, "%06X", color);
}

static void read_channels(tl_tiff_loader *l, const layout *s, tl_tiff_stack *stack)
{
    tl_tiff *tiff = &l->tiff;
    if (s->channels > MOST_NAMED_CHANNELS ||
        !(stack->channels =
              tl_arena_zeroed(l->arena, (size_t)s->channels * sizeof *stack->channels)))
        return;
    stack->channel_count = (size_t)s->channels;
    if (s->channels == 1 && value_of(s->text, "max"))
        *stack->channels = (tl_image_channel){.has_window = true,
                                              .start = tl_imagej_number(s->text, "min", 0),
                                              .end = tl_imagej_number(s->text, "max", 0)};
    int64_t stride = 1;
    for (int i = stack->axis_count; *stack->axes[--i].label != 'c';)
        stride *= stack->axes[i].extent;
    const tl_tiff_tag sizes = tl_tiff_find_tag(tiff, l->first, BLOCK_SIZES_TAG),
                      data = tl_tiff_find_tag(tiff, l->first, BLOCKS_TAG);
    if (!data.count || tl_tiff_number(tiff, data.offset, 4) != MARK) return;
    const int64_t header = tl_min(tl_tiff_integer(tiff, sizes, 0), data.count);
    block b = {.offset = data.offset + header};
    for (int64_t at = 4, next = 1; at + 8 <= header; at += 8) {
        const int64_t count = tl_tiff_number(tiff, data.offset + at + 4, 4);
        b.kind = tl_tiff_number(tiff, data.offset + at, 4);
        for (b.index = 0; b.index < count && next < sizes.count; b.index++, b.offset += b.size) {
            b.size = tl_tiff_integer(tiff, sizes, next++);
            if (b.size > data.offset + data.count - b.offset) return;
            read_block(l, b, stride, stack);
        }
    }
}

static tl_code read_pages(tl_tiff_loader *l, tl_tiff_stack *stack, tl_error *err)
{
    tl_tiff_array *a = stack->array;
    layout s;
    bool fits = false;
    TL_TRY(read_layout(l, &s, err));
    a->count = s.count;
    if (s.count)
        TL_TRY(s.has_run ? tl_tiff_load_run(l->arena, s.first,
                                            tl_tiff_run_length(l, &s.first, s.count), a, err)
                         : tl_tiff_load_chain(l, s.count, a, err));
    TL_TRY(fits_file(l, &s, &fits, err));
    if (!fits || !a->listed)
        return tl_undecodable(err, "It has no description of ImageJ's that fits its pages: %s",
                              TL_TIFF_PAGES_ADVICE);
    read_axes(l, &s, stack);
    read_channels(l, &s, stack);
    return tl_tiff_check(&l->tiff, true);
}

static tl_code read_stack(const tl_tiff_source *source, tl_tiff_stack *stack, tl_error *err)
{
    tl_tiff_loader l;
    tl_code rc = tl_tiff_loader_begin(&l, &source->description->arena, source->file, NULL, err);
    if (!rc) rc = read_pages(&l, stack, err);
    tl_tiff_loader_end(&l);
    return rc;
}

static const tl_tiff_dialect dialect = {TL_TIFF_DIALECT("stack of ImageJ"), .matches = matches,
                                        .read = read_stack};

const tl_format tl_imagej_format = {TL_TIFF_DIALECT_FORMAT("imagej", dialect),
                                    .recognizes = tl_tiff_needs_directory};
