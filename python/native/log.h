/* The queue between the library's log and Python's. */
#ifndef TENSORLITH_NATIVE_LOG_H
#define TENSORLITH_NATIVE_LOG_H

#include "native.h"

extern PyMethodDef log_functions[];

void prepare_log(void);

#endif
