/* Calls that show the records of an OCDBT database. */
#include "native.h"

static PyObject *make_bytes(tl_future *future)
{
    const tl_value *value = tl_future_value(future);
    return PyBytes_FromStringAndSize(value->data, (Py_ssize_t)value->size);
}

static PyObject *ocdbt_dump(PyObject *module, PyObject *args)
{
    tl_kvstore *base;
    const char *node;
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&zO", as_kvstore, &base, &node, &convert)) return NULL;
    return (PyObject *)future_new(tl_ocdbt_dump_async(base, node), make_bytes, convert);
}

static PyObject *ocdbt_undump(PyObject *module, PyObject *args)
{
    const char *dumped, *config;
    char *record;
    size_t size;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sz", &dumped, &config)) return NULL;
    if (tl_ocdbt_undump(dumped, config, &record, &size, &err)) return raise_error(&err, false);
    PyObject *bytes = PyBytes_FromStringAndSize(record, (Py_ssize_t)size);
    tl_free(record);
    return bytes;
}

PyMethodDef ocdbt_functions[] = {FUNCTION(ocdbt_dump), FUNCTION(ocdbt_undump), {0}};
