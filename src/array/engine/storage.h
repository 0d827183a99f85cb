/* Lets a job see the stored objects behind its views. */
#ifndef TL_ARRAY_ENGINE_STORAGE_H
#define TL_ARRAY_ENGINE_STORAGE_H

#include "array/engine/chunked.h"

typedef struct tl_stored_visitor {
    tl_code (*visit)(void *arg, tl_chunked *driver, const tl_selection *selection, tl_error *err);
    void *arg;
} tl_stored_visitor;

/* Visits, one at a time, the parts of stored arrays that reading the view would read. */
tl_code tl_array_visit_stored(const tl_array *view, const tl_stored_visitor *visitor,
                              tl_error *err);

/* The key of a scope whose value, an _Atomic int64_t, counts the objects that writes store. */
extern const char tl_counting_objects;

#endif
