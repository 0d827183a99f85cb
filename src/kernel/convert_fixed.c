/* Converts elements to and from times, and bytes and text of a fixed length. */
#include <stdlib.h>

#include "kernel/convert.h"
#include "platform/bytes.h"
#include "platform/checked.h"

enum { FIRST_EVEN_UNIT = 2 }; /* Years and months are no fixed number of days. */

/* How many of the next unit each of tl_time_units holds. */
static const int unit_steps[] = {12, 0, 7, 24, 60, 60, 1000, 1000, 1000, 1000, 1000, 1000};

/* A step of `from` is `*up / *down` steps of `to`. False if there is no such ratio. */
static bool time_ratio(const tl_dtype *to, const tl_dtype *from, int64_t *up, int64_t *down)
{
    *up = *down = 1;
    if (to->kind != from->kind)
        return (to->kind == TL_KIND_TIME ? from : to) == tl_dtype_find("int64");
    if (to->letter != from->letter) return false;
    if (from->unit == TL_GENERIC_TIME) return true;
    if (to->unit == TL_GENERIC_TIME ||
        (to->unit < FIRST_EVEN_UNIT) != (from->unit < FIRST_EVEN_UNIT))
        return false;
    *up = from->multiple;
    *down = to->multiple;
    for (int u = from->unit; u < to->unit; u++) *up = tl_mul_saturated(*up, unit_steps[u]);
    for (int u = to->unit; u < from->unit; u++) *down = tl_mul_saturated(*down, unit_steps[u]);
    if (*up == INT64_MAX || *down == INT64_MAX) return false;
    const int64_t common = tl_common_divisor(*up, *down);
    *up /= common;
    *down /= common;
    return true;
}

/* The type of any length that holds the same values. char has none, as in TensorStore. */
static bool is_variable_form(const tl_dtype *variable, const tl_dtype *fixed)
{
    return fixed->kind == TL_KIND_UTF32
               ? variable->kind == TL_KIND_USTRING
               : variable->kind == TL_KIND_STRING && fixed->letter == 'S' && fixed->size > 1;
}

bool tl_fixed_conversion_exists(const tl_dtype *to, const tl_dtype *from, bool *safe)
{
    int64_t up, down;
    *safe = to == from || is_variable_form(to, from);
    if (*safe || is_variable_form(from, to)) return true;
    if (to->kind == TL_KIND_TIME || from->kind == TL_KIND_TIME) {
        const bool exists = time_ratio(to, from, &up, &down);
        *safe = exists && to->kind == from->kind && down == 1;
        return exists;
    }
    if (to->kind != from->kind || to->kind == TL_KIND_STRUCT) return false;
    const bool exists = to->size == from->size || (to->letter == from->letter && to->letter != 'V');
    *safe = exists && to->size >= from->size;
    return exists;
}

static tl_code does_not_fit(const tl_conversion *c)
{
    return tl_invalid(c->err, "A value of type %s does not fit in %s", c->from->name, c->to->name);
}

static tl_code convert_times(const tl_conversion *c, char *to, const char *from, tl_line line)
{
    int64_t up, down, time;
    time_ratio(c->to, c->from, &up, &down);
    for (int64_t i = 0; i < line.count; i++) {
        memcpy(&time, from + i * line.from, sizeof time);
        if (time != TL_NOT_A_TIME) {
            if (!tl_mul(time, up, &time) || time == TL_NOT_A_TIME) return does_not_fit(c);
            time = tl_floor_div(time, down);
        }
        memcpy(to + i * line.to, &time, sizeof time);
    }
    return TL_OK;
}

static tl_code utf32_to_string(const tl_conversion *c, char *to, const char *from, size_t size)
{
    tl_builder text = {0};
    tl_code rc = tl_utf32_to_utf8(&text, from, size)
                     ? tl_string_assign(to, text.data, text.length, c->err)
                     : tl_invalid(c->err, "Invalid UTF-32 character encountered");
    free(text.data);
    return text.failed ? tl_no_memory(c->err) : rc;
}

static tl_code convert_string(const tl_conversion *c, char *to, const char *from)
{
    const size_t room = (size_t)c->to->size;
    size_t size;
    if (tl_dtype_is_text(c->from)) {
        const tl_string *string = *(tl_string *const *)(const void *)from;
        from = tl_string_data(string);
        size = tl_string_size(string);
    } else {
        size = tl_unpadded_size(c->from, from);
    }
    if (c->to->kind == TL_KIND_USTRING) return utf32_to_string(c, to, from, size);
    if (c->to->kind == TL_KIND_STRING) return tl_string_assign(to, from, size, c->err);
    if (c->from->kind == TL_KIND_USTRING)
        return tl_utf32_from_utf8(to, room, from, size) ? TL_OK : does_not_fit(c);
    if (size > room) return does_not_fit(c);
    memset(tl_put_bytes(to, from, size), 0, room - size);
    return TL_OK;
}

void tl_convert_fixed(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    tl_conversion *c = (tl_conversion *)op;
    if (c->to->kind == TL_KIND_TIME || c->from->kind == TL_KIND_TIME) {
        if (!c->code) c->code = convert_times(c, to, from, line);
        return;
    }
    for (int64_t i = 0; i < line.count && !c->code; i++)
        c->code = convert_string(c, to + i * line.to, from + i * line.from);
}
