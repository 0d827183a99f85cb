/* Completions for shells. */
#include "cli.h"

/* Text inside single quotes. Each of the `special` characters gets a backslash. */
static void put_in_quotes(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'') fputs("'\\'", stdout);
        if (*text != '\'' && strchr(special, *text)) putchar('\\');
        putchar(*text);
    }
}

static bool takes_command(const command *c)
{
    return c->run == run_help;
}

/* What may stand first after the command, if that is no path. */
static void put_operand_choices(const command *c)
{
    if (c->choices) fputs(c->choices, stdout);
    for (const command *other = commands; takes_command(c) && other->name; other++)
        printf("%s ", other->name);
}

static void put_bash_command(const command *c)
{
    const option *o;
    printf("    %s)\n        options='", c->name);
    for (int i = 0; (o = option_at(c, i)); i++) printf("--%s ", o->name);
    fputs("'\n", stdout);
    if (c->run) {
        fputs("        paths= choices='", stdout);
        put_operand_choices(c);
        fputs("'\n", stdout);
    }
    puts("        case $previous in");
    for (int i = 0; (o = option_at(c, i)); i++) {
        if (o->kind == FLAG || o->kind == PATH) continue;
        printf("        --%s", o->name);
        if (o->letter) printf("|-%c", o->letter);
        printf(") paths= choices='%s' ;;\n", o->choices ? o->choices : "");
    }
    puts("        esac ;;");
}

/* Bash splits `--format=n5` into three words. */
static void put_bash(void)
{
    puts("_tensorlith() {\n"
         "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]}\n"
         "    local options= choices= paths=yes\n"
         "    [[ $word == = ]] && word=\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n"
         "    ((COMP_CWORD > 1)) && case ${COMP_WORDS[1]} in");
    for (const command *c = commands; c->name; c++) put_bash_command(c);
    fputs("    esac\n    ((COMP_CWORD > 1)) || paths= options='--help --version' choices='",
          stdout);
    for (const command *c = commands; c->name; c++) printf("%s ", c->name);
    puts("'\n"
         "    [[ $word == -* ]] && paths= choices=$options\n"
         "    COMPREPLY=($(compgen -W \"$choices\" -- \"$word\"))\n"
         "    [[ $paths ]] && compopt -o default 2>/dev/null\n"
         "    return 0\n"
         "}\n"
         "complete -F _tensorlith tensorlith");
}

static void put_zsh_option(const option *o, const char *prefix, const char *name, const char *joint)
{
    printf("        '%s%s%s[", prefix, name, o->kind == FLAG ? "" : joint);
    put_in_quotes(o->help, "[]:\\");
    fputs("]", stdout);
    if (o->kind != FLAG) {
        putchar(':');
        put_in_quotes(o->value, ":");
        if (o->choices)
            printf(":(%s)", o->choices);
        else
            fputs(o->kind == PATH ? ":_files" : ": ", stdout);
    }
    puts("' \\");
}

static void put_zsh(void)
{
    puts("#compdef tensorlith\n_tensorlith() {\n    local -a subcommands=(");
    for (const command *c = commands; c->name; c++) {
        printf("        '%s:", c->name);
        put_in_quotes(c->summary, "");
        puts("'");
    }
    puts("    )\n"
         "    if ((CURRENT == 2)); then _describe command subcommands; return; fi\n"
         "    shift words\n"
         "    ((CURRENT--))\n"
         "    case $words[1] in");
    for (const command *c = commands; c->name; c++) {
        const option *o;
        printf("    %s) _arguments -S \\\n", c->name);
        for (int i = 0; (o = option_at(c, i)); i++) {
            put_zsh_option(o, "--", o->name, "=");
            if (o->letter) put_zsh_option(o, "-", (char[]){o->letter, 0}, "+");
        }
        fputs(c->run ? "        '::operand:(" : "        '*:array:_files", stdout);
        put_operand_choices(c);
        puts(c->run ? ")' ;;" : "' ;;");
    }
    puts("    esac\n}\n"
         "if [[ $funcstack[1] == _tensorlith ]]; then _tensorlith \"$@\"; "
         "else compdef _tensorlith tensorlith; fi");
}

static void put_fish_command(const command *c)
{
    printf("complete -c tensorlith -n __fish_use_subcommand -f -a %s -d '", c->name);
    put_in_quotes(c->summary, "\\");
    puts("'");
    const option *o;
    for (int i = 0; (o = option_at(c, i)); i++) {
        printf("complete -c tensorlith -n '__tensorlith_in %s' -l %s", c->name, o->name);
        if (o->letter) printf(" -s %c", o->letter);
        if (o->kind != FLAG) fputs(o->kind == PATH ? " -r" : " -x", stdout);
        if (o->choices) printf(" -a '%s'", o->choices);
        fputs(" -d '", stdout);
        put_in_quotes(o->help, "\\");
        puts("'");
    }
    if (!c->run) return;
    printf("complete -c tensorlith -n '__tensorlith_in %s' -f -a '", c->name);
    put_operand_choices(c);
    puts("'");
}

static void put_fish(void)
{
    puts("function __tensorlith_in\n"
         "    set -l words (commandline -opc)\n"
         "    test \"$words[2]\" = $argv[1]\n"
         "end\n"
         "complete -c tensorlith -n __fish_use_subcommand -l version -d 'Show the version'");
    for (const command *c = commands; c->name; c++) put_fish_command(c);
}

int run_completion(const call *c)
{
    const char *shell = c->operands[0];
    if (!check_choice(c->command, "shell", shell, c->command->choices)) return MISUSED;
    (strcmp(shell, "bash") == 0 ? put_bash : strcmp(shell, "zsh") == 0 ? put_zsh : put_fish)();
    return 0;
}
