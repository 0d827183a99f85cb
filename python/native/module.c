/* The module `tensorlith._native`, and how errors become exceptions. */
#define NATIVE_IMPORTS_NUMPY
#include "dlpack.h"
#include "log.h"

PyObject *hooks[HOOK_COUNT];
PyObject *array_base_type;

static const char *const hook_names[HOOK_COUNT] = {
    [HOOK_ARRAY_TYPE] = "array_type",
    [HOOK_FUTURE_TYPE] = "future_type",
    [HOOK_WRITE_FUTURES] = "write_futures",
    [HOOK_MAKE_ERROR] = "make_error",
    [HOOK_CANCELLED_ERROR] = "cancelled_error",
    [HOOK_NUMPY_DTYPE] = "numpy_dtype",
    [HOOK_START_DISPATCHER] = "start_dispatcher",
    [HOOK_SERVE_WHILE_WAITING] = "serve_while_waiting",
    [HOOK_ENCODE] = "encode",
    [HOOK_DECODE] = "decode",
    [HOOK_VALUES_FOR] = "values_for",
    [HOOK_TARGET_OF] = "target_of",
};

static PyObject *set_hook(PyObject *module, PyObject *args)
{
    const char *name;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "sO", &name, &value)) return NULL;
    for (int i = 0; i < HOOK_COUNT; i++) {
        if (strcmp(hook_names[i], name) != 0) continue;
        Py_XDECREF(hooks[i]);
        hooks[i] = Py_NewRef(value);
        Py_RETURN_NONE;
    }
    return PyErr_Format(PyExc_KeyError, "%s", name);
}

PyObject *make_error(const tl_error *err, bool indexing)
{
    return PyObject_CallFunction(hooks[HOOK_MAKE_ERROR], "syiKi", tl_code_name(err->code),
                                 err->message, err->os_error, (unsigned long long)err->tag,
                                 indexing);
}

PyObject *raise_exception(PyObject *exception)
{
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    return NULL;
}

PyObject *raise_error(const tl_error *err, bool indexing)
{
    PyObject *exception = make_error(err, indexing);
    raise_exception(exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *take_text(tl_code code, char *text, const tl_error *err)
{
    if (code) return raise_error(err, false);
    PyObject *string = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
    tl_free(text);
    return string;
}

static PyMethodDef functions[] = {FUNCTION(set_hook), {0}};

// clang-format off
static PyMethodDef *const tables[] = {
    array_functions,
    call_functions,
    checkpoint_functions,
    credentials_functions,
    dlpack_functions,
    event_functions,
    exit_functions,
    future_functions,
    gather_functions,
    loader_functions,
    device_functions,
    image_writer_functions,
    group_functions,
    job_functions,
    kvstore_functions,
    log_functions,
    ocdbt_functions,
    pending_functions,
    store_functions,
    transaction_functions,
    transform_functions,
    view_functions, virtual_functions,
};
// clang-format on

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensorlith._native", NULL, -1,
                                        functions};

static PyObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyObject *type = PyType_FromSpec(spec);
    return type && PyModule_AddType(module, (PyTypeObject *)type) == 0 ? type : NULL;
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void)
{
    if (_import_array() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && add_type(module, &future_spec) &&
              (array_base_type = add_type(module, &array_spec)) &&
              PyModule_AddStringConstant(module, "VERSION", tl_version()) == 0;
    for (size_t i = 0; ok && i < sizeof tables / sizeof(PyMethodDef *); i++)
        ok = PyModule_AddFunctions(module, tables[i]) == 0;
    if (!ok || !prepare_stores()) {
        Py_XDECREF(module);
        return NULL;
    }
    prepare_events();
    prepare_exit();
    prepare_log();
    return module;
}
