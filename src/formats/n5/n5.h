/* What the parts of the N5 format share. */
#ifndef TL_FORMATS_N5_N5_H
#define TL_FORMATS_N5_N5_H

#include "array/engine/format.h"

extern const tl_format tl_n5;

#endif
