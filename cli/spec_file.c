/* Reads specs from files, as any editor may have saved them. */
#include <errno.h>
#include <iconv.h>
#include <strings.h>
#include <sys/stat.h>

#include "cli.h"

enum { LARGEST_SPEC = 64 << 20, LARGEST_GUESS = 1 << 20 };

/* These return an errno value, and leave in `*text` what is to be freed. */
static int read_whole(const char *path, char **text, size_t *size)
{
    FILE *file = fopen(path, "rb");
    if (!file) return errno;
    FILE *copy = open_memstream(text, size);
    char piece[1 << 14];
    size_t total = 0;
    for (size_t count;
         copy && total <= LARGEST_SPEC && (count = fread(piece, 1, sizeof piece, file));)
        total += fwrite(piece, 1, count, copy) == count ? count : LARGEST_SPEC + 1;
    const int failure = ferror(file) ? errno : total > LARGEST_SPEC ? EFBIG : 0;
    fclose(file);
    return !copy || fclose(copy) ? ENOMEM : failure;
}

/* Notepad's "Unicode", and what PowerShell's `>` writes. */
static int convert_utf16(char **text, size_t *size)
{
    if (*size < 2 || (memcmp(*text, "\xff\xfe", 2) != 0 && memcmp(*text, "\xfe\xff", 2) != 0))
        return 0;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) return errno;
    size_t room = 2 * *size;
    char *converted = calloc(room + 1, 1), *from = *text, *to = converted;
    const int failure = !converted                                              ? ENOMEM
                        : iconv(converter, &from, size, &to, &room) == SIZE_MAX ? EILSEQ
                                                                                : 0;
    iconv_close(converter);
    free(*text);
    *text = converted;
    *size = (size_t)(to - converted);
    return failure;
}

static bool may_be_spec(const char *path)
{
    const char *suffix = strrchr(path, '.');
    struct stat status;
    return suffix && strcasecmp(suffix, ".json") == 0 && stat(path, &status) == 0 &&
           S_ISREG(status.st_mode) && status.st_size <= LARGEST_GUESS;
}

static tl_code fail(const char *path, tl_code code, const char *cause, tl_error *err)
{
    *err = (tl_error){code};
    snprintf(err->message, sizeof err->message, "Error reading the spec file \"%.400s\": %.500s",
             path, cause);
    return code;
}

/* Other JSON files are data: the index of a model, say. They have no "driver". */
tl_code read_spec_file(const char *word, bool may_guess, char **out, tl_error *err)
{
    *out = NULL;
    const bool is_certain = *word == '@';
    const char *path = word + is_certain;
    if (!is_certain && !(may_guess && may_be_spec(path))) return TL_OK;
    char *text = NULL;
    size_t size = 0;
    int failure = read_whole(path, &text, &size);
    if (!failure) failure = convert_utf16(&text, &size);
    if (!failure && strlen(text) != size) failure = EILSEQ;
    tl_report *spec = NULL;
    tl_error cause;
    tl_code rc = TL_OK;
    if (failure && is_certain)
        rc = fail(path,
                  failure == ENOENT   ? TL_NOT_FOUND
                  : failure == EACCES ? TL_PERMISSION_DENIED
                                      : TL_INVALID_ARGUMENT,
                  strerror(failure), err);
    else if (!failure && (is_certain || strstr(text, "\"driver\"")) &&
             tl_report_parse(text, &spec, &cause))
        rc = fail(path, cause.code, cause.message, err);
    else if (is_certain && !strpbrk(text, "{\""))
        rc = fail(path, TL_INVALID_ARGUMENT, "It holds no JSON object", err);
    if (!rc && (is_certain || tl_report_text(tl_report_get(spec, "driver"))))
        *out = text;
    else
        free(text);
    tl_report_release(spec);
    return rc;
}
