/* Converts between ndarrays and DLPack capsules, also for the types that NumPy itself refuses. */
#include "dlpack.h"

#include <stdlib.h>

/* The layouts and numbers of DLPack 1. */
enum { ON_CPU = 1, PINNED_FOR_CUDA = 3, PINNED_FOR_ROCM = 11 };
enum { READ_ONLY = 1, IS_COPY = 2, MAJOR_VERSION = 1, MINOR_VERSION = 1 };

typedef struct tensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* Strides count elements. NULL is C order. */
    uint64_t byte_offset;
} tensor;

typedef struct unversioned {
    tensor tensor;
    void *owner;
    void (*release)(struct unversioned *);
} unversioned;

typedef struct versioned {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct versioned *);
    uint64_t flags;
    tensor tensor;
} versioned;

static const char UNVERSIONED[] = "dltensor", VERSIONED[] = "dltensor_versioned";

/* For each type code, the start of the names of its types. */
static const char *const families[] = {"int",           "uint",
                                       "float",         NULL,
                                       "bfloat",        "complex",
                                       "bool",          "float8_e3m4",
                                       "float8_e4m3",   "float8_e4m3b11fnuz",
                                       "float8_e4m3fn", "float8_e4m3fnuz",
                                       "float8_e5m2",   "float8_e5m2fnuz",
                                       "float8_e8m0fnu"};
enum { FIRST_OF_ONE_BYTE = 6, CODE_COUNT = sizeof families / sizeof *families };

static const tl_dtype *type_of(unsigned code, unsigned bits)
{
    char name[32];
    if (code >= CODE_COUNT || !families[code]) return NULL;
    snprintf(name, sizeof name, "%s%u", families[code], bits);
    const tl_dtype *dtype = tl_dtype_find(code < FIRST_OF_ONE_BYTE ? name : families[code]);
    return dtype && tl_dtype_size(dtype) * 8 == bits ? dtype : NULL;
}

/* ---- Export ---- */

typedef struct exported {
    union {
        unversioned old;
        versioned new;
    };
    int64_t shape[TL_MAX_RANK], strides[TL_MAX_RANK];
} exported;

/* Any thread may call these, with or without the GIL. */
static void release_exported(void *self, PyObject *ndarray)
{
    free(self);
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(ndarray);
    PyGILState_Release(state);
}

static void release_unversioned(unversioned *self)
{
    release_exported(self, self->owner);
}

static void release_versioned(versioned *self)
{
    release_exported(self, self->owner);
}

/* Whoever takes a capsule's tensor renames the capsule, and this then does nothing. */
static void release_capsule(PyObject *capsule)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyCapsule_IsValid(capsule, VERSIONED))
        release_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, UNVERSIONED))
        release_unversioned(PyCapsule_GetPointer(capsule, UNVERSIONED));
    PyErr_Restore(type, value, traceback);
}

static int code_of(const tl_dtype *dtype)
{
    for (int code = 0; code < CODE_COUNT; code++)
        if (type_of((unsigned)code, (unsigned)tl_dtype_size(dtype) * 8) == dtype) return code;
    PyErr_Format(PyExc_BufferError, "%s cannot be exported through DLPack", tl_dtype_name(dtype));
    return -1;
}

static PyObject *dlpack_check(PyObject *module, PyObject *name)
{
    const tl_dtype *dtype;
    return as_dtype(name, &dtype) && code_of(dtype) >= 0 ? Py_NewRef(Py_None) : NULL;
}

/* Takes a writable ndarray that nothing else refers to, the name of its type, and whether the
 * consumer knows DLPack 1. */
static PyObject *dlpack_export(PyObject *module, PyObject *args)
{
    PyArrayObject *ndarray;
    const tl_dtype *dtype;
    int is_versioned, code;
    tl_buffer buffer;
    if (!PyArg_ParseTuple(args, "O!O&p", &PyArray_Type, &ndarray, as_dtype, &dtype,
                          &is_versioned) ||
        (code = code_of(dtype)) < 0 || !describe_ndarray(ndarray, dtype, &buffer))
        return NULL;
    exported *self = malloc(sizeof *self);
    if (!self) return PyErr_NoMemory();
    const int64_t size = (int64_t)tl_dtype_size(dtype);
    for (int d = 0; d < buffer.rank; d++) {
        self->shape[d] = buffer.shape[d];
        self->strides[d] = buffer.strides[d] / size;
    }
    const tensor t = {buffer.data,         ON_CPU, 0,           buffer.rank,   (uint8_t)code,
                      (uint8_t)(size * 8), 1,      self->shape, self->strides, 0};
    if (is_versioned)
        self->new =
            (versioned){MAJOR_VERSION, MINOR_VERSION, ndarray, release_versioned, IS_COPY, t};
    else
        self->old = (unversioned){t, ndarray, release_unversioned};
    PyObject *capsule =
        PyCapsule_New(self, is_versioned ? VERSIONED : UNVERSIONED, release_capsule);
    if (capsule)
        Py_INCREF((PyObject *)ndarray);
    else
        free(self);
    return capsule;
}

/* ---- Import ---- */

static bool is_on_host(int device_type)
{
    return device_type == ON_CPU || device_type == PINNED_FOR_CUDA ||
           device_type == PINNED_FOR_ROCM;
}

static bool describe_tensor(const tensor *t, bool needs_host, tl_buffer *out)
{
    const tl_dtype *dtype = t->lanes == 1 ? type_of(t->code, t->bits) : NULL;
    if (!dtype || (needs_host && !is_on_host(t->device_type)) || t->rank < 0 ||
        t->rank > TL_MAX_RANK) {
        PyErr_Format(PyExc_BufferError,
                     "A DLPack tensor of rank %d on device type %d, with type code %d, %d bits and "
                     "%d lanes, is not supported",
                     t->rank, t->device_type, t->code, t->bits, t->lanes);
        return false;
    }
    *out = tl_buffer_dense(t->data ? (char *)t->data + t->byte_offset : NULL, dtype, t->rank,
                           t->shape, TL_ORDER_C);
    bool is_empty = false;
    for (int d = 0; d < t->rank; d++) {
        if (t->strides) out->strides[d] = t->strides[d] * t->bits / 8;
        is_empty |= !t->shape[d];
    }
    if (!t->data && !is_empty) PyErr_SetString(PyExc_BufferError, "The tensor has no memory");
    return t->data || is_empty;
}

bool describe_dlpack(PyObject *capsule, bool needs_host, tl_buffer *out, int *writable)
{
    const versioned *new =
        PyCapsule_IsValid(capsule, VERSIONED) ? PyCapsule_GetPointer(capsule, VERSIONED) : NULL;
    const unversioned *old = new ? NULL : PyCapsule_GetPointer(capsule, UNVERSIONED);
    const tensor *t = new && new->major == MAJOR_VERSION ? &new->tensor : old ? &old->tensor : NULL;
    if (new && !t) PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", new->major);
    if (!t || !describe_tensor(t, needs_host, out)) return false;
    if (new) *writable = !(new->flags &(READ_ONLY | IS_COPY));
    return true;
}

/* Takes a capsule, and whether its memory may be written if it is unversioned and so cannot say.
 * The ndarray keeps the capsule, which stays unused and so releases the tensor in the end. */
static PyObject *dlpack_import(PyObject *module, PyObject *args)
{
    PyObject *capsule;
    int writable;
    if (!PyArg_ParseTuple(args, "Op", &capsule, &writable)) return NULL;
    tl_buffer buffer;
    if (!describe_dlpack(capsule, true, &buffer, &writable)) return NULL;
    PyObject *ndarray = ndarray_of_buffer(&buffer, Py_NewRef(capsule));
    if (ndarray && !writable) PyArray_CLEARFLAGS((PyArrayObject *)ndarray, NPY_ARRAY_WRITEABLE);
    return ndarray;
}

static PyObject *give_self(PyObject *self, PyObject *ignored)
{
    return Py_NewRef(self);
}

PyObject *always(PyObject *value)
{
    static PyMethodDef definition = {"always", give_self, METH_O, NULL};
    return PyCFunction_New(&definition, value);
}

PyMethodDef dlpack_functions[] = {FUNCTION(dlpack_export),
                                  {"dlpack_check", dlpack_check, METH_O, NULL},
                                  FUNCTION(dlpack_import),
                                  {0}};
