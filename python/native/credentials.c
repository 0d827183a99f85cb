/* Carries the calls of the credentials callback over to Python. */
#include "native.h"

typedef struct question {
    pending_call base;
    PyObject *prepare; /* Borrowed, and never freed. */
    tl_credentials_call *call;
} question;

static PyObject *take_question(event *e)
{
    question *pending = (question *)e;
    PyObject *capsule = wrap_pending(&pending->base);
    PyObject *work = capsule ? PyObject_CallFunction(pending->prepare, "Osz", capsule,
                                                     pending->call->url, pending->call->endpoint)
                             : NULL;
    Py_XDECREF(capsule);
    if (!work) PyErr_WriteUnraisable(NULL);
    return work;
}

static tl_future *post_question(void *prepare, tl_credentials_call *call)
{
    const question pending = {.base.posted.take = take_question, .prepare = prepare, .call = call};
    return post_pending(&pending.base, sizeof pending);
}

/* The object is kept for ever, since a store that was opened meanwhile may still call it. */
static PyObject *set_credentials_callback(PyObject *module, PyObject *prepare)
{
    if (prepare != Py_None && !ensure_dispatcher()) return NULL;
    tl_credentials_set_callback(prepare == Py_None ? NULL : post_question, Py_NewRef(prepare));
    Py_RETURN_NONE;
}

static PyObject *answer_credentials(PyObject *module, PyObject *args)
{
    question *pending;
    tl_cloud_credentials answer;
    if (!PyArg_ParseTuple(args, "O&zzzd", as_pending, &pending, &answer.id, &answer.secret,
                          &answer.token, &answer.expires))
        return NULL;
    tl_credentials_answer(pending->call, &answer);
    finish_pending(&pending->base, NULL);
    Py_RETURN_NONE;
}

PyMethodDef credentials_functions[] = {
    {"set_credentials_callback", set_credentials_callback, METH_O, NULL},
    FUNCTION(answer_credentials),

    {0}};
