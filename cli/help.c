/* The help of each command, and the man page. */
#include "cli.h"

enum { WIDTH = 79, OPTION_COLUMN = 26 };

static const char purpose[] = "inspect, convert and check n-dimensional arrays larger than memory";

/* Goes on from `column`, and starts further lines there too. */
static void put_wrapped(FILE *stream, const char *text, int column)
{
    for (int length = 0, at = column; (length = next_word(&text, length)); at += length) {
        if (at > column && at + 1 + length > WIDTH)
            at = fprintf(stream, "\n%*s", column, "") - 1;
        else if (at > column)
            at += fprintf(stream, " ");
        fprintf(stream, "%.*s", length, text);
    }
    fputc('\n', stream);
}

/* "-o, --output FILE" */
static phrase forms_of(const option *o)
{
    phrase p;
    snprintf(p.text, sizeof p.text, "%s--%s%s%s",
             o->letter ? (char[]){'-', o->letter, ',', ' ', 0} : "", o->name, o->value ? " " : "",
             o->value ? o->value : "");
    return p;
}

static phrase help_of(const option *o)
{
    phrase p;
    snprintf(p.text, sizeof p.text, "%s%s%s", o->help, o->kind == CHOICE ? ". One of: " : "",
             o->kind == CHOICE ? o->choices : "");
    return p;
}

static phrase synopsis_of(const command *c)
{
    phrase p;
    char *at = p.text + snprintf(p.text, 100, "tensorlith %s%s%s%s", c->name,
                                 c->run ? "" : " [OPTIONS]", *c->operands ? " " : "", c->operands);
    for (const option *o = c->options; o && o->name; o++)
        if (o->is_required)
            at += snprintf(at, 60, " -%s%s %s", o->letter ? "" : "-",
                           o->letter ? (char[]){o->letter, 0} : o->name, o->value);
    return p;
}

void print_synopsis(FILE *stream, const command *c)
{
    fputs(synopsis_of(c).text, stream);
}

void print_overview(FILE *stream)
{
    fprintf(stream, "Usage: tensorlith COMMAND [OPTIONS] ...\n\nCommands to %s:\n", purpose);
    for (const command *c = commands; c->name; c++)
        fprintf(stream, "  %-12s%s\n", c->name, c->summary);
    fputc('\n', stream);
    put_wrapped(stream, about_arrays, 0);
    fputs("\nExamples:\n", stream);
    for (const command *c = commands; c->name; c++)
        if (c->is_featured) fprintf(stream, "  tensorlith %s %s\n", c->name, c->examples->words);
    fputs("\n'tensorlith COMMAND --help' lists the options, and 'tensorlith --version' gives\n"
          "the version. 'man tensorlith' has everything, with the exit statuses.\n",
          stream);
}

void print_help(const command *c)
{
    printf("Usage: %s\n\n%s.\n", synopsis_of(c).text, c->summary);
    put_wrapped(stdout, c->description, 0);
    puts("\nOptions:");
    const option *o;
    for (int i = 0; (o = option_at(c, i)); i++) {
        const int used = printf("  %s%s", o->letter ? "" : "    ", forms_of(o).text);
        printf("%s%*s", used >= OPTION_COLUMN ? "\n" : "",
               used >= OPTION_COLUMN ? OPTION_COLUMN : OPTION_COLUMN - used, "");
        put_wrapped(stdout, help_of(o).text, OPTION_COLUMN);
    }
    puts("\nExamples:");
    for (const example *e = c->examples; e->words; e++)
        printf("  # %s\n  tensorlith %s %s\n", e->purpose, c->name, e->words);
}

int run_help(const call *c)
{
    const command *topic = c->operands[0] ? find_command(c->operands[0]) : NULL;
    if (topic) print_help(topic);
    if (!c->operands[0]) print_overview(stdout);
    return c->operands[0] && !topic ? MISUSED : 0;
}

/* One line of roff, in which dashes and quotes stay the characters that a shell takes. */
static void put_roff(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    for (; *text; text++) {
        const char *name = *text == '-'    ? "\\-"
                           : *text == '\'' ? "\\(aq"
                           : *text == '~'  ? "\\(ti"
                                           : "";
        fputs(*name ? name : (char[]){*text, 0}, stdout);
    }
    puts(after);
}

static void put_roff_options(const option *options)
{
    for (const option *o = options; o && o->name; o++) {
        put_roff(".TP\n\\fB", forms_of(o).text, "\\fR");
        put_roff("", help_of(o).text, ".");
    }
}

int run_manual(const call *unused)
{
    printf(".TH TENSORLITH 1 \"\" \"tensorlith %s\" \"User Commands\"\n.nh\n.ad l\n", tl_version());
    put_roff(".SH NAME\ntensorlith \\- ", purpose, "\n.SH SYNOPSIS\n.nf");
    for (const command *c = commands; c->name; c++) put_roff("", synopsis_of(c).text, "");
    put_roff("", "tensorlith --version", "\n.fi");
    put_roff(".SH DESCRIPTION\n", about_arrays, "\n.PP");
    put_roff("",
             "Results go to standard output. Errors, warnings and progress go to standard error, "
             "and progress only if that is a terminal. Ctrl-C stops a command cleanly, and a "
             "second one stops it at once. Each flag has an opposite, such as --no-stored.",
             "\n.SH COMMON OPTIONS");
    put_roff_options(common_options);
    puts(".SH COMMANDS");
    for (const command *c = commands; c->name; c++) {
        put_roff(".SS ", synopsis_of(c).text, "");
        put_roff("", c->summary, ".");
        put_roff("", c->description, "");
        put_roff_options(c->options);
        puts(".PP\n.EX");
        for (const example *e = c->examples; e->words; e++) {
            put_roff("# ", e->purpose, "");
            printf("tensorlith %s ", c->name);
            put_roff("", e->words, "");
        }
        puts(".EE");
    }
    puts(".SH EXIT STATUS");
    for (const outcome *o = outcomes; o->meaning; o++) {
        printf(".TP\n.B %d\n", o->status);
        put_roff("", o->meaning, ".");
    }
    return 0;
}
