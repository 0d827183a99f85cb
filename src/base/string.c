/* The elements of the text types. */
#include <stdlib.h>

#include "base/dtype.h"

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
