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

typedef bool (*element_mover)(const tl_dtype *dtype, tl_string **string, PyObject **object);

static bool is_named(const tl_dtype *dtype, const char *name)
{
    return strcmp(tl_dtype_name(dtype), name) == 0;
}

static bool decode_element(const tl_dtype *dtype, tl_string **string, PyObject **object)
{
    const char *data = tl_string_data(*string);
    const Py_ssize_t size = (Py_ssize_t)tl_string_size(*string);
    PyObject *old = *object;
    if (is_named(dtype, "ustring"))
        *object = PyUnicode_DecodeUTF8(data, size, NULL);
    else if (is_named(dtype, "string"))
        *object = PyBytes_FromStringAndSize(data, size);
    else
        *object = PyObject_CallFunction(hooks[HOOK_DECODE], "y#", data, size);
    Py_XDECREF(old);
    return *object != NULL;
}

/* The usual cases do without a call into Python, which would take most of the time. */
static PyObject *bytes_of(const tl_dtype *dtype, PyObject *object)
{
    if (PyUnicode_Check(object) && is_named(dtype, "ustring"))
        return PyUnicode_AsUTF8String(object);
    if (PyBytes_Check(object) && is_named(dtype, "string")) return Py_NewRef(object);
    return PyObject_CallFunction(hooks[HOOK_ENCODE], "sO", tl_dtype_name(dtype), object);
}

static bool encode_element(const tl_dtype *dtype, tl_string **string, PyObject **object)
{
    PyObject *bytes = bytes_of(dtype, *object ? *object : Py_None);
    char *data;
    Py_ssize_t size;
    if (bytes && PyBytes_AsStringAndSize(bytes, &data, &size) == 0) {
        tl_string_release(*string);
        if (!(*string = tl_string_create(data, (size_t)size))) PyErr_NoMemory();
    }
    Py_XDECREF(bytes);
    return !PyErr_Occurred();
}

static bool move_strings(const tl_buffer *buffer, PyArrayObject *ndarray, int d, char *string,
                         char *object, element_mover move)
{
    if (d == buffer->rank)
        return move(buffer->dtype, (tl_string **)(void *)string, (PyObject **)(void *)object);
    for (int64_t i = 0; i < buffer->shape[d]; i++)
        if (!move_strings(buffer, ndarray, d + 1, string + i * buffer->strides[d],
                          object + i * PyArray_STRIDE(ndarray, d), move))
            return false;
    return true;
}

PyObject *copy_to_ndarray(const tl_buffer *buffer)
{
    /* For strings this view holds no Python objects. It only lends its shape and its order. */
    PyArrayObject *view = (PyArrayObject *)ndarray_of_buffer(buffer, Py_NewRef(Py_None));
    PyArrayObject *copy =
        view ? (PyArrayObject *)PyArray_NewLikeArray(view, NPY_KEEPORDER, NULL, 0) : NULL;
    if (copy &&
        (tl_dtype_holds_strings(buffer->dtype)
             ? !move_strings(buffer, copy, 0, buffer->data, PyArray_DATA(copy), decode_element)
             : PyArray_CopyInto(copy, view) < 0))
        Py_CLEAR(copy);
    Py_XDECREF((PyObject *)view);
    return (PyObject *)copy;
}

bool copy_from_ndarray(const tl_buffer *buffer, PyArrayObject *ndarray)
{
    PyArray_Descr *descr = numpy_dtype(buffer->dtype);
    if (!descr) return false;
    if (PyArray_NDIM(ndarray) != buffer->rank ||
        !PyArray_CompareLists(PyArray_DIMS(ndarray), buffer->shape, buffer->rank) ||
        !PyArray_EquivTypes(PyArray_DESCR(ndarray), descr)) {
        PyErr_SetString(PyExc_ValueError, "The array's shape or type was changed");
        return false;
    }
    if (tl_dtype_holds_strings(buffer->dtype))
        return move_strings(buffer, ndarray, 0, buffer->data, PyArray_DATA(ndarray),
                            encode_element);
    PyObject *view = ndarray_of_buffer(buffer, Py_NewRef(Py_None));
    const bool copied = view && PyArray_CopyInto((PyArrayObject *)view, ndarray) == 0;
    Py_XDECREF(view);
    return copied;
}

static void destroy_buffer(PyObject *capsule)
{
    tl_buffer_destroy(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *adopt_buffer(tl_buffer *buffer)
{
    PyObject *owner = PyCapsule_New(buffer, NULL, destroy_buffer);
    if (owner) return ndarray_of_buffer(buffer, owner);
    tl_buffer_destroy(buffer);
    return NULL;
}

static PyObject *lend_strings(PyArrayObject *objects, tl_buffer *out)
{
    tl_buffer *strings;
    tl_error err;
    if (tl_buffer_create(out->dtype, out->rank, out->shape, TL_ORDER_C, &strings, &err))
        return raise_error(&err, false);
    PyObject *owner =
        copy_from_ndarray(strings, objects) ? PyCapsule_New(strings, NULL, destroy_buffer) : NULL;
    *out = *strings;
    if (!owner) tl_buffer_destroy(strings);
    return owner;
}

bool is_ndarray_of(PyObject *object, PyArray_Descr *descr)
{
    return PyArray_CheckExact(object) &&
           PyArray_EquivTypes(PyArray_DESCR((PyArrayObject *)object), descr);
}

PyObject *lend_source(PyObject *source, const tl_dtype *dtype, tl_buffer *out)
{
    PyArray_Descr *descr = numpy_dtype(dtype);
    if (!descr) return NULL;
    if (!is_ndarray_of(source, descr))
        return PyErr_Format(PyExc_TypeError, "Expected an ndarray of %R", descr);
    if (!describe_ndarray((PyArrayObject *)source, dtype, out)) return NULL;
    return tl_dtype_holds_strings(dtype) ? lend_strings((PyArrayObject *)source, out)
                                         : Py_NewRef(source);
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
