/* Makes views, and carries the calls of `virtual_chunked` over to Python. */
#include "native.h"

#include <stdlib.h>

static PyObject *take_array(tl_code code, tl_array **array, const tl_error *err)
{
    return code ? raise_error(err, false) : *array ? wrap_array(*array) : Py_NewRef(Py_None);
}

static PyObject *array_with_transform(PyObject *module, PyObject *args)
{
    tl_array *array;
    tl_transform *transform;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&O&", as_array, &array, as_transform, &transform)) return NULL;
    return take_array(tl_array_with_transform(array, transform, &array, &err), &array, &err);
}

static PyObject *array_base(PyObject *module, PyObject *args)
{
    tl_array *array;
    tl_error err;
    return PyArg_ParseTuple(args, "O&", as_array, &array)
               ? take_array(tl_array_base(array, &array, &err), &array, &err)
               : NULL;
}

static PyObject *array_of_memory(PyObject *module, PyObject *args)
{
    PyObject *source;
    const tl_dtype *dtype;
    unsigned mode;
    tl_context *context;
    tl_buffer buffer;
    if (!PyArg_ParseTuple(args, "OO&IO&", &source, as_dtype, &dtype, &mode, as_context, &context))
        return NULL;
    PyObject *owner = lend_source(source, dtype, &buffer);
    reference *held = owner ? new_reference(owner) : NULL;
    Py_XDECREF(owner);
    tl_array *array;
    tl_error err;
    return held ? take_array(tl_array_from_buffer(&buffer, mode, release_reference, held, context,
                                                  &array, &err),
                             &array, &err)
                : NULL;
}

static PyObject *array_cast(PyObject *module, PyObject *args)
{
    tl_array *array;
    const tl_dtype *dtype;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&O&", as_array, &array, as_dtype, &dtype)) return NULL;
    return take_array(tl_array_cast(array, dtype, &array, &err), &array, &err);
}

static PyObject *array_downsample(PyObject *module, PyObject *args)
{
    tl_array *array;
    PyObject *given;
    const char *method;
    int64_t factors[TL_MAX_RANK];
    tl_error err;
    const int count = PyArg_ParseTuple(args, "O&Os", as_array, &array, &given, &method)
                          ? parse_integers(given, factors)
                          : -1;
    if (count < 0) return NULL;
    if (count != tl_array_rank(array))
        return PyErr_Format(
            PyExc_ValueError,
            "Number of downsample factors (%d) does not match TensorStore rank (%d)", count,
            tl_array_rank(array));
    return take_array(tl_array_downsample(array, factors, method, &array, &err), &array, &err);
}

/* Each layer is an array, or (spec, its context or None). `how` is "overlay", "stack" or "concat".
 */
static PyObject *array_of_layers(PyObject *module, PyObject *args)
{
    PyObject *given;
    const char *how;
    tl_dim_spec axis;
    tl_open_options options = {0};
    if (!PyArg_ParseTuple(args, "O!sO&IO&sO&", &PyTuple_Type, &given, &how, as_dim_spec, &axis,
                          &options.flags, as_context, &options.context, &options.schema,
                          as_transaction, &options.transaction))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(given);
    tl_layer *layers = PyMem_Calloc(count + 1, sizeof *layers);
    bool ok = layers || PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++) {
        PyObject *item = PyTuple_GetItem(given, (Py_ssize_t)i);
        ok = PyTuple_Check(item)
                 ? PyArg_ParseTuple(item, "sO&", &layers[i].spec, as_context, &layers[i].bound)
                 : as_array(item, &layers[i].array);
    }
    tl_array *array;
    tl_error err;
    tl_code rc = TL_OK;
    if (ok && strcmp(how, "overlay") == 0)
        rc = tl_array_overlay(layers, count, &options, &array, &err);
    else if (ok && strcmp(how, "concat") == 0)
        rc = tl_array_concat(layers, count, axis, &options, &array, &err);
    else if (ok)
        rc = tl_array_stack(layers, count, labs(axis.start) < 1024 ? (int)axis.start : 1024,
                            &options, &array, &err);
    PyMem_Free(layers);
    return ok ? take_array(rc, &array, &err) : NULL;
}

/* One call of a read or write function, from when it is posted until Python finishes it. */
typedef struct pending_call {
    event posted;
    PyObject *server; /* Borrowed: the array, which holds it, outlives its calls. */
    tl_chunk_call *call;
    tl_future *promise;
    bool writing;
} pending_call;

static void finish(pending_call *pending, const tl_error *failure)
{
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
    PyObject *capsule = PyCapsule_New(pending, "call", destroy_call), *work = NULL;
    if (capsule) {
        work = PyObject_CallMethod(
            pending->server, "prepare", "OiNNy#", capsule, (int)pending->writing,
            wrap_transform(tl_transform_retain(call->domain)), copy_to_ndarray(&call->buffer),
            call->generation.bytes, (Py_ssize_t)call->generation.length);
        Py_DECREF(capsule);
    } else {
        finish(pending, &(tl_error){.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"});
        free(pending);
    }
    if (!work) PyErr_WriteUnraisable(NULL);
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
    PyObject *server;
    unsigned mode;
    tl_open_options options = {0};
    if (!PyArg_ParseTuple(args, "OIs", &server, &mode, &options.schema)) return NULL;
    const tl_chunk_functions functions = {mode & TL_READ ? post_read : NULL,
                                          mode & TL_WRITE ? post_write : NULL, release_reference,
                                          new_reference(server)};
    tl_array *array;
    tl_error err;
    return functions.user
               ? take_array(tl_array_virtual(&functions, &options, &array, &err), &array, &err)
               : NULL;
}

static PyObject *array_server(PyObject *module, PyObject *args)
{
    tl_array *array;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array)) return NULL;
    const tl_chunk_functions *functions = tl_array_functions(array);
    return Py_NewRef(functions ? ((reference *)functions->user)->object : Py_None);
}

PyMethodDef view_functions[] = {FUNCTION(array_with_transform),
                                FUNCTION(array_base),
                                FUNCTION(array_of_memory),
                                FUNCTION(array_cast),
                                FUNCTION(array_downsample),
                                FUNCTION(array_of_layers),
                                FUNCTION(array_of_functions),
                                FUNCTION(array_server),
                                FUNCTION(call_succeeded),
                                FUNCTION(call_failed),
                                {0}};
