/* `read_many`. */
#include "native.h"

static PyObject *start_gather(const tl_array *const *views, size_t count, PyObject *out,
                              tl_batch *batch)
{
    tl_buffer buffer;
    if (!count) return PyErr_Format(PyExc_ValueError, "At least one view is needed");
    if (out != Py_None && !describe_out(out, tl_array_dtype(views[0]), &buffer)) return NULL;
    tl_batch_use(batch);
    tl_future *started = tl_array_read_many_async(views, count, out == Py_None ? NULL : &buffer);
    tl_batch_use(NULL);
    return future_of_read(started, out);
}

tl_array **arrays_of_tuple(PyObject *arrays)
{
    const Py_ssize_t count = PyTuple_Size(arrays);
    tl_array **handles = PyMem_Calloc((size_t)count, sizeof(tl_array *));
    if (!handles) PyErr_NoMemory();
    for (Py_ssize_t i = 0; handles && i < count; i++) {
        if (as_array(PyTuple_GetItem(arrays, i), (void *)&handles[i])) continue;
        PyMem_Free((void *)handles);
        return NULL;
    }
    return handles;
}

void future_keep_origins(Future *self, PyObject *arrays)
{
    bool has_origin = false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(arrays); i++)
        has_origin |= !!array_origin(PyTuple_GetItem(arrays, i));
    if (has_origin) future_keep_origin(self, arrays);
}

static PyObject *array_read_many(PyObject *module, PyObject *args)
{
    PyObject *given, *out;
    tl_batch *batch;
    if (!PyArg_ParseTuple(args, "O!OO&", &PyTuple_Type, &given, &out, as_batch, &batch))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(given);
    const tl_array **views = (const tl_array **)arrays_of_tuple(given);
    PyObject *target = views ? lend_target(out) : NULL, *future = NULL;
    if (target)
        future = give_back_target(start_gather(views, (size_t)count, target, batch), target, out);
    PyMem_Free((void *)views);
    if (future) future_keep_origins((Future *)future, given);
    return future;
}

PyMethodDef gather_functions[] = {FUNCTION(array_read_many), {0}};
