/* Exchanges tensors with other libraries through DLPack. */
#ifndef TENSORLITH_NATIVE_DLPACK_H
#define TENSORLITH_NATIVE_DLPACK_H

#include "native.h"

extern PyMethodDef dlpack_functions[];

/* `out` itself if it is an ndarray, else a writable ndarray over a DLPack tensor's memory. */
PyObject *lend_target(PyObject *out);

/* An ndarray over a DLPack tensor's memory; or `source` itself, for NumPy to convert. */
PyObject *view_if_tensor(PyObject *source);

/* A callable that ignores its one argument and returns `value`. */
PyObject *always(PyObject *value);

#endif
