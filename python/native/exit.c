/* The writes that nobody has seen the end of. _future/_exit.py waits for them while Python runs,
 * and this file afterwards. All state is guarded by the GIL. */
#include "native.h"

static const double SLICE_SECONDS = 0.05;

atomic_long pending_calls;

static Future *unseen_writes;

/* Once the exit has begun: told of each write, and says whether that is abandoned. */
static PyObject *observer;
static double grace_seconds;

bool future_track_write(Future *self)
{
    if (self->write_link) return true;
    self->next_write = unseen_writes;
    if (unseen_writes) unseen_writes->write_link = &self->next_write;
    self->write_link = &unseen_writes;
    unseen_writes = self;
    if (!watch_future(self)) return false;
    if (!observer) return true;
    PyObject *answer = PyObject_CallFunctionObjArgs(observer, self, NULL);
    self->abandoned = answer == Py_True;
    if (!answer) PyErr_Clear(); /* The modules are gone, and finish_last_writes remains. */
    Py_XDECREF(answer);
    return true;
}

void future_mark_seen(Future *self)
{
    if (!self->write_link) return;
    *self->write_link = self->next_write;
    if (self->next_write) self->next_write->write_link = self->write_link;
    self->write_link = NULL;
}

#define UNSEEN_FAILURE "A write that nobody waited for failed: %s: %s"

static bool has_failed(const Future *self, tl_error *err)
{
    return !self->cancelled && tl_future_wait(self->future, 0) &&
           tl_future_result(self->future, err);
}

void future_warn_if_unseen(Future *self)
{
    const bool unseen = self->write_link;
    tl_error err;
    future_mark_seen(self);
    if (unseen && has_failed(self, &err) &&
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1, UNSEEN_FAILURE, tl_code_name(err.code),
                         err.message))
        PyErr_WriteUnraisable(NULL);
}

/* Takes the observer and the grace period. Returns the writes so far. */
static PyObject *observe_writes(PyObject *module, PyObject *args)
{
    PyObject *given;
    if (!PyArg_ParseTuple(args, "Od", &given, &grace_seconds)) return NULL;
    PyObject *writes = PyList_New(0);
    for (Future *write = unseen_writes; writes && write; write = write->next_write)
        if (PyList_Append(writes, (PyObject *)write) < 0) Py_CLEAR(writes);
    if (writes && !observer) observer = Py_NewRef(given);
    return writes;
}

static void cancel(Future *write)
{
    write->cancelled |= !tl_future_wait(write->future, 0);
    tl_future_cancel(write->future);
}

static PyObject *cancel_writes(PyObject *module, PyObject *unused)
{
    for (Future *write = unseen_writes; write; write = write->next_write) cancel(write);
    grace_seconds = 0;
    Py_RETURN_NONE;
}

/* In a forked child. */
static PyObject *disown_writes(PyObject *module, PyObject *unused)
{
    while (unseen_writes) future_mark_seen(unseen_writes);
    Py_CLEAR(observer);
    Py_RETURN_NONE;
}

/* A write that needs a call of a Python function can no longer end, nor can one queued behind it.
 */
static void wait_without_python(const Future *write, bool is_bounded, double deadline)
{
    while (!write->origin && !tl_future_wait(write->future, SLICE_SECONDS))
        if ((is_bounded || pending_calls > 0) && seconds_on(CLOCK_MONOTONIC) > deadline) return;
}

/* Runs when the interpreter has ended, so no more writes begin. Those left were started by daemon
 * threads, or by exit handlers and finalisers that ran after ours. The event queue still holds
 * their futures, and so their sources. */
static void finish_last_writes(void)
{
    const double deadline = seconds_on(CLOCK_MONOTONIC) + grace_seconds;
    tl_error err;
    for (Future *write = unseen_writes; write; write = write->next_write)
        if (!write->abandoned || seconds_on(CLOCK_MONOTONIC) < deadline)
            wait_without_python(write, write->abandoned || write->cancelled, deadline);
    for (Future *write = unseen_writes; write; write = write->next_write) {
        if (!write->abandoned && has_failed(write, &err))
            fprintf(stderr, "RuntimeWarning: " UNSEEN_FAILURE "\n", tl_code_name(err.code),
                    err.message);
        else if (!write->abandoned && !write->cancelled && !tl_future_wait(write->future, 0))
            fprintf(stderr, "RuntimeWarning: " UNSEEN_FAILURE "\n", tl_code_name(TL_CANCELLED),
                    "It needs Python, which has ended");
        cancel(write);
    }
    /* Cancelled writes remove their private files. */
    const double last = seconds_on(CLOCK_MONOTONIC) + 1;
    for (Future *write = unseen_writes; write; write = write->next_write)
        if (seconds_on(CLOCK_MONOTONIC) < last) wait_without_python(write, true, last);
}

void prepare_exit(void)
{
    Py_AtExit(finish_last_writes);
}

PyMethodDef exit_functions[] = {FUNCTION(observe_writes),
                                {"cancel_writes", cancel_writes, METH_NOARGS, NULL},
                                {"disown_writes", disown_writes, METH_NOARGS, NULL},
                                {0}};
