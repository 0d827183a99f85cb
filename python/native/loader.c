/* The data loader. */
#include "native.h"

static void destroy_loader(PyObject *capsule)
{
    tl_loader_release(PyCapsule_GetPointer(capsule, "tl_loader"));
}

static int as_loader(PyObject *capsule, void *out)
{
    return (*(void **)out = PyCapsule_GetPointer(capsule, "tl_loader")) != NULL;
}

/* (handle, length, fingerprint) */
static PyObject *loader_create(PyObject *module, PyObject *args)
{
    PyObject *given;
    const char *options;
    if (!PyArg_ParseTuple(args, "O!s", &PyTuple_Type, &given, &options)) return NULL;
    const Py_ssize_t count = PyTuple_Size(given);
    const tl_array **arrays = (const tl_array **)arrays_of_tuple(given);
    if (!arrays) return NULL;
    tl_loader *loader = NULL;
    tl_error err;
    if (tl_loader_create(arrays, (size_t)count, options, &loader, &err)) raise_error(&err, false);
    PyMem_Free((void *)arrays);
    PyObject *handle = loader ? PyCapsule_New(loader, "tl_loader", destroy_loader) : NULL;
    if (handle)
        return Py_BuildValue("NLK", handle, (long long)tl_loader_length(loader),
                             (unsigned long long)tl_loader_fingerprint(loader));
    tl_loader_release(loader);
    return NULL;
}

static PyObject *loader_seek(PyObject *module, PyObject *args)
{
    tl_loader *loader;
    long long epoch, batch;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&LL", as_loader, &loader, &epoch, &batch)) return NULL;
    tl_code rc;
    Py_BEGIN_ALLOW_THREADS
    rc = tl_loader_seek(loader, epoch, batch, &err);
    Py_END_ALLOW_THREADS
    return rc ? raise_error(&err, false) : Py_NewRef(Py_None);
}

/* Takes the handle, and the arrays, which are kept while their Python functions may be called. */
static PyObject *loader_pending(PyObject *module, PyObject *args)
{
    tl_loader *loader;
    PyObject *arrays;
    if (!PyArg_ParseTuple(args, "O&O!", as_loader, &loader, &PyTuple_Type, &arrays)) return NULL;
    tl_future *pending;
    Py_BEGIN_ALLOW_THREADS
    pending = tl_loader_pending(loader);
    Py_END_ALLOW_THREADS
    if (!pending) Py_RETURN_NONE;
    Future *future = future_new(pending, NULL, NULL);
    if (future) future_keep_origins(future, arrays);
    return (PyObject *)future;
}

static void recycle(PyObject *capsule)
{
    tl_loader_recycle(PyCapsule_GetPointer(capsule, NULL));
}

/* Takes over the buffer. */
static PyObject *ndarray_of_batch(tl_buffer *buffer)
{
    PyObject *owner = NULL, *copy = NULL;
    if (tl_dtype_holds_strings(buffer->dtype))
        copy = copy_to_ndarray(buffer);
    else
        owner = PyCapsule_New(buffer, NULL, recycle);
    if (owner) return ndarray_of_buffer(buffer, owner);
    tl_loader_recycle(buffer);
    return copy;
}

/* A list of ndarrays, or None at the end of the epoch. */
static PyObject *loader_next(PyObject *module, PyObject *args)
{
    tl_loader *loader;
    if (!PyArg_ParseTuple(args, "O&", as_loader, &loader)) return NULL;
    const size_t width = tl_loader_width(loader);
    tl_buffer **buffers = PyMem_Calloc(width, sizeof(tl_buffer *));
    if (!buffers) return PyErr_NoMemory();
    tl_error err;
    tl_code rc;
    Py_BEGIN_ALLOW_THREADS
    rc = tl_loader_next(loader, buffers, &err);
    Py_END_ALLOW_THREADS
    PyObject *batch = rc         ? raise_error(&err, false)
                      : *buffers ? PyList_New((Py_ssize_t)width)
                                 : Py_NewRef(Py_None);
    for (size_t i = 0; i < width && buffers[i]; i++) {
        if (!batch) {
            tl_loader_recycle(buffers[i]);
            continue;
        }
        PyObject *item = ndarray_of_batch(buffers[i]);
        if (!item || PyList_SetItem(batch, (Py_ssize_t)i, item) < 0) Py_CLEAR(batch);
    }
    PyMem_Free((void *)buffers);
    return batch;
}

PyMethodDef loader_functions[] = {FUNCTION(loader_create),
                                  FUNCTION(loader_seek),
                                  FUNCTION(loader_pending),
                                  FUNCTION(loader_next),
                                  {0}};
