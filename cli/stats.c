/* The report of stats, for people. */
#include "cli.h"

enum { LONGEST_BAR = 40, COLUMN = 13 };

static double number_at(const tl_report *list, size_t index)
{
    return strtod(tl_report_text(tl_report_at(list, index)), NULL);
}

/* Integers keep all their digits, and "true" and "false" stay words. */
static phrase number_phrase(const tl_report *number, int digits)
{
    const char *text = tl_report_text(number);
    phrase out = {"-"};
    if (!text) return out;
    char *end;
    const double value = strtod(text, &end);
    if (!*end && text[strspn(text, "-0123456789")])
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
    else
        snprintf(out.text, sizeof out.text, "%s", text);
    return out;
}

/* The fewest digits from 7 up that tell the edges apart. */
static int digits_for(const tl_report *edges)
{
    int digits = 7;
    for (size_t i = 1; i < tl_report_count(edges); i++)
        while (digits < 17 && !strcmp(number_phrase(tl_report_at(edges, i - 1), digits).text,
                                      number_phrase(tl_report_at(edges, i), digits).text))
            digits++;
    return digits;
}

static void put_histogram(const tl_report *counts, const tl_report *edges)
{
    const int digits = digits_for(edges);
    double most = 1;
    for (size_t i = 0; i < tl_report_count(counts); i++)
        if (number_at(counts, i) > most) most = number_at(counts, i);
    if (tl_report_count(counts))
        printf("\n%*s %*s %*s\n", COLUMN, "from", COLUMN, "to", COLUMN, "count");
    for (size_t i = 0; i < tl_report_count(counts); i++) {
        printf("%*s %*s %*s", COLUMN, number_phrase(tl_report_at(edges, i), digits).text, COLUMN,
               number_phrase(tl_report_at(edges, i + 1), digits).text, COLUMN,
               tl_report_text(tl_report_at(counts, i)));
        for (int k = 0; k < LONGEST_BAR * number_at(counts, i) / most; k++)
            fputs(k ? "█" : "  █", stdout);
        putchar('\n');
    }
}

static const char *measure_at(const tl_report *array, size_t index)
{
    return tl_report_text(tl_report_at(tl_report_get(array, "measures"), index));
}

static void put_overall(const tl_report *array)
{
    const char *name;
    for (size_t m = 0; (name = measure_at(array, m)); m++) {
        const tl_report *value = tl_report_get(array, name);
        if (strcmp(name, "histogram") == 0) {
            put_histogram(value, tl_report_get(array, "edges"));
            continue;
        }
        printf("%-7s%s", name, number_phrase(value, 7).text);
        if (strcmp(name, "count") == 0 &&
            strcmp(text_in(array, name), text_in(array, "elements")) != 0)
            printf(" of %s; the rest are missing", text_in(array, "elements"));
        putchar('\n');
    }
}

/* A line for each position from dimension `d` on. */
static void put_rows(const tl_report *array, size_t d, size_t *position)
{
    const tl_report *shape = tl_report_get(array, "shape");
    const size_t rank = tl_report_count(shape);
    if (d < rank) {
        for (position[d] = 0; (double)position[d] < number_at(shape, d); position[d]++)
            put_rows(array, d + 1, position);
        return;
    }
    for (size_t k = 0; k < rank; k++) printf("%7zu ", position[k]);
    const char *name;
    for (size_t m = 0; (name = measure_at(array, m)); m++) {
        const tl_report *value = tl_report_get(array, name);
        for (size_t k = 0; k < rank; k++) value = tl_report_at(value, position[k]);
        if (!tl_report_count(value)) printf(" %*s", COLUMN, number_phrase(value, 7).text);
        for (size_t i = 0; i < tl_report_count(value); i++)
            printf("%s%s", i ? " " : "     ", tl_report_text(tl_report_at(value, i)));
    }
    putchar('\n');
}

static void put_table(const tl_report *array)
{
    const tl_report *labels = tl_report_get(array, "labels");
    const char *name;
    for (size_t k = 0; k < tl_report_count(labels); k++) {
        const char *label = tl_report_text(tl_report_at(labels, k));
        say(stdout, "%7s ", *label ? label : "index");
    }
    for (size_t m = 0; (name = measure_at(array, m)); m++) printf(" %*s", COLUMN, name);
    putchar('\n');
    put_rows(array, 0, (size_t[TL_MAX_RANK]){0});
}

static void put_results(const tl_report *array)
{
    (tl_report_count(tl_report_get(array, "shape")) ? put_table : put_overall)(array);
}

void print_stats(const call *c, const tl_report *report)
{
    const tl_report *arrays = tl_report_get(report, "arrays"),
                    *skipped = tl_report_get(report, "skipped");
    if (tl_report_get(report, "output")) {
        if (!c->quiet)
            say(stdout, "%s: %s, %s\n", value_of(c, "output"),
                list_phrase(tl_report_get(report, "measures"), ", ").text,
                shape_phrase(tl_report_get(report, "shape")).text);
        return;
    }
    if (!arrays) put_results(report);
    for (size_t i = 0; i < tl_report_count(arrays); i++) {
        const tl_report *array = tl_report_at(arrays, i);
        if (i) putchar('\n');
        say(stdout, "%s (%s)\n", text_in(array, "name"), text_in(array, "dtype"));
        put_results(array);
    }
    for (size_t i = 0; !c->quiet && i < tl_report_count(skipped); i++)
        say(stderr, "tensorlith: Skipped \"%s\". %s.\n", text_in(tl_report_at(skipped, i), "name"),
            text_in(tl_report_at(skipped, i), "reason"));
}
