/* Carries the library's handles in capsules. */
#include "native.h"

#define DEFINE_WRAP(name)                                                                          \
    static void destroy_##name(PyObject *capsule)                                                  \
    {                                                                                              \
        tl_##name##_release(PyCapsule_GetPointer(capsule, "tl_" #name));                           \
    }                                                                                              \
    PyObject *wrap_##name(tl_##name *handle)                                                       \
    {                                                                                              \
        if (!handle) Py_RETURN_NONE;                                                               \
        PyObject *capsule = PyCapsule_New(handle, "tl_" #name, destroy_##name);                    \
        if (!capsule) tl_##name##_release(handle);                                                 \
        return capsule;                                                                            \
    }

DEFINE_WRAP(context)
DEFINE_WRAP(batch)
DEFINE_WRAP(kvstore)
DEFINE_WRAP(transform)
DEFINE_WRAP(future)
DEFINE_WRAP(group)
DEFINE_WRAP(transaction)
DEFINE_WRAP(image_writer)

static int unwrap(PyObject *capsule, const char *name, void *out)
{
    return (*(void **)out = PyCapsule_GetPointer(capsule, name)) != NULL;
}

int as_context(PyObject *object, void *out)
{
    *(void **)out = NULL;
    return object == Py_None || unwrap(object, "tl_context", out);
}

int as_transaction(PyObject *object, void *out)
{
    *(void **)out = NULL;
    return object == Py_None || unwrap(object, "tl_transaction", out);
}

int as_kvstore(PyObject *object, void *out)
{
    return unwrap(object, "tl_kvstore", out);
}

int as_batch(PyObject *object, void *out)
{
    *(void **)out = NULL;
    if (object == Py_None) return 1;
    PyObject *capsule = PyObject_GetAttrString(object, "_batch");
    if (!capsule && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Format(PyExc_TypeError, "Expected a Batch, not %R", Py_TYPE(object));
    const int ok = capsule && unwrap(capsule, "tl_batch", out);
    Py_XDECREF(capsule);
    return ok;
}

int as_image_writer(PyObject *object, void *out)
{
    return unwrap(object, "tl_image_writer", out);
}

int as_group(PyObject *object, void *out)
{
    return unwrap(object, "tl_group", out);
}

int as_transform(PyObject *object, void *out)
{
    return unwrap(object, "tl_transform", out);
}

int as_dtype(PyObject *name, void *out)
{
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    const tl_dtype *dtype = *(const tl_dtype **)out = text ? tl_dtype_find(text) : NULL;
    if (text && !dtype) PyErr_Format(PyExc_ValueError, "No data type with name: %R", name);
    return dtype != NULL;
}
