/* Changes one file of a bundle at a time, so that the others stay sound and their markers whole. */
#include <ctype.h>
#include <stdlib.h>

#include "fuzz.h"
#include "platform/checked.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

typedef struct span {
    size_t start, end;
} span;

static span choose_file(const char *data, size_t size, unsigned *seed)
{
    span chosen = {0, size};
    int candidates = 0;
    for (size_t start = 0; start < size;) {
        const char *next = memmem(data + start, size - start, FUZZ_MARKER, strlen(FUZZ_MARKER));
        const size_t end = next ? (size_t)(next - data) : size;
        const bool kept = end == start || (fuzzer.keeps_json && data[start] == '{');
        if (!kept && rand_r(seed) % ++candidates == 0) chosen = (span){start, end};
        const char *line_end = next ? memchr(next + 1, '\n', size - end - 1) : NULL;
        start = line_end ? (size_t)(line_end + 1 - data) : size;
    }
    return chosen;
}

/* Random bytes would hardly ever spell one of these. */
static size_t replace_number(char *text, size_t size, size_t room, unsigned *seed)
{
    static const char *const numbers[] = {"0",
                                          "1",
                                          "-1",
                                          "33",
                                          "65536",
                                          "2147483647",
                                          "4294967296",
                                          "1099511627776",
                                          "4611686018427387902",
                                          "-4611686018427387902",
                                          "9223372036854775807",
                                          "1e308",
                                          "0.5",
                                          "null",
                                          "[]",
                                          "{}",
                                          "\"\""};
    const char *number = numbers[(size_t)rand_r(seed) % TL_COUNT(numbers)];
    size_t start = (size_t)rand_r(seed) % size;
    while (start < size && !isdigit((unsigned char)text[start])) start++;
    size_t end = start;
    while (end < size && isdigit((unsigned char)text[end])) end++;
    const size_t length = strlen(number), new_size = size - (end - start) + length;
    if (start == end || new_size > room) return size;
    memmove(text + start + length, text + end, size - end);
    for (size_t i = 0; i < length; i++) text[start + i] = number[i];
    return new_size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    if (size > room || rand_r(&seed) % 32 == 0) return LLVMFuzzerMutate(data, size, room);
    const span file = choose_file((const char *)data, size, &seed);
    const size_t tail = size - file.end, most = room - tail - file.start;
    size_t length = file.end - file.start;
    if (!length) return LLVMFuzzerMutate(data, size, room);

    uint8_t *bytes = data + file.start;
    memmove(data + room - tail, data + file.end, tail);
    length = (*bytes == '{' || *bytes == '[') && rand_r(&seed) % 3 == 0
                 ? replace_number((char *)bytes, length, most, &seed)
                 : LLVMFuzzerMutate(bytes, length, most);
    memmove(bytes + length, data + room - tail, tail);
    return file.start + length + tail;
}
