/* The queue of events. The library's threads never take the GIL: they add to this queue,
 * and Python threads take from it. */
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    event *first;          /* Under the mutex, which is the takers'. */
    event *_Atomic posted; /* Later events, the newest first. */
    atomic_int sleepers;
} queue;

/* Under the GIL. */
static bool has_dispatcher;
/* PyTorch gives the GIL up while it frees a tensor, and aborts if the thread is then ended, as
 * daemon threads are with the interpreter. So the exit waits for the events that are being taken,
 * and later ones leave the application's objects alive. */
static int being_taken;
static bool keeps_objects;

static void reset(void)
{
    pthread_cond_init(&queue.filled, NULL);
    pthread_mutex_init(&queue.mutex, NULL);
    queue.first = NULL;
    queue.posted = NULL;
    queue.sleepers = 0;
    has_dispatcher = keeps_objects = false;
    being_taken = 0;
}

void prepare_events(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

void post_event(event *e)
{
    event *newest = queue.posted;
    do e->next = newest;
    while (!atomic_compare_exchange_weak(&queue.posted, &newest, e));
    if (newest || !queue.sleepers) return;
    /* A taker that has seen nothing is waiting by the time that the mutex is free. */
    pthread_mutex_lock(&queue.mutex);
    pthread_mutex_unlock(&queue.mutex);
    pthread_cond_signal(&queue.filled);
}

static PyObject *take_future(event *e)
{
    Future *self = (Future *)(void *)((char *)e - offsetof(Future, finished));
    if (keeps_objects) Py_XINCREF(self->borrowed);
    PyObject *work = self->callbacks ? PyObject_GetAttrString((PyObject *)self, "_dispatch") : NULL;
    PyErr_Clear();
    if (!work) future_dispatch(self);
    Py_DECREF((PyObject *)self);
    return work;
}

static void on_done(tl_future *future, void *user)
{
    Future *self = user;
    self->finished.take = take_future;
    post_event(&self->finished);
}

bool ensure_dispatcher(void)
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
    if (tl_future_notify(self->future, on_done, self, NULL) == TL_OK) return ensure_dispatcher();
    self->watched = false;
    Py_DECREF((PyObject *)self);
    PyErr_NoMemory();
    return false;
}

_Thread_local bool releasing_with_gil;

static void drop_reference(reference *held)
{
    Py_DECREF(held->object);
    PyMem_Free(held);
}

static PyObject *take_reference(event *e)
{
    if (!keeps_objects) drop_reference((reference *)e);
    return NULL;
}

reference *new_reference(PyObject *object)
{
    reference *held = ensure_dispatcher() ? PyMem_Malloc(sizeof *held) : NULL;
    if (held) *held = (reference){{NULL, take_reference}, Py_NewRef(object)};
    if (!held && !PyErr_Occurred()) PyErr_NoMemory();
    return held;
}

void release_reference(void *held)
{
    const bool with_gil = releasing_with_gil;
    releasing_with_gil = false; /* The object's finaliser may give the GIL up. */
    if (with_gil)
        drop_reference(held);
    else
        post_event(held);
    releasing_with_gil = with_gil;
}

static bool has_event(void)
{
    for (event *e = queue.first ? NULL : atomic_exchange(&queue.posted, NULL), *older; e;
         e = older) {
        older = e->next;
        e->next = queue.first;
        queue.first = e;
    }
    return queue.first;
}

/* The time only says when an idle thread ends, so a clock that may step will do. */
static event *next_event(long seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    pthread_mutex_lock(&queue.mutex);
    queue.sleepers++;
    while (!has_event() && pthread_cond_timedwait(&queue.filled, &queue.mutex, &deadline) == 0)
        continue;
    queue.sleepers--;
    event *e = has_event() ? queue.first : NULL;
    if (e) queue.first = e->next;
    const bool has_more = queue.first || queue.posted;
    pthread_mutex_unlock(&queue.mutex);
    if (has_more) pthread_cond_signal(&queue.filled);
    return e;
}

/* Deals with events until one needs a call, which it returns, or none comes in time. */
static PyObject *next_work(PyObject *module, PyObject *timeout)
{
    const long seconds = PyLong_AsLong(timeout);
    PyObject *work = NULL;
    while (!work && !PyErr_Occurred()) {
        event *e;
        Py_BEGIN_ALLOW_THREADS
        e = next_event(seconds);
        Py_END_ALLOW_THREADS
        being_taken++;
        work = e ? e->take(e) : Py_NewRef(Py_None);
        being_taken--;
    }
    return work;
}

/* Returns whether no event is being taken. */
static PyObject *keep_objects(PyObject *module, PyObject *unused)
{
    keeps_objects = true;
    return PyBool_FromLong(being_taken <= 0);
}

PyMethodDef event_functions[] = {
    {"next_work", next_work, METH_O, NULL}, {"keep_objects", keep_objects, METH_NOARGS, NULL}, {0}};
