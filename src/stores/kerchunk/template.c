/* Renders templates by recursive descent. Values are JSON's numbers and strings. */
#include "stores/kerchunk/template.h"

#include <stdlib.h>

#include "compress/compress.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

enum { MAX_DEPTH = 32, MAX_ARGUMENTS = 32, VALUE_COST = 32 };

typedef struct renderer {
    tl_template_scope *scope;
    tl_arena *arena;
    const tl_json *variables;
    bool is_called; /* A template that is called sees only its arguments. */
    const char *text, *at;
    int depth;
} renderer;

static tl_code render(renderer *r, const char **out, tl_error *err);
static tl_code evaluate(renderer *r, int precedence, const tl_json **out, tl_error *err);

static tl_code fail(const renderer *r, const char *reason, tl_error *err)
{
    return tl_undecodable(err, "Cannot render the template %s: %s",
                          tl_json_show(tl_json_string(r->arena, r->text)).text, reason);
}

static tl_code unsupported(const renderer *r, tl_error *err)
{
    return fail(r, "only names, calls and arithmetic on integers are supported", err);
}

static tl_code spend(const renderer *r, size_t bytes, tl_error *err)
{
    r->scope->spent += (int64_t)bytes + VALUE_COST;
    return tl_limit_check(TL_LIMIT_METADATA_BYTES, r->scope->spent, "The rendered templates", err);
}

static bool take(renderer *r, const char *token)
{
    r->at += strspn(r->at, " \t\n");
    if (!tl_starts_with(r->at, token)) return false;
    r->at += strlen(token);
    return true;
}

/* NULL if no such character comes next. */
static const tl_json *take_run(renderer *r, const char *characters, tl_json_kind kind)
{
    take(r, "");
    const size_t length = strspn(r->at, characters);
    r->at += length;
    return length ? tl_json_scalar(r->arena, kind, r->at - length, length) : NULL;
}

static tl_code call(renderer *r, const tl_json **value, tl_error *err)
{
    tl_json *arguments = tl_json_object(r->arena);
    for (int count = 0; !take(r, ")"); count++) {
        const tl_json *name = take_run(r, NAME_CHARACTERS, TL_JSON_STRING), *argument;
        if (!name || !take(r, "=") || count == MAX_ARGUMENTS) return unsupported(r, err);
        TL_TRY(evaluate(r, 0, &argument, err));
        tl_json_append(r->arena, arguments, name, argument);
        take(r, ",");
    }
    renderer called = *r;
    const char *text;
    called.variables = arguments;
    called.is_called = true;
    called.text = (*value)->text;
    TL_TRY(render(&called, &text, err));
    *value = tl_json_string(r->arena, text);
    return TL_OK;
}

static tl_code take_operand(renderer *r, const tl_json **out, tl_error *err)
{
    if (take(r, "(")) {
        TL_TRY(evaluate(r, 0, out, err));
        return take(r, ")") ? TL_OK : unsupported(r, err);
    }
    if (take(r, "'") || take(r, "\"")) {
        const char *end = strchr(r->at, r->at[-1]);
        if (!end || memchr(r->at, '\\', (size_t)(end - r->at))) return unsupported(r, err);
        *out = tl_json_scalar(r->arena, TL_JSON_STRING, r->at, (size_t)(end - r->at));
        r->at = end + 1;
        return TL_OK;
    }
    if ((*out = take_run(r, DIGITS, TL_JSON_NUMBER))) return TL_OK;
    const tl_json *name = take_run(r, NAME_CHARACTERS, TL_JSON_STRING);
    if (!name) return unsupported(r, err);
    *out = tl_json_get(r->variables, name->text);
    if (!*out && !r->is_called) *out = tl_json_lookup(&r->scope->templates, name);
    if (!tl_json_str(*out) && !tl_json_is(*out, TL_JSON_NUMBER))
        return fail(r, tl_arena_printf(r->arena, "%.40s is not defined", name->text), err);
    return take(r, "(") ? call(r, out, err) : TL_OK;
}

/* Division rounds down, as in Python. */
static bool apply(char operation, int64_t a, int64_t b, int64_t *out)
{
    if (operation == '+') return tl_add(a, b, out);
    if (operation == '-') return !__builtin_sub_overflow(a, b, out);
    if (operation == '*') return tl_mul(a, b, out);
    if (b <= 0) return false;
    *out = operation == '/' ? tl_floor_div(a, b) : a % b + (a % b < 0 ? b : 0);
    return true;
}

/* Precedence 0 is a sum, 1 a product and 2 an operand. */
static tl_code evaluate(renderer *r, int precedence, const tl_json **out, tl_error *err)
{
    if (precedence == 2) {
        if (++r->depth > MAX_DEPTH) return fail(r, "it nests too deeply", err);
        TL_TRY(take_operand(r, out, err));
        r->depth--;
        return *out ? spend(r, 0, err) : tl_no_memory(err);
    }
    TL_TRY(evaluate(r, precedence + 1, out, err));
    while (precedence ? take(r, "*") || take(r, "//") || take(r, "%")
                      : take(r, "+") || take(r, "-")) {
        const char operation = r->at[-1];
        const tl_json *right;
        int64_t a, b;
        TL_TRY(evaluate(r, precedence + 1, &right, err));
        if (!tl_json_to_int(*out, &a) || !tl_json_to_int(right, &b)) return unsupported(r, err);
        if (!apply(operation, a, b, &a)) return fail(r, "a number is out of range", err);
        if (!(*out = tl_json_int(r->arena, a))) return tl_no_memory(err);
    }
    return TL_OK;
}

static tl_code render_into(renderer *r, tl_builder *out, tl_error *err)
{
    TL_TRY(spend(r, strlen(r->text), err));
    if (strstr(r->text, "{%")) return unsupported(r, err);
    for (const char *open; (open = strstr(r->at, "{{"));) {
        const tl_json *value;
        tl_builder_add(out, r->at, (size_t)(open - r->at));
        r->at = open + 2;
        TL_TRY(evaluate(r, 0, &value, err));
        if (!take(r, "}}")) return unsupported(r, err);
        TL_TRY(spend(r, value->length, err));
        tl_builder_put(out, value->text);
    }
    tl_builder_put(out, r->at);
    return TL_OK;
}

static tl_code render(renderer *r, const char **out, tl_error *err)
{
    tl_builder text = {0};
    r->at = r->text;
    const tl_code rc = render_into(r, &text, err);
    *out = tl_builder_keep(&text, r->arena);
    return tl_arena_check(r->arena, rc, err);
}

tl_code tl_template_render(tl_template_scope *scope, tl_arena *arena, const char *text,
                           const char **out, tl_error *err)
{
    return render(
        &(renderer){.scope = scope, .arena = arena, .variables = scope->variables, .text = text},
        out, err);
}
