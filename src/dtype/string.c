/* The elements of the text types. */
#include <stdlib.h>

#include "dtype/dtype.h"
#include "platform/checked.h"

bool tl_dtype_holds_strings(const tl_dtype *dtype)
{
    return tl_dtype_is_text(dtype);
}

tl_string *tl_string_create(const char *data, size_t size)
{
    tl_string *string = size < SIZE_MAX / 2 ? malloc(sizeof *string + size + 1) : NULL;
    if (!string) return NULL;
    atomic_init(&string->refs, 1);
    string->size = size;
    if (size) memcpy(string->data, data, size);
    string->data[size] = '\0';
    return string;
}

void tl_string_release(tl_string *string)
{
    if (string && tl_unref(&string->refs)) free(string);
}

const char *tl_string_data(const tl_string *string)
{
    return string ? string->data : "";
}

size_t tl_string_size(const tl_string *string)
{
    return string ? string->size : 0;
}

tl_code tl_string_assign(void *element, const char *data, size_t size, tl_error *err)
{
    tl_string **slot = element, *string = tl_string_create(data, size);
    if (!string) return tl_no_memory(err);
    tl_string_release(*slot);
    *slot = string;
    return TL_OK;
}

bool tl_is_utf8(const char *text, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        uint64_t word = 0x80;
        if (size - at >= sizeof word) memcpy(&word, text + at, sizeof word);
        length = word & 0x8080808080808080u ? tl_utf8_length(text + at, size - at) : sizeof word;
        if (!length) return false;
    }
    return true;
}

size_t tl_unpadded_size(const tl_dtype *dtype, const char *element)
{
    size_t size = (size_t)dtype->size;
    while (dtype->letter != 'V' && size && !element[size - 1]) size--;
    return dtype->kind == TL_KIND_UTF32 ? (size + 3) / 4 * 4 : size;
}

bool tl_utf32_from_utf8(char *to, size_t room, const char *text, size_t size)
{
    for (size_t at = 0, length; at < size; at += length, to += 4, room -= 4) {
        if (!(length = tl_utf8_length(text + at, size - at)) || room < 4) return false;
        uint32_t point = (unsigned char)text[at] & (length == 1 ? 0x7fu : 0x7fu >> length);
        for (size_t i = 1; i < length; i++) point = point << 6 | (text[at + i] & 0x3f);
        tl_store_le32(to, point);
    }
    memset(to, 0, room);
    return true;
}

bool tl_utf32_to_utf8(tl_builder *out, const char *from, size_t size)
{
    bool valid = true;
    for (size_t at = 0; at < size; at += 4) {
        uint32_t point = tl_load_le32(from + at);
        if (point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) {
            point = 0xfffd;
            valid = false;
        }
        char bytes[4];
        tl_builder_add(out, bytes, tl_utf8_put(bytes, point));
    }
    return valid;
}
