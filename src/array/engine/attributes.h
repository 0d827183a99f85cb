/* The attributes of an array or a group, wherever its format keeps them. */
#ifndef TL_ARRAY_ENGINE_ATTRIBUTES_H
#define TL_ARRAY_ENGINE_ATTRIBUTES_H

#include "array/engine/metadata.h"

/* The key that holds them. NULL if the format has none. */
const char *tl_attributes_key(const tl_format *format);

/* The attributes in that key's value, which may be NULL. */
tl_code tl_attributes_in(tl_arena *arena, const tl_format *format, const tl_json *value,
                         const tl_json **out, tl_error *err);

typedef struct tl_attribute_change {
    const tl_json *set, *remove;
    /* Optional, in place of `set`: gives that, or NULL, from the attributes as they are stored. */
    const tl_json *(*derive)(void *arg, tl_arena *arena, const tl_json *attributes);
    void *arg;
} tl_attribute_change;

tl_code tl_attribute_change_parse(tl_arena *arena, const char *set, const char *remove,
                                  tl_attribute_change *out, tl_error *err);

/* Applies the change to the node at the store's path, and gives all its attributes. */
tl_code tl_attributes_update(tl_arena *arena, const tl_kvstore *node, const tl_format *format,
                             tl_attribute_change change, const tl_json **out, tl_error *err);

/* Makes their text the value of a future. */
tl_code tl_attributes_deliver(tl_future *future, const tl_json *attributes, tl_error *err);

#endif
