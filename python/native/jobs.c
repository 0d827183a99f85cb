/* Runs the library's jobs to their end, on behalf of the calling thread. */
#include "native.h"

#include <tensorlith/inspect.h>

/* How long a wait goes without reporting progress or looking for Ctrl-C. */
static const double TICK_SECONDS = 0.05;

static const struct job_kind {
    const char *name;
    tl_future *(*of_one)(const char *, const char *options, tl_context *);
    tl_future *(*of_two)(const char *, const char *, const char *options, tl_context *);
} kinds[] = {
    {"copy", NULL, tl_copy_async},       {"diff", NULL, tl_diff_async},
    {"gc", tl_ocdbt_gc_async},           {"log", tl_ocdbt_log_async},
    {"pyramid", NULL, tl_pyramid_async}, {"recover", tl_recover_async},
    {"verify", tl_verify_async},
};

static bool wait_a_tick(tl_future *job)
{
    bool is_done;
    Py_BEGIN_ALLOW_THREADS
    is_done = tl_future_wait(job, TICK_SECONDS);
    Py_END_ALLOW_THREADS
    return is_done;
}

/* False if a signal handler or the callback has raised. */
static bool follow(tl_future *job, PyObject *progress)
{
    for (bool is_done = false; !is_done;) {
        is_done = wait_a_tick(job);
        if (PyErr_CheckSignals()) return false;
        if (progress == Py_None || (is_done && tl_future_result(job, NULL))) continue;
        int64_t done, total;
        tl_future_progress(job, &done, &total);
        PyObject *ignored =
            PyObject_CallFunction(progress, "LL", (long long)done, (long long)total);
        if (!ignored) return false;
        Py_DECREF(ignored);
    }
    return true;
}

/* Keeps the exception in hand. The job borrows nothing, so a further Ctrl-C need not wait. */
static void stop(tl_future *job)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    tl_future_cancel(job);
    while (!wait_a_tick(job) && !PyErr_CheckSignals()) continue;
    PyErr_Restore(type, value, traceback);
}

/* Returns the report's text. */
static PyObject *job_run(PyObject *module, PyObject *args)
{
    const char *name, *first, *second = NULL, *options;
    tl_context *context;
    PyObject *progress, *report = NULL;
    if (!PyArg_ParseTuple(args, "ssO&Oy|y", &name, &options, as_context, &context, &progress,
                          &first, &second))
        return NULL;
    const struct job_kind *kind = kinds, *const end = kinds + sizeof kinds / sizeof *kinds;
    while (kind < end && strcmp(kind->name, name) != 0) kind++;
    if (kind == end) return PyErr_Format(PyExc_KeyError, "%s", name);
    tl_future *job = kind->of_one ? kind->of_one(first, options, context)
                                  : kind->of_two(first, second, options, context);
    tl_error err;
    if (!follow(job, progress))
        stop(job);
    else if (tl_future_result(job, &err))
        raise_error(&err, false);
    else
        report = PyBytes_FromString(tl_future_value(job));
    tl_future_release(job);
    return report;
}

static PyObject *array_summary(PyObject *module, PyObject *args)
{
    tl_array *array;
    tl_error err;
    char *text;
    if (!PyArg_ParseTuple(args, "O&", as_array, &array)) return NULL;
    const tl_code rc = tl_array_summary(array, &text, &err);
    return take_text(rc, text, &err);
}

PyMethodDef job_functions[] = {FUNCTION(job_run), FUNCTION(array_summary), {0}};
