/* What the Linux files of this folder share. */
#ifndef TL_PLATFORM_LINUX_H
#define TL_PLATFORM_LINUX_H

#include "tensorlith/common.h"

/* Reads the start of a file of /proc or /sys, and ends it with a zero. False if it has nothing. */
bool tl_linux_read_text(const char *path, char *text, size_t size);

#endif
