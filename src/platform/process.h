/* This process, others, and the commands that it runs. */
#ifndef TL_PLATFORM_PROCESS_H
#define TL_PLATFORM_PROCESS_H

#include "tensorlith/common.h"

/* Empty if it is not known. */
void tl_os_host_name(char *name, size_t size);

/* The user who owns the files that this process makes. */
uint32_t tl_os_user(void);

/* How many descriptors this process may have open, and how many bytes it may have mapped. */
int64_t tl_os_descriptor_limit(void);
int64_t tl_os_address_space_limit(void);

/* Starts a command of the shell. The caller reads its output from `*output`, closes that, and waits
 * for `*child`. Returns 0 or an errno value. */
int tl_os_spawn_shell(const char *command, int64_t *child, int *output);
void tl_os_child_kill(int64_t child);

/* Returns the exit status as a shell gives it. */
int tl_os_child_wait(int64_t child);

/* Names a process so that another can tell later whether it still runs. */
typedef struct tl_os_process {
    /* The same for all processes that see each other's ids, and for no others. Empty if unknown. */
    char space[64];
    int64_t id;
    int64_t start; /* In the system's ticks. It tells apart the processes that reuse an id. */
} tl_os_process;

void tl_os_this_process(tl_os_process *out);

/* When this process started, in seconds since 1970. 0 if that is unknown. */
double tl_os_process_start_time(void);

typedef enum tl_os_process_state {
    TL_PROCESS_UNKNOWN, /* It is on another host, in another container, or hidden from this user. */
    TL_PROCESS_SELF,
    TL_PROCESS_RUNNING,
    TL_PROCESS_STOPPED,
    TL_PROCESS_ENDED
} tl_os_process_state;

tl_os_process_state tl_os_process_state_of(const tl_os_process *process);

#endif
