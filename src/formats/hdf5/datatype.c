/* Parses datatypes and dataspaces, and maps the types to tensorlith's as h5py does to NumPy's. */
#include "formats/hdf5/datatype.h"

#include <inttypes.h>

#include "formats/attributes.h"
#include "kernel/walk.h"
#include "platform/bytes.h"

enum { DEEPEST_TYPE = 16, VAX_ORDER = 0x40, NULL_PADDED = 1, SPACE_PADDED = 2 };

typedef struct parser {
    tl_hdf5_reader *r;
    tl_hdf5_cursor *c;
    int depth, version;
    int64_t bits; /* The flags of the type's class. */
    tl_hdf5_type *type;
} parser;

static tl_code parse(tl_hdf5_reader *r, tl_hdf5_cursor *c, int depth, const tl_hdf5_type **out);

static tl_code impossible(const parser *p)
{
    return tl_hdf5_damaged(p->r, "a datatype is impossible or cut short");
}

static tl_code parse_inner(const parser *p, const tl_hdf5_type **out)
{
    return parse(p->r, p->c, p->depth + 1, out);
}

/* A type that cannot be made is one that is lacking. */
static tl_code note_made(tl_hdf5_type *type, tl_code code, const char *lack)
{
    if (code) type->dtype = NULL;
    type->lack = lack;
    return code == TL_RESOURCE_EXHAUSTED ? code : TL_OK;
}

static const tl_dtype *number_type(const parser *p, const char *kind)
{
    return tl_dtype_find(tl_arena_printf(p->r->arena, "%s%" PRId64, kind, 8 * p->type->size));
}

static tl_code parse_integer(const parser *p)
{
    tl_hdf5_type *t = p->type;
    t->order.big_endian = p->bits & 1;
    t->bit_offset = (int)tl_hdf5_number(p->c, 2);
    t->precision = (int)tl_hdf5_number(p->c, 2);
    if (!t->precision || t->bit_offset + t->precision > 8 * t->size) return impossible(p);
    t->dtype = number_type(p, t->kind == TL_HDF5_INTEGER && (p->bits & 8) ? "int" : "uint");
    t->lack = "integers of an unusual size";
    t->is_exact = t->precision == 8 * t->size;
    return TL_OK;
}

static void parse_float(const parser *p)
{
    static const struct {
        const char *name;
        int exponent, mantissa;
    } known[] = {{"float32", 8, 23}, {"float64", 11, 52}, {"float16", 5, 10}, {"bfloat16", 8, 7}};
    tl_hdf5_type *t = p->type;
    const int64_t offset = tl_hdf5_number(p->c, 2), precision = tl_hdf5_number(p->c, 2);
    const int exponent_at = tl_hdf5_byte(p->c), exponent = tl_hdf5_byte(p->c),
              mantissa_at = tl_hdf5_byte(p->c), mantissa = tl_hdf5_byte(p->c);
    const int64_t bias = tl_hdf5_number(p->c, 4);
    const bool is_ieee = !offset && precision == 8 * t->size && !mantissa_at &&
                         exponent_at == mantissa && 1 + exponent + mantissa == precision &&
                         (p->bits >> 8 & 0xff) == precision - 1 && (p->bits >> 4 & 3) == 2 &&
                         !(p->bits & VAX_ORDER);
    t->order.big_endian = p->bits & 1;
    t->lack = "floats of an unusual format, such as long double";
    for (size_t i = 0; is_ieee && i < TL_COUNT(known); i++)
        if (exponent == known[i].exponent && mantissa == known[i].mantissa &&
            bias == (1 << (exponent - 1)) - 1)
            t->dtype = tl_dtype_find(known[i].name);
}

static tl_code make_sized(const parser *p, char letter)
{
    tl_hdf5_type *t = p->type;
    return note_made(t, tl_dtype_sized(letter, t->size, &t->dtype, p->r->err), "huge elements");
}

/* h5py tags the bytes of NumPy's times and strings with their type. */
static tl_code parse_opaque(const parser *p)
{
    static const char numpy[] = "NUMPY:";
    tl_hdf5_type *t = p->type;
    const tl_hdf5_cursor bytes = tl_hdf5_take(p->c, p->bits & 0xff);
    const char *tag = tl_arena_text(p->r->arena, bytes.at, (size_t)bytes.left);
    if (!tl_starts_with(tag, numpy) || strlen(tag) <= sizeof numpy) return make_sized(p, 'V');
    TL_TRY(note_made(t, tl_dtype_of_code(tag + sizeof numpy, &t->dtype, p->r->err), NULL));
    if (!t->dtype || t->dtype->size != t->size || tl_dtype_is_text(t->dtype))
        return make_sized(p, 'V');
    t->order.big_endian = tag[sizeof numpy - 1] == '>';
    return TL_OK;
}

/* Makes `t` an array of `base`. An array of arrays becomes one with the dimensions of both. */
static tl_code make_array(const parser *p, tl_hdf5_type *t, int rank, const int64_t *shape,
                          const tl_hdf5_type *base)
{
    int64_t *all;
    if (rank + base->rank > TL_MAX_RANK || !tl_product(rank, shape, 1) ||
        tl_product(rank, shape, base->size) > UINT32_MAX)
        return impossible(p);
    TL_TRY(tl_hdf5_allocate(p->r, rank + base->rank, sizeof *all, (void *)&all));
    for (int d = 0; d < rank + base->rank; d++)
        all[d] = d < rank ? shape[d] : base->shape[d - rank];
    *t = (tl_hdf5_type){.kind = TL_HDF5_ARRAY,
                        .size = tl_product(rank, shape, base->size),
                        .dtype = base->dtype,
                        .lack = base->lack,
                        .order = base->order,
                        .is_exact = base->is_exact,
                        .base = base->rank ? base->base : base,
                        .rank = rank + base->rank,
                        .shape = all};
    return TL_OK;
}

static tl_code parse_array(const parser *p)
{
    int64_t shape[TL_MAX_RANK];
    const int64_t size = p->type->size;
    const int rank = tl_hdf5_byte(p->c);
    const tl_hdf5_type *base;
    if (!rank || rank > TL_MAX_RANK) return impossible(p);
    if (p->version < 3) tl_hdf5_take(p->c, 3);
    for (int d = 0; d < rank; d++) shape[d] = tl_hdf5_number(p->c, 4);
    if (p->version < 3) tl_hdf5_take(p->c, 4 * (int64_t)rank);
    TL_TRY(parse_inner(p, &base));
    TL_TRY(make_array(p, p->type, rank, shape, base));
    return p->type->size == size ? TL_OK : impossible(p);
}

/* In version 1 a member has dimensions of its own. */
static tl_code parse_member(const parser *p, tl_hdf5_member *member)
{
    int64_t shape[4];
    member->name = tl_hdf5_text(p->c, p->version < 3);
    member->offset = tl_hdf5_number(p->c, p->version < 3 ? 4 : tl_hdf5_width_of(p->type->size));
    const int rank = p->version == 1 ? tl_hdf5_byte(p->c) : 0;
    if (p->version == 1) tl_hdf5_take(p->c, 11);
    for (int d = 0; p->version == 1 && d < 4; d++) shape[d] = tl_hdf5_number(p->c, 4);
    if (rank > 4) return impossible(p);
    TL_TRY(parse_inner(p, &member->type));
    if (rank) {
        tl_hdf5_type *array;
        TL_TRY(tl_hdf5_allocate(p->r, 1, sizeof *array, (void *)&array));
        TL_TRY(make_array(p, array, rank, shape, member->type));
        member->type = array;
    }
    return member->offset + member->type->size > p->type->size ? impossible(p) : TL_OK;
}

/* Makes the type a complex number, if it is two of `part` and there is one of those. */
static bool make_complex(const parser *p, const tl_hdf5_type *part)
{
    tl_hdf5_type *t = p->type;
    if (part->kind != TL_HDF5_FLOAT || !part->dtype || part->size < 4 || t->size != 2 * part->size)
        return false;
    t->kind = TL_HDF5_COMPLEX;
    t->dtype = number_type(p, "complex");
    t->order = part->order;
    return true;
}

/* h5py stores a complex number as the members "r" and "i". */
static bool is_pair(const tl_hdf5_type *t)
{
    const tl_hdf5_member *m = t->members;
    return t->count == 2 && tl_streq(m[0].name, "r") && tl_streq(m[1].name, "i") && !m[0].offset &&
           m[1].offset == m[0].type->size && m[1].type->kind == m[0].type->kind &&
           m[1].type->dtype == m[0].type->dtype &&
           m[1].type->order.big_endian == m[0].type->order.big_endian;
}

/* The struct has the members in their order, without padding. */
static tl_code make_struct(const parser *p)
{
    tl_hdf5_type *t = p->type;
    tl_field *fields;
    tl_byte_order *orders;
    TL_TRY(tl_hdf5_allocate(p->r, t->count, sizeof *fields, (void *)&fields));
    TL_TRY(tl_hdf5_allocate(p->r, t->count, sizeof *orders, (void *)&orders));
    int64_t end = 0;
    for (int i = 0; i < t->count; i++) {
        const tl_hdf5_type *of = t->members[i].type;
        if (!of->dtype || tl_dtype_is_text(of->dtype)) {
            t->lack = of->dtype ? "compounds with variable-length strings" : of->lack;
            return TL_OK;
        }
        fields[i] = (tl_field){
            .name = t->members[i].name, .dtype = of->dtype, .rank = of->rank, .shape = of->shape};
        orders[i] = of->order;
        t->order.big_endian |= of->order.big_endian;
        t->is_exact &= of->is_exact && t->members[i].offset == end;
        end += of->size;
    }
    if (end > t->size) return impossible(p);
    t->is_exact &= end == t->size;
    t->order.fields = t->order.big_endian ? orders : NULL;
    return note_made(t, tl_dtype_struct(fields, (size_t)t->count, &t->dtype, p->r->err),
                     "a compound that is huge or empty, or repeats a name");
}

static tl_code parse_compound(const parser *p)
{
    tl_hdf5_type *t = p->type;
    tl_hdf5_member *members;
    t->count = (int)(p->bits & 0xffff);
    if (t->count > p->c->left) return impossible(p);
    TL_TRY(tl_hdf5_allocate(p->r, t->count, sizeof *members, (void *)&members));
    for (int i = 0; i < t->count; i++) TL_TRY(parse_member(p, &members[i]));
    t->members = members;
    return is_pair(t) && make_complex(p, members->type) ? TL_OK : make_struct(p);
}

/* h5py stores a bool as an enum of FALSE and TRUE. */
static tl_code parse_enum(const parser *p)
{
    tl_arena *arena = p->r->arena;
    tl_hdf5_type *t = p->type;
    const int64_t count = p->bits & 0xffff;
    TL_TRY(parse_inner(p, &t->base));
    if (t->base->kind != TL_HDF5_INTEGER || t->base->size != t->size) return impossible(p);
    tl_hdf5_cursor names = *p->c;
    for (int64_t i = 0; i < count; i++) tl_hdf5_text(p->c, p->version < 3);
    const tl_hdf5_cursor values = tl_hdf5_take(p->c, count * t->size);
    if (values.overran) return impossible(p);
    t->dtype = t->base->dtype;
    t->lack = t->base->lack;
    t->order = t->base->order;
    t->is_exact = t->base->is_exact;
    tl_json *object = tl_json_object(arena);
    TL_TRY(tl_hdf5_charge(p->r, count * 128));
    for (int64_t i = 0; t->dtype && i < count; i++) {
        char value[TL_MAX_SCALAR];
        tl_hdf5_convert(t->base, value, values.at + i * t->size);
        tl_json_append(arena, object, tl_json_string(arena, tl_hdf5_text(&names, p->version < 3)),
                       tl_attribute_number(arena, t->dtype, value));
    }
    const bool is_bool = t->size == 1 && count == 2 && t->is_exact &&
                         tl_json_equal(object, tl_json_literal(arena, "{\"FALSE\":0,\"TRUE\":1}"));
    if (is_bool) t->dtype = tl_dtype_find("bool");
    t->names = is_bool ? NULL : object;
    return TL_OK;
}

static tl_code parse_class(const parser *p)
{
    tl_hdf5_type *t = p->type;
    const tl_hdf5_type *part;
    switch (t->kind) {
    case TL_HDF5_INTEGER:
    case TL_HDF5_BIT_FIELD: return parse_integer(p);
    case TL_HDF5_FLOAT: parse_float(p); return TL_OK;
    case TL_HDF5_TIME:
        tl_hdf5_take(p->c, 2);
        t->lack = "HDF5's own type for times";
        return TL_OK;
    case TL_HDF5_STRING:
        t->is_space_padded = (p->bits & 15) == SPACE_PADDED;
        t->is_exact = (p->bits & 15) == NULL_PADDED || (t->size == 1 && !t->is_space_padded);
        return make_sized(p, 'S');
    case TL_HDF5_OPAQUE: return parse_opaque(p);
    case TL_HDF5_COMPOUND: return parse_compound(p);
    case TL_HDF5_REFERENCE: t->lack = "references to objects or regions"; return TL_OK;
    case TL_HDF5_ENUM: return parse_enum(p);
    case TL_HDF5_VARIABLE_LENGTH:
        t->dtype = p->bits & 15 ? tl_dtype_find("ustring") : NULL;
        t->lack = "variable-length sequences";
        t->is_exact = false;
        return t->size == 8 + p->r->file->address_size ? parse_inner(p, &t->base) : impossible(p);
    case TL_HDF5_ARRAY: return parse_array(p);
    case TL_HDF5_COMPLEX:
        TL_TRY(parse_inner(p, &part));
        if (p->bits != 1 || !make_complex(p, part)) t->lack = "complex numbers of an unusual form";
        return TL_OK;
    }
    return impossible(p);
}

static tl_code parse(tl_hdf5_reader *r, tl_hdf5_cursor *c, int depth, const tl_hdf5_type **out)
{
    parser p = {.r = r, .c = c, .depth = depth};
    TL_TRY(tl_hdf5_allocate(r, 1, sizeof *p.type, (void *)&p.type));
    *out = p.type;
    const int first = tl_hdf5_byte(c);
    p.version = first >> 4;
    p.bits = tl_hdf5_number(c, 3);
    *p.type = (tl_hdf5_type){
        .kind = (tl_hdf5_class)(first & 15), .size = tl_hdf5_number(c, 4), .is_exact = true};
    if (!p.version || !p.type->size) return impossible(&p);
    if (p.version > 5 || (first & 15) > TL_HDF5_COMPLEX || depth > DEEPEST_TYPE)
        return tl_hdf5_unsupported(r, "a datatype that is unknown, or nested too deeply");
    TL_TRY(tl_arena_check(r->arena, parse_class(&p), r->err));
    return c->overran ? impossible(&p) : TL_OK;
}

tl_code tl_hdf5_type_parse(tl_hdf5_reader *r, tl_hdf5_cursor *c, const tl_hdf5_type **out)
{
    return parse(r, c, 0, out);
}

/* ---- Elements ---- */

static void convert_integer(const tl_hdf5_type *type, char *to, const char *from)
{
    uint64_t bits = 0;
    for (int64_t i = 0; i < type->size; i++)
        bits = bits << 8 | (unsigned char)from[type->order.big_endian ? i : type->size - 1 - i];
    const uint64_t sign = (uint64_t)1 << (type->precision - 1);
    bits = bits >> type->bit_offset & (sign | (sign - 1));
    if (type->dtype->kind == TL_KIND_INT) bits = (bits ^ sign) - sign;
    memcpy(to, &bits, (size_t)type->size);
}

static void convert_string(const tl_hdf5_type *type, char *to, const char *from)
{
    const size_t size = (size_t)type->size;
    size_t length = type->is_space_padded ? size : strnlen(from, size);
    while (type->is_space_padded && length && from[length - 1] == ' ') length--;
    memset(tl_put_bytes(to, from, length), 0, size - length);
}

void tl_hdf5_convert(const tl_hdf5_type *type, char *to, const char *from)
{
    const tl_dtype *dtype = type->dtype;
    if (type->kind == TL_HDF5_ARRAY) {
        for (int64_t i = 0; i < type->size / type->base->size; i++)
            tl_hdf5_convert(type->base, to + i * dtype->size, from + i * type->base->size);
    } else if (type->kind == TL_HDF5_COMPOUND) {
        for (int i = 0; i < type->count; i++)
            tl_hdf5_convert(type->members[i].type, to + dtype->fields[i].offset,
                            from + type->members[i].offset);
    } else if (type->is_exact) {
        const tl_element_op op = tl_op_store_in(dtype, type->order);
        if (op.run) op.run(&op, to, from, (tl_line){.count = 1});
        if (!op.run) memcpy(to, from, (size_t)type->size);
    } else if (type->kind == TL_HDF5_STRING) {
        convert_string(type, to, from);
    } else {
        convert_integer(type->base ? type->base : type, to, from);
    }
}

/* ---- Dataspaces ---- */

tl_code tl_hdf5_space_parse(const tl_hdf5_reader *r, tl_hdf5_cursor c, tl_hdf5_space *out)
{
    const int version = tl_hdf5_byte(&c);
    out->rank = tl_hdf5_byte(&c);
    const bool has_limits = tl_hdf5_byte(&c) & 1;
    out->is_null = tl_hdf5_byte(&c) == 2 && version == 2;
    if (version == 1) tl_hdf5_take(&c, 4);
    bool is_possible = version >= 1 && version <= 2 && out->rank <= TL_MAX_RANK;
    for (int d = 0; is_possible && d < out->rank; d++)
        out->shape[d] = out->most[d] = tl_hdf5_length(&c);
    for (int d = 0; is_possible && d < out->rank; d++) {
        if (has_limits) out->most[d] = tl_hdf5_optional(&c, c.file->length_size);
        is_possible =
            out->shape[d] < TL_HDF5_HUGE && (out->most[d] < 0 || out->most[d] >= out->shape[d]);
    }
    if (out->is_null) *out = (tl_hdf5_space){.rank = 1, .is_null = true};
    return is_possible && !c.overran ? TL_OK : tl_hdf5_damaged(r, "a dataspace is impossible");
}
