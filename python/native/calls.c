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
FORWARD(schema_combine, call_with_one)
FORWARD(layout_combine, call_with_one)
FORWARD(codec_normalize, call_with_one)
FORWARD(unit_normalize, call_with_one)
FORWARD(secrets_reveal, call_with_one)
FORWARD(context_normalize_spec, call_with_flags)

static PyObject *schema_transform(PyObject *module, PyObject *args)
{
    const char *schema;
    tl_transform *transform;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sO&", &schema, as_transform, &transform)) return NULL;
    tl_code rc = tl_schema_transform(schema, transform, &out, &err);
    return take_text(rc, out, &err);
}

static PyObject *context_resource(PyObject *module, PyObject *args)
{
    tl_context *context;
    const char *name;
    unsigned flags;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&sI", as_context, &context, &name, &flags)) return NULL;
    tl_code rc = tl_context_resource(context, name, flags, &out, &err);
    return take_text(rc, out, &err);
}

static PyObject *context_resource_id(PyObject *module, PyObject *args)
{
    tl_context *context;
    const char *name;
    uintptr_t id;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&s", as_context, &context, &name)) return NULL;
    return tl_context_resource_id(context, name, &id, &err) ? raise_error(&err, false)
                                                            : PyLong_FromSize_t(id);
}

static PyObject *context_share(PyObject *module, PyObject *args)
{
    tl_context *context, *from;
    const char *name, *from_name;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&sO&s", as_context, &context, &name, as_context, &from,
                          &from_name))
        return NULL;
    return tl_context_share(context, name, from, from_name, &err) ? raise_error(&err, false)
                                                                  : Py_NewRef(Py_None);
}

static PyObject *metrics(PyObject *module, PyObject *unused)
{
    char *out;
    tl_error err;
    tl_code rc = tl_metrics(&out, &err);
    return take_text(rc, out, &err);
}

static PyObject *limit_names(PyObject *module, PyObject *unused)
{
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && tl_limit_name_at(i); i++) {
        PyObject *name = PyUnicode_FromString(tl_limit_name_at(i));
        if (!name || PyList_Append(names, name)) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *address_space_share(PyObject *module, PyObject *unused)
{
    return PyFloat_FromDouble(tl_address_space_share());
}

/* With a value it sets the limit first. */
static PyObject *limit(PyObject *module, PyObject *args)
{
    const char *name;
    long long wanted = 0;
    int64_t value;
    tl_error err;
    if (!PyArg_ParseTuple(args, "s|L", &name, &wanted)) return NULL;
    if ((PyTuple_Size(args) > 1 && tl_limit_set(name, wanted, &err)) ||
        tl_limit_get(name, &value, &err))
        return raise_error(&err, false);
    return PyLong_FromLongLong(value);
}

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

static PyObject *group_spec(PyObject *module, PyObject *args)
{
    tl_group *group;
    int keep;
    tl_context *bound = NULL;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&p", as_group, &group, &keep)) return NULL;
    tl_code rc = tl_group_spec(group, 0, &out, keep ? &bound : NULL, &err);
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

static PyObject *array_downsample_factors(PyObject *module, PyObject *args)
{
    tl_array *array;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array)) return NULL;
    const int64_t *factors = tl_array_downsample_factors(array);
    return tuple_of_integers(factors ? tl_transform_output_rank(tl_array_transform(array)) : 0,
                             factors);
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

static PyObject *batch_create(PyObject *module, PyObject *unused)
{
    tl_batch *batch;
    tl_error err;
    return tl_batch_create(&batch, &err) ? raise_error(&err, false) : wrap_batch(batch);
}

static PyObject *batch_submit(PyObject *module, PyObject *object)
{
    tl_batch *batch;
    if (!as_batch(object, &batch)) return NULL;
    if (batch) tl_batch_submit(batch);
    Py_RETURN_NONE;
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

static PyObject *fill_value_json(PyObject *module, PyObject *args)
{
    PyObject *ndarray;
    const tl_dtype *dtype;
    tl_buffer values;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "OO&", &ndarray, as_dtype, &dtype)) return NULL;
    PyObject *owner = lend_source(ndarray, dtype, &values);
    if (!owner) return NULL;
    tl_code rc = tl_fill_value_json(&values, &out, &err);
    Py_DECREF(owner);
    return take_text(rc, out, &err);
}

static PyObject *fill_value_parse(PyObject *module, PyObject *args)
{
    const char *text;
    const tl_dtype *dtype;
    tl_buffer *values;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sO&", &text, as_dtype, &dtype)) return NULL;
    if (tl_fill_value_parse(text, dtype, &values, &err)) return raise_error(&err, false);
    PyObject *ndarray = copy_to_ndarray(values);
    tl_buffer_destroy(values);
    return ndarray;
}

PyMethodDef call_functions[] = {FUNCTION(spec_normalize),
                                FUNCTION(spec_url),
                                FUNCTION(spec_update),
                                FUNCTION(spec_schema),
                                FUNCTION(schema_combine),
                                FUNCTION(schema_transform),
                                FUNCTION(fill_value_json),
                                FUNCTION(fill_value_parse),
                                FUNCTION(layout_combine),
                                FUNCTION(codec_normalize),
                                FUNCTION(unit_normalize),
                                FUNCTION(secrets_reveal),
                                FUNCTION(context_normalize_spec),
                                FUNCTION(context_resource),
                                FUNCTION(context_resource_id),
                                FUNCTION(context_share),
                                {"metrics", metrics, METH_NOARGS, NULL},
                                {"limit_names", limit_names, METH_NOARGS, NULL},
                                {"address_space_share", address_space_share, METH_NOARGS, NULL},
                                FUNCTION(limit),
                                FUNCTION(spec_bind),
                                {"array_spec", array_spec_of, METH_VARARGS, NULL},
                                FUNCTION(group_spec),
                                FUNCTION(kvstore_spec),
                                {"array_schema", array_schema, METH_O, NULL},
                                FUNCTION(array_downsample_factors),
                                FUNCTION(context_create),
                                {"batch_create", batch_create, METH_NOARGS, NULL},
                                {"batch_submit", batch_submit, METH_O, NULL},
                                {"dtype_names", dtype_names, METH_NOARGS, NULL},
                                {0}};
