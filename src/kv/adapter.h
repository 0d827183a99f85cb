/* What stores that are made of other stores share. */
#ifndef TL_KV_ADAPTER_H
#define TL_KV_ADAPTER_H

#include "kv/kv.h"

/* The context resources of TensorStore's adapters that cache and decode. */
extern const tl_resource_type *const tl_adapter_resources[];

/* A range that lies within `whole`, with its generation and revision. It holds its own reference.
 */
tl_code tl_object_slice(tl_object *whole, int64_t offset, int64_t size, tl_object **out,
                        tl_error *err);

/* Bytes that were decoded from `whole`, which it likewise holds and takes after. It owns `data`,
 * which came from malloc, even if this fails. */
tl_code tl_object_decoded(tl_object *whole, char *data, int64_t size, tl_object **out,
                          tl_error *err);

/* A writer that collects its value in memory, and hands it to `publish` when it is committed. */
typedef struct tl_held_writer tl_held_writer;

/* As `commit` of tl_writer_ops. */
typedef tl_code (*tl_publisher)(tl_held_writer *writer, bool erase, const tl_generation *if_equal,
                                tl_generation *result, tl_error *err);

struct tl_held_writer {
    tl_writer base;
    tl_publisher publish;
    tl_kv *kv;
    tl_write_options options;
    struct tl_change *change; /* For the store to set, if it is part of an atomic commit. */
    tl_builder value;
    char key[];
};

tl_code tl_held_writer_create(tl_kv *kv, const char *key, const tl_write_options *options,
                              tl_publisher publish, tl_writer **out, tl_error *err);

/* `append_stored` for any writer and any object: it copies a piece at a time. */
tl_code tl_append_by_reading(tl_writer *writer, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err);

/* These fit the members of tl_kv_ops. The first is for a store that has one base. */
const char *tl_adapter_identify(tl_kv *kv, const char *path, tl_arena *arena);
tl_code tl_adapter_flush(tl_kv *kv, tl_flush *flush, tl_error *err);

/* A `check_key`. Servers resolve "." and "..", which would lead outside the store's path. */
tl_code tl_kv_refuse_dots(const char *key, tl_error *err);

#endif
