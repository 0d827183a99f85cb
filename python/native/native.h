/* What the parts of the extension module share. It is a client of the public headers only. */
#ifndef TENSORLITH_NATIVE_H
#define TENSORLITH_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL tensorlith_numpy_api
#ifndef NATIVE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <string.h>

#include <tensorlith/tensorlith.h>

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- module.c ---- */

/* Python objects that the package hands over at import, under the names in module.c. */
typedef enum hook {
    HOOK_ARRAY_TYPE,
    HOOK_FUTURE_TYPE,
    HOOK_WRITE_FUTURES,
    HOOK_MAKE_ERROR,
    HOOK_CANCELLED_ERROR,
    HOOK_NUMPY_DTYPE,
    HOOK_START_DISPATCHER,
    HOOK_COUNT
} hook;
extern PyObject *hooks[HOOK_COUNT];

/* A new exception object. Errors of indexing have classes of their own. */
PyObject *make_error(const tl_error *err, bool indexing);

/* Both raise, and return NULL. */
PyObject *raise_error(const tl_error *err, bool indexing);
PyObject *raise_exception(PyObject *exception);

/* Takes over text from the library, or raises if `code` is a failure. */
PyObject *take_text(tl_code code, char *text, const tl_error *err);

/* ---- handles.c: library handles in capsules. Wrapping takes over the reference. ---- */

PyObject *wrap_context(tl_context *context);
PyObject *wrap_kvstore(tl_kvstore *store);
PyObject *wrap_transform(tl_transform *transform);
PyObject *wrap_future(tl_future *future);

/* Converters for "O&". None gives a NULL context. */
int as_context(PyObject *object, void *out);
int as_kvstore(PyObject *object, void *out);
int as_transform(PyObject *object, void *out);
int as_array(PyObject *object, void *out);
int as_dtype(PyObject *name, void *out);

/* ---- buffers.c ---- */

/* Borrowed. */
PyArray_Descr *numpy_dtype(const tl_dtype *dtype);

/* Describes an ndarray whose type is that of `dtype`. */
bool describe_ndarray(PyArrayObject *ndarray, const tl_dtype *dtype, tl_buffer *out);

/* An ndarray over the buffer, which keeps `owner` alive. Steals that reference. */
PyObject *ndarray_of_buffer(const tl_buffer *buffer, PyObject *owner);

PyObject *tuple_of_integers(int count, const int64_t *values);

/* Up to TL_MAX_RANK integers, with None as TL_NONE. Returns their number, or -1. */
int parse_integers(PyObject *sequence, int64_t *values);

/* ---- terms.c ---- */

enum { MAX_TERMS = 2 * TL_MAX_RANK + 1 };

typedef struct term_list {
    int count;
    tl_term terms[MAX_TERMS];
    PyObject *arrays; /* A list that keeps index arrays alive, or NULL. */
} term_list;

/* Parses what stands between brackets. Release `arrays` afterwards, even on failure. */
bool parse_terms(PyObject *key, term_list *out);

/* ---- future.c ---- */

/* Makes the Python value of a future that has succeeded. */
typedef PyObject *(*value_maker)(tl_future *future);

typedef struct Future {
    PyObject_HEAD
    tl_future *future;
    value_maker make_value;
    PyObject *convert;  /* Optional: a callable that is applied to the value. */
    PyObject *borrowed; /* What the work reads or fills. Kept until it has stopped. */
    PyObject *result, *exception;
    PyObject *callbacks;
    struct Future *write; /* For a `.copy` future: the write's own. */
    bool cancelled, watched, fills_borrowed;
    bool cancel_when_dropped; /* Its value is all that the work is good for. */
    /* Writes that nobody has seen the end of are on a list, so that exit can wait for them. */
    struct Future *next_write, **write_link;
    struct Future *next_finished;
} Future;

extern PyType_Spec future_spec;
extern PyMethodDef future_functions[];

/* Takes over `future`. `make_value` may be NULL for None, and `convert` NULL or None. */
Future *future_new(tl_future *future, value_maker make_value, PyObject *convert);

/* Keeps `object` alive until the work has stopped. */
bool future_borrow(Future *self, PyObject *object);

/* Marks it as a write, whose failure must not pass unseen. */
bool future_track_write(Future *self);

/* Waits interruptibly, and returns the result. */
PyObject *future_get(Future *self);

/* Runs the callbacks, and lets go of what was borrowed if the work has stopped. */
void future_dispatch(Future *self);

/* ---- events.c: hands finished work from the library's threads to Python's ---- */

extern PyMethodDef event_functions[];

/* Has a Python thread call future_dispatch when the work is done. */
bool watch_future(Future *self);

void prepare_events(void);

/* ---- array.c, calls.c, kvstore.c ---- */

extern PyType_Spec array_spec;
extern PyObject *array_base_type;
extern PyMethodDef array_functions[], call_functions[], kvstore_functions[];

/* Takes over the reference. */
PyObject *wrap_array(tl_array *array);

/* A value_maker for futures whose value is a tl_array. */
PyObject *make_array(tl_future *future);

#endif
