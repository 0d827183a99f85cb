/* Stands between the library and the file system, through the linker's --wrap. It fails or dies at
 * a chosen operation, and keeps a model of what a power cut would leave. */
#ifndef TL_TESTS_KV_DISK_H
#define TL_TESTS_KV_DISK_H

#include <stdbool.h>

typedef enum disk_mode { DISK_WORKS, DISK_FAILS_ONCE, DISK_FAILS_FOR_GOOD, DISK_KILLS } disk_mode;

/* In memory that a forked child shares. */
typedef struct disk_plan {
    disk_mode mode;
    int countdown; /* Operations that succeed first. A kill counts only those that change things. */
    bool fired;
    int changes;    /* Made so far. */
    int most_links; /* To one file, unless 0. */
} disk_plan;
extern disk_plan *disk;

/* Starts the model from the test's folder as it is, all of it durable. */
void disk_adopt(void);

/* Replaces the folder with what a power cut might leave: each change to a folder, and each file's
 * content, that has not been synced is kept or lost by chance. A rename is one change. */
void disk_cut_power(int percent_kept);

#endif
