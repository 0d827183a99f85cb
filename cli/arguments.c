/* Parses the command line, and suggests what a mistyped word meant. */
#include <errno.h>
#include <math.h>

#include "cli.h"

int next_word(const char **at, int previous_length)
{
    *at += previous_length;
    *at += strspn(*at, " ");
    return (int)strcspn(*at, " ");
}

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

/* Counts the letters to add, drop or replace, and the neighbours to swap. */
static int slips_between(const char *a, int a_length, const char *b, int b_length)
{
    int slips[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int best = i + j;
            if (i && j)
                best = smaller(slips[i - 1][j - 1] + ((a[i - 1] | 32) != (b[j - 1] | 32)),
                               smaller(slips[i - 1][j], slips[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = smaller(best, slips[i - 2][j - 2] + 1);
            slips[i][j] = best;
        }
    }
    return slips[a_length][b_length];
}

void offer(guess *g, const char *name, int length)
{
    if (g->typed_length > LONGEST_NAME || length > LONGEST_NAME) return;
    const int distance = slips_between(g->typed, g->typed_length, name, length);
    const bool is_part =
        g->typed_length >= 3 && memmem(name, (size_t)length, g->typed, (size_t)g->typed_length);
    if ((distance > (g->typed_length + 2) / 3 && !is_part) || (*g->best && distance >= g->distance))
        return;
    g->distance = distance;
    snprintf(g->best, sizeof g->best, "%.*s", length, name);
}

/* Ends the line of a complaint. Returns false. */
static bool advise(const command *c, const char *prefix, const char *suggestion)
{
    if (*suggestion) fprintf(stderr, ". Did you mean '%s%s'?", prefix, suggestion);
    fprintf(stderr, "\nTry 'tensorlith %s%s--help'.\n", c ? c->name : "", c ? " " : "");
    return false;
}

const command *find_command(const char *name)
{
    static const char *const synonyms[][2] = {
        {"cp", "copy"},   {"convert", "copy"},      {"rechunk", "copy"}, {"list", "ls"},
        {"tree", "ls"},   {"stat", "info"},         {"du", "info"},      {"check", "verify"},
        {"cmp", "diff"},  {"compare", "diff"},      {"head", "cat"},     {"dump", "cat"},
        {"view", "show"}, {"version", "--version"}, {"-V", "--version"}, {"-v", "--version"}};
    guess g = {name, (int)strnlen(name, LONGEST_NAME + 1)};
    for (const command *c = commands; c->name; c++) {
        if (strcmp(c->name, name) == 0) return c;
        offer(&g, c->name, (int)strlen(c->name));
    }
    offer(&g, "--version", 9);
    offer(&g, "--help", 6);
    const char *suggestion = g.best;
    for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++)
        if (strcmp(synonyms[i][0], name) == 0) suggestion = synonyms[i][1];
    say(stderr, "tensorlith: %s: %s",
        *name == '-' && !*suggestion ? "The command must come before" : "Unknown command", name);
    advise(NULL, "", suggestion);
    return NULL;
}

bool check_choice(const command *c, const char *what, const char *typed, const char *choices)
{
    guess g = {typed, (int)strnlen(typed, LONGEST_NAME + 1)};
    const char *at = choices;
    for (int length = 0; (length = next_word(&at, length));) {
        if (length == g.typed_length && memcmp(at, typed, (size_t)length) == 0) return true;
        offer(&g, at, length);
    }
    say(stderr, "tensorlith: Unknown %s: %s (one of: %s)", what, typed, choices);
    return advise(c, "", g.best);
}

static bool is_named(const option *o, const char *name, size_t length)
{
    return strlen(o->name) == length && memcmp(o->name, name, length) == 0;
}

/* The position of the option that starts `word`, or -1. Sets `*value` to any that it includes. */
static int find_option(const command *c, const char *word, const char **value, bool *is_negated)
{
    const bool is_long = word[1] == '-';
    const char *name = word + 1 + is_long;
    const size_t length = strcspn(name, "=");
    guess g = {name, (int)strnlen(name, length)};
    const option *o;
    *value = name[length] ? name + length + 1 : NULL;
    for (int i = 0; (o = option_at(c, i)); i++) {
        *is_negated = is_long && o->kind == FLAG && length > 3 && strncmp(name, "no-", 3) == 0 &&
                      is_named(o, name + 3, length - 3);
        if (is_long && (*is_negated || is_named(o, name, length))) return i;
        offer(&g, o->name, (int)strlen(o->name));
    }
    /* `-select` is a slip, not `-s elect`. */
    for (int i = 0; !is_long && (!*g.best || g.distance) && (o = option_at(c, i)); i++) {
        if (o->letter != *name || (o->kind == FLAG && name[1])) continue;
        *value = name[1] ? name + 1 + (name[1] == '=') : NULL;
        return i;
    }
    say(stderr, "tensorlith: Unknown option: %.*s", (int)(name + length - word), word);
    advise(c, "--", g.best);
    return -1;
}

static bool check_value(const command *c, const option *o, const char *value)
{
    char *end = NULL;
    if (o->kind == CHOICE) return check_choice(c, o->name, value, o->choices);
    if (o->kind != COUNT && o->kind != NUMBER) return true;
    errno = 0;
    const double number = o->kind == COUNT ? (double)strtoll(value, &end, 10) : strtod(value, &end);
    if (end > value && !*end && !errno && number >= 0 && isfinite(number)) return true;
    say(stderr, "tensorlith: --%s takes a %snumber of 0 or more, not '%s'", o->name,
        o->kind == COUNT ? "whole " : "", value);
    return advise(c, "", "");
}

/* Moves `*words` past a value that is a word of its own. */
static bool take_option(char ***words, call *out)
{
    const command *c = out->command;
    const char *value;
    bool is_negated = false;
    const int index = find_option(c, **words, &value, &is_negated);
    if (index < 0) return false;
    const option *o = option_at(c, index);
    if (o->kind != FLAG && !value && (*words)[1]) value = *++*words;
    if ((o->kind == FLAG) == (value != NULL)) {
        say(stderr, "tensorlith: --%s %s", o->name, value ? "takes no value" : "needs a value");
        return advise(c, "", "");
    }
    if (value && out->values[index]) {
        say(stderr, "tensorlith: --%s is given twice", o->name);
        if (strcmp(o->name, "exclude") == 0) fputs(". Put commas between the names", stderr);
        return advise(c, "", "");
    }
    out->values[index] = value ? value : is_negated ? "false" : "true";
    return !value || check_value(c, o, value);
}

/* With --concat, all operands that are too many are sources too. */
static bool take_operands(call *c, char *const *words, int count)
{
    int least = 0, most = 0;
    const char *at = c->command->operands;
    for (int length = 0; (length = next_word(&at, length)); most++) least += *at != '[';
    const option *o;
    for (int i = 0; (o = option_at(c->command, i)); i++)
        if (o->is_required && !c->values[i]) return false;
    const int more = value_of(c, "concat") && count > most ? count - most : 0;
    c->sources = words;
    c->source_count = 1 + more;
    for (int i = 0; i < most && i < count; i++) c->operands[i] = words[i ? i + more : 0];
    return count >= least && count - more <= most;
}

bool takes_option(const command *c, const char *name)
{
    for (const option *o = c->options; o && o->name; o++)
        if (strcmp(o->name, name) == 0) return true;
    return false;
}

/* The operands are moved to the front of `words`. */
bool parse_arguments(const command *c, char **words, call *out)
{
    *out = (call){c};
    char **operands = words;
    int count = 0;
    for (bool takes_options = true; *words && !out->wants_help; words++) {
        if (takes_options && strcmp(*words, "--") == 0) {
            takes_options = false;
        } else if (takes_options && (*words)[0] == '-' && (*words)[1]) {
            if (!take_option(&words, out)) return false;
            out->wants_help = is_on(out, "help");
        } else {
            operands[count++] = *words;
        }
    }
    out->json = is_on(out, "json");
    out->quiet = is_on(out, "quiet");
    if (out->wants_help) return true;
    const bool joins = value_of(out, "concat");
    if (take_operands(out, operands, count)) return true;
    fputs("tensorlith: Expected: ", stderr);
    print_synopsis(stderr, c);
    if (!joins && count > MOST_OPERANDS && takes_option(c, "concat"))
        fputs(". To join several sources, use --concat", stderr);
    return advise(c, "", "");
}

const char *value_of(const call *c, const char *name)
{
    const option *o;
    for (int i = 0; (o = option_at(c->command, i)); i++)
        if (strcmp(o->name, name) == 0) return c->values[i];
    return NULL;
}

bool is_on(const call *c, const char *name)
{
    const char *value = value_of(c, name);
    return value && strcmp(value, "true") == 0;
}

static char *finish_json(FILE *json, char *const *text)
{
    fputc('}', json);
    const bool failed = ferror(json);
    if (fclose(json) == 0 && !failed) return *text;
    free(*text);
    return NULL;
}

/* Without memory it leaves the JSON incomplete, which the library then refuses. */
static void put_names(FILE *json, const char *with_commas)
{
    char *names = strdup(with_commas ? with_commas : ""), *rest = NULL;
    if (!names) return;
    fputc('[', json);
    const char *name;
    for (int i = 0; (name = strtok_r(i ? NULL : names, ",", &rest)); i++) {
        if (i) fputc(',', json);
        put_quoted(json, name);
    }
    fputc(']', json);
    free(names);
}

char *joined_json(const call *c)
{
    char *text = NULL;
    size_t size;
    FILE *json = open_memstream(&text, &size);
    if (!json) return NULL;
    fputs("{\"driver\":\"concat\",\"dimension\":", json);
    put_quoted(json, value_of(c, "concat"));
    fputs(",\"exclude\":", json);
    put_names(json, value_of(c, "exclude"));
    fputs(",\"layers\":[", json);
    for (int i = 0; i < c->source_count; i++) {
        if (i) fputc(',', json);
        if (*c->sources[i] == '{')
            fputs(c->sources[i], json);
        else
            put_quoted(json, c->sources[i]);
    }
    fputc(']', json);
    return finish_json(json, &text);
}

char *options_json(const call *c, const char *more)
{
    char *text = NULL;
    size_t size;
    FILE *json = open_memstream(&text, &size);
    if (!json) return NULL;
    fprintf(json, "{%s", more ? more : "");
    const char *separator = more && *more ? "," : "";
    const option *o;
    for (int i = 0; (o = option_at(c->command, i)); i++) {
        const char *value = c->values[i];
        if (!value || o->is_own) continue;
        fprintf(json, "%s\"", separator);
        separator = ",";
        for (const char *at = o->name; *at; at++) fputc(*at == '-' ? '_' : *at, json);
        fputs("\":", json);
        if (o->kind == FLAG)
            fputs(value, json);
        else if (strcmp(o->name, "exclude") == 0)
            put_names(json, value);
        else if (o->kind == COUNT)
            fprintf(json, "%lld", strtoll(value, NULL, 10));
        else if (o->kind == NUMBER)
            fprintf(json, "%.17g", strtod(value, NULL));
        else
            put_quoted(json, value);
    }
    return finish_json(json, &text);
}
