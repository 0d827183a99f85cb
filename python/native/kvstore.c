/* Calls on key-value stores. Each takes a callable that turns the plain result into its class. */
#include "native.h"

int as_generation(PyObject *object, void *out)
{
    tl_generation *generation = out;
    char *bytes = "";
    Py_ssize_t length = 0;
    if (object != Py_None && PyBytes_AsStringAndSize(object, &bytes, &length) < 0) return 0;
    if ((size_t)length > sizeof generation->bytes) {
        PyErr_SetString(PyExc_ValueError, "The generation is too long to be one of this store's");
        return 0;
    }
    generation->length = (uint8_t)length;
    memcpy(generation->bytes, bytes, (size_t)length);
    return 1;
}

/* (state, bytes, generation, time) */
static PyObject *make_value(tl_future *future)
{
    const tl_value *value = tl_future_value(future);
    return Py_BuildValue("iy#y#d", (int)value->state, value->data, (Py_ssize_t)value->size,
                         value->generation.bytes, (Py_ssize_t)value->generation.length,
                         value->time);
}

static PyObject *make_keys(tl_future *future)
{
    const tl_key_list *list = tl_future_value(future);
    PyObject *keys = PyList_New((Py_ssize_t)list->count);
    for (size_t i = 0; keys && i < list->count; i++) {
        PyObject *key = PyBytes_FromString(list->keys[i]);
        if (!key || PyList_SetItem(keys, (Py_ssize_t)i, key) < 0) Py_CLEAR(keys);
    }
    return keys;
}

static PyObject *as_write(Future *future)
{
    if (future && !future_track_write(future)) Py_CLEAR(future);
    return (PyObject *)future;
}

static PyObject *kvstore_open(PyObject *module, PyObject *args)
{
    const char *spec;
    tl_context *context;
    tl_kvstore *store;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sO&", &spec, as_context, &context)) return NULL;
    return tl_kvstore_open(spec, context, &store, &err) ? raise_error(&err, false)
                                                        : wrap_kvstore(store);
}

static PyObject *kvstore_with_path(PyObject *module, PyObject *args)
{
    tl_kvstore *store, *moved;
    const char *path;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&y", as_kvstore, &store, &path)) return NULL;
    return tl_kvstore_with_path(store, path, &moved, &err) ? raise_error(&err, false)
                                                           : wrap_kvstore(moved);
}

static PyObject *kvstore_path(PyObject *module, PyObject *object)
{
    tl_kvstore *store;
    return as_kvstore(object, &store) ? PyBytes_FromString(tl_kvstore_path(store)) : NULL;
}

static PyObject *kvstore_url(PyObject *module, PyObject *object)
{
    tl_kvstore *store;
    char *url;
    tl_error err;
    if (!as_kvstore(object, &store)) return NULL;
    tl_code rc = tl_kvstore_url(store, &url, &err);
    return take_text(rc, url, &err);
}

static PyObject *kvstore_read(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    const char *key;
    long long start, end;
    tl_generation unless;
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&yLLO&O", as_kvstore, &store, &key, &start, &end, as_generation,
                          &unless, &convert))
        return NULL;
    return (PyObject *)future_new(tl_kvstore_read_async(store, key, start, end, &unless),
                                  make_value, convert);
}

static PyObject *kvstore_write(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    const char *key, *data;
    Py_ssize_t size;
    tl_generation only_if;
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&yz#O&O", as_kvstore, &store, &key, &data, &size, as_generation,
                          &only_if, &convert))
        return NULL;
    return as_write(future_new(tl_kvstore_write_async(store, key, data, (size_t)size, &only_if),
                               make_value, convert));
}

static PyObject *kvstore_list(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    const char *first, *end;
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&yyO", as_kvstore, &store, &first, &end, &convert)) return NULL;
    return (PyObject *)future_new(tl_kvstore_list_async(store, first, end), make_keys, convert);
}

static PyObject *kvstore_delete_range(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    const char *first, *end;
    if (!PyArg_ParseTuple(args, "O&yy", as_kvstore, &store, &first, &end)) return NULL;
    return as_write(future_new(tl_kvstore_delete_range_async(store, first, end), NULL, NULL));
}

PyMethodDef kvstore_functions[] = {FUNCTION(kvstore_open),
                                   FUNCTION(kvstore_with_path),
                                   {"kvstore_path", kvstore_path, METH_O, NULL},
                                   {"kvstore_url", kvstore_url, METH_O, NULL},
                                   FUNCTION(kvstore_read),
                                   FUNCTION(kvstore_write),
                                   FUNCTION(kvstore_list),
                                   FUNCTION(kvstore_delete_range),
                                   {0}};
