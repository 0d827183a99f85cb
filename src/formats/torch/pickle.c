/* Pickle's stack machine, without the steps that would import or call. */
#include "formats/torch/pickle.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "compress/compress.h"

enum { NEWEST_PROTOCOL = 5, LONGEST_NAME = 512 };

typedef struct machine {
    tl_arena *arena;
    tl_cursor *cursor;
    tl_pickled stack, memo; /* Lists. The memo may have gaps. */
    tl_pickled *ids;
    tl_builder marks; /* The heights of the stack at which marks were set. */
    int64_t at;       /* Of the opcode in hand. */
} machine;

static tl_code damaged(const machine *m, const char *how, tl_error *err)
{
    return tl_fail(err, TL_DATA_LOSS, "The pickle is damaged at byte %" PRId64 ": %s", m->at, how);
}

static tl_code append(machine *m, tl_pickled *to, tl_pickled *const *items, size_t count,
                      tl_error *err)
{
    if (to->count + count > to->capacity) {
        const size_t capacity = 2 * to->count + count;
        tl_pickled **grown = (tl_pickled **)tl_arena_array(m->arena, capacity, sizeof(void *));
        if (!grown) return tl_no_memory(err);
        for (size_t i = 0; i < to->count; i++) grown[i] = to->items[i];
        to->items = grown;
        to->capacity = capacity;
    }
    for (size_t i = 0; i < count; i++) to->items[to->count++] = items[i];
    return TL_OK;
}

static tl_code push(machine *m, tl_pickled value, tl_error *err)
{
    tl_pickled *kept = tl_arena_array(m->arena, 1, sizeof *kept);
    if (!kept || m->arena->failed) return tl_no_memory(err);
    *kept = value;
    return append(m, &m->stack, &kept, 1, err);
}

/* The height of the stack at the last mark, below which no opcode reaches. */
static size_t floor_of(const machine *m)
{
    size_t height = 0;
    if (m->marks.length)
        memcpy(&height, m->marks.data + m->marks.length - sizeof height, sizeof height);
    return height;
}

/* Values that have been taken off the stack. They are valid until the next is pushed. */
typedef struct operands {
    tl_pickled **items;
    size_t count;
} operands;

enum { TO_MARK = -1 };

static tl_code pop(machine *m, int count, operands *out, tl_error *err)
{
    const size_t above = m->stack.count - floor_of(m);
    if (count == TO_MARK ? !m->marks.length : above < (size_t)count)
        return damaged(m, "an opcode lacks its operands", err);
    if (count == TO_MARK) m->marks.length -= sizeof(size_t);
    out->count = count == TO_MARK ? above : (size_t)count;
    m->stack.count -= out->count;
    out->items = m->stack.items + m->stack.count;
    return TL_OK;
}

static tl_code peek(machine *m, tl_pickled **out, tl_error *err)
{
    operands top;
    TL_TRY(pop(m, 1, &top, err));
    m->stack.count++;
    *out = top.items[0];
    return TL_OK;
}

static tl_code push_container(machine *m, tl_pickled_kind kind, int count, tl_error *err)
{
    tl_pickled value = {.kind = kind};
    operands taken;
    TL_TRY(pop(m, count, &taken, err));
    if (kind == TL_PICKLED_DICT && taken.count % 2) return damaged(m, "a key has no value", err);
    TL_TRY(append(m, &value, taken.items, taken.count, err));
    return push(m, value, err);
}

/* An object takes any items, since its class is not known. */
static tl_code add_items(machine *m, tl_pickled_kind kind, int count, tl_error *err)
{
    operands taken;
    tl_pickled *to;
    TL_TRY(pop(m, count, &taken, err));
    TL_TRY(peek(m, &to, err));
    if (kind == TL_PICKLED_DICT && taken.count % 2) return damaged(m, "a key has no value", err);
    if (to->kind != kind && to->kind != TL_PICKLED_CALL)
        return damaged(m, "items are added to what cannot hold them", err);
    return append(m, to, taken.items, taken.count, err);
}

static tl_code push_integer(machine *m, int width, tl_error *err)
{
    uint64_t bits;
    TL_TRY(tl_cursor_number(m->cursor, width, false, &bits, err));
    return push(m,
                (tl_pickled){.kind = TL_PICKLED_INT,
                             .integer = width == 4 ? (int32_t)(uint32_t)bits : (int64_t)bits},
                err);
}

static tl_code push_float(machine *m, tl_error *err)
{
    tl_pickled value = {.kind = TL_PICKLED_FLOAT};
    uint64_t bits;
    TL_TRY(tl_cursor_number(m->cursor, sizeof bits, true, &bits, err));
    memcpy(&value.real, &bits, sizeof bits);
    return push(m, value, err);
}

/* Bytes that follow their length, which has `width` bytes. */
static tl_code push_counted(machine *m, tl_pickled_kind kind, int width, tl_error *err)
{
    uint64_t size;
    const char *bytes;
    TL_TRY(tl_cursor_number(m->cursor, width, false, &size, err));
    TL_TRY(tl_cursor_take(m->cursor, size, &bytes, err));
    if (kind != TL_PICKLED_BIG_INT || size > sizeof(int64_t))
        return push(
            m,
            (tl_pickled){.kind = kind, .count = size, .text = tl_arena_text(m->arena, bytes, size)},
            err);
    tl_pickled value = {.kind = TL_PICKLED_INT, .integer = size && bytes[size - 1] & 0x80 ? -1 : 0};
    memcpy(&value.integer, bytes, size);
    return push(m, value, err);
}

static tl_code read_line(machine *m, char line[static LONGEST_NAME], tl_error *err)
{
    for (size_t length = 0; length < LONGEST_NAME; length++) {
        const char *byte;
        TL_TRY(tl_cursor_take(m->cursor, 1, &byte, err));
        line[length] = (char)(*byte == '\n' ? 0 : *byte);
        if (*byte == '\n') return TL_OK;
    }
    return damaged(m, "a line has no end", err);
}

/* Python 2 writes numbers of 64 bits so, and protocol 1 writes booleans so. */
static tl_code push_decimal(machine *m, tl_error *err)
{
    char line[LONGEST_NAME], *end;
    TL_TRY(read_line(m, line, err));
    errno = 0;
    const int64_t value = strtoll(line, &end, 10);
    if (errno || end == line || (*end && !tl_streq(end, "L")))
        return damaged(m, "a decimal integer is invalid, or has over 64 bits", err);
    const bool is_bool = tl_streq(line, "00") || tl_streq(line, "01");
    return push(
        m, (tl_pickled){.kind = is_bool ? TL_PICKLED_BOOL : TL_PICKLED_INT, .integer = value}, err);
}

/* Names go into messages, so they have no control characters. */
static tl_code push_global(machine *m, const char *module, const char *name, tl_error *err)
{
    if (!module || !name || strlen(module) >= LONGEST_NAME || strlen(name) >= LONGEST_NAME)
        return damaged(m, "a global has no name", err);
    const char *text = tl_arena_printf(m->arena, "%s.%s", module, name);
    const size_t length = strlen(text);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
            return damaged(m, "a global's name has a control character", err);
    if (!tl_is_utf8(text, length)) return damaged(m, "a global's name is not UTF-8", err);
    return push(m, (tl_pickled){.kind = TL_PICKLED_GLOBAL, .count = length, .text = text}, err);
}

static tl_code global_of_lines(machine *m, tl_error *err)
{
    char module[LONGEST_NAME], name[LONGEST_NAME];
    TL_TRY(read_line(m, module, err));
    TL_TRY(read_line(m, name, err));
    return push_global(m, module, name, err);
}

static tl_code global_of_stack(machine *m, tl_error *err)
{
    operands taken;
    TL_TRY(pop(m, 2, &taken, err));
    return push_global(m, tl_pickled_string(taken.items[0]), tl_pickled_string(taken.items[1]),
                       err);
}

/* Its operands start with what would be called, and the arguments. */
static tl_code push_call(machine *m, int count, tl_error *err)
{
    operands taken;
    TL_TRY(pop(m, count, &taken, err));
    if (!taken.count) return damaged(m, "an object has no class", err);
    return push(m,
                (tl_pickled){.kind = TL_PICKLED_CALL,
                             .callable = taken.items[0],
                             .args = count == TO_MARK ? NULL : taken.items[1]},
                err);
}

static tl_code push_persistent(machine *m, tl_error *err)
{
    operands taken;
    TL_TRY(pop(m, 1, &taken, err));
    TL_TRY(push(m, (tl_pickled){.kind = TL_PICKLED_PERSISTENT, .args = taken.items[0]}, err));
    return append(m, m->ids, &m->stack.items[m->stack.count - 1], 1, err);
}

static tl_code set_state(machine *m, tl_error *err)
{
    operands taken;
    tl_pickled *object;
    TL_TRY(pop(m, 1, &taken, err));
    TL_TRY(peek(m, &object, err));
    if (object->kind != TL_PICKLED_CALL) return damaged(m, "what is no object gets a state", err);
    object->state = taken.items[0];
    return TL_OK;
}

/* With a `width` of 0, under the next number. Writers count up, so none is beyond the pickle's
 * length. */
static tl_code remember(machine *m, int width, tl_error *err)
{
    uint64_t index = m->memo.count;
    tl_pickled *value;
    if (width) TL_TRY(tl_cursor_number(m->cursor, width, false, &index, err));
    TL_TRY(peek(m, &value, err));
    if (index > (uint64_t)m->cursor->taken + UINT8_MAX)
        return damaged(m, "a number in its memo is too large", err);
    while (m->memo.count <= index) TL_TRY(append(m, &m->memo, &(tl_pickled *){NULL}, 1, err));
    m->memo.items[index] = value;
    return TL_OK;
}

static tl_code recall(machine *m, int width, tl_error *err)
{
    uint64_t index;
    TL_TRY(tl_cursor_number(m->cursor, width, false, &index, err));
    if (index >= m->memo.count || !m->memo.items[index])
        return damaged(m, "it refers to what is not in its memo", err);
    return append(m, &m->stack, &m->memo.items[index], 1, err);
}

static tl_code check_protocol(machine *m, tl_error *err)
{
    uint64_t protocol;
    TL_TRY(tl_cursor_number(m->cursor, 1, false, &protocol, err));
    return protocol <= NEWEST_PROTOCOL
               ? TL_OK
               : tl_undecodable(err, "Protocol %d of pickle is not supported", (int)protocol);
}

static tl_code step(machine *m, unsigned char opcode, tl_error *err)
{
    switch (opcode) {
    case 0x80: return check_protocol(m, err);                                   /* PROTO */
    case 0x95: return tl_cursor_take(m->cursor, 8, &(const char *){NULL}, err); /* FRAME */
    case '(':                                                                   /* MARK */
        tl_builder_add(&m->marks, &m->stack.count, sizeof m->stack.count);
        return m->marks.failed ? tl_no_memory(err) : TL_OK;
    case '0': return pop(m, m->stack.count > floor_of(m) ? 1 : TO_MARK, &(operands){0}, err);
    case '1': return pop(m, TO_MARK, &(operands){0}, err); /* POP_MARK */

    case 'N': return push(m, (tl_pickled){.kind = TL_PICKLED_NONE}, err);
    case 0x88: return push(m, (tl_pickled){.kind = TL_PICKLED_BOOL, .integer = 1}, err);
    case 0x89: return push(m, (tl_pickled){.kind = TL_PICKLED_BOOL, .integer = 0}, err);
    case 'K': return push_integer(m, 1, err);
    case 'M': return push_integer(m, 2, err);
    case 'J': return push_integer(m, 4, err);
    case 'I':
    case 'L': return push_decimal(m, err);
    case 0x8a: return push_counted(m, TL_PICKLED_BIG_INT, 1, err);
    case 0x8b: return push_counted(m, TL_PICKLED_BIG_INT, 4, err);
    case 'G': return push_float(m, err);

    case 'U': /* With 'T', the strings of Python 2. */
    case 0x8c: return push_counted(m, TL_PICKLED_STRING, 1, err);
    case 'T':
    case 'X': return push_counted(m, TL_PICKLED_STRING, 4, err);
    case 0x8d: return push_counted(m, TL_PICKLED_STRING, 8, err);
    case 'C': return push_counted(m, TL_PICKLED_BYTES, 1, err);
    case 'B': return push_counted(m, TL_PICKLED_BYTES, 4, err);
    case 0x8e:
    case 0x96: return push_counted(m, TL_PICKLED_BYTES, 8, err);

    case ')': return push_container(m, TL_PICKLED_TUPLE, 0, err);
    case 0x85:
    case 0x86:
    case 0x87: return push_container(m, TL_PICKLED_TUPLE, opcode - 0x84, err);
    case 't': return push_container(m, TL_PICKLED_TUPLE, TO_MARK, err);
    case ']': return push_container(m, TL_PICKLED_LIST, 0, err);
    case 'l': return push_container(m, TL_PICKLED_LIST, TO_MARK, err);
    case '}': return push_container(m, TL_PICKLED_DICT, 0, err);
    case 'd': return push_container(m, TL_PICKLED_DICT, TO_MARK, err);
    case 0x8f: return push_container(m, TL_PICKLED_SET, 0, err);
    case 0x91: return push_container(m, TL_PICKLED_SET, TO_MARK, err);
    case 'a': return add_items(m, TL_PICKLED_LIST, 1, err);
    case 'e': return add_items(m, TL_PICKLED_LIST, TO_MARK, err);
    case 's': return add_items(m, TL_PICKLED_DICT, 2, err);
    case 'u': return add_items(m, TL_PICKLED_DICT, TO_MARK, err);
    case 0x90: return add_items(m, TL_PICKLED_SET, TO_MARK, err);

    case 'c': return global_of_lines(m, err);
    case 0x93: return global_of_stack(m, err);
    case 'R':                                    /* REDUCE */
    case 0x81: return push_call(m, 2, err);      /* NEWOBJ */
    case 0x92: return push_call(m, 3, err);      /* NEWOBJ_EX */
    case 'o': return push_call(m, TO_MARK, err); /* OBJ */
    case 'b': return set_state(m, err);          /* BUILD */
    case 'Q': return push_persistent(m, err);

    case 0x94: return remember(m, 0, err);
    case 'q': return remember(m, 1, err);
    case 'r': return remember(m, 4, err);
    case 'h': return recall(m, 1, err);
    case 'j': return recall(m, 4, err);
    default:
        return tl_undecodable(
            err, "The pickle has the opcode 0x%02x at byte %" PRId64 ", which is not supported",
            opcode, m->at);
    }
}

static tl_code run(machine *m, tl_pickled **out, tl_error *err)
{
    for (;;) {
        const char *opcode;
        m->at = m->cursor->at;
        TL_TRY(tl_cursor_take(m->cursor, 1, &opcode, err));
        if (*opcode == '.') return peek(m, out, err);
        TL_TRY(step(m, (unsigned char)*opcode, err));
    }
}

tl_code tl_pickle_read(tl_arena *arena, tl_cursor *cursor, const tl_pickled **out,
                       const tl_pickled **ids, tl_error *err)
{
    enum { FIRST_ROOM = 16 };
    machine m = {.arena = arena, .cursor = cursor, .stack.capacity = FIRST_ROOM};
    tl_pickled *value = NULL;
    m.stack.items = (tl_pickled **)tl_arena_array(arena, FIRST_ROOM, sizeof(void *));
    m.ids = tl_arena_zeroed(arena, sizeof *m.ids);
    if (!m.stack.items || !m.ids) return tl_no_memory(err);
    m.ids->kind = TL_PICKLED_LIST;
    if (ids) *ids = m.ids;
    const tl_code rc = run(&m, &value, err);
    free(m.marks.data);
    *out = value;
    return rc;
}
