/* The queue of finished futures. The library's threads never take the GIL: they add to this queue,
 * and Python threads take from it. */
#include "native.h"

#include <pthread.h>
#include <time.h>

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    Future *first, **end;
} queue;

static bool has_dispatcher; /* Under the GIL. */

static void reset(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue.filled, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&queue.mutex, NULL);
    queue.first = NULL;
    queue.end = &queue.first;
    has_dispatcher = false;
}

void prepare_events(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static void on_done(tl_future *future, void *user)
{
    Future *self = user;
    self->next_finished = NULL;
    pthread_mutex_lock(&queue.mutex);
    *queue.end = self;
    queue.end = &self->next_finished;
    pthread_cond_signal(&queue.filled);
    pthread_mutex_unlock(&queue.mutex);
}

static bool ensure_dispatcher(void)
{
    if (has_dispatcher) return true;
    has_dispatcher = true;
    PyObject *ignored = PyObject_CallNoArgs(hooks[HOOK_START_DISPATCHER]);
    has_dispatcher = ignored != NULL;
    Py_XDECREF(ignored);
    return has_dispatcher;
}

/* The queue holds a reference until the future has been dispatched. */
bool watch_future(Future *self)
{
    if (self->watched) return true;
    self->watched = true;
    Py_INCREF((PyObject *)self);
    if (tl_future_on_done(self->future, on_done, self, NULL) == TL_OK) return ensure_dispatcher();
    self->watched = false;
    Py_DECREF((PyObject *)self);
    PyErr_NoMemory();
    return false;
}

static Future *take(long seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += seconds;
    pthread_mutex_lock(&queue.mutex);
    while (!queue.first && pthread_cond_timedwait(&queue.filled, &queue.mutex, &deadline) == 0)
        continue;
    Future *self = queue.first;
    if (self && !(queue.first = self->next_finished)) queue.end = &queue.first;
    pthread_mutex_unlock(&queue.mutex);
    return self;
}

/* Deals with finished futures until one has callbacks, which it returns, or none comes in time. */
static PyObject *next_with_callbacks(PyObject *module, PyObject *timeout)
{
    const long seconds = PyLong_AsLong(timeout);
    while (!PyErr_Occurred()) {
        Future *self;
        Py_BEGIN_ALLOW_THREADS
        self = take(seconds);
        Py_END_ALLOW_THREADS
        if (!self) Py_RETURN_NONE;
        if (self->callbacks) return (PyObject *)self;
        future_dispatch(self);
        Py_DECREF((PyObject *)self);
    }
    return NULL;
}

static PyObject *dispatch(PyObject *module, PyObject *future)
{
    if (!PyObject_TypeCheck(future, (PyTypeObject *)hooks[HOOK_FUTURE_TYPE]))
        return PyErr_Format(PyExc_TypeError, "Not a Future");
    future_dispatch((Future *)future);
    Py_RETURN_NONE;
}

PyMethodDef event_functions[] = {{"next_with_callbacks", next_with_callbacks, METH_O, NULL},
                                 {"dispatch", dispatch, METH_O, NULL},
                                 {0}};
