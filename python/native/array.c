/* The native half of `TensorStore`: indexing, reading and writing. */
#include "dlpack.h"

typedef struct Array {
    PyObject_HEAD
    tl_array *array;
    PyObject *origin;
} Array;

PyObject *wrap_array(tl_array *array)
{
    Array *self = (Array *)PyType_GenericAlloc((PyTypeObject *)hooks[HOOK_ARRAY_TYPE], 0);
    if (self)
        self->array = array;
    else
        tl_array_release(array);
    return (PyObject *)self;
}

static bool is_array(PyObject *object)
{
    return PyObject_TypeCheck(object, (PyTypeObject *)array_base_type);
}

int as_array(PyObject *object, void *out)
{
    if (!is_array(object)) {
        PyErr_Format(PyExc_TypeError, "Expected a TensorStore, not %R", Py_TYPE(object));
        return 0;
    }
    *(tl_array **)out = ((Array *)object)->array;
    return 1;
}

PyObject *make_array(tl_future *future)
{
    return wrap_array(tl_array_retain(tl_future_value(future)));
}

PyObject *array_origin(PyObject *array)
{
    return ((Array *)array)->origin;
}

void array_set_origin(PyObject *array, PyObject *origin)
{
    PyObject *old = array_origin(array);
    ((Array *)array)->origin = Py_XNewRef(origin);
    Py_XDECREF(old);
}

static PyObject *get_origin(PyObject *self, void *unused)
{
    return Py_NewRef(array_origin(self) ? array_origin(self) : Py_None);
}

static int set_origin(PyObject *self, PyObject *origin, void *unused)
{
    array_set_origin(self, origin == Py_None ? NULL : origin);
    return 0;
}

/* Passes on a future of work on `array`, or NULL. */
static PyObject *working_on(PyObject *array, PyObject *future)
{
    if (future) future_keep_origin((Future *)future, array_origin(array));
    return future;
}

static int array_traverse(Array *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->origin);
    return 0;
}

static int array_clear(Array *self)
{
    Py_CLEAR(self->origin);
    return 0;
}

static void array_dealloc(Array *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    releasing_with_gil = true;
    tl_array_release(self->array);
    releasing_with_gil = false;
    array_clear(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* Transforms, domains and dimension expressions know how to apply themselves. */
static bool applies_itself(PyObject *key)
{
    if (PyTuple_CheckExact(key) || PySlice_Check(key) || PyLong_CheckExact(key) ||
        key == Py_Ellipsis)
        return false;
    return PyObject_HasAttrString((PyObject *)Py_TYPE(key), "_apply_to");
}

/* Someone who expects NumPy's rules usually finds out through a negative index. */
static void add_hint(const term_list *list, tl_error *err)
{
    const size_t length = strlen(err->message);
    for (const tl_term *term = list->terms; term < list->terms + list->count; term++)
        if ((term->start < 0 && term->start != TL_NONE) ||
            (term->stop < 0 && term->stop != TL_NONE))
            snprintf(err->message + length, sizeof err->message - length,
                     ". Negative numbers are coordinates here; `store.np[...]` counts from the "
                     "end, as NumPy does");
}

static PyObject *array_subscript(Array *self, PyObject *key)
{
    if (applies_itself(key)) return PyObject_CallMethod((PyObject *)self, "_index_by", "(O)", key);
    term_list list;
    tl_array *view = NULL;
    tl_error err;
    if (parse_terms(key, &list) &&
        tl_array_index(self->array, list.terms, list.count, TL_INDEX_DEFAULT, &view, &err)) {
        add_hint(&list, &err);
        raise_error(&err, true);
    }
    Py_XDECREF(list.arrays);
    PyObject *wrapped = view ? wrap_array(view) : NULL;
    if (wrapped) array_set_origin(wrapped, self->origin);
    return wrapped;
}

static PyObject *make_ndarray(tl_future *future)
{
    const tl_buffer *buffer = tl_future_value(future);
    if (tl_dtype_holds_strings(buffer->dtype)) return copy_to_ndarray(buffer);
    return ndarray_of_buffer(buffer, wrap_future(tl_future_retain(future)));
}

bool describe_out(PyObject *out, const tl_dtype *dtype, tl_buffer *buffer)
{
    PyArray_Descr *descr = numpy_dtype(dtype);
    PyArrayObject *target = (PyArrayObject *)out;
    if (!descr) return false;
    if (tl_dtype_holds_strings(dtype))
        PyErr_Format(PyExc_TypeError, "`out` is not supported for %s", tl_dtype_name(dtype));
    else if (!PyArray_Check(out))
        PyErr_Format(PyExc_TypeError, "`out` must be a NumPy array, not %R", Py_TYPE(out));
    else if (!PyArray_EquivTypes(PyArray_DESCR(target), descr))
        PyErr_Format(PyExc_TypeError, "`out` has %R, but the array has %R", PyArray_DESCR(target),
                     descr);
    else if (PyArray_FailUnlessWriteable(target, "`out`") == 0)
        return describe_ndarray(target, dtype, buffer);
    return false;
}

PyObject *future_of_read(tl_future *started, PyObject *out)
{
    Future *future = future_new(started, out == Py_None ? make_ndarray : NULL, NULL);
    if (!future) return NULL;
    future->cancel_when_dropped = out == Py_None;
    future->fills_borrowed = out != Py_None;
    if (out != Py_None && !future_borrow(future, out)) Py_CLEAR(future);
    return (PyObject *)future;
}

static PyObject *read_into(Array *self, PyObject *out, tl_batch *batch)
{
    tl_buffer buffer;
    if (!describe_out(out, tl_array_dtype(self->array), &buffer)) return NULL;
    tl_future *started;
    Py_BEGIN_ALLOW_THREADS
    tl_batch_use(batch);
    started = tl_array_read_async(self->array, &buffer);
    tl_batch_use(NULL);
    Py_END_ALLOW_THREADS
    return future_of_read(started, out);
}

PyObject *lend_target(PyObject *out)
{
    const bool is_plain = PyArray_CheckExact(out) && PyArray_ISWRITEABLE((PyArrayObject *)out) &&
                          PyArray_ISONESEGMENT((PyArrayObject *)out);
    if (is_plain || out == Py_None) return Py_NewRef(out);
    return PyObject_CallFunctionObjArgs(hooks[HOOK_TARGET_OF], out, NULL);
}

PyObject *give_back_target(PyObject *future, PyObject *target, PyObject *out)
{
    if (future && target != out && !(((Future *)future)->convert = always(out))) Py_CLEAR(future);
    Py_DECREF(target);
    return future;
}

static PyObject *read_into_any(Array *self, PyObject *out, const char *order, tl_batch *batch)
{
    PyObject *target = lend_target(out), *future = NULL;
    if (!target) return NULL;
    if (order && !PyArray_CHKFLAGS((PyArrayObject *)target,
                                   *order == 'F' ? NPY_ARRAY_F_CONTIGUOUS : NPY_ARRAY_C_CONTIGUOUS))
        PyErr_Format(PyExc_TypeError, "`order` is '%s', but `out` is not in that order", order);
    else
        future = read_into(self, target, batch);
    return give_back_target(future, target, out);
}

static PyObject *make_mapped(tl_future *future)
{
    PyObject *view = make_ndarray(future);
    if (view) PyArray_CLEARFLAGS((PyArrayObject *)view, NPY_ARRAY_WRITEABLE);
    return view;
}

static PyObject *read_in_place(Array *self, PyObject *out, const char *order)
{
    if (order) return PyErr_Format(PyExc_TypeError, "`order` needs a copy, but `copy` is false");
    if (out != Py_None)
        return PyErr_Format(PyExc_TypeError, "`out` needs a copy, but `copy` is false");
    tl_future *started;
    Py_BEGIN_ALLOW_THREADS
    started = tl_array_map_async(self->array);
    Py_END_ALLOW_THREADS
    return (PyObject *)future_new(started, make_mapped, NULL);
}

static PyObject *array_read(Array *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"order", "batch", "out", "copy", NULL};
    const char *order = NULL;
    tl_batch *batch = NULL;
    PyObject *out = Py_None, *copy = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$zO&OO:read", names, &order, as_batch,
                                     &batch, &out, &copy))
        return NULL;
    if (order && strcmp(order, "C") != 0 && strcmp(order, "F") != 0)
        return PyErr_Format(PyExc_TypeError, "`order` must be specified as 'C' or 'F'");
    const int copies = copy == Py_None ? 1 : PyObject_IsTrue(copy);
    if (copies <= 0) return copies ? NULL : read_in_place(self, out, order);
    if (out != Py_None) return working_on((PyObject *)self, read_into_any(self, out, order, batch));
    tl_future *started;
    Py_BEGIN_ALLOW_THREADS
    tl_batch_use(batch);
    started =
        tl_array_read_new_async(self->array, order && *order == 'F' ? TL_ORDER_F : TL_ORDER_C);
    tl_batch_use(NULL);
    Py_END_ALLOW_THREADS
    return working_on((PyObject *)self, future_of_read(started, Py_None));
}

Future *futures_of_write(tl_future *started, tl_future *copied, PyObject *lent, Future **copy)
{
    Future *commit = future_new(started, NULL, NULL);
    *copy = future_new(copied, NULL, NULL);
    if (*copy) (*copy)->write = (Future *)Py_XNewRef((PyObject *)commit);
    if (!commit || !*copy || (lent && !future_borrow(commit, lent)) ||
        !future_track_write(commit)) {
        Py_CLEAR(commit);
        Py_CLEAR(*copy);
    }
    return commit;
}

PyObject *stages_of_write(tl_future *started, tl_future *copied, PyObject *lent, bool snapshot,
                          value_maker make_value)
{
    Future *copy, *commit = futures_of_write(started, copied, lent, &copy);
    if (!commit) return NULL;
    commit->make_value = make_value;
    PyObject *stages = Py_BuildValue("NN", copy, commit);
    if (stages && snapshot && !future_await_copy(copy)) Py_CLEAR(stages);
    return stages;
}

/* An ndarray of the target's own type needs no conversion, and no call into Python. */
static PyObject *lend_values(Array *target, PyObject *source, tl_buffer *out)
{
    const tl_dtype *dtype = tl_array_dtype(target->array);
    PyArray_Descr *descr = numpy_dtype(dtype);
    if (!descr) return NULL;
    PyObject *values =
        is_ndarray_of(source, descr) && !tl_dtype_holds_strings(dtype)
            ? Py_NewRef(source)
            : PyObject_CallFunctionObjArgs(hooks[HOOK_VALUES_FOR], target, source, NULL);
    PyObject *lent = values ? lend_source(values, dtype, out) : NULL;
    Py_XDECREF(values);
    return lent;
}

/* What a write must keep for the functions of its target and its source. False if it has raised. */
static bool origins_of_write(Array *target, PyObject *source, PyObject **out)
{
    PyObject *of_source = is_array(source) ? array_origin(source) : NULL;
    *out = NULL;
    if (!target->origin && !of_source) return true;
    if (target->origin && tl_array_transaction(target->array)) {
        PyObject *kept = PyObject_CallMethod((PyObject *)target, "_keep_until_commit", NULL);
        if (!kept) return false;
        Py_DECREF(kept);
    }
    *out =
        PyTuple_Pack(2, target->origin ? target->origin : Py_None, of_source ? of_source : Py_None);
    return *out;
}

static Future *start_transfer(Array *target, PyObject *source, Future **copy)
{
    PyObject *lent = NULL;
    tl_future *started, *copied;
    if (is_array(source)) {
        started = tl_array_copy_async(target->array, ((Array *)source)->array);
        copied = tl_future_retain(started);
    } else {
        tl_buffer buffer;
        lent = lend_values(target, source, &buffer);
        if (!lent) return NULL;
        started = tl_array_write_async(target->array, &buffer, &copied);
    }
    Future *commit = futures_of_write(started, copied, lent, copy);
    Py_XDECREF(lent);
    return commit;
}

/* Starts a write. `*copy` becomes the future that says when the source is free again. */
static Future *start_write(Array *target, PyObject *source, Future **copy)
{
    PyObject *origins;
    if (!origins_of_write(target, source, &origins)) return NULL;
    Future *commit = start_transfer(target, source, copy);
    if (commit) future_keep_origin(commit, origins);
    Py_XDECREF(origins);
    return commit;
}

static PyObject *array_write(Array *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"source", "batch", "can_reference_source_data_indefinitely", NULL};
    PyObject *source, *batch, *may_keep;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$OO:write", names, &source, &batch,
                                     &may_keep))
        return NULL;
    Future *copy, *commit = start_write(self, source, &copy);
    return commit ? PyObject_CallFunction(hooks[HOOK_WRITE_FUTURES], "NN", copy, commit) : NULL;
}

static int array_assign(Array *self, PyObject *key, PyObject *source)
{
    if (!source) {
        PyErr_SetString(PyExc_TypeError, "Elements of a TensorStore cannot be deleted");
        return -1;
    }
    Array *view = (Array *)array_subscript(self, key);
    Future *copy, *commit = view ? start_write(view, source, &copy) : NULL;
    Py_XDECREF((PyObject *)view);
    if (!commit) return -1;
    PyObject *result = future_get(commit);
    if (!result) { /* After Ctrl-C there is no future to cancel it with. */
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallMethod((PyObject *)commit, "cancel", NULL));
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF(result);
    Py_DECREF((PyObject *)copy);
    Py_DECREF((PyObject *)commit);
    return result ? 0 : -1;
}

static PyObject *array_shape(Array *self, void *unused)
{
    return tuple_of_integers(tl_array_rank(self->array), tl_array_shape(self->array));
}

static PyMethodDef methods[] = {
    {"read", METHOD(array_read), METH_VARARGS | METH_KEYWORDS,
     "read($self, /, *, order=None, batch=None, out=None, copy=True)\n--\n\n"
     "Starts reading the view, and returns a Future of a NumPy array.\n\n"
     "`order` is 'C', the default, or 'F'. With `out`, an array of the view's shape and type, "
     "that\n"
     "is filled instead and becomes the result; leave it alone until then.\n\n"
     "With `copy=False` the result is a read-only view of the mapped file, in the stored order.\n"
     "That works for local safetensors and .npy files, and inside one uncompressed Zarr chunk."},
    {"write", METHOD(array_write), METH_VARARGS | METH_KEYWORDS,
     "write($self, /, source, *, batch=None, can_reference_source_data_indefinitely=None)\n--\n\n"
     "Starts writing `source`, and returns WriteFutures.\n\n"
     "`source` is anything that converts without loss, which broadcasts, or another TensorStore,\n"
     "which is streamed. Leave it alone until `.copy` is done. The write completes even if its\n"
     "futures are dropped."},
    {0}};

static PyGetSetDef properties[] = {
    {"shape", (getter)array_shape, NULL, "The extent of each dimension.", NULL},
    {"_origin", get_origin, set_origin, NULL, NULL},
    {0}};

static PyType_Slot slots[] = {{Py_tp_methods, methods},
                              {Py_tp_getset, properties},
                              {Py_mp_subscript, (void *)array_subscript},
                              {Py_mp_ass_subscript, (void *)array_assign},
                              {Py_tp_traverse, (void *)array_traverse},
                              {Py_tp_clear, (void *)array_clear},
                              {Py_tp_dealloc, (void *)array_dealloc},
                              {0}};

PyType_Spec array_spec = {"tensorlith._native.Array", sizeof(Array), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                              Py_TPFLAGS_DISALLOW_INSTANTIATION,
                          slots};

static PyObject *array_open(PyObject *module, PyObject *args)
{
    const char *spec;
    tl_open_options options = {0};
    if (!PyArg_ParseTuple(args, "sIO&|O&", &spec, &options.flags, as_context, &options.context,
                          as_transaction, &options.transaction))
        return NULL;
    return (PyObject *)future_new(tl_array_open_async(spec, &options), make_array, NULL);
}

static PyObject *array_resize(PyObject *module, PyObject *args)
{
    tl_array *array;
    PyObject *given[2];
    int64_t bounds[2][TL_MAX_RANK];
    unsigned flags;
    if (!PyArg_ParseTuple(args, "O&OOI", as_array, &array, &given[0], &given[1], &flags))
        return NULL;
    for (int i = 0; i < 2; i++) {
        const int count =
            given[i] == Py_None ? tl_array_rank(array) : parse_integers(given[i], bounds[i]);
        if (count < 0) return NULL;
        if (count != tl_array_rank(array))
            return PyErr_Format(PyExc_ValueError, "%d bounds were given for an array of rank %d",
                                count, tl_array_rank(array));
    }
    Future *future =
        future_new(tl_array_resize_async(array, given[0] == Py_None ? NULL : bounds[0],
                                         given[1] == Py_None ? NULL : bounds[1], flags),
                   make_array, NULL);
    if (future && !future_track_write(future)) Py_CLEAR(future);
    return working_on(PyTuple_GetItem(args, 0), (PyObject *)future);
}

static PyObject *array_append(PyObject *module, PyObject *args)
{
    tl_array *array;
    PyObject *source;
    int axis, snapshot;
    tl_buffer buffer;
    if (!PyArg_ParseTuple(args, "O&Oip", as_array, &array, &source, &axis, &snapshot)) return NULL;
    PyObject *lent = lend_source(source, tl_array_dtype(array), &buffer);
    if (!lent) return NULL;
    tl_future *started, *copied;
    Py_BEGIN_ALLOW_THREADS
    started = tl_array_append_with_async(array, &buffer, axis, snapshot ? TL_APPEND_SNAPSHOT : 0,
                                         &copied);
    Py_END_ALLOW_THREADS
    PyObject *stages = stages_of_write(started, copied, lent, snapshot, make_array);
    Py_DECREF(lent);
    return stages;
}

static PyObject *array_resolve(PyObject *module, PyObject *args)
{
    tl_array *array;
    int fix_bounds;
    if (!PyArg_ParseTuple(args, "O&p", as_array, &array, &fix_bounds)) return NULL;
    tl_future *started;
    Py_BEGIN_ALLOW_THREADS
    started = tl_array_resolve_async(array, fix_bounds);
    Py_END_ALLOW_THREADS
    return working_on(PyTuple_GetItem(args, 0), (PyObject *)future_new(started, make_array, NULL));
}

static PyObject *make_bits(tl_future *future)
{
    return PyLong_FromUnsignedLong(*(unsigned *)tl_future_value(future));
}

static PyObject *array_storage(PyObject *module, PyObject *args)
{
    tl_array *array;
    unsigned query;
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&IO", as_array, &array, &query, &convert)) return NULL;
    return (PyObject *)future_new(tl_array_storage_async(array, query), make_bits, convert);
}

/* (data type name, mode, transform, store or None, driver name) */
static PyObject *array_parts(PyObject *module, PyObject *object)
{
    tl_array *array;
    if (!as_array(object, &array)) return NULL;
    const tl_kvstore *store = tl_array_kvstore(array);
    return Py_BuildValue("sINNs", tl_dtype_name(tl_array_dtype(array)), tl_array_mode(array),
                         wrap_transform(tl_transform_retain(tl_array_transform(array))),
                         wrap_kvstore(store ? tl_kvstore_retain(store) : NULL),
                         tl_array_driver(array));
}

static PyObject *array_type_name(PyObject *module, PyObject *object)
{
    tl_array *array;
    return as_array(object, &array) ? PyUnicode_FromString(tl_dtype_name(tl_array_dtype(array)))
                                    : NULL;
}

PyMethodDef array_functions[] = {FUNCTION(array_open),
                                 FUNCTION(array_resize),
                                 FUNCTION(array_append),
                                 FUNCTION(array_resolve),
                                 FUNCTION(array_storage),
                                 {"array_parts", array_parts, METH_O, NULL},
                                 {"array_type_name", array_type_name, METH_O, NULL},
                                 {0}};
