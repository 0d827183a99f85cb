/* Exchanges tensors with other libraries through DLPack. */
#ifndef TENSORLITH_NATIVE_DLPACK_H
#define TENSORLITH_NATIVE_DLPACK_H

#include "native.h"

extern PyMethodDef dlpack_functions[];

/* A callable that ignores its one argument and returns `value`. */
PyObject *always(PyObject *value);

#endif
