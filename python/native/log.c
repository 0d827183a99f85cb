/* A bounded queue of log records. The library's threads add to it without the GIL and never wait,
 * and the thread of tensorlith/_log.py takes from it. */
#include "log.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tensorlith/log.h>

enum { MOST_BYTES = 4 << 20 };

typedef struct entry {
    struct entry *next;
    tl_log_level level;
    double time;
    long long dropped; /* Records that came after this one, and found no room. */
    char message[];
} entry;

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    entry *first, *last;
    size_t bytes;
    long long added;
} queue;

/* A forked child leaves its parent's records alone, since a thread may have been linking one. */
static void reset(void)
{
    memset(&queue, 0, sizeof queue);
    pthread_mutex_init(&queue.mutex, NULL);
    pthread_cond_init(&queue.filled, NULL);
}

void prepare_log(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static void enqueue(const tl_log_record *record, void *unused)
{
    const size_t length = strlen(record->message), size = sizeof(entry) + length + 1;
    pthread_mutex_lock(&queue.mutex);
    entry *e = queue.bytes + size <= MOST_BYTES ? malloc(size) : NULL;
    if (e) {
        *e = (entry){.level = record->level, .time = record->time};
        memcpy(e->message, record->message, length + 1);
        *(queue.last ? &queue.last->next : &queue.first) = e;
        queue.last = e;
        queue.bytes += size;
        queue.added++;
        pthread_cond_signal(&queue.filled);
    } else if (queue.last) {
        queue.last->dropped++;
    }
    pthread_mutex_unlock(&queue.mutex);
}

static PyObject *set_log_level(PyObject *module, PyObject *args)
{
    int level;
    if (!PyArg_ParseTuple(args, "i", &level)) return NULL;
    tl_log_set_callback((tl_log_level)level, enqueue, NULL);
    Py_RETURN_NONE;
}

static PyObject *count_log_records(PyObject *module, PyObject *unused)
{
    pthread_mutex_lock(&queue.mutex);
    const long long added = queue.added;
    pthread_mutex_unlock(&queue.mutex);
    return PyLong_FromLongLong(added);
}

/* Waits for records. Returns them all, and how many this process has queued up to the last. */
static PyObject *take_log_records(PyObject *module, PyObject *unused)
{
    entry *e;
    long long added;
    Py_BEGIN_ALLOW_THREADS
    pthread_mutex_lock(&queue.mutex);
    while (!queue.first) pthread_cond_wait(&queue.filled, &queue.mutex);
    e = queue.first;
    added = queue.added;
    queue.first = queue.last = NULL;
    queue.bytes = 0;
    pthread_mutex_unlock(&queue.mutex);
    Py_END_ALLOW_THREADS
    PyObject *records = PyList_New(0);
    for (entry *next; e; e = next) {
        PyObject *record =
            records ? Py_BuildValue("idsL", (int)e->level, e->time, e->message, e->dropped) : NULL;
        if (!record || PyList_Append(records, record) < 0) Py_CLEAR(records);
        Py_XDECREF(record);
        next = e->next;
        free(e);
    }
    return records ? Py_BuildValue("NL", records, added) : NULL;
}

PyMethodDef log_functions[] = {FUNCTION(set_log_level),
                               {"count_log_records", count_log_records, METH_NOARGS, NULL},
                               {"take_log_records", take_log_records, METH_NOARGS, NULL},
                               {0}};
