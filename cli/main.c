/* The `tensorlith` command: runs the job that the command line names, and ends with its status. */
#include <errno.h>
#include <signal.h>

#include "cli.h"

static int present(const call *c, const char *text)
{
    const command *what = c->command;
    tl_report *report;
    tl_error err;
    if (tl_report_parse(text, &report, &err)) return complain(c, &err);
    if (what->streams || (what->print && !c->json)) {
        what->print(c, report);
    } else {
        put_escaped(stdout, text, AS_JSON);
        putchar('\n');
    }
    output_failure();
    const tl_report *warnings = tl_report_get(report, "warnings");
    for (size_t i = 0; i < tl_report_count(warnings); i++)
        print_warning(c, tl_report_text(tl_report_at(warnings, i)));
    const bool holds = !what->verdict || is_true_in(report, what->verdict);
    const tl_report *error = tl_report_get(report, "error");
    const int status = *text_in(error, "code") ? status_of_reported(error)
                       : holds                 ? 0
                                               : what->status_if_false;
    tl_report_release(report);
    return status;
}

static int run_job(call *c)
{
    const command *what = c->command;
    catch_signals(c);
    tl_future *job = what->of_one   ? what->of_one(c->specs[0], c->options, c->context)
                     : what->of_two ? what->of_two(c->specs[0], c->specs[1], c->options, c->context)
                                    : what->start(c);
    const int signal_number = c->signal_number = wait_for_job(c, job);
    tl_error err;
    int status;
    const char *report = tl_future_text(job, &err);
    if (report) {
        status = present(c, report);
    } else if (signal_number && err.code == TL_CANCELLED) {
        snprintf(err.message, sizeof err.message, "Interrupted%s%s", what->interrupted ? "; " : "",
                 what->interrupted ? what->interrupted : "");
        complain(c, &err);
        status = SIGNALLED + signal_number;
    } else {
        status = complain(c, &err);
    }
    tl_future_release(job);
    return what->go_on ? what->go_on(c, status) : status;
}

/* If the option was given, puts a context in front of any other: its value, quoted, between those
 * two pieces of JSON. */
static tl_code add_resource(call *c, const char *name, const char *before, const char *after,
                            tl_error *err)
{
    if (!value_of(c, name)) return TL_OK;
    char *text = NULL;
    size_t size;
    FILE *json = open_memstream(&text, &size);
    if (!json) return TL_RESOURCE_EXHAUSTED;
    fputs(before, json);
    put_quoted(json, value_of(c, name));
    fputs(after, json);
    tl_context *given = c->context;
    c->context = NULL;
    const tl_code rc =
        fclose(json) ? TL_RESOURCE_EXHAUSTED : tl_context_create(text, given, &c->context, err);
    tl_context_release(given);
    free(text);
    return rc;
}

static int prepare_and_run(call *c)
{
    char *files[MOST_OPERANDS] = {0}, *context_file = NULL, *options = options_json(c, NULL);
    const char *context = value_of(c, "context");
    tl_error err = {TL_RESOURCE_EXHAUSTED, .message = "Out of memory"};
    tl_code rc = options ? TL_OK : err.code;
    for (int i = 0; !rc && i < MOST_OPERANDS && c->operands[i]; i++) {
        if (!i && value_of(c, "concat"))
            rc = (files[i] = joined_json(c)) ? TL_OK : TL_RESOURCE_EXHAUSTED;
        else if (!i || !c->command->takes_name)
            rc = read_spec_file(c->operands[i], !is_on(c, "safe"), &files[i], &err);
        c->specs[i] = files[i] ? files[i] : c->operands[i];
    }
    if (!rc && context) rc = read_spec_file(context, false, &context_file, &err);
    if (!rc && context)
        rc = tl_context_create(context_file ? context_file : context, NULL, &c->context, &err);
    if (!rc) rc = add_resource(c, "cache", "{\"disk_cache\":{\"path\":", "}}", &err);
    if (!rc) rc = add_resource(c, "allow", "{\"referenced_places\":{\"allow\":[", "]}}", &err);
    c->options = options;
    const int status = rc ? complain(c, &err) : run_job(c);
    tl_context_release(c->context);
    for (int i = 0; i < MOST_OPERANDS; i++) free(files[i]);
    free(context_file);
    free(options);
    return status;
}

static int dispatch(char **words)
{
    if (!*words) {
        print_overview(stderr);
        return MISUSED;
    }
    if (strcmp(*words, "--version") == 0) return printf("tensorlith %s\n", tl_version()) < 0;
    const bool is_help = strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0;
    const command *what = find_command(is_help ? "help" : *words);
    call c;
    if (!what || !parse_arguments(what, words + 1, &c)) return MISUSED;
    if (!c.wants_help) return what->run ? what->run(&c) : prepare_and_run(&c);
    print_help(what);
    return 0;
}

int main(int argc, char **argv)
{
    /* A closed pipe must not kill a job half way. A failed write shows it. */
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stderr, NULL, _IOLBF, 0);
    find_formats();
    const int status = dispatch(argv + (argc > 0));
    const int failure = output_failure();
    if (!failure || status) return status;
    if (failure == EPIPE) return SIGNALLED + SIGPIPE;
    fprintf(stderr, "tensorlith: Cannot write the output: %s\n", strerror(failure));
    return failure == ENOSPC ? EXHAUSTED : FAILED;
}
