/* How failures are reported. The library never exits or aborts, and prints only the log that
 * TENSORLITH_LOG asks for. */
#ifndef TENSORLITH_ERROR_H
#define TENSORLITH_ERROR_H

#include "tensorlith/common.h"

/* The numbers and meanings are those of gRPC's status codes, as in TensorStore. */
typedef enum tl_code {
    TL_OK = 0,
    TL_CANCELLED = 1,
    TL_UNKNOWN = 2,
    TL_INVALID_ARGUMENT = 3,
    TL_DEADLINE_EXCEEDED = 4,
    TL_NOT_FOUND = 5,
    TL_ALREADY_EXISTS = 6,
    TL_PERMISSION_DENIED = 7,
    TL_RESOURCE_EXHAUSTED = 8,
    TL_FAILED_PRECONDITION = 9,
    TL_ABORTED = 10,
    TL_OUT_OF_RANGE = 11,
    TL_UNIMPLEMENTED = 12,
    TL_INTERNAL = 13,
    TL_UNAVAILABLE = 14,
    TL_DATA_LOSS = 15
} tl_code;

/* Filled in when a call fails, and untouched otherwise. Every `err` argument may be NULL. */
typedef struct tl_error {
    tl_code code;
    /* The errno value behind the failure, or 0. ENOENT whenever something is missing. */
    int os_error;
    /* 0, unless one of your callbacks set it: then it reaches you unchanged. */
    uint64_t tag;
    /* Where, then what: `Error reading "c/0/3": holds 512 bytes, expected 1024`. It quotes names
     * from files as they are, so escape it before it reaches a terminal or a page. */
    char message[1008];
} tl_error;

/* "NOT_FOUND" for TL_NOT_FOUND, and so on. */
TL_API const char *tl_code_name(tl_code code);

#endif
