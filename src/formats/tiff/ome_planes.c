/* Follows the TiffData elements of an OME-TIFF's series to its pages, in all of its files. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/tiff/ome.h"
#include "runtime/pool.h"

typedef struct part {
    const char *name, *uuid; /* The name is NULL for the open file. */
    int64_t first, last;     /* Of its planes, which are linked. -1 if it has none. */
    tl_arena arena;
    int level_count; /* Of its first page. */
    int64_t (*level_shapes)[2];
} part;

typedef struct plane {
    part *part; /* NULL if no TiffData has it. */
    int64_t directory, next;
    bool is_open_ended; /* The planes after it follow in its file, until another's begin. */
} plane;

typedef struct mapping {
    const tl_tiff_source *source;
    const tl_ome_document *document;
    tl_arena arena;
    int64_t count;
    plane *planes;
    tl_tiff_page *pages;
    tl_table parts_by_name;
    int64_t part_count;
    part **parts;
} mapping;

static void free_part(void *self)
{
    tl_arena_free(&((part *)self)->arena);
}

static tl_code find_part(mapping *m, const tl_xml *uuid, part **out, tl_error *err)
{
    const tl_ome_document *d = m->document;
    const char *name = tl_xml_attribute(uuid, "FileName");
    if (!name && uuid && *uuid->text && d->own_uuid && !tl_streq(uuid->text, d->own_uuid))
        return tl_undecodable(err, "The OME-XML refers to another file without a FileName");
    if (!uuid) name = d->holder;
    if (tl_streq(name, d->own_name) || (name && !*name)) name = NULL;
    tl_entry *entry = tl_table_insert(&m->parts_by_name, name ? name : "", name ? strlen(name) : 0);
    if (!entry) return tl_no_memory(err);
    if ((*out = entry->value)) return TL_OK;
    tl_arena *arena = &m->source->description->arena;
    if (!(*out = entry->value = tl_arena_array(arena, 1, sizeof(part)))) return tl_no_memory(err);
    **out = (part){.name = name, .uuid = uuid ? uuid->text : "", .first = -1, .last = -1};
    return tl_arena_adopt(arena, *out, free_part, err);
}

/* Without a count it has one plane if it names a directory, and otherwise all of the file's. */
static tl_code add_run(mapping *m, const tl_xml *run, const char *order, const int64_t *sizes,
                       tl_error *err)
{
    int64_t first = 0, directory = 0, count = tl_xml_attribute(run, "IFD") != NULL;
    part *p;
    for (int i = 3; i-- > 0;) {
        const char name[] = {'F', 'i', 'r', 's', 't', order[i], '\0'};
        int64_t index = 0;
        TL_TRY(tl_ome_integer(run, name, 0, &index, err));
        if (index >= sizes[i])
            return tl_undecodable(err, "The OME-XML has a %s of %" PRId64 ", beyond the image: %s",
                                  name, index, TL_TIFF_PAGES_ADVICE);
        first = first * sizes[i] + index;
    }
    TL_TRY(tl_ome_integer(run, "IFD", 0, &directory, err));
    TL_TRY(tl_ome_integer(run, "NumPlanes", 0, &count, err));
    TL_TRY(tl_ome_integer(run, "PlaneCount", 0, &count, err));
    TL_TRY(find_part(m, tl_xml_child(run, "UUID"), &p, err));
    for (int64_t i = 0; i < tl_clamp(count, 1, m->count - first); i++) {
        plane *own = &m->planes[first + i];
        /* One plane that is told twice alike does no harm. */
        if (own->part && (count > 1 || own->part != p || own->directory != directory))
            return tl_undecodable(err, "The OME-XML gives plane %" PRId64 " twice: %s", first + i,
                                  TL_TIFF_PAGES_ADVICE);
        *own = (plane){.part = p, .directory = directory + i, .is_open_ended = !count};
    }
    return TL_OK;
}

static tl_code map_planes(mapping *m, const tl_xml *pixels, const char *order, const int64_t *sizes,
                          tl_error *err)
{
    const tl_xml *run = tl_xml_child(pixels, "TiffData");
    do TL_TRY(add_run(m, run, order, sizes, err));
    while ((run = tl_xml_next(run)));
    if (!(m->parts = tl_arena_array(&m->arena, m->parts_by_name.count, sizeof(part *))))
        return tl_no_memory(err);
    for (int64_t i = 0; i < m->count; i++) {
        plane *own = &m->planes[i];
        if (!own->part && i && own[-1].is_open_ended) {
            *own = own[-1];
            own->directory++;
        }
        part *p = own->part;
        if (!p) continue;
        if (p->first < 0) m->parts[m->part_count++] = p;
        *(p->first < 0 ? &p->first : &m->planes[p->last].next) = i;
        p->last = i;
        own->next = -1;
    }
    return TL_OK;
}

static int64_t integer_tag(tl_tiff *tiff, int64_t directory, int id)
{
    return tl_tiff_integer(tiff, tl_tiff_find_tag(tiff, directory, id), 0);
}

/* The directory of a smaller level of a page, or 0. */
static int64_t level_of(tl_tiff *tiff, int64_t directory, int64_t level)
{
    if (!level) return directory;
    return tl_tiff_integer(tiff, tl_tiff_find_tag(tiff, directory, TIFFTAG_SUBIFD), level - 1);
}

static tl_code measure_levels(tl_tiff *tiff, int64_t directory, part *p, tl_error *err)
{
    const int64_t most =
        tl_min(tl_tiff_find_tag(tiff, directory, TIFFTAG_SUBIFD).count + 1, TL_MAX_LEVELS);
    if (!(p->level_shapes = tl_arena_array(&p->arena, (size_t)most, sizeof *p->level_shapes)))
        return tl_no_memory(err);
    for (int64_t at; p->level_count < most && (at = level_of(tiff, directory, p->level_count));
         p->level_count++) {
        int64_t *shape = p->level_shapes[p->level_count];
        shape[0] = integer_tag(tiff, at, TIFFTAG_IMAGELENGTH);
        shape[1] = integer_tag(tiff, at, TIFFTAG_IMAGEWIDTH);
        if (!p->level_count) continue;
        const int64_t *before = p->level_shapes[p->level_count - 1];
        if (!shape[0] || !shape[1] || shape[0] > before[0] || shape[1] > before[1] ||
            (shape[0] == before[0] && shape[1] == before[1]))
            break;
    }
    return TL_OK;
}

static tl_code check_identity(const mapping *m, const part *p, tl_tiff_loader *l, tl_error *err)
{
    const char *uuid;
    TL_TRY(tl_ome_identify(l, &(bool){false}, &uuid, err));
    /* Some writers put the very same XML in every file. */
    if (!uuid || !*p->uuid || tl_streq(uuid, p->uuid) || tl_streq(uuid, m->document->own_uuid))
        return TL_OK;
    return tl_undecodable(err, "It belongs to another image: its UUID is not that in the OME-XML");
}

static tl_code load_pages(const mapping *m, part *p, tl_tiff_loader *l, tl_error *err)
{
    const int64_t level = m->source->level;
    if (p->name) TL_TRY(check_identity(m, p, l, err));
    if (!p->name && m->document->chain) l->chain = m->document->chain;
    for (int64_t i = p->first, directory; i >= 0; i = m->planes[i].next) {
        m->pages[i].file = l->file;
        TL_TRY(tl_tiff_directory(l, m->planes[i].directory, &directory, err));
        if (!directory) continue;
        if (!p->level_count) TL_TRY(measure_levels(&l->tiff, directory, p, err));
        if (level < p->level_count && (directory = level_of(&l->tiff, directory, level)))
            TL_TRY(tl_tiff_load_page(l, directory, &m->pages[i], err));
    }
    return tl_tiff_check(&l->tiff, true);
}

/* The planes of a file that is missing or empty are lost, and the others can still be read. */
static tl_code lose_pages(const mapping *m, part *p, const tl_kvstore *store, const tl_object *file,
                          tl_error *err)
{
    tl_referenced_file *lost = tl_arena_array(&p->arena, 1, sizeof *lost);
    if (!lost) return tl_no_memory(err);
    *lost = (tl_referenced_file){.store = store, .size = file ? file->size : -1};
    for (int64_t i = p->first; i >= 0; i = m->planes[i].next) m->pages[i].file = lost;
    return TL_OK;
}

static tl_code load_from(const mapping *m, part *p, const tl_kvstore *store, tl_object *file,
                         tl_error *err)
{
    if (!file || !file->size) return lose_pages(m, p, store, file, err);
    tl_tiff_loader l;
    tl_code rc = tl_tiff_loader_begin(&l, &p->arena, file, store, err);
    const bool is_cut = rc == TL_FAILED_PRECONDITION && l.chain->has_ended && !l.first;
    if (!rc) rc = load_pages(m, p, &l, err);
    tl_tiff_loader_end(&l);
    return tl_arena_check(&p->arena, is_cut ? lose_pages(m, p, store, file, err) : rc, err);
}

static tl_code load_part(void *arg, int64_t index, tl_error *err)
{
    const mapping *m = arg;
    part *p = m->parts[index];
    const tl_kvstore *store, *own = m->source->store;
    tl_object *file = NULL;
    if (!p->name) return load_from(m, p, NULL, m->source->file, err);
    tl_code rc = tl_places_find(m->document->places, &p->arena, p->name, &store, NULL, err);
    if (rc == TL_NOT_FOUND) {
        /* This store only ever names the file in messages. */
        const char *slash = strrchr(own->path, '/');
        const int length = slash && *p->name != '/' ? (int)(slash + 1 - own->path) : 0;
        TL_TRY(tl_kvstore_at(&p->arena, own,
                             tl_arena_printf(&p->arena, "%.*s%s", length, own->path, p->name),
                             &store, err));
        return lose_pages(m, p, store, NULL, err);
    }
    TL_TRY(rc);
    rc = tl_kv_open(store, "", (tl_access){.size = TL_HEAD_BYTES}, &file, err);
    if (!rc) rc = load_from(m, p, store, file, err);
    tl_object_release(file);
    return tl_kv_wrap(store, "", "reading", rc, err);
}

/* The image has the levels that all of its files have. */
static tl_code gather(const mapping *m, tl_tiff_stack *stack, tl_error *err)
{
    tl_description *description = m->source->description;
    stack->level_count = 0;
    for (int64_t i = 0; i < m->part_count; i++) {
        const part *p = m->parts[i];
        const tl_referenced_file *file = m->pages[p->first].file;
        if (file->store) {
            const tl_generation lasting = tl_kv_lasting_generation(file->store, &file->generation);
            description->other_files =
                description->other_files * 31 + tl_table_hash(lasting.bytes, lasting.length);
        }
        if (!p->level_count || (stack->level_count && stack->level_count <= p->level_count))
            continue;
        stack->level_count = p->level_count;
        memcpy(stack->level_shapes, p->level_shapes, (size_t)p->level_count * sizeof(int64_t[2]));
    }
    if (stack->level_count) return TL_OK;
    const tl_kvstore *first = m->pages[m->parts[0]->first].file->store;
    return tl_undecodable(err, "None of its planes is there: the first should be in %s",
                          first ? tl_kv_show(first, "").text : "this file");
}

static tl_code load(mapping *m, const tl_xml *pixels, const char *order, const int64_t *sizes,
                    tl_tiff_stack *stack, tl_error *err)
{
    TL_TRY(tl_limit_check(TL_LIMIT_METADATA_BYTES, tl_mul_saturated(m->count, sizeof *m->pages),
                          "The list of the OME-TIFF's planes", err));
    m->planes = calloc((size_t)m->count, sizeof *m->planes);
    TL_TRY(tl_arena_adopt(&m->arena, m->planes, free, err));
    m->pages = calloc((size_t)m->count, sizeof *m->pages);
    TL_TRY(tl_arena_adopt(&m->source->description->arena, m->pages, free, err));
    if (!m->planes || !m->pages) return tl_no_memory(err);
    stack->array->pages = m->pages;
    stack->array->count = stack->array->listed = m->count;
    TL_TRY(map_planes(m, pixels, order, sizes, err));
    TL_TRY(tl_parallel_for(m->part_count, TL_MIB, load_part, m, err));
    return gather(m, stack, err);
}

tl_code tl_ome_load_planes(const tl_tiff_source *source, const tl_xml *pixels, const char *order,
                           const int64_t sizes[static 3], tl_tiff_stack *stack, tl_error *err)
{
    mapping m = {.source = source, .document = source->index, .count = tl_product(3, sizes, 1)};
    const tl_code rc = load(&m, pixels, order, sizes, stack, err);
    tl_table_clear(&m.parts_by_name, NULL);
    return tl_arena_finish(&m.arena, rc, err);
}
