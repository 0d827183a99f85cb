/* Reports the library's errors and warnings in the command's own terms. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>

#include "cli.h"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static int status_of(const tl_error *err)
{
    switch (err->code) {
    case TL_NOT_FOUND: return MISSING;
    case TL_ALREADY_EXISTS: return EXISTS;
    case TL_DATA_LOSS: return DAMAGED;
    case TL_PERMISSION_DENIED: return DENIED;
    case TL_ABORTED:
    case TL_DEADLINE_EXCEEDED:
    case TL_UNAVAILABLE: return UNAVAILABLE;
    case TL_RESOURCE_EXHAUSTED: return EXHAUSTED;
    default:
        if (err->os_error == ENOENT) return MISSING;
        return starts_with(err->message, "In the option ") ? MISUSED : FAILED;
    }
}

int status_of_reported(const tl_report *error)
{
    for (tl_code code = TL_CANCELLED; code <= TL_DATA_LOSS; code++)
        if (strcmp(tl_code_name(code), text_in(error, "code")) == 0)
            return status_of(&(tl_error){.code = code});
    return FAILED;
}

/* The option whose JSON name, in quotes, starts the text. */
static const option *option_quoted(const command *c, const char *text)
{
    const option *o;
    for (int i = 0; *text == '"' && (o = option_at(c, i)); i++) {
        size_t at = 0;
        while (o->name[at] && text[1 + at] == (o->name[at] == '-' ? '_' : o->name[at])) at++;
        if (!o->name[at] && text[1 + at] == '"' && !o->is_own) return o;
    }
    return NULL;
}

/* Arrays and attributes can have the names of options, so only the words before one tell. */
void spell_options(const command *c, char *message)
{
    static const char *const leads[] = {"Use ", "option ", "with "};
    for (char *at = message; (at = strchr(at, '"')); at++) {
        const option *o = option_quoted(c, at);
        for (size_t i = 0; o && i < sizeof leads / sizeof *leads; i++) {
            const size_t length = strlen(leads[i]);
            if ((size_t)(at - message) < length || !starts_with(at - length, leads[i])) continue;
            at[0] = at[1] = '-';
            for (size_t k = 0; o->name[k]; k++) at[2 + k] = o->name[k];
            break;
        }
    }
}

/* If the path does not exist, finds a neighbour with nearly its name. */
static bool guess_path(const char *path, phrase *out)
{
    struct stat status;
    if (stat(path, &status) == 0 || errno != ENOENT || strlen(path) >= sizeof out->text / 2)
        return false;
    phrase typed, folder;
    char *end = stpcpy(typed.text, path);
    while (end > typed.text && end[-1] == '/') *--end = '\0';
    const char *slash = strrchr(typed.text, '/'), *name = slash ? slash + 1 : typed.text;
    const int length = (int)(name - typed.text);
    snprintf(folder.text, sizeof folder.text, "%.*s.", length, path);
    DIR *entries = opendir(folder.text);
    if (!entries) return false;
    guess g = {name, (int)strlen(name)};
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (*entry->d_name != '.') offer(&g, entry->d_name, (int)strlen(entry->d_name));
    closedir(entries);
    snprintf(out->text, sizeof out->text, "%.*s%s", length, path, g.best);
    return *g.best;
}

/* The commonest mistake is a wrong path. To a caller of the library that is a matter of drivers. */
static void explain_absence(const call *c, const tl_error *err, tl_error *out)
{
    static const char start[] = "Failed to detect format for ", end[] = ": there is no array there";
    const char *from = strstr(err->message, start), *to = from ? strstr(from, end) : NULL;
    if (!to) return;
    from += strlen(start);
    if (strpbrk(c->operands[0], "*[") && !strchr(c->operands[0], '{') && !value_of(c, "concat") &&
        takes_option(c->command, "concat")) {
        snprintf(out->message, sizeof out->message,
                 "There is no array or group at %.*s. To join the files of a pattern, use --concat",
                 (int)(to - from), from);
        return;
    }
    phrase better;
    bool has_guess = guess_path(c->operands[0], &better);
    if (!has_guess && c->command->of_two == tl_diff_async)
        has_guess = guess_path(c->operands[1], &better);
    snprintf(out->message, sizeof out->message, "There is no array or group at %.*s%s%.400s%s",
             (int)(to - from), from, has_guess ? ". Did you mean '" : "",
             has_guess ? better.text : "", has_guess ? "'?" : "");
}

void print_warning(const call *c, const char *sentence)
{
    char *copy = strdup(sentence);
    if (copy) spell_options(c->command, copy);
    say(stderr, "tensorlith: warning: %s\n", copy ? copy : sentence);
    free(copy);
}

static void print_as_json(const tl_error *err)
{
    char text[6 * sizeof err->message + 3] = "";
    FILE *quoted = fmemopen(text, sizeof text, "w");
    if (!quoted) return;
    put_quoted(quoted, err->message);
    fclose(quoted);
    printf("{\"error\":{\"code\":\"%s\",\"message\":", tl_code_name(err->code));
    put_escaped(stdout, text, AS_JSON);
    puts("}}");
}

int complain(const call *c, const tl_error *err)
{
    if (output_failure() == EPIPE && c->has_streamed) return SIGNALLED + SIGPIPE;
    tl_error shown = *err;
    static const char detecting[] = "Error opening \"auto\" driver: ";
    if (starts_with(err->message, detecting))
        snprintf(shown.message, sizeof shown.message, "%s", err->message + strlen(detecting));
    explain_absence(c, err, &shown);
    spell_options(c->command, shown.message);
    say(stderr, "tensorlith: %s\n", shown.message);
    if (c->json && !c->has_streamed) print_as_json(&shown);
    return status_of(err);
}
