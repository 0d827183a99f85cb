/* Carries the calls of `virtual_chunked` over to Python. */
#include "native.h"

/* One call of a read or write function. */
typedef struct chunk_call {
    pending_call base;
    PyObject *link; /* Borrowed: the array, which holds it, outlives its calls. */
    tl_chunk_call *call;
    bool writing;
} chunk_call;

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

/* The server gets a copy of the chunk, which it may keep for as long as it likes. */
static PyObject *take_call(event *e)
{
    chunk_call *pending = (chunk_call *)e;
    const tl_chunk_call *call = pending->call;
    PyObject *server = PyCapsule_GetContext(pending->link);
    if (!server || !Py_REFCNT(server)) { /* A read whose future was dropped. */
        discard_pending(&pending->base,
                        &(tl_error){.code = TL_CANCELLED, .message = "The array is gone"});
        return NULL;
    }
    Py_INCREF(server);
    PyObject *capsule = wrap_pending(&pending->base), *work = NULL;
    if (capsule) {
        work = PyObject_CallMethod(server, "prepare", "OiNNy#", capsule, (int)pending->writing,
                                   wrap_transform(tl_transform_retain(call->domain)),
                                   copy_to_ndarray(&call->buffer), call->generation.bytes,
                                   (Py_ssize_t)call->generation.length);
        Py_DECREF(capsule);
    }
    if (!work) PyErr_WriteUnraisable(NULL);
    Py_DECREF(server);
    return work;
}

static tl_future *post_call(void *user, tl_chunk_call *call, bool writing)
{
    const chunk_call pending = {.base.posted.take = take_call,
                                .link = ((reference *)user)->object,
                                .call = call,
                                .writing = writing};
    return post_pending(&pending.base, sizeof pending);
}

static tl_future *post_read(void *user, tl_chunk_call *call)
{
    return post_call(user, call, false);
}

static tl_future *post_write(void *user, tl_chunk_call *call)
{
    return post_call(user, call, true);
}

/* Takes the call, the chunk, its generation, and whether a write's condition failed. */
static PyObject *call_succeeded(PyObject *module, PyObject *args)
{
    chunk_call *pending;
    PyArrayObject *chunk;
    tl_generation generation;
    int conflict;
    if (!PyArg_ParseTuple(args, "O&O!O&p", as_pending, &pending, &PyArray_Type, &chunk,
                          as_generation, &generation, &conflict))
        return NULL;
    if (!pending->writing && !copy_from_ndarray(&pending->call->buffer, chunk)) return NULL;
    pending->call->generation = generation;
    pending->call->conflict = conflict;
    finish_pending(&pending->base, NULL);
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

                                   {0}};
