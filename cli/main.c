/* The `tensorlith` command. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tensorlith/tensorlith.h>

enum { FAILED = 1, MISUSED = 2, INTERRUPTED = 130, MAX_OPERANDS = 2 };

static const char usage[] =
    "Usage: tensorlith COMMAND ...\n"
    "\n"
    "  info [--json] ARRAY   Show the type, shape, chunks and codecs of an array.\n"
    "  copy SOURCE TARGET    Copy an array to a new one, in bounded memory.\n"
    "  --version             Show the version.\n"
    "\n"
    "An array is a path, a URL or a JSON spec:\n"
    "  tensorlith info scan.zarr\n"
    "  tensorlith copy scan.zarr backup.zarr\n"
    "  tensorlith copy old.zarr 'new.zarr|zarr3'\n";

typedef struct arguments {
    bool json;
    int count;
    const char *operands[MAX_OPERANDS];
} arguments;

/* Names come from files, so nothing that a terminal would obey is passed on. The escape is also
 * JSON's, which keeps JSON output valid. */
static void print_safely(FILE *stream, const char *text, bool keep_lines)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const bool high_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += high_control;
        if (high_control || *at == 0x7f || (*at < 0x20 && !(*at == '\n' && keep_lines)))
            fprintf(stream, "\\u%04x", *at);
        else
            fputc(*at, stream);
    }
}

static int complain(int status, const char *message, const char *detail)
{
    fprintf(stderr, "tensorlith: %s", message);
    print_safely(stderr, detail, false);
    fputs(status == MISUSED ? "\nTry 'tensorlith --help'.\n" : "\n", stderr);
    return status;
}

static int info(const arguments *args)
{
    tl_error err;
    tl_array *array;
    char *text = NULL;
    tl_code rc =
        tl_array_open(args->operands[0], &(tl_open_options){.flags = TL_READ}, &array, &err);
    if (!rc) rc = tl_array_info(array, args->json, &text, &err);
    tl_array_release(array);
    if (rc) return complain(FAILED, "", err.message);
    print_safely(stdout, text, true);
    if (args->json) putchar('\n');
    tl_free(text);
    return 0;
}

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number)
{
    interrupted = 1;
}

static int copy(const arguments *args)
{
    /* The first signal stops the copy cleanly; a second ends the process. */
    const struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
    tl_future *future = tl_copy_async(args->operands[0], args->operands[1], NULL, NULL);
    while (!tl_future_wait(future, 0.05))
        if (interrupted) tl_future_cancel(future);
    tl_error err;
    tl_code rc = tl_future_result(future, &err);
    tl_future_release(future);
    if (rc == TL_CANCELLED)
        return complain(INTERRUPTED, "Interrupted; the target is not an array yet", "");
    return rc ? complain(FAILED, "", err.message) : 0;
}

static const struct command {
    const char *name, *synopsis;
    int operand_count;
    bool takes_json;
    int (*run)(const arguments *);
} commands[] = {
    {"info", "info [--json] ARRAY", 1, true, info},
    {"copy", "copy SOURCE TARGET", 2, false, copy},
};

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static int run(const struct command *command, char **words)
{
    arguments args = {0};
    for (bool options = true; *words; words++) {
        if (!options || (*words)[0] != '-') {
            if (args.count < MAX_OPERANDS) args.operands[args.count] = *words;
            args.count++;
        } else if (strcmp(*words, "--") == 0) {
            options = false;
        } else if (command->takes_json && strcmp(*words, "--json") == 0) {
            args.json = true;
        } else {
            return asks_for_help(*words) ? fputs(usage, stdout) < 0
                                         : complain(MISUSED, "Unknown option: ", *words);
        }
    }
    if (args.count != command->operand_count)
        return complain(MISUSED, "Expected: tensorlith ", command->synopsis);
    return command->run(&args);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        fputs(usage, stderr);
        return MISUSED;
    }
    if (asks_for_help(argv[1]) || strcmp(argv[1], "help") == 0) return fputs(usage, stdout) < 0;
    if (strcmp(argv[1], "--version") == 0) return printf("tensorlith %s\n", tl_version()) < 0;
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(argv[1], commands[i].name) == 0) return run(&commands[i], argv + 2);
    return complain(MISUSED, "Unknown command: ", argv[1]);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if (fflush(stdout) && !status)
        return complain(FAILED, "Cannot write the output: ", strerror(errno));
    return status;
}
