/* Exchanges tensors with other libraries through DLPack. */
#ifndef TENSORLITH_NATIVE_DLPACK_H
#define TENSORLITH_NATIVE_DLPACK_H

#include "native.h"

extern PyMethodDef dlpack_functions[];

/* Describes the tensor in a capsule. `*writable` is left alone if the capsule cannot say. */
bool describe_dlpack(PyObject *capsule, bool needs_host, tl_buffer *out, int *writable);

/* A callable that ignores its one argument and returns `value`. */
PyObject *always(PyObject *value);

#endif
