/* The library's calls that deal in JSON text, for the classes that are written in Python. */
#include "native.h"

static PyObject *call_with_flags(PyObject *args,
                                 tl_code (*call)(const char *, unsigned, char **, tl_error *))
{
    const char *text;
    unsigned flags;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sI", &text, &flags)) return NULL;
    tl_code rc = call(text, flags, &out, &err);
    return take_text(rc, out, &err);
}

static PyObject *call_with_two(PyObject *args,
                               tl_code (*call)(const char *, const char *, char **, tl_error *))
{
    const char *first, *second;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sz", &first, &second)) return NULL;
    tl_code rc = call(first, second, &out, &err);
    return take_text(rc, out, &err);
}

static PyObject *call_with_one(PyObject *args, tl_code (*call)(const char *, char **, tl_error *))
{
    const char *text;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "s", &text)) return NULL;
    tl_code rc = call(text, &out, &err);
    return take_text(rc, out, &err);
}

#define FORWARD(name, caller)                                                                      \
    static PyObject *name(PyObject *module, PyObject *args)                                        \
    {                                                                                              \
        return caller(args, tl_##name);                                                            \
    }

FORWARD(spec_normalize, call_with_flags)
FORWARD(spec_url, call_with_flags)
FORWARD(spec_update, call_with_two)
FORWARD(spec_schema, call_with_one)

/* Each of the next three returns (spec, its context or None). */
static PyObject *take_bound(tl_code code, char *text, tl_context *bound, const tl_error *err)
{
    return code ? raise_error(err, false)
                : Py_BuildValue("NN", take_text(code, text, err), wrap_context(bound));
}

static PyObject *spec_bind(PyObject *module, PyObject *args)
{
    const char *spec;
    unsigned flags;
    int keep;
    tl_context *context, *bound = NULL;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sIO&p", &spec, &flags, as_context, &context, &keep)) return NULL;
    tl_code rc = tl_spec_bind(spec, flags, context, &out, keep ? &bound : NULL, &err);
    return take_bound(rc, out, bound, &err);
}

static PyObject *array_spec_of(PyObject *module, PyObject *args)
{
    tl_array *array;
    unsigned flags;
    int keep;
    tl_context *bound = NULL;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&Ip", as_array, &array, &flags, &keep)) return NULL;
    tl_code rc = tl_array_spec(array, flags, &out, keep ? &bound : NULL, &err);
    return take_bound(rc, out, bound, &err);
}

static PyObject *kvstore_spec(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    unsigned flags;
    int keep;
    tl_context *bound = NULL;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&Ip", as_kvstore, &store, &flags, &keep)) return NULL;
    tl_code rc = tl_kvstore_spec(store, flags, &out, keep ? &bound : NULL, &err);
    return take_bound(rc, out, bound, &err);
}

static PyObject *array_schema(PyObject *module, PyObject *object)
{
    tl_array *array;
    char *out;
    tl_error err;
    if (!as_array(object, &array)) return NULL;
    tl_code rc = tl_array_schema(array, &out, &err);
    return take_text(rc, out, &err);
}

static PyObject *context_create(PyObject *module, PyObject *args)
{
    const char *json;
    tl_context *parent, *context;
    tl_error err;
    if (!PyArg_ParseTuple(args, "zO&", &json, as_context, &parent)) return NULL;
    return tl_context_create(json, parent, &context, &err) ? raise_error(&err, false)
                                                           : wrap_context(context);
}

static PyObject *dtype_names(PyObject *module, PyObject *unused)
{
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && tl_dtype_at(i); i++) {
        PyObject *name = PyUnicode_FromString(tl_dtype_name(tl_dtype_at(i)));
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

PyMethodDef call_functions[] = {{"spec_normalize", spec_normalize, METH_VARARGS, NULL},
                                {"spec_url", spec_url, METH_VARARGS, NULL},
                                {"spec_update", spec_update, METH_VARARGS, NULL},
                                {"spec_schema", spec_schema, METH_VARARGS, NULL},
                                {"spec_bind", spec_bind, METH_VARARGS, NULL},
                                {"array_spec", array_spec_of, METH_VARARGS, NULL},
                                {"kvstore_spec", kvstore_spec, METH_VARARGS, NULL},
                                {"array_schema", array_schema, METH_O, NULL},
                                {"context_create", context_create, METH_VARARGS, NULL},
                                {"dtype_names", dtype_names, METH_NOARGS, NULL},
                                {0}};
