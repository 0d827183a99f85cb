/* Converts between tl_buffer and NumPy arrays, and between lists of integers. */
#include "native.h"

PyArray_Descr *numpy_dtype(const tl_dtype *dtype)
{
    static PyObject *known;
    if (!known && !(known = PyDict_New())) return NULL;
    PyObject *key = PyLong_FromVoidPtr((void *)dtype);
    if (!key) return NULL;
    PyObject *found = PyDict_GetItemWithError(known, key);
    if (!found && !PyErr_Occurred()) {
        PyObject *made = PyObject_CallFunction(hooks[HOOK_NUMPY_DTYPE], "s", tl_dtype_name(dtype));
        if (made && PyDict_SetItem(known, key, made) == 0) found = made;
        Py_XDECREF(made);
    }
    Py_DECREF(key);
    return (PyArray_Descr *)found;
}

bool describe_ndarray(PyArrayObject *ndarray, const tl_dtype *dtype, tl_buffer *out)
{
    out->data = PyArray_DATA(ndarray);
    out->dtype = dtype;
    out->rank = PyArray_NDIM(ndarray);
    if (out->rank > TL_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "Array of rank %d is not supported; the limit is %d",
                     out->rank, TL_MAX_RANK);
        return false;
    }
    for (int d = 0; d < out->rank; d++) {
        out->shape[d] = PyArray_DIM(ndarray, d);
        out->strides[d] = PyArray_STRIDE(ndarray, d);
    }
    return true;
}

PyObject *ndarray_of_buffer(const tl_buffer *buffer, PyObject *owner)
{
    PyArray_Descr *descr = owner ? numpy_dtype(buffer->dtype) : NULL;
    Py_XINCREF((PyObject *)descr);
    PyObject *ndarray =
        descr ? PyArray_NewFromDescr(&PyArray_Type, descr, buffer->rank, buffer->shape,
                                     buffer->strides, buffer->data, NPY_ARRAY_WRITEABLE, NULL)
              : NULL;
    if (!ndarray)
        Py_XDECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)ndarray, owner) < 0)
        Py_CLEAR(ndarray);
    return ndarray;
}

PyObject *tuple_of_integers(int count, const int64_t *values)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(values[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

int parse_integers(PyObject *sequence, int64_t *values)
{
    const Py_ssize_t count = PySequence_Size(sequence);
    if (count > TL_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "Rank %zd is outside valid range [0, %d]", count,
                     TL_MAX_RANK);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        if (item) values[i] = item == Py_None ? TL_NONE : PyLong_AsLongLong(item);
        Py_XDECREF(item);
    }
    return PyErr_Occurred() ? -1 : (int)count;
}
