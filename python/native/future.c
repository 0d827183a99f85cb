/* The native half of `Future`. All of its fields are guarded by the GIL. */
#include "native.h"

#include <math.h>

/* How long a wait goes without looking for Ctrl-C. */
static const double SLICE_SECONDS = 0.05;
/* Callbacks that finish or cancel further futures nest so deep on one thread, which leaves them
 * room below Python's recursion limit. A longer chain goes on in a dispatcher. */
enum { MAX_NESTED_DISPATCHES = 16 };

Future *future_new(tl_future *future, value_maker make_value, PyObject *convert)
{
    Future *self = (Future *)PyType_GenericAlloc((PyTypeObject *)hooks[HOOK_FUTURE_TYPE], 0);
    if (!self) {
        /* The caller is about to let go of memory that the work may be using. */
        tl_future_cancel(future);
        Py_BEGIN_ALLOW_THREADS
        tl_future_wait(future, -1);
        Py_END_ALLOW_THREADS
        tl_future_release(future);
        return NULL;
    }
    self->future = future;
    self->make_value = make_value;
    self->convert = convert == Py_None ? NULL : Py_XNewRef(convert);
    return self;
}

static bool has_stopped(const Future *self)
{
    return tl_future_wait(self->future, 0);
}

static void stop(Future *self)
{
    tl_future_cancel(self->future);
    Py_BEGIN_ALLOW_THREADS
    tl_future_wait(self->future, -1);
    Py_END_ALLOW_THREADS
}

bool future_borrow(Future *self, PyObject *object)
{
    self->borrowed = Py_NewRef(object);
    if (has_stopped(self) || watch_future(self)) return true;
    stop(self->write ? self->write : self);
    return false;
}

void future_keep_origin(Future *self, PyObject *origin)
{
    self->origin = Py_XNewRef(origin);
}

static PyObject *current_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static PyObject *make_result(Future *self)
{
    PyObject *value = self->make_value       ? self->make_value(self->future)
                      : self->fills_borrowed ? Py_NewRef(self->borrowed)
                                             : Py_NewRef(Py_None);
    if (value && self->make_value == make_array) array_set_origin(value, self->origin);
    if (!value || !self->convert) return value;
    PyObject *converted = PyObject_CallFunctionObjArgs(self->convert, value, NULL);
    Py_DECREF(value);
    return converted;
}

/* Turns the outcome of finished work into Python objects. That can run Python code, during which
 * another thread may do the same; the first to finish counts. */
static void settle(Future *self)
{
    if (self->result || self->exception) return;
    tl_error err;
    PyObject *result = NULL, *exception = NULL;
    if (tl_future_result(self->future, &err))
        exception = make_error(&err, false);
    else
        result = make_result(self);
    if (!result && !exception) exception = current_exception();
    if (self->result || self->exception) {
        Py_XDECREF(result);
        Py_XDECREF(exception);
        return;
    }
    self->result = result;
    self->exception = exception;
}

static void let_go(Future *self)
{
    if (!has_stopped(self)) return;
    if (!self->fills_borrowed) Py_CLEAR(self->borrowed);
    /* After a failure, the origin holds the exception that a function raised. */
    if (self->make_value != make_array && !tl_future_result(self->future, NULL))
        Py_CLEAR(self->origin);
    if (self->cancelled || tl_future_result(self->future, NULL) == TL_OK) future_mark_seen(self);
}

static bool is_cancelled(const Future *self)
{
    return self->cancelled || (self->write && self->write->cancelled && !self->result &&
                               !(has_stopped(self) && !tl_future_result(self->future, NULL)));
}

double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

bool attend_while_waiting(void)
{
    if (PyErr_CheckSignals()) return false;
    PyObject *ignored = PyObject_CallNoArgs(hooks[HOOK_SERVE_WHILE_WAITING]);
    Py_XDECREF(ignored);
    return ignored;
}

/* Between two slices of a wait for `self`. Returns false with an exception. */
static bool attend(const Future *self)
{
    return has_stopped(self) ? !PyErr_CheckSignals() : attend_while_waiting();
}

/* Leaves a result or an exception in `self`, or raises. */
static bool wait_for(Future *self, double seconds)
{
    for (double deadline = NAN; !is_cancelled(self) && !has_stopped(self);) {
        if (isnan(deadline)) deadline = seconds_on(CLOCK_MONOTONIC) + seconds;
        const double left = deadline - seconds_on(CLOCK_MONOTONIC);
        if (!(left > 0)) {
            PyErr_SetNone(PyExc_TimeoutError);
            return false;
        }
        Py_BEGIN_ALLOW_THREADS
        tl_future_wait(self->future, fmin(left, SLICE_SECONDS));
        Py_END_ALLOW_THREADS
        if (!attend(self)) return false;
    }
    if (is_cancelled(self)) {
        PyObject *exception = PyObject_CallNoArgs(hooks[HOOK_CANCELLED_ERROR]);
        raise_exception(exception);
        Py_XDECREF(exception);
        return false;
    }
    settle(self);
    let_go(self);
    future_mark_seen(self);
    if (self->exception && self->write) future_mark_seen(self->write);
    return true;
}

bool future_await_copy(Future *copy)
{
    while (!has_stopped(copy)) {
        Py_BEGIN_ALLOW_THREADS
        tl_future_wait(copy->future, SLICE_SECONDS);
        Py_END_ALLOW_THREADS
        if (attend(copy)) continue;
        copy->write->cancelled = true;
        tl_future_cancel(copy->write->future);
        return false;
    }
    return true;
}

static PyObject *result_of(const Future *self)
{
    return self->result ? Py_NewRef(self->result) : raise_exception(self->exception);
}

PyObject *future_get(Future *self)
{
    return wait_for(self, INFINITY) ? result_of(self) : NULL;
}

static bool wait_as_asked(Future *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"timeout", "deadline", NULL};
    PyObject *timeout = Py_None, *deadline = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO", names, &timeout, &deadline))
        return false;
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (deadline != Py_None)
        seconds = fmin(seconds, PyFloat_AsDouble(deadline) - seconds_on(CLOCK_REALTIME));
    return !PyErr_Occurred() && wait_for(self, seconds);
}

static PyObject *future_result(Future *self, PyObject *args, PyObject *keywords)
{
    return wait_as_asked(self, args, keywords) ? result_of(self) : NULL;
}

static PyObject *future_exception(Future *self, PyObject *args, PyObject *keywords)
{
    return wait_as_asked(self, args, keywords)
               ? Py_NewRef(self->exception ? self->exception : Py_None)
               : NULL;
}

static PyObject *future_done(Future *self, PyObject *unused)
{
    return PyBool_FromLong(is_cancelled(self) || has_stopped(self));
}

static PyObject *future_cancelled(Future *self, PyObject *unused)
{
    return PyBool_FromLong(is_cancelled(self));
}

void future_dispatch(Future *self)
{
    static _Thread_local int depth;
    let_go(self);
    if (self->callbacks && depth >= MAX_NESTED_DISPATCHES) {
        if (watch_future(self)) return;
        PyErr_Clear();
    }
    PyObject *callbacks = self->callbacks;
    self->callbacks = NULL;
    depth++;
    for (Py_ssize_t i = 0; callbacks && i < PyList_Size(callbacks); i++) {
        PyObject *callback = PyList_GetItem(callbacks, i);
        PyObject *ignored = PyObject_CallFunctionObjArgs(callback, self, NULL);
        if (!ignored) PyErr_WriteUnraisable(callback);
        Py_XDECREF(ignored);
    }
    Py_XDECREF(callbacks);
    depth--;
}

static PyObject *future_dispatch_method(Future *self, PyObject *unused)
{
    future_dispatch(self);
    Py_RETURN_NONE;
}

static PyObject *future_cancel(Future *self, PyObject *unused)
{
    if (is_cancelled(self) || has_stopped(self)) Py_RETURN_FALSE;
    self->cancelled = true;
    if (self->write) Py_DECREF(future_cancel(self->write, NULL));
    /* A promise of Python's ends here. The one behind `.copy` ends when the source is free. */
    if (!self->write) tl_promise_finish(self->future, &(tl_error){.code = TL_CANCELLED});
    tl_future_cancel(self->future);
    if (self->fills_borrowed)
        stop(self); /* The caller's array is theirs again when this returns. */
    future_dispatch(self);
    Py_RETURN_TRUE;
}

/* A promise is dispatched by whoever finishes it. Not being watched, it can be collected. */
static PyObject *future_add_callback(Future *self, PyObject *callback)
{
    if (is_cancelled(self) || has_stopped(self)) {
        PyObject *ignored = PyObject_CallFunctionObjArgs(callback, self, NULL);
        Py_XDECREF(ignored);
        return ignored ? Py_NewRef(Py_None) : NULL;
    }
    if (!self->callbacks && !(self->callbacks = PyList_New(0))) return NULL;
    if (PyList_Append(self->callbacks, callback) < 0) return NULL;
    return self->is_promise || watch_future(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *future_callbacks(Future *self, PyObject *unused)
{
    return self->callbacks ? Py_NewRef(self->callbacks) : PyList_New(0);
}

/* Finishes a future from new_promise. Returns False if it was finished or cancelled already. */
static PyObject *future_fulfil(Future *self, PyObject *args)
{
    PyObject *result, *exception;
    if (!PyArg_ParseTuple(args, "OO", &result, &exception)) return NULL;
    if (!tl_promise_finish(self->future, NULL)) Py_RETURN_FALSE;
    *(exception == Py_None ? &self->result : &self->exception) =
        Py_NewRef(exception == Py_None ? result : exception);
    future_dispatch(self);
    Py_RETURN_TRUE;
}

/* Takes seconds. Unlike `result`, it does not count as having seen the outcome. */
static PyObject *future_wait(Future *self, PyObject *timeout)
{
    const double seconds = PyFloat_AsDouble(timeout);
    if (PyErr_Occurred()) return NULL;
    bool stopped = has_stopped(self);
    if (stopped || seconds == 0) return PyBool_FromLong(stopped);
    Py_BEGIN_ALLOW_THREADS
    stopped = tl_future_wait(self->future, seconds);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(stopped);
}

static PyObject *future_warn(Future *self, PyObject *unused)
{
    future_warn_if_unseen(self);
    Py_RETURN_NONE;
}

static PyObject *future_as_write(Future *self, PyObject *unused)
{
    return future_track_write(self) ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *future_calls_python(Future *self, PyObject *unused)
{
    return PyBool_FromLong(self->origin != NULL);
}

static PyObject *future_ends_by_itself(Future *self, PyObject *unused)
{
    return PyBool_FromLong(!self->origin && !self->is_promise);
}

static int future_traverse(Future *self, visitproc visit, void *arg)
{
    PyObject *const members[] = {(PyObject *)Py_TYPE((PyObject *)self),
                                 self->convert,
                                 self->borrowed,
                                 self->origin,
                                 self->result,
                                 self->exception,
                                 self->callbacks,
                                 (PyObject *)self->write};
    for (size_t i = 0; i < sizeof members / sizeof(PyObject *); i++) Py_VISIT(members[i]);
    return 0;
}

static int future_clear(Future *self)
{
    Py_CLEAR(self->convert);
    Py_CLEAR(self->origin);
    Py_CLEAR(self->borrowed);
    Py_CLEAR(self->result);
    Py_CLEAR(self->exception);
    Py_CLEAR(self->callbacks);
    Py_CLEAR(self->write);
    return 0;
}

static void future_dealloc(Future *self)
{
    PyObject *own_type = (PyObject *)Py_TYPE((PyObject *)self), *type, *value, *traceback;
    PyObject_GC_UnTrack(self);
    PyErr_Fetch(&type, &value, &traceback);
    if (self->cancel_when_dropped) tl_future_cancel(self->future);
    future_warn_if_unseen(self);
    future_clear(self);
    tl_future_release(self->future);
    PyErr_Restore(type, value, traceback);
    PyObject_GC_Del(self);
    Py_DECREF(own_type);
}

static PyMethodDef methods[] = {
    {"result", METHOD(future_result), METH_VARARGS | METH_KEYWORDS,
     "result($self, /, timeout=None, deadline=None)\n--\n\n"
     "Waits, then returns the value or raises the error.\n\n"
     "`timeout` is in seconds and `deadline` in seconds since 1970; past either it raises "
     "TimeoutError."},
    {"exception", METHOD(future_exception), METH_VARARGS | METH_KEYWORDS,
     "exception($self, /, timeout=None, deadline=None)\n--\n\nWaits, then returns the error, or "
     "None."},
    {"done", METHOD(future_done), METH_NOARGS,
     "done($self, /)\n--\n\nWhether it has finished or been cancelled."},
    {"cancelled", METHOD(future_cancelled), METH_NOARGS,
     "cancelled($self, /)\n--\n\nWhether it was cancelled."},
    {"cancel", METHOD(future_cancel), METH_NOARGS,
     "cancel($self, /)\n--\n\nStops the work at the next chunk. Returns False if it was done "
     "already."},
    {"_add_callback", METHOD(future_add_callback), METH_O, NULL},
    {"_callbacks", METHOD(future_callbacks), METH_NOARGS, NULL},
    {"_wait", METHOD(future_wait), METH_O, NULL},
    {"_warn_if_unseen", METHOD(future_warn), METH_NOARGS, NULL},
    {"_as_write", METHOD(future_as_write), METH_NOARGS, NULL},
    {"_calls_python", METHOD(future_calls_python), METH_NOARGS, NULL},
    {"_ends_by_itself", METHOD(future_ends_by_itself), METH_NOARGS, NULL},
    {"_dispatch", METHOD(future_dispatch_method), METH_NOARGS, NULL},
    {"_fulfil", METHOD(future_fulfil), METH_VARARGS, NULL},
    {0}};

static PyType_Slot slots[] = {{Py_tp_methods, methods},
                              {Py_tp_traverse, (void *)future_traverse},
                              {Py_tp_clear, (void *)future_clear},
                              {Py_tp_dealloc, (void *)future_dealloc},
                              {0}};

PyType_Spec future_spec = {"tensorlith._native.Future", sizeof(Future), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                               Py_TPFLAGS_DISALLOW_INSTANTIATION,
                           slots};

static PyObject *new_promise(PyObject *module, PyObject *unused)
{
    Future *self = future_new(tl_promise_create(), NULL, NULL);
    if (self) self->is_promise = true;
    return (PyObject *)self;
}

PyMethodDef future_functions[] = {{"new_promise", new_promise, METH_NOARGS, NULL}, {0}};
