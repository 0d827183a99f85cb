/* The reports on versions, for people. */
#include "cli.h"

/* As a URL spells it: OCDBT's numbers have a "v". */
static phrase version_phrase(const tl_report *version)
{
    phrase p;
    const char *text = tl_report_text(version);
    const bool is_number = strlen(text) < 20 && !text[strspn(text, "0123456789")];
    snprintf(p.text, sizeof p.text, "%s%s", is_number ? "v" : "", text);
    return p;
}

static phrase version_in(const tl_report *report, const char *name)
{
    return version_phrase(tl_report_get(report, name));
}

static void put_named_version(const tl_report *v)
{
    static const char *const kinds[][2] = {{"branches", "branch"}, {"tags", "tag"}};
    say(stdout, "%-20s  %.19sZ  %s", text_in(v, "version"), text_in(v, "time"),
        text_in(v, "message"));
    int count = 0;
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++) {
        const tl_report *names = tl_report_get(v, kinds[k][0]);
        for (size_t i = 0; i < tl_report_count(names); i++)
            say(stdout, "%s%s %s", count++ ? ", " : "  (", kinds[k][1],
                tl_report_text(tl_report_at(names, i)));
    }
    puts(count ? ")" : "");
}

void print_log(const call *c, const tl_report *report)
{
    const tl_report *versions = tl_report_get(report, "versions");
    const size_t count = tl_report_count(versions);
    const bool has_messages = tl_report_get(tl_report_at(versions, 0), "message");
    if (has_messages)
        printf("%-20s  %-20s  %s\n", "version", "time", "message");
    else
        printf("%-9s %-30s %10s %10s\n", "version", "time", "keys", "size");
    for (size_t i = 0; i < count; i++) {
        const tl_report *v = tl_report_at(versions, i);
        if (has_messages)
            put_named_version(v);
        else
            say(stdout, "%-9s %-30s %10s %10s\n", version_in(v, "version").text, text_in(v, "time"),
                text_in(v, "keys"),
                size_phrase(number_in(v, "value_bytes") + number_in(v, "tree_bytes")).text);
    }
    if (number_in(report, "total") > (double)count)
        printf("and %s\n",
               count_phrase(number_in(report, "total") - (double)count, "older version").text);
}

void print_changes(const call *c, const tl_report *report)
{
    static const char *const changes[] = {"added", "replaced", "removed"};
    const tl_report *nodes = tl_report_get(report, "nodes");
    for (size_t i = 0; i < tl_report_count(nodes); i++) {
        const tl_report *node = tl_report_at(nodes, i);
        const char *change = text_in(node, "change"), *name = text_in(node, "name");
        int count = strcmp(change, "changed") == 0 && is_true_in(node, "metadata");
        say(stdout, "%-7s  %s%s", change, *name ? name : ".", count ? ": metadata" : "");
        for (size_t k = 0; k < sizeof changes / sizeof *changes; k++)
            if (number_in(node, changes[k]) > 0)
                printf("%s%s %s", count++ ? ", " : ": ",
                       count_phrase(number_in(node, changes[k]), "chunk").text, changes[k]);
        putchar('\n');
    }
    if (is_true_in(report, "equal") && !c->quiet) puts("No change.");
}

void print_restore(const call *c, const tl_report *report)
{
    if (c->quiet) return;
    const phrase restored = version_in(report, "restored"), now = version_in(report, "version"),
                 previous = version_in(report, "previous");
    if (strcmp(now.text, previous.text) == 0)
        say(stdout, "Nothing differs from %s.\n", restored.text);
    else
        say(stdout, "Restored %s as %s. To undo that, restore %s.\n", restored.text, now.text,
            previous.text);
}

void print_labels(const call *c, const tl_report *report)
{
    const tl_report *labels = tl_report_at(report, 0);
    for (size_t i = 0; !c->operands[1] && i < tl_report_count(labels); i++)
        say(stdout, "%s  %s\n", tl_report_text(tl_report_at(labels, i)), tl_report_name(labels, i));
}
