/* Formats error messages. */
#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "platform/os.h"

enum { CAPACITY = sizeof((tl_error *)0)->message };

const char *tl_code_name(tl_code code)
{
    static const char *const names[] = {
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
    };
    return (size_t)code < sizeof names / sizeof *names ? names[code] : "UNKNOWN";
}

/* Stores "head: tail". When that is too long the middle goes, because the cause comes last. */
static void join(tl_error *err, const char *head, const char *tail)
{
    char text[2 * CAPACITY + 2];
    size_t length = (size_t)snprintf(text, sizeof text, "%s: %s", head, tail);
    if (length < CAPACITY) {
        memcpy(err->message, text, length + 1);
        return;
    }
    const size_t front = CAPACITY / 2, back = CAPACITY - front - 4;
    memcpy(err->message, text, front);
    memset(err->message + front, '.', 3);
    memcpy(err->message + front + 3, text + length - back, back + 1);
}

void tl_error_set(tl_error *err, tl_code code, const char *format, ...)
{
    if (!err) return;
    err->code = code;
    err->os_error = code == TL_NOT_FOUND ? ENOENT : 0;
    err->tag = 0;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, CAPACITY, format, args);
    va_end(args);
}

void tl_error_prefix(tl_error *err, tl_code code, const char *format, ...)
{
    if (!err || code == TL_WOULD_BLOCK) return;
    char head[CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(head, sizeof head, format, args);
    va_end(args);
    err->code = code;
    join(err, head, err->message);
}

static tl_code code_for(int os_error)
{
    switch (os_error) {
    case ENOENT: return TL_NOT_FOUND;
    case EEXIST: return TL_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS: return TL_PERMISSION_DENIED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
    case EMFILE:
    case ENFILE: return TL_RESOURCE_EXHAUSTED;
    case EINVAL:
    case ENAMETOOLONG: return TL_INVALID_ARGUMENT;
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ELOOP: return TL_FAILED_PRECONDITION;
    case EIO:
    case ESTALE:
    case ENOLCK: return TL_UNAVAILABLE;
    default: return TL_UNKNOWN;
    }
}

tl_code tl_error_set_os(tl_error *err, int os_error, const char *format, ...)
{
    tl_code code = code_for(os_error);
    if (!err) return code;
    char head[CAPACITY], cause[128];
    va_list args;
    va_start(args, format);
    vsnprintf(head, sizeof head, format, args);
    va_end(args);
    err->code = code;
    err->os_error = os_error;
    err->tag = 0;
    join(err, head, tl_os_describe(os_error, cause, sizeof cause));
    return code;
}
