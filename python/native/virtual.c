/* Carries the calls of `virtual_chunked` over to Python. */
#include "native.h"

#include <stdlib.h>

/* One call of a read or write function, from when it is posted until Python finishes it. */
typedef struct pending_call {
    event posted;
    PyObject *link; /* Borrowed: the array, which holds it, outlives its calls. */
    tl_chunk_call *call;
    tl_future *promise;
    bool writing;
} pending_call;

/* The library holds the server only through a link, a capsule whose context points to it, so that
 * the collector can free a cycle through the functions. Arrays and futures keep the server alive as
 * their origin. The server holds a second capsule, which empties the link when the server goes.
 * A weak reference would be emptied too early: before the cycle's finalisers, which may write. */
static void empty_link(PyObject *guard)
{
    PyObject *link = PyCapsule_GetPointer(guard, NULL);
    PyCapsule_SetContext(link, NULL);
    Py_DECREF(link);
}

/* Returns (link, guard). */
static PyObject *new_link(PyObject *module, PyObject *server)
{
    PyObject *link = PyCapsule_New(server, "link", NULL);
    PyObject *guard = link ? PyCapsule_New(link, NULL, empty_link) : NULL;
    if (guard) PyCapsule_SetContext(link, server);
    PyObject *pair = guard ? Py_BuildValue("ON", link, guard) : NULL;
    if (!guard) Py_XDECREF(link);
    return pair;
}

static void finish(pending_call *pending, const tl_error *failure)
{
    pending_calls--;
    tl_promise_finish(pending->promise, failure);
    tl_future_release(pending->promise);
    pending->promise = NULL;
}

static void destroy_call(PyObject *capsule)
{
    pending_call *pending = PyCapsule_GetPointer(capsule, "call");
    if (pending->promise)
        finish(pending,
               &(tl_error){.code = TL_CANCELLED, .message = "The function never finished"});
    free(pending);
}

/* The server gets a copy of the chunk, which it may keep for as long as it likes. */
static PyObject *take_call(event *e)
{
    pending_call *pending = (pending_call *)e;
    const tl_chunk_call *call = pending->call;
    PyObject *server = PyCapsule_GetContext(pending->link);
    if (!server || !Py_REFCNT(server)) { /* A read whose future was dropped. */
        finish(pending, &(tl_error){.code = TL_CANCELLED, .message = "The array is gone"});
        free(pending);
        return NULL;
    }
    Py_INCREF(server);
    PyObject *capsule = PyCapsule_New(pending, "call", destroy_call), *work = NULL;
    if (capsule) {
        work = PyObject_CallMethod(server, "prepare", "OiNNy#", capsule, (int)pending->writing,
                                   wrap_transform(tl_transform_retain(call->domain)),
                                   copy_to_ndarray(&call->buffer), call->generation.bytes,
                                   (Py_ssize_t)call->generation.length);
        Py_DECREF(capsule);
    } else {
        finish(pending, &(tl_error){.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"});
        free(pending);
    }
    if (!work) PyErr_WriteUnraisable(NULL);
    Py_DECREF(server);
    return work;
}

static tl_future *post_call(void *user, tl_chunk_call *call, bool writing)
{
    tl_future *promise = tl_promise_create();
    pending_call *pending = tl_future_wait(promise, 0) ? NULL : malloc(sizeof *pending);
    if (!pending) {
        tl_promise_finish(promise,
                          &(tl_error){.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"});
        return promise;
    }
    *pending = (pending_call){
        {NULL, take_call}, ((reference *)user)->object, call, tl_future_retain(promise), writing};
    pending_calls++;
    post_event(&pending->posted);
    return promise;
}

static tl_future *post_read(void *user, tl_chunk_call *call)
{
    return post_call(user, call, false);
}

static tl_future *post_write(void *user, tl_chunk_call *call)
{
    return post_call(user, call, true);
}

static int as_pending_call(PyObject *capsule, void *out)
{
    const pending_call *pending = *(pending_call **)out = PyCapsule_GetPointer(capsule, "call");
    if (pending && !pending->promise)
        PyErr_SetString(PyExc_ValueError, "The call has been finished already");
    return pending && pending->promise;
}

/* Takes the call, the chunk, its generation, and whether a write's condition failed. */
static PyObject *call_succeeded(PyObject *module, PyObject *args)
{
    pending_call *pending;
    PyArrayObject *chunk;
    tl_generation generation;
    int conflict;
    if (!PyArg_ParseTuple(args, "O&O!O&p", as_pending_call, &pending, &PyArray_Type, &chunk,
                          as_generation, &generation, &conflict))
        return NULL;
    if (!pending->writing && !copy_from_ndarray(&pending->call->buffer, chunk)) return NULL;
    pending->call->generation = generation;
    pending->call->conflict = conflict;
    finish(pending, NULL);
    Py_RETURN_NONE;
}

/* Takes the call, a message, and the tag under which the exception is kept. */
static PyObject *call_failed(PyObject *module, PyObject *args)
{
    pending_call *pending;
    const char *message;
    tl_error failure = {.code = TL_UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&sk", as_pending_call, &pending, &message, &failure.tag))
        return NULL;
    snprintf(failure.message, sizeof failure.message, "%s", message);
    finish(pending, &failure);
    Py_RETURN_NONE;
}

static PyObject *array_of_functions(PyObject *module, PyObject *args)
{
    PyObject *link;
    unsigned mode;
    tl_open_options options = {0};
    if (!PyArg_ParseTuple(args, "OIs", &link, &mode, &options.schema)) return NULL;
    const tl_chunk_functions functions = {mode & TL_READ ? post_read : NULL,
                                          mode & TL_WRITE ? post_write : NULL, release_reference,
                                          new_reference(link)};
    tl_array *array;
    tl_error err;
    return functions.user
               ? take_array(tl_array_virtual(&functions, &options, &array, &err), &array, &err)
               : NULL;
}

PyMethodDef virtual_functions[] = {FUNCTION(array_of_functions),
                                   {"new_link", new_link, METH_O, NULL},
                                   FUNCTION(call_succeeded),
                                   FUNCTION(call_failed),
                                   {0}};
