/* Carries the calls of the credentials callback over to Python. */
#include "native.h"

#include <stdlib.h>

/* One call, from when it is posted until Python finishes it. */
typedef struct pending_question {
    event posted;
    PyObject *prepare; /* Borrowed, and never freed. */
    tl_credentials_call *call;
    tl_future *promise;
} pending_question;

static const tl_error no_memory = {.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"};

static void finish(pending_question *pending, const tl_error *failure)
{
    pending_calls--;
    tl_promise_finish(pending->promise, failure);
    tl_future_release(pending->promise);
    pending->promise = NULL;
}

static void discard(pending_question *pending)
{
    if (pending->promise)
        finish(pending, &(tl_error){.code = TL_UNKNOWN, .message = "The callback never finished"});
    free(pending);
}

static void destroy_capsule(PyObject *capsule)
{
    discard(PyCapsule_GetPointer(capsule, "question"));
}

static PyObject *take_question(event *e)
{
    pending_question *pending = (pending_question *)e;
    PyObject *capsule = PyCapsule_New(pending, "question", destroy_capsule);
    PyObject *work = capsule ? PyObject_CallFunction(pending->prepare, "Osz", capsule,
                                                     pending->call->url, pending->call->endpoint)
                             : NULL;
    if (!capsule) discard(pending);
    Py_XDECREF(capsule);
    if (!work) PyErr_WriteUnraisable(NULL);
    return work;
}

static tl_future *post_question(void *prepare, tl_credentials_call *call)
{
    tl_future *promise = tl_promise_create();
    pending_question *pending = tl_future_wait(promise, 0) ? NULL : malloc(sizeof *pending);
    if (!pending) {
        tl_promise_finish(promise, &no_memory);
        return promise;
    }
    *pending = (pending_question){.posted.take = take_question,
                                  .prepare = prepare,
                                  .call = call,
                                  .promise = tl_future_retain(promise)};
    pending_calls++;
    post_event(&pending->posted);
    return promise;
}

/* The object is kept for ever, since a store that was opened meanwhile may still call it. */
static PyObject *set_credentials_callback(PyObject *module, PyObject *prepare)
{
    if (prepare != Py_None && !ensure_dispatcher()) return NULL;
    tl_credentials_set_callback(prepare == Py_None ? NULL : post_question, Py_NewRef(prepare));
    Py_RETURN_NONE;
}

static int as_question(PyObject *capsule, void *out)
{
    const pending_question *pending = *(pending_question **)out =
        PyCapsule_GetPointer(capsule, "question");
    if (pending && !pending->promise)
        PyErr_SetString(PyExc_ValueError, "The call has been finished already");
    return pending && pending->promise;
}

static PyObject *answer_credentials(PyObject *module, PyObject *args)
{
    pending_question *pending;
    tl_cloud_credentials answer;
    if (!PyArg_ParseTuple(args, "O&zzzd", as_question, &pending, &answer.id, &answer.secret,
                          &answer.token, &answer.expires))
        return NULL;
    tl_credentials_answer(pending->call, &answer);
    finish(pending, NULL);
    Py_RETURN_NONE;
}

/* Takes the call, a message, and the tag under which the exception is kept. */
static PyObject *refuse_credentials(PyObject *module, PyObject *args)
{
    pending_question *pending;
    const char *message;
    tl_error failure = {.code = TL_PERMISSION_DENIED};
    if (!PyArg_ParseTuple(args, "O&sk", as_question, &pending, &message, &failure.tag)) return NULL;
    snprintf(failure.message, sizeof failure.message, "%s", message);
    finish(pending, &failure);
    Py_RETURN_NONE;
}

PyMethodDef credentials_functions[] = {
    {"set_credentials_callback", set_credentials_callback, METH_O, NULL},
    FUNCTION(answer_credentials),
    FUNCTION(refuse_credentials),
    {0}};
