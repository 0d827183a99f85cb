/* `ImageWriter`. */
#include "native.h"

/* How long an append goes without looking for Ctrl-C. */
static const double TICK_SECONDS = 0.05;

static PyObject *make_writer(tl_future *future)
{
    return wrap_image_writer(tl_image_writer_retain(tl_future_value(future)));
}

static PyObject *image_writer_open(PyObject *module, PyObject *args)
{
    const char *target, *axes, *options;
    const tl_dtype *dtype;
    PyObject *extents;
    tl_context *context;
    int64_t shape[TL_MAX_RANK];
    if (!PyArg_ParseTuple(args, "yO&sOsO&", &target, as_dtype, &dtype, &axes, &extents, &options,
                          as_context, &context))
        return NULL;
    const int rank = parse_integers(extents, shape);
    if (rank < 0) return NULL;
    if ((size_t)rank != strlen(axes))
        return PyErr_Format(PyExc_ValueError, "The shape has %d extents, but the axes are \"%s\"",
                            rank, axes);
    return (PyObject *)future_new(
        tl_image_writer_open_async(target, dtype, axes, shape, options, context), make_writer,
        NULL);
}

static bool append_all(tl_image_writer *writer, const tl_buffer *frames)
{
    int64_t taken = 0;
    bool is_done;
    do {
        tl_error err;
        tl_code rc;
        Py_BEGIN_ALLOW_THREADS
        rc = tl_image_writer_append_for(writer, frames, TICK_SECONDS, &taken, &is_done, &err);
        Py_END_ALLOW_THREADS
        if (rc) return raise_error(&err, false);
    } while (!is_done && attend_while_waiting());
    return is_done;
}

static PyObject *image_writer_append(PyObject *module, PyObject *args)
{
    tl_image_writer *writer;
    const tl_dtype *dtype;
    PyObject *source;
    tl_buffer frames;
    if (!PyArg_ParseTuple(args, "O&O&O", as_image_writer, &writer, as_dtype, &dtype, &source))
        return NULL;
    PyObject *lent = lend_source(source, dtype, &frames);
    const bool ok = lent && append_all(writer, &frames);
    Py_XDECREF(lent);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *make_report(tl_future *future)
{
    return PyBytes_FromString(tl_future_value(future));
}

static PyObject *image_writer_close(PyObject *module, PyObject *args)
{
    tl_image_writer *writer;
    if (!PyArg_ParseTuple(args, "O&", as_image_writer, &writer)) return NULL;
    Future *future = future_new(tl_image_writer_close_async(writer), make_report, NULL);
    if (future && !future_track_write(future)) Py_CLEAR(future);
    return (PyObject *)future;
}

PyMethodDef image_writer_functions[] = {
    FUNCTION(image_writer_open), FUNCTION(image_writer_append), FUNCTION(image_writer_close), {0}};
