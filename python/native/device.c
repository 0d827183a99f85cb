/* Tensors on a GPU. They never become ndarrays, since the host cannot touch their memory. */
#include "dlpack.h"

typedef struct on_device {
    tl_buffer buffer;
    tl_device *device;
    PyObject *owners; /* The device's capsule, and DLPack's. */
} on_device;

static const char ON_DEVICE[] = "tensor on a device";

static void destroy_device(PyObject *capsule)
{
    tl_device_release(PyCapsule_GetPointer(capsule, "tl_device"));
}

static PyObject *device_open_cuda(PyObject *module, PyObject *args)
{
    int ordinal;
    tl_device *device;
    tl_error err;
    if (!PyArg_ParseTuple(args, "i", &ordinal)) return NULL;
    tl_code rc;
    Py_BEGIN_ALLOW_THREADS
    rc = tl_device_open_cuda(ordinal, &device, &err);
    Py_END_ALLOW_THREADS
    if (rc) return raise_error(&err, false);
    PyObject *capsule = PyCapsule_New(device, "tl_device", destroy_device);
    if (!capsule) tl_device_release(device);
    return capsule;
}

static void destroy_tensor(PyObject *capsule)
{
    on_device *self = PyCapsule_GetPointer(capsule, ON_DEVICE);
    Py_DECREF(self->owners);
    PyMem_Free(self);
}

/* Takes a device and a DLPack capsule. Gives (handle, address, shape, strides, type name, whether
 * the capsule forbids writing). */
static PyObject *device_import(PyObject *module, PyObject *args)
{
    PyObject *device, *exported;
    on_device found = {.owners = args};
    int writable = true;
    if (!PyArg_ParseTuple(args, "OO", &device, &exported) ||
        !(found.device = PyCapsule_GetPointer(device, "tl_device")) ||
        !describe_dlpack(exported, false, &found.buffer, &writable))
        return NULL;
    on_device *self = PyMem_Malloc(sizeof *self);
    if (!self) return PyErr_NoMemory();
    *self = found;
    PyObject *handle = PyCapsule_New(self, ON_DEVICE, destroy_tensor);
    if (!handle) {
        PyMem_Free(self);
        return NULL;
    }
    Py_INCREF(args);
    const tl_buffer *b = &found.buffer;
    return Py_BuildValue("NNNNsN", handle, PyLong_FromVoidPtr(b->data),
                         tuple_of_integers(b->rank, b->shape),
                         tuple_of_integers(b->rank, b->strides), tl_dtype_name(b->dtype),
                         PyBool_FromLong(!writable));
}

tl_device *describe_on_device(PyObject *object, tl_buffer *out)
{
    if (!PyCapsule_IsValid(object, ON_DEVICE)) return NULL;
    const on_device *self = PyCapsule_GetPointer(object, ON_DEVICE);
    *out = self->buffer;
    return self->device;
}

PyMethodDef device_functions[] = {FUNCTION(device_open_cuda), FUNCTION(device_import), {0}};
