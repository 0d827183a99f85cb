/* Transactions, and binding handles to them. */
#include "native.h"

static PyObject *transaction_create(PyObject *module, PyObject *args)
{
    unsigned flags;
    const char *message = NULL;
    tl_transaction *transaction;
    tl_error err;
    if (!PyArg_ParseTuple(args, "I|z", &flags, &message)) return NULL;
    if (tl_transaction_create(flags, &transaction, &err)) return raise_error(&err, false);
    if (!tl_transaction_set_message(transaction, message, &err))
        return wrap_transaction(transaction);
    tl_transaction_release(transaction);
    return raise_error(&err, false);
}

static int as_required(PyObject *object, void *out)
{
    if (object != Py_None) return as_transaction(object, out);
    PyErr_SetString(PyExc_TypeError, "Expected a transaction, not None");
    return 0;
}

/* (a number that identifies it, flags, state) */
static PyObject *transaction_parts(PyObject *module, PyObject *object)
{
    tl_transaction *transaction;
    if (!as_required(object, &transaction)) return NULL;
    return Py_BuildValue("NIi", PyLong_FromVoidPtr(transaction), tl_transaction_flags(transaction),
                         (int)tl_transaction_get_state(transaction));
}

static PyObject *transaction_outcome(PyObject *module, PyObject *object)
{
    tl_transaction *transaction;
    if (!as_required(object, &transaction)) return NULL;
    return (PyObject *)future_new(tl_transaction_outcome(transaction), NULL, NULL);
}

static PyObject *end_transaction(PyObject *object, tl_future *(*end)(tl_transaction *))
{
    tl_transaction *transaction;
    if (!as_required(object, &transaction)) return NULL;
    Future *future = future_new(end(transaction), NULL, NULL);
    if (future && !future_track_write(future)) Py_CLEAR(future);
    return (PyObject *)future;
}

static PyObject *transaction_commit(PyObject *module, PyObject *object)
{
    return end_transaction(object, tl_transaction_commit_async);
}

static PyObject *transaction_prepare(PyObject *module, PyObject *object)
{
    return end_transaction(object, tl_transaction_prepare_async);
}

static PyObject *transaction_prepared(PyObject *module, PyObject *object)
{
    tl_transaction *transaction;
    size_t size;
    if (!as_required(object, &transaction)) return NULL;
    const char *changes = tl_transaction_prepared(transaction, &size);
    return PyBytes_FromStringAndSize(changes, (Py_ssize_t)size);
}

static PyObject *kvstore_can_prepare(PyObject *module, PyObject *object)
{
    tl_kvstore *store;
    return as_kvstore(object, &store) ? PyBool_FromLong(tl_kvstore_can_prepare(store)) : NULL;
}

static PyObject *transaction_abort(PyObject *module, PyObject *object)
{
    tl_transaction *transaction;
    if (!as_required(object, &transaction)) return NULL;
    tl_transaction_abort(transaction);
    Py_RETURN_NONE;
}

static PyObject *array_transaction(PyObject *module, PyObject *object)
{
    tl_array *array;
    if (!as_array(object, &array)) return NULL;
    return wrap_transaction(tl_transaction_retain(tl_array_transaction(array)));
}

static PyObject *kvstore_transaction(PyObject *module, PyObject *object)
{
    tl_kvstore *store;
    if (!as_kvstore(object, &store)) return NULL;
    return wrap_transaction(tl_transaction_retain(tl_kvstore_transaction(store)));
}

static PyObject *group_transaction(PyObject *module, PyObject *object)
{
    tl_group *group;
    if (!as_group(object, &group)) return NULL;
    return wrap_transaction(tl_transaction_retain(tl_group_transaction(group)));
}

static PyObject *array_with_transaction(PyObject *module, PyObject *args)
{
    tl_array *array, *bound;
    tl_transaction *transaction;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&O&", as_array, &array, as_transaction, &transaction))
        return NULL;
    return tl_array_with_transaction(array, transaction, &bound, &err) ? raise_error(&err, false)
                                                                       : wrap_array(bound);
}

static PyObject *kvstore_with_transaction(PyObject *module, PyObject *args)
{
    tl_kvstore *store, *bound;
    tl_transaction *transaction;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&O&", as_kvstore, &store, as_transaction, &transaction))
        return NULL;
    return tl_kvstore_with_transaction(store, transaction, &bound, &err) ? raise_error(&err, false)
                                                                         : wrap_kvstore(bound);
}

/* Takes a tuple of (array, data, axis). */
static PyObject *array_append_many(PyObject *module, PyObject *args)
{
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &given)) return NULL;
    const Py_ssize_t count = PyTuple_Size(given);
    PyObject *lent = PyTuple_New(count);
    tl_appendix *parts = lent ? PyMem_Calloc((size_t)count + 1, sizeof *parts) : NULL;
    bool ok = parts;
    if (!ok) PyErr_NoMemory();
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        tl_appendix *part = &parts[i];
        PyObject *data;
        ok = PyArg_ParseTuple(PyTuple_GetItem(given, i), "O&Oi", as_array, &part->array, &data,
                              &part->axis) &&
             (data = lend_source(data, tl_array_dtype(part->array), &part->source)) &&
             PyTuple_SetItem(lent, i, data) == 0;
    }
    Future *future =
        ok ? future_new(tl_array_append_many_async(parts, (size_t)count), NULL, NULL) : NULL;
    if (future && !(future_borrow(future, lent) && future_track_write(future))) Py_CLEAR(future);
    PyMem_Free(parts);
    Py_XDECREF(lent);
    return (PyObject *)future;
}

PyMethodDef transaction_functions[] = {FUNCTION(transaction_create),
                                       {"transaction_parts", transaction_parts, METH_O, NULL},
                                       {"transaction_outcome", transaction_outcome, METH_O, NULL},
                                       {"transaction_commit", transaction_commit, METH_O, NULL},
                                       {"transaction_prepare", transaction_prepare, METH_O, NULL},
                                       {"transaction_prepared", transaction_prepared, METH_O, NULL},
                                       {"kvstore_can_prepare", kvstore_can_prepare, METH_O, NULL},
                                       {"transaction_abort", transaction_abort, METH_O, NULL},
                                       {"array_transaction", array_transaction, METH_O, NULL},
                                       {"kvstore_transaction", kvstore_transaction, METH_O, NULL},
                                       FUNCTION(array_with_transaction),
                                       FUNCTION(array_append_many),
                                       {"group_transaction", group_transaction, METH_O, NULL},
                                       FUNCTION(kvstore_with_transaction),
                                       {0}};
