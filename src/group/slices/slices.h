/* A folder or a pattern of pictures as one volume: the `slices` driver. */
#ifndef TL_GROUP_SLICES_SLICES_H
#define TL_GROUP_SLICES_SLICES_H

#include "spec/spec.h"

/* ---- names.c ---- */

/* Fails unless one number in the paths counts up by 1, and they differ in nothing but numbers. */
tl_code tl_check_slice_numbers(const tl_kvstore *store, tl_key_list paths, tl_error *err);

/* "t" or "c" if the word before that number says so, as in "t001" or "scan_ch2". Otherwise "z". */
const char *tl_slice_axis(tl_key_list paths);

#endif
