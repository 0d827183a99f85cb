/* Reads and writes the header of a .npy file. Nothing in it is ever evaluated. */
#include "formats/npy/npy.h"
#include "formats/zarr/zarr.h"

enum { DEEPEST = 32, ALIGNMENT = 64 };
#define LONGEST_HEADER (16 * TL_MIB)

typedef struct parser {
    tl_arena *arena;
    const char *at; /* In terminated text. */
    bool is_utf8;   /* Otherwise Latin-1. */
} parser;

static bool take(parser *p, const char *token)
{
    p->at += strspn(p->at, " \t\r\n");
    if (!tl_starts_with(p->at, token)) return false;
    p->at += strlen(token);
    return true;
}

static void put_character(tl_builder *text, uint32_t c)
{
    char bytes[4];
    tl_builder_add(text, bytes, tl_utf8_put(bytes, c));
}

/* Takes the escapes that Python's repr() or JSON writes. */
static bool parse_escape(parser *p, tl_builder *text)
{
    static const char letters[] = "\\'\"nrtbf", meanings[] = "\\'\"\n\r\t\b\f";
    const char letter = *p->at++, *simple = letter ? strchr(letters, letter) : NULL;
    uint32_t c = simple ? (uint32_t)meanings[simple - letters] : 0;
    for (int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0; digits--;) {
        const int digit = tl_hex_digit(*p->at++);
        if (digit < 0) return false;
        c = c << 4 | (uint32_t)digit;
    }
    if (!c || c > 0x10ffff) return false;
    put_character(text, c);
    return true;
}

static const tl_json *parse_string(parser *p, char quote)
{
    tl_builder text = {0};
    bool valid = true;
    for (char c; valid && (c = *p->at++) != quote;) {
        if (!c || c == '\\')
            valid = c && parse_escape(p, &text);
        else if (p->is_utf8)
            tl_builder_add(&text, &c, 1);
        else
            put_character(&text, (unsigned char)c);
    }
    const char *kept = tl_builder_keep(&text, p->arena);
    return valid ? tl_json_string(p->arena, kept) : NULL;
}

static const tl_json *parse_number(parser *p)
{
    const char *start = p->at;
    int64_t value = 0;
    for (; *p->at >= '0' && *p->at <= '9'; p->at++)
        if (!tl_affine(*p->at - '0', 10, value, &value)) return NULL;
    if (p->at == start) return NULL;
    take(p, "L"); /* Python 2 wrote this. */
    return tl_json_int(p->arena, value);
}

static const tl_json *parse_value(parser *p, int depth);

static const tl_json *parse_items(parser *p, const char *close, int depth)
{
    const bool is_dict = *close == '}';
    tl_json *items = is_dict ? tl_json_object(p->arena) : tl_json_array(p->arena);
    for (bool separated = true; !take(p, close); separated = take(p, ",")) {
        const tl_json *key = is_dict ? parse_value(p, depth) : NULL;
        if (!separated || (is_dict && !(tl_json_str(key) && take(p, ":")))) return NULL;
        const tl_json *value = parse_value(p, depth);
        if (!value) return NULL;
        tl_json_append(p->arena, items, key, value);
    }
    return items;
}

/* NULL for anything else than a literal. The parser must not be used after that. */
static const tl_json *parse_value(parser *p, int depth)
{
    if (depth > DEEPEST) return NULL;
    if (take(p, "{")) return parse_items(p, "}", depth + 1);
    if (take(p, "[")) return parse_items(p, "]", depth + 1);
    if (take(p, "(")) return parse_items(p, ")", depth + 1);
    if (take(p, "True")) return tl_json_bool(true);
    if (take(p, "False")) return tl_json_bool(false);
    take(p, "u");
    return take(p, "'") || take(p, "\"") ? parse_string(p, p->at[-1]) : parse_number(p);
}

tl_code tl_npy_read_header(tl_arena *arena, tl_object *file, const tl_json **out, int64_t *end,
                           tl_error *err)
{
    char start[12] = {0};
    TL_TRY(tl_object_read(file, 0, tl_min(file->size, sizeof start), start, err));
    if (memcmp(start, TL_NPY_MAGIC, TL_NPY_MAGIC_BYTES) != 0)
        return tl_undecodable(err, "It is not a .npy file");
    const int version = (unsigned char)start[TL_NPY_MAGIC_BYTES];
    if (version < 1 || version > 3)
        return tl_undecodable(err, "Version %d of the .npy format is not supported", version);
    const int64_t length = tl_load_le32(start + 8) & (version == 1 ? UINT16_MAX : UINT32_MAX);
    *end = (version == 1 ? 10 : 12) + length;
    if (*end > file->size) return tl_undecodable(err, "Its header is truncated");
    if (length > LONGEST_HEADER) return tl_undecodable(err, "Its header is over 16 MiB long");
    char *text = tl_arena_zeroed(arena, (size_t)length + 1);
    if (!text) return tl_no_memory(err);
    TL_TRY(tl_object_read(file, *end - length, length, text, err));
    parser p = {.arena = arena, .at = text, .is_utf8 = version == 3};
    *out = parse_value(&p, 0);
    if (tl_json_is(*out, TL_JSON_OBJECT) && take(&p, "") && !*p.at) return TL_OK;
    return tl_undecodable(err, "Its header is not a dictionary of Python literals");
}

static void put_tuple(tl_builder *text, const tl_json *numbers)
{
    tl_builder_put(text, "(");
    for (size_t i = 0; i < tl_json_count(numbers); i++)
        tl_builder_printf(text, "%s%s", i ? ", " : "", tl_json_at(numbers, i)->text);
    tl_builder_put(text, tl_json_count(numbers) == 1 ? ",)" : ")");
}

/* False if NumPy lacks the type, which Zarr v2 then spells by its name, or would pickle it. */
static bool put_descr(tl_builder *text, const tl_json *descr)
{
    const char *code = tl_json_str(descr);
    if (code) {
        tl_builder_printf(text, "'%s'", code);
        return strchr("<|", *code) && !tl_streq(code, "|O");
    }
    tl_builder_put(text, "[");
    for (size_t i = 0; i < tl_json_count(descr); i++) {
        const tl_json *field = tl_json_at(descr, i);
        tl_builder_put(text, i ? ", (" : "(");
        tl_json_print(text, tl_json_at(field, 0)); /* Python has JSON's escapes. */
        tl_builder_put(text, ", ");
        if (!put_descr(text, tl_json_at(field, 1))) return false;
        if (tl_json_at(field, 2)) {
            tl_builder_put(text, ", ");
            put_tuple(text, tl_json_at(field, 2));
        }
        tl_builder_put(text, ")");
    }
    tl_builder_put(text, "]");
    return true;
}

tl_code tl_npy_make_header(tl_arena *arena, const tl_dtype *dtype, int rank, const int64_t *shape,
                           tl_bytes *out, tl_error *err)
{
    tl_builder builder = {0};
    tl_builder_put(&builder, "{'descr': ");
    const bool fits = put_descr(&builder, tl_zarr2_type_to_json(arena, (tl_zarr_type){dtype}));
    tl_builder_put(&builder, ", 'fortran_order': False, 'shape': ");
    put_tuple(&builder, tl_json_ints(arena, rank, shape));
    tl_builder_put(&builder, ", }");
    const char *text = tl_builder_keep(&builder, arena);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (!fits)
        return tl_invalid(err, "A .npy file cannot hold %s: cast it to another type", dtype->name);

    /* The oldest version that will do, as NumPy chooses. */
    const int64_t length = (int64_t)strlen(text);
    char version = length + ALIGNMENT > UINT16_MAX ? 2 : 1;
    for (const char *c = text; *c; c++)
        if (*c & 0x80) version = 3;
    const int64_t start = version == 1 ? 10 : 12;
    const int64_t size = tl_ceil_div(start + length + 1, ALIGNMENT) * ALIGNMENT;
    char *header = tl_arena_zeroed(arena, (size_t)size);
    if (!header) return tl_no_memory(err);
    *stpcpy(header, TL_NPY_MAGIC) = version;
    tl_store_le32(header + 8, (uint32_t)(size - start));
    memset(stpcpy(header + start, text), ' ', (size_t)(size - start - length));
    header[size - 1] = '\n';
    *out = (tl_bytes){header, size};
    return TL_OK;
}
