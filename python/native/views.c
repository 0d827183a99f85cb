/* Makes views. */
#include "native.h"

#include <stdlib.h>

PyObject *take_array(tl_code code, tl_array **array, const tl_error *err)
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

/* Takes the array, the new type and what errors call the array. Floats may round. */
static PyObject *array_cast_checked(PyObject *module, PyObject *args)
{
    tl_array *array;
    const tl_dtype *dtype;
    const char *name;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&O&z", as_array, &array, as_dtype, &dtype, &name)) return NULL;
    return take_array(tl_array_cast_checked(array, dtype, TL_CAST_ROUND_FLOATS, name, &array, &err),
                      &array, &err);
}

/* Takes two C-contiguous ndarrays of numbers, the result first, each followed by the name of its
 * type; and whether floats may round. */
static PyObject *cast_checked(PyObject *module, PyObject *args)
{
    PyArrayObject *converted, *values;
    const tl_dtype *to, *from;
    int rounds;
    if (!PyArg_ParseTuple(args, "O!O&O!O&p", &PyArray_Type, &converted, as_dtype, &to,
                          &PyArray_Type, &values, as_dtype, &from, &rounds))
        return NULL;
    const int64_t count = PyArray_SIZE(values);
    tl_error err;
    tl_code rc;
    Py_BEGIN_ALLOW_THREADS
    rc = tl_cast_checked(to, PyArray_DATA(converted), from, PyArray_DATA(values), count,
                         rounds ? TL_CAST_ROUND_FLOATS : TL_CAST_EXACT, &err);
    Py_END_ALLOW_THREADS
    return rc ? raise_error(&err, false) : Py_NewRef(Py_None);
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

static PyObject *plan_blocks(PyObject *module, PyObject *args)
{
    PyObject *given[3];
    int64_t lists[3][TL_MAX_RANK] = {0}, block[TL_MAX_RANK];
    long long element_size, bytes;
    tl_error err;
    int rank = 0;
    if (!PyArg_ParseTuple(args, "OOOLL", &given[0], &given[1], &given[2], &element_size, &bytes))
        return NULL;
    for (int i = 0; i < 3; i++)
        if ((rank = parse_integers(given[i], lists[i])) < 0) return NULL;
    if (tl_plan_blocks(rank, lists[0], lists[1], lists[2], element_size, bytes, block, &err))
        return raise_error(&err, false);
    return tuple_of_integers(rank, block);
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

PyMethodDef view_functions[] = {FUNCTION(array_with_transform), FUNCTION(array_base),
                                FUNCTION(array_of_memory),      FUNCTION(array_cast),
                                FUNCTION(array_cast_checked),   FUNCTION(cast_checked),
                                FUNCTION(array_downsample),     FUNCTION(array_of_layers),
                                FUNCTION(plan_blocks),          {0}};
