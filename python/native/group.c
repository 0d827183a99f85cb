/* Groups and attributes. */
#include "native.h"

static PyObject *make_text(tl_future *future)
{
    const char *text = tl_future_value(future);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

static PyObject *make_group(tl_future *future)
{
    return wrap_group(tl_group_retain(tl_future_value(future)));
}

/* An array, a group's handle, or None. */
static PyObject *make_member(tl_future *future)
{
    const tl_member *member = tl_future_value(future);
    if (member->array) return wrap_array(tl_array_retain(member->array));
    return wrap_group(member->group ? tl_group_retain(member->group) : NULL);
}

static PyObject *make_names(tl_future *future)
{
    const tl_key_list *list = tl_future_value(future);
    PyObject *names = PyTuple_New((Py_ssize_t)list->count);
    for (size_t i = 0; names && i < list->count; i++) {
        PyObject *name = PyBytes_FromString(list->keys[i]);
        if (!name || PyTuple_SetItem(names, (Py_ssize_t)i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

static PyObject *future_of(tl_future *future, value_maker make_value)
{
    return (PyObject *)future_new(future, make_value, NULL);
}

static PyObject *array_attributes(PyObject *module, PyObject *args)
{
    tl_array *array;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array)) return NULL;
    return future_of(tl_array_attributes_async(array), make_text);
}

static PyObject *array_update_attributes(PyObject *module, PyObject *args)
{
    tl_array *array;
    const char *set, *remove;
    if (!PyArg_ParseTuple(args, "O&ss", as_array, &array, &set, &remove)) return NULL;
    return future_of(tl_array_update_attributes_async(array, set, remove), make_text);
}

static PyObject *group_open(PyObject *module, PyObject *args)
{
    const char *spec;
    tl_open_options options = {0};
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "sIO&O|O&", &spec, &options.flags, as_context, &options.context,
                          &convert, as_transaction, &options.transaction))
        return NULL;
    return (PyObject *)future_new(tl_group_open_async(spec, &options), make_group, convert);
}

/* (driver name, flags, store) */
static PyObject *group_parts(PyObject *module, PyObject *args)
{
    tl_group *group;
    if (!PyArg_ParseTuple(args, "O&", as_group, &group)) return NULL;
    return Py_BuildValue("sIN", tl_group_driver(group), tl_group_flags(group),
                         wrap_kvstore(tl_kvstore_retain(tl_group_kvstore(group))));
}

static PyObject *call_plain(PyObject *args, tl_future *(*call)(const tl_group *),
                            value_maker make_value)
{
    tl_group *group;
    return PyArg_ParseTuple(args, "O&", as_group, &group) ? future_of(call(group), make_value)
                                                          : NULL;
}

static PyObject *call_with_name(PyObject *args, tl_future *(*call)(const tl_group *, const char *),
                                value_maker make_value)
{
    tl_group *group;
    const char *name;
    return PyArg_ParseTuple(args, "O&y", as_group, &group, &name)
               ? future_of(call(group, name), make_value)
               : NULL;
}

#define FORWARD(name, caller, make_value)                                                          \
    static PyObject *name(PyObject *module, PyObject *args)                                        \
    {                                                                                              \
        return caller(args, tl_##name##_async, make_value);                                        \
    }

FORWARD(group_list, call_plain, make_names)
FORWARD(group_consolidate, call_plain, NULL)
FORWARD(group_find, call_with_name, make_member)
FORWARD(group_create_group, call_with_name, make_member)
FORWARD(group_attributes, call_with_name, make_text)
FORWARD(group_details, call_with_name, make_text)

static PyObject *group_create_array(PyObject *module, PyObject *args)
{
    tl_group *group;
    const char *name, *spec;
    if (!PyArg_ParseTuple(args, "O&ys", as_group, &group, &name, &spec)) return NULL;
    return future_of(tl_group_create_array_async(group, name, spec, NULL), make_member);
}

static PyObject *group_update_attributes(PyObject *module, PyObject *args)
{
    tl_group *group;
    const char *set, *remove;
    if (!PyArg_ParseTuple(args, "O&ss", as_group, &group, &set, &remove)) return NULL;
    return future_of(tl_group_update_attributes_async(group, set, remove), make_text);
}

PyMethodDef group_functions[] = {FUNCTION(array_attributes),
                                 FUNCTION(array_update_attributes),
                                 FUNCTION(group_open),
                                 FUNCTION(group_parts),
                                 FUNCTION(group_list),
                                 FUNCTION(group_consolidate),
                                 FUNCTION(group_find),
                                 FUNCTION(group_create_group),
                                 FUNCTION(group_attributes),
                                 FUNCTION(group_details),
                                 FUNCTION(group_create_array),
                                 FUNCTION(group_update_attributes),
                                 {0}};
