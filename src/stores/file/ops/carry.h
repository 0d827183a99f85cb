/* Keeps what users have put into a local checkpoint's folder when that is replaced. */
#ifndef TL_STORES_FILE_OPS_CARRY_H
#define TL_STORES_FILE_OPS_CARRY_H

#include "ops/output/output.h"

typedef struct tl_carrying {
    const tl_output *output;
    tl_table seen; /* From keys to their inodes. The caller clears it. */
} tl_carrying;

/* Links all in the folder `from` that is no part of the old checkpoint into the folder `to`. A
 * further call brings only what has been added or replaced since. `*changed` says whether anything
 * was brought. */
tl_code tl_carry(tl_carrying *carrying, const char *from, const char *to, bool *changed,
                 tl_error *err);

/* For a file system without hard links: fails if there is any such file. */
tl_code tl_carry_refuse(const tl_output *output, const char *from, tl_error *err);

#endif
