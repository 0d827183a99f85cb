/* The reports of the long jobs, for people. */
#include "cli.h"

/* Of each kind of finding. --json has them all. */
enum { MOST_LISTED = 1000 };

static phrase size_in(const tl_report *report, const char *name)
{
    return size_phrase(number_in(report, name));
}

static phrase count_in(const tl_report *report, const char *name, const char *noun)
{
    return count_phrase(number_in(report, name), noun);
}

/* A script that copies hears nothing of success, as from cp. */
void print_copy(const call *c, const tl_report *report)
{
    static const char *const shares[][2] = {{"bytes_moved", "moved without decoding"},
                                            {"bytes_referenced", "left in the files"},
                                            {"bytes_absent", "never stored"},
                                            {"bytes_resumed", "done earlier"}};
    if (!is_attended(c)) return;
    say(stderr, "Copied %s in %s to %s", size_in(report, "bytes").text,
        count_phrase((double)tl_report_count(tl_report_get(report, "arrays")), "array").text,
        text_in(report, "format"));
    for (size_t i = 0; i < sizeof shares / sizeof *shares; i++)
        if (number_in(report, shares[i][0]) > 0)
            say(stderr, "; %s %s", size_in(report, shares[i][0]).text, shares[i][1]);
    fputs(".\n", stderr);
}

void print_pyramid(const call *c, const tl_report *report)
{
    const tl_report *levels = tl_report_get(report, "levels");
    if (!is_attended(c)) return;
    say(stderr, "Wrote %s of %s by %s, with axes %s:\n",
        count_phrase((double)tl_report_count(levels), "level").text, text_in(report, "format"),
        text_in(report, "method"), list_phrase(tl_report_get(report, "axes"), ", ").text);
    for (size_t i = 0; i < tl_report_count(levels); i++) {
        const tl_report *level = tl_report_at(levels, i);
        say(stderr, "  %s  %s  (reduced %s)\n", text_in(level, "path"),
            shape_phrase(tl_report_get(level, "shape")).text,
            shape_phrase(tl_report_get(level, "factors")).text);
    }
}

/* A line for each entry of a list. Returns their number. */
static size_t put_each(const tl_report *report, const char *name, const char *title,
                       void (*put)(const tl_report *))
{
    const tl_report *list = tl_report_get(report, name);
    const size_t count = tl_report_count(list);
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        printf("%s  ", title);
        put(tl_report_at(list, i));
        putchar('\n');
    }
    if (count > MOST_LISTED) printf("%s  and %zu more; see --json\n", title, count - MOST_LISTED);
    return count;
}

static void put_name(const tl_report *name)
{
    put_escaped(stdout, tl_report_text(name), AS_NAME);
}

static void put_damage(const tl_report *damage)
{
    const tl_report *region = tl_report_get(damage, "region");
    say(stdout, "%s  %s", text_in(damage, "key"), region ? text_in(damage, "array") : "");
    for (size_t d = 0; d < tl_report_count(region); d++)
        say(stdout, "%s%s", d ? ", " : "[", list_phrase(tl_report_at(region, d), ":").text);
    say(stdout, "%s%s", tl_report_count(region) ? "]  " : "", text_in(damage, "cause"));
}

void print_verify(const call *c, const tl_report *report)
{
    static const char *const findings[] = {"damaged", "missing", "altered", "added"};
    size_t counts[4];
    for (size_t i = 0; i < 4; i++)
        counts[i] = put_each(report, findings[i], findings[i], i ? put_name : put_damage);
    if (c->quiet) return;
    printf("Checked %s (%s) in %s", count_in(report, "chunks", "chunk").text,
           size_in(report, "bytes").text, count_in(report, "arrays", "array").text);
    if (is_true_in(report, "compared")) fputs(" against the manifest", stdout);
    bool found = false;
    for (size_t i = 0; i < 4; i++) {
        if (counts[i]) printf("%s %zu %s", found ? "," : ":", counts[i], findings[i]);
        found |= counts[i] > 0;
    }
    puts(found ? "." : ": no damage.");
    if (is_on(c, "record"))
        puts(is_true_in(report, "recorded") ? "Recorded a manifest." : "No manifest was recorded.");
    const size_t weak = tl_report_count(tl_report_get(report, "without_checksum"));
    if (weak && !is_true_in(report, "recorded"))
        printf("%s no checksums, so values can change unnoticed. See --record.\n",
               weak == 1 ? "1 array has" : "Some arrays have");
}

/* Of an element, or of a checkpoint's plain value. */
static void put_difference(const tl_report *difference)
{
    const tl_report *position = tl_report_get(difference, "position");
    if (position)
        printf("[%s]  ", list_phrase(position, ", ").text);
    else
        say(stdout, "%s: ", text_in(difference, "name"));
    put_value(stdout, tl_report_get(difference, "a"), 60);
    fputs(" != ", stdout);
    put_value(stdout, tl_report_get(difference, "b"), 60);
}

static void put_unequal(const tl_report *pair)
{
    const char *name = text_in(pair, "name"), *mismatch = text_in(pair, "mismatch");
    const tl_report *shapes = tl_report_get(pair, "shapes"),
                    *largest = tl_report_get(pair, "largest");
    if (*name) say(stdout, "%s: ", name);
    if (strcmp(mismatch, "shape") == 0)
        printf("the shapes differ: %s and %s\n", shape_phrase(tl_report_at(shapes, 0)).text,
               shape_phrase(tl_report_at(shapes, 1)).text);
    else if (*mismatch)
        say(stdout, "the types do not compare: %s\n",
            list_phrase(tl_report_get(pair, "dtypes"), " and ").text);
    else
        printf("%s of %s differ%s\n", text_in(pair, "different"),
               count_in(pair, "elements", "value").text,
               number_in(pair, "different") == 1 ? "s" : "");
    put_each(pair, "first", "", put_difference);
    if (!largest) return;
    say(stdout, "  The largest difference is %s, at ", text_in(largest, "difference"));
    put_difference(largest);
    putchar('\n');
}

void print_diff(const call *c, const tl_report *report)
{
    const tl_report *pairs = tl_report_get(report, "arrays");
    double elements = 0;
    put_each(report, "only_in_a", "only in A", put_name);
    put_each(report, "only_in_b", "only in B", put_name);
    put_each(report, "values", "value", put_difference);
    for (size_t i = 0; i < tl_report_count(pairs); i++) {
        elements += number_in(tl_report_at(pairs, i), "elements");
        if (!is_true_in(tl_report_at(pairs, i), "equal")) put_unequal(tl_report_at(pairs, i));
    }
    if (is_true_in(report, "equal") && !c->quiet)
        printf("No difference in %s of %s.\n", count_phrase(elements, "value").text,
               count_phrase((double)tl_report_count(pairs), "array").text);
}

void print_recover(const call *c, const tl_report *report)
{
    if (c->quiet) return;
    printf("Finished %s and discarded %s. Removed %s (%s).\n",
           count_in(report, "finished", "commit").text, text_in(report, "discarded"),
           count_in(report, "files_removed", "leftover file").text,
           size_in(report, "bytes_removed").text);
    if (number_in(report, "files_in_use") > 0)
        printf("Left %s to processes that are still running.\n",
               count_in(report, "files_in_use", "file").text);
}

static phrase finding_phrase(const char *name, const tl_report *finding)
{
    phrase p;
    const double figure = number_in(finding, "value");
    if (!tl_report_get(finding, "value"))
        strcpy(p.text, "unknown");
    else if (strcmp(name, "latency") == 0)
        snprintf(p.text, sizeof p.text, figure < 0.01 ? "%.3f ms" : "%.0f ms", 1e3 * figure);
    else if (strstr(name, "throughput"))
        snprintf(p.text, sizeof p.text, "%.16s/s", size_phrase(figure).text);
    else
        strcpy(p.text, is_true_in(finding, "value") ? "yes" : "no");
    return p;
}

static void put_findings(const call *c, const tl_report *findings)
{
    putchar('\n');
    for (size_t i = 0; i < tl_report_count(findings); i++) {
        const tl_report *finding = tl_report_at(findings, i);
        const char *name = tl_report_name(findings, i);
        char title[LONGEST_NAME], detail[2048];
        snprintf(title, sizeof title, "%s", name);
        for (char *at = title; (at = strchr(at, '_'));) *at = ' ';
        snprintf(detail, sizeof detail, "%s", text_in(finding, "detail"));
        spell_options(c->command, detail);
        say(stdout, "%-20s %-*s%s\n", title, *detail ? 12 : 0, finding_phrase(name, finding).text,
            detail);
    }
}

void print_doctor(const call *c, const tl_report *report)
{
    const char *server = text_in(report, "server");
    const tl_report *error = tl_report_get(report, "error");
    say(stdout, "%s%s%s\n", text_in(report, "place"), *server ? " at " : "", server);
    put_findings(c, tl_report_get(report, "facts"));
    put_findings(c, tl_report_get(report, "conclusions"));
    fflush(stdout);
    if (error) say(stderr, "tensorlith: %s\n", text_in(error, "message"));
}

void print_gc(const call *c, const tl_report *report)
{
    const bool is_dry = is_true_in(report, "dry_run");
    if (c->quiet && !is_dry) return;
    printf("%s %s and %s (%s).\n", is_dry ? "Would delete" : "Deleted",
           count_in(report, "versions_dropped", "version").text,
           count_in(report, "files_deleted", "file").text, size_in(report, "bytes_deleted").text);
    printf("%s %s and %s (%s).\n", is_dry ? "Would keep" : "Kept",
           count_in(report, "versions_kept", "version").text,
           count_in(report, "files_kept", "file").text, size_in(report, "bytes_kept").text);
    if (number_in(report, "versions_kept") > strtod(value_of(c, "keep"), NULL))
        puts("That is more than --keep, because recent versions stay. See --grace.");
    if (number_in(report, "bytes_moved") > 0)
        printf("Compacted %s of live values.\n", size_in(report, "bytes_moved").text);
    if (number_in(report, "files_too_young") > 0)
        printf("After the grace period, another run can delete %s.\n",
               count_in(report, "files_too_young", "more file").text);
}
