/* Stands between the library and the system, through the linker's --wrap, to disturb one chosen
 * call. The sanitizer finds what then leaks. */
#ifndef TL_TESTS_FAULTS_H
#define TL_TESTS_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum fault_site {
    AT_ALLOCATION = 1 << 0,
    AT_FILE_CALL = 1 << 1,
    AT_THREAD_START = 1 << 2,
    AT_EXCHANGE = 1 << 3 /* It then seems that names cannot be swapped. */
} fault_site;

typedef struct fault {
    unsigned sites;
    int64_t after;         /* So many calls at those sites go well first. */
    bool for_good;         /* All later ones fail too. */
    void (*instead)(void); /* Runs before the call, which then does not fail. */
} fault;

void fault_arm(fault plan);

/* Returns whether the call was reached. */
bool fault_disarm(void);

#endif
