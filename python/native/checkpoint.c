/* Saves, opens and reads checkpoints. */
#include "native.h"

#include <stdlib.h>

/* (name, ndarray or tensor on a device, type name, shape or None, origin or None). `extents` has
 * room for the last two.
 */
static bool describe_named(PyObject *item, int64_t *extents, tl_named_tensor *out)
{
    PyObject *tensor, *given[2];
    const tl_dtype *dtype;
    if (!PyArg_ParseTuple(item, "yOO&OO", &out->name, &tensor, as_dtype, &dtype, &given[0],
                          &given[1]))
        return false;
    out->device = describe_on_device(tensor, &out->buffer);
    if (!out->device && !PyArray_Check(tensor)) return PyErr_BadArgument();
    if (!out->device && !describe_ndarray((PyArrayObject *)tensor, dtype, &out->buffer))
        return false;
    for (ptrdiff_t i = 0; i < 2 && given[i] != Py_None; i++) {
        const int rank = parse_integers(given[i], extents + i * TL_MAX_RANK);
        if (rank >= 0 && rank != out->buffer.rank)
            PyErr_Format(PyExc_ValueError, "%R does not fit a piece of rank %d", given[i],
                         out->buffer.rank);
        if (PyErr_Occurred()) return false;
        *(i ? &out->origin : &out->shape) = extents + i * TL_MAX_RANK;
    }
    return true;
}

static PyObject *checkpoint_save(PyObject *module, PyObject *args)
{
    PyObject *items;
    const char *path, *options;
    tl_context *context;
    int snapshot;
    if (!PyArg_ParseTuple(args, "O!ssO&p", &PyTuple_Type, &items, &path, &options, as_context,
                          &context, &snapshot))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(items);
    tl_named_tensor *tensors = calloc(count + 1, sizeof *tensors);
    int64_t(*extents)[2 * TL_MAX_RANK] = calloc(count + 1, sizeof *extents);
    bool ok = (tensors && extents) || PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++)
        ok = describe_named(PyTuple_GetItem(items, (Py_ssize_t)i), extents[i], &tensors[i]);
    tl_future *started = NULL, *copied = NULL;
    Py_BEGIN_ALLOW_THREADS
    if (ok)
        started = (snapshot ? tl_save_snapshot_async : tl_save_async)(tensors, count, path, options,
                                                                      context, &copied);
    Py_END_ALLOW_THREADS
    free(extents);
    free(tensors);
    return ok ? stages_of_write(started, copied, items, snapshot, NULL) : NULL;
}

static PyObject *checkpoint_checksum(PyObject *module, PyObject *args)
{
    PyObject *item;
    tl_named_tensor tensor = {0};
    int64_t extents[2 * TL_MAX_RANK];
    uint32_t sum;
    tl_error err;
    tl_code rc;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &item) ||
        !describe_named(item, extents, &tensor))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    rc = tl_tensor_checksum(&tensor, &sum, &err);
    Py_END_ALLOW_THREADS
    return rc ? raise_error(&err, false) : PyLong_FromUnsignedLong(sum);
}

static PyObject *checkpoint_finalize(PyObject *module, PyObject *args)
{
    const char *path, *options;
    tl_context *context;
    if (!PyArg_ParseTuple(args, "ssO&", &path, &options, as_context, &context)) return NULL;
    Future *future = future_new(tl_finalize_async(path, options, context), NULL, NULL);
    if (future && !future_track_write(future)) Py_CLEAR(future);
    return (PyObject *)future;
}

/* (handle, tree, [(name, array, index of the first that it is tied to)]) */
static PyObject *make_checkpoint(tl_future *future)
{
    const tl_checkpoint *checkpoint = tl_future_value(future);
    PyObject *items = PyList_New((Py_ssize_t)checkpoint->count);
    for (size_t i = 0; items && i < checkpoint->count; i++) {
        const tl_array *array = checkpoint->arrays[i];
        PyObject *item =
            Py_BuildValue("yNn", checkpoint->names[i], wrap_array(tl_array_retain(array)),
                          (Py_ssize_t)checkpoint->ties[i]);
        if (!item || PyList_SetItem(items, (Py_ssize_t)i, item) < 0) Py_CLEAR(items);
    }
    if (!items) return NULL;
    return Py_BuildValue("NyN", wrap_future(tl_future_retain(future)), checkpoint->tree, items);
}

static PyObject *checkpoint_open(PyObject *module, PyObject *args)
{
    const char *path, *options;
    tl_context *context;
    if (!PyArg_ParseTuple(args, "ssO&", &path, &options, as_context, &context)) return NULL;
    return (PyObject *)future_new(tl_checkpoint_open_async(path, options, context), make_checkpoint,
                                  NULL);
}

/* Takes the handle, and a tuple of (view, ndarray or tensor on a device). */
static PyObject *checkpoint_read(PyObject *module, PyObject *args)
{
    PyObject *handle, *pairs, *out;
    if (!PyArg_ParseTuple(args, "OO!", &handle, &PyTuple_Type, &pairs)) return NULL;
    tl_future *opened = PyCapsule_GetPointer(handle, "tl_future");
    if (!opened) return NULL;
    const size_t count = (size_t)PyTuple_Size(pairs);
    tl_array **views = calloc(count + 1, sizeof(tl_array *));
    tl_buffer *targets = calloc(count + 1, sizeof *targets);
    tl_device **devices = calloc(count + 1, sizeof(tl_device *));
    bool ok = views && targets && devices;
    if (!ok) PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++)
        ok = PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "O&O", as_array, &views[i],
                              &out) &&
             ((devices[i] = describe_on_device(out, &targets[i])) ||
              describe_out(out, tl_array_dtype(views[i]), &targets[i]));
    tl_future *started = ok ? tl_checkpoint_read_to_devices_async(tl_future_value(opened), views,
                                                                  targets, devices, count)
                            : NULL;
    free(devices);
    free(targets);
    free(views);
    return ok ? future_of_read(started, pairs) : NULL;
}

static PyObject *make_owner(tl_future *future)
{
    return wrap_future(tl_future_retain(future));
}

/* Takes the handle, and a tuple of views. The future gives what holds the mappings. */
static PyObject *checkpoint_map(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    if (!PyArg_ParseTuple(args, "OO!", &handle, &PyTuple_Type, &given)) return NULL;
    tl_future *opened = PyCapsule_GetPointer(handle, "tl_future");
    tl_array **views = opened ? arrays_of_tuple(given) : NULL;
    if (!views) return NULL;
    tl_future *started =
        tl_checkpoint_map_async(tl_future_value(opened), views, (size_t)PyTuple_Size(given));
    PyMem_Free((void *)views);
    return (PyObject *)future_new(started, make_owner, NULL);
}

/* Takes that holder and the number of views, and gives their ndarrays. */
static PyObject *checkpoint_mapped(PyObject *module, PyObject *args)
{
    PyObject *owner;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "On", &owner, &count)) return NULL;
    tl_future *future = PyCapsule_GetPointer(owner, "tl_future");
    PyObject *arrays = future ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        PyObject *array =
            ndarray_of_buffer((tl_buffer *)tl_future_value(future) + i, Py_NewRef(owner));
        if (!array || PyList_SetItem(arrays, i, array) < 0) Py_CLEAR(arrays);
    }
    return arrays;
}

/* An ndarray of unset bytes, on huge pages if it is large. */
static PyObject *new_block(PyObject *module, PyObject *args)
{
    long long size;
    tl_buffer *block;
    tl_error err;
    if (!PyArg_ParseTuple(args, "L", &size)) return NULL;
    if (tl_buffer_create(tl_dtype_find("uint8"), 1, &(int64_t){size}, TL_ORDER_C, &block, &err))
        return raise_error(&err, false);
    return adopt_buffer(block);
}

PyMethodDef checkpoint_functions[] = {
    FUNCTION(checkpoint_save),   FUNCTION(checkpoint_checksum), FUNCTION(checkpoint_finalize),
    FUNCTION(checkpoint_open),   FUNCTION(checkpoint_read),     FUNCTION(checkpoint_map),
    FUNCTION(checkpoint_mapped), FUNCTION(new_block),           {0}};
