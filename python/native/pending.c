/* Calls of Python functions that the library waits for, from when one is posted until Python
 * finishes it. */
#include "native.h"

#include <stdlib.h>

static const tl_error no_memory = {.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"};

tl_future *post_pending(const pending_call *call, size_t size)
{
    tl_future *promise = tl_promise_create();
    pending_call *copy = tl_future_wait(promise, 0) ? NULL : malloc(size);
    if (!copy) {
        tl_promise_finish(promise, &no_memory);
        return promise;
    }
    memcpy(copy, call, size);
    copy->promise = tl_future_retain(promise);
    pending_calls++;
    post_event(&copy->posted);
    return promise;
}

void finish_pending(pending_call *call, const tl_error *failure)
{
    pending_calls--;
    tl_promise_finish(call->promise, failure);
    tl_future_release(call->promise);
    call->promise = NULL;
}

void discard_pending(pending_call *call, const tl_error *failure)
{
    if (call->promise) finish_pending(call, failure);
    free(call);
}

static void destroy_capsule(PyObject *capsule)
{
    discard_pending(PyCapsule_GetPointer(capsule, "call"),
                    &(tl_error){.code = TL_CANCELLED, .message = "The function never finished"});
}

PyObject *wrap_pending(pending_call *call)
{
    PyObject *capsule = PyCapsule_New(call, "call", destroy_capsule);
    if (!capsule) discard_pending(call, &no_memory);
    return capsule;
}

int as_pending(PyObject *capsule, void *out)
{
    const pending_call *call = *(void **)out = PyCapsule_GetPointer(capsule, "call");
    if (call && !call->promise)
        PyErr_SetString(PyExc_ValueError, "The call has been finished already");
    return call && call->promise;
}

/* Takes the call, a message, and the tag under which the exception is kept. */
static PyObject *call_failed(PyObject *module, PyObject *args)
{
    pending_call *call;
    const char *message;
    tl_error failure = {.code = TL_UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&sk", as_pending, &call, &message, &failure.tag)) return NULL;
    snprintf(failure.message, sizeof failure.message, "%s", message);
    finish_pending(call, &failure);
    Py_RETURN_NONE;
}

PyMethodDef pending_functions[] = {FUNCTION(call_failed), {0}};
