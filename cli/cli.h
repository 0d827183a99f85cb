/* What the parts of the `tensorlith` command share. It is a client of the public headers only. */
#ifndef TENSORLITH_CLI_H
#define TENSORLITH_CLI_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tensorlith/inspect.h>
#include <tensorlith/report.h>
#include <tensorlith/tensorlith.h>

#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* ---- commands.c: the tables behind parsing, help, the manual and completion. Each ends with an
 * empty row. ---- */

enum {
    FAILED = 1,
    MISUSED = 2,
    MISSING = 3,
    EXISTS = 4,
    DAMAGED = 5,
    DIFFERENT = 6,
    DENIED = 7,
    UNAVAILABLE = 8,
    EXHAUSTED = 9,
    SIGNALLED = 128 /* Plus the signal's number. */
};

typedef struct outcome {
    int status;
    const char *meaning;
} outcome;

typedef enum option_kind {
    FLAG,   /* It also has the form --no-NAME. */
    TEXT,   /* This and the next two go to the library as strings. */
    CHOICE, /* One of `choices`. */
    PATH,
    COUNT, /* A whole number, or any number, that is not negative. */
    NUMBER
} option_kind;

typedef struct option {
    const char *name; /* In the job's JSON options its dashes are underscores. */
    option_kind kind;
    const char *value; /* What help calls it. */
    const char *help;
    const char *choices; /* Separated by spaces. For TEXT they are only offered. */
    char letter;
    bool is_required;
    bool is_own; /* For the command itself, not for the job. */
} option;

typedef struct example {
    const char *words, *purpose;
} example;

typedef struct call call;

typedef struct command {
    const char *name;
    const char *operands; /* Their names, separated by spaces. One in brackets may be left out. */
    const char *summary, *description;
    const option *options;
    const example *examples;
    /* One of these: the job of one array or of two, or else what runs instead. */
    tl_future *(*of_one)(const char *, const char *options, tl_context *);
    tl_future *(*of_two)(const char *, const char *, const char *options, tl_context *);
    tl_future *(*start)(call *);
    int (*run)(const call *);
    /* Shows the report to people. Without it the JSON is shown. */
    void (*print)(const call *, const tl_report *);
    /* Comes after the report or the failure, with the status so far, and gives the final one. */
    int (*go_on)(call *, int status);
    /* If this member of the report is false, the command ends with that status. */
    const char *verdict;
    int status_if_false;
    bool is_featured;        /* The overview shows its first example. */
    bool is_long;            /* Its progress shows from the start. */
    bool takes_name;         /* Its second operand is no place, and so never a spec's file. */
    bool streams;            /* The output comes while the job runs. */
    const char *interrupted; /* What an interruption leaves. */
    const char *choices;     /* Of its operand, if that is no path. */
} command;

extern const command commands[];

/* Completes them with the formats that the library was built with. Call it first. */
void find_formats(void);
extern const option common_options[];
extern const outcome outcomes[];
extern const char about_arrays[];

/* The command's own options, then the common ones, then NULL. */
const option *option_at(const command *c, int index);

/* ---- arguments.c ---- */

enum { MOST_OPERANDS = 2, MOST_OPTIONS = 28 };

struct call {
    const command *command;
    const char *operands[MOST_OPERANDS];
    /* With --concat the first operand is the first of these. */
    char *const *sources;
    int source_count;
    const char *values[MOST_OPTIONS]; /* As option_at counts. A flag's is "true" or "false". */
    const char *specs[MOST_OPERANDS]; /* The operands, with spec files read. */
    const char *options;              /* JSON. */
    tl_context *context;
    tl_server *server;
    int signal_number; /* That came while the job ran, or 0. */
    bool json, quiet, wants_help;
    bool has_streamed; /* Some output has been written. */
};

/* These report a misuse, and then return NULL or false. */
const command *find_command(const char *name);
bool parse_arguments(const command *c, char **words, call *out);
bool check_choice(const command *c, const char *what, const char *typed, const char *choices);

bool takes_option(const command *c, const char *name);

/* NULL if it was not given. */
const char *value_of(const call *c, const char *name);
bool is_on(const call *c, const char *name);

/* The job's options, to be freed. `more` has further members, or is NULL. NULL without memory. */
char *options_json(const call *c, const char *more);

/* The spec of the sources that --concat joins, to be freed. NULL without memory. */
char *joined_json(const call *c);

/* Steps through words that spaces separate. Returns the length of the one at `*at`, or 0. */
int next_word(const char **at, int previous_length);

enum { LONGEST_NAME = 40 };

/* What a mistyped word may have meant. Set the first two members, and offer it names. */
typedef struct guess {
    const char *typed;
    int typed_length, distance;
    char best[LONGEST_NAME + 1]; /* Empty if none is close. */
} guess;

void offer(guess *g, const char *name, int length);

/* ---- errors.c ---- */

/* Prints the failure, and returns the exit status. */
int complain(const call *c, const tl_error *err);
void print_warning(const call *c, const char *sentence);

/* The exit status for the {"code", "message"} of a failure that a report holds. */
int status_of_reported(const tl_report *error);

/* `Use "lossy"` becomes `Use --lossy`, which is as long. */
void spell_options(const command *c, char *message);

/* ---- spec_file.c ---- */

/* If the word names a file with a spec, sets `*out` to its text, to be freed. Else to NULL. */
tl_code read_spec_file(const char *word, bool may_guess, char **out, tl_error *err);

/* ---- output.c. Nothing that a terminal would obey, or hide, gets through these. ---- */

typedef enum escaping {
    AS_NAME,
    AS_LINES, /* Keeps line breaks and tabs. */
    AS_JSON   /* The same, with escapes that keep JSON valid. */
} escaping;

/* Returns the columns that the text takes. With a NULL stream it only counts them. */
int put_escaped(FILE *stream, const char *text, escaping how);

/* As fprintf, with all but the line breaks that end the format escaped. */
int say(FILE *stream, const char *format, ...) PRINTF(2);

/* Any part of a report in a line, cut short at about `most_columns`. Returns the columns. */
int put_value(FILE *stream, const tl_report *value, int most_columns);

/* A JSON string. */
void put_quoted(FILE *stream, const char *text);

/* Short texts that are returned by value. */
typedef struct phrase {
    char text[768];
} phrase;

phrase size_phrase(double bytes);                    /* "1.5 MiB" */
phrase count_phrase(double count, const char *noun); /* "1 chunk", "2 chunks" */

/* The texts of a list of scalars, with `separator` between them. */
phrase list_phrase(const tl_report *list, const char *separator);
phrase shape_phrase(const tl_report *shape); /* "3 x 4", "scalar" */

/* Members of a report: "", 0 and false where they are absent. */
const char *text_in(const tl_report *report, const char *name);
double number_in(const tl_report *report, const char *name);
bool is_true_in(const tl_report *report, const char *name);

/* Flushes standard output. Returns the errno value of the first write that failed, or 0. */
int output_failure(void);

/* Whether a person is watching standard error, and wants to hear of progress. */
bool is_attended(const call *c);

/* ---- progress.c ---- */

/* Waits for the job, with a bar if a terminal shows standard error. The first SIGINT or SIGTERM
 * cancels it, and is the result; else that is 0. Call catch_signals before the job starts. */
void catch_signals(const call *c);
int wait_for_job(const call *c, tl_future *job);

/* ---- help.c, completion.c ---- */

void print_overview(FILE *stream);
void print_help(const command *c);
void print_synopsis(FILE *stream, const command *c);
int run_help(const call *c);
int run_manual(const call *c);
int run_completion(const call *c);

/* ---- serving.c ---- */

tl_future *start_serve(call *c);
void print_serve(const call *c, const tl_report *report);
int serve_until_signal(call *c, int status);

/* ---- history.c, inspecting.c, reports.c, stats.c ---- */

tl_future *start_cat(call *c);
tl_future *start_show(call *c);

typedef void report_printer(const call *c, const tl_report *report);
report_printer print_info, print_ls, print_cat, print_show, print_stats, print_copy, print_pyramid,
    print_verify, print_diff, print_recover, print_doctor, print_log, print_changes, print_restore,
    print_labels, print_gc;

#endif
