/* info, ls, cat and show, for people. */
#include <errno.h>
#include <unistd.h>

#include "cli.h"

enum { VALUES_ON_A_TERMINAL = 1000, MOST_ATTRIBUTES = 20, WIDEST_NAME = 72, DEEPEST = 64 };

static void put_line(const char *title, const char *text)
{
    if (*text) say(stdout, "%-8s%s\n", title, text);
}

static bool has_other_than(const tl_report *list, const char *usual)
{
    for (size_t i = 0; i < tl_report_count(list); i++)
        if (strcmp(tl_report_text(tl_report_at(list, i)), usual) != 0) return true;
    return false;
}

static void put_units(const tl_report *units)
{
    for (size_t d = 0; d < tl_report_count(units); d++) {
        const tl_report *unit = tl_report_at(units, d);
        const char *base = tl_report_text(tl_report_at(unit, 1));
        printf("%s%s", d ? ", " : "units   ", base ? "" : "-");
        if (base)
            say(stdout, "%.12g%s%s", strtod(tl_report_text(tl_report_at(unit, 0)), NULL),
                *base ? " " : "", base);
    }
    if (tl_report_count(units)) putchar('\n');
}

static void put_sizes(const call *c, const tl_report *facts)
{
    say(stdout, "size    %s uncompressed\n", size_phrase(number_in(facts, "bytes")).text);
    if (!tl_report_get(facts, "stored_bytes")) {
        if (!value_of(c, "stored") && *text_in(facts, "url"))
            put_line("stored", "not measured; see --stored");
        return;
    }
    printf("stored  %s in %s", size_phrase(number_in(facts, "stored_bytes")).text,
           count_phrase(number_in(facts, "stored_objects"), "object").text);
    if (tl_report_get(facts, "ratio"))
        printf(", compression ratio %.2f", number_in(facts, "ratio"));
    putchar('\n');
}

static void put_array(const call *c, const tl_report *facts)
{
    const tl_report *origin = tl_report_get(facts, "origin"),
                    *labels = tl_report_get(facts, "labels"),
                    *chunk = tl_report_get(facts, "chunk_shape"),
                    *shard = tl_report_get(facts, "shard_shape"),
                    *fill = tl_report_get(facts, "fill_value"),
                    *scales = tl_report_get(tl_report_get(facts, "metadata"), "scales");
    put_line("dtype", text_in(facts, "dtype"));
    put_line("shape", shape_phrase(tl_report_get(facts, "shape")).text);
    if (has_other_than(origin, "0")) put_line("origin", list_phrase(origin, ", ").text);
    if (has_other_than(labels, "")) put_line("labels", list_phrase(labels, ", ").text);
    put_units(tl_report_get(facts, "units"));
    const tl_report *metadata = tl_report_get(facts, "metadata");
    if (tl_report_get(metadata, "whole_pages"))
        printf("cut off after %s\n",
               count_phrase(number_in(metadata, "whole_pages"), "whole page").text);
    put_sizes(c, facts);
    if (chunk) put_line("chunks", shape_phrase(chunk).text);
    if (shard) put_line("shards", shape_phrase(shard).text);
    put_line("codecs", *text_in(facts, "encoding") ? text_in(facts, "encoding") : "none");
    fputs(fill ? "fill    " : "fill    none", stdout);
    if (fill) put_value(stdout, fill, 64);
    putchar('\n');
    for (size_t i = 0; i < tl_report_count(scales); i++)
        say(stdout, "%s%s", i ? ", " : "scales  ", text_in(tl_report_at(scales, i), "key"));
    if (tl_report_count(scales)) putchar('\n');
}

void print_info(const call *c, const tl_report *facts)
{
    const bool is_group = strcmp(text_in(facts, "kind"), "group") == 0;
    put_line("url", text_in(facts, "url"));
    say(stdout, "format  %s%s\n", text_in(facts, "format"), is_group ? " group" : "");
    if (is_group) {
        printf("members %s, %s", count_phrase(number_in(facts, "arrays"), "array").text,
               count_phrase(number_in(facts, "groups"), "group").text);
        if (number_in(facts, "unreadable") > 0)
            printf(", and %s that cannot be opened", text_in(facts, "unreadable"));
        putchar('\n');
    }
    (is_group ? put_sizes : put_array)(c, facts);
    const tl_report *attributes = tl_report_get(facts, "attributes");
    const size_t count = tl_report_count(attributes);
    for (size_t i = 0; i < count && i < MOST_ATTRIBUTES; i++) {
        const int used =
            say(stdout, "%-8s%.64s: ", i ? "" : "attrs", tl_report_name(attributes, i));
        put_value(stdout, tl_report_at(attributes, i), 72 - used);
        putchar('\n');
    }
    if (count > MOST_ATTRIBUTES) printf("%-8sand %zu more\n", "", count - MOST_ATTRIBUTES);
}

static int depth_of(const tl_report *member)
{
    const int depth = (int)number_in(member, "depth");
    return depth < DEEPEST ? depth : DEEPEST - 1;
}

static bool has_later_sibling(const tl_report *members, size_t index)
{
    const int depth = depth_of(tl_report_at(members, index));
    while (depth_of(tl_report_at(members, ++index)) > depth) continue;
    return depth_of(tl_report_at(members, index)) == depth;
}

/* Goes to the column after the next gap. With a NULL stream it widens `*width` instead. */
static void pad(FILE *stream, int used, int *width)
{
    if (stream) fprintf(stream, "%*s  ", used < *width ? *width - used : 0, "");
    if (!stream && used > *width && used <= WIDEST_NAME) *width = used;
}

static void put_member(FILE *stream, const tl_report *member, int used, int widths[static 3])
{
    const bool is_array = tl_report_get(member, "dtype");
    if (!is_array && !tl_report_get(member, "bytes") && !tl_report_get(member, "error")) return;
    pad(stream, used, &widths[0]);
    if (tl_report_get(member, "error")) {
        say(stream, "cannot be opened: %s", text_in(member, "error"));
        return;
    }
    const tl_report *labels = tl_report_get(member, "labels");
    pad(stream, say(stream, "%s", is_array ? text_in(member, "dtype") : "group"), &widths[1]);
    used = say(stream, "%s",
               is_array ? shape_phrase(tl_report_get(member, "shape")).text
                        : count_phrase(number_in(member, "arrays"), "array").text);
    if (has_other_than(labels, "")) used += say(stream, " (%s)", list_phrase(labels, ", ").text);
    pad(stream, used, &widths[2]);
    say(stream, "%10s", size_phrase(number_in(member, "bytes")).text);
    if (tl_report_get(member, "stored_bytes"))
        say(stream, "  %10s stored", size_phrase(number_in(member, "stored_bytes")).text);
}

static void put_tree(FILE *stream, const call *c, const tl_report *report, int widths[static 3])
{
    const tl_report *members = tl_report_get(report, "members");
    const char *parents[DEEPEST] = {""};
    bool goes_on[DEEPEST] = {false};
    for (size_t i = 0; i < tl_report_count(members); i++) {
        const tl_report *member = tl_report_at(members, i);
        const int depth = depth_of(member);
        const char *name = parents[depth] = text_in(member, "name");
        int used = 0;
        goes_on[depth] = depth && has_later_sibling(members, i);
        for (int d = 1; d < depth; d++) used += say(stream, goes_on[d] ? "│  " : "   ");
        if (depth) used += say(stream, goes_on[depth] ? "├─ " : "└─ ");
        if (depth > 1) name += strlen(parents[depth - 1]) + 1;
        const bool is_spec = strchr(value_of(c, "concat") ? c->operands[0] : c->specs[0], '{');
        if (!depth) name = is_spec ? text_in(report, "url") : c->operands[0];
        used += say(stream, "%s%s", name,
                    depth && strcmp(text_in(member, "kind"), "group") == 0 ? "/" : "");
        if (!depth && c->source_count > 1) used += say(stream, " and %d more", c->source_count - 1);
        put_member(stream, member, used, widths);
        if (stream) fputc('\n', stream);
    }
}

void print_ls(const call *c, const tl_report *report)
{
    int widths[3] = {0};
    put_tree(NULL, c, report, widths);
    put_tree(stdout, c, report, widths);
}

static tl_code write_values(void *user, const char *text, tl_error *err)
{
    call *c = user;
    c->has_streamed = true;
    put_escaped(stdout, text, c->json ? AS_JSON : AS_LINES);
    const int failure = output_failure();
    if (!failure) return TL_OK;
    *err = (tl_error){failure == ENOSPC ? TL_RESOURCE_EXHAUSTED : TL_UNKNOWN, failure};
    snprintf(err->message, sizeof err->message, "Cannot write the output: %s", strerror(failure));
    return err->code;
}

tl_future *start_cat(call *c)
{
    char more[64];
    const int length = snprintf(more, sizeof more, "\"json\":%s", c->json ? "true" : "false");
    if (isatty(STDOUT_FILENO) && !value_of(c, "limit"))
        snprintf(more + length, 32, ",\"limit\":%d", VALUES_ON_A_TERMINAL);
    char *options = options_json(c, more);
    tl_future *job =
        tl_cat_async(c->specs[0], options ? options : c->options, write_values, c, c->context);
    free(options);
    return job;
}

void print_cat(const call *c, const tl_report *report)
{
    if (!is_true_in(report, "complete") && !value_of(c, "limit"))
        say(stderr, "tensorlith: These are the first %s values of %s. See --select and --limit.\n",
            text_in(report, "values"), shape_phrase(tl_report_get(report, "shape")).text);
}

tl_future *start_show(call *c)
{
    return tl_show_async(c->specs[0], value_of(c, "output"), c->options, c->context);
}

void print_show(const call *c, const tl_report *report)
{
    if (c->quiet) return;
    const tl_report *plane = tl_report_get(report, "plane"),
                    *range = tl_report_get(report, "range");
    say(stdout, "%s: %s x %s pixels of %s[", value_of(c, "output"), text_in(report, "width"),
        text_in(report, "height"), text_in(report, "array"));
    for (size_t d = 0; d < tl_report_count(plane); d++) {
        const tl_report *dim = tl_report_at(plane, d);
        const char *label = text_in(dim, "label");
        say(stdout, "%s%s%s%s%s", d ? ", " : "", label, *label ? "=" : "", text_in(dim, "position"),
            text_in(dim, "role"));
    }
    printf("], %s", text_in(report, "mode"));
    if (range)
        printf(" from %g to %g", strtod(tl_report_text(tl_report_at(range, 0)), NULL),
               strtod(tl_report_text(tl_report_at(range, 1)), NULL));
    if (number_in(report, "step") > 1) printf(", reduced %s times", text_in(report, "step"));
    putchar('\n');
}
