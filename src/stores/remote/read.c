/* Turns the ranges wanted from a remote object into few requests that run side by side. */
#include <inttypes.h>
#include <stdlib.h>

#include "kv/ranges.h"
#include "stores/remote/remote.h"
#include "util/log.h"

/* More than this is split, since one connection is slower than several. */
#define REQUEST_BYTES (8 * TL_MIB)
/* Requests of one call in flight, and what they may hold besides the caller's own memory. */
enum { MAX_REQUESTS = 64 };
#define WINDOW_BYTES (32 * TL_MIB)
#define REQUEST_OVERHEAD (8 * TL_KIB)
/* Common servers take a header line of 8 KB. */
enum { RANGE_LIST_BYTES = 7800 };

typedef struct reading {
    tl_remote_object *object;
    tl_range *wanted; /* What has not come yet, by offset. */
    int count;
    bool advanced;
} reading;

/* Bytes that one range in a request covers. */
typedef struct span {
    int64_t offset, size;
    char *into; /* Set if it serves one range alone. */
} span;

static int by_offset(const void *a, const void *b)
{
    const int64_t x = ((const tl_range *)a)->offset, y = ((const tl_range *)b)->offset;
    return (x > y) - (x < y);
}

/* Takes what the bytes give to the front or the back of each range. */
static void serve(reading *r, int64_t offset, tl_bytes bytes)
{
    const int64_t end = offset + bytes.size;
    for (tl_range *w = r->wanted; w < r->wanted + r->count && w->offset < end; w++) {
        const int64_t first = tl_max(w->offset, offset),
                      size = tl_min(w->offset + w->size, end) - first;
        const bool at_front = first == w->offset;
        if (size <= 0 || (!at_front && first + size < w->offset + w->size)) continue;
        char *to = w->to + (first - w->offset);
        if (to != bytes.data + (first - offset))
            memcpy(to, bytes.data + (first - offset), (size_t)size);
        w->size -= size;
        w->offset += at_front ? size : 0;
        w->to += at_front ? size : 0;
        r->advanced = true;
    }
}

static void tidy(reading *r)
{
    int kept = 0;
    for (int i = 0; i < r->count; i++)
        if (r->wanted[i].size) r->wanted[kept++] = r->wanted[i];
    r->count = kept;
    qsort(r->wanted, (size_t)kept, sizeof *r->wanted, by_offset);
}

/* Covers the wanted ranges with spans, and returns their number. */
static int64_t plan(const reading *r, span *spans)
{
    /* A server that ignores Range sends everything each time, so it is asked once. */
    const bool once = r->object->remote->lacks_ranges;
    const bool multiple = !r->object->remote->lacks_multiple_ranges;
    const tl_range_cost cost = multiple ? TL_COSTS_LIST_ENTRY : TL_COSTS_REQUEST;
    int64_t count = 0;
    for (const tl_range *w = r->wanted; w < r->wanted + r->count; w++) {
        span *last = count ? &spans[count - 1] : NULL;
        const int64_t joined = last ? tl_max(last->size, w->offset + w->size - last->offset) : 0;
        if (last && w->offset >= last->offset &&
            (once ? joined <= WINDOW_BYTES
                  : joined <= REQUEST_BYTES &&
                        w->offset - tl_mergeable_gap(cost, w->size) <= last->offset + last->size)) {
            *last = (span){.offset = last->offset, .size = joined, .into = NULL};
            continue;
        }
        if (once && count) break;
        const int64_t step = once ? w->size : REQUEST_BYTES;
        for (int64_t done = 0; done < w->size; done += step) {
            spans[count++] = (span){.offset = w->offset + done,
                                    .size = tl_min(step, w->size - done),
                                    .into = w->to + done};
        }
    }
    return count;
}

/* Makes a request for the first spans, and returns how many it took. */
static int ask(const reading *r, const span *spans, int64_t count, tl_request *request)
{
    tl_remote *remote = r->object->remote;
    tl_builder list = {0};
    int taken = 0;
    for (int64_t total = 0;
         taken < (remote->lacks_multiple_ranges ? 1 : count) && list.length < RANGE_LIST_BYTES;
         taken++) {
        const span *s = &spans[taken];
        total += s->size;
        if (taken && (total > REQUEST_BYTES || s->offset < s[-1].offset + s[-1].size)) break;
        tl_builder_printf(&list, "%s%" PRId64 "-%" PRId64, taken ? "," : "", s->offset,
                          s->offset + s->size - 1);
    }
    tl_remote_begin_get(remote, r->object->key, list.data, request);
    request->arena.failed |= list.failed;
    free(list.data);
    request->part_offset = spans->offset;
    request->part_size = taken == 1 ? spans->size : 0;
    request->into = taken == 1 ? spans->into : NULL;
    return taken;
}

static void give_up_multiple_ranges(tl_remote *remote)
{
    if (!atomic_exchange(&remote->lacks_multiple_ranges, true))
        tl_log_info("%s does not take several ranges in a request, so each gets its own",
                    remote->kv.shown);
}

static tl_code changed(tl_error *err)
{
    return tl_fail(err, TL_ABORTED, "It changed while it was being read");
}

static tl_code take_parts(reading *r, const tl_reply *reply, tl_error *err)
{
    tl_bytes rest = {reply->data, reply->size}, part;
    for (int64_t offset, total; tl_next_byte_range(&rest, &offset, &part, &total);) {
        if (total >= 0 && total != r->object->base.size) return changed(err);
        serve(r, offset, part);
    }
    return TL_OK;
}

/* The generation is checked here and not by If-Match, which many servers ignore and no weak ETag
 * satisfies. */
static tl_code take(reading *r, tl_request *request, tl_error *err)
{
    const tl_object *object = &r->object->base;
    tl_remote *remote = r->object->remote;
    tl_reply *reply = &request->reply;
    if (!request->part_size && reply->status != 206) {
        give_up_multiple_ranges(remote);
        r->advanced = true;
        return TL_OK;
    }
    bool missing = reply->status == 416;
    if (!missing) TL_TRY(tl_remote_check_get(remote, request, &missing, err));
    const tl_generation generation = tl_remote_generation(remote, reply);
    if (missing || (generation.length && !tl_generation_equal(&generation, &object->generation)))
        return changed(err);
    tl_count_range(remote->kv.ops->metrics, reply->size);
    if (reply->status == 206 && tl_reply_encoding(reply)) return changed(err);
    if (reply->offset < 0) return take_parts(r, reply, err);
    if (!request->part_size) give_up_multiple_ranges(remote);
    TL_TRY(tl_reply_decode(reply, err));
    if (reply->total >= 0 && reply->total != object->size) return changed(err);
    const bool is_ignored = reply->status == 200 && tl_headers_get(&request->headers, "range");
    if (request->part_size < object->size && !atomic_exchange(&remote->lacks_ranges, is_ignored) &&
        is_ignored)
        tl_log_info("%s ignores ranges, so values are read from their start", remote->kv.shown);
    serve(r, reply->offset, (tl_bytes){reply->data, reply->size});
    return TL_OK;
}

typedef struct fetch {
    tl_request request;
    tl_link link;
    int64_t buffered; /* Its share of WINDOW_BYTES. */
    int sends;
    bool has_finished;
} fetch;

/* Each request that ends makes room for the next. Their replies are taken in order, since a range
 * is filled from its front. */
typedef struct window {
    const span *next, *end;
    tl_exchange exchange;
    tl_route route;
    tl_list fetches;
    int in_flight;
    int64_t buffered;
    bool has_range_lists;
} window;

static fetch *oldest_fetch(const window *w)
{
    return w->fetches.first ? TL_CONTAINER_OF(w->fetches.first, fetch, link) : NULL;
}

static void drop_fetch(window *w, fetch *f)
{
    tl_list_remove(&w->fetches, &f->link);
    w->buffered -= f->buffered;
    tl_request_release(&f->request);
    free(f);
}

static bool has_room(const window *w)
{
    return w->next < w->end && w->in_flight < MAX_REQUESTS && w->buffered < WINDOW_BYTES;
}

/* Makes the next request, and returns its share of WINDOW_BYTES. */
static int64_t ask_next(const reading *r, window *w, tl_request *request)
{
    const int taken = ask(r, w->next, w->end - w->next, request);
    int64_t share = REQUEST_OVERHEAD;
    for (int i = 0; i < taken && !request->into; i++) share += w->next[i].size;
    w->has_range_lists |= taken > 1;
    w->next += taken;
    w->buffered += share;
    w->in_flight++;
    return share;
}

/* Sends the request, or sends it again, unless it has the reply that counts. */
static tl_code advance(const reading *r, window *w, fetch *f, tl_error *err)
{
    tl_remote *remote = r->object->remote;
    tl_request *request = &f->request;
    const tl_reply *reply = &request->reply;
    if (remote->service->route)
        TL_TRY(remote->service->route(remote, &w->route, request, f->sends, err));
    if (!reply->status) {
        f->sends++;
        return tl_exchange_add(&w->exchange, request, err);
    }
    f->has_finished = true;
    w->in_flight--;
    /* The plan does not suit a server that answers otherwise than it was asked. */
    if (reply->status != 206 || reply->size < request->part_size ||
        reply->offset != (request->part_size ? request->part_offset : -1))
        w->end = w->next;
    return TL_OK;
}

static tl_code fill_window(const reading *r, window *w, tl_error *err)
{
    while (has_room(w)) {
        fetch *f = calloc(1, sizeof *f);
        if (!f) return tl_no_memory(err);
        tl_list_append(&w->fetches, &f->link);
        f->buffered = ask_next(r, w, &f->request);
        TL_TRY(advance(r, w, f, err));
    }
    return TL_OK;
}

static tl_code slide_window(reading *r, window *w, tl_error *err)
{
    if (w->in_flight) {
        tl_request *request;
        TL_TRY(tl_exchange_next(&w->exchange, true, &request, err));
        TL_TRY(advance(r, w, TL_CONTAINER_OF(request, fetch, request), err));
    }
    for (fetch *f; (f = oldest_fetch(w)) && f->has_finished; drop_fetch(w, f)) {
        TL_TRY(take(r, &f->request, err));
        for (; r->count && !r->wanted->size; r->count--) r->wanted++;
    }
    return fill_window(r, w, err);
}

static tl_code run_window(reading *r, window *w, tl_error *err)
{
    tl_code rc = fill_window(r, w, err);
    while (oldest_fetch(w) && !rc) rc = slide_window(r, w, err);
    tl_exchange_end(&w->exchange);
    for (fetch *f; (f = oldest_fetch(w));) drop_fetch(w, f);
    return tl_arena_finish(&w->route.arena, rc, err);
}

/* What a server leaves out of its reply is asked for again in the next round. */
static tl_code run_round(reading *r, tl_error *err)
{
    tl_remote *remote = r->object->remote;
    int64_t most = 1;
    for (int i = 0; i < r->count; i++) most += tl_ceil_div(r->wanted[i].size, REQUEST_BYTES);
    span *spans = malloc((size_t)most * sizeof *spans);
    if (!spans) return tl_no_memory(err);
    window w = {.next = spans,
                .end = spans + plan(r, spans),
                .exchange.client = &remote->client,
                .route.key = r->object->key};
    r->advanced = false;
    const tl_code rc = run_window(r, &w, err);
    free(spans);
    tidy(r);
    if (rc || r->advanced) return rc;
    if (!w.has_range_lists)
        return tl_fail(err, TL_UNAVAILABLE, "The server sends other bytes than were asked for");
    give_up_multiple_ranges(remote);
    return TL_OK;
}

tl_code tl_remote_read(tl_object *object, const tl_range *ranges, int count, tl_error *err)
{
    tl_range few[8];
    tl_range *wanted =
        (size_t)count <= TL_COUNT(few) ? few : malloc((size_t)count * sizeof *wanted);
    if (!wanted) return tl_no_memory(err);
    if (count) memcpy(wanted, ranges, (size_t)count * sizeof *wanted);
    reading r = {.object = (tl_remote_object *)object, .wanted = wanted, .count = count};
    tidy(&r);
    serve(&r, r.object->held_offset, (tl_bytes){r.object->held, r.object->held_size});
    tidy(&r);
    tl_code rc = TL_OK;
    while (r.count && !rc) rc = run_round(&r, err);
    if (wanted != few) free(wanted);
    return rc;
}
