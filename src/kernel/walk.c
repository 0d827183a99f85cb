/* Strided copy, fill and compare. */
#include "kernel/walk.h"

#include "kernel/plane.h"
#include "platform/checked.h"

void tl_walk_add(tl_walk *walk, tl_line line)
{
    if (line.count == 1) return;
    int at = walk->rank++;
    for (; at > 0 && line.to != 0 && walk->lines[at - 1].to != 0 &&
           tl_abs(walk->lines[at - 1].to) < tl_abs(line.to);
         at--)
        walk->lines[at] = walk->lines[at - 1];
    walk->lines[at] = line;
}

void tl_walk_simplify(tl_walk *walk)
{
    int kept = 0;
    for (int d = 0; d < walk->rank; d++) {
        tl_line line = walk->lines[d], *outer = &walk->lines[kept ? kept - 1 : 0];
        if (kept && outer->to == line.to * line.count && outer->from == line.from * line.count)
            *outer =
                (tl_line){.count = outer->count * line.count, .to = line.to, .from = line.from};
        else
            walk->lines[kept++] = line;
    }
    walk->rank = kept;
}

void tl_fill(char *to, int64_t count, const void *element, int size)
{
    const unsigned char *bytes = element;
    const int64_t total = count * size;
    if (total == 0) return;
    if (memcmp(bytes, bytes + 1, (size_t)size - 1) == 0) {
        memset(to, bytes[0], (size_t)total);
        return;
    }
    /* Doubles the pattern until it fills a part of the first-level cache, then repeats that. */
    memcpy(to, element, (size_t)size);
    for (int64_t done = size, pattern = size, n; done < total; done += n) {
        n = tl_min(pattern, total - done);
        memcpy(to + done, to, (size_t)n);
        if (pattern < 8 * TL_KIB) pattern *= 2;
    }
}

bool tl_all_equal(const char *from, int64_t count, const void *element, int size)
{
    return count == 0 || (memcmp(from, element, (size_t)size) == 0 &&
                          memcmp(from, from + size, (size_t)((count - 1) * size)) == 0);
}

/* Steps through the dimensions that lie outside the innermost plane. */
typedef struct cursor {
    int rank;
    tl_line lines[TL_MAX_RANK];
    int64_t index[TL_MAX_RANK];
    int64_t to, from;
} cursor;

static void start(cursor *c, const tl_walk *walk, int skip_a, int skip_b)
{
    c->rank = 0;
    c->to = c->from = 0;
    for (int d = 0; d < walk->rank; d++) {
        if (d == skip_a || d == skip_b) continue;
        c->index[c->rank] = 0;
        c->lines[c->rank++] = walk->lines[d];
    }
}

static bool advance(cursor *c)
{
    for (int d = c->rank; d-- > 0;) {
        const tl_line *line = &c->lines[d];
        c->to += line->to;
        c->from += line->from;
        if (++c->index[d] < line->count) return true;
        c->index[d] = 0;
        c->to -= line->to * line->count;
        c->from -= line->from * line->count;
    }
    return false;
}

/* The dimension to pair with the innermost: the source's own fastest, if that is another one. */
static int partner_of_innermost(const tl_walk *walk)
{
    int inner = walk->rank - 1, partner = inner - 1;
    int64_t fastest = inner < 0 ? 0 : tl_abs(walk->lines[inner].from);
    for (int d = 0; d < inner; d++) {
        int64_t stride = tl_abs(walk->lines[d].from);
        if (stride == 0 || stride >= fastest) continue;
        fastest = stride;
        partner = d;
    }
    return partner;
}

static inline void run_planes(const tl_walk *walk, char *to, const char *from,
                              const tl_element_op *op, bool streams)
{
    const tl_line single = {.count = 1, .to = op->size, .from = op->size};
    int inner = walk->rank - 1, partner = partner_of_innermost(walk);
    tl_line columns = inner >= 0 ? walk->lines[inner] : single;
    tl_line rows = partner >= 0 ? walk->lines[partner] : (tl_line){.count = 1, .to = 0, .from = 0};
    cursor c;
    start(&c, walk, inner, partner);
    do (streams ? tl_plane_stream : tl_plane_run)(to + c.to, from + c.from, rows, columns, op);
    while (advance(&c));
}

void tl_walk_run(const tl_walk *walk, char *to, const char *from, const tl_element_op *op)
{
    run_planes(walk, to, from, op, false);
}

void tl_walk_stream(const tl_walk *walk, char *to, const char *from, const tl_element_op *op)
{
    run_planes(walk, to, from, op, true);
    tl_stream_end();
}

bool tl_walk_all_equal(const tl_walk *walk, const char *from, const void *element, int size)
{
    int inner = walk->rank - 1;
    tl_line line =
        inner >= 0 ? walk->lines[inner] : (tl_line){.count = 1, .to = size, .from = size};
    if (line.from == 0) line = (tl_line){.count = 1, .to = size, .from = size};
    cursor c;
    start(&c, walk, inner, inner);
    do {
        if (line.from == size) {
            if (!tl_all_equal(from + c.from, line.count, element, size)) return false;
            continue;
        }
        for (int64_t i = 0; i < line.count; i++)
            if (memcmp(from + c.from + i * line.from, element, (size_t)size) != 0) return false;
    } while (advance(&c));
    return true;
}
