/* Waits for a job: shows its progress, and stops it on a signal. */
#include <math.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"

/* The rate is that of the last SAMPLES ticks, so it soon forgets work that a resumed job skipped.
 */
enum { SAMPLES = 100, TICKS_BEFORE_A_QUICK_JOB_SHOWS = 5, WIDEST_BAR = 30, NARROWEST_BAR = 8 };
static const double TICK_SECONDS = 0.1;

typedef struct sample {
    double time, done;
} sample;

static volatile sig_atomic_t caught;

static void note_signal(int number)
{
    if (caught) _exit(SIGNALLED + number);
    caught = number;
}

static void leave_at_once(int number)
{
    _exit(SIGNALLED + number);
}

/* A job that streams changes nothing, and may be stuck behind a full pipe. */
void catch_signals(const call *c)
{
    const struct sigaction action = {
        .sa_handler = c->command->streams ? leave_at_once : note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

static phrase time_phrase(double seconds)
{
    phrase p;
    const long whole = (long)fmin(seconds + 0.5, 1e9);
    if (whole >= 3600)
        snprintf(p.text, sizeof p.text, "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60,
                 whole % 60);
    else
        snprintf(p.text, sizeof p.text, "%ld:%02ld", whole / 60, whole % 60);
    return p;
}

static int terminal_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

/* A job in the background must not draw over the prompt. */
static bool may_draw(const call *c)
{
    const char *terminal = getenv("TERM");
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return is_attended(c) && !c->command->streams && !(terminal && strcmp(terminal, "dumb") == 0) &&
           (foreground <= 0 || foreground == getpgrp());
}

static void draw(const char *name, sample then, sample latest, double total, double elapsed)
{
    const double rate =
        latest.time > then.time ? fmax(latest.done - then.done, 0) / (latest.time - then.time) : 0;
    const double part = total > 0 ? fmin(latest.done / total, 1) : 0;
    const int columns = terminal_columns() - 1;
    char figures[160], line[256], bar[WIDEST_BAR + 4] = "";
    if (total > 0)
        snprintf(figures, sizeof figures, "%3d%%  %.16s of %.16s  %.16s/s  %.16s left",
                 (int)(100 * part), size_phrase(latest.done).text, size_phrase(total).text,
                 size_phrase(floor(rate)).text,
                 rate > 0 ? time_phrase(fmax(total - latest.done, 0) / rate).text : "-:--");
    else
        snprintf(figures, sizeof figures, "%.16s  %.16s",
                 latest.done > 0 ? size_phrase(latest.done).text : "working",
                 time_phrase(elapsed).text);
    /* The figures are given a fixed room, so that the bar keeps its length. */
    const int width = (int)fmin(columns - (int)strlen(name) - 58, WIDEST_BAR);
    if (total > 0 && width >= NARROWEST_BAR) {
        char *at = stpcpy(bar, "[");
        for (int i = 0; i < width; i++) *at++ = i < (int)(part * width) ? '#' : '.';
        stpcpy(at, "] ");
    }
    snprintf(line, sizeof line, "%s %s%s", name, bar, caught ? "stopping..." : figures);
    fprintf(stderr, "\r%.*s\033[K", columns, line);
    fflush(stderr);
}

int wait_for_job(const call *c, tl_future *job)
{
    sample samples[SAMPLES];
    const double start = now();
    bool has_drawn = false;
    for (long tick = 0;; tick++) {
        int64_t done, total;
        if (caught) tl_future_cancel(job);
        tl_future_progress(job, &done, &total);
        const sample latest = samples[tick % SAMPLES] = (sample){now(), (double)done};
        if ((c->command->is_long || tick >= TICKS_BEFORE_A_QUICK_JOB_SHOWS) && may_draw(c)) {
            draw(c->command->name, samples[tick < SAMPLES ? 0 : (tick + 1) % SAMPLES], latest,
                 (double)total, latest.time - start);
            has_drawn = true;
        }
        if (tl_future_wait(job, TICK_SECONDS)) break;
    }
    if (has_drawn && may_draw(c)) fputs("\r\033[K", stderr);
    fflush(stderr);
    const int number = caught;
    caught = SIGINT; /* From here on the first signal ends the process. */
    return number;
}
