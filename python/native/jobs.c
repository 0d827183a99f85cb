/* Runs the library's jobs to their end, on behalf of the calling thread. */
#include "native.h"

#include <stdlib.h>

/* How long a wait goes without reporting progress or looking for Ctrl-C. */
static const double TICK_SECONDS = 0.05;

/* Each has one of the functions. */
static const struct job_kind {
    const char *name;
    tl_future *(*of_path)(const char *, const char *options, tl_context *);
    tl_future *(*of_name)(const char *, const char *name, const char *options, tl_context *);
    tl_future *(*of_one)(const tl_operand *, const char *options, tl_context *);
    tl_future *(*of_two)(const tl_operand *, const tl_operand *, const char *options, tl_context *);
    tl_future *(*to_target)(const tl_operand *, const char *, const char *options, tl_context *);
} kinds[] = {
    {.name = "branch", .of_name = tl_history_branch_async},
    {.name = "changes", .of_name = tl_history_changes_async},
    {.name = "copy", .to_target = tl_copy_from_async},
    {.name = "diff", .of_two = tl_diff_from_async},
    {.name = "doctor", .of_path = tl_doctor_async},
    {.name = "gc", .of_path = tl_ocdbt_gc_async},
    {.name = "log", .of_path = tl_history_log_async},
    {.name = "ocdbt_log", .of_path = tl_ocdbt_log_async},
    {.name = "prune", .of_path = tl_manager_prune_async},
    {.name = "pyramid", .to_target = tl_pyramid_from_async},
    {.name = "recover", .of_path = tl_recover_async},
    {.name = "refs", .of_path = tl_refs_async},
    {.name = "restore", .of_name = tl_history_restore_async},
    {.name = "show", .to_target = tl_show_from_async},
    {.name = "steps", .of_path = tl_manager_steps_async},
    {.name = "tag", .of_name = tl_history_tag_async},
    {.name = "verify", .of_one = tl_verify_from_async},
};

/* Takes a spec's bytes, a group's handle, or (name, content, attributes, location). The content is
 * an array or a tuple of members, and empty bytes stand for no location. The caller's arguments
 * keep the arrays' origins alive during the job. Call free_members even after a failure. */
static int as_operand(PyObject *object, void *out)
{
    tl_operand *operand = out;
    PyObject *content;
    if (PyBytes_Check(object)) return PyArg_Parse(object, "y", &operand->spec);
    if (!PyTuple_Check(object)) return as_group(object, (void *)&operand->group);
    if (!PyArg_ParseTuple(object, "sOsy", &operand->name, &content, &operand->attributes,
                          &operand->location))
        return false;
    if (!*operand->location) operand->location = NULL;
    if (!PyTuple_Check(content)) return as_array(content, (void *)&operand->array);
    const Py_ssize_t count = PyTuple_Size(content);
    tl_operand *members = PyMem_Calloc((size_t)count + 1, sizeof *members);
    bool ok = (operand->members = members) || PyErr_NoMemory();
    for (Py_ssize_t i = 0; members && ok && i < count; i++)
        ok = as_operand(PyTuple_GetItem(content, i), &members[operand->member_count++]);
    return ok;
}

static void free_members(const tl_operand *operand)
{
    for (size_t i = 0; i < operand->member_count; i++) free_members(&operand->members[i]);
    PyMem_Free((void *)operand->members);
}

static tl_future *start(const char *name, const tl_operand *first, const tl_operand *second,
                        const char *options, tl_context *context)
{
    const struct job_kind *kind = kinds, *const end = kinds + sizeof kinds / sizeof *kinds;
    while (kind < end && strcmp(kind->name, name) != 0) kind++;
    if (kind == end) {
        PyErr_SetString(PyExc_KeyError, name);
        return NULL;
    }
    return kind->of_path   ? kind->of_path(first->spec, options, context)
           : kind->of_name ? kind->of_name(first->spec, second->spec, options, context)
           : kind->of_one  ? kind->of_one(first, options, context)
           : kind->of_two  ? kind->of_two(first, second, options, context)
                           : kind->to_target(first, second->spec, options, context);
}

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

/* Keeps the exception in hand. A further Ctrl-C need not wait: the job holds its arrays, and a
 * call of functions that have been collected fails. */
static void stop(tl_future *job)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    tl_future_cancel(job);
    while (!wait_a_tick(job) && !PyErr_CheckSignals()) continue;
    PyErr_Restore(type, value, traceback);
}

/* Returns the report's text. */
static PyObject *finish(tl_future *job, PyObject *progress)
{
    tl_error err;
    if (!follow(job, progress))
        stop(job);
    else if (tl_future_result(job, &err))
        raise_error(&err, false);
    else
        return PyBytes_FromString(tl_future_value(job));
    return NULL;
}

static PyObject *job_run(PyObject *module, PyObject *args)
{
    const char *name, *options;
    tl_operand first = {0}, second = {0};
    tl_context *context;
    PyObject *progress;
    const bool parsed = PyArg_ParseTuple(args, "ssO&OO&|O&", &name, &options, as_context, &context,
                                         &progress, as_operand, &first, as_operand, &second);
    tl_future *job = parsed ? start(name, &first, &second, options, context) : NULL;
    free_members(&first);
    free_members(&second);
    PyObject *report = job ? finish(job, progress) : NULL;
    tl_future_release(job);
    return report;
}

typedef struct results {
    tl_buffer **buffers;
    size_t count;
} results;

/* Runs without the GIL. */
static tl_code keep_result(void *user, const char *array, const char *measure, tl_buffer *values,
                           tl_error *err)
{
    results *kept = user;
    tl_buffer **grown = realloc(kept->buffers, (kept->count + 1) * sizeof(tl_buffer *));
    if (grown) {
        kept->buffers = grown;
        grown[kept->count++] = values;
        return TL_OK;
    }
    tl_buffer_destroy(values);
    *err = (tl_error){.code = TL_RESOURCE_EXHAUSTED, .message = "Out of memory"};
    return err->code;
}

/* Frees the results, after appending them to the list as long as no exception is in hand. */
static void take_results(results *kept, PyObject *list)
{
    for (size_t i = 0; i < kept->count; i++) {
        if (PyErr_Occurred()) {
            tl_buffer_destroy(kept->buffers[i]);
            continue;
        }
        PyObject *values = adopt_buffer(kept->buffers[i]);
        if (values) PyList_Append(list, values);
        Py_XDECREF(values);
    }
    free(kept->buffers);
    free(kept);
}

/* As job_run, but the first argument is a list that gets the results. */
static PyObject *stats_run(PyObject *module, PyObject *args)
{
    const char *options;
    tl_operand source = {0};
    tl_context *context;
    PyObject *list, *progress;
    results *kept = NULL;
    if (PyArg_ParseTuple(args, "O!sO&OO&", &PyList_Type, &list, &options, as_context, &context,
                         &progress, as_operand, &source) &&
        !(kept = calloc(1, sizeof *kept)))
        PyErr_NoMemory();
    tl_future *job =
        kept ? tl_stats_from_async(&source, options, keep_result, kept, context) : NULL;
    free_members(&source);
    if (!kept) return NULL;
    PyObject *report = finish(job, progress);
    /* A job that a second Ctrl-C left running keeps them. */
    if (tl_future_wait(job, 0)) take_results(kept, list);
    tl_future_release(job); /* NOLINT(clang-analyzer-unix.Malloc) */
    if (PyErr_Occurred()) Py_CLEAR(report);
    return report;
}

static const char SERVER[] = "tl_server";

static void stop_without_gil(tl_server *server)
{
    Py_BEGIN_ALLOW_THREADS
    tl_server_stop(server);
    Py_END_ALLOW_THREADS
}

static void destroy_server(PyObject *capsule)
{
    stop_without_gil(PyCapsule_GetPointer(capsule, SERVER));
}

/* Returns the report's text, and a capsule with which the server ends. */
static PyObject *server_start(PyObject *module, PyObject *args)
{
    const char *options;
    tl_operand source = {0};
    tl_context *context;
    tl_server *server = NULL;
    const bool parsed =
        PyArg_ParseTuple(args, "sO&O&", &options, as_context, &context, as_operand, &source);
    tl_future *job = parsed ? tl_serve_async(&source, options, context, &server) : NULL;
    free_members(&source);
    PyObject *report = job ? finish(job, Py_None) : NULL;
    PyObject *capsule = report ? PyCapsule_New(server, SERVER, destroy_server) : NULL;
    tl_future_release(job);
    if (capsule) return Py_BuildValue("NN", report, capsule);
    Py_XDECREF(report);
    stop_without_gil(server);
    return NULL;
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

PyMethodDef job_functions[] = {
    FUNCTION(job_run), FUNCTION(stats_run), FUNCTION(server_start), FUNCTION(array_summary), {0}};
