/* libtiff handles that read from an object or from memory, and report to a tl_error. */
#include "formats/tiff/tiff.h"

#define WINDOW_BYTES ((int64_t)TL_HEAD_BYTES)

/* Directories may share a table, but not so often that reading them takes for ever. */
enum { MOST_REREADS = 256 };

static bool holds(const struct tl_tiff_window *window, int64_t position, int64_t size)
{
    return window->size && position >= window->start &&
           position + size <= window->start + window->size;
}

static tl_code read_object(tl_tiff *t, int64_t position, char *to, int64_t size)
{
    if ((t->allowance -= size) < 0)
        return tl_undecodable(t->err, "The TIFF is damaged: its directories overlap");
    if (size >= WINDOW_BYTES) return tl_object_read(t->object, position, size, to, t->err);
    struct tl_tiff_window *w = t->windows, *const last = w + TL_COUNT(t->windows) - 1;
    while (w < last && !holds(w, position, size)) w++;
    const struct tl_tiff_window found = *w;
    memmove(t->windows + 1, t->windows, (size_t)(w - t->windows) * sizeof *w);
    *(w = t->windows) = found;
    if (!holds(w, position, size)) {
        w->start = position;
        w->size = tl_min(WINDOW_BYTES, t->object->size - position);
        TL_TRY(tl_scratch_reserve(&w->bytes, WINDOW_BYTES, 0, t->err));
        TL_TRY(tl_object_read(t->object, position, w->size, w->bytes.data, t->err));
    }
    memcpy(to, w->bytes.data + (position - w->start), (size_t)size);
    return TL_OK;
}

bool tl_tiff_read(tl_tiff *tiff, int64_t offset, int64_t size, void *to)
{
    if (tiff->code || size > tiff->object->size - offset) return false;
    tiff->code = read_object(tiff, offset, to, size);
    return !tiff->code;
}

static toff_t on_size(thandle_t arg)
{
    const tl_tiff *t = arg;
    return (toff_t)(t->object ? t->object->size : t->memory.size);
}

static tmsize_t on_read(thandle_t arg, void *to, tmsize_t size)
{
    tl_tiff *t = arg;
    size = tl_min(size, (int64_t)on_size(t) - t->position);
    if (size <= 0 || t->code) return 0;
    if (*t->header && !t->handle && t->position + size <= (int64_t)sizeof t->header)
        memcpy(to, t->header + t->position, (size_t)size);
    else if (t->object)
        t->code = read_object(t, t->position, to, size);
    else
        memcpy(to, t->memory.data + t->position, (size_t)size);
    t->position += size;
    return t->code ? 0 : size;
}

static tmsize_t on_write(thandle_t arg, void *from, tmsize_t size)
{
    return -1;
}

static toff_t on_seek(thandle_t arg, toff_t offset, int whence)
{
    tl_tiff *t = arg;
    offset += whence == SEEK_CUR ? (toff_t)t->position : whence == SEEK_END ? on_size(t) : 0;
    if (offset > on_size(t)) return (toff_t)-1;
    t->position = (int64_t)offset;
    return offset;
}

static int on_close(thandle_t arg)
{
    return 0;
}

static int on_map(thandle_t arg, void **data, toff_t *size)
{
    const tl_tiff *t = arg;
    *data = (void *)t->memory.data;
    *size = (toff_t)t->memory.size;
    return !t->object;
}

static void on_unmap(thandle_t arg, void *data, toff_t size)
{
}

static bool has_any(const char *text, const char *const *parts)
{
    for (; *parts; parts++)
        if (strstr(text, *parts)) return true;
    return false;
}

static tl_code complain(const tl_tiff *t, const char *message)
{
    return tl_undecodable(t->err, "The TIFF cannot be read: %s", message);
}

/* libtiff drops a tag that it cannot take and goes on, which is right unless the pixels need it. It
 * pads a short table of pieces with zeros, and makes up pixels that it cannot decode. */
static bool is_fatal(const tl_tiff *t, const char *message, bool is_error)
{
    if (t->is_decoding)
        return is_error || !has_any(message, TL_NAMES("ld-style", "progressive", "ubsampling",
                                                      "exceeds expected dimensions"));
    return has_any(message, TL_NAMES("count for \"Strip", "count for \"Tile", "\"Predictor\""));
}

/* Returning 1 keeps the process's handlers from printing. */
__attribute__((format(printf, 3, 0))) static int note(tl_tiff *t, bool is_error, const char *format,
                                                      va_list values)
{
    char message[sizeof t->last_error];
    vsnprintf(message, sizeof message, format, values);
    for (char *c = message; *c; c++)
        if (*c < ' ' || *c > '~') *c = ' ';
    if (is_error) memcpy(t->last_error, message, sizeof message);
    if (!t->code && is_fatal(t, message, is_error)) t->code = complain(t, message);
    return 1;
}

__attribute__((format(printf, 4, 0))) static int
on_error(TIFF *handle, void *arg, const char *module, const char *format, va_list values)
{
    return note(arg, true, format, values);
}

__attribute__((format(printf, 4, 0))) static int
on_warning(TIFF *handle, void *arg, const char *module, const char *format, va_list values)
{
    return note(arg, false, format, values);
}

static tl_code open_handle(tl_tiff *tiff)
{
    const int64_t size = (int64_t)on_size(tiff);
    tiff->position = 0;
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options) return tiff->code = tl_no_memory(tiff->err);
    TIFFOpenOptionsSetMaxSingleMemAlloc(
        options, tl_add_saturated(tl_max(tiff->room, 16 * TL_MIB), tl_mul_saturated(size, 8)));
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, tiff);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, tiff);
    /* "c" leaves the strips as they are in the file. */
    tiff->handle = TIFFClientOpenExt("TIFF", "rch", tiff, on_read, on_write, on_seek, on_close,
                                     on_size, on_map, on_unmap, options);
    TIFFOpenOptionsFree(options);
    return tl_tiff_check(tiff, tiff->handle != NULL);
}

tl_code tl_tiff_open(tl_tiff *tiff, int64_t room, tl_error *err)
{
    tiff->err = err;
    tiff->room = room;
    tiff->allowance = tl_mul_saturated((int64_t)on_size(tiff), MOST_REREADS);
    return open_handle(tiff);
}

/* Asked to jump to a directory, libtiff may first walk the whole chain. So it is shown a file that
 * starts with that one. */
tl_code tl_tiff_enter(tl_tiff *tiff, int64_t directory)
{
    const int word = TIFFIsBigTIFF(tiff->handle) ? 8 : 4;
    if (!*tiff->header) TL_TRY(tl_tiff_check(tiff, tl_tiff_read(tiff, 0, word, tiff->header)));
    TL_TRY(tl_tiff_check(tiff, word == 8 || directory <= UINT32_MAX));
    tl_tiff_put_number(tiff->header, word, word, directory);
    TIFFClose(tiff->handle);
    tiff->handle = NULL;
    TL_TRY(open_handle(tiff));
    return tl_tiff_check(tiff, TIFFReadDirectory(tiff->handle));
}

void tl_tiff_close(tl_tiff *tiff)
{
    tiff->code = TL_CANCELLED; /* The caller's error is settled. */
    if (tiff->handle) TIFFClose(tiff->handle);
    for (size_t i = 0; i < TL_COUNT(tiff->windows); i++)
        tl_scratch_release(&tiff->windows[i].bytes);
}

tl_code tl_tiff_check(const tl_tiff *tiff, bool succeeded)
{
    if (tiff->code) return tiff->code;
    if (succeeded) return TL_OK;
    return complain(tiff, *tiff->last_error ? tiff->last_error : "it is damaged or truncated");
}

int tl_tiff_short(const tl_tiff *tiff, uint32_t tag, uint16_t otherwise)
{
    TIFFGetField(tiff->handle, tag, &otherwise);
    return otherwise;
}
