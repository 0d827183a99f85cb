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

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <tensorlith/tensorlith.h>

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define FUNCTION(name) {#name, name, METH_VARARGS, NULL}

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
    HOOK_SERVE_WHILE_WAITING,
    HOOK_ENCODE,
    HOOK_DECODE,
    HOOK_VALUES_FOR,
    HOOK_TARGET_OF,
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
PyObject *wrap_batch(tl_batch *batch);
PyObject *wrap_kvstore(tl_kvstore *store);
PyObject *wrap_transform(tl_transform *transform);
PyObject *wrap_future(tl_future *future);
PyObject *wrap_group(tl_group *group);
PyObject *wrap_image_writer(tl_image_writer *writer);
PyObject *wrap_transaction(tl_transaction *transaction);

/* Converters for "O&". None gives a NULL context. */
int as_context(PyObject *object, void *out);
int as_batch(PyObject *object, void *out); /* Takes a Batch, or None. */
int as_kvstore(PyObject *object, void *out);
int as_group(PyObject *object, void *out);
int as_image_writer(PyObject *object, void *out);
int as_transaction(PyObject *object, void *out); /* Or None. */
int as_transform(PyObject *object, void *out);
int as_array(PyObject *object, void *out);
int as_dtype(PyObject *name, void *out);
int as_generation(PyObject *object, void *out);

/* ---- buffers.c ---- */

/* Borrowed. */
PyArray_Descr *numpy_dtype(const tl_dtype *dtype);

/* Describes an ndarray whose type is that of `dtype`. */
bool describe_ndarray(PyArrayObject *ndarray, const tl_dtype *dtype, tl_buffer *out);

/* An ndarray over the buffer, which keeps `owner` alive. Steals that reference. */
PyObject *ndarray_of_buffer(const tl_buffer *buffer, PyObject *owner);

/* The same for a buffer from tl_buffer_create, which it takes over even if it fails. */
PyObject *adopt_buffer(tl_buffer *buffer);

/* A new ndarray with a copy of the buffer's elements, in the same order. */
PyObject *copy_to_ndarray(const tl_buffer *buffer);

/* Whether `object` is an ndarray, of no subclass, with the NumPy type `descr`. */
bool is_ndarray_of(PyObject *object, PyArray_Descr *descr);

/* Describes an ndarray of that type, converting nothing. Returns what keeps that memory alive. */
PyObject *lend_source(PyObject *source, const tl_dtype *dtype, tl_buffer *out);

/* Copies an ndarray of the buffer's shape and type into the buffer. */
bool copy_from_ndarray(const tl_buffer *buffer, PyArrayObject *ndarray);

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

/* A converter for "O&" that takes a label, a number or a slice. It borrows the label. */
int as_dim_spec(PyObject *object, void *out);

/* Parses what stands between brackets. Release `arrays` afterwards, even on failure. */
bool parse_terms(PyObject *key, term_list *out);
bool parse_numpy_terms(PyObject *key, term_list *out);

/* ---- future.c ---- */

/* Something that one of the library's threads leaves for a Python thread. `take` runs under the
 * GIL. It returns a callable, to be called where it may block; or NULL, without raising, if it is
 * done. */
typedef struct event {
    struct event *next;
    PyObject *(*take)(struct event *);
} event;

/* Makes the Python value of a future that has succeeded. */
typedef PyObject *(*value_maker)(tl_future *future);

typedef struct Future {
    PyObject_HEAD
    tl_future *future;
    value_maker make_value;
    PyObject *convert;  /* Optional: a callable that is applied to the value. */
    PyObject *borrowed; /* What the work reads or fills. Kept until it has stopped. */
    PyObject *origin;   /* That of the arrays whose Python functions the work may call, or NULL. */
    PyObject *result, *exception;
    PyObject *callbacks;
    struct Future *write; /* For a `.copy` future: the write's own. */
    bool cancelled, watched, fills_borrowed;
    bool is_promise;          /* Python code finishes it. */
    bool abandoned;           /* A write that a daemon thread started during the exit. */
    bool cancel_when_dropped; /* Its value is all that the work is good for. */
    /* Writes that nobody has seen the end of are on a list, so that exit can wait for them. */
    struct Future *next_write, **write_link;
    event finished;
} Future;

extern PyType_Spec future_spec;
extern PyMethodDef future_functions[];

/* Takes over `future`. `make_value` may be NULL for None, and `convert` NULL or None. */
Future *future_new(tl_future *future, value_maker make_value, PyObject *convert);

/* Keeps `object` alive until the work has stopped. */
bool future_borrow(Future *self, PyObject *object);

/* Keeps `origin`, which may be NULL, until the work has stopped. A result that is an array gets it.
 */
void future_keep_origin(Future *self, PyObject *origin);

double seconds_on(clockid_t clock);

/* Call it between the slices of a wait. False if a signal handler has raised. */
bool attend_while_waiting(void);

/* Waits interruptibly, and returns the result. */
PyObject *future_get(Future *self);

/* Waits until a write's source is free, and leaves its outcome unseen. Ctrl-C cancels it. */
bool future_await_copy(Future *copy);

/* Runs the callbacks, and lets go of what was borrowed if the work has stopped. */
void future_dispatch(Future *self);

/* ---- exit.c ---- */

extern PyMethodDef exit_functions[];

/* The calls of Python's functions and stores that the library waits for. For any thread. */
extern atomic_long pending_calls;

/* Marks it as a write: the exit waits for it, and its failure must not pass unseen. */
bool future_track_write(Future *self);
void future_mark_seen(Future *self);
void future_warn_if_unseen(Future *self);

void prepare_exit(void);

/* ---- events.c: hands finished work from the library's threads to Python's ---- */

extern PyMethodDef event_functions[];

/* Has a Python thread call future_dispatch when the work is done. */
bool watch_future(Future *self);

/* From any thread. A dispatcher must have been started. */
void post_event(event *e);
bool ensure_dispatcher(void);

/* A reference that any thread can give up, by calling release_reference on it. */
typedef struct reference {
    event released;
    PyObject *object;
} reference;
reference *new_reference(PyObject *object);
void release_reference(void *held);

/* Set while this thread holds the GIL and is releasing an array, which spares that a detour. */
extern _Thread_local bool releasing_with_gil;

void prepare_events(void);

/* ---- pending.c ---- */

/* The first member of a struct that describes one call. Set `posted.take`. */
typedef struct pending_call {
    event posted;
    tl_future *promise; /* NULL once the call is finished. */
} pending_call;

/* For any thread. Posts a copy of that struct, and returns what the library waits for. */
tl_future *post_pending(const pending_call *call, size_t size);

/* `failure` is NULL for a success. The second fails a call unless it is finished, and frees it. */
void finish_pending(pending_call *call, const tl_error *failure);
void discard_pending(pending_call *call, const tl_error *failure);

/* Gives the call to a new capsule, or discards it and raises. as_pending converts that back. */
PyObject *wrap_pending(pending_call *call);
int as_pending(PyObject *capsule, void *out);

extern PyMethodDef pending_functions[];

/* ---- array.c, calls.c, group.c, jobs.c, kvstore.c, transform.c, views.c ---- */

extern PyType_Spec array_spec;
extern PyObject *array_base_type;
extern PyMethodDef array_functions[], call_functions[], group_functions[], job_functions[],
    gather_functions[], transaction_functions[], kvstore_functions[], transform_functions[],
    ocdbt_functions[], view_functions[], virtual_functions[], credentials_functions[];

/* Takes over the reference. */
PyObject *wrap_array(tl_array *array);

/* An array that Python functions are part of has an origin: a callable that holds them, and makes
 * the whole array again. Views share it. Borrowed; NULL for other arrays. */
PyObject *array_origin(PyObject *array);
void array_set_origin(PyObject *array, PyObject *origin);

/* Wraps the array that a call has made, which may be NULL for None, or raises its error. */
PyObject *take_array(tl_code code, tl_array **array, const tl_error *err);

/* A value_maker for futures whose value is a tl_array. */
PyObject *make_array(tl_future *future);

/* Checks that the argument `out` can be filled with elements of `dtype`, and describes it. */
bool describe_out(PyObject *out, const tl_dtype *dtype, tl_buffer *buffer);

/* A new reference to the ndarray through which a caller's `out` is filled. None stays None. */
PyObject *lend_target(PyObject *out);

/* Has the future of a read into `target` give `out`, the tensor that lent it. Steals `target`. */
PyObject *give_back_target(PyObject *future, PyObject *target, PyObject *out);

/* Takes over the future of a read into `out`, or if that is None, into a new tl_buffer. */
PyObject *future_of_read(tl_future *started, PyObject *out);

/* Takes over the futures of a write, and returns the first. `lent`, which may be NULL, is kept
 * until the write has stopped. */
Future *futures_of_write(tl_future *started, tl_future *copied, PyObject *lent, Future **copy);

/* (copy, commit) of the same, with the source free again if `snapshot` is set. */
PyObject *stages_of_write(tl_future *started, tl_future *copied, PyObject *lent, bool snapshot,
                          value_maker make_value);

/* ---- gather.c, loader.c ---- */

extern PyMethodDef loader_functions[];

/* The handles of a tuple of arrays, borrowed, in memory from PyMem_Malloc. NULL if it has raised.
 */
tl_array **arrays_of_tuple(PyObject *arrays);

/* future_keep_origin for work on a tuple of arrays. */
void future_keep_origins(Future *self, PyObject *arrays);

/* ---- image_writer.c ---- */

extern PyMethodDef image_writer_functions[];

/* ---- stores.c ---- */

extern PyMethodDef store_functions[];

bool prepare_stores(void);

/* ---- device.c ---- */

extern PyMethodDef device_functions[];

/* Describes a tensor that device_import gave, and lends its device. Else NULL, without raising. */
tl_device *describe_on_device(PyObject *object, tl_buffer *out);

/* ---- checkpoint.c ---- */

extern PyMethodDef checkpoint_functions[];

#endif
