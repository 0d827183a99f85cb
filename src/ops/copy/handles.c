/* Opens and closes the arrays of a copy's items.
 *
 * An item's open source and target take some 60 KB, so those of a large group are open only while
 * they are worked on. In between the item has their outlines: arrays with the right type and
 * transform, which cannot be read. Opening again reads nothing, since the metadata is kept as text.
 */
#include "group/concat/concat.h"
#include "ops/copy/copy.h"
#include "platform/lock.h"
#include "tensorlith/cast.h"

enum { OPEN_ITEM_BYTES = 64 << 10, FEWEST_KEPT_OPEN = 64 };

static bool is_plain(const tl_array *array)
{
    return array->driver->dtype->kind <= TL_KIND_COMPLEX;
}

static void release_driver(void *driver)
{
    tl_driver_release(driver);
}

/* The outlines of one type and rank share a driver. */
static tl_code outline_of(tl_copy *c, tl_item *item, const tl_array *array, const tl_array **out,
                          tl_error *err)
{
    static const tl_driver_ops no_ops;
    const uintptr_t key[] = {(uintptr_t)array->driver->dtype, (uintptr_t)array->driver->rank};
    tl_entry *entry = tl_table_insert(&c->outline_drivers, key, sizeof key);
    if (entry && !entry->value) {
        tl_driver *driver = tl_driver_create(&no_ops, "outline", sizeof *driver);
        if (!driver) return tl_no_memory(err);
        driver->dtype = array->driver->dtype;
        driver->rank = array->driver->rank;
        TL_TRY(tl_arena_adopt(&c->base.arena, driver, release_driver, err));
        entry->value = driver;
    }
    if (!entry) return tl_no_memory(err);
    tl_array *outline;
    TL_TRY(tl_array_keep(
        &item->arena, tl_array_create(entry->value, array->transform, array->mode, &outline, err),
        &outline, err));
    *out = outline;
    return TL_OK;
}

static tl_json *copy_object(tl_arena *arena, const tl_json *object)
{
    return tl_json_edit(arena, tl_json_copy(arena, object, false));
}

/* The text of a value, without the spare room of the buffer that it was printed to. */
static const char *text_of(tl_item *item, tl_arena *scratch, const tl_json *json)
{
    return tl_arena_copy(&item->arena, tl_json_spell(scratch, json));
}

/* A selection, and the placing of an image's levels in a volume, need the source's description. */
static bool may_close_source(const tl_copy *c, const tl_original *o)
{
    return o->stored && o->stored->format->group_key && is_plain(o->array) &&
           !c->input.operand.is_transient && !c->wanted.select &&
           !tl_ome_level_path(c->items[0]->attributes, 0);
}

tl_code tl_item_adopt_source(tl_copy *c, tl_item *item, const tl_original *original,
                             tl_arena *holder, tl_error *err)
{
    const int64_t budget = c->wanted.memory ? c->wanted.memory : tl_pool_budget();
    tl_handles *h = &item->handles;
    tl_original *o = &item->original;
    *o = *original;
    item->store = o->array->driver->kvstore;
    h->closes = ++c->array_count > tl_max(budget / 4 / OPEN_ITEM_BYTES, FEWEST_KEPT_OPEN);
    if (!h->closes || !may_close_source(c, o)) {
        item->arena = *holder;
        *holder = (tl_arena){0};
        return TL_OK;
    }
    const tl_chunked *driver = (const tl_chunked *)o->array->driver;
    h->format = driver->format;
    h->context = driver->context;
    h->fill_missing = driver->fill_missing;
    h->spec = text_of(item, holder, driver->spec);
    h->metadata = text_of(item, holder, o->stored->stored);
    o->stored = NULL;
    o->attributes = copy_object(&item->arena, o->attributes);
    if (o->names) o->names = tl_json_copy(&item->arena, o->names, false);
    for (int d = 0; d < tl_array_rank(o->array); d++)
        if (o->units[d].base) o->units[d].base = tl_arena_copy(&item->arena, o->units[d].base);
    TL_TRY(tl_kvstore_keep(&item->arena, item->store, err));
    TL_TRY(tl_context_keep(&item->arena, h->context, err));
    TL_TRY(outline_of(c, item, o->array, &o->array, err));
    return tl_arena_check(holder, tl_arena_check(&item->arena, TL_OK, err), err);
}

static tl_code open_source(tl_item *item, tl_error *err)
{
    tl_handles *h = &item->handles;
    const tl_schema schema = tl_schema_empty();
    tl_chunked_request request = {.format = h->format,
                                  .formats = tl_folder_formats,
                                  .schema = &schema,
                                  .kvstore = item->store,
                                  .context = h->context,
                                  .flags = TL_READ | TL_OPEN};
    const tl_array *outline = h->source_outline = item->original.array;
    tl_array *array;
    TL_TRY(tl_json_parse(&h->arena, h->spec, strlen(h->spec), &request.spec, err));
    TL_TRY(tl_json_parse(&h->arena, h->metadata, strlen(h->metadata), &request.stored, err));
    TL_TRY(tl_array_keep(&h->arena, tl_chunked_open(&request, &array, err), &array, err));
    tl_chunked *driver = (tl_chunked *)array->driver;
    driver->fill_missing = h->fill_missing;
    TL_TRY(tl_array_keep(
        &h->arena, tl_array_create(&driver->base, outline->transform, outline->mode, &array, err),
        &array, err));
    item->original.array = array;
    item->original.stored = tl_chunked_current(driver);
    return tl_arena_adopt(&h->arena, item->original.stored, tl_description_release, err);
}

/* In a group, a new type is not meant for text, label images or the coordinates of a dimension. In
 * a checkpoint it is only for floats. */
static bool keeps_type(const tl_item *item)
{
    if (item->is_tensor) return tl_array_dtype(item->original.array)->kind != TL_KIND_FLOAT;
    const tl_item *group = item->parent;
    const bool is_label = group && group->parent && tl_ome_is_segmentation(group->attributes);
    return item->is_coordinate || is_label || (group && !is_plain(item->original.array));
}

/* A checkpoint's floats round, as they do in a load. */
tl_code tl_item_cast(tl_arena *arena, tl_item *item, const tl_array *array, const tl_dtype *dtype,
                     bool lossy, tl_error *err)
{
    if (!item->is_tensor || lossy || dtype == tl_array_dtype(array))
        return tl_checked_cast(arena, array, dtype, item->target.missing,
                               lossy ? &item->changed : NULL, &item->values, err);
    tl_array *rounded;
    TL_TRY(tl_array_keep(
        arena, tl_array_cast_checked(array, dtype, TL_CAST_ROUND_FLOATS, NULL, &rounded, err),
        &rounded, err));
    item->values = rounded;
    return TL_OK;
}

/* Where no attribute marks xarray's variables, they are the named arrays of plain groups, and those
 * of netCDF and of joined files even when they are copied alone. */
static bool is_variable(const tl_item *item)
{
    const tl_original *o = &item->original;
    const tl_format *format = o->stored ? o->stored->format : NULL;
    if (format && format->labels_attribute) return o->is_variable;
    const bool has_labels = !tl_array_rank(o->array) || *o->array->transform->dims[0].label;
    if (format ? format->container && format->container->details
               : !!tl_member_joined((tl_member){.array = (tl_array *)o->array}))
        return has_labels;
    return item->parent && !item->selection && !tl_ome_level_path(item->parent->attributes, 0) &&
           (o->names || !tl_array_rank(o->array) || (!format && has_labels));
}

static tl_code open_target(tl_copy *c, tl_item *item, tl_error *err)
{
    tl_arena *arena = &item->handles.arena;
    tl_original *original = &item->original;
    tl_wanted wanted = c->wanted;
    if (keeps_type(item)) wanted.dtype = NULL;
    original->is_variable = is_variable(item);
    if (!c->place.format->create) return tl_copy_design_file(c, item, &wanted, err);
    TL_TRY(tl_target_design(arena, &c->place, item->folder, original, &wanted, &item->target, err));
    tl_chunked *driver = (tl_chunked *)item->target.array->driver;
    /* A checkpoint stores every chunk, and `load` takes a missing one for damage. */
    if (item->tensor) driver->keep_fill = true;
    item->target.can_move = item->target.can_move && !driver->keep_fill &&
                            ((const tl_chunked *)original->array->driver)->fill_missing;
    TL_TRY(tl_item_cast(arena, item, item->target.source.array, driver->base.dtype, wanted.lossy,
                        err));
    if (item->passes) tl_item_connect(item);
    return TL_OK;
}

static tl_code open_both(tl_copy *c, tl_item *item, tl_error *err)
{
    if (item->handles.metadata) TL_TRY(open_source(item, err));
    return tl_arena_check(&item->handles.arena, open_target(c, item, err), err);
}

tl_code tl_item_design(tl_copy *c, tl_item *item, tl_error *err)
{
    tl_handles *h = &item->handles;
    const tl_format *format = c->place.format;
    TL_TRY(open_both(c, item, err));
    h->users = 1;
    h->closes &= format->create && !format->collection && is_plain(item->values);
    if (!h->closes) return TL_OK;
    item->target.metadata = h->new_metadata =
        tl_json_copy(&item->arena, item->target.metadata, false);
    h->new_attributes = copy_object(&item->arena, item->target.attributes);
    TL_TRY(outline_of(c, item, item->values, &h->values_outline, err));
    return tl_arena_check(&item->arena, TL_OK, err);
}

tl_code tl_item_open(tl_copy *c, tl_item *item, tl_error *err)
{
    tl_handles *h = &item->handles;
    if (!h->closes) return TL_OK;
    TL_TRY(tl_latch_take(&h->latch, err));
    tl_lock(h);
    const bool is_open = h->users++;
    tl_unlock(h);
    const tl_code rc = is_open ? TL_OK : open_both(c, item, err);
    if (rc) tl_item_close(item, rc);
    tl_latch_give(&h->latch);
    return tl_item_wrap(item, rc, err);
}

tl_code tl_item_close(tl_item *item, tl_code code)
{
    tl_handles *h = &item->handles;
    tl_arena closed = {0};
    if (!h->closes) return code;
    tl_lock(h);
    if (!--h->users) {
        if (h->metadata) {
            item->original.array = h->source_outline;
            item->original.stored = NULL;
        }
        item->target = (tl_target){.metadata = h->new_metadata, .attributes = h->new_attributes};
        item->values = h->values_outline;
        closed = h->arena;
        h->arena = (tl_arena){0};
    }
    tl_unlock(h);
    tl_arena_free(&closed);
    return code;
}

void tl_item_connect(tl_item *item)
{
    item->passes->from = item->values;
    item->passes->to = item->passes[item->pass_count - 1].to = item->target.array;
}
