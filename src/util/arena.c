/* A bump allocator with a list of cleanups. */
#include "util/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "platform/checked.h"
#include "platform/sanitizer.h"

enum { ALIGNMENT = 16, FIRST_BLOCK = 2048, LARGEST_BLOCK = 256 << 10 };

struct tl_arena_block {
    struct tl_arena_block *next;
    size_t size;
    _Alignas(ALIGNMENT) char data[];
};

struct tl_arena_cleanup {
    struct tl_arena_cleanup *next;
    void (*release)(void *);
    void *handle;
};

static bool grow(tl_arena *arena, size_t needed)
{
    size_t size = arena->blocks ? 2 * arena->blocks->size : FIRST_BLOCK;
    if (size > LARGEST_BLOCK) size = LARGEST_BLOCK;
    if (size < needed) size = needed;
    struct tl_arena_block *block = malloc(sizeof *block + size);
    if (!block) return false;
    block->next = arena->blocks;
    block->size = size;
    arena->blocks = block;
    arena->next = block->data;
    arena->left = size;
    tl_forbid(block->data, size);
    return true;
}

void *tl_arena_array(tl_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < (size_t)1 << 46;
    bytes = bytes ? (bytes + TL_SANITIZED + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    if (!fits || (bytes > arena->left && !grow(arena, bytes))) {
        arena->failed = true;
        return NULL;
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    tl_allow(memory, count * size);
    return memory;
}

void *tl_arena_zeroed(tl_arena *arena, size_t size)
{
    void *memory = tl_arena_array(arena, 1, size);
    return memory ? memset(memory, 0, size) : NULL;
}

const char *tl_arena_text(tl_arena *arena, const char *text, size_t length)
{
    char *copy = tl_arena_array(arena, 1, length + 1);
    if (!copy) return "";
    if (length) memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

const char *tl_arena_copy(tl_arena *arena, const char *text)
{
    return tl_arena_text(arena, text, strlen(text));
}

const char *tl_arena_join(tl_arena *arena, const char *first, const char *second, const char *third)
{
    char *text = tl_arena_array(arena, 1, strlen(first) + strlen(second) + strlen(third) + 1);
    if (!text) return "";
    stpcpy(stpcpy(stpcpy(text, first), second), third);
    return text;
}

const char *tl_arena_printf(tl_arena *arena, const char *format, ...)
{
    char brief[256];
    va_list args;
    va_start(args, format);
    size_t length = (size_t)tl_max(vsnprintf(brief, sizeof brief, format, args), 0);
    va_end(args);
    if (length < sizeof brief) return tl_arena_text(arena, brief, length);
    char *text = tl_arena_array(arena, 1, length + 1);
    if (!text) return "";
    va_start(args, format);
    vsnprintf(text, length + 1, format, args);
    va_end(args);
    return text;
}

tl_code tl_arena_adopt(tl_arena *arena, void *handle, void (*release)(void *), tl_error *err)
{
    struct tl_arena_cleanup *cleanup = tl_arena_array(arena, 1, sizeof *cleanup);
    if (!cleanup) {
        release(handle);
        return tl_no_memory(err);
    }
    *cleanup = (struct tl_arena_cleanup){arena->cleanups, release, handle};
    arena->cleanups = cleanup;
    return TL_OK;
}

void tl_arena_free(tl_arena *arena)
{
    for (struct tl_arena_cleanup *c = arena->cleanups; c; c = c->next) c->release(c->handle);
    for (struct tl_arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (tl_arena){0};
}
