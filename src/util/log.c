/* Formats the log's records, and hands them to standard error and the callback. */
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "platform/lock.h"
#include "platform/os.h"
#include "util/text.h"

/* Records are made on the stack, so that logging cannot fail. */
enum { LONGEST_TEXT = 1024, LONGEST_MESSAGE = 2048 };
static const char CUT[] = "...";
static const char *const level_names[] = {"off", "info", "debug"};

_Atomic tl_log_level tl_log_threshold;
static tl_log_level printed_level; /* Constant once the library is loaded. */

/* Under the lock. */
static struct {
    tl_log_level level;
    tl_log_callback callback;
    void *user;
    /* Calls under way. Each new callback counts in the other slot, so the old one's drains. */
    _Atomic uint32_t calls[2];
    unsigned slot, epoch;
} sink;

static _Thread_local bool is_in_callback;

/* A forked child has none of its parent's calls. */
static void lock_sink(void)
{
    tl_lock(&sink);
    if (sink.epoch == tl_process_epoch()) return;
    sink.epoch = tl_process_epoch();
    sink.calls[0] = sink.calls[1] = 0;
}

void tl_log_set_callback(tl_log_level level, tl_log_callback callback, void *user)
{
    lock_sink();
    _Atomic uint32_t *old_calls = &sink.calls[sink.slot];
    sink.slot ^= 1;
    sink.level = callback ? level : TL_LOG_OFF;
    sink.callback = callback;
    sink.user = user;
    tl_log_threshold = sink.level > printed_level ? sink.level : printed_level;
    tl_unlock(&sink);
    for (uint32_t left; !is_in_callback && (left = *old_calls);) tl_os_wait(old_calls, left, 1e-3);
}

static void call_back(const tl_log_record *record)
{
    if (is_in_callback) return;
    lock_sink();
    const tl_log_callback callback = record->level <= sink.level ? sink.callback : NULL;
    void *user = sink.user;
    const unsigned slot = sink.slot, epoch = sink.epoch;
    if (callback) sink.calls[slot]++;
    tl_unlock(&sink);
    if (!callback) return;
    is_in_callback = true;
    callback(record, user);
    is_in_callback = false;
    if (epoch == tl_process_epoch()) sink.calls[slot]--;
}

/* One call of stdio for each line, so that those of threads and processes do not mix. gmtime is
 * avoided because a fork can leave its lock held. */
static void print(const tl_log_record *record)
{
    char line[LONGEST_MESSAGE + 64];
    const int ms = (int)((int64_t)(record->time * 1000) % 86400000);
    snprintf(line, sizeof line, "%02d:%02d:%02d.%03dZ tensorlith %s: %s\n", ms / 3600000,
             ms / 60000 % 60, ms / 1000 % 60, ms % 1000, level_names[record->level],
             record->message);
    fputs(line, stderr);
}

/* Whether a character neither controls a terminal, breaks the line, nor reorders it. */
static bool is_plain(const char *text, size_t length)
{
    const unsigned char *c = (const unsigned char *)text;
    if (length == 1) return c[0] >= ' ' && c[0] != 0x7f;
    if (length == 2) return !(c[0] == 0xc2 && c[1] < 0xa0) && !(c[0] == 0xd8 && c[1] == 0x9c);
    if (length != 3 || c[0] != 0xe2) return length;
    const int point = 0x2000 | (c[1] & 0x3f) << 6 | (c[2] & 0x3f);
    return !(point >= 0x200b && point <= 0x200f) && !(point >= 0x2028 && point <= 0x202e) &&
           !(point >= 0x2060 && point <= 0x206f);
}

static void escape(const char *text, bool is_cut, char out[static LONGEST_MESSAGE])
{
    const char *end = text + strlen(text), *full = out + LONGEST_MESSAGE - 4 - sizeof CUT;
    while (text < end && out < full) {
        const size_t length = tl_utf8_length(text, (size_t)(end - text));
        if (is_plain(text, length)) {
            memcpy(out, text, length);
            out += length;
            text += length;
        } else {
            out += snprintf(out, 5, "\\x%02x", (unsigned char)*text++);
        }
    }
    snprintf(out, sizeof CUT, "%s", is_cut || text < end ? CUT : "");
}

void tl_log_write(tl_log_level level, const char *format, ...)
{
    const int saved_errno = errno;
    char text[LONGEST_TEXT] = "", message[LONGEST_MESSAGE];
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(text, sizeof text, format, args);
    va_end(args);
    escape(text, length >= LONGEST_TEXT, message);
    const tl_log_record record = {.level = level, .time = tl_os_time(), .message = message};
    if (level <= printed_level) print(&record);
    call_back(&record);
    errno = saved_errno;
}

void tl_log_write_wait(tl_log_wait *wait, const char *format, ...)
{
    const double now = tl_os_monotonic();
    if (now < wait->next_report) return;
    char subject[LONGEST_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(subject, sizeof subject, format, args);
    va_end(args);
    if (wait->next_report == 0) {
        *wait = (tl_log_wait){.began = now, .next_report = now + 1};
        tl_log_debug("Waiting for %s", subject);
    } else {
        wait->next_report = now + (now - wait->began);
        tl_log_info("Still waiting after %d s for %s", (int)(now - wait->began), subject);
    }
}

__attribute__((constructor)) static void read_variable(void)
{
    const char *value = getenv("TENSORLITH_LOG");
    if (!value || !*value || tl_streq(value, "0")) return;
    for (tl_log_level level = TL_LOG_OFF; level <= TL_LOG_DEBUG; level++) {
        if (strcasecmp(value, level_names[level]) != 0) continue;
        printed_level = level;
        if (level > tl_log_threshold) tl_log_threshold = level;
        return;
    }
    fputs("tensorlith: TENSORLITH_LOG must be off, info or debug\n", stderr);
}
