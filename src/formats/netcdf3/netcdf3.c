/* A netCDF-3 file as a container. Each variable is a flat array, with gaps if it has records. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/attributes.h"
#include "formats/container.h"
#include "formats/netcdf3/header.h"

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    tl_cdf_header *header = container->state = tl_arena_array(&container->arena, 1, sizeof *header);
    return header ? tl_cdf_read_header(&container->arena, file, header, err) : tl_no_memory(err);
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const tl_cdf_header *header = container->state;
    const char **names = tl_arena_array(arena, header->variable_count + 1, sizeof *names);
    if (!names) return tl_no_memory(err);
    for (size_t i = 0; i < header->variable_count; i++) names[i] = header->variables[i].name;
    *out = (tl_key_list){.count = header->variable_count, .keys = names};
    return TL_OK;
}

static const tl_cdf_variable *variable_named(const tl_cdf_header *header, const char *name)
{
    return bsearch((const void *)&name, header->variables, header->variable_count,
                   sizeof *header->variables, tl_compare_names);
}

/* Labels differ, so a dimension that a variable has twice labels only the first. */
static void add_labels(tl_description *description, const tl_cdf_variable *v)
{
    for (int d = 0; d < v->rank; d++) {
        const char *name = v->dimensions[d]->name;
        int first = 0;
        while (!tl_streq(v->dimensions[first]->name, name)) first++;
        if (first == d)
            description->schema.domain[d].label = tl_arena_copy(&description->arena, name);
    }
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    const tl_cdf_header *header = container->state;
    const tl_cdf_variable *v = variable_named(header, path);
    if (!v) return TL_OK;
    out->kind = TL_ARRAY_NODE;
    if (v->rank > TL_MAX_RANK) return tl_undecodable(err, "It has %" PRId64 " dimensions", v->rank);
    int64_t shape[TL_MAX_RANK] = {0};
    for (int d = 0; d < v->rank; d++) shape[d] = v->dimensions[d]->length;
    const bool has_records = tl_cdf_has_records(v);
    /* Before the first record is written, a file ends where that would start. */
    const tl_flat_array array = {.dtype = v->dtype,
                                 .rank = (int)v->rank,
                                 .shape = shape,
                                 .offset = has_records && !*shape ? 0 : v->offset,
                                 .file_size = header->file_size,
                                 .byte_order = {.big_endian = true},
                                 .record_size = has_records ? header->record_size : 0};
    TL_TRY(tl_plain_describe_flat(out->description, &array, err));
    add_labels(out->description, v);
    out->description->has_netcdf_fill = true;
    return TL_OK;
}

/* A single number stands alone. */
static const tl_json *value_of(tl_arena *arena, const tl_cdf_attribute *a, const char *stored)
{
    if (a->dtype->kind == TL_KIND_BYTE) return tl_attribute_text(arena, stored, (size_t)a->count);
    const int size = a->dtype->size;
    tl_json *numbers = tl_json_array(arena);
    for (int64_t i = 0; i < a->count; i++, stored += size) {
        char element[TL_MAX_SCALAR];
        for (int b = 0; b < size; b++) element[b] = stored[size - 1 - b];
        tl_json_push(arena, numbers, tl_attribute_number(arena, a->dtype, element));
    }
    return a->count == 1 ? tl_json_at(numbers, 0) : numbers;
}

static tl_cdf_attributes attributes_at(const tl_cdf_header *header, const char *path)
{
    const tl_cdf_variable *v = variable_named(header, path);
    return v ? v->attributes : *path ? (tl_cdf_attributes){0} : header->attributes;
}

static tl_code attributes(const tl_container *container, tl_arena *arena, const char *path,
                          const tl_json **out, tl_error *err)
{
    const tl_cdf_header *header = container->state;
    const tl_cdf_attributes all = attributes_at(header, path);
    tl_json *object = tl_json_object(arena);
    for (int64_t i = 0; i < all.count; i++)
        tl_json_append(arena, object, tl_json_string(arena, all.items[i].name),
                       value_of(arena, &all.items[i], header->bytes + all.items[i].offset));
    *out = object;
    return TL_OK;
}

static tl_code add_root_details(const tl_cdf_header *header, tl_arena *arena, tl_json *out,
                                tl_error *err)
{
    const char **names = tl_arena_array(arena, header->variable_count + 1, sizeof *names);
    if (!names) return tl_no_memory(err);
    tl_json *order = tl_json_array(arena), *unlimited = tl_json_array(arena);
    for (size_t i = 0; i < header->variable_count; i++)
        names[header->variables[i].position] = header->variables[i].name;
    for (size_t i = 0; i < header->variable_count; i++)
        tl_json_push(arena, order, tl_json_string(arena, names[i]));
    if (header->unlimited)
        tl_json_push(arena, unlimited, tl_json_string(arena, header->unlimited->name));
    tl_json_set(arena, out, "order", order);
    tl_json_set(arena, out, "unlimited", unlimited);
    return TL_OK;
}

static tl_code details(const tl_container *container, tl_arena *arena, const char *path,
                       tl_json *out, tl_error *err)
{
    const tl_cdf_header *header = container->state;
    const tl_cdf_attributes all = attributes_at(header, path);
    for (int64_t i = 0; i < all.count; i++)
        if (all.items[i].dtype->kind != TL_KIND_BYTE)
            tl_attribute_note_type(arena, out, all.items[i].name, all.items[i].dtype);
    if (!*path) return add_root_details(header, arena, out, err);
    const tl_cdf_variable *v = variable_named(header, path);
    if (!v) return TL_OK;
    tl_json *names = tl_json_array(arena);
    for (int64_t d = 0; d < v->rank; d++)
        tl_json_push(arena, names, tl_json_string(arena, v->dimensions[d]->name));
    tl_json_set(arena, out, "dimensions", names);
    return TL_OK;
}

static const tl_container_ops container = {.noun = "netCDF-3 file",
                                           .parse = parse,
                                           .list = list,
                                           .find = find,
                                           .attributes = attributes,
                                           .details = details};

const tl_format tl_netcdf3_format = {
    TL_CONTAINER_FORMAT("netcdf3", "variable", &container),
    .is_safe = true,
    .recognizes = tl_cdf_recognizes,
    .load = tl_container_load,
    .locate = tl_plain_locate_flat,
};
