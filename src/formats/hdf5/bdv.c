/* BigDataViewer's datasets: an XML file that describes the views, beside an HDF5 file.
 *
 * Each setup is one channel of a tile, an angle or an illumination. Setups that differ only in
 * their channel, and lie in the same place, make one image.
 */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "formats/attributes.h"
#include "formats/hdf5/stacks.h"
#include "util/limits.h"
#include "util/order.h"
#include "xml/xml.h"

enum { AFFINE = 12 }; /* Three rows of four numbers, for x, y and z. */

typedef struct setup {
    const tl_xml *element;
    int64_t id;
    const tl_xml *registration; /* Its first. */
    struct setup *next_channel, *last_channel;
    int64_t channel_count; /* 0 unless it is the first of its image. */
} setup;

typedef struct parser {
    tl_hdf5_reader *r; /* Its arena holds the XML. */
    tl_hdf5_stacks *stacks;
    const tl_xml *sequence;
    size_t count;
    setup *setups;
    tl_table by_id, by_place, channel_names;
    int64_t time_count, *times;
} parser;

static const char *path_of(tl_arena *arena, int level, int64_t time, int64_t channel)
{
    return tl_arena_printf(arena, "t%05" PRId64 "/s%02" PRId64 "/%d/cells", time, channel, level);
}

static const char *text_of(const tl_xml *parent, const char *name)
{
    const tl_xml *child = tl_xml_child(parent, name);
    return child ? child->text : NULL;
}

/* -1 if the text is none. */
static int64_t id_in(const char *text)
{
    double id;
    return tl_hdf5_numbers_in(text, 1, &id) && id >= 0 && id < 0x1p31 ? (int64_t)id : -1;
}

static tl_code open_data(parser *p, const tl_kvstore *store)
{
    const tl_xml *loader = tl_xml_child(p->sequence, "ImageLoader");
    const char *kind = tl_xml_attribute(loader, "format"), *name = text_of(loader, "hdf5");
    tl_arena *arena = &p->stacks->arena;
    tl_referenced_file file;
    tl_object *object;
    if (!name)
        return tl_fail(p->r->err, TL_UNIMPLEMENTED,
                       "Its images are not in HDF5, but have the loader %s. Open their own files",
                       tl_tensor_name_show(kind ? kind : "").text);
    TL_TRY(tl_hdf5_open_beside(store, arena, name, (tl_access){.size = TL_HDF5_HEAD_BYTES}, &file,
                               &object, p->r->err));
    const tl_code rc = tl_hdf5_file_open(arena, file.store, object, &p->stacks->file, p->r->err);
    tl_object_release(object);
    return tl_kv_wrap(file.store, "", "reading", rc, p->r->err);
}

/* The XML may spell the time points as a pattern, but the HDF5 file has a group for each. */
static tl_code read_times(parser *p)
{
    const tl_hdf5_links *links;
    const tl_hdf5_node *root;
    tl_hdf5_object object;
    TL_TRY(tl_hdf5_stacks_reach(p->r, p->stacks, "", &root, &object));
    TL_TRY(tl_hdf5_links_of(p->r, root->address, &links));
    if (!(p->times = tl_arena_array(&p->stacks->arena, links->count + 1, sizeof *p->times)))
        return tl_no_memory(p->r->err);
    const tl_xml *range = tl_xml_child(p->sequence, "Timepoints");
    const int64_t first = id_in(text_of(range, "first")), last = id_in(text_of(range, "last"));
    for (size_t i = 0; i < links->count; i++) {
        const char *name = links->links[i].name;
        const int64_t time = *name == 't' ? id_in(name + 1) : -1;
        if (time >= 0 && time >= first && (last < 0 || time <= last))
            p->times[p->time_count++] = time;
    }
    qsort(p->times, (size_t)p->time_count, sizeof *p->times, tl_compare_int64);
    if (!p->time_count || (first >= 0 && last >= 0 && p->time_count != last - first + 1))
        return tl_undecodable(p->r->err, "Its HDF5 file lacks time points");
    return TL_OK;
}

static tl_code read_setups(parser *p, const tl_xml *root)
{
    const tl_xml *all = tl_xml_child(p->sequence, "ViewSetups"), *e;
    for (e = tl_xml_child(all, "ViewSetup"); e; e = tl_xml_next(e)) p->count++;
    if (!p->count) return tl_undecodable(p->r->err, "It has no ViewSetup");
    setup *s = p->setups = tl_arena_zeroed(p->r->arena, p->count * sizeof *s);
    for (e = tl_xml_child(all, "ViewSetup"); s && e; e = tl_xml_next(e), s++) {
        *s = (setup){.element = e, .id = id_in(text_of(e, "id"))};
        tl_entry *entry = tl_table_insert(&p->by_id, &s->id, sizeof s->id);
        if (!entry) return tl_no_memory(p->r->err);
        if (s->id < 0 || entry->value)
            return tl_undecodable(p->r->err, "A ViewSetup has no id of its own");
        entry->value = s;
    }
    if (!s) return tl_no_memory(p->r->err);
    e = tl_xml_child(tl_xml_child(root, "ViewRegistrations"), "ViewRegistration");
    for (; e; e = tl_xml_next(e)) {
        const int64_t id = id_in(tl_xml_attribute(e, "setup"));
        const tl_entry *entry = tl_table_find(&p->by_id, &id, sizeof id);
        if (entry && !((setup *)entry->value)->registration)
            ((setup *)entry->value)->registration = e;
    }
    for (const tl_xml *kind = tl_xml_child(all, "Attributes"); kind; kind = tl_xml_next(kind))
        for (e = tl_xml_child(kind, "Channel"); e; e = tl_xml_next(e)) {
            const int64_t id = id_in(text_of(e, "id"));
            tl_entry *entry = tl_table_insert(&p->channel_names, &id, sizeof id);
            if (!entry) return tl_no_memory(p->r->err);
            entry->value = (void *)text_of(e, "name");
        }
    e = tl_xml_child(tl_xml_child(p->sequence, "MissingViews"), "MissingView");
    for (; e; e = tl_xml_next(e)) {
        const int64_t view[] = {id_in(tl_xml_attribute(e, "timepoint")),
                                id_in(tl_xml_attribute(e, "setup"))};
        if (!tl_table_insert(&p->stacks->absent, view, sizeof view)) return tl_no_memory(p->r->err);
    }
    return TL_OK;
}

/* The last of a registration's transforms applies first. */
static void compose(const tl_xml *registration, double all[static AFFINE])
{
    for (int i = 0; i < AFFINE; i++) all[i] = i % 5 == 0;
    for (const tl_xml *e = tl_xml_child(registration, "ViewTransform"); e; e = tl_xml_next(e)) {
        double next[AFFINE], product[AFFINE];
        if (tl_hdf5_numbers_in(text_of(e, "affine"), AFFINE, next) < AFFINE) continue;
        for (int i = 0; i < AFFINE; i++) {
            product[i] = i % 4 == 3 ? all[i] : 0;
            for (int k = 0; k < 3; k++) product[i] += all[i / 4 * 4 + k] * next[k * 4 + i % 4];
        }
        memcpy(all, product, sizeof product);
    }
}

/* Links the setups of each image, and counts the images. */
static tl_code group_setups(parser *p)
{
    for (setup *s = p->setups; s < p->setups + p->count; s++) {
        const tl_xml *attributes = tl_xml_child(s->element, "attributes");
        const char *size = text_of(s->element, "size"),
                   *voxel = text_of(tl_xml_child(s->element, "voxelSize"), "size");
        double affine[AFFINE];
        tl_builder key = {0};
        compose(s->registration, affine);
        tl_builder_add(&key, affine, sizeof affine);
        tl_builder_printf(&key, "%s,%s", size ? size : "", voxel ? voxel : "");
        for (const tl_xml *a = attributes ? attributes->child : NULL; a; a = a->next)
            if (!tl_streq(a->name, "channel")) tl_builder_printf(&key, ",%s=%s", a->name, a->text);
        tl_entry *entry = key.failed ? NULL : tl_table_insert(&p->by_place, key.data, key.length);
        free(key.data);
        if (!entry) return tl_no_memory(p->r->err);
        if (!entry->value) entry->value = s;
        setup *first = entry->value;
        if (first->last_channel) first->last_channel->next_channel = s;
        first->last_channel = s;
        first->channel_count++;
    }
    p->stacks->count = p->by_place.count;
    return TL_OK;
}

/* An image has no rotation, so only a registration without one gives it a position. */
static void read_geometry(tl_arena *arena, const setup *s, tl_hdf5_stack *stack)
{
    const tl_xml *voxel = tl_xml_child(s->element, "voxelSize");
    const char *unit = text_of(voxel, "unit");
    double sizes[TL_STACK_SPACE], affine[AFFINE];
    const bool is_sized = tl_hdf5_numbers_in(text_of(voxel, "size"), 3, sizes) == 3;
    bool is_upright = true;
    tl_json *matrix = tl_json_array(arena), *attributes = tl_json_object(arena);
    compose(s->registration, affine);
    for (int i = 0; i < AFFINE; i++) {
        is_upright &=
            isfinite(affine[i]) && (i % 4 == 3 || (i % 5 ? affine[i] == 0 : affine[i] > 0));
        tl_json_push(arena, matrix, tl_json_double(arena, affine[i]));
    }
    for (size_t d = 0; d < TL_STACK_SPACE; d++) {
        tl_image_axis *axis = &stack->image.axes[TL_MAX_AXES - 1 - d];
        if (is_sized && sizes[d] > 0)
            axis->unit =
                (tl_unit){.multiplier = sizes[d],
                          .base = tl_nanometres(unit) > 0 ? tl_arena_copy(arena, unit) : NULL};
        if (is_upright) axis->position = affine[4 * d + 3] / affine[5 * d] * axis->unit.multiplier;
    }
    tl_json_set(arena, attributes, "affine", matrix);
    stack->attributes = attributes;
}

/* The small dataset has a row of factors for each level. Writers differ in its type and chunks. */
static tl_code read_factors(parser *p, const tl_description *table, tl_object *file, int64_t *cell,
                            double *out)
{
    const tl_codec *codec = table->codec;
    tl_box box = {.rank = 2, .shape = {1, 1}};
    tl_location location;
    tl_selection selection;
    _Alignas(TL_MAX_SCALAR) char element[TL_MAX_SCALAR];
    for (int d = 0; d < 2; d++) {
        box.origin[d] = cell[d] % codec->shape[d];
        cell[d] /= codec->shape[d];
    }
    tl_selection_of_box(&box, (int64_t[2]){0}, &selection);
    tl_code rc = tl_hdf5_locate(table, cell, tl_location_clear(&location), p->r->err);
    if (!rc)
        rc = tl_codec_read(location.codec, &(tl_chunk_options){.key = "", .fill_missing = true},
                           (tl_stored){.object = location.size ? file : NULL,
                                       .offset = location.offset,
                                       .size = location.size},
                           &selection, element, p->r->err);
    tl_arena_free(&location.arena);
    if (!rc) tl_json_to_double(tl_attribute_number(p->r->arena, codec->dtype, element), out);
    return rc || (*out >= 1 && *out < 0x1p40)
               ? rc
               : tl_undecodable(p->r->err, "A level has a factor of %g", *out);
}

static tl_code read_levels(parser *p, const setup *s, tl_image *image)
{
    const char *path = tl_arena_printf(p->r->arena, "s%02" PRId64 "/resolutions", s->id);
    const tl_hdf5_node *node;
    tl_hdf5_object object;
    tl_description *table;
    tl_image_level *levels;
    tl_object *file;
    TL_TRY(tl_hdf5_stacks_reach(p->r, p->stacks, path, &node, &object));
    if (!node || !tl_hdf5_is_dataset(&object.header))
        return tl_undecodable(p->r->err, "Its HDF5 file lacks \"%s\"", path);
    TL_TRY(tl_description_blank(p->r->arena, NULL, NULL, &table, p->r->err));
    TL_TRY(tl_hdf5_describe(p->r, node, &object, table));
    const tl_dim *dims = table->schema.domain;
    if (table->schema.rank != 2 || dims[1].upper != TL_STACK_SPACE || dims[0].upper < 1 ||
        dims[0].upper > TL_MAX_LEVELS || table->codec->dtype->kind > TL_KIND_FLOAT)
        return tl_undecodable(p->r->err, "\"%s\" does not have three numbers for each level", path);
    TL_TRY(tl_hdf5_stack_levels(&p->stacks->arena, image, (int)dims[0].upper, &levels, p->r->err));
    TL_TRY(tl_reference_open(&(tl_reference){.file = &node->file->stored, .size = TL_WHOLE_FILE},
                             TL_ACCESS_NOTHING, &file, p->r->err));
    tl_code rc = TL_OK;
    for (int i = 0; !rc && i < image->level_count * TL_STACK_SPACE; i++) {
        tl_image_level *level = &levels[i / TL_STACK_SPACE];
        const int d = TL_MAX_AXES - 1 - i % TL_STACK_SPACE;
        rc = read_factors(p, table, file, (int64_t[]){i / TL_STACK_SPACE, i % TL_STACK_SPACE},
                          &level->factors[d]);
        level->shifts[d] = (level->factors[d] - 1) / 2;
    }
    tl_object_release(file);
    return rc;
}

/* The first format had only uint16, in datasets of int16. Later ones name the type. */
static tl_code read_signedness(parser *p, const setup *s, bool *is_unsigned)
{
    const tl_hdf5_node *node;
    const tl_json *type;
    tl_hdf5_object object;
    TL_TRY(tl_hdf5_stacks_reach(p->r, p->stacks, tl_arena_printf(p->r->arena, "s%02" PRId64, s->id),
                                &node, &object));
    TL_TRY(tl_hdf5_attribute_json(p->r, object.attributes, "dataType", &type));
    *is_unsigned = !tl_streq(tl_json_str(type), "int16");
    return TL_OK;
}

static tl_code read_image(parser *p, const setup *first, tl_hdf5_stack *out)
{
    tl_arena *arena = &p->stacks->arena;
    const size_t count = (size_t)first->channel_count;
    tl_image_channel *channels = tl_arena_zeroed(arena, count * sizeof *channels);
    int64_t *ids = tl_arena_array(arena, count, sizeof *ids);
    if (!channels || !ids) return tl_no_memory(p->r->err);
    *out = (tl_hdf5_stack){.image = tl_image_of_axes("tczyx", NULL),
                           .time_count = p->time_count,
                           .times = p->times,
                           .channels = ids};
    out->image.channels = channels;
    out->image.channel_count = count;
    for (const setup *s = first; s; s = s->next_channel, channels++) {
        const int64_t id = id_in(text_of(tl_xml_child(s->element, "attributes"), "channel"));
        const tl_entry *named = tl_table_find(&p->channel_names, &id, sizeof id);
        const char *name = named && named->value ? named->value : text_of(s->element, "name");
        if (name) channels->name = tl_arena_copy(arena, name);
        *ids++ = s->id;
    }
    read_geometry(arena, first, out);
    TL_TRY(read_levels(p, first, &out->image));
    return read_signedness(p, first, &out->is_unsigned);
}

static tl_code read_all(parser *p, const tl_kvstore *store, tl_object *file)
{
    const tl_xml *root;
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, file->size, "The size of the XML", p->r->err));
    char *text = tl_arena_array(p->r->arena, (size_t)file->size + 1, 1);
    if (!text) return tl_no_memory(p->r->err);
    if (file->size) TL_TRY(tl_object_read(file, 0, file->size, text, p->r->err));
    TL_TRY(tl_xml_read(p->r->arena, text, (size_t)file->size, NULL, &root, p->r->err));
    if (!(p->sequence = tl_xml_child(root, "SequenceDescription")))
        return tl_undecodable(p->r->err, "It has no SequenceDescription");
    TL_TRY(read_setups(p, root));
    TL_TRY(group_setups(p));
    TL_TRY(open_data(p, store));
    TL_TRY(read_times(p));
    tl_hdf5_stack *next = p->stacks->images =
        tl_arena_array(&p->stacks->arena, p->stacks->count, sizeof *next);
    if (!next) return tl_no_memory(p->r->err);
    for (const setup *s = p->setups; s < p->setups + p->count; s++)
        if (s->channel_count) TL_TRY(read_image(p, s, next++));
    return TL_OK;
}

static tl_code read_stacks(tl_hdf5_reader *r, const tl_kvstore *store, tl_object *file,
                           tl_hdf5_stacks *stacks)
{
    parser p = {.r = r, .stacks = stacks};
    stacks->path_of = path_of;
    const tl_code rc = read_all(&p, store, file);
    tl_table_clear(&p.by_id, NULL);
    tl_table_clear(&p.by_place, NULL);
    tl_table_clear(&p.channel_names, NULL);
    return rc;
}

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    return tl_hdf5_stacks_parse(container, file, read_stacks, err);
}

static bool recognizes(tl_bytes head)
{
    static const char root[] = "<SpimData";
    const int64_t start = tl_bytes_have(head, 0, "\xef\xbb\xbf", 3) ? 3 : 0;
    return tl_bytes_have(head, start, "<", 1) &&
           memmem(head.data, (size_t)head.size, root, sizeof root - 1);
}

static const tl_container_ops container = {TL_HDF5_STACKS_OPS, .noun = "BigDataViewer dataset",
                                           .parse = parse};

const tl_format tl_bdv_format = {
    TL_HDF5_STACKS_FORMAT("bdv", &container),
    .recognizes = recognizes,
};
